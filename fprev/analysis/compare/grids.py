"""Comparing two sides whose outputs are grids with the same terms, one pair of classes at a time."""

from dataclasses import dataclass, field, replace

import numpy as np

from fprev.analysis.compare.comparison import Comparison, Disagreement
from fprev.analysis.compare.differences import MINOR_CAUSES, Difference
from fprev.analysis.compare.outcome import Diff, Exhibit, doubts_about, in_order, shape_text
from fprev.analysis.compare.real_scales import by_real_scales
from fprev.analysis.compare.sides import Side, on_shared_outputs
from fprev.model.numerics.formats import Bools, same_bits
from fprev.model.problem.domain import Domain
from fprev.model.summation.evidence import sample_operands
from fprev.model.summation.outputs import NO_CLASS

#: Of pairs of classes. Past this many, a pair is searched for a witness only if it could add a cause.
_MOST_PAIRS = 64
_WHOLE_INPUTS = 8


@dataclass
class _Outputs:
    """What was found in the outputs that both sides have."""

    affected: Bools
    settled: bool  #: each is known either to agree or to differ
    findings: list[Disagreement] = field(default_factory=list)
    causes: set[Difference] = field(default_factory=set)
    unsearched: int = 0
    replays_agree: bool = True  #: wherever both sides have one


def diff_grids(a: Side, b: Side) -> Diff:
    ours, theirs = a.domain, b.domain
    shapes = f"{shape_text(ours)} against {shape_text(theirs)}"
    if _terms(ours) != _terms(theirs):
        return _unpaired(a, b, f"they do not add the same terms: {shapes}")
    if not (paired := on_shared_outputs(a, b)):
        return _unpaired(a, b, f"their outputs do not pair up: {shapes}")
    a, b = paired
    # The search is random and may miss. Run always from the same side, it cannot depend on which was named first.
    is_swapped = _rank(b) < _rank(a)
    outputs = _compare_outputs(b, a) if is_swapped else _compare_outputs(a, b)

    causes, notes = set(outputs.causes), []
    if _operands(ours) != _operands(theirs):
        causes.add(Difference.SHAPE)
        notes.append(shapes)
    if ours.dtypes != theirs.dtypes:
        if Difference.PRECISION not in causes:
            causes.add(Difference.DTYPE)
        notes.append(f"{ours.dtype_text} against {theirs.dtype_text}")
    elif a.spec and b.spec and ours.result != theirs.result:
        notes.append(f"the result types differ: {ours.result} against {theirs.result}")
    if (minor := causes & MINOR_CAUSES.keys()) and causes - minor:
        notes.append(f"they also differ in {' and '.join(sorted(minor))}")
        causes -= minor
    if Difference.WIRING in causes:
        causes.discard(Difference.UNKNOWN)
    listed = in_order(causes)

    if outputs.findings:
        if outputs.unsearched:
            notes.append(f"{outputs.unsearched:,} more outputs may differ, and were not searched")
        best = min(outputs.findings, key=_complexity)
        site, example = best.site, best.example
        if is_swapped:
            site = site and site.swapped()
            example = replace(example, results=example.results[::-1], sources=example.sources[::-1])
        exhibits = _exhibits(a, b, outputs.findings)
        return Diff(a, b, False, listed, "; ".join(notes) or None, outputs.affected, site, example, exhibits=exhibits)
    if causes:
        if outputs.settled:
            notes.append("the outputs that both have agree")
        only_shapes = causes == {Difference.SHAPE}
        agree = only_shapes and outputs.settled
        return Diff(a, b, False, listed, "; ".join(notes), only_shapes_differ=only_shapes, shared_agree=agree)
    if outputs.settled and a.exact and b.exact:
        return Diff(a, b, True, note=f"every value is equal, but {notes[0]}" if notes else None)
    doubts = doubts_about(a, b)
    if doubts and a.claim and b.claim and outputs.replays_agree:
        doubts.insert(0, "they agree wherever both replay")
    doubts = doubts or ["their specs differ, but no input that was tried shows it"]
    return Diff(a, b, None, note="; ".join(doubts + notes))


def _unpaired(a: Side, b: Side, why: str) -> Diff:
    return Diff(a, b, False, (Difference.SHAPE,), why, reasons={Difference.SHAPE: [why]})


def _exhibits(a: Side, b: Side, findings: list[Disagreement]) -> dict[Difference, Exhibit]:
    """The witness's output stands for all the causes that it has."""
    exhibits: dict[Difference, Exhibit] = {}
    for finding in sorted(findings, key=_complexity):
        cell = finding.example.cell
        for cause in finding.causes - exhibits.keys():
            exhibits[cause] = Exhibit((a, b), cell, a.domain.output(*a.own(cell)))
    return exhibits


def pair_up(a: Side, b: Side) -> bool:
    return _terms(a.domain) == _terms(b.domain) and on_shared_outputs(a, b) is not None


def _terms(domain: Domain) -> tuple[object, ...]:
    return domain.length, domain.leaves, domain.factors, domain.block, domain.scales


def _operands(domain: Domain) -> tuple[object, ...]:
    return domain.reduction.plainly_lettered, domain.operand_shapes


def _rank(side: Side) -> tuple[str, str]:
    """Sides that tie have the same spec, or none, and then the search treats them alike."""
    return side.spec.fingerprint if side.spec else "", repr(side.domain)


def _complexity(finding: Disagreement) -> tuple[bool, bool, int]:
    only_minor = finding.causes <= MINOR_CAUSES.keys()
    return Difference.ORDER not in finding.causes, only_minor, int(np.count_nonzero(finding.example.dot[0]))


def _compare_outputs(a: Side, b: Side) -> _Outputs:
    ours, theirs = a.grid(), b.grid()
    pairs = (ours.astype(np.int32) - NO_CLASS) * (int(theirs.max()) + 2) + theirs - NO_CLASS
    outputs, searched = _Outputs(np.zeros(pairs.shape, bool), settled=True), 0
    lacks_a_tree = False
    for first in np.unique(pairs, return_index=True)[1]:
        cell = divmod(int(first), pairs.shape[1])
        comparison = Comparison(a, b, cell)
        if comparison.is_settled:
            continue
        if searched >= _MOST_PAIRS and outputs.findings and comparison.suspects <= outputs.causes:
            outputs.unsearched += int(np.count_nonzero(pairs == pairs[cell]))
            continue
        searched += 1
        if finding := comparison.run() or by_real_scales(a, b, cell):
            outputs.findings.append(finding)
            outputs.causes |= finding.causes
            if a.class_at(cell) and b.class_at(cell):
                outputs.affected |= pairs == pairs[cell]
            else:
                outputs.affected[cell] = True
                lacks_a_tree = True
        else:
            outputs.settled = False
            outputs.replays_agree &= comparison.replays_alike or not comparison.both_replay
    if lacks_a_tree:
        outputs.affected |= _seen_to_differ(a, b)
    return outputs


def _seen_to_differ(a: Side, b: Side) -> Bools:
    """Nothing says which outputs a side with no tree computes alike, so whole results are compared."""
    seen = np.zeros(a.grid().shape, bool)
    if seen.size > 1 and (_operands(a.domain), a.domain.dtypes) == (_operands(b.domain), b.domain.dtypes):
        cells = a.domain.cells()
        for seed in range(_WHOLE_INPUTS):
            arrays = sample_operands(a.domain, seed)
            (ours, a_knows), (theirs, b_knows) = (side.results_at(arrays, cells, "a whole input") for side in (a, b))
            seen[cells] |= ~same_bits(ours, theirs) & a_knows & b_knows
    return seen
