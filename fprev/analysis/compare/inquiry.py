"""The search for what differs between two paired sides: in their function, in each kind of output, in whole inputs."""

from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from fprev.analysis.compare.comparison import Comparison
from fprev.analysis.compare.differences import Difference
from fprev.analysis.compare.inner_sums import compare_inner
from fprev.analysis.compare.outcome import Note, OutputDiff
from fprev.analysis.compare.output_sums import OutputSum
from fprev.analysis.compare.pairing import OutputKind, PairedSides
from fprev.analysis.compare.sides import Side
from fprev.analysis.compare.witness import dense_inputs, whole_witness, whole_witnesses
from fprev.model.causes import Cause
from fprev.model.numerics.formats import Array
from fprev.model.summation.inner import Moments

#: Once a difference is known, two limits bound the time. After so many searches, classes are not searched again.
_MOST_PATTERNS = 16
#: After so many, nor is any kind that could add no cause.
_MOST_CLASSES = 64
#: Whole inputs that show which outputs differ, where no class says which are computed alike.
_INPUTS_FOR_AFFECTED = 8
#: What a side does that has no tree, where the other has one.
_METHODS = {Cause.WELFORD: "uses Welford's method", Cause.TRANSFORM: "uses a transform, as Winograd's or an FFT"}
#: Of every input in turn: values on which the terms that a window lacks can show.
_SHOWING_GAPS = {
    Difference.PADDING: [(1.0, np.inf, 1.0), (np.inf, 1.0, 1.0)],
    Difference.SIGNED_ZEROS: [(-0.0, 1.0, -0.0), (1.0, -0.0, -0.0), (0.0, -1.0, -0.0), (-1.0, 0.0, -0.0)],
}


