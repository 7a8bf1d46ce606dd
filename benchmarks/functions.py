"""Functions, softmax, norms and attention, each revealed and then held to its live library on fresh inputs.

Run as `python -m benchmarks.functions [OUTPUTS [PATTERN...]]`, as installed and under ATEN_CPU_CAPABILITY=default.
A pattern such as 'PyTorch * float32' picks rows. The exit status is 1 if any replayed output is wrong.
"""

import fnmatch
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.special
import torch
from torch.nn import functional

import fprev
from benchmarks.timing import best_of, print_heading, print_row
from tests.support.functions.inputs import fresh_inputs, unequal
from tests.support.hidden import DTYPES
from tests.support.libraries import aligned

Shapes = list[tuple[int, ...]]

_VECTOR = (20_003,)  # which ends in a tail
_ONE, _TWO, _THREE = ([_VECTOR] * count for count in (1, 2, 3))
_SCORES = [(32, 1000)]
_ROWS = [(128, 100)]  # short, since each gives only one output
_HIDDEN = [(32, 768), (768,), (768,)]
_HEADS = [(1, 2, 32, 64), (1, 2, 128, 64), (1, 2, 128, 64)]
_GROUPED = [(1, 4, 48, 32), (1, 2, 48, 32), (1, 2, 48, 32)]


def _numpy_layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias


def _jax_attention(*inputs: Any) -> Any:
    return jax.nn.dot_product_attention(*(each.swapaxes(1, 2) for each in inputs)).swapaxes(1, 2)


_NUMPY = {
    **{name: (getattr(np, name), _ONE) for name in ("exp", "log", "tanh", "sin", "sqrt")},
    "power": (np.power, _TWO),
    "var": (partial(np.var, axis=-1), _ROWS),
    "std": (partial(np.std, axis=-1), _ROWS),
    "layer_norm": (_numpy_layer_norm, _HIDDEN),
}
_SCIPY = {
    **{name: (getattr(scipy.special, name), _ONE) for name in ("expit", "erf")},
    "softmax": (partial(scipy.special.softmax, axis=-1), _SCORES),
    "log_softmax": (partial(scipy.special.log_softmax, axis=-1), _SCORES),
    "logsumexp": (partial(scipy.special.logsumexp, axis=-1), _ROWS),
    "attention": (lambda q, k, v: scipy.special.softmax(q @ k.swapaxes(2, 3) / 8, axis=-1) @ v, _HEADS),
}
_PYTORCH = {
    **{name: (getattr(torch, name), _ONE) for name in ("exp", "log", "tanh", "erf", "cos", "rsqrt", "sigmoid")},
    **{name: (getattr(functional, name), _ONE) for name in ("silu", "gelu", "softplus")},
    "gelu_tanh": (partial(functional.gelu, approximate="tanh"), _ONE),
    "pow": (torch.pow, _TWO),
    "addcmul": (torch.addcmul, _THREE),
    "lerp": (torch.lerp, _THREE),
    "softmax": (lambda x: x.softmax(-1), _SCORES),
    "log_softmax": (lambda x: x.log_softmax(-1), _SCORES),
    "logsumexp": (lambda x: x.logsumexp(-1), _ROWS),
    "cross_entropy": (lambda x: functional.cross_entropy(x, torch.arange(128) % 100, reduction="none"), _ROWS),
    "var": (lambda x: x.var(-1), _ROWS),
    "layer_norm": (lambda x, weight, bias: functional.layer_norm(x, [768], weight, bias), _HIDDEN),
    "rms_norm": (lambda x, weight: functional.rms_norm(x, [768], weight, 1e-6), _HIDDEN[:2]),
    "group_norm": (lambda x, *more: functional.group_norm(x, 4, *more), [(2, 16, 12, 12), (16,), (16,)]),
    "batch_norm": (lambda x, *more: functional.batch_norm(x, None, None, *more, True), [(4, 8, 9, 9), (8,), (8,)]),
    "attention": (functional.scaled_dot_product_attention, _HEADS),
    "causal_attention": (partial(functional.scaled_dot_product_attention, is_causal=True, enable_gqa=True), _GROUPED),
}
_JAX = {
    **{name: (getattr(jax.numpy, name), _ONE) for name in ("exp", "log", "tanh")},
    **{name: (getattr(jax.nn, name), _ONE) for name in ("sigmoid", "silu", "gelu")},
    "softmax": (jax.nn.softmax, _SCORES),
    "log_softmax": (jax.nn.log_softmax, _SCORES),
    "logsumexp": (partial(jax.nn.logsumexp, axis=-1), _ROWS),
    "var": (partial(jax.numpy.var, axis=-1), _ROWS),
    "layer_norm": (jax.nn.standardize, _HIDDEN[:1]),
    "attention": (_jax_attention, _HEADS),
}
_JITTED = {name: (jax.jit(function), shapes) for name, (function, shapes) in _JAX.items()}
#: Those that also run in 16 bits: one or two of each kind.
_ALSO_NARROW = ("exp", "gelu", "softmax", "log_softmax", "layer_norm", "rms_norm", "attention")


