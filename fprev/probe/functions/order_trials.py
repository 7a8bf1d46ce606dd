"""Inputs that show the order of the sum inside a function of vectors, in a few calls at any length.

A rule's other steps are checked in full at one length. Ordinary values hide a late or a small part of a long sum, so
each of these inputs has terms in one stretch alone.
"""

from collections.abc import Iterator

import numpy as np

from fprev.model.functions.formula import Formula
from fprev.model.functions.nodes import Greatest
from fprev.probe.functions.subject import TrialInput

#: Two orders of one stretch give other bits about one time in four, even after a root.
_INPUTS = 96
#: Beside a maximum of about 0, its exponential is zero in float64 too.
_FAR_BELOW = -800.0


def order_trials(formula: Formula, random: np.random.Generator) -> Iterator[TrialInput]:
    (n,) = formula.domain.operand_shapes[0]
    others = [random.standard_normal(n) for _ in formula.domain.dtypes[1:]]
    silent = _FAR_BELOW if any(isinstance(node, Greatest) for node in formula.nodes) else 0.0
    for turn in range(_INPUTS):
        width = n if turn % 4 == 0 else min(n, round(2 ** random.uniform(2, max(3, n.bit_length()))))
        start = int(random.integers(n - width + 1)) if turn % 4 == 1 else n - width
        x = np.full(n, silent, formula.domain.dtypes[0].dtype)
        x[start : start + width] = random.standard_normal(width)
        yield TrialInput("terms in one stretch", [x, *others])
