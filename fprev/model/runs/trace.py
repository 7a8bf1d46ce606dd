"""The calls that one run made. A tensor is known by the hash of its elements, which a store may hold.

Nothing here is particular to one runtime. What fprev needs to know of an operator, its adapter states in these fields.
"""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fprev.model.causes import Word
from fprev.model.numerics.formats import Array

#: The origin of a tensor that was there before the run.
OUTSIDE = -1
#: The origin of one that was written where the tracer cannot see, as in a compiled region.
UNSEEN = -2


class Kind(Word):
    """What an operator does, as far as that decides how to look for a cause."""

    SUM = "sum"  #: of elements or of products
    NORM = "norm"  #: its results after the first are the statistics that it normalises by
    ATTENTION = "attention"
    INNER = "inner"  #: any other function with a sum inside, or of squares
    ELEMENTWISE = "elementwise"
    CAST = "cast"  #: to a dtype that cannot hold every value
    SELECT = "select"  #: chooses among values or signs, as ReLU does, and rounds nothing
    MOVE = "move"  #: rearranges or fills elements, and computes nothing
    COPY = "copy"  #: the same values in the same places, perhaps in a wider dtype
    RANDOM = "random"
    OTHER = "other"

    @property
    def is_exact(self) -> bool:
        return self in (Kind.SELECT, Kind.MOVE, Kind.COPY)

    @property
    def is_conversion(self) -> bool:
        return self in (Kind.COPY, Kind.CAST)


class Purpose(Word):
    """What an operator takes an input for."""

    ANY = "any"
    WEIGHT = "weight"  #: or a bias
    STATISTIC = "statistic"  #: of a forward pass. Devices keep those in other dtypes, whatever they compute in


@dataclass(frozen=True)
class Tensor:
    name: str  #: of the argument; or a result's position
    dtype: str  #: as NumPy and ml_dtypes name it
    shape: tuple[int, ...]
    strides: tuple[int, ...]  #: in elements
    offset: int = 0  #: bytes past an aligned address
    device: str = "cpu"
    digest: str = ""  #: empty if the call does not read its elements
    origin: int = OUTSIDE  #: the call that last wrote it
    origin_result: str = ""  #: which of that call's results
    is_weight: bool = False  #: or made from weights alone
    parameter: str = ""  #: a weight's name in its model
    purpose: Purpose = Purpose.ANY
    is_drawn: bool = False  #: at random, or made from such tensors alone
    #: In a widened run: the same tensor, had nothing before it been rounded. None for one that the run was given.
    wide: "Tensor | None" = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def distinct_shape(self) -> tuple[int, ...]:
        """Along an axis that was expanded, one element is all of them."""
        return tuple(size if stride else 1 for size, stride in zip(self.shape, self.strides, strict=True))

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype or "complex" in self.dtype

    @property
    def is_integer(self) -> bool:
        return "int" in self.dtype

    @property
    def is_computed(self) -> bool:
        """Whether a call of the run wrote it."""
        return self.origin >= 0

    @property
    def maker(self) -> tuple[int, str]:
        """The result that it is, or is a view of: its call's index, and its name there."""
        return self.origin, self.origin_result

    @property
    def unrounded(self) -> "Tensor":
        return self.wide or self


@dataclass(frozen=True, kw_only=True)
class Operator:
    """What an adapter knows of the operator that a step calls."""

    op: str  #: its full name
    kind: Kind
    overload: str = ""
    label: str = ""  #: its name in a sentence
    #: Equal for operators that do the same work, such as one in place and one not, or a CPU's and a GPU's.
    family: str = ""
    is_addition: bool = False  #: of two tensors, which may be the parts of one sum
    is_training: bool = False  #: a batch norm that takes its statistics from the batch
    #: The arguments that only say where and how its result is laid out.
    layout_arguments: tuple[str, ...] = ()

    @property
    def runtime(self) -> str:
        return runtime_of(self.op)


