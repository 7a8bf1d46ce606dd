"""What stays the same in a plan as its number of terms grows by a few. Sweeps group lengths by it."""

from collections.abc import Hashable

import numpy as np

from fprev.model.plans.building import tree_of
from fprev.model.plans.plan import Blocks, Cases, Fused, Halves, Join, Loop, Plan, Reordered, Take


def outline(plan: Plan, n: int) -> Hashable:
    """Returns the parts of the plan that act on n terms, without their tails and the sizes of their blocks."""
    match plan:
        case Cases():
            return outline(plan.at(n), n)
        case Halves() if n <= plan.above:
            return outline(plan.inner, n)
        case Halves():
            return Halves, outline(plan.inner, plan.above)
        case Blocks():
            sizes = np.diff(plan.cut.starts(n), append=n)
            inner = outline(plan.inner, int(sizes.max()))
            return inner if len(sizes) == 1 else (Blocks, inner, outline(plan.outer, len(sizes)))
        case Loop():
            return _of_a_loop(plan, n)
        case Fused():
            # A lone step does not show how wide the unit is.
            return Fused, max(plan.groups) if len(plan.groups) > 1 else None
        case Reordered():
            is_backwards = plan.order == tuple(reversed(range(n)))
            return Reordered, None if is_backwards else plan.order


def _of_a_loop(loop: Loop, n: int) -> Hashable:
    """Returns the lanes that take the most terms, their cascade, and the tree that combines them."""
    counts: list[int] = []
    for take in loop.takes:
        counts.append(take.count(n - sum(counts)))
    main = loop.takes[counts.index(max(counts))]
    lanes = tuple(dict.fromkeys(main.slots))
    turns = tuple(map(lanes.index, main.slots))
    cascade = tuple(rounds for rounds in main.cascade if rounds * len(turns) < n)
    joins = [each for each in loop.steps if isinstance(each, Join)]
    return turns, cascade, tree_of(Loop((Take(lanes), *joins)), len(lanes))
