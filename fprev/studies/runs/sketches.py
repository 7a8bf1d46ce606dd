"""Whether two runs agree in float64, where one is only a recording. That holds no values, so it holds a sketch."""

import math
from collections.abc import Sequence

import numpy as np

from fprev.model.numerics.formats import FLOAT64, Array, dtype_named
from fprev.model.runs.privacy import hidden
from fprev.model.runs.recording import Sketch
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Tensor
from fprev.model.summation.evidence import sample_values
from fprev.studies.runs.gaps import as_wide, distances, precision_of, scale_of, usual_rounding
from fprev.studies.runs.live import LiveSide
from fprev.studies.runs.rounding import WideRuns, noise_floors
from fprev.studies.runs.sides import RecordedSide, Side
from fprev.targets.tracing import Widening

_PROJECTIONS = 2
_PERIOD = 65_521
#: Of a projection's logarithm. Two that are within half of this share a cell, in one grid or the other.
_CELL = 2.0**-24
#: Of the largest value: the most rounding that may be left in a run whose sketch is to show a bug.
_QUIET = 2.0**-30


def sketch_of(side: LiveSide, store: Store) -> Sketch | None:
    """None if the run returns real numbers that it did not compute in sight, or none at all."""
    givens = side.preview().givens
    way = Widening(exact=frozenset(each.digest for each in givens))
    outcome = side.widened(way)
    real = [each for each in outcome.returned if each.is_float and 0 not in each.shape]
    if not real or not all(each.wide for each in real):
        return None
    dtypes = {each.dtype for each in givens} | {each.dtype for each in real}
    precisions = [precision_of(dtype_named(each)) or 0 for each in dtypes]
    floors = noise_floors(side, way, real, store)
    scales = {each.name: scale_of(store.require(each.unrounded)) for each in real}
    errors = {each.name: distances(store.require(each), store.require(each.unrounded)).max() for each in real}
    return Sketch(
        cells={hidden(each.name): _cells(each, store) for each in outcome.returned},
        givens=hidden(" ".join(sorted(each.digest for each in givens))),
        is_accurate=all(errors[name] <= scale * usual_rounding(min(precisions)) for name, scale in scales.items()),
        is_decisive=not outcome.has_close_choice and all(floors[it] <= scale * _QUIET for it, scale in scales.items()),
    )


def _cells(output: Tensor, store: Store) -> tuple[str, ...]:
    """For each projection, its cell in each of two grids."""
    if not output.is_float:
        return (hidden(f"{output.shape} {output.digest}"),) * (2 * _PROJECTIONS)
    values = as_wide(store.require(output.unrounded)).ravel().view(np.float64)
    cells = []
    for number in range(_PROJECTIONS):
        projection = _projection(values, number)
        place = math.log2(abs(projection)) / _CELL if projection else 0
        cells += [hidden(f"{output.shape} {np.sign(projection)} {math.floor(place + shift)}") for shift in (0.25, 0.75)]
    return tuple(cells)


def _projection(values: Array, number: int) -> float:
    weights = np.resize(sample_values(number, 0, np.arange(min(_PERIOD, len(values))), FLOAT64), len(values))
    # A mask must not drown the other values, and its own value makes no difference.
    is_ordinary = np.abs(values) < 1e30
    return float(np.where(is_ordinary, values, 1) @ weights)


def compared(pair: Sequence[Side], store: Store) -> WideRuns | None:
    """None if the sketches cannot tell."""
    if any(isinstance(each, RecordedSide) and not each.recording.sketch for each in pair):
        return None
    ours, theirs = (it.recording.sketch if isinstance(it, RecordedSide) else sketch_of(it, store) for it in pair)
    if not (ours and theirs) or ours.cells.keys() != theirs.cells.keys():
        return None
    verdicts = []  # for each output, whether each projection agrees
    for name, cells in ours.cells.items():
        are_equal = [x == y for x, y in zip(cells, theirs.cells[name], strict=False)]
        verdicts.append([any(are_equal[start : start + 2]) for start in range(0, len(are_equal), 2)])
    if all(map(all, verdicts)):
        return WideRuns(agree=True) if ours.is_accurate and theirs.is_accurate else None
    is_decisive = ours.is_decisive and theirs.is_decisive and ours.givens == theirs.givens
    return WideRuns(agree=False, are_far=True) if is_decisive and not all(map(any, verdicts)) else None