class Inquiry:
    """The state of one search. `diff.py` reads its public attributes for the verdict."""

    def __init__(self, pairing: PairedSides) -> None:
        self.pairing = pairing
        self.findings: list[OutputDiff] = []
        self.differs = np.zeros(len(pairing), bool)  #: for each shared output, whether it is known to differ
        self.is_settled = True  #: every shared output is proven to agree
        self.replays_agree = True  #: wherever both sides have one
        self.has_same_terms = True  #: no output is a padding of its partner
        self.unsearched = 0  #: the number of outputs that the limits left out
        self._searched: list[tuple[int, int]] = []  # the two classes of each kind that was searched
        self._open_kinds: list[OutputKind] = []  # those in which whole inputs may show more

    @property
    def causes(self) -> set[Difference]:
        return {cause for each in self.findings for cause in each.causes}

    def run(self) -> None:
        if mismatch := self._other_function() or self._other_elements():
            self.findings.append(mismatch)
            self.is_settled = self.replays_agree = False
            self._compare_whole_inputs(np.arange(len(self.pairing)))
            return
        if self.pairing.a.formula and self.pairing.b.formula and self.pairing.shares_inputs:
            self._compare_formulas()
            return
        for kind in self.pairing.kinds:
            self._compare_kind(kind)
        if self._open_kinds:
            self._compare_whole_inputs(self.pairing.places(*self._open_kinds))

    def _compare_formulas(self) -> None:
        from fprev.analysis.compare.formulas.search import FormulaSearch

        search = FormulaSearch(self.pairing)
        search.run()
        self.findings += search.findings
        self.differs = search.differs
        self.is_settled = self.replays_agree = not search.is_open.any()
        if self.differs.any() and (Difference.METHOD in self.causes or not self.causes):
            self._compare_inner_sums()

    def _compare_inner_sums(self) -> None:
        """Adds what the trees and the traits show, where two formulas' steps could not all be set side by side."""
        kind = self.pairing.kinds[0]
        a, b = self.pairing.sums_at(kind.first)
        ours, theirs = a.side.inner, b.side.inner
        is_one_sum = ours and theirs and ours.stage == theirs.stage and len(a.present) == len(b.present)
        if is_one_sum and a.whole_class and b.whole_class and (sums := self.pairing.with_shared_terms(a, b)):
            found = compare_inner(self.pairing, *sums, kind)
            if new := found.causes - self.causes:
                reasons = [each for each in found.reasons if each.explains in new]
                self.findings.append(OutputDiff(new, None, found.site, reasons, sums))

    def _other_function(self) -> OutputDiff | None:
        a, b = self.pairing.a, self.pairing.b
        if _may_be_one_function(a, b) or _may_be_one_function(b, a):
            return None
        # Format 1 could not say whether the terms were squares or magnitudes.
        is_unsaid = any(own.cause is Cause.MAGNITUDES and other.term_maps for own, other in ((a, b), (b, a)))
        if (is_unsaid and not (a.inner or b.inner)) or not (a.spec and b.spec) or _function(a) == _function(b):
            return None
        cause = Difference.FUNCTION if a.domain.operand_shapes == b.domain.operand_shapes else Difference.SHAPE
        return OutputDiff.because(cause, f"A is {_function_text(a)}, and B {_function_text(b)}")

    def _other_elements(self) -> OutputDiff | None:
        pairing = self.pairing
        a, b = pairing.a, pairing.b
        if a.formula and b.formula:
            return None
        if pairing.is_by_index or not (a.spec and b.spec and a.term_maps == b.term_maps and pairing.shares_inputs):
            return None
        self.differs = pairing.with_other_totals()
        if not self.differs.any():
            return None
        return OutputDiff.because(Difference.WIRING, "they add other elements of the same inputs")

    def _compare_kind(self, kind: OutputKind) -> None:
        a, b = self.pairing.sums_at(kind.first)
        has_trees = bool(a.whole_class and b.whole_class)
        counts = len(a.present), len(b.present)
        # Without a tree, only a wiring that both sides state says which terms an output has.
        is_a_function = any(each.side.inner or each.side.formula for each in (a, b))
        is_stated = self.pairing.is_by_index and any(counts) and not is_a_function
        if not (has_trees or is_stated):
            self._leave_open(kind, a, b)
        elif not any(counts):
            self._compare_gaps(kind, a, b)
        elif len(self._searched) >= _MOST_PATTERNS and self.causes and _classes(a, b) in self._searched:
            self.unsearched += kind.size
        elif (a.side.inner and counts[0] != counts[1]) or not (sums := self.pairing.with_shared_terms(a, b)):
            reason = f"they do not add the same terms: {counts[0]:,} against {counts[1]:,}"
            self.findings.append(OutputDiff.because(Difference.SHAPE, reason))
            self._leave_open(kind, a, b)
        else:
            self.has_same_terms &= counts[0] == counts[1]
            self._compare_sums(kind, *sums)

    def _compare_sums(self, kind: OutputKind, a: OutputSum, b: OutputSum) -> None:
        comparison = Comparison(a, b)
        agrees = comparison.replays_alike and self.pairing.stands_for(kind, a, b)
        if a.replays and b.replays:
            self.replays_agree &= agrees and _gaps(a) == _gaps(b)
        if agrees and a.is_exact and b.is_exact:
            self._keep(OutputDiff(), a, b)
            self._compare_gaps(kind, a, b)
            return
        self.is_settled = False
        if len(self._searched) >= _MOST_CLASSES and self.causes and comparison.suspects <= self.causes:
            self.unsearched += kind.size
            return
        self._searched.append(_classes(a, b))
        found = compare_inner(self.pairing, a, b, kind) if a.side.inner else comparison.run()
        self._keep(found, a, b)
        if a.whole_class and b.whole_class and (found.causes or found.example):
            self.differs |= self.pairing.kind_numbers == kind.number
            return
        self.differs[kind.first] = found.example is not None
        # Whole inputs can show more than dots only by terms that were left out, or by the effect of other outputs.
        stands_alone = len(self.pairing) == 1 or agrees or (self.pairing.is_by_index and a.is_exact and b.is_exact)
        if not (a.side.inner or (a.is_whole and b.is_whole and stands_alone)):
            self._leave_open(kind, a, b)

    def _keep(self, found: OutputDiff, a: OutputSum, b: OutputSum) -> None:
        # Outputs with no difference serve only to be shown, and a running sum has thousands of pruned trees.
        if found.causes or found.example or a.is_whole or not self.findings:
            self.findings.append(replace(found, sums=(replace(a), replace(b))))  # without their compiled programs

    def _leave_open(self, kind: OutputKind, a: OutputSum, b: OutputSum) -> None:
        self.is_settled = False
        if a.can_run and b.can_run:
            self._open_kinds.append(kind)

    def _compare_gaps(self, kind: OutputKind, a: OutputSum, b: OutputSum) -> None:
        """Compares sums that agree in the terms that they have, since they may still differ by those that they lack."""
        if _gaps(a) == _gaps(b):
            return
        self.is_settled = self.replays_agree = False
        for cause, choices in _SHOWING_GAPS.items():
            inputs = (list(map(np.full, a.side.domain.operand_shapes, cycle(values))) for values in choices)
            if example := whole_witness(self.pairing, inputs, self.pairing.places(kind)):
                self.findings.append(OutputDiff({cause}, example, sums=(a, b) if len(a.present) else None))
                self.differs |= self.pairing.kind_numbers == kind.number
                return
        self._leave_open(kind, a, b)

    def _compare_whole_inputs(self, places: Array) -> None:
        pairing = self.pairing
        for example, differing in islice(whole_witnesses(pairing, dense_inputs(pairing), places), _INPUTS_FOR_AFFECTED):
            if not any(each.example for each in self.findings):
                self.findings.append(replace(_other_methods(pairing.a, pairing.b), example=example))
            self.differs[differing] = True
            if self.differs[places].all():
                break


