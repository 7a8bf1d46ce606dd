"""Finding a wiring. The cheapest way comes first, and whole numbers say whether it was enough."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from fprev.model import limits
from fprev.model.numerics.formats import Bools
from fprev.model.problem.domain import Domain
from fprev.model.problem.strands import ABSENT, Roles, Strand
from fprev.probe.calling.colours import with_op
from fprev.probe.discovery.asking import Asker
from fprev.probe.discovery.assembling import Axes, assembled, over_whole_kernels
from fprev.probe.discovery.axes import AxisSearch
from fprev.probe.discovery.by_element import bias_elements, listed
from fprev.probe.discovery.form import Form
from fprev.probe.discovery.partners import AxisPair, pairs_of
from fprev.probe.discovery.proving import repeats_a_factor, wrong_outputs
from fprev.probe.discovery.subscripts import with_subscripts
from fprev.probe.symptoms import Refusal, Symptom, Why

log = logging.getLogger(__name__)

_WEIGHTS_TRIED = 8  # elements of one output, each of which takes a call


@dataclass(frozen=True)
class Discovery:
    domain: Domain
    #: Outputs whose terms are not known, in the result's shape, and why.
    left_out: Bools | None = None
    why: Why | None = None


def domain_of(ask: Asker, form: Form, strands: tuple[Strand, ...]) -> Domain:
    return with_op(ask.domain, strands=strands, roles=form.roles, term=form.term)


def discover(ask: Asker, form: Form, wanted: int = 0) -> Discovery:
    """Finds the wiring. ``wanted`` is an output, flat, that matters most if not all can be listed."""
    best: Discovery | None = None
    for axes in axes_in_turn(ask, form.roles, partial(_searches, ask, form), limits.MOST_LISTED_ELEMENTS):
        pairs = _pairs(ask, form, axes)
        if not (strands := assembled(axes, pairs)):
            continue
        domain = domain_of(ask, form, strands)
        if not form.term and (plain := with_subscripts(domain, axes, pairs)):
            if not wrong_outputs(ask, form, plain).any():
                return Discovery(plain)
            continue
        if not _leaves_rise(domain):
            continue
        if not (wrong := _wrong(ask, form, domain)).any():
            return Discovery(domain)
        log.info("a wiring of %d strand(s) is wrong in %d output(s)", len(strands), np.count_nonzero(wrong))
        _require_even_weights(ask, form, domain, wrong)
        if 2 * np.count_nonzero(wrong) < wrong.size:
            best = Discovery(domain, wrong, Symptom.UNEVEN_TERMS.given())
    # Past the limit, a list would cover only a few outputs.
    if best and ask.size(form.roles.x) > limits.MOST_LISTED_ELEMENTS:
        return best
    return _by_listing(ask, form, wanted)


def axes_in_turn(
    ask: Asker, roles: Roles, searches_of: Callable[[int], list[AxisSearch]], most_listed: int
) -> Iterator[Axes]:
    """Bands that are fitted to a few slabs; and then, unless an axis is too long, what every slab shows."""
    numbers = {name: number for name, number in roles._asdict().items() if number is not None}
    searches = {name: searches_of(number) for name, number in numbers.items()}
    shapes = {name: ask.shapes[number] for name, number in numbers.items()}
    fitted = {name: [band for each in own if (band := each.fitted())] for name, own in searches.items()}
    if all(len(fitted[name]) == len(shape) for name, shape in shapes.items()):
        yield Axes(fitted, shapes, ask.result_shape)
    if all(size <= most_listed for shape in shapes.values() for size in shape):
        log.info("trying every index of each axis")
        yield Axes({name: [each.listed() for each in own] for name, own in searches.items()}, shapes, ask.result_shape)


def _searches(ask: Asker, form: Form, number: int) -> list[AxisSearch]:
    beside = form.beside(number)

    def fed(axis: int, index: int) -> Bools:
        return np.asarray(ask({**beside, number: ask.slab(number, axis, index)}, "ones in a slab of one input") != 0)

    live = np.asarray(ask({**beside, number: 1.0}, "ones") != 0)
    return [AxisSearch(size, partial(fed, axis), live) for axis, size in enumerate(ask.shapes[number])]


def _pairs(ask: Asker, form: Form, axes: Axes) -> list[AxisPair] | None:
    if "y" not in axes.wirings:
        return []
    if form.term:  # in a difference, the two come in the same order
        ours, theirs = axes.summed("x"), axes.summed("y")
        return [AxisPair(*each, False) for each in zip(ours, theirs, strict=True)] if len(ours) == len(theirs) else None
    return pairs_of(ask, form.roles, axes.wirings["x"], axes.wirings["y"])


def _leaves_rise(domain: Domain) -> bool:
    (elements,) = domain.wiring.x_of(domain.wiring.term_counts.argmax(axis=0, keepdims=True))
    return bool((np.diff(elements[elements != ABSENT]) > 0).all())


def _wrong(ask: Asker, form: Form, domain: Domain) -> Bools:
    return np.asarray(wrong_outputs(ask, form, domain) | repeats_a_factor(domain))


def _require_even_weights(ask: Asker, form: Form, domain: Domain, wrong: Bools) -> None:
    """A quick refusal of what no listing would mend: terms that are not added, or that have weights of their own."""
    x = form.roles.x
    beside = form.beside(x)
    rows, columns = domain.cells(np.flatnonzero(wrong))
    fullest = int(domain.wiring.term_counts[rows].argmax())
    output = domain.output(rows[fullest], columns[fullest])
    own = domain.terms(rows[fullest], columns[fullest])[x]
    elements = ask.random.permutation(own[own != ABSENT])[:_WEIGHTS_TRIED]
    weights = np.array([ask({**beside, x: ask.impulse(x, each)}, "a single one")[output] for each in elements])
    sizes = np.unique(np.abs(weights[weights != 0]))
    if len(sizes) > 1 and not np.array_equal(sizes / sizes[0], np.rint(sizes / sizes[0])):
        raise Refusal(Symptom.OWN_WEIGHTS, output=output)
    together = ask({**beside, x: ask.impulse(x, elements)}, "a few ones")[output]
    if len(sizes) and abs(form.totals(together) - form.totals(weights).sum()) > form.totals(sizes[0]) / 2:
        raise Refusal(Symptom.NOT_ADDITIVE)


def _by_listing(ask: Asker, form: Form, wanted: int) -> Discovery:
    log.info("trying each element by itself")
    _, y, bias = form.roles
    if form.term and y is not None and ask.shapes[y] != ask.shapes[form.roles.x]:
        raise Refusal(Symptom.NO_WIRING)
    elements = None if bias is None else bias_elements(ask, bias)
    if elements is not None and ABSENT in elements:
        raise Refusal(Symptom.SEVERAL_SUMS)
    strand, chosen = listed(ask, form, elements, wanted)
    domain = domain_of(ask, form, (strand if form.term else over_whole_kernels(strand),))
    unlisted = ~chosen.reshape(ask.result_shape)
    wrong = _wrong(ask, form, domain) & ~unlisted
    if wrong.any():
        _require_even_weights(ask, form, domain, wrong)
    if (wrong | unlisted | (strand.x == ABSENT).all(axis=1).reshape(wrong.shape)).all():
        raise Refusal(Symptom.NO_WIRING)
    if unlisted.any():
        return Discovery(domain, wrong | unlisted, Symptom.UNLISTED.given(limit=limits.MOST_LISTED_ELEMENTS))
    return Discovery(domain, wrong, Symptom.UNEVEN_TERMS.given()) if wrong.any() else Discovery(domain)
