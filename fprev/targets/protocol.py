"""The contract between fprev and a library. An adapter moves numbers and calls; it knows nothing of trees."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol

from fprev.model.causes import Cause
from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array
from fprev.model.problem.domain import Domain, SettingValue
from fprev.model.problem.reductions import AnyOp, parse_op
from fprev.model.problem.wiring import Bias

if TYPE_CHECKING:
    from fprev.targets.tracing import Tracer

#: The name of one of a backend's operations, or a user's callable that takes that library's arrays.
Function = str | Callable[..., Any]


class ArrayTarget(Protocol):
    """All that a target needs to offer."""

    def run(self, *arrays: Array) -> Any:
        """Returns the result for these read-only operands, which lie in memory as the domain's layouts say."""

    def environment(self) -> Mapping[str, str]:
        """Returns versions, hardware and variables. "library" and "hardware" head the report."""


class Target(Protocol):
    """A target that keeps its operands, so that only changes travel. They start as zeros, and last between calls.

    Values arrive as NumPy arrays of the operand's dtype.
    """

    def write(self, operand: int, values: Array) -> None:
        """Sets the whole operand. ``values`` broadcasts to its shape."""

    def scatter(self, operand: int, index: tuple[Array, ...], values: Array) -> None:
        """Does ``operand[index] = values``, with one index array for each axis."""

    def call(self) -> Any:
        """Returns the result, as anything that ``numpy.asarray`` reads without changing its type.

        A ``DeviceResult`` is such a thing, and is downloaded only as far as it has to be.
        """

    def environment(self) -> Mapping[str, str]:
        """Returns the same as an ``ArrayTarget``'s."""


class SeriesTarget(Target, Protocol):
    """A target on a device that makes many calls for one upload, one wait and one small download."""

    def call_series(self, index: tuple[Array, ...], values: Array, ends: Array, outputs: tuple[Array, ...]) -> Array:
        """Makes the calls, and before call i scatters entries ``ends[i - 1]:ends[i]`` into the first operand.

        Returns a row for each call: its result, seen as its first axis by all the others, at ``outputs``.
        """


class PickingTarget(Target, Protocol):
    """A target on a device that fills a large operand from a small upload, as ``DeviceOperands`` does."""

    def write_picked(self, operand: int, table: Array, index: tuple[Array, ...]) -> None:
        """Writes ``table[index]``. The two arrays of indices broadcast against each other."""


@dataclass(frozen=True)
class Operation:
    """What one of a backend's targets computes."""

    op: AnyOp  #: which may be given as subscripts, such as "ij->j"
    bias: Bias | None = None
    layouts: tuple[str, ...] = ("C",)  #: used unless the user asks for others
    #: For an all_reduce: this process's rank, and the number of ranks.
    place: Callable[[], tuple[int, int]] | None = None
    dtype: str = "float32"  #: used unless the user asks for another
    #: What else the target may be, if the user says so with ``op`` or ``bias``.
    alternatives: "tuple[Operation, ...]" = ()
    #: For a function whose wiring is to be found: the shapes of its inputs, given n. Then ``op`` means nothing.
    inputs: Callable[[int], Sequence[tuple[int, ...]]] | None = None
    default_n: int = 256
    #: In place of ``dtype``, where the target fixes that of each input.
    input_dtypes: Callable[[], Sequence[str]] | None = None
    is_surveyed: bool = True  #: false for one that may take a minute, as a function does that becomes a table

    def __post_init__(self) -> None:
        object.__setattr__(self, "op", parse_op(self.op))


@dataclass(frozen=True)
class Setting:
    """A switch that users may set. It takes a flag, a positive whole number, one of some words, or any text."""

    kind: type[bool] | type[int] | type[str] | tuple[str, ...]
    help: str

    def parse(self, name: str, value: object) -> SettingValue:
        text = str(value).strip().lower()
        if self.kind is bool and text in ("true", "on", "yes", "1", "false", "off", "no", "0"):
            return text in ("true", "on", "yes", "1")
        if self.kind is int and text.isdecimal() and len(text) < 10 and int(text) > 0:
            return int(text)
        if self.kind is str and text:
            return str(value).strip()
        if isinstance(self.kind, tuple) and text in self.kind:
            return text
        raise FprevError(f"the setting {name} takes {self.values}, not {value!r}")

    @property
    def values(self) -> str:
        if isinstance(self.kind, tuple):
            return ", ".join(self.kind)
        return {bool: "true or false", int: "a positive whole number", str: "text"}[self.kind]


