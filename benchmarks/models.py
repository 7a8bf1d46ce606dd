"""Whole models. Run as `python -m benchmarks.models [part of a row's name ...]`; it downloads about 1 GB."""

import json
import subprocess
import sys
import time
from collections import Counter

from benchmarks.timing import best_of, in_new_process, peak_megabytes, print_heading, print_row

GPT2, SMOL = "hf:distilbert/distilgpt2", "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
ROWS = {
    "distilgpt2, batch 1 and 8, 3 tokens": f"{GPT2} --vary batch=1,8",
    "distilgpt2, batch 1 and 4, 13 tokens": f"{GPT2} --vary batch=1,4 --arg tokens=13",
    "distilgpt2, prefill and decoding": f"{GPT2} --vary decode=false,true --arg tokens=13",
    "all-MiniLM-L6-v2, unpadded and padded": "hf:sentence-transformers/all-MiniLM-L6-v2 --vary padding=0,20",
    "ResNet-50, batch 1 and 2": "hf:microsoft/resnet-50 --vary batch=1,2",
    "distilgpt2, two instruction sets": f"{GPT2} --vary ATEN_CPU_CAPABILITY=,default --arg tokens=13",
    "SmolLM2-135M, bfloat16, two instruction sets": f"{SMOL} --vary ATEN_CPU_CAPABILITY=,default --arg tokens=13",
}


def commands(names: list[str]) -> None:
    print_heading("Sides", "Calls", "Sources (causes; proof)", "Complete", "Seconds")
    for name in names:
        started = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", "fprev", "explain", *ROWS[name].split(), "--json"], stdout=subprocess.PIPE
        )
        seconds, report = time.perf_counter() - started, json.loads(done.stdout)
        kinds = Counter(
            (it["op"].removeprefix("aten."), ", ".join(it["causes"]), it["proof"]) for it in report["sources"]
        )
        sources = "; ".join(f"{count} `{op}` ({causes}; {proof})" for (op, causes, proof), count in kinds.items())
        print_row([name, report["sides"][0]["calls"], sources or "none", report["complete"], f"{seconds:.0f}"])


def listing(model: str, batch: int, tokens: int | None) -> tuple[float, float]:
    """Seconds for the two plain runs, and for listing the sources; the model is loaded already."""
    from fprev_backends.torch_tracing.transformers_runs import run_of

    import fprev

    loaded: dict[object, object] = {}
    a, b = (run_of(model, {"batch": it} | ({"tokens": tokens} if tokens else {}), loaded) for it in (1, batch))
    return best_of(3, lambda: (a(), b())), best_of(2, lambda: fprev.explain(a, b, causes=False))


def memory(depth: int) -> float:
    """Each layer makes 8 MB of tensors on each side."""
    import torch

    import fprev

    x, weight = torch.randn(4096, 256), torch.nn.Parameter(torch.linalg.qr(torch.randn(256, 256))[0])

    @torch.no_grad()
    def run() -> object:
        y = x
        for _ in range(depth):
            y = (y @ weight).neg()
        return y

    fprev.explain(run, run, causes=False)
    return peak_megabytes()


def main(parts: list[str]) -> None:
    commands([name for name in ROWS if not parts or any(part in name for part in parts)])
    if parts and "listing" not in parts:
        return
    print_heading("Listing the sources", "Two plain runs, seconds", "Listing, seconds", "10 times those, and a second")
    for case in ((GPT2, 8, 3), (GPT2, 8, 128), (SMOL, 8, 13), ("hf:microsoft/resnet-50", 2, None)):
        plain, listed = in_new_process("benchmarks.models", "listing", *case)
        print_row([case, f"{plain:.2f}", f"{listed:.2f}", f"{10 * plain + 1:.2f}"])
    print_heading("Layers", "Tensors traced, MB", "Peak MB")
    for depth in (1, 64, 256):
        print_row([depth, 8 * depth, f"{in_new_process('benchmarks.models', 'memory', depth):.0f}"])


if __name__ == "__main__":
    main(sys.argv[1:])
