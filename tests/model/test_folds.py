"""The node that folds accumulators, against a plain loop."""

import numpy as np
import pytest

from fprev.model.errors import FprevError
from fprev.model.functions.expressions import traced
from fprev.model.functions.nodes import ArrayType, Folded
from fprev.model.functions.routine import Table, ValueKind

#: Two lanes, of which the second is used again after its merge.
STEPS = [(0, 0, 3), (0, 1, 1), (0, 1, 0), (1, 0, 1), (0, 1, 5), (0, 0, 2), (0, 1, 4), (1, 0, 1)]


def update(a, b, x):
    return [a * 0.75 + x, b + a * x]


def merge(a, b, c, d):
    return [a - c, b * 0.5 + d]


def folded(steps, kind=ValueKind.FLOAT32, axes=(0, 2), functions=((update, 3), (merge, 4))):
    routines = tuple(traced("a step", function, *[kind] * count) for function, count in functions)
    return Folded("a fold", (0,), axes, routines, Table(np.array(steps, np.int32)))


@pytest.mark.parametrize("kind", [ValueKind.FLOAT32, ValueKind.FLOAT64])
@pytest.mark.parametrize("rows", [1, 7, 600])
def test_a_fold_gives_what_its_steps_do_in_numpy(kind, rows):
    x = np.random.default_rng(0).standard_normal((2, rows, 3)).astype(kind.dtype)
    zeros = [np.zeros(rows, kind.dtype)] * 2
    accumulators = [zeros, zeros]
    for routine, into, source in STEPS:
        if routine:
            accumulators[into] = merge(*accumulators[into], *accumulators[source])
            accumulators[source] = zeros
        else:
            accumulators[into] = update(*accumulators[into], x[source // 3, :, source % 3])
    node = folded(STEPS, kind)
    assert node.type_of(ArrayType(x.shape, kind)) == ((2, 1, rows, 1), kind)
    assert node.value(x).tobytes() == np.array(accumulators[0]).tobytes()


@pytest.mark.parametrize(
    "node, problem",
    [
        (folded(STEPS[1:]), "each element once"),
        (folded([(0, 0, 6), *STEPS[1:]]), "each element once"),
        (folded([*STEPS, (2, 0, 1)]), "does not exist"),
        (folded([*STEPS, (1, 1, 1)]), "with itself"),
        (folded([*STEPS, (1, 0, -1)]), "negative"),
        (folded([*STEPS, (1, 0, 2**30)]), "limit"),
        (folded([0, 0, 0]), "lines of three"),
        (folded(STEPS, axes=(2, 0)), "rising"),
        (folded(STEPS, axes=(0, 3)), "no axes"),
        (folded(STEPS, ValueKind.FLOAT64), "neither updates nor merges"),
        (folded(STEPS, functions=[(lambda a, x: [a + x], 2)]), "neither updates nor merges"),
    ],
)
def test_a_damaged_fold_is_refused(node, problem):
    with pytest.raises(FprevError, match=problem):
        node.type_of(ArrayType((2, 5, 3), ValueKind.FLOAT32))
