"""Why two outputs differ whose sums lie inside a function, such as a softmax or a variance."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from fprev.analysis.compare.differences import Difference
from fprev.analysis.compare.outcome import Note, OutputDiff
from fprev.analysis.compare.output_sums import OutputSum
from fprev.analysis.compare.pairing import OutputKind, PairedSides
from fprev.analysis.compare.parting import Site, matching_nodes, order_site
from fprev.analysis.compare.witness import dense_inputs, whole_witness
from fprev.analysis.describe.inner import MOMENTS, NORMALISING
from fprev.inputs.inner import CENTRED, LEAST_CENTRED, Placing, candidate_masks, plain_arrays, plain_rows
from fprev.model.numerics.formats import Array
from fprev.model.summation.inner import InnerSum, Stage

#: The scales of attention's scores are measured only about this well.
_SCALES_DIFFER = 0.05


def compare_inner(pairing: PairedSides, a: OutputSum, b: OutputSum, kind: OutputKind) -> OutputDiff:
    """Compares one kind of output. No dot can reach such a sum, so all inputs are whole."""
    ours, theirs = a.side.inner, b.side.inner
    assert ours and theirs and a.output_class and b.output_class
    trees = a.output_class.tree, b.output_class.tree
    site = order_site(*trees, matching_nodes(*trees))
    reasons = list(other_traits(ours, theirs))
    aimed: Iterator[Sequence[Array]] = iter(())
    if ours.stage is not Stage.SCORES:
        placing = Placing(a.side.domain, a.cells[0], ours.function, ours.stage, None, ours.scale)
        rows = plain_rows(ours.function, len(placing.leaves), ours.scale)
        parting = []
        if len(placing.leaves) == a.side.domain.length == b.side.domain.length and ours.scale == theirs.scale:
            parting = [row for row, own, other in zip(rows, ours.samples, theirs.samples, strict=False) if own != other]
        if parting:
            reason = f"they differ on {len(parting)} of {len(rows)} inputs whose sum no order can change"
            reasons.append(Note(reason, Difference.FUNCTION))
        aimed = chain(_masked(placing, ours, a, site), (plain_arrays(placing, row) for row in parting))
    causes = {each.explains for each in reasons if each.explains}
    if site:
        causes.add(Difference.ORDER)
    example = whole_witness(pairing, chain(aimed, dense_inputs(pairing)), pairing.places(kind))
    return OutputDiff(causes, example, site, reasons)


def other_traits(ours: InnerSum, theirs: InnerSum) -> Iterator[Note]:
    if ours.normalising and theirs.normalising and ours.normalising != theirs.normalising:
        own, other = NORMALISING[ours.normalising], NORMALISING[theirs.normalising]
        yield Note(f"to normalise, A {own}, and B {other}", Difference.SCALING)
    if ours.moments and theirs.moments and ours.moments != theirs.moments:
        yield Note(f"A {MOMENTS[ours.moments]}, and B {MOMENTS[theirs.moments]}", Difference.METHOD)
    if scales := other_scales(ours, theirs):
        yield scales
    if ours.block != theirs.block:
        own, other = (
            f"rescales its sum after {each.block:,} terms" if each.block else "shows no such block"
            for each in (ours, theirs)
        )
        yield Note(f"A {own}, and B {other}", Difference.METHOD)


def other_scales(ours: InnerSum, theirs: InnerSum) -> Note | None:
    if abs(ours.scale - theirs.scale) <= _SCALES_DIFFER * abs(theirs.scale):
        return None
    return Note(f"the scores are multiplied by {ours.scale:.3g} and by {theirs.scale:.3g}", Difference.SCALING)


def _masked(placing: Placing, inner: InnerSum, own: OutputSum, site: Site | None) -> Iterator[Sequence[Array]]:
    """Yields inputs that show the order in which a site's three leaves meet."""
    if site is None or (inner.function in CENTRED and len(placing.leaves) < LEAST_CENTRED):
        return
    leaves = site.leaves if own.chosen is None else own.chosen[list(site.leaves)]
    for masks in candidate_masks(placing.domain, inner.function, inner.stage, inner.scale):
        yield from (placing.masked(masks, tuple(np.roll(leaves, turn).tolist())) for turn in range(3))
