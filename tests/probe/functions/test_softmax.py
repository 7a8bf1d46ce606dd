"""Softmax and its kin: live libraries, and imitations in NumPy with planted changes."""

from contextlib import suppress
from functools import partial

import jax
import ml_dtypes
import numpy as np
import pytest
import scipy.special
import torch
from torch.nn import functional

import fprev
from fprev.model.functions.algorithms import known
from fprev.model.functions.routine import ValueKind

NARROW = ["bfloat16", "float16"]


def on_arrays(target, backend):
    def in_torch(x):
        dtype = getattr(torch, x.dtype.name)
        return target(torch.from_numpy(x.astype(float)).to(dtype)).double().numpy().astype(x.dtype)

    return {"torch": in_torch, "jax": lambda x: np.asarray(target(jax.numpy.asarray(x)))}.get(backend, target)


def assert_replays(spec, function, shape, dtype="float32", calls=24):
    """On values of several spreads, some of them masked, and on a row of NaN and one of infinities."""
    random = np.random.default_rng(7)
    for turn in range(calls):
        x = random.standard_normal(shape) * (0.3, 2, 12)[turn % 3]
        if turn % 4 == 0:
            x[random.random(shape) < 0.2] = -np.inf
        if turn in (1, 2, 3):
            x.reshape(-1)[:2] = (np.nan, np.inf, -0.0)[turn - 1]
        x = x.astype(getattr(ml_dtypes, dtype, dtype))
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(np.asarray(spec.replay(x), float), np.asarray(function(x), float))


def reveal_and_replay(target, shape, dtype="float32", backend="numpy"):
    spec = fprev.reveal(target, inputs=[shape], dtype=dtype, backend=backend)
    assert spec.exact, spec.evidence.reason
    assert_replays(spec, on_arrays(target, backend), shape, dtype)
    return spec


def test_pytorchs_softmax_is_exact_and_its_file_verifies(tmp_path):
    reveal_and_replay(lambda x: x.softmax(-1), (8, 1000), backend="torch").save(tmp_path / "spec.json")
    spec = fprev.load(tmp_path / "spec.json")
    assert spec.tree.n == 1000 and fprev.verify(spec, lambda x: x.softmax(-1), backend="torch")
    assert not fprev.verify(spec, lambda x: x.flip(-1).softmax(-1).flip(-1), backend="torch")


@pytest.mark.parametrize("seed", range(3))
def test_scipys_logsumexp_holds_for_each_number_of_equal_maxima(seed):
    """It takes the logarithm of that number, and of nothing else."""
    target = partial(scipy.special.logsumexp, axis=-1)
    spec = fprev.reveal(target, inputs=[(128, 100)], seed=seed)
    x = np.where(np.arange(100) <= np.arange(128)[:, None], np.float32(0), np.float32(-200))
    assert spec.exact and np.array_equal(spec.replay(x), target(x))


LABELS = torch.arange(40) * 7 % 21
PADDED = torch.where(torch.arange(40) % 13 == 3, -100, LABELS)
HIDDEN = torch.ones(21, 21, dtype=torch.bool).triu(1)
LIVE = {
    "columns": (lambda x: x.softmax(0), (21, 83), "torch"),
    "log of columns": (lambda x: x.log_softmax(1), (2, 21, 35), "torch"),
    "log": (lambda x: x.log_softmax(-1), (32, 45), "torch"),
    "temperature": (lambda x: (x / 0.7).softmax(-1), (32, 45), "torch"),
    "causal": (lambda x: (x * 80**-0.5).masked_fill(HIDDEN, -torch.inf).softmax(-1), (2, 21, 21), "torch"),
    "additive mask": (lambda x: (x + HIDDEN.to(x.dtype) * torch.finfo(x.dtype).min).softmax(-1), (21, 21), "torch"),
    "losses": (lambda x: functional.cross_entropy(x, PADDED, reduction="none"), (40, 21), "torch"),
    "mean loss": (lambda x: functional.cross_entropy(x, PADDED), (40, 21), "torch"),
    "total loss": (lambda x: functional.cross_entropy(x, LABELS, reduction="sum"), (40, 21), "torch"),
    "scipy": (partial(scipy.special.softmax, axis=1), (32, 145), "numpy"),
    "scipy logsumexp": (partial(scipy.special.logsumexp, axis=1), (32, 45), "numpy"),
    "scipy of all": (scipy.special.softmax, (5, 9), "numpy"),
    "scipy log": (partial(scipy.special.log_softmax, axis=0), (21, 32), "numpy"),
    "jax": (jax.nn.softmax, (32, 45), "jax"),
    "jit": (jax.jit(lambda x: jax.nn.log_softmax(x * 0.3)), (32, 45), "jax"),
    "jax logsumexp": (partial(jax.nn.logsumexp, axis=-1), (32, 45), "jax"),
}


