"""Exact results and error bounds, against rational arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest

import fprev
from fprev.analysis.accuracy.acceptance import judge
from fprev.analysis.accuracy.tolerance import Declared
from fprev.model.numerics.formats import FLOAT64
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.operands import Operands
from fprev.model.problem.reductions import Op
from fprev.model.problem.users_arrays import parted_from_scales
from fprev.model.problem.wiring import Bias
from fprev.model.replay.exact import Exact
from fprev.model.spec.spec import claim_of
from fprev.units import INSTRUCTIONS
from tests.support import specs


def rational_results(spec, arrays):
    """None where a term is not finite."""
    domain = spec.domain
    wide = [array.astype(float) for array in arrays]
    x = wide[0].reshape(-1, domain.length)
    y = wide[1].reshape(domain.length, -1) if domain.has_products else np.ones((domain.length, 1))
    if domain.block:
        x, y = x * wide[-2].repeat(domain.block.size, 1), y * wide[-1].repeat(domain.block.size, 0)
    bias = np.broadcast_to(wide[2].reshape(-1, y.shape[1]) if domain.bias else 0, domain.grid)
    for row, column in np.ndindex(domain.grid):
        pairs = [*zip(x[row], y[:, column], strict=True), (float(bias[row, column]), 1.0)]
        yield (
            sum(Fraction(a) * Fraction(b) for a, b in pairs) * claim_of(spec, "test").weights.terms
            if np.isfinite(pairs).all()
            else None
        )


def shares_of_bound(spec, arrays):
    """Each output's true error over its bound. Also holds it to the bound for any order."""
    factors, scales = parted_from_scales(spec.domain, arrays)
    bounds = np.ravel(spec.error_bound(*factors, scales=scales))
    results = specs.replay(spec, arrays).astype(float).ravel()
    for exact, result, bound in zip(rational_results(spec, arrays), results, bounds, strict=True):
        if exact is None or not math.isfinite(result):
            assert bound == math.inf
        elif bound < math.inf:
            error = abs(Fraction(result) - exact)
            assert error <= Fraction(bound), (spec.to_json()["classes"], arrays)
            yield float(error / Fraction(bound)) if error else 0.0


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.one_in(5)
def test_the_error_of_any_arithmetic_is_within_its_bound(seed):
    random, shares = np.random.default_rng(seed), []
    for _ in range(40):
        spec = specs.random_spec(random)
        for turn in range(15):
            shares += shares_of_bound(spec, specs.operands(spec.domain, random, turn % 5))
    assert len(shares) > 200 and max(shares) > 0.9


@pytest.mark.parametrize("row", INSTRUCTIONS, ids=lambda row: f"{row} {row.inputs[0]} {row.accumulator}")
def test_the_error_of_a_fused_unit_is_within_both_bounds(row):
    random, shares = np.random.default_rng(0), []
    for name in row.inputs:
        spec = specs.simulated(row, name, (3, 3), random)
        domain = spec.domain
        for turn in range(15):
            arrays = specs.operands(domain, random, turn % 5)
            shares += shares_of_bound(spec, arrays)
            assert not judge(
                specs.replay(spec, arrays).astype(float), domain, arrays, Declared.of(claim_of(spec, "test"))
            ).wrong.any()
    assert max(shares) > 0.1


@pytest.mark.parametrize("n", [10, 1000, 100_000])
def test_a_chain_can_come_within_a_percent_of_its_bound(n):
    spec = fprev.reveal("np.cumsum(x)[-1]", n=n)
    x = np.full(n, np.nextafter(np.float32(2**-24), 0))
    x[0] = 1
    assert abs(float(np.cumsum(x)[-1]) - math.fsum(x)) > 0.99 * spec.error_bound(x)


def test_a_blocked_sum_can_come_within_a_factor_of_two():
    """Each lane loses all its small terms; only the few additions between lanes are exact."""
    spec = fprev.reveal("numpy.sum", n=1024)
    x = np.full((8, 128), np.nextafter(np.float32(2**-24), 0))
    x[:, :8] = 1
    assert abs(float(x.ravel().sum()) - math.fsum(x.ravel())) > 0.5 * spec.error_bound(x.ravel())


@pytest.mark.parametrize("gpu, alignment", [("v100", 23), ("a100", 24), ("h100", 25)])
def test_a_truncating_unit_can_come_within_a_factor_of_two(gpu, alignment):
    spec = fprev.reveal("sim.dot", device=gpu, dtype="float16", n=1024)
    x, y = np.full(1024, 0.999 * 2**-12, np.float16), np.full(1024, 2.0 ** (12 - alignment), np.float16)
    x[0] = y[0] = 1
    error = math.fsum(x.astype(float) * y.astype(float)) - float(spec.replay(x, y))
    assert 0.5 < error / spec.error_bound(x, y) <= 1


def test_underflow_is_in_the_bound_and_exact_sums_have_none():
    spec = fprev.reveal(lambda x, y: (x * y).sum(), n=100)
    tiny = np.full(100, 0.99 * 2.0**-75, np.float32)
    assert spec.replay(tiny, tiny) == 0 and 100 * float(tiny[0]) ** 2 <= spec.error_bound(tiny, tiny) < 2.0**-141
    assert spec.error_bound(*np.arange(200, dtype=np.float32).reshape(2, 100)) == 0


def test_compensation_tightens_the_bound():
    x = np.random.default_rng(0).random(30_000, np.float32)
    spec = fprev.reveal("jax.sum", n=len(x))
    assert abs(float(spec.replay(x)) - math.fsum(x)) <= spec.error_bound(x) < 2e-5 * x.sum()


def test_a_mean_by_reciprocal_is_held_against_the_true_mean():
    spec = fprev.reveal(lambda x: x.sum() * np.float32(1 / 3), n=3)
    x = np.array([1, 1, 0], np.float32)
    assert 0 < abs(Fraction(float(spec.replay(x))) - Fraction(2, 3)) <= spec.error_bound(x) < 2**-22


@pytest.mark.parametrize("seed", range(4))
def test_exact_sums_are_right_to_106_bits(seed):
    random = np.random.default_rng(seed)
    domain = Domain(Op.MATMUL, (4, 9, 3), (FLOAT64,) * 3, (Layout(),) * 3, bias=Bias.FULL)
    for reach in (0, 3, 60, 500, 1000):
        a, b, c = (
            np.ldexp(random.standard_normal(shape), random.integers(-reach, reach + 1, shape))
            for shape in domain.operand_shapes
        )
        a[:, 1], b[1] = -a[:, 0], b[0]
        scale = Fraction(1, 1 + 3 * seed)
        exact = Exact.of(Operands.of(domain, [a, b, c]), *np.divmod(np.arange(12), 3), scale)
        for (i, j), high, low in zip(np.ndindex(4, 3), exact.value, exact.remainder, strict=True):
            true = (
                sum(Fraction(x) * Fraction(y) for x, y in zip(a[i], b[:, j], strict=True)) + Fraction(c[i, j])
            ) * scale
            if abs(true) >= 2**1024:
                assert high == (math.inf if true > 0 else -math.inf)
            else:
                assert high == float(true) and abs(Fraction(high) + Fraction(low) - true) <= abs(
                    true
                ) / 2**105 + Fraction(1, 2**1074)


def test_an_order_only_spec_has_no_bound():
    with pytest.raises(fprev.UnexplainedError, match="cannot bound the error of an order-only spec"):
        fprev.reveal("x.sum()/3/7", n=9).error_bound(np.ones(9, np.float32))
