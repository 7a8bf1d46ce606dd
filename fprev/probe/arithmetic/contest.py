"""Choosing among rivals: steps that give a node's results on nearly every input, and so look alike to the meters.

Thousands of inputs are replayed under each rival, and the target sees only the few that tell them apart.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import combinations

import numpy as np

from fprev.inputs.near_node import leaves_near
from fprev.inputs.sparse import Case
from fprev.model.numerics.formats import differ
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.domain import Domain
from fprev.model.replay.program import Program
from fprev.model.summation.arithmetic import Arithmetic, Finish, Step, Unit
from fprev.model.summation.tree import Tree
from fprev.probe.arithmetic.context import FitContext

log = logging.getLogger(__name__)

#: For each pair of rivals. With more than one, a mistake at another node seldom decides a contest.
_TELLING_INPUTS = 3
#: Of a longer run of like nodes, the ends and the middle stand for the rest.
_MOST_ASKED_SINGLY = 4
#: A mistake at one node can decide another's contest, so all are held again after any change, up to this often.
_MOST_ROUNDS = 3


@dataclass(frozen=True)
class Rival:
    """Other steps for an inner node and for its first and last child, and another finish. None leaves one as it is."""

    step: Step | None = None
    first: Step | None = None
    last: Step | None = None
    finish: Finish | None = None
    unit: Unit | None = None  #: for every step that has one
    unit_roundings: tuple[Rounding, ...] = ()  #: for those steps, in place of their first rounding

    def applied(self, tree: Tree, arithmetic: Arithmetic, nodes: list[int]) -> Arithmetic:
        if self.step:
            arithmetic = arithmetic.with_step(nodes, self.step)
        for end, step in enumerate((self.first, self.last)):
            if step:
                arithmetic = arithmetic.with_step(tree.end_children(np.array(nodes))[end], step)
        if self.unit or self.unit_roundings:
            arithmetic = self.for_every_unit(arithmetic)
        return replace(arithmetic, finish=self.finish or arithmetic.finish)

    def for_every_unit(self, arithmetic: Arithmetic) -> Arithmetic:
        def change(step: Step) -> Step:
            roundings = (self.unit_roundings or step.roundings[:1]) + step.roundings[1:]
            return replace(step, unit=self.unit or step.unit, roundings=tuple(dict.fromkeys(roundings)))

        return arithmetic.changed(arithmetic.nodes_where(lambda step: step.unit), change)


@dataclass(frozen=True)
class Doubt:
    """One way in which the meters can be mistaken: at which nodes, and what else each of those may do."""

    nodes: Callable[[Domain, Tree, Arithmetic], Iterable[int]]
    rivals: Callable[[Domain, Tree, Arithmetic, int], Iterable[Rival]]
    #: Batches of inputs on the leaves near a node, among which some may tell its rivals apart.
    inputs: Callable[[Domain, Arithmetic, list[int], np.random.Generator], Iterator[Case]]
    leaves: Callable[[Tree, int], list[int]] = leaves_near


class Contest:
    """One doubt about nodes that are alike: in their step, their parent's step and the kinds of their children."""

    def __init__(self, domain: Domain, tree: Tree, arithmetic: Arithmetic, doubt: Doubt, nodes: list[int]) -> None:
        self._domain = domain
        self._tree = tree
        self._arithmetic = arithmetic
        self._doubt = doubt
        self.nodes = nodes
        #: What has been measured comes first, and so wins a draw.
        self.rivals = list(dict.fromkeys([Rival(), *doubt.rivals(domain, tree, arithmetic, nodes[0])]))
        self._programs = lru_cache(maxsize=1)(self._programs_for)

    def _programs_for(self, node: int) -> list[Program]:
        leaves = self._doubt.leaves(self._tree, node)
        changed = (rival.applied(self._tree, self._arithmetic, [node]) for rival in self.rivals)
        return [Program(self._domain, self._tree, each, leaves) for each in changed]

    def telling_case(self, random: np.random.Generator) -> Case:
        """A few inputs at the first node for each two rivals, on which they differ. One input may serve many pairs."""
        leaves = self._doubt.leaves(self._tree, self.nodes[0])
        wanted = dict.fromkeys(combinations(range(len(self.rivals)), 2), _TELLING_INPUTS)
        found = Case(leaves, *np.empty((2, 0, len(leaves))))
        batches = self._doubt.inputs(self._domain, self._arithmetic, leaves, random)
        while wanted and (drawn := next(batches, None)):
            programs = self._programs(self.nodes[0])
            predicted = {i: programs[i].sparse_dots(*drawn) for i in set().union(*wanted)}
            chosen: list[int] = []
            for i, j in wanted:
                telling = differ(predicted[i], predicted[j])
                wanted[i, j] -= int(np.count_nonzero(telling[chosen]))
                telling[chosen] = False
                more = np.flatnonzero(telling)[: max(0, wanted[i, j])].tolist()
                wanted[i, j] -= len(more)
                chosen += more
            found = found.followed_by(drawn.rows(chosen))
            wanted = {pair: count for pair, count in wanted.items() if count > 0}
        return found

    def moved_to(self, case: Case, node: int) -> Case:
        return case._replace(leaves=self._doubt.leaves(self._tree, node))

    def winners(self, context: FitContext) -> Iterator[tuple[list[int], Rival]]:
        """Runs of nodes, each with the rival that the target agrees with most. A run with several is halved."""
        telling = self.telling_case(context.random)

        @cache
        def winner(node: int) -> Rival:
            case = self.moved_to(telling, node)
            results = context.ask(case)
            misses = [np.count_nonzero(differ(each.sparse_dots(*case), results)) for each in self._programs(node)]
            return self.rivals[int(np.argmin(misses))]

        runs = [self.nodes] if len(telling.x) else []
        while runs:
            run = runs.pop()
            if len(set(map(winner, samples_of(run)))) == 1:
                yield run, winner(run[0])
            else:
                runs += [run[: len(run) // 2], run[len(run) // 2 :]]


def contests_over(domain: Domain, tree: Tree, arithmetic: Arithmetic, doubt: Doubt) -> list[Contest]:
    """A contest for each set of like nodes that the doubt concerns."""
    steps = arithmetic.step_of_node
    alike = defaultdict(list)
    for node in sorted(set(map(int, doubt.nodes(domain, tree, arithmetic)))):
        children = tree.children(node) or [node]
        kinds = tuple((steps[child], child < tree.n) for child in (*children[:2], children[-1]))
        is_bias = tuple(leaf == domain.length for leaf in doubt.leaves(tree, node))
        above = None if node == tree.root else steps[tree.parents[node]]
        alike[steps[node], above, len(children) == 2, kinds, is_bias].append(node)
    return [Contest(domain, tree, arithmetic, doubt, nodes) for nodes in alike.values()]


def samples_of(nodes: list[int]) -> list[int]:
    return nodes if len(nodes) <= _MOST_ASKED_SINGLY else [nodes[0], nodes[len(nodes) // 2], nodes[-1]]


def settle(context: FitContext, arithmetic: Arithmetic, doubts: Sequence[Doubt]) -> Arithmetic:
    """The arithmetic with the winner of each contest in place."""
    for _ in range(_MOST_ROUNDS):
        before = arithmetic
        for doubt in doubts:
            for contest in contests_over(context.domain, context.tree, arithmetic, doubt):
                for nodes, rival in contest.winners(context):
                    if rival != Rival():
                        log.debug("%d node(s) from %d on are better explained by %s", len(nodes), nodes[0], rival)
                        arithmetic = rival.applied(context.tree, arithmetic, nodes)
        if arithmetic == before:
            break
    return arithmetic
