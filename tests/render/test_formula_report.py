"""The report, the JSON and the pictures of a spec that has a formula."""

import json
from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import replace as changed

import fprev
from fprev.model.functions.expressions import traced
from fprev.model.functions.formula import Formula
from fprev.render.report import report, summary
from tests.support.formulas import F32, attention, builder_for, elementwise, exponential, softmax, spec_of, welford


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


def test_a_fold_has_its_accumulators():
    spec = welford((2, 43))
    assert "over 43 elements of x:\n       4 accumulators, merged in 3 steps" in report(spec)
    assert [each["kind"] for each in summary(spec)["steps"]] == ["fold", "elementwise"]


def test_a_mask_is_no_tail():
    builder = builder_for([(20,)], (20,))
    masked = traced("masked", lambda x: x - np.inf, F32)
    builder.apply_each("the result", [exponential(6), masked], np.arange(20) >= 16, *builder.inputs)
    assert "4 elements, [16-19]: masked" in report(spec_of(builder))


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


@pytest.mark.parametrize("suffix", [".svg", ".html", ".dot"])
def test_a_picture_has_the_steps_and_each_sums_tree(tmp_path, suffix):
    path = tmp_path / f"picture{suffix}"
    fprev.draw(relabelled(attention(2, 24, 4, 8), '<b>"$x$')).save(path)
    content = path.read_text()
    assert "as steps 3-6" in content and content.count("Step " if suffix == ".html" else "step 5: ") >= 1
    assert '<b>"' not in content
    assert suffix != ".html" or content.count('class="explorer"') == 3


def test_a_subtree_is_of_the_sum_if_there_is_one(tmp_path):
    fprev.draw(softmax((3, 43)), subtree=(0, 8)).save(tmp_path / "part.dot")
    assert "subtree #" in (tmp_path / "part.dot").read_text()
    with pytest.raises(fprev.FprevError, match="has no sum"):
        fprev.draw(elementwise((20,), exponential(6)), subtree=3)


def test_a_diff_marks_the_steps_or_the_trees_that_differ(tmp_path):
    def drawn(other):
        found = fprev.diff(softmax((3, 43)), other)
        fprev.draw(found).save(tmp_path / "diff.html")
        fprev.draw(found).save(tmp_path / "diff.dot")
        return [line for line in (tmp_path / "diff.dot").read_text().splitlines() if "penwidth=3" in line]

    assert ["2. the exponentials" in line for line in drawn(softmax((3, 43), degree=7))] == [True, True, False]
    assert not any("octagon" in line for line in drawn(softmax((3, 43), lanes=4)))
