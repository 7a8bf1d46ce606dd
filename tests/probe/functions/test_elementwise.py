"""Functions with no sum: known algorithms, classes of outputs, tables, refusals, and a library's own functions."""

import itertools
from contextlib import contextmanager

import ml_dtypes
import numpy as np
import pytest

import fprev
from fprev.model.functions.routine import ValueKind
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.opening import opened
from fprev.probe.functions.elementwise.tabulating import TableReader
from fprev.probe.functions.library import own_function, own_routines
from fprev.probe.functions.subject import Subject
from fprev.targets.options import Options
from fprev.targets.remote import Worker
from fprev.targets.request import resolve
from tests.support import gpu_functions as gpu

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
F32 = np.float32
RARE = F32(1.2345678)


def same(a, b):
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    return a.shape == b.shape and ((a.view(np.int64) == b.view(np.int64)) | (np.isnan(a) & np.isnan(b))).all()


def fresh(shapes, dtype=F32, rounds=100):
    """Ordinary values and random bits, in turn."""
    random = np.random.default_rng(7)
    for _ in range(rounds):
        yield [(4 * random.standard_normal(shape)).astype(dtype) for shape in shapes]
        size = np.dtype(dtype).itemsize
        patterns = [random.integers(256**size, size=shape, dtype=f"u{size}").view(dtype) for shape in shapes]
        yield [np.where(np.isnan(each), dtype(np.nan), each) for each in patterns]


def replays(spec, function, dtype=F32):
    return spec.exact and all(same(spec.replay(*it), function(*it)) for it in fresh(spec.domain.inputs, dtype))


def places_of(spec):
    places = spec.formula.nodes[-1].places
    return np.broadcast_to(places.values if places else 0, spec.domain.result_shape)


def with_a_tail(body, tail, count=3):
    """The last few elements are computed in another way, whatever the shape."""

    def function(*inputs):
        result = np.array(body(*inputs))
        result.flat[-count:] = tail(*(np.broadcast_to(each, result.shape).flat[-count:] for each in inputs))
        return result

    return function


def one_step_up(results, where):
    return np.where(where, np.nextafter(results, results.dtype.type(np.inf)), results)


def planted_root(x):
    """A root that is one step too large on a few thousand inputs between 1 and 2, and on one by itself."""
    return one_step_up(np.sqrt(x), ((x.view(np.int32) & 0x7F800FFF) == 0x3F800123) | (x == RARE))


@pytest.fixture(autouse=True)
def few_binades(request, monkeypatch):
    """Every input takes a minute. What is planted here lies between 1 and 4, so only that is read."""
    if "every_input" not in request.node.name or not request.config.getoption("--all"):
        few = property(lambda self: self._table(self._estimate.reference, {127: 127, 128: 128}))
        monkeypatch.setattr(TableReader, "whole", few)


def test_silu_is_exact_and_has_no_tree(tmp_path):
    import torch

    silu = torch.nn.functional.silu
    spec = fprev.reveal(silu, inputs=[(7, 100)], backend="torch")
    spec.save(tmp_path / "spec.json")
    loaded = fprev.load(tmp_path / "spec.json")
    assert spec.tree is None and loaded.fingerprint == spec.fingerprint
    assert replays(loaded, lambda x: silu(torch.from_numpy(x)).numpy())
    assert fprev.verify(loaded, "torch.silu") and not fprev.verify(loaded, "x * x.sigmoid()", backend="torch")


@pytest.mark.one_in(4)
@pytest.mark.parametrize(
    "expression, shapes, layout",
    [
        ("x.sigmoid()", [(40_003,)], "C"),
        ("x.sigmoid()", [(5, 75)], "strides=80x1"),
        ("F.softplus(x)", [(9, 11)], "F"),
        ("F.gelu(x, approximate='tanh')", [(3,)], "C"),
        ("F.leaky_relu(x, 0.2)", [(100,)], "C"),
        ("torch.lerp(x, y, z)", [(3, 35)] * 3, "C"),
        ("torch.lerp(x, y, 0.3)", [(7, 100), (100,)], "C"),
        ("torch.addcdiv(x, y, z, value=-0.01)", [(7, 1), (50,), ()], "C"),
    ],
)
def test_pytorchs_functions_are_exact(expression, shapes, layout):
    import torch

    spec = fprev.reveal(expression, inputs=shapes, layout=layout, backend="torch")
    function = eval(f"lambda x, y=0, z=0: {expression}", {"torch": torch, "F": torch.nn.functional})

    def laid_out(x):
        room = {"C": torch.empty(x.shape), "F": torch.empty(11, 9).T}.get(layout, torch.empty(5, 80)[:, :75])
        return room.copy_(torch.from_numpy(np.array(x)))

    assert replays(spec, lambda *arrays: function(*map(laid_out, arrays)).numpy())


