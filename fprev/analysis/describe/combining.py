"""How a few sums become one, in words from which that tree follows."""

from itertools import groupby

from fprev.analysis.describe.phrases import listed, plural
from fprev.model.plans.building import tree_of
from fprev.model.plans.plan import Join, Loop, Plan, Take
from fprev.model.summation.tree import Tree

_MOST_SPELLED = 8  # sums that can be read in brackets
_MOST_SUMS = 2**13  # more are slow to rebuild, one join at a time


def combined(plan: Plan, sums: int) -> str | None:
    """Returns what a plan does to so many sums, as "added" or "combined pairwise", if words can say it."""
    if sums == 2:
        return "added"
    how = combination(tree_of(plan, sums))
    return how and f"combined {how}"


def combination(tree: Tree) -> str | None:
    """Returns words such as "pairwise" or "in 4s at distance 8", if there are any for this tree."""
    is_binary = len(tree.parents) == 2 * tree.n - 1
    rounds = _rounds(tree) if is_binary and tree.n <= _MOST_SUMS else None
    if not rounds:
        return f"as {_spelled(tree, tree.root)}" if tree.n <= _MOST_SPELLED else None
    if len(rounds) == 1:
        return "left to right"
    pairwise = [(2**level, 2) for level in range(len(rounds))]
    if rounds == pairwise:
        return "pairwise"
    if rounds == pairwise[::-1]:
        return "pairwise, the farthest first"
    words = []
    for count, group in groupby(rounds, lambda each: each[1]):
        distances = [f"{distance:,}" for distance, _ in group]
        groups = "pairs" if count == 2 else f"{count:,}s"
        words.append(f"in {groups} at {plural('distance', len(distances))} {listed(distances)}")
    return ", then ".join(words)


def _rounds(tree: Tree) -> list[tuple[int, int]] | None:
    """Returns a distance and a count for each round, in which so many sums so far apart are added left to right.

    They are read from the first sum's path, and believed if they rebuild the tree.
    """
    rounds: list[tuple[int, int]] = []
    for node in tree.topology.path(0)[:-1].tolist():
        distance, count = rounds[-1] if rounds else (0, 1)
        beside = tree.leaf_beside(node)
        if beside == distance * count and tree.sizes[tree.sibling(node)] <= tree.sizes[node] // count:
            rounds[-1] = distance, count + 1
        else:
            rounds.append((beside, 2))
    live = set(range(tree.n))
    joins = []
    for distance, count in rounds:
        for source in sorted(live):
            into = source - source // distance % count * distance
            if into not in live:
                return None
            if into != source:
                joins.append(Join(into, source))
                live.remove(source)
    return rounds if live == {0} and tree_of(Loop((Take(tuple(range(tree.n))), *joins)), tree.n) == tree else None


def _spelled(tree: Tree, node: int) -> str:
    return "+".join(str(each) if each < tree.n else f"({_spelled(tree, each)})" for each in tree.children(node))
