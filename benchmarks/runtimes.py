"""Real models across runtimes: whether each report is complete, with a cause for every source, and how long it takes.

Run as `python -m benchmarks.runtimes [part of a row's name ...]`. It downloads about 500 MB.
"""

import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import fprev
from benchmarks.timing import best_of, print_heading, print_row

Pair = tuple[Callable[[], Any], Callable[[], Any]]


def compiled_distilgpt2() -> Pair:
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").requires_grad_(False)
    tokens = torch.randint(30_000, (1, 12), generator=torch.Generator().manual_seed(0))
    compiled = torch.compile(model)
    return lambda: model(tokens, use_cache=False).logits, lambda: compiled(tokens, use_cache=False).logits


def exported_mini_lm() -> Pair:
    import onnxruntime
    import torch
    import transformers
    from huggingface_hub import hf_hub_download

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name, add_pooling_layer=False).requires_grad_(False)
    session = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    given = transformers.AutoTokenizer.from_pretrained(name)(
        ["The ferry leaves shortly after sunrise."], return_tensors="np"
    )
    tensors = {key: torch.from_numpy(each) for key, each in given.items()}
    return lambda: model(**tensors).last_hidden_state, lambda: session.run(None, dict(given))[0]


def jax_transformer(transform: str) -> Pair:
    import jax

    from tests.support.runtimes import transformer_in_jax

    model, x = transformer_in_jax(blocks=2)
    if transform == "jit":
        compiled = jax.jit(model)
        return lambda: model(x[0]), lambda: compiled(x[0])
    return lambda: model(x[1]), lambda: jax.vmap(model)(x)[1]


ROWS: dict[str, Callable[[], Pair]] = {
    "distilgpt2, eager against compiled": compiled_distilgpt2,
    "MiniLM, PyTorch against its ONNX file": exported_mini_lm,
    "Two blocks in JAX, eager against jit": lambda: jax_transformer("jit"),
    "Two blocks in JAX, eager against vmap": lambda: jax_transformer("vmap"),
}


def main(*wanted: str) -> None:
    print_heading("Sides", "Only rounding", "Complete", "Sources", "Causes", "Two first runs", "Listing", "With causes")
    for name, make in ROWS.items():
        if any(part in name for part in wanted or [""]):
            a, b = make()
            plain = best_of(1, a) + best_of(1, b)
            listing = best_of(1, lambda a=a, b=b: fprev.explain(a, b, causes=False))
            started = time.perf_counter()
            report = fprev.explain(a, b)
            seconds = (f"{each:.1f} s" for each in (plain, listing, time.perf_counter() - started))
            causes = Counter(" and ".join(each.causes) for each in report.sources)
            listed = ", ".join(f"{count} {cause}" for cause, count in causes.most_common())
            print_row([name, report.only_rounding, report.complete, len(report.sources), listed, *seconds])
            if os.environ.get("FPREV_SHOW_REPORTS"):
                print(report)


if __name__ == "__main__":
    main(*sys.argv[1:])
