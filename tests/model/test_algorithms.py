"""The catalogue of known algorithms, against wider arithmetic and against the live libraries."""

import ctypes
import ctypes.util
from functools import cache

import numpy as np
import pytest
import scipy.special

from fprev.model.functions import expressions as e
from fprev.model.functions.algorithms import FUNCTIONS, TELLING, known
from fprev.model.functions.algorithms.contraction import Compiler, contracted
from fprev.model.functions.routine import ValueKind

SINGLE, DOUBLE = ValueKind.FLOAT32, ValueKind.FLOAT64
ALL = [(function, each) for kind in (SINGLE, DOUBLE) for function in FUNCTIONS for each in known(function, kind)]
#: Where some algorithm changes its method, overflows or underflows.
BRANCHES = [0.5**0.5, 0.75, 0.84375, 1, 1.25, 2**0.5, 2, 6, 20, 22, 87.33655, 88.72284, 103.97208, 120, 128, 150]
BRANCHES += [707.703272, 708.3964185322641, 709.782712893384, 745.1332191019411, 71476.0625, 117435.992, 1e38]
#: Where a reduction by ln 2 or by a quarter turn passes from one multiple to the next.
BRANCHES += [*np.arange(0.5, 150) * np.log(2), *np.arange(1, 100) * np.pi / 4]


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def in_float64(function):
    return lambda x: function(x.astype(np.float64))


REFERENCES = {name: getattr(np, name) for name in FUNCTIONS if hasattr(np, name)} | {
    "erf": in_float64(scipy.special.erf),
    "erfc": in_float64(scipy.special.erfc),
    "sigmoid": sigmoid,
    "silu": lambda x: x * sigmoid(x),
    "gelu": lambda x: x * in_float64(scipy.special.ndtr)(x),
    "gelu_tanh": lambda x: x * sigmoid((8 / np.pi) ** 0.5 * (x + 0.044715 * x**3)),
    "softplus": lambda x: np.where(x > 20, x, np.log1p(np.exp(x))),
    "elu": lambda x, alpha: np.where(x >= 0, x, alpha * np.expm1(x)),
    "hardsigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "negate": np.negative,
    "cube": lambda x: x**3,
    "inverse_square": lambda x: x**-2,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x, slope: np.where(x > 0, x, x * slope),
    "add": lambda x, y, alpha=1: x + alpha * y,
    "addcmul": lambda x, y, z, value: x + value * y * z,
    "addcdiv": lambda x, y, z, value: x + value * y / z,
    "lerp": lambda x, y, weight: (1 - weight) * x + weight * y,
}
#: The first of these whose words are in a routine's name or function bounds its error.
ULPS = {"fexp_u20": 1800, "XLA's exp2": 80, "XLA's erfc": 80, "XLA's": 8, "oneDNN": 8, "NumPy": 4, "SVML's log1pf": 4}
ULPS |= {"polynomial erf": 6, "gelu": 4, "silu": 4, "hard": 3, "sigmoid": 3, "glibc's tanh": 3, "": 2}


def bound_of(function, routine):
    return next(ulps for words, ulps in ULPS.items() if words in f"{function} {routine.name}")


@cache
def everywhere(kind, seed=0):
    """Special values, the neighbours of each branch, values of every binade, and many of ordinary sizes."""
    random, limits = np.random.default_rng(seed), np.finfo(kind.dtype)
    marks = np.array([*BRANCHES, *TELLING[kind], limits.tiny, 2 * limits.tiny], kind.dtype)
    near = (marks.view(kind.twin.dtype)[:, None] + np.arange(-8, 8, dtype=kind.twin.dtype)).view(kind.dtype).ravel()
    chosen = np.concatenate([[0, np.inf, np.nan, limits.max, limits.smallest_subnormal], near], dtype=kind.dtype)
    scattered = np.frombuffer(random.bytes(2**15 * kind.dtype.itemsize), kind.dtype)
    ordinary = random.standard_normal(2**16) * 2.0 ** random.integers(-8, 10, 2**16)
    values = np.concatenate([chosen, -chosen, scattered[~np.isnan(scattered)], ordinary], dtype=kind.dtype)
    return random.permutation(values[: 400 * 256])  # so that no vector loop has a tail


def ulps_off(routine, function, arguments):
    kind = routine.input_kinds[0]
    exact = REFERENCES[function](*(each.astype(np.longdouble) for each in arguments))
    # These subtract numbers near one, so that their error is small only beside one, or beside x.
    size = np.abs(arguments[0]) if "gelu" in function else 1 if "polynomial erf" in routine.name else np.abs(exact)
    is_normal = (np.abs(exact) > 4 * np.finfo(kind.dtype).tiny) & (np.abs(exact) < np.finfo(kind.dtype).max / 2)
    assert is_normal.mean() > 0.1
    return (np.abs(routine(*arguments) - exact) / np.spacing(np.asarray(size, kind.dtype)))[is_normal]


def named(value):
    return getattr(value, "name", value)


