"""Targets that have no tree, and requests that make no sense."""

import math
import pickle

import numpy as np
import pytest

import fprev
from fprev.model.summation.tree import Tree
from tests.support import trees


def chain(x):
    return np.cumsum(x)[-1]


def neumaier(x):
    total = carry = 0.0
    for term in x.tolist():
        rounded = total + term
        carry += (total - rounded) + term if abs(total) >= abs(term) else (term - rounded) + total
        total = rounded
    return total + carry


def kahan(x):
    total = carry = x.dtype.type(0)
    for term in x:
        corrected = term - carry
        rounded = total + corrected
        carry, total = (rounded - total) - corrected, rounded
    return total


SHUFFLER = np.random.default_rng(0)
NO_TREE = {
    "random order": (
        lambda x: chain(SHUFFLER.permutation(x)),
        "equal inputs give different results",
        "nondeterministic",
    ),
    "max": (np.max, "maximum", "not a sum"),
    "fsum": (lambda x: math.fsum(x), "independent of position: exact or sorted", "exact or sorted"),
    "sorted": (lambda x: chain(np.sort(x)), "independent of position: exact or sorted", "exact or sorted"),
    "sorted by magnitude": (
        lambda x: chain(x[np.argsort(np.abs(x), kind="stable")]),
        "position|depend on the values",
        "exact or sorted",
    ),
    "drops the last": (lambda x: x[:-1].sum(), r"term \d+ is dropped", "miscounted"),
    "drops one inside": (lambda x: np.delete(x, 13).sum(), "term 13 is dropped", "miscounted"),
    "counts one twice": (lambda x: x.sum() + x[11], "term 11 counts 2 times", "miscounted"),
    "NaN": (lambda x: x.sum() * np.nan, "NaN", "not a sum"),
    "constant": (lambda x: x.sum() + 1, "zeros give 1", "not a sum"),
    "nothing": (lambda x: x.sum() * 0, "not the sum", "not a sum"),
    "wide norm": (lambda x: np.float32(np.linalg.norm(x.astype(float))), "magnitudes or squares", "magnitudes"),
    "integer": (lambda x: np.count_nonzero(x), "returns int", "not a sum"),
    "no result": (lambda x: None, "returns NoneType", "not a sum"),
}


@pytest.mark.parametrize("n", [20, 3000])
@pytest.mark.parametrize("name", NO_TREE)
def test_a_target_with_no_tree_is_refused_quickly_with_its_cause(name, n):
    function, words, cause = NO_TREE[name]
    calls = []
    with pytest.raises(fprev.UnexplainedError, match=words) as caught:
        fprev.reveal(lambda x: (calls.append(1), function(x))[1], n=n)
    assert len(calls) < 1500
    assert caught.value.cause == pickle.loads(pickle.dumps(caught.value)).cause == cause


def test_a_term_dropped_from_a_long_narrow_sum_is_named():
    with pytest.raises(fprev.UnexplainedError, match="term 12345 is dropped"):
        fprev.reveal(lambda x: np.delete(x, 12345).astype(np.float32).sum().astype(x.dtype), n=20_000, dtype="bfloat16")


def test_neumaier_is_compensated_and_shows_no_tree():
    with pytest.raises(fprev.UnexplainedError, match="compensated"):
        fprev.reveal(neumaier, n=20, dtype="float64")


@pytest.mark.parametrize("n, dtype", [(8, "float64"), (100, "float32")])
def test_kahan_is_compensated_and_never_a_plain_chain(n, dtype):
    spec = fprev.reveal(kahan, n=n, dtype=dtype)
    assert (spec.evidence.excepted, spec.tree) == (("infinities", "overflow"), Tree(trees.chain(n)))
    assert "compensated" in str(fprev.draw(spec))
    for x in np.random.default_rng(0).standard_normal((50, n)).astype(dtype):
        assert spec.replay(x) == kahan(x)


@pytest.mark.parametrize(
    "function, cause",
    [
        (lambda x: (x / np.float32(3) / np.float32(7)).sum(), "scaling"),
        (lambda x: x[np.abs(x) > 1e-30].sum(), "arithmetic"),
        (lambda x: x.sum() / np.float32(5) / np.float32(8), "scaling"),
        (lambda x: x.sum() * np.float32(1024) / np.float32(4096), "scaling"),
        (lambda x: chain(x[::-1]) if (x > 0).all() else x.sum(), "arithmetic"),
    ],
    ids=["terms scaled twice", "skips tiny terms", "scaled twice", "up and down", "by sign"],
)
def test_what_replay_cannot_reproduce_is_order_only(function, cause):
    evidence = fprev.reveal(function, n=6).evidence
    assert (evidence.status, evidence.cause) == ("order-only", cause)


def test_a_rare_change_of_order_is_mostly_caught():
    def refused(seed):
        random = np.random.default_rng(seed)
        try:
            return not fprev.reveal(lambda x: chain(x[:: -1 if random.random() < 0.02 else 1]), n=40).exact
        except fprev.UnexplainedError as error:
            return "equal inputs give different results" in str(error)

    assert sum(map(refused, range(10))) >= 9


def test_factors_that_do_not_pair_up():
    with pytest.raises(fprev.UnexplainedError, match=r"not a sum of x\[i\] \* y\[i\]"):
        fprev.reveal(lambda x, y: x @ y[::-1], n=20)