@pytest.mark.parametrize(
    "function, shapes, dtype",
    [
        (lambda x, y: y / x, [(4, 1), (30,)], np.float64),
        (lambda x: F32(0.7) - x, [()], F32),
        (lambda x, y, z: x + y / z, [(2000,)] * 3, ml_dtypes.bfloat16),
    ],
)
def test_plain_steps_are_exact(function, shapes, dtype):
    assert replays(fprev.reveal(function, inputs=shapes, dtype=dtype), function, dtype)


def test_a_product_stays_a_sum_of_one_term():
    spec = fprev.reveal(lambda x, y: x * y, inputs=[(20,), (20,)])
    assert spec.exact and spec.formula is None


def test_what_a_sum_of_one_term_explains_only_in_part_is_tried_as_a_function():
    def function(x):
        return np.where(np.isinf(x), np.float16(0), x)

    spec = fprev.reveal(function, inputs=[(5000,)], dtype="float16")
    assert spec.formula and replays(spec, function, np.float16)


def test_a_tail_is_a_class_and_the_evidence_says_how_far_it_was_tried():
    function = with_a_tail(lambda x, y: x / y, lambda x, y: x * (1 / y))
    spec = fprev.reveal(function, inputs=[(4, 250), (250,)])
    assert replays(spec, function) and np.flatnonzero(places_of(spec)).tolist() == [997, 998, 999]
    counts = {
        name.split(" for ")[1]: int(name.split()[0].replace(",", ""))
        for name in spec.evidence.checks
        if " for " in name
    }
    assert counts["997 of the outputs, at a larger shape"] >= 2**24 > counts["3 of the outputs"]


def test_a_tail_that_differs_only_on_subnormal_numbers_is_found():
    def flushed(x):
        return np.where(np.abs(x) < 2.0**-126, 0 * x, x)

    function = with_a_tail(np.sqrt, lambda x: np.sqrt(flushed(x)))
    spec = fprev.reveal(function, inputs=[(2000,)])
    assert replays(spec, function) and np.count_nonzero(places_of(spec)) == 3


def test_a_16_bit_tail_that_differs_on_one_input_is_found():
    def body(x):
        return np.arctan(x.astype(np.float64)).astype(ml_dtypes.bfloat16)

    function = with_a_tail(body, lambda x: np.where(x == 0.40625, x, body(x)), count=1)
    spec = fprev.reveal(function, inputs=[(50,)], dtype="bfloat16")
    x = np.full(50, 0.40625, ml_dtypes.bfloat16)
    assert replays(spec, function, ml_dtypes.bfloat16) and same(spec.replay(x), function(x))


def test_a_table_has_even_a_single_departure(tmp_path):
    fprev.reveal(planted_root, inputs=[(100,)]).save(tmp_path / "spec.json")
    spec = fprev.load(tmp_path / "spec.json")
    x = np.append(RARE, np.arange(0x3F800123, 0x3F863000, 0x1000, np.int32).view(F32))
    assert same(spec.replay(x), planted_root(x)) and not (spec.replay(x) == np.sqrt(x)).any()
    assert replays(spec, planted_root) and (tmp_path / "spec.json").stat().st_size < 50_000


def test_a_table_of_every_input(request):
    """Under --all this is the one whole reading."""
    import torch

    function = torch.tanh if request.config.getoption("--all") else lambda x: torch.from_numpy(planted_root(x.numpy()))
    spec = fprev.reveal(function, inputs=[(100_000,)], backend="torch")
    assert replays(spec, lambda x: function(torch.from_numpy(x)).numpy())


