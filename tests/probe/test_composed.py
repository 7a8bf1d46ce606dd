"""Kernels built from the structures of real ones, in code that shares nothing with fprev. All are imitations.

benchmarks/random_kernels.py runs many more.
"""

import json

import numpy as np
import pytest

import fprev
from fprev.analysis.describe.known_units import matching_instructions
from fprev.render.report import report
from tests.export.test_export import as_c, as_python
from tests.model.test_spec_file import SCHEMA
from tests.model.test_units import simulate
from tests.support.composed.composer import composed, pieces, residue_first
from tests.support.composed.inputs import hard_operands
from tests.support.composed.machine import BIAS, ZEROS, Kernel, Program
from tests.support.hidden import DTYPES, bits
from tests.support.hunt import expected_verdict, first_wrong_input, hunt


def on_an_h100(length, dtype, result, build, zeros="underflow keeps its sign"):
    program = Program()
    program.convert(build(program, range(length)), result)
    settings = {"alignment": 25, "floor": -133, "zeros": ZEROS.index(zeros)}
    return Kernel((8, length, 8), dtype, result, [program], settings=settings)


def in_one_run(program, terms):
    return program.mma(None, residue_first(terms, 16))


def split(program, terms, narrow=None):
    parts = [program.mma(None, pieces(part, 16)) for part in pieces(terms, 64)]
    return program.add_all(None, [program.convert(each, narrow or "float32") for each in parts], "float32")


def narrowly_split(program, terms):
    return split(program, terms, "bfloat16")


def with_bfloat16_instructions(shape):
    """As PyTorch's linear with AVX512-BF16: blocks flush, their sum does not, and its conversion does."""
    program = Program()
    orders = ([k for pair in pieces(block, 2) for k in pair[::-1]] for block in pieces(range(shape[1]), 512))
    blocks = [program.chain(program.zero(), order, "float32", fused=True, flushes=True) for order in orders]
    total = program.add_all(None, [*blocks, program.op(BIAS, "bfloat16")], "float32")
    program.convert(total, "bfloat16", flushes=True)
    return Kernel(shape, "bfloat16", "bfloat16", [program], bias="row")


KERNELS = {
    "a first step of one product": lambda: on_an_h100(97, "float16", "float32", in_one_run),
    "that, and one more step": lambda: on_an_h100(17, "float16", "float32", in_one_run),
    "a last part of one product": lambda: on_an_h100(129, "bfloat16", "float32", split),
    "narrow partials": lambda: on_an_h100(192, "bfloat16", "bfloat16", narrowly_split),
    "narrow partials, summed wide": lambda: on_an_h100(192, "bfloat16", "float32", narrowly_split),
    "narrow partials of a unit with no -0": lambda: on_an_h100(129, "bfloat16", "bfloat16", narrowly_split, "unsigned"),
}


@pytest.mark.parametrize("name", KERNELS)
def test_gpu_structures_are_exact_with_every_seed(name):
    kernel = KERNELS[name]()
    specs = [fprev.reveal(kernel, seed=seed, **kernel.options) for seed in range(3)]
    assert [spec.evidence.reason for spec in specs] == [None] * 3
    assert len({spec.fingerprint for spec in specs}) == 1
    assert first_wrong_input(specs[0], kernel) is None
    assert fprev.verify(specs[0], kernel)
    assert "h100" in [row.gpu for row in matching_instructions(specs[0])]


def test_a_lone_product_is_cut_toward_zero():
    kernel = KERNELS["a last part of one product"]()
    a, b = np.zeros((8, 129), DTYPES["bfloat16"]), np.zeros((129, 8), DTYPES["bfloat16"])
    a[0, 128], b[128, 0] = 1.75 * 2.0**-75, 2.0**-74
    assert fprev.reveal(kernel, **kernel.options).replay(a, b)[0, 0] == kernel(a, b)[0, 0] == np.float32(1e-45)


@pytest.mark.parametrize("name", ["a first step of one product", "narrow partials of a unit with no -0"])
def test_format_2_is_saved_and_exported(name, tmp_path):
    kernel = KERNELS[name]()
    fprev.reveal(kernel, **kernel.options).save(tmp_path / "spec.json")
    spec = fprev.load(tmp_path / "spec.json")
    assert spec.to_json()["version"] == 3
    SCHEMA.validate(json.loads((tmp_path / "spec.json").read_text()))
    random = np.random.default_rng(0)
    for exported, calls in ((as_c(spec, tmp_path), 200), (as_python(spec, tmp_path), 6)):
        for operands in (hard_operands(kernel, random) for _ in range(calls)):
            assert bits(exported(operands)) == bits(kernel(*operands))
            with np.errstate(invalid="ignore"):
                error = np.abs(kernel(*operands).astype(float) - np.dot(*(each.astype(float) for each in operands)))
            assert not np.any(error > 1.001 * spec.error_bound(*operands))


def test_verify_and_diff_tell_a_lone_product_from_its_rival():
    def one_wider_step(program, terms):
        return program.mma(None, [terms[:17], *pieces(terms[17:], 16)])

    kernels = KERNELS["a first step of one product"](), on_an_h100(97, "float16", "float32", one_wider_step)
    specs = [fprev.reveal(each, **each.options) for each in kernels]
    assert specs[0].tree == specs[1].tree and fprev.diff(*specs).causes == ("fused unit",)
    for spec, other in zip(specs, kernels[::-1], strict=True):
        assert not any(fprev.verify(spec, other, seed=seed) for seed in range(4))


