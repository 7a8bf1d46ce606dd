"""Finding why a target has no summation tree, as far as calls can tell."""

import math
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from fprev.inputs.families import AMPLE_EXPONENT, order_sensitive
from fprev.inputs.sparse import Term
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.slots import Slots
from fprev.probe.order.masks import MaskOracle, Masks
from fprev.probe.order.term_weights import ample_size
from fprev.probe.symptoms import Refusal, Symptom, Why


def require_zero(caller: Caller) -> None:
    if caller.result_of_zeros.any():
        value = caller.result_of_zeros[caller.result_of_zeros != 0][0]
        raise Refusal(Symptom.ZEROS_GIVE_NAN if np.isnan(value) else Symptom.ZEROS_GIVE_MORE, value=value)


def require_repeatable(caller: Caller, random: np.random.Generator, kind: int, times: int) -> None:
    caller.require_steady(caller.dot_arrays(*order_sensitive(caller.domain, random, kind)), times)


def require_linear(slots: Slots, random: np.random.Generator) -> float:
    """Returns what a single term of 1 gives: 1 for a sum, and 1/n for a mean."""
    domain = slots.caller.domain
    last = domain.leaves - 1
    leaves = sorted({0, last, *random.integers(domain.leaves, size=3).tolist()})
    size = ample_size(domain)
    singles = slots.sparse([[Term(leaf, size)] for leaf in leaves])
    one = sorted(singles, key=lambda value: (singles.count(value), value == size))[-1]  # what most terms give
    if not math.isfinite(one):
        raise Refusal(Symptom.ONE_TERM_NOT_FINITE)
    if not any(singles):
        raise Refusal(Symptom.ONE_TERM_GIVES_ZERO)
    one = one or max(singles, key=abs)
    leaf = leaves[singles.index(one)]
    other = last - leaf if last - leaf != leaf else 0
    inputs = [[Term(leaf, -size)], [Term(leaf, 2 * size)], [Term(leaf, size), Term(other, size)]]
    negative, double, *both = slots.sparse(inputs if last else inputs[:2])
    if both == [one] and singles.count(one) == len(singles):
        raise Refusal(Symptom.LIKE_A_MAXIMUM)
    if not _near(negative, -one):
        raise Refusal(Symptom.NOT_ODD)
    if not _near(double, 2 * one):
        raise Refusal(Symptom.NOT_LINEAR)
    for leaf, value in zip(leaves, singles, strict=True):
        if value != one:
            raise _miscounted(leaf, value / one, one / size)
    if domain.has_products and not _near(slots.sparse([[Term(0, size, 2.0)]])[0], 2 * one):
        raise Refusal(Symptom.NOT_PAIRED)
    if one < 0:
        raise Refusal(Symptom.NEGATED)
    if both and not _near(both[0], 2 * one):
        raise Refusal(Symptom.NOT_ADDITIVE)
    # A narrow result gives 1/n only roughly, which would limit how far it can count.
    is_mean = one != size and abs(one / size * domain.length - 1) < 2.0 ** (1 - domain.result.precision)
    return 1 / domain.length if is_mean else one / size


def _near(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1 / 32)


def _miscounted(leaf: int, weight: float, scale: float) -> Refusal:
    """The refusal for a term of this weight beside the others, which are multiplied by ``scale``."""
    if weight == 0:
        return Refusal(Symptom.DROPPED, leaf=leaf, scale=scale)
    symptom = Symptom.SCALED_APART if _near(weight, 1) else Symptom.WEIGHTED
    return Refusal(symptom, leaf=leaf, weight=weight, scale=scale)


