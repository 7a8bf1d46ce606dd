"""Each cause of a diff is a true one, and does not depend on which side is named first."""

import math
from dataclasses import replace

import numpy as np
import pytest

import fprev
from fprev.analysis.compare.diff import diff_sides
from fprev.analysis.compare.sides import Side
from fprev.model.numerics.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.maps import MAPS, Map
from fprev.model.problem.reductions import Op
from fprev.model.problem.wiring import Bias
from fprev.model.summation.arithmetic import Arithmetic, Carry, Finish, Scaling, Step, Unit
from fprev.model.summation.outputs import OutputMap
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree
from fprev.studies.live import live_side
from fprev.targets.options import Options
from fprev.targets.request import resolve
from tests.probe.test_refusals import kahan, neumaier
from tests.support import hidden, specs, trees
from tests.support.hidden import Hidden, bits

SINGLE, DOUBLE = Step((Rounding(FLOAT32),)), Step((Rounding(FLOAT64),))
FLUSHING = Step((Rounding(FLOAT32, flush=Flush.AFTER_ROUNDING),))
FUSED_UNIT = Step((Rounding(FLOAT32, Mode.TOWARD_ZERO),), unit=Unit(24))
TO_SINGLE = Finish(SINGLE.roundings)


def built(parents, node=SINGLE, others=None, op=Op.SUM, dtype=FLOAT32, finish=TO_SINGLE, bias=None):
    """A spec whose leaves are taken as they are. ``others`` has the steps of single leaves and nodes."""
    tree, operands = Tree(parents), op.factors + bool(bias)
    result = finish.roundings[-1].format
    domain = Domain(op, (tree.n - bool(bias),), (dtype,) * operands, (Layout(),) * operands, result, bias)
    steps = [(others or {}).get(i, Step() if i < tree.n else node) for i in range(tree.root + 1)]
    return specs.make_spec(domain, tree, Arithmetic.canonical(steps, np.arange(len(steps), dtype=np.int32), finish))


def live(target, **options):
    return live_side(resolve(target, Options(**options)))


def both_ways(a, b):
    """The verdict and the causes, once they are known to be the same from either side."""
    sides = [each if isinstance(each, Side) else Side.of(each) for each in (a, b)]
    forth, back = diff_sides(*sides), diff_sides(*sides[::-1])
    assert (forth.same, forth.causes) == (back.same, back.causes)
    assert bool(forth.causes) == (forth.same is False)
    for found in (forth, back):
        if found.witness and found.a.exact and found.b.exact and found.a.domain.dtypes == found.b.domain.dtypes:
            results = [specs.replay(side.spec, found.witness)[found.output] for side in (found.a, found.b)]
            assert bits(results) == bits(found.results) and bits(results[0]) != bits(results[1])
    return forth.same, forth.causes


def different(*causes):
    return False, causes


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.one_in(4)
def test_random_pairs_get_one_answer_and_same_is_so(seed):
    random = np.random.default_rng(seed)
    a, donor = specs.random_spec(random), specs.random_spec(random)
    while (donor.domain.op, donor.domain.bias, donor.domain.length) != (a.domain.op, a.domain.bias, a.domain.length):
        donor = specs.random_spec(random)
    tree, arithmetic = a.tree, a.arithmetic
    for node in random.integers(tree.root + 1, size=seed % 3 + 1):
        arithmetic = arithmetic.changed(node, lambda _, node=node: donor.arithmetic.step(node))
    b = specs.make_spec(a.domain, donor.tree if seed % 2 else tree, arithmetic)
    both_ways(a, donor)
    same, causes = both_ways(a, b)
    assert "unknown" not in causes and ("order" in causes) == (a.tree != b.tree)
    inputs = [specs.operands(a.domain, random, kind % 5) for kind in range(40)]
    if any(bits(specs.replay(a, each)) != bits(specs.replay(b, each)) for each in inputs):
        assert same is False


def test_a_wide_tail_is_precision_from_either_side():
    builder = trees.Builder(40)
    builder.chain([builder.pairwise(range(32)), builder.chain(range(32, 40))])
    tailed = Hidden(builder.parents, leaf=hidden.FLOAT32)
    tailed.kinds[-8:] = hidden.FLOAT64
    plain = Hidden(trees.chain(40, reverse=True), leaf=hidden.FLOAT32)
    assert both_ways(*(fprev.reveal(each.dot, n=40) for each in (tailed, plain))) == different("order", "precision")


@pytest.mark.parametrize("n", [8, 40, 100])
def test_sides_corrected_alike_differ_in_order(n):
    a = live("x.mean() + np.cumsum(x - x.mean())[-1] / len(x)", n=n)
    b = live("x.mean() + np.cumsum((x - x.mean())[::-1])[-1] / len(x)", n=n)
    assert both_ways(a, b) == different("order")


