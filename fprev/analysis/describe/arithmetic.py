"""Steps, units and finishes in words."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from fprev.model.causes import Cause
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.replay.program import Program
from fprev.model.summation.arithmetic import Arithmetic, Carry, Finish, Multiplier, Scale, Scaling, Step, Unit
from fprev.model.summation.tree import Tree

_MODES = {
    Mode.NEAREST_EVEN: "to nearest",
    Mode.NEAREST_AWAY: "to nearest, ties away",
    Mode.TOWARD_ZERO: "toward zero",
    Mode.UP: "upward",
    Mode.DOWN: "downward",
}


def _rounding(rounding: Rounding) -> str:
    return str(rounding.format) if rounding.mode is Mode.NEAREST_EVEN else f"{rounding.format} {_MODES[rounding.mode]}"


def _roundings(roundings: tuple[Rounding, ...]) -> str:
    """One that repeats the last changes only a zero or a flush, which have words of their own."""
    return ", then rounded to ".join(words for words, _ in groupby(map(_rounding, roundings)))


def _shortest(constant: float) -> str:
    single = np.float32(constant)
    return f"{single!s} (in float32)" if float(single) == constant != float(str(single)) else f"{constant:.17g}"


def _as_written(constant: float, divides: bool) -> tuple[str, float]:
    """Dividing by 0.5 is multiplying by 2, which is what the user wrote."""
    if divides and constant < 1 and math.frexp(constant)[0] == 0.5:
        return "multiplied", 1 / constant
    return "divided" if divides else "multiplied", constant


def _scale_words(scale: Scale) -> str:
    verb, constant = _as_written(scale.constant, scale.divides)
    by = {Multiplier.CONSTANT: _shortest(constant), Multiplier.BOTH: "the product of the scales"}.get(
        scale.by, scale.by
    )
    ending = f"and rounded to {_roundings(scale.roundings)}" if scale.roundings else "within the next addition"
    return f"{verb} by {by} {ending}"


def leaf_words(step: Step, domain: Domain, is_bias: bool = False) -> str:
    own = domain.dtypes[-1:] if is_bias else domain.factor_dtypes
    narrowed = [_rounding(each) for each, format in zip(step.factors, own, strict=False) if each.format != format]
    words = [f"inputs rounded to {' and '.join(dict.fromkeys(narrowed))}"] if narrowed else []
    for which, name in enumerate(["first factor ", "second factor "] if len(own) == 2 else [""]):
        words[:0] = [name + _scale_words(each) for each in step.scales_of(which)]
    if step.unit:
        words.append(f"alone through the fused unit, {_roundings(step.roundings)}")
    elif len(own) == 2:
        words.append(f"rounded to {_roundings(step.roundings)}" if step.roundings else "fused")
    elif step.roundings:
        words.append(f"rounded to {_roundings(step.roundings)}")
    if any(each.padded for each in step.factors):
        words.append("padded, so that an infinite input gives NaN")
    return ", ".join([*words, *map(_scale_words, step.scales_of(None))])


def node_words(step: Step) -> str:
    kind = "fused unit, " if step.unit else "compensated, " if step.carry is not Carry.NONE else ""
    return ", then ".join([kind + _roundings(step.roundings), *map(_scale_words, step.scales_of(None))])


def unit_words(unit: Unit, rounding: Rounding) -> str:
    return "; ".join(unit_details(unit, rounding))


def unit_details(unit: Unit, rounding: Rounding) -> list[str]:
    words = [
        f"terms are cut {_MODES[unit.mode]}, {unit.alignment} bits below the largest exponent",
        f"products are {'' if unit.normalises_products else 'not '}normalised",
        f"the sum is rounded to {rounding.format} {_MODES[rounding.mode]}",
    ]
    if unit.run > 1:
        words[1] = f"each {unit.run} products are first added exactly"
    if unit.floor is not None:
        words.append(f"the exponent is at least {unit.floor}")
    if unit.odd_even:
        words.append(f"even and odd products are summed apart, and merged {_MODES[unit.odd_even]}")
    if late := unit.late:
        words.append(
            f"the accumulator joins afterwards, {_MODES[late.mode]} at {late.accumulator_bits} bits, "
            f"and the products' sum at {late.sum_bits}"
        )
    return words


def _finish_words(finish: Finish, root: Step, noun: str = "result") -> list[str]:
    if finish.root:
        before = _finish_words(replace(finish, root=()), root, "total")
        return [*before, f"its square root is the nearest {_roundings(finish.root)}"]
    words = []
    if finish.scaling is not Scaling.NONE:
        verb, constant = _as_written(finish.constant, finish.scaling is Scaling.DIVIDE)
        words.append(f"the total is {verb} by {constant:.17g} and rounded to {_roundings(finish.roundings)}")
    elif root.roundings and not finish.roundings[-1].format.holds(root.roundings[-1].format):
        words.append(f"the {noun} is rounded to {_roundings(finish.roundings)}")
    return words


def _tally(noun: str, words: list[str], counts: np.ndarray) -> list[str]:
    totals: dict[str, int] = {}
    for text, count in zip(words, counts.tolist(), strict=False):
        if count:
            totals[text] = totals.get(text, 0) + count
    if not any(totals):
        return []
    if len(totals) == 1:
        return [f"{noun}: {text}" for text in totals]
    return [
        f"{noun}: "
        + " | ".join(
            f"{count:,} {text or 'as given'}" for text, count in sorted(totals.items(), key=lambda each: -each[1])
        )
    ]


def unsaid_kinds(domain: Domain, excepted: Sequence[Cause]) -> Sequence[Cause]:
    """No square or magnitude is -0."""
    return [*excepted, Cause.SIGNED_ZEROS] if domain.term_map else excepted


def describe_arithmetic(domain: Domain, tree: Tree, arithmetic: Arithmetic, excepted: Sequence[Cause]) -> list[str]:
    """It says nothing of the kinds of input that are ``excepted``, on which the arithmetic does not hold."""
    unsaid = unsaid_kinds(domain, excepted)
    domain, steps, step_of_node = domain.plain, arithmetic.steps, arithmetic.step_of_node
    noun = "products" if domain.has_products else "terms"
    lines = _tally(noun, [leaf_words(step, domain) for step in steps], np.bincount(step_of_node[: domain.length]))
    if domain.bias:
        words = leaf_words(arithmetic.step(domain.length), domain, True)
        lines.append(", ".join(filter(None, [f"bias: leaf {domain.length}", words])))
    lines += _tally("additions", list(map(node_words, steps)), np.bincount(step_of_node[tree.n :]))
    lines += dict.fromkeys(f"fused unit: {unit_words(step.unit, step.roundings[0])}" for step in steps if step.unit)
    lines += _finish_words(arithmetic.finish, arithmetic.step(tree.root))

    starts_from_zero = arithmetic.finish.plus_zero or any(step.plus_zero for step in steps)
    if arithmetic.scales or any(each.plus_zero for each in arithmetic.roundings()):  # these may add +0, or turn a sign
        zeros = np.full(domain.leaves, -0.0), np.ones(domain.leaves)
        starts_from_zero = not np.signbit(Program(domain.without_scales(), tree, arithmetic).dots(*zeros)[0])
    edges = {
        Cause.SUBNORMALS: _flush_words(tree, arithmetic),
        Cause.SIGNED_ZEROS: f"terms of -0 give {'+0' if starts_from_zero else '-0'}",
    }
    known = [words for kind, words in edges.items() if kind not in unsaid]
    return [*lines, "; ".join(known)] if known else lines


def _flushes(roundings: Sequence[Rounding]) -> bool:
    return any(each.flush is not Flush.NEVER for each in roundings)


def _flush_words(tree: Tree, arithmetic: Arithmetic) -> str:
    terms = arithmetic.nodes_where(lambda step: _flushes(step.factors))[: tree.n]
    additions = arithmetic.nodes_where(lambda step: _flushes(step.roundings))[tree.n :]
    flushed = []
    if terms.any():
        flushed.append("inputs")
    if _flushes(arithmetic.roundings()):
        flushed.append("results")
    if not flushed:
        return "subnormals are kept"
    if ("inputs" not in flushed or terms.all()) and ("results" not in flushed or additions.all()):
        return f"subnormal {' and '.join(flushed)} are flushed"
    places = [f"the inputs of {terms.sum():,} of {len(terms):,} terms"] if terms.any() else []
    places.append(f"{additions.sum():,} of {len(additions):,} additions")
    if _flushes(arithmetic.finish.roundings):
        places.append("the result")
    return f"subnormals are flushed in {', '.join(places)}"
