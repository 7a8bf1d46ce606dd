"""What kind of sum a function is, and which part each input plays in it. It takes a dozen calls."""

import math
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from fprev.model.numerics.formats import Bools, Floats, same_bits
from fprev.model.problem.maps import MAPS, Map
from fprev.model.problem.strands import Roles
from fprev.probe.discovery.asking import Asker, Given
from fprev.probe.symptoms import Refusal, Symptom

_ORDINARY = "ordinary values in some inputs, and zeros in the others"
_IMPULSES = 4  # an element may feed no output, so a few are tried
_WIDEST_REACH = 30  # binades, which is more than float32 keeps of a smaller term
_ROUGHLY = 2.0**-5  # a few roundings in bfloat16


class Form(NamedTuple):
    roles: Roles
    term: Map | None = None  #: the map whose values are added
    root: Map | None = None  #: the map of their total

    def beside(self, number: int) -> Given:
        """What the other inputs must hold for this one to reach the result."""
        x, y, _ = self.roles
        if self.term or y is None or number not in (x, y):
            return {}
        return {y if number == x else x: 1.0}

    def totals(self, results: Floats) -> Floats:
        """About the totals that give these results."""
        return results ** (1 / self.root.degree) if self.root else results


def form_of(ask: Asker) -> Form:
    if (zeros := ask.caller.result_of_zeros).any():
        value = float(zeros[zeros != 0][0])
        raise Refusal(Symptom.ZEROS_GIVE_NAN if math.isnan(value) else Symptom.ZEROS_GIVE_MORE, value=value)
    values = {number: _small(ask, number) for number in range(len(ask.shapes))}
    alone = {number: ask({number: own}, _ORDINARY) for number, own in values.items()}
    added = [number for number, result in alone.items() if result.any()]
    pairs = [
        pair
        for pair in combinations(sorted(values.keys() - added), 2)
        if ask({number: values[number] for number in pair}, _ORDINARY).any()
    ]
    if not (added or pairs):
        raise Refusal(Symptom.NOTHING_FEEDS)
    if len(pairs) > 1 or len(added) + len(pairs) > 2:
        raise Refusal(Symptom.SEVERAL_SUMS)
    if pairs:
        form = Form(Roles(*pairs[0], *added))
    elif mapped := _mapped_form(ask, added, values[added[0]], alone[added[0]]):
        form = mapped
    else:
        # Of two that are added, the bias is the one with fewer terms in an output.
        x, *bias = sorted(added, key=lambda number: -np.abs(ask({number: 1.0}, _ORDINARY)).max())
        form = Form(Roles(x, None, *bias))
    for number in form.roles:
        if number is not None and not form.term:
            _require_linear(ask, form, number, values[number])
    _require_others_idle(ask, form, values)
    for pair in pairs:
        _require_single_products(ask, *pair)
        _require_single_products(ask, *pair[::-1])
    return form


