"""Factors that are split into pieces. Every kernel here is an imitation."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

from fprev.probe.calling.caller import Caller
from fprev.probe.calling.slots import Slots
from fprev.probe.fused.splitting import split_bits
from fprev.probe.order.calibration import calibrate
from fprev.probe.order.search import Method, search
from fprev.targets.options import Options
from fprev.targets.request import resolve
from tests.support import gpu_kernels
from tests.support.gpu_kernels import bf16x9, tf32x3


def bits_found(target, **options):
    request = resolve(target, Options(shape=(4, 48, 4), **options))
    with request.open() as opened, np.errstate(all="ignore"):
        slots = Slots(Caller(request, opened, None), np.arange(4), np.arange(4))
        masks = calibrate(slots, np.random.default_rng(0))
        return split_bits(slots, masks, search(slots, masks, Method.AUTO, 0, ()).tree)


def high(values):
    return values.astype(ml_dtypes.bfloat16).astype(np.float32)


def chain(a, b):
    return gpu_kernels.thin(a, b, lanes=1)


@pytest.mark.parametrize("passes", [{}, {"small_first": False}, {"depth": None}, {"apart": True}], ids=str)
@pytest.mark.parametrize("kernel, bits", [(tf32x3, 11), (bf16x9, 8)])
def test_pieces_are_measured_in_any_order_of_passes(kernel, bits, passes):
    assert bits_found(partial(kernel, **passes)) == bits


def test_pieces_are_measured_with_no_unit():
    assert (
        bits_found(lambda a, b: chain(a - high(a), high(b)) + chain(high(a), b - high(b)) + chain(high(a), high(b)))
        == 8
    )


UNSPLIT = {
    "a chain": chain,
    "lanes": gpu_kernels.thin,
    "TF32": gpu_kernels.plain,
    "split-K": partial(gpu_kernels.split_k, part=4),
    "rounded factors": lambda a, b: chain(high(a), high(b)),
    "rounded products": lambda a, b: high(a[:, :, None] * b).cumsum(axis=1)[:, -1],
    "a wide accumulator": lambda a, b: (a[:, :, None] * b.astype(float)).cumsum(axis=1)[:, -1].astype(np.float32),
    "only one factor": lambda a, b: chain(a - high(a), b) + chain(high(a), b),
}


@pytest.mark.parametrize("name", UNSPLIT)
def test_other_kernels_are_not_said_to_split(name):
    assert bits_found(UNSPLIT[name]) is None


@pytest.mark.parametrize("device, dtype", [("v100", "float16"), ("h100", "bfloat16"), ("cdna3", "float32")])
def test_units_are_not_said_to_split(device, dtype):
    assert bits_found("sim.matmul", device=device, dtype=dtype) is None
