"""Revealing random functions, and holding each exact or partial spec to fresh inputs."""

import itertools
import time
from typing import NamedTuple

import numpy as np

import fprev
from tests.support import gpu_functions as gpu
from tests.support.functions.composer import composed
from tests.support.functions.inputs import ORDINARY, drawn, first_error, fresh_inputs, unequal

_ROWS_AT_ONCE = 2048
_ROWS_KEPT = 8


class Outcome(NamedTuple):
    number: int
    description: str
    is_planted: bool
    #: The status, "unexplained", "CRASH", or "WRONG" for a spec that replays other bits.
    verdict: str
    reason: str | None
    seconds: float  #: of processor, for the reveal


def _shows_the_change(kernel, arrays):
    differs = unequal(kernel.plain(*arrays), kernel.changed(*arrays))
    return differs[:, kernel.place[1]] if kernel.place and differs.ndim == 2 else differs


def _is_at_a_tie(kernel, arrays):
    bits = np.ascontiguousarray(kernel.changed.unrounded(*arrays)).view(np.int32)
    with np.errstate(all="ignore"):
        return unequal(*((bits + step).view(np.float32).astype(arrays[0].dtype) for step in (-1, 1)))


def telling_inputs(kernel, batches):
    """Yields inputs made of one telling row, picked from many. A 16-bit result hides most changes in most rows."""
    if kernel.plain.causal:
        return  # a row's result depends on its place
    aims = {"a row that shows the change": _shows_the_change} if kernel.plant else {}
    if kernel.dtype != "float32":
        aims["a row at a tie"] = _is_at_a_tie
    rows, length = kernel.shapes[0]
    has_rows = [shape == (rows, length) for shape in kernel.shapes]
    if kernel.plain.function == "attention":
        has_rows = [True, False, False]
    many = [(_ROWS_AT_ONCE, length) if it else shape for it, shape in zip(has_rows, kernel.shapes, strict=True)]
    random = np.random.default_rng(26)
    for (name, is_telling), _ in itertools.product(aims.items(), range(batches)):
        _, arrays = drawn(random, many, kernel.dtype, ORDINARY)
        for row in np.flatnonzero(is_telling(kernel, arrays).reshape(_ROWS_AT_ONCE, -1).any(axis=1))[:_ROWS_KEPT]:
            yield name, [each[[row] * rows] if it else each for it, each in zip(has_rows, arrays, strict=True)]


def error_in(spec, kernel, calls):
    inputs = itertools.chain(fresh_inputs(kernel.shapes, kernel.dtype, calls), telling_inputs(kernel, calls // 20))
    return first_error(spec, kernel, inputs)


def hunted(kernel, number=0, calls=1000):
    reveal = gpu.reveal if kernel.needs_a_gpus_functions else fprev.reveal
    started = time.process_time()
    seconds = None
    try:
        spec = reveal(kernel, inputs=kernel.shapes, dtype=kernel.dtype)
        seconds = time.process_time() - started
        verdict, reason = spec.evidence.status.value, spec.evidence.reason
        if verdict != "order-only" and (error := error_in(spec, kernel, calls)):
            verdict, reason = "WRONG", f"{verdict}, but {error}"
    except fprev.UnexplainedError as error:
        verdict, reason = ("unexplained" if seconds is None else "CRASH"), str(error)
    except Exception as error:  # one crash must not end a long hunt
        verdict, reason = "CRASH", repr(error)
    return Outcome(number, str(kernel), bool(kernel.plant), verdict, reason, seconds or time.process_time() - started)


def hunt(number, calls=1000):
    return hunted(composed(number), number, calls)