@dataclass(frozen=True)
class Fix:
    """A switch that may make a library's order independent of shape, threads or alignment."""

    settings: Mapping[str, SettingValue] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    #: Python that sets the settings in a user's own program.
    code: str = ""
    #: Whether it holds for every input and shape, and not only for those that were tried.
    holds_by_construction: bool = False
    #: If any are given, it is tried only on runs that call one of these operators, or runtimes.
    needs: tuple[str, ...] = ()
    #: Whether it changes what is computed, and so may mend more than rounding.
    mends_bugs: bool = False

    def __str__(self) -> str:
        flags = [
            f"--set {name}={str(it).lower() if isinstance(it, bool) else it}" for name, it in self.settings.items()
        ]
        return " ".join(flags + [f"{name}={value}" for name, value in self.variables.items()])


class ArrayFiles(Protocol):
    """A library's own kind of data file."""

    def read(self, path: Path) -> Mapping[str, Callable[[], Array]]:
        """Returns each array's name, and how to get it. Must never run code from the file."""

    def write(self, file: BinaryIO, arrays: Mapping[str, Array]) -> None: ...


class Board(Protocol):
    """Where the ranks of a job leave text for each other. Unlike a collective, it outlives a rank that dies."""

    rank: int
    ranks: int

    def post(self, key: str, text: str) -> None: ...

    def read(self, key: str) -> str | None:
        """Returns what was posted, if anything, without waiting."""


@dataclass(frozen=True)
class Backend:
    """An adapter, registered in the entry-point group "fprev.backends". Importing it must not import its library."""

    module: str  #: the library's import name
    install: str  #: how to get it
    operations: Mapping[str, Operation]
    #: Applies the domain's settings, gives the target, and restores the settings afterwards.
    open: Callable[[Function, Domain], AbstractContextManager[Target | ArrayTarget]]
    #: Those that are usable here.
    devices: Callable[[], list[str]] = lambda: ["cpu"]
    default_device: str = "cpu"
    settings: Mapping[str, Setting] = field(default_factory=dict)
    #: Whether its targets can take the two extra operands of a block-scaled format.
    takes_block_scales: bool = False
    files: ArrayFiles | None = None
    #: Copies one of the library's arrays to the host, if ``numpy.asarray`` cannot.
    to_numpy: Callable[[Any], Array] | None = None
    #: Gives the board of the job that this process is a rank of, given a time-out in seconds.
    join_job: Callable[[float], Board] | None = None
    #: What `fprev sweep --try-fixes` tries.
    fixes: Callable[[Domain], list[Fix]] = lambda domain: []
    #: Advice for the report, given the domain.
    hints: Callable[[Domain], list[str]] = lambda domain: []
    #: Advice for the report of a spec that is not exact, given the domain and the cause.
    remedies: Callable[[Domain, Cause], list[str]] = lambda domain, cause: []
    #: For target text of its own, such as "model.onnx": what ``open`` is to get, and the operation. Otherwise None.
    #: It is asked about all text that names no built-in target, and so must only read it, not load what it names.
    resolve: Callable[[str], tuple[Function, Operation] | None] = lambda text: None
    #: Whether its targets work from ``Domain.operands`` alone, and so can be given any `inputs`.
    takes_inputs: bool = False
    #: Makes what `fprev explain` follows a whole model with.
    tracer: "Callable[[], Tracer] | None" = None
    #: Makes the context of `fprev.portable`.
    portable: Callable[[], AbstractContextManager[object]] | None = None
    #: What `fprev explain --try-fixes` tries, given the device.
    model_fixes: Callable[[str], list[Fix]] = lambda device: []
