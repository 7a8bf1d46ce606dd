"""Diffs of specs that have formulas: a same is true, a witness replays, and each planted cause is named alone."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

import fprev
from fprev.analysis.compare.formulas import lone_routines
from fprev.analysis.compare.formulas.on_inputs import diff_on
from fprev.model.causes import Cause
from fprev.model.functions.building import plain_order
from fprev.model.functions.expressions import equal, fma, inlined, is_nan, narrowed, select, traced
from fprev.model.functions.routine import ValueKind
from fprev.model.numerics.formats import BFLOAT16, FLOAT32
from fprev.model.summation.evidence import Status
from fprev.render.diff_report import diff_text, sized_diff_json
from tests.support.formulas import (
    F32,
    attention,
    builder_for,
    elementwise,
    exponential,
    in_lanes,
    layer_norm,
    softmax,
    spec_of,
    welford,
)
from tests.support.hidden import bits

EXP, OTHER_EXP = exponential(6), exponential(7)
ROWS = (3, 43)


def of(function, arguments=1, shape=(40,), **options):
    return elementwise(shape, traced("a function", function, *[F32] * arguments), **options)


def line(x, y, z):
    return x * y + z


PLANTED = {
    "lanes": (softmax(ROWS), softmax(ROWS, lanes=4), ["order"], "(their sum), A uses 8 lanes, B uses 4"),
    "exponential": (softmax(ROWS), softmax(ROWS, degree=7), ["function"], 'and B "an exp of degree 7"'),
    "reciprocal": (softmax(ROWS), softmax(ROWS, divides=False), ["scaling"], "B multiplies by a reciprocal"),
    "tail": (softmax(ROWS), softmax(ROWS, tail_degree=7), ["function"], "B computes them in its scalar tail"),
    "three at once": (
        softmax(ROWS),
        softmax(ROWS, lanes=4, degree=7, divides=False),
        ["order", "function", "scaling"],
        "step 2 (the exponentials)",
    ),
    "hidden by bfloat16": (
        softmax((16, 200), dtype="bfloat16"),
        softmax((16, 200), dtype="bfloat16", lanes=4),
        ["order"],
        "B uses 4",
    ),
    "fused": (layer_norm(ROWS), layer_norm(ROWS, fused=False), ["fma"], "A fuses a product into an addition"),
    "moments": (layer_norm(ROWS), layer_norm(ROWS, two_passes=False), ["method"], "the sum of squares"),
    "a fold's lanes": (welford(ROWS), welford(ROWS, lanes=8), ["order"], "B 8 accumulators, merged in 7 steps"),
    "a fold's product": (welford(ROWS), welford(ROWS, fused=False), ["fma"], "(the moments), A fuses"),
    "epsilon": (layer_norm(ROWS), layer_norm(ROWS, epsilon=1e-6), ["function"], "(the scale)"),
    "lanes in each block": (attention(4, 32, 8, 16), attention(4, 32, 8, 16, lanes=2), ["order"], "B uses 2"),
    "blocks": (attention(4, 32, 8, 16), attention(4, 32, 8, 8), ["method"], "steps"),
    "a lone product": (of(fma, 3), of(line, 3), ["fma"], "where B rounds it first"),
    "fused, and by a reciprocal": (
        of(lambda x, y: fma(x * (1 / y), x, y), 2),
        of(lambda x, y: x / y * x + y, 2),
        ["fma", "scaling"],
        "A multiplies by a reciprocal",
    ),
    "a constant": (of(lambda x: x / 3), of(lambda x: x * (1 / 3)), ["scaling"], "where A divides"),
    "float64": (
        of(line, 3),
        of(lambda *inputs: line(*(each.to(ValueKind.FLOAT64) for each in inputs)).to(F32), 3),
        ["precision"],
        "B computes in float64",
    ),
    "bfloat16 inside": (of(lambda x: x * x), of(lambda x: narrowed(x * x, BFLOAT16)), ["precision"], "B bfloat16"),
    "one input of 65,536": (
        of(lambda x: x * 2, dtype="float16"),
        of(lambda x: select(equal(x, 2.0**-24 * 3), 0, x * 2), dtype="float16"),
        ["function"],
        f"= {2.0**-24 * 3!r}; other elements are 0",
    ),
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_cause_is_named_and_its_witness_replays(name):
    a, b, causes, words = PLANTED[name]
    found = fprev.diff(a, b)
    assert (found.same, list(found.causes)) == (False, causes)
    assert words in diff_text(found)
    replayed = [float(each.replay(*found.witness, at=found.output)) for each in (a, b)]
    assert replayed == list(found.results) and replayed[0] != replayed[1]
    assert fprev.diff(b, a).causes == found.causes
    assert json.loads(json.dumps(sized_diff_json(pickle.loads(pickle.dumps(found)))))["causes"] == causes


def test_a_witness_is_small():
    assert np.count_nonzero(fprev.diff(softmax((8, 300)), softmax((8, 300), degree=7)).witness[0]) <= 2


@pytest.mark.parametrize(
    "a, b",
    [
        (softmax(ROWS), softmax((1, 43))),
        (softmax(ROWS), softmax((43,))),
        (softmax(ROWS, tail_degree=7), softmax((43, 3), axis=0, tail_degree=7)),
        (welford((1, 40)), welford((5, 40))),
        (layer_norm((1, 40)), layer_norm((5, 40))),
        (attention(4, 32, 8, 16), attention(1, 32, 8, 16)),
        (elementwise((2, 16), EXP, OTHER_EXP), elementwise((5, 16), EXP)),
    ],
)
def test_a_batch_or_a_transpose_is_the_same_where_shared(a, b):
    found = fprev.diff(a, b)
    assert (found.same, found.causes, found.same_where_shared) == (False, ("shape",), True)


def test_a_tail_that_a_batch_moves_into_the_body_is_said_to():
    found = fprev.diff(elementwise((3, 40), EXP, OTHER_EXP), elementwise((4, 40), EXP, OTHER_EXP))
    assert found.causes == ("function", "shape") and found.same_where_shared is False
    assert "in its scalar tail, and B computes them as A's vector body does" in diff_text(found)
    assert np.array_equal(found.differing.ravel(), np.arange(120) >= 112)
    alone = fprev.diff(elementwise((1,), EXP, OTHER_EXP), elementwise((64,), EXP, OTHER_EXP))
    assert "A has only 1 element, which may all be a scalar tail, and B's a vector body" in diff_text(alone)


def test_names_decide_nothing():
    renamed = traced("another name", lambda x: inlined(EXP, x), F32)
    impostor = traced(EXP.name, lambda x: inlined(OTHER_EXP, x), F32)
    assert fprev.diff(elementwise((40,), EXP), elementwise((40,), renamed)).same is True
    assert fprev.diff(elementwise((40,), EXP), elementwise((40,), impostor)).same is False


def test_other_routines_are_the_same_only_if_every_input_was_tried():
    assert fprev.diff(of(lambda x: x + x, dtype="float16"), of(lambda x: x * 2, dtype="float16")).same is True
    assert fprev.diff(of(lambda x, y: x * y + x, 2), of(lambda x, y: x + y * x, 2)).same is True
    found = fprev.diff(of(lambda x, y: (x + x) * y, 2), of(lambda x, y: x * 2 * y, 2))
    assert found.same is None and "no input that was tried" in found.note


@pytest.mark.parametrize("dtype, needle", [("float32", 2.0**-149 * 300_001), ("float16", -65504)])
def test_an_input_that_no_sample_meets_is_found(monkeypatch, dtype, needle):
    monkeypatch.setattr(lone_routines, "_AT_ONCE", 2**10)
    other = of(lambda x: select(equal(x, needle), 0, x * 0.5), dtype=dtype)
    found = fprev.diff(of(lambda x: x / 2, dtype=dtype), other)
    assert found.same is False and needle in found.witness[0]


@pytest.mark.parametrize("change", ["axis", "terms", "maximum", "factors", "arguments"])
def test_equal_steps_on_other_elements_are_not_the_same(change):
    def built(is_changed):
        builder = builder_for([(8, 8)], (8, 8))
        (x,) = builder.inputs
        turned = builder.transposed(x, [1, 0])

        def pick(name, usual, other):
            return other if is_changed and change == name else usual

        greatest = builder.greatest("", pick("maximum", x, builder.sliced(x, 1, 0, 7)), [1])
        shuffled = builder.reshaped(builder.viewed(x, (8, 4, 2), (8, 1, 4)), (8, 8))
        factors = pick("terms", (x, x), (shuffled, shuffled))
        factors = pick("factors", factors, (x, turned))
        total = builder.sum("", plain_order(in_lanes(8, 1), FLOAT32), [pick("axis", 1, 0)], *factors)
        builder.apply("", "", lambda x, a, b: x * a - b, x, *pick("arguments", (total, greatest), (greatest, total)))
        return spec_of(builder)

    found = fprev.diff(built(False), built(True))
    assert found.same is False and found.witness


def test_a_difference_that_changes_no_result_is_no_cause():
    def norm(lanes, root):
        builder = builder_for([ROWS], ROWS)
        (x,) = builder.inputs
        total = builder.sum("the sum", plain_order(in_lanes(43, lanes), FLOAT32), [1], x)
        sign = builder.apply("whether it is NaN", "a test", lambda s: is_nan(s).to(F32), total)
        builder.apply("the result", "a function", lambda x, s: inlined(root, x) + s, x, sign)
        return spec_of(builder)

    assert fprev.diff(norm(8, EXP), norm(4, OTHER_EXP)).causes == ("function",)


def test_a_partial_spec_is_never_the_same_and_gives_no_excepted_witness():
    def partial(spec):
        evidence = replace(spec.evidence, status=Status.PARTIAL, excepted=(Cause.NAN,), reason="NaN is odd")
        return replace(spec, evidence=evidence)

    plain, mended = of(lambda x: x * 3), of(lambda x: select(is_nan(x), 0, x * 3))
    assert fprev.diff(plain, mended).same is False
    assert fprev.diff(plain, partial(mended)).same is None
    assert "agree wherever both replay" in fprev.diff(plain, partial(plain)).note


def test_other_functions_and_sums():
    assert fprev.diff(softmax(ROWS), elementwise(ROWS, EXP)).causes == ("function",)
    assert fprev.diff(softmax(ROWS), softmax((3, 40))).causes == ("shape",)
    assert fprev.diff(attention(4, 64, 8, 16), attention(4, 8, 8, 8, degree=7)).causes == ("shape",)
    assert "they take 200 elements against 199" in fprev.diff(welford((3, 200)), welford((3, 199))).note
    plain = fprev.reveal(lambda x, y: x * y, inputs=[(40,), (40,)])
    assert fprev.diff(of(lambda x, y: x * y, 2), plain).same is not False
    assert fprev.diff(of(lambda x, y: x / y, 2), plain).causes == ("function",)
    found = fprev.diff(elementwise((40,), EXP), fprev.reveal("numpy.sum", n=40))
    assert found.same is False and "A is an elementwise function, and B a sum of elements" in found.note


def test_real_inputs_show_their_own_causes_at_any_place_in_a_batch():
    a, b = softmax((5, 43)), softmax((1, 43), lanes=4, divides=False, tail_degree=7)
    x = np.random.default_rng(1).standard_normal((5, 43), np.float32)
    x[:, 40:] = 5  # the tail's exponentials are all 1
    rows = [row for row in range(5) if bits(a.replay(x)[row]) != bits(b.replay(x[row : row + 1])[0])]
    causes = set()
    for row in rows:
        found = diff_on((a, b), ([x], [x[row : row + 1]]))
        assert found.same is False and found.output[0] == row
        assert found.results == (a.replay(x)[found.output], b.replay(x[row : row + 1])[0, found.output[1]])
        causes.update(found.causes)
    assert causes == {"order", "scaling"}
    assert diff_on((a, softmax((1, 43))), ([x], [x[3:4]])).same is None
