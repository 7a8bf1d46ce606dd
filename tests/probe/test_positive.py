"""Sums whose terms cannot cancel: squares, magnitudes, and the sums inside softmax, variances, norms and attention."""

import json

import jax
import numpy as np
import pytest
import scipy.special
import torch
from torch.nn import functional

import fprev
from fprev.model.plans.building import tree_of
from fprev.model.plans.plan import Fused
from fprev.probe.functions import lending
from fprev.render.report import report
from fprev.studies.live import diff_of
from fprev.targets.options import Options
from fprev.targets.request import resolve
from tests.probe.test_windows import dense
from tests.support.attention import attention as online_attention
from tests.support.attention import in_lanes, one_ulp_up
from tests.support.hidden import bits

N = 40


def chain(x):
    return x.cumsum(axis=-1)[..., -1:]


def lanes(x):
    return chain(x[..., ::2]) + chain(x[..., 1::2])


def live_diff(a, b, inputs, b_inputs=None, **options):
    sides = [(a, inputs), (b, b_inputs or inputs)]
    return diff_of([resolve(function, Options(inputs=shapes, **options)) for function, shapes in sides])


def is_a_witness(found, a, b):
    results = [np.asarray(function(*found.witness))[found.output] for function in (a, b)]
    return bits(results[0]) != bits(results[1]) and tuple(results) == found.results


@pytest.mark.parametrize(
    "function, shapes, backend, dtype",
    [
        (np.linalg.norm, [(100,)], "numpy", "float32"),
        (np.linalg.norm, [(10,)], "numpy", "float32"),
        (np.linalg.norm, [(100,)], "numpy", "float64"),
        (lambda x: np.linalg.norm(x, axis=0), [(N, 3)], "numpy", "float32"),
        (lambda x: np.abs(x).sum(axis=1), [(3, N)], "numpy", "float32"),
        (lambda x: np.square(x).cumsum(), [(12,)], "numpy", "float32"),
        (lambda x: np.square(x).astype(float).sum().astype(x.dtype), [(N,)], "numpy", "float32"),
        (torch.linalg.vector_norm, [(100,)], "torch", "float32"),
        (functional.mse_loss, [(4, 25), (4, 25)], "torch", "float32"),
        (functional.l1_loss, [(100,), (100,)], "torch", "float64"),
        (lambda x: (x * x).sum(), [(N,)], "jax", "float32"),
    ],
)
def test_squares_magnitudes_norms_and_losses_replay_the_live_library(function, shapes, backend, dtype):
    spec = fprev.reveal(function, inputs=shapes, backend=backend, dtype=dtype)
    assert spec.exact or (backend == "jax" and spec.covered.all()), spec.evidence.reason
    wrap = {"numpy": np.asarray, "torch": torch.from_numpy, "jax": jax.numpy.asarray}[backend]
    for arrays in (dense(shapes, seed, dtype) for seed in range(100)):
        assert bits(spec.replay(*arrays)) == bits(np.asarray(function(*map(wrap, arrays))))


def test_a_norm_needs_only_its_length_and_has_a_bound():
    spec, (x,) = fprev.reveal(np.linalg.norm, n=50), dense([(50,)])
    exact = np.linalg.norm(x.astype(np.float64))
    assert spec.exact and abs(spec.replay(x) - exact) <= spec.error_bound(x) < exact * 1e-5
    assert fprev.verify(spec, np.linalg.norm) and not fprev.verify(spec, lambda x: np.sqrt(chain(x[::-1] ** 2)[0]))
    fprev.testing.assert_accurate(np.linalg.norm(x), x, spec=spec)
    with pytest.raises(AssertionError):
        fprev.testing.assert_accurate(np.linalg.norm(x) * np.float32(1.001), x, spec=spec)


def rough_root(total):
    return total * (1 / np.sqrt(np.maximum(total, 1e-30)))


def test_a_root_is_measured_and_not_assumed():
    def nearest(x):
        return np.sqrt(chain(x * x))

    def rough(x):
        return rough_root(chain(x * x))

    spec = fprev.reveal(rough, inputs=[(N,)])
    assert (spec.evidence.status, spec.evidence.cause, spec.tree) == (
        "order-only",
        "function",
        fprev.reveal(chain, n=N).tree,
    )
    found = live_diff(nearest, rough, [(N,)])
    assert found.causes == ("function",) and is_a_witness(found, nearest, rough)


def fused_squares(x):
    total = np.float32(0)
    for each in x.astype(np.float64):  # a float32 total and an exact square seldom need more than 53 bits
        total = np.float32(total + each * each)
    return total[None]


