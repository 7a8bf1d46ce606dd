"""How a few sums become one, in words from which that tree follows."""

from itertools import groupby

from fprev.analysis.describe.phrases import listed
from fprev.model.plans.building import tree_of
from fprev.model.plans.plan import Join, Loop, Take
from fprev.model.summation.tree import Tree

_MOST_SPELLED, _MOST_SUMS = 8, 2**13


def combination(tree: Tree) -> str | None:
    if len(tree.parents) == 2 * tree.n - 1 and tree.n <= _MOST_SUMS and (rounds := _rounds(tree)):
        distances = [distance for distance, _ in rounds]
        if len(rounds) == 1:
            return "left to right"
        if all(count == 2 for _, count in rounds) and [2**at for at in range(len(rounds))] in (
            distances,
            distances[::-1],
        ):
            return "pairwise" if distances[0] == 1 else "pairwise, the farthest first"
        words = []
        for count, group in groupby(rounds, lambda each: each[1]):
            own = [f"{distance:,}" for distance, _ in group]
            words.append(
                f"in {'pairs' if count == 2 else f'{count:,}s'} at distance{'s' * (len(own) > 1)} {listed(own)}"
            )
        return ", then ".join(words)
    return f"as {_spelled(tree, tree.root)[1:-1]}" if tree.n <= _MOST_SPELLED else None


def _rounds(tree: Tree) -> list[tuple[int, int]] | None:
    """In each, so many sums that lie so far apart are added left to right. The first sum's path shows them."""
    rounds: list[tuple[int, int]] = []
    for node in tree.topology.path(0)[:-1].tolist():
        distance = tree.leaf_beside(node)
        is_next = rounds and distance == rounds[-1][0] * rounds[-1][1]
        if is_next and tree.sizes[tree.sibling(node)] <= tree.sizes[node] // rounds[-1][1]:
            rounds[-1] = rounds[-1][0], rounds[-1][1] + 1
        else:
            rounds.append((distance, 2))
    live, joins = set(range(tree.n)), []
    for distance, count in rounds:
        for source in sorted(live):
            if (into := source - source // distance % count * distance) != source:
                if into not in live:
                    return None
                joins.append(Join(into, source))
                live.remove(source)
    return rounds if live == {0} and tree_of(Loop((Take(tuple(range(tree.n))), *joins)), tree.n) == tree else None


def _spelled(tree: Tree, node: int) -> str:
    return str(node) if node < tree.n else f"({'+'.join(_spelled(tree, each) for each in tree.children(node))})"
