"""Programs for specs that have a formula, in every language."""

from dataclasses import replace

import numpy as np
import pytest

import fprev
from fprev.model.causes import EXCEPTABLE
from fprev.model.functions import expressions as e
from fprev.model.functions.building import FormulaBuilder, plain_order
from fprev.model.functions.routine import Table, ValueKind
from fprev.model.numerics.formats import FLOAT32, FLOAT64, convert
from fprev.model.summation.evidence import SampledResult, Status, sample_operands
from fprev.model.summation.tree import Tree
from tests.model.test_formulas import spec as two_sums  # noqa: F401
from tests.model.test_formulas import target
from tests.model.test_routines import assert_same, drawn
from tests.support import exported

BUILDS = [exported.as_python, exported.as_c, *exported.OTHERS]
pytestmark = pytest.mark.parametrize("build", BUILDS)


def with_formula(spec, formula):
    """With the results that its self-test needs."""
    arrays = map(convert, sample_operands(formula.domain, 0), formula.domain.dtypes)
    at = tuple(size - 1 for size in formula.domain.result_shape)
    recordings = (SampledResult(0, at, float(formula.result(list(arrays))[at])),)
    return replace(spec, domain=formula.domain, formula=formula, evidence=replace(spec.evidence, recordings=recordings))


def blank(*shapes, dtype="float32"):
    """A spec and a builder for a function whose result is shaped like its first input."""
    spec = fprev.reveal(lambda x: x.cumsum(-1)[..., ::-1].copy(), inputs=[(3,)], dtype=dtype)
    op = replace(spec.domain.op, ranks=tuple(map(len, shapes)), result_shape=shapes[0], strands=())
    count = len(shapes)
    domain = replace(
        spec.domain,
        op=op,
        shape=sum(shapes, ()),
        dtypes=spec.domain.dtypes * count,
        layouts=spec.domain.layouts * count,
    )
    return spec, FormulaBuilder(domain)


def test_sums_maxima_views_and_tails(build, two_sums, tmp_path):  # noqa: F811
    replay = build(with_formula(two_sums, two_sums.formula), tmp_path)
    for seed in range(5):
        x = np.random.default_rng(seed).standard_normal((3, 5), np.float32)
        assert_same(np.float32(replay([x])), target(x))


def every_primitive(x, y):
    """One for each residue of the first argument's bits."""
    a, b = e.select(e.is_nan(x), 1.0, x).reinterpreted(), e.select(e.is_nan(y), 1.0, y).reinterpreted()
    other = ValueKind.FLOAT64 if x.kind is ValueKind.FLOAT32 else ValueKind.FLOAT32
    floats = [x + y, x - y, x * y, x / y, e.fma(x, y, -0.1), e.sqrt(x), -x, abs(x), e.rint(x), e.floor(x)]
    floats += [x.to(other).to(x.kind), a.to(other).to(x.kind), e.select(x <= y, np.inf, x), x * 1e-44, -0.0 * x]
    floats.append(e.lookup(Table(np.array([np.inf, -0.0, 0.1], x.kind.dtype)), y.to(ValueKind.INT32)))
    integers = [a + b, a - b, a * b, a & b, a | b, a ^ b, a << b, a >> b, y.to(other.twin).to(a.kind), y.to(a.kind)]
    integers += [
        a.to(other.twin).to(a.kind),
        (a < b).to(a.kind),
        e.equal(x, y).to(a.kind),
        a ^ (1 << 63),
        a | (1 << 31),
    ]
    choices = floats + [(each ^ (each >> 11)).to(x.kind) for each in integers]
    result = x
    for number, each in enumerate(choices):
        result = e.select(e.equal((a ^ (a >> 21) ^ (b >> 20) ^ (b >> 50)) & 31, number), each, result)
    return result


@pytest.mark.parametrize("kind", [ValueKind.FLOAT32, ValueKind.FLOAT64])
def test_every_primitive(build, kind, tmp_path):
    spec, builder = blank((1500,), (1500,), dtype=kind.value)
    builder.apply("a label\n*/ that stays text", "and a name \\", every_primitive, *builder.inputs)
    spec = with_formula(spec, builder.formula())
    arrays = [drawn(kind, seed, 1500) for seed in range(2)]
    with np.errstate(all="ignore"):
        assert_same(np.array(build(spec, tmp_path)(arrays), kind.dtype), spec.replay(*arrays))


def test_an_irregular_sum_beside_a_wide_one_with_a_narrow_result(build, tmp_path):
    spec, builder = blank((4, 5), (5,), dtype="float16")
    x, y = builder.inputs
    tree = Tree([5, 6, 7, 5, 6, 7, 8, 8, -1])
    dots = builder.sum("dots", plain_order(tree, FLOAT32), [1], x, builder.reshaped(y, (1, 5)))
    wide = builder.apply("widened", "a cast", lambda x: x.to(ValueKind.FLOAT64), x)
    chain = fprev.reveal(lambda x: x.cumsum()[-1], n=4).tree
    totals = builder.sum("totals", plain_order(chain, FLOAT64), [0], wide)
    builder.apply("the result", "a quotient", lambda a, b: a.to(ValueKind.FLOAT64) / b, dots, totals)
    spec = with_formula(spec, builder.formula())
    replay = build(spec, tmp_path)
    for seed in range(5):
        random = np.random.default_rng(seed)
        arrays = [random.standard_normal(shape).astype(np.float16) for shape in spec.domain.operand_shapes]
        assert_same(np.array(replay(arrays)), spec.replay(*arrays))


def test_a_short_vector_is_narrowed_even_if_it_is_widened_again(build, tmp_path):
    spec, builder = blank((2,))
    builder.apply("the result", "a third", lambda x: x.to(ValueKind.FLOAT64) / 3, *builder.inputs)
    replay = build(with_formula(spec, builder.formula()), tmp_path)
    assert list(replay([np.float32([1, 2])])) == [float(np.float32(each / 3)) for each in (1, 2)]


def test_what_a_partial_spec_excepts_is_refused(build, tmp_path):
    spec, builder = blank((2,))
    builder.apply("the result", "a square", lambda x: x * x, *builder.inputs)
    spec = with_formula(spec, builder.formula())
    spec = replace(spec, evidence=replace(spec.evidence, status=Status.PARTIAL, excepted=EXCEPTABLE))
    replay = build(spec, tmp_path)
    assert list(replay([np.float32([2, 3])])) == [4, 9]
    for value in (np.nan, -np.inf, 1e30, 1e-21, 0):
        with pytest.raises(fprev.UnexplainedError):
            spec.replay(np.float32([2, value]))
        if build in (exported.as_python, exported.as_numpy):
            with pytest.raises(ValueError, match="excepted"):
                replay([np.float32([2, value])])
        else:
            assert np.isnan(replay([np.float32([2, value])])).all()


@pytest.fixture(scope="module", params=["torch.layer_norm", "torch.var", "torch.log_softmax"])
def of_a_library(request):
    return fprev.reveal(request.param, inputs=[(2, 37)])


def test_the_functions_of_a_library(build, of_a_library, tmp_path):
    replay = build(of_a_library, tmp_path)
    for seed in range(5):
        random = np.random.default_rng(seed)
        arrays = [random.standard_normal(shape, np.float32) for shape in of_a_library.domain.operand_shapes]
        assert_same(np.float32(replay(arrays)), of_a_library.replay(*arrays))
