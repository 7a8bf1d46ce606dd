"""Every output of a class, with nothing cut."""

from fprev.analysis.describe.places import boxes_of, indices_text, span_text
from fprev.model.numerics.formats import Array
from fprev.model.problem.domain import Domain
from fprev.model.summation.outputs import OutputMap, as_ranges


def member_lines(domain: Domain, outputs: OutputMap, number: int) -> list[str]:
    """A line for each block, in the notation of ``class_text``."""
    if domain.wired:
        marked = domain.result_port.array(outputs.among([number]))
        return [f"[{', '.join(map(_axis_text, box, marked.shape))}]" for box in boxes_of(marked)]
    lines = []
    for block in outputs.blocks(number):
        rows, columns = (
            indices_text(indices, size, noun, most=size)
            for indices, size, noun in zip(block, domain.grid, domain.wiring.line_nouns, strict=True)
        )
        lines.append(f"{rows} x {columns}" if domain.wiring.has_columns else rows)
    return lines


def _axis_text(indices: Array, size: int) -> str:
    return ":" if len(indices) == size else " ".join(map(span_text, as_ranges(indices)))
