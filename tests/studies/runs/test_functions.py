"""The causes in a function's calls are proved by formulas that give the real outputs."""

import numpy as np
import pytest
import torch
from fprev_backends.torch_tracing import operators
from fprev_backends.torch_tracing.tracer import TorchTracer
from torch.nn import functional

import fprev
from fprev.model.runs.trace import Kind
from fprev.probe.functions.elementwise import tabulating
from fprev.studies.runs.kernels import tiles
from fprev.targets.tracing import Dependence
from tests.support.models import randn


def is_odd():
    """The planted operators obey this switch, so that two runs can make one call in two ways."""
    return not torch.backends.mkldnn.enabled


def both_ways(function, *arguments):
    return [fprev.Run(lambda: function(*arguments), settings={"onednn": it}) for it in (True, False)]


def total(x):
    """Adds the last axis from its start; or in the odd way, in two lanes."""
    if is_odd():
        return (np.cumsum(x[..., ::2], -1)[..., -1:] + 0) + np.cumsum(x[..., 1::2], -1)[..., -1:]
    return np.cumsum(x, -1)[..., -1:] + 0


@torch.library.custom_op("planted::softmax", mutates_args=())
def softmax(x: torch.Tensor) -> torch.Tensor:
    with np.errstate(all="ignore"):
        weights = np.exp(x.numpy() - x.numpy().max(-1, keepdims=True))
        return torch.from_numpy(weights / total(weights))


