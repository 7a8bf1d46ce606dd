"""Choosing among a node's rivals. Thousands of inputs are replayed under each; the target sees the few that tell."""

import logging
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from fprev.model.arithmetic import Arithmetic
from fprev.model.domain import Domain
from fprev.model.formats import Array, Bools, Floats
from fprev.model.replay import Program
from fprev.model.tree import Tree
from fprev.probe.near_node import Case, draw_near, leaves_near
from fprev.probe.rivals import Doubt, Rival, end_children
from fprev.probe.slots import Slots

log = logging.getLogger(__name__)

_DRAWN_AT_ONCE = 4000
#: For each pair of rivals. With more than one, a mistake at another node seldom decides a contest.
_TELLING_INPUTS = 3
#: Of a longer run of like nodes, the ends and the middle stand for the rest.
_MOST_ASKED_SINGLY = 4


def differ(a: Floats, b: Floats) -> Bools:
    """Apart from the sign of a zero."""
    return np.asarray((a != b) & ~(np.isnan(a) & np.isnan(b)))


class Contest:
    """For nodes that are alike: the same steps, on children of the same kinds, under parents with the same step."""

    def __init__(self, domain: Domain, tree: Tree, arithmetic: Arithmetic, doubt: Doubt, nodes: Array) -> None:
        self._domain, self._tree, self._arithmetic, self._doubt, self.nodes = domain, tree, arithmetic, doubt, nodes
        #: What has been measured comes first, and so wins a draw.
        self.rivals = [Rival(), *doubt.rivals(domain, tree, arithmetic, int(nodes[0]))]

    def _programs(self, node: int) -> list[Program]:
        tree, leaves = self._tree, leaves_near(self._tree, node)
        changed = (rival.applied(tree, self._arithmetic, np.array([node])) for rival in self.rivals)
        return [Program(self._domain, tree, each, leaves) for each in changed]

    def telling_case(self, exponents: Sequence[int], random: np.random.Generator) -> Case:
        leaves, programs = leaves_near(self._tree, int(self.nodes[0])), self._programs(int(self.nodes[0]))
        wanted = dict.fromkeys(combinations(range(len(programs)), 2), _TELLING_INPUTS)
        xs, ys = [np.empty((0, len(leaves)))], [np.empty((0, len(leaves)))]
        for _ in range(self._doubt.inputs // _DRAWN_AT_ONCE):
            drawn = draw_near(self._domain, self._arithmetic, leaves, exponents, _DRAWN_AT_ONCE, random)
            predicted = {i: programs[i].sparse_dots(*drawn) for i in {i for pair in wanted for i in pair}}
            chosen: list[int] = []
            for i, j in wanted:
                telling = differ(predicted[i], predicted[j])
                wanted[i, j] -= int(np.count_nonzero(telling[chosen]))
                telling[chosen] = False
                more = np.flatnonzero(telling)[: max(0, wanted[i, j])].tolist()
                wanted[i, j] -= len(more)
                chosen += more
            xs.append(drawn.x[chosen])
            ys.append(drawn.y[chosen])
            if not (wanted := {pair: count for pair, count in wanted.items() if count > 0}):
                break
        return Case(leaves, np.vstack(xs), np.vstack(ys))

    def moved_to(self, case: Case, node: int) -> Case:
        return case._replace(leaves=leaves_near(self._tree, node))

    def winner(self, slots: Slots, case: Case, node: int) -> int:
        case = self.moved_to(case, node)
        results = np.array(slots.sparse(case.inputs()))
        misses = [np.count_nonzero(differ(each.sparse_dots(*case), results)) for each in self._programs(node)]
        return int(np.argmin(misses))


def contests(domain: Domain, tree: Tree, arithmetic: Arithmetic, doubt: Doubt) -> list[Contest]:
    nodes = np.flatnonzero(doubt.nodes(domain, tree, arithmetic))
    if not len(nodes):
        return []
    steps, ends = arithmetic.step_of_node, end_children(tree, nodes)
    features = [
        steps[nodes],
        steps[tree.parents[nodes]],
        nodes == tree.root,
        np.minimum(tree.arities[nodes - tree.n], 3),
    ]
    for child in (*ends, tree.topology.child_list[tree.topology.child_start[nodes - tree.n] + 1]):
        features += [steps[child], child < tree.n, child == domain.length]
    features += [np.array([leaves_near(tree, int(node)).count(domain.length) for node in nodes]) if domain.bias else 0]
    kinds = np.unique(np.column_stack(np.broadcast_arrays(*features)), axis=0, return_inverse=True)[1].ravel()
    return [Contest(domain, tree, arithmetic, doubt, nodes[kinds == kind]) for kind in range(kinds.max() + 1)]


def _samples(nodes: Array) -> list[int]:
    return nodes.tolist() if len(nodes) <= _MOST_ASKED_SINGLY else nodes[[0, len(nodes) // 2, -1]].tolist()  # type: ignore[no-any-return]


def settle(
    slots: Slots, tree: Tree, arithmetic: Arithmetic, doubt: Doubt, exponents: list[int], random: np.random.Generator
) -> Arithmetic:
    """With the winner of each contest in place. Where like nodes have different winners, their run is halved."""
    settled = arithmetic
    for contest in contests(slots.caller.domain, tree, arithmetic, doubt) if exponents else ():
        case = contest.telling_case(exponents, random)
        winners: dict[int, int] = {}
        runs = [contest.nodes] if len(case.x) else []
        while runs:
            run = runs.pop()
            for node in _samples(run):
                if node not in winners:
                    winners[node] = contest.winner(slots, case, node)
            if len({winners[node] for node in _samples(run)}) > 1:
                runs += np.array_split(run, 2)
            elif winners[run[0]]:
                log.debug(
                    "%d node(s) from %d on are better explained by %s",
                    len(run),
                    run[0],
                    contest.rivals[winners[run[0]]],
                )
                settled = contest.rivals[winners[run[0]]].applied(tree, settled, run)
    return settled


def telling_cases(
    domain: Domain, tree: Tree, arithmetic: Arithmetic, doubt: Doubt, exponents: list[int], random: np.random.Generator
) -> Iterator[Case]:
    """As a check: inputs on which a target would part from this arithmetic, if it took a rival step."""
    for contest in contests(domain, tree, arithmetic, doubt) if exponents else ():
        case = contest.telling_case(exponents, random)
        yield from (contest.moved_to(case, node) for node in _samples(contest.nodes))
