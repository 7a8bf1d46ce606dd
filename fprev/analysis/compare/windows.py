"""Comparing two sides with any wirings. Outputs are paired, and each kind of pair is compared as two lone sums."""

from dataclasses import replace

import numpy as np

from fprev.analysis.compare.differences import MINOR_CAUSES, Difference
from fprev.analysis.compare.grids import diff_grids
from fprev.analysis.compare.lone_sides import Lone
from fprev.analysis.compare.outcome import Diff, Exhibit, doubts_about, in_order, other_shapes
from fprev.analysis.compare.pairing import paired_leaves
from fprev.analysis.compare.positive import Finding, compare_inner, compare_mapped
from fprev.analysis.compare.sides import Side
from fprev.analysis.compare.whole_inputs import WholeInputs, totals
from fprev.model.causes import Cause
from fprev.model.numerics.formats import Array, Bools, same_bits, widen
from fprev.model.summation.outputs import NO_CLASS

#: Kinds of pair that are compared, once one has been found to differ.
_MOST_KINDS = 16
#: What a side does that has no tree, where the other has one.
_METHODS = {Cause.WELFORD: "uses Welford's method", Cause.TRANSFORM: "uses a transform, as Winograd's or an FFT"}
#: Of every input in turn: values on which the terms that a window lacks can show.
_SHOWING_GAPS = {
    Difference.PADDING: [(1.0, np.inf, 1.0), (np.inf, 1.0, 1.0)],
    Difference.SIGNED_ZEROS: [(-0.0, 1.0, -0.0), (1.0, -0.0, -0.0), (0.0, -1.0, -0.0), (-1.0, 0.0, -0.0)],
}


def diff_windows(a: Side, b: Side) -> Diff:
    return _Windows(a, b).diff()


