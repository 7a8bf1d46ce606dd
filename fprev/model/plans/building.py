"""The tree and the steps that a plan gives for one length. This defines what a plan means."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from fprev.model.numerics.formats import Array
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
from fprev.model.summation.arithmetic import Arithmetic, Step
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree


def tree_of(plan: Plan, n: int) -> Tree:
    builder = _TreeBuilder(n, Step())
    builder.total(plan, np.arange(n)[None])
    return Tree(builder.parents[: builder.count])


def class_of(program: PlanProgram, n: int, factors: int) -> OutputClass:
    """The tree and the arithmetic for n terms of so many factors each. Any bias is one more leaf."""
    rounded = (program.factor,) if program.factor else ()
    builder = _TreeBuilder(n + bool(program.bias), Step(factors=rounded * factors), factors == 2, program.from_zero)
    place, adder = program.bias or (None, None)
    bias = np.array([n])
    total = builder.total(program.plan, np.arange(n)[None], start=bias if place is BiasPlace.START else None)
    if place is BiasPlace.END:
        builder.add(adder, total, bias)
    if place:
        builder.labels[n] = builder.label(Step(factors=rounded))
    tree, labels = Tree.with_labels(builder.parents[: builder.count], builder.labels[: builder.count])
    finish = replace(program.finish, constant=float(n)) if program.divides_by_length else program.finish
    return OutputClass(tree, Arithmetic.canonical(list(builder.steps), labels, finish))


class _TreeBuilder:
    """Builds many equal sums at once: each method takes a row of terms for each, and gives the node of each total."""

    def __init__(self, leaves: int, leaf: Step, has_products: bool = False, from_zero: bool = False) -> None:
        self._leaves = leaves
        self._leaf = leaf
        self._has_products = has_products
        self._from_zero = from_zero
        self.count = leaves  #: the nodes so far
        self.parents = np.full(2 * leaves, -1, np.int32)
        self.labels = np.zeros(2 * leaves, np.int32)  #: the number of each node's step
        self.steps = {leaf: 0}
        self._adders: dict[Rounding | None, int] = {}

    def label(self, step: Step) -> int:
        return self.steps.setdefault(step, len(self.steps))

    def _new(self, adder: Rounding | None, shape: tuple[int, ...]) -> Array:
        first = self.count
        self.count += math.prod(shape)
        if adder not in self._adders:
            self._adders[adder] = self.label(Step((adder,) if adder else ()))
        self.labels[first : self.count] = self._adders[adder]
        return np.arange(first, self.count).reshape(shape)

    def add(self, adder: Rounding | None, a: Array, b: Array) -> Array:
        self.parents[a] = self.parents[b] = nodes = self._new(adder, a.shape)
        return nodes

    def total(self, plan: Plan, terms: Array, start: Array | None = None) -> Array:
        match plan:
            case Loop():
                return self._loop(plan, terms, start)
            case Blocks():
                return self._blocks(plan, terms, start)
            case Halves():
                return self._halves(plan, terms)
            case Cases():
                return self.total(plan.at(terms.shape[1]), terms)
            case Fused():
                return self._fused(plan, terms)
            case Reordered():
                runs = np.arange(0, terms.shape[1], len(plan.order))[:, None] + plan.order
                return self._loop(Loop((Take((0,)),)), terms[:, runs[runs < terms.shape[1]]], None)

    def _loop(self, loop: Loop, terms: Array, start: Array | None) -> Array:
        held = {} if start is None else {0: start}  # the nodes that each slot holds
        done = 0
        for step in loop.steps:
            if isinstance(step, Join):
                self._join(step, held)
            elif count := step.count(terms.shape[1] - done):
                take = self._cascade if step.cascade else self._take
                take(step, terms[:, done : done + count], held)
                done += count
        return held[0]

    def _join(self, join: Join, held: dict[int, Array]) -> None:
        sums = [held.pop(slot) for slot in (join.into, join.source) if slot in held]
        if len(sums) == 1 and self._from_zero and join.adder:
            self._open(join.adder, sums[0])
        if sums:
            held[join.into] = self.add(join.adder, *sums) if len(sums) == 2 else sums[0]

    def _take(self, take: Take, terms: Array, held: dict[int, Array]) -> None:
        count = terms.shape[1]
        slots = np.tile(np.array(take.slots, np.int32), math.ceil(count / len(take.slots)))[:count]
        # By slot, each term follows the one that it is added to.
        order = np.argsort(slots, kind="stable")
        terms, slots = terms[:, order], slots[order]
        firsts = np.flatnonzero(np.diff(slots, prepend=-1))
        own = slots[firsts].tolist()
        opens = np.zeros(count, bool)
        opens[[first for first, slot in zip(firsts.tolist(), own, strict=True) if slot not in held]] = True
        values = terms.copy()
        values[:, ~opens] = nodes = self._new(take.adder, (len(terms), count - int(opens.sum())))
        before = np.roll(values, 1, axis=1)
        for first, slot, last in zip(firsts.tolist(), own, [*(firsts[1:] - 1).tolist(), count - 1], strict=True):
            if slot in held:
                before[:, first] = held[slot]
            held[slot] = values[:, last]
        self.parents[before[:, ~opens]] = self.parents[terms[:, ~opens]] = nodes
        if take.product:
            leaves = terms[terms < self._leaves]
            self.labels[leaves[self.labels[leaves] == 0]] = self.label(replace(self._leaf, roundings=(take.product,)))
        if take.adder:
            self._open(take.adder, terms[:, opens])

    def _open(self, adder: Rounding, openers: Array) -> None:
        """Changes the steps of the nodes that are added to an empty sum."""
        steps = list(self.steps)
        for label in np.unique(self.labels[openers]).tolist():
            step = steps[label]
            if not step.roundings:  # the product that opens a sum has nothing to be fused into
                step = replace(step, roundings=(adder,) if self._has_products else (), plus_zero=self._from_zero)
            elif self._from_zero and not step.roundings[-1].plus_zero:
                step = step.then_rounded(replace(adder, plus_zero=True))
            self.labels[openers[self.labels[openers] == label]] = self.label(step)

    def _cascade(self, take: Take, terms: Array, held: dict[int, Array]) -> None:
        width = len(take.slots)
        chain = Loop((Take((0,), adder=take.adder),))
        column: Plan = Loop((Take((0,), adder=take.adder, product=take.product),))
        for rounds in take.cascade:
            column = Blocks(Sized((rounds,)), column, chain)
        lanes = terms.reshape(len(terms), -1, width).transpose(0, 2, 1).reshape(len(terms) * width, -1)
        held.update(zip(take.slots, self.total(column, lanes).reshape(-1, width).T, strict=True))

    def _blocks(self, plan: Blocks, terms: Array, start: Array | None) -> Array:
        starts = plan.cut.starts(terms.shape[1])
        sizes = np.diff(starts, append=terms.shape[1])
        totals = np.empty((len(terms), len(starts)), np.int64)
        for size in np.unique(sizes).tolist():
            blocks = terms[:, starts[sizes == size][:, None] + np.arange(size)]
            totals[:, sizes == size] = self.total(plan.inner, blocks.reshape(-1, size)).reshape(len(terms), -1)
        return self.total(plan.outer, totals, start)

    def _halves(self, plan: Halves, terms: Array) -> Array:
        """Cuts the sums into pieces, and then makes those of one size together, the smallest first."""
        flat = terms.ravel()
        tops = np.arange(len(terms)) * terms.shape[1]
        pending = defaultdict(list, {terms.shape[1]: [tops]})  # by their size, where pieces start
        pieces = []
        while pending:
            size = max(pending)
            pieces.append((size, starts := np.concatenate(pending.pop(size))))
            if size > plan.above:
                pending[plan.cut(size)].append(starts)
                pending[size - plan.cut(size)].append(starts + plan.cut(size))
        roots = np.empty(len(flat), np.int64)  # of the largest piece so far that starts at each term
        for size, starts in reversed(pieces):
            if size > plan.above:
                roots[starts] = self.add(plan.adder, roots[starts], roots[starts + plan.cut(size)])
            else:
                roots[starts] = self.total(plan.inner, flat[starts[:, None] + np.arange(size)])
        return np.asarray(roots[tops])

    def _fused(self, plan: Fused, terms: Array) -> Array:
        nodes = self._new(None, (len(terms), len(plan.groups)))
        self.parents[terms] = np.repeat(nodes, plan.groups, axis=1)
        self.parents[nodes[:, :-1]] = nodes[:, 1:]
        return nodes[:, -1]