@pytest.mark.parametrize("other, cause", [(lambda x: lanes(x * x), "order"), (fused_squares, "fma")])
def test_sums_of_squares_differ_for_their_planted_cause(other, cause):
    found = live_diff(lambda x: chain(x * x), other, [(12,)])
    assert found.causes == (cause,) and is_a_witness(found, lambda x: chain(x * x), other)


def softmax(x, total=chain, exp=np.exp, divides=True):
    terms = exp(x - x.max(axis=-1, keepdims=True))
    return terms / total(terms) if divides else terms * (1 / total(terms))


def online_softmax(x, block=16):
    largest, total = np.float32(-np.inf), np.float32(0)
    for start in range(0, len(x), block):
        new = max(largest, x[start : start + block].max())
        largest, total = new, total * np.exp(largest - new) + chain(np.exp(x[start : start + block] - new))
    return np.exp(x - largest) / total


def variance(x, total=chain):
    return total(np.square(x - total(x) / x.shape[-1])) / x.shape[-1]


def welford(x):
    mean = squares = np.float32(0)
    for count, each in enumerate(x, 1):
        step = each - mean
        mean += step / count
        squares += step * (each - mean)
    return (squares / len(x))[None]


PLANTED = {
    "softmax": softmax,
    "log-softmax": lambda x, total: (less := x - x.max(-1, keepdims=True)) - np.log(total(np.exp(less))),
    "logsumexp": lambda x, total: np.log(total(np.exp(x - x.max(-1, keepdims=True)))) + x.max(-1, keepdims=True),
    "variance": variance,
    "standard deviation": lambda x, total: np.sqrt(variance(x, total)),
    "RMS norm": lambda x, total: x / np.sqrt(total(x * x) / N + np.float32(1e-6)),
    "layer norm": lambda x, total: (x - total(x) / N) / np.sqrt(variance(x, total) + np.float32(1e-5)),
}


@pytest.mark.parametrize("total", [chain, lanes])
@pytest.mark.parametrize("name", PLANTED)
def test_the_sum_inside_has_its_planted_order(name, total, tmp_path):
    fprev.reveal(lambda x: PLANTED[name](x, total), inputs=[(2, N)]).save(tmp_path / "spec.json")
    spec = fprev.load(tmp_path / "spec.json")
    assert spec.inner.function == name and spec.tree == fprev.reveal(total, n=N).tree
    assert spec.terms((1, 0))[0].tolist() == list(range(N, 2 * N)) and spec.inner.block is None
    assert spec.inner.normalising == ("division" if name in ("softmax", "RMS norm", "layer norm") else None)
    (x,) = dense([(2, N)])
    assert spec.exact and np.array_equal(spec.replay(x), PLANTED[name](x, total))


@pytest.mark.parametrize(
    "target, backend",
    [(scipy.special.softmax, "numpy"), (lambda x: x.softmax(0), "torch"), (jax.nn.softmax, "jax")],
)
def test_a_live_softmax_follows_its_tree_on_dense_inputs(target, backend):
    """With one term of 1 and one far below it, the smaller output is the library's own exponential."""
    wrap = {"numpy": np.asarray, "torch": torch.from_numpy, "jax": jax.numpy.asarray}[backend]
    spec, n = fprev.reveal(target, inputs=[(64,)], backend=backend), 64
    for seed in range(10):
        x = np.float32(-17 - np.random.default_rng(seed).random(n))
        x[seed] = 0
        alone = [np.where(np.isin(np.arange(n), [seed, leaf]), x, np.float32(-1000)) for leaf in range(n)]
        values = [np.asarray(target(wrap(row)))[leaf] for leaf, row in enumerate(alone)]
        for node in range(n, spec.tree.root + 1):
            first, second = spec.tree.children(node)
            values.append(values[first] + values[second])
        assert np.asarray(target(wrap(x)))[seed] == 1 / values[-1]


def test_a_live_variance_follows_its_tree_on_dense_inputs():
    spec = fprev.reveal("numpy.var", n=200)
    for (x,) in (dense([(200,)], seed) for seed in range(20)):
        values = list(np.square(x - x.mean()))
        for node in range(200, spec.tree.root + 1):
            values.append(np.add(*(values[child] for child in spec.tree.children(node))))
        assert values[-1] / np.float32(200) == x.var()


def test_an_online_softmax_has_its_block_and_a_reciprocal_is_seen():
    assert fprev.reveal(online_softmax, inputs=[(N,)]).inner.block == 16
    assert fprev.reveal(lambda x: softmax(x, divides=False), inputs=[(N,)]).inner.normalising == "reciprocal"
    one_pass = fprev.reveal(lambda x: chain(x * x) / N - np.square(chain(x) / N), inputs=[(N,)])
    assert (one_pass.inner.moments, fprev.reveal(variance, inputs=[(N,)]).inner.moments) == ("one pass", "two passes")


