"""PyTorch's settings: how each is applied and restored, and where it cannot act."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from fprev.targets import Setting
from fprev_backends import threads, torch_cluster
from fprev_backends.cuda_facts import why_no_tf32
from fprev_backends.held_settings import Control, Settings, SettingsInForce, Switch, cannot_act, holding
from fprev_backends.libraries import torch
from fprev_backends.torch_switches import (
    MATMUL_FLAGS,
    PORTABLE,
    all_switches,
    kernel_switches,
    or_none,
    portable,
    precision,
)

SETTINGS = {
    PORTABLE: Setting(bool, "give the same bits at any batch, thread count and processor"),
    "threads": Setting(int, "CPU threads"),
    "onednn": Setting(bool, "let CPU convolutions and 16-bit products use oneDNN"),
    "fastpath": Setting(bool, "let attention and Transformer layers take their fused path in inference"),
    "deterministic": Setting(bool, "use only kernels that repeat their results"),
    "tf32": Setting(bool, "let float32 products, convolutions and RNNs on CUDA use TF32"),
    "reduced_precision_reduction": Setting(bool, "let cuBLAS round partial sums to 16 bits"),
    "fast_accum": Setting(bool, "let scaled_mm skip its periodic additions in float32"),
    "fp16_accumulation": Setting(bool, "let cuBLAS accumulate float16 products in float16"),
    "timeout": Setting(int, f"seconds for which all_reduce waits for a rank; {torch_cluster.TIMEOUT} by default"),
}

#: What PyTorch calls the switches of these settings.
_NAMES = {"onednn": "torch.backends.mkldnn.enabled", "deterministic": "use_deterministic_algorithms"}
_FOR_CUDA = ("tf32", "fast_accum", *MATMUL_FLAGS.values())
_FOR_CPU = (PORTABLE, "threads", "onednn")


@contextmanager
def held(
    settings: Settings, built_in: str | None = None, device: str = "cpu", is_all_reduce: bool = False
) -> Iterator[SettingsInForce]:
    """Holds the settings for a built-in target of this name, or else for a user's code."""
    reasons = out_of_reach(settings, built_in, device, is_all_reduce)
    for setting in settings:
        if setting in reasons:
            raise cannot_act(setting, reasons[setting])
    with (
        holding(settings, partial(switches, is_built_in=built_in is not None)) as in_force,
        portable() if settings.get(PORTABLE) else nullcontext(),
    ):
        yield in_force


def switches(settings: Settings, is_built_in: bool = True) -> Iterator[Switch]:
    yield from threads.torch_pool(settings) if is_built_in else threads.all_pools(settings)
    for setting, name in _NAMES.items():
        if setting in settings:
            yield Switch(setting, name, kernel_switches()[setting])
    if "fastpath" in settings:
        yield Switch("fastpath", "torch.backends.mha's fast path", all_switches()["mha.fastpath"])
    for flag, setting in MATMUL_FLAGS.items():
        if setting in settings:
            yield Switch(setting, flag, kernel_switches()[flag], moved=all_switches()[flag])
    if "tf32" in settings:
        products = Control(partial(_uses_tf32, "matmul"), _allow_tf32_in_products)
        yield Switch("tf32", "allow_tf32", products, moved=all_switches()["float32_matmul_precision"])
        for operator in ("conv", "rnn"):
            cudnn = Control(partial(_uses_tf32, operator), _allow_tf32_in_cudnn)
            yield Switch("tf32", f"TF32 in cudnn.{operator}", cudnn, moved=all_switches()["cudnn.allow_tf32"])


def _uses_tf32(operator: str) -> bool:
    return bool(precision("cuda", operator).read() == "tf32")


def _allow_tf32_in_products(allow: bool) -> None:
    """Sets both the older switch and the newer, since torch.compile calls a getter that raises if they disagree."""
    if not allow:
        torch.set_float32_matmul_precision("highest")
        return
    onednn = precision("mkldnn", "matmul")
    on_cpu = onednn.read()
    torch.set_float32_matmul_precision("medium" if on_cpu == "bf16" else "high")
    onednn.write(on_cpu)


def _allow_tf32_in_cudnn(allow: bool) -> None:
    cudnn = torch.backends.cudnn
    # Once they are set, its switches no longer follow torch.backends.fp32_precision.
    if or_none(lambda: cudnn.allow_tf32) != allow:
        cudnn.allow_tf32 = allow
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32" if allow else "ieee"


def out_of_reach(settings: Settings, built_in: str | None, device: str, is_all_reduce: bool) -> dict[str, str]:
    """Returns why each of some settings cannot act."""
    on_cuda = device.startswith("cuda")
    found: dict[str, str] = {}
    # A user's function may move its operands to a GPU itself.
    if not on_cuda and (built_in or not torch.cuda.is_available()):
        found |= dict.fromkeys(_FOR_CUDA, "it acts only on CUDA")
    elif settings.get("tf32") and torch.cuda.is_available():
        major, _ = torch.cuda.get_device_capability(device if on_cuda else None)
        if why := why_no_tf32(major):
            found["tf32"] = why
    if on_cuda and built_in and not is_all_reduce:
        found |= dict.fromkeys(_FOR_CPU, "it acts only on a CPU")
    if not torch.backends.mkldnn.is_available():
        found["onednn"] = "this build of PyTorch has no oneDNN"
    if built_in:
        found["fastpath"] = "it acts only on attention and Transformer layers"
    if built_in != "scaled_mm":
        found["fast_accum"] = "it acts only on torch.scaled_mm"
    if not is_all_reduce:
        found["timeout"] = "it acts only on an all_reduce"
    return found
