"""How large a difference is on ordinary data. docs/comparing.md states the method."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fprev.analysis.compare.sides import Side
from fprev.analysis.compare.whole_inputs import WholeInputs
from fprev.model.errors import TargetError
from fprev.model.numerics.formats import Floats, Format, convert, same_bits
from fprev.model.numerics.rounding import storable
from fprev.model.problem.domain import Domain
from fprev.model.problem.operands import Cells, Operands, carrier_of
from fprev.model.problem.wiring import Direction
from fprev.model.replay.exact import norm

_FEWEST_RESULTS, _ENOUGH_RESULTS = 8, 4096
#: That a side replays in all, and at once.
_MOST_TERMS, _TERMS_AT_ONCE = 2**24, 2**21
#: Where whole inputs are needed: how many, and their elements in all.
_MOST_INPUTS, _MOST_ELEMENTS = 128, 2**24

_Random = np.random.Generator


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


def measure(a: Side, b: Side) -> Size | None:
    """The sides are those of a diff. None if they cannot both be given the same data at a small cost."""
    random = np.random.default_rng(0)
    if not all(side.run or side.claim for side in (a, b)):
        return None
    if a.lines and all(side.claim and side.claim.covers_all and not side.excepted for side in (a, b)):
        return _by_classes(a, b, random)
    if any(sum(map(math.prod, side.domain.operand_shapes)) > _MOST_ELEMENTS for side in (a, b)):
        return None
    try:
        return _of_grids(a, b, random) if a.lines else _of_windows(a, b, random)
    except TargetError:
        return None


def _size(a: Side, b: Side, ours: Floats, theirs: Floats, sampled_share: float = 1.0) -> Size | None:
    """The results stand for ``sampled_share`` of the outputs, and the others are known to agree."""
    is_telling = np.isfinite(ours) | np.isfinite(theirs) | ~same_bits(ours, theirs)
    ours, theirs = ours[is_telling], theirs[is_telling]
    if not len(ours):
        return None
    format = min(a.domain.result, b.domain.result, key=lambda each: each.precision)
    changed, finite = ~same_bits(ours, theirs), np.isfinite(ours) & np.isfinite(theirs)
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
    """A result that cancels keeps the errors of its larger partial sums, so none counts as smaller than is typical."""
    typical = norm(np.append(ours, theirs)) / math.sqrt(2 * len(ours))
    magnitudes = np.maximum(np.maximum(np.abs(ours), np.abs(theirs)), max(typical, 2.0**format.min_exponent))
    return np.asarray(np.abs(ours - theirs) / np.ldexp(1.0, np.frexp(magnitudes)[1] - format.precision))


def _normal(random: _Random, shape: Sequence[int], ours: Format, theirs: Format) -> Floats:
    """Values that both formats hold."""
    values = storable(random.standard_normal(shape), ours)
    return values if ours == theirs else storable(storable(values, theirs), ours)


def _scales(random: _Random, shape: Sequence[int], domain: Domain) -> Floats:
    return storable(random.uniform(0.5, 1, shape), domain.scale_format)


def _by_classes(a: Side, b: Side, random: _Random) -> Size | None:
    """On independent terms, all outputs with one pair of classes change alike, so no whole input is needed."""
    assert a.claim and b.claim
    width = len(b.claim.classes)
    numbers, counts = np.unique(a.grid().astype(np.int64) * width + b.grid(), return_counts=True)
    pairs = [divmod(int(number), width) for number in numbers]
    # Drawing only from these finds a difference that a few outputs among millions have.
    is_alike = [a.domain.dtypes == b.domain.dtypes and a.claim.classes[i] == b.claim.classes[j] for i, j in pairs]
    unlike = np.where(is_alike, 0, counts) if not all(is_alike) else counts

    wanted = min(max(_MOST_TERMS // a.domain.length, _FEWEST_RESULTS), _ENOUGH_RESULTS)
    drawn = random.choice(len(pairs), wanted, p=unlike / unlike.sum())
    results, at_once = np.empty((2, wanted)), max(1, _TERMS_AT_ONCE // a.domain.length)
    for start in range(0, wanted, at_once):
        some = drawn[start : start + at_once]
        operands, (rows, columns) = _pool(a.domain, b.domain, len(some), random)
        for pair in np.unique(some):
            places = np.flatnonzero(some == pair)
            for side, claim in enumerate((a.claim, b.claim)):
                program = claim.programs[pairs[pair][side]]
                results[side, start + places] = program.outputs(operands[side], rows[places], columns[places])
    return _size(a, b, results[0], results[1], float(unlike.sum() / counts.sum()))


def _pool(a: Domain, b: Domain, outputs: int, random: _Random) -> tuple[list[Operands], Cells]:
    """For each side, the same few rows and columns; and that many outputs of theirs."""
    columns = math.isqrt(outputs) if a.has_products else 1
    rows, span = math.ceil(outputs / columns), a.wiring.scale_spans[Direction.LEAF]
    arrays = {"x": _normal(random, (rows, a.length), a.dtypes[0], b.dtypes[0])}
    if a.has_products:
        arrays["y"] = _normal(random, (columns, a.length), a.dtypes[1], b.dtypes[1])
    if a.bias:
        arrays["bias"] = _normal(random, (rows, columns), a.dtypes[-1], b.dtypes[-1])
    if a.scale_shapes:
        arrays["x_scales"] = _scales(random, (rows, math.ceil(a.length / span)), a)
        arrays["y_scales"] = _scales(random, (columns, math.ceil(a.length / span)), a)

    def operands(domain: Domain) -> Operands:
        carried = {name: convert(values, carrier_of(domain)) for name, values in arrays.items()}
        return Operands(**carried, batches=1, scale_span=span)

    return [operands(a), operands(b)], np.divmod(np.arange(outputs), columns)


def _of_grids(a: Side, b: Side, random: _Random) -> Size | None:
    """Outputs are paired by their index, so each side takes the leading part of one input."""
    ours, theirs = a.domain, b.domain
    assert a.lines and b.lines
    if (ours.reduction.plainly_lettered, ours.bias) != (theirs.reduction.plainly_lettered, theirs.bias):
        return None

    def inputs() -> list[list[Floats]]:
        both: list[list[Floats]] = [[], []]
        for number, ((own, _, first), (other, _, second)) in enumerate(
            zip(ours.operands, theirs.operands, strict=True)
        ):
            shape = tuple(map(max, own, other))
            values = (
                _normal(random, shape, first, second) if number < len(ours.dtypes) else _scales(random, shape, ours)
            )
            both[0].append(np.asarray(values[tuple(map(slice, own))]))
            both[1].append(np.asarray(values[tuple(map(slice, other))]))
        return both

    rows, columns = np.indices((len(a.lines[0]), len(a.lines[1]))).reshape(2, -1)
    cells = [(lines[0][rows], lines[1][columns]) for lines in (a.lines, b.lines)]
    return _by_whole_inputs(a, b, cells, inputs, random)


def _of_windows(a: Side, b: Side, random: _Random) -> Size | None:
    whole = WholeInputs(a, b)
    if not whole.can_run or a.domain.scale_shapes or b.domain.scale_shapes:
        return None

    def inputs() -> list[list[Floats]]:
        return whole.for_both([random.standard_normal(shape) for shape in a.domain.operand_shapes])

    return _by_whole_inputs(a, b, whole.cells, inputs, random)


def _by_whole_inputs(
    a: Side, b: Side, cells: Sequence[Cells], inputs: Callable[[], list[list[Floats]]], random: _Random
) -> Size | None:
    outputs = len(cells[0][0])
    replayed = max((side.domain.length for side in (a, b) if not side.run), default=1)
    wanted = min(outputs, max(_MOST_TERMS // replayed, _FEWEST_RESULTS))
    elements = max(sum(map(math.prod, side.domain.operand_shapes)) for side in (a, b))
    results = []
    for _ in range(min(math.ceil(_ENOUGH_RESULTS / wanted), _MOST_INPUTS, _MOST_ELEMENTS // elements)):
        chosen = np.sort(random.choice(outputs, wanted, replace=False))
        (ours, a_knows), (theirs, b_knows) = (
            side.results_at(arrays, (rows[chosen], columns[chosen]), "normal values")
            for side, arrays, (rows, columns) in zip((a, b), inputs(), cells, strict=True)
        )
        results.append(np.array([ours, theirs])[:, a_knows & b_knows])
    ours, theirs = np.concatenate(results, axis=1)
    return _size(a, b, ours, theirs)
