"""Whether each sample of a batch gives alone what it gives among the others."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array
from fprev.studies.runs.explaining import explain
from fprev.studies.runs.gaps import differing
from fprev.studies.runs.live import Run
from fprev.studies.runs.report import Report
from fprev.studies.runs.sides import Sides


def first_sample_that_varies(
    model: Callable[..., Any], inputs: Sequence[Any], named_inputs: Mapping[str, Any]
) -> tuple[int, Report] | None:
    sizes = {each.shape[0] for each in (*inputs, *named_inputs.values()) if getattr(each, "shape", ())}
    if len(sizes) != 1 or min(sizes) < 2:
        found = f"these have {sorted(sizes)}" if sizes else "unpack a tuple with *, or a dict with **"
        raise FprevError(f"give tensors whose first axis is one batch of two or more; {found}")
    (size,) = sizes

    def run_on(rows: slice, name: str) -> Run:
        def cut(value: Any) -> Any:
            return value[rows] if getattr(value, "shape", ()) else value

        def run() -> Any:
            return model(*map(cut, inputs), **{key: cut(value) for key, value in named_inputs.items()})

        run.__name__ = name
        return Run(run)

    def returned(run: Run, rows: int) -> list[Array]:
        tensors = sides.open(run).conduct().returned
        if odd := next((each for each in tensors if each.shape[:1] != (rows,)), None):
            problem = f"for {rows} sample(s), the model's output {odd.name} has the shape {odd.shape}"
            raise FprevError(f"{problem}; give a function that returns only tensors with the batch first")
        return list(map(sides.store.require, tensors))

    batch = run_on(slice(None), f"batch of {size}")
    with Sides([batch], None) as sides:
        together = returned(batch, size)
        for sample in range(size):
            alone = run_on(slice(sample, sample + 1), f"sample {sample}")
            pairs = zip(returned(alone, 1), together, strict=True)
            if any(own.shape[1:] != all.shape[1:] or differing(own[0], all[sample]).any() for own, all in pairs):
                break
        else:
            return None
    return sample, explain(alone, batch)