@pytest.mark.one_in(3)
@pytest.mark.parametrize("name", LIVE)
def test_live_functions_are_exact_in_float32(name):
    target, shape, backend = LIVE[name]
    reveal_and_replay(target, shape, backend=backend)


@pytest.mark.one_in(12)
@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("name", [name for name, (*_, backend) in LIVE.items() if backend != "numpy"])
def test_live_functions_are_exact_in_16_bits(name, dtype):
    target, shape, backend = LIVE[name]
    reveal_and_replay(target, shape, dtype, backend)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_softmax_that_gives_zeros_for_a_row_that_is_all_masked(dtype):
    spec = fprev.reveal(lambda x: torch._safe_softmax(x, -1), inputs=[(3, 20)], dtype=dtype, backend="torch")
    x = np.where(np.tri(3, 20, -1), 1, -np.inf).astype(spec.domain.dtypes[0].dtype)
    assert spec.exact and spec.replay(x).astype(float).sum(1).tolist() == [0, 1, 1]


@pytest.mark.one_in(3)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("function", [jax.nn.softmax, jax.nn.log_softmax, partial(jax.nn.logsumexp, axis=-1)])
def test_a_formula_for_a_large_input_of_jax_is_right(function, dtype):
    """From 4,096 elements on, XLA calls YNNPACK, whose kernels depend on the processor."""
    target = jax.jit(function)
    with suppress(fprev.UnexplainedError):
        spec = fprev.reveal(target, inputs=[(64, 100)], dtype=dtype, backend="jax")
        if spec.exact:
            assert_replays(spec, on_arrays(target, "jax"), (64, 100), dtype)


def butterfly(lanes):
    while lanes.shape[-1] > 1:
        lanes = np.add(*np.split(lanes, 2, axis=-1))
    return lanes


def in_lanes(terms, lanes=8, run=1):
    """Each lane's running sum. The tail goes to the first lanes."""
    padded = np.pad(terms, [(0, 0), (0, -terms.shape[1] % (lanes * run))]).reshape(len(terms), -1, lanes, run)
    return padded.transpose(0, 2, 1, 3).reshape(len(terms), lanes, -1).cumsum(-1)[..., -1]


def vector_sum(terms, lanes=8):
    return butterfly(in_lanes(terms, lanes))


def scalar_tail_sum(terms):
    body = terms.shape[1] // 8 * 8
    return np.hstack([vector_sum(terms[:, :body]), terms[:, body:]]).cumsum(-1)[:, -1:]


def block_sum(terms):
    """A block of 128 threads with vectors of 4, which shuffles within each warp and then across them."""
    return butterfly(butterfly(in_lanes(terms, 128, 4).reshape(len(terms), 4, 32))[..., 0])


def imitation(x, total=vector_sum, exp=np.exp, ending=np.divide):
    shifted = x.astype(np.float32) - x.astype(np.float32).max(-1, keepdims=True)
    terms = exp(shifted)
    outputs = shifted - np.log(total(terms)) if ending is np.subtract else ending(terms, total(terms))
    return outputs.astype(x.dtype)


@pytest.mark.one_in(6)
@pytest.mark.parametrize("dtype", ["float32", *NARROW])
@pytest.mark.parametrize(
    "total, n",
    [(partial(vector_sum, lanes=4), 45), (partial(vector_sum, lanes=32), 100), (scalar_tail_sum, 45), (block_sum, 520)],
)
def test_a_planted_order_is_found_even_under_16_bits(total, n, dtype):
    spec = reveal_and_replay(partial(imitation, total=total), (32, n), dtype)
    assert spec.tree == fprev.reveal(lambda x: total(x[None])[0, 0], n=n).tree and spec.inner.normalising == "division"


@pytest.mark.one_in(3)
@pytest.mark.parametrize("dtype", ["float32", *NARROW])
def test_a_reciprocal_and_rows_with_another_order_are_found(dtype):
    def planted(x):
        return np.vstack([imitation(x[:29], ending=lambda e, s: e * (1 / s)), imitation(x[29:], scalar_tail_sum)])

    spec = reveal_and_replay(planted, (32, 45), dtype)
    assert spec.inner.normalising == "reciprocal" and spec.outputs.grid().reshape(32, 45)[27:, 0].tolist() == [
        0,
        0,
        1,
        1,
        1,
    ]


