"""Specs that claim only part: some outputs, or all but some kinds of input."""

import ctypes
import json
import math
import runpy
import shutil
from functools import cache

import numpy as np
import pytest

import fprev
from fprev.testing import InconclusiveError, assert_accurate, assert_reproduces
from tests.model.test_spec_file import SCHEMA
from tests.probe.test_refusals import chain, kahan
from tests.probe.test_wiring import product
from tests.support import exported
from tests.support.hidden import bits

SHAPE, TILE = (12, 40, 6), np.s_[4:8, :3]
SHUFFLER = np.random.default_rng(0)
TINY = np.float32(2.0**-126)


def nansum(x):
    return np.nansum(x)


def racing(a, b):
    """One tile takes four parts of K in any order, as atomics do."""
    result, tile = product(a, b), (a[TILE[0]], b[:, TILE[1]])
    parts = [product(tile[0][:, k : k + 10], tile[1][k : k + 10]) for k in range(0, 40, 10)]
    result[TILE] = SHUFFLER.permutation(parts).cumsum(axis=0)[-1]
    return result


def with_thirds_in_one_output(a, b):
    result = product(a, b)
    result[1, 1] = chain(a[1] * np.float32(3) * b[:, 1] / np.float32(3))
    return result


def with_one_exact_output(a, b):
    result, terms = product(a, b), a[0] * b[:, 0]
    result[0, 0] = math.fsum(terms.tolist()) if np.isfinite(terms).all() else np.nan
    return result


@cache
def revealed(function):
    return fprev.reveal(function, shape=(100,) if function is nansum else SHAPE)


def gaussian(*shapes):
    random = np.random.default_rng(5)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def factors():
    return gaussian(SHAPE[:2], SHAPE[1:])


def with_nan():
    (x,) = gaussian(100)
    x[7] = np.nan
    return x


def test_nansum_replays_ordinary_values_and_refuses_nan():
    spec, (x,) = revealed(nansum), gaussian(100)
    assert (spec.evidence.status, spec.evidence.excepted, spec.evidence.cause) == ("partial", ("nan",), "nan")
    assert not spec.exact and spec.covered.shape == () and spec.covered
    assert "NaN" not in spec.evidence.special_values and "infinities" in spec.evidence.special_values
    assert bits(spec.replay(x)) == bits(np.nansum(x))
    with pytest.raises(fprev.UnexplainedError, match="excepted case 'nan'") as caught:
        spec.replay(with_nan())
    assert caught.value.cause == "nan"


def test_pandas_skips_nan_too():
    import pandas as pd

    spec, x = fprev.reveal(lambda x: pd.Series(x).sum(), n=40, dtype="float64"), np.arange(40) / 7
    assert spec.evidence.excepted == ("nan",) and bits(spec.replay(x)) == bits(pd.Series(x).sum())


def odd_subnormals(x):
    return chain(np.where(np.abs(x) < TINY, 2 * x, x))


def negative_zero(x):
    return chain(x) or np.float32(-0.0)


EVERY_KIND = ("nan", "infinities", "overflow", "subnormals", "signed zeros")
#: Each function, and the kinds that it must except: no more, and no fewer.
ODD_INPUTS = {
    "clamped": (lambda x: np.nan_to_num(chain(x)), ("nan", "infinities", "overflow")),
    "finite terms only": (lambda x: chain(np.where(np.isinf(x), 0, x)), ("infinities",)),
    "kahan": (kahan, ("infinities", "overflow")),
    "subnormals doubled": (odd_subnormals, ("subnormals",)),
    "a zero is negative": (negative_zero, ("signed zeros",)),
    "products": (lambda x, y: chain(np.where(np.isnan(x * y), 0, x * y)), ("nan",)),
    "products with a bias": (lambda x, y, c: np.nan_to_num(odd_subnormals(x * y) + c), EVERY_KIND[:4]),
}


def anywhere_in_the_range(random, n):
    """Shares nothing with fprev's checks."""
    exponents = np.clip(random.integers(-155, 132) + random.integers(-4, 5, n) * random.integers(4), -149, 127)
    x = np.ldexp(random.choice([-1.0, 1.0], n) * (1 + random.random(n) * random.integers(2)), exponents)
    x *= random.random(n) < random.choice([0.1, 0.5, 1])
    if random.random() < 0.2:
        x[random.integers(n, size=2)] = random.choice([np.inf, -np.inf, np.nan, -0.0], 2)
    return x.astype(np.float32)


