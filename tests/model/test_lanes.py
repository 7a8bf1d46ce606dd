"""Every set of vector kernels that this processor has must give the bits of the scalar evaluator."""

from dataclasses import replace

import numpy as np
import pytest

import fprev
from fprev.inputs.steering import main_schedule
from fprev.model.hardware.instructions import INSTRUCTIONS
from fprev.model.hardware.kernel import Fused, Kernel
from fprev.model.hardware.simulation import Simulation
from fprev.model.numerics.formats import DTYPES, arithmetic_format
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.reductions import Op
from fprev.model.problem.wiring import Bias
from fprev.model.replay import program as replay
from fprev.model.spec.spec import claim_of
from fprev.model.summation.arithmetic import Arithmetic, Finish, Multiplier, Scale, Step
from fprev.model.summation.tree import Tree
from fprev.model.system.core import core
from fprev.probe.arithmetic.variants import scaled_at
from fprev.targets.options import Options
from fprev.targets.request import resolve
from tests.support import specs, trees
from tests.support.hidden import bits


def assert_all_kernels_agree(spec, arrays, monkeypatch):
    results = {}
    for name in core.KERNELS:
        monkeypatch.setattr(replay, "KERNELS", name)
        results[name] = bits(specs.replay(spec, arrays))
    assert [name for name in results if results[name] != results["scalar"]] == [], spec.to_json()["classes"]


def lane_spec(random):
    """Mostly steps that lanes can take, in any mixture, at sizes with ragged tiles."""
    dtype = DTYPES[random.choice(["float64", "float32", "float32", "float16", "bfloat16"])]
    op = random.choice([Op.ALL_REDUCE, Op.MATVEC, Op.MATMUL, Op.MATMUL])
    op, length = Op(op), int(random.integers(2, 40))
    bias = Bias.FULL if op.factors == 2 and random.random() < 0.3 else None
    shape = (int(random.integers(1, 20)), length, int(random.integers(1, 40)))[: len(op.dimensions)]
    count = op.factors + bool(bias)
    domain = Domain(op, shape, (dtype,) * count, (Layout(),) * count, dtype, bias)
    usual = "float64" if dtype.name == "float64" else "float32"

    def rounding(names=("float32", "float64", "bfloat16", "float16", "e8m13")):
        if random.random() < 0.6:
            return Rounding(arithmetic_format(usual), flush=Flush(random.choice(list(Flush), p=[0.8, 0.1, 0.1])))
        return Rounding(
            arithmetic_format(random.choice(names)), Mode(random.choice([Mode.NEAREST_EVEN, Mode.TOWARD_ZERO]))
        )

    def leaf(factors):
        narrowed = replace(rounding(["tf32", "float16"]), padded=factors == 2 and random.random() < 0.2)
        return Step(
            (rounding(),) * (random.random() < 0.5),
            (narrowed,) * factors * (random.random() < 0.2),
            random.random() < 0.1,
        )

    nodes = [
        Step(tuple(rounding() for _ in range(1 + (random.random() < 0.2))), plus_zero=random.random() < 0.1)
        for _ in "ab"
    ]
    make = random.choice([trees.regular, trees.irregular])
    tree = Tree(make(domain.leaves, random))
    odd = random.random(len(tree.parents)) < random.choice([0, 0.1, 0.5])
    step_of_node = (np.where(np.arange(len(odd)) < tree.n, 0, 2) + odd).astype(np.int32)
    step_of_node[length : tree.n] = 4
    finish = Finish((Rounding(dtype),), plus_zero=random.random() < 0.5)
    steps = [leaf(op.factors), leaf(op.factors), *nodes, leaf(1)]
    return specs.make_spec(domain, tree, Arithmetic.canonical(steps, step_of_node, finish))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.one_in(3)
def test_plain_arithmetic(seed, monkeypatch):
    random, in_lanes = np.random.default_rng(seed), 0
    for _ in range(50):
        spec = lane_spec(random)
        in_lanes += claim_of(spec, "test").programs[0].native.runs_in_lanes
        for kind in range(5):
            assert_all_kernels_agree(spec, specs.operands(spec.domain, random, kind), monkeypatch)
    assert in_lanes > 25


