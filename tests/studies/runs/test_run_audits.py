"""A party claims to have run a model, and hands over its recording. Each fault is planted in the claimed run."""

from dataclasses import replace

import pytest
import torch
from msgspec import structs
from torch import nn

import fprev
from fprev.model.runs.trace import digest_of
from tests.support.models import WIDTH, Stack, by_onednn, in_turn, randn, steady

X = randn(3, WIDTH)
#: The party's own operator may scale its outputs, and its spec then does too.
cheat = {"factor": 1.0}


@torch.library.custom_op("planted::scalable", mutates_args=())
def scalable(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return in_turn(x, w, range(len(w))) * cheat["factor"]


def new_model():
    return Stack(steady, by_onednn, scalable, by_onednn).requires_grad_(False)


MODEL = new_model()


def honest():
    return MODEL(X)


def claimed(function):
    recording = fprev.record(fprev.Run(function, settings={"onednn": False}))
    assert recording.sufficient, recording.uncovered
    return recording


def test_an_honest_run_on_another_machine_passes():
    recording = claimed(honest)
    assert not fprev.explain(recording, honest, causes=False).same
    found = fprev.audit(recording, honest)
    assert found and found.calls == len(recording.trace.calls) and "reproduced" in str(found)


def test_a_weight_that_is_one_ulp_off():
    changed = new_model()
    changed.layers[2].weight.view(torch.int32)[4, 5] ^= 1
    found = fprev.audit(claimed(lambda: changed(X)), honest)
    assert not found and found.module == "layers.2" and "weight layers.2.weight" in found.reason


@pytest.mark.parametrize("skipped", [0, 1, 3])
def test_a_skipped_layer(skipped):
    changed = new_model()
    del changed.layers[skipped]
    recording = claimed(lambda: changed(X))
    for trusted in (None, claimed(honest)):
        found = fprev.audit(recording, honest, specs=trusted)
        assert not found and found.module in (f"layers.{skipped}", "")


@pytest.mark.parametrize("layer", [0, 3])
def test_one_flipped_bit_in_an_activation(layer):
    changed = new_model()

    def flip(module, inputs, output):
        output.numpy().view("i4")[1, 2] ^= 1

    changed.layers[layer].register_forward_hook(flip)
    recording = fprev.record(fprev.Run(lambda: changed(X), settings={"onednn": False}))
    found = fprev.audit(recording, honest, specs=claimed(honest))
    assert not found and found.call.startswith("aten.add") and "its input" in found.reason
    assert found.index == [each.index for each in recording.trace.calls if each.op == "aten.add"][layer]


def test_another_input_or_result():
    recording = claimed(honest)
    other = randn(3, WIDTH, seed=2)
    assert "its input" in fprev.audit(recording, lambda: MODEL(other)).reason
    assert not fprev.audit(recording, lambda: honest()[:2])


@pytest.mark.parametrize("factor", [1 + 2**-12, 0.5])
def test_a_spec_that_is_not_its_operator(monkeypatch, factor):
    with monkeypatch.context() as patch:
        patch.setitem(cheat, "factor", factor)
        recording = claimed(honest)
    found = fprev.audit(recording, honest)
    assert not found and found.module == "layers.2" and "spec is off" in found.reason
    found = fprev.audit(recording, honest, specs=claimed(honest))
    assert not found and found.module == "layers.2" and "its result is not" in found.reason


def test_a_mask_hides_no_forged_spec():
    mask = torch.tensor([0, -1e9] * (WIDTH // 2))
    recording, lie = fprev.record(lambda: X + mask), (mask - X).numpy()
    (kernel,), (call,) = recording.kernels.all, recording.trace.calls
    (result,) = fprev.record(lambda: X - mask).kernels.all[0].results
    swapped = structs.replace(result, method=structs.replace(result.method, operands=(1, 0)))
    kernels = replace(recording.kernels, all=[structs.replace(kernel, results=(swapped,))])
    call = replace(call, results=(replace(call.results[0], digest=digest_of(lie)),))
    forged = replace(recording, kernels=kernels, trace=replace(recording.trace, calls=(call,)))
    assert "spec is off" in fprev.audit(forged, lambda: X + mask).reason


def test_a_claim_of_coarser_products_is_bounded_and_stated():
    layer = nn.Linear(WIDTH, 5).requires_grad_(False)
    recording = fprev.record(lambda: layer(X))
    assert not fprev.audit(recording, lambda: layer(X)).allows_tf32
    calls = [replace(it, state={**it.state, "mkldnn.matmul.fp32_precision": '"bf16"'}) for it in recording.trace.calls]
    found = fprev.audit(replace(recording, trace=replace(recording.trace, calls=tuple(calls))), lambda: layer(X))
    assert found.allows_tf32 and "only to 10 bits" in str(found)


def test_a_recording_of_another_model():
    other = nn.Linear(WIDTH, 3).requires_grad_(False)
    found = fprev.audit(claimed(honest), lambda: other(X))
    assert not found and "aten.addmm" in str(found)
