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
    MOVE = "move"  #: copies elements, and computes nothing
    RANDOM = "random"
    OTHER = "other"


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

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype or "complex" in self.dtype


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

    def input(self, name: str) -> Tensor | None:
        return next((each for each in self.inputs if each.name == name), None)

    def result(self, name: str) -> Tensor:
        return next(each for each in self.results if each.name == name)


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


@dataclass(frozen=True)
class Trace:
    calls: tuple[Call, ...] = field(repr=False)
    returned: tuple[Tensor, ...]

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
