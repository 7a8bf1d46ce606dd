"""Fixes that are tried can be applied, and the lines to paste do what they say."""

import json
from pathlib import Path

import pytest
import torch

import fprev
from fprev.studies.runs.fixes.applying import with_a_hook
from fprev.studies.runs.fixes.padding import CallPadding, PaddingHook
from fprev.studies.runs.fixes.trials import FixTrials
from tests.support.models import by_batch, randn

X, W = randn(8, 64), randn(64, 64)
RUNS = """
import torch
from tests.support.models import by_batch, randn

X, W = randn(8, 64), randn(64, 64)

def alone():
    return by_batch(X[:1], W)

def batched():
    return by_batch(X, W)[:1]
"""


def alone():
    return by_batch(X[:1], W)


def batched():
    return by_batch(X, W)[:1]


@pytest.fixture(scope="module")
def fixes():
    return fprev.explain(alone, batched, try_fixes=True, causes=False).fixes


def named(fixes, start):
    return next(each for each in fixes if each.fix.startswith(start))


def test_each_fix_does_under_applied_what_it_did_in_its_trial(fixes):
    tried = [each for each in fixes if each.sources is not None]
    assert fixes[0].same and {each.same for each in tried} == {True, False}
    for fix in tried:
        with fix.applied():
            assert torch.equal(alone(), batched()) == fix.same, fix.fix
    assert not torch.equal(alone(), batched())


def test_padding_serves_any_smaller_batch():
    padding = CallPadding("planted.by_batch", {"x": (1, 64), "w": (64, 64)}, {"x": 0}, axis=0, size=8)
    with with_a_hook("torch", PaddingHook([padding])):
        assert all(torch.equal(by_batch(X[:size], W), by_batch(X, W)[:size]) for size in range(1, 9))


def test_a_setting_is_put_back(fixes):
    with named(fixes, "--set onednn").applied():
        assert not torch.backends.mkldnn.enabled
    assert torch.backends.mkldnn.enabled


def test_a_variable_says_what_to_set(fixes):
    with pytest.raises(fprev.FprevError, match="export MKL_CBWR=COMPATIBLE"):
        named(fixes, "MKL_CBWR=COMPATIBLE").applied()


def test_portable_mode_comes_first_where_it_mends():
    terms = torch.tensor([2.0**40, 1.0, -(2.0**40)])
    report = fprev.explain(lambda: terms.sum(), lambda: terms[[0, 2, 1]].sum(), try_fixes=True, causes=False)
    assert str(report).endswith("to make them agree, paste:\n  with fprev.portable():\n      ...  # run the model here")
    with report.fixes[0].applied():
        assert terms.sum() == 1


def test_widening_takes_only_the_named_operators_and_keeps_dtypes_and_gradients():
    terms = torch.tensor([2.0**40, 1.0, -(2.0**40)], requires_grad=True)
    with fprev.widened("aten.sum", "aten.add_"):
        total = terms.sum()
        total.backward()
        assert total.dtype is torch.float32 and total == 1 and terms.grad.tolist() == [1, 1, 1]
        assert torch.full((1,), -1.0).add_(torch.ones(1), alpha=1 + 2.0**-30) == 2.0**-30
        assert torch.full((1,), -1.0).add(torch.ones(1), alpha=1 + 2.0**-30) == 0


@pytest.mark.parametrize(
    "operators, message",
    [((), "name the operators"), (["addmm"], "'addmm' is no operator"), (["aten.linear"], "out of other operators")],
)
def test_widening_refuses_a_name_that_would_do_nothing(operators, message):
    with pytest.raises(fprev.FprevError, match=message), fprev.widened(*operators):
        pass


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_for_a_bug_only_the_fast_paths_switch_is_tried():
    model = torch.nn.Transformer(32, 4, 1, 1, 48, dropout=0.0, batch_first=True).eval()
    source, target, padding = torch.randn(1, 5, 32), torch.randn(1, 4, 32), torch.arange(5)[None] >= 3

    def run():
        return model(source, target, src_key_padding_mask=padding).detach()

    report = fprev.explain(run, torch.no_grad()(run), try_fixes=True, causes=False)
    assert [each.fix for each in report.fixes if each.sources is not None] == ["--set fastpath=false"]
    assert "fixes that only change rounding were not tried" in str(report)
    assert report.fixes[0].code == "torch.backends.mha.set_fastpath_enabled(False)"


def test_the_command_prints_its_findings_before_any_fix_is_tried(cli, monkeypatch, capsys):
    printed = []
    real = FixTrials._switches

    def without_variables(self):
        printed.append(capsys.readouterr().out)
        return (each for each in real(self) if not each.variables)

    monkeypatch.setattr(FixTrials, "_switches", without_variables)
    Path("runs.py").write_text(RUNS)
    rest = cli("explain runs.py:alone runs.py:batched --try-fixes --no-causes").out
    assert "fixes below" in printed[0] and rest.startswith("\nfixes, each run on both sides")
    answer = json.loads(cli("explain runs.py:alone runs.py:batched --try-fixes --no-causes --json").out)
    assert answer["fixes"][0]["same"] and answer["fixes"][0]["code"].splitlines()[-1] in rest
