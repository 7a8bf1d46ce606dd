"""How large a difference is on ordinary data. README.md beside it states the method."""

import math
from dataclasses import dataclass

import numpy as np

from fprev.analysis.compare.pairing import PairedSides, held_by_both
from fprev.model.errors import TargetError
from fprev.model.numerics.formats import Floats, Format, convert, same_bits
from fprev.model.numerics.rounding import storable
from fprev.model.problem.domain import Domain
from fprev.model.problem.operands import Cells, Operands, carrier_of
from fprev.model.problem.wiring import Direction
from fprev.model.replay.exact import norm

_ENOUGH_RESULTS = 4096  # to give a share to within about 1%
_FEWEST_RESULTS = 8  # however long the sums are
_MOST_TERMS = 2**24  # that a side replays in all, which takes a fraction of a second
_TERMS_AT_ONCE = 2**21  # which bounds the memory
#: Where whole inputs are needed, each may be a call of both targets: how many, and their elements in all.
_MOST_INPUTS, _MOST_ELEMENTS = 128, 2**24


@dataclass(frozen=True)
class Size:
    #: Of the outputs that both sides have, those whose bits change; estimated from ``changed`` of ``compared`` results.
    share: float
    changed: int
    compared: int
    #: Of the changes between two finite results, if there are any.
    median_ulps: float | None
    most_ulps: float | None
    format: Format  #: whose ulps they are
    not_finite: int  #: changes to or from an infinity or NaN


def measure(pairing: PairedSides) -> Size | None:
    """Returns None if the sides cannot both be given the same data at a small cost."""
    random = np.random.default_rng(0)
    sides = pairing.a, pairing.b
    is_exact = all(side.claim and side.claim.covers_all and not side.excepted for side in sides)
    if pairing.is_by_index and is_exact and not (pairing.a.term_maps or pairing.a.domain.wiring.has_gaps):
        return _by_kinds(pairing, random)
    try:
        return _by_whole_inputs(pairing, random)
    except TargetError:
        return None


def _size(pairing: PairedSides, ours: Floats, theirs: Floats, sampled_share: float = 1.0) -> Size | None:
    """Returns the size from results that stand for ``sampled_share`` of the outputs. The others are known to agree."""
    is_telling = np.isfinite(ours) | np.isfinite(theirs) | ~same_bits(ours, theirs)
    ours, theirs = ours[is_telling], theirs[is_telling]
    if not len(ours):
        return None
    format = min(pairing.a.domain.result, pairing.b.domain.result, key=lambda each: each.precision)
    changed = ~same_bits(ours, theirs)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    ulps = ulps_apart(ours[finite], theirs[finite], format)[changed[finite]] if finite.any() else np.zeros(0)
    return Size(
        share=sampled_share * float(changed.mean()),
        changed=int(changed.sum()),
        compared=len(ours),
        median_ulps=float(np.median(ulps)) if len(ulps) else None,
        most_ulps=float(ulps.max()) if len(ulps) else None,
        format=format,
        not_finite=int(np.sum(changed & ~finite)),
    )


def ulps_apart(ours: Floats, theirs: Floats, format: Format) -> Floats:
    """Returns the distances, in ulps of a result that is no smaller than is typical.

    One that cancels keeps the errors of its larger partial sums.
    """
    typical = norm(np.append(ours, theirs)) / math.sqrt(2 * len(ours))
    magnitudes = np.maximum(np.maximum(np.abs(ours), np.abs(theirs)), max(typical, 2.0**format.min_exponent))
    return np.asarray(np.abs(ours - theirs) / np.ldexp(1.0, np.frexp(magnitudes)[1] - format.precision))


def _by_kinds(pairing: PairedSides, random: np.random.Generator) -> Size | None:
    """Measures with no whole input, since on independent terms all outputs of one kind change alike."""
    ours, theirs = pairing.a.domain.plain, pairing.b.domain.plain
    pairs = [pairing.sums_at(kind.first) for kind in pairing.kinds]
    counts = np.array([kind.size for kind in pairing.kinds])
    # Drawing only from the others finds a difference that a few outputs among millions have.
    is_alike = [ours.dtypes == theirs.dtypes and a.whole_class == b.whole_class for a, b in pairs]
    unlike = counts if all(is_alike) else np.where(is_alike, 0, counts)

    wanted = min(max(_MOST_TERMS // ours.length, _FEWEST_RESULTS), _ENOUGH_RESULTS)
    drawn = random.choice(len(pairs), wanted, p=unlike / unlike.sum())
    results = np.empty((2, wanted))
    at_once = max(1, _TERMS_AT_ONCE // ours.length)
    for start in range(0, wanted, at_once):
        some = drawn[start : start + at_once]
        operands, (rows, columns) = _pool(ours, theirs, len(some), random)
        for kind in np.unique(some):
            places = np.flatnonzero(some == kind)
            for side, output in enumerate(pairs[kind]):
                assert output.program
                results[side, start + places] = output.program.outputs(operands[side], rows[places], columns[places])
    return _size(pairing, results[0], results[1], float(unlike.sum() / counts.sum()))


def _pool(a: Domain, b: Domain, outputs: int, random: np.random.Generator) -> tuple[list[Operands], Cells]:
    """Returns for each side the same few rows and columns; and that many outputs of theirs."""
    columns = math.isqrt(outputs) if a.has_products else 1
    rows = math.ceil(outputs / columns)
    span = a.wiring.scale_spans[Direction.LEAF]

    def normal(operand: int, *shape: int) -> Floats:
        return held_by_both(random.standard_normal(shape), a.dtypes[operand], b.dtypes[operand])

    arrays = {"x": normal(0, rows, a.length)}
    if a.has_products:
        arrays["y"] = normal(1, columns, a.length)
    if a.bias:
        arrays["bias"] = normal(-1, rows, columns)
    if a.scale_shapes:
        for name, lines in (("x_scales", rows), ("y_scales", columns)):
            arrays[name] = storable(random.uniform(0.5, 1, (lines, math.ceil(a.length / span))), a.scale_format)

    def operands(domain: Domain) -> Operands:
        carried = {name: convert(values, carrier_of(domain)) for name, values in arrays.items()}
        return Operands(**carried, batches=1, scale_span=span)

    return [operands(a), operands(b)], np.divmod(np.arange(outputs), columns)


def _by_whole_inputs(pairing: PairedSides, random: np.random.Generator) -> Size | None:
    sides = pairing.a, pairing.b
    elements = max(sum(map(math.prod, side.domain.operand_shapes)) for side in sides)
    if elements > _MOST_ELEMENTS or not pairing.can_run:
        return None
    # A formula gives all its outputs at once.
    replayed = max((side.domain.length for side in sides if not (side.run or side.formula)), default=1)
    wanted = min(len(pairing), max(_MOST_TERMS // replayed, _FEWEST_RESULTS))
    results = []
    for _ in range(min(math.ceil(_ENOUGH_RESULTS / wanted), _MOST_INPUTS, _MOST_ELEMENTS // elements)):
        places = np.sort(random.choice(len(pairing), wanted, replace=False))
        ours, theirs, is_known = pairing.results(pairing.normal(random), places, "normal values")
        results.append(np.array([ours, theirs])[:, is_known])
    ours, theirs = np.concatenate(results, axis=1)
    return _size(pairing, ours, theirs)
