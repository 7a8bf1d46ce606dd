"""All that it takes to compute a machine's bits elsewhere: a kernel for each distinct call that it made."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from fprev.model import limits
from fprev.model.errors import FprevError, require_within
from fprev.model.functions.nodes import Counts, Shape
from fprev.model.functions.routine import Routine, Table
from fprev.model.numerics.formats import dtype_format
from fprev.model.runs.methods import AnyMethod, LazySpec, Tiled
from fprev.model.runs.trace import Tensor
from fprev.model.spec.encoding import Json
from fprev.model.spec.formula_file import Numbering, StoredParts, StoredTable
from fprev.model.spec.records import at, read_as

#: Bytes. No vector is wider, and allocators promise no more.
_ALIGNMENT = 64


class Record(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class KernelResult(Record, frozen=True):
    name: str
    dtype: str
    shape: Shape
    strides: Counts  #: as the machine laid it out, on which the next call's kernel may depend
    method: AnyMethod

    def check(self) -> None:
        dtype_format(self.dtype)
        reach = 1
        for stride, size in sorted(zip(self.strides, self.shape, strict=False)):
            if size > 1 and stride < reach:
                raise FprevError("a result's elements overlap")
            reach += stride * (size - 1)
        require_within("elements in a result", reach, limits.MOST_OPERAND_ELEMENTS)
        ranks = {len(self.strides), len(self.shape)}
        if isinstance(self.method, Tiled):
            ranks.add(len(self.method.sizes))
        if len(ranks) > 1:
            raise FprevError("a result's strides or tiles do not fit its shape")


class CallSite(Record, frozen=True, array_like=True):
    """Where a call was made. Equal calls may take other kernels where their inputs are aligned another way."""

    module: str
    offsets: Counts

    @staticmethod
    def of(module: str, inputs: Iterable[Tensor]) -> "CallSite":
        return CallSite(module, tuple(each.offset % _ALIGNMENT for each in inputs))


class RecordedKernel(Record, frozen=True):
    """How a machine computes the calls that differ only in their values."""

    signature: str  #: a hash of the operator's family, its arguments, and its inputs' dtypes, shapes and strides
    op: str
    call: str  #: with its shapes and dtypes, for people
    results: Annotated[tuple[KernelResult, ...], Meta(min_length=1)]  #: those that the run read
    #: Those that the run had set for itself, each with its value.
    switches: tuple[tuple[str, str], ...] = ()
    minds: Counts = ()  #: the places of the inputs whose alignment changes its bits
    sites: tuple[CallSite, ...] = ()

    def at(self, sites: Iterable[CallSite]) -> "RecordedKernel":
        return msgspec.structs.replace(self, sites=tuple(sites))


class LoadedBuffer(Record, frozen=True):
    """A buffer that a module may have computed when it was made, such as RoPE's frequencies."""

    name: str  #: its module's class, and its name there
    size: int
    dtype: str
    digest: str
    #: For each element, one digit: its last three bits. They mend another machine's rounding, and tell no more.
    last_bits: Annotated[str, Meta(pattern="^[0-7]*$")]
    #: It may come from a checkpoint instead, and then any other values are right too.
    may_be_stored: bool = False


class Uncovered(Record, frozen=True):
    """A call that has no kernel."""

    call: str
    module: str
    reason: str
    #: It is no call, but work that fprev cannot see, and so could not refuse either.
    is_unseen: bool = False


class _StoredKernels(StoredParts, kw_only=True):
    kernels: list[Any]
    specs: list[dict[str, Any]]
    buffers: tuple[LoadedBuffer, ...] = ()
    uncovered: tuple[Uncovered, ...] = ()
    switches: dict[str, str] = msgspec.field(default_factory=dict)


@dataclass(frozen=True)
class Kernels:
    all: Sequence[RecordedKernel] = field(default=(), repr=False)
    buffers: Sequence[LoadedBuffer] = ()
    uncovered: Sequence[Uncovered] = ()
    switches: Mapping[str, str] = field(default_factory=dict)  #: as its runs started

    @cached_property
    def by_signature(self) -> dict[str, list[RecordedKernel]]:
        found: dict[str, list[RecordedKernel]] = {}
        for each in self.all:
            found.setdefault(each.signature, []).append(each)
        return found

    def merged(self, other: "Kernels") -> "Kernels":
        """Returns those of both. Where both have met one call at one site, this one's kernel stays."""
        if self.switches != other.switches:
            raise FprevError("only recordings of one machine can be merged, but these started with other switches")
        known = {(each.signature, each.switches, site) for each in self.all for site in each.sites}
        sites = {each.at(()): each.sites for each in self.all}
        for each in other.all:
            if new := tuple(site for site in each.sites if (each.signature, each.switches, site) not in known):
                sites[each.at(())] = sites.get(each.at(()), ()) + new
        return replace(
            self,
            all=[kernel.at(own) for kernel, own in sites.items()],
            buffers=list(dict.fromkeys([*self.buffers, *other.buffers])),
            uncovered=list(dict.fromkeys([*self.uncovered, *other.uncovered])),
        )

    def to_json(self) -> Json:
        """Its kernels name their specs, routines and tables by number, so each is stored once."""
        specs: dict[LazySpec, int] = {}
        numbering = Numbering()

        def number(part: object) -> int:
            return specs.setdefault(part, len(specs)) if isinstance(part, LazySpec) else numbering.number(part)

        parts = {"kernels": self.all, "buffers": self.buffers, "uncovered": self.uncovered, "switches": self.switches}
        document: Json = json.loads(msgspec.json.encode(parts, enc_hook=number))
        document |= {"specs": [each.document for each in specs], "routines": numbering.routines()}
        return document | {"tables": [StoredTable.fields_of(each) for each in numbering.tables]}

    def __reduce__(self) -> tuple[Any, tuple[Json]]:
        return kernels_from, (self.to_json(),)


def kernels_from(document: object) -> Kernels:
    stored = read_as(_StoredKernels, document)
    parts = stored.parts("kernels")
    named = {Table: parts[Table], Routine: parts[Routine], LazySpec: list(map(LazySpec, stored.specs))}
    kernels = stored.resolved(stored.kernels, tuple[RecordedKernel, ...], named)
    for number, kernel in enumerate(kernels):
        with at(f"kernels.kernels[{number}]"):
            if kernel.results[0].name != "0":
                raise FprevError("a kernel lacks its call's first result")
            for result in kernel.results:
                result.check()
    return Kernels(kernels, stored.buffers, stored.uncovered, stored.switches)
