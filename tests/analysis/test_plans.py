"""Plans as words and as code. The references are kernels in C, and replay."""

import ctypes
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest

import fprev
from fprev.analysis.describe.order import describe_order, order_of
from fprev.model.numerics.formats import FLOAT32, FLOAT64, dtype_format, same_bits
from fprev.model.numerics.rounding import Flush, Rounding
from fprev.model.plans.building import tree_of
from fprev.model.plans.plan import Blocks, Cases, Half, Halves, Join, Loop, PlanProgram, Regime, Shared, Sized, Take
from fprev.model.rules.rule import Result, Rule, RuleEvidence
from fprev.model.summation.arithmetic import Finish, Scaling
from fprev.model.summation.tree import Tree
from tests.support import exported, length_kernels, trees

needs_rust = pytest.mark.skipif(not shutil.which("rustc"), reason="needs rustc")


def random_loop(draw, adder=None, products=(None,), wider=None):
    lanes, run = draw.choice([1, 2, 3, 4, 8]), draw.choice([1, 1, 1, 2])
    cascade = draw.choice([(), (), (4,), (4, 16)]) if lanes > 1 and run == 1 else ()
    width, live = lanes * run, list(range(lanes))
    granule = width * draw.choice([1, 2]) if cascade or draw.random() < 0.8 else 1
    steps = [Take(tuple(np.repeat(live, run).tolist()), granule, None, cascade, adder, draw.choice(products))]
    tails = [Take(tuple(live[: draw.randint(1, lanes)]), 1, None, (), adder, draw.choice(products)), None, "apart"]
    if isinstance(tail := draw.choice(tails), Take):
        steps.append(tail)
    elif tail:
        steps.append(Take((lanes, lanes + 1)[: draw.randint(1, 2)], 1, None, (), wider or adder, draw.choice(products)))
        steps += [Join(lanes, lanes + 1, wider or adder)] * (len(steps[-1].slots) - 1)
    adder, way = draw.choice([adder, wider or adder]), draw.choice(["in turn", "pairwise", "any"])
    while len(live) > 1:
        pairs = {"in turn": [live[:2]], "pairwise": zip(live[::2], live[1::2], strict=False)}
        for into, source in list(pairs.get(way, [sorted(draw.sample(live, 2))])):
            steps.append(Join(into, source, adder))
            live.remove(source)
    if tail == "apart":
        steps.append(Join(0, lanes, wider or adder))
    return Loop((*steps, *[Take((0,), 1, None, (), wider or adder, draw.choice(products))] * (tail is None)))


def random_plan(draw, adder=None, products=(None,), wider=None):
    inner, outer = random_loop(draw, adder, products, wider), wider or adder
    chain = Loop((Take((0,), adder=outer),))
    cut = draw.choice([Sized((48,)), Sized((40,), True), Sized((24, 64)), Shared(3), Shared(2, 16)])
    return draw.choice(
        [
            inner,
            Halves(draw.choice([32, 64]), draw.choice(list(Half)), draw.choice([1, 8]), inner, outer),
            Blocks(cut, inner, draw.choice([chain, chain, Halves(1, Half.POWER, 1, chain, outer)])),
            Blocks(cut, Cases((30,), (random_loop(draw, adder, products, wider), inner)), chain),
        ]
    )


def test_descriptions_rebuild_their_trees_and_tell_trees_apart():
    draw, meanings, irregular = random.Random(0), {}, 0
    for _ in range(60):
        plan, n = random_plan(draw), draw.choice([99, 100, 256])
        tree = tree_of(plan, n)
        near = Tree(trees.with_swap(tree.parents.tolist(), np.random.default_rng(n), nearby=True)[0])
        irregular += "irregular" in describe_order(tree)
        for each in (tree, near):
            order = order_of(each)
            assert order.plan is None or tree_of(order.plan, n) == each
            assert meanings.setdefault((n, str(order)), each) == each, str(order)
            assert "((" not in str(order).partition(" as ")[0]
    assert irregular < 5


