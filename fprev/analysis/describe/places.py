"""Sets of outputs in words."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from fprev.analysis.describe.phrases import at_most, plural
from fprev.model.numerics.formats import Array
from fprev.model.problem.domain import Domain
from fprev.model.summation.outputs import OutputMap, as_ranges

_MOST_BOXES = 4


def indices_text(indices: Array, size: int, noun: str, most: int = 6) -> str:
    if len(indices) == size:
        return f"all {noun}s"
    spans = [span_text(each) for each in as_ranges(indices)]
    return f"{plural(noun, len(indices))} {', '.join(at_most(spans, most))}"


def span_text(span: range) -> str:
    if len(span) == 1:
        return f"{span[0]}"
    return f"{span[0]}-{span[-1]}" if span.step == 1 else f"{span[0]}-{span[-1]} step {span.step}"


def outputs_text(spans: Sequence[Array], shape: tuple[int, ...]) -> str:
    """All the outputs that have these indices along each axis."""
    axes = [
        ":" if len(span) == size else " ".join(at_most([span_text(each) for each in as_ranges(span)], 4))
        for span, size in zip(spans, shape, strict=True)
    ]
    return f"[{', '.join(axes)}]"


def boxes_of(marked: Array) -> Iterator[list[Array]]:
    """Along the first axis, the indices that have the same marks go together; and so on along the others."""
    if marked.ndim == 0:
        yield []
        return
    kinds = OutputMap.from_grid(marked.reshape(len(marked), -1)).row_kinds
    for kind in range(kinds.max() + 1):
        span = np.flatnonzero(kinds == kind)
        if marked[span[0]].any():
            yield from ([span, *others] for others in boxes_of(marked[span[0]]))


def _boxes_text(marked: Array) -> str:
    if marked.all():
        return "all of them"
    texts = [outputs_text(box, marked.shape) for box in islice(boxes_of(marked), _MOST_BOXES + 1)]
    return "; ".join(texts if len(texts) <= _MOST_BOXES else [*texts[:_MOST_BOXES], "..."])


def class_text(domain: Domain, outputs: OutputMap, number: int) -> str:
    """Which outputs are in a class."""
    if domain.wired:
        return _boxes_text(domain.result_port.array(outputs.among([number])))
    sizes, blocks = (len(outputs.row_kinds), len(outputs.column_kinds)), []
    for lines in outputs.blocks(number):
        rows, columns = map(indices_text, lines, sizes, domain.wiring.line_nouns)
        blocks.append(f"{rows} x {columns}" if domain.wiring.has_columns else rows)
    return "; ".join(at_most(blocks, 3))
