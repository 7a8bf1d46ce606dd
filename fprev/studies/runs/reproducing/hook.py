"""The hook that computes each call from a recording's kernel, in place of this machine's."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fprev.model.errors import FprevError, UnexplainedError, one_line
from fprev.model.numerics.formats import Array
from fprev.model.runs.kernels import Kernel, KernelResult, Kernels, Site
from fprev.model.runs.trace import Kind, Operator, Tensor
from fprev.studies.runs.reproducing.buffers import mended
from fprev.targets.tracing import CallForm, Laid, Results, RunStep, Tracer


@dataclass(frozen=True)
class Reproduction:
    """A recording's kernels, and how they are to be used."""

    kernels: Kernels
    label: str  #: of the recorded run
    #: Whether each real operator runs too, as the float64 run needs. Results with no spec are then this machine's.
    runs_the_operators: bool = False


class NoSpecError(UnexplainedError):
    """A call has no kernel in the recording."""

    #: The call's operator, its inputs and its module.
    call: tuple[Operator, Sequence[Tensor], str]


class Reproducer:
    """A hook. The run must also be inside ``following``."""

    def __init__(self, tracer: Tracer, reproduction: Reproduction) -> None:
        self._tracer = tracer
        self._reproduction = reproduction
        self._kernels = kernels = reproduction.kernels
        self.following = tracer.following({each.op for each in kernels.all}, partial(mended, kernels.buffers))

    def around(self, function: Callable[[], Any]) -> Any:
        with self.following:
            return function()

    def __call__(self, step: RunStep) -> Results | None:
        inputs = [each.described for each in step.inputs]
        arguments = step.arguments
        if not (form := self._tracer.form(step.operator, arguments, inputs)):
            return None
        if not (kernel := self._kernel(step, form, inputs)):
            if _rounds_nothing(step, form, inputs):
                return None
            missing = NoSpecError(self._why_missing(step, inputs))
            missing.call = step.operator, inputs, step.module
            raise missing
        operands = operands_of(form, {each.described.name: each.view() for each in step.inputs}, inputs, arguments)
        try:
            results = {each.name: Laid(computed(each, operands), each.strides) for each in kernel.results}
        except UnexplainedError as error:
            raise UnexplainedError(f"{_placed(step, inputs)}: {error}", cause=error.cause) from None
        except (FprevError, ValueError, IndexError, TypeError) as error:
            raise FprevError(
                f"the recording's spec for {_placed(step, inputs)} is damaged: {one_line(error)}"
            ) from None
        if self._reproduction.runs_the_operators:
            step.run()
        return results

    def _kernel(self, step: RunStep, form: CallForm, inputs: Sequence[Tensor]) -> Kernel | None:
        found = self._kernels.by_signature.get(form.signature, [])
        if len(found) < 2:
            return found[0] if found else None
        return self._kernels.at(form.signature, Site.of(step.module, inputs))

    def _why_missing(self, step: RunStep, inputs: Sequence[Tensor]) -> str:
        label = self._reproduction.label
        problem = f"the recording of {label} has no spec for {_placed(step, inputs)}"
        own = call_text(step.operator.op, inputs)
        if known := next((each for each in self._kernels.uncovered if each.call == own), None):
            return f"{problem}, and none could be found: {known.reason}"
        if step.operator.kind is Kind.RANDOM:
            reason = "Machines draw random numbers in their own ways: draw them, or build the model, beforehand"
            return f"{problem}. {reason}"
        advice = (
            "Its model, shapes, dtypes or strides were others. To add this call, run `fprev record RUN -o more.fprev` "
            "on the recorded machine, where RUN makes it (--vary tokens=1..64 records a range), "
            "and then `fprev merge FILE more.fprev -o all.fprev`"
        )
        return f"{problem}. {advice}"


def _rounds_nothing(step: RunStep, form: CallForm, inputs: Sequence[Tensor]) -> bool:
    """Makes the call, unless that could overwrite real numbers, and sees whether it gives any."""
    if not form.only_counts:
        return False
    if any(each.is_float and not each.size for each in inputs):
        return True
    if step.writes_inputs and any(each.is_float for each in inputs):
        return False
    return not any(each.described.is_float and each.described.size for each in step.run())


def operands_of(
    form: CallForm, arrays: Mapping[str, Array], inputs: Sequence[Tensor], arguments: Mapping[str, str]
) -> list[Array]:
    operands = []
    for name in form.operands:
        array = arrays[name] if name in arrays else np.array(json.loads(arguments[name]), np.float64)
        if name == form.mask:
            array = array[tuple(map(slice, next(each.distinct_shape for each in inputs if each.name == name)))]
            array = array.reshape((1,) * (len(inputs[0].shape) - array.ndim) + array.shape)
        operands.append(array)
    return operands


def computed(result: KernelResult, operands: Sequence[Array]) -> Array:
    array = result.method.result([operands[place] for place in result.method.operands], result.shape, result.dtype)
    if array.dtype.name != result.dtype:
        raise FprevError(f"it gives {array.dtype.name}, and not {result.dtype}")
    return array


def call_text(op: str, inputs: Sequence[Tensor], module: str = "") -> str:
    shapes = ", ".join("x".join(map(str, each.shape)) or "()" for each in inputs)
    dtypes = " and ".join(dict.fromkeys(each.dtype for each in inputs))
    return f"{op}({shapes}){dtypes and f' in {dtypes}'}{module and f', in {module}'}"


def _placed(step: RunStep, inputs: Sequence[Tensor]) -> str:
    return call_text(step.operator.op, inputs, step.module)
