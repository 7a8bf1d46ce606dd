"""The compiled replay against exact rationals, and what it accepts."""

import json

import numpy as np
import pytest

import fprev
from tests.support import rational, specs
from tests.support.hidden import bits


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.one_in(6)
def test_replay_agrees_with_exact_rationals(seed):
    random = np.random.default_rng(seed)
    for _ in range(25):
        # Half of the specs keep to formats that take the fast path.
        spec = specs.random_spec(random) if seed % 2 else specs.random_spec(random, ("float32", "float64", "bfloat16"))
        document = json.loads(json.dumps(spec.to_json()))
        for turn in range(15):
            arrays = specs.operands(spec.domain, random, turn % 5)
            expected = rational.replay(document, 0, *(array.astype(float).tolist() for array in arrays))
            assert bits(specs.replay(spec, arrays)) == bits(expected), (document["classes"], arrays)


def test_replay_ignores_the_hosts_flush_setting():
    import torch

    spec, tiny = fprev.reveal("numpy.dot", n=40), np.full(40, 2.0**-140, np.float32)
    expected = bits(np.dot(tiny, np.ones_like(tiny)))
    torch.set_flush_denormal(True)
    try:
        result = spec.replay(tiny, np.ones_like(tiny))
    finally:
        torch.set_flush_denormal(False)
    assert bits(result) == expected != 0


@pytest.fixture(scope="module")
def product():
    return fprev.reveal("numpy.matmul", shape=(9, 40, 7))


def test_any_memory_order_and_byte_order(product):
    a, b = specs.operands(product.domain, np.random.default_rng(0), 0)
    expected = product.replay(a, b)
    assert expected.dtype == np.float32 and expected.shape == (9, 7)
    assert bits(product.replay(np.asfortranarray(a), b.astype(">f4"))) == bits(expected)


@pytest.mark.parametrize(
    "operands, keywords, message",
    [
        ([np.ones((9, 40)), np.ones((40, 7), "f4")], {}, "operand a is float64, but the spec is for float32"),
        (
            [np.ones((9, 40), "f4"), np.ones((7, 40), "f4")],
            {},
            r"operand b has shape \(7, 40\), but the spec is for \(40, 7\)",
        ),
        ([np.ones((9, 40), "f4")], {}, "takes 2 operand"),
        ([np.ones((9, 40), "f4"), np.ones((40, 7), "f4")], {"c": np.ones((9, 7), "f4")}, "no bias"),
        ([np.ma.ones((9, 40), "f4"), np.ones((40, 7), "f4")], {}, "masked"),
    ],
)
def test_operands_outside_the_domain_are_refused(product, operands, keywords, message):
    with pytest.raises(fprev.FprevError, match=message):
        product.replay(*operands, **keywords)


def test_a_bias_may_follow_the_factors():
    spec = fprev.reveal(lambda x, y, c: x @ y + c, n=9)
    x, y, c = specs.operands(spec.domain, np.random.default_rng(0), 0)
    assert spec.replay(x, y, c) == spec.replay(x, y, c=c) == x @ y + c


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(1, 40, 3), (20, 40, 70)])
def test_operands_at_any_address_and_with_any_strides(dtype, shape):
    spec = fprev.reveal(lambda a, b: np.cumsum(a[:, None] * b.T, -1)[..., -1], op="matmul", shape=shape, dtype=dtype)
    arrays = [np.random.default_rng(0).standard_normal(each).astype(dtype) for each in (shape[:2], shape[1:])]
    shifted = [np.frombuffer(b"!" + each.tobytes(), dtype, offset=1).reshape(each.shape) for each in arrays]
    records = [np.zeros(each.shape, [("flag", "i1"), ("value", dtype)])["value"] for each in arrays]
    for field, array in zip(records, arrays, strict=True):
        field[...] = array
    for given in (shifted, records):
        assert not given[0].flags.aligned
        assert spec.replay(*given).tobytes() == spec.replay(*arrays).tobytes()
        assert spec.replay(*given, at=(0, 1)) == spec.replay(*arrays)[0, 1]
        assert (spec.error_bound(*given) == spec.error_bound(*arrays)).all()
