"""Products whose outputs fall into several classes, which share their calls."""

import threading
from functools import cache

import numpy as np
import pytest

import fprev
from fprev.model import limits
from fprev.model.summation.tree import Tree
from tests.support import hidden, plants, trees
from tests.support.hidden import Hidden, bits
from tests.support.stream_k import StreamK


@cache
def stream_k(dtype):
    target = StreamK(16, 4, 128 if dtype == "float32" else 272, depth=1 if dtype == "float32" else 16)
    return target, fprev.reveal(target, shape=target.shape, dtype=dtype)


def assert_replays(spec, function):
    random = np.random.default_rng(0)
    for _ in range(4):
        arrays = [
            np.ldexp(random.normal(size=shape), random.integers(-5, 5, shape)).astype(format.dtype)
            for shape, _, format in spec.domain.operands
        ]
        assert bits(spec.replay(*arrays)) == bits(function(*arrays))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_sixteen_classes_cost_less_than_a_thousand_calls(dtype):
    target, spec = stream_k(dtype)
    assert spec.exact and len(spec.classes) == 16 and spec.evidence.calls <= 1000
    assert_replays(spec, target)


@pytest.mark.parametrize("dtype, tile", [("float32", 0), ("float32", 5), ("bfloat16", 0)])
def test_a_class_is_as_it_would_be_found_alone(dtype, tile):
    target, spec = stream_k(dtype)
    alone = StreamK(1, 16, target.shape[1])
    alone.cuts = [target.cuts[tile]]
    assert fprev.reveal(alone, shape=alone.shape, dtype=dtype).classes == (spec.classes[tile],)


@pytest.mark.parametrize(
    "join",
    [lambda u, v: (u / 2 + v / 2) * 2, lambda u, v: np.nan_to_num(u + v, nan=np.nan)],
    ids=["halves", "saturates"],
)
def test_a_join_that_is_odd_at_the_ends_of_the_range_in_one_class(join):
    def kernel(a, b):
        terms = a[:, None, :] * b.T
        columns = []
        for column in range(6):
            parts = np.split(terms[:, column], [4 + 4 * column], axis=1)
            columns.append((join if column == 3 else np.add)(*(np.cumsum(each, axis=1)[:, -1] for each in parts)))
        return np.stack(columns, axis=1)

    with np.errstate(all="ignore"):
        assert not any(fprev.reveal(kernel, shape=(4, 32, 6), seed=seed).exact for seed in range(4))


def test_too_many_classes_are_refused_from_the_first_grouping(monkeypatch):
    monkeypatch.setattr(limits, "MOST_CLASSES", 20)
    target, calls = StreamK(36, 2, 64), []
    with pytest.raises(fprev.FprevError, match="more than 20 classes"):
        fprev.reveal(target, shape=target.shape, progress=lambda phase, count: calls.append(count))
    assert calls[-1] < 150


@pytest.mark.parametrize("kind", plants.KINDS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_change_in_one_output_among_many_classes_is_caught(dtype, kind):
    outcomes = [plants.try_plant_among_classes(seed, 60, dtype, kind) for seed in (3, 7, 11)]
    caught = [outcome.mismatch is not None for outcome in outcomes if outcome is not None]
    assert caught and all(caught)


def test_such_a_change_becomes_a_class_of_its_own():
    original, changed = plants.with_one_output_changed(3, 60, "float32", "precision")
    spec = fprev.reveal(changed, shape=original.domain.shape)
    assert spec.exact and len(spec.classes) == len(original.classes) + 1


def chain_of(terms):
    return np.cumsum(terms, axis=1, dtype=terms.dtype)[:, -1]


def test_steps_are_not_borrowed_by_a_class_that_rounds_twice():
    """Through float64, a fused product gives other bits about once in 2^29 additions."""
    fused = Hidden(plants.cut_chain(40, 17))

    def product(a, b):
        result, (x, y) = hidden.product_of([fused], np.zeros((4, 2), int))(a, b), (a[3], b[:, 1])
        result[3, 1] = 0
        for k in range(40):
            step = np.float64(x[k]) * y[k]
            result[3, 1] = step + result[3, 1] if k else step
        return result

    spec = fprev.reveal(product, shape=(4, 40, 2))
    assert spec.exact
    assert [max(len(step.roundings) for step in each.arithmetic.steps) for each in spec.classes] == [1, 2]


def test_columns_carry_the_probes_of_a_single_row():
    """The last column has two lanes. Only the weights are flushed, so the factors cannot be taken for each other."""

    def linear(x, w, bias):
        w = np.where(np.abs(w) < 2.0**-126, np.copysign(np.float32(0), w), w)
        terms = x[0] * w.T
        result = chain_of(terms)
        result[-1:] = chain_of(terms[-1:, ::2]) + chain_of(terms[-1:, 1::2])
        return (result + bias)[None]

    spec = fprev.reveal(linear, shape=(1, 96, 201), bias="row")
    assert spec.exact and spec.outputs.count(1) == 1 and spec.evidence.calls <= 650
    assert [factor.flush.value == "never" for factor in spec.arithmetic.step(5).factors] == [True, False]
    assert_replays(spec, linear)


def test_an_error_among_searches_side_by_side_leaves_no_thread():
    targets = [Hidden(trees.irregular(30, np.random.default_rng(seed))) for seed in range(4)]
    product, threads = hidden.product_of(targets, np.arange(4)[:, None]), threading.active_count()

    def failing(a, b):
        if threading.active_count() > threads:
            raise RuntimeError("out of memory")
        return product(a, b)

    spec = fprev.reveal(product, shape=(4, 30, 1), method="on-demand")
    assert spec.exact and [each.tree for each in spec.classes] == [Tree(each.parents) for each in targets]
    with pytest.raises(fprev.FprevError, match="out of memory"):
        fprev.reveal(failing, shape=(4, 30, 1), method="on-demand")
    assert threading.active_count() == threads
