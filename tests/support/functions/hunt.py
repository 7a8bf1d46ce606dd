"""Revealing random functions, and holding each exact or partial spec to fresh inputs."""

import itertools
import time
from typing import NamedTuple

import numpy as np

import fprev
from tests.support import gpu_functions as gpu
from tests.support.functions.composer import FAMILIES, composed
from tests.support.functions.inputs import ORDINARY, drawn, first_error, fresh_inputs, unequal

_ROWS_AT_ONCE = 2048


class Outcome(NamedTuple):
    number: int
    description: str
    is_planted: bool
    #: The status, "unexplained", "CRASH", or "WRONG" for a spec that replays other bits.
    verdict: str
    reason: str | None
    seconds: float  #: of processor, for the reveal


def telling_inputs(kernel, batches):
    """Yields inputs on which the planted change shows. A 16-bit result may hide it in all but one row of thousands."""
    if not kernel.plant or kernel.plain.function in FAMILIES["attention"]:
        return
    random = np.random.default_rng(26)
    many = [(_ROWS_AT_ONCE, shape[1]) if len(shape) == 2 else shape for shape in kernel.shapes]
    for _ in range(batches):
        _, arrays = drawn(random, many, kernel.dtype, ORDINARY)
        differs = unequal(kernel.plain(*arrays), kernel.changed(*arrays))
        if kernel.place and differs.ndim == 2:
            differs = differs[:, kernel.place[1]]
        for row in np.flatnonzero(differs.reshape(_ROWS_AT_ONCE, -1).any(axis=1))[:4]:
            rows = np.full(kernel.shapes[0][0], row)
            yield "aimed at the change", [each[rows] if each.ndim == 2 else each for each in arrays]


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
