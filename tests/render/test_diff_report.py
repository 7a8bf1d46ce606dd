"""What a diff says first, what it says of each cause, and how large it finds the difference. All are planted."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fprev
from fprev.analysis.compare import outcome
from fprev.analysis.compare.diff import diff_sides
from fprev.analysis.compare.differences import Difference
from fprev.analysis.compare.size import ulps_apart
from fprev.model.numerics.formats import FLOAT32, FLOAT64, TF32
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.reductions import Op
from fprev.model.summation.arithmetic import Arithmetic, Carry, Finish, Scaling, Step
from fprev.model.summation.evidence import Status
from fprev.model.summation.outputs import OutputMap
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree
from fprev.render import diff_report
from fprev.render.cause_sentences import cause_clauses
from fprev.render.diff_report import diff_json, diff_text, sized_diff_json
from fprev.studies.live import live_side
from fprev.targets.options import Options
from fprev.targets.request import resolve
from tests.support import specs, trees

SINGLE, DOUBLE = Rounding(FLOAT32), Rounding(FLOAT64)
ROUNDED, TO_SINGLE = Step((SINGLE,)), Finish((SINGLE,))


def chain(shape=(40,), backwards=False, product=ROUNDED, addition=ROUNDED, finish=TO_SINGLE):
    op = {1: Op.DOT, 2: Op.MATVEC, 3: Op.MATMUL}[len(shape)]
    domain = Domain(op, shape, (FLOAT32,) * 2, (Layout(),) * 2, FLOAT32)
    tree = Tree(trees.chain(domain.length, reverse=backwards))
    is_node = (np.arange(tree.root + 1) >= tree.n).astype(np.int32)
    return specs.make_spec(domain, tree, Arithmetic.canonical([product, addition], is_node, finish))


def with_other_outputs(spec, other, where):
    classes = np.zeros(spec.domain.grid, np.int32)
    classes[where] = 1
    return replace(spec, classes=spec.classes + other.classes, outputs=OutputMap.from_grid(classes))


def order_only(spec):
    evidence = replace(spec.evidence, status=Status.ORDER_ONLY, reason="planted")
    return replace(spec, classes=(OutputClass(spec.tree, None),), evidence=evidence)


def lines_of(a, b):
    return diff_text(fprev.diff(a, b)).splitlines()


# Sentences


def test_the_difference_comes_first_and_precision_is_detailed_beside_the_order():
    found = fprev.diff(chain(), chain(backwards=True, addition=Step((DOUBLE,))))
    precision = "sums are rounded to float32 in A, but rounded to float64 in B"
    assert diff_text(found).splitlines()[:3] == [
        "A adds left to right, B adds right to left.",
        "different: order, precision",
        f"  precision: {precision}",
    ]
    document = diff_json(found)
    assert document["summary"] == "A adds left to right, B adds right to left."
    assert document["details"][1:] == [{"cause": "precision", "text": precision}]


@pytest.mark.parametrize(
    "change, sentence",
    [
        ({"product": Step()}, "Products are rounded first in A, but fused into an addition in B."),
        (
            {"product": Step((SINGLE,), (Rounding(TF32),) * 2)},
            "Inputs are taken as given in A, but rounded to tf32 in B.",
        ),
        (
            {"addition": Step((Rounding(FLOAT32, Mode.TOWARD_ZERO),))},
            "Sums are rounded to nearest in A, but rounded toward zero in B.",
        ),
        (
            {"addition": Step((Rounding(FLOAT32, flush=Flush.BEFORE_ROUNDING),))},
            "Sums are kept if subnormal in A, but flushed if subnormal in B.",
        ),
        ({"addition": Step((SINGLE,), carry=Carry.PASSED)}, "Sums are plain in A, but compensated in B."),
        ({"finish": Finish((SINGLE,), Scaling.DIVIDE, 40.0)}, "The result is not scaled in A, but divided by 40 in B."),
        ({"finish": Finish((SINGLE,), plus_zero=True)}, "A gives -0 where B gives +0."),
    ],
)
def test_each_cause_says_what_each_side_does(change, sentence):
    assert lines_of(chain((8,)), chain((8,), **change))[0] == sentence


def test_a_step_that_only_some_additions_take_is_counted():
    spec = chain()
    wider = specs.make_spec(spec.domain, spec.tree, spec.arithmetic.with_step(slice(50, 53), Step((DOUBLE,))))
    assert lines_of(spec, wider)[0] == (
        "Of the sums, A has 39 rounded to float32, but B has 36 rounded to float32 and 3 rounded to float64."
    )


def test_a_scale_that_has_moved_is_named_on_both_sides():
    early, late = (fprev.reveal(text, n=3) for text in ("(x / 3).cumsum()[-1]", "x.cumsum()[-1] / 3"))
    assert lines_of(early, late)[0].count("divided by 3") == 2


@pytest.mark.parametrize(
    "other, lead",
    [
        ("x[:-1].sum()", "B cannot be explained: term 8 is dropped"),
        ("np.nansum(x)", "On an input with special values, A gives nan and B gives 0.0"),
        ("numpy.sum --b-dtype float64", "A is float32, and B is float64"),
    ],
)
def test_the_first_line_names_what_is_known(cli, other, lead):
    assert cli(f"diff numpy.sum {other} -n 9").out.startswith(lead)


def test_two_fused_units_are_told_apart_by_what_differs():
    a, b = (fprev.reveal("sim.dot", n=16, dtype="float16", device=gpu) for gpu in ("h100", "a100"))
    (text,) = (each["text"] for each in diff_json(fprev.diff(a, b))["details"] if each["cause"] == "fused unit")
    assert text.index("25 bits") < text.index("B's") < text.index("24 bits") and "normalised" not in text


def test_causes_in_different_outputs_each_name_their_own():
    plain = chain((3, 12))
    a = with_other_outputs(plain, chain((3, 12), backwards=True), 1)
    b = with_other_outputs(plain, chain((3, 12), addition=Step((DOUBLE,))), 2)
    lead, _, precision = lines_of(a, b)[:3]
    assert lead == "In output (1,), A adds right to left, B adds left to right."
    assert precision == "  precision: in output (2,), sums are rounded to float32 in A, but rounded to float64 in B"


def test_every_cause_has_a_sentence_even_where_no_spec_says_more():
    found = fprev.diff(chain((3,)), chain((3,)))
    assert len({cause_clauses(found, cause)[0] for cause in Difference}) == len(Difference)


def test_other_terms_are_said_once_and_have_no_size():
    found = fprev.diff(chain((8,)), chain((9,)))
    text = diff_text(found)
    assert text.startswith("They do not add the same terms: a dot of n=8 against a dot of n=9.\ndifferent: shape\n")
    assert text.count("same terms") == 1 and "size" not in text and found.same_where_shared is False


# Batches


def test_a_batch_that_changes_nothing_is_said_first_and_can_be_a_success(cli):
    chain((2, 9)).save("two.json")
    chain((5, 9)).save("five.json")
    done = cli("diff two.json five.json")
    assert done.out.startswith("Only the batch differs: they give the same bits in the 2 outputs that both have.\n")
    assert done.status == 1 and "different" not in done.out
    document = json.loads(cli("diff two.json five.json --json").out)
    assert (document["verdict"], document["same"], document["causes"]) == ("different", False, ["shape"])
    assert document["same_where_shared"] is True and document["size"] is None
    assert cli("diff two.json five.json --shared-outputs").status == 0
    assert cli("diff two.json two.json --shared-outputs").status == 0


def test_only_proven_agreement_of_the_shared_outputs_is_a_success(cli):
    five, backwards = chain((5, 9)), chain((5, 9), backwards=True)
    chain((2, 9)).save("two.json")
    statuses = {
        0: with_other_outputs(five, backwards, 2),
        1: with_other_outputs(five, backwards, 1),
        3: order_only(five),
    }
    for status, spec in statuses.items():
        spec.save("other.json")
        done = cli("diff two.json other.json --shared-outputs")
        assert done.status == status and ("same bits" in done.out) == (status == 0)


def test_with_wirings_found_from_outside_a_batch_agrees_but_a_padding_is_not_proven_to():
    def windows(*shape):
        return fprev.reveal(lambda x: (x[:, :-2] + x[:, 1:-1]) + x[:, 2:], inputs=[shape])

    def squares(n):
        return fprev.reveal(lambda x: np.cumsum(x * x)[-1], inputs=[(n,)])

    assert lines_of(windows(1, 6), windows(3, 6))[0].startswith("Only the batch differs")
    assert fprev.diff(squares(6), squares(8)).same_where_shared is False


# Sizes


def test_the_size_is_that_of_numpys_own_sums():
    size = fprev.diff(chain((200,)), chain((200,), backwards=True)).size
    x, y = np.random.default_rng(1).standard_normal((2, 4096, 200), np.float32)
    forth, back = ((x * y)[:, ::step].cumsum(1)[:, -1] for step in (1, -1))
    typical = np.sqrt(np.mean(forth**2))
    ulps = (np.abs(forth - back) / np.spacing(np.maximum(np.abs(forth), typical)))[forth != back]
    assert size.share == pytest.approx(np.mean(forth != back), abs=0.03)
    assert size.median_ulps == pytest.approx(np.median(ulps), rel=0.34)
    assert np.quantile(ulps, 0.99) < size.most_ulps < 3 * ulps.max()


def test_a_result_that_cancels_is_measured_at_the_typical_size():
    ours, theirs = np.array([1.5, -1.5, 0.0, 24.0]), np.array([1.5, -1.5, 2.0**-20, 24.0 + 2.0**-19])
    assert ulps_apart(ours, theirs, FLOAT32).tolist() == [0, 0, 1, 1]  # the root mean square is 12


def test_a_difference_that_ordinary_data_never_shows():
    flushing = Step((Rounding(FLOAT32, flush=Flush.BEFORE_ROUNDING),))
    found = fprev.diff(chain((8,)), chain((8,), addition=flushing))
    assert "size: on normal random values, none of 4,096 results changed" in diff_text(found)
    assert sized_diff_json(found)["size"] == {
        "share": 0,
        "changed": 0,
        "compared": 4096,
        "median_ulps": None,
        "most_ulps": None,
        "format": "float32",
        "not_finite": 0,
    }


def test_one_output_in_a_large_product_has_its_share():
    shape = (300, 100, 300)
    plain = chain(shape)
    found = fprev.diff(plain, with_other_outputs(plain, chain(shape, backwards=True), (7, 9)))
    assert 0.7 < found.size.share * 300 * 300 < 1 and found.size.compared == 4096
    assert "0.00" in diff_report.size_text(found.size)


def test_an_overflow_is_counted_apart_from_the_ulps():
    found = fprev.diff(chain((4,)), chain((4,), finish=Finish((SINGLE,), Scaling.MULTIPLY, 2.0**127)))
    assert 0 < found.size.not_finite < found.size.changed and "some with an infinity or NaN" in diff_text(found)
    json.dumps(sized_diff_json(found), allow_nan=False)


def test_a_live_target_with_no_spec_is_measured_by_calls():
    def side(function):
        return live_side(resolve(function, Options(shape=(64, 30), op="ij->i")))

    found = diff_sides(side(lambda x: x.cumsum(1)[:, -1]), side(lambda x: np.sort(x).cumsum(1)[:, -1]))
    assert found.b.spec is None and found.size.compared == 4096
    assert 0.7 < found.size.share < 1 and found.size.most_ulps < 30


def test_windows_are_measured_on_whole_inputs():
    a = fprev.reveal(lambda x: (x[:-2] + x[1:-1]) + x[2:], inputs=[(40,)])
    b = fprev.reveal(lambda x: x[:-2] + (x[1:-1] + x[2:]), inputs=[(40,)])
    x, y, z = np.random.default_rng(1).standard_normal((3, 10_000), np.float32)
    assert fprev.diff(a, b).size.share == pytest.approx(np.mean((x + y) + z != x + (y + z)), abs=0.04)


def test_a_file_that_does_not_replay_has_no_size():
    found = fprev.diff(chain(), order_only(chain(backwards=True)))
    assert found.causes == ("order",) and found.size is None
    assert "size: not measured, since B's spec does not replay" in diff_text(found)


def test_nothing_is_measured_until_a_report_asks_and_then_once(monkeypatch):
    measured = []
    monkeypatch.setattr(outcome, "measure", lambda *sides: measured.append(sides))
    found = fprev.diff(chain(), chain(backwards=True))
    diff_json(found)  # as in the report of a whole model
    assert not measured
    diff_text(found), sized_diff_json(found)
    assert len(measured) == 1


# Surveys


def test_a_surveys_diff_puts_differences_first_with_their_sizes(cli):
    for folder, backwards in (("a", False), ("b", True)):
        Path(folder).mkdir()
        cases = {"equal": None, "failed": "it crashed", "unequal": None}
        index = {"format": "fprev-survey", "version": 1, "command": "", "environment": {}, "cases": cases}
        Path(folder, "survey.json").write_text(json.dumps(index))
        chain().save(f"{folder}/equal.json")
        chain(backwards=backwards).save(f"{folder}/unequal.json")
    counts, *rows, _ = cli("diff a b").out.splitlines()
    assert counts == "1 same, 1 different, 1 unknown"
    assert [row.split()[0] for row in rows] == ["unequal", "failed", "equal"]
    cases = json.loads(cli("diff a b --json").out)["cases"]
    assert f"order: {cases['unequal']['size']['share']:.0%} of outputs change, typically by" in rows[0]
    assert cases["equal"]["size"] is None
    assert cli("diff a b --shared-outputs").status == 2
