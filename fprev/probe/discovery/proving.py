"""Holding a wiring to whole numbers, which add up exactly in any order. Each call tests all the outputs."""

import numpy as np

from fprev.model.numerics.formats import FLOAT32, Bools, Floats
from fprev.model.problem.domain import Domain
from fprev.model.problem.operands import Operands
from fprev.model.problem.strand_wiring import StrandWiring
from fprev.model.problem.strands import ABSENT
from fprev.probe.discovery.asking import Asker
from fprev.probe.discovery.form import Form

_ROUNDS = 8  # enough to fit each output's constant, and then to test it
_NEARLY = 0.3  # of one term, which leaves room for the rounding of a mean


def wrong_outputs(ask: Asker, form: Form, domain: Domain) -> Bools:
    """The outputs that miss their totals, in the result's shape. Each may have its own constant, as a mean does.

    This only chooses among wirings. The one that is chosen still has to pass the final checks.
    """
    results, totals = np.array([_round(ask, form, domain) for _ in range(_ROUNDS)]).swapaxes(0, 1)
    results = form.totals(results)
    weight = (totals * totals).sum(axis=0)
    scale = np.where(weight > 0, (results * totals).sum(axis=0) / weight, 1)
    is_right = (np.abs(results - scale * totals) <= _NEARLY * np.abs(scale)).all(axis=0) & (scale != 0)
    return np.asarray(~is_right)


def _round(ask: Asker, form: Form, domain: Domain) -> tuple[Floats, Floats]:
    """The results of one call, and the exact totals. Any bias is zero, since it may have its own constant."""
    # So few elements are non-zero that totals keep four bits to spare.
    bits = min(domain.result.precision, FLOAT32.precision) - 4
    most_terms = 2.0 ** (bits - max(2, form.term.degree)) if form.term else 4.0 ** max(1, bits - 2)
    given = {}
    for number in (each for each in form.roles[:2] if each is not None):
        values = ask.random.choice(np.array([-2, -1, 1, 2], np.float32), ask.shapes[number])
        if (number == form.roles.x or form.term) and most_terms < domain.length:
            values *= ask.random.random(values.shape) * domain.length < most_terms
        given[number] = values
    operands = Operands.of(domain, [given.get(number, np.zeros(())) for number in range(len(ask.shapes))])
    totals = domain.wiring.result.array(operands.summed(operands.x, operands.y))
    return ask(given, "small whole numbers"), totals.astype(np.float64)


def repeats_a_factor(domain: Domain) -> Bools:
    """The outputs in which one element of y is in several terms, which can then not be set apart."""
    wiring = domain.wiring
    assert isinstance(wiring, StrandWiring)
    if wiring.roles.y is None:
        return np.zeros(domain.result_shape, bool)
    ordered = np.sort(wiring.y_table, axis=1)
    repeats = ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != ABSENT)).any(axis=1)
    return domain.wiring.result.array(repeats.reshape(-1, domain.grid[1])[wiring.batch_of_row[0]])
