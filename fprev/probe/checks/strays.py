"""Holding outputs to whole numbers with no replay, and naming an element that has gone astray."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fprev.inputs.picked import Picked
from fprev.inputs.whole_numbers import WholeNumbers, exact_total
from fprev.model.numerics.formats import Array, Bools, Floats, widen
from fprev.model.problem.domain import Domain
from fprev.model.problem.wiring import Direction
from fprev.probe.calling.caller import Caller
from fprev.probe.symptoms import Refusal, Symptom

WHOLE_NUMBERS = "distinct whole numbers"
_NEARLY = 0.2  # a scaled total is this close to its whole number
_SHRINKING = 8  # of the window, when a total may have been rounded


def are_off(results: Floats, totals: Floats, scale: float) -> Bools:
    return np.asarray(~(np.abs(results / scale - totals) < 0.5) & ~(np.isnan(results) & np.isnan(totals)))


def needs_showing(domain: Domain) -> bool:
    """Whether elements could be misplaced. A lone sum has nothing to pair up, and its terms have been counted."""
    return domain.has_products or domain.grid != (1, 1)


def _outputs_off(caller: Caller, picked: Picked, totals: Floats, scale: float) -> Bools | None:
    """Calls the target, and returns the outputs that miss their totals, or None if none does."""
    result = caller.run_picked(picked, f"a check on {WHOLE_NUMBERS}")
    table = result.table(picked.rows, picked.columns) if picked.is_pooled else None
    if table is None:
        return are_off(widen(result.whole()), picked.spread(totals), scale)
    off = are_off(table, totals, scale)
    return picked.spread(off) if off.any() else None


def require_own_terms(caller: Caller, outputs: Bools, scale: float, random: np.random.Generator) -> Counter[str]:
    """Holds these outputs to whole numbers. An error that no single element explains is put down to rounding."""
    domain = caller.domain
    passed = Counter[str]()
    numbers = WholeNumbers.within(domain, domain.result.precision - (1 if scale == 1 else 3))
    while needs_showing(domain):
        for picked, totals in numbers.pooled(random):
            off = _outputs_off(caller, picked, totals, scale)
            if off is not None and (off := off & outputs).any():
                blame_an_element(caller, picked.arrays(domain), divmod(int(off.argmax()), domain.grid[1]), scale)
                break
            passed[WHOLE_NUMBERS] += 1
        else:
            return passed
        numbers = replace(numbers, window=min(numbers.window, domain.length) // _SHRINKING)
        if numbers.window < 1:
            raise Refusal(Symptom.CANNOT_COUNT)
    return passed


def require_alike_in_all_outputs(caller: Caller, scale: float, random: np.random.Generator) -> None:
    """Names a term that seems dropped, but has only gone astray. Were it dropped, no output would be right."""
    domain = caller.domain
    if domain.grid == (1, 1):
        return
    for picked, totals in WholeNumbers(domain, domain.length).pooled(random):
        off = _outputs_off(caller, picked, totals, scale)
        if off is not None and (off := off & caller.steady).any():
            if not off[caller.steady].all():
                blame_an_element(caller, picked.arrays(domain), divmod(int(off.argmax()), domain.grid[1]), scale)
            return


def blame_an_element(caller: Caller, failing: Sequence[Array], cell: tuple[int, int], scale: float) -> None:
    """Refuses if the output is still wrong with the bias alone, or with one element of the first factor."""
    domain = caller.domain
    arrays = list(failing)
    facts = {"cell": cell, "output": f"output {domain.output(*cell)}" if domain.result_shape else "the result"}

    def is_wrong_with(elements: Array) -> bool:
        arrays[0] = np.zeros_like(failing[0])
        arrays[0].flat[elements] = failing[0].flat[elements]
        caller.write(arrays)
        result = caller.launch(lambda: f"part of a check on {WHOLE_NUMBERS}").at(*map(np.array, cell))
        # Misplaced whole numbers still give a whole number. Anything else is a matter of scaling or rounding.
        is_whole = abs(result / scale - np.rint(result / scale)) < _NEARLY
        return bool(is_whole and are_off(result, exact_total(domain, arrays, cell), scale))

    elements = np.flatnonzero(failing[0])
    if domain.bias:
        if is_wrong_with(elements[:0]):
            raise Refusal(Symptom.STRAY_BIAS, **facts)
        arrays[domain.factors] = np.zeros_like(failing[domain.factors])
    while len(elements) > 1:
        wrong_half = next((half for half in np.array_split(elements, 2) if is_wrong_with(half)), None)
        if wrong_half is None:
            return
        elements = wrong_half
    if not is_wrong_with(elements):
        return
    element = [int(index) for index in np.unravel_index(elements[0], failing[0].shape)]
    if domain.einsum.factors[0].position(tuple(element))[Direction.ROW] != cell[0]:
        symptom = Symptom.STRAY_ELEMENT
    elif domain.wiring.scales:
        symptom = Symptom.MISSING_SCALES
    else:
        symptom = Symptom.MISSING_PRODUCT if domain.has_products else Symptom.MISSING_ELEMENT
    raise Refusal(symptom, element=element, **facts)
