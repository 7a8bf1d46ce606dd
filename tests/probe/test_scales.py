"""Constants and scale operands, wherever in the tree they are applied."""

import json
import math
from fractions import Fraction
from functools import partial
from itertools import product as product_of

import numpy as np
import pytest

import fprev
from fprev.testing import assert_accurate
from tests.probe.test_refusals import chain
from tests.probe.test_structures import EXAMPLES, operands, replayed, require_reproduced, revealed, with_signature
from tests.probe.test_wiring import product
from tests.support import exported, gpu_kernels
from tests.support.gpu_kernels import fma
from tests.support.hidden import bits

F32, SHAPE = np.float32, (4, 30, 4)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def in_blocks(a, b, start, alpha):
    """As a BLAS does: each block of K is scaled as it is added to the result."""
    for k in range(0, len(b), 12):
        start = fma(F32(alpha), product(a[:, k : k + 12], b[k : k + 12]), start)
    return start


def fused_chain(a, b):
    total = a[:, :1] * b[0]
    for k in range(1, len(b)):
        total = fma(a[:, k, None], b[k], total)
    return total


CONSTANTS = {
    "each term divided": (lambda x: chain(x / F32(48)), {"n": 30}),
    "each float16 term multiplied": (lambda x: chain(x * np.float16(0.3)), {"n": 30, "dtype": "float16"}),
    "the first factor by a power of two": (lambda a, b: product(a / 8, b), {"shape": SHAPE}),
    "the second factor": (lambda a, b: fused_chain(a, b * F32(0.3)), {"shape": SHAPE}),
    "the second factor of a wide product": (lambda a, b: product(a, b / 8), {"shape": (1, 30, 16)}),
    "each product": (lambda x, y: chain(x * y / F32(3)), {"n": 30}),
    "each block": (lambda a, b: in_blocks(a, b, F32(0), 0.3), {"shape": SHAPE}),
    "each block by a power of two": (lambda a, b: in_blocks(a, b, F32(0), 0.5), {"shape": SHAPE}),
    "each block, and the bias": (lambda a, b, c: in_blocks(a, b, F32(-0.7) * c, 3), {"shape": SHAPE}),
    "the bias alone": (lambda a, b, c: product(a, b) + F32(0.1) * c, {"shape": SHAPE, "bias": "row"}),
    "both alike": (lambda a, b, c: F32(0.3) * product(a, b) + F32(0.3) * c, {"shape": SHAPE}),
    "the bias divided": (lambda a, b, c: product(a, b) + c / F32(3), {"shape": SHAPE}),
    "minus the sum": (lambda x: -chain(x), {"n": 30}),
    "minus each term": (lambda x: chain(x / F32(-3)), {"n": 30}),
    "minus the first factor": (lambda a, b: fused_chain(-a, b), {"shape": SHAPE}),
    "the bias minus the product": (lambda a, b, c: c - product(a, b), {"shape": SHAPE}),
    "minus each block": (lambda a, b, c: in_blocks(a, b, c, -0.3), {"shape": SHAPE}),
    "constants that nobody would write": (
        partial(gpu_kernels.alpha_beta, alpha=0.73519486, beta=1.2840254),
        {"shape": (4, 32, 4), "dtype": "bfloat16"},
    ),
}


@pytest.mark.parametrize("name", CONSTANTS)
def test_a_constant_is_found_where_it_is_applied(name, tmp_path):
    function, options = CONSTANTS[name]
    spec = fprev.reveal(function, **options)
    require_reproduced(spec, function, tmp_path)
    assert spec.fingerprint.startswith("v2:")


@pytest.mark.parametrize("name", [name for name in CONSTANTS if "minus" in name])
def test_a_negative_constant_keeps_the_signs_of_zeros_and_its_bound(name):
    function, options = CONSTANTS[name]
    spec, random = fprev.reveal(function, **options), np.random.default_rng(0)
    for values in product_of([[0.0], [-0.0], [0.0, -0.0], [1, -1]], repeat=len(spec.domain.operands)):
        arrays = [np.resize(F32(own), shape) for own, (shape, _, _) in zip(values, spec.domain.operands, strict=True)]
        assert bits(replayed(spec, arrays)) == bits(function(*arrays))
    arrays = [random.standard_normal(shape, F32) for shape, _, _ in spec.domain.operands]
    assert_accurate(function(*arrays), *arrays, spec=spec)
    with pytest.raises(AssertionError):
        assert_accurate(-function(*arrays), *arrays, spec=spec)