def now_and_then():
    calls = itertools.count()
    return lambda x: one_step_up(
        planted_root(x), (x.view(np.int32) == 0x40000777) & (next(calls) % 2 == 0 or x.size < 999)
    )


def at_its_own_shape_only(function):
    return lambda x: function(x.reshape(100))


@pytest.mark.parametrize(
    "function, shapes, dtype, cause, words",
    [
        (np.arctan, [(100,)], "float32", "function", "near no function"),
        (np.arctan, [(100,)], "float64", "function", "no table can be read for float64"),
        (np.arctan2, [(100,), (100,)], "float32", "function", "for 2 arguments"),
        (
            lambda x: one_step_up(np.sqrt(x), x.view(np.int32) % 1021 < 500),
            [(9,)],
            "float32",
            "function",
            "past a table's",
        ),
        (at_its_own_shape_only(planted_root), [(100,)], "float32", "function", "too many calls"),
        (lambda x: one_step_up(np.sqrt(x), np.roll(x, 1) > 2.0**127), [(99,)], "float32", "depends on values", "other"),
        (lambda x: np.cos(x) * (1 + np.isinf(x).any()), [(5000,)], "float16", "depends on values", "other elements"),
        (lambda x: np.exp(x - x.max()), [(100,)], "float32", "not a sum", "zeros give 1"),
        (lambda x: np.exp(x)[::-1], [(100,)], "float32", "not a sum", "zeros give 1"),
        (lambda x: x + np.arange(1, 101, dtype=F32), [(100,)], "float32", "not a sum", "zeros give 1"),
    ],
)
def test_what_fits_nothing_is_refused_with_its_cause(function, shapes, dtype, cause, words):
    with pytest.raises(fprev.UnexplainedError, match=words) as refusal:
        fprev.reveal(function, inputs=shapes, dtype=dtype)
    assert refusal.value.cause == cause


def test_a_glitch_while_a_table_is_read_does_not_become_part_of_it():
    glitches = [F32(3.1415)]

    def glitching(x):
        is_hit = np.isin(x, glitches)
        if is_hit.any():
            glitches.clear()
        return one_step_up(planted_root(x), is_hit)

    with pytest.raises(fprev.UnexplainedError, match="two results for the same arguments"):
        fprev.reveal(glitching, inputs=[(100,)])


@contextmanager
def subject_of(target, worker=None, **options):
    request = resolve(target, Options(inputs=[(10,)], **options), worker)
    with opened(request) as opened_target:
        yield Subject(Caller(request, opened_target, None), np.random.default_rng(0))


def test_the_librarys_own_function_can_be_tried_beside_a_target_in_another_process():
    x = np.linspace(-3, 3, 24, dtype=F32).reshape(4, 6)
    with Worker() as worker, subject_of("x.sum()", worker) as subject:
        own = own_function(subject, "exp", ValueKind.FLOAT32)
        assert same(own(x), np.exp(x)) and same(own.sampled(x)(x), np.exp(x))
        assert np.isnan(own.sampled(x)(x + F32(0.01))).all()
        assert own_function(subject, "erf") is None and own_routines(subject, "erf") == []
        assert subject([1.5], "ones").result == 15


@pytest.mark.one_in(2)
@pytest.mark.parametrize("name", ["exp2", "rsqrt"])
def test_a_gpus_function_is_lent_from_one_period(name):
    with gpu.installed(), subject_of(np.sum, backend="imitation") as subject:
        (routine,) = own_routines(subject, name)
        calls = subject.caller.calls.total()
        assert own_routines(subject, name) == [routine] and subject.caller.calls.total() < calls + 9 < 2000
        own = own_function(subject, name)
        assert all(same(routine(x), own(x)) for (x,) in fresh([(2**18,)], rounds=2))
        assert same(routine(x := np.linspace(-160, -120, 9999, dtype=F32)), own(x))


def test_a_random_function_is_refused_as_that():
    random = np.random.default_rng(0)
    for function in (np.multiply, np.add):
        with pytest.raises(fprev.UnexplainedError) as refusal:
            fprev.reveal(lambda x, own=function: own(x, random.random((4, 40), np.float32)), inputs=[(4, 40)])
        assert refusal.value.cause == "nondeterministic"
