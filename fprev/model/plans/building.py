"""The tree and the steps that a plan gives for one length. This defines what a plan means.

The tree is made folded, so the work grows with the plan, and not with the length.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from fprev.model.numerics.rounding import Rounding
from fprev.model.plans.plan import (
    BiasPlace,
    Blocks,
    Cases,
    Fused,
    Halves,
    Join,
    Loop,
    Plan,
    PlanProgram,
    Reordered,
    Sized,
    Take,
)
from fprev.model.plans.terms import Series, Terms
from fprev.model.summation.arithmetic import Finish, Step
from fprev.model.summation.folding import unfolds_to
from fprev.model.summation.parts import Item, Part, Placed, relabelled, shifted
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree


def tree_of(plan: Plan, n: int) -> Tree:
    return Tree.unfolded(_parts_of(plan, n), n)[0]


def gives_tree(plan: Plan, tree: Tree) -> bool:
    return unfolds_to(_parts_of(plan, tree.n), tree)


def _parts_of(plan: Plan, n: int) -> list[Part]:
    builder = _PartBuilder(Step())
    return builder.parts_up_to(builder.total(plan, builder.leaves(n)))


def class_of(program: PlanProgram, n: int, factors: int) -> OutputClass:
    """The tree and the arithmetic for n terms of so many factors each. Any bias is one more leaf."""
    parts, steps = _parts_and_steps(program, n, factors)
    return OutputClass.unfolded(parts, n + bool(program.bias), steps, _finish_of(program, n))


def gives_class(program: PlanProgram, own: OutputClass, factors: int) -> bool:
    """Whether ``class_of`` would give this class."""
    n = own.tree.n - bool(program.bias)
    if not own.arithmetic or own.arithmetic.finish != _finish_of(program, n):
        return False
    parts, steps = _parts_and_steps(program, n, factors)
    numbers = {step: number for number, step in enumerate(own.arithmetic.steps)}
    return unfolds_to(relabelled(parts, [numbers.get(each, -1) for each in steps]), own.tree, own.step_of_node)


def _finish_of(program: PlanProgram, n: int) -> Finish:
    return replace(program.finish, constant=float(n)) if program.divides_by_length else program.finish


def _parts_and_steps(program: PlanProgram, n: int, factors: int) -> tuple[list[Part], list[Step]]:
    rounded = (program.factor,) if program.factor else ()
    builder = _PartBuilder(Step(factors=rounded * factors), factors == 2, program.from_zero)
    place, adder = program.bias or (None, None)
    bias = Placed(builder.leaf(Step(factors=rounded)), n)
    total = builder.total(program.plan, builder.leaves(n), start=bias if place is BiasPlace.START else None)
    if place is BiasPlace.END:
        total = builder.add(adder, total, bias)
    return builder.parts_up_to(total), builder.steps


class _PartBuilder:
    """Each of its methods takes some terms, and gives their total as a part in its place."""

    def __init__(self, leaf: Step, has_products: bool = False, from_zero: bool = False) -> None:
        self._leaf = leaf
        self._has_products = has_products
        self._from_zero = from_zero
        self.steps: list[Step] = []
        self._parts: list[Part] = []
        self._numbers: dict[Part, int] = {}
        self._adders: dict[Rounding | None, int] = {}
        self._totals: dict[tuple[Plan, Terms], Placed] = {}

    def leaf(self, step: Step) -> int:
        return self._number(Part(self._label(step)))

    def leaves(self, n: int) -> Terms:
        return Terms((Series(self.leaf(self._leaf), 0, 1, n),))

    def parts_up_to(self, total: Placed) -> list[Part]:
        """Those that ``Tree.unfolded`` takes. The last is the whole, with its leaves where they belong."""
        part = self._parts[total.part]
        start = Placed(part.start.part, part.start.offset + total.offset)
        return [*self._parts[: total.part], Part(part.step, start, shifted(part.items, total.offset))]

    def _label(self, step: Step) -> int:
        if step not in self.steps:
            self.steps.append(step)
        return self.steps.index(step)

    def _adding(self, adder: Rounding | None) -> int:
        if adder not in self._adders:
            self._adders[adder] = self._label(Step((adder,) if adder else ()))
        return self._adders[adder]

    def _number(self, part: Part) -> int:
        if (number := self._numbers.setdefault(part, len(self._parts))) == len(self._parts):
            self._parts.append(part)
        return number

    def _running_sum(self, start: Placed, items: Sequence[Item]) -> Placed:
        if not items:
            return start
        return Placed(self._number(Part(0, Placed(start.part, 0), shifted(items, -start.offset))), start.offset)

    def add(self, adder: Rounding | None, a: Placed, b: Placed) -> Placed:
        return self._running_sum(a, [Item(self._adding(adder), (b,))])

    def total(self, plan: Plan, terms: Terms, start: Placed | None = None) -> Placed:
        if start:
            return self._new_total(plan, terms, start)
        # Terms that differ only in their place have one part.
        offset = terms.first.offset
        key = plan, terms.moved(-offset)
        if key not in self._totals:
            self._totals[key] = self._new_total(*key, None)
        total = self._totals[key]
        return Placed(total.part, total.offset + offset)

    def _new_total(self, plan: Plan, terms: Terms, start: Placed | None) -> Placed:
        match plan:
            case Loop():
                return self._loop(plan, terms, start)
            case Blocks():
                return self.total(plan.outer, self._block_totals(plan, terms), start)
            case Halves():
                return self._halves(plan, terms)
            case Cases():
                return self.total(plan.at(terms.size), terms)
            case Fused():
                return self._fused(plan, terms)
            case Reordered():
                order = np.arange(0, terms.size, len(plan.order))[:, None] + plan.order
                return self._loop(Loop((Take((0,)),)), terms.picked(order[order < terms.size]), None)

    def _loop(self, loop: Loop, terms: Terms, start: Placed | None) -> Placed:
        held = {} if start is None else {0: start}  # the sum that each slot holds
        done = 0
        for step in loop.steps:
            if isinstance(step, Join):
                self._join(step, held, start)
            elif count := step.count(terms.size - done):
                take = self._cascade if step.cascade else self._take
                take(step, terms.cut(done, done + count), held)
                done += count
        return held[0]

    def _join(self, join: Join, held: dict[int, Placed], bias: Placed | None) -> None:
        sums = [held.pop(slot) for slot in (join.into, join.source) if slot in held]
        if len(sums) == 2:
            held[join.into] = self.add(join.adder, *sums)
        elif sums:
            opens = self._from_zero and sums[0] != bias
            held[join.into] = self._opened(join.adder, sums[0]) if opens else sums[0]

    def _take(self, take: Take, terms: Terms, held: dict[int, Placed]) -> None:
        if take.product:
            product = self.leaf(replace(self._leaf, roundings=(take.product,)))
            terms = terms.with_part(self.leaf(self._leaf), product)
        width = len(take.slots)
        places_of = defaultdict(list)
        for place, slot in enumerate(take.slots[: terms.size]):
            places_of[slot].append(place)
        step = self._adding(take.adder)
        for slot, places in places_of.items():
            first = 0 if slot in held else places[0] + 1
            start = held.get(slot) or self._opened(take.adder, terms.at(places[0]))
            held[slot] = self._running_sum(start, terms.additions(step, first, width, places))

    def _opened(self, adder: Rounding | None, opener: Placed) -> Placed:
        """With the step of a term that is added to an empty sum."""
        if not adder:
            return opener
        part = self._parts[opener.part]
        items = _with_the_last_apart(part.items)
        step = self.steps[items[-1].step if items else part.step]
        if not step.roundings:  # the product that opens a sum has nothing to be fused into
            step = replace(step, roundings=(adder,) if self._has_products else (), plus_zero=self._from_zero)
        elif self._from_zero and not step.roundings[-1].plus_zero:
            step = step.then_rounded(replace(adder, plus_zero=True))
        else:
            return opener
        if not items:
            return Placed(self.leaf(step), opener.offset)
        last = items[-1]._replace(step=self._label(step))
        return Placed(self._number(part._replace(items=(*items[:-1], last))), opener.offset)

    def _cascade(self, take: Take, terms: Terms, held: dict[int, Placed]) -> None:
        chain = Loop((Take((0,), adder=take.adder),))
        column: Plan = Loop((Take((0,), adder=take.adder, product=take.product),))
        for rounds in take.cascade:
            column = Blocks(Sized((rounds,)), column, chain)
        for lane, slot in enumerate(take.slots):
            held[slot] = self.total(column, terms.cut(lane, terms.size, len(take.slots)))

    def _block_totals(self, plan: Blocks, terms: Terms) -> Terms:
        starts = plan.cut.starts(terms.size)
        sizes = np.diff(starts, append=terms.size)
        changes = np.flatnonzero(np.diff(sizes, prepend=0, append=0))
        totals = []
        done = 0
        for size, left in zip(sizes[changes[:-1]].tolist(), np.diff(changes).tolist(), strict=True):
            while left:
                # The blocks that lie within one series are copies of each other.
                series = terms.cut(done, terms.size).series[0]
                copies = min(left, max(1, series.length // size))
                total = self.total(plan.inner, terms.cut(done, done + size))
                totals.append(Series(*total, series.stride * size, copies))
                done += copies * size
                left -= copies
        return Terms(tuple(totals))

    def _halves(self, plan: Halves, terms: Terms) -> Placed:
        if terms.size <= plan.above:
            return self.total(plan.inner, terms)
        cut = plan.cut(terms.size)
        return self.add(plan.adder, self.total(plan, terms.cut(0, cut)), self.total(plan, terms.cut(cut, terms.size)))

    def _fused(self, plan: Fused, terms: Terms) -> Placed:
        step = self._adding(None)
        first, *others = plan.groups
        items = [Item(step, tuple(map(terms.at, range(1, first))))]
        done = first
        for size, groups in groupby(others):
            end = done + size * len(list(groups))
            items += terms.cut(done, end).additions_of_groups(step, size)
            done = end
        return self._running_sum(terms.first, items)


def _with_the_last_apart(items: Sequence[Item]) -> Sequence[Item]:
    """The same additions, of which the last is in no repeat."""
    while items and (last := items[-1]).rounds:
        earlier = [last._replace(rounds=last.rounds - 1)] if last.rounds > 1 else []
        items = [*items[:-1], *earlier, *shifted(last.body, (last.rounds - 1) * last.stride)]
    return items