def require_each_once(slots: Slots, masks: Masks, most_calls: float) -> None:
    """Counts all the terms, if that takes at most ``most_calls``, and names one that does not count once."""
    leaves = masks.domain.leaves
    ranges = [range(start, min(start + masks.capacity, leaves)) for start in range(0, leaves, masks.capacity)]
    if len(ranges) > most_calls * slots.width:
        return
    wrong = _first_miscounted(slots, masks, ranges)
    while wrong and len(wrong) > 1:
        wrong = _first_miscounted(slots, masks, [wrong[: len(wrong) // 2], wrong[len(wrong) // 2 :]])
    if wrong:
        require_alone_once(slots, masks, wrong)


def require_alone_once(slots: Slots, masks: Masks, leaves: Sequence[int]) -> None:
    size = 2.0 ** (masks.mask_exponent - 2)
    for leaf, value in zip(leaves, slots.sparse([[masks.term(leaf, size)] for leaf in leaves]), strict=True):
        if math.isfinite(value) and not _near(value, size * masks.scale):
            raise _miscounted(leaf, value / (size * masks.scale), masks.scale)


def _first_miscounted(slots: Slots, masks: Masks, ranges: list[range]) -> range | None:
    for start in range(0, len(ranges), slots.width):
        batch = ranges[start : start + slots.width]
        sizes = [len(each) for each in batch]
        leaves = np.concatenate([np.arange(each.start, each.stop, dtype=np.int32) for each in batch])
        places = np.repeat(np.arange(len(batch), dtype=np.int32), sizes)
        ends = np.array([len(leaves)], np.int32)
        counts = MaskOracle(slots, masks)(places, leaves, np.ones_like(leaves), ends, len(batch))
        if len(wrong := np.flatnonzero(counts != sizes)):
            return batch[int(wrong[0])]
    return None


def depends_on_position(slots: Slots, random: np.random.Generator) -> bool:
    """Whether moving the same terms about ever changes the result."""
    caller = slots.caller
    length = caller.domain.length
    for _ in range(4):
        x, y = order_sensitive(caller.domain, random, kind=1)
        results = set()
        for _ in range(4):
            results.add(caller.on_dot(x, y, "terms of widely varying size")[slots.rows[0], slots.columns[0]].tobytes())
            order = random.permutation(length)
            x, y = (np.append(each[order], each[length:]) for each in (x, y))
        if len(results) > 1:
            return True
    return False


def refuse_unmasked(slots: Slots, masks: Masks, triples: list[list[int]], random: np.random.Generator) -> NoReturn:
    """Says why these masks do not work, although their units can be counted."""
    require_repeatable(slots.caller, random, kind=1, times=8)
    require_each_once(slots, masks, most_calls=64)
    orders = [order for a, b, c in triples for order in ((a, b, c), (c, b, a), (c, a, b))]
    results = slots.sparse([[*masks.pair(plus, minus), masks.units(leaf)] for plus, minus, leaf in orders])
    if not np.all(np.isfinite(results)):
        raise Refusal(Symptom.MASKS_OVERFLOW)
    if not np.isin(masks.counts(results), (0, 1)).all():
        raise Refusal(Symptom.NO_CANCELLING)
    format = masks.domain.dtypes[0]
    is_short = format.max_exponent < AMPLE_EXPONENT
    if depends_on_position(slots, random):
        raise Refusal(Symptom.UNABSORBED_OR_WIDE if is_short else Symptom.UNABSORBED, format=format)
    raise Refusal(Symptom.POSITION_FREE_OR_WIDE if is_short else Symptom.POSITION_FREE, format=format)


def require_orderly(slots: Slots, masks: Masks, random: np.random.Generator) -> None:
    """Refuses a target whose search failed for a cause that no further search can overcome."""
    for kind in range(6):
        require_repeatable(slots.caller, random, kind, times=48)
    require_each_once(slots, masks, most_calls=math.inf)


def refuse_treeless(slots: Slots, masks: Masks, random: np.random.Generator, why: Why) -> NoReturn:
    """Says why masks that worked at first have given answers that fit no tree."""
    require_orderly(slots, masks, random)
    if not np.isfinite(slots.sparse([masks.pair(0, masks.domain.leaves - 1)])).all():
        raise Refusal(Symptom.MASKS_OVERFLOW)
    if not depends_on_position(slots, random):
        raise Refusal(Symptom.POSITION_FREE)
    raise Refusal(why.symptom, **why.facts)
