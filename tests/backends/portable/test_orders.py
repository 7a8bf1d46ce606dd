"""The orders that docs/portable.md promises, against references that are written out here in NumPy."""

import numpy as np
import pytest
import scipy.special
import torch
from torch.nn import functional

import fprev
from tests.support.attention import fma
from tests.support.portable import DTYPES, VECTOR_SETS, hash_of, portably

F32 = np.float32


def in_lanes(x, y, lanes=16):
    x, y = x.float().numpy(), y.float().numpy()
    sums = np.zeros((lanes, len(x), y.shape[1]), F32)
    for k in range(len(y)):
        sums[k % lanes] = fma(x[:, k, None], y[k], sums[k % lanes])
    while len(sums) > 1:
        sums = sums[: len(sums) // 2] + sums[len(sums) // 2 :]
    return torch.from_numpy(sums[0] + F32(0))


def laid_out(tensor, random):
    """The same values, with other strides, and at any address."""
    way = random.integers(4)
    if way == 0:
        return tensor.mT.contiguous().mT
    if way == 1:
        return tensor.repeat_interleave(2, -1)[..., ::2]
    if way == 2 and tensor.numel():
        memory = torch.empty(tensor.nbytes + 2, dtype=torch.uint8).untyped_storage()[2:]
        return tensor.new_empty(0).set_(memory, 0, tensor.shape).copy_(tensor)
    return tensor


@pytest.mark.parametrize("kernels", VECTOR_SETS)
@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_a_product_has_16_lanes_at_any_shape_and_layout(kernels, dtype):
    random = np.random.default_rng(27)
    torch.manual_seed(0)
    for _ in range(120):
        rows, columns = random.choice([1, 2, 3, 4, 5, 9, 12, 13, 33, 70, 150], 2)
        terms = random.choice([0, 1, 2, 7, 16, 17, 40, 64, 300])
        x, y, bias = (torch.randn(shape).to(dtype) for shape in ((rows, terms), (terms, columns), (columns,)))
        product = in_lanes(x, y).to(dtype)
        with portably(kernels, threads=int(random.integers(1, 4))):
            x, y = laid_out(x, random), laid_out(y, random)
            found = x @ y, torch.addmm(bias, x, y), torch.stack([x, x]).bmm(y.expand(2, -1, -1))[1], x @ y[:, 0]
        assert hash_of(*found) == hash_of(product, product + bias, product, product[:, 0]), (rows, terms, columns)


def test_a_long_product_in_a_gradient_has_more_lanes():
    x, y, gradient = torch.zeros(2, 3, requires_grad=True), torch.randn(3, 9000), torch.randn(2, 9000)
    with fprev.portable():
        (x @ y).backward(gradient)
        assert torch.equal(gradient @ y.T, in_lanes(gradient, y.T))
    assert torch.equal(x.grad, in_lanes(gradient, y.T, lanes=64))


@pytest.mark.parametrize("shift", range(1, 18))
def test_zeros_before_and_after_change_no_product(shift):
    x, y = torch.randn(5, 700), torch.randn(700, 6)
    with fprev.portable():
        assert torch.equal(functional.pad(x, (shift, 3)) @ functional.pad(y, (0, 0, shift, 3), value=1), x @ y)


def test_a_convolution_is_the_product_of_its_windows():
    x, weight, bias = torch.randn(2, 5, 9, 8), torch.randn(7, 5, 3, 2), torch.randn(7)
    windows = functional.unfold(x, (3, 2), dilation=(1, 2), padding=1, stride=2)
    wanted = torch.stack([in_lanes(weight.flatten(1), each) for each in windows]) + bias[:, None]
    with fprev.portable():
        for layout in (torch.contiguous_format, torch.channels_last):
            found = functional.conv2d(x.contiguous(memory_format=layout), weight, bias, 2, 1, (1, 2))
            assert torch.equal(found.flatten(2), wanted) and found.is_contiguous(memory_format=layout)


@pytest.mark.parametrize("kernels", VECTOR_SETS)
def test_a_sum_is_one_chain_in_float64(kernels):
    random = np.random.default_rng(28)
    for _ in range(80):
        shape = tuple(random.choice([1, 2, 9, 20, 300], 3))
        axes = tuple(int(each) for each in np.flatnonzero(random.random(3) < 0.5)) or (2,)
        # Terms that cancel, so that even float64's order shows.
        values = (random.standard_normal(shape) + random.choice([0, 2.0**45, -(2.0**45)], shape)).astype(F32)
        terms = np.moveaxis(values, axes, range(len(axes))).reshape(-1, *np.delete(shape, axes))
        total = np.cumsum(terms, 0, np.float64)[-1]
        with portably(kernels):
            x = laid_out(torch.from_numpy(values), random)
            assert np.array_equal(x.sum(axes), total.astype(F32))
            assert np.array_equal(x.mean(axes), (total / len(terms)).astype(F32))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("kernels", VECTOR_SETS)
def test_16_bits_are_read_whole_and_rounded_to_nearest(dtype, kernels):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    with portably(kernels):
        squares = every**2
        scaled = torch.add(torch.zeros_like(every), every, alpha=1.5)
    for found, wanted in ((squares, every.float() ** 2), (scaled, every.float() * 1.5 + 0.0)):
        assert hash_of(found.nan_to_num(7, 8, 9)) == hash_of(wanted.to(dtype).nan_to_num(7, 8, 9))


EXACT_VALUES = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "reciprocal")},
    **{name: getattr(np, name) for name in ("arctan", "arcsin", "arccos", "arcsinh", "arccosh", "arctanh")},
    **{name: getattr(scipy.special, name) for name in ("erf", "erfc", "erfinv")},
    "sigmoid": scipy.special.expit,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def of_every_size(random, count):
    ends = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 0.5, 2, -2, 3, -3]
    scattered = random.integers(2**32, size=count, dtype=np.uint32).view(F32)
    return np.concatenate([ends, scattered, random.standard_normal(count) * 3, random.uniform(-1, 1, count)]).astype(
        F32
    )


