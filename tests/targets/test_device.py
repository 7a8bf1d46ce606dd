"""Results that stay on a device, and operands that are expanded there. CPUs and mocks stand in; none is a GPU."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

import fprev
from benchmarks.device import StandIn, on_a_stand_in
from fprev.inputs.picked import parting_picks
from fprev.inputs.whole_numbers import WholeNumbers
from fprev.model.problem.operands import Operands
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.opening import opened
from fprev.probe.calling.results import ResultOnDevice
from fprev.probe.revealing import reveal_request
from fprev.probe.verifying import verify_request
from fprev.targets import Cause
from fprev.targets.options import Options
from fprev.targets.request import resolve
from tests.support.hidden import DTYPES

#: More rows and columns than any pool has.
SHAPE = (300, 6, 290)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr("fprev_backends.torch_backend.HOST_DEVICES", ())
    monkeypatch.setattr("fprev_backends.jax_backend.HOST_PLATFORMS", ())


def check_reading_and_writing(request, dtype, is_held=True):
    """Of a 70 x 3 x 80 product with a full bias, against NumPy's."""
    random = np.random.default_rng(0)
    x, y, bias = (random.integers(1, 6, shape).astype(np.float32) for shape in ((4, 3), (5, 3), (4, 5)))
    bias[1, 2] = -np.nan
    table = (x @ y.T + bias).astype(float)
    table[1, 2] = np.nan  # of the other sign
    rows, columns = random.permutation(70) % 4, random.permutation(80) % 5
    with opened(request) as target:
        caller = Caller(request, target, None)
        caller.write_picked(Operands(x, y, bias), rows, columns)
        result = caller.launch(str)
        assert isinstance(result, ResultOnDevice) == is_held
        np.testing.assert_array_equal(result.at(np.arange(70), np.arange(70)), table[rows, columns[:70]])
        np.testing.assert_array_equal(result.table(rows, columns), table)
        assert result.equals(table, rows, columns) and result.table(rows[::-1], columns) is None
        for entry, value in (
            ((0, 0), table[0, 0] + 1),
            ((0, 0), table[0, 0] + 2**-40),
            ((0, 0), np.nan),
            ((1, 2), np.inf),
        ):
            wrong, ignored = table.copy(), np.zeros(table.shape, bool)
            wrong[entry], ignored[entry] = value, True
            assert not result.equals(wrong, rows, columns) and not result.equals(wrong, rows, columns, ~ignored)
            assert result.equals(wrong, rows, columns, ignored)
        assert result.whole().dtype == DTYPES[dtype]
        np.testing.assert_array_equal(result.whole().astype(float), table[rows][:, columns])

        caller.write([0.0, 2.0, 0.0])
        zeros = np.zeros(70, int), np.zeros(80, int)
        assert caller.launch(str).equals(np.zeros((1, 1)), *zeros)
        assert not caller.launch(str).equals(-np.zeros((1, 1)), *zeros)
        caller.scatter_x(np.array([69, 0, 0]), np.zeros(3, int), np.array([2, 0, 1]), np.array([1.0, 2, 4]))
        assert caller.launch(str).at(np.array([0, 1, 69]), np.array([79, 0, 5])).tolist() == [12, 0, 2]


@pytest.mark.parametrize("dtype, layout", [("bfloat16", "C"), ("float64", "F")])
@pytest.mark.parametrize("backend", ["numpy", "torch", "jax"])
def test_each_library_gathers_compares_and_expands(as_on_a_gpu, backend, dtype, layout):
    def function(a, b, c):
        return (a @ b + c).astype(a.dtype) if backend == "numpy" else a @ b + c

    options = Options(shape=(70, 3, 80), dtype=dtype, layout=layout, backend=backend, op="matmul", bias="full")
    check_reading_and_writing(resolve(function, options), dtype, is_held=backend != "numpy")


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_a_reveal_on_the_device_finds_what_one_on_the_host_does(request, backend):
    def function(a):
        return ((a[:, 0] + a[:, 2]) + a[:, 1]).T

    options = {"op": "ijk->ki", "shape": (70, 3, 60), "backend": backend, "dtype": "float16"}
    on_the_host = fprev.reveal(function, **options)
    request.getfixturevalue("as_on_a_gpu")
    on_the_device = fprev.reveal(function, **options)
    assert on_the_device.exact and on_the_device.fingerprint == on_the_host.fingerprint
    assert on_the_device.evidence.recordings == on_the_host.evidence.recordings


@pytest.mark.parametrize(
    "function", [lambda x: (x[:, :-3] + x[:, 1:-2]) + (x[:, 2:-1] + x[:, 3:]), lambda x: x[0, 1] + x[1, 2] + x[1, 3]]
)
def test_so_does_a_reveal_of_windows(request, function):
    on_the_host = fprev.reveal(function, inputs=[(2, 9)], backend="torch")
    request.getfixturevalue("as_on_a_gpu")
    on_the_device = fprev.reveal(function, inputs=[(2, 9)], backend="torch")
    assert on_the_device.exact and on_the_device.fingerprint == on_the_host.fingerprint
    assert fprev.verify(on_the_host, function, backend="torch")


@pytest.mark.parametrize("backend, dtype", [("torch", "mxfp8"), ("jax", "mxfp8"), ("jax", "nvfp4")])
def test_scales_reach_a_function_on_the_device(as_on_a_gpu, backend, dtype):
    def function(*operands):
        seen.extend(np.asarray(each.float() if backend == "torch" else each.astype("float32")) for each in operands)
        return seen[0] @ seen[1]

    seen, request = [], resolve(function, Options(shape=(2, 32, 3), dtype=dtype, backend=backend, op="matmul"))
    with request.open() as target:
        for operand, (_, _, format) in enumerate(request.domain.operands):
            target.write(operand, np.array([-1.5, 3, 0.5, 4][operand]).astype(format.dtype))
        target.call()
    assert [np.unique(each).tolist() for each in seen] == [[-1.5], [3], [0.5], [4]]


