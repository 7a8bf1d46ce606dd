"""A graph of several sums and maps replays, and survives its file."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

import fprev
from fprev.model.causes import Cause
from fprev.model.functions.building import FormulaBuilder, plain_order
from fprev.model.functions.expressions import lookup, traced
from fprev.model.functions.routine import Table, ValueKind
from fprev.model.numerics.formats import FLOAT32
from fprev.model.summation.evidence import Status
from tests.support.hidden import bits

STEPS = np.float32([0.5, 3, 7])


def chain(x):
    return x.cumsum(-1)[..., -1:]


def target(x):
    """Two sums, a maximum, and a last column that is computed in another way."""
    centred = x - chain(x) / np.float32(5)
    scaled = centred * (1 / chain(centred * centred))
    scaled[:, -1] = (centred / chain(centred * centred))[:, -1] * STEPS[(centred[:, -1] > 0).astype(int)]
    return (scaled - x.max(-1, keepdims=True)).T


@pytest.fixture(scope="module")
def spec():
    plain = fprev.reveal(lambda x: x.cumsum(-1).T, inputs=[(3, 5)])
    tree = fprev.reveal(lambda x: chain(x), n=5).tree
    builder = FormulaBuilder(plain.domain)
    (x,) = builder.inputs
    total = builder.sum("the sum", plain_order(tree, FLOAT32), [1], x)
    centred = builder.apply("the centred elements", "less the mean", lambda x, total: x - total / 5, x, total)
    squares = builder.sum("the squares", plain_order(tree, FLOAT32, FLOAT32), [1], centred, centred)
    ways = [lambda x, s, m: x / s * lookup(Table(STEPS), x > 0) - m, lambda x, s, m: x * (1 / s) - m]
    routines = [traced("a way", each, *[ValueKind.FLOAT32] * 3) for each in ways]
    greatest = builder.greatest("the maximum", x, [1])
    scaled = builder.apply_each("the result", routines, np.arange(5) < 4, centred, squares, greatest)
    builder.transposed(scaled, [1, 0])
    classes = tuple(replace(each, arithmetic=None) for each in plain.classes)
    return replace(plain, classes=classes, formula=builder.formula())


def test_it_replays_from_its_file_and_from_a_pickle(spec, tmp_path):
    spec.save(tmp_path / "spec.json")
    for each in (spec, fprev.load(tmp_path / "spec.json"), pickle.loads(pickle.dumps(spec))):
        assert each.exact and each.fingerprint == spec.fingerprint and each.fingerprint.startswith("v3:")
        for seed in range(20):
            x = np.random.default_rng(seed).standard_normal((3, 5), np.float32)
            assert bits(each.replay(x)) == bits(target(x))
        assert each.replay(x, at=(4, 1)) == target(x)[4, 1]


def test_an_excepted_input_is_refused(spec):
    evidence = replace(spec.evidence, status=Status.PARTIAL, excepted=(Cause.NAN,))
    x = np.random.default_rng(0).standard_normal((3, 5), np.float32)
    assert bits(replace(spec, evidence=evidence).replay(x)) == bits(target(x))
    x[1, 1] = np.nan
    with pytest.raises(fprev.UnexplainedError, match="excepted"):
        replace(spec, evidence=evidence).replay(x)


@pytest.mark.parametrize(
    "path, value, message",
    [
        (["nodes", 0, "arguments"], [4], "does not come before"),
        (["nodes", 0, "claim"], 9, "does not exist"),
        (["nodes", 0, "shape"], [4, 1], "each element"),
        (["nodes", -1, "start"], 1, "past the end"),
        (["routines", 0, "instructions", 2, 1], "int32", "cannot make"),
        (["routines", 0, "instructions", 2, 3], "0x40000000", "fingerprint"),
        (["tables", 0, "data"], "AAAA", "damaged"),
        (["tables", 0, "shape"], [2**30], "past the limit"),
    ],
)
def test_a_damaged_formula_is_refused(spec, tmp_path, path, value, message):
    document = spec.to_json()
    part = document["formula"]
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    (tmp_path / "spec.json").write_text(json.dumps(document))
    with pytest.raises(fprev.FprevError, match=message):
        fprev.load(tmp_path / "spec.json")
