"""The sign of a zero result, which shows where a kernel adds +0.

A sum is -0 only if both operands are, or if it underflows. So a node is tested by making everything that joins
its path to the root -0: the result is then -0 unless +0 is added on the way. Only the highest such additions
can ever show, and only those are recorded.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fprev.model.arithmetic import Arithmetic, Flush, Rounding, Scaling, Step
from fprev.model.domain import Domain
from fprev.model.formats import FLOAT32, Array, Floats, same_bits
from fprev.model.replay import Program
from fprev.model.tree import Tree
from fprev.probe.examiner import Examiner
from fprev.probe.inputs import drawn, zero_sums
from fprev.probe.meter import Unmodelled
from fprev.probe.roles import Roles
from fprev.probe.slots import Slots

_DESCRIPTION = "terms whose sum is a zero"
_MOST_MEASURED = 2_000


def fit_zero_sign(
    slots: Slots, examiner: Examiner, tree: Tree, arithmetic: Arithmetic, random: np.random.Generator
) -> Arithmetic:
    domain = slots.caller.domain
    kinds = 13 if domain.op.factors == 2 else 5
    inputs = drawn(domain, zero_sums, random, range(kinds))
    observed = np.array([examiner.observe(x, y, _DESCRIPTION) for x, y in zip(*inputs, strict=True)])

    def explains(candidate: Arithmetic) -> bool:
        return bool(same_bits(Program(domain, tree, candidate).dots(*inputs), observed).all())

    for candidate in [arithmetic] if np.signbit(observed[0]) else _with_a_zero(slots, examiner, tree, arithmetic):
        if explains(candidate):
            return candidate
    raise Unmodelled("the sign of a zero result follows no known rule")


def _with_a_zero(slots: Slots, examiner: Examiner, tree: Tree, arithmetic: Arithmetic) -> Iterator[Arithmetic]:
    """The places where +0 may be added, likeliest first."""
    domain, slots = slots.caller.domain, Slots.among(slots.caller, examiner.members, own_columns=True)

    def below_the_root(judged: Arithmetic) -> Arithmetic | None:
        probes = _Probes(slots, tree, judged)
        is_below = probes.can_underflow(tree.root) and np.signbit(probes.results([probes.underflowing_root()])[0])
        return _with_highest_zeros(probes, tree, arithmetic, domain) if is_below else None

    if found := below_the_root(arithmetic):
        yield found
        return
    # The +0 comes before the result's own rounding, or after it. A lone product may be stored first.
    stored = [Rounding(FLOAT32)] * (tree.n == 1 and domain.dtypes[0].precision < FLOAT32.precision)
    further = stored + [arithmetic.finish.roundings[-1]] * (arithmetic.finish.scaling is Scaling.NONE)
    yield arithmetic.finished(plus_zero=True)
    rounded = [arithmetic.changed(tree.root, partial(_then_rounded, each)) for each in further]
    yield from (each.finished(plus_zero=True) for each in rounded)
    yield arithmetic.changed(tree.root, lambda step: replace(step, plus_zero=True))
    # A wide root cannot underflow, but the result that it is rounded to can.
    yield from filter(None, map(below_the_root, rounded[-1:]))


def _then_rounded(rounding: Rounding, step: Step) -> Step:
    return replace(step, roundings=(*step.roundings, rounding))


def _with_highest_zeros(probes: "_Probes", tree: Tree, arithmetic: Arithmetic, domain: Domain) -> Arithmetic:
    def measure(nodes: list[int]) -> list[Step]:
        results = probes.results([probes.negative_zero_from(node) for node in nodes])
        return [Step(plus_zero=not np.signbit(result)) for result in results]

    roles = Roles(tree, domain.length if domain.bias else None, measure, arithmetic.step_of_node)
    roles.add(roles.typical_nodes())
    steps, labels = roles.generalise(_MOST_MEASURED)
    loses_sign = np.array([step.plus_zero for step in steps])[labels]
    highest = loses_sign & np.append(~loses_sign[tree.parents[:-1]], True)
    return arithmetic.changed(highest, lambda step: replace(step, plus_zero=True))


class _Probes:
    def __init__(self, slots: Slots, tree: Tree, arithmetic: Arithmetic) -> None:
        self._slots, self._tree = slots, tree
        domain = self._domain = slots.caller.domain
        x, y = domain.dtypes[0], domain.factor_dtypes[-1]
        roundings = [step.roundings[-1] for step in arithmetic.steps if step.roundings]
        floor = min((each.format.least_exponent for each in roundings), default=domain.result.least_exponent)
        # Hundreds of tiny products must still underflow together. Normal factors are safer, where they are enough.
        exponents = [(x.min_exponent, y.min_exponent), (x.least_exponent, y.least_exponent)]
        low, other = next((pair for pair in exponents if sum(pair) < floor - 9), exponents[0])
        self._tiny = (-(2.0**low), 2.0**other)
        self._products_underflow = domain.op.factors == 2 and low + other < floor - 9
        self._least_normal = 2.0**x.min_exponent

        def flushes(step: Step) -> bool:
            return any(
                each.flush is not Flush.NEVER and each.format.min_exponent == x.min_exponent for each in step.roundings
            )

        self._flushes = np.array([flushes(step) for step in arithmetic.steps])[arithmetic.step_of_node]
        self._flushes[: tree.n] = False
        self._fused = np.array([not step.roundings for step in arithmetic.steps])[arithmetic.step_of_node[: tree.n]]

    def can_underflow(self, node: int) -> bool:
        return self._products_underflow or bool(self._flushes[node])

    def results(self, inputs: list[tuple[Floats, Floats]]) -> list[float]:
        width = self._slots.width
        return [
            value
            for i in range(0, len(inputs), width)
            for value in self._slots.dense(inputs[i : i + width], _DESCRIPTION)
        ]

    def underflowing_root(self) -> tuple[Floats, Floats]:
        return self._input(np.array([self._tree.root]), np.zeros(0, int))

    def negative_zero_from(self, node: int) -> tuple[Floats, Floats]:
        tree = self._tree
        on_path = np.zeros(len(tree.parents), bool)
        on_path[tree.topology.path(node)] = True
        joining = np.flatnonzero(on_path[tree.parents[:-1]] & ~on_path[:-1])
        leaves = joining[joining < tree.n]
        # A tiny product fused into the path would make its own -0.
        return self._input(joining, np.append(leaves[self._fused[leaves]], [node] * (node < tree.n)).astype(int))

    def _input(self, underflowing: Array, exact_zeros: Array) -> tuple[Floats, Floats]:
        """Every product is tiny, except that a node which flushes gets two terms that cancel to a subnormal."""
        topology, length = self._tree.topology, self._domain.length
        x, y = np.full(self._tree.n, -0.0), np.ones(self._tree.n)
        flushing = underflowing[self._flushes[underflowing]]
        if self._products_underflow:
            x[:length], y[:length] = self._tiny
        x[exact_zeros] = -0.0
        for child, value in enumerate((-1.5, 1.0)):
            leaves = topology.first_leaf[topology.child_list[topology.child_start[flushing - self._tree.n] + child]]
            x[leaves], y[leaves] = value * self._least_normal, 1
        return x, y
