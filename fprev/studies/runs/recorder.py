"""`fprev.record`: one run, kept for a comparison elsewhere or later."""

from collections.abc import Callable, Iterable
from math import prod
from typing import cast

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array, dtype_named
from fprev.model.runs.recording import Recording
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Kind, Tensor
from fprev.probe.calling.caller import Progress
from fprev.studies.runs.explaining import Given, as_side
from fprev.studies.runs.live import LiveSide, Run
from fprev.studies.runs.sides import Sides

DEFAULT_MEGABYTES = 100


def record(
    run: Given, *, megabytes: float = DEFAULT_MEGABYTES, specs: bool = True, progress: Progress | None = None
) -> Recording:
    """Keeps a hash of each call's tensors, and the specs of its distinct reductions. Weights go in as hashes only.

    The recording holds the run's inputs and activations, from which its data can be recovered.

    :param megabytes: of tensors to keep: what the run returns, and then those of its calls, from the first on.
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
        profiles = {}
        for call in (each for each in trace.calls if specs and each.kind not in (Kind.MOVE, Kind.RANDOM)):
            for result in call.results if call.kind is Kind.SUM else call.results[:1]:
                if prod(result.shape) and (profile := side.profile(call, result.name, {}, None, True)):
                    profiles[f"{call.index}:{result.name}"] = profile
        keys = sorted({key for each in profiles.values() for key in each.spec_keys}, key=int)
        tensors = _kept([*conduct.returned, *trace.tensors()], sides.store, megabytes * 10**6)
        return Recording(given.label, conduct, trace, profiles, {key: sides.spec(side, key) for key in keys}, tensors)


def _kept(tensors: Iterable[Tensor], store: Store, room: float) -> dict[str, Callable[[], Array]]:
    """A weight's hash may also be that of a tensor which is none, such as a copy that a call has made."""
    tensors = list(tensors)
    weights = {each.digest for each in tensors if each.is_weight and each.is_float}
    kept: dict[str, Callable[[], Array]] = {}
    for tensor in tensors:
        size = prod(tensor.shape) * dtype_named(tensor.dtype).itemsize
        if tensor.digest not in weights and tensor.digest not in kept and size <= room:
            room -= size
            kept[tensor.digest] = store.require(tensor).copy().view
    return kept
