"""Holding classes to the rare cases that are measured at single nodes: flushing, lone products, signs of zero.

The inputs of all classes share calls, and each goes to one output of its class.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fprev.inputs.sparse import Case, merged, placed
from fprev.model.numerics.formats import Floats, differ, same_bits
from fprev.model.replay.program import Program
from fprev.model.summation.outputs import OutputMap
from fprev.probe.arithmetic.addition_meter import AdditionMeter
from fprev.probe.arithmetic.contest import contests_over, samples_of
from fprev.probe.arithmetic.doubts import AT_THE_ENDS_OF_THE_RANGE, IN_THE_ORDINARY_RANGE
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.groups import Cell
from fprev.probe.calling.sharing import Probe, SharedCalls
from fprev.probe.checks.steered import EXTREME_INPUTS
from fprev.probe.order.masks import Masks
from fprev.probe.special.flush_inputs import flush_cases
from fprev.probe.special.infinities import zero_times_infinity
from fprev.probe.special.sign_checks import sign_checks
from fprev.probe.symptoms import Unmodelled

SINGLE_NODES = "single nodes"
_MOST_JOINS = 3  # a class is mostly cut from another at one or two places


class Miss(NamedTuple):
    """An input on which an output did not give what the replay of its class does."""

    x: Floats
    y: Floats
    cell: Cell
    result: float


class NodeChecks:
    def __init__(self, caller: Caller, random: np.random.Generator) -> None:
        self._caller = caller
        self._domain = caller.domain
        self._random = random
        self._telling: dict[Hashable, Case] = {}
        self._seed = int(random.integers(2**63))
        self._probes: dict[int, list[Probe]] = {}
        #: Each result, and whether the sign of a zero counts.
        self._expected: dict[int, list[tuple[float, bool]]] = {}
        self.passed = Counter[str]()

    def add_extremes(self, number: int, program: Program) -> None:
        """Adds ties and overflows. Every class draws the same numbers, so that more inputs can share a row."""
        for make in EXTREME_INPUTS.values():
            random = np.random.default_rng(self._seed)
            self._add(number, program, make(self._domain, program.tree, program.arithmetic, random))
        self._add(number, program, _edges_at_joins(program))

    def add_rare_cases(self, number: int, program: Program) -> None:
        domain, tree, arithmetic = self._domain, program.tree, program.arithmetic
        cases = [*flush_cases(domain, tree, arithmetic), zero_times_infinity(domain, tree, arithmetic)]
        self._add(number, program, [*cases, *self._telling_cases(program)])
        for x, y in sign_checks(domain, tree, arithmetic):
            self._probes[number].append(Probe(np.arange(domain.leaves), x, y))
            self._expected[number].append((program.dots(x, y)[0], True))

    def add_measurements(self, number: int, program: Program, masks: Masks) -> None:
        """Adds what a node would be asked if it were measured. Nothing else shows that it rounds twice."""
        meter = AdditionMeter(masks, program.tree)
        for node in _nodes_that_narrow(program):
            with suppress(StopIteration, Unmodelled):
                experiment = meter.measure(node)
                inputs = next(experiment)
                while True:
                    inputs = experiment.send(self._add(number, program, list(map(Case.of, inputs))).tolist())

    def _add(self, number: int, program: Program, cases: list[Case]) -> Floats:
        case = merged(cases)
        expected = program.restricted_to(case.leaves).sparse_dots(*case) if len(case.x) else np.zeros(0)
        self._probes.setdefault(number, []).extend(Probe.each_of(case))
        self._expected.setdefault(number, []).extend((value, False) for value in expected)
        return expected

    def _telling_cases(self, program: Program) -> Iterator[Case]:
        """Inputs on which a target would part from this arithmetic, if it took a rival step.

        Finding them is slow, so those for one node serve all that are like it, in any class.
        """
        domain, tree, arithmetic = self._domain, program.tree, program.arithmetic
        for doubt in IN_THE_ORDINARY_RANGE + AT_THE_ENDS_OF_THE_RANGE:
            for contest in contests_over(domain, tree, arithmetic, doubt):
                node = contest.nodes[0]
                leaves = doubt.leaves(tree, node)
                meetings = [tree.lca(*pair) for pair in pairwise(leaves)]
                near = [node, *tree.topology.path(node)[1:2], *tree.children(node), *leaves, *meetings]
                surroundings = tuple((arithmetic.step(each), each < tree.n, each == domain.length) for each in near)
                key = id(doubt), tuple(contest.rivals), surroundings, arithmetic.finish
                if key not in self._telling:
                    self._telling[key] = contest.telling_case(self._random)
                yield from (contest.moved_to(self._telling[key], each) for each in samples_of(contest.nodes))

    def misses(self, outputs: OutputMap) -> Iterator[Miss]:
        """Makes the calls. ``outputs`` has the classes by the numbers that they were added with."""
        asked = SharedCalls(self._caller, outputs, f"a check on {SINGLE_NODES}").ask(self._probes)
        for number, (results, cells) in asked.items():
            expected, is_signed = np.array(self._expected[number]).reshape(-1, 2).T.copy()
            wrong = np.where(is_signed, ~same_bits(expected, results), differ(expected, results))
            self.passed[SINGLE_NODES] += int(np.count_nonzero(~wrong))
            for place in np.flatnonzero(wrong):
                x, y = placed(self._domain, *self._probes[number][place])
                yield Miss(x, y, (int(cells[place, 0]), int(cells[place, 1])), float(results[place]))


def _edges_at_joins(program: Program) -> list[Case]:
    """Two of the least numbers, and two of the largest, at the highest nodes that add no term. Classes differ there."""
    tree = program.tree
    format = program.domain.dtypes[0]
    joins = np.setdiff1d(np.arange(tree.n, len(tree.parents)), tree.parents[: tree.n])
    x = np.repeat([[2.0**format.least_exponent], [1.5 * 2.0**format.max_exponent]], 2, axis=1)
    highest = joins[np.argsort(-tree.sizes[joins], kind="stable")[:_MOST_JOINS]]
    return [Case([tree.first_leaf(child) for child in tree.children(node)[:2]], x, np.ones((2, 2))) for node in highest]


def _nodes_that_narrow(program: Program) -> list[int]:
    """One for each step of a plain addition with each step of an operand that has more bits."""
    tree, steps, step_of_node = program.tree, program.arithmetic.steps, program.arithmetic.step_of_node
    bits = np.array([step.roundings[-1].format.precision if step.roundings else np.inf for step in steps])
    parents = tree.parents[:-1]
    is_plain = program.arithmetic.nodes_where(lambda step: not step.unit)
    wider = np.flatnonzero(is_plain[parents] & (bits[step_of_node[:-1]] > bits[step_of_node[parents]]))
    _, firsts = np.unique(step_of_node[wider] * len(steps) + step_of_node[parents[wider]], return_index=True)
    return [int(node) for node in parents[wider[firsts]]]
