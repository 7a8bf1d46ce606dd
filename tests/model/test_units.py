"""Fused units: the simulator, and discovery from calls alone. Everything here is simulated."""

import ctypes

import numpy as np
import pytest

import fprev
from fprev.analysis.describe.known_units import matching_instructions
from fprev.model.numerics.formats import dtype_format
from fprev.render.report import report
from fprev.targets.options import Options
from fprev.targets.request import resolve
from fprev.units import INSTRUCTIONS
from tests.support import SUPPORT, specs
from tests.support.hidden import bits, compiled
from tests.support.naming import is_named


def simulate(name, arrays, **options):
    with resolve(name, Options(**options)).open() as target:
        for operand, array in enumerate(arrays):
            target.write(operand, array)
        return target.call()


def assert_replays(spec, function, rounds=10):
    assert spec.exact, spec.evidence.reason
    random = np.random.default_rng(1)
    for turn in range(rounds):
        arrays = specs.operands(spec.domain, random, turn % 5)
        assert bits(specs.replay(spec, arrays)) == bits(function(*arrays)), f"kind {turn % 5}"


@pytest.mark.parametrize("device, ways", [("v100", 5), ("a100", 9), ("h100", 17)])
def test_multiway_nodes_as_the_paper_measured(device, ways):
    spec = fprev.reveal("sim.matmul", device=device, dtype="float16", n=32)
    assert spec.tree.arities.tolist() == [ways - 1] + [ways] * (32 // (ways - 1) - 1)
    assert device in [row.gpu for row in matching_instructions(spec)]
    assert "SIMULATED" in report(spec) and "simulated" in spec.environment["hardware"]


ROWS = [(row, name) for row in INSTRUCTIONS for name in row.inputs]


@pytest.mark.parametrize(
    "row, name", ROWS, ids=[f"{row}-{name}-{row.accumulator}".replace(" ", "-") for row, name in ROWS]
)
@pytest.mark.one_in(6)
def test_each_known_instruction_is_found_and_named(row, name):
    blocks = name.startswith(("mx", "nv"))
    options = {
        "shape": (8, 192 if blocks else 3 * row.span + 3, 8),
        "device": row.gpu,
        "dtype": "float32" if name == "tf32" else name,
        "settings": {"instruction": row.name, "accumulator": row.accumulator.name},
    }
    spec = fprev.reveal("sim.addmm", out_dtype=row.accumulator.name, **options)
    assert_replays(spec, lambda *arrays: simulate("sim.addmm", arrays, out_dtype=row.accumulator.name, **options), 5)
    assert (row in matching_instructions(spec)) == (row.unit is not None)
    assert ("unconfirmed" in spec.environment["simulated"]) != row.confirmed


@pytest.mark.parametrize("number, row", list(enumerate(row for row in INSTRUCTIONS if row.gpu == "h100")), ids=str)
def test_a_narrow_result_still_names_its_unit(number, row):
    """`python -m benchmarks.named_units` tries every row, dtype and result, with and without split-K."""
    assert is_named(row, row.inputs[-1], "bfloat16", split_k=1 + number % 2)


@pytest.mark.parametrize(
    "dtype, out_dtype, settings",
    [
        ("float16", "float16", {}),
        ("bfloat16", "bfloat16", {}),
        ("float16", "float32", {"split_k": 3}),
        ("float16", "float16", {"split_k": 4, "partials": "narrow"}),
        ("bfloat16", "bfloat16", {"split_k": 2, "partials": "narrow"}),
        ("e4m3", "float32", {"promote": 128}),
        ("e5m2", "bfloat16", {"promote": 64, "split_k": 2}),
        ("float32", "float32", {"tf32_rounding": "nearest-even"}),
    ],
)
def test_what_libraries_put_around_the_unit(dtype, out_dtype, settings):
    options = {
        "shape": (8, 500, 8),
        "device": "h100",
        "dtype": dtype,
        "out_dtype": out_dtype,
        "settings": settings,
    }
    spec = fprev.reveal("sim.matmul", **options)
    assert_replays(spec, lambda *arrays: simulate("sim.matmul", arrays, **options))
    assert len(spec.tree.children(spec.tree.root)) == 2 or not settings.keys() & {"split_k", "promote"}


def test_a_floor_is_measured_where_the_dtypes_reach_it():
    def unit(dtype):
        spec = fprev.reveal("sim.matmul", device="a100", dtype=dtype, shape=(4, 32, 4))
        return spec.arithmetic.step(spec.tree.root).unit, spec.evidence.not_observable

    wide, narrow = unit("bfloat16"), unit("float16")
    assert wide[0].floor == -132 and "floor" not in wide[1]
    assert narrow[0].floor is None and "floor" in narrow[1]


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.one_in(8)
def test_units_that_are_in_no_table(seed):
    random = np.random.default_rng(seed)
    format = dtype_format(["float16", "bfloat16", "float16", "e4m3", "e5m2"][seed % 5])
    result = dtype_format("float32" if seed % 3 else "float16" if format.name == "float16" else "bfloat16")
    width, alignment = (
        int(random.choice([2, 3, 4, 6, 8, 12, 16, 32])),
        int(random.integers(13, 24 if format.precision < 8 else 29)),
    )
    parameters = {
        "width": width,
        "alignment": alignment,
        "cuts_downward": random.random() < 0.2,
        "normalises": random.random() < 0.3,
        "floor": int(random.choice([-900, -133, -128])),
        "precision": int(random.choice([24, 24, min(24, alignment + 1), 20])),
        "truncates": random.random() < 0.6,
        "flushes": random.random() < 0.2,
        "c_last": random.random() < 0.3,
        "least_exponent": format.min_exponent,
    }
    length = 4096 - seed // 8 if seed % 8 == 0 else int(random.integers(3 * width, 12 * width))
    packed = (ctypes.c_int * len(parameters))(*map(int, parameters.values()))

    def with_bias(a, b, c):
        out = np.empty((len(a), b.shape[1]), np.float32)
        with np.errstate(all="ignore"):
            arrays = [None if each is None else np.ascontiguousarray(each, np.float64) for each in (a, b.T, c)]
            pointers = [None if each is None else ctypes.c_void_p(each.ctypes.data) for each in (*arrays, out)]
            compiled("unit").product(packed, len(a), length, b.shape[1], *pointers)
            return out.astype(result.dtype)

    function = with_bias if seed % 2 else lambda a, b: with_bias(a, b, None)
    dtypes = [format, format, "float32"][: 2 + seed % 2]
    spec = fprev.reveal(function, shape=(3, length, 3), dtype=dtypes, seed=seed)
    assert spec.exact, (parameters, spec.evidence.reason)
    assert_replays(spec, function, 30)
    assert {step.unit.alignment for step in spec.arithmetic.steps if step.unit} == {alignment}


INF, NAN = np.inf, np.nan
#: Worked out on paper from the published model: the factors, c, and the H100's result.
BY_HAND = {
    "infinity": ("float16", [(INF, 1), (1, 1)], 1, INF),
    "opposite infinities": ("float16", [(INF, 1), (1, 1)], -INF, NAN),
    "zero times infinity": ("float16", [(INF, 0)], 1, NAN),
    "NaN": ("float16", [(1, NAN)], 1, NAN),
    "overflow": ("bfloat16", [(2.0**127, 1), (2.0**127, 1)], 0, INF),
    "products past float32 that cancel": ("bfloat16", [(2.0**127, 8), (2.0**127, -8)], 2.0**110, 2.0**110),
    "subnormal result, truncated": ("bfloat16", [(2.0**-100, 1.75 * 2.0**-48)], 0, 3 * 2.0**-149),
    "the floor cuts a term": ("bfloat16", [(2.0**-100, 2.0**-49), (2.0**-100, -(2.0**-59))], 0, 2.0**-149),
    "the floor spares a term": ("bfloat16", [(2.0**-100, 2.0**-49), (2.0**-100, -(2.0**-58))], 0, 0),
    "25 bits are kept": ("float16", [(1, 1), (1, -1), (2.0**-12, 2.0**-13)], 0, 2.0**-25),
    "the 26th is not": ("float16", [(1, 1), (1, -1), (2.0**-13, 2.0**-13)], 0, 0),
    "c is cut too": ("float16", [(2.0**15, 2.0**15), (2.0**15, -(2.0**15))], 63, 32),
    "1.5 x 1.5 keeps its exponent": ("float16", [(1.5, 1.5), (1.5, -1.5), (2.0**-12, 2.0**-13)], 0, 2.0**-25),
    "toward zero": ("float16", [(-1, 1), (2.0**-12, -1.5 * 2.0**-12)], 0, -1),
}


@pytest.mark.parametrize("case", BY_HAND)
def test_cases_that_the_captures_never_reach(case):
    dtype, factors, c, expected = BY_HAND[case]
    a, b = np.array(factors + [(0, 0)] * (16 - len(factors))).T.astype(dtype_format(dtype).dtype)
    arrays = [a[None], b[:, None], np.float32([[c]])]
    result = simulate("sim.addmm", arrays, shape=(1, 16, 1), device="h100", dtype=dtype, out_dtype="float32")
    assert bits(result[0, 0]) == bits(expected)


def test_block_scales_multiply_their_block():
    spec = fprev.reveal("sim.matmul", device="b200", dtype="nvfp4", shape=(1, 128, 1))
    element, scale = spec.domain.block.element.dtype, spec.domain.block.scale.dtype
    a, b = np.full((1, 128), 1.5).astype(element), np.full((128, 1), -2).astype(element)
    scales = np.arange(1, 9).reshape(1, 8).astype(scale), np.full((8, 1), 0.25).astype(scale)
    assert spec.replay(a, b, scales=scales) == 1.5 * -2 * 16 * 36 * 0.25
    assert spec.tree.arities.tolist() == [64, 65]
    assert fprev.verify(spec, "sim.matmul")
    assert not fprev.verify(spec, "sim.matmul", settings={"split_k": 2})
    with pytest.raises(fprev.FprevError, match="scales"):
        spec.replay(a, b)


def recorded_on_an_mi300x():
    for line in (SUPPORT / "mi300x.txt").read_text().splitlines():
        if not line.startswith("#"):
            dtypes, *fields = (field.split() for field in line.split(";"))
            a, b, (c, result) = (
                np.uint32([int(it.ljust(8, "0"), 16) for it in each]).view(np.float32) for each in fields
            )
            yield dtypes, a, b, c, result


def test_cdna3_gives_what_an_mi300x_gave():
    plainly_rounded = 0
    for dtypes, a, b, c, expected in recorded_on_an_mi300x():
        x, y = (each.astype(dtype_format(name).dtype) for each, name in zip((a, b), dtypes, strict=True))
        options = {"shape": (1, len(a), 1), "device": "mi300", "dtype": [*dtypes, "float32"]}
        assert bits(simulate("sim.addmm", [x[None], y[:, None], c], **options)[0, 0]) == bits(expected), expected
        with np.errstate(invalid="ignore"):
            plainly_rounded += bits(np.float32(a.astype(float) @ b + c)) == bits(expected)
    assert plainly_rounded < 20  # of 36, so the cases do show the unit
