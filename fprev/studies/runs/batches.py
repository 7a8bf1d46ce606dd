"""Whether each sample of a batch gives alone what it gives among the others."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fprev.model.errors import FprevError
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Tensor
from fprev.studies.runs.explaining import explain
from fprev.studies.runs.outputs import namesakes
from fprev.studies.runs.report import Report
from fprev.studies.runs.run import OneSample, Run
from fprev.studies.runs.sides.opening import Sides
from fprev.studies.runs.tensors.gaps import differing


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

    batch = run_on(slice(None), f"batch of {size}")
    with Sides([batch]) as sides:
        together = sides.open(batch).baseline().returned
        for sample in range(size):
            alone = run_on(slice(sample, sample + 1), f"sample {sample}")
            own = sides.open(alone).baseline().returned
            if not _agrees(own, together, sample, size, sides.store):
                break
        else:
            return None
    return sample, explain(alone, OneSample(batch.target, sample=sample, size=size))


def _agrees(own: Sequence[Tensor], together: Sequence[Tensor], sample: int, size: int, store: Store) -> bool:
    """Whether a sample gives its part of the batch's outputs. One with no batch axis, as a name, must be equal."""
    pairs = namesakes(own, together)
    if not len(own) == len(together) == len(pairs):
        raise FprevError("the model returns other parts for one sample than for the batch; put them in tensors")
    has_batch = [(a.shape[:1], b.shape[:1]) == ((1,), (size,)) for a, b in pairs]
    for (a, b), is_batched in zip(pairs, has_batch, strict=True):
        if not is_batched and (not any(has_batch) or (a.shape, a.digest) != (b.shape, b.digest)):
            problem = f"for {size} samples, the model's output {b.name} has the shape {b.shape}"
            raise FprevError(f"{problem}; give a function that returns only tensors with the batch first")
    return all(
        a.shape[1:] == b.shape[1:] and not differing(store.require(a)[:1], store.require(b)[sample : sample + 1]).any()
        for (a, b), is_batched in zip(pairs, has_batch, strict=True)
        if is_batched
    )
