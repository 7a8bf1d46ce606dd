"""Sums and means that are added in float32, and shown only in float16."""

import numpy as np
import pytest

import fprev
from fprev.model.summation.tree import Tree
from tests.support import hidden, trees
from tests.support.hidden import Hidden, bits

LANES = 8


def in_lanes(n):
    """Eight chains that are joined in pairs, and then the tail."""
    builder, whole = trees.Builder(n), n - n % LANES
    lanes = [builder.chain(range(lane, whole, LANES)) for lane in range(LANES)]
    builder.chain([builder.pairwise(lanes), *range(whole, n)])
    return builder.parents


def total_in_lanes(x, wide_at=None):
    """That order in NumPy. The first addition from ``wide_at`` on keeps float64 until the next one."""
    whole = len(x) - len(x) % LANES
    rows = x[:whole].astype(np.float32).reshape(-1, LANES)
    lanes = np.cumsum(rows, axis=0)[-1]
    if wide_at:
        column, row = rows[:, wide_at % LANES], wide_at // LANES
        wide = np.float64(np.cumsum(column[:row])[-1]) + column[row] + column[row + 1]
        lanes[wide_at % LANES] = np.cumsum(np.append(np.float32(wide), column[row + 2 :]))[-1]
    while len(lanes) > 1:
        lanes = lanes[::2] + lanes[1::2]
    return np.cumsum(np.append(lanes, x[whole:].astype(np.float32)))[-1]


def mean_in_lanes(x, wide_at=None):
    return np.float16(total_in_lanes(x, wide_at) / np.float32(len(x)))


@pytest.mark.parametrize("n", [3001, 10_003])
def test_a_float16_mean_costs_at_most_three_times_its_sum(n):
    spec = fprev.reveal(mean_in_lanes, n=n, dtype="float16")
    assert spec.exact and spec.tree == Tree(in_lanes(n))

    def calls(target):
        """Those of one run vary by half with its pivots."""
        return sum(fprev.reveal(target, n=n, dtype="float16", seed=seed).evidence.calls for seed in range(3))

    assert calls(mean_in_lanes) <= 3 * calls(lambda x: np.float16(total_in_lanes(x)))
    random = np.random.default_rng(0)
    for _ in range(20):  # the large terms cancel, and leave their roundings
        large = random.uniform(-60_000, 60_000, n // 4)
        x = random.permutation(np.r_[large, -large, random.normal(0, 0.01, n - 2 * len(large))]).astype(np.float16)
        assert bits(spec.replay(x)) == bits(mean_in_lanes(x))


@pytest.mark.parametrize("dtype, n", [("float16", 32_768), ("float32", 20_003)])
def test_the_checks_of_a_narrow_mean_see_one_float32_rounding(dtype, n):
    spec = fprev.reveal(mean_in_lanes, n=n, dtype=dtype)
    assert spec.exact
    for place in (LANES + 1, n // 2, n - 4 * LANES):
        assert not fprev.verify(spec, lambda x, place=place: mean_in_lanes(x, wide_at=place))


def test_a_mean_whose_total_is_first_rounded_to_float16():
    spec = fprev.reveal(lambda x: np.float16(total_in_lanes(x)) / np.float16(5000), n=5000, dtype="float16")
    assert spec.exact and spec.tree == Tree(in_lanes(5000))


@pytest.mark.parametrize("method", ["auto", "on-demand", "all-pairs"])
def test_residues_give_an_irregular_tree(method):
    parents = trees.irregular(30, np.random.default_rng(0))
    target = Hidden(parents, "float32", hidden.FLOAT32)
    spec = fprev.reveal(lambda x: np.float16(target.sum(x) / np.float32(10_000)), n=30, dtype="float16", method=method)
    assert spec.exact and spec.tree == Tree(parents)


def test_a_float16_mean_too_long_to_show_a_rounding_is_refused_at_once():
    calls = []
    with pytest.raises(fprev.UnexplainedError, match="past 32,768") as refusal:
        fprev.reveal(lambda x: (calls.append(1), mean_in_lanes(x))[1], n=32_800, dtype="float16")
    assert refusal.value.cause == "range" and len(calls) < 100


def test_a_long_mean_that_adds_in_float16_needs_no_such_refusal():
    spec = fprev.reveal(lambda x: np.cumsum(x)[-1] / np.float16(40_000), n=40, dtype="float16")
    assert spec.tree == Tree(trees.chain(40))
