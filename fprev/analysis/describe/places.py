"""Sets of outputs in words: by rows and columns where users know those, and otherwise by indices into the result."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from fprev.analysis.describe.phrases import at_most, plural
from fprev.model.numerics.formats import Array
from fprev.model.problem.domain import Domain
from fprev.model.summation.outputs import OutputMap, as_ranges

# So that a class takes about a line.
_MOST_BLOCKS = 4
_MOST_RANGES = 6


def _ranges(indices: Array, most: int) -> list[str]:
    texts = []
    for span in as_ranges(indices):
        ends = f"{span[0]}-{span[-1]}" if len(span) > 1 else f"{span[0]}"
        texts.append(f"{ends} step {span.step}" if span.step > 1 else ends)
    return at_most(texts, most)


def indices_text(indices: Array, size: int, noun: str, most: int = _MOST_RANGES) -> str:
    """Returns words such as "rows 0-7, 16-30 step 2"."""
    if len(indices) == size:
        return f"all {noun}s"
    return f"{plural(noun, len(indices))} {', '.join(_ranges(indices, most))}"


def box_text(box: Sequence[Array], shape: tuple[int, ...], most: int = _MOST_RANGES) -> str:
    """Returns words such as "[:, 0-3 7]", for the outputs that have these indices along each axis."""
    axes = [":" if len(own) == size else " ".join(_ranges(own, most)) for own, size in zip(box, shape, strict=True)]
    return f"[{', '.join(axes)}]"


def _boxes(marked: Array) -> Iterator[list[Array]]:
    """Yields boxes that cover the marks. Along each axis in turn, indices that have the same marks go together."""
    if marked.ndim == 0:
        yield []
        return
    kinds = OutputMap.from_grid(marked.reshape(len(marked), -1)).row_kinds
    for kind in range(kinds.max() + 1):
        span = np.flatnonzero(kinds == kind)
        if marked[span[0]].any():
            yield from ([span, *others] for others in _boxes(marked[span[0]]))


def marks_text(marked: Array) -> str:
    """Returns one line that says which elements of an array are marked."""
    boxes = [box_text(box, marked.shape) for box in islice(_boxes(marked), _MOST_BLOCKS + 1)]
    return "; ".join(at_most(boxes, _MOST_BLOCKS))


def block_texts(domain: Domain, outputs: OutputMap, number: int, most: int = _MOST_RANGES) -> Iterator[str]:
    """Yields the words for each block of a class's outputs, with at most so many ranges along one axis."""
    wiring = domain.wiring
    if wiring.line_nouns:
        sizes = len(outputs.row_kinds), len(outputs.column_kinds)
        for block in outputs.blocks(number):
            rows, columns = (indices_text(*it, most) for it in zip(block, sizes, wiring.line_nouns, strict=True))
            yield f"{rows} x {columns}" if wiring.has_columns else rows
    elif (marked := wiring.result.array(outputs.among([number]))).all():
        yield "all of them"
    else:
        yield from (box_text(box, marked.shape, most) for box in _boxes(marked))


def class_text(domain: Domain, outputs: OutputMap, number: int) -> str:
    """Returns one line that says which outputs are in a class."""
    return "; ".join(at_most(list(islice(block_texts(domain, outputs, number), _MOST_BLOCKS + 1)), _MOST_BLOCKS))
