"""The inputs on which the formula of a variance or a norm is checked."""

from collections.abc import Iterator

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.functions.formula import Formula
from fprev.model.numerics.formats import convert
from fprev.model.summation.inner import Function
from fprev.probe.functions.norms.inputs import drawn, rows_within, special
from fprev.probe.functions.norms.outline import outline_of
from fprev.probe.functions.subject import Trial

#: Bounds on the windows, and the elements in them.
_CHECKED = 256, 2048, 2**21


def norm_trials(function: Function, formula: Formula, random: np.random.Generator) -> Iterator[Trial]:
    domain = formula.domain
    outline = outline_of(lambda arrays: formula.result([*map(convert, arrays, domain.dtypes)]), domain, function)
    if not outline:
        raise FprevError(f"the spec's formula is no {function}")
    for kind, batch in special(outline, random):
        yield from (Trial(str(kind), each) for each in batch.calls())
    for arrays in drawn(outline, random, rows_within(outline, *_CHECKED)).calls():
        yield Trial("rows that magnify its roundings", arrays)
