"""`fprev.record`: one run, kept for a comparison elsewhere or later."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import prod
from typing import cast

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array, dtype_named
from fprev.model.runs.privacy import redacted, redacted_returned
from fprev.model.runs.profile import Profile
from fprev.model.runs.recording import Recording
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Conduct, Kind, Trace
from fprev.probe.calling.caller import Progress
from fprev.studies.runs.explaining import RunLike, as_side
from fprev.studies.runs.live import LiveSide
from fprev.studies.runs.run import Run
from fprev.studies.runs.sides import Sides
from fprev.studies.runs.sketches import sketch_of
from fprev.studies.runs.weights import weight_digests


def record(run: RunLike, *, megabytes: float = 0, specs: bool = True, progress: Progress | None = None) -> Recording:
    """Keeps a hash of each call's tensors and numbers, and the specs of its distinct reductions. It keeps no weight.

    :param megabytes: of tensors to keep too: what the run returns, and then those of its calls, from the first on.
        The run's data can be recovered from those, and its calls' numbers are then kept as they are.
    :param specs: if false, no call is revealed. That is far quicker, and leaves most causes unknown.
    """
    given = as_side(run)
    if not isinstance(given, Run):
        raise FprevError("that is a recording already")
    if not isinstance(megabytes, int | float) or not megabytes >= 0:
        raise FprevError(f"megabytes is a number from 0 up, not {megabytes!r}")
    with Sides([given], progress) as sides:
        side = cast(LiveSide, sides.open(given))
        conduct, trace = side.conduct(), side.trace()
        profiles = _profiles(side, trace) if specs else {}
        keys = sorted({key for each in profiles.values() for key in each.spec_keys}, key=int)
        kept_specs = {key: sides.spec(side, key) for key in keys}
        sketch = sketch_of(side, sides.store)
        tensors = _kept(conduct, trace, sides.store, megabytes * 10**6) if megabytes else {}
    if not megabytes:
        conduct = replace(conduct, returned=redacted_returned(conduct.returned))
        trace = redacted(trace)
    return Recording(given.public_label, conduct, trace, profiles, kept_specs, tensors, sketch)


def _profiles(side: LiveSide, trace: Trace) -> dict[str, Profile]:
    profiles = {}
    for call in (each for each in trace.calls if not each.kind.is_exact and each.kind is not Kind.RANDOM):
        for result in call.results if call.kind is Kind.SUM else call.results[:1]:
            if prod(result.shape) and (profile := side.profile(call, result.name, {}, None, True)):
                profiles[f"{call.index}:{result.name}"] = profile
    return profiles


def _kept(conduct: Conduct, trace: Trace, store: Store, room: float) -> Mapping[str, Callable[[], Array]]:
    weights = weight_digests(trace)
    kept: dict[str, Callable[[], Array]] = {}
    for tensor in (*conduct.returned, *trace.tensors()):
        size = prod(tensor.shape) * dtype_named(tensor.dtype).itemsize
        if tensor.digest not in weights and tensor.digest not in kept and size <= room:
            room -= size
            kept[tensor.digest] = store.require(tensor).copy().view
    return kept
