"""The order of hidden trees, by each method."""

import signal
from itertools import combinations

import numpy as np
import pytest

import fprev
from fprev.model.summation.tree import Tree
from tests.support import hidden, trees
from tests.support.hidden import Hidden

METHODS = ("auto", "on-demand", "all-pairs")


def reveal(parents, dtype="float32", **options):
    target = Hidden(parents, dtype)
    return fprev.reveal(target.sum, n=target.n, dtype=dtype, **options)


@pytest.mark.parametrize("widest", [2, 6])
@pytest.mark.parametrize("make", [trees.irregular, trees.regular])
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.one_in(6)
def test_the_three_methods_agree_with_the_hidden_tree(seed, make, widest):
    random = np.random.default_rng(seed)
    parents = make(int(random.integers(8, 90)), random, widest)
    for method in METHODS:
        spec = reveal(parents, method=method, seed=seed)
        assert spec.tree == Tree(parents), method
        assert spec.exact or widest > 2


@pytest.mark.parametrize("n", [3, 4, 5])
def test_each_tiny_tree_is_the_only_one_that_brute_force_allows(n):
    candidates = [trees.from_nested(nested, n) for nested in trees.all_trees(tuple(range(n)))]
    assert len(candidates) == {3: 4, 4: 26, 5: 236}[n]  # Schroeder's fourth problem

    def answers(parents):
        masked = np.ones((n * (n - 1) // 2, n))
        for row, pair in zip(masked, combinations(range(n), 2), strict=True):
            row[list(pair)] = 2.0**100, -(2.0**100)
        return [Hidden(parents).sum(row) for row in masked]

    table = [answers(parents) for parents in candidates]
    for index in range(0, len(candidates), {3: 1, 4: 3, 5: 37}[n]):
        (fitting,) = [parents for parents, seen in zip(candidates, table, strict=True) if seen == table[index]]
        for method in METHODS:
            assert reveal(candidates[index], method=method).tree == Tree(fitting)


@pytest.mark.parametrize("dtype", hidden.DTYPES)
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.one_in(6)
def test_large_regular_trees(seed, dtype):
    random = np.random.default_rng(seed)
    parents = trees.regular(
        int(random.integers(2100, 3000)), random, widest=9 if seed > 3 and dtype != "float64" else 2
    )
    spec = reveal(parents, dtype, seed=seed)
    assert spec.tree == Tree(parents)
    assert spec.exact, spec.evidence.reason


@pytest.mark.one_in(4)
@pytest.mark.parametrize("contiguous", [False, True])
@pytest.mark.parametrize("dtype, widest", [("float32", 2), ("float32", 5), ("bfloat16", 2), ("bfloat16", 4)])
def test_large_irregular_trees(dtype, widest, contiguous):
    parents = trees.irregular(700, np.random.default_rng(widest), widest, contiguous)
    assert reveal(parents, dtype).tree == Tree(parents)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("seed", range(8))
def test_one_local_change_in_a_regular_tree_is_found(seed, dtype):
    random = np.random.default_rng(seed)
    parents, _ = trees.with_swap(trees.regular(1500, random), random, nearby=seed % 4 > 0)
    spec = reveal(parents, dtype, seed=seed)
    assert spec.tree == Tree(parents)
    assert spec.exact


def test_an_irregular_tree_costs_little_more_than_the_plain_search():
    parents = trees.irregular(2000, np.random.default_rng(0))
    guessing, plain = (reveal(parents, method=method).evidence.calls_by_phase["order"] for method in METHODS[:2])
    assert guessing <= 1.2 * plain


@pytest.mark.parametrize("method", METHODS[:2])
def test_right_to_left_is_no_worst_case(method):
    spec = fprev.reveal(lambda x: np.cumsum(x[::-1])[-1], n=5000, method=method)
    assert spec.tree == Tree(trees.chain(5000, reverse=True))
    assert spec.evidence.calls < 50_000


@pytest.mark.parametrize("method", METHODS[:2])
@pytest.mark.parametrize("dtype, n", [("bfloat16", 700), ("float16", 2500)])
def test_narrow_accumulators_past_what_they_can_count(dtype, n, method):
    spec = fprev.reveal(lambda x: np.cumsum(x)[-1], n=n, dtype=dtype, method=method)
    assert spec.tree == Tree(trees.chain(n))
    assert spec.exact


def test_every_output_gets_its_own_tree():
    random = np.random.default_rng(1)
    base = trees.regular(60, random)
    kinds = [Hidden(each) for each in (base, trees.chain(60), trees.with_swap(base, random)[0], base)]
    kinds[3].kinds[17] = hidden.FLOAT32  # the same order, with one product rounded
    classes = np.zeros((5, 4), int)
    classes[3:], classes[1, 2], classes[2, 1] = 1, 2, 3
    spec = fprev.reveal(hidden.product_of(kinds, classes), shape=(5, 60, 4), at=(1, 2))
    assert spec.exact and len(spec.classes) == 4
    assert spec.tree == Tree(kinds[2].parents)
    for cell, kind in np.ndenumerate(classes):
        assert spec.class_at(*cell).tree == Tree(kinds[kind].parents)
        assert bool(spec.class_at(*cell).arithmetic.step(17).roundings) == (kind == 3)


def test_a_guess_is_not_trusted_where_the_check_is_blind():
    """Noise in the last bits defeats any replay, so the tree with its one odd place must come from plain probes."""
    random = np.random.default_rng(3)
    parents, _ = trees.with_swap(trees.regular(600, random), random)
    target = Hidden(parents)
    spec = fprev.reveal(lambda x: target.sum(x) * np.float32(1 + 2**-20 * (np.count_nonzero(x < 0) > 2)), n=600)
    assert spec.tree == Tree(parents)
    assert spec.evidence.status == "order-only"


def test_ctrl_c_stops_the_compiled_search():
    calls = 0

    def interrupted(x):
        nonlocal calls
        calls += 1
        if calls == 500:
            signal.raise_signal(signal.SIGINT)
        return x.sum()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        with pytest.raises(KeyboardInterrupt):
            fprev.reveal(interrupted, n=2000, method="all-pairs")
    finally:
        signal.signal(signal.SIGINT, before)
    assert calls == 500


def test_calls_are_all_counted_and_a_seed_repeats_them():
    seen = []
    spec = fprev.reveal(lambda x: (seen.append(1), x.sum())[1], n=300, seed=7)
    assert spec.evidence.calls == len(seen) == fprev.reveal("numpy.sum", n=300, seed=7).evidence.calls
    assert fprev.reveal("numpy.sum", n=300, seed=8).fingerprint == spec.fingerprint
