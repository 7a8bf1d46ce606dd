"""A report on two runs leads with its conclusion, in words that need no manual."""

from pathlib import Path

import pytest
import torch
from torch import nn

import fprev
from fprev.analysis.compare.differences import Difference
from fprev.render.run_lead import meaning
from fprev.studies.runs.report import RunCause
from tests.support.models import WIDTH, Stack, by_batch, randn, steady

X = randn(4, WIDTH)


def lead(report):
    return str(report).partition("\n\n")[0].splitlines()


def test_rounding_its_start_and_what_to_do():
    model = Stack(steady, by_batch, steady, by_batch)
    verdict, start, advice = lead(fprev.explain(lambda: model(X[:1]), lambda: model(X)[:1]))
    assert verdict.startswith("different, but only rounding")
    assert start.startswith("it starts in layers.1 (planted.by_batch), where the runs add") and "1 more" in start
    assert "tolerance" in advice and "--try-fixes" in advice


def test_a_fix_that_works_is_in_the_lead():
    model = Stack(by_batch)
    report = fprev.explain(lambda: model(X[:1]), lambda: model(X)[:1], try_fixes=True)
    assert report.fixes[0].same and lead(report)[2].endswith(report.fixes[0].fix)


def test_a_fault_gets_its_own_advice():
    dropout = nn.Dropout()

    def seeded(seed):
        torch.manual_seed(seed)
        return dropout(X)

    verdict, _, advice = lead(fprev.explain(lambda: seeded(1), lambda: seeded(2)))
    assert "NOT ROUNDING" in verdict and "model.eval()" in advice


def test_runs_that_agree_take_one_line():
    assert lead(fprev.explain(X.exp, X.exp)) == ["same: the outputs agree in bits, and so does every call"]


def test_an_input_is_not_called_self_or_mat2():
    other = X.T * 2
    report = fprev.explain(lambda: X @ X.T, lambda: X @ other)
    assert "mat2" not in str(report) and "second input" in str(report)


@pytest.mark.parametrize("cause", [*Difference, *RunCause])
def test_every_cause_has_a_meaning(cause):
    assert len(meaning(str(cause)).split()) > 3


def test_an_argmax_is_reported_only_for_what_may_be_scores():
    def argmaxes(function):
        report = fprev.explain(lambda: function(1), lambda: function(2), causes=False)
        return {each.name: each.argmax is not None for each in report.outputs}

    layer = nn.Linear(WIDTH, 3)

    def stepped(rate):
        layer(X).sum().backward()
        torch.optim.SGD(layer.parameters(), rate).step()
        return layer.weight

    def gradient(scale):
        (layer(X).sum() * scale).backward()
        return layer.weight.grad

    assert argmaxes(lambda it: {"logits": X * it, "weight": X * it}) == {"logits": True, "weight": False}
    assert argmaxes(lambda it: X * it) == {"": True}
    assert argmaxes(stepped) == argmaxes(gradient) == {"": False}


def test_two_recordings_say_which_variable_parts_them(cli):
    Path("runs.py").write_text("import torch\ndef run():\n    return torch.ones(3) + 1\n")
    assert cli("record runs.py:run --no-causes -o a.fprev").status in (0, 3)
    assert cli("record runs.py:run --no-causes -o b.fprev --env ATEN_CPU_CAPABILITY=default").status in (0, 3)
    assert "ATEN_CPU_CAPABILITY is unset in A, and default in B" in cli("explain a.fprev b.fprev").out


@pytest.mark.parametrize(
    "a, b",
    [
        (lambda: X / 3, lambda: X * (1 / 3)),
        (lambda: X.exp(), lambda: X.bfloat16().exp().float()),
        (lambda: X.sum(1), lambda: X[:, :7].sum(1) + X[:, 7:].sum(1)),
    ],
)
def test_portable_mode_is_not_advised_where_the_runs_ask_for_other_arithmetic(a, b):
    assert "portable" not in str(fprev.explain(a, b))


def test_a_call_that_only_rounds_is_not_blamed_for_a_fault_that_was_not_found():
    model = Stack(by_batch)
    a, b = (fprev.record(it) for it in (lambda: model(X[:1]).tanh(), lambda: model(X).sigmoid()[:1]))
    verdict, *others = lead(fprev.explain(a, b))
    assert "only rounding" not in verdict and "look for a bug there" not in " ".join(others)


def test_recordings_of_other_shapes_are_not_taken_for_a_bug():
    a, b = (fprev.record(it, specs=False) for it in (lambda: X.exp()[:1], X.exp))
    assert fprev.explain(a, b, shared_outputs=True).only_rounding is not False


def test_a_weight_that_differs_is_named_in_the_lead():
    a, b = (nn.Sequential(nn.Linear(WIDTH, 3, bias=False)) for _ in range(2))
    assert "0.weight differs" in lead(fprev.explain(lambda: a(X), lambda: b(X)))[1]


def test_calls_with_no_counterpart_are_not_said_to_agree():
    assert "every call" not in lead(fprev.explain(lambda: X * 2, lambda: X + X))[0]
