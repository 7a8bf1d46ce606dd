"""Users' arrays, checked against a domain."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array, Format
from fprev.model.problem.complex_parts import as_reals
from fprev.model.problem.domain import Domain


def checked_operands(domain: Domain, given: Sequence[Any], bias: Any, scales: Sequence[Any] | None) -> list[Array]:
    """The arrays as a target takes them, once they are known to lie in the domain. The bias may be among ``given``."""
    arrays = _with_bias(domain, _with_ranks_stacked(domain, list(given)), bias)
    if len(scales or ()) != len(domain.scale_shapes):
        raise FprevError("this spec needs two arrays of scales" if domain.scale_shapes else "this spec has no scales")
    arrays += map(_as_scales, scales or (), domain.scale_shapes)
    for number in domain.wiring.complex_inputs:
        arrays[number] = as_reals(as_array("an input", arrays[number]))
    named = zip(domain.operand_names, arrays, domain.operands, strict=True)
    return [checked_array(f"operand {name}", value, shape, format) for name, value, (shape, _, format) in named]


def _with_ranks_stacked(domain: Domain, arrays: list[Any]) -> list[Any]:
    if not (domain.form.across_ranks and len(arrays) == domain.length and np.ndim(arrays[0]) == 1):
        return arrays
    shape = domain.result_shape
    format = domain.dtypes[0]
    return [np.stack([checked_array(f"rank {i}'s buffer", each, shape, format) for i, each in enumerate(arrays)])]


def _with_bias(domain: Domain, arrays: list[Any], bias: Any) -> list[Any]:
    """All operands but the scales, with the bias in its place."""
    place = domain.wiring.roles.bias
    wanted = len(domain.dtypes)
    if bias is None and len(arrays) == domain.factors + 1 and arrays[-1] is None:
        arrays = arrays[:-1]
    if place is None and bias is not None:
        raise FprevError("this spec has no bias, c")
    if place is not None and bias is not None:
        arrays = [*arrays[:place], bias, *arrays[place:]]
    elif place is not None and len(arrays) == wanted - 1:
        raise FprevError("this spec needs its accumulator or bias, c")
    if len(arrays) != wanted:
        ranks = f", or one for each of {domain.length} ranks" if domain.form.across_ranks else ""
        raise FprevError(f"this {domain.op} takes {wanted} operand(s){ranks}, not {len(arrays)}")
    return arrays


def _as_scales(value: Any, shape: tuple[int, ...]) -> Array:
    """A lone scale is usually kept with no axes, and those of rows or columns with one."""
    array = as_array("a scale", value)
    return array.reshape(shape) if array.ndim < 2 and array.size == math.prod(shape) == max(shape) else array


def parted_from_scales(domain: Domain, arrays: Sequence[Array]) -> tuple[Sequence[Array], Sequence[Array]]:
    """Parts the arrays that a target takes into the operands and the scales that a spec's methods take."""
    count = len(domain.dtypes)
    return arrays[:count], arrays[count:]


def as_array(name: str, value: Any) -> Array:
    if np.ma.isMaskedArray(value):
        raise FprevError(f"{name} is a masked array; fill it first")
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise FprevError(f"{name} is not a NumPy array, and cannot be read as one: {error}") from None


def checked_array(name: str, value: Any, shape: tuple[int, ...], format: Format) -> Array:
    array = as_array(name, value)
    if array.dtype.type is not format.dtype.type:
        raise FprevError(f"{name} is {array.dtype.name}, but the spec is for {format}; fprev never casts operands")
    if array.shape != shape:
        raise FprevError(f"{name} has shape {array.shape}, but the spec is for {shape}")
    return array


def fits_the_result(shape: tuple[int, ...], domain: Domain) -> bool:
    """Axes of size 1 do not count, since `keepdims` leaves some."""
    return [size for size in shape if size != 1] == [size for size in domain.result_shape if size != 1]


def checked_result(domain: Domain, name: str, array: Array) -> Array:
    array = as_reals(array) if domain.wiring.complex_result else array
    shaped = array.reshape(domain.result_shape) if fits_the_result(array.shape, domain) else array
    return checked_array(name, shaped, domain.result_shape, domain.result)
