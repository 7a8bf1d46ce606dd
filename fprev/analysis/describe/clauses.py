"""A plan at one length, as a flat list of clauses."""

from collections import Counter
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple

import numpy as np

from fprev.analysis.describe.combining import combination
from fprev.analysis.describe.phrases import counted, listed
from fprev.analysis.plans.example import Example
from fprev.model.plans.building import tree_of
from fprev.model.plans.plan import Blocks, Cases, Fused, Half, Halves, Join, Loop, Plan, Reordered, Shared, Take
from fprev.model.summation.tree import Tree

_MOST_LISTED, _MOST_RUNS = 16, 4
_LEAST_PART = 1024
_WITHIN, _TOO_DEEP, _TOTALS = {"part": "block", "block": "piece"}, "bit", "over their totals"


class Topic(Enum):
    LANES = auto()
    WHOLE = auto()  #: an order that has no lanes
    CUT = auto()
    COMBINING = auto()
    TAIL = auto()
    BIAS = auto()


class Clause(NamedTuple):
    """The words for one trait of an order, with all that a sentence needs to know of them."""

    topic: Topic
    text: str
    #: Whether it leaves nothing of its part of the tree unsaid.
    is_full: bool = True
    where: str = ""  #: such as "in each block"
    lanes: int = 1
    verb: str = "adds"  #: a target "adds left to right", but "uses 8 lanes"
    predicate: str = ""  #: of a clause on combining: its text without the subject
    has_aside: bool = False  #: as in "8 lanes, each summed pairwise"
    is_irregular: bool = False


IRREGULAR = Clause(Topic.WHOLE, "irregular", is_full=False, verb="uses", is_irregular=True)


def _method(text: str, is_full: bool = True) -> Clause:
    """A clause that names a way to add all the terms."""
    return Clause(Topic.WHOLE, text, is_full, verb="uses")


def _combining(subject: str, predicate: str, is_full: bool = True) -> Clause:
    return Clause(Topic.COMBINING, f"{subject} {predicate}", is_full, predicate=predicate)


def clauses_of(plan: Plan, n: int, noun: str = "block") -> list[Clause]:
    if n <= 2:
        return [Clause(Topic.WHOLE, "a single term" if n == 1 else "left to right")]
    match plan:
        case Loop():
            return _of_a_loop(plan, n)
        case Blocks() | Halves():
            found = _of_blocks(plan, n, noun) if isinstance(plan, Blocks) else _of_halves(plan, n, noun)
            # Cuts within cuts within cuts can fit anything, and tell nothing.
            is_too_deep = noun == _TOO_DEEP and any(each.topic is Topic.CUT for each in found)
            has_no_sense = any(each.is_irregular and each.where != _TOTALS for each in found)
            return [IRREGULAR] if is_too_deep or has_no_sense else found
        case Cases():
            return clauses_of(plan.at(n), n, noun)
        case Fused():
            return [_of_groups(plan)]
        case Reordered():
            return [_of_an_order(plan.order, n)]


def _of_groups(plan: Fused) -> Clause:
    if len(plan.groups) == 1:
        return _method(f"{plan.groups[0]:,} terms in one fused step")
    runs = [f"{counted(len(list(run)), 'group')} of {size:,}" for size, run in groupby(plan.groups)]
    groups = listed(runs) if len(runs) <= _MOST_RUNS else f"{len(plan.groups):,} groups of up to {max(plan.groups):,}"
    return _method(f"{groups}, each fused with the running sum, left to right", len(runs) <= _MOST_RUNS)


def _of_an_order(order: tuple[int, ...], n: int) -> Clause:
    if order == tuple(reversed(range(n))):
        return Clause(Topic.WHOLE, "right to left")
    if len(order) > _MOST_LISTED:
        return _method("one running sum that takes the terms out of index order", is_full=False)
    each = f"each {len(order)} terms " * (len(order) < n)
    return _method(f"one running sum, {each}in the order {', '.join(map(str, order))}")


def _of_halves(plan: Halves, n: int, noun: str) -> list[Clause]:
    if n <= plan.above:
        return clauses_of(plan.inner, n, noun)
    sizes, last = Counter([n]), n
    while (size := max(sizes)) > plan.above:
        for half in (plan.cut(size), size - plan.cut(size)):
            sizes[half] += sizes[size]
        del sizes[size]
    while last > plan.above:
        last -= plan.cut(last)
    is_pairwise = plan.half is Half.POWER or (len(sizes) == 1 and sizes.total().bit_count() == 1)
    if is_pairwise:
        how = "combined pairwise" + ", the last one short" * (len(sizes) > 1)
    else:
        how = f"from halving, rounded {plan.half}" + f" to multiples of {plan.granule}" * (plan.granule > 1)
    if max(sizes) == 1:
        return [Clause(Topic.WHOLE, "pairwise" if is_pairwise else f"pairwise, {how}")]
    span = f"{min(sizes):,} to {max(sizes):,}" if len(sizes) > 1 else f"{last:,}"
    cut = Clause(Topic.CUT, f"{counted(sizes.total(), noun)} of {span}, {how}")
    return [cut, *_in_blocks(plan.inner, sizes - Counter([last]), {"last": last}, noun)]


