"""Whether a spec computes the operator that it stands for. Whoever wrote the file may have put anything there."""

from collections.abc import Mapping

import numpy as np

from fprev.model.numerics.formats import FLOAT32, Array
from fprev.model.runs.trace import Call, Kind, Tensor
from fprev.studies.runs.matching.capturing import Captured
from fprev.studies.runs.reproducing.hook import rounds
from fprev.studies.runs.tensors.gaps import as_wide, precision_of
from fprev.studies.runs.tensors.placing import whole
from fprev.targets.tracing import CallForm, Tracer

#: How many times this machine's own error a spec's may be. In float32 the order of a long sum decides it, and one
#: chain is some ten times worse than lanes. In 16 bits it is mostly the last rounding, which all machines share.
_SLACK, _NARROW_SLACK = 64, 8
#: A GPU's convolutions cut their factors to so many bits by default. A file cannot claim a coarser machine.
_TF32_BITS = 10
#: A value from this size on may be a mask, such as -10,000, and says nothing of the error of those beside it.
_MASKING = 2.0**13


class FaithfulnessCheck:
    """Holds each result to the operator's own in float64, on the run's real inputs."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self.has_allowed_tf32 = False

    def fault(self, captured: Captured, recorded: Call | None) -> str | None:
        """``recorded`` is a sum of the same family, whose device and switches may let it cut its factors short."""
        call = captured.call
        form = self._tracer.form(call, call.arguments, call.inputs)
        if not form or not rounds(form, call.kind, call.read, call.results):
            return None
        inputs = {each.name: _elements(captured, each) for each in call.read}
        own, wide = (self._made(call, inputs, widened) for widened in (False, True))
        for result in (each for each in call.results if each.size and not call.is_statistic(each)):
            given, right = _elements(captured, result), own[result.name]
            if (given.shape, given.dtype) != (right.shape, right.dtype):
                return "the recording's spec gives another shape or dtype than the operator does"
            if not result.is_float:
                continue
            precision = self._precision(call, result, recorded)
            exact = np.atleast_1d(as_wide(wide[result.name]))
            with np.errstate(all="ignore"):
                noise = np.nan_to_num(np.abs(as_wide(right) - exact), posinf=0) + np.abs(exact) * 2.0**-precision
                noise += self._inner_noise(call, form, inputs, result, precision, np.where(_is_masked(exact), 0, noise))
            slack = _SLACK if precision >= FLOAT32.precision else _NARROW_SLACK
            if (excess := _excess(as_wide(given), as_wide(right), exact, slack * noise)) > 1:
                return f"the recording's spec is off by {excess:.2g} times what rounding can explain"
        return None

    def _precision(self, call: Call, result: Tensor, recorded: Call | None) -> int:
        bits = self._tracer.dependence(call, result.name).factor_bits
        claimed = recorded and self._tracer.dependence(call.on_the_machine_of(recorded), result.name).factor_bits
        if claimed and not bits:
            self.has_allowed_tf32 = True
            bits = _TF32_BITS
        return bits + 1 if bits else precision_of(result.dtype)

    def _inner_noise(
        self, call: Call, form: CallForm, inputs: Mapping[str, Array], result: Tensor, precision: int, noise: Array
    ) -> Array | float:
        """Returns one rounding of the values inside the call, which may be far larger than a result that cancels."""
        floats = {each.name: as_wide(inputs[each.name]) for each in call.read if each.is_float}
        if call.kind is Kind.SUM:
            squares = self._made(call, {**inputs, **{name: it * it for name, it in floats.items()}}, widened=True)
            return np.asarray(np.sqrt(np.abs(squares[result.name])) * 2.0**-precision)
        if form.arithmetic and len(form.operands) < 3:
            return 0  # it is one operation
        if call.kind is Kind.ELEMENTWISE and call.family != "batch norm":
            inside = precision if form.arithmetic else max(precision, FLOAT32.precision)
            sizes = (
                np.where(_is_masked(each), 0, np.abs(each)) for each in floats.values() if each.shape == result.shape
            )
            return sum(sizes, np.zeros(())) * 2.0**-inside
        return np.asarray(np.sqrt(np.square(noise).mean(axis=-1, keepdims=True)))

    def _made(self, call: Call, inputs: Mapping[str, Array], widened: bool) -> dict[str, Array]:
        with self._tracer.rerun(call, widened) as rerun:
            for tensor in call.read:
                rerun.write(tensor.name, whole(tensor.shape), inputs[tensor.name])
            return {name: value.read() for name, value in rerun.call().items()}


def _elements(captured: Captured, tensor: Tensor) -> Array:
    elements = captured.elements(tensor)
    assert elements is not None
    return elements


def _is_masked(values: Array) -> Array:
    return np.asarray(~(np.abs(values) < _MASKING))


def _excess(given: Array, own: Array, exact: Array, allowed: Array) -> float:
    """Returns the largest error, over what is allowed for it."""
    with np.errstate(all="ignore"):
        is_same = (given == own) | (np.isnan(given) & np.isnan(own))
        excess = np.where(is_same, 0, np.abs(given - exact) / allowed)
    return float(np.nan_to_num(excess, nan=np.inf, posinf=np.inf).max())
