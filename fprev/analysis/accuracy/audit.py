"""Which of a device's claimed results are wrong?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real

import numpy as np

from fprev.analysis.accuracy.judging import Accuracy
from fprev.analysis.accuracy.patterns import describe_places
from fprev.analysis.accuracy.rivals import any_rival_differs
from fprev.analysis.accuracy.tolerance import Declared, any_order_bound
from fprev.inputs.seeds import seeded
from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array, Bools, Floats, convert, same_bits, widen
from fprev.model.problem.domain import Domain
from fprev.model.problem.operands import Cells, Operands
from fprev.model.replay.claim import Claim
from fprev.model.spec.spec import Spec, claim_of, refusal_by, require_unexcepted

#: On which other orders are tried.
_MOST_RIVAL_OUTPUTS, _MOST_RIVAL_TERMS = 2**16, 2**26


@dataclass(frozen=True, repr=False)
class Audit:
    """True if every audited output has the spec's bits. The arrays have an entry for each mismatch."""

    domain: Domain
    audited: int
    outputs: int
    _cells: tuple[Array, Array]
    got: Array
    expected: Array
    #: Whether some other order, in the spec's arithmetic, could lie so far from the exact result.
    could_be_rounding: Bools
    #: What the mismatches have in common, in words, beyond what chance would give.
    patterns: tuple[str, ...] = ()
    #: Outputs that were to be audited, but that a partial spec does not cover.
    left_out: int = 0
    #: If all are right, but other orders give the same bits too: in how many outputs those were tried. Otherwise 0.
    alike_in_other_orders: int = 0

    @property
    def tells_devices_apart(self) -> bool:
        """Whether a device that adds in another way could fail on these inputs, as far as was tried."""
        return not self.alike_in_other_orders

    @cached_property
    def mismatches(self) -> list[tuple[int, ...]]:
        """The indices of the outputs whose bits are wrong, in order."""
        return list(map(self.domain.output, *self._cells))

    def index(self, number: int) -> tuple[int, ...]:
        """One of ``mismatches``, without making the list of millions."""
        return self.domain.output(*(each[number] for each in self._cells))

    @property
    def flipped(self) -> Array:
        """The bits that differ, as unsigned integers."""
        raw = f"u{self.got.itemsize}"
        return np.asarray(self.got.view(raw) ^ self.expected.view(raw))

    def chance_of_missing(self, wrong: int = 1) -> float:
        """That a sample of this size has none of so many wrong outputs, among those that the spec claims."""
        return float((1 - (self.audited + self.left_out) / self.outputs) ** wrong)

    def __repr__(self) -> str:
        first = f", first at {self.index(0)}" if len(self.got) else ""
        return f"<Audit: {len(self.got):,} wrong of {self.audited:,} audited outputs{first}>"

    def __bool__(self) -> bool:
        return not len(self.got)


def audit_arrays(spec: Spec, arrays: Sequence[Array], output: Array, sample: float | None, seed: int) -> Audit:
    claim, domain = claim_of(spec, "audit with"), spec.domain
    given, got = Operands.of(domain, arrays), convert(output, domain.result).ravel()
    size = _sample_size(sample, got.size)
    if size == got.size:
        chosen, expected = np.arange(size), domain.result_port.array(claim.results(given)).ravel()
    else:
        chosen = np.sort(seeded(seed).choice(got.size, size, replace=False))
        expected = claim.results_at(given, domain.cells(chosen))
    require_unexcepted(spec, claim.exception(given), "audit")
    if not claim.covers_all:
        holds = claim.covered[domain.cells(chosen)]
        if not holds.any():
            raise refusal_by(spec, "cannot audit any of these outputs")
        chosen, expected = chosen[holds], expected[holds]
    wrong = ~same_bits(widen(got[chosen]), expected)
    got, cells = got[chosen[wrong]], domain.cells(chosen[wrong])
    plausible = np.zeros(0, bool)
    if len(got) and claim.arithmetics[0].finish.root:
        plausible = _root_could_round(claim, given, widen(got), cells)
    elif len(got):
        bounded = any_order_bound(given, list(domain.plain.dtypes), domain.result, Declared.of(claim), cells)
        plausible = ~Accuracy.of(widen(got), bounded).wrong
    # What is left out would itself pass for a pattern among the rest.
    patterns = tuple(describe_places(spec, *cells, size)) if len(chosen) == size else ()
    alike = 0 if len(got) else _alike_in_other_orders(claim, given, chosen, expected)
    expected = convert(expected[wrong], domain.result)
    return Audit(domain, len(chosen), output.size, cells, got, expected, plausible, patterns, size - len(chosen), alike)


def _alike_in_other_orders(claim: Claim, given: Operands, outputs: Array, results: Floats) -> int:
    count = min(len(outputs), _MOST_RIVAL_OUTPUTS, _MOST_RIVAL_TERMS // claim.domain.length)
    tried = np.sort(seeded(0).choice(len(outputs), count, replace=False))
    return 0 if any_rival_differs(claim, given, claim.domain.cells(outputs[tried]), results[tried]) else count


def _root_could_round(claim: Claim, given: Operands, got: Floats, cells: Cells) -> Bools:
    """A root halves the relative error of a sum of squares, and adds one rounding."""
    domain = claim.domain
    total = any_order_bound(given, list(domain.plain.dtypes), domain.result, Declared.of(claim), cells)
    with np.errstate(all="ignore"):
        share = np.nan_to_num(total.bound / total.exact.value) + 2.0**-domain.result.precision
        root = np.sqrt(total.exact.value)
        return np.asarray(np.abs(got - root) <= root * share)


def _sample_size(sample: float | None, outputs: int) -> int:
    if sample is None:
        return outputs
    if isinstance(sample, bool) or not isinstance(sample, Real) or not (0 < sample < 1 or sample % 1 == 0 < sample):
        raise FprevError(f"the sample is a number of outputs, or a share of them up to 1.0, not {sample!r}")
    return min(outputs, math.ceil(sample * outputs if sample <= 1 and not isinstance(sample, Integral) else sample))
