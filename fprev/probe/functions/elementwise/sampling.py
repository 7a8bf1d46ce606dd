"""Calls on many values. A small array, or its tail, takes few at a time, so the target is opened at a larger one."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array, Bools, Format
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.probe.functions.elementwise.arguments import Columns, joined
from fprev.probe.functions.elementwise.independence import whole_shape
from fprev.probe.functions.subject import AnsweredCall, Subject
from fprev.targets.request import Request

log = logging.getLogger(__name__)

#: Elements that stay in the cache, and that up to eight threads share in whole vectors, with no tail.
LARGE = 2**11 * 3 * 5 * 7
#: A library takes contiguous elements in its vector body, and often takes others as it does a tail.
_LAYOUTS = (Layout(), Layout(step=2))


class Dealer:
    """Deals columns of any length out to some of the outputs, call after call. The other outputs get copies."""

    def __init__(self, domain: Domain, members: Bools | None = None) -> None:
        self._shape = whole_shape(domain)
        self._shapes = domain.operand_shapes
        self.outputs = math.prod(self._shape)
        self.size = self.outputs if members is None else int(members.sum())
        self._members: Array | slice = slice(None)
        self._ranks: Array | slice = slice(None)
        if members is not None and self.size < self.outputs:
            self._members = np.flatnonzero(members)
            self._ranks = np.arange(self.outputs) % self.size
            self._ranks[self._members] = np.arange(self.size)

    def calls(self, columns: Columns) -> Iterator[list[Array]]:
        """The inputs of each call. One that is broadcast has room for only some of its column."""
        for start in range(0, len(columns[0]), self.size):
            parts = [column[start : start + self.size] for column in columns]
            if len(parts[0]) < self.size:
                parts = [np.resize(part, self.size) for part in parts]
            wholes = [part[self._ranks].reshape(self._shape) for part in parts]
            yield [_corner(whole, shape) for whole, shape in zip(wholes, self._shapes, strict=True)]

    def picked(self, example: AnsweredCall) -> list[Array]:
        """Its outputs' arguments in one call, and then their results."""
        arrays = [each if each.shape == self._shape else np.broadcast_to(each, self._shape) for each in example.arrays]
        return [each.reshape(-1)[self._members] for each in (*arrays, example.result)]


def _corner(whole: Array, shape: tuple[int, ...]) -> Array:
    if whole.shape == shape:
        return whole
    padded = (1,) * (whole.ndim - len(shape)) + shape
    return whole[tuple(map(slice, padded))].reshape(shape)


class Sampler:
    """Some outputs of a target, as a function of columns."""

    def __init__(self, subject: Subject, members: Bools | None = None) -> None:
        self.subject = subject
        self.dealer = Dealer(subject.domain, members)

    def __call__(self, columns: Columns, description: str) -> AnsweredCall:
        """The results, with the arguments that gave them. Those are the columns, unless an input is broadcast."""
        calls = [self.dealer.picked(self.subject(arrays, description)) for arrays in self.dealer.calls(columns)]
        *arrays, result = (each[: len(columns[0])] for each in (calls[0] if len(calls) == 1 else joined(*calls)))
        return AnsweredCall(arrays, result)


@contextmanager
def opened_large(
    subject: Subject, request: Request, dtypes: Sequence[Format], layout: Layout, rank: int = 1
) -> Iterator[Sampler | None]:
    """Opens a function beside the subject, on `LARGE` elements. It gives None if the function does not take them."""
    shape = (1,) * (rank - 1) + (LARGE,)
    with ExitStack() as stack:
        try:
            caller = stack.enter_context(subject.caller.beside(request.on_inputs(shape, layout, dtypes)))
        except FprevError as error:
            log.info("%s does not take a larger shape with the layout %s: %s", request.label, layout, error)
            caller = None
        fits = caller and math.prod(caller.domain.result_shape) == LARGE
        yield Sampler(Subject(caller, subject.aside())) if caller and fits else None


@contextmanager
def larger_samplers(subject: Subject) -> Iterator[list[Sampler]]:
    """The target at each larger shape that it takes. It need not compute there as it does at its own."""
    domain = subject.domain
    rank = len(whole_shape(domain))
    with ExitStack() as stack:
        opened = (opened_large(subject, subject.caller.request, domain.dtypes, each, rank) for each in _LAYOUTS)
        samplers = list(map(stack.enter_context, opened))
        yield [each for each in samplers if each and each.subject.domain.result == domain.result]
