"""The simplest plan that gives one tree. Each is rebuilt and compared before it is believed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from fprev.analysis.plans.cuts import cuts_of_one, halvings, pieces_under
from fprev.analysis.plans.example import Example
from fprev.analysis.plans.loops import loop_of, spelled_out
from fprev.analysis.plans.shortening import shortened
from fprev.model.errors import FprevError
from fprev.model.plans.building import gives_tree
from fprev.model.plans.join_runs import folded
from fprev.model.plans.plan import Blocks, Cases, Fused, Halves, Loop, Plan, Reordered, Sized, Take, parts_of
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import LONG

# Past these, a plan takes more words than it saves.
_DEEPEST = 4
_MOST_CASES = 4
_LONGEST_RUN = 64  # of terms in another order
_MANY_BLOCKS = 64  # so many halves do not come about by chance
#: Nothing with blocks is simpler than this.
_PLAIN = 3
#: A slot for each term hides any loop that there is.
_SPELLING = 2.5


def plan_of(example: Example) -> Plan | None:
    return _PlanReader().plan(example, 0)


def plan_of_class(own: OutputClass) -> Plan | None:
    """The same, where a long tree is first read from a short one like it."""
    return (own.tree.n > LONG and _plan_of_a_short_one(own)) or plan_of(Example.of(own))


def _plan_of_a_short_one(own: OutputClass) -> Plan | None:
    steps, finish = (own.arithmetic.steps, own.arithmetic.finish) if own.arithmetic else ((), None)
    if not (short := shortened((not finish and own.tree.parts) or own.parts)):
        return None
    try:
        sample = OutputClass.unfolded(short.parts, short.leaves, steps, finish)
    except FprevError:  # the guess at what to leave out was wrong
        return None
    plan = plan_of_class(sample)
    if not plan or any(isinstance(each, Fused) for each in parts_of(plan)):
        return None
    plan = short.stretched(plan)
    with suppress(ValueError):  # stretched, it leaves terms out
        return plan if gives_tree(plan, own.tree) else None
    return None


def size_of(plan: Plan) -> float:
    """Roughly, the lines that it takes to write."""
    size = 0.0
    for part in parts_of(plan):
        match part:
            case Loop():
                size += len(folded(part)) + sum(map(_oddness, part.takes))
            case Blocks(cut=Sized(sizes=sizes)):
                size += 1 + len(sizes) / 2
            case Halves():
                size += 1 if part.above == 1 else 2.5
            case Reordered():
                size += 2.5
            case _:
                size += 1
    return size


def _oddness(take: Take) -> float:
    """What a take adds to a plan's size, beyond its own line."""
    size = len(take.cascade) / 2
    if take.most:  # a limit stands for blocks
        size += 3
    if min(take.cascade, default=4) < 4:  # such short runs are likelier to be halves
        size += 5
    if (np.diff(take.slots) != 1).any():  # scattered slots need a table
        size += 2
    return size


class _PlanReader:
    """Reads one tree, and each distinct block of it once."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, bytes], Plan | None] = {}

    def plan(self, example: Example, depth: int) -> Plan | None:
        key = example.tree, example.labels.tobytes()
        if key not in self._known:
            flat = [loop_of(example), _reordered(example)] if example.is_binary else [_fused(example)]
            plans: list[Plan] = [each for each in flat if each]
            if not any(size_of(each) < _PLAIN and example.is_built_by(each) for each in plans) and depth < _DEEPEST:
                plans += self._nested_plans(example, depth + 1)
            sizes = {each: size_of(each) for each in plans}
            if spelled := spelled_out(example):
                sizes.setdefault(spelled, size_of(spelled) + _SPELLING)
            self._known[key] = next(filter(example.is_built_by, sorted(sizes, key=sizes.__getitem__)), None)
        return self._known[key]

    def _nested_plans(self, example: Example, depth: int) -> Iterator[Plan]:
        for halves, blocks in islice(halvings([example]), 1):
            is_one_cut = halves.above > 1 and halves.cuts_once(example.n)
            if not is_one_cut and (inner := self._for_all(blocks, depth)):
                yield (plan := replace(halves, inner=inner))
                if example.n > _MANY_BLOCKS * max(halves.above, _MANY_BLOCKS) and example.is_built_by(plan):
                    return  # no other cut is likely to be simpler, and trying them is slow
        for cut in cuts_of_one(example):
            if (pieces := pieces_under(cut, [example])) and pieces[1][0].n < example.n:
                inner = self._for_all(pieces[0], depth)
                if inner and (outer := self.plan(pieces[1][0], depth)):
                    yield Blocks(cut, inner, outer)

    def _for_all(self, blocks: Sequence[Example], depth: int) -> Plan | None:
        """One plan for blocks of several sizes. That of a block with a tail mostly gives the others too."""
        plans = []
        for block in reversed(blocks):
            if not (plan := self.plan(block, depth)):
                return None
            if all(_gives(plan, each) for each in blocks):
                return plan
            plans.append(plan)
        if len(blocks) == 1:
            return plans[0]
        return Cases(tuple(it.n for it in blocks[:-1]), tuple(plans[::-1])) if len(blocks) <= _MOST_CASES else None


def _gives(plan: Plan, block: Example) -> bool:
    """Whether a plan that holds for any length builds the block, and has each precision that the block has."""
    if any(isinstance(each, Fused) for each in parts_of(plan)):
        return False
    own = {getattr(step, "adder", None) for part in parts_of(plan) for step in getattr(part, "steps", [part])}
    return block.is_built_by(plan) and all(block.roundings[it] in own for it in np.unique(block.labels[block.n :]))


def _fused(example: Example) -> Fused | None:
    groups = np.bincount(example.parents[: example.n] - example.n, minlength=len(example.parents) - example.n)
    return Fused(tuple(groups.tolist())) if groups.all() else None


def _reordered(example: Example) -> Reordered | None:
    if example.n < 3 or example.tree.topology.height() != example.n - 1:
        return None
    order = np.argsort(example.parents[: example.n], kind="stable")
    for run in range(2, min(_LONGEST_RUN, example.n // 2) + 1):
        # The first two terms have no order, so the second run shows the pattern.
        pattern = order[run : 2 * run] - run
        plan = Reordered(tuple(pattern.tolist()))
        if sorted(plan.order) == list(range(run)) and example.is_built_by(plan):
            return plan
    if order[1] > order[2]:
        order[:2] = order[1::-1]
    return Reordered(tuple(order.tolist()))
