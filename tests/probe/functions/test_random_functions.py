"""Random functions with planted changes. `python -m benchmarks.random_kernels 2000 0 functions` runs many more."""

from dataclasses import replace

import pytest

import fprev
from tests.support.functions.composer import Kernel
from tests.support.functions.hunt import error_in, hunt, hunted
from tests.support.functions.parts import Nudge
from tests.support.functions.recipes import Recipe

EVERY = slice(None)
#: libm's functions and a loop in C give the same bits on any processor.
SOFTMAX = Recipe("softmax", exp="libm's", lanes=8)


def planted(shapes, dtype, recipe, place=None, **change):
    return Kernel(shapes, dtype, recipe, replace(recipe, **change), "a change" if change else None, place)


def assert_no_fault(outcome):
    assert outcome.verdict not in ("WRONG", "CRASH"), f"{outcome.description}: {outcome.reason}"


@pytest.mark.one_in(5)
@pytest.mark.parametrize("number", [20, 36, 48, 56, 5, 105, 129, 137, 149, 26, 30, 66, 78, 158, 3, 7, 11, 15, 19, 23])
def test_random_functions(number):
    assert_no_fault(hunt(number, calls=200))


#: Each was once given a spec that replayed other bits.
ONCE_WRONG = {
    "one float16 output with another root": planted(
        [(3, 20), (20,)],
        "float16",
        Recipe("layer norm", moments="Welford", epsilon=1e-12),
        (slice(0, 1), slice(0, 1)),
        root="float64's",
    ),
    "one float16 column with another sum": planted(
        [(8, 200), (200,)], "float16", Recipe("RMS norm", lanes="PyTorch"), (EVERY, slice(130, 131)), lanes=1
    ),
    "an exponential that ends just above the subnormal numbers": planted(
        [(17, 20)], "float32", Recipe("softmax", exp="libm's", lanes=32, tail="in the first lane"), floor=-87.0
    ),
    "an ulp in a small binade, which three causal queries seldom meet": planted(
        [(3, 16), (32, 16), (32, 16)],
        "float32",
        Recipe("attention", exp="libm's", lanes="PyTorch", divides=False, scales_queries=True, block=16, causal=True),
        nudge=Nudge(0, -11),
    ),
}


@pytest.mark.parametrize("name", ONCE_WRONG)
def test_what_was_once_wrongly_exact(name):
    assert_no_fault(hunted(ONCE_WRONG[name]))


@pytest.mark.parametrize(
    "dtype, change",
    [
        ("float32", {"nudge": Nudge(10)}),
        ("float32", {"nudge": Nudge(0, -9)}),
        ("float32", {"floor": -100.0}),
        ("float16", {"lanes": 6}),
    ],
)
def test_the_fresh_inputs_catch_the_spec_of_the_kernel_without_its_change(dtype, change):
    plain = planted([(3, 40)], dtype, SOFTMAX)
    spec = fprev.reveal(plain, inputs=plain.shapes, dtype=dtype)
    assert spec.exact and error_in(spec, plain, 200) is None
    assert "wrong" in error_in(spec, planted(plain.shapes, dtype, SOFTMAX, **change), 200)


def test_a_root_that_is_off_in_part_of_one_binade_is_not_hidden_by_16_bits():
    recipe = Recipe("deviation", moments="Welford", correction=1)
    kernels = [planted([(17, 37)], "float16", recipe, **change) for change in ({}, {"nudge": Nudge(4, -11)})]
    spec = fprev.reveal(kernels[0], inputs=kernels[0].shapes, dtype="float16")
    assert spec.exact and not fprev.verify(spec, kernels[1])


@pytest.mark.parametrize(
    "number",
    [1029, 1093, 1821],
    ids=["an ulp in one binade", "the nearest exp, with libm's in a tail", "one output's order"],
)
def test_log_softmaxes_that_were_once_wrong(number):
    assert_no_fault(hunt(number))


@pytest.mark.parametrize("number", [1138, 1214], ids=["a product that underflows", "a subnormal bias that is flushed"])
def test_norms_that_were_once_wrong_where_several_inputs_are_tiny(number):
    assert_no_fault(hunt(number, calls=300))


def test_attention_whose_last_features_have_another_total_was_once_wrong():
    assert_no_fault(hunt(1523))
