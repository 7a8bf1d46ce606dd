"""The inputs on which the formula of a softmax or its kin must hold. They are made from the formula alone."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fprev.inputs.positive import defining_triples
from fprev.model.causes import EXCEPTABLE
from fprev.model.functions.formula import Formula
from fprev.model.functions.nodes import Greatest, OrderedSum
from fprev.model.numerics.formats import Array, Floats
from fprev.model.summation.inner import Function
from fprev.model.summation.tree import Tree
from fprev.probe.functions.softmax.rows import FirstPass, RowMaker, Rows
from fprev.probe.functions.softmax.spotting import Slices
from fprev.probe.functions.subject import TrialInput

#: Rows of each kind. A result of 16 bits shows a float32 ulp in about a third of those that are aimed.
_ROWS = 1024
_SPECIAL_ROWS = 64
_PLATEAUS = 256  # for each window
#: Of a longer sum, so many additions are tested: those near its ends and its root, and others at random.
_MOST_TRIPLES = 1024
#: Every window gets rows of its own, however many there are; and calls on few or on long windows stay within bounds.
_FEWEST_CALLS, _MOST_CALLS, _MOST_ELEMENTS = 12, 512, 2**23
#: A call shows one row of a total, and so a total gets this many times fewer rows.
_SHARE_OF_TOTALS = 8


def softmax_trials(function: Function, formula: Formula, random: np.random.Generator) -> Iterator[TrialInput]:
    reading = _SoftmaxReading(formula)
    maker = reading.maker(function, random)

    def trials(check: str, make: Callable[[RowMaker], Rows], rows: int, aims: bool = True) -> Iterator[TrialInput]:
        for _ in range(reading.calls_for(rows)):
            made = maker.aimed(make, reading.first_pass) if aims else make(maker)
            yield TrialInput(check, [reading.slices.array(made.x)])
            if reading.is_total:
                yield TrialInput(f"{check}, in one window", [reading.slices.array(maker.one_among_quiet(made))])

    for kind in EXCEPTABLE:
        yield from trials(f"scores with {kind}", partial(RowMaker.special, kind=kind), _SPECIAL_ROWS, aims=False)
    yield from trials("the exponential's whole range", RowMaker.wide, _ROWS)
    yield from trials("the least normal exponentials", RowMaker.faint, _SPECIAL_ROWS, aims=False)
    yield from trials("a single exponential", RowMaker.lone, _ROWS // 2)
    yield from trials("copies of one score", RowMaker.copies, _ROWS // 2)
    yield from trials("dense scores", RowMaker.dense, _ROWS)
    if function is Function.LOG_SOFTMAX and maker.hides_steps:
        # An output shows its sum best where its own score is the greatest, and each may have a sum of its own.
        yield from trials("many greatest scores", RowMaker.plateau, _PLATEAUS * reading.slices.count)
    yield from trials("terms near half an ulp", RowMaker.dust, _ROWS // 4)
    windows = reading.slices.count
    for first in range(0, min(reading.slices.length, windows * reading.calls_for(reading.slices.length)), windows):
        yield TrialInput("each number of equal maxima", [reading.slices.array(maker.tied(first).x)])
    if reading.slices.length > 2:
        triples = reading.triples(random)

        def of_next_triples(maker: RowMaker) -> Rows:
            return maker.triples(next(triples).repeat(len(maker.live) // reading.slices.count, axis=0))

        yield from trials("masked triples", of_next_triples, 2 * min(reading.slices.length, _MOST_TRIPLES))
    if function is not Function.SOFTMAX:  # a row of the others shows just one exponential, through its sum
        yield from trials("one exponential, from each binade", RowMaker.close, 6 * _ROWS, aims=False)


class _SoftmaxReading:
    """What a formula tells of its windows. Its first maximum is that of the scores, and its first sum of the terms."""

    def __init__(self, formula: Formula) -> None:
        self._formula = formula
        self._kind = formula.types[0].kind
        self._maxima = [each for each in formula.nodes if isinstance(each, Greatest)]
        place, self._sum = next((it, each) for it, each in enumerate(formula.nodes) if isinstance(each, OrderedSum))
        self._up_to_the_sum = replace(formula.graph, nodes=formula.nodes[: place + 1])
        self.slices = Slices(formula.domain.operand_shapes[0], self._maxima[0].axes)
        #: A total hides what each window does, unless the others add nothing.
        self.is_total = self.slices.count > math.prod(formula.domain.result_shape)

    def calls_for(self, rows: int) -> int:
        most = min(_MOST_CALLS, _MOST_ELEMENTS // math.prod(self.slices.shape))
        seen_at_once = min(self.slices.count, _SHARE_OF_TOTALS) if self.is_total else self.slices.count
        return max(_FEWEST_CALLS, min(math.ceil(rows / seen_at_once), most))

    def maker(self, function: Function, random: np.random.Generator) -> RowMaker:
        domain = self._formula.domain
        values = self._formula.values([np.ones(self.slices.shape)])
        scores, *picked = (self.slices.matrix(values[each.arguments[0]]) for each in self._maxima)
        labels = picked[0].argmax(axis=1) if picked else None
        formats = domain.dtypes[0], domain.result, self._formula.types[-1].kind.as_format
        return RowMaker(function, float(scores.max()), *formats, scores == scores.max(), labels, random)

    def first_pass(self, rows: Floats) -> FirstPass:
        x = np.ascontiguousarray(self.slices.array(rows), self._kind.dtype)
        values = self._up_to_the_sum.values([x], lambda node, *arguments: node.value(*arguments))
        scores, terms = (self.slices.matrix(values[each.arguments[0]]) for each in (self._maxima[0], self._sum))
        return FirstPass(scores, terms, values[-1].ravel())

    def triples(self, random: np.random.Generator) -> Iterator[Array]:
        """Yields a triple for each window, without end. Those of one class take their tree's in turn."""
        claim = self._sum.claim
        classes = claim.domain.wiring.result.array(claim.outputs.grid()).ravel()
        pending = [_telling_triples(each.tree, random) for each in claim.classes]
        while True:
            triples = np.empty((len(classes), 3), np.intp)
            for number, own in enumerate(pending):
                members = np.flatnonzero(classes == number)
                triples[members] = own[np.arange(len(members)) % len(own)]
                pending[number] = np.roll(own, -len(members), axis=0)
            yield triples


def _telling_triples(tree: Tree, random: np.random.Generator) -> Array:
    """For each addition, its triple and one that it forbids. Those where kernels have special cases come first."""
    triples = np.array(defining_triples(tree))
    from_an_end = np.minimum(triples, tree.n - 1 - triples).max(axis=1)
    from_the_root = tree.n / tree.sizes[tree.n : tree.root]
    at_random = random.permutation(len(triples))
    triples = triples[np.minimum.reduce([from_an_end, from_the_root, at_random]).argsort(kind="stable")]
    return np.stack([triples, triples[:, [0, 2, 1]]], axis=1).reshape(-1, 3)
