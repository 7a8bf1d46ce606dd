"""One side with a single cause taken over from the other. If that changes no result, it is no cause.

An addition that both trees make is compared with its twin. Elsewhere a step differs only in what the other side never
does, since where a kernel takes each of its steps follows from its order.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fprev.analysis.compare.aspects import ASPECTS, Aspect, Place, Use
from fprev.analysis.compare.differences import Difference
from fprev.analysis.compare.parting import Site, around
from fprev.model.numerics.formats import Array
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.domain import Domain
from fprev.model.replay.exact import applied_scale
from fprev.model.summation.arithmetic import Arithmetic, Finish, Step
from fprev.model.summation.record import OutputClass

_SITES_OF_A_GROUP = 3  # the first, the middle and the last of its nodes
_MOST_GROUPS_WITH_SITES = 8  # since each site costs a search
_CAUSES = tuple(dict.fromkeys(aspect.cause for aspect in ASPECTS))


@dataclass(frozen=True)
class Change:
    cause: Difference
    changed: OutputClass
    sites: tuple[Site, ...]  #: with the changed side's node first


@dataclass(frozen=True)
class _Group:
    """Nodes with one use, whose twins have one step."""

    use: Use
    nodes: Array
    twin_step: Step | None


def changes(domain: Domain, own: OutputClass, other: OutputClass, twins: Array) -> Iterator[Change]:
    """Yields ``own`` with each cause taken over. ``twins`` has for each of its nodes the other's, or -1."""
    ours, theirs = own.arithmetic, other.arithmetic
    assert ours and theirs
    groups = _groups(domain, own, twins, theirs)
    their_groups = _groups(domain, other, np.full(other.tree.root + 1, -1), ours)
    # The commonest first, since that is the one to copy from.
    examples = {each.use: int(each.nodes[0]) for each in sorted(their_groups, key=lambda each: -len(each.nodes))}
    for cause in _CAUSES:
        aspects = [each for each in ASPECTS if each.cause == cause]
        moved: list[tuple[Step, Array]] = []
        sites = []
        for group in groups:
            step, model = _taken_over(group, aspects, list(examples))
            if step == group.use.step:
                continue
            moved.append((step, group.nodes))
            if len(moved) <= _MOST_GROUPS_WITH_SITES:
                for node in _spread(group.nodes):
                    twin = examples[model] if model else int(twins[node])
                    sites.append(Site(cause, (node, twin), tuple(around(own.tree, node))))
        finish = _finish_with(cause, aspects, ours.finish, theirs.finish)
        if finish != ours.finish:
            roots = own.tree.root, other.tree.root
            sites.append(Site(cause, roots, tuple(around(own.tree, own.tree.root)), is_ending=True))
        if sites:
            step_of_node = ours.step_of_node.copy()
            for number, (_, nodes) in enumerate(moved, len(ours.steps)):
                step_of_node[nodes] = number
            arithmetic = Arithmetic.canonical([*ours.steps, *(step for step, _ in moved)], step_of_node, finish)
            yield Change(cause, OutputClass(own.tree, arithmetic), tuple(sites))


def _spread(nodes: Array) -> list[int]:
    return [int(nodes[i]) for i in np.unique(np.linspace(0, len(nodes) - 1, _SITES_OF_A_GROUP, dtype=int))]


def _groups(domain: Domain, own: OutputClass, twins: Array, theirs: Arithmetic) -> list[_Group]:
    ours = own.arithmetic
    tree = own.tree
    assert ours
    places = np.full(tree.root + 1, Place.NODE)
    places[: tree.n] = Place.TERM
    if domain.has_products:
        goes_into_unit = ours.nodes_where(lambda step: step.unit)[tree.parents[: domain.length]]
        places[: domain.length] = np.where(goes_into_unit, Place.PRODUCT_FOR_UNIT, Place.PRODUCT)
    twin_steps = np.where(twins < 0, 0, theirs.step_of_node[twins] + 1)
    keys = (twin_steps.astype(np.int64) * len(ours.steps) + ours.step_of_node) * len(Place) + places
    groups = []
    for key in np.unique(keys[np.diff(keys, prepend=-1) != 0]):  # one of each run, which is far fewer
        nodes = np.flatnonzero(keys == key)
        node = int(nodes[0])
        place = Place(places[node])
        twin_step = _spelt_out(domain, theirs.step(twins[node]), place) if twins[node] >= 0 else None
        groups.append(_Group(Use(_spelt_out(domain, ours.step(node), place), place), nodes, twin_step))
    return groups


def _spelt_out(domain: Domain, step: Step, place: Place) -> Step:
    """Returns the step with a rounding that changes nothing, where a leaf takes its operands as they are."""
    if place is Place.NODE:
        return step
    if place is Place.TERM:
        as_given = (Rounding(domain.dtypes[-1]),)
        return replace(step, factors=step.factors or as_given, roundings=step.roundings or as_given)
    return replace(step, factors=step.factors or tuple(map(Rounding, domain.factor_dtypes)))


def _taken_over(group: _Group, aspects: list[Aspect], others: list[Use]) -> tuple[Step, Use | None]:
    """Returns the group's step with these aspects of the other side, and the use that gave them, unless its twin."""
    use = group.use
    model = None
    for aspect in aspects:
        if group.twin_step:
            use = replace(use, step=aspect.copy(use, group.twin_step))
        elif (peers := aspect.peers(use, others)) and aspect.traits(use).difference(*map(aspect.traits, peers)):
            model = peers[0]
            use = replace(use, step=aspect.copy(use, model.step))
    return use.step, model


def _finish_with(cause: Difference, aspects: list[Aspect], ours: Finish, theirs: Finish) -> Finish:
    scaled_alike = applied_scale(ours) == applied_scale(theirs)
    if cause == Difference.SCALING and not scaled_alike:
        return replace(ours, scaling=theirs.scaling, constant=theirs.constant)
    # The roundings before the last belong to a scaling, so they are compared only where that is the same.
    compared = slice(None) if scaled_alike else slice(-1, None)
    step = Step(ours.roundings[compared], plus_zero=ours.plus_zero)
    for aspect in aspects:
        step = aspect.copy(Use(step, Place.FINISH), Step(theirs.roundings[compared], plus_zero=theirs.plus_zero))
    kept = () if scaled_alike else ours.roundings[:-1]
    return replace(ours, roundings=kept + step.roundings, plus_zero=step.plus_zero)
