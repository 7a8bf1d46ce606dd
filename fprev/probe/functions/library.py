"""A library's own exponential, logarithm or root, as a further candidate for the one inside a softmax or a norm.

A table takes long to read. So a fitter first tries the live function on its own examples, and only then asks for it:

    own = own_function(subject, "exp", Kind.FLOAT32)
    if own and explains(formula_with(own.sampled(arguments)), examples):
        candidates += own_routines(subject, "exp", Kind.FLOAT32)
"""

import logging
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

import numpy as np

from fprev.model.functions.algorithms import cuda
from fprev.model.functions.algorithms.activations import of_an_exponential
from fprev.model.functions.nodes import Applied
from fprev.model.functions.routine import Routine, ValueKind
from fprev.model.functions.tables import every_value, listing, searching
from fprev.model.numerics.formats import FLOAT32, Array, Format, convert
from fprev.model.problem.layout import Layout
from fprev.probe.functions.elementwise.arguments import joined, moderate, scattered, unlike
from fprev.probe.functions.elementwise.fitting import draft_elementwise
from fprev.probe.functions.elementwise.sampling import LARGE, Sampler, opened_large
from fprev.probe.functions.elementwise.tabulating import key_of
from fprev.probe.functions.subject import Subject
from fprev.probe.symptoms import Refusal

log = logging.getLogger(__name__)

_REVEALED: dict[Hashable, list[Routine]] = {}


class OwnFunction:
    """One of a backend's elementwise operations, on the subject's device and with its settings."""

    def __init__(self, subject: Subject, name: str, format: Format) -> None:
        self._subject = subject
        self._name = name
        self._format = format

    @contextmanager
    def opened(self) -> Iterator[Sampler | None]:
        request = self._subject.caller.request.for_built_in(self._name)
        with opened_large(self._subject, request, [self._format], Layout()) as sampler:
            yield sampler if sampler and sampler.subject.domain.result == self._format else None

    def __call__(self, values: Array) -> Array:
        """The live results."""
        with self.opened() as sampler:
            assert sampler
            results = sampler([convert(values, self._format).ravel()], "values from inside another function").result
        return results.reshape(np.shape(values))

    def sampled(self, values: Array) -> Routine:
        """A stand-in, never for a draft: it gives the live results on these values, and NaN on any other."""
        flat = convert(values, self._format).ravel()
        return searching(f"the library's own {self._name}", flat, self(flat))


def own_function(subject: Subject, name: str, kind: ValueKind = ValueKind.FLOAT32) -> OwnFunction | None:
    """None if the subject's backend has no such operation for this kind."""
    return _own_function(subject, name, kind.as_format)


def own_listing(subject: Subject, name: str, format: Format) -> Routine | None:
    """The backend's operation on a format of 16 bits, which one call reads whole."""
    own = _own_function(subject, name, format)
    return listing(format, own(every_value(format))) if own else None


def _own_function(subject: Subject, name: str, format: Format) -> OwnFunction | None:
    request = subject.caller.request
    if name not in (request.wrapped or request).backend.operations:
        return None
    own = OwnFunction(subject, name, format)
    with own.opened() as sampler:
        return own if sampler else None


def own_routines(subject: Subject, name: str, kind: ValueKind = ValueKind.FLOAT32) -> list[Routine]:
    """The known algorithm or the table that the backend's own function is, if it is either. Each is revealed once."""
    if not (own := own_function(subject, name, kind)):
        return []
    with own.opened() as sampler:
        assert sampler
        key = key_of(sampler)
        if key not in _REVEALED or not _still_holds(_REVEALED[key][0], sampler):
            try:
                draft = draft_elementwise(sampler.subject, trusts_periods=True)
            except Refusal as refusal:
                log.info("the library's own %s has no routine: %s", name, refusal)
                return []
            if not (draft and draft.formula and isinstance(node := draft.formula.nodes[-1], Applied)):
                return []
            _REVEALED[key] = list(node.routines)
        return list(_REVEALED[key])


def built_on_its_exp2(subject: Subject) -> list[Routine]:
    """The subject's routine, if it is CUDA's expf or an activation over that. A table of those would be too large."""
    if subject.domain.dtypes != (FLOAT32,) or not (exp2 := own_function(subject, "exp2")):
        return []
    example = subject.ordinary()
    x = example.arrays[0].ravel()
    rests, _ = cuda.exp_reduction().all_results(np.append(x, -x))
    for number, live in enumerate(of_an_exponential(cuda.exp_through(exp2.sampled(rests)))):
        if not unlike(live(x), example.result.ravel()).any():
            return [of_an_exponential(cuda.exp_through(each))[number] for each in own_routines(subject, "exp2")]
    return []


def _still_holds(routine: Routine, sampler: Sampler) -> bool:
    """A switch that fprev does not know of may have been set since."""
    formats, random = sampler.subject.domain.dtypes, sampler.subject.random
    example = sampler(joined(*(draw(formats, LARGE // 2, random) for draw in (moderate, scattered))), "ordinary values")
    return not unlike(routine(*example.arrays), example.result).any()