class _Windows:
    def __init__(self, a: Side, b: Side) -> None:
        self._sides, self._whole = (a, b), WholeInputs(a, b)
        self._affected = np.zeros(len(self._whole.outputs[0]), bool)
        self._found, self._is_settled, self._unsearched = Finding(), True, 0
        self._lone: tuple[Side, Side] | None = None
        self._exhibits: dict[Difference, Exhibit] = {}
        self._has_same_terms = True
        self._has_same_inputs = a.domain.operand_shapes == b.domain.operand_shapes

    def diff(self) -> Diff:
        a, b = self._sides
        if a.spec and b.spec and (mismatch := self._other_terms()):
            self._found, self._is_settled = mismatch, False
        elif a.spec and b.spec:
            self._compare_kinds()
        else:
            self._is_settled = False
        if not (self._is_settled or self._found.example):
            self._compare_whole_inputs()
        return self._outcome()

    def _other_terms(self) -> Finding | None:
        a, b = self._sides
        # Format 1 could not say whether the terms were squares or magnitudes.
        if any(it.cause is Cause.MAGNITUDES and other.domain.term_map for it, other in ((a, b), (b, a))):
            return None
        forms = [_form(side) for side in self._sides]
        if forms[0] != forms[1]:
            cause = Difference.FUNCTION if self._has_same_inputs else Difference.SHAPE
            return Finding.of(cause, "A is {}, and B {}".format(*forms))
        if len(a.domain.operands) == len(b.domain.operands) and (stray := self._with_other_totals()).any():
            self._affected |= stray
            return Finding.of(Difference.WIRING, "they add other elements of the same inputs")
        return None

    def _with_other_totals(self) -> Bools:
        """Of random whole numbers, which are exact in float64 whatever the dtypes."""
        random, differs = np.random.default_rng(0), np.zeros_like(self._affected)
        for _ in range(6):
            both = self._whole.for_both([random.integers(1, 17, it) for it in self._sides[0].domain.operand_shapes])
            ours, theirs = (
                totals(side, arrays)[cells]
                for side, arrays, cells in zip(self._sides, both, self._whole.cells, strict=True)
            )
            differs |= ours != theirs
        return differs & (self._kinds() >= 0)

    def _kinds(self) -> Array:
        """For each shared output: its classes and patterns together, as a number; negative if a side has no tree."""
        keys, has_trees = np.zeros(len(self._affected), np.int64), np.ones_like(self._affected)
        for side, (rows, columns) in zip(self._sides, self._whole.cells, strict=True):
            assert side.spec
            classes = side.spec.outputs.classes_at(rows, columns)
            patterns = side.domain.strands.pattern_of_row[0][rows] if side.domain.wired else np.zeros_like(rows)
            for own in (classes - NO_CLASS, patterns):
                keys = np.unique(keys * (own.max() + 1) + own, return_inverse=True)[1]
            has_trees &= classes != NO_CLASS
        return np.where(has_trees, keys, -1)

    def _compare_kinds(self) -> None:
        kinds = self._kinds()
        numbers, places, sizes = np.unique(kinds, return_index=True, return_counts=True)
        self._is_settled, searched = bool(numbers[0] >= 0), 0
        for turn in np.argsort(-sizes, kind="stable"):
            among = kinds == numbers[turn]
            if numbers[turn] < 0:
                continue
            if searched >= _MOST_KINDS and self._found.causes:
                self._unsearched += int(sizes[turn])
                continue
            found, lone = self._compare_pair(int(places[turn]), among)
            self._is_settled &= found.is_settled
            searched += not found.is_settled
            if found.causes - {Difference.SHAPE} or found.example:
                self._affected |= among
            exhibits = (
                dict.fromkeys(found.causes, Exhibit(lone, (0, 0), self._output(int(places[turn])))) if lone else {}
            )
            self._exhibits = exhibits | self._exhibits
            if _merit(found) > _merit(self._found) or not self._lone:
                self._exhibits |= exhibits
                self._found.site, self._found.example, self._lone = found.site, found.example, lone
            self._found.causes |= found.causes
            self._found.notes += found.notes

    def _output(self, place: int) -> tuple[int, ...]:
        rows, columns = self._whole.cells[0]
        return self._sides[0].domain.output(rows[place], columns[place])

    def _compare_pair(self, place: int, among: Bools) -> tuple[Finding, tuple[Side, Side] | None]:
        cells = [(int(rows[place]), int(columns[place])) for rows, columns in self._whole.cells]
        domains = [side.domain for side in self._sides]
        counts = [len(domain.terms(*cell)[0]) - bool(domain.bias) for domain, cell in zip(domains, cells, strict=True)]
        if not any(counts):
            return self._by_gaps(cells, among, Finding(is_settled=True)), None
        is_inner = any(side.spec and side.spec.inner for side in self._sides)
        leaves = paired_leaves(domains, cells)
        if leaves is None or (is_inner and counts[0] != counts[1]):
            reason = f"they do not add the same terms: {counts[0]:,} against {counts[1]:,}"
            return Finding.of(Difference.SHAPE, reason), None
        self._has_same_terms &= counts[0] == counts[1]
        lones = list(map(Lone, self._sides, cells, leaves))
        sides = lones[0].side, lones[1].side
        if is_inner or any(each.term_map for each in domains):
            return (compare_inner if is_inner else compare_mapped)(lones, sides, self._whole, among), sides
        found = self._as_lone_sums(lones, sides, place)
        if counts[0] != counts[1]:
            found.notes.append((None, "the terms that only one has are taken to be zero"))
        return self._by_gaps(cells, among, found), sides

    def _as_lone_sums(self, lones: list[Lone], sides: tuple[Side, Side], place: int) -> Finding:
        lone = diff_grids(*sides)
        if not (lone.example and lone.witness):
            is_alike = sides[0].class_at((0, 0)) == sides[1].class_at((0, 0)) and not any(it.excepted for it in sides)
            return Finding(is_settled=bool(lone.same or (is_alike and all(it.claim for it in sides))))
        # A lone sum knows nothing of absent terms, so the whole spec has the last word on what a file gives.
        for each, result in zip(lones, lone.example.results, strict=True):
            if each.whole.claim and not each.whole.run:
                cell = np.array(each.cell[:1]), np.array(each.cell[1:])
                value, is_known = each.whole.results_at(each.inputs(lone.witness), cell, "")
                if not (is_known.all() and same_bits(value, widen([result])).all()):
                    return Finding()
        whole = self._whole.example_at(place, lones[0].inputs(lone.witness), lone.example.results)
        example = replace(lone.example, inputs=whole.inputs, output=whole.output)
        return Finding(set(lone.causes), site=lone.site, example=example)

    def _by_gaps(self, cells: list[tuple[int, int]], among: Bools, found: Finding) -> Finding:
        """Sums that agree in the terms that they have may still differ by those that they lack."""
        ways = []
        for side, cell in zip(self._sides, cells, strict=True):
            wired = side.domain.wired
            lacks = wired and len(side.domain.strands.present(cell[0])) < side.domain.length
            ways.append((wired.gaps, side.class_at(cell)) if wired and lacks else None)
        if not found.is_settled or ways[0] == ways[1]:
            return found
        for cause, choices in _SHOWING_GAPS.items():
            shapes = self._sides[0].domain.operand_shapes
            if example := self._whole.example((list(map(np.full, shapes, each * 2)) for each in choices), among):
                return Finding({cause}, example=example)
        return Finding()

    def _compare_whole_inputs(self) -> None:
        found, sides = self._found, self._sides
        if not (example := self._whole.example(self._whole.dense())):
            return
        found.example, self._lone = example, self._lone if found.site else None
        self._affected |= self._whole.seen_to_differ
        for name, side, other in (("A", *sides), ("B", *sides[::-1])):
            # A function whose order is hidden has passed the test that shows Welford's method.
            if side.cause in _METHODS and (other.spec or other.cause is Cause.FUNCTION):
                found.add(
                    Difference.METHOD, f"{name} {_METHODS[side.cause]}, and the other's results show no sign of that"
                )
            elif side.cause is Cause.NONDETERMINISTIC:
                found.causes.add(Difference.NONDETERMINISTIC)

    def _outcome(self) -> Diff:
        (a, b), found = self._sides, self._found
        causes, notes = set(found.causes), list(dict.fromkeys(note for _, note in found.notes))
        reasons: dict[Difference, list[str]] = {}
        for cause, note in dict.fromkeys(found.notes):
            if cause:
                reasons.setdefault(cause, []).append(note)
        if a.seen_to_race or b.seen_to_race:
            causes.add(Difference.NONDETERMINISTIC)
        if found.example and not causes - {Difference.SHAPE}:
            causes.add(Difference.UNKNOWN)
        if (minor := causes & MINOR_CAUSES.keys()) and causes - minor - {Difference.SHAPE}:
            notes.append(f"they also differ in {' and '.join(sorted(minor))}")
            causes -= minor
        if shapes := other_shapes(a.domain, b.domain):
            causes.add(Difference.SHAPE)
            notes.insert(0, shapes)
        if self._whole.is_reshaped:
            notes.append("the results are paired as by a reshape")
        if _have_other_dtypes(a, b):
            causes |= set() if Difference.PRECISION in causes else {Difference.DTYPE}
            notes.append(f"{a.domain.dtype_text} against {b.domain.dtype_text}")
        if self._unsearched:
            notes.append(f"{self._unsearched:,} more outputs may differ, and were not searched")
        affected = None
        if self._affected.any():
            affected = np.zeros(a.domain.grid, bool)
            affected[self._whole.cells[0]] = self._affected
        elif causes and self._is_settled:
            notes.append("the outputs that both have agree")
        elif causes and self._whole.can_run:
            notes.append("no input that was tried parts them")
        elif causes:
            notes.append("there is no witness, since they cannot both be run on one input")
        if causes:
            facts = affected, found.site, found.example, len(self._affected), self._lone
            only_shapes = causes == {Difference.SHAPE} and self._has_same_terms and not (found.causes or found.example)
            return replace(
                Diff(a, b, False, in_order(causes), "; ".join(notes) or None, *facts, self._exhibits, reasons),
                only_shapes_differ=only_shapes,
                shared_agree=only_shapes and self._is_settled,
            )
        if self._is_settled and a.exact and b.exact:
            return Diff(a, b, True, lone=self._lone)
        doubts = doubts_about(a, b) or ["their specs differ, but no input that was tried shows it"]
        if self._whole.can_run and not self._is_settled:
            doubts.insert(0, "they gave the same bits on every input that was tried")
        return Diff(a, b, None, note="; ".join(doubts + notes), lone=self._lone)


def _have_other_dtypes(a: Side, b: Side) -> bool:
    ours, theirs = a.domain.dtypes, b.domain.dtypes
    return ours != theirs if len(ours) == len(theirs) else set(ours) != set(theirs)


def _merit(found: Finding) -> tuple[bool, bool, bool]:
    is_major = bool(found.causes - MINOR_CAUSES.keys())
    return (
        found.example is not None,
        bool(found.site and Difference.ORDER in found.site.causes),
        is_major and bool(found.example),
    )


def _form(side: Side) -> str:
    domain, inner = side.domain, side.spec and side.spec.inner
    if inner:
        return f"the {inner.stage} of attention" if inner.stage else f"a {inner.function}"
    terms = f"{domain.term_map}s" if domain.term_map else "products" if domain.has_products else "elements"
    differences = " of differences" if domain.wired and domain.term_map and domain.wired.roles.y is not None else ""
    return f"a sum of {terms}{differences}{' with a bias' if domain.bias else ''}"
