"""A jaxpr as one flat list of primitives over numbered slots, with the jitted functions inside it opened."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax._src import source_info_util
from jax.extend.core import Literal

from fprev.targets import FprevError

#: The primitives that only call a jaxpr, each with the parameter that holds it.
CALLS = {
    **dict.fromkeys(("jit", "pjit", "checkpoint", "remat2"), "jaxpr"),
    **dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
}
LOOPS_AND_BRANCHES = ("scan", "while", "cond")
_OF_REFS = ("ref", "new_ref", "empty_ref", "get", "swap", "addupdate")
_OF_JAX = str(Path(jax.__file__).parent)


@dataclass(frozen=True, eq=False)
class Equation:
    primitive: Any
    params: Mapping[str, Any]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    #: Of the user's code. It is empty inside one of JAX's own functions, whose line is that of its caller.
    line: str

    @property
    def name(self) -> str:
        return str(self.primitive.name)


def bound(primitive: Any, params: Mapping[str, Any], arrays: Iterable[Any]) -> list[Any]:
    results = primitive.bind(*arrays, **primitive.get_bind_params(dict(params)))
    return list(results) if primitive.multiple_results else [results]


def refuse_refs(primitive: Any) -> None:
    if primitive.name in _OF_REFS:
        raise FprevError("fprev cannot follow JAX's refs, since it takes arrays never to change")


def is_a_key(array: Any) -> bool:
    return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.extended))


def on_the_host(array: Any) -> Any:
    return array if is_a_key(array) else np.asarray(array)


def line_of(traceback: Any) -> str:
    frames = (each for each in source_info_util.user_frames(traceback) if "fprev_backends" not in each.file_name)
    return next((f"{Path(each.file_name).name}:{each.start_line}" for each in frames), "")


@dataclass(eq=False)
class Region:
    equations: list[Equation] = field(default_factory=list)
    types: list[Any] = field(default_factory=list)  #: of the slots
    constants: dict[int, Any] = field(default_factory=dict)
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)

    @staticmethod
    def of(closed: Any) -> "Region":
        region = Region()
        region.inputs = [region._slot(each) for each in getattr(closed, "jaxpr", closed).invars]
        region.outputs = region._open(closed, region.inputs, "")
        return region

    def _slot(self, variable: Any, *value: Any) -> int:
        self.types.append(variable.aval)
        for each in value:
            self.constants[len(self.types) - 1] = (
                each if is_a_key(variable.aval) else np.asarray(each, variable.aval.dtype)
            )
        return len(self.types) - 1

    def _open(self, closed: Any, inputs: Sequence[int], callers_line: str) -> list[int]:
        jaxpr = getattr(closed, "jaxpr", closed)
        slots = dict(zip(jaxpr.invars, inputs, strict=True))
        slots |= {
            it: self._slot(it, value) for it, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True)
        }
        # JAX traces its own functions once, so their equations have the line of whoever called them first.
        is_the_users = _OF_JAX not in (jaxpr.debug_info.func_src_info or _OF_JAX)

        def read(atom: Any) -> int:
            return self._slot(atom, atom.val) if isinstance(atom, Literal) else slots[atom]

        for each in jaxpr.eqns:
            refuse_refs(each.primitive)
            line = (is_the_users and line_of(each.source_info.traceback)) or callers_line
            given = tuple(map(read, each.invars))
            if each.primitive.name in CALLS:
                made = self._open(each.params[CALLS[each.primitive.name]], given, line)
            else:
                made = [self._slot(variable) for variable in each.outvars]
                self.equations.append(Equation(each.primitive, each.params, given, tuple(made), line))
            slots |= dict(zip(each.outvars, made, strict=True))
        return list(map(read, jaxpr.outvars))

    def is_literal(self, slot: int) -> bool:
        """XLA sees the value of such a constant, and may rewrite what is done with it."""
        return slot in self.constants and not self.types[slot].shape and not is_a_key(self.types[slot])


#: Computes an equation from its inputs.
Evaluate = Callable[[Equation, list[Any]], list[Any]]


def as_it_is(equation: Equation, arrays: list[Any]) -> list[Any]:
    return bound(equation.primitive, equation.params, arrays)


class EquationStretch:
    """Some equations of a region, as a function."""

    def __init__(self, region: Region, equations: Sequence[Equation], outputs: Collection[int]) -> None:
        self.equations = equations
        self.outputs = list(outputs)
        made = {slot for each in equations for slot in each.outputs}
        read = dict.fromkeys(slot for each in equations for slot in each.inputs if slot not in made)
        self.literals = {slot: region.constants[slot] for slot in read if region.is_literal(slot)}
        self.inputs = [slot for slot in read if slot not in self.literals]
        self.types = region.types

    @property
    def key(self) -> str:
        """It is equal for the same work in another layer."""
        numbers: dict[int, int] = {}

        def named(slots: Iterable[int]) -> list[object]:
            return [(numbers.setdefault(it, len(numbers)), str(self.types[it]), self.literals.get(it)) for it in slots]

        steps = [(each.name, each.params, named(each.inputs), named(each.outputs)) for each in self.equations]
        return repr([steps, named(self.outputs), [each.tobytes() for each in self.literals.values()]])

    def evaluated(self, arrays: Sequence[Any], evaluate: Evaluate = as_it_is) -> list[Any]:
        values = self.literals | dict(zip(self.inputs, arrays, strict=True))
        for each in self.equations:
            values |= dict(zip(each.outputs, evaluate(each, [values[it] for it in each.inputs]), strict=True))
        return [values[each] for each in self.outputs]
