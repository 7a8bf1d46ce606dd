"""Finding masks and units that work on a target, by trying them."""

import logging
import math
from dataclasses import replace
from itertools import product

import numpy as np

from fprev.inputs.families import AMPLE_EXPONENT
from fprev.inputs.sparse import Sparse
from fprev.model.numerics.formats import FLOAT16, FLOAT32, Format
from fprev.model.problem.domain import Domain
from fprev.model.system.core import core
from fprev.probe.calling.slots import Slots
from fprev.probe.order import diagnosis, residues
from fprev.probe.order.masks import CAPACITY_FOR_GUESSES, Masks, triple_probes
from fprev.probe.order.term_weights import weigh_terms
from fprev.probe.symptoms import Refusal, Symptom

log = logging.getLogger(__name__)

#: With so many units in a probe, a wider range would save few calls.
_AMPLE_CAPACITY = 255
#: Bits of a count to try, where the result's own are too many: those that a narrow step inside may leave.
_NARROWER_COUNTS = (13, 11, 8, 6, 4, 2, 1)
#: Masks and units, as exponents, to try in turn. The later ones survive narrower steps inside the target.
_RANGES = ((500, -40), (100, -40), (30, -48), (30, -24), (15, -24), (15, -14))


def calibrate(slots: Slots, random: np.random.Generator, widest: bool = False) -> Masks:
    """The best masks for the target. Unless ``widest``, those in one factor come first: a column can then share y."""
    domain = slots.caller.domain
    weight, scale = weigh_terms(slots, diagnosis.require_linear(slots, random), random)
    triples = [random.choice(domain.leaves, 3, replace=False).tolist()] if domain.leaves > 2 else []
    if domain.leaves > 4:
        # A short tail may be added in a wider format than all the rest, and so may the first few terms.
        triples += [[0, domain.leaves // 2, domain.leaves - 1], [0, 1, 4]]
    candidates = [replace(each, weight=weight) for each in _candidates(domain, scale)]
    candidates.sort(key=lambda each: (each.needs_own_columns and not widest, -each.span))
    best, countable = _best_of(slots, candidates, triples, random)
    if countable and (best is None or best.capacity < min(CAPACITY_FOR_GUESSES, domain.leaves - 2)):
        blurred = residues.candidate_like(best or countable[0])
        if blurred and (blurred := _absorbing(slots, blurred, triples, bits=1)):
            best = residues.calibrated(slots, blurred, triples, random) or best
    if best is None and slots.width > 1:
        # Outputs that seemed alike may have different trees, whose answers to one triple contradict each other.
        return calibrate(Slots(slots.caller, slots.rows[:1], slots.columns[:1]), random, widest)
    if not countable:
        raise Refusal(Symptom.CANNOT_COUNT)
    if best is None:
        residues.refuse_if_too_coarse(countable[0])
        diagnosis.refuse_unmasked(slots, countable[0], triples, random)
    # Sorting looks like one node that takes every term, and no adder is that wide.
    looks_flat = domain.leaves > core.WIDEST_NODE and not best.counts(slots.sparse(triple_probes(best, triples))).any()
    if looks_flat and not diagnosis.depends_on_position(slots, random):
        raise Refusal(Symptom.POSITION_FREE)
    log.info("masks of 2^%d hide up to %d units of 2^%d", best.mask_exponent, best.capacity, best.unit_exponent)
    return best


def _best_of(
    slots: Slots, candidates: list[Masks], triples: list[list[int]], random: np.random.Generator
) -> tuple[Masks | None, list[Masks]]:
    """The working masks of the largest capacity, if there are any; and those tried whose units can be counted."""
    best = None
    countable = []
    for candidate in candidates:
        bits = _count_bits(slots, candidate, random)
        log.debug("units of 2^%d are counted to %d bits", candidate.unit_exponent, bits)
        if not bits:
            continue
        countable.append(candidate)
        masks = _absorbing(slots, candidate, triples, bits)
        if masks and (best is None or masks.capacity > best.capacity):
            best = masks
        if best and (best.capacity >= min(2**bits - 1, _AMPLE_CAPACITY) or best.leaves_residue):
            break
    return best, countable


def _candidates(domain: Domain, scale: float, narrowed_to: Format | None = None) -> list[Masks]:
    """Each range, as far as the dtypes reach: with x alone or with y too, and with subnormal units or without."""
    x, y = (narrowed_to or format for format in (domain.dtypes[0], domain.factor_dtypes[-1]))
    least = domain.result.least_exponent
    if scale != 1:  # a scaled count needs spare bits below it to be told from its neighbours
        least += 2 - math.floor(math.log2(scale))
    ranges = [(mask, max(unit, least)) for mask, unit in _RANGES if mask <= max(AMPLE_EXPONENT, x.max_exponent)]
    if domain.bias:
        bias = domain.dtypes[-1]
        ranges = [(min(mask, bias.max_exponent), max(unit, bias.least_exponent)) for mask, unit in ranges]
    found: list[Masks] = []
    for uses_y, is_normal, (mask, unit) in product(range(domain.factors), (False, True), ranges):
        x_low, y_low = (format.min_exponent if is_normal else format.least_exponent for format in (x, y))
        mask = min(mask, x.max_exponent + y.max_exponent if uses_y else x.max_exponent)
        unit = max(unit, x_low + y_low if uses_y else x_low)
        # Normal factors where they reach, since some targets flush the others.
        y_unit = min(max(min(0, unit - x.min_exponent), y.min_exponent), unit - x_low) if uses_y else 0
        masks = Masks(domain, mask, unit, (max(0, mask - x.max_exponent), y_unit), scale, narrowed_to=narrowed_to)
        if masks not in found and mask > unit:
            found.append(masks)
    if domain.has_products and min(x.max_exponent, y.max_exponent) > FLOAT16.max_exponent:
        found += [each for each in _candidates(domain, scale, FLOAT16) if each.needs_own_columns]
    return found


def _count_bits(slots: Slots, masks: Masks, random: np.random.Generator) -> int:
    """The number of bits in which the target counts these units exactly, or 0 if it cannot."""
    domain = masks.domain
    result_bits = min(FLOAT32.precision, domain.result.precision) - (0 if masks.scale == 1 else 2)
    largest = min(format.max_exponent for format in (*domain.dtypes, masks.narrowed_to or domain.dtypes[0]))
    most = min(result_bits, largest + masks.y_exponents[1] - masks.unit_exponent + 1)
    ends = [0, domain.leaves - 1]
    pairs = [ends, ends[::-1], *(random.choice(domain.leaves, 2, replace=domain.leaves < 2).tolist() for _ in range(2))]
    for bits in (bits for bits in (most, *_NARROWER_COUNTS) if 1 <= bits <= most):
        high = 2 ** (bits - 1) if bits > 1 and domain.leaves > 1 else 0
        inputs = [[masks.units(i), masks.units(j, high)] if high else [masks.units(i)] for i, j in pairs]
        if np.all(masks.counts(slots.sparse(inputs)) == high + 1):
            return bits
    return 0


def _absorbing(slots: Slots, plain: Masks, triples: list[list[int]], bits: int) -> Masks | None:
    """The variant of these masks that works, with its capacity; or None.

    Of any three leaves, at most one lies outside the LCA of the others. Masks work if that is what they show.
    """
    for masks in (plain, replace(plain, sign=-1), replace(plain, leaves_residue=True)):
        inputs = triple_probes(masks, triples)
        # Both ways round, since a directed rounding treats the two masks differently.
        inputs += [[*masks.pair(minus.leaf, plus.leaf), unit] for plus, minus, unit in inputs]
        results = slots.sparse(inputs)
        if not np.all(np.isfinite(results)):
            return None
        counts = masks.counts(results).reshape(2, -1)
        if not np.isin(counts, (0, 1)).all():
            continue
        if np.any(counts[0] != counts[1]) or np.any(counts[0].reshape(-1, 3).sum(axis=1) > 1):
            return None
        if masks.leaves_residue:
            return masks
        absorbed = [terms for terms, count in zip(inputs, counts[0], strict=False) if count == 0]
        return replace(masks, capacity=max(1, 2 ** _absorbed_bits(slots, masks, absorbed, bits) - 1))
    return None


def _absorbed_bits(slots: Slots, masks: Masks, absorbed: list[Sparse], most: int) -> int:
    """The largest k for which the masks of these probes absorb 2^k units as they do one."""

    def absorbs(bits: int) -> bool:
        return not any(slots.sparse([[*terms[:2], masks.units(terms[2].leaf, 2**bits)] for terms in absorbed]))

    if absorbs(most):
        return most
    good, bad = 0, most
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if absorbs(middle) else (good, middle)
    return good
