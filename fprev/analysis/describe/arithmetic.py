"""Steps, units and the way from the root to the result, in words. Reports, pictures, pages and diffs all use these."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from fprev.model.causes import Cause
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.replay.program import Program
from fprev.model.summation.arithmetic import Arithmetic, Carry, Multiplier, Scale, Scaling, Step, Unit
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree

MODE_WORDS = {
    Mode.NEAREST_EVEN: "to nearest",
    Mode.NEAREST_AWAY: "to nearest, ties away",
    Mode.TOWARD_ZERO: "toward zero",
    Mode.UP: "upward",
    Mode.DOWN: "downward",
}
NO_ENDING = "the total is the result"


def _rounding(given: Rounding) -> str:
    return str(given.format) if given.mode is Mode.NEAREST_EVEN else f"{given.format} {MODE_WORDS[given.mode]}"


def _roundings(roundings: tuple[Rounding, ...]) -> str:
    """Names roundings in turn. One that repeats the last changes only a zero or a flush, which have their own words."""
    return ", then rounded to ".join(words for words, _ in groupby(map(_rounding, roundings)))


def _flushes(roundings: Sequence[Rounding]) -> bool:
    return any(each.flush is not Flush.NEVER for each in roundings)


def _shortest(constant: float) -> str:
    single = np.float32(constant)
    return f"{single!s} (in float32)" if float(single) == constant != float(str(single)) else f"{constant:.17g}"


def _scale_words(scale: Scale) -> str:
    ending = f"and rounded to {_roundings(scale.roundings)}" if scale.roundings else "within the next addition"
    if scale.by is not Multiplier.CONSTANT:
        return f"multiplied by {'the product of the scales' if scale.by is Multiplier.BOTH else scale.by} {ending}"
    # Dividing by 0.5 is multiplying by 2, which is what the user wrote.
    if scale.divides and scale.constant < 1 and math.frexp(scale.constant)[0] == 0.5:
        return f"multiplied by {_shortest(1 / scale.constant)} {ending}"
    return f"{'divided' if scale.divides else 'multiplied'} by {_shortest(scale.constant)} {ending}"


def leaf_words(step: Step, domain: Domain, is_bias: bool = False) -> str:
    """Returns what is done to a term before it is added, which may be nothing."""
    own = domain.dtypes[-1:] if is_bias else domain.factor_dtypes
    names = ["first factor ", "second factor "] if len(own) == 2 else [""]
    words = [name + _scale_words(each) for which, name in enumerate(names) for each in step.scales_of(which)]
    if narrowed := [_rounding(it) for it, format in zip(step.factors, own, strict=False) if it.format != format]:
        words.append(f"inputs rounded to {' and '.join(dict.fromkeys(narrowed))}")
    if step.unit:
        words.append(f"alone through the fused unit, {_roundings(step.roundings)}")
    elif step.roundings:
        words.append(f"rounded to {_roundings(step.roundings)}")
    elif len(own) == 2:
        words.append("fused")
    if any(each.padded for each in step.factors):
        words.append("padded, so that an infinite input gives NaN")
    return ", ".join([*words, *map(_scale_words, step.scales_of(None))])


def node_words(step: Step) -> str:
    """Returns the short name of an addition, such as "float32"."""
    words = ", then ".join([_roundings(step.roundings), *map(_scale_words, step.scales_of(None))])
    if step.unit:
        return f"fused unit, {words}"
    return words if step.carry is Carry.NONE else f"compensated, {words}"


def step_details(step: Step) -> list[str]:
    """Returns what a step's short name leaves out."""
    details = unit_details(step.unit, step.roundings[0]) if step.unit else []
    if _flushes(step.factors):
        details.append("flushes subnormal inputs")
    for each in step.roundings:
        flush = "keeps subnormals" if each.flush is Flush.NEVER else f"flushes subnormals ({each.flush})"
        details.append(f"rounds to {each.format}, {each.mode}; {flush}")
    return [*details, "an exact zero becomes +0"] if step.plus_zero else details


def unit_words(unit: Unit, rounding: Rounding) -> str:
    return "; ".join(unit_details(unit, rounding))


def unit_details(unit: Unit, rounding: Rounding) -> list[str]:
    products = f"products are {'' if unit.normalises_products else 'not '}normalised"
    words = [
        f"terms are cut {MODE_WORDS[unit.mode]}, {unit.alignment} bits below the largest exponent",
        f"each {unit.run} products are first added exactly" if unit.run > 1 else products,
        f"the sum is rounded to {rounding.format} {MODE_WORDS[rounding.mode]}",
    ]
    if unit.floor is not None:
        words.append(f"the exponent is at least {unit.floor}")
    if unit.odd_even:
        words.append(f"even and odd products are summed apart, and merged {MODE_WORDS[unit.odd_even]}")
    if late := unit.late:
        words.append(
            f"the accumulator joins afterwards, {MODE_WORDS[late.mode]} at {late.accumulator_bits} bits, "
            f"and the products' sum at {late.sum_bits}"
        )
    return words


