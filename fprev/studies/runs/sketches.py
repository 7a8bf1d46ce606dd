"""Whether two runs agree in float64, where one is only a recording. That holds no values, so it holds a sketch."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from fprev.model.runs.privacy import hidden
from fprev.model.runs.recording import Sketch
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Tensor
from fprev.studies.runs.kernels.samples import fixed_values
from fprev.studies.runs.outputs import have_one_shape, rounding_error
from fprev.studies.runs.rounding import WideRuns, noise_floors
from fprev.studies.runs.sides.live import LiveSide
from fprev.studies.runs.sides.opening import RecordedSide, RunSide
from fprev.studies.runs.tensors.gaps import as_wide, precision_of, scale_of, typical_scale, usual_rounding
from fprev.targets.tracing import HUGE, Widening

#: Of a projection's logarithm. Two that are within half of this share a cell, in one grid or the other.
_CELL = 2.0**-24
_GRIDS = (0.25, 0.75)
_PROJECTIONS = 2
#: Of a typical value: the most rounding that may be left in a run whose sketch is to show a bug.
_QUIET = 2.0**-30


def sketch_of(side: LiveSide, store: Store) -> Sketch | None:
    """Returns None if the run returns real numbers that it did not compute in sight, or none at all."""
    givens = side.first_run().givens
    way = Widening(exact=frozenset(each.digest for each in givens))
    as_it_is = side.watched(way)
    returned = side.watched(replace(way, decides=True)).returned
    real = [each for each in returned if each.is_float and each.size]
    computed = [each for each in as_it_is.returned if each.is_float and each.wide and each.size]
    if not computed or not all(each.wide or each.dtype == "float64" for each in real):
        return None
    dtypes = {each.dtype for each in givens} | {each.dtype for each in computed}
    usual = usual_rounding(min(map(precision_of, dtypes)))
    floors = noise_floors(side, way, real, store)
    is_quiet = all(floors[it.name] <= typical_scale(store.require(it.unrounded)) * _QUIET for it in real)
    return Sketch(
        cells={hidden(each.name): _cells(each, store) for each in returned},
        givens=hidden(" ".join(sorted(each.digest for each in givens))),
        is_accurate=all(rounding_error(it, store) <= scale_of(store.require(it)) * usual for it in computed),
        is_decisive=is_quiet and not as_it_is.has_close_choice,
    )


def _cells(output: Tensor, store: Store) -> tuple[str, ...]:
    """Returns each projection's cell in each grid, for the ordinary values and then for the outliers."""
    if not (output.is_float and output.size):
        return (hidden(f"{output.shape} {output.digest}"),) * (_PROJECTIONS * len(_GRIDS))
    values = np.ascontiguousarray(as_wide(store.require(output.unrounded))).ravel().view(np.float64)
    values = np.nan_to_num(values, nan=HUGE).clip(-HUGE, HUGE)  # each dtype masks with a least number of its own
    is_outlier = np.abs(values) > typical_scale(values)
    cells = []
    parts = np.where(is_outlier, 0, values), np.where(is_outlier, values, 0)
    for part, number in product(parts, range(_PROJECTIONS)):
        projection = float(part @ fixed_values(number, 0, part.shape, "float64"))
        place = math.log2(abs(projection)) / _CELL if projection else 0
        cells += [hidden(f"{output.shape} {np.sign(projection)} {math.floor(place + shift)}") for shift in _GRIDS]
    return tuple(cells)


def compared(pair: Sequence[RunSide], store: Store) -> WideRuns | None:
    """Returns None if the sketches cannot tell."""
    if any(isinstance(each, RecordedSide) and not each.recording.sketch for each in pair):
        return None
    if not have_one_shape(*(each.baseline().returned for each in pair)):  # a sketch is of a whole output
        return None
    ours, theirs = (it.recording.sketch if isinstance(it, RecordedSide) else sketch_of(it, store) for it in pair)
    if not (ours and theirs) or ours.cells.keys() != theirs.cells.keys():
        return None
    verdicts = []  # for each part of each output, whether each projection agrees
    for name, cells in ours.cells.items():
        if len(cells) != len(theirs.cells[name]) or len(cells) % (_PROJECTIONS * len(_GRIDS)):
            return None
        verdicts += (np.array(cells) == theirs.cells[name]).reshape(-1, _PROJECTIONS, len(_GRIDS)).any(2).tolist()
    if all(map(all, verdicts)):
        return WideRuns(agree=True) if ours.is_accurate and theirs.is_accurate else None
    is_decisive = ours.is_decisive and theirs.is_decisive and ours.givens == theirs.givens
    return WideRuns(agree=False, are_far=True) if is_decisive and not all(map(any, verdicts)) else None
