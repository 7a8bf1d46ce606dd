"""The contract for tracing a whole model. A tracer shows a run as steps, and makes calls again; it compares nothing.

A run is one loop, with one kind of hook:

    for each step:
        results = hook(step)            the hook may call step.run(), to see what the real operator gives
        if it gave results:             the run goes on with those, and no operator is run for them
        else:                           it goes on with the real ones

Tracing, forcing, padding, widening, reproducing and the float64 run are hooks.
Of several, each one's ``step.run()`` asks the next.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar

from fprev.model.numerics.formats import Array
from fprev.model.problem.domain import SettingValue
from fprev.model.runs.trace import Call, Operator, Tensor, raw_bytes

if TYPE_CHECKING:
    from fprev.targets.protocol import Fix, Setting

#: Larger numbers stand for infinity, as in a mask.
HUGE = 1e30
#: How far a value may be off, over its size, if it was computed out of sight, and so perhaps in bfloat16.
UNSEEN_ERROR = 2.0**-6

#: For each axis of a tensor, some of its indices.
Index = tuple[Sequence[int], ...]
T = TypeVar("T")

#: An entry in the state of a call that a compiler has fused with earlier ones. It says how to make it.
WAY = "way"
#: As it was compiled; or one part after the other. The argument `parts` has each one's operator and module.
FUSED = "fused"
PARTS = "parts"
#: Its kernel could not be given the values that were forced on the run.
LOST = "lost"
#: An argument of a fused call, if its kernel has far more error than its parts have.
LOPSIDED = "lopsided"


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
        """Returns its elements, which may share its memory."""

    def view(self) -> Array:
        """Returns them with the strides that they have, so that a transposed weight is not copied."""

    def write(self, values: Array) -> None: ...

    def copy(self, shape: Sequence[int] | None = None) -> "Value":
        """Returns a copy, with its wide values. To another ``shape`` it is cut, or lengthened with zeros."""


class RunStep(Protocol):
    """A call that a run is about to make. Views are not shown."""

    operator: Operator
    writes_inputs: bool
    #: Its results are only allocated.
    leaves_empty: bool
    #: Once it has run: see ``Call.is_widened``.
    is_widened: bool

    @property
    def module(self) -> str: ...

    @property
    def arguments(self) -> Mapping[str, str]: ...

    @property
    def state(self) -> Mapping[str, str]: ...

    @property
    def inputs(self) -> Sequence[Value]: ...

    def shapes(self) -> Mapping[str, tuple[int, ...]] | None:
        """Returns those of its results, by their names, if the library can tell without making the call."""

    def run(self, inputs: Mapping[str, Value] | None = None) -> Sequence[Value]:
        """Makes the real call, with any ``inputs`` in place of its own. Returns all that it returns or writes.

        The last results are those that count as the real ones.
        """

    def in_float64(self) -> "Results | None":
        """Makes the real call, and returns what it gives when it is made in float64 and rounded once."""


class Laid(NamedTuple):
    """A result, and the strides that it is to have. If a hook gives only such, all other results are left empty."""

    array: Array
    strides: tuple[int, ...]


#: What a hook puts in a call's place, by the results' names: "0", "1" and so on for those that it returns, and the
#: argument's for any other that it writes. Some may be left out, if the hook has run the step.
Results = Mapping[str, Array | Value | Laid]
Hook = Callable[[RunStep], Results | None]
#: Takes a buffer's name, its elements, and whether it may come from a checkpoint. Returns any to use instead.
Mender = Callable[[str, Array, bool], Array | None]


class CallForm(NamedTuple):
    """A call whose bits can depend on the machine, stated as any device's operator for the same work would be."""

    #: A hash of all that decides its kernel. It leaves out the operands' values.
    signature: str
    #: The names of the tensors that it reads; and then of the numbers that its arithmetic takes, whatever they are.
    operands: tuple[str, ...]
    #: Its name, if it is a short step of IEEE operations: add, sub, rsub, mul, div, reciprocal, square or leaky_relu.
    arithmetic: str | None
    #: The operand that devices broadcast in their own ways, and whose repeats are therefore dropped.
    mask: str | None
    #: It is the library's own, and draws nothing, so that results which are whole numbers hide no rounding.
    is_built_in: bool
    advice: str | None = None  #: as in `Dependence`


class Rewrite(NamedTuple):
    """What a compiler may have done to the parts of a fused call. It counts only if it gives the call's real bits."""

    way: str  #: empty if the adapter has seen that it does
    cause: str
    words: str  #: that follow "B's compiled code"
    part: int  #: that is at fault


@dataclass(frozen=True)
class Dependence:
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
    #: False for what is known to be a plain sum or one IEEE operation, whose formula is then not sought.
    may_have_a_formula: bool = True
    #: Of attention: the result that holds each query's log-sum-exp, which may be wider than its output.
    log_sums: str | None = None
    #: Of a gradient with a sum inside: the operands whose products are its terms, and the inputs that are set to 1.
    #: All others are 0. An output whose own elements are 0 is then a plain sum.
    inner_factors: tuple[str, ...] = ()
    inner_ones: tuple[str, ...] = ()
    #: For a fused operator: how to make the library call its parts instead.
    advice: str | None = None
    #: Of attention: the input that is added to the scores.
    mask: str | None = None
    #: Of a fused call; and the part to name if none of those holds.
    rewrites: Sequence[Rewrite] = ()
    likeliest_part: int = -1

    @staticmethod
    def of_matrices(x: str, y: str, rank: int) -> dict[int, dict[str, int]]:
        """Returns the free axes of a product, or of a batch of them."""
        batch = {axis: {x: axis, y: axis} for axis in range(rank - 2)}
        return {**batch, rank - 2: {x: rank - 2}, rank - 1: {y: rank - 1}}

    def with_its_mask(self) -> "Dependence":
        """Returns it with the mask as an operand, so that a spec holds for any mask, and tells nothing of this one."""
        return replace(self, operands=(*self.operands, self.mask)) if self.mask else self

    def mixed_axes(self, tensor: Tensor) -> list[int]:
        """Returns the axes of an input along which several of its elements may reach one output."""
        free = {inputs.get(tensor.name) for inputs in self.free_axes.values()}
        return [axis for axis in range(len(tensor.shape)) if axis not in free]


