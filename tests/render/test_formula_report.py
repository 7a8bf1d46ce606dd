"""The report, the JSON and the pictures of a spec that has a formula."""

import json
from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import replace as changed

import fprev
from fprev.model.functions.formula import Formula
from fprev.render.report import report, summary
from tests.support.formulas import attention, builder_for, elementwise, exponential, softmax, spec_of


def relabelled(spec, label):
    nodes = tuple(changed(node, label=label) for node in spec.formula.nodes)
    return replace(spec, formula=Formula(spec.domain, nodes))


def test_the_steps_come_in_order_with_their_places():
    assert report(softmax((3, 43), tail_degree=7)).splitlines()[1:-1] == [
        "softmax, in 4 steps:",
        "  1. each row's maximum: the greatest of x along axis 1",
        "  2. the exponentials, from x and step 1:",
        "       vector body, [:, 0-39]: an exp of degree 6",
        "       scalar tail, [:, 40-42]: an exp of degree 7",
        "  3. their sum, over 43 terms of step 2:",
        "       8 lanes, combined left to right",
        "       additions: float32",
        "  4. the result, from step 2 and step 3: a division",
    ]


@pytest.mark.parametrize(
    "second, parts",
    [
        (np.arange(40) >= 32, ["vector body", "scalar tail"]),
        (np.arange(40) % 20 >= 16, ["vector body", "scalar tail"]),  # two threads
        (np.arange(40) >= 8, [None, None]),  # more than a vector is left
        (np.arange(40) % 2, [None, None]),
    ],
)
def test_only_the_places_make_a_tail(second, parts):
    builder = builder_for([(40,)], (40,))
    builder.apply_each("a scalar tail", [exponential(6), exponential(7)], second, *builder.inputs)
    (step,) = json.loads(json.dumps(summary(spec_of(builder))))["steps"]
    assert [each["part"] for each in step["routines"]] == parts
    assert [each["elements"] for each in step["routines"]] == [40 - second.sum(), second.sum()]


def test_attention_over_many_blocks_fits_a_screen_whatever_its_labels():
    spec = attention(2, 256, 4, 8)
    for each in (spec, relabelled(spec, "a step")):
        assert "14-223. as steps 7-13, 30 more times" in report(each)
        assert len(report(each).splitlines()) < 30
    assert "223. the values so far" in report(spec, full=True)
    assert len(summary(spec)["steps"]) == 224


def test_labels_stay_text():
    spec = relabelled(elementwise((20,), exponential(6)), "\x1b[2J\nexact")
    assert "\\x1b[2J\\nexact, from x" in str(fprev.draw(spec))