@pytest.mark.parametrize(("function", "routine"), ALL, ids=named)
def test_each_routine_is_near_its_function(function, routine):
    kind, count = routine.input_kinds[0], len(routine.input_kinds)
    x = everywhere(kind)[:20_000]
    x = x[np.abs(x) > 4 * np.finfo(kind.dtype).tiny]
    if function in ("silu", "hardswish", "cube", "inverse_square") or "gelu" in function:
        x = x[(np.abs(x) < 80) & (np.abs(x) > 1e-10)]  # past these, a step overflows
    # Several arguments are positive, and a weight is under one, so that nothing cancels.
    others = np.random.default_rng(1).uniform(0.3, 0.7, (count, len(x))).astype(kind.dtype)
    arguments = [x] if count == 1 else [others[0] if count > 2 else x, *others[1:]]
    assert ulps_off(routine, function, arguments).max() <= bound_of(function, routine)


#: The special values that these libraries get wrong, and what they give.
QUIRKS = {
    "PyTorch's exp_u20, which is oneDNN's exp": {"nan": np.inf},
    "PyTorch's fexp_u20": {"nan": 0},
    "oneDNN's GELU for AVX-512": {"inf": np.nan},
    "portable mode's decay": {"inf": np.nan},  # it is only given numbers that are not positive
    "portable mode's GELU": {"-inf": 0},  # which is its limit
}


@pytest.mark.parametrize(("function", "routine"), [each for each in ALL if len(each[1].input_kinds) == 1], ids=named)
def test_each_routine_gives_the_special_values(function, routine):
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan])
    quirks = QUIRKS.get(routine.name, {})
    expected = [quirks.get(str(each), right) for each, right in zip(x, REFERENCES[function](x), strict=True)]
    np.testing.assert_allclose(routine(x.astype(routine.input_kinds[0].dtype)), expected, rtol=2e-4)


@pytest.mark.parametrize("routine", known("pow", SINGLE), ids=named)
def test_powers_of_special_values_follow_the_rules_of_c(routine):
    sizes = np.array([0, 0.25, 0.5, 1, 4, 3, np.inf, np.nan, 2**24 - 1, 2**31], np.float32)
    x, y = np.meshgrid(*[np.concatenate([sizes, -sizes])] * 2)
    expected = np.vectorize(libm("pow", DOUBLE, 2))(x, y).astype(np.float32)
    is_normal = ~((expected != 0) & (np.abs(expected) < 2.0**-126))
    np.testing.assert_allclose(routine(x, y)[is_normal], expected[is_normal], rtol=3e-7)
    assert np.array_equal(np.signbit(routine(x, y)[expected == 0]), np.signbit(expected[expected == 0]))


def matching(function, live, kind=SINGLE, count=1, scalar=None):
    """The names of the routines that give the live function's bits everywhere."""
    arguments = [everywhere(kind, seed) for seed in range(count)]
    expected = np.asarray(live(*arguments), kind.dtype)
    arguments += [] if scalar is None else [np.array(scalar, kind.dtype)]
    is_nan = np.isnan(expected)

    def matches(routine):
        got = routine(*arguments)
        return np.array_equal(np.isnan(got), is_nan) and got[~is_nan].tobytes() == expected[~is_nan].tobytes()

    return [each.name for each in known(function, kind) if len(each.input_kinds) == len(arguments) and matches(each)]


def libm(name, kind, count=1):
    number = ctypes.c_float if kind is SINGLE else ctypes.c_double
    library = ctypes.CDLL(ctypes.util.find_library("m"))
    return ctypes.CFUNCTYPE(number, *[number] * count)((name + ("f" if kind is SINGLE else ""), library))


def cases(single, double=""):
    return [(name, SINGLE) for name in single.split()] + [(name, DOUBLE) for name in double.split()]


@pytest.mark.parametrize(("function", "kind"), cases("exp exp2 log log2 sin cos pow", "exp log expm1 log1p tanh"))
def test_one_routine_is_that_of_the_c_library(function, kind):
    count = 2 if function == "pow" else 1
    assert len(matching(function, np.frompyfunc(libm(function, kind, count), count, 1), kind, count)) == 1


@pytest.mark.parametrize(("function", "kind"), cases("exp log log1p tanh sin cos", "exp log log1p tanh"))
def test_one_routine_is_that_of_numpy(function, kind):
    assert len(matching(function, getattr(np, function), kind)) == 1


@pytest.mark.parametrize("kind", [SINGLE, DOUBLE])
def test_one_routine_is_that_of_scipy(kind):
    assert len(matching("sigmoid", scipy.special.expit, kind)) == 1


def torch_call(function, is_strided):
    """PyTorch's vector code takes whole tensors, and its scalar code takes strided ones."""
    import torch
    from torch.nn import functional

    special = {
        "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
        "elu": lambda x: functional.elu(x, 0.3),
        "leaky_relu": lambda x: functional.leaky_relu(x, 0.3),
        "add": lambda x, y: torch.add(x, y, alpha=0.3),
        "addcmul": lambda *tensors: torch.addcmul(*tensors, value=0.3),
        "addcdiv": lambda *tensors: torch.addcdiv(*tensors, value=0.3),
    }
    call = special.get(function) or getattr(functional, function, None) or getattr(torch, function)
    step = 2 if is_strided else 1

    def in_pieces(*arrays):
        """Each is too short to be shared among threads, which would give it tails."""
        pieces = [torch.from_numpy(np.repeat(each, step))[::step].split(8192) for each in arrays]
        return torch.cat([call(*each) for each in zip(*pieces, strict=True)]).numpy()

    return in_pieces


