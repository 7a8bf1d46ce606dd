"""Rounding or a bug? Both runs are made again in float64, where rounding all but vanishes and a bug stays.

This needs no pairing of calls. Three things can part two correct runs even there, and each is allowed for: weights that
one side has rounded, a choice such as an argmax that rounding has tipped, and values that never were in float64.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import FLOAT32
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Tensor
from fprev.studies.runs import outputs
from fprev.studies.runs.sides.live import LiveSide
from fprev.studies.runs.tensors.gaps import scale_of, typical_scale
from fprev.targets.tracing import UNSEEN_ERROR, Given, Widening

#: By how much a gap must exceed what the planted errors do. Those are themselves 8 times the real ones.
_MARGIN = 4
#: One set of errors may happen to cancel.
_SEEDS = (1, 2)
#: Over the real runs' own errors.
_LARGE = 16
#: Of those errors. After the root of a sum that cancels, float64's is smaller than float32's by little more than this.
_OF_A_ROOT = 2.0**-13
#: Of an output in float64 that was made out of sight. A Python number may have been computed wide.
_UNSEEN_IN_FLOAT64 = 2.0**-26


def widenings(ours: frozenset[Given], theirs: frozenset[Given]) -> tuple[Widening, Widening]:
    """Returns how to widen each side. Where one's given is the other's, rounded, both get the rounded one."""
    shared = ours & theirs
    twins = [(wide, narrow) for wide in ours for narrow in _roundings(wide, theirs - shared)]
    twins += [(wide, narrow) for wide in theirs for narrow in _roundings(wide, ours - shared)]
    known = shared.union(*twins)
    rounded = {wide.digest: narrow.rounded_to for wide, narrow in twins}
    tallies = {each.tally for each in ours} & {each.tally for each in theirs}
    exact = frozenset(each.digest for each in (*known, *(it for it in ours | theirs if it.tally in tallies)))

    def widening(own: frozenset[Given], others: frozenset[Given]) -> Widening:
        # One sample is no twin of its batch. But if all that is left on one side is narrower, it counts as rounded.
        dtypes = {each.dtype for each in others - known}
        narrower = dtypes.pop() if len(dtypes) == 1 else ""
        left = {each.digest: narrower for each in own - known if narrower in each.samples and narrower != each.dtype}
        twinned = {each.digest: rounded[each.digest] for each in own if each.digest in rounded}
        return Widening(left | twinned, exact=exact)

    return widening(ours, theirs), widening(theirs, ours)


def _roundings(wide: Given, others: frozenset[Given]) -> list[Given]:
    narrower = [each for each in others if each.rounded_to not in (wide.dtype, wide.rounded_to)]
    return [each for each in narrower if each.samples[each.rounded_to] == wide.samples.get(each.rounded_to)]


def shares_weights(ours: frozenset[Given], theirs: frozenset[Given]) -> bool:
    """Whether one run, at least, reads no weight that the other lacks."""
    return not any(each.is_weight for each in ours - theirs) or not any(each.is_weight for each in theirs - ours)


@dataclass(frozen=True)
class WideRuns:
    """What the outputs of the widened runs show."""

    agree: bool
    #: They are further apart than the rounding that is left in them can explain.
    are_far: bool = False
    #: They are further apart than the real runs are from them, several times over.
    are_large: bool = False
    #: Some choice was close enough for rounding to tip it.
    has_close_choice: bool = False
    #: Otherwise all this is said of the elements that both have.
    have_one_shape: bool = True


def compare_widened(pair: Sequence[LiveSide], ways: Sequence[Widening], store: Store) -> WideRuns:
    # First each run makes its own choices, since the other may have been given those.
    ours, theirs = (side.watched(way) for side, way in zip(pair, ways, strict=True))
    agree = _agree(ours.returned, theirs.returned, store)
    if agree and outputs.have_one_shape(ours.returned, theirs.returned):
        return WideRuns(agree=True)
    deciding = [replace(way, decides=True) for way in ways]
    try:
        wide = [side.watched(way).returned for side, way in zip(pair, deciding, strict=True)]
    except FprevError:  # a run checks its own values
        return WideRuns(agree, have_one_shape=False)
    have_one_shape = outputs.have_one_shape(*wide)
    if _agree(wide[0], wide[1], store):
        return WideRuns(agree=True, have_one_shape=have_one_shape)
    if agree:
        return WideRuns(agree=True, have_one_shape=False)
    floors = [noise_floors(*each, store) for each in zip(pair, deciding, wide, strict=True)]
    errors = {
        a.name: max(outputs.rounding_error(each, store) for each in (a, b))
        for a, b in outputs.shared_parts(ours.returned, theirs.returned)
        if a.is_float and b.is_float
    }
    are_far = are_large = False
    for a, b in outputs.shared_parts(*wide):
        distance = outputs.wide_distance(a, b, store)
        error = errors.get(a.name, 0)
        if distance > max(_below_float32(a, b, store), error * _OF_A_ROOT):
            are_far |= distance > _MARGIN * max(floors[0][a.name], floors[1][b.name])
            are_large |= bool(a.wide and b.wide) and distance > _LARGE * error
    return WideRuns(False, are_far, are_large, ours.has_close_choice or theirs.has_close_choice, have_one_shape)


def _below_float32(a: Tensor, b: Tensor, store: Store) -> float:
    # A constant that is written to 8 digits is as good as any in float32.
    is_narrow = a.is_float and "float64" not in (a.dtype, b.dtype)
    return typical_scale(store.require(a.unrounded)) * 2.0**-FLOAT32.precision if is_narrow else 0


def _agree(ours: Sequence[Tensor], theirs: Sequence[Tensor], store: Store) -> bool:
    return all(outputs.agree_in_float64(a, b, store) for a, b in outputs.shared_parts(ours, theirs))


def noise_floors(side: LiveSide, way: Widening, calm: Sequence[Tensor], store: Store) -> dict[str, float]:
    """Returns how far the rounding that is left in a widened run may have moved each of its outputs."""
    floors = {each.name: _unseen_rounding(each, store) for each in calm}
    for seed in _SEEDS:
        try:
            noisy = side.watched(replace(way, decides=True, noise=seed)).returned
        except FprevError:  # the run checks its own values, and the errors are too large for it
            return dict.fromkeys(floors, math.inf)
        for a, b in outputs.shared_parts(calm, noisy):
            floors[a.name] = max(floors[a.name], outputs.wide_distance(a, b, store))
    return floors


def _unseen_rounding(output: Tensor, store: Store) -> float:
    # An output that no call made, as one of a compiled region, has no wide values.
    if output.wide or not output.is_float:
        return 0
    return scale_of(store.require(output)) * (_UNSEEN_IN_FLOAT64 if output.dtype == "float64" else UNSEEN_ERROR)
