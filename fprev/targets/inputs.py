"""The `inputs` of a function: their shapes, or example arrays, which also give their dtypes, strides and library."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fprev.model import limits
from fprev.model.arguments import whole_numbers
from fprev.model.errors import FprevError
from fprev.model.problem.complex_parts import PARTS
from fprev.model.problem.layout import Layout, element_strides, extent
from fprev.targets import registry
from fprev.targets.options import Options


def with_plain_inputs(options: Options) -> Options:
    """Returns the options with shapes in place of any example arrays. What the user set wins over those."""
    given = options.inputs
    if given is None:
        return options
    if isinstance(given, str) or not isinstance(given, Sequence) or not 1 <= len(given) <= limits.MOST_INPUTS:
        raise FprevError(f"inputs is a list of 1 to {limits.MOST_INPUTS} shapes or arrays, such as [(1000, 3)]")
    for name in ("n", "shape", "op", "bias", "scales"):
        if getattr(options, name) is not None:
            raise FprevError(f"give inputs or {name}, not both: with inputs, fprev finds the rest by itself")
    if len(given) > 1 and not any(isinstance(each, Sequence) or getattr(each, "shape", ()) for each in given):
        raise FprevError(f"inputs has a shape for each input; for one input of that shape, write [{tuple(given)}]")
    examples = list(filter(_is_an_array, given))
    shapes = [tuple(each.shape) if _is_an_array(each) else each for each in given]
    options = replace(options, inputs=[whole_numbers("inputs", shape) for shape in shapes])
    if not examples:
        return options
    if len(examples) < len(given):
        raise FprevError("give inputs as shapes or as arrays, and not some of each")
    return replace(
        options,
        dtype=options.dtype or [str(each.dtype).rpartition(".")[2] for each in examples],
        layout=options.layout or [str(_layout_of(each)) for each in examples],
        backend=options.backend or next(iter(registry.backends_of(*examples)), None),
        device=options.device or (str(examples[0].device) if hasattr(examples[0], "stride") else None),
    )


def _is_an_array(value: Any) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "shape")


def _layout_of(example: Any) -> Layout:
    shape = tuple(example.shape)
    if hasattr(example, "stride"):
        strides = tuple(example.stride())
    elif hasattr(example, "strides"):
        strides = tuple(each // example.dtype.itemsize for each in example.strides)
    else:
        return Layout()
    if strides == element_strides(shape, Layout()) or not all(shape):
        return Layout()
    if strides == element_strides(shape, Layout("F")):
        return Layout("F")
    if any(stride < 1 for stride, size in zip(strides, shape, strict=True) if size > 1):
        raise FprevError(f"an input has the strides {strides}; flip or broadcast it inside the function instead")
    layout = Layout(strides=tuple(max(1, each) for each in strides))
    extent(shape, layout)  # which refuses elements that overlap
    return layout


def part_dtype(dtype: Any) -> str | None:
    """Returns the dtype of the parts of a complex dtype, and None for any other."""
    name = "complex128" if dtype is complex else getattr(dtype, "__name__", str(dtype))
    return PARTS.get(name.strip().lower().rpartition(".")[2])


def layout_of_parts(shape: tuple[int, ...], layout: Layout) -> Layout:
    """Returns the layout of a complex array of this shape, seen as a real one."""
    if layout == Layout(offset=layout.offset):
        return layout
    return Layout(offset=layout.offset, strides=(*(2 * each for each in element_strides(shape, layout)), 1))