def hard_arrays(generator, domain, n):
    """Ordinary values; values near underflow, with signed zeros; and any exponent at all."""
    format = domain.dtypes[0]
    low, high = format.least_exponent // domain.factors, format.max_exponent // domain.factors
    for least, most in ((-3, 3), (low - 4, low + format.precision + 2), (low - 4, high + 2), (low - 40, low - 30)):
        shape = domain.factors, n
        values = generator.standard_normal(shape) * 2.0 ** np.clip(generator.integers(least, most, shape), -1074, 1023)
        values[0] = -abs(values[0]) if most < low else values[0]
        values[1:] = abs(values[1:]) if most < low else values[1:]
        yield list(values.astype(format.dtype))


def random_rule(seed):
    draw = random.Random(seed)
    dtype, op = (
        draw.choice(["float32", "float32", "float64", "float16", "bfloat16"]),
        draw.choice(["sum", "dot", "dot"]),
    )
    format, flushes = dtype_format(dtype), dtype in ("float32", "bfloat16") and draw.random() < 0.4
    own = FLOAT64 if dtype == "float64" else draw.choice([FLOAT32, FLOAT32, format])
    adder = Rounding(own, flush=Flush.AFTER_ROUNDING if flushes else Flush.NEVER)
    wider = Rounding(FLOAT64) if draw.random() < 0.3 else None
    plan = random_plan(draw, adder, (None, adder) if op == "dot" else (None,), wider)
    is_mean = not wider and draw.random() < 0.3
    finish = Finish((adder, Rounding(format)), Scaling.DIVIDE if is_mean else Scaling.NONE, 1.0, draw.random() < 0.5)
    factor = Rounding(format, flush=Flush.BEFORE_ROUNDING) if flushes else None
    program = PlanProgram(plan, finish, factor, draw.random() < 0.5, is_mean)
    domain = replace(fprev.reveal(f"numpy.{op}", n=1, dtype=dtype).domain, shape=(300,), out_dtype=format)
    rule = Rule("planted", domain, (Regime(1, 300, program),), RuleEvidence(300, None, (), (), (), 0, 0, 0.0), {})
    results = tuple(Result(n, 1, rule.spec(n).evidence.recordings[1].value) for n in (5, 300))
    return replace(rule, evidence=replace(rule.evidence, results=results))


def in_language(rule, language, folder):
    name, factors = f"fprev_{rule.domain.op}", rule.domain.factors
    held, rust = (np.float64, "f64") if rule.domain.dtypes[0] == FLOAT64 else (np.float32, "f32")
    if language == "c":
        path = folder / f"{rule.fingerprint[3:]}.so"
        length_kernels.compiled(fprev.export_code(rule, "c"), path, exported.C_FLAGS)
        assert ctypes.CDLL(str(path)).main() == 0
        function = length_kernels.loaded(path, name, held)
    elif language == "rust":
        slices = ", ".join(f"std::slice::from_raw_parts({each}, n)" for each in "xy"[:factors])
        signature = "".join(f"{each}: *const {rust}, " for each in "xy"[:factors]) + "n: usize"
        entry = exported.as_rust(rule, folder, signature, f"f64::from({name}({slices}))")

        def function(*arrays):
            return entry(*(ctypes.c_void_p(each.ctypes.data) for each in arrays), ctypes.c_size_t(len(arrays[0])))
    else:
        function = exported.as_module(rule, language, folder)[name]
    return lambda arrays: float(function(*(each.astype(held) for each in arrays)))


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("language", ["c", "python", "numpy", pytest.param("rust", marks=needs_rust)])
@pytest.mark.parametrize("seed", range(40))
@pytest.mark.one_in(8)
def test_each_language_gives_the_bits_of_a_random_plan(seed, language, tmp_path):
    rule, generator = random_rule(seed), np.random.default_rng(seed)
    rule.save(tmp_path / "rule.json")
    assert fprev.load(tmp_path / "rule.json").regimes == rule.regimes
    function = in_language(rule, language, tmp_path)
    for n in (1, 2, 7, 31, 300, *generator.integers(3, 300, 4).tolist()):
        for arrays in hard_arrays(generator, rule.domain, n):
            assert same_bits(np.float64(function(arrays)), np.float64(rule.replay(*arrays))), n


