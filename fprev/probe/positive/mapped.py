"""A sum of mapped terms, such as squares: its order, and then how it ends, and what becomes of each term."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, pairwise, product

import numpy as np

from fprev.inputs.positive import defining_triples, mapped_dots, mapped_factors
from fprev.model.numerics.formats import FLOAT32, FLOAT64, Floats, Format, differ
from fprev.model.numerics.rounding import Flush, Rounding, storable
from fprev.model.problem.domain import Domain
from fprev.model.problem.graph import Mapped
from fprev.model.problem.maps import Map
from fprev.model.replay.program import Program
from fprev.model.summation.arithmetic import Arithmetic, Finish, Scaling, Step
from fprev.model.summation.record import OutputClass
from fprev.probe.calling.views import View
from fprev.probe.draft import ClassDraft, Draft
from fprev.probe.positive.mapped_order import MappedOrder, SparseRows, mapped_order
from fprev.probe.positive.triples import Guesses
from fprev.probe.symptoms import Symptom, Unmodelled

_TOTALS = 96  # a division and a product with the reciprocal differ on about one in four
#: A library's root is often the nearest number, but not always. One that is off once in a hundred shows among these.
_ROOTS = 2048
_PAIRS_TRIED = 512  # by replay alone, for the few on which the ways to round a product differ
_TRIPLES_TRIED = 4096  # likewise


def draft_mapped(view: View, root: Map | None, guesses: Guesses, random: np.random.Generator) -> Draft:
    """Drafts the first output of some windows. The others are held to its arithmetic later, like any window."""
    real = view.real.domain
    assert real.graph.term
    rows = SparseRows(view, real.graph.term)
    order = mapped_order(rows, guesses, random)
    first = np.arange(view.domain.grid[0])[:, None] == 0
    try:
        with view.phase("arithmetic"):
            arithmetic = _MappedFit(rows, real, order, root, random).arithmetic()
        drafted = ClassDraft.of(first, OutputClass(order.tree, arithmetic), None)
    except Unmodelled as unmodelled:
        drafted = ClassDraft.of(first | order.members[:, None], OutputClass(order.tree, None), unmodelled.why)
    checks = Counter({"positive triples": 2 * len(defining_triples(order.tree))})
    return Draft(view, [drafted], checks, {"order of the wide additions"} if order.is_assumed else set())


class _MappedFit:
    def __init__(
        self, rows: SparseRows, real: Domain, order: MappedOrder, root: Map | None, random: np.random.Generator
    ) -> None:
        self._rows = rows
        self._real = real
        self._order = order
        self._tree = order.tree
        self._root = root
        self._random = random
        self._format = real.factor_dtypes[0]
        self._degree = math.ceil(rows.term.degree)
        self._lone = real.one_output(order.tree.n)

    def arithmetic(self) -> Arithmetic:
        steps = [Step(), *(Step((Rounding(format),)) for format in self._order.formats)]
        step_of_node = np.append(np.zeros(self._tree.n), self._order.format_of_node + 1).astype(np.int32)
        found = self._with_finish(Arithmetic(tuple(steps), step_of_node, Finish(())))
        return self._with_flushing(self._with_products(found) if self._real.has_products else found)

    def _replay(self, arithmetic: Arithmetic, leaves: list[int], values: Floats) -> Floats:
        program = Program(self._lone, self._tree, arithmetic, leaves)
        return program.sparse_dots(leaves, *mapped_factors(self._real, values))

    def _run(self, leaves: list[int], values: Floats) -> Floats:
        return np.array([self._rows(dict(zip(leaves, row, strict=True)))[0] for row in values.tolist()])

    def _short_values(self, count: int, width: int) -> Floats:
        """Elements whose terms are exact, at sizes so different that their sum is not."""
        bits = max(1, self._format.precision // self._degree)
        significands = np.ldexp(self._random.integers(2 ** (bits - 1), 2**bits, (count, width)).astype(float), -bits)
        exponents = -self._random.integers(bits, size=(count, width), dtype=np.int32) * np.arange(width) // 2
        return np.asarray(np.ldexp(significands, exponents))

    def _with_finish(self, bare: Arithmetic) -> Arithmetic:
        root = self._root
        leaves = sorted({0, self._tree.n - 1})
        values = self._short_values(_ROOTS if root else _TOTALS, len(leaves))
        got = self._run(leaves, values)
        totals = self._replay(bare.finished(roundings=(Rounding(FLOAT64),)), leaves, values)
        scale = float(np.median((got ** (1 / root.degree) if root else got) / totals))
        misses = []
        for finish in self._finishes(scale):
            misses.append(np.count_nonzero(differ(self._replay(replace(bare, finish=finish), leaves, values), got)))
            if not misses[-1]:
                return Arithmetic.canonical(bare.steps, bare.step_of_node, finish)
        if root:
            raise Unmodelled(Symptom.ODD_ROOT, root=root.noun, count=min(misses), tried=len(values))
        raise Unmodelled(Symptom.NO_SCALING_FITS, scale=scale)

    def _finishes(self, scale: float) -> Iterator[Finish]:
        """The ways to end the sum with about this scale, the simplest first."""
        result = self._real.result
        formats = list(dict.fromkeys(each for each in (result, FLOAT32, FLOAT64) if each.holds(result)))
        divisor = 1 / scale if scale > 1 else round(1 / scale)
        scalings = [(Scaling.NONE, 1.0)]
        if abs(scale - 1) > 2.0 ** (2 - result.precision):
            divisors = dict.fromkeys([self._tree.n, divisor])
            scalings = [(Scaling.DIVIDE, float(each)) for each in divisors]
            for each, format in product(divisors, formats):
                scalings.append((Scaling.MULTIPLY, float(Rounding(format).apply(1 / each))))
        for (scaling, constant), format in product(scalings, formats):
            onward = tuple(map(Rounding, dict.fromkeys([format, result])))
            if self._root:
                yield Finish(onward[:1], scaling, constant, maps=(Mapped(self._root, roundings=onward),))
            else:
                yield Finish(onward, scaling, constant)

    def _with_products(self, found: Arithmetic) -> Arithmetic:
        """Each term's product is rounded, or fused into its addition.

        One call tells which for a leaf; or confirms that two in a running sum are like the leaf before them.
        """
        tree = self._tree
        formats = dict.fromkeys(it for it in (self._format, FLOAT32) if it.holds(self._format))
        options = [*(Step((Rounding(format),)) for format in formats), Step()]
        telling: dict[int, list[tuple[Floats, Floats]]] = {}
        confirming: dict[tuple[int, ...], tuple[Floats, float] | None] = {}
        chosen = np.full(tree.n, -1)

        def kind_of(leaf: int) -> int:
            return int(found.step_of_node[tree.parents[leaf]])

        def measure(leaf: int) -> int:
            leaves = [leaf, tree.leaf_beside(leaf)] if tree.n > 1 else [leaf]
            if kind_of(leaf) not in telling:
                telling[kind_of(leaf)] = self._telling_pairs(found, leaves, options)
            fits = np.ones(len(options), bool)
            for values, expected in telling[kind_of(leaf)]:
                fits &= expected == self._run(leaves, values[None])[0]
            if not fits.any():
                raise Unmodelled(Symptom.NO_PRODUCT_FORMAT)
            return int(fits.argmax())

        def both_have(option: int, leaf: int, following: int) -> bool:
            if tree.parents[tree.parents[leaf]] != tree.parents[following]:
                return False
            leaves = [leaf, following, tree.leaf_beside(leaf)]
            if (key := (option, kind_of(leaf), kind_of(following))) not in confirming:
                confirming[key] = self._confirming_triple(found, leaves, options, option)
            test = confirming[key]
            return test is not None and self._run(leaves, test[0][None])[0] == test[1]

        usual = None
        in_turn: list[int] = np.argsort(tree.parents[: tree.n], kind="stable").tolist()
        for leaf, following in pairwise([*in_turn, in_turn[-1]]):
            if chosen[leaf] >= 0:
                continue
            if usual is not None and both_have(usual, leaf, following):
                chosen[[leaf, following]] = usual
            else:
                chosen[leaf] = usual = measure(leaf)
        step_of_node = np.append(chosen + len(found.steps), found.step_of_node[tree.n :]).astype(np.int32)
        return Arithmetic.canonical([*found.steps, *options], step_of_node, found.finish)

    def _telling_pairs(self, found: Arithmetic, leaves: list[int], options: list[Step]) -> list[tuple[Floats, Floats]]:
        """Elements for a leaf and its neighbour, each with what every option gives. They part all that they can."""
        values = self._short_values(_PAIRS_TRIED, len(leaves))
        values[:, 0] = storable(self._random.uniform(0.5, 1, _PAIRS_TRIED), self._format)
        results = np.array([self._replay(found.with_step(leaves[0], each), leaves, values) for each in options])
        parting = [np.flatnonzero(first != second)[:1] for first, second in combinations(results, 2)]
        return [(values[each], results[:, each]) for each in np.unique(np.concatenate(parting))]

    def _confirming_triple(
        self, found: Arithmetic, leaves: list[int], options: list[Step], option: int
    ) -> tuple[Floats, float] | None:
        """Elements for two leaves and a neighbour, and a result that they give only if both have this option."""
        values = self._short_values(_TRIPLES_TRIED, len(leaves))[:, ::-1].copy()
        values[:, :2] = storable(self._random.uniform(0.5, 1, (_TRIPLES_TRIED, 2)), self._format)
        results = {}
        for first, second in product(range(len(options)), repeat=2):
            arithmetic = found.with_step(leaves[0], options[first]).with_step(leaves[1], options[second])
            results[first, second] = self._replay(arithmetic, leaves, values)
        expected = results.pop((option, option))
        telling = np.flatnonzero(np.all([expected != each for each in results.values()], axis=0))
        return (values[telling[0]], float(expected[telling[0]])) if len(telling) else None

    def _with_flushing(self, found: Arithmetic) -> Arithmetic:
        """Subnormals are flushed everywhere or nowhere. The checks except them if it is neither."""
        least = self._format.min_exponent // self._degree
        tiny = np.zeros((2, self._tree.n))
        tiny[0] = 2.0 ** (least - 1)
        tiny[1, 0] = 2.0 ** (least - 2)
        got = self._run(list(range(self._tree.n)), tiny)
        flushed = found.changed(slice(self._tree.n), lambda step: _flushing(step, self._lone.factor_dtypes))
        flushed = flushed.changed(slice(self._tree.n, None), lambda step: _flushing(step, ()))
        flushed = flushed.finished(roundings=_flushing(Step(found.finish.roundings), ()).roundings)

        def fits(arithmetic: Arithmetic) -> bool:
            return not differ(mapped_dots(self._real, Program(self._lone, self._tree, arithmetic), tiny), got).any()

        return flushed if fits(flushed) and not fits(found) else found


def _flushing(step: Step, factors: tuple[Format, ...]) -> Step:
    roundings = tuple(replace(each, flush=Flush.AFTER_ROUNDING) for each in step.roundings)
    return replace(step, roundings=roundings, factors=tuple(Rounding(it, flush=Flush.AFTER_ROUNDING) for it in factors))
