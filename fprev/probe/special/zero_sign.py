"""The sign of a zero result, which shows where a kernel adds +0.

A node is tested by making everything that joins its path to the root -0: the result is then -0 unless +0 is added
on the way. Only the highest such additions can ever show, and only those are recorded.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from fprev.inputs.families import ZERO_SUM_KINDS, Dot, drawn, zero_sums
from fprev.inputs.near_node import unit_of
from fprev.model.numerics.formats import BFLOAT16, FLOAT32, Floats, same_bits
from fprev.model.numerics.rounding import Flush, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.replay.program import Program
from fprev.model.summation.arithmetic import Arithmetic, Scaling, Step
from fprev.model.summation.tree import Tree
from fprev.probe.arithmetic.contest import Rival
from fprev.probe.arithmetic.roles import MOST_MEASURED, Generaliser
from fprev.probe.arithmetic.variants import any_flushes, with_each_zero
from fprev.probe.calling.members import Members
from fprev.probe.calling.slots import Slots
from fprev.probe.special.sign_checks import (
    at_highest_zeros,
    beside_units,
    for_any_candidate,
    scaled_sums,
    unseen_floors,
)
from fprev.probe.special.zero_inputs import ZeroInputs

_DESCRIPTION = "terms whose sum is a zero"


def fit_zero_sign(
    members: Members, tree: Tree, arithmetic: Arithmetic, random: np.random.Generator
) -> Arithmetic | None:
    """The arithmetic with the additions of +0 that give every zero its sign, or None."""
    domain = members.caller.domain
    inputs = drawn(domain, zero_sums, random, range(ZERO_SUM_KINDS[domain.factors]))
    observed = np.array([members.observe(x, y, _DESCRIPTION) for x, y in zip(*inputs, strict=True)])
    slots = members.slots()

    def gives(program: Program, dots: Sequence[Dot], results: Floats) -> bool:
        return bool(same_bits(np.array([program.dots(*dot)[0] for dot in dots]), results).all())

    for base in _with_the_same_values(domain, tree, arithmetic):
        zeros = ZeroInputs(domain, tree, base)
        common = for_any_candidate(zeros)
        results = _results_of(slots, common)
        if blocks := scaled_sums(tree, base):
            variants = chain.from_iterable(with_each_zero(domain, tree, base, blocks))
            candidates: Iterable[Arithmetic] = [each.arithmetic for each in variants if each.arithmetic]
        elif np.signbit(observed[0]):  # terms that are all -0 give -0, so +0 is added nowhere
            candidates = [base]
        elif np.signbit(results[0]):  # the root passes -0 on
            candidates = _with_highest_zeros(slots, zeros)
        else:
            candidates = _with_zero_at_the_end(domain, tree, base)
        for candidate in chain.from_iterable(_with_each_floor(domain, each) for each in candidates):
            program = Program(domain, tree, candidate)
            if same_bits(program.dots(*inputs), observed).all() and gives(program, common, results):
                own = list(at_highest_zeros(zeros, candidate))
                if gives(program, own, _results_of(slots, own)):
                    return candidate
    return None


def fit_zero_sign_without_underflow(members: Members, arithmetic: Arithmetic) -> Arithmetic:
    """The same, where underflow is excepted. Then only terms that are all -0 give -0, wherever a +0 is added."""
    leaves = members.caller.domain.leaves
    result = members.observe(np.full(leaves, -0.0), np.ones(leaves), _DESCRIPTION)
    return arithmetic.finished(plus_zero=not np.signbit(result))


def _results_of(slots: Slots, dots: Sequence[Dot]) -> Floats:
    batches = (dots[start : start + slots.width] for start in range(0, len(dots), slots.width))
    return np.array([result for batch in batches for result in slots.dense(batch, _DESCRIPTION)])


def _with_the_same_values(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> Iterator[Arithmetic]:
    """This arithmetic, and then others that give the same values but other zeros."""
    yield arithmetic
    if domain.bias and any_flushes(arithmetic.step(domain.length).factors):
        # If no product is small enough, flushing the result looks like flushing the bias.
        *first, last = arithmetic.finish.roundings
        moved = arithmetic.changed(domain.length, partial(replace, factors=()))
        yield moved.finished(roundings=(*first, replace(last, flush=Flush.AFTER_ROUNDING)))
    # Where sums are narrowed, only zeros show that a unit had a product first.
    doubtful = beside_units(domain, tree, arithmetic) & arithmetic.nodes_where(lambda step: not step.unit)
    if doubtful.any():
        unit, rounding = unit_of(arithmetic)

        def alone(step: Step) -> Step:
            edges = [each for each in step.roundings if each.format != rounding.format]
            return replace(step, unit=unit, roundings=(rounding, *edges))

        yield arithmetic.changed(doubtful, alone)
    # A narrow product is exact in float32, so only a +0 that is added there shows that it was.
    stored = arithmetic.nodes_where(lambda step: not step.unit and step.roundings == (Rounding(BFLOAT16),))
    stored[domain.length :] = False
    if stored.any() and domain.factor_dtypes == (BFLOAT16, BFLOAT16):
        yield arithmetic.changed(stored, partial(replace, roundings=(Rounding(FLOAT32), Rounding(BFLOAT16))))


def _with_each_floor(domain: Domain, arithmetic: Arithmetic) -> Iterator[Arithmetic]:
    yield arithmetic
    for floor in unseen_floors(domain, arithmetic):
        yield Rival(unit=replace(unit_of(arithmetic)[0], floor=floor)).for_every_unit(arithmetic)


def _with_zero_at_the_end(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> Iterator[Arithmetic]:
    """Variants that add +0 in the finish, before the result's own rounding or after it; or else at the root."""
    root = arithmetic.step(tree.root)
    finish = arithmetic.finish

    def stored_first(rounding: Rounding) -> Arithmetic:
        stored = replace(root, roundings=(*root.roundings, rounding))
        return arithmetic.with_step(tree.root, stored).finished(plus_zero=True)

    yield arithmetic.finished(plus_zero=True)
    if tree.n == 1 and domain.dtypes[0].precision < FLOAT32.precision:
        yield stored_first(Rounding(FLOAT32))
    if finish.scaling is Scaling.NONE:
        yield stored_first(finish.roundings[-1])
    else:  # a mean that is added to a result of +0
        yield arithmetic.finished(roundings=(*finish.roundings, Rounding(finish.roundings[-1].format, plus_zero=True)))
    yield arithmetic.with_step(tree.root, replace(root, plus_zero=True))
    if len(root.roundings) > 1:
        yield arithmetic.with_step(tree.root, _adding_zero_between_roundings(root))