def _total_words(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> list[str]:
    """Returns the scaling or the narrowing of the total, if it has one."""
    finish = arithmetic.finish
    if finish.scaling is not Scaling.NONE:
        divides = finish.scaling is Scaling.DIVIDE
        return [_scale_words(Scale(finish.roundings, constant=finish.constant, divides=divides))]
    root = arithmetic.step(tree.root)
    scales = root.scales_of(None)
    before = scales[-1].roundings if scales else root.roundings
    is_exact_product = not before and (scales or domain.has_products)
    held = before[-1].format if before else domain.dtypes[0]
    narrows = is_exact_product or not all(each.format.holds(held) for each in finish.roundings)
    return [f"rounded to {_roundings(finish.roundings)}"] if narrows else []


def ending_words(domain: Domain, shown: OutputClass) -> list[str]:
    """Returns each scaling, narrowing or map that the total goes through."""
    if shown.arithmetic is None:
        return []
    maps = [f"{node.map.noun}, rounded to {_roundings(node.roundings)}" for node in shown.arithmetic.finish.maps]
    return _total_words(domain, shown.tree, shown.arithmetic) + maps


def ending_details(domain: Domain, shown: OutputClass) -> list[str]:
    if shown.arithmetic is None:
        return []
    finish = shown.arithmetic.finish
    of_maps = [each for node in finish.maps for each in node.roundings]
    may_round = _total_words(domain, shown.tree, shown.arithmetic)
    of_the_total = [each for each in finish.roundings if may_round or each.flush is not Flush.NEVER]
    return step_details(Step((*of_the_total, *of_maps), plus_zero=finish.plus_zero))


def tally(words: Sequence[str], counts: Sequence[int]) -> Counter[str]:
    """Counts some nodes by their words, given the words and the count of each step."""
    totals = Counter[str]()
    for text, count in zip(words, counts, strict=True):
        totals[text] += count
    return +totals


def _tally_lines(noun: str, totals: Counter[str]) -> list[str]:
    if not any(totals):
        return []
    counts = " | ".join(f"{count:,} {text or 'as given'}" for text, count in totals.most_common())
    return [f"{noun}: {counts if len(totals) > 1 else min(totals)}"]


def unsaid_kinds(domain: Domain, excepted: Sequence[Cause]) -> Sequence[Cause]:
    """Returns the kinds of input on which a report is silent. A map chooses the sign of its own zeros."""
    return [*excepted, Cause.SIGNED_ZEROS] if domain.graph.term else excepted


def describe_arithmetic(domain: Domain, tree: Tree, arithmetic: Arithmetic, excepted: Sequence[Cause]) -> list[str]:
    """Returns a report's lines on one class. They say nothing of the kinds of input that are ``excepted``."""
    unsaid = unsaid_kinds(domain, excepted)
    domain = domain.plain
    steps = arithmetic.steps
    terms = tally([leaf_words(step, domain) for step in steps], arithmetic.counts(slice(domain.length)))
    lines = _tally_lines("products" if domain.has_products else "terms", terms)
    if domain.bias:
        words = leaf_words(arithmetic.step(domain.length), domain, is_bias=True)
        lines.append("bias: c, one more term" + (f", {words}" if words else ""))
    lines += _tally_lines("additions", tally(list(map(node_words, steps)), arithmetic.counts(slice(tree.n, None))))
    lines += dict.fromkeys(f"fused unit: {unit_words(step.unit, step.roundings[0])}" for step in steps if step.unit)
    finish = arithmetic.finish
    noun = "total" if finish.maps or finish.scaling is not Scaling.NONE else "result"
    lines += [f"the {noun} is {words}" for words in _total_words(domain, tree, arithmetic)]
    lines += [f"its {node.map.noun} is the nearest {_roundings(node.roundings)}" for node in finish.maps]
    edges = {
        Cause.SUBNORMALS: _flush_words(tree, arithmetic),
        Cause.SIGNED_ZEROS: f"terms of -0 give {'-0' if _keeps_minus_zero(domain, tree, arithmetic) else '+0'}",
    }
    known = [words for kind, words in edges.items() if kind not in unsaid]
    return [*lines, "; ".join(known)] if known else lines


def _keeps_minus_zero(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> bool:
    if arithmetic.scales or any(each.plus_zero for each in arithmetic.roundings()):  # these may add +0, or turn a sign
        zeros = np.full(domain.leaves, -0.0), np.ones(domain.leaves)
        return bool(np.signbit(Program(domain.without_scales(), tree, arithmetic).dots(*zeros)[0]))
    return not (arithmetic.finish.plus_zero or any(step.plus_zero for step in arithmetic.steps))


def _flush_words(tree: Tree, arithmetic: Arithmetic) -> str:
    if not (_flushes(arithmetic.roundings()) or any(_flushes(step.factors) for step in arithmetic.steps)):
        return "subnormals are kept"
    terms = arithmetic.nodes_where(lambda step: _flushes(step.factors))[: tree.n]
    additions = arithmetic.nodes_where(lambda step: _flushes(step.roundings))[tree.n :]
    flushed = {"inputs": terms} if terms.any() else {}
    if _flushes(arithmetic.roundings()):
        flushed["results"] = additions
    if all(nodes.all() for nodes in flushed.values()):
        return f"subnormal {' and '.join(flushed)} are flushed"
    places = [f"the inputs of {terms.sum():,} of {len(terms):,} terms"] if terms.any() else []
    places.append(f"{additions.sum():,} of {len(additions):,} additions")
    if _flushes(arithmetic.finish.roundings):
        places.append("the result")
    return f"subnormals are flushed in {', '.join(places)}"
