"""The view of a product with scale operands in which each term is a plain product.

The scales are held at 1, since even FP8 elements have the range for masks. FP4 elements do not, and no input can make
a block's own sum round; their view has one term for each block, whose scales carry its size.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from fprev.model.numerics.formats import FLOAT64, Array, Format, convert
from fprev.model.problem.domain import BlockFormat
from fprev.model.replay.claim import Claim
from fprev.model.summation.arithmetic import MOST_ALIGNMENT, Arithmetic, Step
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.views import View
from fprev.probe.checks.checker import Checker, Mismatch, whole_operands
from fprev.probe.checks.final import FinalCheck, run_checks

_LEAST_RANGE_FOR_MASKS = 8  # binades above 1
_FACTORS = (0, 1)


def with_unit_scales(real: Caller) -> "UnitScales":
    """The view of any target. That of one with no scale operands changes nothing."""
    domain = real.domain
    block = real.domain.block
    if block and block.element.max_exponent < _LEAST_RANGE_FOR_MASKS:
        return _BlocksAsTerms(real, block)
    scales = range(len(domain.dtypes), len(domain.operands))
    return UnitScales(real, domain.without_scales(), held=dict.fromkeys(scales, 1.0))


class UnitScales(View):
    def viewed_class(self, real: OutputClass) -> OutputClass:
        """The inverse of ``real_class``."""
        return real

    def run_checks(
        self, claim: Claim, checks: Sequence[FinalCheck], random: np.random.Generator, passed: Counter[str]
    ) -> Mismatch | None:
        """Holds the view to a claim about the target. A mismatch has the operands that the target got."""
        viewed = Claim(self.domain, list(map(self.viewed_class, claim.classes)), claim.outputs, claim.excepted)
        if mismatch := run_checks(Checker(self, viewed, random, passed), checks):
            return replace(mismatch, operands=whole_operands(self.real.domain, self.real_operands(mismatch.operands)))
        return None

    def variants(self, not_observable: Collection[str], given: OutputClass) -> Iterator[list[OutputClass]]:
        """The choices for what the view cannot see of a block-scaled unit, simplest first."""
        options = self._hidden_parameters()
        if "normalises_subnormals" in not_observable:
            options["normalises_subnormals"] = [False, True]
        if "alignment" in not_observable and given.arithmetic:
            seen = max((step.unit.alignment for step in given.arithmetic.steps if step.unit), default=0)
            options["alignment"] = range(seen, MOST_ALIGNMENT + 1)
        for values in product(*options.values()):
            yield [_with_unit(given, **dict(zip(options, values, strict=True)))]

    def _hidden_parameters(self) -> dict[str, Sequence[Any]]:
        return {}


class _BlocksAsTerms(UnitScales):
    """Each factor of the view is the first element of a block, times that block's scale."""

    is_direct = False

    def __init__(self, real: Caller, block: BlockFormat) -> None:
        self._block = block
        whole = real.domain
        factor = _carried_format(block)
        shape = whole.resized(whole.summed_dimension, whole.shape[whole.summed_dimension] // block.size)
        domain = replace(whole, shape=shape, dtypes=(factor, factor, *whole.dtypes[2:]), block=None)
        held = {operand: float(operand >= len(whole.dtypes)) for operand in range(len(whole.operands))}
        super().__init__(real, domain, held)

    def _write(self, operand: int, values: Array) -> None:
        if operand in _FACTORS:
            self._scatter(operand, *self._listed(operand, values))
        else:
            self.real._write(operand, values)

    def _scatter(self, operand: int, index: tuple[Array, ...], values: Array) -> None:
        for each in self._carried(operand, index, values):
            self.real._scatter(*each)

    def _listed(self, operand: int, values: Array) -> tuple[tuple[Array, ...], Array]:
        """The index and the value of each element of an operand."""
        shape = self.domain.operand_shapes[operand]
        return tuple(np.indices(shape).reshape(len(shape), -1)), np.broadcast_to(values, shape).ravel()

    def _carried(self, operand: int, index: tuple[Array, ...], values: Array) -> list[tuple[int, Any, Array]]:
        """The target's operands, indices and values that give the view these."""
        if operand not in _FACTORS:
            return [(operand, index, values)]
        block = self._block
        whole = self.real.domain
        if block.scale.precision > 1:
            scales = np.abs(values) * np.where(np.abs(values) < 2.0**block.scale.min_exponent, 2, 1)
        else:
            scales = np.ldexp(0.5, np.frexp(values)[1])
        scales = np.where(values == 0, 1, scales)
        is_nan = np.isnan(values)  # which only a scale can hold
        first_elements = whole.einsum.factors[operand].index(*whole.einsum.scales[operand].position(index))
        return [
            (operand, first_elements, convert(np.where(is_nan, 1, values / scales), block.element)),
            (len(whole.dtypes) + operand, index, convert(np.where(is_nan, np.nan, scales), block.scale)),
        ]

    def real_operands(self, arrays: Sequence[Array]) -> list[Array]:
        real = [each.copy() for each in whole_operands(self.real.domain, list(self._held.values()))]
        for operand in _FACTORS:
            for number, index, values in self._carried(operand, *self._listed(operand, arrays[operand])):
                real[number][index] = values
        real[2 : len(arrays)] = arrays[2:]
        return real

    def real_class(self, viewed: OutputClass) -> OutputClass:
        """A block's products all join the node that the block joined."""
        tree, arithmetic = viewed.tree, viewed.arithmetic
        size = self._block.size
        blocks = self.domain.length
        if tree.n == 1:
            return OutputClass(Tree([size] * size + [-1]), None)
        copies = np.where(np.arange(len(tree.parents)) < blocks, size, 1)
        parents = np.repeat(np.append(tree.parents[:-1] + blocks * (size - 1), -1), copies)
        lifted, steps = Tree.with_labels(parents, np.repeat(viewed.step_of_node, copies))
        if arithmetic is None or not all(arithmetic.step(node).unit for node in set(tree.parents[:blocks].tolist())):
            return OutputClass(lifted, None)
        return OutputClass(lifted, Arithmetic.canonical(arithmetic.steps, steps, arithmetic.finish))

    def viewed_class(self, real: OutputClass) -> OutputClass:
        if real.arithmetic is None:
            return real
        length = self.real.domain.length
        kept = np.r_[0 : length : self._block.size, length : len(real.tree.parents)]
        parents = np.append(real.tree.parents[kept[:-1]] - (length - self.domain.length), -1)
        tree, steps = Tree.with_labels(parents, real.arithmetic.step_of_node[kept])
        arithmetic = Arithmetic.canonical(real.arithmetic.steps, steps, real.arithmetic.finish)
        return _with_unit(OutputClass(tree, arithmetic), run=1)

    def _hidden_parameters(self) -> dict[str, Sequence[Any]]:
        return {"run": list(dict.fromkeys([16, self._block.size, 8, 1])), "normalises_subnormals": [False, True]}


def _carried_format(block: BlockFormat) -> Format:
    """The numbers that one element and its scale make together, held in float64."""
    scale = block.scale
    assert scale.largest
    if scale.precision > 1:  # an element of 0.5 adds a binade below the scale's own
        return Format(FLOAT64.name, scale.precision, scale.min_exponent - 1, scale.max_exponent, scale.largest)
    largest = 1.5 * scale.largest
    return Format(FLOAT64.name, block.element.precision, scale.min_exponent + 1, scale.max_exponent, largest)


def _with_unit(given: OutputClass, **changes: Any) -> OutputClass:
    def change(step: Step) -> Step:
        return replace(step, unit=replace(step.unit, **changes)) if step.unit else step

    return OutputClass(given.tree, given.arithmetic and given.arithmetic.changed(slice(None), change))