def test_a_target_may_overwrite_its_input():
    def in_place(x):
        np.cumsum(x, out=x)
        x.shape = (1, -1)
        return x[0, -1]

    spec = fprev.reveal(in_place, n=50)
    assert spec.exact and spec.tree == Tree(trees.chain(50))


def test_an_error_in_the_target_comes_with_the_probe():
    def fussy(x):
        if np.count_nonzero(x) > 10 and x.max() == 2.0**100 and x.min() < 0:
            raise ValueError("too large")
        return x.sum()

    with pytest.raises(
        fprev.TargetError, match=r"fussy raised ValueError: too large \(in call \d+, on masks of .* n=40"
    ) as caught:
        fprev.reveal(fussy, n=40)
    assert isinstance(caught.value.__cause__, ValueError)


@pytest.mark.parametrize(
    "target, options, message",
    [
        ("numpy.summ", {}, "did you mean 'numpy.sum'"),
        ("numpy.sum", {"n": 0}, "at least 1"),
        ("numpy.sum", {"n": 2.5}, "whole numbers"),
        ("numpy.sum", {"n": 2**24 + 1}, "past the limit of 16,777,216"),
        ("numpy.matmul", {"n": 10**6}, "past the limit"),
        ("numpy.matmul", {"shape": (3, 4)}, r"needs the shape \(M, K, N\)"),
        ("numpy.matmul", {"n": 4, "at": (4, 0)}, "no output"),
        ("numpy.sum", {"n": 4, "shape": (4,)}, "not both"),
        ("numpy.sum", {"dtype": "int32"}, "unknown dtype"),
        ("numpy.dot", {"dtype": ["float32"] * 3}, "2 operand"),
        ("numpy.sum", {"device": "cuda"}, "no device 'cuda'"),
        ("numpy.sum", {"layout": "Z"}, "bad layout"),
        ("numpy.sum", {"layout": "C:offset=3"}, "whole float32 elements"),
        ("numpy.sum", {"settings": {"thread": 1}}, "did you mean 'threads'"),
        ("numpy.sum", {"settings": {"threads": 0}}, "positive whole number"),
        ("numpy.sum", {"method": "fast"}, "unknown method"),
        ("numpy.sum", {"method": "all-pairs", "n": 5000}, "limited to 4,096"),
        ("numpy.sum", {"seed": -1}, "seed"),
        ("jax.sum", {"layout": "C:step=2"}, "no step"),
        ("x +", {}, "expression"),
        ("y.sum()", {}, "must use x"),
        ("nowhere.sum(x)", {}, "cannot be imported"),
        ("missing.py:f", {}, "no file"),
        ("math:nothing", {}, "nothing named"),
        (lambda x: x, {}, "returns shape"),
        (lambda *x: 0.0, {}, "no signature"),
        (3, {}, "name or a callable"),
    ],
)
def test_bad_requests(target, options, message):
    with pytest.raises(fprev.FprevError, match=message) as caught:
        fprev.reveal(target, **options)
    assert not isinstance(caught.value, fprev.UnexplainedError)


@pytest.mark.parametrize("seed", range(4))
def test_a_norm_with_a_wider_tail_is_not_given_a_wrong_tree(seed):
    def norm(x):
        squares = x * x
        return np.sqrt(np.float32(float(squares[:-5].cumsum()[-1]) + squares[-5:].sum(dtype=float)))

    spec = fprev.reveal(norm, n=130, seed=seed)
    builder = trees.Builder(130)
    builder.join([builder.chain(range(125)), builder.chain(range(125, 130))])
    assert spec.exact and spec.tree == Tree(builder.parents)


@pytest.mark.parametrize("low, high", [(0.3, 0.7), (0.1, 0.2), (0.8, 0.9)])
@pytest.mark.parametrize("seed", range(2))
def test_an_order_that_depends_on_the_share_of_zeros(low, high, seed):
    def total(x):
        return chain(x) if low < np.mean(x == 0) < high else x.sum()

    with pytest.raises(fprev.UnexplainedError, match="depend on the values"):
        fprev.reveal(total, n=1000, seed=seed)
    assert not fprev.verify(fprev.reveal("numpy.sum", n=1000), total, seed=seed)


def test_a_probe_that_contradicts_the_spec_is_not_forgotten():
    def total(x):
        """Only the search makes inputs like these, and only by chance."""
        masks = np.flatnonzero(np.abs(x) == 2.0**100)
        is_odd = len(masks) == 2 and masks.sum() % 5 == 0 and 8 < np.count_nonzero(x) < 30
        return chain(x[::-1]) if is_odd else chain(x)

    for seed in range(6):
        wrong = []
        try:
            exact = fprev.reveal(
                lambda x, wrong=wrong: (wrong.append(total(x) != chain(x)), total(x))[1], n=60, seed=seed
            ).exact
        except fprev.UnexplainedError:
            exact = False
        assert exact == (not any(wrong))


def test_products_with_a_zero_that_are_skipped_at_a_few_leaves():
    def dot(x, y):
        terms = x * y
        terms[-2:] = np.where(y[-2:] == 0, np.copysign(0, x[-2:]) * y[-2:], terms[-2:])
        return chain(terms)

    assert "zero times infinity" in fprev.reveal(dot, n=300).evidence.reason


def test_an_order_that_depends_on_the_zeros_of_one_factor():
    def dot(x, y):
        return chain(x * y) if np.count_nonzero(y) < np.count_nonzero(x) / 2 else (x * y).sum()

    with pytest.raises(fprev.UnexplainedError, match="depend on the values"):
        fprev.reveal(dot, n=200)
