"""Routines against NumPy and exact fractions, in every set of vector instructions."""

import pickle
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import fprev
from fprev.model.functions import expressions as e
from fprev.model.functions import routine as routines
from fprev.model.functions.routine import Primitive, Routine, RoutineStep, Table, ValueKind
from fprev.model.numerics.formats import BFLOAT16, FLOAT16
from fprev.model.system.core import core

FLOATS, INTEGERS = [ValueKind.FLOAT32, ValueKind.FLOAT64], [ValueKind.INT32, ValueKind.INT64]


@pytest.fixture(params=core.KERNELS[:-1], autouse=True)
def kernels(request, monkeypatch):
    monkeypatch.setattr(routines, "KERNELS", request.param)
    with np.errstate(all="ignore"):
        yield


def drawn(kind, seed, count=3001):
    """Random bits, small numbers and halves, and the special values."""
    random = np.random.default_rng(seed)
    values = np.frombuffer(random.bytes(count * kind.dtype.itemsize), kind.dtype).copy()
    values[::2] = random.integers(-80, 80, len(values[::2])) / 2
    if kind.is_float:
        values[::7] = random.choice([0.0, -0.0, np.inf, -np.inf, np.nan, 2.0**-140], len(values[::7]))
    return values


def assert_same(got, expected):
    expected = np.asarray(expected).astype(got.dtype)
    assert np.array_equal(got, expected, equal_nan=True)
    assert np.array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


def both(function, *kinds, reference=None):
    arrays = [drawn(kind, seed) for seed, kind in enumerate(kinds)]
    assert_same(e.traced("", function, *kinds)(*arrays), (reference or function)(*arrays))


@pytest.mark.parametrize("kind", ValueKind)
def test_operators_of_every_kind(kind):
    for function in (lambda x, y: x + y, lambda x, y: 3 - x * y, lambda x, y: -x, lambda x, y: (x < y) | (x >= 2)):
        both(function, kind, kind)
    both(e.equal, kind, kind, reference=np.equal)
    both(lambda x, y: e.select(x <= y, x, 7), kind, kind, reference=lambda x, y: np.where(x <= y, x, 7))


@pytest.mark.parametrize("kind", FLOATS)
def test_floats(kind):
    both(lambda x, y: abs(x) / y, kind, kind)
    for ours, theirs in ((e.sqrt, np.sqrt), (e.rint, np.rint), (e.floor, np.floor), (e.is_nan, np.isnan)):
        both(ours, kind, reference=theirs)
    both(e.copysign, kind, kind, reference=np.copysign)
    both(lambda x: x.reinterpreted(), kind, reference=lambda x: x.view(kind.twin.dtype))


@pytest.mark.parametrize("kind", INTEGERS)
def test_integers(kind):
    last = 8 * kind.dtype.itemsize - 1
    both(lambda x, y: (x & y) ^ (x | 5), kind, kind)
    both(lambda x, y: (x << y) + (x >> y), kind, kind, reference=lambda x, y: (x << (y & last)) + (x >> (y & last)))


def test_a_fused_product_is_not_rounded():
    x, y = np.random.default_rng(0).standard_normal((2, 300))
    exact = [float(Fraction(a) * Fraction(b) - Fraction(a * b)) for a, b in zip(x, y, strict=True)]
    assert (
        any(exact)
        and e.traced("", lambda x, y: e.fma(x, y, -(x * y)), *[ValueKind.FLOAT64] * 2)(x, y).tolist() == exact
    )


@pytest.mark.parametrize("source", ValueKind)
@pytest.mark.parametrize("target", ValueKind)
def test_conversions(source, target):
    def reference(x):
        if source.is_float and not target.is_float:
            least = np.iinfo(target.dtype).min
            return np.where(np.abs(x) < -float(least), x, least)
        return x

    both(lambda x: x.to(target), source, reference=reference)


@pytest.mark.parametrize("format, dtype", [(FLOAT16, np.float16), (BFLOAT16, ml_dtypes.bfloat16)])
def test_narrowing_at_every_tie(format, dtype):
    stored = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float32)
    ties = np.append(stored[:-1] / 2 + stored[1:] / 2, np.float32(65520))
    x = np.concatenate([stored, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), drawn(ValueKind.FLOAT32, 0)])
    assert_same(e.traced("", lambda x: e.narrowed(x, format), ValueKind.FLOAT32)(x), x.astype(dtype))


def test_a_lookup_stays_within_its_table():
    table = Table(np.float32([3, 1, 4]))
    both(lambda i: e.lookup(table, i), ValueKind.INT32, reference=lambda i: table.values[i.clip(0, 2)])


def test_flushing_acts_on_arguments_and_results():
    product = e.traced("", lambda x, y: x * y, ValueKind.FLOAT32, ValueKind.FLOAT32)
    x, y = np.float32([[2.0**-140, -(2.0**-100), 3], [2.0**100, 2.0**-30, 2]])
    assert product(x, y).all()
    assert_same(e.flushing(product)(x, y), [0.0, -0.0, 6])


def test_arguments_are_broadcast_with_any_strides_on_all_threads():
    random = np.random.default_rng(0)
    x, y = random.random((70, 1, 1500))[::-1, :, ::2], random.random((750, 5)).T
    routine = pickle.loads(pickle.dumps(e.traced("", lambda x, y: (x - y, x), ValueKind.FLOAT64, ValueKind.FLOAT64)))
    difference, first = routine.all_results(x, y)
    assert np.array_equal(difference, x - y) and np.array_equal(first, x + 0 * y)


def test_tracing_shares_what_is_computed_twice():
    assert len(e.traced("", lambda x: (x + 1) * (x + 1), ValueKind.FLOAT32).instructions) == 4


@pytest.mark.parametrize(
    "last",
    [
        RoutineStep(Primitive.ADD, ValueKind.FLOAT32, (0, 1)),
        RoutineStep(Primitive.ADD, ValueKind.FLOAT32, (0,)),
        RoutineStep(Primitive.ADD, ValueKind.FLOAT64, (0, 0)),
        RoutineStep(Primitive.XOR, ValueKind.FLOAT32, (0, 0)),
        RoutineStep(Primitive.REINTERPRET, ValueKind.INT64, (0,)),
        RoutineStep(Primitive.SELECT, ValueKind.FLOAT32, (0, 0, 0)),
        RoutineStep(Primitive.INPUT, ValueKind.FLOAT32, immediate=5),
    ],
)
def test_a_routine_that_makes_no_sense_is_refused(last):
    with pytest.raises(fprev.FprevError):
        Routine("", [RoutineStep(Primitive.INPUT, ValueKind.FLOAT32), last], [1])