@pytest.mark.parametrize("is_strided", [False, True])
@pytest.mark.parametrize(
    ("function", "kind"),
    cases("sigmoid silu gelu gelu_tanh softplus exp2 expm1 log1p rsqrt relu", "sigmoid silu gelu_tanh"),
)
def test_one_routine_is_that_of_pytorch(function, kind, is_strided):
    assert len(matching(function, torch_call(function, is_strided), kind)) == 1


@pytest.mark.parametrize("is_strided", [False, True])
@pytest.mark.parametrize(
    ("function", "count", "scalar"),
    [
        ("pow", 2, None),
        ("lerp", 3, None),
        ("elu", 1, 0.3),
        ("leaky_relu", 1, 0.3),
        ("add", 2, 0.3),
        ("addcmul", 3, 0.3),
        ("addcdiv", 3, 0.3),
    ],
)
def test_one_routine_of_several_arguments_is_that_of_pytorch(function, count, scalar, is_strided):
    # Two forms of lerp differ only in the sign of a zero, which these inputs may not show.
    most = 2 if function == "lerp" else 1
    assert 1 <= len(matching(function, torch_call(function, is_strided), SINGLE, count, scalar)) <= most


@pytest.mark.parametrize("function", ["tanh", "sigmoid"])
def test_one_routine_is_that_of_onednn(function):
    import torch

    def live(x):
        return getattr(torch.from_numpy(x).to_mkldnn(), function)().to_dense().numpy()

    assert matching(function, live) == [f"oneDNN's {function}"]


@pytest.mark.parametrize(
    ("function", "kind"),
    cases(
        "exp exp2 expm1 log log2 log1p tanh erf erfc sin pow sigmoid silu softplus gelu gelu_tanh",
        "exp tanh sigmoid silu gelu_tanh",
    ),
)
def test_one_routine_is_that_of_jax(function, kind):
    import jax

    special = {"gelu": lambda x: jax.nn.gelu(x, approximate=False), "gelu_tanh": jax.nn.gelu}
    modules = (jax.numpy, jax.nn, jax.lax)
    live = special.get(function) or next(getattr(each, function) for each in modules if hasattr(each, function))
    with jax.enable_x64(kind is DOUBLE):
        for call in (live, jax.jit(live)) if function in special else (live,):
            assert len(matching(function, call, kind, 2 if function == "pow" else 1)) == 1


def test_one_routine_is_the_exponential_that_jax_fuses_with_a_large_reduction():
    import jax

    def live(x):
        greatest = jax.jit(lambda pairs: jax.numpy.exp(pairs).max(1))(np.column_stack([x, x]))
        return np.where(np.isnan(x), x, greatest)  # that maximum drops NaN

    assert len(matching("exp", live)) == 1


def test_flushing_follows_the_processor_just_under_the_least_normal_number():
    import jax

    x = np.float32(2.0**-125) + np.arange(-3, 3, dtype=np.float32) * np.float32(2.0**-149)
    half = np.full_like(x, 0.5)
    halved = e.flushing(e.traced("", lambda x, y: x * y, SINGLE, SINGLE))(x, half)
    assert (x * half)[2] == 2.0**-126 and halved[2] == 0
    assert np.array_equal(halved, jax.numpy.multiply(x, half))


@pytest.mark.parametrize("kind", [SINGLE, DOUBLE])
def test_no_two_routines_of_one_argument_are_alike(kind):
    x = everywhere(kind)
    results = [routine(x) for _, routine in ALL if routine.input_kinds == [kind]]
    assert len({np.where(np.isnan(each), np.nan, each).tobytes() for each in results}) == len(results)


@pytest.mark.parametrize(
    ("written", "by_gcc", "by_llvm"),
    [
        (lambda x, y, z: z - x * y, lambda x, y, z: e.fma(-x, y, z), None),
        (lambda x, y, z: x * y - z * z, lambda x, y, z: e.fma(x, y, -(z * z)), None),
        (lambda x, y, z: (x * y + z) / (x * y), lambda x, y, z: (x * y + z) / (x * y), None),
        (
            lambda x, y, z: (x * y + z) / (x * y + 1),
            lambda x, y, z: e.fma(x, y, z) / e.fma(x, y, 1),
            lambda x, y, z: (x * y + z) / (x * y + 1),
        ),
    ],
)
def test_a_compiler_fuses_a_product_by_who_reads_it(written, by_gcc, by_llvm):
    for compiler, expected in {Compiler.GCC: by_gcc, Compiler.LLVM: by_llvm or by_gcc}.items():
        assert contracted(e.traced("", written, *[SINGLE] * 3), compiler) == e.traced("", expected, *[SINGLE] * 3)
