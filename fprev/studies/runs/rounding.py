"""Rounding or a bug? Both runs are made again in float64, where rounding all but vanishes and a bug stays.

This needs no pairing of calls. Three things can part two correct runs even there, and each is allowed for: weights that
one side has rounded, a choice such as an argmax that rounding has tipped, and values that never were in float64.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fprev.model.errors import TargetError
from fprev.model.numerics.formats import dtype_named
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Given, Tensor
from fprev.studies.runs import outputs
from fprev.studies.runs.gaps import precision_of, scale_of
from fprev.studies.runs.live import LiveSide
from fprev.targets.tracing import Widening

#: By how much a gap must exceed what the planted errors do. Those are themselves 8 times the real ones.
_MARGIN = 4
_SEEDS = (1, 2)


def widenings(ours: frozenset[Given], theirs: frozenset[Given]) -> tuple[Widening, Widening]:
    """Where one side's given is the other's, rounded, both get the rounded one."""
    shared = ours & theirs
    twins = [(wide, narrow) for wide in ours - shared for narrow in _roundings(wide, theirs - shared)]
    twins += [(wide, narrow) for wide in theirs - shared for narrow in _roundings(wide, ours - shared)]
    known = shared.union(*twins)
    rounded = {wide.digest: narrow.dtype for wide, narrow in twins}
    exact = frozenset(each.digest for each in known)

    def widening(own: frozenset[Given], others: frozenset[Given]) -> Widening:
        # One sample is no twin of its batch. But if all that is left on one side is narrower, it counts as rounded.
        dtypes = {each.dtype for each in others - known}
        narrower = dtypes.pop() if len(dtypes) == 1 else ""
        left = {each.digest: narrower for each in own - known if narrower in each.samples and narrower != each.dtype}
        return Widening(
            left | {each.digest: rounded[each.digest] for each in own if each.digest in rounded}, exact=exact
        )

    return widening(ours, theirs), widening(theirs, ours)


def _roundings(wide: Given, others: frozenset[Given]) -> list[Given]:
    narrower = (each for each in others if each.dtype != wide.dtype and each.dtype in wide.samples)
    return [each for each in narrower if each.samples[each.dtype] == wide.samples[each.dtype]]


def shares_weights(ours: frozenset[Given], theirs: frozenset[Given]) -> bool:
    """Whether one run, at least, reads no weight that the other lacks."""
    return not any(each.is_weight for each in ours - theirs) or not any(each.is_weight for each in theirs - ours)


@dataclass(frozen=True)
class WideRuns:
    """What the outputs of the widened runs show."""

    agree: bool
    #: They are further apart than the rounding that is left in them can explain.
    are_far: bool = False
    #: Some choice was close enough for rounding to tip it.
    has_close_choice: bool = False
    #: Otherwise all this is said of the elements that both have.
    have_one_shape: bool = True


def compare_widened(pair: Sequence[LiveSide], ways: Sequence[Widening], store: Store) -> WideRuns:
    # First each run makes its own choices, since the other may have been given those.
    ours, theirs = (side.widened(way) for side, way in zip(pair, ways, strict=True))
    agree = _agree(ours.returned, theirs.returned, store)
    if agree and outputs.have_one_shape(ours.returned, theirs.returned):
        return WideRuns(agree=True)
    deciding = [replace(way, decides=True) for way in ways]
    wide = [side.widened(way).returned for side, way in zip(pair, deciding, strict=True)]
    have_one_shape = outputs.have_one_shape(*wide)
    if _agree(wide[0], wide[1], store):
        return WideRuns(agree=True, have_one_shape=have_one_shape)
    if agree:
        return WideRuns(agree=True, have_one_shape=False)
    floors = [noise_floors(*each, store) for each in zip(pair, deciding, wide, strict=True)]
    are_far = any(
        outputs.wide_distance(a, b, store) > _MARGIN * max(floors[0][a.name], floors[1][b.name])
        for a, b in outputs.shared_parts(*wide)
    )
    # Then float64's own rounding is all that was planted, and results that cancel may be no larger than that.
    givens = [side.preview().givens for side in pair]
    is_all_float64 = givens[0] == givens[1] and {each.dtype for each in givens[0]} == {"float64"}
    agree = is_all_float64 and not are_far and all(each.wide for each in (*wide[0], *wide[1]))
    return WideRuns(agree, are_far, ours.has_close_choice or theirs.has_close_choice, have_one_shape)


def _agree(ours: Sequence[Tensor], theirs: Sequence[Tensor], store: Store) -> bool:
    return all(outputs.agree_in_float64(a, b, store) for a, b in outputs.shared_parts(ours, theirs))


def noise_floors(side: LiveSide, way: Widening, calm: Sequence[Tensor], store: Store) -> dict[str, float]:
    """For each output of a widened run: how far the rounding that is left in that run may have moved it."""
    floors = {each.name: _unseen_rounding(each, store) for each in calm}
    for seed in _SEEDS:
        try:
            noisy = side.widened(replace(way, decides=True, noise=seed)).returned
        except TargetError:  # the run checks its own values, and the errors are too large for it
            return dict.fromkeys(floors, math.inf)
        for a, b in outputs.shared_parts(calm, noisy):
            floors[a.name] = max(floors[a.name], outputs.wide_distance(a, b, store))
    return floors


def _unseen_rounding(output: Tensor, store: Store) -> float:
    """An output that no call made, as one of a compiled region, has no wide values."""
    if output.wide or not output.is_float:
        return 0
    precision = precision_of(dtype_named(output.dtype))
    assert precision
    return float(scale_of(store.require(output)) * 2.0 ** (-precision / 2))
