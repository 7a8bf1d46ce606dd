"""`fprev.record`: one run, kept for a comparison elsewhere or later."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array, dtype_named
from fprev.model.runs.privacy import formula_may_leak, redacted, redacted_returned, weight_digests
from fprev.model.runs.profile import Profile
from fprev.model.runs.recording import Recording
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Baseline, Call, Kind, Tensor, Trace
from fprev.probe.calling.caller import Progress
from fprev.studies.runs.explaining import RunLike, as_side
from fprev.studies.runs.kernels.profiling import Profiler, Scope
from fprev.studies.runs.run import Run
from fprev.studies.runs.sides.opening import Sides, spec_of
from fprev.studies.runs.sketches import sketch_of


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
        side = sides.live(given)
        baseline = side.baseline()
        trace = side.trace()
        profiles = _profiles(side.profiler, trace) if specs else {}
        keys = sorted({key for each in profiles.values() for key in each.spec_keys}, key=int)
        kept_specs = {key: spec_of(side, key) for key in keys}
        sketch = sketch_of(side, sides.store)
        tensors = _kept(baseline, trace, sides.store, megabytes * 10**6) if megabytes else {}
    if not megabytes:
        baseline = replace(baseline, returned=redacted_returned(baseline.returned))
        trace = redacted(trace)
    return Recording(given.public_label, baseline, trace, profiles, kept_specs, tensors, sketch)


def _profiles(profiler: Profiler, trace: Trace) -> dict[str, Profile]:
    profiles: dict[str, Profile] = {}
    for call in (each for each in trace.calls if not each.kind.is_exact and each.kind is not Kind.RANDOM):
        results = call.results if call.kind is Kind.SUM else call.results[:1]
        profiles |= {f"{call.index}:{it.name}": _profile(profiler, call, it) for it in results if it.size}
    return profiles


def _profile(profiler: Profiler, call: Call, result: Tensor) -> Profile:
    profile = profiler.profile(call, Scope(result.name))
    if formula_may_leak(call) or not (replayed := profiler.replayed(call, result.name, {}, None)):
        return profile
    return replace(profile, formula=replayed.key, outputs_of_formula=round(replayed.share * result.size))


def _kept(baseline: Baseline, trace: Trace, store: Store, room: float) -> Mapping[str, Callable[[], Array]]:
    weights = weight_digests(trace)
    kept: dict[str, Callable[[], Array]] = {}
    for tensor in (*baseline.returned, *trace.tensors()):
        size = tensor.size * dtype_named(tensor.dtype).itemsize
        if tensor.digest not in weights and tensor.digest not in kept and size <= room:
            room -= size
            kept[tensor.digest] = store.require(tensor).copy().view
    return kept