@pytest.mark.parametrize("row", INSTRUCTIONS, ids=lambda row: f"{row} {row.inputs[0]} {row.accumulator}")
def test_fused_units(row, monkeypatch):
    random = np.random.default_rng(0)
    for name in row.inputs:
        for grid in ((11, 35), (19, 1)):
            spec = specs.simulated(row, name, grid, random)
            assert claim_of(spec, "test").programs[0].native.runs_in_lanes or not row.confirmed
            for kind in range(10):
                assert_all_kernels_agree(spec, specs.operands(spec.domain, random, kind % 5), monkeypatch)
            # The largest significands fill the 32-bit sum, and small exponents reach the floor.
            for exponent in (0, -7, -50, -66, 58):
                arrays = [
                    specs.nearest(np.full(shape, 1.999 * 2.0**exponent), format)
                    for shape, _, format in spec.domain.operands
                ]
                assert_all_kernels_agree(spec, arrays, monkeypatch)


@pytest.mark.parametrize("scales", [None, "tensor", "row", "1x32,32x32"])
def test_scales(scales, monkeypatch):
    random = np.random.default_rng(0)
    row = next(row for row in INSTRUCTIONS if row.gpu == "h100" and "bfloat16" in row.inputs)
    for _ in range(24):
        target, shape = random.choice(["sim.matmul", "sim.addmm"]), random.choice([(11, 70, 35), (19, 70, 1)])
        out_dtype = random.choice(["float32", "bfloat16", "float16"])
        domain = resolve(target, Options(shape=shape, dtype="bfloat16", out_dtype=out_dtype, scales=scales)).domain
        kernel = Kernel(
            row,
            lanes=random.choice([None, 4]),
            alpha=float(np.float32(random.choice([1, 0.3]) if scales else 0.3)),
            beta=float(np.float32(random.choice([1, 1.7]) if domain.bias else 1)),
            fused=Fused(random.choice(list(Fused))),
            first_scale=Multiplier(random.choice([Multiplier.A, Multiplier.B, Multiplier.BOTH])),
        )
        simulation = Simulation(kernel, domain)
        spec = specs.make_spec(domain, simulation.tree, simulation.arithmetic)
        assert claim_of(spec, "test").programs[0].native.runs_in_lanes
        for kind in range(5):
            assert_all_kernels_agree(spec, specs.operands(domain, random, kind), monkeypatch)


def test_constants_on_factors(monkeypatch):
    random, in_lanes = np.random.default_rng(0), 0
    units = [specs.simulated(row, row.inputs[0], (5, 9), random) for row in INSTRUCTIONS[:8]]
    for spec in [*units, *(lane_spec(random) for _ in range(150))]:
        domain = spec.domain
        formats = ["float64" if domain.dtypes[0].name == "float64" else "float32", domain.dtypes[0].name]
        scale = Scale(
            tuple(Rounding(DTYPES[name]) for name in formats[: random.integers(1, 3)]),
            constant=float(np.float32(random.choice([0.3, 8, 48]))),
            divides=random.random() < 0.5,
            factor=int(random.integers(domain.factors)),
        )
        spec = specs.make_spec(domain, spec.tree, scaled_at(spec.arithmetic, slice(domain.length), [scale]))
        in_lanes += claim_of(spec, "test").programs[0].native.runs_in_lanes
        for kind in range(5):
            assert_all_kernels_agree(spec, specs.operands(domain, random, kind), monkeypatch)
    assert in_lanes > 30


@pytest.mark.parametrize("target", ["torch.sum", "numpy.dot"])
def test_long_strided_chains_that_take_turns(target, monkeypatch):
    spec, random = fprev.reveal(target, n=2**18 + 77), np.random.default_rng(0)
    assert spec.exact
    for kind in (0, 2):
        assert_all_kernels_agree(spec, specs.operands(spec.domain, random, kind), monkeypatch)


def test_one_seed_steers_the_same_inputs_on_any_processor(monkeypatch):
    random = np.random.default_rng(0)
    for _ in range(40):
        spec = lane_spec(random)
        (program,), found = claim_of(spec, "test").programs.values(), []
        for name in core.KERNELS:
            monkeypatch.setattr(replay, "KERNELS", name)
            found.append(
                [
                    bits(each)
                    for steering, _ in main_schedule(spec.domain, spec.arithmetic)[:5]
                    for each in program.steer(steering, 1, 16)
                ]
            )
        assert found.count(found[0]) == len(found)
