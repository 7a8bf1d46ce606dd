"""A wiring with no structure: each element of the first factor is tried by itself."""

import math
from collections.abc import Iterator

import numpy as np

from fprev.model import limits
from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array, Bools
from fprev.model.problem.strands import ABSENT, Strand
from fprev.probe.discovery.asking import Asker
from fprev.probe.discovery.axes import packed, require_few_enough
from fprev.probe.discovery.form import Form
from fprev.probe.discovery.partners import PartnerReader

#: Of an input past the limit, whose elements are then found by halving.
_FEW_OUTPUTS = 8


def listed(ask: Asker, form: Form, bias: Array | None, wanted: int) -> tuple[Strand, Bools]:
    """One strand that lists every term, and the outputs that it has: past the limit, a few from ``wanted`` on."""
    x, y, _ = form.roles
    count = math.prod(ask.result_shape)
    chosen = np.ones(count, bool)
    elements = iter(range(ask.size(x)))
    if ask.size(x) > limits.MOST_LISTED_ELEMENTS:
        chosen = np.isin(np.arange(count), range(wanted, wanted + _FEW_OUTPUTS))
        elements = _feeding(ask, form, chosen)
    reader = None
    if y is not None and not form.term:
        reader = PartnerReader(ask, form.roles, np.arange(ask.size(y)).reshape(ask.shapes[y]))
    terms = [np.zeros((4, 0), np.intp)]
    total = 0
    for element in elements:
        impulse = ask.impulse(x, element)
        unit = ask({**form.beside(x), x: impulse}, "a single one")
        if len(outputs := np.flatnonzero((unit.ravel() != 0) & chosen)):
            own = np.full(len(outputs), element)
            partners = reader.read(impulse, unit)[outputs] if reader else own
            terms.append(np.array([outputs, own, partners, unit.ravel()[outputs] < 0]))
            require_few_enough(total := total + len(outputs))
    outputs, firsts, seconds, signs = np.concatenate(terms, axis=1)
    if y is not None:
        chosen[outputs[(seconds < 0) | (seconds >= ask.size(y))]] = False
    outputs, firsts, seconds, signs = (each[chosen[outputs]] for each in (outputs, firsts, seconds, signs))
    negated = packed(outputs, signs, count, absent=0) > 0 if 0 < signs.sum() < len(signs) else None
    second = None if y is None else packed(outputs, seconds, count)
    return Strand(np.arange(count), packed(outputs, firsts, count), second, bias, negated), chosen


def _feeding(ask: Asker, form: Form, chosen: Bools) -> Iterator[int]:
    """The elements of x that feed these outputs, found by halving."""
    x = form.roles.x
    values = ask.positive(x)
    spans = [range(ask.size(x))]
    for _ in range(4 * limits.MOST_LISTED_ELEMENTS):
        span = spans.pop()
        given = {**form.beside(x), x: values * ask.impulse(x, slice(span.start, span.stop))}
        if ask(given, "positive values in a range of elements").ravel()[chosen].any():
            if len(span) == 1:
                yield span[0]
            else:
                spans += [span[len(span) // 2 :], span[: len(span) // 2]]
        if not spans:
            return
    raise FprevError(
        "its terms follow no pattern, and too many feed one output to be listed; "
        f"give a first factor of at most {limits.MOST_LISTED_ELEMENTS:,} elements"
    )


def bias_elements(ask: Asker, number: int) -> Array:
    """For each output, flat, its element of the bias; ``ABSENT`` unless it has just one. A call for each bit."""
    numbers = np.arange(ask.size(number)).reshape(ask.shapes[number])
    found = np.zeros(ask.result_shape, np.intp)
    is_single = ask({number: 1.0}, "a bias of ones") != 0
    for bit in range(int(numbers.max()).bit_length()):
        clear, set_ = (ask({number: numbers >> bit & 1 == each}, "ones in half of the bias") != 0 for each in (0, 1))
        found = found | set_ << bit
        is_single = is_single & (clear != set_)
    return np.where(is_single & (found < numbers.size), found, ABSENT).ravel()
