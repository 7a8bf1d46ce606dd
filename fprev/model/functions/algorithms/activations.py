"""Activations as PyTorch, SciPy and users of NumPy write them, over each library's exp, tanh and erf."""

from collections.abc import Iterator
from functools import partial

from fprev.model.functions import expressions as e
from fprev.model.functions.algorithms import aten, fdlibm, glibc, numpy_simd, sleef, svml
from fprev.model.functions.algorithms.algorithm import Algorithm, Writer
from fprev.model.functions.algorithms.steps import ROOT_OF_HALF, ROOT_OF_TWO_OVER_PI, MultiplyAdd, unfused
from fprev.model.functions.expressions import Traced
from fprev.model.functions.routine import Routine, ValueKind

_SOFTPLUS_IS_LINEAR = 20.0  # PyTorch's default threshold


def sigmoid(exp: Writer, x: Traced) -> Traced:
    return 1.0 / (1.0 + exp(-x))


def silu_by_division(exp: Writer, x: Traced) -> Traced:
    return x / (1.0 + exp(-x))


def silu_by_product(exp: Writer, x: Traced) -> Traced:
    return x * sigmoid(exp, x)


def gelu(erf: Writer, x: Traced) -> Traced:
    return x * 0.5 * (1.0 + erf(x * ROOT_OF_HALF))


def gelu_tanh(tanh: Writer, x: Traced, multiply_add: MultiplyAdd = unfused) -> Traced:
    return x * 0.5 * (1.0 + tanh(multiply_add(x * x * x, 0.044715, x) * ROOT_OF_TWO_OVER_PI))


def softplus(exp: Writer, log1p: Writer, x: Traced) -> Traced:
    return e.select(x > _SOFTPLUS_IS_LINEAR, x, log1p(exp(x)))


def elu(expm1: Writer, x: Traced, alpha: Traced) -> Traced:
    return e.select(x >= 0.0, x, expm1(x) * alpha)


def _ramp(x: Traced) -> Traced:
    return e.at_most(e.at_least(x + 3.0, 0.0), 6.0)


def hardsigmoid(x: Traced, divides: bool = True) -> Traced:
    return _ramp(x) / 6.0 if divides else _ramp(x) * (1 / 6)


def hardswish(x: Traced, divides: bool = True) -> Traced:
    return x * _ramp(x) / 6.0 if divides else x * _ramp(x) * (1 / 6)


#: The function, its formula's name, the formula, and the functions that the formula takes first.
_FORMULAS: list[tuple[str, str, Writer, list[str]]] = [
    ("sigmoid", "1 / (1 + exp(-x))", sigmoid, ["exp"]),
    ("silu", "x / (1 + exp(-x))", silu_by_division, ["exp"]),
    ("silu", "x * sigmoid(x)", silu_by_product, ["exp"]),
    ("gelu", "GELU", gelu, ["erf"]),
    ("gelu_tanh", "GELU with a fused cubic term", partial(gelu_tanh, multiply_add=e.fma), ["tanh"]),
    ("gelu_tanh", "GELU with a rounded cubic term", gelu_tanh, ["tanh"]),
    ("softplus", "log1p(exp(x))", softplus, ["exp", "log1p"]),
    ("elu", "ELU", elu, ["expm1"]),
]
#: One kernel takes all its functions from one of these. Of two for the same function, the first is the usual one.
_LIBRARIES = [
    sleef.ALGORITHMS + aten.ALGORITHMS,
    glibc.ALGORITHMS + fdlibm.ALGORITHMS,
    numpy_simd.ALGORITHMS + svml.ALGORITHMS,
]


def _built_on(library: list[Algorithm], kind: ValueKind) -> Iterator[Algorithm]:
    usual = {each.function: each for each in reversed(library) if each.kind is kind}
    for function, name, formula, needed in _FORMULAS:
        if all(each in usual for each in needed):
            parts = [usual[each] for each in needed]
            write = partial(formula, *(part.write for part in parts))
            yield Algorithm(function, f"{name}, by {' and '.join(part.name for part in parts)}", write, kind)


def of_an_exponential(exp: Routine) -> list[Routine]:
    """Itself, and the activations that take no other function."""
    inside = partial(e.inlined, exp)
    formulas = [(name, formula) for _, name, formula, needed in _FORMULAS if needed == ["exp"]]
    return [exp, *(e.traced(f"{name}, by {exp.name}", partial(it, inside), ValueKind.FLOAT32) for name, it in formulas)]


ALGORITHMS = [
    each
    for library in _LIBRARIES
    for kind in (ValueKind.FLOAT32, ValueKind.FLOAT64)
    for each in _built_on(library, kind)
]
ALGORITHMS += [
    Algorithm(write.__name__, f"{write.__name__}, with {how}", partial(write, divides=divides), kind)
    for write in (hardsigmoid, hardswish)
    for divides, how in ((True, "a division by 6"), (False, "a product with 1/6"))
    for kind in (ValueKind.FLOAT32, ValueKind.FLOAT64)
]
