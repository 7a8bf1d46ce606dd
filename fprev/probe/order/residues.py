"""Masks for a result so coarse that it shows only a few of the units that they absorb, such as a float16 mean.

The search then counts by residues, as native/search/residues.hpp explains.
"""

import math
from dataclasses import replace

import numpy as np

from fprev.model.causes import Cause
from fprev.model.errors import UnexplainedError
from fprev.model.numerics.formats import FLOAT16, FLOAT32
from fprev.model.numerics.rounding import nearest
from fprev.model.system.core import core
from fprev.probe.calling.slots import Slots
from fprev.probe.order.masks import Blur, Masks, triple_probes

#: The share by which a total may be off: if it is scaled in float32, and if it or the constant is float16 first.
_PRECISE_DOUBT = 2.0**-15
_ROUGH_DOUBT = 2.0**-10
#: More units would make a total of so many steps that this error hid the residue.
_CAPACITIES = {_PRECISE_DOUBT: 1023, _ROUGH_DOUBT: 127}
#: A rough scaling sends about every second total near a tie the wrong way.
_TIES = 16
#: In the middle of its binade, a mask has the same last bit whichever way a unit moves it.
_SIGNIFICAND = 1.5


def _step(masks: Masks) -> float:
    """The sum that the least step of the result stands for."""
    return 2.0**masks.domain.result.least_exponent / masks.scale


def _last_bit(masks: Masks) -> float:
    """A mask's last bit in float32. Narrower additions absorb enough without residues, and wider ones nothing."""
    return 2.0 ** (masks.mask_exponent + 1 - FLOAT32.precision)


def _is_float16_mean(masks: Masks) -> bool:
    """Whether residues may be needed. Any other terms, or products, have the range for larger masks."""
    return masks.domain.dtypes == (FLOAT16,) and masks.domain.result == FLOAT16 and masks.scale < 1


def candidate_like(plain: Masks) -> Masks | None:
    """Masks to try, with the largest units that they absorb, unless the result shows smaller ones with ease."""
    if not _is_float16_mean(plain) or _step(plain) > _last_bit(plain) / 2:
        return None
    unit_exponent = min(plain.unit_exponent, math.ceil(math.log2(max(_step(plain), _last_bit(plain) / 4))))
    return replace(plain, unit_exponent=unit_exponent, sign=1, mask_significand=_SIGNIFICAND)


def reading_steps(masks: Masks) -> Masks:
    """Masks whose units are the least that residues need, and whose counts are steps of the result."""
    unit = _last_bit(masks) / core.RESIDUE_MODULUS
    scale = 2.0**masks.domain.result.least_exponent / unit
    return replace(masks, unit_exponent=int(math.log2(unit)), scale=scale)


def calibrated(slots: Slots, masks: Masks, triples: list[list[int]], random: np.random.Generator) -> Masks | None:
    """Masks that count by residues, from ones that absorb one unit; or None, if the target gives no residues."""
    if masks.leaves_residue or not _rounds_to_last_bit(slots, masks, triples):
        return None
    doubt = _PRECISE_DOUBT if _scales_precisely(slots, masks, random) else _ROUGH_DOUBT
    blur = Blur(_step(masks) / _last_bit(masks) * core.RESIDUE_MODULUS, doubt)
    return replace(masks, capacity=_CAPACITIES[doubt], blur=blur)


def _rounds_to_last_bit(slots: Slots, masks: Masks, triples: list[list[int]]) -> bool:
    """Whether a term passes whole outside the masks' ancestor, and as a multiple of their last bit inside."""
    probes = triple_probes(masks, triples)
    last_bit = _last_bit(masks)
    step = _step(masks)
    outside = masks.counts(slots.sparse(probes))
    for term in (0.375 * last_bit, 0.625 * last_bit):
        inputs = [[plus, minus, masks.term(unit.leaf, masks.sign * term)] for plus, minus, unit in probes]
        totals = reading_steps(masks).counts(slots.sparse(inputs)) * step
        inside = totals - outside * term
        if np.any(np.abs(inside - np.rint(inside / last_bit) * last_bit) > step / 2 + totals * _ROUGH_DOUBT):
            return False
    return True


def _scales_precisely(slots: Slots, masks: Masks, random: np.random.Generator) -> bool:
    """Whether totals of many steps, just short of a tie or just past one, go to the nearest step."""
    steps = random.integers(520, 1020, _TIES) + np.resize([0.49, 0.51], _TIES)
    totals = masks.sign * steps * _step(masks)
    heads = nearest(totals, FLOAT16)
    tails = nearest(totals - heads, FLOAT16)
    inputs = [[masks.term(0, head), masks.term(1, tail)] for head, tail in zip(heads, tails, strict=True)]
    return np.array_equal(reading_steps(masks).counts(slots.sparse(inputs)), np.rint(steps))


def refuse_if_too_coarse(masks: Masks) -> None:
    """Refuses a mean for which no masks work because it is too long."""
    if _is_float16_mean(masks) and _step(masks) > _last_bit(masks) / 2:
        most = _last_bit(masks) / 2 / 2.0**FLOAT16.least_exponent
        raise UnexplainedError(
            f"the order cannot be seen: the sum is divided by {1 / masks.scale:,.0f}, and past {most:,.0f} the least "
            "step of a float16 result is more than float32 rounds off the largest float16 term; "
            "reveal the sum, or a shorter mean",
            cause=Cause.RANGE,
        )
