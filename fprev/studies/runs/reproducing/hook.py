"""The hook that computes each call from a recording's kernel, in place of this machine's."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fprev.model.errors import FprevError, UnexplainedError, one_line
from fprev.model.numerics.formats import Array
from fprev.model.runs.kernels import KernelResult, Kernels, RecordedKernel
from fprev.model.runs.recording import Recording
from fprev.model.runs.trace import Kind, Operator, Tensor
from fprev.studies.runs.reproducing.buffers import mended
from fprev.studies.runs.reproducing.choosing import KernelChooser
from fprev.studies.runs.reproducing.wording import call_text
from fprev.targets.tracing import CallForm, Laid, Results, RunStep, Tracer


@dataclass(frozen=True)
class Reproduction:
    """A recording's kernels, and how they are to be used."""

    kernels: Kernels
    label: str  #: of the recorded run
    #: Whether each real operator runs too, as the float64 run needs. Results with no spec are then this machine's.
    runs_the_operators: bool = False
    weights: frozenset[str] = frozenset()  #: the hashes of the recorded run's
    #: Whether its calls' hashes are compared with the recorded ones, which shows any weight that differs.
    is_compared: bool = False

    @staticmethod
    def of(recording: Recording) -> "Reproduction":
        assert recording.kernels
        weights = frozenset(each.digest for each in recording.trace.tensors() if each.is_weight)
        return Reproduction(recording.kernels, recording.label, weights=weights)


class NoSpecError(UnexplainedError):
    """A call has no kernel in the recording."""

    #: The call's operator, its inputs and its module.
    call: tuple[Operator, Sequence[Tensor], str]


class Reproducer:
    """A hook, for runs that are inside ``following``."""

    def __init__(self, tracer: Tracer, reproduction: Reproduction) -> None:
        self._tracer = tracer
        self._reproduction = reproduction
        self._kernels = kernels = reproduction.kernels
        buffers = [each for each in kernels.buffers if not (each.may_be_stored and reproduction.is_compared)]
        self._following = tracer.following({each.op for each in kernels.all}, partial(mended, buffers))
        self._have_right_shapes: set[int] = set()  # the ids of kernels

    @contextmanager
    def following(self) -> Iterator[None]:
        with self._following:
            self._chooser = KernelChooser(self._kernels, self._tracer.switches(), self._reproduction.weights)
            yield

    def around(self, function: Callable[[], Any]) -> Any:
        with self.following():
            return function()

    def __call__(self, step: RunStep) -> Results | None:
        inputs = [each.described for each in step.inputs]
        arguments = step.arguments
        if not (form := self._tracer.form(step.operator, arguments, inputs)):
            return None
        kernel = self._chooser.kernel(form.signature, step)
        if isinstance(kernel, str):
            if _rounds_nothing(step, form):
                return None
            missing = NoSpecError(self._why_missing(step, form, inputs, kernel))
            missing.call = step.operator, inputs, step.module
            raise missing
        try:
            self._check_shapes(kernel, step)
            operands = operands_of(form, {it.described.name: it.view() for it in step.inputs}, inputs, arguments)
            results = {each.name: Laid(computed(each, operands), each.strides) for each in kernel.results}
        except UnexplainedError as error:
            raise UnexplainedError(f"{_placed(step, inputs)}: {error}", cause=error.cause) from None
        except (FprevError, ValueError, IndexError, TypeError, ArithmeticError) as error:
            problem = f"the recording's spec for {_placed(step, inputs)} is damaged"
            raise FprevError(f"{problem}: {one_line(error)}") from None
        if self._reproduction.runs_the_operators:
            step.run()
        return results

    def _check_shapes(self, kernel: RecordedKernel, step: RunStep) -> None:
        if id(kernel) not in self._have_right_shapes:
            shapes = step.shapes()
            if shapes and any(shapes.get(each.name) != each.shape for each in kernel.results):
                raise FprevError("its results have other shapes than the operator's")
            self._have_right_shapes.add(id(kernel))

    def _why_missing(self, step: RunStep, form: CallForm, inputs: Sequence[Tensor], reason: str) -> str:
        problem = f"the recording of {self._reproduction.label} has no spec for {_placed(step, inputs)}"
        own = call_text(step.operator.op, inputs)
        if known := next((each for each in self._kernels.uncovered if each.call == own), None):
            return f"{problem}, and none could be found: {known.reason}"
        if step.operator.kind is Kind.RANDOM:
            advice = "draw them beforehand, build the model beforehand, and call its eval()"
            return f"{problem}. Each machine draws random numbers in its own way, so {advice}"
        if form.advice:
            return f"{problem}. {form.advice}, on both machines"
        advice = (
            "To add this call, run `fprev record RUN -o more.fprev` on the recorded machine, where RUN makes it "
            "(--vary tokens=1..64 records a range), and then `fprev merge FILE more.fprev -o all.fprev`"
        )
        return f"{problem}. {reason}. {advice}"


def rounds(form: CallForm, kind: Kind, read: Sequence[Tensor], results: Iterable[Tensor]) -> bool:
    """Whether a call needs a kernel. It does not if it gives only whole numbers, or no elements, or sums of nothing."""
    if not form.is_built_in:
        return True
    has_no_terms = kind is Kind.SUM and any(each.is_float and not each.size for each in read)
    return not has_no_terms and any(each.is_float and each.size for each in results)


def _rounds_nothing(step: RunStep, form: CallForm) -> bool:
    """Makes the call to see what it gives, unless that is unsafe."""
    inputs = [each.described for each in step.inputs]
    read = [each.described for each in step.inputs if each.is_read]
    # A gradient's kernel would read the statistics that a spec has left empty.
    is_unsafe = step.writes_inputs or any(each.is_float and not each.size for each in read)
    if not form.is_built_in or (is_unsafe and rounds(form, step.operator.kind, read, inputs)):
        return False
    return not rounds(form, step.operator.kind, read, (each.described for each in step.run()))


def operands_of(
    form: CallForm, arrays: Mapping[str, Array], inputs: Sequence[Tensor], arguments: Mapping[str, str]
) -> list[Array]:
    operands = []
    for name in form.operands:
        array = arrays[name] if name in arrays else _number(json.loads(arguments[name]))
        if name == form.mask:
            array = array[tuple(map(slice, next(each.distinct_shape for each in inputs if each.name == name)))]
            array = array.reshape((1,) * (len(inputs[0].shape) - array.ndim) + array.shape)
        operands.append(array)
    return operands


def _number(number: float) -> Array:
    if isinstance(number, int) and float(number) != number:
        raise UnexplainedError("it takes a whole number that float64 cannot hold")
    return np.array(number, np.float64)


def computed(result: KernelResult, operands: Sequence[Array]) -> Array:
    array = result.method.result([operands[place] for place in result.method.operands], result.shape, result.dtype)
    if array.dtype.name != result.dtype:
        raise FprevError(f"it gives {array.dtype.name}, and not {result.dtype}")
    return array


def _placed(step: RunStep, inputs: Sequence[Tensor]) -> str:
    return call_text(step.operator.op, inputs, step.module)
