"""A long tree is described and exported from its parts, and what is said of it is still true."""

import random

import numpy as np
import pytest

import fprev
from fprev.analysis.describe.order import order_of
from fprev.analysis.plans import reading, shortening
from fprev.analysis.plans.example import Example
from fprev.model.errors import FprevError
from fprev.model.numerics.formats import FLOAT32
from fprev.model.numerics.rounding import Rounding
from fprev.model.plans.building import class_of, gives_tree, tree_of
from fprev.model.plans.plan import Blocks, Half, Halves, Join, Loop, PlanProgram, Shared, Sized, Take
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.reductions import Op
from fprev.model.summation.arithmetic import Finish
from fprev.model.summation.parts import Item, Part, Placed
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree
from fprev.render.report import report
from tests.analysis.test_plans import random_plan
from tests.support import specs, trees

SINGLE = Rounding(FLOAT32)
CHAIN = Loop((Take((0,), adder=SINGLE),))


def lanes(width, cascade=()):
    joins = [Join(0, lane, SINGLE) for lane in range(1, width)]
    return Loop((Take(tuple(range(width)), width, cascade=cascade, adder=SINGLE), *joins, *CHAIN.steps))


PLANS = {
    "a chain": CHAIN,
    "lanes": lanes(24),
    "halves": Halves(128, Half.DOWN, 8, lanes(8), SINGLE),
    "blocks": Blocks(Sized((4096,)), lanes(16), CHAIN),
    "two threads": Blocks(Shared(2), lanes(32), CHAIN),
    "a cascade": lanes(8, (16, 256)),
}


@pytest.mark.parametrize("name", PLANS)
def test_showing_and_exporting_leave_it_folded(name, tmp_path):
    n = 300_007
    own = class_of(PlanProgram(PLANS[name], Finish((SINGLE,))), n, 1)
    made = specs.make_spec(Domain(Op.SUM, (n,), (FLOAT32,), (Layout(),), FLOAT32), own.tree, own.arithmetic)
    made.save(tmp_path / "sum.json")
    order_of.cache_clear()
    spec = fprev.load(tmp_path / "sum.json")
    text, code = report(spec), fprev.export_code(spec, "c")
    assert "topology" not in vars(spec.tree)
    assert "irregular" not in text and "fprev_sum" in code
    assert tree_of(order_of(spec.tree).plan, n) == own.tree
    assert spec.fingerprint == made.fingerprint


def test_a_swap_in_the_part_that_is_left_out_is_not_explained_away():
    n = 200_000
    parents = tree_of(PLANS["halves"], n).parents.copy()
    parents[[1000, 1009]] = parents[[1009, 1000]]
    assert reading.plan_of_class(OutputClass(Tree(parents), None)) is None


def test_any_plan_that_a_short_tree_lends_gives_the_long_one(monkeypatch):
    for module in (reading, shortening):
        monkeypatch.setattr(module, "LONG", 500)
    monkeypatch.setattr(shortening, "_LEAST_SPAN", 256)
    draw = random.Random(1)
    for _ in range(40):
        tree = Tree(tree_of(random_plan(draw), draw.randrange(2000, 5000)).parents)
        plan = reading.plan_of_class(OutputClass(tree, None))
        assert tree_of(plan, tree.n) == tree if plan else reading.plan_of(Example(tree)) is None


def test_a_plan_does_not_give_a_tree_with_two_leaves_swapped():
    tree = tree_of(lanes(4), 100)
    assert gives_tree(lanes(4), tree)
    assert not gives_tree(lanes(4), Tree(trees.with_swap(tree.parents.tolist(), np.random.default_rng(0))[0]))


def test_parts_in_any_order_unfold_to_the_one_numbering():
    backwards = Part(0, Placed(0, 4), [Item(0, [Placed(0, 3), Placed(0, 0)]), Item(0, [Placed(1, 1)])])
    tree, _ = Tree.unfolded([Part(), Part(0, Placed(0, 1), [Item(0, [Placed(0, 0)])]), backwards], 5)
    assert tree == Tree(trees.from_nested(((0, 3, 4), (1, 2)), 5))


@pytest.mark.parametrize(
    ("items", "problem"),
    [
        ([Item(rounds=2**31 - 1, stride=1, body=[Item(0, [Placed(0, 1)])])], "more terms than"),
        ([Item(0, [Placed(0, 1)])], "leaves out"),
        ([Item(0, [Placed(0, 1)]), Item(0, [Placed(0, 1)])], "twice"),
        ([Item(0, [Placed(0, 1)]), Item(0, [Placed(0, 3)])], "does not exist"),
        ([Item(0, [Placed(1, 1)])], "only earlier parts"),
    ],
)
def test_parts_that_are_no_tree_are_refused(items, problem):
    with pytest.raises(FprevError, match=problem):
        Tree.unfolded([Part(), Part(0, Placed(0, 0), items)], 3)


def test_a_part_that_a_file_does_not_use_is_not_kept():
    n = 70_000
    own = class_of(PlanProgram(CHAIN, Finish((SINGLE,))), n, 1)
    leaf, chain = own.parts
    parts = [leaf, Part(items=[Item(1, [Placed(0, 0)])]), chain]
    assert OutputClass.stored(parts, n, own.arithmetic.steps, own.arithmetic.finish).parts == own.parts
