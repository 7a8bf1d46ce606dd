"""Whether subnormal inputs and results are flushed to zero."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, product

import numpy as np

from fprev.inputs.sparse import Case, Experiment, merged
from fprev.model.numerics.formats import FLOAT32, Format
from fprev.model.numerics.rounding import Flush, Rounding, storable
from fprev.model.problem.domain import Domain
from fprev.model.replay.exact import applied_scale
from fprev.model.replay.program import Program
from fprev.model.summation.arithmetic import Arithmetic, Scaling, Step
from fprev.probe.arithmetic.contest import settle
from fprev.probe.arithmetic.context import FitContext
from fprev.probe.arithmetic.doubts import AT_THE_ENDS_OF_THE_RANGE
from fprev.probe.arithmetic.roles import Generaliser
from fprev.probe.arithmetic.variants import with_roundings
from fprev.probe.special.flush_inputs import flush_cases, subnormal_factors_at, subnormal_value_at

log = logging.getLogger(__name__)


def fit_flushing(context: FitContext, arithmetic: Arithmetic) -> Arithmetic | None:
    """The arithmetic with the least flushing that is alike for each format, or else node by node; or None."""
    case = merged(flush_cases(context.domain, context.tree, arithmetic))
    misses = partial(context.misses, case=case, results=context.ask(case))
    alike = partial(_alike_for_each_format, context.domain, arithmetic)
    found = next((each for each in chain(alike(), map(_flushed_once_stored, alike())) if not misses(each)), None)
    if found is None:
        log.info("subnormal values are not treated alike everywhere, so the nodes are measured")
        found = min(_with_each_ending(context.tree.root, _node_by_node(context, arithmetic)), key=misses)
    found = settle(context, found, AT_THE_ENDS_OF_THE_RANGE)
    return None if misses(found) else _with_any_wide_scaling(context, found)


def _alike_for_each_format(domain: Domain, arithmetic: Arithmetic) -> Iterator[Arithmetic]:
    """The arithmetic with each choice of flushing for each format and for each input, the least first."""
    formats = list(dict.fromkeys(each.format for each in arithmetic.roundings()))
    # Factors of products have been measured already.
    inputs = [] if domain.has_products else [slice(0, domain.length)]
    if domain.bias:
        inputs.append(slice(domain.length, domain.leaves))

    def with_flushing(option: Sequence[Flush]) -> Arithmetic:
        def change(roundings: tuple[Rounding, ...]) -> tuple[Rounding, ...]:
            return tuple(replace(each, flush=option[formats.index(each.format)]) for each in roundings)

        result = with_roundings(arithmetic, change).finished(roundings=change(arithmetic.finish.roundings))
        for leaves, flush in zip(inputs, option[len(formats) :], strict=True):
            if flush is not Flush.NEVER:
                result = result.changed(
                    leaves, partial(_with_flushed_factors, domain.leaf_formats(leaves.start), [True])
                )
        return result

    if arithmetic.finish.scaling is not Scaling.NONE:
        # Scaling hides much, so the usual cases come before any mixture.
        yield arithmetic
        yield with_flushing([Flush.AFTER_ROUNDING] * (len(formats) + len(inputs)))
        *others, last = arithmetic.finish.roundings
        yield arithmetic.finished(roundings=(*others, replace(last, flush=Flush.AFTER_ROUNDING)))
    options = product(*(list(Flush) for _ in formats), *([Flush.NEVER, Flush.BEFORE_ROUNDING] for _ in inputs))
    yield from map(with_flushing, sorted(options, key=lambda option: -option.count(Flush.NEVER)))


def _flushed_once_stored(arithmetic: Arithmetic) -> Arithmetic:
    """The arithmetic with each value flushed only after it is stored, by when it may have rounded up to normal.

    That is what software does, and an instruction that flushes what it reads.
    """

    def stored_first(roundings: tuple[Rounding, ...]) -> Iterator[Rounding]:
        for each in roundings:
            yield from dict.fromkeys([replace(each, flush=Flush.NEVER), each])

    return with_roundings(arithmetic, stored_first)


def _node_by_node(context: FitContext, arithmetic: Arithmetic) -> Arithmetic:
    """The arithmetic with the flushing that is measured at some nodes of each role."""
    domain = context.domain

    def measure(node: int) -> Experiment[Step]:
        step = arithmetic.step(node)
        if node < domain.length and domain.has_products:
            results = yield subnormal_factors_at(domain, node).inputs()
            step = _with_flushed_factors(domain.factor_dtypes, [result == 0 for result in results], step)
        if case := subnormal_value_at(domain, context.tree, arithmetic, node):
            tested, without, smaller, larger = yield case.inputs()
            flushes = tested == without and smaller != larger
            if step.roundings:
                return replace(step, roundings=_with_flush(step.roundings, flushes))
            return _with_flushed_factors(domain.leaf_formats(node), [flushes], step)
        return step

    steps = Generaliser(domain, context.tree, lambda nodes: context.slots.run(map(measure, nodes)), arithmetic)
    steps.add([*steps.typical_nodes(), *steps.nodes_of_all_sizes()])
    return steps.generalise()


def _with_flushed_factors(own: tuple[Format, ...], flushes: list[bool], step: Step) -> Step:
    plain = tuple(map(Rounding, own))
    factors = tuple(
        replace(factor, flush=Flush.BEFORE_ROUNDING if flush else Flush.NEVER)
        for factor, flush in zip(step.factors or plain, flushes, strict=True)
    )
    return replace(step, factors=() if factors == plain else factors)


def _with_flush(roundings: tuple[Rounding, ...], flushes: bool) -> tuple[Rounding, ...]:
    """These roundings with no flush; or with one, as x86 does it, in the first that has the shortest range."""
    first = max(range(len(roundings)), key=lambda place: roundings[place].format.min_exponent, default=None)
    return tuple(
        replace(each, flush=Flush.AFTER_ROUNDING if flushes and place == first else Flush.NEVER)
        for place, each in enumerate(roundings)
    )


def _with_each_ending(root: int, arithmetic: Arithmetic) -> Iterator[Arithmetic]:
    """The arithmetic with each flushing of the root and the finish, which have no sibling to be measured with."""

    def judged_before_rounding(roundings: tuple[Rounding, ...]) -> list[Rounding]:
        return [each if each.flush is Flush.NEVER else replace(each, flush=Flush.BEFORE_ROUNDING) for each in roundings]

    for in_root, in_finish in product((False, True), repeat=2):
        step = arithmetic.step(root)
        candidate = arithmetic.with_step(root, replace(step, roundings=_with_flush(step.roundings, in_root)))
        candidate = candidate.finished(roundings=_with_flush(arithmetic.finish.roundings, in_finish))
        yield candidate
        yield with_roundings(candidate, judged_before_rounding)
        yield _flushed_once_stored(candidate)


def _with_any_wide_scaling(context: FitContext, arithmetic: Arithmetic) -> Arithmetic:
    """The arithmetic with its power of two applied in float32, if the target does so.

    Only a total that this rounds up to a normal number shows it.
    """
    domain = context.domain
    scale = float(applied_scale(arithmetic.finish))
    first = arithmetic.finish.roundings[0]
    is_narrow_and_flushed = first.format.precision < FLOAT32.precision and first.flush is not Flush.NEVER
    if not (scale < 1 and is_narrow_and_flushed and domain.has_products and domain.length > 1):
        return arithmetic
    rival = arithmetic.finished(roundings=(Rounding(FLOAT32), *arithmetic.finish.roundings))
    # Once scaled, the two products are the least normal number, and minus half a step.
    roots = np.sqrt([2.0**FLOAT32.min_exponent, 2.0 ** (FLOAT32.least_exponent - 1)])
    x = storable(roots * [1, -1] / scale, domain.dtypes[0])
    y = storable(roots, domain.dtypes[1])
    case = Case([0, domain.length - 1], np.array([x, x[::-1]]), np.array([y, y[::-1]]))
    predicted = Program(domain, context.tree, rival, case.leaves).sparse_dots(*case)
    can_tell = context.misses(arithmetic, case, predicted)
    return rival if can_tell and np.array_equal(context.ask(case), predicted) else arithmetic
