"""The contract for tracing a whole model. A tracer shows calls, and makes them again; it compares nothing."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from fprev.model.numerics.formats import Array
from fprev.model.problem.domain import SettingValue
from fprev.model.runs.trace import Call, Kind, Tensor

#: For each axis of a tensor, some of its indices.
Index = tuple[Sequence[int], ...]


class Value(Protocol):
    """A tensor during a run."""

    #: All but its hash and its origin, which fprev fills in.
    described: Tensor
    #: Equal for the tensors that share memory, and never used again for other memory.
    place: Hashable
    #: It was there before the run, or is made from plain data.
    is_outside: bool
    #: False where a call only takes its shape, or overwrites it.
    is_read: bool
    #: For all of a weight that the run has not written: equal for equal views. fprev reads those again, uncopied.
    lasting: Hashable | None

    def read(self) -> Array:
        """This may share the tensor's memory."""

    def write(self, values: Array) -> None: ...


class Step(Protocol):
    """A call that a run is about to make. Views are not shown."""

    op: str
    overload: str
    module: str
    kind: Kind
    writes_inputs: bool
    #: Its results are only allocated.
    leaves_empty: bool

    @property
    def arguments(self) -> Mapping[str, str]: ...

    @property
    def state(self) -> Mapping[str, str]: ...

    @property
    def inputs(self) -> Sequence[Value]: ...

    def run(self) -> Sequence[Value]:
        """A watcher calls this once. It gives what the call returns, and any other tensors that it writes."""


@dataclass(frozen=True)
class Anatomy:
    """How one result of a call depends on its inputs."""

    noun: str  #: for reports, such as "convolution"
    #: The inputs that a spec is about, with any bias last. Others, such as masks and indices, keep their real values.
    operands: tuple[str, ...]
    #: For some axes of the result: the inputs that are cut along with it, each with its own axis. An input that is
    #: shorter there shares each of its slices among as many outputs.
    free_axes: Mapping[int, Mapping[str, int]] = field(default_factory=dict)
    #: If the call's switches let it cut its factors short: to so many bits at least.
    factor_bits: int | None = None
    #: A matrix product, or a batch of them, so that its wiring need not be sought.
    is_product: bool = False
    #: Of attention: the result that holds each query's log-sum-exp, which may be wider than its output.
    log_sums: str | None = None
    #: For a fused operator: how to make the library call its parts instead.
    advice: str | None = None


@dataclass(frozen=True)
class Padding:
    """Zeros that lengthen some inputs of a call, and whose outputs are cut off again."""

    inputs: Mapping[str, int]  #: each with its axis
    axis: int  #: of the result
    size: int


#: By the operator, and the shapes of its inputs.
Paddings = Mapping[tuple[str, tuple[tuple[int, ...], ...]], Padding]


class Rerun(Protocol):
    """One call outside its run, with its real shapes, strides and switches. Its inputs start as zeros."""

    def write(self, name: str, index: Index, values: Array) -> None: ...

    def call(self) -> Mapping[str, Value]:
        """Its results, by their names. The inputs are left as they were."""


class Tracer(Protocol):
    """For all the runs that one comparison makes in one process."""

    def watch(
        self, function: Callable[[], Any], watcher: Callable[[Step], None] | None, paddings: Paddings
    ) -> Sequence[Value]:
        """Gives the tensors returned. Afterwards, what the run wrote outside itself is as it was, switches too."""

    def run_plainly(self, function: Callable[[], Any]) -> Sequence[Value]:
        """As ``watch``, with nothing between the function and the library. It restores what ``watch`` saw written."""

    def random_state(self) -> Callable[[], None]:
        """Gives a function that returns the library's generators to their present state."""

    def configured(self, settings: Mapping[str, SettingValue]) -> AbstractContextManager[object]: ...

    def environment(self, device: str) -> Mapping[str, str]: ...

    def anatomy(self, call: Call, result: str) -> Anatomy: ...

    def rerun(self, call: Call, widened: bool = False) -> AbstractContextManager[Rerun]:
        """If ``widened``, in float64. Setting it up, or calling it, may raise any exception."""

    def built_in_run(self, text: str, arguments: Mapping[str, Any]) -> Callable[[], Any] | None:
        """For text of its own, such as "hf:NAME". Otherwise None."""