@dataclass(frozen=True)
class Given:
    """The memory of floating-point numbers that a run reads and has not computed: a weight, an input or a draw."""

    digest: str
    dtype: str
    is_weight: bool = field(compare=False)
    #: For its own dtype and each narrower one: the hash of some of its elements, rounded to that.
    samples: Mapping[str, str] = field(compare=False)
    #: Its own dtype, or a narrower one that it has been rounded to, as when a bfloat16 file is loaded in float32.
    rounded_to: str = field(compare=False)
    #: It is equal for the same numbers in any order, as when another runtime keeps a weight transposed.
    tally: tuple[int, int] = field(compare=False)

    @staticmethod
    def sampled(size: int) -> slice:
        """Enough elements to tell one weight from another, and quick to round."""
        return slice(None, None, max(1, size // 1024))

    @staticmethod
    def tally_of(array: Array) -> tuple[int, int]:
        words = raw_bytes(array).view(f"u{min(array.itemsize, 8)}")
        return array.size, int(words.sum(dtype="u8"))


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
class WatchedRun(Generic[T]):
    """What one watched run returned, and what was learned of it."""

    returned: Sequence[T]
    calls: int  #: of operators, views among them
    device: str = "cpu"
    #: The names of parameters, by the memory of their gradients.
    gradients: Mapping[Hashable, str] = field(default_factory=dict)
    givens: frozenset[Given] = frozenset()  #: only of a first run
    #: Whether float64 would have made some choice another way than the run did.
    has_close_choice: bool = False
    operators: frozenset[str] = frozenset()  #: that it calls
    #: Whether compiled code was run in pieces, which may give other bits than the whole does.
    is_in_pieces: bool = False
    #: Whether it has compiled code that could not be opened.
    has_opaque_code: bool = False


class Rerun(Protocol):
    """One call outside its run, with its real shapes, strides and switches. Its inputs start as zeros."""

    def write(self, name: str, index: Index, values: Array) -> None:
        """Sets some elements of an input. The values are repeated along any axis where they have size 1."""

    def set(self, name: str, number: float) -> None:
        """Changes an argument that is a number."""

    def call(self) -> Mapping[str, Value]:
        """Returns its results, by their names. The inputs are left as they were."""


class Tracer(Protocol):
    """A runtime's side of all the runs that one comparison makes in one process."""

    #: Those that reach a whole run, beside its backend's.
    settings: Mapping[str, "Setting"]

    def watch(
        self, function: Callable[[], Any], hooks: Sequence[Hook], widening: Widening | None, is_first: bool, opens: bool
    ) -> WatchedRun[Value]:
        """Runs the function under the hooks. Afterwards, what it wrote outside itself is as it was, switches too.

        If it ``opens`` them, compiled code and other runtimes' calls are steps too. Otherwise they run unseen.
        """

    def run_plainly(self, function: Callable[[], Any]) -> Sequence[Value]:
        """Runs it as ``watch`` does, but with nothing between it and the library. Returns all that it returns."""

    def one_sample_of(self, function: Callable[[], Any], sample: int, size: int) -> Callable[[], Any]:
        """Returns a function that gives the same parts, each cut to that sample if its first axis has that size."""

    def wait(self) -> None:
        """Returns once every device has done the work that it was given."""

    def random_state(self) -> Callable[[], None]:
        """Returns a function that puts the library's generators back in their present state."""

    def configured(self, settings: Mapping[str, SettingValue]) -> AbstractContextManager[object]: ...

    def environment(self, device: str, operators: frozenset[str]) -> Mapping[str, str]: ...

    def dependence(self, call: Call, result: str) -> Dependence: ...

    def switches(self) -> Mapping[str, str]:
        """Returns what a step's ``state`` would be now."""

    def form(self, operator: Operator, arguments: Mapping[str, str], inputs: Sequence[Tensor]) -> CallForm | None:
        """Returns None if the call gives the same bits on every machine."""

    def substituting(self, hook: Hook) -> AbstractContextManager[object]:
        """Within it, this thread's calls go through the hook, unless they only move or choose. Nothing is put back."""

    def require_operator(self, name: str) -> None:
        """Raises unless a step can have this operator."""

    def following(self, ops: Collection[str], mend: Mender) -> AbstractContextManager[object]:
        """Within it, the library prefers these operators of another device, and modules get mended buffers."""

    def rerun(self, call: Call, widened: bool = False) -> AbstractContextManager[Rerun]:
        """Sets the call up, in float64 if ``widened``. That, or calling it, may raise any exception."""

    def fixes_at(self, calls: Sequence[Call]) -> list["Fix"]:
        """Returns those that act only where these calls, of a run that it has watched, are made."""

    def built_in_run(self, text: str, arguments: Mapping[str, Any]) -> Callable[[], Any] | None:
        """Returns the function for text of its own, such as "hf:NAME", and otherwise None."""
