"""A quick sample of benchmarks/check_power.py, and what `verify` hands back."""

import numpy as np
import pytest

import fprev
from tests.support.hidden import DTYPES, FLOAT64, bits
from tests.support.plants import KINDS, original, try_plant


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n, in_product", [(100, False), (100, True), (5000, False)])
def test_planted_changes_are_caught(n, in_product, dtype, kind):
    outcomes = [try_plant(seed, n, dtype, kind, in_product) for seed in (0, 3, 4, 7)]
    assert [outcome.mismatch is not None for outcome in outcomes if outcome is not None].count(False) == 0
    assert outcomes.count(None) < 4


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_one_wide_node_among_narrow_terms_is_caught_with_every_seed(dtype):
    """The change that steered inputs show least often."""
    target, spec = original(100, dtype, 3, False)
    changed = target.with_parents(target.parents)
    changed.kinds[150] = FLOAT64
    assert not any(fprev.verify(spec, changed.dot, seed=seed) for seed in range(150))


def test_a_mismatch_is_real():
    spec = fprev.reveal("numpy.sum", n=1000)
    assert fprev.verify(spec, "numpy.sum")
    outcome = fprev.verify(spec, "np.cumsum(x)[-1]")
    (x,) = outcome.mismatch.operands
    assert not outcome
    assert bits([outcome.mismatch.got, outcome.mismatch.expected]) == bits([np.cumsum(x)[-1], x.sum()])
    assert outcome.mismatch.got != outcome.mismatch.expected


def test_verify_repeats_the_call_that_made_the_spec():
    spec = fprev.reveal("numpy.sum", n=100, dtype="float16", out_dtype="float32", layout="C:step=2")
    assert fprev.verify(spec, "numpy.sum")
    with pytest.raises(fprev.FprevError, match="returns float16, but the spec is for float32"):
        fprev.verify(spec, lambda x: x.sum())
    with pytest.raises(fprev.FprevError, match="is a dot, not a sum"):
        fprev.verify(spec, "numpy.dot")
