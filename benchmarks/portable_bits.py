"""How many sets of bits real models give for one sample, over all the ways of running it: plain, and portable.

Run as `python -m benchmarks.portable_bits`. It downloads about 1 GB. The exit status is 1 if portable mode gives two.
"""

import json
import os
import subprocess
import sys
from contextlib import nullcontext
from typing import Any

import torch
import transformers

from benchmarks.portable import MODELS, loaded
from benchmarks.reproducing import tokens, values
from benchmarks.timing import print_heading, print_row
from tests.support.portable import PLAIN, VECTOR_SETS, hash_of, portably, sampler_and_trainer, ways_to_run

#: The variables that hold PyTorch to the instructions of each of the core's kernels.
HELD_TO = {
    "avx512": {},
    "avx2": {"ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "ONEDNN_MAX_CPU_ISA": "AVX2"},
    "portable": PLAIN,
}
ROWS = {
    **{name: (name, torch.float32) for name in MODELS},
    "SmolLM2-135M in bfloat16": ("SmolLM2-135M", torch.bfloat16),
}


@torch.no_grad()
def ways_for_an_image(model: Any) -> dict[str, str]:
    images = values(torch.Generator().manual_seed(0), 8, 3, 64, 64)
    batches = {f"in a batch of {size}": images[-size:] for size in (1, 3, 8)}
    batches["channels last"] = images[-1:].contiguous(memory_format=torch.channels_last)
    return {name: hash_of(model(each).logits[-1]) for name, each in batches.items()}


def hashes(row: str, kernels: str | None) -> list[str]:
    model = loaded(*ROWS[row])
    sample = tokens(torch.Generator().manual_seed(0), 12)
    found = []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        with portably(kernels, threads) if kernels else nullcontext():
            found += (ways_for_an_image(model) if "ResNet" in row else ways_to_run(model, sample)).values()
    return found


def print_hashes(kernels: str) -> None:
    transformers.logging.set_verbosity_error()
    print(json.dumps({row: [hashes(row, None), hashes(row, kernels)] for row in ROWS}))


def main() -> int:
    command = [sys.executable, "-m", "benchmarks.portable_bits"]
    runs = [json.loads(subprocess.check_output([*command, it], env=os.environ | HELD_TO[it])) for it in VECTOR_SETS]
    print_heading("Model", "Ways", "Sets of bits, plain", "Portable")
    most = 0
    for row in ROWS:
        plain, portable = ([each for run in runs for each in run[row][side]] for side in (0, 1))
        print_row([row, len(portable), len(set(plain)), len(set(portable))])
        most = max(most, len(set(portable)))

    model, prompts = loaded("SmolLM2-135M", torch.bfloat16), tokens(torch.Generator().manual_seed(0), 3, 12)
    for name, mode in (("plain", nullcontext()), ("portable", portably())):
        with mode:
            sampled, trained = sampler_and_trainer(model, prompts)
        differing = int((sampled != trained).sum())
        print(f"{name}: {differing} of {sampled.numel()} log-probabilities differ between generate() and a trainer")
    return int(most > 1 or differing > 0)


if __name__ == "__main__":
    sys.exit(print_hashes(sys.argv[1]) if sys.argv[1:] else main())