@pytest.mark.parametrize("name", ODD_INPUTS)
@np.errstate(all="ignore")
def test_what_replays_is_right_and_exports_refuse_the_same(name, tmp_path):
    function, kinds = ODD_INPUTS[name]
    spec, random, refused = fprev.reveal(function, n=12), np.random.default_rng(1), 0
    assert spec.evidence.status == "partial" and spec.evidence.excepted == kinds
    assert fprev.verify(spec, function)
    in_python, in_c = exported.as_python(spec, tmp_path), exported.as_c(spec, tmp_path)
    in_rust = exported.rust_replay(spec, tmp_path) if shutil.which("rustc") else in_c
    for _ in range(600):
        arrays = [anywhere_in_the_range(random, math.prod(each)).reshape(each) for each in spec.domain.operand_shapes]
        try:
            replayed = spec.replay(*arrays)
        except fprev.UnexplainedError as error:
            refused += 1
            assert error.cause in spec.evidence.excepted and np.isnan(in_c(arrays)) and np.isnan(in_rust(arrays))
            with pytest.raises(ValueError, match=error.cause):
                in_python(arrays)
        else:
            assert bits(replayed) == bits(function(*arrays)) == bits(in_python(arrays)) == bits(in_c(arrays))
            assert bits(in_rust(arrays)) == bits(replayed)
    assert 10 < refused < 550


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.clip(chain(x), -1e36, 1e36),
        lambda x: chain(np.where(np.abs(x) < 1e-30, 0, x)),
        lambda x: chain(np.where(np.abs(x) < 2.0**-100, x * 0, x)),
    ],
    ids=["below overflow", "above the subnormals", "just above the subnormals"],
)
def test_an_oddity_that_reaches_past_its_kind_is_no_exception(function):
    assert fprev.reveal(function, n=20).evidence.status == "order-only"


def retrying(a):
    """One NaN sends every row down another path, as it does in a pandas DataFrame."""
    totals = a.cumsum(1)[:, -1]
    return totals if np.isfinite(totals).all() else a[:, ::-1].cumsum(1)[:, -1]


@pytest.mark.parametrize("function", [lambda x: np.nansum(x, 1), retrying])
@np.errstate(all="ignore")
def test_an_excepted_value_anywhere_refuses_every_output(function):
    spec, (x,) = fprev.reveal(function, op="ij->i", shape=(5, 30)), gaussian((5, 30))
    assert bits(spec.replay(x)) == bits(function(x))
    x[3, 4] = np.nan
    for use in (lambda: spec.replay(x, at=2), lambda: fprev.audit(spec, x, output=function(x))):
        with pytest.raises(fprev.UnexplainedError, match="excepted case 'nan'"):
            use()
    assert np.isinf(spec.error_bound(x)).all()


@pytest.mark.parametrize("seed", range(3))
@np.errstate(all="ignore")
def test_one_output_with_its_own_special_values(seed):
    def clamping(a, b):
        result = product(a, b)
        result[5, 5] = chain(np.nan_to_num(a[5] * b[:, 5]))
        return result

    assert fprev.reveal(clamping, shape=(6, 24, 6), seed=seed).evidence.excepted == EVERY_KIND[:3]


@pytest.mark.parametrize("shape", [(20,), (3, 20, 4)])
@np.errstate(all="ignore")
def test_an_infinite_bias_is_checked(shape):
    most = np.finfo(np.float32).max
    plain = product if len(shape) == 3 else lambda x, y: chain(x * y)
    spec = fprev.reveal(lambda a, b, c: plain(a, b) + np.clip(c, -most, most), shape=shape)
    assert spec.evidence.excepted == ("infinities",)


@np.errstate(all="ignore")
def test_an_oddity_of_one_factor_is_not_hidden_by_the_size_of_the_product():
    assert fprev.reveal(lambda x, y: chain(x * np.clip(y, -2e38, 2e38)), n=40).evidence.status == "order-only"


@np.errstate(all="ignore")
def test_a_tile_in_another_precision_is_left_out_or_replayed():
    def with_a_narrow_tile(a, b):
        result = product(a, b)
        result[4:] = (a[4:, :, None] * b).astype(np.float16).cumsum(1)[:, -1]
        return result

    spec, (a, b) = fprev.reveal(with_a_narrow_tile, shape=(6, 24, 6)), gaussian((6, 24), (24, 6))
    assert spec.covered[:4].all()
    assert all(spec.replay(a, b, at=at) == with_a_narrow_tile(a, b)[tuple(at)] for at in np.argwhere(spec.covered))


