"""A target's bits on a few fixed inputs: what is left to compare when it has no spec that replays.

Results that differ prove a difference. Results that agree prove nothing about other inputs.
"""

from collections.abc import Sequence

import numpy as np

from fprev.model.numerics.formats import Floats
from fprev.model.problem.domain import Domain
from fprev.model.summation.evidence import sample_values
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.opening import opened
from fprev.targets.request import Request

INPUTS = 16  # part of the format of a guard's file


def results_of(request: Request, largest: Sequence[tuple[int, ...]] | None = None) -> Floats:
    """Returns its results for each fixed input. Those are the leading elements of arrays of the ``largest`` shapes."""
    with opened(request) as target:
        caller = Caller(request, target, None)
        inputs = (_input(caller.domain, seed, largest) for seed in range(INPUTS))
        results = [caller.domain.wiring.result.array(caller.run(arrays, "a fixed input")) for arrays in inputs]
    return np.where(np.isnan(results), np.nan, results)


def _input(domain: Domain, seed: int, largest: Sequence[tuple[int, ...]] | None) -> list[Floats]:
    arrays = []
    for number, (shape, _, format) in enumerate(domain.operands):
        whole = largest[number] if largest else shape
        elements = np.ravel_multi_index(np.indices(shape, sparse=True), whole).ravel() if shape else np.zeros(1, int)
        values = sample_values(seed, number, elements, format).reshape(shape)
        arrays.append(values if number < len(domain.dtypes) else np.abs(values))
    return arrays
