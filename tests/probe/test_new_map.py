"""A new map of terms is one row of the table. Nothing else has to know of it."""

import numpy as np
import pytest

import fprev
from fprev.model.problem.maps import MAPS, Map
from tests.probe.test_windows import dense
from tests.support import exported
from tests.support.hidden import bits

SHAPES = [(3, 14)]
#: Each row, and the terms that it stands for.
ROWS = {
    Map("fourth power", lambda x: (x * x, x * x), 4, "{}^4", "fourth power"): lambda x: (x * x) * (x * x),
    Map("positive part", lambda x: (np.maximum(x, 0),), 1, "max({}, 0)", "positive part"): lambda x: np.maximum(x, 0),
    Map("cube", lambda x: (x * x, x), 3, "{}^3", "cube"): lambda x: (x * x) * x,
}


def chain(terms):
    return terms.cumsum(axis=-1)[..., -1]


def lanes(terms):
    return chain(terms[..., ::2]) + chain(terms[..., 1::2])


@pytest.fixture(scope="module", params=ROWS, ids=str)
def added(request):
    """A new row, the function that adds its terms in two lanes, and that function's spec."""
    row = request.param

    def function(x):
        return lanes(ROWS[row](x))

    with pytest.raises(fprev.UnexplainedError):
        fprev.reveal(function, inputs=SHAPES)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(MAPS, row.name, row)
        yield row, function, fprev.reveal(function, inputs=SHAPES)


def test_it_is_revealed_and_replays_from_its_file(added, tmp_path):
    row, function, spec = added
    assert spec.exact and spec.graph.maps == [row] and spec.tree == fprev.reveal(lanes, n=14).tree
    spec.save(tmp_path / "spec.json")
    loaded = fprev.load(tmp_path / "spec.json")
    assert loaded.fingerprint == spec.fingerprint
    for seed in range(50):
        (x,) = dense(SHAPES, seed)
        assert bits(loaded.replay(x)) == bits(function(x))


def test_it_is_verified(added):
    row, function, spec = added
    assert fprev.verify(spec, function)
    assert not fprev.verify(spec, lambda x: chain(ROWS[row](x)))
    assert not fprev.verify(spec, lambda x: lanes(np.abs(x)))


def test_it_is_compared(added):
    row, function, spec = added
    assert fprev.diff(spec, fprev.reveal(function, inputs=SHAPES, seed=1)).same
    found = fprev.diff(spec, fprev.reveal(lambda x: chain(ROWS[row](x)), inputs=SHAPES))
    (x,) = found.witness
    assert found.causes == ("order",) and function(x)[found.output] != chain(ROWS[row](x))[found.output]
    assert fprev.diff(spec, fprev.reveal(lambda x: lanes(np.abs(x)), inputs=SHAPES)).same is False


def test_it_is_reported(added):
    row, _, spec = added
    assert f"adds the {row.noun}s of x" in str(fprev.draw(spec))


@pytest.mark.parametrize("build", [exported.as_python, exported.as_c])
def test_it_is_exported(added, build, tmp_path):
    _, function, spec = added
    replay = build(spec, tmp_path)
    for seed in range(5):
        arrays = dense(SHAPES, seed)
        assert bits(np.float32(replay(arrays))) == bits(function(*arrays))


def test_it_leaves_the_other_rows_as_they_were_and_takes_a_root(added):
    row, _, _ = added
    (x,) = dense(SHAPES)
    functions = [lanes, lambda x: lanes(x * x), lambda x: np.sqrt(lanes(x * x))]
    if row(-1.0) >= 0:
        functions.append(lambda x: np.sqrt(lanes(ROWS[row](x))))
    for function in functions:
        assert bits(fprev.reveal(function, inputs=SHAPES).replay(x)) == bits(function(x))