def _to_torch(array: Any) -> Any:
    return torch.from_numpy(aligned(array).view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def _from_torch(tensor: Any) -> Any:
    return tensor.contiguous().view(torch.uint8).numpy().view(DTYPES[str(tensor.dtype).removeprefix("torch.")])


class Library(NamedTuple):
    backend: str
    functions: dict[str, tuple[Callable[..., Any], Shapes]]
    narrow_dtypes: tuple[str, ...]
    from_numpy: Callable[[Any], Any] = aligned
    to_numpy: Callable[[Any], Any] = np.asarray


LIBRARIES = {
    "NumPy": Library("numpy", _NUMPY, ("float16",)),
    "SciPy": Library("numpy", _SCIPY, ()),
    "PyTorch": Library("torch", _PYTORCH, ("bfloat16", "float16"), _to_torch, _from_torch),
    # JAX's attention takes no float16 on a CPU.
    "JAX": Library("jax", _JITTED, ("bfloat16",), jax.device_put),
}


class Case(NamedTuple):
    name: str
    library: Library
    function: Callable[..., Any]
    shapes: Shapes
    dtype: str

    def live(self, arrays: list[Any]) -> Any:
        with np.errstate(all="ignore"):
            return self.library.to_numpy(self.function(*map(self.library.from_numpy, arrays)))


def cases() -> Iterator[Case]:
    for title, library in LIBRARIES.items():
        for name, (function, shapes) in library.functions.items():
            for dtype in ("float32", *library.narrow_dtypes) if name in _ALSO_NARROW else ("float32",):
                yield Case(f"{title} {name} {dtype}", library, function, shapes, dtype)


def compared(case: Case, spec: fprev.Spec, outputs: int) -> Counter[str]:
    """Counts the outputs that are replayed, and wrong; and those of the inputs that a partial spec refuses."""
    tally = Counter[str]()
    for _, arrays in fresh_inputs(case.shapes, case.dtype, sys.maxsize):
        result = case.live(arrays)
        try:
            tally["wrong"] += np.count_nonzero(unequal(spec.replay(*arrays), result))
            tally["replayed"] += result.size
        except fprev.UnexplainedError:
            tally["refused"] += result.size
        # A spec that leaves out some outputs refuses every input.
        if tally["replayed"] >= outputs or tally["refused"] >= 10 * max(outputs, 10 * result.size):
            break
    return tally


def replay_over_library(case: Case, spec: fprev.Spec) -> float:
    random = np.random.default_rng(0)
    arrays = [random.uniform(0.5, 2, shape).astype(DTYPES[case.dtype]) for shape in case.shapes]
    own_arrays = list(map(case.library.from_numpy, arrays))
    finished = jax.block_until_ready if case.library.backend == "jax" else lambda result: result
    library = best_of(50, lambda: finished(case.function(*own_arrays)))
    return best_of(20, partial(spec.replay, *arrays)) / library


def is_wrong(case: Case, outputs: int) -> bool:
    """Prints the case's row."""
    started = time.perf_counter()
    try:
        spec = fprev.reveal(case.function, inputs=case.shapes, dtype=case.dtype, backend=case.library.backend)
    except fprev.UnexplainedError as error:
        print_row([case.name, f"refused: {error.cause}", "", f"{time.perf_counter() - started:.1f}", "", "", ""])
        return False
    status = "exact" if spec.exact else f"{spec.evidence.status}: {spec.evidence.cause}"
    revealed = [case.name, status, f"{spec.evidence.calls:,}", f"{time.perf_counter() - started:.1f}"]
    tally = compared(case, spec, outputs) if spec.evidence.status != "order-only" else Counter[str]()
    if not tally["replayed"]:
        print_row([*revealed, "", "", ""])
        return False
    wrong = f"{tally['wrong']:,} of {tally['replayed']:,}"
    print_row([*revealed, wrong, f"{tally['refused']:,}", f"{replay_over_library(case, spec):.1f}x"])
    return tally["wrong"] > 0


def main(outputs: str = "10_000_000", *patterns: str) -> int | str:
    chosen = [case for case in cases() if any(fnmatch.fnmatch(case.name, each) for each in patterns or ["*"])]
    if not chosen:
        return f"no case matches; their names are like {next(cases()).name!r}"
    capability = os.environ.get("ATEN_CPU_CAPABILITY", "unset")
    print(f"PyTorch uses {torch.backends.cpu.get_cpu_capability()}; ATEN_CPU_CAPABILITY is {capability}.")
    print_heading("Function", "Status", "Calls", "Seconds", "Wrong outputs", "Refused outputs", "Replay over library")
    return int(sum(is_wrong(case, int(outputs)) for case in chosen) > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