def _of_blocks(plan: Blocks, n: int, noun: str) -> list[Clause]:
    starts = plan.cut.starts(n)
    sizes = np.diff(starts, append=n).tolist()
    if len(sizes) == 1:
        return clauses_of(plan.inner, n, noun)
    usual = Counter(sizes[1:-1] or sizes[:1]).most_common(1)[0][0]
    ends = {name: size for name, size in (("first", sizes[0]), ("last", sizes[-1])) if size != usual}
    is_full, others = True, Counter(sizes[1:-1]) + Counter([usual])
    if usual >= _LEAST_PART and np.array_equal(starts, Shared(len(sizes)).starts(n)):
        noun, text = "part", f"{len(sizes):,} equal parts"
    elif len(others) == 1 and len(sizes) > _MOST_RUNS:
        unlike = [f"the {name} of {size:,}" for name, size in ends.items()]
        text = f"{counted(len(sizes), noun)} of {usual:,}" + (f", {listed(unlike)}" if unlike else "")
    elif is_full := len(sizes) <= _MOST_LISTED:
        shown = [f"{each:,}" for each in (sizes if len(set(sizes)) > 1 else sizes[:1])]
        text = f"{counted(len(sizes), noun)} of {listed(shown)}"
    else:
        text = f"{counted(len(sizes), noun)} of {min(sizes):,} to {max(sizes):,}"
    if how := _combined(combination(tree_of(plan.outer, len(sizes))), len(sizes)):
        outer = [_combining(f"{noun}s", how)]
    else:
        totals = clauses_of(plan.outer, len(sizes), "group")
        outer = [each._replace(topic=Topic.COMBINING, where=each.where or _TOTALS) for each in totals]
    return [Clause(Topic.CUT, text, is_full), *outer, *_in_blocks(plan.inner, others, ends, noun)]


def _combined(how: str | None, count: int) -> str | None:
    return "added" if count == 2 else how and f"combined {how}"


def _in_blocks(plan: Plan, sizes: Counter[int], ends: dict[str, int], noun: str) -> list[Clause]:
    """What the usual block does, and what the first and the last do beyond that or in its place."""

    def within(size: int) -> list[Clause]:
        return clauses_of(plan, size, _WITHIN.get(noun, _TOO_DEEP))

    usual, *others = (within(size) for size, _ in sizes.most_common())
    found = [each._replace(where=each.where or f"in each {noun}") for each in usual]
    if any(each != usual for each in others):
        found = [each for each in found if each.topic is not Topic.TAIL]
        found.append(Clause(Topic.TAIL, f"the {noun}s differ in detail", is_full=False))
    for name, size in ends.items():
        own = within(size)
        only_adds = all(each in own for each in usual)
        is_alike = all(each in own for each in usual if each.topic is not Topic.TAIL)
        unlike = [
            each for each in own if not (is_alike and each in usual and (only_adds or each.topic is not Topic.TAIL))
        ]
        for each in unlike or [Clause(Topic.TAIL, "no tail")] * (not only_adds):
            where = f"{f'{each.where} of' if each.where else 'in'} the {name} {noun}" + " instead" * (not only_adds)
            found.append(each._replace(topic=Topic.TAIL, where=where))
    return found


def _of_a_loop(loop: Loop, n: int) -> list[Clause]:
    if loop.is_chain:
        return [Clause(Topic.WHOLE, "left to right")]
    counts, left = [], n
    for take in loop.takes:
        counts.append(take.count(left))
        left -= counts[-1]
    main, count = max(zip(loop.takes, counts, strict=True), key=lambda each: each[1])
    lanes = list(dict.fromkeys(main.slots))
    if len(lanes) == 1 or count < 2 * len(main.slots):
        if how := combination(tree_of(loop, n)):
            return [Clause(Topic.WHOLE, how)]
        if count <= len(main.slots) or 2 * count < n:
            return _before_a_tail(tree_of(loop, n))
    if 2 * count < n and main is not loop.takes[0]:
        return [IRREGULAR]
    heading = _lanes(main, len(lanes), count)
    if main is not loop.takes[0]:
        head = sum(counts[: [each is main for each in loop.takes].index(True)])
        return [heading, Clause(Topic.TAIL, f"a head of {counted(head, 'term')} comes before them", is_full=False)]
    joins = [each for each in loop.steps if isinstance(each, Join)]
    how = _combined(combination(tree_of(Loop((Take(tuple(lanes)), *joins)), len(lanes))), len(lanes))
    combining = [_combining("lanes", how or "combined irregularly", bool(how))] if len(lanes) > 1 else []
    before, after = _Tails(loop, len(lanes)).clauses(counts)
    return [heading, *before, *combining, *after]


