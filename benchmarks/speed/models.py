"""Whole models."""

import os
import shutil
from collections.abc import Iterator
from functools import partial
from typing import Any

import fprev
from benchmarks.speed.rows import COMMAND, PYTHON, Row, command, python
from benchmarks.timing import best_of

GPT2 = "openai-community/gpt2"
DISTILLED = "distilbert/distilgpt2"
_LOADING = "loading and running it"
_ONE_RUN = """
import sys, torch, transformers
with torch.no_grad():
    transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])(torch.randint(30_000, (8, 3)))
"""


def _loading(name: str) -> float:
    return python("-c", _ONE_RUN, name, times=2).seconds


def _empty_the_cache() -> None:
    shutil.rmtree(os.environ["FPREV_CACHE"], ignore_errors=True)


def _run_of(name: str, batch: int, tokens: int) -> Any:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(name).requires_grad_(False)
    prompts = torch.randint(30_000, (batch, tokens))
    return lambda rows=batch: model(prompts[:rows]).logits[:1]


def explains() -> Iterator[Row]:
    theirs = _loading(GPT2)
    _empty_the_cache()
    for work, goal in (("`explain`, GPT-2 at batch 1 and 8", 3), ("The same, a second time", 1.7)):
        ours = command(f"explain hf:{GPT2} --vary batch=1,8")
        yield Row(work, COMMAND, ours.seconds, _LOADING, theirs, goal, "", ours.megabytes)
    for tokens in (12, 120):
        run = _run_of(DISTILLED, 8, tokens)
        plain = best_of(3, lambda run=run: (run(1), run()))
        ours = best_of(1, partial(fprev.explain, partial(run, 1), run, causes=False))
        yield Row(f"The sources alone, distilgpt2 on {tokens} tokens", PYTHON, ours, "the two runs", plain)


def fixes() -> Iterator[Row]:
    _empty_the_cache()
    ours = command(f"explain hf:{DISTILLED} --vary batch=1,8 --try-fixes").seconds
    yield Row("`explain --try-fixes`, distilgpt2", COMMAND, ours, "the goal", 28, 1)


def agreement() -> Iterator[Row]:
    ours = command(f"record hf:{DISTILLED} --arg tokens=12 -o model.fprev").seconds
    yield Row("`record`, distilgpt2 on 12 tokens", COMMAND, ours, _LOADING, _loading(DISTILLED))
    run = _run_of(DISTILLED, 1, 12)
    plain = best_of(10, run)
    for work, block in (("`reproduce`", fprev.reproduce("model.fprev")), ("`portable`", fprev.portable())):
        with block:
            ours = best_of(10, run)
        yield Row(f"{work}, the same", PYTHON, ours, "the plain run", plain)
