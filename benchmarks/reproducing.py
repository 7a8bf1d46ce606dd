"""Models that are recorded under one set of kernels and reproduced under another, on inputs that are new.

Run as `python -m benchmarks.reproducing FOLDER [part of a row's name ...]`. It downloads about 1 GB, and keeps the
recordings in the folder, from which a second run takes them. The exit status is 1 if any bit differs.
"""

import hashlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

import fprev
from benchmarks.timing import best_of, print_heading, print_row

KERNELS = {
    "as installed": {},
    "plain": {"ATEN_CPU_CAPABILITY": "default", "MKL_CBWR": "COMPATIBLE", "ONEDNN_MAX_CPU_ISA": "AVX2"},
}
INPUTS = 20
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

#: Takes a generator for its inputs, and returns the run.
Model = Callable[[torch.Generator], Callable[[], list[Any]]]


def tokens(random: torch.Generator, *shape: int) -> Any:
    return torch.randint(100, 30_000, shape, generator=random)


def values(random: torch.Generator, *shape: int) -> Any:
    """Unlike `randn`, whole numbers are the same under any kernels."""
    return torch.randint(-(2**23), 2**23, shape, generator=random) / 2**22


def generated(model: Any, **given: Any) -> list[Any]:
    options = {"min_new_tokens": 4, "max_new_tokens": 4, "do_sample": False, "output_logits": True}
    made = model.generate(**given, **options, return_dict_in_generate=True)
    return [made.sequences, *made.logits]


def causal(name: str, dtype: Any) -> Model:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)

    def on(random: torch.Generator) -> Callable[[], list[Any]]:
        prompt = tokens(random, 1, 12)
        mask = torch.ones_like(prompt)
        return lambda: [model(prompt).logits, *generated(model, input_ids=prompt, attention_mask=mask, pad_token_id=0)]

    return on


def mini_lm() -> Model:
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

    def on(random: torch.Generator) -> Callable[[], list[Any]]:
        batch = tokens(random, 3, 16)
        mask = torch.arange(16) < torch.randint(1, 16, (3, 1), generator=random)
        return lambda: list(model(batch, attention_mask=mask.long()).values())

    return on


def t5() -> Model:
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")

    def on(random: torch.Generator) -> Callable[[], list[Any]]:
        prompt = tokens(random, 1, 12)
        return lambda: generated(model, input_ids=prompt)

    return on


def whisper() -> Model:
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")

    def on(random: torch.Generator) -> Callable[[], list[Any]]:
        features, prompt = values(random, 1, 80, 3000), tokens(random, 1, 6)
        return lambda: [model(features, decoder_input_ids=prompt).logits]

    return on


def resnet() -> Model:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")

    def on(random: torch.Generator) -> Callable[[], list[Any]]:
        image = values(random, 1, 3, 224, 224)
        return lambda: [model(image).logits]

    return on


MODELS: dict[str, Callable[[], Model]] = {
    "distilgpt2": lambda: causal("distilbert/distilgpt2", torch.float32),
    "SmolLM2-135M float32": lambda: causal(SMOL, torch.float32),
    "SmolLM2-135M bfloat16": lambda: causal(SMOL, torch.bfloat16),
    "MiniLM": mini_lm,
    "T5-small": t5,
    "Whisper-tiny": whisper,
    "ResNet-50": resnet,
}


def run_of(model: Model, seed: int) -> Callable[[], list[Any]]:
    return model(torch.Generator().manual_seed(seed))


def hash_of(tensors: list[Any]) -> str:
    return hashlib.sha256(
        b"".join(each.contiguous().view(torch.uint8).numpy().tobytes() for each in tensors)
    ).hexdigest()


def record(name: str, path: str) -> dict[str, Any]:
    """Records one input, and hashes what the others give with no fprev in between."""
    model = MODELS[name]()
    started = time.perf_counter()
    recording = fprev.record(run_of(model, 0))
    recording.save(path)
    seconds = time.perf_counter() - started
    uncovered = sorted({f"{each.call}: {each.reason}" for each in recording.uncovered})
    hashes = [hash_of(run_of(model, seed)()) for seed in range(1, INPUTS + 1)]
    return {"seconds": seconds, "uncovered": uncovered, "hashes": hashes}


def reproduce(name: str, path: str) -> dict[str, Any]:
    model = MODELS[name]()
    runs = [run_of(model, seed) for seed in range(1, INPUTS + 1)]
    with fprev.reproduce(path):
        hashes = [hash_of(run()) for run in runs]
        seconds = best_of(2, runs[0])
    return {"hashes": hashes, "ratio": seconds / best_of(3, runs[0])}


def under(kernels: str, *arguments: str) -> Any:
    command = [sys.executable, "-m", "benchmarks.reproducing", "--step", *arguments]
    return json.loads(subprocess.check_output(command, env=os.environ | KERNELS[kernels]))


def rows(folder: Path, name: str) -> bool:
    """Prints a row for each direction. Returns whether every bit was reproduced."""
    paths = {kernels: folder / f"{name}, {kernels}.fprev" for kernels in KERNELS}
    recorded = {}
    for kernels, path in paths.items():
        notes = path.with_suffix(".json")
        if not notes.exists():
            notes.write_text(json.dumps(under(kernels, "record", name, str(path))))
        recorded[kernels] = json.loads(notes.read_text())
    is_right = True
    for there, here in (list(KERNELS), list(KERNELS)[::-1]):
        wanted = recorded[there]["hashes"]
        size = f"{paths[there].stat().st_size / 1e6:.1f}"
        cells = [name, there, f"{recorded[there]['seconds']:.0f}", size, _unequal(wanted, recorded[here]["hashes"])]
        if recorded[there]["uncovered"]:
            print_row([*cells, "not covered: " + "; ".join(recorded[there]["uncovered"]), ""])
            is_right = False
            continue
        found = under(here, "reproduce", name, str(paths[there]))
        print_row([*cells, _unequal(wanted, found["hashes"]), f"{found['ratio']:.1f}x"])
        is_right &= found["hashes"] == wanted
    return is_right


def _unequal(ours: list[str], theirs: list[str]) -> int:
    return sum(a != b for a, b in zip(ours, theirs, strict=True))


def main(folder: str, *parts: str) -> int:
    if folder == "--step":
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        with torch.no_grad():
            print(json.dumps({"record": record, "reproduce": reproduce}[parts[0]](*parts[1:])))
        return 0
    Path(folder).mkdir(parents=True, exist_ok=True)
    differing = f"Of {INPUTS} new inputs, those that differ"
    print_heading("Model", "Recorded", "Seconds", "MB", differing, "When reproduced", "Time over the plain run's")
    names = [name for name in MODELS if not parts or any(part in name for part in parts)]
    return int(not all([rows(Path(folder), name) for name in names]))  # noqa: C419, since each prints


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
