"""Arithmetic that no installed library happens to use."""

import numpy as np
import pytest

import fprev
from fprev.model.numerics.rounding import Mode
from fprev.model.summation.arithmetic import Scaling
from tests.support import hidden, rational, specs, trees
from tests.support.hidden import Hidden, bits

BF16 = hidden.DTYPES["bfloat16"]


def revealed(function, n, dtype="float32", **options):
    """The spec, once it is known to give the function's bits on fresh inputs."""
    spec = fprev.reveal(function, n=n, dtype=dtype, **options)
    assert spec.exact, spec.evidence.reason
    random = np.random.default_rng(n)
    for turn in range(20):
        arrays = specs.operands(spec.domain, random, turn % 5)
        with np.errstate(all="ignore"):
            assert bits(specs.replay(spec, arrays)) == bits(function(*arrays))
    return spec


def formats(step):
    return [each.format.name for each in step.roundings]


def rational_chain(rounding, dtype=np.float32):
    def total(x):
        result = rational.exact(x[0])
        for term in x[1:]:
            result = rational.plus(result, rational.exact(term), rounding)
        return dtype(float(result))

    return total


@pytest.mark.parametrize("mode", Mode)
def test_rounding_modes(mode):
    spec = revealed(rational_chain({"format": "float32", "mode": mode}), 12)
    assert spec.arithmetic.step(spec.tree.root).roundings[0].mode is mode


@pytest.mark.parametrize("format", ["bfloat16", "tf32", "e8m16"])
def test_narrow_accumulators(format):
    spec = revealed(rational_chain({"format": format}), 10)
    assert formats(spec.arithmetic.step(12)) == [format]


def test_flushed_results():
    spec = revealed(rational_chain({"format": "float32", "flush": "after-rounding"}), 10)
    assert spec.replay(np.float32([1.5 * 2.0**-126, -(2.0**-126), *[0] * 8])) == 0


def test_the_widest_accumulator_of_this_machine():
    spec = revealed(lambda x: np.float64(np.cumsum(x, dtype=np.longdouble)[-1]), 30, "float64")
    assert spec.arithmetic.step(35).roundings[-1].format.precision == np.finfo(np.longdouble).nmant + 1


def test_float32_added_in_float64_and_a_python_float_result():
    assert formats(revealed(lambda x: np.float32(x.astype(np.float64).sum()), 40).arithmetic.step(45)) == ["float64"]
    assert revealed(lambda x: float(x.sum()), 40).domain.result.name == "float64"


@pytest.mark.parametrize("narrow", [BF16, np.float16])
def test_partial_sums_rounded_to_16_bits(narrow):
    def blocks(x):
        return np.cumsum(
            [np.cumsum(part, dtype=np.float32)[-1].astype(narrow) for part in x.reshape(-1, 64)],
            dtype=np.float32,
        )[-1]

    spec = revealed(blocks, 640, narrow)
    narrowed = [node for node in range(640, spec.tree.root) if len(spec.arithmetic.step(node).roundings) == 2]
    assert spec.tree.sizes[narrowed].tolist() == [64] * 10


def test_inputs_rounded_before_use():
    def tf32(x):
        return (x.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)

    (first, _) = revealed(lambda x, y: np.dot(tf32(x.copy()), tf32(y.copy())), 40).arithmetic.step(3).factors
    assert (first.format.name, first.mode) == ("tf32", Mode.TOWARD_ZERO)
    (only,) = revealed(lambda x: x.astype(BF16).astype(np.float32).sum(), 40).arithmetic.step(3).factors
    assert (only.format.name, only.mode) == ("bfloat16", Mode.NEAREST_EVEN)


def test_products_rounded_to_a_narrower_format():
    spec = revealed(lambda x, y: (x * y).astype(np.float32).sum(), 20, "bfloat16")
    assert formats(spec.arithmetic.step(4)) == ["bfloat16"]


def test_operands_of_different_types():
    spec = revealed(lambda x, y: np.dot(x.astype(np.float32), y), 40, ("float16", "float32"))
    assert [format.name for format in spec.domain.dtypes] == ["float16", "float32"]