def off_by_an_ulp(x, one_in):
    exact = np.exp(x)
    is_off = (x.view(np.uint32) * np.uint32(2654435761) < 2**32 // one_in) & (x < 0) & (exact > 0)
    return np.where(is_off, np.nextafter(exact, np.float32(0)), exact)


@pytest.mark.parametrize(
    "ending, dtype, one_in",
    [
        (np.divide, "float32", 20_000),
        (np.subtract, "float32", 100),
        (np.divide, "bfloat16", 30),
        (np.subtract, "float16", 10),
    ],
)
def test_an_exponential_that_is_seldom_an_ulp_off_is_not_exact(ending, dtype, one_in):
    planted = partial(imitation, exp=partial(off_by_an_ulp, one_in=one_in), ending=ending)
    try:
        spec = fprev.reveal(planted, inputs=[(64, 45)], dtype=dtype)
    except fprev.UnexplainedError as refusal:
        assert dtype in NARROW and refusal.cause == "function" and "float64" not in str(refusal)
    else:
        assert (
            spec.evidence.status == "order-only"
            and spec.tree == fprev.reveal(lambda x: vector_sum(x[None])[0, 0], n=45).tree
        )


@pytest.mark.parametrize("seed", range(3))
def test_exponentials_that_seldom_differ_are_parted_by_a_sum_that_is_rounded_to_16_bits(seed):
    """XLA's and SLEEF's differ on nine numbers of bfloat16, and only the sum takes them unrounded."""
    (exp,) = (each for each in known("exp", ValueKind.FLOAT32) if each.name == "XLA's exp")

    def stored(values):
        return values.astype(ml_dtypes.bfloat16).astype(np.float32)

    def planted(x):
        terms = exp(stored(np.float32(x) - np.float32(x).max(-1, keepdims=True)))
        return (stored(terms) / stored(vector_sum(terms))).astype(x.dtype)

    spec = fprev.reveal(planted, inputs=[(8, 1000)], dtype="bfloat16", seed=seed)
    assert spec.exact and any(exp in getattr(node, "routines", ()) for node in spec.formula.nodes)


@pytest.mark.parametrize("ending", [np.divide, np.subtract])
def test_one_output_with_another_order_is_not_exact_under_16_bits(ending):
    def planted(x):
        outputs = imitation(x, ending=ending)
        outputs[5, 17] = imitation(x[5:6], lambda terms: terms.cumsum(-1)[:, -1:], ending=ending)[0, 17]
        return outputs

    with pytest.raises(fprev.UnexplainedError, match="it computes"):
        fprev.reveal(planted, inputs=[(16, 100)], dtype="bfloat16")


def test_an_order_that_no_kernel_has_is_searched_for():
    swapped = np.r_[:20, 21, 20, 22:45]
    spec = reveal_and_replay(partial(imitation, total=lambda terms: vector_sum(terms[:, swapped])), (4, 45))
    assert spec.tree == fprev.reveal(lambda x: vector_sum(x[None, swapped])[0, 0], n=45).tree


def test_an_order_that_a_wide_sum_hides_is_refused():
    with pytest.raises(fprev.UnexplainedError, match="do not show the order"):
        fprev.reveal(partial(imitation, total=lambda e: np.float32(vector_sum(e.astype(float)))), inputs=[(4, 45)])


def test_an_unknown_exponential_is_named_as_the_cause():
    spec = fprev.reveal(partial(imitation, exp=lambda x: np.square(np.exp(x / 2))), inputs=[(2, 20)])
    assert spec.evidence.status == "order-only" and "no known exponential" in spec.evidence.reason


def test_a_softmax_that_gives_equal_weights_for_a_masked_row_is_partial():
    def safe(x):
        return np.where(np.isneginf(x).all(-1, keepdims=True), np.float32(1 / 20), imitation(x))

    spec = fprev.reveal(safe, inputs=[(32, 20)])
    assert spec.evidence.status == "partial" and spec.evidence.excepted == ("infinities",)


@pytest.mark.parametrize("cut", [-87, -95])
def test_what_a_partial_spec_replays_of_an_exponential_that_is_cut_off_is_right(cut):
    planted = partial(imitation, exp=lambda x: np.where(x < cut, np.float32(0), np.exp(x)))
    spec = fprev.reveal(planted, inputs=[(4, 20)])
    assert spec.evidence.status == ("order-only" if cut > np.log(2.0**-126) else "partial")
    for score in np.linspace(-110, -80, 200, dtype=np.float32):
        x = np.where(np.eye(4, 20), np.float32(0), score)
        with suppress(fprev.UnexplainedError):
            assert np.array_equal(spec.replay(x), planted(x))


def test_a_softmax_with_no_shift_overflows_in_replay_too():
    spec = reveal_and_replay(lambda x: np.exp(x) / vector_sum(np.exp(x)), (32, 20))
    assert np.isnan(spec.replay(np.full((32, 20), 100, np.float32))).all()
