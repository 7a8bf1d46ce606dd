"""A wiring that was found from outside, in a spec's file."""

import math
from functools import cached_property, reduce
from typing import Annotated

import numpy as np
from msgspec import Meta

from fprev.model import limits
from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array
from fprev.model.problem.complex_parts import PARTS
from fprev.model.problem.domain import Domain
from fprev.model.problem.maps import MAPS, map_named
from fprev.model.problem.strands import ABSENT, Gaps, Roles, Strand, Wired
from fprev.model.spec.records import Closed, Count, Decoded, NonEmpty, Positive, Signed, made_from

_MOST_RANK = 32
Rank = Annotated[int, Meta(ge=0, le=_MOST_RANK)]
TermName = Annotated[str, Meta(extra_json_schema={"enum": sorted(name for name in MAPS if MAPS[name].is_for_terms)})]
#: Progressions, each a first value, a step and a count.
Runs = NonEmpty[tuple[Signed, Signed, Positive]]


class StoredRoles(Closed):
    x: Count
    y: Count | None = None
    bias: Count | None = None


class StoredStrand(Closed):
    size: tuple[Positive, Positive]  #: lines, and entries in a line
    outputs: Runs
    x: Runs
    y: Runs | None = None
    bias: Runs | None = None
    negated: Runs | None = None

    def unfolded(self, roles: Roles) -> Strand:
        if (self.y is None, self.bias is None) != (roles.y is None, roles.bias is None):
            raise FprevError("a strand should have a table for each role, and for no other")
        lines = self.size[:1]
        return Strand(
            outputs=_table("outputs", self.outputs, lines, 0),
            x=_table("x", self.x, self.size, ABSENT),
            y=_table("y", self.y, self.size, ABSENT) if self.y else None,
            bias=_table("bias", self.bias, lines, 0) if self.bias else None,
            negated=_table("negated", self.negated, self.size, 0) > 0 if self.negated else None,
        )


def _table(name: str, runs: Runs, shape: tuple[int, ...], least: int) -> Array:
    firsts, steps, counts = np.array(runs, np.int64).T
    if counts.sum() != math.prod(shape):
        raise FprevError(f"a strand's {name} should list {math.prod(shape):,} values")
    turns = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    values = np.repeat(firsts, counts) + turns * np.repeat(steps, counts)
    if values.min() < least or values.max() >= limits.MOST_OPERAND_ELEMENTS:
        raise FprevError(f"a strand's {name} has a value that is no index")
    return np.asarray(values.reshape(shape[::-1]).T)


class StoredWiring(Decoded):
    ranks: Annotated[tuple[Rank, ...], Meta(min_length=1, max_length=limits.MOST_INPUTS)]
    result: Annotated[tuple[Positive, ...], Meta(max_length=_MOST_RANK)]
    roles: StoredRoles
    gaps: Gaps
    strands: Annotated[tuple[StoredStrand, ...], Meta(max_length=2 * _MOST_RANK)]  #: none, if it has no sum
    map: TermName | None = None
    complex_inputs: tuple[Count, ...] = ()
    complex_result: bool = False

    @cached_property
    def value(self) -> Wired:
        roles = made_from(self.roles, Roles)
        inputs = [number for number in roles if number is not None]
        outputs = math.prod(self.result)
        if max([*inputs, *self.complex_inputs]) >= len(self.ranks):
            raise FprevError("it names an input that does not exist")
        if len(set(inputs)) < len(inputs) or (self.map and roles.bias is not None):
            raise FprevError("it gives an input two roles, or has a bias beside a map")
        lines = math.prod(each.size[0] for each in self.strands) if self.strands else outputs
        if lines != outputs or outputs > limits.MOST_OUTPUTS:
            raise FprevError("it does not have one choice of lines for each output, or has too many outputs")
        if sum(math.prod(each.size) for each in self.strands) > limits.MOST_GATHERED_TERMS:
            raise FprevError("its strands are past the limit in size")
        term = None if self.map is None else map_named(self.map)
        if term and not term.is_for_terms:
            raise FprevError(f"a term cannot be a {term.noun}")
        strands = tuple(each.unfolded(roles) for each in self.strands)
        return Wired(self.ranks, self.result, strands, roles, term, self.gaps, self.complex_inputs, self.complex_result)

    def check_fits(self, domain: Domain) -> None:
        """Refuses a wiring that does not fit the shapes and dtypes of the domain that was made from it."""
        wired = self.value
        for name, number in wired.roles._asdict().items():
            most = -1 if number is None else sum(int(strand.tables[name].max()) for strand in wired.strands)
            if most >= math.prod(domain.operand_shapes[number or 0]):
                raise FprevError(f"it reads past the end of its {name}")
        if any(it.y is not None and ((it.y == ABSENT) & (it.x != ABSENT)).any() for it in wired.strands):
            raise FprevError("it has a term with no second factor")
        reached = reduce(np.add.outer, (strand.outputs for strand in wired.strands), np.zeros(1, np.intp))
        if wired.strands and not np.array_equal(np.sort(reached, axis=None), np.arange(math.prod(wired.result_shape))):
            raise FprevError("it does not reach each output once")
        parts = [(domain.operand_shapes[number], domain.dtypes[number]) for number in wired.complex_inputs]
        if wired.complex_result:
            parts.append((wired.result_shape, domain.result))
        if any(shape[-1:] != (2,) or format.name not in PARTS.values() for shape, format in parts):
            raise FprevError("it has a complex array that is not pairs of float32 or float64")
        if (domain.bias is None) != (wired.roles.bias is None):
            raise FprevError("it does not agree with the domain about a bias")
