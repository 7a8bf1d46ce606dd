"""`assert_accurate`, `fprev check` and `fprev error`."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import fprev
from benchmarks.checker import fprev_verdict
from fprev.testing import InconclusiveError, assert_accurate
from tests.support.kernels import DTYPES, FAULTY, RIGHT, typed

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 3000, 1), (4, 200, 3)])
def test_check_has_no_miss_and_no_false_alarm(shape, dtype):
    assert {name: fprev_verdict(typed(make()), shape, dtype, 0) for name, make in FAULTY.items()} == dict.fromkeys(
        FAULTY, False
    )
    assert {name: fprev_verdict(typed(it), shape, dtype, 0) for name, it in RIGHT.items()} == dict.fromkeys(RIGHT, True)


@pytest.mark.parametrize(
    "line, status",
    [
        ("numpy.sum -n 1", 0),
        ("numpy.dot -n 2 --dtype float64", 0),
        ("torch.sum -n 10000 --dtype bfloat16", 0),
        ("torch.linear --shape 5,300,7 --dtype float16", 0),
        ("jax.matmul --shape 5,300,7", 1),
        ("jax.matmul --shape 5,300,7 --flushes", 0),
        ("numpy.mean -n 1000 --scale 1/1000", 0),
        ("torch.mean -n 300 --dtype bfloat16 --scale 1/300", 0),
        ("numpy.sum -n 50 --dtype bfloat16", 1),
        ("numpy.sum -n 50 --dtype bfloat16 --accumulator bf16", 0),
        ("numpy.sum -n 5000 --dtype bfloat16 --accumulator bf16", 3),
        ("sim.addmm --shape 8,100,8 --dtype float16 --device v100 --truncates", 0),
        ("sim.matmul --shape 8,100,8 --truncates", 1),
        ("sim.matmul --shape 8,100,8 --truncates --inputs tf32", 0),
        ("sim.matmul --shape 8,128,8 --dtype e4m3 --truncates", 1),
        ("sim.matmul --shape 8,128,8 --dtype e4m3 --truncates --accumulator e8m13", 0),
        ("sim.matmul --shape 8,128,8 --dtype mxfp4 --device b200 --truncates", 0),
        ("sim.matmul --shape 8,100,8 --dtype float16 --device cdna2 --out-dtype float16", 1),
        ("(x*(abs(x)>=2.**-126))@y --shape 8,30,8", 1),
        ("x@(y*(abs(y)>=2.**-126)) --shape 8,30,8", 1),
        ("x@y+(c.view('u4')&0xffff0000).view('f4') --shape 4,4096,4 --bias row", 1),
        ("x@y+c --shape 4,300,4 --dtype bfloat16 --backend torch --flushes", 0),
        ("(x.astype('f4')@y.astype('f4')).astype(x.dtype)+c --shape 128,4095,128 --dtype bfloat16 --seeds 1", 0),
        ("x.sum().astype('f2')", 1),
        ("x.sum().astype('f2') --out-dtype float16", 0),
        ("x.sum().item() --dtype bfloat16 --backend torch", 0),
        ("numpy.sum --accumulator float33", 2),
        ("numpy.sum --scale -1", 2),
    ],
)
def test_check_on_real_and_simulated_targets(cli, line, status):
    done = cli(f"check {line}")
    assert done.status == status, done.out + done.err


def test_check_keeps_the_failing_input_and_recognises_a_mean(cli):
    done = cli("check numpy.mean -n 100 --json")
    found = json.loads(done.out)
    assert done.status == 1 and "--scale 1/100" in found["trials"][0]["note"]
    assert np.load(found["file"])["a"].shape == (100,)


def test_check_finds_a_result_that_does_not_scale(cli):
    done = cli("check -n 100 --json", "x.sum() if np.abs(x).max() < 2 else x.cumsum()[-1]")
    assert [each["name"] for each in json.loads(done.out)["trials"] if each["verdict"] == "failed"] == ["doubling"]


def test_a_spec_is_a_tighter_standard(cli):
    cli("reveal numpy.sum -n 20000 -o sum.json")
    assert cli("check numpy.sum --spec sum.json").status == 0
    assert cli("check np.cumsum(x)[-1] -n 20000").status == 0
    assert cli("check np.cumsum(x)[-1] --spec sum.json").status == 1
    assert "states its own" in cli("check numpy.sum --spec sum.json --truncates").err
    x = np.full(20000, 0.1, np.float32)
    assert_accurate(x.sum(), x, spec="sum.json")
    assert_accurate(x.cumsum()[-1], x)
    with pytest.raises(AssertionError, match="the spec's tree"):
        assert_accurate(x.cumsum()[-1], x, spec=fprev.load("sum.json"))


def test_zeros_pass_allclose_for_a_long_softmax_but_not_here():
    weights = np.exp(RANDOM.standard_normal((2, 390_000), np.float32))
    weights /= weights.sum(axis=1, keepdims=True)
    values = RANDOM.random((390_000, 3), np.float32) / 100
    assert np.allclose(0, weights @ values, 0.01, 0.01)
    assert_accurate(weights @ values, weights, values)
    with pytest.raises(AssertionError, match="6 of 6 outputs are wrong"):
        assert_accurate(np.zeros((2, 3), np.float32), weights, values)


def test_a_swallowed_result_is_inconclusive_but_single_outputs_near_zero_are_normal():
    x = RANDOM.standard_normal(5000, np.float32)
    a = np.stack([np.concatenate([x, -x]), np.ones(10_000, np.float32)])
    with pytest.raises(InconclusiveError):
        assert_accurate(a[0].sum(), a[0])
    assert_accurate(a.sum(axis=1), a)
    assert_accurate(np.float32(0), np.zeros(5, np.float32))


def test_a_few_outputs_above_their_bound_do_not_make_a_result_conclusive():
    a, b = RANDOM.standard_normal((2, 16, 200_000), np.float32)
    with pytest.raises(InconclusiveError):
        assert_accurate(a @ b.T, a, b.T)


def test_a_result_that_must_overflow_is_still_checked():
    a, b = np.full((4, 100), 30, np.float16), np.full((100, 4), 30, np.float16)
    a[:2] = 1
    spec = fprev.reveal("numpy.matmul", shape=(4, 100, 4), dtype="float16")
    right = spec.replay(a, b)
    for standard in (None, spec):
        assert_accurate(right, a, b, spec=standard)
        for wrong in (0, -np.inf, np.nan):
            with pytest.raises(AssertionError):
                assert_accurate(np.where(np.isinf(right), np.float16(wrong), right), a, b, spec=standard)


def test_only_non_zero_terms_count():
    x = np.zeros(1_000_000, np.float32)
    x[:2] = 1
    with pytest.raises(AssertionError):
        assert_accurate(np.float32(2 + 2**-20), x)


def test_truncation_reaches_twice_the_bound_for_rounding():
    spec = fprev.reveal("sim.dot", device="v100", dtype="float16", n=1024)
    x, y = np.full(1024, 0.999 * 2**-12, np.float16), np.full(1024, 2.0**-11, np.float16)
    x[0] = y[0] = 1
    assert_accurate(spec.replay(x, y), x, y, truncates=True)
    with pytest.raises(AssertionError):
        assert_accurate(spec.replay(x, y), x, y)


def test_batches_biases_and_other_libraries():
    import jax.numpy as jnp
    import torch

    a, b, c = (
        torch.randn(2, 3, 5, 40, requires_grad=True).bfloat16(),
        torch.randn(40, 6).bfloat16(),
        torch.randn(6).bfloat16(),
    )
    assert_accurate(a @ b, a, b)
    assert_accurate(torch.addmm(c, a[0, 0], b), a[0, 0], b, c)
    with pytest.raises(AssertionError):
        assert_accurate(a @ b, a, b, c=c)
    x = jnp.arange(1.0, 100.0) / 7
    assert_accurate(x @ x, x, x)
    assert_accurate(x.mean(), x, scale=1 / 99)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_batch_is_held_to_its_own_factors_and_bias(dtype):
    a, b, c = (RANDOM.random(shape).astype(dtype) for shape in ((2, 1, 4, 9), (3, 9, 5), (2, 3, 1, 5)))
    assert_accurate(a @ b + c, a, b, c)
    for wrong in (a @ b[::-1] + c, a @ b + c[::-1]):
        with pytest.raises(AssertionError):
            assert_accurate(wrong, a, b, c)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_that_are_not_finite(dtype):
    a = np.array([[1, 2], [np.inf, 1], [np.nan, 1], [np.finfo(dtype).max] * 2], dtype)
    with np.errstate(all="ignore"):
        right = a.sum(axis=1)
    assert_accurate(right, a)
    for row, value in ((0, np.nan), (0, np.inf), (1, 1.0), (1, -np.inf), (2, 1.0), (2, np.inf), (3, 1.0)):
        with pytest.raises(AssertionError):
            assert_accurate(np.where(np.arange(4) == row, dtype(value), right), a)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ((np.ones(3), np.ones((2, 4)), np.ones(4)), r"shape \(3,\), but these operands give \(2,\)"),
        ((np.ones(2), np.ones((2, 4)), np.ones(3)), "no matrix product"),
        ((np.float64(0), np.ones(0)), "empty"),
        ((3.0, np.ones(3, np.float32)), "a Python float"),
        ((np.float64(3), np.ones(3, int)), "an operand must be an array of floating-point numbers"),
        ((np.float64(3),), "one operand for a sum"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(fprev.FprevError, match=message):
        assert_accurate(*arguments)


def test_error_on_data_gives_the_true_figures(cli):
    x = np.full(30_000, 2320.3, np.float32)
    x[0] = -1e7
    np.save("x.npy", x)
    done = cli("error numpy.sum np.cumsum(x)[-1] --data x.npy --json")
    (found,) = json.loads(done.out)["runs"][0]["measurements"]
    exact = math.fsum(x)
    assert float.fromhex(found["exact"]) == exact and found["more_accurate"] == "A"
    assert found["condition_number"] == pytest.approx(math.fsum(abs(x)) / exact)
    chain, error = found["sides"][1], abs(float(x.cumsum()[-1]) - exact)
    assert chain["most_ulps"] == error / np.spacing(np.float32(exact))
    assert chain["relative"] == pytest.approx(error / exact) and chain["relative"] <= chain["relative_bound"]
    cli("reveal numpy.sum -n 30000 -o sum.json")
    assert "equally accurate" in cli("error sum.json numpy.sum --data x.npy").out


def test_error_reports_each_distribution_apart_and_claims_no_winner_by_chance(cli):
    found = json.loads(cli("error np.cumsum(x)[-1] math.fsum(x) -n 3000 --json").out)["runs"][0]["measurements"]
    assert len(found) == 4 and {each["more_accurate"] for each in found} == {"B"}
    assert {each["sides"][1]["relative_bound"] for each in found} == {None}
    found = json.loads(cli("error np.cumsum(x)[-1] np.cumsum(x[::-1])[-1] -n 3000 --json").out)["runs"][0][
        "measurements"
    ]
    assert {each["more_accurate"] for each in found} == {None}


def test_error_of_products_and_its_plot(cli):
    np.savez("ab.npz", a=RANDOM.random((5, 64), np.float32), b=RANDOM.random((64, 3), np.float32))
    assert "A is more accurate (closer on 15" in cli("error numpy.matmul sim.matmul --data ab.npz").out
    assert "15 results" in cli("error numpy.matmul --data ab.npz:a ab.npz:b").out
    assert cli("error numpy.sum np.cumsum(x)[-1] --vary n=10,100 -o error.svg").status == 0
    assert "<svg" in Path("error.svg").read_text()


@pytest.mark.parametrize("other", ["(x*x).sum(1)", "np.sqrt((x*x).sum(0))"])
def test_error_refuses_another_ending_or_other_terms(cli, other):
    done = cli("error --input 6,6", "np.sqrt((x*x).sum(1))", other)
    assert done.status == 2 and "different things" in done.err


@pytest.mark.parametrize(
    "line, status, message",
    [
        ("np.log(np.cosh(x).sum()) -n 9", 3, "no exact result"),
        ("np.sort(x).cumsum()[-1] (x*x).sum() -n 16", 3, "no exact result"),
        ("numpy.sum numpy.mean -n 9", 2, "different things"),
        ("numpy.sum numpy.dot -n 9", 2, "different operands"),
        ("numpy.sum --dtype float16 --data x.npy", 2, "float16 cannot hold"),
        ("numpy.sum -n 8 --data x.npy", 2, "has shape (9,)"),
        ("numpy.sum --data x.npy -o e.svg", 2, "one size"),
        ("numpy.sum --b-dtype float16", 2, "live target"),
    ],
)
def test_error_refuses_what_it_cannot_judge(cli, line, status, message):
    np.save("x.npy", RANDOM.random(9))
    done = cli(f"error {line}")
    assert done.status == status and message in done.err