def _classes(a: OutputSum, b: OutputSum) -> tuple[int, int]:
    return a.side.class_number(a.cell), b.side.class_number(b.cell)


def _gaps(output: OutputSum) -> object:
    """Returns what decides the effect of the terms that an output lacks, or None if it lacks none."""
    domain = output.side.domain
    return (domain.wiring.gaps, output.whole_class) if len(output.present) < domain.length else None


def _function(side: Side) -> object:
    """Returns what a side computes, up to the end of its sum."""
    if inner := side.inner:
        return inner.function, inner.stage
    return "a formula" if side.formula else (side.domain.graph, bool(side.domain.bias))


def _may_be_one_function(side: Side, other: Side) -> bool:
    """Whether a formula may compute what another side does, though their specs put it in other terms."""
    if not side.formula:
        return False
    if side.inner and other.inner:
        return bool(other.formula) and side.inner.function is other.inner.function
    # A sum of two terms or a lone product is an elementwise function too.
    return not (side.inner or other.inner) and other.domain.length <= 2


def _function_text(side: Side) -> str:
    domain = side.domain
    if inner := side.inner:
        return f"the {inner.stage} of attention" if inner.stage and not side.formula else f"a {inner.function}"
    if side.formula:
        return "an elementwise function"
    terms = " of ".join(f"{each.noun}s" for each in reversed(side.term_maps))
    terms = terms or ("products" if domain.has_products else "elements")
    return f"a sum of {terms} with a bias" if domain.bias else f"a sum of {terms}"


def _method(side: Side) -> Cause | None:
    if side.inner and side.inner.moments is Moments.WELFORD:
        return Cause.WELFORD
    return side.cause if side.cause in _METHODS else None


def _other_methods(a: Side, b: Side) -> OutputDiff:
    """Returns the causes that the reveals themselves give for a witness."""
    reasons = []
    for name, side, other in (("A", a, b), ("B", b, a)):
        # A function whose order is hidden has passed the test that shows Welford's method.
        method = _method(side)
        if method and method is not _method(other) and (other.spec or other.cause is Cause.FUNCTION):
            reason = f"{name} {_METHODS[method]}, and the other's results show no sign of that"
            reasons.append(Note(reason, Difference.METHOD))
    if any(own.formula and other.claim and _may_be_one_function(own, other) for own, other in ((a, b), (b, a))):
        reasons.append(Note(f"A is {_function_text(a)}, and B {_function_text(b)}", Difference.FUNCTION))
    causes = {each.explains for each in reasons if each.explains}
    if a.races or b.races:
        causes.add(Difference.NONDETERMINISTIC)
    return OutputDiff(causes, reasons=reasons)