def runtime_of(op: str) -> str:
    """A custom operator counts as PyTorch's."""
    return name if (name := op.partition(".")[0]) in ("jax", "onnx") else "aten"


@dataclass(frozen=True, kw_only=True)
class Call(Operator):
    index: int
    module: str
    arguments: Mapping[str, str]  #: as JSON, in which a tensor is {"tensor": NAME}
    state: Mapping[str, str]  #: the library's switches at that moment
    inputs: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    #: In a widened run: whether its wide results are known to be rounded to nothing narrower than float64.
    is_widened: bool = False

    def input(self, name: str) -> Tensor | None:
        return next((each for each in self.inputs if each.name == name), None)

    def result(self, name: str) -> Tensor:
        return next(each for each in self.results if each.name == name)

    def argument(self, name: str) -> Any:
        """Returns its value; None if the call has no such argument; or ``...`` if a recording has only its hash."""
        try:
            return json.loads(self.arguments.get(name, "null"))
        except (ValueError, RecursionError):
            return ...

    def on_the_machine_of(self, other: "Call") -> "Call":
        """Returns it with the other's switches, and its results on the other's device. Those decide its precision."""
        results = tuple(replace(each, device=other.results[0].device) for each in self.results)
        return replace(self, state=other.state, results=results)

    def is_statistic(self, result: Tensor) -> bool:
        """Whether it is a mean, a reciprocal root or a log-sum-exp that the call returns for its backward pass."""
        return self.kind in (Kind.NORM, Kind.ATTENTION) and result.name.isdigit() and result.name != "0"

    @property
    def read(self) -> list[Tensor]:
        """The inputs whose elements it reads."""
        return [each for each in self.inputs if each.digest]

    @property
    def float_dtypes(self) -> set[str]:
        """The dtypes that it computes in."""
        operands = [each for each in self.read if each.purpose is not Purpose.STATISTIC]
        return {each.dtype for each in (*operands, self.results[0]) if each.is_float}

    @property
    def is_choice(self) -> bool:
        """Whether it makes whole numbers from real ones, as an argmax does. Rounding can change those outright."""
        return not all(each.is_float for each in self.results) and any(each.is_float for each in self.inputs)


@dataclass(frozen=True)
class Baseline:
    """What a side gives when left alone, and whether it can be relied on to give that again."""

    returned: tuple[Tensor, ...]
    environment: Mapping[str, str]
    #: The calls that gave other bits in another run of the same side.
    unsteady: tuple[int, ...] = ()
    #: Its first run gave other bits than the later ones, which agree.
    warms_up: bool = False
    #: Whether a traced run gives the bits of a plain one.
    can_be_traced: bool = True
    #: Where its calls ran: an accelerator, if any did on one.
    device: str = "cpu"
    #: Its compiled code gives other bits in the pieces that fprev cuts it into than it does whole.
    changes_in_pieces: bool = False
    #: It has compiled code that fprev cannot see into, which may have overwritten any call's result.
    has_opaque_code: bool = False


@dataclass(frozen=True)
class Trace:
    calls: tuple[Call, ...] = field(repr=False)
    returned: tuple[Tensor, ...]
    #: For each call that made a parameter's gradient, by "CALL:RESULT": that parameter's name.
    gradients: Mapping[str, str] = field(default_factory=dict, repr=False)

    @cached_property
    def results_read(self) -> set[tuple[int, str]]:
        """Those that a later call reads, or the run returns."""
        return {each.maker for each in (*self.returned, *(it for call in self.calls for it in call.read))}

    def tensors(self) -> Iterable[Tensor]:
        yield from self.returned
        for call in self.calls:
            yield from (each for each in (*call.inputs, *call.results) if each.digest)


def raw_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def digest_of(array: Array) -> str:
    """Hashes the elements' bits in C order, so that it sees a permutation, and not a reshaping."""
    import xxhash

    return xxhash.xxh3_128_hexdigest(raw_bytes(array).data)