def test_welfords_method_is_named():
    for target, backend in ((welford, None), ("torch.layer_norm", None)):
        assert fprev.reveal(target, inputs=[(N,)], backend=backend).inner.moments == "Welford's method"
    with pytest.raises(fprev.UnexplainedError, match="Welford") as refusal:
        fprev.reveal(lambda x: welford(np.roll(x, 7)), inputs=[(N,)])
    assert refusal.value.cause == "welford"
    found = live_diff(welford, variance, [(N,)])
    assert found.causes == ("method",) and is_a_witness(found, welford, variance)


@pytest.mark.parametrize(
    "other, cause",
    [
        (lambda x: softmax(x, total=lanes), "order"),
        (lambda x: softmax(x, exp=lambda t: np.exp2(t * np.float32(np.log2(np.e)))), "function"),
        (lambda x: softmax(x, divides=False), "scaling"),
    ],
)
def test_a_diff_tells_order_from_function(other, cause):
    found = live_diff(softmax, other, [(2, N)])
    assert found.causes == (cause,) and is_a_witness(found, softmax, other)
    from_files = fprev.diff(found.a.spec, found.b.spec)
    assert from_files.same is False and from_files.causes == (cause,)


def test_equal_softmaxes_are_the_same_only_if_they_replay():
    def unknown(x):
        return softmax(x, exp=lambda t: np.square(np.exp(t / 2)))

    assert live_diff(softmax, lambda x: softmax(x), [(N,)]).same
    found = live_diff(unknown, lambda x: unknown(x), [(N,)])
    assert found.same is None and "same bits on every input that was tried" in found.note


def attention(q, k, v, scores=chain, weights=chain, values=chain, seen=None):
    logits = scores(q[:, None] * k)[..., 0] * np.float32(0.25)
    logits = logits if seen is None else np.where(np.arange(len(k)) < seen, logits, -np.inf)
    return values(softmax(logits, weights)[:, None] * v.T)[..., 0]


HEAD = [(2, 8), (12, 8), (12, 3)]


@pytest.mark.parametrize("stage", ["scores", "weights", "values"])
@pytest.mark.one_in(3)
def test_each_stage_of_attention_has_its_own_order(stage):
    def other(q, k, v):
        return attention(q, k, v, **{stage: lanes})

    length = 8 if stage == "scores" else 12
    assert fprev.reveal(other, inputs=HEAD, stage=stage).tree == fprev.reveal(lanes, n=length).tree
    found = live_diff(attention, other, HEAD)
    assert found.causes == ("order",) and f"{stage})" in found.note and is_a_witness(found, attention, other)


@pytest.mark.parametrize("stage", ["scores", "weights", "values"])
@pytest.mark.one_in(3)
def test_attentions_that_fit_no_formula_are_compared_stage_by_stage(stage):
    def first(q, k, v):
        return online_attention(q, k, v, exp=one_ulp_up(4))

    def second(q, k, v):
        return online_attention(q, k, v, exp=one_ulp_up(4), **{stage: in_lanes(2)})

    found = live_diff(first, second, HEAD)
    assert found.causes == ("order",) and found.note == f"in the {stage}: order" and is_a_witness(found, first, second)


@pytest.mark.parametrize(
    "normalised, expected",
    [
        (lambda e, v: (e / chain(e)) @ v, "division"),
        (lambda e, v: (e @ v) / chain(e), "division"),
        (lambda e, v: (e * (1 / chain(e))) @ v, "reciprocal"),
        (lambda e, v: (e @ v) * (1 / chain(e)), "reciprocal"),
    ],
)
def test_attention_may_normalise_its_weights_or_its_result(normalised, expected):
    def planted(q, k, v):
        scores = q @ k.T * np.float32(0.25)
        return normalised(np.exp(scores - scores.max(-1, keepdims=True)), v)

    assert fprev.reveal(planted, inputs=HEAD).inner.normalising == expected


def test_a_softmax_along_another_axis_is_a_matter_of_wiring():
    assert live_diff(softmax, lambda x: softmax(x.T).T, [(8, 8)]).causes == ("wiring",)


@pytest.mark.parametrize("n", [41, 47])
def test_a_variance_of_ones_need_not_be_zero(n):
    def planted(x):
        return chain(np.square(x - chain(x) * np.float32(1 / n))) / n

    assert planted(np.ones(n, np.float32)) > 0
    assert fprev.reveal(planted, inputs=[(n,)]).inner.function == "variance"


