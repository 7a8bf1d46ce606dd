"""From what each axis does to the strands of a wiring."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fprev.model.numerics.formats import Array
from fprev.model.problem.layout import Layout, element_strides
from fprev.model.problem.strand_wiring import combined
from fprev.model.problem.strands import ABSENT, Strand
from fprev.probe.discovery.axes import AxisWiring, packed, require_few_enough
from fprev.probe.discovery.partners import AxisPair, lines_at

#: An array's name, and one of its axes.
_Axis = tuple[str, int]


@dataclass(frozen=True)
class Axes:
    """What each axis does, of x and of any y and bias, by those names."""

    wirings: dict[str, list[AxisWiring]]
    shapes: dict[str, tuple[int, ...]]
    result_shape: tuple[int, ...]

    def summed(self, name: str) -> list[int]:
        return [axis for axis, each in enumerate(self.wirings.get(name, [])) if each.is_summed]


def assembled(axes: Axes, pairs: list[AxisPair] | None) -> tuple[Strand, ...] | None:
    """The strands, or None if the axes do not fit each other. With no ``pairs``, both factors are in C order."""
    if axes.summed("bias"):
        return None
    groups = _linked(axes, pairs)
    # The leaves rise with their element of x.
    groups.sort(key=lambda group: min((it for name, it in group if name == "x" and it in axes.summed("x")), default=-1))
    strands: list[Strand] = []
    for group in groups:
        if not (strand := _strand(axes, group, pairs)):
            return None
        strands += _split(strand)
    kept = [each for each in strands if each.x.size > 1 or any(table.any() for table in each.tables.values())]
    return tuple(kept or strands[:1])


def _linked(axes: Axes, pairs: list[AxisPair] | None) -> list[set[_Axis]]:
    """The sets of axes that move together, each of which makes a strand."""
    links: list[set[_Axis]] = [{("result", axis)} for axis in range(len(axes.result_shape))]
    for name, wirings in axes.wirings.items():
        links += [{(name, axis), *(("result", it) for it in each.result_axes)} for axis, each in enumerate(wirings)]
    if pairs is None and "y" in axes.wirings:
        links.append({(name, axis) for name in ("x", "y") for axis in axes.summed(name)})
    links += [{("x", pair.x_axis), ("y", pair.y_axis)} for pair in pairs or ()]
    groups: list[set[_Axis]] = []
    for link in links or [set()]:
        met = [group for group in groups if group & link]
        place = groups.index(met[0]) if met else len(groups)
        groups = [group for group in groups if group not in met]
        groups.insert(place, link.union(*met))
    return groups


def _strand(axes: Axes, group: set[_Axis], pairs: list[AxisPair] | None) -> Strand | None:
    shape = axes.result_shape
    own = [size if ("result", axis) in group else 1 for axis, size in enumerate(shape)]
    index = np.indices(own).reshape(len(own), math.prod(own))
    outputs = np.array(element_strides(shape, Layout()), np.intp) @ index

    def offsets(name: str, axis: int) -> Array:
        wiring = axes.wirings[name][axis]
        indices = wiring.indices[lines_at(wiring, shape, list(index)) + np.zeros_like(outputs)]
        return np.where(indices == ABSENT, ABSENT, indices * math.prod(axes.shapes[name][axis + 1 :]))

    tables = {name: {axis: offsets(name, axis) for it, axis in sorted(group) if it == name} for name in axes.wirings}
    for pair in (each for each in pairs or () if ("x", each.x_axis) in group):
        ours, theirs = tables["x"][pair.x_axis], tables["y"].pop(pair.y_axis)
        if not np.array_equal(ours == ABSENT, theirs == ABSENT):
            return None
        # Taking y's axis out and putting it back leaves its summed axes in the order of their partners.
        tables["x"][pair.x_axis], tables["y"][pair.y_axis] = _aligned(ours, theirs, pair.is_reversed)
    if "y" not in tables:  # a running sum keeps each element in one leaf, whichever way it runs
        tables["x"] = {axis: _aligned(table, table, False)[0] for axis, table in tables["x"].items()}
    require_few_enough(len(outputs) * math.prod(table.shape[1] for table in tables["x"].values()))
    whole = {name: combined([np.zeros((len(outputs), 1), np.intp), *own.values()]) for name, own in tables.items()}
    x, y, bias = whole["x"], whole.get("y"), whole.get("bias")
    if y is not None and pairs is None:
        x, y = (packed(np.nonzero(each != ABSENT)[0], each[each != ABSENT], len(each)) for each in (x, y))
    if y is not None and (x.shape != y.shape or ((y == ABSENT) & (x != ABSENT)).any()):
        return None
    if bias is not None and (bias == ABSENT).any():
        return None
    strand = Strand(outputs, x, y, None if bias is None else bias[:, 0])
    return over_whole_kernels(strand) if pairs is None else strand


def over_whole_kernels(strand: Strand) -> Strand:
    """The strand with each short line's leaves where a full line has them, if it takes a part of that one's y."""
    lines, entries = np.nonzero(strand.x != ABSENT)
    if strand.y is None or strand.negated is not None or len(lines) == strand.x.size or strand.y.min() < ABSENT:
        return strand
    kernels = np.unique(strand.y[(strand.x != ABSENT).all(axis=1)], axis=0)
    elements, firsts = np.unique(kernels, return_index=True)
    if len(elements) < max(kernels.size, 1) or not np.isin(strand.y[lines, entries], elements).all():
        return strand
    own_kernels, places = np.divmod(firsts[np.searchsorted(elements, strand.y[lines, entries])], kernels.shape[1])
    kernel_of_line = np.zeros(len(strand.x), np.intp)
    spread = np.full_like(strand.x, ABSENT)
    kernel_of_line[lines] = own_kernels
    spread[lines, places] = strand.x[lines, entries]
    if (kernel_of_line[lines] != own_kernels).any() or np.count_nonzero(spread != ABSENT) < len(lines):
        return strand
    return replace(strand, x=spread, y=kernels[kernel_of_line])


def _aligned(x: Array, y: Array, is_reversed: bool) -> tuple[Array, Array]:
    """Tables in which each leaf keeps one element of y, if all windows are parts of one kernel. Borders get gaps."""
    lines, entries = np.nonzero(y != ABSENT)
    if is_reversed:
        y = packed(lines[::-1], y[lines, entries][::-1], len(y))
    kernel, places = np.unique(y[lines, entries], return_inverse=True)
    if len(kernel) != y.shape[1]:
        return x, y
    spread = np.full_like(x, ABSENT)
    spread[lines, len(kernel) - 1 - places if is_reversed else places] = x[lines, entries]
    return spread, np.tile(kernel[::-1] if is_reversed else kernel, (len(y), 1))


def _split(strand: Strand) -> Sequence[Strand]:
    """The output channels of a grouped convolution are a strand of groups, and one of channels within a group."""
    run = int(np.argmax((strand.x != strand.x[0]).any(axis=1)))
    if strand.y is None or run < 2 or len(strand.x) % run or ABSENT in strand.y:
        return [strand]
    outer = {name: table[::run] for name, table in strand.tables.items()}
    inner = {name: (table[:run] - table[0]).reshape(run, -1)[:, :1] for name, table in strand.tables.items()}
    for name, table in strand.tables.items():
        moved = (outer[name].reshape(len(outer[name]), 1, -1) + inner[name]).reshape(table.shape)
        if inner[name].min() < 0 or not np.array_equal(moved, table):
            return [strand]
    lines = {name: each if strand.tables[name].ndim == 2 else each[:, 0] for name, each in inner.items()}
    return [Strand(**outer), Strand(**lines)]
