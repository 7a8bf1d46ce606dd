"""What wiring.js needs to name the elements in any output of a convolution, or of another reduction with no name."""

from typing import Any

from fprev.analysis.describe.wiring import GAP_WORDS
from fprev.model.problem.strands import INPUT_LETTERS, Wired
from fprev.model.spec.spec import Spec

#: In all its tables. Past this, a page shows one output of each class, so as to stay small.
_MOST_ENTRIES = 2**17


def wiring_data(spec: Spec) -> dict[str, Any] | None:
    wired = spec.domain.op
    if not isinstance(wired, Wired) or not wired.strands or spec.inner:
        return None
    tables = [{"outputs": strand.outputs, **strand.tables} for strand in wired.strands]
    if sum(table.size for each in tables for table in each.values()) > _MOST_ENTRIES:
        return None
    shapes = spec.domain.operand_shapes
    roles = {role: number for role, number in wired.roles._asdict().items() if number is not None}
    return {
        "strands": [{name: table.astype(int).tolist() for name, table in each.items()} for each in tables],
        "inputs": {role: {"name": INPUT_LETTERS[number], "shape": shapes[number]} for role, number in roles.items()},
        "gaps": GAP_WORDS[wired.gaps],
    }
