"""Whether subnormal inputs and results are flushed to zero."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from fprev.model.arithmetic import Arithmetic, Flush, Rounding, Scaling, Step
from fprev.model.domain import Domain
from fprev.model.formats import Floats, Format
from fprev.model.replay import Program
from fprev.model.tree import Tree
from fprev.probe.inputs import storable
from fprev.probe.meter import Unmodelled
from fprev.probe.order import sibling
from fprev.probe.slots import Slots, Term


def fit_flushing(slots: Slots, tree: Tree, arithmetic: Arithmetic) -> Arithmetic:
    """The least flushing that explains a few terms near the least normal number of each format in use."""
    domain = slots.caller.domain
    formats = list(dict.fromkeys(each.format for each in arithmetic.roundings()))
    scaled = arithmetic.finish.scaling is not Scaling.NONE
    cases = [(live, *_inputs(domain, formats, live, scaled)) for live in _places(tree, domain)]
    observed = [
        slots.sparse([list(map(Term, live, *terms)) for terms in zip(x, y, strict=True)]) for live, x, y in cases
    ]
    for candidate in _candidates(domain, arithmetic, formats, scaled):
        if all(
            np.array_equal(Program(domain, tree, candidate, live).sparse_dots(live, x, y), results, equal_nan=True)
            for (live, x, y), results in zip(cases, observed, strict=True)
        ):
            return candidate
    raise Unmodelled(
        "results near underflow follow no known rule, as when only some steps flush, or a total is scaled twice"
    )


def _places(tree: Tree, domain: Domain) -> list[list[int]]:
    """Two leaves that meet, and one that joins them next: at the first node, and at the first with a running sum."""
    if tree.n < 3:
        return [list(range(tree.n)), list(range(tree.n))[::-1]]
    nodes = dict.fromkeys([tree.n, min(tree.n + 1, tree.root - 1)]) if tree.root > tree.n else {}
    places = [
        [*map(tree.first_leaf, tree.children(node)[:-3:-1]), tree.first_leaf(sibling(tree, node))] for node in nodes
    ]
    bias = [domain.length, tree.first_leaf(sibling(tree, domain.length))] if domain.bias else None
    return (places or [[0, 1, 2]]) + ([bias] if bias else [])


def _inputs(domain: Domain, formats: list[Format], live: list[int], scaled: bool) -> tuple[Floats, Floats]:
    cases = []
    larges = [0, 2, *[2.0 ** domain.length.bit_length()] * scaled]
    x = domain.dtypes[0]
    for format in dict.fromkeys([*domain.dtypes, *formats]):
        least = 2.0**format.min_exponent if format.min_exponent >= -1022 else 0.0
        # y brings a product down to where x alone cannot reach.
        y = 2.0 ** min(0, format.min_exponent - x.min_exponent) if domain.op.factors == 2 and least else 1.0
        # The large third terms keep a mean from underflowing.
        for terms in (
            (0.25, 1, 0),
            (0.75, larges[-1], 0),
            *((*two, large) for two in ((1.5, -1), (0.75, 0)) for large in larges),
        ):
            cases.append([(term * least / y, y) for term in terms])
        if domain.op.factors == 2:
            e = 2.0 ** (1 - min(each.precision for each in domain.factor_dtypes))
            for other in (0, 1):  # a product that is subnormal, and one that rounds up to normal
                cases.append([(least / y, y / 4), (other * least / y, y), (0, 1)])
                cases.append([(2 * least / y * (1 + e), y / 2 * (1 - e)), (0, 1), (other * least / y, y)])
    xs, ys = np.moveaxis(np.array(cases)[:, : len(live)], 2, 0).copy()
    for column, leaf in enumerate(live):
        if leaf == domain.length:
            xs[:, column], ys[:, column] = storable(xs[:, column] * ys[:, column], domain.dtypes[-1]), 1
        else:
            xs[:, column], ys[:, column] = (
                storable(xs[:, column], x),
                storable(ys[:, column], domain.factor_dtypes[-1]),
            )
    used = xs.any(axis=1)
    return xs[used], ys[used]


def _candidates(domain: Domain, arithmetic: Arithmetic, formats: list[Format], scaled: bool) -> Iterator[Arithmetic]:
    # Factors of products have been measured already, and so has a fused unit.
    lone = [range(domain.length)] * (domain.op.factors == 1) + [range(domain.length, domain.leaves)] * bool(domain.bias)
    known = {step.roundings[0].format: step.roundings[0].flush for step in arithmetic.steps if step.unit}
    if scaled:
        # Scaling hides much, so the two usual cases come before any mixture.
        yield arithmetic
        yield _with_flushing(domain, arithmetic, lone, dict.fromkeys(formats, Flush.AFTER_ROUNDING))
    choices = [list(Flush) if known.get(format, Flush.NEVER) is Flush.NEVER else [known[format]] for format in formats]
    options = product(*choices, *[(Flush.NEVER, Flush.BEFORE_ROUNDING)] * len(lone))
    for option in sorted(options, key=lambda option: -option.count(Flush.NEVER)):
        inputs = [
            leaves for leaves, flush in zip(lone, option[len(formats) :], strict=True) if flush is not Flush.NEVER
        ]
        yield _with_flushing(domain, arithmetic, inputs, dict(zip(formats, option, strict=False)))


def _with_flushing(
    domain: Domain, arithmetic: Arithmetic, inputs: list[range], flushes: dict[Format, Flush]
) -> Arithmetic:
    def flushed(roundings: tuple[Rounding, ...]) -> tuple[Rounding, ...]:
        return tuple(replace(each, flush=flushes[each.format]) for each in roundings)

    def flush_input(step: Step, own: Format) -> Step:
        (factor,) = step.factors or (Rounding(own),)
        return replace(step, factors=(replace(factor, flush=Flush.BEFORE_ROUNDING),))

    steps = tuple(replace(step, roundings=flushed(step.roundings)) for step in arithmetic.steps)
    result = replace(arithmetic, steps=steps).finished(roundings=flushed(arithmetic.finish.roundings))
    for leaves in inputs:
        result = result.changed(
            slice(leaves.start, leaves.stop), partial(flush_input, own=domain.dtypes[-bool(leaves.start)])
        )
    return result
