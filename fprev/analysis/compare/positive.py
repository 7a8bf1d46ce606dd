"""Why two outputs differ whose terms cannot cancel: sums of squares or magnitudes, and sums inside other functions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from fprev.analysis.compare.changes import changes
from fprev.analysis.compare.comparison import Example
from fprev.analysis.compare.differences import Difference
from fprev.analysis.compare.lone_sides import Lone
from fprev.analysis.compare.parting import Site, matching_nodes, order_site
from fprev.analysis.compare.sides import Side
from fprev.analysis.compare.whole_inputs import WholeInputs
from fprev.analysis.describe.inner import MOMENTS, NORMALISING
from fprev.inputs.inner import CENTRED, LEAST_CENTRED, Placing, candidate_masks, plain_arrays, plain_rows
from fprev.inputs.positive import LARGE_VALUES, element_for, mapped_dots, positive_batches, small_term, term_of
from fprev.model.causes import Cause
from fprev.model.numerics.formats import Array, Bools, differ
from fprev.model.problem.domain import Domain
from fprev.model.summation.inner import InnerSum, Stage
from fprev.model.summation.record import OutputClass

_TOTALS = 256
_SCALES_DIFFER = 0.05  # they are measured roughly


@dataclass
class Finding:
    causes: set[Difference] = field(default_factory=set)
    #: Each with the cause that it explains, if any.
    notes: list[tuple[Difference | None, str]] = field(default_factory=list)
    site: Site | None = None
    example: Example | None = None
    is_settled: bool = False  #: the specs prove that every value is equal

    @staticmethod
    def of(cause: Difference, reason: str) -> "Finding":
        return Finding({cause}, [(cause, reason)])

    def add(self, cause: Difference, reason: str) -> None:
        self.causes.add(cause)
        self.notes.append((cause, reason))


def _classes(sides: Sequence[Side]) -> tuple[OutputClass, OutputClass]:
    ours, theirs = (side.class_at((0, 0)) for side in sides)
    assert ours and theirs
    return ours, theirs


def _order(sides: Sequence[Side]) -> Finding:
    ours, theirs = (each.tree for each in _classes(sides))
    site = order_site(ours, theirs, matching_nodes(ours, theirs))
    return Finding({Difference.ORDER} if site else set(), site=site)


def _turns(site: Site | None) -> Iterator[Array]:
    yield from (np.roll(site.leaves, turn) for turn in range(3)) if site else ()


def compare_mapped(lones: Sequence[Lone], sides: Sequence[Side], whole: WholeInputs, among: Bools) -> Finding:
    domain = next(each.whole.domain for each in lones if each.whole.domain.term_map)
    (ours, theirs), found = _classes(sides), _order(sides)
    if ours == theirs and ours.arithmetic:
        return Finding(is_settled=not any(side.excepted for side in sides))

    def example(rows: Iterator[Array]) -> Example | None:
        return whole.example((lones[0].inputs([row]) for row in rows), among)

    random = np.random.default_rng(0)
    batches = [rows for side, own in zip(sides, (ours, theirs), strict=True) for rows in _batches(domain, side, own)]
    found.example = example(_triple_rows(domain, len(lones[0].leaves), found.site))
    if not found.site and ours.arithmetic and theirs.arithmetic:
        found.causes |= _shown_changes(domain, sides[0], ours, theirs, batches)
    if Cause.FUNCTION in (side.cause for side in sides) or _roots(ours) != _roots(theirs):
        # Two terms have no order, and short ones have exact squares.
        rows = np.zeros((_TOTALS, len(lones[0].leaves)))
        rows[:, [0, -1]] = random.integers(16, 64, (_TOTALS, 2)) / 32
        if by_root := example(iter(rows)):
            found.add(Difference.FUNCTION, "their roots differ, on totals that no order can change")
            found.example = found.example or by_root
    found.example = (
        found.example or example(_parting_rows(domain, sides, batches)) or whole.example(whole.dense(), among)
    )
    return found if found.example or found.site else Finding()


def _roots(given: OutputClass) -> object:
    return given.arithmetic and given.arithmetic.finish.root


def _batches(domain: Domain, side: Side, own: OutputClass) -> Iterator[Array]:
    if own.arithmetic:
        live, random = np.arange(own.tree.n), np.random.default_rng(0)
        yield from (rows for rows, _ in positive_batches(domain, side.program(own), live, random))


def _triple_rows(domain: Domain, length: int, site: Site | None) -> Iterator[Array]:
    for large in LARGE_VALUES if site else ():
        small = small_term(term_of(large, domain.term_map), domain.result.precision)
        for leaves in _turns(site):
            row = np.zeros(length)
            row[leaves] = *[element_for(small, domain.term_map, domain.factor_dtypes[0])] * 2, large
            yield row


def _parting_rows(domain: Domain, sides: Sequence[Side], batches: Sequence[Array]) -> Iterator[Array]:
    classes = _classes(sides)
    for rows in batches if all(each.arithmetic for each in classes) else ():
        ours, theirs = (mapped_dots(domain, side.program(own), rows) for side, own in zip(sides, classes, strict=True))
        yield from rows[differ(ours, theirs)][:1]


def _shown_changes(
    domain: Domain, side: Side, ours: OutputClass, theirs: OutputClass, batches: Sequence[Array]
) -> set[Difference]:
    """Those that, made alone, change a result."""
    shown, before = set(), side.program(ours)
    for change in changes(side.domain, ours, theirs, np.arange(ours.tree.root + 1)):
        after = side.program(change.changed)
        if after.can_run() and any(
            differ(mapped_dots(domain, before, rows), mapped_dots(domain, after, rows)).any() for rows in batches
        ):
            shown.add(change.cause)
    return shown


def compare_inner(lones: Sequence[Lone], sides: Sequence[Side], whole: WholeInputs, among: Bools) -> Finding:
    ours, theirs = (each.whole.spec and each.whole.spec.inner for each in lones)
    assert ours and theirs
    found, domain = _order(sides), lones[0].whole.domain
    _compare_traits(ours, theirs, found)
    inputs: list[Iterator[Sequence[Array]]] = [whole.dense()]
    if ours.stage is not Stage.SCORES:
        placing = Placing(domain, np.array(lones[0].cell[:1]), ours.function, ours.stage, None)
        rows = plain_rows(ours.function, len(placing.leaves), ours.scale)
        has_sampled = len(placing.leaves) == domain.length == lones[1].whole.domain.length
        has_sampled &= ours.scale == theirs.scale
        samples = zip(rows, ours.samples, theirs.samples, strict=False) if has_sampled else ()
        if parting := [row for row, first, second in samples if first != second]:
            found.add(
                Difference.FUNCTION,
                f"they differ on {len(parting)} of {len(rows)} inputs whose sum no order can change",
            )
        inputs[:0] = [_masked(placing, ours, lones[0], found.site), (plain_arrays(placing, row) for row in parting)]
    found.example = whole.example(chain(*inputs), among)
    return found


def _compare_traits(ours: InnerSum, theirs: InnerSum, found: Finding) -> None:
    if ours.normalising and theirs.normalising and ours.normalising != theirs.normalising:
        found.add(
            Difference.SCALING,
            f"to normalise, A {NORMALISING[ours.normalising]}, and B {NORMALISING[theirs.normalising]}",
        )
    if ours.moments and theirs.moments and ours.moments != theirs.moments:
        found.add(Difference.METHOD, f"A {MOMENTS[ours.moments]}, and B {MOMENTS[theirs.moments]}")
    if abs(ours.scale / theirs.scale - 1) > _SCALES_DIFFER:
        found.add(Difference.SCALING, f"the scores are multiplied by {ours.scale:.3g} and by {theirs.scale:.3g}")
    if ours.block != theirs.block:
        a, b = (
            f"rescales its sum after {each.block:,} terms" if each.block else "shows no such block"
            for each in (ours, theirs)
        )
        found.add(Difference.METHOD, f"A {a}, and B {b}")


def _masked(placing: Placing, inner: InnerSum, lone: Lone, site: Site | None) -> Iterator[Sequence[Array]]:
    if inner.function not in CENTRED or len(placing.leaves) >= LEAST_CENTRED:
        for masks in candidate_masks(placing.domain, inner.function, inner.stage, inner.scale) if site else ():
            yield from (placing.masked(masks, tuple(lone.leaves[leaves].tolist())) for leaves in _turns(site))
