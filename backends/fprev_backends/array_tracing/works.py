"""What a step of a guest computes, in a form that can be made again outside its run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fprev.targets.private import WAY, Array, Call, Dependence, Index, Operator, dtype_named
from fprev_backends.array_tracing.buffers import ArrayValue, Buffer, Shown, wide_dtype

Compute = Callable[[Sequence[Array]], Sequence[Array]]


@dataclass(frozen=True)
class Work:
    #: Its overload is a key, which is equal for calls that differ only in their inputs' values.
    operator: Operator
    dependence: Dependence
    names: Sequence[str]  #: of its inputs
    compute: Compute
    #: It takes inputs in float64, and may raise anything.
    compute_wide: Compute
    arguments: Mapping[str, str] = field(default_factory=dict)
    #: By the names of some inputs and results.
    shown: Mapping[str, Shown] = field(default_factory=dict)
    #: Of a fused kernel: other ways to do its work.
    ways: Mapping[str, Compute] = field(default_factory=dict)


class WorkRerun:
    def __init__(self, work: Work, call: Call, widened: bool) -> None:
        self._work = work
        self._compute = work.compute_wide if widened else work.ways.get(call.state.get(WAY, ""), work.compute)
        dtypes = {each.name: dtype_named(each.dtype) for each in call.inputs}
        self._inputs = {
            each.name: np.zeros(each.shape, wide_dtype(dtypes[each.name]) if widened else dtypes[each.name])
            for each in call.inputs
        }

    def write(self, name: str, index: Index, values: Array) -> None:
        slices = tuple(slice(each.start, each.stop, each.step) for each in index if isinstance(each, range))
        self._inputs[name][slices if len(slices) == len(index) else np.ix_(*index)] = values

    def set(self, name: str, number: float) -> None:
        raise TypeError(f"{self._work.operator.op} has no argument that can be changed")

    def call(self) -> dict[str, ArrayValue]:
        shown = self._work.shown
        # A runtime may keep an array that it is given, and take it for the same one next time.
        given = [
            np.array(shown[name].back(it) if name in shown else it, order="C") for name, it in self._inputs.items()
        ]
        results = {str(place): Buffer(np.asarray(each)) for place, each in enumerate(self._compute(given))}
        return {name: ArrayValue(name, buffer, shown.get(name)) for name, buffer in results.items()}
