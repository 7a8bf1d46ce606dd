"""Which known instructions agree with a unit that was measured."""

from dataclasses import fields, replace

import numpy as np

from fprev.model.hardware.instructions import INSTRUCTIONS, Instruction, input_name
from fprev.model.numerics.rounding import Flush
from fprev.model.spec.spec import Spec, alone
from fprev.model.summation.arithmetic import Step, Unit


def matching_instructions(spec: Spec) -> list[Instruction]:
    """Returns those with the unit's width, and its value of every parameter that the spec's domain can expose."""
    domain, shown = alone(spec, spec.domain.cell(spec.at))
    if not (shown.arithmetic and (step := shown.arithmetic.unit_step)):
        return []
    is_alone = shown.arithmetic.nodes_where(lambda each: each.unit)[: domain.length]
    width = np.bincount(shown.tree.parents[: domain.length][~is_alone], minlength=1).max()
    inputs = {domain.block.name} if domain.block else set(map(input_name, domain.factor_dtypes))
    rows = [row for row in INSTRUCTIONS if inputs <= set(row.inputs) and min(row.width, domain.length) == width]
    return [row for row in rows if _agrees(spec, row, step)]


def _agrees(spec: Spec, row: Instruction, step: Step) -> bool:
    if row.unit is None:
        return False
    hidden = set(spec.evidence.not_observable)
    # A floor that was not seen rules out those that would have been.
    formats = spec.domain.factor_dtypes
    lowest = max(
        sum(format.min_exponent for format in formats),
        sum(format.least_exponent for format in formats) + row.unit.alignment,
    )
    if row.unit.floor is not None and row.unit.floor > max(lowest, spec.domain.result.least_exponent - 1):
        hidden.discard("floor")
    same_rounding = "rounding" in hidden or replace(step.roundings[0], flush=Flush.NEVER) == row.rounding
    names = {field.name for field in fields(Unit)} - hidden
    return same_rounding and all(getattr(step.unit, name) == getattr(row.unit, name) for name in names)
