"""A tree from one kind of question alone: do these two terms meet before that one joins them?"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar, runtime_checkable

import numpy as np

from fprev.inputs.positive import Triple, defining_triples
from fprev.model.numerics.formats import Bools, Ints
from fprev.model.summation.tree import Tree
from fprev.model.system.core import core
from fprev.probe.calling.caller import Caller, spans
from fprev.probe.order.masks import SHARP
from fprev.probe.order.search import random_triples

#: Asks that of several outputs in one call, and gives the answer of each.
TripleProbe = Callable[[Triple], Bools]
#: Gives trees of so many terms that are worth testing before a search, which takes ten times the calls.
Guesses = Callable[[int], Iterable[Tree]]
P = TypeVar("P", bound=TripleProbe)


@runtime_checkable
class ProbeOfMany(Protocol):
    """A probe whose result can only grow with each small term. A no for many of those is then a no for every pair."""

    @property
    def takes_many(self) -> bool: ...

    def do_any_meet(self, small: Sequence[int], large: int) -> Bools: ...


_TRIALS = 6  # triples, which a probe must answer sensibly before it is used
_RANDOM_TRIPLES = 32


def chain_of(leaves: int) -> Tree:
    """The tree that adds up to three leaves from left to right."""
    return Tree([[-1], [2, 2, -1], [3, 3, 4, 4, -1]][leaves - 1])


def _rotations(triple: Sequence[int]) -> list[Triple]:
    return [(triple[turn - 2], triple[turn - 1], triple[turn]) for turn in range(3)]


def working_probe(candidates: Iterable[P], leaves: int, random: np.random.Generator) -> P | None:
    """The first probe by which, of three terms, just one pair meets first in the first output."""
    trials = [random.choice(leaves, 3, replace=False).tolist() for _ in range(_TRIALS) if leaves > 2]
    for probe in candidates:
        if all(sum(probe(each)[0] for each in _rotations(trial)) == 1 for trial in trials):
            return probe
    return None


def tree_by_triples(
    caller: Caller, probe: TripleProbe, leaves: int, random: np.random.Generator, guesses: Iterable[Tree] = ()
) -> tuple[Tree, Bools] | None:
    """The tree of the first output, and the outputs that have it. Every node is tested, so guesses are safe."""
    with caller.phase("checks"):
        for guess in guesses:
            if (members := _agreeing(probe, guess, random))[0]:
                return guess, members
    for may_guess in (True, False):
        with caller.phase("order"):
            tree = _searched(probe, leaves, may_guess, random)
        with caller.phase("checks"):
            if tree and (members := _agreeing(probe, tree, random))[0]:
                return tree, members
    return None


def _searched(probe: TripleProbe, leaves: int, may_guess: bool, random: np.random.Generator) -> Tree | None:
    if leaves < 3:
        return chain_of(leaves)
    codes: dict[int, int] = {}

    def oracle(slots: Ints, changed: Ints, new_codes: Ints, ends: Ints, probes: int) -> Ints:
        answers = []
        for span in spans(ends):
            for leaf, code in zip(changed[span].tolist(), new_codes[span].tolist(), strict=True):
                codes.pop(leaf, None)
                if code:
                    codes[leaf] = code
            first, second, *unit = sorted(codes, key=codes.__getitem__)
            answers.append(bool(unit) and probe((first, second, unit[0]))[0])
        return np.array(answers, np.int32)[:probes]

    seed = int(random.integers(2**63))
    try:
        return Tree(core.search_on_demand(oracle, 1, 1, SHARP, leaves, seed, may_guess, np.zeros(0, np.int32))[0])
    except core.Contradiction:
        return None


def _agreeing(probe: TripleProbe, tree: Tree, random: np.random.Generator) -> Bools:
    """The outputs that have this tree, unless the first has not. Triples cannot show that a node is multiway."""
    if tree.arities.max(initial=2) > 2:
        return np.zeros(1, bool)
    members = np.ones(1, bool)
    for agrees in _answers(probe, tree, random):
        members = members & agrees
        if not members[0]:
            break
    return members


def _answers(probe: TripleProbe, tree: Tree, random: np.random.Generator) -> Iterator[Bools]:
    """One wider addition says yes however it is asked, so each triple is also asked in a way that must get a no."""
    for leaves in random_triples(tree, random, _RANDOM_TRIPLES):
        joins = [tree.lca(i, j) for i, j, _ in _rotations(leaves)]
        for triple, join in zip(_rotations(leaves), joins, strict=True):
            yield probe(triple) == (join < max(joins))
    # Near misses mostly differ by the root, or at the ends of their lanes.
    triples = defining_triples(tree)
    triples = [triples[each] for each in np.argsort(-tree.sizes[tree.n : tree.root], kind="stable")]
    if not (isinstance(probe, ProbeOfMany) and probe.takes_many):
        for i, j, k in triples:
            yield probe((i, j, k))
            yield ~probe((i, k, j))
        return
    small_beside = defaultdict(list)
    for i, j, k in triples:
        small_beside[i] += j, k
    for large, small in small_beside.items():
        yield ~probe.do_any_meet(small, large)
    yield from map(probe, triples)
