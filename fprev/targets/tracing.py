"""The contract for tracing a whole model. A tracer shows calls, and makes them again; it compares nothing."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from fprev.model.numerics.formats import Array
from fprev.model.problem.domain import SettingValue
from fprev.model.runs.trace import Call, Given, Kind, Tensor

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
    is_all_its_memory: bool
    #: For all of a weight that the run has not written: equal for equal views. fprev reads those again, uncopied.
    lasting: Hashable | None

    @property
    def wide(self) -> "Value | None":
        """In a widened run: the same tensor, had nothing before it been rounded. None if that is the tensor itself."""

    def read(self) -> Array:
        """This may share the tensor's memory."""

    def write(self, values: Array) -> None: ...


class Step(Protocol):
    """A call that a run is about to make. Views are not shown."""

    op: str
    overload: str
    family: str
    module: str
    kind: Kind
    writes_inputs: bool
    #: Its results are only allocated.
    leaves_empty: bool
    #: Once it has run: see ``Call.is_widened``.
    is_widened: bool

    @property
    def arguments(self) -> Mapping[str, str]: ...

    @property
    def state(self) -> Mapping[str, str]: ...

    @property
    def inputs(self) -> Sequence[Value]: ...

    def run(self) -> Sequence[Value]:
        """It gives what the call returns, and any other tensors that it writes. The run goes on with the last."""

    def copy_of(self, name: str) -> Value:
        """Gives the call a copy of that input, which a watcher may overwrite before it runs the call again."""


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


@dataclass(frozen=True)
class Widening:
    """A run that computes every floating-point tensor twice: as it is, and beside that in float64.

    The run itself sees only its own tensors, so its dtypes, its kernels and its path through the code stay as they are.
    """

    #: Some givens, by their hashes, each with a dtype to which it is rounded before it is widened.
    rounded: Mapping[str, str] = field(default_factory=dict)
    #: If true, the run goes on from its wide results. So these make its choices, such as an argmax.
    decides: bool = False
    #: If given, a seed for errors that are planted wherever rounding is left, each several times its real size.
    noise: int | None = None
    #: The hashes of the givens that get no such error.
    exact: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Watched:
    """What one watched run gave, and what was learned of it."""

    returned: Sequence[Value]
    calls: int  #: of operators, views among them
    device: str
    #: The names of parameters, by the memory of their gradients.
    gradients: Mapping[Hashable, str]
    #: Only of a run with no watcher and no widening.
    givens: frozenset[Given]
    #: Whether float64 would have made some choice another way than the run did.
    has_close_choice: bool


class Rerun(Protocol):
    """One call outside its run, with its real shapes, strides and switches. Its inputs start as zeros."""

    def write(self, name: str, index: Index, values: Array) -> None: ...

    def call(self) -> Mapping[str, Value]:
        """Its results, by their names. The inputs are left as they were."""


class Tracer(Protocol):
    """For all the runs that one comparison makes in one process."""

    def watch(
        self,
        function: Callable[[], Any],
        watcher: Callable[[Step], None] | None,
        paddings: Paddings,
        widening: Widening | None = None,
    ) -> Watched:
        """Afterwards, what the run wrote outside itself is as it was, switches too."""

    def run_plainly(self, function: Callable[[], Any]) -> Sequence[Value]:
        """As ``watch``, with nothing between the function and the library. It gives all that is returned."""

    def one_sample_of(self, function: Callable[[], Any], sample: int, size: int) -> Callable[[], Any]:
        """A function that returns the same parts, each cut to that sample if its first axis has that size."""

    def wait(self) -> None:
        """Returns once every device has done the work that it was given."""

    def random_state(self) -> Callable[[], None]:
        """Gives a function that returns the library's generators to their present state."""

    def configured(self, settings: Mapping[str, SettingValue]) -> AbstractContextManager[object]: ...

    def environment(self, device: str) -> Mapping[str, str]: ...

    def anatomy(self, call: Call, result: str) -> Anatomy: ...

    def rerun(self, call: Call, widened: bool = False) -> AbstractContextManager[Rerun]:
        """If ``widened``, in float64. Setting it up, or calling it, may raise any exception."""

    def built_in_run(self, text: str, arguments: Mapping[str, Any]) -> Callable[[], Any] | None:
        """For text of its own, such as "hf:NAME". Otherwise None."""
