"""A function of vectors at any length: its formula at one length, and what in that changes with the length."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from fprev.model.causes import Word
from fprev.model.errors import FprevError
from fprev.model.functions.expressions import Traced, constant, traced
from fprev.model.functions.formula import Formula
from fprev.model.functions.nodes import AnyNode, Applied, Greatest, OrderedSum, Viewed
from fprev.model.functions.routine import Primitive, Routine, ValueKind
from fprev.model.plans.building import class_of
from fprev.model.plans.plan import Regime, program_at
from fprev.model.problem.domain import Domain
from fprev.model.problem.strands import Strand, Wired
from fprev.model.replay.claim import Claim
from fprev.model.summation.inner import InnerSum
from fprev.model.summation.outputs import OutputMap


class OfLength(Word):
    """A constant that depends on the length. It is computed in float64, and then rounded."""

    LENGTH = "n"
    LESS_ONE = "n - 1"
    RECIPROCAL = "1 / n"
    RECIPROCAL_OF_LESS_ONE = "1 / (n - 1)"

    def at(self, n: Any) -> Any:
        """Its value, for a NumPy float or for a traced one."""
        with np.errstate(divide="ignore"):
            return _VALUES[self](n)


_VALUES: dict[OfLength, Callable[[Any], Any]] = {
    OfLength.LENGTH: lambda n: n,
    OfLength.LESS_ONE: lambda n: n - 1,
    OfLength.RECIPROCAL: lambda n: 1 / n,
    OfLength.RECIPROCAL_OF_LESS_ONE: lambda n: 1 / (n - 1),
}


class Varying(NamedTuple):
    """A constant in the routine of one node."""

    node: int
    instruction: int
    value: OfLength


@dataclass(frozen=True)
class FunctionRule:
    """Every array of ``example`` has either one element or the example's length."""

    example: Formula
    inner: InnerSum
    varying: tuple[Varying, ...]
    sums: tuple[tuple[Regime, ...], ...]  #: for each sum, in the order of the nodes

    def __post_init__(self) -> None:
        nodes = self.example.nodes
        if problem := beyond_rules(self.example):
            raise FprevError(f"it has {problem}, which no rule can state")
        if len(self.sums) != sum(isinstance(node, OrderedSum) for node in nodes):
            raise FprevError("it should have regimes for each of its sums")
        for number, place, _ in self.varying:
            node = nodes[number] if number < len(nodes) else None
            instructions = node.routines[0].instructions[place : place + 1] if isinstance(node, Applied) else ()
            if not any(each.primitive is Primitive.CONSTANT and each.kind.is_float for each in instructions):
                raise FprevError(f"node {number} has no constant at instruction {place}")

    @property
    def length(self) -> int:
        """That of the example."""
        return self.example.domain.shape[0]

    @property
    def first_sum(self) -> Claim:
        return next(node.claim for node in self.example.nodes if isinstance(node, OrderedSum))

    def domain_at(self, n: int) -> Domain:
        domain = self.example.domain
        result_shape = self._resized(domain.result_shape, n)
        outputs = np.arange(math.prod(result_shape))
        each_takes_all = Strand(outputs, np.zeros((len(outputs), 1), int)), Strand(outputs[:1], np.arange(n)[None])
        op = Wired((1,) * len(domain.dtypes), result_shape, each_takes_all)
        return replace(domain, op=op, shape=(n,) * len(domain.dtypes))

    def at(self, n: int) -> Formula:
        regimes = iter(self.sums)
        nodes: list[AnyNode] = []
        for number, node in enumerate(self.example.nodes):
            changes: dict[str, object] = {}
            if isinstance(node, Applied):
                changes = {"routines": (self._routine_at(number, node.routines[0], n),)}
            elif isinstance(node, Viewed):
                changes = {"shape": self._resized(node.shape, n), "strides": self._resized(node.strides, n)}
            elif isinstance(node, OrderedSum):
                lone = node.claim.domain.one_output(n)
                own = class_of(program_at(next(regimes), n), n, lone.factors)
                changes = {"claim": Claim(lone, [own], OutputMap.from_grid(np.zeros((1, 1), int)))}
            nodes.append(msgspec.structs.replace(node, **changes))
        return Formula(self.domain_at(n), tuple(nodes))

    def routine_of_length(self, node: int) -> Routine | None:
        """A node's routine with the length as a last input, in float64; or None, if that does not depend on it."""
        varying = {each.instruction: each.value for each in self.varying if each.node == node}
        if not varying:
            return None
        applied = self.example.nodes[node]
        assert isinstance(applied, Applied)
        routine = applied.routines[0]

        def computed(*inputs: Traced) -> Traced:
            *values, n = inputs
            for place, each in list(enumerate(routine.instructions))[len(values) :]:
                read = (values[argument] for argument in each.arguments)
                values.append(varying[place].at(n).to(each.kind) if place in varying else Traced(each, *read))
            return values[routine.results[0]]

        return traced(routine.name, computed, *routine.input_kinds, ValueKind.FLOAT64)

    def _resized(self, sizes: tuple[int, ...], n: int) -> tuple[int, ...]:
        return tuple(n if each == self.length else each for each in sizes)

    def _routine_at(self, node: int, routine: Routine, n: int) -> Routine:
        instructions = list(routine.instructions)
        for each in self.varying:
            if each.node == node:
                kind = instructions[each.instruction].kind
                instructions[each.instruction] = constant(each.value.at(np.float64(n)), kind).instruction
        return Routine(routine.name, instructions, routine.results)


def beyond_rules(formula: Formula) -> str | None:
    """What a formula has that does not carry over to other lengths."""
    length = formula.domain.shape[0] if formula.domain.shape else 1
    types = formula.types
    if length == 1 or any(shape != (length,) for shape in formula.domain.operand_shapes):
        return "inputs that are not vectors of one length"
    if any([size for size in each.shape if size > 1] not in ([], [length]) for each in types):
        return "parts of its input that are taken by themselves"
    for node in formula.nodes:
        if not isinstance(node, Applied | Viewed | Greatest | OrderedSum):
            return "a running mean"
        if isinstance(node, Applied) and node.places:
            return "a scalar tail"
        if isinstance(node, Viewed) and (node.start or not _is_a_reshape(node, length)):
            return "elements that are taken by their place"
        if isinstance(node, OrderedSum) and (node.claim.domain.leaves, node.claim.domain.grid) != (length, (1, 1)):
            return "a sum that is not of each element"
    return None


def _is_a_reshape(view: Viewed, length: int) -> bool:
    return all(stride == 1 for size, stride in zip(view.shape, view.strides, strict=True) if size == length)