def _adding_zero_between_roundings(step: Step) -> Step:
    first, second, *others = step.roundings
    return replace(step, plus_zero=True, roundings=(first, replace(second, plus_zero=True), *others))


def _with_highest_zeros(slots: Slots, zeros: ZeroInputs) -> Iterator[Arithmetic]:
    """Variants with the highest additions of +0 in place, each from more measured nodes than the last."""
    tree = zeros.tree
    base = zeros.arithmetic

    def losing_the_sign(dots: Mapping[int, Dot | None]) -> list[int]:
        asked = {node: dot for node, dot in dots.items() if dot}
        results = _results_of(slots, list(asked.values()))
        return [node for node, result in zip(asked, results, strict=True) if not np.signbit(result)]

    def measure(nodes: list[int]) -> list[Step]:
        steps = {node: base.step(node) for node in nodes}
        for start in range(0, len(nodes), slots.width):  # the inputs are dense, so only one call's are held
            adding = losing_the_sign({node: zeros.from_node(node) for node in nodes[start : start + slots.width]})
            steps |= {node: replace(steps[node], plus_zero=True) for node in adding}
            firsts = {node: steps[node].roundings[0] for node in adding if len(steps[node].roundings) > 1}
            between = losing_the_sign({node: zeros.underflowing(node, first) for node, first in firsts.items()})
            steps |= {node: _adding_zero_between_roundings(steps[node]) for node in between}
        return list(steps.values())

    steps = Generaliser(zeros.domain, tree, measure, base)

    def after_measuring(nodes: Iterable[int]) -> Arithmetic:
        steps.add(nodes)
        measured = steps.generalise()
        is_hidden = tree.topology.nearest_marked(measured.nodes_where(lambda step: step.plus_zero)) >= 0
        step_of_node = np.where(is_hidden, len(measured.steps) + base.step_of_node, measured.step_of_node)
        return Arithmetic.canonical([*measured.steps, *base.steps], step_of_node, base.finish)

    yield after_measuring(steps.typical_nodes())
    yield after_measuring(steps.nodes_of_all_sizes())
    if len(tree.parents) <= MOST_MEASURED * slots.width:
        yield after_measuring(range(len(tree.parents)))
