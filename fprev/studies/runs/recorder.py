"""`fprev.record`: a run, kept so that it can be compared or reproduced elsewhere or later."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import islice, product
from typing import Any

from fprev.model.errors import FprevError, require_within
from fprev.model.numerics.formats import Array, dtype_named
from fprev.model.runs.privacy import redacted, redacted_returned, weight_digests
from fprev.model.runs.recording import Recording
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Baseline, Trace
from fprev.probe.calling.caller import Progress
from fprev.studies.runs.explaining import RunLike, as_side
from fprev.studies.runs.run import Run
from fprev.studies.runs.sides.opening import Sides, spec_of
from fprev.studies.runs.sketches import sketch_of

#: Each takes seconds, so more would take many hours.
_MOST_RUNS = 4096


def record(
    run: RunLike,
    *,
    vary: Mapping[str, Iterable[Any]] | None = None,
    megabytes: float = 0,
    specs: bool = True,
    progress: Progress | None = None,
) -> Recording:
    """Keeps a hash of each call's tensors and numbers, and a spec of each distinct call. It keeps no weight.

    :param vary: keywords of the function, each with its values. The specs cover every combination, and the hashes are
        those of the first.
    :param megabytes: of tensors to keep too: what the run returns, and then those of its calls, from the first on.
        The run's data can be recovered from those, and its calls' numbers are then kept as they are.
    :param specs: if false, no call is revealed. That is far quicker, but leaves most causes unknown, and the run
        cannot be reproduced.
    """
    given = as_side(run)
    if not isinstance(given, Run):
        raise FprevError("that is a recording already")
    if not isinstance(megabytes, int | float) or not megabytes >= 0:
        raise FprevError(f"megabytes is a number from 0 up, not {megabytes!r}")
    combinations = _combinations({} if vary is None else vary)
    if len(combinations) > 1 and not specs:
        raise FprevError("a range is recorded for its specs, so they cannot be left out")
    runs = [replace(given, arguments={**given.arguments, **each}) for each in combinations]
    with Sides([given], progress) as sides:
        side, *others = map(sides.live, runs)  # so a value that the function cannot take is refused at once
        baseline = side.baseline()
        trace = side.learn(baseline, True) if specs else side.trace()
        profiles = side.profiles(trace) if specs else {}
        keys = sorted({key for each in profiles.values() for key in each.spec_keys}, key=int)
        kept_specs = {key: spec_of(side, key) for key in keys}
        sketch = sketch_of(side, sides.store)
        tensors = _kept(baseline, trace, sides.store, megabytes * 10**6) if megabytes else {}
        for other in others:
            other.learn(other.baseline(), False)
        kernels = side.learner.kernels() if specs else None
    if not megabytes:
        baseline = replace(baseline, returned=redacted_returned(baseline.returned))
        trace = redacted(trace)
    varied = {name: value for name, value in combinations[0].items() if isinstance(value, int)}
    label = runs[0].public_label
    return Recording(label, baseline, trace, profiles, kept_specs, tensors, sketch, kernels=kernels, varied=varied)


def _combinations(vary: Mapping[str, Iterable[Any]]) -> list[dict[str, Any]]:
    example = 'as in vary={"tokens": range(1, 65)}'
    if not isinstance(vary, Mapping) or not all(isinstance(name, str) for name in vary):
        raise FprevError(f"vary takes keywords and their values, {example}")
    lists = []
    for name, values in vary.items():
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise FprevError(f"vary needs several values for {name}, {example}")
        lists.append(list(islice(values, _MOST_RUNS + 1)))
        if not lists[-1]:
            raise FprevError(f"vary has no values for {name}")
    require_within("runs or more", math.prod(map(len, lists)), _MOST_RUNS)
    return [dict(zip(vary, each, strict=True)) for each in product(*lists)]


def _kept(baseline: Baseline, trace: Trace, store: Store, room: float) -> Mapping[str, Callable[[], Array]]:
    weights = weight_digests(trace)
    kept: dict[str, Callable[[], Array]] = {}
    for tensor in (*baseline.returned, *trace.tensors()):
        size = tensor.size * dtype_named(tensor.dtype).itemsize
        if tensor.digest not in weights and tensor.digest not in kept and size <= room:
            room -= size
            kept[tensor.digest] = store.require(tensor).copy().view
    return kept