def chain(x):
    return np.cumsum(x)[-1]


@pytest.mark.parametrize(
    "a, b, causes",
    [
        (kahan, lambda x: kahan(x[::-1]), ("order",)),
        (neumaier, lambda x: neumaier(x[::-1]), ("order",)),
        (kahan, chain, ("compensation", "special values")),
        (neumaier, chain, ("compensation",)),
        (neumaier, math.fsum, ("unknown",)),
        (math.fsum, chain, ("unknown",)),
        (lambda x: chain(x[np.argsort(-np.abs(x))]), chain, ("unknown",)),
    ],
)
def test_compensation_is_a_cause_only_where_one_side_lacks_it(a, b, causes):
    assert both_ways(*(live(each, n=20, dtype="float64") for each in (a, b))) == different(*causes)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("text, n", [("x.sum()", 40), ("x.sum()", 1), ("np.cumsum(x * y)[-1]", 9)])
def test_a_wider_result_type_alone_is_the_same(text, n, dtype):
    a, b = (fprev.reveal(each, n=n, dtype=dtype) for each in (f"float({text})", text))
    assert both_ways(a, b) == (True, ())
    assert fprev.diff(a, b).note == f"every value is equal, but the result types differ: float64 against {dtype}"


def test_a_result_type_is_precision_only_if_it_holds_other_values():
    forward, wide = trees.chain(9), Finish(DOUBLE.roundings)
    assert both_ways(built(forward, DOUBLE, finish=wide), built(forward, DOUBLE)) == different("precision")
    assert both_ways(built(forward, finish=wide), built(trees.chain(9, reverse=True))) == different("order")
    clamped = "np.nan_to_num(x.sum())"
    assert both_ways(live(f"float({clamped})", n=20), live(clamped, n=20)) == (None, ())
    assert both_ways(live("np.nan_to_num(x.sum(dtype=float))", n=20), live(clamped, n=20)) == different("precision")


@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16])
def test_operands_of_other_dtypes_that_are_added_alike(dtype):
    a, b = built(trees.chain(9), dtype=FLOAT16), built(trees.chain(9), dtype=dtype)
    assert both_ways(a, b) == different("dtype")
    assert "the outputs that both have agree" in fprev.diff(a, b).note
    assert both_ways(a, built(trees.chain(9, reverse=True), dtype=dtype)) == different("order", "dtype")


def test_the_product_that_starts_a_chain_of_fmas_follows_from_the_order():
    forward = built(trees.chain(9), others={0: SINGLE}, op=Op.DOT)
    assert both_ways(forward, built(trees.chain(9, reverse=True), others={8: SINGLE}, op=Op.DOT)) == different("order")
    unfused = built(trees.chain(9, reverse=True), others=dict.fromkeys(range(9), SINGLE), op=Op.DOT)
    assert both_ways(forward, unfused) == different("order", "fma")
    from_bias = built(trees.chain(9, reverse=True), op=Op.DOT, bias=Bias.FULL)
    assert both_ways(from_bias, built(trees.chain(9), others={0: SINGLE}, op=Op.DOT, bias=Bias.FULL)) == different(
        "order"
    )


def test_where_partial_sums_are_narrowed_follows_from_the_order():
    def blocks(size):
        builder = trees.Builder(16)
        builder.chain([builder.chain(range(start, start + size)) for start in range(0, 16, size)])
        tree = Tree(builder.parents)
        ends = [tree.lca(start, start + size - 1) for start in range(0, 16, size)]
        return built(tree.parents, others=dict.fromkeys(ends, Step((Rounding(FLOAT32), Rounding(BFLOAT16)))))

    assert both_ways(blocks(4), blocks(8)) == different("order")
    assert both_ways(blocks(4), built(trees.chain(16))) == different("order", "precision")


def test_one_unit_in_two_orders():
    def product(device, **settings):
        return fprev.reveal("sim.matmul", dtype="float16", shape=(1, 64, 1), device=device, settings=settings)

    assert both_ways(product("h100"), product("h100", split_k=2)) == different("order")
    assert both_ways(product("a100"), product("h100", split_k=2)) == different("order", "fused unit")
    plain = built(trees.chain(17), op=Op.DOT, dtype=FLOAT16)
    grouped = built(trees.chain(17, 4), FUSED_UNIT, op=Op.DOT, dtype=FLOAT16)
    assert both_ways(plain, grouped) == different("order", "fused unit")
    with_lone_product = built(trees.chain(17, 4, reverse=True), FUSED_UNIT, {16: FUSED_UNIT}, Op.DOT, FLOAT16)
    assert both_ways(with_lone_product, grouped) == different("order")


