"""The calls that one run made. A tensor is known by the hash of its elements, which a store may hold."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from fprev.model.causes import Word
from fprev.model.numerics.formats import Array

#: Origins other than a call: there before the run; or written where the tracer cannot see, as in a compiled region.
OUTSIDE, UNSEEN = -1, -2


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


@dataclass(frozen=True)
class Tensor:
    name: str  #: of the argument; or a result's position
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  #: in elements
    offset: int  #: bytes past an aligned address
    device: str
    digest: str  #: empty if the call does not read its elements
    origin: int  #: the call that last wrote it
    is_weight: bool  #: or made from weights alone
    parameter: str = ""  #: a weight's name in its model
    origin_result: str = ""  #: which of that call's results
    is_drawn: bool = False  #: at random, or made from such tensors alone
    #: In a widened run: the same tensor, had nothing before it been rounded. None for one that the run was given.
    wide: "Tensor | None" = None

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype or "complex" in self.dtype

    @property
    def unrounded(self) -> "Tensor":
        return self.wide or self


@dataclass(frozen=True)
class Call:
    index: int
    op: str  #: such as "aten.addmm"
    overload: str
    module: str
    kind: Kind
    arguments: Mapping[str, str]  #: as JSON, in which a tensor is only named
    state: Mapping[str, str]  #: the library's switches at that moment
    inputs: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    #: Equal for operators that do the same work, such as one in place and one not, or a CPU's and a GPU's.
    family: str = ""
    #: In a widened run: whether its wide results are known to be rounded to nothing narrower than float64.
    is_widened: bool = False

    def input(self, name: str) -> Tensor | None:
        return next((each for each in self.inputs if each.name == name), None)

    def result(self, name: str) -> Tensor:
        return next(each for each in self.results if each.name == name)

    @property
    def is_choice(self) -> bool:
        """Whether it makes whole numbers from real ones, as an argmax does. Rounding can change those outright."""
        return not all(each.is_float for each in self.results) and any(each.is_float for each in self.inputs)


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


@dataclass(frozen=True)
class Conduct:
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


@dataclass(frozen=True)
class Trace:
    calls: tuple[Call, ...] = field(repr=False)
    returned: tuple[Tensor, ...]
    #: For each call that made a parameter's gradient, by "CALL:RESULT": that parameter's name.
    gradients: Mapping[str, str] = field(default_factory=dict, repr=False)

    def tensors(self) -> Iterable[Tensor]:
        yield from self.returned
        for call in self.calls:
            yield from (each for each in (*call.inputs, *call.results) if each.digest)


def raw_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def digest_of(array: Array) -> str:
    """Of the elements' bits in C order, so that it sees a permutation, and not a reshaping."""
    import xxhash

    return xxhash.xxh3_128_hexdigest(raw_bytes(array).data)
