"""Attention replays bit for bit, or else says which of its parts fits nothing."""

from functools import partial

import jax
import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import fprev
from fprev.model.numerics.formats import same_bits, widen
from fprev.targets.options import Options
from fprev.targets.request import request_like
from tests.support.attention import F32, attention, chain, in_lanes, one_ulp_up

HEADS = [(3, 16, 8), (3, 20, 8), (3, 20, 8)]
CAUSAL = np.tri(16, 20, 4, dtype=bool)
WINDOW = CAUSAL & ~np.tri(16, 20, -3, dtype=bool)


def reveal(function, inputs=HEADS, **options):
    return fprev.reveal(lambda *arrays: function(*arrays), inputs=inputs, **options)


def wrong_outputs(spec, function, backend="numpy", outputs=30_000):
    """Among those of fresh, ordinary inputs."""
    random = np.random.default_rng(1)
    wrong = 0
    request = request_like(spec.domain, lambda *arrays: function(*arrays), Options(backend=backend))
    with request.open() as target:
        for _ in range(1 + outputs // np.prod(spec.domain.result_shape)):
            arrays = [random.normal(size=shape).astype(format.dtype) for shape, _, format in spec.domain.operands]
            for number, array in enumerate(arrays):
                target.write(number, array)
            wrong += np.count_nonzero(~same_bits(widen(np.asarray(target.call())), widen(spec.replay(*arrays))))
    return wrong


def grouped(repeat):
    return lambda q, k, v: attention(q, repeat(k), repeat(v))


def first_rows_in_lanes(terms):
    return np.concatenate([in_lanes(4)(terms[:, :3]), chain(terms[:, 3:])], axis=1)


KERNELS = {
    "plain": (attention, HEADS, "float32"),
    "causal, in blocks": (partial(attention, seen=CAUSAL, block=8, weights=in_lanes(4)), HEADS, "float32"),
    "backwards": (partial(attention, block=8, backwards=True, fused_total=True, divides=True), HEADS, "float32"),
    "a sliding window": (partial(attention, seen=WINDOW, weights=in_lanes(8)), HEADS, "float32"),
    "a finite floor": (partial(attention, seen=CAUSAL, floor=-1e9, written_out=True), HEADS, "float32"),
    "an additive mask": (partial(attention, block=16), [*HEADS, (16, 20)], "float32"),
    "an odd scale": (partial(attention, scale=0.123456789), HEADS, "float32"),
    "classes": (partial(attention, scores=first_rows_in_lanes, values=first_rows_in_lanes), HEADS, "float32"),
    "grouped heads": (grouped(lambda x: x.repeat(2, 0)), [(4, 9, 8), (2, 9, 8), (2, 9, 4)], "float32"),
    "heads in turns": (grouped(lambda x: np.tile(x, (2, 1, 1))), [(4, 9, 8), (2, 9, 8), (2, 9, 4)], "float32"),
    "bfloat16": (partial(attention, block=16, weights=in_lanes(8), fused_total=True), HEADS, "bfloat16"),
    "float16": (partial(attention, block=16, scores=in_lanes(4), values=in_lanes(2), divides=True), HEADS, "float16"),
    "bfloat16, written out": (partial(attention, written_out=True, weights=in_lanes(4)), HEADS, "bfloat16"),
}


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.one_in(4)
def test_an_imitation_is_exact(name):
    function, inputs, dtype = KERNELS[name]
    spec = reveal(function, inputs, dtype=dtype)
    assert spec.exact and not wrong_outputs(spec, function)


def test_it_survives_its_file_and_is_verified(tmp_path):
    function = KERNELS["causal, in blocks"][0]
    reveal(function).save(tmp_path / "spec.json")
    spec = fprev.load(tmp_path / "spec.json")
    assert (spec.inner.block, spec.inner.normalising, spec.tree.n) == (8, "reciprocal", 20)
    assert fprev.verify(spec, lambda q, k, v: function(q, k, v))


@pytest.fixture(scope="module", params=["bfloat16", "float16"])
def coarse(request):
    return reveal(partial(attention, block=16), dtype=request.param)


CHANGES = {
    "lanes of the total": {"weights": in_lanes(4)},
    "lanes of the scores": {"scores": in_lanes(2)},
    "lanes of the values": {"values": in_lanes(2)},
    "a fused rescaling": {"fused_total": True},
    "a division": {"divides": True},
    "another block": {"block": 8},
    "an ulp of the exponential": {"exp": one_ulp_up(8)},
    "an ulp of the factor": {"factor_exp": one_ulp_up(4)},
    "an ulp of the scale": {"scale": np.nextafter(F32(8**-0.5), F32(1))},
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.one_in(2)
def test_the_checks_see_what_a_16_bit_result_nearly_hides(coarse, change):
    assert coarse.exact
    assert not fprev.verify(coarse, lambda q, k, v: attention(q, k, v, **{"block": 16, **CHANGES[change]}))


def test_an_exponential_that_is_seldom_off_leaves_only_the_order():
    spec = reveal(partial(attention, exp=one_ulp_up(2000), weights=in_lanes(4)))
    assert spec.evidence.status == "order-only" and "no known way gives the bits" in spec.evidence.reason
    assert spec.tree == fprev.reveal(in_lanes(4), n=20).tree


@pytest.mark.parametrize("fused", [False, True])
def test_a_last_block_of_one_key_shows_how_it_joins(fused):
    """Beside a long block, adding its weight of 1 seldom rounds."""
    function = partial(attention, block=256, fused_total=fused)
    spec = reveal(function, [(4, 4), (257, 4), (257, 4)])
    q, k, v = np.random.default_rng(0).standard_normal((3, 257, 4), F32)
    k[1:-1] = -100 * np.sign(q[0])
    cases = [(np.tile(q[:1], (4, 1)) * F32(1 + turn / 64), k, v) for turn in range(64)]
    cases += [(q, k[::-1].copy(), v) for q, k, v in cases]
    assert spec.exact and all(spec.replay(*each).tobytes() == function(*each).tobytes() for each in cases)


def test_two_keys_are_enough_to_part_exponentials_that_seldom_differ():
    spec = reveal(attention, [(2, 2), (2, 2), (2, 64)])
    assert spec.exact and not wrong_outputs(spec, attention, outputs=400_000)


def test_too_few_keys_hide_the_steps_of_a_16_bit_result():
    with pytest.raises(fprev.UnexplainedError, match="too few keys"):
        reveal(attention, [(4, 8), (4, 8), (4, 8)], dtype="bfloat16")


def test_an_unknown_order_of_the_total_is_searched():
    shuffled = np.random.default_rng(0).permutation(20)
    function = partial(attention, weights=lambda terms: chain(terms[..., shuffled]))
    spec = reveal(function)
    assert spec.exact and not wrong_outputs(spec, function)


def test_a_block_that_is_skipped_hides_its_nan():
    def skipping(q, k, v):
        seen = np.tri(16, 20, dtype=bool)
        early = attention(q[:, :8], k[:, :8], v[:, :8], seen=seen[:8, :8])
        return np.concatenate([early, attention(q[:, 8:], k, v, seen=seen[8:], block=8)], axis=1)

    spec = reveal(skipping)
    q, k, v = (np.ones(shape, F32) for shape in HEADS)
    v[:, 12] = np.nan
    assert spec.exact and np.isnan(spec.replay(q, k, v)).any(axis=(0, 2)).tolist() == [False] * 8 + [True] * 8


def test_scores_that_outweigh_a_mask_are_excepted_where_its_keys_showed_no_order():
    function = partial(attention, seen=CAUSAL, floor=-1e4, values=first_rows_in_lanes)
    spec = reveal(function)
    assert spec.evidence.status == "partial" and not wrong_outputs(spec, function)
    q, k, v = (np.ones(shape, F32) for shape in HEADS)
    with pytest.raises(fprev.UnexplainedError, match="overflow"):
        spec.replay(q * -1e4, k, v)


def by_the_math_path(q, k, v):
    with sdpa_kernel(SDPBackend.MATH):
        return scaled_dot_product_attention(q, k, v, is_causal=True)


def written_out(q, k, v):
    return (q @ k.transpose(-1, -2) * 0.2).softmax(-1, dtype=torch.float32).to(q.dtype) @ v


def in_numpy(q, k, v):
    scores = q @ k.swapaxes(-1, -2) / F32(5)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def in_jax(*arrays):
    return jax.nn.dot_product_attention(*(each.swapaxes(1, 2) for each in arrays), is_causal=True).swapaxes(1, 2)


causal = partial(scaled_dot_product_attention, is_causal=True)
SMALL = [(1, 2, 21, 32)] * 3
LIBRARIES = {
    "flash": ("torch", scaled_dot_product_attention, SMALL, "float32"),
    "causal": ("torch", causal, [(1, 12, 12, 64)] * 3, "float32"),
    "one query": ("torch", scaled_dot_product_attention, [(1, 4, 1, 32), (1, 4, 37, 32), (1, 4, 37, 32)], "float32"),
    "blocks": ("torch", scaled_dot_product_attention, [(1, 1, 8, 32), (1, 1, 530, 32), (1, 1, 530, 32)], "float32"),
    "masked": ("torch", scaled_dot_product_attention, [*SMALL, (1, 1, 21, 21)], "float32"),
    "grouped": ("torch", partial(causal, enable_gqa=True), [(1, 4, 21, 32), *SMALL[1:]], "float32"),
    "bfloat16": ("torch", causal, SMALL, ml_dtypes.bfloat16),
    "float16": ("torch", causal, SMALL, "float16"),
    "math": ("torch", by_the_math_path, SMALL, "float32"),
    "written out": ("torch", written_out, SMALL, "float16"),
    "numpy": ("numpy", in_numpy, SMALL, "float32"),
    "jax": ("jax", in_jax, SMALL, "float32"),
}


@pytest.mark.parametrize("name", LIBRARIES)
@pytest.mark.one_in(4)
def test_a_library_gives_the_bits_that_are_claimed(name):
    backend, function, inputs, dtype = LIBRARIES[name]
    try:
        spec = reveal(function, inputs, backend=backend, dtype=dtype)
    except fprev.UnexplainedError as error:  # a 16-bit result may hide even the order
        assert dtype != "float32" and "it computes attention" in str(error)
    else:
        assert not wrong_outputs(spec, function, backend) if spec.formula else "attention" in spec.evidence.reason
