"""Going through what JAX is asked to do, as steps. Loops are unrolled, and branches taken."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import jax
import numpy as np

from fprev_backends.array_tracing.buffers import Buffer
from fprev_backends.array_tracing.running import GuestRun
from fprev_backends.jax_tracing.cutting import Cutter, StretchCompiler
from fprev_backends.jax_tracing.fusions import fused_work
from fprev_backends.jax_tracing.primitives import work_of
from fprev_backends.jax_tracing.regions import (
    CALLS,
    LOOPS_AND_BRANCHES,
    Equation,
    EquationStretch,
    Region,
    bound,
    is_a_key,
    on_the_host,
)


@dataclass
class Plans:
    """What has been learned of each jaxpr. Each is kept, so that its id stays its own."""

    compiler: StretchCompiler = field(default_factory=StretchCompiler)
    regions: dict[int, tuple[Any, Region, dict[int, Buffer]]] = field(default_factory=dict)
    #: By the first of a run of equations.
    cuts: dict[Equation, dict[Equation, EquationStretch]] = field(default_factory=dict)


class Walk:
    def __init__(self, run: GuestRun, plans: Plans) -> None:
        self._run = run
        self._plans = plans

    def primitive(self, primitive: Any, params: Mapping[str, Any], inputs: Sequence[Buffer], line: str) -> list[Buffer]:
        if primitive.name in CALLS:
            return self._region(params[CALLS[primitive.name]], inputs, line)
        if primitive.name in LOOPS_AND_BRANCHES:
            return getattr(self, f"_{primitive.name}")(params, list(inputs), line)  # type: ignore[no-any-return]
        arrays = [each.array for each in inputs]
        # A jaxpr has its constants converted already, so an eager run's count as given too.
        is_a_constant = primitive.name == "convert_element_type" and inputs[0].is_outside and not arrays[0].shape
        if is_a_constant or any(map(is_a_key, arrays)) or primitive.name.startswith("random_"):
            return [Buffer(on_the_host(each), is_outside=True) for each in bound(primitive, params, arrays)]
        return self._run.make(work_of(primitive, params, arrays), line, inputs)

    def _region(self, closed: Any, inputs: Sequence[Buffer], line: str) -> list[Buffer]:
        if id(closed) not in self._plans.regions:
            region = Region.of(closed)
            constants = {slot: Buffer(it, is_outside=True, lasts=True) for slot, it in region.constants.items()}
            self._plans.regions[id(closed)] = closed, region, constants
        _, region, constants = self._plans.regions[id(closed)]
        buffers = constants | dict(zip(region.inputs, inputs, strict=True))
        # XLA fuses nothing into or out of a loop. Nor can an equation that has effects be tried.
        for is_apart, group in groupby(region.equations, _stands_apart):
            equations = list(group)
            cuts = {} if is_apart else self._cuts(region, equations, buffers)
            for each in equations:
                if stretch := cuts.get(each):
                    work = fused_work(stretch, self._plans.compiler(stretch), lambda part: part.line or line)
                    made = self._run.make(work, each.line or line, [buffers[slot] for slot in stretch.inputs])
                else:
                    made = self.primitive(
                        each.primitive, each.params, [buffers[it] for it in each.inputs], each.line or line
                    )
                buffers |= dict(zip(each.outputs, made, strict=True))
        self._run.is_in_pieces |= len(region.equations) > 1
        return [buffers[each] for each in region.outputs]

    def _cuts(
        self, region: Region, equations: list[Equation], buffers: dict[int, Buffer]
    ) -> dict[Equation, EquationStretch]:
        if equations[0] not in self._plans.cuts:
            cutter = Cutter(region, {slot: each.array for slot, each in buffers.items()}, self._plans.compiler)
            self._plans.cuts[equations[0]] = dict(cutter.cuts(equations))
        return self._plans.cuts[equations[0]]

    def _cond(self, params: Mapping[str, Any], inputs: list[Buffer], line: str) -> list[Buffer]:
        branches = params["branches"]
        return self._region(branches[int(np.clip(inputs[0].array, 0, len(branches) - 1))], inputs[1:], line)

    def _while(self, params: Mapping[str, Any], inputs: list[Buffer], line: str) -> list[Buffer]:
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        carried = inputs[second:]
        while (going := self._region(params["cond_jaxpr"], [*inputs[:first], *carried], line)[0].array).any():
            made = self._region(params["body_jaxpr"], [*inputs[first:second], *carried], line)
            pairs = zip(carried, made, strict=True)
            carried = made if going.all() else [self._only_where(going, *each, line) for each in pairs]
        return carried

    def _only_where(self, going: Any, old: Buffer, new: Buffer, line: str) -> Buffer:
        """Under `vmap`, the rows whose loop has ended keep their values."""
        rows = going.reshape(going.shape + (1,) * (new.array.ndim - going.ndim))
        chosen = Buffer(np.broadcast_to(rows, new.array.shape).copy())
        return self.primitive(jax.lax.select_n_p, {}, [chosen, old, new], line)[0]

    def _scan(self, params: Mapping[str, Any], inputs: list[Buffer], line: str) -> list[Buffer]:
        first, count = params["num_consts"], params["num_carry"]
        carried, stacks = inputs[first : first + count], inputs[first + count :]
        order = slice(None, None, -1 if params["reverse"] else 1)
        rows = []
        for turn in range(params["length"])[order]:
            made = self._region(
                params["jaxpr"], [*inputs[:first], *carried, *(_viewed(it, turn) for it in stacks)], line
            )
            carried = made[:count]
            rows.append([_viewed(each, None) for each in made[count:]])
        columns = zip(*rows[order], strict=True)
        return [*carried, *(self.primitive(jax.lax.concatenate_p, {"dimension": 0}, it, line)[0] for it in columns)]


def _stands_apart(equation: Equation) -> bool:
    return equation.name in LOOPS_AND_BRANCHES or "callback" in equation.name or "debug" in equation.name


def _viewed(buffer: Buffer, index: Any) -> Buffer:
    twin = None if buffer.twin is None else np.asarray(buffer.twin[index])
    return Buffer(on_the_host(buffer.array[index]), twin, buffer.place, buffer.is_outside)
