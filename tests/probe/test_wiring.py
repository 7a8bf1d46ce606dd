"""Every element of every operand must reach its own outputs, and no others."""

import json

import numpy as np
import pytest

import fprev
from tests.support.hidden import DTYPES


def product(a, b):
    """Left to right in float32, so that every output is computed alike on any processor."""
    terms = a.astype(np.float32)[:, None, :] * b.astype(np.float32).T
    return terms.cumsum(axis=-1)[..., -1].astype(a.dtype)


def with_bias(a, b, c):
    return product(a, b) + c


def misread(operand, wanted, instead):
    def function(*operands):
        operands[operand][wanted] = operands[operand][instead]
        return (product if len(operands) == 2 else with_bias)(*operands)

    return function


def leaking(a, b):
    result = product(a, b)
    result[2, 1] += a[0, 5]
    return result


#: The shape, the right function, a wrong one, and what `reveal` says of that.
MISWIRED = {
    "one column repeated": ((1, 64, 64), product, lambda a, b: np.repeat(product(a, b)[:, :1], 64, 1), r"\(0, \d+\)"),
    "one row repeated": ((9, 40, 1), product, lambda a, b: np.repeat(product(a, b)[:1], 9, 0), "no summation tree"),
    "columns reversed": ((1, 64, 64), product, lambda a, b: product(a, b)[:, ::-1], "no summation tree"),
    "one bias for a row": ((16, 64, 67), with_bias, lambda a, b, c: product(a, b) + c[:, :1], "bias|dropped"),
    "bias reversed": ((16, 64, 67), with_bias, lambda a, b, c: product(a, b) + c[:, ::-1], "bias|dropped"),
    "one element of y": ((3, 50, 9), product, misread(1, (17, 8), (17, 0)), r"\(\d, 8\) does not get x\[\d, 17\]"),
    "one element of the bias": ((3, 50, 9), with_bias, misread(2, (2, 7), (2, 6)), r"\(2, 7\) does not get its own"),
    "a stray element": ((4, 20, 3), product, leaking, r"x\[0, 5\] reaches output \(2, 1\)|no summation tree"),
}


def options_for(shape, right, dtype):
    return {"shape": shape, "dtype": dtype, "op": "matmul", "bias": "full" if right is with_bias else None}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", MISWIRED)
def test_reveal_refuses_and_verify_fails(name, dtype):
    shape, right, wrong, message = MISWIRED[name]
    spec = fprev.reveal(right, **options_for(shape, right, dtype))
    assert spec.exact and fprev.verify(spec, right)
    assert not fprev.verify(spec, wrong)
    with pytest.raises(fprev.UnexplainedError, match=message):
        fprev.reveal(wrong, **options_for(shape, right, dtype))


@pytest.mark.parametrize(
    "right, wrong, shape",
    [
        ("x@y", "np.repeat((x@y)[:,:1],64,1)", "1,64,64"),
        ("x@y+c", "x@y+c[:,:1]", "16,64,67"),
        ("x@y", "x@np.where(np.arange(64)==40,y[:,:1],y)", "1,64,64"),
    ],
)
def test_diff_names_the_wiring_and_check_fails(cli, right, wrong, shape):
    cli(f"reveal {right} --shape {shape} -o right.json")
    found = json.loads(cli(f"diff right.json {wrong} --json").out)
    assert (found["verdict"], found["causes"]) == ("different", ["wiring"])
    assert cli(f"check {wrong} --shape {shape}").status == 1


def long_product(a, b):
    return (a.astype(np.float64) @ b.astype(np.float64)).astype(a.dtype)


def one_misread_in_a_long_product(a, b):
    b[77_777, 1] = b[77_777, 0]
    return long_product(a, b)


def test_one_element_in_a_very_long_narrow_product(cli):
    line = f"check {__name__}:one_misread_in_a_long_product --shape 1,100000,2 --dtype bfloat16 --seeds 1 --json"
    failed = [each["name"] for each in json.loads(cli(line).out)["trials"] if each["verdict"] == "failed"]
    assert "each term once" in failed


def test_verify_finds_one_element_where_the_sum_takes_several_windows():
    spec = fprev.reveal(product, shape=(1, 9000, 3), dtype="bfloat16")
    assert not any(fprev.verify(spec, misread(1, (8765, 2), (8765, 0)), seed=seed) for seed in range(3))


def test_a_tree_with_no_arithmetic_is_held_to_its_wiring_too():
    def thirds(a, b):
        return product(a / np.float32(3), b / np.float32(7))

    assert fprev.reveal(thirds, shape=(1, 20, 5)).evidence.status == "order-only"
    with pytest.raises(fprev.UnexplainedError, match=r"output \(0, 4\) does not get"):
        fprev.reveal(lambda a, b: thirds(a, b)[:, [0, 1, 2, 3, 0]], shape=(1, 20, 5))


def nan_from_other_rows(a, b):
    return (product(a, b) + np.float32(0)) + np.where(np.isnan(a[::-1, :1]), np.float32(np.nan), np.float32(0))


def test_an_element_that_strays_only_when_it_is_nan(cli):
    spec = fprev.reveal(nan_from_other_rows, shape=(8, 20, 3))
    assert (spec.evidence.status, spec.evidence.excepted) == ("partial", ("nan",))
    assert "NaN stays in its outputs" in cli(f"check {__name__}:nan_from_other_rows --shape 8,20,3").out


def test_block_scales_are_operands_too():
    spec = fprev.reveal("sim.matmul", device="b200", dtype="mxfp8", shape=(9, 64, 2))

    def with_the_scales_of_row_0(a, b, a_scales, b_scales):
        a_scales[8] = a_scales[0]
        return spec.replay(a, b, scales=(a_scales, b_scales))

    assert fprev.verify(spec, lambda a, b, s, t: spec.replay(a, b, scales=(s, t)), device="cpu")
    assert not fprev.verify(spec, with_the_scales_of_row_0, device="cpu")


@pytest.mark.parametrize("dtype", DTYPES)
def test_right_products_pass_at_thin_shapes(dtype):
    for shape in ((1, 30, 7), (7, 30, 1), (1, 1, 5)):
        assert fprev.reveal(product, shape=shape, dtype=dtype).evidence.checks["distinct whole numbers"] >= 3


def test_low_bits_from_another_column():
    def mixed(a, b):
        high = b.view(np.uint32) & np.uint32(0xFFFF0000)
        return product(a, (high | (b[:, ::-1].view(np.uint32) & np.uint32(0xFFFF))).view(np.float32))

    assert not fprev.verify(fprev.reveal(product, shape=(1, 64, 64)), mixed)


def test_diff_counts_the_outputs_that_are_seen_to_differ(cli):
    found = json.loads(cli("diff x@y (x@y)[::-1] --shape 7,16,8 --json").out)
    assert (found["causes"], found["affected_outputs"]) == (["wiring"], 6 * 8)
