"""What CUDA's operators return, on stand-ins that run on a CPU under their names. None of this is evidence of a GPU."""

import random
from dataclasses import replace

import pytest
import torch
from fprev_backends.torch_tracing import operators, tracer, values
from torch._subclasses import FakeTensorMode
from torch.nn import functional

import fprev
from tests.support.models import randn

aten = torch.ops.aten
Q, K, V = (randn(2, 2, 5, 8, seed=seed) for seed in range(3))
_unwritten = random.Random(0).random


def garbage(*shape, dtype=torch.int64):
    return (torch.ones(shape) * (_unwritten() * 250)).to(dtype)


def attended(query, key, value, is_causal, scale):
    """Rounded once, from float64, and so unlike any real kernel."""
    wide = (each.double() for each in (query, key, value))
    output, log_sums = aten._scaled_dot_product_flash_attention_for_cpu(*wide, 0.0, is_causal, scale=scale)
    return output.to(query.dtype), log_sums.float()


def flash(query, key, value, dropout_p=0.0, is_causal=False, return_debug_mask=False, *, scale=None):
    output, log_sums = attended(query, key, value, is_causal, scale)
    return output, log_sums, garbage(0), garbage(0), 5, 5, garbage(2), garbage(), torch.empty(0)


def cudnn(query, key, value, bias, wants_sums, dropout_p=0.0, is_causal=False, return_debug_mask=False, *, scale=None):
    output, log_sums = attended(query, key, value, is_causal, scale)
    log_sums = log_sums[..., None] if wants_sums else torch.empty(0)
    return output, log_sums, garbage(0), garbage(0), 5, 5, garbage(), garbage(), torch.empty(0)


def efficient(query, key, value, bias, wants_sums, dropout_p=0.0, is_causal=False, *, scale=None):
    output, log_sums = attended(query, key, value, is_causal, scale)
    padded = torch.cat([log_sums, garbage(*log_sums.shape[:2], 27, dtype=torch.float32)], -1)
    return output, padded if wants_sums else padded[..., :0].clone(), garbage(), garbage()


def batch_norm(x, weight, bias, mean, variance, training, momentum, epsilon):
    wide = (each.double() for each in (x, weight, bias, mean, variance))
    output = aten.native_batch_norm(*wide, False, momentum, epsilon)[0]
    return output.to(x.dtype), torch.empty(0), torch.empty(0), garbage(9, dtype=torch.uint8)


@pytest.fixture
def library():
    with torch.library._scoped_library("aten", "IMPL") as stand_ins:
        stand_ins.impl("_scaled_dot_product_flash_attention", flash, "CPU")
        stand_ins.impl("_scaled_dot_product_cudnn_attention", cudnn, "CPU")
        stand_ins.impl("_scaled_dot_product_efficient_attention", efficient, "CPU")
        stand_ins.impl("cudnn_batch_norm", batch_norm, "CPU")
        yield stand_ins


