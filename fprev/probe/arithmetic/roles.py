"""From the steps of a few nodes to those of all.

Kernels are loops, so nodes in the same role mostly take the same step. Where measured nodes of one role differ,
the role is sorted in whichever way separates them best, and the borders are found by bisection. The result is
a hypothesis: the checks judge it, and nodes at which it fails are measured and added.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from fprev.model.numerics.formats import Array, Ints
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.domain import Domain
from fprev.model.summation.arithmetic import Arithmetic, Carry, Finish, Step
from fprev.model.summation.tree import Tree

#: The kinds of inner node, by what they take. The first three are also the number of leaves.
_JOIN, _LINK, _PAIR, _UNIT_OF_SUMS, _UNIT = range(5)
#: The kinds of leaf, by what takes them.
_IN_A_UNIT, _SECOND_OF_A_PAIR, _FIRST_OF_A_PAIR, _IN_A_LINK, _BIAS = range(5, 10)
#: A role is a node's kind times this, plus its setting: 1 + its parent's kind, or 0 for the root and for terms.
_SETTINGS = 8
_ROLES = (_BIAS + 1) * _SETTINGS
#: Those of the usual unrolled loops. Any other period has to show in the spacing of the odd nodes.
_SMALL_PERIODS = (2, 3, 4, 8)
#: Steps that follow no pattern would have bisection measure every node.
MOST_MEASURED = 2_000
#: A feature of nodes to sort by, and a modulus for it or 0.
_Ordering = tuple[str, int]


def roles_in(tree: Tree, length: int) -> Array:
    """The role of each node. A leaf after the first ``length`` is the bias."""
    n = tree.n
    if n == 1:
        return np.zeros(1, np.uint8)
    parents = tree.parents[:-1] - n
    inner_kinds = np.bincount(parents[:n], minlength=len(tree.arities))
    is_unit = tree.arities > 2
    inner_kinds[is_unit] = np.where(inner_kinds[is_unit] > 0, _UNIT, _UNIT_OF_SUMS)
    parent_kinds = inner_kinds.astype(np.uint8)[parents]

    kinds = np.full(len(tree.parents), _IN_A_LINK, np.uint8)
    kinds[:n][parent_kinds[:n] == _UNIT] = _IN_A_UNIT
    kinds[:n][parent_kinds[:n] == _PAIR] = _SECOND_OF_A_PAIR
    kinds[tree.topology.first_leaf[n:][inner_kinds == _PAIR]] = _FIRST_OF_A_PAIR
    kinds[length:n] = _BIAS
    kinds[n:] = inner_kinds
    roles = kinds * _SETTINGS
    roles[length:-1] += 1 + parent_kinds[length:]
    return roles


def _broad_roles(tree: Tree, length: int) -> Array:
    """Fewer roles, since each costs calls. Of a parent they say only whether it goes on taking leaves."""
    kinds, settings = np.divmod(np.arange(_ROLES, dtype=np.uint8), _SETTINGS)
    settings[np.isin(settings, [1 + _PAIR, 1 + _UNIT])] = 1 + _LINK
    settings[settings == 1 + _UNIT_OF_SUMS] = 1 + _JOIN
    return np.asarray((kinds * _SETTINGS + settings)[roles_in(tree, length)])


class Generaliser:
    """Holds the steps of the nodes that have been measured, and guesses the others' from their roles."""

    def __init__(
        self, domain: Domain, tree: Tree, measure: Callable[[list[int]], list[Step]], known: Arithmetic | None = None
    ) -> None:
        """Where the measurements refine a ``known`` arithmetic, nodes with different steps in it differ in role."""
        self._tree = tree
        self._measure = measure
        self._finish = known.finish if known else Finish((Rounding(domain.result),))
        self.measured: dict[int, Step] = {}
        self._role = _broad_roles(tree, domain.length)
        if known:
            self._role = self._role + _ROLES * known.step_of_node
        roles = np.flatnonzero(np.bincount(self._role)).tolist()
        self._members = {role: np.flatnonzero(self._role == role).astype(np.int32) for role in roles}
        #: The last ordering of a role, and its members in that order. Sorting a million nodes is slow.
        self._sorted: dict[int, tuple[_Ordering, Array]] = {}
        self._place = np.empty(len(self._role), np.int32)  # of each node among the sorted ones of its role

    @cached_property
    def _features(self) -> dict[str, Ints]:
        topology = self._tree.topology
        return {"position": topology.last_leaf, "size": topology.sizes, "parent": topology.sizes[topology.parents]}

    def typical_nodes(self) -> list[int]:
        """Both ends of each role, its largest node, and one from the middle."""
        topology = self._tree.topology
        nodes = []
        for members in self._members.values():
            places = (0, len(members) // 2, topology.last_leaf[members].argmax(), topology.sizes[members].argmax())
            nodes += [int(members[place]) for place in places]
        return nodes

    def nodes_of_all_sizes(self) -> list[int]:
        """The first and the last node of each role in each octave of size."""
        nodes = []
        for members in self._members.values():
            octaves = np.frexp(self._tree.sizes[members])[1]
            for octave in np.flatnonzero(np.bincount(octaves)):
                nodes += members[octaves == octave][[0, -1]].tolist()
        return nodes

    def add(self, nodes: Iterable[int]) -> list[int]:
        """Measures those that are new, and returns them."""
        new = sorted(set(nodes) - self.measured.keys())
        self.measured.update(zip(new, self._measure(new), strict=True))
        return new

    def generalise(self, most_measured: int = MOST_MEASURED) -> Arithmetic:
        """A step for every node: that of the measured one before it in its role, once the borders are found."""
        while True:
            steps = list(dict.fromkeys(self.measured.values()))
            nodes = np.array(list(self.measured))
            labels = np.array([steps.index(step) for step in self.measured.values()], np.int32)
            role_of = self._role[nodes]
            runs = [self._runs(role, nodes[role_of == role], labels[role_of == role]) for role in self._members]
            undecided = []
            for members, places, own_labels in runs:
                gaps = np.flatnonzero((np.diff(own_labels) != 0) & (np.diff(places) > 1))
                undecided += members[(places[gaps] + places[gaps + 1]) // 2].tolist()
            if not undecided or len(self.measured) > most_measured:
                break
            self.add(undecided)
        step_of_node = np.empty(len(self._role), np.int32)
        for members, places, own_labels in runs:
            step_of_node[members] = np.repeat(own_labels, np.diff([0, *places[1:], len(members)]))
        return Arithmetic.canonical(steps, step_of_node, self._finish)

    def _runs(self, role: int, nodes: Array, labels: Ints) -> tuple[Array, Ints, Ints]:
        """The role's members in the best order; and the places and labels of the measured ``nodes`` among them."""
        members = self._members[role]
        if np.all(labels == labels[0]):
            return members, np.zeros(1, np.int32), labels[:1]
        ordering = self._best_ordering(nodes, labels)
        if role not in self._sorted or self._sorted[role][0] != ordering:
            members = members[self._order(members, ordering)]
            self._sorted[role] = ordering, members
            self._place[members] = np.arange(len(members))
        in_turn = np.argsort(self._place[nodes])
        return self._sorted[role][1], self._place[nodes[in_turn]], labels[in_turn]

    def _order(self, nodes: Array, ordering: _Ordering) -> Array:
        feature, modulus = ordering
        key = self._features[feature][nodes]
        return np.lexsort((nodes, self._features["position"][nodes], key % modulus if modulus else key))

    def _best_ordering(self, nodes: Array, labels: Ints) -> _Ordering:
        """The one under which the labels change least often."""
        orderings = [(feature, 0) for feature in self._features]
        rare = nodes[labels != np.bincount(labels).argmax()]
        for feature in ("position", "size"):
            spacing = int(np.gcd.reduce(np.diff(self._features[feature][rare])))
            orderings += [(feature, modulus) for modulus in (*_SMALL_PERIODS, spacing) if modulus > 1]

        def cost(ordering: _Ordering) -> int:
            changes = int(np.count_nonzero(np.diff(labels[self._order(nodes, ordering)])))
            return changes + 1 if ordering[1] else changes  # a modulus can fit a few points by luck

        return min(orderings, key=cost)


class _Typical(NamedTuple):
    length: int
    step_of_node: Ints
    nodes: list[int]


#: One fit asks several times, and the roles of a long tree are slow to find.
_TYPICAL: WeakKeyDictionary[Tree, _Typical] = WeakKeyDictionary()


def typical_nodes(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> list[int]:
    """A few nodes of each role and step."""
    known = _TYPICAL.get(tree)
    if not (known and known.length == domain.length and np.array_equal(known.step_of_node, arithmetic.step_of_node)):
        nodes = sorted(set(Generaliser(domain, tree, lambda nodes: [], arithmetic).typical_nodes()))
        known = _TYPICAL[tree] = _Typical(domain.length, arithmetic.step_of_node, nodes)
    return list(known.nodes)


def borrowed(tree: Tree, length: int, known: Tree, arithmetic: Arithmetic) -> Arithmetic | None:
    """A guess at a tree's arithmetic from that of a ``known`` tree, if the known steps follow from the roles.

    Each node takes the step of the known nodes in its role; or if there are none, the plainest of its kind.
    """
    if min(tree.n, known.n) < 2 or any(step.carry is not Carry.NONE for step in arithmetic.steps):
        return None
    pairs = np.unique(arithmetic.step_of_node * _ROLES + roles_in(known, length))
    known_steps, known_roles = np.divmod(pairs, _ROLES)
    if len(set(known_roles)) < len(pairs):
        return None
    step_of_role = dict(sorted(zip(known_roles.tolist(), known_steps.tolist(), strict=True)))
    roles, role_of_node = np.unique(roles_in(tree, length), return_inverse=True)
    steps = []
    for role in roles.tolist():
        of_its_kind = [each for each in step_of_role if each // _SETTINGS == role // _SETTINGS]
        if not of_its_kind:
            return None
        alike = [each for each in of_its_kind if _continues(each) == _continues(role)]
        nearest = [role] if role in step_of_role else alike or of_its_kind
        choices = [arithmetic.steps[step_of_role[each]] for each in nearest]
        steps.append(min(choices, key=lambda step: len(step.roundings)))
    guess = Arithmetic.canonical(steps, role_of_node.astype(np.int32), arithmetic.finish)
    # A spec states only the highest additions of +0.
    adds_zero = guess.nodes_where(lambda step: step.plus_zero)
    return None if np.any(tree.topology.nearest_marked(adds_zero)[adds_zero] >= 0) else guess


def _continues(role: int) -> bool:
    """Whether the parent is of the same kind. The last node of a running sum often differs from the rest."""
    kind, setting = divmod(role, _SETTINGS)
    return setting == 1 + kind