def test_masked_keys_are_no_terms():
    def padded(q, k, v):
        return attention(q, k, v, weights=lanes, seen=12)

    found = live_diff(attention, padded, HEAD, [(2, 8), (20, 8), (20, 3)])
    assert found.causes == ("order", "shape") and found.b.spec.tree.n == 12


def test_the_built_in_names_are_listed_and_can_be_surveyed(cli):
    listed = {each["backend"]: each["targets"] for each in json.loads(cli("list --json").out)}
    assert {"torch.attention", "torch.conv2d"} <= set(listed["torch"]) and "jax.softmax" in listed["jax"]
    cases = json.loads(cli("survey -o here --backend numpy --case numpy.c* --json").out)["cases"]
    assert {name: each["status"] for name, each in cases.items()} == dict.fromkeys(
        ["numpy.column_sums-float32", "numpy.cumsum-float32", "numpy.convolve-float32"], "exact"
    )
    assert cli("diff here here").status == 0


def built_in_names():
    from fprev.targets.registry import load_backend

    backends = {name: load_backend(name).operations for name in ("numpy", "torch", "jax")}
    return [
        f"{name}.{each}" for name, own in backends.items() for each, it in own.items() if it.inputs and it.is_surveyed
    ]


@pytest.mark.parametrize("name", built_in_names())
@pytest.mark.one_in(12)
def test_each_built_in_name_is_explained(name):
    spec = fprev.reveal(name, n=6 if "conv" in name else 24)
    assert spec.inner or (spec.covered.all() and fprev.verify(spec, name)), spec.evidence.reason


@pytest.mark.parametrize("n", [10_000, 10_013])
def test_a_long_norm_takes_about_two_calls_a_term(n):
    spec = fprev.reveal(lambda x: np.sqrt(x @ x), inputs=[(n,)])
    x = np.random.default_rng(0).standard_normal(n, np.float32)
    assert spec.evidence.calls < 2.3 * n
    assert spec.replay(x) == np.sqrt(x @ x)


@pytest.mark.parametrize("plant", ["a swap", "a fused square", "two fused squares", "a wide addition"])
def test_a_guess_at_a_norm_does_not_hide_one_odd_term(plant):
    n, odd = 160, 77

    def squares(x):
        order = np.arange(n)
        if plant == "a swap":
            order[[odd, odd + 1]] = odd + 1, odd
        terms = (x * x)[order]
        total = terms[:odd].cumsum()[-1]
        for k in (odd, odd + 1):
            is_fused = plant == "two fused squares" or (plant == "a fused square" and k == odd)
            term = np.float64(x[k]) ** 2 if is_fused else terms[k]
            total = np.float64(total) + term if plant == "a wide addition" else np.float32(total + term)
        return np.append(np.float32(total), terms[odd + 2 :]).cumsum()[-1]

    try:
        spec = fprev.reveal(squares, inputs=[(n,)])
    except fprev.UnexplainedError:
        assert plant == "a wide addition"
        return
    random = np.random.default_rng(0)
    for _ in range(200 if spec.evidence.status != "order-only" else 0):
        x = np.zeros(n, np.float32)
        x[odd - 1 : odd + 3] = random.uniform(0.5, 1, 4)
        assert spec.replay(x) == squares(x)
    assert spec.evidence.status != "order-only" or plant == "a wide addition"


def test_a_very_wide_layer_norm_is_recognised():
    spec = fprev.reveal(lambda x: torch.layer_norm(x, (16_384,)), inputs=[(2, 16_384)], backend="torch")
    assert spec.inner.function == "layer norm"


@pytest.mark.parametrize("n", [128, 129, 130, 131, 137, 141])
def test_the_end_of_a_chain_is_not_taken_for_a_wider_tail(n):
    spec = fprev.reveal(lambda x: np.cumsum(x * x)[-1], inputs=[(n,)])
    assert spec.evidence.status == "exact"
    assert "float64" not in report(spec)


def test_a_multiway_guess_does_not_pass_for_a_chain(monkeypatch):
    fused = tree_of(Fused((4,) * 512), 2048)
    monkeypatch.setattr(lending.Lender, "_plain_orders", property(lambda _: [fused]))
    monkeypatch.setattr(lending, "usual_trees", lambda _: [])
    spec = fprev.reveal(lambda x: np.cumsum(x * x)[-1], inputs=[(2048,)])
    x = np.random.default_rng(0).standard_normal(2048).astype(np.float32)
    assert spec.replay(x) == np.cumsum(x * x)[-1]