@torch.library.custom_op("planted::norm", mutates_args=())
def norm(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """An RMS norm in float32 or more, with the reciprocal root as its second result."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32)).numpy()
    with np.errstate(all="ignore"):
        root = 1 / np.sqrt(total(wide * wide) / wide.shape[-1] + 2.0**-17)
        return torch.from_numpy(wide * root).to(x.dtype), torch.from_numpy(root)


@torch.library.custom_op("planted::attention", mutates_args=())
def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Only its log-sum-exp has an odd way, with a logarithm that is rounded from float64."""
    with np.errstate(all="ignore"):
        scores = np.cumsum(q.numpy()[:, None] * k.numpy(), -1)[..., -1] + 0
        greatest = scores.max(-1, keepdims=True)
        weights = np.exp(scores - greatest)
        totals = np.cumsum(weights, -1)[..., -1:]
        output = (np.cumsum(weights[..., None] * v.numpy(), 1)[:, -1] + 0) / totals
        logarithm = np.log(totals.astype(float)).astype(totals.dtype) if is_odd() else np.log(totals)
        return torch.from_numpy(output), torch.from_numpy((greatest + logarithm)[:, 0])


@torch.library.custom_op("planted::quotient", mutates_args=())
def quotient(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Whole vectors of 16 are multiplied by a reciprocal, and what is left is divided."""
    in_body = (torch.arange(x.numel()) < x.numel() // 16 * 16).reshape(x.shape)
    return torch.where(in_body, x * (1 / y), x / y)


@torch.library.custom_op("planted::strange", mutates_args=())
def strange(x: torch.Tensor) -> torch.Tensor:
    """A tanh that is no known algorithm."""
    return torch.tanh(x.double() * (1 + 2.0 ** (-26 if is_odd() else -25))).to(x.dtype)


@pytest.fixture(autouse=True)
def with_their_kinds(monkeypatch):
    kinds = {"softmax": Kind.INNER, "norm": Kind.NORM, "attention": Kind.NORM}
    for name, kind in (kinds | dict.fromkeys(("quotient", "strange"), Kind.ELEMENTWISE)).items():
        monkeypatch.setitem(operators.KIND_OF, f"planted.{name}", kind)

    def dependence(call, result):
        if call.op.removeprefix("planted.") not in kinds:
            return operators.dependence(call, result)
        return Dependence("function", tuple(each.name for each in call.inputs), {0: {call.inputs[0].name: 0}})

    monkeypatch.setattr(TorchTracer, "dependence", staticmethod(dependence))


def only_source(a, b):
    report = fprev.explain(a, b)
    (source,) = report.sources
    assert source.note.split("; ")[0] in str(report)
    return source


def test_a_softmax_is_revealed_on_some_rows_and_replayed_on_all(monkeypatch):
    monkeypatch.setattr(tiles, "_OUTPUTS_OF_A_FUNCTION", 200)
    source = only_source(*both_ways(softmax, randn(50, 12)))
    assert (source.causes, source.proof) == (("order",), "replay") and "were checked" not in source.note
    assert source.diff.a.spec.exact and source.diff.a.domain.result_shape == (16, 12)


def test_equal_calls_are_revealed_once(caplog):
    x = randn(40, 12)
    with caplog.at_level("INFO", "fprev.studies.runs.kernels.revealer"):
        report = fprev.explain(*both_ways(lambda: softmax(softmax(x) * 9)))
    assert [each.proof for each in report.sources] == ["replay"] * 2 and len(caplog.records) == 2


def test_a_vector_body_against_a_scalar_tail_is_said_in_those_words():
    x, y = randn(47), randn(47, seed=1)
    source = only_source(lambda: quotient(x[:31], y[:31]), lambda: quotient(x, y)[:31])
    assert source.proof == "replay"
    assert "A computes some elements in its scalar tail, and B computes them in its vector body" in source.note


def test_no_table_is_read(monkeypatch):
    monkeypatch.setattr(tabulating.TableReader, "__init__", lambda *_: pytest.fail("a table was begun"))
    source = only_source(*both_ways(strange, randn(500)))
    assert (source.causes, source.proof) == (("function",), "run")


def test_a_norm_whose_narrow_outputs_agree_is_judged_by_its_root():
    source = only_source(*both_ways(norm, (randn(32, 12) ** 3).bfloat16()))
    assert (source.causes, source.proof) == (("order",), "replay")
    assert source.diff.a.label.endswith("result 1") and not source.diff.a.spec.exact


def test_a_log_sum_exp_is_judged_by_its_logarithm():
    q, k, v = randn(400, 8) / 2, randn(6, 8, seed=1) / 2, randn(6, 8, seed=2)
    report = fprev.explain(*both_ways(attention, q, k, v))
    # NumPy's logarithm is its own only on some processors.
    assert all((each.causes, each.proof) == (("function",), "replay") for each in report.sources)
    assert all("the logarithm of the total" in each.note for each in report.sources)


def test_a_recording_keeps_formulas(tmp_path):
    a, b = both_ways(softmax, randn(40, 12))
    fprev.record(a).save(tmp_path / "a.fprev")
    stored = fprev.load(tmp_path / "a.fprev")
    (profile,) = stored.profiles.values()
    spec = stored.specs[profile.formula]
    fresh = randn(40, 12, seed=5)
    assert spec.exact and np.array_equal(spec.replay(fresh.numpy()), softmax(fresh).numpy())
    for other in (b, fprev.record(b)):
        source = only_source(stored, other)
        assert (source.causes, source.proof) == (("order",), "replay")


def test_a_recording_keeps_no_formula_with_a_number_of_the_run():
    x = randn(5)
    assert not fprev.record(lambda: x / 0.1234).specs


def test_real_attention_has_a_cause_if_padding_changes_it():
    q, k, v = (randn(1, 2, 20, 16, seed=seed) for seed in range(3))
    mask = (torch.arange(20) < 7).expand(1, 1, 20, 20)
    report = fprev.explain(
        lambda: functional.scaled_dot_product_attention(q[:, :, :7], k[:, :, :7], v[:, :, :7]),
        lambda: functional.scaled_dot_product_attention(q, k, v, mask)[:, :, :7],
    )
    assert report.complete and report.only_rounding
    assert not any("unknown" in each.causes for each in report.sources)


def test_a_sum_of_transposed_numbers_has_a_cause():
    x = randn(6, 200)
    report = fprev.explain(lambda: x.sum(1), lambda: x.T.contiguous().sum(0))
    assert all((each.causes, each.proof) == (("order",), "replay") for each in report.sources)


@torch.library.custom_op("planted::softmax_gradient", mutates_args=())
def softmax_gradient(grad_output: torch.Tensor, output: torch.Tensor, dim: int) -> torch.Tensor:
    with np.errstate(all="ignore"):
        return output * (grad_output - torch.from_numpy(total((grad_output * output).numpy())))


def test_the_sum_inside_a_gradient_names_its_cause(monkeypatch):
    monkeypatch.setitem(operators._GRADIENTS, "planted.softmax_gradient", [("grad_output", "output")])
    monkeypatch.setitem(operators._ONES, "planted.softmax_gradient", ("output",))
    source = only_source(*both_ways(softmax_gradient, randn(5, 12), randn(5, 12, seed=1).softmax(1), 1))
    assert (source.causes, source.proof, source.note) == (("order",), "specs", "in the sum inside: order")


def test_each_result_of_a_real_gradient_has_a_sum_inside():
    """A recording has the first result that is asked for."""
    grad, x, weight, statistic = randn(2, 3, 9), randn(2, 3, 9, seed=1), randn(9), randn(2, 3, 1)

    def run():
        masks = [[True, True, True], [False, True, True], [False, False, True]]
        backward = torch.ops.aten.native_layer_norm_backward
        return [backward(grad, x, [9], statistic, statistic, weight, weight, each) for each in masks]

    recording = fprev.record(run)
    assert [recording.specs[each.trees["sum inside"]].tree.n for each in recording.profiles.values()] == [8, 6, 6]


def test_a_grouped_product_replays():
    x, w, ends = randn(5, 16), randn(2, 16, 512, seed=1), torch.tensor([2, 5], dtype=torch.int32)
    recording = fprev.record(lambda: torch._grouped_mm(x, w, ends))
    (profile,) = recording.profiles.values()
    replayed = recording.specs[profile.spec].replay((x * 3).numpy(), w.numpy())
    assert np.array_equal(replayed, torch._grouped_mm(x * 3, w, ends).numpy())
