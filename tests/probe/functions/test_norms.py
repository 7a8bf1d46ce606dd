"""Variances and norms replay, and a planted change is either found or keeps the spec from being exact."""

from contextlib import nullcontext, suppress

import jax
import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn import functional

import fprev
from tests.support.hidden import bits

F32 = np.float32
ROWS = [(4, 75), (75,), (75,)]
IMAGES = [(2, 6, 5, 7), (6,), (6,)]
RUNNING = [(2, 6, 5, 7), *[(6,)] * 4]


def fresh(shapes, dtype, seed):
    """The third of five inputs is a variance."""
    random = np.random.default_rng(seed)
    arrays = [random.standard_normal(shape) for shape in shapes]
    arrays[0] = arrays[0] * 2 ** random.uniform(-8, 3) + seed % 2 * random.standard_normal()
    if len(arrays) == 5:
        arrays[2] = np.abs(arrays[2])
    return [each.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype) for each in arrays]


def live(function, backend, arrays):
    if backend == "torch":
        dtype = getattr(torch, arrays[0].dtype.name)
        return function(*(torch.from_numpy(each.astype(float)).to(dtype) for each in arrays)).double().numpy()
    return np.asarray(function(*map(jax.numpy.asarray if backend == "jax" else np.asarray, arrays)), float)


def assert_replays(spec, function, backend="numpy", calls=40):
    for seed in range(calls):
        arrays = fresh(spec.domain.operand_shapes, spec.domain.dtypes[0].name, seed)
        assert bits(np.asarray(spec.replay(*arrays), float)) == bits(live(function, backend, arrays))


def llama(x, weight):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def channels_last(function):
    return lambda x, *others: function(x.contiguous(memory_format=torch.channels_last), *others)


def group_norm(x, weight, bias):
    return functional.group_norm(x, 2, weight, bias)


def batch_norm(x, weight, bias):
    return functional.batch_norm(x, None, None, weight, bias, training=True)


TORCH = {
    "layer norm": (lambda x, *others: functional.layer_norm(x, (300,), *others), [(4, 300), (300,), (300,)]),
    "bare layer norm": (lambda x: functional.layer_norm(x, (5, 9), eps=1e-12), [(3, 5, 9)]),
    "RMS norm": (lambda x, weight: functional.rms_norm(x, (75,), weight), ROWS[:2]),
    "Llama": (llama, ROWS[:2]),
    "variance": (lambda x: x.var(-1), ROWS[:1]),
    "deviation of columns": (lambda x: x.std(0, correction=0), [(50, 6)]),
    "group norm": (group_norm, IMAGES),
    "group norm, channels last": (channels_last(group_norm), IMAGES),
    "batch norm": (batch_norm, IMAGES),
    "batch norm, channels last": (channels_last(batch_norm), IMAGES),
    "inference": (functional.batch_norm, RUNNING),
    "inference, channels last": (channels_last(functional.batch_norm), RUNNING),
}


def check_torch(name, dtype):
    function, shapes = TORCH[name]
    spec = fprev.reveal(function, inputs=shapes, backend="torch", dtype=dtype, settings={"threads": 2})
    may_overflow = dtype == "bfloat16" and name.startswith("batch norm")
    assert spec.exact or (may_overflow and spec.evidence.excepted == ("overflow",)), spec.evidence.reason
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert_replays(spec, function, "torch")
    finally:
        torch.set_num_threads(threads)
    return spec


@pytest.mark.parametrize(
    "name, dtype, moments",
    [
        ("layer norm", "float32", "Welford's method"),
        ("Llama", "bfloat16", None),
        ("variance", "float32", "Welford's method"),
        ("batch norm", "float32", "two passes"),
        ("inference", "float32", None),
    ],
)
def test_pytorchs_norms_replay_from_their_files(name, dtype, moments, tmp_path):
    spec = check_torch(name, dtype)
    assert spec.inner.moments == moments and spec.has_tree == (name in ("Llama", "batch norm"))
    spec.save(tmp_path / "spec.json")
    loaded = fprev.load(tmp_path / "spec.json")
    assert loaded.fingerprint == spec.fingerprint and fprev.verify(loaded, TORCH[name][0], backend="torch")


@pytest.mark.parametrize(
    "name, dtype",
    [
        *((name, "float32") for name in TORCH if "last" in name or name in ("RMS norm", "deviation of columns")),
        *((name, "bfloat16") for name in ("layer norm", "variance", "batch norm", "inference")),
        *((name, "float16") for name in ("bare layer norm", "RMS norm", "group norm", "batch norm, channels last")),
        *((name, "float64") for name in ("layer norm", "group norm")),
    ],
)
@pytest.mark.one_in(8)
def test_each_of_pytorchs_norms_replays(name, dtype):
    # Behind 16 bits, the search does not always find a batch norm's recipe. It must then refuse.
    may_be_refused = name.startswith("batch norm") and dtype in ("bfloat16", "float16")
    with suppress(fprev.UnexplainedError) if may_be_refused else nullcontext():
        check_torch(name, dtype)