@pytest.mark.parametrize("length, settings", [(1, {}), (33, {"split_k": 3}), (17, {"promote": 16})])
def test_sim_passes_a_lone_product_through_the_unit(length, settings):
    def build(program, terms):
        parts = [program.mma(None, [part]) for part in pieces(terms, 16)]
        return program.add_all(program.zero(), parts, "float32")

    kernel = on_an_h100(length, "bfloat16", "float32", build)
    random, options = np.random.default_rng(0), {"shape": kernel.shape, "dtype": "bfloat16", "settings": settings}
    for _ in range(300):
        operands = hard_operands(kernel, random)
        assert bits(simulate("sim.matmul", operands, **options)) == bits(kernel(*operands))
    a, b = np.zeros((8, length), DTYPES["bfloat16"]), np.zeros((length, 8), DTYPES["bfloat16"])
    a[0, -1] = b[-1, 0] = 2.0**64
    assert simulate("sim.matmul", (a, b), **options)[0, 0] == np.inf


@pytest.mark.parametrize("shape", [(6, 1000, 6), (1, 768, 8), (2, 1100, 2)])
def test_flushing_that_differs_from_node_to_node(shape):
    kernel = with_bfloat16_instructions(shape)
    spec = fprev.reveal(kernel, **kernel.options)
    assert spec.exact, spec.evidence.reason
    assert first_wrong_input(spec, kernel, calls=60) is None
    length, blocks = shape[1], -(-shape[1] // 512)
    assert f"{length:,} of {length + 1:,} terms, {length - blocks:,} of {length:,} additions, the result" in report(
        spec
    )


def test_a_product_that_is_rounded_before_its_bias():
    spec = fprev.reveal("x @ y + c", shape=(8, 40, 8), dtype="float16")
    assert spec.exact, spec.evidence.reason
    shaped = Kernel((8, 40, 8), "float16", "float16", [], bias="full")
    with np.errstate(all="ignore"):
        assert first_wrong_input(spec, shaped, lambda x, y, c: x @ y + c) is None


@pytest.mark.parametrize(
    "number", [number for number in [*range(8), *range(9, 12)] if expected_verdict(*composed(number))]
)
@pytest.mark.one_in(5)
def test_random_kernels(number):
    found = hunt(number)
    assert found.verdicts == [found.expected] * 2, found


@pytest.mark.parametrize(
    "length, dtype, result, settings",
    [
        (1, "bfloat16", "float32", {}),
        (2, "bfloat16", "bfloat16", {}),
        (2, "e4m3", "float16", {}),
        (33, "e4m3", "float16", {}),
        (129, "e4m3", "bfloat16", {"promote": 128}),
    ],
)
def test_units_that_few_terms_or_a_narrow_result_hide(length, dtype, result, settings):
    options = {"shape": (8, length, 8), "dtype": dtype, "out_dtype": result, "settings": settings}
    spec = fprev.reveal("sim.matmul", **options)
    assert spec.exact and spec.arithmetic.unit_step, spec.evidence.reason
    shaped = Kernel(options["shape"], spec.domain.dtypes[0].name, result, [])
    assert first_wrong_input(spec, shaped, lambda *arrays: simulate("sim.matmul", arrays, **options), 200) is None


@pytest.mark.parametrize("fused", [17, 58, 131])
def test_one_fused_product_among_rounded_ones_that_only_overflow_shows(fused):
    program = Program()
    total = None
    for k in range(150):
        total = program.chain(total, [k], "float32", fused=k == fused)
    kernel = Kernel((150,), "bfloat16", "float32", [program])
    x, y = np.zeros((2, 150), DTYPES["bfloat16"])
    x[[0, fused]], y[[0, fused]] = 2.0**64, (-(2.0**63), 2.0**64)
    assert fprev.reveal(kernel, **kernel.options).replay(x, y) == kernel(x, y) == 2.0**127


def test_flushing_by_software_is_not_that_of_x86():
    def chain(by_software):
        program = Program()
        total = program.zero()
        for k in range(9):
            total = program.convert(program.chain(total, [k], "float32", True, not by_software), "float32", True)
        return Kernel((9,), "float32", "float32", [program])

    x, y = np.zeros((2, 9), np.float32)
    x[4], y[4] = 2.0**-63 * (2 - 2.0**-23), 2.0**-64
    specs = [fprev.reveal(each, **each.options) for each in (chain(True), chain(False))]
    assert [spec.replay(x, y) for spec in specs] == [2.0**-126, 0]
    assert not fprev.verify(specs[0], chain(False)) and not fprev.verify(specs[1], chain(True))


def test_outputs_that_differ_only_in_flushing():
    programs = [Program(), Program()]
    for flushes, program in enumerate(programs):
        program.chain(program.zero(), range(20), "float32", fused=True, flushes=flushes)
    kernel = Kernel((9, 20, 5), "float32", "float32", programs, np.arange(9)[:, None] // 8)
    spec = fprev.reveal(kernel, **kernel.options)
    assert spec.outputs.grid()[:, 0].tolist() == [0] * 8 + [1]
    assert first_wrong_input(spec, kernel) is None


def test_a_wide_bias_after_rounding_goes_through_float32():
    def dot(x, y, c):
        rounded = (x.astype(np.float32) * y).cumsum()[-1].astype(x.dtype)
        return (np.float32(rounded) + c).astype(x.dtype)

    spec = fprev.reveal(dot, n=9, dtype=("bfloat16", "bfloat16", "float32"))
    x, y = np.zeros((2, 9), DTYPES["bfloat16"])
    x[0], y[0] = 2.0**-30, 1
    assert spec.replay(x, y, np.float32(1 + 2.0**-8)) == dot(x, y, np.float32(1 + 2.0**-8)) == 1


@pytest.mark.parametrize("number", [157, 304, 306, 347, 430, 493, 1074, 1120, 1347, 1662, 1728, 1735, 1865, 1964])
def test_rare_meetings_of_biases_short_parts_and_lanes(number):
    assert hunt(number).verdicts == ["exact"] * 2