@pytest.mark.parametrize(
    "function, odd, cause",
    [
        (racing, TILE, "nondeterministic"),
        (with_thirds_in_one_output, (1, 1), "arithmetic"),
        (with_one_exact_output, (0, 0), "exact or sorted"),
    ],
)
def test_a_product_with_odd_outputs_covers_the_rest(function, odd, cause, tmp_path):
    revealed(function).save(tmp_path / "spec.json")
    spec, (a, b), expected = fprev.load(tmp_path / "spec.json"), factors(), np.ones(SHAPE[::2], bool)
    SCHEMA.validate(json.loads((tmp_path / "spec.json").read_text()))
    expected[odd] = False
    assert (spec.evidence.status, spec.evidence.cause, spec.evidence.excepted) == ("partial", cause, ())
    assert np.array_equal(spec.covered, expected) and spec.covered[spec.at]
    result = function(a, b)
    assert all(bits(spec.replay(a, b, at=at)) == bits(result[tuple(at)]) for at in np.argwhere(expected))
    for at in (None, np.argwhere(~expected)[0]):
        with pytest.raises(fprev.UnexplainedError, match="cannot replay output") as caught:
            spec.replay(a, b, at=at)
        assert caught.value.cause == cause
    assert np.array_equal(np.isfinite(spec.error_bound(a, b)), expected)
    assert fprev.verify(spec, function) and fprev.verify(spec, product)
    assert not fprev.verify(spec, lambda a, b: product(a[:, ::-1], b[::-1]))


def test_outputs_that_all_race_or_fail_at_random_are_refused():
    def all_racing(a, b):
        order = SHUFFLER.permutation(len(b))
        return product(a[:, order], b[order])

    def struck_anywhere(a, b):
        result = product(a, b)
        if SHUFFLER.random() < 0.3:
            result.view(np.int32).flat[SHUFFLER.integers(result.size)] ^= result.all()
        return result

    for function in (all_racing, struck_anywhere):
        with pytest.raises(fprev.UnexplainedError) as caught:
            fprev.reveal(function, shape=SHAPE)
        assert caught.value.cause == "nondeterministic"


@pytest.mark.parametrize("seed", range(3))
def test_a_tile_that_seldom_races_is_found_whole(seed):
    random = np.random.default_rng(seed)

    def seldom(a, b):
        result = product(a, b)
        if random.random() < 0.1:
            result[TILE] = product(a[TILE[0], ::-1], b[::-1, TILE[1]])
        return result

    assert np.array_equal(fprev.reveal(seldom, shape=SHAPE, seed=seed).covered, revealed(racing).covered)


def test_an_output_with_no_tree_cannot_be_shown():
    for show in (
        lambda: fprev.reveal(racing, shape=SHAPE, at=(4, 0)),
        lambda: fprev.draw(revealed(racing), at=(4, 0)),
        lambda: revealed(racing).class_at(4, 0),
    ):
        with pytest.raises(fprev.UnexplainedError, match=r"output \(4, 0\) has no summation tree"):
            show()


def test_one_output_of_an_exact_spec():
    spec, (a, b) = revealed(product), factors()
    assert spec.covered.all() and spec.evidence.cause is None
    assert bits(spec.replay(a, b, at=(3, 5))) == bits(product(a, b)[3, 5])
    with pytest.raises(fprev.FprevError, match="no output"):
        spec.replay(a, b, at=(12, 0))


def test_audits_and_tolerances_judge_what_is_covered():
    spec, (a, b) = revealed(racing), factors()
    result = racing(a, b)
    result[4, 0] = 99
    audit = fprev.audit(spec, a, b, output=result)
    assert audit and (audit.audited, audit.left_out, audit.chance_of_missing()) == (60, 12, 0)
    with pytest.raises(InconclusiveError, match="says nothing of 12"):
        assert_accurate(result, a, b, spec=spec)
    result[0, 5] = 99
    assert fprev.audit(spec, a, b, output=result).mismatches == [(0, 5)]
    with pytest.raises(AssertionError, match=r"1 of 72 outputs are wrong; at \(0, 5\)"):
        assert_accurate(result, a, b, spec=spec)
    assert_reproduces(racing, spec)


def test_exports_leave_out_what_is_not_covered(tmp_path):
    spec, (a, b) = revealed(racing), factors()
    result = exported.as_c(spec, tmp_path)([a, b])
    assert bits(result) == bits(np.where(spec.covered, product(a, b), np.nan))
    (library,) = tmp_path.glob("*.so")
    pointers = [ctypes.c_void_p(each.ctypes.data) for each in (a, b, result)]
    assert ctypes.CDLL(str(library)).fprev_replay(*pointers) == 12
    if shutil.which("rustc"):
        assert bits(exported.rust_replay(spec, tmp_path)([a, b])) == bits(result)
    exported.as_python(spec, tmp_path)
    replay = runpy.run_path(str(tmp_path / "exported.py"))["replay"]
    assert replay(a, b, at=(3, 5)) == product(a, b)[3, 5]
    with pytest.raises(ValueError, match="does not cover"):
        replay(a, b)
    for outside in [(4, 0), (-8, 0)]:
        with pytest.raises(ValueError):
            replay(a, b, at=outside)


