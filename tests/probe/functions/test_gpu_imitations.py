"""Imitations of a GPU's sum, softmax, layer norm and attention. None of this is evidence of what hardware does."""

import numpy as np
import pytest

import fprev
from tests.support import gpu_functions as gpu
from tests.support.functions.inputs import first_error, fresh_inputs
from tests.support.functions.recipes import Recipe
from tests.support.hidden import DTYPES

#: One of each kernel. The other examples are a long sweep.
MAIN = ("sum", "softmax", "layer norm", "attention")


def assert_exact(name):
    function, shapes, dtype = gpu.EXAMPLES[name]
    spec = gpu.reveal(function, inputs=shapes, dtype=dtype)
    # Recipes of a norm that agree on all else may differ in where they overflow, and the search keeps just one.
    assert spec.exact or ("layer norm" in name and spec.evidence.excepted == ("overflow",)), spec.evidence.reason
    assert first_error(spec, function, fresh_inputs(shapes, dtype, 150)) is None


@pytest.mark.parametrize("name", MAIN)
def test_each_kernel_is_exact(name):
    assert_exact(name)


@pytest.mark.one_in(12)
@pytest.mark.parametrize("name", [name for name in gpu.EXAMPLES if name not in MAIN])
def test_each_variant_is_exact(name):
    assert_exact(name)


def silu(x):
    with np.errstate(all="ignore"):
        return x / (1 + gpu.exp(-x))


@pytest.mark.one_in(2)
@pytest.mark.parametrize("function, name", [(gpu.exp, "expf"), (silu, "expf"), (gpu.sin, "sinf"), (gpu.cos, "cosf")])
def test_elementwise_functions_need_no_table_of_their_own(function, name):
    spec = gpu.reveal(function, inputs=[(1000,)])
    assert spec.exact and f"CUDA's {name}" in str(fprev.draw(spec))
    assert first_error(spec, function, fresh_inputs([(1000,)], "float32", 150)) is None


def test_a_table_that_the_backend_cannot_lend_is_not_taken_for_a_known_function():
    assert fprev.reveal(gpu.softmax, inputs=[(2, 40)]).evidence.status == "order-only"


@pytest.mark.parametrize(
    "function, reference, exponents, most_ulps, least_share",
    [
        (gpu.exp2, np.exp2, (-8, 7), 3, 0.1),
        (gpu.exp, np.exp, (-8, 6), 3, 0.1),
        (gpu.rsqrt, lambda x: x**-0.5, (-140, 120), 2, 0.1),
        (gpu.log, np.log, (-140, 120), 1, 0.01),
        (gpu.sin, np.sin, (-8, 120), 2, 0.1),
        (gpu.cos, np.cos, (-8, 120), 2, 0.1),
    ],
)
def test_special_functions_are_near_but_not_correctly_rounded(function, reference, exponents, most_ulps, least_share):
    x = np.exp2(np.random.default_rng(0).uniform(*exponents, 100_000)).astype(np.float32)
    if reference in (np.exp, np.exp2):
        x = np.concatenate([x, -x])
    exact = reference(x.astype(float))
    nearest = exact.astype(np.float32)
    assert (np.abs(function(x) - exact) < most_ulps * np.spacing(np.abs(nearest)).astype(float)).all()
    assert (function(x) != nearest).mean() > least_share


@pytest.mark.parametrize(
    "name, reference",
    [
        ("sum", np.sum),
        ("short sum", np.sum),
        ("long softmax", Recipe("softmax")),
        ("log-softmax", Recipe("log-softmax")),
        ("layer norm", Recipe("layer norm")),
        ("attention", Recipe("attention")),
        ("causal attention", lambda q, k, v: [Recipe("attention", causal=True)(head, k[0], v[0]) for head in q]),
    ],
)
def test_the_imitations_compute_what_they_are_named_for(name, reference):
    function, shapes, dtype = gpu.EXAMPLES[name]
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(shape).astype(DTYPES[dtype]) for shape in shapes]
    expected = np.array(reference(*(each.astype(np.float32) for each in arrays)))
    assert np.abs(function(*arrays) - expected).max() < 32 * np.finfo(dtype).eps * np.abs(expected).max()