@pytest.mark.parametrize("before, after", [(0.125, 1), (0.3, 1), (8, 1), (1, 2)])
def test_a_constant_does_not_hide_which_narrow_products_are_fused(before, after):
    def kernel(a, b):
        a, b = (a.astype(F32) * F32(before)).astype(a.dtype).astype(F32), b.astype(F32)
        total = a[:, :1] * b[0]
        for k in range(1, len(b)):
            total = total + a[:, k, None] * b[k] if k == 17 else fma(a[:, k, None], b[k], total)
        return total * F32(after)

    spec = fprev.reveal(kernel, shape=SHAPE, dtype="bfloat16")
    assert spec.exact and [leaf for leaf in range(30) if spec.arithmetic.step(leaf).roundings] == [0, 17]


def test_a_scaled_float16_factor_is_rounded_twice_if_it_is():
    def kernel(a, b):
        return product(a.astype(F32), (b.astype(F32) * F32(0.3)).astype(np.float16).astype(F32))

    spec, a = fprev.reveal(kernel, shape=(1, 4, 1024), dtype="float16"), np.eye(1, 4, dtype=np.float16)
    for first in (0, 0x3C00):  # every subnormal number, and every significand
        b = np.tile((first + np.arange(1024, dtype=np.int16)).view(np.float16), (4, 1))
        assert bits(spec.replay(a, b)) == bits(kernel(a, b))


def test_an_edge_tile_that_scales_otherwise_is_a_class_of_its_own(tmp_path):
    def kernel(a, b, c):
        sums = product(a, b)
        result = fma(F32(0.3), sums, c)
        result[:, -1] = F32(0.3) * sums[:, -1] + c[:, -1]
        return result

    spec = fprev.reveal(kernel, shape=(12, 10, 17))
    assert spec.outputs.grid()[0].tolist() == [0] * 16 + [1]
    require_reproduced(spec, kernel, tmp_path)


@pytest.mark.parametrize("constant", [0.5, 2])
def test_equal_constants_on_the_sum_and_the_bias_are_not_one_on_their_total(constant):
    def kernel(a, b, c):
        return (F32(constant) * product(a.astype(F32), b.astype(F32)) + F32(constant) * c.astype(F32)).astype(c.dtype)

    spec = fprev.reveal(kernel, shape=(2, 8, 2), dtype="bfloat16")
    a, b, c = (np.ones(shape, format.dtype) for shape, _, format in spec.domain.operands)
    a[:, 0] = 2.0**127
    for bias in (2.0**127, -(2.0**127)):
        c[:] = bias
        assert bits(spec.replay(a, b, c)) == bits(kernel(a, b, c))


def _split_in_two(a, b):
    return product(a[:, :16], b[:16]) + product(a[:, 16:], b[16:])


def _low_bits_of(scales, others):
    return (scales.view(np.int32) & -256 | others.view(np.int32) & 255).view(F32)


ODD_WITH_SCALES = {
    "flushes a scale": ("tensor", lambda a, b, s, t: product(a, b) * np.where(abs(s) < 2.0**-126, 0 * s, s) * t),
    "clamps a scale": ("tensor", lambda a, b, s, t: product(a, b) * np.minimum(s, F32(1e30)) * t),
    "takes zero for one": ("tensor", lambda a, b, s, t: product(a, b) * s * np.where(t == 0, 1, t)),
    "another path": ("tensor", lambda a, b, s, t: (product if s == t == 1 else _split_in_two)(a, b) * s * t),
    "another row's bits": ("row", lambda a, b, s, t: product(a, b) * _low_bits_of(s, np.roll(s, 8, axis=0)) * t),
}


@pytest.mark.parametrize("name", ODD_WITH_SCALES)
def test_a_kernel_that_is_odd_only_with_real_scales_is_not_exact(name):
    scales, kernel = ODD_WITH_SCALES[name]
    for seed in range(3):
        spec = fprev.reveal(
            lambda a, b, s, t: kernel(a, b, s, t).astype(np.float16), shape=(16, 32, 2), scales=scales, seed=seed
        )
        assert (spec.evidence.status, spec.evidence.cause) == ("order-only", "scaling")