def _small(ask: Asker, number: int) -> Floats:
    """Positive values so small that any map of them adds up within the result's range."""
    room = ask.domain.result.max_exponent - 6 - ask.size(number).bit_length()
    steepest = math.ceil(max(each.degree for each in MAPS.values()))
    exponent = max(min(0, room // steepest), ask.domain.dtypes[number].min_exponent)
    return ask.stored(number, np.ldexp(ask.positive(number), exponent))


def _are_near(ask: Asker, got: Floats, expected: Floats) -> bool:
    slack = _ROUGHLY * np.abs(expected).max() + 2.0**ask.domain.result.min_exponent
    return bool((np.abs(got - expected) <= slack).all() or not np.isfinite(expected).all())


def _require_linear(ask: Asker, form: Form, number: int, values: Floats) -> None:
    """Refuses a target that is not roughly proportional to this input. An exact test comes with the wiring."""
    given = dict(form.beside(number))
    once, negated = (ask(given | {number: sign * values}, "positive values, and their negatives") for sign in (1, -2))
    if not _are_near(ask, negated, -2 * once):
        raise Refusal(Symptom.NOT_PROPORTIONAL, input=number)


def _mapped_form(ask: Asker, added: list[int], values: Floats, once: Floats) -> Form | None:
    """Tries the rows of ``MAPS``, by what negating, doubling and adding do. None if it may be a plain sum.

    ``once`` is the result with these positive values in the first of the inputs that are ``added``.
    """
    x = added[0]
    negated = ask({x: -values}, "negative values")
    terms = [it for it in MAPS.values() if it.is_for_terms and np.array_equal(negated, once * it(-1.0) / it(1.0))]
    if not terms:
        return None
    twice = ask({x: 2 * values}, "doubled values")
    roots = [None, *(each for each in MAPS.values() if each.is_for_totals)]
    forms = [
        Form(Roles(*added), term, root)
        for root, term in product(roots, terms)
        if _are_near(ask, twice, once * 2.0 ** (term.degree * (root.degree if root else 1)))
    ]
    if np.array_equal(negated, -once) and _are_near(ask, twice, 2 * once):
        return None
    # A variance of equal elements is zero, but for the rounding of their mean.
    ones = np.abs(ask({x: 1.0}, "ones"))
    if not forms or ones.max() <= np.abs(once).max() * 2.0 ** -(ask.domain.result.precision // 2):
        raise Refusal(Symptom.NOT_PROPORTIONAL, input=x)
    if len(forms) == 1:
        return forms[0]
    first, second, both = _apart_and_together(ask, x)
    for form in forms:
        total = form.totals(first) + form.totals(second)
        if not len(both) or _are_near(ask, both, form.root(total) if form.root else total):
            return form
    raise Refusal(Symptom.NOT_ADDITIVE)


def _apart_and_together(ask: Asker, x: int) -> tuple[Floats, Floats, Floats]:
    """What two sets of ones give, alone and together, in the outputs that both feed. A long sum of ones may stall."""
    count = 2
    while True:
        elements = ask.random.choice(ask.size(x), min(count, ask.size(x)), replace=False)
        first, second = (ask({x: ask.impulse(x, each)}, "ones among zeros") for each in np.array_split(elements, 2))
        shared = (first > 0) & (second > 0)
        if shared.any() or count >= ask.size(x):
            return first[shared], second[shared], ask({x: ask.impulse(x, elements)}, "ones among zeros")[shared]
        count *= 4


def _require_others_idle(ask: Asker, form: Form, values: Given) -> None:
    used = {number: values[number] for number in form.roles if number is not None}
    if len(used) < len(values) and not same_bits(ask(used, _ORDINARY), ask(values, _ORDINARY)).all():
        raise Refusal(Symptom.SEVERAL_SUMS)


def _require_single_products(ask: Asker, lone: int, other: int) -> None:
    """One element of a factor gives each output at most one element of the other, however large the rest are."""
    for element in ask.random.integers(ask.size(lone), size=_IMPULSES):
        impulse = ask.impulse(lone, element)
        if (unit := ask({lone: impulse, other: 1.0}, "a single one, times ones")).any():
            break
    else:
        return

    def gives_powers_of_two(reach: int, among: Bools, slack: float) -> bool:
        powers = np.ldexp(1.0, ask.random.integers(-reach, reach + 1, ask.shapes[other], np.int32))
        got = ask({lone: impulse, other: powers}, "a single one, times powers of two")
        exponents = np.log2(got[among] / unit[among])
        return bool((np.abs(exponents - np.rint(exponents)) <= slack).all() and (slack or not got[~among].any()))

    formats = ask.domain.dtypes[other], ask.domain.result
    above_subnormals = int(np.frexp(np.abs(unit).max())[1]) - 4 - ask.domain.result.min_exponent
    reach = min(_WIDEST_REACH, above_subnormals, *(min(it.max_exponent, -it.min_exponent) - 2 for it in formats))
    if reach > 0 and not gives_powers_of_two(reach, unit != 0, 0.0):
        is_large = np.abs(unit) > _ROUGHLY * np.abs(unit).max()
        is_roughly_right = all(gives_powers_of_two(1, is_large, _ROUGHLY) for _ in range(2 * _IMPULSES))
        raise Refusal(Symptom.TRANSFORMED if is_roughly_right else Symptom.SHARED_FACTOR, input=lone)
