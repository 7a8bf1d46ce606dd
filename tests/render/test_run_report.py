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
