"""The inputs on which the formula of a variance or a norm is checked."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.functions.formula import Formula
from fprev.model.numerics.formats import FLOAT32, Array, convert
from fprev.model.summation.inner import Function
from fprev.probe.functions.norms.inputs import drawn, for_all_outputs, in_every_binade, rows_within, special
from fprev.probe.functions.norms.outline import outline_of
from fprev.probe.functions.norms.running import running_outline
from fprev.probe.functions.subject import TrialInput

#: Bounds on the windows, and the elements in them.
_CHECKED = 256, 2048, 2**21
#: Bounds on the calls that aim at all outputs, and the elements in them. A root that is sometimes off shows in 1 of 40.
_AT_ALL_OUTPUTS = 96, 768, 2**23
#: Bounds on the rows of all sizes, and the elements in them; and on their calls. Behind 16 bits, a root that is off in
#: a sixteenth of one binade shows in about 1 of 3,000.
_OF_ALL_SIZES = 256, 2**15, 2**21
_MOST_CALLS_OF_ALL_SIZES = 2048
_SHARE_WITHOUT_TIES = 8  # since then any row shows its root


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
    if not outline.running:
        calls = min(math.ceil(rows_within(outline, *_OF_ALL_SIZES) / outline.windows.count), _MOST_CALLS_OF_ALL_SIZES)
        if domain.result.precision >= FLOAT32.precision:
            calls = math.ceil(calls / _SHARE_WITHOUT_TIES)
        yield from (TrialInput("rows of all sizes", each) for each in in_every_binade(outline, random, calls))