ATTENTIONS = {
    "flash": lambda *qkv: aten._scaled_dot_product_flash_attention(*qkv),
    "cudnn": lambda *qkv: aten._scaled_dot_product_cudnn_attention(*qkv, None, False),
    "cudnn with sums": lambda *qkv: aten._scaled_dot_product_cudnn_attention(*qkv, None, True),
    "efficient": lambda *qkv: aten._scaled_dot_product_efficient_attention(*qkv, None, False),
    "efficient with sums": lambda *qkv: aten._scaled_dot_product_efficient_attention(*qkv, None, True),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_repeats_and_pairs_with_the_cpus(library, name):
    def on_cuda(rows=2):
        return ATTENTIONS[name](Q[:rows], K[:rows], V[:rows])[0][:1] * 2

    report = fprev.explain(on_cuda, lambda: on_cuda(1), causes=False)
    assert (report.same, report.sources) == (True, ())
    report = fprev.explain(on_cuda, lambda: functional.scaled_dot_product_attention(Q, K, V)[:1] * 2)
    assert (report.only_rounding, report.complete, report.unpaired) == (True, True, (0, 0))
    (source,) = report.sources
    assert source.noun == "attention" and not {"nondeterministic", "operators"} & set(source.causes)


def test_batch_norm_pairs_with_the_cpus(library):
    given = Q, randn(2), randn(2, seed=2), randn(2, seed=3), randn(2, seed=4).abs()
    report = fprev.explain(
        lambda: aten.cudnn_batch_norm(*given, False, 0.1, 1e-5)[0],
        lambda: aten.native_batch_norm(*given, False, 0.1, 1e-5)[0],
    )
    assert (report.only_rounding, report.complete, report.unpaired) == (True, True, (0, 0))
    (source,) = report.sources
    # The stand-in works in float64, which shows wherever the real kernel has a formula too.
    assert source.noun == "batch norm" and ("precision" if source.proof == "replay" else "function") in source.causes


@torch.library.custom_op("planted::centred", mutates_args=())
def norm(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """For one row it is as CUDA's layer norm, whose statistics are float32 whatever the input."""
    is_cuda = len(x) == 1 and x.dtype != torch.float64
    mean = x.float().mean(-1, keepdim=True) if is_cuda else x.mean(-1, keepdim=True)
    return (x - mean).to(x.dtype), mean


def test_wider_statistics_are_no_other_precision():
    x = randn(3, 50).bfloat16() + 1
    report = fprev.explain(lambda: norm(x[:1])[0], lambda: norm(x)[0][:1], causes=False)
    assert [(each.op, *each.causes) for each in report.sources] == [("planted.centred",)]


def test_an_operator_is_taken_apart_only_on_a_device_that_has_no_kernel_for_it():
    """Such is _fused_rms_norm."""
    with torch.library._scoped_library("planted", "FRAGMENT") as own:
        own.define("fused(Tensor x) -> Tensor")
        own.impl("fused", torch.neg, "CompositeImplicitAutograd")
        own.impl("fused", torch.neg, "CUDA")
        operator = operators.Overload(torch.ops.planted.fused.default)
        with FakeTensorMode():
            tensors = [torch.empty(2, device=device) for device in ("cpu", "cuda")]
        assert [operator.is_composite([each]) for each in tensors] == [True, False]


def test_tf32_loosens_only_the_bounds_that_it_reaches():
    recording = fprev.record(
        lambda: functional.conv2d(Q, K[..., :3]) @ V[0, 0, :1].expand(6, 8), megabytes=1, specs=False
    )
    calls = [call for call in recording.trace.calls if call.kind == "sum"]

    def factor_bits(device):
        moved = (replace(call, results=(replace(call.results[0], device=device),)) for call in calls)
        return [operators.dependence(call, "0").factor_bits for call in moved]

    assert calls[0].state["cudnn.conv.fp32_precision"] == '"tf32"'
    assert (factor_bits("cpu"), factor_bits("cuda:0")) == ([None, None], [10, None])


def test_a_timing_waits_for_the_device(monkeypatch, capsys):
    monkeypatch.setattr(tracer.TorchTracer, "wait", lambda self: print("waits"))

    def run(dtype):
        print("runs")
        return (Q.to(dtype) * 0.1).float()

    fprev.explain(lambda: run(torch.float32), lambda: run(torch.float64), try_fixes=True, causes=False)
    assert "waits\nruns\nwaits\n" in capsys.readouterr().out


def test_the_device_is_that_of_the_calls_and_not_of_what_is_returned(monkeypatch):
    monkeypatch.setattr(values, "device_of", lambda tensor: "cuda:0" if tensor.ndim else "cpu")
    monkeypatch.setattr(tracer, "environment", lambda device: {"asked about": str(device)})
    assert fprev.record(lambda: (Q * 2).sum(), specs=False).baseline.environment["asked about"] == "cuda:0"


def test_tracing_under_inference_mode_keeps_a_linear_layers_kernel():
    layer, hidden = torch.nn.Linear(8, 6, bias=False), Q[0]

    def run():
        return layer(hidden[:, -1:])

    with torch.inference_mode(), torch.profiler.profile() as profile:
        run()
    real = [each.name for each in profile.events() if each.name.endswith("mm")]
    recording = fprev.record(torch.inference_mode()(run), specs=False)
    assert [call.op for call in recording.trace.calls if call.kind == "sum"] == [real[0].replace("::", ".")]
