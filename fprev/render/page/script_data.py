"""What the scripts read: each class's folded tree with its words, and which outputs are in which class."""

from typing import Any

import numpy as np

from fprev.analysis.describe.arithmetic import leaf_words, node_words
from fprev.model.numerics.formats import Ints
from fprev.model.problem.wiring import Direction
from fprev.model.spec.encoding import encode_part
from fprev.model.spec.spec import Spec
from fprev.model.summation.folding import BIAS_STEP
from fprev.model.summation.outputs import OutputMap, as_ranges
from fprev.render.outline import Notation, outline
from fprev.render.steps import NO_ENDING, ending_details, ending_words, step_details

_UNKNOWN = "arithmetic unknown"


def tree_data(spec: Spec) -> dict[str, Any]:
    """Of the output ``spec.at``. The parts unfold on demand, so a million terms take no more room than their spec."""
    notation = Notation(spec)
    domain, shown = notation.domain, notation.shown
    ending = ", then ".join(ending_words(domain, shown)) or NO_ENDING
    return {
        "parts": list(map(encode_part, notation.parts)),
        "terms": {part.step: _term(notation, part.step) for part in notation.parts if not part.items},
        "additions": {label: _addition(notation, label) for label in set(notation.labels)},
        "ending": shown.arithmetic and {"words": ending, "details": ending_details(shown)},
        "bias": domain.length if domain.bias else None,
        "outline": outline(notation),
    }


def _term(notation: Notation, label: int) -> dict[str, Any]:
    """The script puts the index in place of #."""
    step, is_bias = notation.step(label), label == BIAS_STEP
    return {
        "name": notation.leaf(label, "#"),
        "words": (leaf_words(step, notation.domain, is_bias) or "as given") if step else _UNKNOWN,
        "fused": bool(step and notation.domain.has_products and not (is_bias or step.roundings)),
    }


def _addition(notation: Notation, label: int) -> dict[str, Any]:
    if not (step := notation.step(label)):
        return {"words": _UNKNOWN, "details": [], "unit": False}
    return {"words": node_words(step), "details": step_details(step), "unit": step.unit is not None}


def outputs_data(spec: Spec) -> dict[str, Any]:
    """An index times the strides gives a row and a column, and their kinds give a place in the table of classes."""
    domain, outputs, shape = spec.domain, spec.outputs, spec.domain.result_shape
    if domain.wired:
        # Its own rows and columns are no sums of strides, so the last axis stands for the columns.
        outputs = OutputMap.from_grid(domain.result_port.array(outputs.grid()).reshape(-1, shape[-1] if shape else 1))
        rows = [int(np.prod(shape[axis + 1 : -1])) for axis in range(len(shape) - 1)]
        strides = [[*rows, 0], [*[0] * len(rows), 1]]
    else:
        strides = [
            [each.divisor if each.direction is direction else 0 for each in domain.wiring.result.coordinates]
            for direction in (Direction.ROW, Direction.COLUMN)
        ]
    kinds = [_ranges_of_each(outputs.row_kinds), _ranges_of_each(outputs.column_kinds)]
    return {"shape": shape, "strides": strides, "kinds": kinds, "table": outputs.table.tolist()}


def _ranges_of_each(kinds: Ints) -> list[list[tuple[int, int, int]]]:
    members = np.split(np.argsort(kinds, kind="stable"), np.cumsum(np.bincount(kinds))[:-1])
    return [[(span.start, span.stop, span.step) for span in as_ranges(each)] for each in members]
