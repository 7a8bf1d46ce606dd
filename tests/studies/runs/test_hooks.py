"""A hook's results take a call's place, and the real operator runs only if the hook asks for it."""

import numpy as np
import pytest
import torch
from fprev_backends.torch_tracing.steps import TorchStep
from fprev_backends.torch_tracing.tracer import TorchTracer
from torch.nn import functional

import fprev
from fprev.studies.runs.fixes.padding import CallPadding, PaddingHook
from fprev.targets.tracing import Widening
from tests.support.models import by_batch, randn

X = randn(3, 4)
SEVENS = np.full((3, 4), 7, np.float32)


@torch.library.custom_op("planted::loud", mutates_args=())
def loud(x: torch.Tensor) -> torch.Tensor:
    print("ran")
    return x * 2


@torch.library.custom_op("planted::loud_in_place", mutates_args=("x",))
def loud_in_place(x: torch.Tensor) -> None:
    print("ran")
    x.mul_(2)


def watched(function, *hooks, widening=None):
    return [each.read() for each in TorchTracer().watch(function, hooks, widening, is_first=True, opens=False).returned]


def giving(op, results):
    return lambda step: results if step.operator.op == op else None


@pytest.mark.parametrize("widening", [None, Widening()])
def test_the_real_operator_is_not_run_when_the_hook_gives_a_result(capsys, widening):
    (result,) = watched(lambda: loud(X) + 1, giving("planted.loud", {"0": SEVENS}), widening=widening)
    assert (result == 8).all() and not capsys.readouterr().out


def test_it_is_run_once_if_the_hook_gives_none_or_asks_for_it(capsys):
    def negating(step):
        return {"0": -step.run()[0].read()}

    assert np.array_equal(watched(lambda: loud(X), lambda step: None)[0], X * 2)
    assert np.array_equal(watched(lambda: loud(X), negating)[0], X * -2)
    assert np.array_equal(watched(lambda: loud(X), negating, negating)[0], X * 2)
    assert capsys.readouterr().out == "ran\n" * 3


def test_a_kernel_of_pytorchs_is_not_run_either():
    """Its index is out of range, which only the kernel would notice."""
    rows = torch.tensor([0, 1, 99])
    (result,) = watched(lambda: X.index_select(0, rows), giving("aten.index_select", {"0": SEVENS}))
    assert (result == 7).all()


def test_in_place_and_through_a_view(capsys):
    def run():
        whole = torch.zeros(4, 6)
        part = whole[:, ::2].T
        assert part.add_(1) is part
        loud_in_place(whole[:, 1::2].T)
        return whole

    hooks = giving("aten.add_", {"0": SEVENS}), giving("planted.loud_in_place", {"x": -SEVENS})
    assert watched(run, *hooks)[0].tolist() == [[7, -7] * 3] * 4 and not capsys.readouterr().out


@pytest.mark.parametrize("shape", [(3, 4), (0,)])
def test_out_is_written_and_resized(shape):
    def run():
        out = torch.empty(shape)
        assert torch.exp(X, out=out) is out
        return out

    assert np.array_equal(watched(run, giving("aten.exp", {"0": SEVENS}))[0], SEVENS)


def test_several_results():
    given = {"0": np.float32([1, 2, 3]), "1": np.int64([3, 2, 1])}
    assert [each.tolist() for each in watched(lambda: X.max(1), giving("aten.max", given))] == [[1, 2, 3], [3, 2, 1]]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.transpose(1, 2).exp(),
        lambda x: functional.conv2d(x.to(memory_format=torch.channels_last), torch.ones(5, 3, 1, 1)),
        lambda x: functional.scaled_dot_product_attention(*[x.transpose(1, 2)] * 3),
    ],
)
def test_a_result_has_the_strides_that_the_operator_would_give_it(call):
    x = randn(2, 3, 4, 8)
    real = {}

    def noting(step):
        real[step.operator.op] = {each.described.name: each.read().copy() for each in step.run()}

    def run():
        result = call(x)
        return result, result.stride()

    expected = watched(run, noting)
    assert all(map(np.array_equal, watched(run, lambda step: real[step.operator.op]), expected))


def test_gradients_flow_through_a_result_that_was_given():
    def run():
        x = X.clone().requires_grad_()
        x.exp().sum().backward()
        return x.grad

    assert np.array_equal(watched(run, giving("aten.exp", {"0": SEVENS}))[0], SEVENS)


@pytest.mark.parametrize(
    "given, message",
    [
        ({"0": SEVENS[:, 0]}, r"has the results \['0', '1'\]"),
        ({"0": SEVENS, "1": np.int64([3, 2, 1])}, r"float32 of shape \(3,\)"),
        ({"0": SEVENS[:, 0], "1": SEVENS[:, 0]}, "is int64"),
    ],
)
def test_results_that_do_not_fit_are_refused(given, message):
    with pytest.raises(fprev.FprevError, match=message):
        watched(lambda: X.max(1), giving("aten.max", given))


@pytest.fixture
def substituted(monkeypatch):
    """The operators whose results a hook has replaced."""
    operators = []
    substitute = TorchStep._substitute

    def noting(step, given):
        operators.append(step.operator.op)
        return substitute(step, given)

    monkeypatch.setattr(TorchStep, "_substitute", noting)
    return operators


def test_forcing_is_a_hook(substituted):
    w = randn(4, 64)
    report = fprev.explain(lambda: by_batch(X[:1], w) * 3, lambda: by_batch(X, w)[:1] * 3, causes=False)
    assert report.complete and set(substituted) == {"planted.by_batch"}


def test_padding_is_a_hook_and_makes_only_the_padded_call(substituted, capsys):
    hook = PaddingHook([CallPadding("planted.loud", {"x": (3, 4)}, {"x": 0}, axis=0, size=8)])
    shapes = []
    (result,) = watched(lambda: loud(X), hook, lambda step: shapes.append(step.inputs[0].described.shape))
    assert np.array_equal(result, X * 2) and shapes == [(8, 4)]
    assert substituted == ["planted.loud"] and capsys.readouterr().out == "ran\n"


def test_the_float64_run_is_a_hook(substituted):
    def run():
        return torch.ones(1) + 2.0**-30 - 1

    assert watched(run, widening=Widening())[0] == 0 and not substituted
    assert watched(run, widening=Widening(decides=True))[0] == 2.0**-30 and "aten.sub" in substituted
