"""One list of final checks serves every wiring. Each fault here is one that only a single check of it finds."""

import numpy as np
import pytest

import fprev
from fprev.probe.checks import final
from tests.support.hidden import bits

SHAPES = [(31,)]
WINDOWS = np.arange(27)[:, None] + np.arange(5)
#: It overlaps the first window, and so is not among those that are revealed as a plain sum.
ODD = 2


def moving_sum(x, change=lambda terms: terms):
    return change(x[WINDOWS]).cumsum(axis=1)[:, -1]


def odd_subnormals(terms):
    return np.where(np.abs(terms) < 2.0**-126, 2 * terms, terms)


def drops_small_terms_in_one_window(terms):
    terms = odd_subnormals(terms)
    if np.abs(terms[ODD]).max() < 2.0**-100:
        terms[ODD] *= 0
    return terms


def test_an_oddity_of_one_window_that_reaches_past_its_kind_is_no_exception():
    spec = fprev.reveal(lambda x: moving_sum(x, odd_subnormals), inputs=SHAPES)
    assert spec.evidence.excepted == ("subnormals",)

    def planted(x):
        return moving_sum(x, drops_small_terms_in_one_window)

    assert fprev.verify(spec, planted).mismatch.check == "the borders of what is excepted"
    evidence = fprev.reveal(planted, inputs=SHAPES).evidence
    assert evidence.status == "order-only" and "the borders of what is excepted" in evidence.reason


def is_dense(x):
    return x.all() and len(np.unique(x)) == len(x)


def is_steered_for_its_colour(x):
    terms = x[WINDOWS[ODD]]
    return terms.all() and not x[:ODD].any() and terms.cumsum()[-1] != terms.astype(float).sum()


@pytest.mark.parametrize("is_of_the_kind", [is_dense, is_steered_for_its_colour])
def test_a_window_that_has_once_failed_its_class_does_not_get_it_again(is_of_the_kind):
    """The planted window is wrong for one input alone, the first of its kind. Only the journal has that one."""
    unlucky = []

    def planted(x):
        result = moving_sum(x)
        if not unlucky and is_of_the_kind(x):
            unlucky.append(bits(x))
        if bits(x) in unlucky:
            result[ODD] = np.nextafter(result[ODD], np.float32(np.inf))
        return result

    evidence = fprev.reveal(planted, inputs=SHAPES).evidence
    assert evidence.status == "order-only" and "contradicts a probe" in evidence.reason


@pytest.mark.parametrize("function, options", [(moving_sum, {"inputs": SHAPES}), (np.sum, {"n": 30})])
def test_reveal_and_verify_run_every_check_for_every_wiring(function, options, caplog):
    names = [f"checking {each.name}" for each in final.FINAL_CHECKS]
    with caplog.at_level("DEBUG", final.__name__):
        spec = fprev.reveal(function, **options)
        assert caplog.messages[-len(names) :] == names
        caplog.clear()
        assert fprev.verify(spec, function)
        assert caplog.messages[-len(names) :] == names
