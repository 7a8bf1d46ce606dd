"""Which eager calls are behind a kernel's other bits. A guess counts only if it gives those very bits."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map

from fprev.targets.private import HUGE, Kind
from fprev_backends.torch_arrays import as_bits
from fprev_backends.torch_tracing.compiled.alone import compile_alone, invoke_compiled
from fprev_backends.torch_tracing.compiled.forcing import Deviation
from fprev_backends.torch_tracing.compiled.taping import Tape, TapedCall
from fprev_backends.torch_tracing.values import invoke, is_plain

log = logging.getLogger(__name__)

_NARROW = (torch.bfloat16, torch.float16)
#: Over the eager calls' error.
_LOPSIDED = 4
#: Inductor has one way to make each of these, which is the eager one. It leaves the products to their library.
_NOT_COMPILED = ("add", "sub", "mul", "mm", "bmm", "addmm", "baddbmm", "convolution", "convolution_backward")


@dataclass(frozen=True)
class FusedCalls:
    """Calls that one kernel makes together."""

    numbers: list[int]
    deviation: Deviation
    #: Whether they give its bits if none rounds to 16 bits before the last. If not, nothing is known to.
    is_unrounded: bool
    #: Whether it is further from their float64 result than rounding explains. Code may ask if it is being compiled.
    is_lopsided: bool


@dataclass
class Blame:
    tape: Tape
    #: The calls that give the kernels' bits when each is compiled alone.
    alone: set[int] = field(default_factory=set)
    #: By their last call.
    fusions: dict[int, FusedCalls] = field(default_factory=dict)


def have_one_value(a: Any, b: Any) -> bool:
    return bool(((as_bits(a) == as_bits(b)) | (a == b) | (a.isnan() & b.isnan())).all())


def _is_compiled(call: TapedCall) -> bool:
    kind = call.operator.kind
    is_left = kind.is_exact or kind in (Kind.CAST, Kind.RANDOM, Kind.ATTENTION) or call.overload.leaves_empty
    return not (is_left or call.operator.label in _NOT_COMPILED or call.overload.written(call.arguments))


def unrounded(call: TapedCall, arguments: dict[str, Any], wide: Any = torch.float32) -> Any:
    narrower = {*_NARROW, torch.float32} - {wide}

    def widened(each: Any) -> Any:
        if is_plain(each):
            return each.to(wide) if each.dtype in narrower else each
        return wide if isinstance(each, torch.dtype) and each in narrower else each

    arguments.update(tree_map(widened, arguments))
    return invoke(call.overload.op, arguments)


def _is_lopsided(tape: Tape, numbers: Sequence[int], deviation: Deviation) -> bool:
    try:
        truth = tape.remade(numbers, {}, partial(unrounded, wide=torch.float64))[deviation.key]
    except Exception as error:
        log.info("the calls of a kernel cannot be made in float64: %s", error)
        return True
    is_real = truth.abs() < HUGE
    eager = tape.result(deviation.key).within(tape.memory[deviation.key])
    own, compiled = (float((each - truth)[is_real].norm()) for each in (eager, deviation.compiled))
    one_rounding = float(truth[is_real].norm()) * torch.finfo(eager.dtype).eps / 4
    return compiled > _LOPSIDED * max(own, one_rounding)


def _compiling(changed: set[int], call: TapedCall, arguments: dict[str, Any]) -> Any:
    """Notes the calls whose first result that changes."""
    op = call.overload.op
    eager = invoke(op, arguments)
    if not _is_compiled(call):
        return eager
    compile_alone(op, arguments)
    compiled = invoke_compiled(op, arguments)
    pairs = zip(*(call.overload.results(arguments, each).values() for each in (eager, compiled)), strict=True)
    if not all(have_one_value(*each) for each in pairs):
        changed.add(next(iter(call.results.values())).key[0])
    return compiled


def blame_of(tape: Tape, deviations: Iterable[Deviation]) -> Blame:
    blame = Blame(tape)
    for deviation in deviations:
        numbers = tape.leading_to(deviation.key, deviation.equal_before)

        def is_given_by(make: Any, numbers: list[int] = numbers, deviation: Deviation = deviation) -> bool:
            try:
                made = tape.remade(numbers, {}, make)[deviation.key]
            except Exception as error:
                log.info("the calls of a kernel cannot be made again: %s", error)
                return False
            return have_one_value(made.to(deviation.compiled.dtype), deviation.compiled)

        has_narrow = any(
            tape.memory[it.key].dtype in _NARROW for n in numbers[:-1] for it in tape.calls[n].results.values()
        )
        is_unrounded = has_narrow and is_given_by(unrounded)
        changed: set[int] = set()
        if not is_unrounded and is_given_by(partial(_compiling, changed)):
            blame.alone |= changed
        else:
            is_lopsided = not is_unrounded and _is_lopsided(tape, numbers, deviation)
            blame.fusions.setdefault(deviation.key[0], FusedCalls(numbers, deviation, is_unrounded, is_lopsided))
    return blame
