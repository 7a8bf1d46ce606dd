"""A new kind of reduction is one constructor. Nothing else here knows of these, and NumPy is the reference."""

import itertools
import json

import ml_dtypes
import numpy as np
import pytest

import fprev
from fprev.model.problem.layout import Layout
from fprev.model.problem.reductions import Reduction
from fprev.targets.options import Options
from fprev.targets.request import resolve
from tests.model.test_spec_file import SCHEMA
from tests.probe.test_refusals import chain
from tests.probe.test_wiring import product
from tests.support import exported
from tests.support.hidden import bits


def channel_sums(x):
    """Over a batch and both axes of an image, as batch normalisation takes them; the last channel backwards."""
    terms = x.transpose(1, 0, 2, 3).reshape(x.shape[1], -1)
    return np.array([*map(chain, terms[:-1]), chain(terms[-1, ::-1])])


def contraction(x, y, c):
    """Two summed axes in another order in each factor, and a result whose axes come from the two in turn."""
    rows, columns = x.transpose(0, 2, 1, 3).reshape(6, -1), y.transpose(2, 0, 1).reshape(-1, 4)
    return product(rows, columns).reshape(2, 3, 4).transpose(0, 2, 1) + c


def batched(x, y):
    return np.array([*map(product, x[:-1], y[:-1]), product(x[-1, :, ::-1], y[-1, ::-1])])


#: The constructor, a shape, a function, and its number of classes.
KINDS = {
    "channel sums": (Reduction.of("nchw->c"), (3, 4, 2, 5), channel_sums, 2),
    "contraction": (Reduction.of("aibj,jci->acb"), (2, 5, 3, 6, 4), contraction, 1),
    "batched product": (Reduction.of("bmk,bkn->bmn"), (3, 2, 20, 4), batched, 2),
    "row dots": (Reduction.of("ik,ki->i"), (4, 20), lambda x, y: (x * y.T).cumsum(axis=1)[:, -1], 1),
}