def test_check_and_error_know_scales(cli, tmp_path):
    good, cut = tmp_path / "kernels.py:good", tmp_path / "kernels.py:cut"
    (tmp_path / "kernels.py").write_text(
        "def good(a, b, s, t): return a @ b * s * t\ndef cut(a, b, s, t): return a @ b * s.astype('float16') * t\n"
    )
    assert cli(f"check {good} --shape 4,16,4 --scales row").status == 0
    done = cli(f"check {cut} --shape 4,16,4 --scales row")
    assert done.status == 1 and "real scales: " in done.out
    assert "A is more accurate" in cli(f"error {good} {cut} --shape 4,16,4 --scales row").out
    for target in ("0.3*(x@y)+1.7*c", "x@y-c", "(x/48)@y"):
        assert cli(f"reveal {target} --shape 4,16,4 -o spec.json").status == 0
        assert cli(f"check {target} --spec spec.json").status == 0


def test_a_sum_that_is_added_to_zero_before_its_scales():
    def product(x, y, scale_a, scale_b):
        total = np.zeros((3, 2), np.float32)
        for k in range(8):
            total = (total + x[:, k, None].astype(float) * y[k]).astype(np.float32)
        return (total + 0) * scale_a * scale_b

    spec = fprev.reveal(product, shape=(3, 8, 2), scales="row")
    x, y = np.full((3, 8), -(2.0**-100), np.float32), np.full((8, 2), 2.0**-100, np.float32)
    for sign in (1, -1):
        scales = np.full((3, 1), sign, np.float32), np.ones((1, 2), np.float32)
        assert bits(spec.replay(x, y, scales=scales)) == bits(product(x, y, *scales))


def test_scales_in_an_expression_and_as_people_keep_them():
    spec = fprev.reveal("x @ y * scale_a * scale_b", shape=(3, 8, 2), scales="row")
    a, b, scale_a, scale_b = operands(spec.domain, np.random.default_rng(0))
    assert bits(spec.replay(a, b, scales=(scale_a[:, 0], scale_b[0]))) == bits(a @ b * scale_a * scale_b)
    with pytest.raises(fprev.FprevError, match="has shape"):
        spec.replay(a, b, scales=(scale_b[0], scale_a[:, 0]))


@pytest.mark.parametrize(
    "text, words", [("x @ y + 0 * c", "the bias does not reach"), ("0 * (x @ y) + c", "non-zero term gives 0")]
)
def test_a_constant_of_zero_is_named(text, words):
    with pytest.raises(fprev.UnexplainedError, match=words):
        fprev.reveal(text, shape=SHAPE)


def test_tf32_is_not_taken_for_a_constant_on_each_term():
    options = {"shape": (4, 24, 4), "settings": {"alpha": 0.75, "beta": 1.5}}
    spec = fprev.reveal("sim.addmm", **options)
    assert spec.exact and fprev.verify(spec, "sim.addmm") and not spec.arithmetic.step(0).scales


def test_pytorch_on_a_cpu():
    import torch

    spec = fprev.reveal(lambda x, y, c: torch.addmm(c, x, y, alpha=0.5), shape=(8, 40, 8), backend="torch")
    arrays = operands(spec.domain, np.random.default_rng(0))
    a, b, c = map(torch.from_numpy, arrays)
    assert bits(replayed(spec, arrays)) == bits(torch.addmm(c, a, b, alpha=0.5).numpy())


@pytest.mark.parametrize("rounds", [False, True])
def test_factors_that_are_dequantised_first(rounds, tmp_path):
    def dequantised(a, b, scale_a, scale_b):
        return (product if rounds else fused_chain)(a.astype(F32) * scale_a, b.astype(F32) * scale_b)

    require_reproduced(fprev.reveal(dequantised, shape=SHAPE, dtype="e4m3", scales="row"), dequantised, tmp_path)


def test_blocks_that_end_short_in_every_export(tmp_path):
    function = partial(gpu_kernels.block_scaled, block=32)
    spec = fprev.reveal(function, shape=(2, 80, 35), dtype="e4m3", scales="1x32,32x32")
    assert spec.domain.scale_shapes == ((2, 3), (3, 2))
    require_reproduced(spec, function, tmp_path)


@pytest.mark.parametrize("dtype", ["mxfp8", "mxfp4", "nvfp4"])
def test_block_scaled_dtypes_export(dtype, tmp_path):
    spec, random = fprev.reveal("sim.matmul", device="b200", dtype=dtype, shape=(2, 128, 2)), np.random.default_rng(0)
    exports = (exported.as_c, exported.as_python, exported.as_cuda_on_the_host, *exported.OTHERS)
    programs = [export(spec, tmp_path) for export in exports]
    for _ in range(10):
        arrays = [random.standard_normal(shape).astype(format.dtype) for shape, _, format in spec.domain.operands[:2]]
        arrays += [
            np.exp2(random.uniform(-6, 8, shape)).astype(format.dtype) for shape, _, format in spec.domain.operands[2:]
        ]
        assert all(bits(program(arrays)) == bits(replayed(spec, arrays)) for program in programs)


