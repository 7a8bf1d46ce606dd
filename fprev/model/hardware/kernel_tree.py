"""The tree and the arithmetic of one output of a simulated kernel."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from fprev.model.hardware.instructions import ACCUMULATOR
from fprev.model.hardware.kernel import Epilogue, Fusion, Kernel, Residue
from fprev.model.numerics.formats import FLOAT32, TF32
from fprev.model.numerics.rounding import Flush, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.problem.wiring import Direction
from fprev.model.summation.arithmetic import Arithmetic, Finish, Multiplier, Scale, Scaling, Step
from fprev.model.summation.tree import Tree

_SINGLE = Rounding(FLOAT32)
_ADDITION = Step((_SINGLE,))


def build(kernel: Kernel, domain: Domain, parts: Sequence[range]) -> tuple[Tree, Arithmetic]:
    """One output whose ``parts`` of K are summed apart, and added in the order given."""
    return _KernelBuilder(kernel, domain).build(parts)


class _KernelBuilder:
    """Adds nodes from the leaves up. Each method that sums returns the node that has its total."""

    def __init__(self, kernel: Kernel, domain: Domain) -> None:
        self._kernel = kernel
        self._domain = domain
        self._instruction = kernel.instruction
        self._result = Rounding(domain.result)
        self._accumulated = Rounding(kernel.instruction.accumulator, flush=kernel.instruction.rounding.flush)
        self._parents = [-1] * domain.leaves
        self._steps = [self._product_step()] * domain.length
        if domain.bias:
            self._steps.append(Step(factors=(self._accumulated,)))
        span = domain.wiring.scale_spans[Direction.LEAF]
        self._block = span if domain.scales and span < domain.length else None

    def build(self, parts: Sequence[range]) -> tuple[Tree, Arithmetic]:
        kernel = self._kernel
        domain = self._domain
        finish = Finish((self._result,), plus_zero=kernel.starts_from_zero)
        is_scaled = domain.scales or (kernel.alpha, kernel.beta) != (1, 1)
        is_cut = max(kernel.split_k, kernel.sliced_k, len(parts)) > 1 or kernel.promote_every or kernel.lanes
        if domain.bias and kernel.epilogue is Epilogue.FIRST and not (is_cut or is_scaled):
            self._chain(parts[0], [domain.length])
        elif domain.bias or domain.scales:
            self._finish(self._total(parts))
        else:
            self._total(parts)
            if kernel.alpha != 1:
                roundings = tuple(dict.fromkeys([_SINGLE, self._result]))
                finish = replace(finish, roundings=roundings, scaling=Scaling.MULTIPLY, constant=kernel.alpha)
        numbers = {step: number for number, step in enumerate(dict.fromkeys(self._steps))}
        labels = np.array([numbers[each] for each in self._steps], np.int32)
        tree, step_of_node = Tree.with_labels(self._parents, labels)
        return tree, Arithmetic.canonical(list(numbers), step_of_node, finish)

    def _product_step(self) -> Step:
        if self._kernel.lanes:
            return Step()
        flush = Flush.NEVER if self._instruction.rounding.flush is Flush.NEVER else Flush.BEFORE_ROUNDING
        own = tuple(map(Rounding, self._domain.factor_dtypes))
        factors = tuple(
            Rounding(TF32, self._kernel.tf32_mode) if each.format == FLOAT32 else replace(each, flush=flush)
            for each in own
        )
        return Step(() if self._instruction.unit else (self._instruction.rounding,), () if factors == own else factors)

    def _node(self, children: Sequence[int], step: Step) -> int:
        """A new node; or an only child, which takes the step itself if it is a product that a unit takes."""
        if len(children) == 1:
            if children[0] < self._domain.length and step.unit:
                self._steps[children[0]] = replace(step, factors=self._steps[children[0]].factors)
            return children[0]
        for child in children:
            self._parents[child] = len(self._parents)
        self._parents.append(-1)
        self._steps.append(step)
        return len(self._parents) - 1

    def _round_further(self, node: int, rounding: Rounding) -> None:
        self._steps[node] = self._steps[node].then_rounded(rounding)

    def _scheduled(self, entry: Any, products: Sequence[int], accumulator: list[int]) -> list[int]:
        """The node for an entry of the schedule, in a list that is empty if none of its terms is there."""
        if entry == ACCUMULATOR:
            return accumulator
        if isinstance(entry, int):
            return list(products[entry : entry + 1])
        step = Step((self._accumulated,))
        if any(isinstance(each, int) for each in entry):
            step = Step((self._instruction.rounding,), unit=self._instruction.unit)
        children = [node for each in entry for node in self._scheduled(each, products, accumulator)]
        return [self._node(children, step)] if children else []

    def _chain(self, products: Sequence[int], accumulator: list[int]) -> int:
        """One instruction after another, starting from any node in ``accumulator``."""
        kernel = self._kernel
        span = self._instruction.span
        residue = len(products) % kernel.tile_k if kernel.residue is Residue.FIRST else 0
        for run in (products[:residue], products[residue:]):
            for start in range(0, len(run), span):
                (total,) = self._scheduled(self._instruction.schedule, run[start : start + span], accumulator)
                if not accumulator and not kernel.starts_from_zero:  # or else the finish's own +0 hides this one
                    self._steps[total] = replace(self._steps[total], plus_zero=True)
                accumulator = [total]
        return total

    def _add_in_turn(self, nodes: Sequence[int], between: Rounding | None = None) -> int:
        total = nodes[0]
        for node in nodes[1:]:
            if between:
                self._round_further(total, between)
            total = self._node([total, node], _ADDITION)
        return total

    def _in_lanes(self, products: list[int], count: int) -> int:
        for first in products[:count]:
            self._round_further(first, _SINGLE)
        lanes = [self._add_in_turn(products[lane::count]) for lane in range(min(count, len(products)))]
        while count := count // 2:
            lanes = [self._add_in_turn(lanes[lane::count]) for lane in range(min(count, len(lanes)))]
        return lanes[0]

    def _piece(self, products: list[int]) -> int:
        """What lies between two promotions, or under one scale."""
        kernel = self._kernel
        if kernel.lanes:
            return self._in_lanes(products, kernel.lanes)
        size = kernel.tile_k // kernel.sliced_k
        slices = [[k for k in products if k % kernel.tile_k // size == warp] for warp in range(kernel.sliced_k)]
        return self._add_in_turn([self._chain(each, []) for each in slices if each])

    def _partial(self, products: range) -> int:
        size = self._kernel.promote_every or self._block or self._domain.length
        pieces = [self._piece(list(run)) for _, run in groupby(products, lambda product: product // size)]
        if self._block:
            for number, piece in enumerate(pieces):
                self._scale(piece, self._by_operands(), number > 0 and self._kernel.fused is Fusion.SUM)
        return self._add_in_turn(pieces)

    def _total(self, parts: Sequence[range]) -> int:
        partials = list(map(self._partial, parts))
        if self._kernel.narrow_partials and max(self._kernel.split_k, len(parts)) > 1:
            for node in partials:
                self._round_further(node, self._result)
        return self._add_in_turn(partials, self._result if self._kernel.serial else None)

    def _by_operands(self) -> list[Scale]:
        first = self._kernel.first_scale
        if first is Multiplier.BOTH:
            return [Scale((_SINGLE,), first)]
        return [Scale((_SINGLE,), by) for by in (first, Multiplier.B if first is Multiplier.A else Multiplier.A)]

    def _scale(self, node: int, scales: list[Scale], fuses: bool) -> None:
        if fuses and scales:
            scales[-1] = replace(scales[-1], roundings=())
        self._steps[node] = replace(self._steps[node], scales=(*self._steps[node].scales, *scales))

    def _finish(self, total: int) -> None:
        """Scales the total, and adds any bias."""
        kernel = self._kernel
        domain = self._domain
        scales = self._by_operands() if domain.scales and not self._block else []
        if kernel.alpha != 1:
            scales.append(Scale((_SINGLE,), constant=kernel.alpha))
        is_stored = kernel.epilogue is Epilogue.AFTER_ROUNDING
        self._scale(total, scales, bool(domain.bias) and kernel.fused is Fusion.SUM and not is_stored)
        if domain.bias:
            if is_stored:
                self._round_further(total, self._result)
            beta = [Scale((_SINGLE,), constant=kernel.beta)] if kernel.beta != 1 else []
            self._scale(domain.length, beta, kernel.fused is Fusion.BIAS)
            self._add_in_turn([total, domain.length])