def _before_a_tail(tree: Tree) -> list[Clause]:
    """For a single round of lanes, which no second one shows to be lanes."""
    head, readings = Example(tree), []
    while head.n > 3 and head.parents[head.n - 1] == head.tree.root and tree.n - head.n < _MOST_LISTED:
        head = head.without_its_last_term()
        if how := combination(head.tree):
            readings.append([Clause(Topic.WHOLE, f"the first {head.n} {how}"), _one_by_one(tree.n - head.n)])
    return min(readings[::-1], key=lambda each: len(each[0].text), default=[IRREGULAR])


def _one_by_one(count: int) -> Clause:
    return Clause(Topic.TAIL, f"{counted(count, 'more term')} added to the total" + ", one by one" * (count > 1))


def _lanes(take: Take, lanes: int, count: int) -> Clause:
    if lanes == 1:
        return Clause(Topic.WHOLE, f"left to right for {counted(count, 'term')}")
    run = len(take.slots) // lanes
    is_full = take.slots == tuple(np.repeat(np.arange(lanes), run).tolist())
    text = f"{lanes:,} lanes" + f" that take {run} terms at a time" * (run > 1 and is_full)
    if take.cascade == tuple(2 << level for level in range((count // lanes - 1).bit_length() - 1)) != ():
        text += ", each summed pairwise"
    elif take.cascade:
        text += f", each summed in runs of {listed([f'{each:,}' for each in take.cascade])}"
    return Clause(Topic.LANES, text, is_full, lanes=lanes, verb="uses", has_aside=bool(take.cascade))


class _Tails:
    """Follows a loop, to say where each of its later takes ends up."""

    def __init__(self, loop: Loop, lanes: int) -> None:
        self._loop, self._lanes = loop, lanes
        self._merged = dict.fromkeys(range(lanes), 1)  # how many of the lanes each slot holds

    def clauses(self, counts: list[int]) -> tuple[list[Clause], list[Clause]]:
        """Those that come before the lanes are combined, and the others."""
        before, after, left = list[Clause](), list[Clause](), iter(counts[1:])
        for at, step in enumerate(self._loop.steps[1:], 1):
            if isinstance(step, Join):
                _join(self._merged, step)
            elif count := next(left):
                slots, more = list(step.slots[:count]), f"{counted(count, 'more term')}"
                sizes = {self._merged.get(each, 0) for each in slots}
                is_a_range = slots == list(range(slots[0], slots[0] + len(slots)))
                if sizes == {self._lanes}:
                    after.append(_one_by_one(count))
                elif sizes == {1} and is_a_range:
                    lanes = f"lanes {slots[0]} to {slots[-1]}" if len(slots) > 1 else f"lane {slots[0]}"
                    before.append(Clause(Topic.TAIL, f"{more} in {lanes}"))
                elif sizes == {0}:
                    after.append(self._apart(at, slots, count))
                elif len(sizes) == 1 and slots == [it for it in sorted(self._merged) if it >= slots[0]][: len(slots)]:
                    sums = self._partial(slots[0], self._merged, len(slots))
                    after.append(Clause(Topic.TAIL, f"{more} in {sums}"))
                else:
                    after.append(Clause(Topic.TAIL, f"{more} in a tail", is_full=False))
        return before, after

    def _partial(self, slot: int, merged: dict[int, int], count: int = 1) -> str:
        if merged[slot] == 1:
            return f"lane {slot}"
        return f"{'the sum' if count == 1 else f'{count} sums'} of {merged[slot]} lanes, from lane {slot}"

    def _apart(self, at: int, slots: list[int], count: int) -> Clause:
        own, merged, inner, is_full = set(slots), dict(self._merged), list[Join](), True
        for step in self._loop.steps[at + 1 :]:
            if isinstance(step, Take):
                is_full = False  # which of the two tails comes first is not said
            elif step.source in own and step.into in own:
                own.remove(step.source)
                inner.append(Join(step.into - slots[0], step.source - slots[0]))
            elif own & {step.into, step.source}:
                break
            else:
                _join(merged, step)
        assert isinstance(step, Join)
        more, width = counted(count, "more term"), len(set(slots))
        if len(own) > 1 or step.into not in merged or slots != list(range(slots[0], slots[0] + width)):
            return Clause(Topic.TAIL, f"{more} summed apart", is_full=False)
        how = _combined(combination(tree_of(Loop((Take(tuple(range(width))), *inner)), width)), width) if inner else ""
        where = "to the total" if merged[step.into] == self._lanes else f"to {self._partial(step.into, merged)}"
        apart = f" in {width} lanes, {how or 'combined irregularly'}," if inner else " summed apart," * (count > 1)
        return Clause(Topic.TAIL, f"{more}{apart}{' and' * bool(apart)} added {where}", is_full and how is not None)


def _join(merged: dict[int, int], join: Join) -> None:
    if join.source in merged:
        merged[join.into] = merged.get(join.into, 0) + merged.pop(join.source)
