"""The inputs on which the formula of a variance or a norm is checked."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.functions.formula import Formula
from fprev.model.numerics.formats import FLOAT32, Array, convert
from fprev.model.summation.inner import Function
from fprev.probe.functions.norms.inputs import drawn, for_all_outputs, rows_within, special
from fprev.probe.functions.norms.outline import outline_of
from fprev.probe.functions.norms.running import running_outline
from fprev.probe.functions.subject import TrialInput

#: Bounds on the windows, and the elements in them.
_CHECKED = 256, 2048, 2**21
#: Bounds on the calls that aim at all outputs, and the elements in them. A root that is sometimes off shows in 1 of 40.
_AT_ALL_OUTPUTS = 96, 768, 2**23


def norm_trials(function: Function, formula: Formula, random: np.random.Generator) -> Iterator[TrialInput]:
    domain = formula.domain

    def call(arrays: Sequence[Any]) -> Array:
        return formula.result([*map(convert, arrays, domain.dtypes)])

    outline = running_outline(call, domain) if function is Function.RUNNING_NORM else outline_of(call, domain, function)
    if not outline:
        raise FprevError(f"the spec's formula is no {function}")
    for kind, batch in special(outline, random):
        yield from (TrialInput(str(kind), each) for each in batch.calls())
    for arrays in drawn(outline, random, rows_within(outline, *_CHECKED)).calls():
        yield TrialInput("rows that magnify its roundings", arrays)
    if domain.result.precision < FLOAT32.precision or not outline.is_norm:
        fewest, most, elements = _AT_ALL_OUTPUTS
        calls = int(np.clip(elements // math.prod(outline.windows.whole), fewest, most))
        yield from (TrialInput("ties in all outputs", each) for each in for_all_outputs(outline, random, calls))
