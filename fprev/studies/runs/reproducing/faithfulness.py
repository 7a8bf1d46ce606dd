"""Whether a spec computes the operator that it stands for. Whoever wrote the file may have put anything there."""

from dataclasses import replace

import numpy as np

from fprev.model.numerics.formats import Array
from fprev.model.runs.trace import Call, Kind
from fprev.studies.runs.matching.capturing import Captured
from fprev.studies.runs.tensors.gaps import as_wide, precision_of
from fprev.studies.runs.tensors.placing import whole
from fprev.targets.tracing import HUGE, Tracer

#: How many times this machine's own error a spec's may be. In float32 the order of a long sum decides it, and one
#: chain is some ten times worse than lanes. In 16 bits it is mostly the last rounding, which all machines share.
_SLACK, _NARROW_SLACK = 64, 8
_FLOAT32_PRECISION = 24


class FaithfulnessCheck:
    """Holds each result to the operator's own in float64, on the run's real inputs."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._checked: set[object] = set()

    def fault(self, captured: Captured, recorded: Call | None) -> str | None:
        """``recorded`` is a sum of the same family, whose device and switches may let it cut its factors short."""
        call = captured.call
        form = self._tracer.form(call, call.arguments, call.inputs)
        results = [each for each in call.results if each.size and not call.is_statistic(each)]
        if not form or not any(each.is_float for each in (*call.inputs, *results)):
            return None
        # A function can behave another way on chosen values. A product of the same weights is too slow to repeat.
        weights = tuple(each.digest for each in call.inputs if each.is_weight)
        if call.kind is Kind.SUM and weights and (form.signature, weights) in self._checked:
            return None
        self._checked.add((form.signature, weights))
        own, wide = (self._made(captured, widened) for widened in (False, True))
        factor_bits = self._factor_bits(call, recorded) if recorded else None
        for result in results:
            given = captured.elements(result)
            assert given is not None
            if (given.shape, given.dtype) != (own[result.name].shape, own[result.name].dtype):
                return "the recording's spec gives another shape or dtype than the operator does"
            if result.is_float:
                precision = factor_bits + 1 if factor_bits else precision_of(result.dtype)
                excess = _excess(given, own[result.name], wide[result.name], precision)
                if excess > 1:
                    return f"the recording's spec is off by {excess:.2g} times what rounding can explain"
        return None

    def _factor_bits(self, call: Call, recorded: Call) -> int | None:
        results = tuple(replace(each, device=recorded.results[0].device) for each in call.results)
        as_recorded = replace(call, state=recorded.state, results=results)
        return self._tracer.dependence(as_recorded, results[0].name).factor_bits

    def _made(self, captured: Captured, widened: bool) -> dict[str, Array]:
        with self._tracer.rerun(captured.call, widened) as rerun:
            for tensor in captured.call.read:
                elements = captured.elements(tensor)
                assert elements is not None
                rerun.write(tensor.name, whole(tensor.shape), elements)
            return {name: value.read() for name, value in rerun.call().items()}


def _excess(given: Array, own: Array, wide: Array, precision: int) -> float:
    """Returns the largest error, over what is allowed for it."""
    given, own, wide = (np.atleast_1d(as_wide(each)) for each in (given, own, wide))
    with np.errstate(all="ignore"):
        is_same = (given == own) | (np.isnan(given) & np.isnan(own))
        is_ordinary = (np.abs(wide) < HUGE) & np.isfinite(own)
        # This machine's error and one rounding: in each element, and as is usual in its row and in the whole.
        noise = np.where(is_ordinary, np.abs(own - wide) + np.abs(wide) * 2.0**-precision, 0)
        usual = np.sqrt(np.square(noise).mean(axis=-1, keepdims=True)) + np.sqrt(np.square(noise).mean())
        slack = _SLACK if precision >= _FLOAT32_PRECISION else _NARROW_SLACK
        allowed = slack * np.where(is_ordinary, noise + usual, np.abs(wide) * 2.0**-precision)
        excess = np.where(is_same, 0, np.abs(given - wide) / allowed)
    return float(np.nan_to_num(excess, nan=np.inf, posinf=np.inf).max())