@pytest.mark.parametrize(
    "function, shape, dtype",
    [
        (np.std, (150,), "float32"),
        (lambda x: x.var(axis=0, ddof=1), (30, 7), "float64"),
        (lambda x: x.var(axis=(0, 2), ddof=3), (5, 4, 6), "float32"),
    ],
)
def test_numpys_variances_replay(function, shape, dtype):
    spec = fprev.reveal(function, inputs=[shape], dtype=dtype)
    assert spec.exact and spec.inner.moments == "two passes"
    assert_replays(spec, function)


@pytest.mark.parametrize("function", [jax.nn.standardize, jax.jit(lambda x: x.std(-1))])
@pytest.mark.one_in(4)
def test_a_formula_for_jax_is_right(function):
    """XLA's roots and orders depend on the processor, so only the function must always be found."""
    spec = fprev.reveal(function, inputs=ROWS[:1], backend="jax")
    assert spec.inner.function in ("layer norm", "standard deviation")
    if spec.formula:
        assert_replays(spec, function, "jax")


def chain(x):
    return x.cumsum(axis=-1)[..., -1:]


def two_lanes(x):
    return chain(x[..., ::2]) + chain(x[..., 1::2])


def layer_norm(x, weight, bias, mean_by=chain, squares_by=chain, epsilon=1e-5, root=np.sqrt):
    wide = x.astype(F32)
    distances = wide - mean_by(wide) / x.shape[-1]
    scale = 1 / root(squares_by(distances * distances) / x.shape[-1] + F32(epsilon))
    return (distances * scale * weight.astype(F32) + bias.astype(F32)).astype(x.dtype)


def test_the_mean_has_a_tree_of_its_own_and_the_epsilon_is_found():
    def planted(*arrays):
        return layer_norm(*arrays, mean_by=lambda x: chain(x[..., ::-1]), squares_by=two_lanes, epsilon=3e-4)

    spec = fprev.reveal(planted, inputs=ROWS)
    assert spec.exact and spec.tree == fprev.reveal(lambda x: two_lanes(x)[0], n=75).tree
    assert_replays(spec, planted)


def test_an_epsilon_outside_the_root_and_a_weight_around_one_are_found():
    def planted(x, weight):
        return x / (np.sqrt(chain(x * x) / 75) + F32(1e-6)) * (1 + weight)

    spec = fprev.reveal(planted, inputs=ROWS[:2])
    assert spec.exact
    assert_replays(spec, planted)


def seldom_off(x):
    root = np.sqrt(x)
    return np.where(x.view(np.int32) % 8 == 3, np.nextafter(root, F32(0)), root)


def with_one_odd_output(*arrays):
    outputs = layer_norm(*arrays)
    outputs[2, 40] = layer_norm(*arrays, squares_by=two_lanes)[2, 40]
    return outputs


@pytest.mark.parametrize(
    "changed",
    [
        lambda *arrays: layer_norm(*arrays, squares_by=two_lanes),
        lambda *arrays: layer_norm(*arrays, mean_by=two_lanes),
        lambda *arrays: layer_norm(*arrays, root=seldom_off),
        lambda *arrays: layer_norm(*arrays, epsilon=1.00001e-5),
        with_one_odd_output,
    ],
)
def test_verify_sees_a_float32_step_behind_a_bfloat16_result(changed, bfloat16_spec):
    assert not fprev.verify(bfloat16_spec, changed)


@pytest.fixture(scope="module")
def bfloat16_spec():
    spec = fprev.reveal(layer_norm, inputs=ROWS, dtype="bfloat16")
    assert spec.exact and fprev.verify(spec, layer_norm)
    return spec


def test_a_root_that_fits_nothing_leaves_the_order_alone():
    spec = fprev.reveal(lambda *arrays: layer_norm(*arrays, root=seldom_off), inputs=[(4, 20), (20,), (20,)])
    assert spec.evidence.status == "order-only" and spec.tree == fprev.reveal(lambda x: chain(x)[0], n=20).tree


def test_special_values_that_fit_nothing_are_excepted():
    def planted(x):
        return np.where(np.isnan(x).any(axis=-1), F32(0), x.var(axis=-1))

    spec = fprev.reveal(planted, inputs=[(4, 20)])
    assert spec.evidence.status == "partial" and spec.evidence.excepted == ("nan",)
    assert_replays(spec, planted)
    with pytest.raises(fprev.UnexplainedError):
        spec.replay(np.full((4, 20), np.nan, F32))


def test_inference_with_an_odd_root_is_refused():
    def planted(x, weight, bias, mean, variance):
        return (x - mean) / seldom_off(variance + F32(1e-3)) * weight + bias

    with pytest.raises(fprev.UnexplainedError, match="batch norm in inference"):
        fprev.reveal(planted, inputs=[(5, 12), *[(12,)] * 4])


def test_a_norm_that_flushes_only_its_outputs_is_never_wrong_on_subnormal_ones():
    def planted(x, weight):
        outputs = x / np.sqrt(chain(x * x) / 20 + F32(1e-6)) * weight
        return np.where(np.abs(outputs) < 2.0**-126, outputs * 0, outputs)

    spec = fprev.reveal(planted, inputs=[(4, 20), (20,)])
    assert spec.evidence.excepted == ("subnormals",)
    with pytest.raises(fprev.UnexplainedError):
        spec.replay(np.ones((4, 20), F32), np.full(20, 2.0**-128, F32))
