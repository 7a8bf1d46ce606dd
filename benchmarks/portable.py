"""The time, error and memory of portable mode, each over plain PyTorch's in the same run.

Run as `python -m benchmarks.portable [part of a row's name ...]`. It downloads about 1 GB.
"""

import copy
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import torch
import transformers

import fprev
from benchmarks.reproducing import SMOL, tokens, values
from benchmarks.timing import best_of, in_new_process, peak_megabytes, print_heading, print_row

SECONDS = 3  #: for each row's timings
MODELS = {
    "distilgpt2": (transformers.AutoModelForCausalLM, "distilbert/distilgpt2"),
    "SmolLM2-135M": (transformers.AutoModelForCausalLM, SMOL),
    "MiniLM": (transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2"),
    "ResNet-50": (transformers.AutoModelForImageClassification, "microsoft/resnet-50"),
}
#: Takes the model, and returns what is compared with float64.
Work = Callable[[Any], Any]


@cache
def loaded(name: str, dtype: Any = torch.float32) -> Any:
    kind, path = MODELS[name]
    return kind.from_pretrained(path, dtype=dtype)


@torch.no_grad()
def forward(given: Any, model: Any) -> Any:
    return model(given.to(model.dtype) if given.is_floating_point() else given)[0]


@cache
def optimiser_of(model: Any) -> Any:
    return torch.optim.AdamW(model.parameters(), lr=0.0)


def training_step(given: Any, model: Any) -> Any:
    """With dropout off, so that the gradients can be compared. A rate of 0 leaves the weights for the next step."""
    optimiser_of(model).zero_grad()
    # The model's own loss would round a float64 run's logits to float32.
    torch.nn.functional.cross_entropy(model(given).logits[:, :-1].flatten(0, 1), given[:, 1:].flatten()).backward()
    optimiser_of(model).step()
    return torch.cat([each.grad.flatten()[:: max(1, each.numel() // 10_000)] for each in model.parameters()])


def rows() -> Iterator[tuple[str, str, Any, Work]]:
    random = torch.Generator().manual_seed(0)
    for name in list(MODELS)[:3]:
        for shape in ((1, 1), (1, 128), (8, 128)):
            yield f"{name}, {shape[0]}x{shape[1]}", name, torch.float32, partial(forward, tokens(random, *shape))
    for batch in (1, 8):
        yield f"ResNet-50, {batch}", "ResNet-50", torch.float32, partial(forward, values(random, batch, 3, 224, 224))
    yield (
        "distilgpt2, a step of AdamW, 4x128",
        "distilgpt2",
        torch.float32,
        partial(training_step, tokens(random, 4, 128)),
    )
    for length in (1, 128):
        given = tokens(random, 1, length)
        yield f"SmolLM2-135M in bfloat16, 1x{length}", "SmolLM2-135M", torch.bfloat16, partial(forward, given)


def timed(work: Callable[[], Any]) -> tuple[float, float]:
    """The two take turns, so that both meet the same load."""
    plain, portable = [], []
    started = time.perf_counter()
    while len(plain) < 3 or time.perf_counter() - started < SECONDS:
        plain.append(best_of(1, work))
        with fprev.portable():
            portable.append(best_of(1, work))
    return min(plain), min(portable)


def error_ratio(work: Work, model: Any) -> float:
    truth = work(copy.deepcopy(model).double())
    plain = work(model)
    with fprev.portable():
        portable = work(model)
    return float((portable - truth).norm() / (plain - truth).norm())


def peak(row: str, is_portable: bool) -> float:
    _, name, dtype, work = next(each for each in rows() if each[0] == row)
    model = loaded(name, dtype)
    with fprev.portable() if is_portable else nullcontext():
        work(model)
    return peak_megabytes()


def main(*wanted: str) -> None:
    transformers.logging.set_verbosity_error()
    parts = [each for each in wanted if each != "--memory"] or [""]
    print_heading("Run", "Plain, ms", "Time", "Error", *["More memory, MB"] * ("--memory" in wanted))
    for row, name, dtype, work in rows():
        if any(part in row for part in parts):
            model = loaded(name, dtype)
            plain, portable = timed(partial(work, model))
            cells = [row, f"{plain * 1e3:.1f}", f"{portable / plain:.2f}", f"{error_ratio(work, model):.2f}"]
            if "--memory" in wanted:
                before, after = (in_new_process("benchmarks.portable", "peak", row, each) for each in (False, True))
                cells.append(f"{after - before:.0f}")
            print_row(cells)


if __name__ == "__main__":
    main(*sys.argv[1:])