def test_what_no_input_shows_is_not_listed_beside_the_order():
    forward, backward = trees.chain(9), trees.chain(9, reverse=True)
    halves = {"op": Op.DOT, "dtype": FLOAT16}
    plain = built(forward, **halves)
    # Products of float16 are exact in float32, and far above its subnormals.
    assert both_ways(plain, built(backward, others=dict.fromkeys(range(9), SINGLE), **halves)) == different("order")
    assert both_ways(plain, built(backward, FLUSHING, **halves)) == different("order")
    floored = replace(FUSED_UNIT, unit=Unit(24, floor=-100))
    units = built(forward, FUSED_UNIT, **halves), built(backward, floored, **halves)
    assert both_ways(*units) == different("order")
    divided, multiplied = (
        Finish(SINGLE.roundings, *each) for each in ((Scaling.DIVIDE, 8.0), (Scaling.MULTIPLY, 1 / 8))
    )
    assert both_ways(built(forward, finish=divided), built(backward, finish=multiplied)) == different("order")


def test_the_order_of_exact_additions_is_no_cause():
    a = built(trees.chain(9), DOUBLE, dtype=FLOAT16)
    b = built(trees.chain(9, reverse=True), DOUBLE, dtype=FLOAT16, finish=Finish((Rounding(FLOAT16),)))
    assert both_ways(a, b) == different("precision")
    narrowed = Step((Rounding(BFLOAT16),))
    a, b = (built(trees.chain(9, reverse=leaf == 8), DOUBLE, {leaf: narrowed}, dtype=FLOAT16) for leaf in (0, 8))
    assert both_ways(a, b) == different("precision")


def test_flushing_is_subnormals_wherever_it_is():
    forward, backward = trees.chain(9), trees.chain(9, reverse=True)
    assert both_ways(built(forward), built(forward, others={3: FLUSHING})) == different("subnormals")
    assert both_ways(built(forward), built(backward, others={12: FLUSHING})) == different("order", "subnormals")
    assert both_ways(built(forward, others={11: FLUSHING}), built(backward, others={12: FLUSHING})) == different(
        "order"
    )


def test_where_a_carry_is_settled_follows_from_the_order():
    passed, settled = (replace(SINGLE, carry=each) for each in (Carry.PASSED, Carry.SETTLED))
    builder = trees.Builder(12)
    builder.join([builder.chain(range(6)), builder.chain(range(6, 12))])
    halves = built(builder.parents, passed, {16: settled, 21: settled, 22: SINGLE})
    assert both_ways(halves, built(trees.chain(12), passed, {22: settled})) == different("order")
    assert both_ways(halves, built(trees.chain(12))) == different("order", "compensation")


def test_a_cause_in_the_last_of_many_classes_is_found():
    random, count = np.random.default_rng(0), 70
    plain = built(trees.chain(12))
    classes = [OutputClass(Tree(trees.irregular(12, random)), plain.arithmetic) for _ in range(count - 1)]
    classes += built(trees.chain(12), DOUBLE).classes
    a = replace(
        plain,
        domain=Domain(Op.MATVEC, (count, 12), (FLOAT32,) * 2, (Layout(),) * 2, FLOAT32),
        outputs=OutputMap.from_grid(np.zeros((count, 1), int)),
    )
    b = replace(a, classes=tuple(classes), outputs=OutputMap.from_grid(np.arange(count)[:, None]))
    assert both_ways(a, b) == different("order", "precision")
    assert fprev.diff(a, b).note == "5 more outputs may differ, and were not searched"


@pytest.mark.parametrize(
    "other, causes",
    [
        ("(x * x)[::-1].cumsum()[-1] / 12", ("order", "scaling")),
        ("np.sqrt((x * x)[::-1].cumsum()[-1])", ("order", "function")),
        ("(x * x).astype(float).cumsum()[-1].astype('f4')", ("precision",)),
    ],
)
def test_a_sum_under_a_map_has_every_cause_and_a_small_witness(other, causes):
    a, b = (fprev.reveal(each, inputs=[(12,)]) for each in ("(x * x).cumsum()[-1]", other))
    assert both_ways(a, b) == different(*causes)
    assert np.count_nonzero(fprev.diff(a, b).witness[0]) <= 3


def test_a_new_map_is_compared_like_any_other(monkeypatch):
    monkeypatch.setitem(MAPS, "fourth power", Map("fourth power", lambda x: (x * x, x * x), 4, "{}^4", "fourth power"))
    squares = [fprev.reveal(each, inputs=[(12,)]) for each in ("(x * x).cumsum()[-1]", "(x * x)[::-1].cumsum()[-1]")]
    domain = squares[0].domain.wired_as(replace(squares[0].domain.op, term=MAPS["fourth power"]))
    a, b = (replace(each, domain=domain) for each in squares)
    assert both_ways(a, b) == different("order") and both_ways(a, a) == (True, ())
    assert fprev.diff(a, squares[0]).note == "A is a sum of fourth powers, and B a sum of squares"


