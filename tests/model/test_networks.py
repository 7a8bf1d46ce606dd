"""Sums that are replayed where their terms lie must give what adding them one by one does."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
import torch
from torch.nn import functional

import fprev
from fprev.model.numerics.formats import DTYPES, FLOAT32, FLOAT64
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.operands import Operands
from fprev.model.problem.reductions import Op
from fprev.model.replay import program as replay
from fprev.model.summation.arithmetic import Arithmetic, Finish, Scaling, Step
from fprev.model.summation.tree import Tree
from fprev.model.system.core import core
from tests.support import trees
from tests.support.hidden import bits


def plain_program(parents, given, adder, op=Op.SUM, fused=False, finish=None):
    tree = Tree(parents)
    domain = Domain(op, (tree.n,), (given,) * op.factors, (Layout(),) * op.factors, given)
    adding = Step((Rounding(adder),))
    steps = [Step(), adding]
    labels = np.ones(len(tree.parents), np.int32)
    labels[: tree.n] = 0 if op is Op.SUM else ~np.asarray(fused)
    for node in range(tree.n, tree.root + 1):  # one addition cannot fuse two products
        if op is Op.DOT and max(children := tree.children(node)) < tree.n:
            labels[children[0]] = 1
    return replay.Program(domain, tree, Arithmetic.canonical(steps, labels, finish or Finish((Rounding(given),))))


def one_by_one(parents, values, dtype):
    """`values` has None for a term that is absent."""
    sums = [None if each is None else dtype(each) for each in values] + [None] * (len(parents) - len(values))
    for node, parent in enumerate(parents[:-1]):
        if sums[node] is not None:
            sums[parent] = sums[node] if sums[parent] is None else sums[parent] + sums[node]
    return -0.0 if sums[-1] is None else float(sums[-1])


def random_tree(n, random):
    return [trees.chain(n), trees.regular(n, random), trees.irregular(n, random)][random.integers(3)]


def random_places(n, random):
    rows = int(random.integers(1, 70))
    leaves = np.arange(n)
    scan = np.where(leaves <= np.arange(rows)[:, None] % n, leaves + np.arange(rows)[:, None] // n * n, -1)
    windows = leaves // 3 * 50 + leaves % 3 + np.arange(rows)[:, None] * random.integers(1, 4) - 2
    repeating = random.integers(-1, 4, (rows, n))
    return [scan, scan[::-1], windows, repeating][random.integers(4)].astype(np.int32)


@pytest.mark.parametrize("seed", range(4))
def test_outputs_with_gaps_and_shared_terms(seed):
    random = np.random.default_rng(seed)
    for _ in range(40):
        n = int(random.integers(2, 50))
        adder = [FLOAT32, FLOAT64][random.integers(2)]
        program = plain_program(random_tree(n, random), FLOAT32, adder)
        places = random_places(n, random)
        starts = np.arange(random.choice([1, 3, 20])) * random.choice([1, 7])
        x = random.standard_normal(max(places.max(), 0) + starts[-1] + 1, np.float32)
        lines = [[x[start + at] if at >= 0 else None for at in line] for start in starts for line in places]
        expected = np.float32([one_by_one(program.tree.parents, line, adder.dtype.type) for line in lines])
        for kernels in core.KERNELS:
            results = np.empty(len(lines))
            core.PlacedSums(program.native, places, starts).fill(x, kernels, 2, results)
            assert bits(results) == bits(expected.astype(float))


def test_an_array_that_is_too_short_is_refused():
    program = plain_program(trees.chain(3), FLOAT32, FLOAT32)
    sums = core.PlacedSums(program.native, np.int32([[0, 1, 5]]), np.array([2]))
    with pytest.raises(ValueError, match="do not fit"):
        sums.fill(np.zeros(7, np.float32), core.KERNELS[0], 1, np.empty(1))


def lanes_tree(n, width):
    parents = [-1] * n

    def added(first, second):
        parents[first] = parents[second] = len(parents)
        parents.append(-1)
        return len(parents) - 1

    reduce(added, [reduce(added, range(lane, n, width)) for lane in range(min(width, n))])
    return parents


@pytest.mark.parametrize("seed", range(4))
def test_rows_of_any_layout(seed, monkeypatch):
    random = np.random.default_rng(seed)
    for _ in range(40):
        rows = int(random.choice([1, 2, 17, 100]))
        n = 4096 // rows + int(random.integers(1, 200))
        given = DTYPES[random.choice(["float32", "float64"])]
        parents = lanes_tree(n, random.choice([8, 24, 32, 100])) if random.random() < 0.5 else random_tree(n, random)
        finish = Finish((Rounding(given),), list(Scaling)[random.integers(3)], 3.0, plus_zero=random.random() < 0.5)
        fused = random.random(n) < random.choice([0, 0.5, 1])
        program = plain_program(parents, given, given, Op(random.choice(["sum", "dot"])), fused, finish)
        assert program.native.can_be_a_network
        x, y = random.standard_normal((2, rows, 2 * n)).astype(given.dtype) * random.choice([1, 1e-20]).astype(
            given.dtype
        )
        x[0] *= random.choice([1, -0.0, np.inf])
        lay = [lambda a, n=n: a[:, :n], lambda a: a[::-1, ::-2], lambda a, n=n: np.asfortranarray(a[:, :n])]
        operands = Operands.of_dots(program.domain, *(lay[random.integers(3)](each) for each in (x, y)))
        results = {}
        for name in core.KERNELS:
            monkeypatch.setattr(replay, "KERNELS", name)
            results[name] = bits(program.outputs(operands, *operands.diagonal()))
        assert all(each == results["scalar"] for each in results.values())


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: x.sum((0, 2)), (5, 7, 50)),
        (lambda x: x.mean(1), (3, 40, 70)),
        (lambda x: x.cumsum(1), (3, 40)),
        (lambda x: functional.avg_pool2d(x, 3, 2, 1), (1, 2, 11, 12)),
    ],
)
def test_a_library_s_sums_in_either_memory_order(function, shape):
    spec = fprev.reveal(function, inputs=[shape], backend="torch")
    x = np.random.default_rng(1).standard_normal(shape, np.float32)
    expected = bits(function(torch.from_numpy(x)).numpy())
    assert bits(spec.replay(x)) == expected
    assert bits(replace(spec).replay(np.asfortranarray(x))) == expected