def assert_within_an_ulp(found, wanted):
    nearest = wanted.astype(F32)
    is_far = ~(np.abs(found - wanted) <= 0.6 * np.spacing(np.abs(nearest)).astype(float)) & (found != nearest)
    assert not (is_far & ~(np.isnan(found) & np.isnan(wanted))).any()


@pytest.mark.parametrize("name", EXACT_VALUES)
@np.errstate(all="ignore")
def test_functions_are_all_but_correctly_rounded(name):
    x = of_every_size(np.random.default_rng(29), 20_000)
    with fprev.portable():
        found = getattr(torch, name)(torch.from_numpy(x)).numpy()
    assert_within_an_ulp(found, EXACT_VALUES[name](x.astype(float)))


@pytest.mark.parametrize("name", ["pow", "atan2", "hypot"])
@np.errstate(all="ignore")
def test_so_are_those_of_two_arguments(name):
    x = of_every_size(np.random.default_rng(30), 60)
    with fprev.portable():
        found = getattr(torch, name)(torch.from_numpy(x)[:, None], torch.from_numpy(x)).numpy()
    assert_within_an_ulp(found, getattr(np, name)(x.astype(float)[:, None], x.astype(float)))


@pytest.mark.parametrize(
    "function",
    [functional.gelu, lambda x: functional.gelu(x, approximate="tanh"), functional.silu, lambda x: x.softmax(-1)],
    ids=["gelu", "gelu by tanh", "silu", "softmax"],
)
def test_the_fast_functions_are_about_as_close_as_pytorchs(function):
    x = torch.linspace(-20, 20, 200_000).view(-1, 2000).mT.contiguous().requires_grad_()
    weights = torch.rand(x.shape, generator=torch.Generator().manual_seed(0))

    def with_its_gradient(x):
        y = function(x)
        return y.detach(), *torch.autograd.grad(y, x, weights.to(x.dtype))

    with fprev.portable():
        found = with_its_gradient(x)
    for ours, theirs, truth in zip(found, with_its_gradient(x), with_its_gradient(x.double()), strict=True):
        assert (ours - truth).norm() <= 1.5 * (theirs - truth).norm()


def test_a_revealed_product_exports_its_bits(cli):
    shown = cli("reveal torch.matmul --shape 3,100,5 --set portable=true -o product.json")
    assert "16 lanes, combined pairwise, the farthest first" in shown.out
    spec = fprev.load("product.json")
    program = {"__name__": "port"}
    exec(fprev.export_code(spec, "python"), program)
    x, y = torch.randn(3, 100), torch.randn(100, 5)
    assert spec.exact and program["replay"](x.tolist(), y.tolist()) == in_lanes(x, y).tolist()
    assert fprev.verify(spec, "torch.matmul")