def test_a_dtype_that_pytorch_lacks_is_refused():
    with pytest.raises(fprev.FprevError, match="has no dtype float4_e2m1fn"):
        fprev.reveal(lambda a, b, s, t: a @ b, shape=(2, 32, 3), dtype="mxfp4", backend="torch", op="matmul")


def product(a, b):
    """Left to right, on any processor."""
    total = a[:, :1] * b[:1]
    for k in range(1, len(b)):
        total += a[:, k : k + 1] * b[k : k + 1]
    return total


def stand_in(function):
    return on_a_stand_in(resolve("numpy.matmul", Options(shape=SHAPE)), function)


@pytest.fixture(scope="module")
def revealed():
    request, device = stand_in(product)
    return reveal_request(request), device


def test_a_reveal_moves_less_than_a_few_results(revealed):
    spec, device = revealed
    one_result = 4 * SHAPE[0] * SHAPE[2]
    assert spec.exact and spec.evidence.calls > 150
    assert device.downloaded < 4 * one_result and device.uploaded < 8 * one_result


def test_an_excepted_input_needs_no_download():
    def drops_infinities(a, b):
        return product(np.where(np.isinf(a), np.float32(0), a), b)

    request, device = stand_in(drops_infinities)
    spec = reveal_request(request)
    assert spec.evidence.excepted == ("nan", "infinities") and device.downloaded < 8 * 4 * SHAPE[0] * SHAPE[2]


def misread(a, b):
    b = b.copy()
    b[4, 289] = b[4, 161]  # a multiple of the pool's size away
    return product(a, b)


def stray(a, b):
    result = product(a, b)
    other = a[200:201].copy()
    other[0, 3] = a[72, 3]
    result[200, 17] = product(other, b[:, 17:18])[0, 0]
    return result


def low_bits(a, b):
    a = a.copy()
    a.view(np.uint32)[299] ^= (a.view(np.uint32)[299] ^ a.view(np.uint32)[43]) & 0xFF
    return product(a, b)


@pytest.mark.parametrize("fault", [misread, stray, low_bits])
@pytest.mark.parametrize("on_device", [False, True])
def test_one_misplaced_element_fails_in_a_grid_larger_than_the_pool(revealed, fault, on_device):
    request = stand_in(fault)[0] if on_device else resolve(fault, Options(shape=SHAPE))
    for seed in range(2):
        mismatch = verify_request(revealed[0], request, seed, 1, None).mismatch
        assert mismatch.check == "distinct whole numbers" or fault is low_bits
        assert {misread: mismatch.output[1] == 289, stray: mismatch.output == (200, 17)}.get(
            fault, mismatch.output[0] == 299
        )


@pytest.mark.parametrize("fault, message", [(misread, r"289\) does not get x\[\d+, 4\]"), (stray, r"x\[(72|200), 3\]")])
def test_the_element_is_named(fault, message):
    with pytest.raises(fprev.UnexplainedError, match=message):
        reveal_request(stand_in(fault)[0])


def test_the_rounds_allow_for_rows_that_share_a_line():
    """The odds that one element passes for another are measured, and must multiply to one in a million."""
    domain = resolve("numpy.matmul", Options(shape=(2000, 2, 3))).domain
    numbers, random = WholeNumbers(domain, 2, largest=64), np.random.default_rng(0)
    inputs = [arrays[0] for _ in range(10) for arrays, _ in numbers.inputs(random)]
    escapes = np.mean([each[:1000] == each[1000:] for each in inputs])
    assert escapes ** (len(inputs) / 10) < 2**-20 < escapes ** (len(inputs) / 10 - 1)


@pytest.mark.parametrize("places, lines, rounds", [(1, 1, 1), (64, 8, 2), (65, 8, 3), (4096, 64, 2)])
def test_any_two_rows_differ_in_one_round(places, lines, rounds):
    picks = np.array(list(parting_picks(np.random.default_rng(0), places, lines)))
    assert len(picks) == rounds and picks.max() < lines and len(np.unique(picks.T, axis=0)) == places


def test_a_fault_that_shows_when_the_result_is_read_is_the_targets():
    class Faulty(StandIn):
        def call(self):
            self.device.download = lambda array: 1 / 0
            return super().call()

    request, device = stand_in(product)
    backend = replace(request.backend, open=lambda _, domain: nullcontext(Faulty(device, domain, product)))
    with pytest.raises(fprev.TargetError, match=r"ZeroDivisionError.*in call 1"):
        reveal_request(replace(request, backend=backend))


@pytest.mark.parametrize(
    "target, switch",
    [
        ("torch.matmul", "torch.use_deterministic_algorithms(True)"),
        ("torch.matmul", "CUBLAS_WORKSPACE_CONFIG=:4096:8"),
        ("jax.matmul", "XLA_FLAGS=--xla_gpu_exclude_nondeterministic_ops=true"),
        ("cublas.matmul", "CUBLAS_WORKSPACE_CONFIG=:4096:8"),
        ("cupy.sum", "cupy.add.at"),
    ],
)
def test_a_race_names_the_switch_for_determinism(target, switch):
    request = resolve(target, Options(device="cuda"))
    assert switch in " ".join(request.backend.remedies(request.domain, Cause.NONDETERMINISTIC))
    assert not request.backend.remedies(request.domain, Cause.WIRING)