RIVALS = [
    ("row-wise scales, a first", "row-wise scales, b first"),
    ("row-wise scales, both first, with bias", "row-wise scales, a first, with bias"),
    ("alpha and beta, sum fused", "alpha and beta, neither fused"),
]


@pytest.mark.parametrize("one, other", RIVALS)
def test_another_way_to_scale_fails_verify_and_has_a_witness(one, other):
    functions = [with_signature(EXAMPLES[name]) for name in (one, other)]
    assert fprev.verify(revealed(one), functions[0]) and not fprev.verify(revealed(one), functions[1])
    found = fprev.diff(revealed(one), revealed(other))
    assert found.causes == ("scaling",)
    assert bits(found.results) == bits([each(*found.witness)[found.output] for each in functions])


def test_a_constant_on_the_terms_differs_from_one_on_the_total():
    specs = [fprev.reveal(each, n=30) for each in (lambda x: chain(x / F32(48)), lambda x: chain(x) / F32(48))]
    assert fprev.diff(*specs).causes == ("scaling",)


@pytest.mark.parametrize(
    "name, alpha, beta", [("alpha and beta, bias fused", 0.3, 1.7), ("row-wise scales, a first, with bias", 1, 1)]
)
def test_bounds_are_around_the_scaled_exact_result(name, alpha, beta):
    spec, exactly = revealed(name), np.vectorize(lambda value: Fraction(float(value)), otypes=[object])
    arrays = operands(spec.domain, np.random.default_rng(2))
    a, b, c, *scales = map(exactly, arrays)
    exact = exactly(F32(alpha)) * (a @ b) * math.prod(scales) + exactly(F32(beta)) * c
    result, keywords = EXAMPLES[name].function(*arrays), {"c": arrays[2], "scales": arrays[3:]}
    bound = spec.error_bound(*arrays[:2], **keywords)
    assert np.all(np.abs(exactly(result) - exact) <= bound)
    assert_accurate(result, *arrays[:2], spec=spec, **keywords)
    with pytest.raises(AssertionError):
        assert_accurate(result * result.dtype.type(1.25), *arrays[:2], spec=spec, **keywords)


def test_what_no_model_fits_is_not_exact():
    def by_roots(a, b, scale_a, scale_b):
        return product(a, b) * np.sqrt(scale_a * scale_a) * scale_b

    def by_another_row(a, b, scale_a, scale_b):
        return product(a, b) * scale_a[::-1] * scale_b

    assert fprev.reveal(by_roots, shape=SHAPE, scales="row").evidence.cause == "scaling"
    for function, options, cause in [
        (by_another_row, {"scales": "row"}, "wiring"),
        (lambda a, b, c: product(a, b) + c * F32(0.1) * F32(3), {}, "scaling"),
        (lambda a, b, c: product(a, b) + c[:, [0, 1, 2, 2]] * F32(0.1), {}, "wiring"),
    ]:
        with pytest.raises(fprev.UnexplainedError) as caught:
            fprev.reveal(function, shape=SHAPE, **options)
        assert caught.value.cause == cause


@pytest.mark.parametrize(
    "options, words",
    [
        ({"scales": "rows"}, "bad scales 'rows'"),
        ({"scales": "1x128,64x128"}, "must agree along K"),
        ({"scales": "row", "dtype": "mxfp8", "device": "b200"}, "has its own"),
        ({"settings": {"beta": 2}}, "beta needs a bias"),
        ({"settings": {"alpha": "nan"}}, "takes a number"),
    ],
)
def test_bad_requests(options, words):
    with pytest.raises(fprev.FprevError, match=words):
        fprev.reveal("sim.matmul", **{"shape": (2, 64, 2), "dtype": "float16"} | options)


@pytest.mark.parametrize(
    "old, new, words",
    [
        ('"multiply": "scale_b"', '"multiply": "scale_a"', "each scale operand once"),
        ('"scales": "row"', '"scales": "1x32,32x1"', "one block's scales to terms of another"),
        ('"multiply": "scale_b"', '"multiply": "scale_b", "factor": 0', "a factor that a node does not have"),
        ('"version": 3', '"version": 1', "only version 2"),
    ],
)
def test_a_file_whose_scales_make_no_sum_is_refused(old, new, words, tmp_path):
    revealed("row-wise scales, a first").save(path := tmp_path / "spec.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"fingerprint": None}).replace(old, new))
    with pytest.raises(fprev.FprevError, match=words):
        fprev.load(path)
