"""The time to record distilgpt2, and to run it from that recording, and from one of the stand-in for an H100.

Run as `python -m benchmarks.reproducing_speed`.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers

import fprev
from benchmarks.timing import best_of, print_heading, print_row

MODEL = "distilbert/distilgpt2"
#: The stand-in's unit is slow, so its model is small: about 0.4 billion products for so many tokens.
STAND_IN_TOKENS = 64


def record(path: Path, *options: str) -> None:
    started = time.perf_counter()
    command = [sys.executable, "-m", "fprev", "record", f"hf:{MODEL}", *options, "-o", str(path)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    seconds = time.perf_counter() - started
    assert fprev.load(path).sufficient
    print_row([f"`fprev record {' '.join(options)}`", f"{seconds:.0f} s, {path.stat().st_size / 1e6:.1f} MB"])


def time_of_reproducing(path: Path, tokens: int) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    prompt = torch.randint(30_000, (1, tokens))
    plain = best_of(10, lambda: model(prompt))
    with fprev.reproduce(path):
        seconds = best_of(10, lambda: model(prompt))
    print_row([f"Reproducing {tokens} token(s)", f"{seconds * 1e3:.0f} ms, {seconds / plain:.1f}x the plain run"])


def llama() -> tuple[Any, Any]:
    sizes = {"vocab_size": 2048, "hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=8, num_key_value_heads=2)
    return transformers.LlamaForCausalLM(config).bfloat16().eval(), torch.randint(2048, (1, STAND_IN_TOKENS))


def record_on_the_stand_in(path: str) -> None:
    from tests.support import stand_in

    stand_in.install()
    model, prompt = llama()
    fprev.record(lambda: model(prompt).logits).save(path)


def time_of_the_stand_in(path: Path) -> None:
    subprocess.run([sys.executable, "-m", "benchmarks.reproducing_speed", str(path)], check=True)
    model, prompt = llama()
    weights = sum(each.weight.numel() for each in model.modules() if isinstance(each, torch.nn.Linear))
    with fprev.reproduce(path):
        seconds = best_of(10, lambda: model(prompt))
    rate = weights * STAND_IN_TOKENS / seconds / 1e9
    print_row(["Reproducing a Llama on the stand-in", f"{seconds * 1e3:.0f} ms, {rate:.1f} billion products a second"])


def main(folder: Path) -> None:
    print_heading("Work", "Figures")
    record(folder / "one.fprev", "--arg", "tokens=12")
    record(folder / "range.fprev", "--vary", "tokens=1..64")
    record(folder / "long.fprev", "--arg", "tokens=128")
    time_of_reproducing(folder / "range.fprev", 1)
    time_of_reproducing(folder / "long.fprev", 128)
    time_of_the_stand_in(folder / "h100.fprev")


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    with torch.no_grad(), tempfile.TemporaryDirectory() as scratch:
        record_on_the_stand_in(sys.argv[1]) if sys.argv[1:] else main(Path(scratch))