def test_a_diff_of_partial_specs_is_never_same_and_gives_what_has_a_witness():
    for function in (nansum, racing):
        assert fprev.diff(revealed(function), revealed(function)).same is None
    assert fprev.diff(revealed(nansum), fprev.reveal("numpy.sum", n=100)).same is None
    assert fprev.diff(revealed(racing), revealed(product)).same is None

    found = fprev.diff(revealed(nansum), fprev.reveal(chain, n=100))
    assert (found.same, found.causes) == (False, ("order",))
    assert bits(found.results) == bits([np.nansum(*found.witness), chain(*found.witness)])

    def fused(a, b):
        return (a.astype(float)[:, None] * b.T).cumsum(axis=-1)[..., -1].astype(np.float32)

    found = fprev.diff(revealed(racing), revealed(fused))
    assert found.causes == ("fma", "precision") and np.array_equal(found.affected, revealed(racing).covered)


def test_a_cause_that_shows_only_in_what_is_excepted_is_not_listed():
    flushing = fprev.reveal(lambda x: chain(np.where(np.abs(x) < TINY, x * 0, x)), n=12)
    assert fprev.diff(flushing, fprev.reveal(chain, n=12)).causes == ("subnormals",)
    assert fprev.diff(flushing, fprev.reveal(odd_subnormals, n=12)).same is None


@pytest.mark.parametrize(
    "other, causes", [("x.sum()", ["special values"]), ("np.cumsum(x)[-1]", ["order", "special values"])]
)
def test_a_live_side_shows_what_it_does_with_excepted_inputs(cli, other, causes):
    assert json.loads(cli(f"diff np.nansum(x) {other} -n 100 --json").out)["causes"] == causes


def test_commands(cli):
    done = cli("reveal np.nansum(x) -n 100 -o nansum.json --json")
    assert (done.status, json.loads(done.out)["evidence"]["excepted"]) == (3, ["nan"])
    revealed(racing).save("racing.json")
    a, b = factors()
    for name, array in {"x": with_nan(), "a": a, "b": b, "c": racing(a, b)}.items():
        np.save(name, array)
    for line, status, words in [
        ("show nansum.json", 0, "does not replay inputs with: nan"),
        ("show racing.json", 0, "does not replay 12 of 72 outputs: rows 4-7 x columns 0-2"),
        ("show racing.json --at 4,0", 3, "no summation tree"),
        ("show racing.json -o racing.html -o racing.dot", 0, ""),
        ("verify nansum.json np.nansum(x)", 0, "the spec is partial"),
        ("verify nansum.json np.cumsum(x)[-1]", 1, "MISMATCH"),
        ("replay nansum.json x.npy", 3, "'nan'"),
        ("replay racing.json a.npy b.npy", 3, "output (4, 0)"),
        ("replay racing.json a.npy b.npy --at 3,5", 0, float(product(a, b)[3, 5]).hex()),
        ("audit racing.json a.npy b.npy --output c.npy", 3, "leaves out 12"),
        ("diff racing.json racing.json -o diff.html", 3, "A is not exact"),
        ("error racing.json --data a.npy b.npy", 0, "60 results"),
        ("error nansum.json", 0, "partial"),
        (f"check {__name__}:racing --spec racing.json --seeds 1", 3, "the spec is partial"),
        ("export racing.json --to cuda", 0, "PARTIAL"),
        ("sweep np.nansum(x) -n 20 --vary alignment=0,4", 3, "[partial]"),
    ]:
        done = cli(line)
        assert (done.status, words in done.out + done.err) == (status, True), (line, done)


def test_a_race_is_no_boundary_of_a_sweep(cli):
    done = cli(f"sweep {__name__}:racing_in_a_corner --shape 4,24,4 --vary m=2..5 --json")
    assert done.status == 3 and len(json.loads(done.out)["groups"]) == 1


def racing_in_a_corner(a, b):
    result, order = product(a, b), SHUFFLER.permutation(len(b))
    result[0, 0] = chain(a[0, order] * b[order, 0])
    return result


def test_a_live_race_is_a_cause(cli):
    done = cli(f"diff {__name__}:racing {__name__}:product --shape 12,40,6 --json")
    assert (done.status, json.loads(done.out)["causes"]) == (1, ["nondeterministic"])
