"""Where a spec or a rule does not hold, in words."""

from typing import TYPE_CHECKING

import numpy as np

from fprev.analysis.describe.places import class_text
from fprev.model.spec.spec import Spec
from fprev.model.summation.outputs import OutputMap

if TYPE_CHECKING:
    from fprev.model.rules.rule import Rule


def describe_coverage(spec: Spec) -> list[str]:
    """Returns the inputs and the outputs that a partial spec leaves out."""
    lines = [f"does not replay inputs with: {', '.join(spec.evidence.excepted)}"] if spec.evidence.excepted else []
    uncovered = ~spec.outputs.among(number for number, each in enumerate(spec.classes) if each.arithmetic)
    if uncovered.any() and not spec.formula:
        where = class_text(spec.domain, OutputMap.from_grid(uncovered.astype(np.int32)), 1)
        lines.append(f"does not replay {uncovered.sum():,} of {uncovered.size:,} outputs: {where}")
    return lines


def describe_alignment(rule: "Rule") -> list[str]:
    """Returns a warning, if the rule was seen to fail at another alignment."""
    alignment = rule.evidence.alignment
    if alignment is None or alignment <= min(each.dtype.itemsize for each in rule.domain.dtypes):
        return []
    has_offset = any(each.offset for each in rule.domain.layouts)
    where = "their layout's offset past" if has_offset else "at"
    return [
        f"ALIGNMENT MATTERS: it holds only for operands that start {where} a multiple of {alignment} bytes.",
        "Elsewhere, as for x[1:], the target gives other bits or fails; --layout C:offset=BYTES tries it there.",
    ]
