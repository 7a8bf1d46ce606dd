"""Audits and errors of functions. The true values are checked against plain NumPy in float64."""

import json

import numpy as np
import pytest

import fprev
from fprev.analysis.accuracy.reference import reference_of
from fprev.model.functions.expressions import fma, inlined, lookup, narrowed, traced
from fprev.model.functions.routine import Table, ValueKind
from fprev.model.numerics.formats import BFLOAT16
from fprev.render.audit_report import audit_json, audit_text
from fprev.studies.true_error import Gauge
from tests.support.formulas import F32, attention, elementwise, exponential, layer_norm, softmax, welford

EXP = exponential(6)


def inputs_of(spec):
    random = np.random.default_rng(3)
    return [random.standard_normal(shape).astype(format.dtype) for shape, _, format in spec.domain.operands]


def true_softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def of(function, shape=(200,), **options):
    return elementwise(shape, traced("the sine", function, F32), **options)


def tanh_by_a_fraction(x):
    s = x * x
    return x * fma(s, fma(s, s + 378, 17325), 135135) / fma(s, fma(s, fma(s, 28, 3150), 62370), 135135)


TRUE = {
    "a rough exp": (elementwise((200,), exponential(3), EXP), np.exp),
    "plain arithmetic that approximates": (of(lambda x: tanh_by_a_fraction(x * 0.5)), lambda x: np.tanh(x / 2)),
    "a mask": (
        elementwise((20,), EXP, traced("masked", lambda x: x * 0, F32)),
        lambda x: np.exp(x) * (np.arange(20) < 16),
    ),
    "SiLU": (of(lambda x: x / (1 + inlined(EXP, -x))), lambda x: x / (1 + np.exp(-x))),
    "a rounding inside": (of(lambda x: narrowed(inlined(EXP, x), BFLOAT16) * x + 3), lambda x: np.exp(x) * x + 3),
    "a mean's constant": (of(lambda x: x * (1 / 768)), lambda x: x / 768),
    "softmax": (softmax((3, 43), degree=4, divides=False), true_softmax),
    "bfloat16": (softmax((3, 43), dtype="bfloat16"), true_softmax),
    "layer norm": (
        layer_norm((3, 43), two_passes=False),
        lambda x, w, b: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * w + b,
    ),
    "Welford": (welford((3, 43)), lambda x: x.var(-1)),
    "attention": (attention(4, 32, 8, 8), lambda q, k, v: true_softmax(q @ k.T / 8**0.5) @ v),
}


@pytest.mark.parametrize("name", TRUE)
def test_the_reference_is_the_mathematical_function(name):
    spec, function = TRUE[name]
    arrays = inputs_of(spec)
    true = function(*(each.astype(float) for each in arrays)).ravel()
    assert np.allclose(reference_of(spec)(arrays).value, true, rtol=1e-11, atol=1e-13)


def test_the_better_exponential_is_the_more_accurate():
    gauge = Gauge([softmax((3, 43), degree=5), softmax((3, 43), degree=7)])
    assert [each.better for each in gauge.on_distributions()] == [1, 1, 1]
    (x,) = inputs_of(gauge.sides[0].spec)
    error = np.abs(gauge.sides[0].spec.replay(x) - true_softmax(x.astype(float))).max()
    assert gauge.on_data([x]).sides[0].most_absolute == pytest.approx(error, rel=1e-6)


def test_what_has_no_true_value_is_refused():
    table = Table(np.float32([3, -1, 4, -1, 5, -9, 2, 6]))
    with pytest.raises(fprev.UnexplainedError, match="knows by its bits alone"):
        Gauge([of(lambda x: lookup(table, x.reinterpreted() & 7))])
    with pytest.raises(fprev.FprevError, match="compute different things"):
        Gauge([softmax((3, 43)), elementwise((3, 43), EXP)])
    with pytest.raises(fprev.FprevError, match="has a formula"):
        softmax((3, 43)).error_bound(np.zeros((3, 43), np.float32))
    assert reference_of(of(lambda x: (x.to(ValueKind.INT32) & 5).to(F32))) is None


@pytest.mark.parametrize("spec", [softmax((6, 43)), attention(6, 32, 8, 8), elementwise((6, 40), EXP, exponential(7))])
def test_an_audit_finds_the_wrong_outputs(spec):
    arrays = inputs_of(spec)
    result = spec.replay(*arrays).copy()
    assert (right := fprev.audit(spec, *arrays, output=result)) and right.tells_devices_apart
    result[4, 1::2] = np.nextafter(result[4, 1::2], np.float32(np.inf))
    found = fprev.audit(spec, *arrays, output=result)
    assert found.mismatches == [(4, column) for column in range(1, result.shape[1], 2)]
    assert " 1 ulp\n" in audit_text(found)
    assert json.loads(json.dumps(audit_json(found)))["too_large_for_rounding"] is None
    sampled = fprev.audit(spec, *arrays, output=result, sample=0.5)
    assert set(sampled.mismatches) < set(found.mismatches) and sampled.audited == result.size // 2


def test_an_audit_says_when_any_device_would_pass():
    spec, x = softmax((2, 32)), np.zeros((2, 32), np.float32)
    assert "could not tell" in audit_text(fprev.audit(spec, x, output=spec.replay(x)))


@pytest.mark.parametrize("factor", [1 + 2.0**-7, 1 + 2.0**-18])
def test_a_slightly_different_function_is_not_called_less_accurate(factor):
    sides = [of(lambda x: x * x + 1), of(lambda x: x * x + factor)]
    for pair in (sides, sides[::-1]):
        with pytest.raises(fprev.FprevError, match="compute different things"):
            Gauge(pair)


def test_no_side_wins_because_its_own_constant_is_taken_for_the_truth():
    sides = [of(lambda x: x * 0.7), of(lambda x: x * float(np.nextafter(np.float32(0.7), np.float32(1))))]
    for pair in (sides, sides[::-1]):
        assert {each.better for each in Gauge(pair).on_distributions()} == {None}