@pytest.mark.parametrize("pattern", ["first", "second", "alternate", "tail", "random", "one"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_which_products_are_fused(dtype, pattern):
    n = 300
    index, random = np.arange(n), np.random.default_rng(1)
    rounded = {
        "first": index == 0,
        "second": index == 1,
        "alternate": index % 2 == 0,
        "tail": index > 280,
        "random": random.random(n) < 0.5,
        "one": index == 123,
    }[pattern]
    target = Hidden(trees.chain(n), dtype)
    target.kinds[:n][rounded] = target.kinds[-1]
    spec = revealed(target.dot, n, dtype)
    assert [bool(spec.arithmetic.step(leaf).roundings) for leaf in range(n)] == rounded.tolist()


@pytest.mark.parametrize("kind", [hidden.FLOAT64, hidden.BFLOAT16])
@pytest.mark.parametrize("period", [64, 1000])
def test_odd_edges_in_a_long_chain(period, kind):
    target = Hidden(trees.chain(1500))
    target.kinds[1500 + period :: period] = kind
    spec = revealed(target.sum, 1500)
    odd = [formats(spec.arithmetic.step(node))[-1] != "float32" for node in range(1500, 2999)]
    assert odd == (target.kinds[1500:] == kind).tolist()


def test_calls_for_the_arithmetic_do_not_grow_with_n():
    small, large = (fprev.reveal("numpy.sum", n=n).evidence.calls_by_phase["arithmetic"] for n in (1024, 131_072))
    assert large < 1.2 * small


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_division_is_told_from_a_reciprocal(dtype):
    def total(x):
        return x.astype(np.float32).sum()

    divided = revealed(lambda x: (total(x) / np.float32(49)).astype(x.dtype), 49, dtype).arithmetic.finish
    multiplied = revealed(lambda x: (total(x) * np.float32(1 / 49)).astype(x.dtype), 49, dtype).arithmetic.finish
    assert (divided.scaling, divided.constant) == (Scaling.DIVIDE, 49)
    assert (multiplied.scaling, multiplied.constant) == (Scaling.MULTIPLY, np.float32(1 / 49))


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize("divisor", [2.5, 13**0.5, 19**0.5, 26**0.5, np.pi])
def test_division_by_a_constant(divisor, dtype):
    divisor = np.dtype(dtype).type(divisor)
    finish = revealed(lambda x: x.sum() / divisor, 16, dtype).arithmetic.finish
    assert (finish.scaling, finish.constant) == (Scaling.DIVIDE, divisor)


@pytest.mark.parametrize(
    "function, dtype",
    [
        (lambda x, y: (x @ y) * np.float16(0.125), "float16"),
        (lambda x, y: np.float16(x.astype("f8") @ y.astype("f8")), "float16"),
        (lambda x: x.sum().astype("f2"), "float64"),
    ],
)
def test_float16_at_either_end(function, dtype):
    assert revealed(function, 40, dtype).tree.n == 40


def test_factors_narrowed_to_float16_still_show_their_tree():
    spec = fprev.reveal(lambda x, y: x.astype("f2").astype("f4") @ y.astype("f2").astype("f4"), n=40)
    assert spec.tree == fprev.reveal("numpy.dot", n=40).tree


def test_a_bias_is_one_more_leaf():
    last = revealed(lambda x, y, c: np.cumsum(x * y)[-1] + c, 9)
    first = revealed(lambda x, y, c: np.cumsum(np.append(c, x * y))[-1], 9)
    assert last.tree.parents[9] == last.tree.root
    assert first.tree.parents[9] == first.tree.parents[0]


def test_the_sign_of_a_zero_sum():
    zeros = np.full(9, -0.0, np.float32)
    assert np.signbit(revealed(lambda x: np.cumsum(x)[-1], 9).replay(zeros))
    assert not np.signbit(revealed(lambda x: np.cumsum(x)[-1] + np.float32(0), 9).replay(zeros))


def test_jax_large_sums_say_so_if_they_are_compensated():
    import jax.numpy as jnp

    from fprev.render.report import report

    x = np.zeros(4096, np.float32)
    x[::1024] = 1, *[2.0**-25] * 3
    spec = fprev.reveal("jax.sum", n=4096)
    assert spec.replay(x) == jnp.sum(x)
    assert ("compensated" in report(spec)) == (jnp.sum(x) > 1)


def test_a_float32_accumulator_that_adds_in_float64():
    def matmul(a, b):
        total = np.zeros((len(a), b.shape[1]), np.float32)
        for column, row in zip(a.T, b, strict=True):
            total = (total + np.outer(column.astype(float), row)).astype(np.float32)
        return total

    spec = fprev.reveal(matmul, shape=(3, 20, 3))
    assert spec.exact and fprev.verify(spec, matmul), spec.evidence.reason


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_target_that_leaves_the_whole_thread_flushing(dtype):
    import torch

    def total(x):
        torch.set_flush_denormal(True)
        return np.cumsum(x)[-1]

    least = np.finfo(dtype).smallest_normal
    inputs = np.array([[least / 2, 2 * least, 0], [1.5 * least, -least, 2 * least]], dtype)
    try:
        spec = fprev.reveal(total, n=3, dtype=dtype)
    finally:
        torch.set_flush_denormal(False)
    assert [spec.replay(x) for x in inputs] == [2 * least] * 2
