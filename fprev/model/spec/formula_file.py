"""A formula in a spec's file. Its nodes name their routines, tables and sums by number, so each is stored once."""

import base64
import hashlib
import json
import math
import zlib
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct

from fprev.model import limits
from fprev.model.errors import FprevError, require_within
from fprev.model.functions.formula import Formula
from fprev.model.functions.nodes import AnyNode, Shape
from fprev.model.functions.routine import Primitive, Routine, RoutineStep, Table, ValueKind
from fprev.model.problem.domain import Domain
from fprev.model.replay.claim import Claim
from fprev.model.spec.encoding import Json, encode_sum
from fprev.model.spec.records import Closed, Count, Decoded, NonEmpty, T, at
from fprev.model.spec.sum_file import StoredSum


class StoredTable(Decoded):
    dtype: Literal["int8", "int32", "int64", "float32", "float64"]
    shape: Shape
    data: Annotated[str, Meta(description="Base64 of zlib of the little-endian bytes, in C order")]

    @staticmethod
    def fields_of(table: Table) -> Json:
        values = table.values
        packed = zlib.compress(values.astype(values.dtype.newbyteorder("<")).tobytes())
        return {"dtype": values.dtype.name, "shape": list(values.shape), "data": base64.b64encode(packed).decode()}

    @cached_property
    def value(self) -> Table:
        dtype = np.dtype(self.dtype)
        size = math.prod(self.shape) * dtype.itemsize
        require_within("bytes in a table", size, limits.MOST_TABLE_BYTES)
        try:
            content = zlib.decompressobj().decompress(base64.b64decode(self.data, validate=True), size + 1)
        except (ValueError, zlib.error) as error:
            raise FprevError(f"a table is damaged: {error}") from None
        if len(content) != size:
            raise FprevError(f"a table should have {size:,} bytes")
        return Table(np.frombuffer(content, dtype.newbyteorder("<")).astype(dtype).reshape(self.shape))


class StoredInstruction(Struct, array_like=True, forbid_unknown_fields=True):
    primitive: Primitive
    kind: ValueKind
    arguments: Annotated[tuple[Count, ...], Meta(max_length=3)]
    #: An input's number, a constant's bits in hexadecimal, or a table's number.
    detail: Annotated[str, Meta(pattern="^-?(0x[0-9a-f]{1,16}|0|[1-9][0-9]{0,8})$")] = "0"

    def decoded(self, tables: list[Table]) -> RoutineStep:
        number = int(self.detail, 0)
        if self.primitive is Primitive.LOOKUP:
            return RoutineStep(self.primitive, self.kind, self.arguments, table=_numbered("table", tables, number))
        return RoutineStep(self.primitive, self.kind, self.arguments, number)


class StoredRoutine(Closed):
    name: str
    instructions: NonEmpty[StoredInstruction]
    results: NonEmpty[Count]


class StoredParts(Closed, kw_only=True):
    """The routines, sums and tables that other records name by number."""

    routines: tuple[StoredRoutine, ...] = ()
    sums: tuple[StoredSum, ...] = ()
    tables: tuple[StoredTable, ...] = ()

    def parts(self, place: str) -> dict[type, list[Any]]:
        tables = [each.value for each in self.tables]
        routines = []
        for number, each in enumerate(self.routines):
            with at(f"{place}.routines[{number}]"):
                routines.append(Routine(each.name, [it.decoded(tables) for it in each.instructions], each.results))
        sums = [each.decoded(f"{place}.sums[{number}]") for number, each in enumerate(self.sums)]
        return {Table: tables, Routine: routines, Claim: sums}

    @staticmethod
    def resolved(document: object, kind: type[T], parts: Mapping[type, list[Any]]) -> T:
        """Reads records, with a part in place of each number that names one."""

        def part(own: type, number: object) -> Any:
            return _numbered(own.__name__.removeprefix("Lazy").lower(), parts[own], number)

        try:
            return msgspec.convert(document, kind, dec_hook=part)
        except msgspec.ValidationError as error:
            raise FprevError(str(error)) from None


class StoredFormula(StoredParts):
    nodes: Annotated[list[Any], Meta(description="Each is a node of model/functions/nodes.py")]

    def decoded(self, domain: Domain) -> Formula:
        parts = self.parts("formula")
        with at("formula.nodes"):
            return Formula(domain, self.resolved(self.nodes, tuple[AnyNode, ...], parts))


def _numbered(noun: str, parts: list[Any], number: object) -> Any:
    if type(number) is not int or not 0 <= number < len(parts):
        raise FprevError(f"it names a {noun} that does not exist")
    return parts[number]


class Numbering:
    """Numbers routines, tables and sums in the order of their first use."""

    def __init__(self) -> None:
        self.tables: dict[Table, int] = {}
        self._routines: dict[Routine, int] = {}
        self._sums: dict[str, int] = {}

    def number(self, part: object) -> int:
        if isinstance(part, Claim):
            return self._sums.setdefault(json.dumps(encode_sum(part)), len(self._sums))
        numbers: dict[Any, int] = self._routines if isinstance(part, Routine) else self.tables
        return numbers.setdefault(part, len(numbers))

    def sums(self) -> list[Json]:
        return [json.loads(each) for each in self._sums]

    def routines(self) -> list[Json]:
        """This numbers their tables too."""
        return [self._routine(each) for each in self._routines]

    def _routine(self, routine: Routine) -> Json:
        lines = []
        for each in routine.instructions:
            line = [each.primitive.value, each.kind.value, list(each.arguments)]
            if each.table:
                line.append(str(self.number(each.table)))
            elif not each.arguments:
                line.append(hex(each.immediate) if each.primitive is Primitive.CONSTANT else str(each.immediate))
            lines.append(line)
        return {"name": routine.name, "instructions": lines, "results": list(routine.results)}


def _without_tables(formula: Formula) -> tuple[Json, Iterable[Table]]:
    numbering = Numbering()
    nodes = json.loads(msgspec.json.encode(formula.nodes, enc_hook=numbering.number))
    return {"nodes": nodes, "routines": numbering.routines(), "sums": numbering.sums()}, numbering.tables


def encode_formula(formula: Formula) -> Json:
    document, tables = _without_tables(formula)
    return document | {"tables": [StoredTable.fields_of(each) for each in tables]}


def formula_digest(formula: Formula) -> str:
    """A hash of what a formula computes, without the words that are for people."""
    document, tables = _without_tables(formula)
    nodes = [each | {"label": ""} for each in document["nodes"]]
    routines = [each | {"name": ""} for each in document["routines"]]
    content = [nodes, routines, document["sums"], [each.digest for each in tables]]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