def by_rows(a, b, c):
    """Two classes of outputs, with the bias first in one and last in the other."""
    products = a[:, :, None] * b
    first = np.cumsum(np.concatenate([c[:, None], products], 1), 1)[:, -1]
    last = np.cumsum(products[:, ::2], 1)[:, -1] + np.cumsum(products[:, 1::2], 1)[:, -1] + c
    return np.where(np.arange(len(a))[:, None] % 3 == 1, first, last)


@pytest.fixture(scope="module")
def product():
    generator = np.random.default_rng(0)
    arrays = [generator.standard_normal(shape, np.float32) for shape in ((5, 21), (21, 4), (5, 4))]
    return fprev.reveal(by_rows, shape=(5, 21, 4)), arrays, by_rows(*arrays)


def test_a_product_is_written_with_lanes(product, tmp_path):
    spec, arrays, expected = product
    assert "lane[j] +=" in fprev.export_code(spec, "c") and "_part" not in fprev.export_code(spec, "c")
    assert np.array_equal(exported.as_c(spec, tmp_path)(arrays), expected)
    assert np.array_equal(exported.as_python(spec, tmp_path)(arrays), expected)
    assert np.array_equal(exported.as_module(spec, "numpy", tmp_path)["replay"](*arrays), expected)


@needs_rust
def test_a_product_in_rust(product, tmp_path):
    spec, arrays, expected = product
    slices = ", ".join(f"std::slice::from_raw_parts({name}, {it.size})" for name, it in zip("abc", arrays, strict=True))
    signature = "a: *const f32, b: *const f32, c: *const f32, at: usize"
    entry = exported.as_rust(spec, tmp_path, signature, f"f64::from(fprev_replay({slices})[at])")
    pointers = [ctypes.c_void_p(each.ctypes.data) for each in arrays]
    assert [entry(*pointers, ctypes.c_size_t(at)) for at in range(20)] == expected.ravel().tolist()


def test_numpy_takes_a_batch_along_other_axes(tmp_path):
    x = np.random.default_rng(0).standard_normal((3, 300), np.float32)
    function = exported.as_module(fprev.reveal("numpy.sum", n=300), "numpy", tmp_path)["fprev_sum"]
    assert function(x.T).tolist() == [each.sum() for each in x]
    with pytest.raises(ValueError, match="nothing is known of 3 terms"):
        function(x)


def test_only_the_steps_that_need_it_are_emulated():
    """A scrambled float32 sum has no plan, and a few float64 additions follow it."""
    order = np.random.default_rng(0).permutation(1500)
    spec = fprev.reveal(lambda x: np.float32(np.cumsum(x[order])[-1] + np.cumsum(x[1500:], dtype=float)[-1]), n=1504)
    code = fprev.export_code(spec, "c")
    assert "part" in code and "add_to" not in code and "round_to" not in code


def test_what_no_plan_states_is_written_part_by_part(tmp_path):
    spec = fprev.reveal("sim.dot", device="v100", dtype="float16", n=8)
    x, y = np.random.default_rng(0).standard_normal((2, 8)).astype(np.float16)
    for build in exported.OTHERS:
        assert build(spec, tmp_path)([x, y]) == spec.replay(x, y)


def test_what_a_language_cannot_state_is_refused_with_its_cause():
    spec = fprev.reveal(lambda x: np.float64(np.cumsum(x.astype(np.longdouble))[-1]), n=8, dtype="float64")
    with pytest.raises(fprev.FprevError, match=r"Rust exporter does not support \w+; export to Python"):
        fprev.export_code(spec, "rust")
