"""Which of a device's claimed results are wrong?"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real

import numpy as np

from fprev.analysis.accuracy.acceptance import could_be_rounding
from fprev.analysis.accuracy.patterns import patterns_among
from fprev.inputs.seeds import seeded
from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array, Bools, Floats, convert, differ, same_bits, widen
from fprev.model.numerics.rounding import nearest
from fprev.model.problem.domain import Domain
from fprev.model.problem.operands import Cells, Operands
from fprev.model.replay.claim import Claim
from fprev.model.spec.spec import Spec, claim_of, formula_result, refusal_by, require_unexcepted

# Other orders are tried on this much at most, since each is one more replay.
_MOST_RIVAL_OUTPUTS = 2**16
_MOST_RIVAL_TERMS = 2**26
_SHUFFLES = 6


@dataclass(frozen=True, repr=False)
class Audit:
    """What an audit found. It is true if no output is wrong, and its arrays have an entry for each that is."""

    domain: Domain
    audited: int
    outputs: int
    _cells: tuple[Array, Array]
    got: Array
    expected: Array
    #: Whether some other order, in the spec's arithmetic, could lie so far from the exact result. None for a
    #: function, which has no bound.
    could_be_rounding: Bools | None
    #: What the mismatches have in common, in words, beyond what chance would give.
    patterns: tuple[str, ...]
    #: Outputs that were to be audited, but that a partial spec does not cover.
    left_out: int
    #: If all are right, but other orders give the same bits too: in how many outputs those were tried. Otherwise 0.
    alike_in_other_orders: int

    @property
    def tells_devices_apart(self) -> bool:
        """Whether a device that adds in another way could fail on these inputs, as far as was tried."""
        return not self.alike_in_other_orders

    @cached_property
    def mismatches(self) -> list[tuple[int, ...]]:
        """The indices of the outputs whose bits are wrong, in order."""
        return list(map(self.domain.output, *self._cells))

    def index(self, number: int) -> tuple[int, ...]:
        """Returns one of ``mismatches``, without making the list of millions."""
        return self.domain.output(*(each[number] for each in self._cells))

    @property
    def flipped(self) -> Array:
        """The bits that differ, as unsigned integers."""
        raw = f"u{self.got.itemsize}"
        return np.asarray(self.got.view(raw) ^ self.expected.view(raw))

    def chance_of_missing(self, wrong: int = 1) -> float:
        """Returns the chance that a sample of this size has none of so many wrong outputs that the spec claims."""
        return float((1 - (self.audited + self.left_out) / self.outputs) ** wrong)

    def __repr__(self) -> str:
        first = f", first at {self.index(0)}" if len(self.got) else ""
        return f"<Audit: {len(self.got):,} wrong of {self.audited:,} audited outputs{first}>"

    def __bool__(self) -> bool:
        return not len(self.got)


def audit_arrays(spec: Spec, arrays: Sequence[Array], output: Array, sample: float | None, seed: int) -> Audit:
    """Audits a result, given arrays that are known to lie in the spec's domain."""
    size = _sample_size(sample, output.size)
    chosen = np.arange(size) if size == output.size else np.sort(seeded(seed).choice(output.size, size, replace=False))
    if spec.formula:
        return _audit_by_formula(spec, arrays, output, chosen)
    claim = claim_of(spec, "audit with")
    domain = spec.domain
    given = Operands.of(domain, arrays)
    if size == output.size:
        expected = domain.wiring.result.array(claim.results(given)).ravel()
    else:
        expected = claim.results_at(given, domain.cells(chosen))
    require_unexcepted(spec, claim.exception(given), "audit")
    if not claim.covers_all:
        if not (is_covered := claim.covered[domain.cells(chosen)]).any():
            raise refusal_by(spec, "cannot audit any of these outputs")
        chosen, expected = chosen[is_covered], expected[is_covered]
    got = convert(output, domain.result).ravel()[chosen]
    wrong = ~same_bits(widen(got), expected)
    cells = domain.cells(chosen[wrong])
    return Audit(
        domain,
        len(chosen),
        output.size,
        cells,
        got[wrong],
        convert(expected[wrong], domain.result),
        could_be_rounding(claim, given, cells, widen(got[wrong])) if wrong.any() else np.zeros(0, bool),
        # What is left out would itself pass for a pattern among the rest.
        patterns=tuple(patterns_among(spec, cells, size)) if len(chosen) == size else (),
        left_out=size - len(chosen),
        alike_in_other_orders=0 if wrong.any() else _alike_in_other_orders(claim, given, chosen, expected),
    )


def _audit_by_formula(spec: Spec, arrays: Sequence[Array], output: Array, chosen: Array) -> Audit:
    from fprev.analysis.accuracy.reference import reference_of

    domain = spec.domain
    expected = formula_result(spec, arrays, "audit").take(chosen)
    got = convert(output, domain.result).take(chosen)
    wrong = ~same_bits(widen(got), widen(expected))
    cells = domain.cells(chosen[wrong])
    is_nearest = False
    if not wrong.any() and (reference := reference_of(spec)):
        is_nearest = not differ(nearest(reference(arrays).value[chosen], domain.result), widen(got)).any()
    patterns = tuple(patterns_among(spec, cells, len(chosen)))
    alike = len(chosen) if is_nearest else 0
    return Audit(domain, len(chosen), output.size, cells, got[wrong], expected[wrong], None, patterns, 0, alike)


def _sample_size(sample: float | None, outputs: int) -> int:
    if sample is None:
        return outputs
    if isinstance(sample, Real) and not isinstance(sample, bool) and sample > 0:
        if sample <= 1 and not isinstance(sample, Integral):
            return math.ceil(sample * outputs)
        if sample % 1 == 0:
            return min(outputs, int(sample))
    raise FprevError(f"the sample is a number of outputs, or a share of them up to 1.0, not {sample!r}")


def _alike_in_other_orders(claim: Claim, given: Operands, outputs: Array, results: Floats) -> int:
    """Returns on how many of these outputs other ways to add were tried, if all gave these results; or else 0."""
    count = min(len(outputs), _MOST_RIVAL_OUTPUTS, _MOST_RIVAL_TERMS // claim.domain.length)
    tried = np.sort(seeded(0).choice(len(outputs), count, replace=False))
    rivals = _rival_results(claim, given, claim.domain.cells(outputs[tried]))
    return 0 if any(differ(results[tried], each).any() for each in rivals) else count


def _rival_results(claim: Claim, given: Operands, cells: Cells) -> Iterator[Floats]:
    """Yields the tree's results for the terms in other orders; then the exact ones, which stand for wider formats."""
    random = seeded(0)
    leaves = np.arange(given.x.shape[1])
    blocks = np.zeros_like(leaves) if given.x_scales is None else leaves // given.scale_span
    for turn in range(1 + _SHUFFLES):
        order = np.lexsort((random.random(len(leaves)) if turn else -leaves, blocks))  # a term keeps its scale
        y = None if given.y is None else given.y[:, order]
        yield claim.results_at(replace(given, x=given.x[:, order], y=y), cells)
    yield nearest(claim.exact_at(given, cells).value, claim.domain.result)
