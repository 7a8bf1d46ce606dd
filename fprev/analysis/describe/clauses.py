"""A plan at one length, as a flat list of clauses, such as "8 lanes" and "lanes combined pairwise"."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple

import numpy as np

from fprev.analysis.describe.combining import combination, combined
from fprev.analysis.describe.phrases import counted, listed
from fprev.analysis.plans.example import Example
from fprev.model.plans.building import tree_of
from fprev.model.plans.plan import Blocks, Cases, Fused, Half, Halves, Join, Loop, Plan, Reordered, Shared, Take
from fprev.model.summation.tree import Tree

# Longer lists of sizes, or of runs of one size, are not read.
_MOST_LISTED = 16
_MOST_RUNS = 4
_LEAST_PART = 1024  # terms; no library starts a thread for fewer
#: What the pieces of each kind of piece are called. Any deeper cut is ``_TOO_DEEP``.
_WITHIN = {"part": "block", "block": "piece"}
_TOO_DEEP = "bit"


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


IRREGULAR = Clause(Topic.WHOLE, "irregular", is_full=False, verb="uses")


def _method(text: str, is_full: bool = True) -> Clause:
    """Returns a clause that names a way to add all the terms."""
    return Clause(Topic.WHOLE, text, is_full, verb="uses")


def _combining(subject: str, predicate: str, is_full: bool = True) -> Clause:
    return Clause(Topic.COMBINING, f"{subject} {predicate}", is_full, predicate=predicate)


def clauses_of(plan: Plan, n: int, noun: str = "block") -> list[Clause]:
    """Returns the clauses for n terms, or else ``IRREGULAR`` alone. ``noun`` names the pieces of any cut."""
    if n <= 2:
        return [Clause(Topic.WHOLE, "a single term" if n == 1 else "left to right")]
    match plan:
        case Loop():
            return _of_a_loop(plan, n)
        case Blocks():
            return _of_blocks(plan, n, noun)
        case Halves():
            return _of_halves(plan, n, noun)
        case Cases():
            return clauses_of(plan.at(n), n, noun)
        case Fused():
            return [_of_groups(plan.groups)]
        case Reordered():
            return [_of_an_order(plan.order, n)]


def _of_groups(groups: tuple[int, ...]) -> Clause:
    if len(groups) == 1:
        return _method(f"{groups[0]:,} terms in one fused step")
    runs = [f"{counted(len(list(run)), 'group')} of {size:,}" for size, run in groupby(groups)]
    sizes = listed(runs) if len(runs) <= _MOST_RUNS else f"{len(groups):,} groups of up to {max(groups):,}"
    return _method(f"{sizes}, each fused with the running sum, left to right", len(runs) <= _MOST_RUNS)


def _of_an_order(order: tuple[int, ...], n: int) -> Clause:
    if order == tuple(reversed(range(n))):
        return Clause(Topic.WHOLE, "right to left")
    if len(order) > _MOST_LISTED:
        return _method("one running sum that takes the terms out of index order", is_full=False)
    each = f"each {len(order)} terms " if len(order) < n else ""
    return _method(f"one running sum, {each}in the order {', '.join(map(str, order))}")


def _of_halves(plan: Halves, n: int, noun: str) -> list[Clause]:
    if n <= plan.above:
        return clauses_of(plan.inner, n, noun)
    sizes = Counter([n])
    while (size := max(sizes)) > plan.above:
        for half in (plan.cut(size), size - plan.cut(size)):
            sizes[half] += sizes[size]
        del sizes[size]
    last = n
    while last > plan.above:
        last -= plan.cut(last)
    is_pairwise = plan.half is Half.POWER or (len(sizes) == 1 and sizes.total().bit_count() == 1)
    if is_pairwise:
        how = "combined pairwise, the last one short" if len(sizes) > 1 else "combined pairwise"
    else:
        how = f"from halving, rounded {plan.half}" + (f" to multiples of {plan.granule}" if plan.granule > 1 else "")
    if max(sizes) == 1:
        return [Clause(Topic.WHOLE, "pairwise" if is_pairwise else f"pairwise, {how}")]
    span = f"{min(sizes):,} to {max(sizes):,}" if len(sizes) > 1 else f"{last:,}"
    cut = Clause(Topic.CUT, f"{counted(sizes.total(), noun)} of {span}, {how}")
    return _with_their_insides([cut], plan.inner, sizes - Counter([last]), {"last": last}, noun)


def _of_blocks(plan: Blocks, n: int, noun: str) -> list[Clause]:
    starts = plan.cut.starts(n)
    sizes = np.diff(starts, append=n).tolist()
    count = len(sizes)
    if count == 1:
        return clauses_of(plan.inner, n, noun)
    middle = Counter(sizes[1:-1] or sizes[:1])
    usual = middle.most_common(1)[0][0]
    ends = {name: size for name, size in (("first", sizes[0]), ("last", sizes[-1])) if size != usual}
    if usual >= _LEAST_PART and np.array_equal(starts, Shared(count).starts(n)):
        noun = "part"
        cut = Clause(Topic.CUT, f"{count:,} equal parts")
    elif len(middle) == 1 and (count > _MOST_RUNS or not ends):
        unlike = listed([f"the {name} of {size:,}" for name, size in ends.items()])
        cut = Clause(Topic.CUT, f"{counted(count, noun)} of {usual:,}" + (f", {unlike}" if ends else ""))
    elif count <= _MOST_LISTED:
        cut = Clause(Topic.CUT, f"{counted(count, noun)} of {listed([f'{each:,}' for each in sizes])}")
    else:
        cut = Clause(Topic.CUT, f"{counted(count, noun)} of {min(sizes):,} to {max(sizes):,}", is_full=False)
    if how := combined(plan.outer, count):
        outer = [_combining(f"{noun}s", how)]
    else:
        totals = clauses_of(plan.outer, count, "group")
        outer = [each._replace(topic=Topic.COMBINING, where=each.where or "over their totals") for each in totals]
    return _with_their_insides([cut, *outer], plan.inner, middle, ends, noun)


def _with_their_insides(
    cut: list[Clause], plan: Plan, sizes: Counter[int], ends: dict[str, int], noun: str
) -> list[Clause]:
    """Adds to a cut what its usual block does, and what the first and the last do beyond that or in its place."""
    if noun == _TOO_DEEP:  # cuts within cuts within cuts can fit anything, and tell nothing
        return [IRREGULAR]
    insides = {size: clauses_of(plan, size, _WITHIN.get(noun, _TOO_DEEP)) for size in (*sizes, *ends.values())}
    usual = insides[sizes.most_common(1)[0][0]]
    if [IRREGULAR] in (usual, *(insides[size] for size in ends.values())):
        return [IRREGULAR]
    body = [each for each in usual if each.topic is not Topic.TAIL]
    are_alike = all(insides[size] == usual for size in sizes)
    common = usual if are_alike else body
    found = [each._replace(where=each.where or f"in each {noun}") for each in common]
    if not are_alike:
        found.append(Clause(Topic.TAIL, f"the {noun}s differ in detail", is_full=False))
    for name, size in ends.items():
        own = insides[size]
        block = f"the {name} {noun}"
        if set(usual) <= set(own):
            own = [each for each in own if each not in usual]
        else:
            block += " instead"
            if set(body) <= set(own):
                own = [each for each in own if each not in body] or [Clause(Topic.TAIL, "no tail")]
        for each in own:
            where = f"{each.where} of {block}" if each.where else f"in {block}"
            found.append(each._replace(topic=Topic.TAIL, where=where))
    return cut + found


def _of_a_loop(loop: Loop, n: int) -> list[Clause]:
    if loop.is_chain:
        return [Clause(Topic.WHOLE, "left to right")]
    counts: list[int] = []
    for take in loop.takes:
        counts.append(take.count(n - sum(counts)))
    count = max(counts)
    head = counts[: counts.index(count)]  # the takes before the largest
    main = loop.takes[len(head)]
    lanes = tuple(dict.fromkeys(main.slots))
    if len(lanes) == 1 or count < 2 * len(main.slots):
        if how := combination(tree_of(loop, n)):
            return [Clause(Topic.WHOLE, how)]
        if count <= len(main.slots) or 2 * count < n:
            return _before_a_tail(tree_of(loop, n))
    heading = _lanes(main, len(lanes), count)
    if head:
        text = f"{counted(sum(head), 'term')} added before that begins"
        return [IRREGULAR] if 2 * count < n else [heading, Clause(Topic.TAIL, text, is_full=False)]
    before, after = _tails(loop, counts, len(lanes))
    if len(lanes) > 1:
        how = combined(Loop((Take(lanes), *(each for each in loop.steps if isinstance(each, Join)))), len(lanes))
        before.append(_combining("lanes", how or "combined irregularly", is_full=bool(how)))
    return [heading, *before, *after]


def _before_a_tail(tree: Tree) -> list[Clause]:
    """Returns the shortest words for a single round of lanes, which no second one shows to be lanes."""
    head = Example(tree)
    readings = []
    while head.n > 3 and head.parents[head.n - 1] == head.tree.root and tree.n - head.n < _MOST_LISTED:
        head = head.without_its_last_term()
        if how := combination(head.tree):
            readings.append([Clause(Topic.WHOLE, f"the first {head.n} {how}"), _one_by_one(tree.n - head.n)])
    return min(readings[::-1], key=lambda each: len(each[0].text), default=[IRREGULAR])


def _one_by_one(count: int) -> Clause:
    text = f"{counted(count, 'more term')} added to the total"
    return Clause(Topic.TAIL, f"{text}, one by one" if count > 1 else text)


def _lanes(take: Take, lanes: int, count: int) -> Clause:
    if lanes == 1:
        return Clause(Topic.WHOLE, f"left to right for {counted(count, 'term')}")
    run = len(take.slots) // lanes
    is_full = take.slots == tuple(np.repeat(np.arange(lanes), run).tolist())
    text = f"{lanes:,} lanes that take {run} terms at a time" if run > 1 and is_full else f"{lanes:,} lanes"
    if take.cascade:
        doublings = tuple(2**level for level in range(1, (count // lanes - 1).bit_length()))
        runs = listed([f"{each:,}" for each in take.cascade])
        text += ", each summed pairwise" if take.cascade == doublings else f", each summed in runs of {runs}"
    return Clause(Topic.LANES, text, is_full, lanes=lanes, verb="uses", has_aside=bool(take.cascade))


def _tails(loop: Loop, counts: list[int], lanes: int) -> tuple[list[Clause], list[Clause]]:
    """Says where each later take of a loop ends up: first those that go into single lanes, and then the others."""
    held = Counter(range(lanes))  # how many of the lanes each slot holds
    before: list[Clause] = []
    after: list[Clause] = []
    later_counts = iter(counts[1:])
    for at, step in enumerate(loop.steps[1:], 1):
        if isinstance(step, Join):
            _join(held, step)
        elif count := next(later_counts):
            slots = list(step.slots[:count])
            more = counted(count, "more term")
            sizes = {held[each] for each in slots}
            if sizes == {lanes}:
                after.append(_one_by_one(count))
            elif sizes == {1} and slots == list(range(slots[0], slots[0] + len(slots))):
                where = f"lanes {slots[0]} to {slots[-1]}" if len(slots) > 1 else f"lane {slots[0]}"
                before.append(Clause(Topic.TAIL, f"{more} in {where}"))
            elif sizes == {0}:
                after.append(_summed_apart(loop.steps[at + 1 :], slots, count, held.copy()))
            elif len(sizes) == 1 and slots == [it for it in sorted(held) if it >= slots[0]][: len(slots)]:
                after.append(Clause(Topic.TAIL, f"{more} in {_partial_sums(held, slots[0], len(slots))}"))
            else:
                after.append(Clause(Topic.TAIL, f"{more} in a tail", is_full=False))
    return before, after


def _partial_sums(held: Counter[int], slot: int, count: int = 1) -> str:
    if held[slot] == 1:
        return f"lane {slot}"
    return f"{'the sum' if count == 1 else f'{count} sums'} of {held[slot]} lanes, from lane {slot}"


def _summed_apart(later: Sequence[Take | Join], slots: list[int], count: int, held: Counter[int]) -> Clause:
    """Follows a tail that starts in empty slots through the ``later`` steps, until it meets the lanes."""
    own = set(slots)
    width = len(own)
    joins = []
    is_full = True
    for step in later:
        if isinstance(step, Take):
            is_full = False  # which of the two tails comes first is not said
        elif {step.into, step.source} <= own:
            own.remove(step.source)
            joins.append(Join(step.into - slots[0], step.source - slots[0]))
        elif {step.into, step.source} & own:
            break
        else:
            _join(held, step)
    assert isinstance(step, Join)
    text = counted(count, "more term")
    if len(own) > 1 or step.into not in held or slots != list(range(slots[0], slots[0] + width)):
        return Clause(Topic.TAIL, f"{text} summed apart", is_full=False)
    if joins:
        how = combined(Loop((Take(tuple(range(width))), *joins)), width)
        is_full &= how is not None
        text += f" in {width} lanes, {how or 'combined irregularly'}, and"
    elif count > 1:
        text += " summed apart, and"
    where = "the total" if held[step.into] == held.total() else _partial_sums(held, step.into)
    return Clause(Topic.TAIL, f"{text} added to {where}", is_full)


def _join(held: Counter[int], join: Join) -> None:
    if join.source in held:
        held[join.into] += held.pop(join.source)
