"""What a portable block refuses, and what it leaves behind."""

import subprocess
import sys
import threading

import pytest
import torch
from fprev_backends.torch_switches import all_switches
from torch.utils.flop_counter import FlopCounterMode

import fprev

#: Only float64 keeps the ones.
TERMS = torch.tensor([2.0**40, *[1.0] * 98, -(2.0**40)])


def is_portable():
    return TERMS.sum().item() == 98


@torch.library.custom_op("planted::out_of_sight", mutates_args=())
def out_of_sight(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy() * 3)


def test_it_nests_and_leaves_nothing_behind():
    def switches():
        return {name: each.read() for name, each in all_switches().items()}

    before = switches()
    with pytest.raises(ZeroDivisionError), fprev.portable():
        with fprev.portable():
            assert is_portable()
        assert is_portable() and not torch.backends.mha.get_fastpath_enabled()
        raise ZeroDivisionError
    assert not is_portable() and switches() == before
    assert not torch.nn.modules.module._global_forward_pre_hooks
    assert torch.compile(lambda x: x + 1, backend="eager")(TERMS)[1] == 2


def test_it_decorates_a_function():
    assert fprev.portable()(is_portable)() and not is_portable()


def test_it_holds_under_other_modes():
    for mode in (torch.inference_mode(), torch.autocast("cpu"), FlopCounterMode(display=False), torch.device("cpu")):
        with fprev.portable(), mode:
            assert is_portable()
    with fprev.portable():
        assert torch.vmap(torch.sum)(TERMS[None]).item() == 98


def test_a_weight_that_was_changed_in_any_way_is_read_anew():
    layer, x = torch.nn.Linear(40, 40, bias=False), torch.eye(40)
    with fprev.portable():
        for change in (lambda: layer.weight.data.mul_(2), lambda: layer.weight.detach().numpy().fill(3)):
            layer(x)
            change()
            assert torch.equal(layer(x), layer.weight.T)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: torch.fft.rfft(TERMS), "aten._fft_r2c"),
        (lambda: torch.linalg.inv(torch.eye(3)), "aten.linalg_inv"),
        (lambda: torch.arange(1, 5).lgamma(), "aten.lgamma"),
        (lambda: TERMS.double().exp(), "aten.exp in float64"),
        (lambda: out_of_sight(TERMS), "planted.out_of_sight"),
        (lambda: torch.eye(3).to_sparse(), "sparse"),
    ],
)
def test_what_could_differ_is_refused_by_name(call, message):
    with fprev.portable(), pytest.raises(fprev.UnexplainedError, match=message):
        call()


def test_other_layouts_are_refused():
    sparse = torch.eye(3).to_sparse()
    with fprev.portable(), pytest.raises(fprev.UnexplainedError, match="only dense tensors on the CPU"):
        sparse @ torch.eye(3)


def test_another_device_is_refused():
    with fprev.portable(), pytest.raises(fprev.UnexplainedError, match=r"aten\.arange has CUDA"):
        torch.ops.aten.arange(3.0, device=torch.device("cuda"))


def test_a_refused_call_changes_nothing():
    x = torch.full((4,), 3.0)
    with fprev.portable(), pytest.raises(fprev.UnexplainedError):
        x.lgamma_()
    assert x.tolist() == [3] * 4


@pytest.mark.parametrize("was_compiled", [False, True])
def test_a_compiled_region_is_refused(was_compiled):
    compiled = torch.compile(lambda x: x.sum() + was_compiled, backend="aot_eager")
    if was_compiled:
        compiled(TERMS)
    with pytest.raises(fprev.UnexplainedError, match="compiled region"), fprev.portable():
        compiled(TERMS)
    assert compiled(TERMS) == TERMS.sum() + was_compiled


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.ones(2, 3) @ torch.ones(4, 5),
        lambda: torch.ones(2, 1) @ torch.ones(4, 5),
        lambda: torch.ones(2, 3) @ torch.ones(3, 5).half(),
        lambda: torch.addmm(torch.ones(4), torch.ones(2, 3), torch.ones(3, 5)),
        lambda: torch.ones(3).sum(2),
        lambda: torch.ones(3).lerp(torch.ones(4), 0.5),
        lambda: torch.ones(3).addcmul_(torch.ones(2, 3), torch.ones(3)),
        lambda: torch.ones(3, dtype=torch.int64).exp_(),
        lambda: torch.conv2d(torch.ones(1, 2, 3, 3), torch.ones(1, 3, 2, 2)),
        lambda: torch.conv2d(torch.ones(1, 2, 3, 3), torch.ones(1, 2, 5, 5)),
        lambda: torch.layer_norm(torch.ones(2, 3), (4,)),
    ],
)
def test_a_wrong_call_gets_pytorchs_own_error(call):
    with pytest.raises((RuntimeError, IndexError)) as plain:
        call()
    with fprev.portable(), pytest.raises(plain.type) as portable:
        call()
    assert str(portable.value) == str(plain.value)


def test_draws_into_one_repeated_element_are_refused():
    with fprev.portable(), pytest.raises(fprev.UnexplainedError, match="normal_"):
        torch.ones(1).expand(3).normal_()


def test_whole_numbers_and_shapes_need_no_kernel():
    counts = torch.arange(6).view(2, 3)
    with fprev.portable():
        assert (counts @ counts.T).cumsum(0).pow(2).sum() == (5**2 + 14**2 + 19**2 + 64**2)
        assert (torch.ones(2, 3, device="meta") @ torch.ones(3, 4, device="meta")).lgamma().shape == (2, 4)


def test_each_thread_enters_for_itself():
    seen = {}

    def in_a_block():
        with fprev.portable():
            seen["inside"] = is_portable()

    with fprev.portable():
        for target in (in_a_block, lambda: seen.update(outside=is_portable())):
            thread = threading.Thread(target=target)
            thread.start()
            thread.join()
        assert is_portable() and not torch.backends.mha.get_fastpath_enabled()
    assert seen == {"inside": True, "outside": False}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_module_in_a_thread_that_has_not_entered_is_refused():
    thread = threading.Thread(target=torch.nn.Softmax(0), args=[TERMS])
    with pytest.raises(fprev.FprevError, match="another thread"), fprev.portable():
        thread.start()
        thread.join()


def test_flushing_subnormal_numbers_does_not_reach_the_kernels():
    tiny = torch.full((4,), 2.0**-140)
    try:
        torch.set_flush_denormal(True)
        with fprev.portable():
            found = (tiny + tiny).view(torch.int32).tolist(), tiny.sum().view(torch.int32).item()
        assert not (tiny + tiny).view(torch.int32).any()
    finally:
        torch.set_flush_denormal(False)
    assert found == ([1024] * 4, 2048)


IN_A_NEW_PROCESS = """
import pytest, torch, fprev

with fprev.portable():  # each is an operator's first call, with a number that PyTorch wraps as a tensor
    x = torch.ones(4)
    assert (x > 0).all() and torch.copysign(x, -1).sum() == -4 and "1." in str(x)
    torch.nn.Parameter(x)
    with torch.inference_mode():
        torch.multiply(x, 2)

torch.set_num_threads(5)
torch.set_flush_denormal(True)
torch.ones(10**6).mul(2)  # which starts threads that flush
torch.set_flush_denormal(False)
with pytest.raises(fprev.UnexplainedError, match="flush subnormal"), fprev.portable():
    pass
"""


def test_first_calls_work_and_threads_that_flush_are_refused():
    subprocess.run([sys.executable, "-c", IN_A_NEW_PROCESS], check=True)
