"""The inputs on which a formula for attention must give the target's bits."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fprev.model.functions.formula import Formula
from fprev.model.numerics.formats import Array, convert
from fprev.probe.functions.attention import inputs
from fprev.probe.functions.attention.blocks import blocks_of
from fprev.probe.functions.attention.geometry import Geometry, geometry_of
from fprev.probe.functions.subject import TrialInput

#: Weights that are shown one by one, and rows that see most keys and are aimed at ties.
_WEIGHTS, _TIES = 2**19, 512
_FEWEST_ROUNDS, _MOST_ROUNDS, _MOST_AIMS = 2, 160, 24
#: For a small attention the other inputs are repeated, until this many queries have had each.
_QUERIES, _MOST_REPEATS = 64, 6


def attention_trials(formula: Formula, random: np.random.Generator) -> Iterator[TrialInput]:
    def run(arrays: Sequence[Any]) -> Array:
        return formula.result(list(map(convert, arrays, formula.domain.dtypes)))

    geometry = geometry_of(formula.domain, run)
    assert geometry
    geometry = replace(geometry, blocks=blocks_of(geometry, run))
    repeats = min(_MOST_REPEATS, math.ceil(_QUERIES / geometry.counts.size))
    for _ in range(repeats):
        yield from _cancelling(geometry, random)
    shown = geometry.counts.size * min(geometry.width, geometry.keys)
    for turn in range(np.clip(_WEIGHTS // shown, _FEWEST_ROUNDS, _MOST_ROUNDS)):
        yield TrialInput("single weights", inputs.weighing(geometry, random, 1.0))
        yield TrialInput("single weights", inputs.weighing(geometry, random, (6.0, 40.0)[turn % 2]))
        if len(geometry.blocks) > 1:
            yield TrialInput("blocks of equal weight", inputs.joining(geometry, random))
    for offset in (2.0**10, 2.0**17) * repeats:
        yield TrialInput("large scores", inputs.weighing(geometry, random, 1.0, offset))
    if geometry.is_coarse:
        full_rows = np.count_nonzero(8 * geometry.counts >= 7 * geometry.counts.max())
        for _ in range(np.clip(_TIES // full_rows, _FEWEST_ROUNDS, _MOST_AIMS)):
            yield from (TrialInput("totals at ties", each) for each in inputs.aimed_weighing(geometry, run, random))
        for _ in range(np.clip(_TIES // 4 // full_rows, _FEWEST_ROUNDS, _MOST_AIMS)):
            aimed = inputs.aimed_weighing(geometry, run, random, in_all_features=True)
            yield from (TrialInput("totals at ties", each) for each in aimed)
    # A few weights of ordinary scores would leave the exponential's small binades untried.
    for exponent in [*range(-22, 0, 2)] * repeats:
        yield TrialInput("close scores", inputs.weighing(geometry, random, 2.0**exponent))
    for _ in range(repeats):
        yield from (TrialInput(*each) for each in inputs.special(geometry, random))


def _cancelling(geometry: Geometry, random: np.random.Generator) -> Iterator[TrialInput]:
    """Inputs that leave nothing of each product but its rounding errors."""
    for turn in range(4):
        yield TrialInput("scores that cancel", inputs.cancelling_scores(geometry, turn, random))
    for _ in range(4):
        arrays = inputs.weighing(geometry, random, 1.0)
        # All scores are alike but a few, which raise the maximum from block to block.
        arrays[1][..., 0] *= -(random.random(geometry.keys) * geometry.keys < 4).astype(float)
        lines = [
            inputs.cancelling_values(geometry, turn, random)
            for turn in random.integers(64, size=geometry.width).tolist()
        ]
        arrays[2] = np.stack(lines, axis=1) * (arrays[1][..., :1] == 0)
        yield TrialInput("values that cancel", arrays)