def test_windows_whose_leaves_pair_up_in_one_output_only_are_not_the_same():
    spec = fprev.reveal("(x[:-2] + x[1:-1]) + x[2:]", inputs=[(9,)])
    (strand,) = spec.domain.op.strands
    elements = strand.x.copy()
    elements[4] = elements[4, ::-1]
    other = replace(spec, domain=spec.domain.wired_as(replace(spec.domain.op, strands=(replace(strand, x=elements),))))
    assert both_ways(spec, other)[0] is False and fprev.diff(spec, other).output == (4,)


def test_a_batch_that_differs_only_in_its_zeros_has_that_cause():
    a = fprev.reveal("np.cumsum(x * y, 1)[:, -1]", shape=(2, 9))
    b = fprev.reveal("np.cumsum(x * y, 1)[:, -1] + 0", shape=(3, 9))
    assert fprev.diff(b, a).causes == ("shape", "signed zeros") and fprev.diff(b, a).affected.shape == (2, 1)


COLUMNS = "x.cumsum(0)[-1]"


@pytest.mark.parametrize(
    "ours, theirs, causes",
    [
        (f"{COLUMNS}.reshape(3, 4)", f"{COLUMNS}.reshape(4, 3)", ("shape",)),
        (f"{COLUMNS}.reshape(2, 6)", f"{COLUMNS}.reshape(4, 3)", ("shape",)),
        (f"{COLUMNS}.reshape(3, 4)", f"{COLUMNS}.reshape(3, 4).T", ("shape",)),
        (f"{COLUMNS}.reshape(2, 2, 3)", f"{COLUMNS}.reshape(2, 2, 3).T", ("shape",)),
        (f"{COLUMNS}.reshape(3, 4)", "x[::-1].cumsum(0)[-1].reshape(4, 3)", ("order", "shape")),
        (f"{COLUMNS}.reshape(3, 4)", f"{COLUMNS}[::-1].reshape(4, 3)", ("shape", "wiring")),
    ],
)
def test_a_rearranged_result_differs_in_its_wiring_only_if_no_reshape_or_transpose_fits(ours, theirs, causes):
    a, b = (live(each, inputs=[(9, 12)]) for each in (ours, theirs))
    for sides in ((a, b), (b, a), (Side.of(a.spec), Side.of(b.spec))):
        assert diff_sides(*sides).causes == causes


@pytest.mark.parametrize("ending, is_reshaped", [(".reshape(4, 3)", True), (".reshape(3, 4).T", False)])
def test_a_diff_says_that_it_paired_results_as_a_reshape(ending, is_reshaped):
    specs = [fprev.reveal(COLUMNS + each, inputs=[(9, 12)]) for each in (".reshape(3, 4)", ending)]
    note = fprev.diff(*specs).note
    assert note.startswith("results of shape (3, 4) against (4, 3)") and ("as by a reshape" in note) == is_reshaped


def test_files_that_do_not_replay_are_paired_by_their_totals():
    softmax = "(np.exp(x - x.max(1)[:, None]) / np.exp(x - x.max(1)[:, None]).cumsum(1)[:, -1:])"
    specs = [fprev.reveal(softmax + each, inputs=[(3, 8)]) for each in ("", ".reshape(8, 3)")]
    assert fprev.diff(*specs).causes == ("shape",)


def test_files_that_cannot_be_run_are_not_said_to_agree_on_inputs():
    terms = "np.exp((x - x.max()) / 2) ** 2"  # by no known exponential, so that neither replays
    softmax = f"{terms} / ({terms}).cumsum()[-1]"
    log_softmax = f"x - x.max() - np.log(({terms}).cumsum()[-1])"
    found = fprev.diff(*(fprev.reveal(each, inputs=[(20,)]) for each in (softmax, log_softmax)))
    assert found.causes == ("function",)
    assert found.note.endswith("there is no witness, since they cannot both be run on one input")


@pytest.mark.parametrize("options", [{"n": 40}, {"inputs": [(40,)]}])
@pytest.mark.parametrize("chance", [0.5, 0.1])
def test_a_race_is_named_though_the_reveal_stopped_at_something_else(options, chance):
    """As in k-means, whose threads add their shares as they finish."""
    random = np.random.default_rng(0)

    def racing(x):
        terms = x[::-1] if random.random() < chance else x
        return np.sin(terms.cumsum()[-1]) + np.float32(1)

    a, b = (live(racing, **options) for _ in "ab")
    assert a.cause == b.cause == "not a sum"
    assert diff_sides(a, b).causes == ("nondeterministic",)
