"""Taking JAX's calls as they are made, through a trace of our own. That rests on JAX's private modules."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import numpy as np
from jax._src import core, source_info_util
from jax._src.lax.lax import _convert_element_type

from fprev.targets import FprevError
from fprev.targets.private import SettingValue, variables
from fprev_backends.array_tracing.buffers import Buffer
from fprev_backends.array_tracing.running import GuestRun
from fprev_backends.jax_tracing.regions import is_a_key, line_of, refuse_refs
from fprev_backends.jax_tracing.walking import Plans, Walk

TRIED_WITH = "0.10"
#: These only put an array somewhere, or wrap a number.
_PASSED_ON = ("device_put", "stage")


class _Following(core.EvalTrace):  # type: ignore[misc]
    def __init__(self, run: GuestRun, walk: Walk, givens: dict[int, tuple[Any, Buffer]]) -> None:
        super().__init__()
        self._run = run
        self._walk = walk
        self._givens = givens

    def _taken(self, array: Any) -> Buffer:
        if not isinstance(array, jax.Array):
            return self._run.taken(np.asarray(array, jax.typeof(array).dtype))
        if found := self._run.handed(array):
            return found
        if id(array) not in self._givens:
            elements = array if is_a_key(array) else np.asarray(array)
            self._givens[id(array)] = array, Buffer(elements, is_outside=True, lasts=True)
        return self._givens[id(array)][1]

    def _handed(self, buffer: Buffer, abstract: Any) -> Any:
        if is_a_key(buffer.array):
            return buffer.array
        # A weak type yields to any other in what follows, as a Python number does.
        array = _convert_element_type(buffer.array, abstract.dtype, weak_type=abstract.weak_type)
        return self._run.hand_out(array, buffer)

    def process_primitive(self, primitive: Any, args: Any, params: Any, /) -> Any:
        if not jax.__version__.startswith(f"{TRIED_WITH}."):
            raise FprevError(f"fprev can see inside JAX {TRIED_WITH}, and this is {jax.__version__}")
        refuse_refs(primitive)
        with core.set_current_trace(core.eval_trace):
            inputs = list(map(self._taken, args))
            if primitive.name in _PASSED_ON or params.get("length") == 0:
                made = super().process_primitive(primitive, args, params)
                for array, buffer in zip(
                    jax.tree.leaves(made), inputs if primitive.name in _PASSED_ON else (), strict=False
                ):
                    self._run.hand_out(array, buffer)
                return made
            abstract, _ = primitive.abstract_eval(*map(jax.typeof, args), **params)
            buffers = self._walk.primitive(primitive, params, inputs, line_of(source_info_util.current().traceback))
            if primitive.multiple_results:
                return list(map(self._handed, buffers, abstract))
            return self._handed(buffers[0], abstract)

    def _called(self, function: Any, args: Any) -> Any:
        with core.set_current_trace(self):
            return function.call_wrapped(*args)

    def process_call(self, primitive: Any, function: Any, args: Any, params: Any, /) -> Any:
        return self._called(function, args)

    def process_custom_jvp_call(self, primitive: Any, function: Any, jvp: Any, args: Any, /, **_: Any) -> Any:
        return self._called(function, args)

    def process_custom_vjp_call(self, primitive: Any, function: Any, fwd: Any, bwd: Any, args: Any, /, **_: Any) -> Any:
        return self._called(function, args)


class JaxGuest:
    def __init__(self) -> None:
        self._plans = Plans()
        self._givens: dict[int, tuple[Any, Buffer]] = {}

    def following(self, run: GuestRun) -> AbstractContextManager[object]:
        trace = _Following(run, Walk(run, self._plans), self._givens)
        return core.set_current_trace(trace)  # type: ignore[no-any-return, unused-ignore]

    def holding(self, settings: Mapping[str, SettingValue]) -> AbstractContextManager[object]:
        return jax.disable_jit(not settings["jit"]) if "jit" in settings else nullcontext()

    def environment(self) -> dict[str, str]:
        return {"library": f"JAX {jax.__version__}", **variables("XLA_FLAGS")}


GUEST = JaxGuest