@pytest.mark.parametrize("name", KINDS)
def test_a_new_kind_goes_through_everything(name, cli, tmp_path):
    reduction, shape, function, classes = KINDS[name]
    fprev.reveal(function, op=reduction, shape=shape).save("spec.json")
    spec, random = fprev.load("spec.json"), np.random.default_rng(0)
    SCHEMA.validate(json.loads((tmp_path / "spec.json").read_text()))
    assert spec.exact and len(spec.classes) == classes and fprev.verify(spec, function)

    arrays = [random.standard_normal(each, np.float32) for each in spec.domain.operand_shapes]
    result = function(*arrays)
    last = tuple(size - 1 for size in result.shape)
    assert bits(spec.replay(*arrays)) == bits(result) and bits(spec.replay(*arrays, at=last)) == bits(result[last])
    for build in (exported.as_python, exported.as_c, *exported.OTHERS):
        assert bits(build(spec, tmp_path)(arrays)) == bits(result)

    wide = [each.astype(float) for each in arrays]
    error = np.abs(result - np.einsum(str(reduction), *wide[: reduction.factors]) - sum(wide[reduction.factors :]))
    assert np.all(error <= spec.error_bound(*arrays)) and np.all(spec.error_bound(*arrays) < 1e-4)
    fprev.testing.assert_accurate(result, *arrays, spec=spec)
    damaged, wrong = result.copy(), np.unravel_index(result.size // 3 + 1, result.shape)
    damaged[wrong] += 1
    assert fprev.audit(spec, *arrays, output=damaged).mismatches == [wrong]

    def narrowed(x, *others):
        return function(x.astype(ml_dtypes.bfloat16).astype(np.float32), *others)

    found = fprev.diff(spec, fprev.reveal(narrowed, op=reduction, shape=shape, bias=spec.domain.bias))
    assert found.causes == ("precision",)
    assert bits(found.results) == bits([each(*found.witness)[found.output] for each in (function, narrowed)])
    assert cli("show spec.json -o spec.html").status == 0


def test_commands_take_subscripts(cli):
    line = "x.cumsum(0)[-1] --op ij->j --shape 30,3"
    assert "left to right" in cli(f"reveal {line} -o columns.json").out
    assert [cli(f"{command} {line}").status for command in ("check", "error", "sweep --vary j=1,2,5")] == [0, 0, 0]
    assert cli("check x.cumsum(0)[-1][::-1] --op ij->j --shape 30,3").status == 1
    assert json.loads(cli("diff columns.json x[::-1].cumsum(0)[-1] --json").out)["causes"] == ["order"]
    assert cli("check x@y --op bmk,bkn->bmn --shape 3,2,20,4 --seeds 1").status == 0


def test_the_wrong_axis_is_refused_and_is_a_difference():
    def rows(x):
        return x.cumsum(1)[:, -1]

    with pytest.raises(fprev.UnexplainedError):
        fprev.reveal(rows, op="ij->j", shape=(9, 9))
    by_columns = fprev.reveal(lambda x: rows(x.T), op="ij->j", shape=(9, 9))
    assert fprev.diff(fprev.reveal(rows, op="ij->i", shape=(9, 9)), by_columns).causes == ("wiring",)


def test_a_fingerprint_does_not_depend_on_the_letters():
    def of(function, op, shape):
        return fprev.reveal(function, op=op, shape=shape).fingerprint

    assert of(product, "ab,bc->ac", (2, 9, 3)) == of(product, "matmul", (2, 9, 3))
    assert len({of(lambda x: x.cumsum(0)[-1], op, (9, 2)) for op in ("ij->j", "m n -> n")}) == 1


@pytest.mark.parametrize(
    "options, message",
    [
        ({"op": "matmull"}, "did you mean 'matmul'"),
        ({"op": "ij->k"}, "one of its own"),
        ({"op": "ii->"}, "repeats an axis"),
        ({"op": "ij->ij"}, "must sum over"),
        ({"op": "ij,k->k"}, "which every operand has"),
        ({"op": "i,i,i->"}, "one or two operands"),
        ({"op": "ij->j", "shape": (3,)}, r"needs the shape \(i, j\)"),
        ({"op": "ij->j", "shape": (3, 4), "layout": "strides=3x1"}, "would overlap"),
        ({"op": "ij->j", "shape": (3, 4), "layout": "strides=0x1"}, "would overlap"),
        ({"op": "ij->j", "shape": (3, 4), "layout": "strides=4"}, "needs 2 stride"),
        ({"op": "ij->j", "shape": (3, 4), "layout": "F:strides=4x1"}, "take the place of"),
        ({"op": "ij->j", "shape": (3, 4), "layout": "strides=999999999x1"}, "past the limit"),
    ],
)
def test_bad_subscripts_and_strides(options, message):
    with pytest.raises(fprev.FprevError, match=message):
        fprev.reveal(lambda x: x.sum(), **options)


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_operands_have_the_strides_asked_for(backend):
    seen = []

    def function(x):
        seen.append(x.stride() if backend == "torch" else tuple(each // x.itemsize for each in x.strides))
        return x.sum((0, 2))

    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    for layout, strides in {"F": (1, 2, 6), "C:step=2": (24, 8, 2), "strides=1x100x3:offset=8": (1, 100, 3)}.items():
        assert str(Layout.parse(layout)) == layout
        with resolve(function, Options(op="ijk->j", shape=(2, 3, 4), layout=layout, backend=backend)).open() as target:
            target.write(0, values)
            assert (np.asarray(target.call()).tolist(), seen[-1]) == (values.sum((0, 2)).tolist(), strides)


def test_the_wiring_is_einsums():
    """For every arrangement of a few axes: each term's elements, and the grid's place for its output."""
    random, sizes = np.random.default_rng(0), {"b": 2, "i": 3, "j": 4, "k": 2, "l": 5}
    arrangements = itertools.product(*(itertools.permutations(each) for each in ("bikl", "bjkl", "bij")))
    for x_axes, y_axes, result_axes in itertools.islice(arrangements, 0, None, 37):
        text = f"{''.join(x_axes)},{''.join(y_axes)}->{''.join(result_axes)}"
        shape = [sizes[axis] for axis in dict.fromkeys(x_axes + y_axes)]
        domain = resolve(batched, Options(op=text, shape=shape)).domain
        x, y = (random.integers(100, size=each) for each in domain.operand_shapes)
        position = np.indices((*domain.grid, domain.length))
        terms = x[domain.wiring.factors[0].index(*position)] * y[domain.wiring.factors[1].index(*position)]
        assert np.array_equal(domain.wiring.result.array(terms.sum(axis=-1)), np.einsum(text, x, y))


def test_a_diff_pairs_outputs_by_their_index_when_an_inner_axis_grows():
    def second_batch_backwards(x):
        result = x.cumsum(-1)[..., -1]
        result[1] = x[1, :, ::-1].cumsum(-1)[:, -1]
        return result

    def revealed(function, rows):
        return fprev.reveal(function, op="bik->bi", shape=(2, rows, 20))

    small = revealed(second_batch_backwards, 3)
    assert fprev.diff(small, revealed(second_batch_backwards, 4)).causes == ("shape",)
    found = fprev.diff(small, revealed(lambda x: x.cumsum(-1)[..., -1], 8))
    assert "order" in found.causes and found.output == (1, 0)


def test_a_result_may_keep_its_summed_axes(cli):
    spec, x = fprev.reveal(lambda x: x.sum(0, keepdims=True), op="ij->j", shape=(9, 4)), np.ones((9, 4), np.float32)
    assert fprev.audit(spec, x, output=x.sum(0, keepdims=True))
    np.save("x.npy", x)
    assert cli("error x.sum(0) --op ij->j --data x.npy").status == 0
