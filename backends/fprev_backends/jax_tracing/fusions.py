"""A cut as the work of a step, with the things that XLA is known to do to such equations."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fprev.targets.private import PARTS, Array, Dependence, Kind, Rewrite
from fprev_backends.array_tracing.buffers import is_float
from fprev_backends.array_tracing.widening import as_written
from fprev_backends.array_tracing.works import Compute, Work
from fprev_backends.jax_tracing.cutting import rounds
from fprev_backends.jax_tracing.primitives import at_least, kind_of, operator_of, shown_for
from fprev_backends.jax_tracing.regions import Equation, EquationStretch, Evaluate, as_it_is

_ADDITIONS = ("add", "add_any", "sub")
_PRODUCTS = ("mul", "square", "integer_pow")


def _in(dtype: Any, equation: Equation, arrays: list[Any]) -> list[Any]:
    return at_least(dtype, equation.primitive, equation.params, arrays)


def _with_unrounded(product: Equation, stretch: EquationStretch, equation: Equation, arrays: list[Any]) -> list[Any]:
    """Float64 holds the product exactly, so the addition that takes it rounds as an FMA does."""
    if equation is product:
        return _in(np.float64, equation, arrays)
    if equation.name in _ADDITIONS and product.outputs[0] in equation.inputs:
        return [_in(np.float64, equation, arrays)[0].astype(stretch.types[equation.outputs[0]].dtype)]
    return as_it_is(
        equation, [np.asarray(it, stretch.types[slot].dtype) for it, slot in zip(arrays, equation.inputs, strict=True)]
    )


def _by_reciprocals(equation: Equation, arrays: list[Any]) -> list[Any]:
    if equation.name != "div":
        return as_it_is(equation, arrays)
    return [np.asarray(arrays[0]) * np.reciprocal(np.asarray(arrays[1]))]


def _rewrites(stretch: EquationStretch, parts: Sequence[Equation]) -> Iterator[tuple[str, str, Equation, Evaluate]]:
    """Yields each one's cause, its words, the equation at fault, and how it computes."""
    last = parts[-1]
    if narrow := [each for each in parts[:-1] if stretch.types[each.outputs[0]].dtype.itemsize < 4]:
        dtype = stretch.types[narrow[0].outputs[0]].dtype
        yield (
            "precision",
            f"does not round the result of {narrow[0].name} to {dtype}",
            narrow[0],
            partial(_in, np.float32),
        )
    for product in (each for each in parts if each.name in _PRODUCTS):
        yield (
            "fma",
            f"fuses {product.name} into {last.name}, and so rounds once",
            last,
            partial(_with_unrounded, product, stretch),
        )
    if divisions := [each for each in parts if each.name == "div"]:
        yield "scaling", "multiplies by a reciprocal in place of dividing", divisions[0], _by_reciprocals


def _computed(stretch: EquationStretch, evaluate: Evaluate, arrays: Sequence[Array]) -> list[Array]:
    with np.errstate(all="ignore"):
        results = zip(stretch.evaluated(arrays, evaluate), stretch.outputs, strict=True)
        return [np.asarray(array).astype(stretch.types[slot].dtype) for array, slot in results]


def _in_float64(stretch: EquationStretch, arrays: Sequence[Array]) -> list[Array]:
    def evaluate(equation: Equation, given: list[Any]) -> list[Any]:
        is_rounded = [
            slot in stretch.literals and it.dtype == np.float32 for it, slot in zip(given, equation.inputs, strict=True)
        ]
        wide = [np.float64(as_written(it.item())) if own else it for it, own in zip(given, is_rounded, strict=True)]
        return _in(np.float64, equation, wide)

    return stretch.evaluated(arrays, evaluate)


def fused_work(stretch: EquationStretch, compiled: Compute, line_of: Callable[[Equation], str]) -> Work:
    """It has the operator of its last equation, and so pairs with that primitive in a run that is not compiled."""
    last = stretch.equations[-1]
    parts = [each for each in stretch.equations if rounds(each, stretch.types)]
    kinds = {kind_of(each.name, each.params, [stretch.types[it] for it in each.inputs]) for each in parts}
    has_one_shape = {stretch.types[each].shape for each in stretch.inputs} <= {stretch.types[last.outputs[0]].shape, ()}
    kind = Kind.SUM if Kind.SUM in kinds else Kind.ELEMENTWISE if has_one_shape else Kind.OTHER
    names = [f"operand {place + 1}" for place in range(len(stretch.inputs))]
    floats = tuple(
        name for name, slot in zip(names, stretch.inputs, strict=True) if is_float(stretch.types[slot].dtype)
    )
    ways: dict[str, Compute] = {PARTS: partial(_computed, stretch, as_it_is)}
    rewrites = []
    for number, (cause, words, at_fault, evaluate) in enumerate(_rewrites(stretch, parts)):
        ways[str(number)] = partial(_computed, stretch, evaluate)
        rewrites.append(Rewrite(str(number), cause, words, parts.index(at_fault)))
    shown = shown_for(last.name, last.params, [stretch.types[each].shape for each in last.inputs])
    return Work(
        replace(operator_of(last.name, kind, stretch.key), is_addition=False),
        Dependence("call", floats, rewrites=tuple(rewrites)),
        names,
        compiled,
        partial(_in_float64, stretch),
        {PARTS: json.dumps([[f"jax.{each.name}", line_of(each)] for each in parts])},
        {name: it for name, it in shown.items() if name == "0"},
        ways,
    )
