"""Whether a device that adds in another way would have given other bits for the same operands."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fprev.model.numerics.formats import Floats, differ
from fprev.model.numerics.rounding import nearest
from fprev.model.problem.operands import Cells, Operands
from fprev.model.replay.claim import Claim

_SHUFFLES = 6


def any_rival_differs(claim: Claim, operands: Operands, cells: Cells, results: Floats) -> bool:
    """``results`` are the claim's own."""
    return any(differ(results, rival).any() for rival in _rival_results(claim, operands, cells))


def _rival_results(claim: Claim, operands: Operands, cells: Cells) -> Iterator[Floats]:
    """The same tree on the terms in other orders; and the exact result, which stands for any wider arithmetic."""
    random, leaves = np.random.default_rng(0), np.arange(operands.x.shape[1])
    blocks = np.zeros_like(leaves) if operands.x_scales is None else leaves // operands.scale_span
    for turn in range(1 + _SHUFFLES):
        order = np.lexsort((random.random(len(leaves)) if turn else -leaves, blocks))  # a term keeps its scale
        x, y = operands.x[:, order], None if operands.y is None else operands.y[:, order]
        yield claim.results_at(replace(operands, x=x, y=y), cells)
    yield nearest(claim.exact_at(operands, cells).value, claim.domain.result)
