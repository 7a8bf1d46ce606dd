"""Guards for users' tests. Installing fprev also gives pytest the fixture ``fprev_guard``."""

import os
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

from fprev.analysis.accuracy.acceptance import judge, judge_arrays
from fprev.analysis.accuracy.tolerance import Declared
from fprev.analysis.compare.diff import diff_sides
from fprev.analysis.compare.sides import Side
from fprev.model.causes import Cause
from fprev.model.errors import FprevError, UnexplainedError
from fprev.model.numerics.formats import DTYPES, FLOAT64, Array, dtype_format, widen
from fprev.model.problem.users_arrays import checked_operands, checked_result
from fprev.model.spec.spec import Spec, load
from fprev.model.system.files import PathLike
from fprev.probe.calling.caller import OtherResultType
from fprev.probe.verifying import verify
from fprev.render.diff_report import diff_text
from fprev.studies.live import live_side
from fprev.studies.runs.batches import first_sample_that_varies
from fprev.studies.runs.explaining import RunLike, explain, return_the_same
from fprev.targets.options import Options
from fprev.targets.protocol import Function
from fprev.targets.registry import on_host
from fprev.targets.request import request_like

__all__ = ["InconclusiveError", "assert_accurate", "assert_batch_invariant", "assert_reproduces", "assert_same_run"]


class InconclusiveError(UnexplainedError):
    """The bound is as large as the result itself, so passing it would mean little."""


def _loaded(spec: Spec | PathLike) -> Spec:
    if not isinstance(spec, Spec | str | os.PathLike):
        raise FprevError(f"spec must be a spec or its file, not {type(spec).__name__}")
    return spec if isinstance(spec, Spec) else load(spec)


def _floats(name: str, value: Any) -> Array:
    array = on_host(name, value)
    if array.dtype.name not in DTYPES:
        raise FprevError(f"{name} must be an array of floating-point numbers, not of {array.dtype.name}")
    return array


def assert_accurate(
    result: Any,
    *operands: Any,
    c: Any = None,
    scales: Sequence[Any] | None = None,
    spec: Spec | PathLike | None = None,
    accumulator: Any = None,
    truncates: bool = False,
    flushes: bool = False,
    inputs: Any = None,
    scale: float | Fraction | str = 1,
) -> None:
    """Raises ``AssertionError`` unless rounding alone explains how far ``result`` lies from the exact one.

    One operand means its sum, whole or along its last axis. Two mean their product, as ``numpy.matmul`` shapes it.
    Arrays may be NumPy's, PyTorch's, JAX's or CuPy's.

    :param c: an accumulator or bias, which may also be given as a third operand.
    :param spec: use this spec's tree, which gives a far tighter bound. Otherwise any order passes, under:
    :param accumulator: the narrowest format in which terms are added; float32, or float64 for float64 operands.
    :param truncates: roundings go toward zero, as in a Tensor Core.
    :param flushes: subnormal inputs and results may become zero.
    :param inputs: a format that the factors are cut to, such as "tf32".
    :param scale: of the total, such as 1/n for a mean.
    :raises InconclusiveError: if the bound is as large as the result, or a partial spec leaves some outputs out.
    """
    __tracebackhide__ = True
    given = _floats("the result", result)
    arrays = [_floats("an operand", each) for each in operands]
    bias = None if c is None else _floats("c", c)
    if spec is not None:
        if accumulator is not None or inputs is not None or truncates or flushes or scale != 1:
            raise FprevError("a spec states its own arithmetic; give either a spec or a declared one")
        spec = _loaded(spec)
        arrays = checked_operands(spec.domain, arrays, bias, [on_host("a scale", each) for each in scales or ()])
        accuracy = judge(widen(checked_result(spec.domain, "the result", given)), spec.domain, arrays, spec)
        under = "the spec's tree"
    else:
        if len(arrays) == 3 and bias is None:
            bias = arrays.pop()
        if len(arrays) not in (1, 2) or (bias is not None and len(arrays) == 1) or scales is not None:
            raise FprevError("give one operand for a sum, or two and any bias for a product; scales need a spec")
        formats = [dtype_format(each.dtype) for each in arrays]
        if type(result) is float and FLOAT64 not in formats:
            raise FprevError("a Python float does not tell what the result was rounded to; give the array itself")
        declared = Declared.given(formats, accumulator, truncates, flushes, inputs, scale)
        accuracy = judge_arrays(given, arrays, bias, declared)
        under = str(declared)
    if accuracy.passed is False:
        raise AssertionError(f"{accuracy.complaint()} ({under})")
    if accuracy.unjudged:
        problem = f"the spec is partial, and says nothing of {accuracy.unjudged:,} output(s); no other is wrong"
        raise InconclusiveError(f"inconclusive: {problem}", cause=Cause.INCONCLUSIVE)
    if accuracy.passed is None:
        problem = f"under {under}, the bound is as large as the result"
        advice = "Use terms that cancel less, or fewer of them, or a spec"
        raise InconclusiveError(f"inconclusive: {problem}. {advice}", cause=Cause.INCONCLUSIVE)


def assert_reproduces(
    fn: Function,
    spec: Spec | PathLike,
    *,
    device: str | None = None,
    settings: Mapping[str, object] | None = None,
    backend: str | None = None,
) -> None:
    """Raises ``AssertionError``, with the diff, unless ``fn`` gives the bits that a spec, or its file, claims."""
    __tracebackhide__ = True
    expected = _loaded(spec)
    request = request_like(expected.domain, fn, Options(device=device, settings=settings, backend=backend))
    try:
        mismatch = verify(expected, fn, device=device, settings=settings, backend=backend).mismatch
        finding = mismatch and f"in the {mismatch.check} check it gives {mismatch.got!r}, not {mismatch.expected!r}"
    except OtherResultType as error:
        finding = str(error)
    if finding:
        found = diff_sides(Side.of(expected), live_side(request))
        raise AssertionError(f"{request.label} does not reproduce the spec: {finding}\n{diff_text(found)}")


def assert_same_run(a: RunLike, b: RunLike) -> None:
    """Raises ``AssertionError``, with the report, unless two runs return the same bits. Either may be a recording."""
    __tracebackhide__ = True
    if not return_the_same(a, b):
        raise AssertionError(f"the runs do not return the same\n{explain(a, b)}")


def assert_batch_invariant(model: Callable[..., Any], *inputs: Any, **named_inputs: Any) -> None:
    """Raises ``AssertionError``, with the report, unless each sample gives alone the bits that it gives in the batch.

    Every tensor given and returned has the batch as its first axis. This shows nothing of other batch sizes.
    """
    __tracebackhide__ = True
    if found := first_sample_that_varies(model, inputs, named_inputs):
        sample, report = found
        raise AssertionError(f"sample {sample} gives other bits alone (A) than in the batch (B)\n{report}")
