"""One sum in a file: its domain, its classes of outputs, and their trees and steps."""

from dataclasses import replace
from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta

from fprev.model import limits
from fprev.model.errors import FprevError, unknown
from fprev.model.numerics.formats import Ints, dtype_format
from fprev.model.problem.domain import BLOCK_FORMATS, Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.reductions import parse_op
from fprev.model.problem.scale_tiles import ScaleTiles
from fprev.model.problem.strands import Wired
from fprev.model.problem.wiring import Bias
from fprev.model.replay.claim import Claim
from fprev.model.replay.program import Program
from fprev.model.replay.weights import scaling_problem
from fprev.model.spec.records import (
    Closed,
    Count,
    Decoded,
    NonEmpty,
    Positive,
    Signed,
    at,
)
from fprev.model.spec.step_file import StoredFinish, StoredStep
from fprev.model.spec.wiring_file import StoredWiring
from fprev.model.summation.arithmetic import Arithmetic, Carry
from fprev.model.summation.evidence import Status
from fprev.model.summation.outputs import NO_CLASS, OutputMap
from fprev.model.summation.parts import Item, Part, Placed, additions
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree

_DEEPEST_REPEAT = 25  # each level at least doubles the number of terms
#: For each kind of row or column, its ranges: start, stop and step.
Kinds = NonEmpty[NonEmpty[tuple[Count, Count, Positive]]]


class StoredDomain(Closed):
    op: str
    shape: tuple[Annotated[int, Meta(ge=0, le=2**53)], ...]
    dtypes: tuple[str, ...]
    out_dtype: str
    out_dtype_asked: bool
    layouts: tuple[str, ...]
    device: str
    settings: dict[str, bool | Signed | str]
    bias: Bias | None = None
    block: str | None = None
    scales: str | None = None
    inputs: list[tuple[Count, ...]] | None = None  #: their shapes, beside a wiring

    def decoded(self, wired: Wired | None = None) -> Domain:
        if wired and self.op != str(wired):
            raise FprevError(f"it has a wiring, so its op should be {str(wired)!r}")
        if self.inputs != (wired.input_shapes(self.shape) if wired else None):
            raise FprevError("its inputs do not fit its shape and wiring")
        if self.block is not None and self.block not in BLOCK_FORMATS:
            raise unknown("block format", self.block, BLOCK_FORMATS)
        return Domain(
            op=wired or parse_op(self.op),
            shape=self.shape,
            dtypes=tuple(map(dtype_format, self.dtypes)),
            layouts=tuple(map(Layout.parse, self.layouts)),
            out_dtype=dtype_format(self.out_dtype),
            bias=self.bias,
            device=self.device,
            settings=self.settings,
            out_dtype_asked=self.out_dtype_asked,
            block=None if self.block is None else BLOCK_FORMATS[self.block],
            scales=None if self.scales is None else ScaleTiles.parse(self.scales),
        )


class StoredOutputs(Closed):
    rows: Kinds
    columns: Kinds
    classes: tuple[tuple[Count | None, ...], ...]

    def decoded(self, domain: Domain, classes: int) -> OutputMap:
        rows = _kind_of_each("rows", self.rows, domain.grid[0])
        columns = _kind_of_each("columns", self.columns, domain.grid[1])
        if [len(row) for row in self.classes] != [len(self.columns)] * len(self.rows):
            raise FprevError("`classes` should have an entry for each pair of a kind of row and a kind of column")
        if {each for row in self.classes for each in row} - {None} != set(range(classes)):
            raise FprevError("it gives some class no output, or names a class that does not exist")
        table = [[NO_CLASS if each is None else each for each in row] for row in self.classes]
        return OutputMap(rows, columns, np.array(table, np.int32))


def _kind_of_each(name: str, listed: Kinds, size: int) -> Ints:
    kinds = np.full(size, -1, np.int32)
    covered = 0
    for kind, spans in enumerate(listed):
        for start, stop, step in spans:
            covered += len(range(start, stop, step))
            if not start < stop <= size or covered > size:
                raise FprevError(f"`{name}` has a range that is empty, too long or repeated")
            kinds[start:stop:step] = kind
    if kinds.min() < 0:
        raise FprevError(f"`{name}` leaves out some outputs")
    return kinds


class StoredItem(Decoded):
    forms = {"add", "step"}, {"repeat", "stride", "body"}

    add: NonEmpty[tuple[Signed, Signed]] | None = None
    step: Count | None = None
    repeat: Positive | None = None
    stride: Signed | None = None
    body: "NonEmpty[StoredItem] | None" = None

    @property
    def depth(self) -> int:
        return 1 + max(each.depth for each in self.body) if self.body else 0

    @cached_property
    def value(self) -> Item:
        if self.depth > _DEEPEST_REPEAT:
            raise FprevError("it nests repeats too deeply")
        terms = [Placed(*each) for each in self.add or ()]
        body = [each.value for each in self.body or ()]
        return Item(self.step or 0, terms, self.repeat or 0, self.stride or 0, body)


class StoredPart(Decoded):
    forms = {"leaf"}, {"start", "then"}

    leaf: Count | None = None
    start: tuple[Signed, Signed] | None = None
    then: NonEmpty[StoredItem] | None = None

    @cached_property
    def value(self) -> Part:
        if self.start and self.then:
            return Part(start=Placed(*self.start), items=[each.value for each in self.then])
        return Part(self.leaf or 0)


class StoredClass(Closed):
    parts: NonEmpty[StoredPart]
    steps: NonEmpty[StoredStep] | None = None
    finish: StoredFinish | None = None

    def decoded(self, domain: Domain, status: Status) -> OutputClass:
        parts = [each.value for each in self.parts]
        written = [item for part in parts for item, _ in additions(part.items)]
        last_step = max([part.step for part in parts] + [item.step for item in written])
        is_covered = status is Status.EXACT or (status is Status.PARTIAL and bool(self.steps or self.finish))
        if not is_covered:
            if last_step:
                raise FprevError("it has no arithmetic, so each of its steps should be 0")
            return OutputClass.stored(parts, domain.leaves, (), None)
        if not (self.steps and self.finish):
            raise FprevError("it needs both `steps` and `finish`")
        if last_step >= len(self.steps):
            raise FprevError("it names a step that does not exist")
        steps = [each.value for each in self.steps]
        if any(len(item.terms) > 1 and not steps[item.step].unit for item in written):
            raise FprevError("a plain addition has two operands")
        found = OutputClass.stored(parts, domain.leaves, steps, self.finish.within(domain))
        assert found.arithmetic
        _check_steps_fit(domain.plain, found.tree, found.arithmetic)
        return found


def _check_steps_fit(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> None:
    used = arithmetic.steps_of
    if any(not step.roundings or step.factors for step in used(slice(tree.n, None))):
        raise FprevError("it has an addition with no rounding, or with factors")
    if any(step.carry is not Carry.NONE for step in used(slice(tree.n))):
        raise FprevError("it has a leaf with a carry")
    products = domain.length if domain.has_products else 0
    if any(step.unit for step in used(slice(products, tree.n))):
        raise FprevError("it has a unit on a leaf that is no product")
    for leaves, factors in ((slice(domain.length), domain.factors), (slice(domain.length, tree.n), 1)):
        if any(len(step.factors) not in (0, factors) for step in used(leaves)):
            raise FprevError(f"it has a leaf that does not round each of its {factors} factor(s)")
    if problem := scaling_problem(domain, tree, arithmetic):
        raise FprevError(f"it {problem}")
    # What is left concerns the steps alone, so the core need not be given a long tree.
    nodes = [0, tree.n - 1, tree.root] if tree.n > 1 else [0]
    stand_in = replace(arithmetic, step_of_node=arithmetic.step_of_node[nodes])
    Program(domain, Tree([2, 2, -1] if tree.n > 1 else [-1]), stand_in).validate()


Classes = Annotated[tuple[StoredClass, ...], Meta(max_length=limits.MOST_CLASSES)]


def decoded_domain(stored: StoredDomain, wiring: StoredWiring | None, within: str = "") -> Domain:
    with at(f"{within}domain"):
        domain = stored.decoded(wiring.value if wiring else None)
    if wiring:
        with at(f"{within}wiring"):
            wiring.check_fits(domain)
    return domain


def decoded_classes(stored: Classes, domain: Domain, status: Status, within: str = "") -> tuple[OutputClass, ...]:
    if len(stored) * domain.length > limits.MOST_SPEC_TERMS:
        raise FprevError(f"its trees unfold past the limit of {limits.MOST_SPEC_TERMS:,} terms in all")
    classes = []
    for number, each in enumerate(stored):
        with at(f"{within}classes[{number}]"):
            classes.append(each.decoded(domain, status))
    return tuple(classes)


class StoredSum(Closed):
    """A sum within a formula."""

    domain: StoredDomain
    outputs: StoredOutputs
    classes: Classes
    wiring: StoredWiring | None = None

    def decoded(self, place: str) -> Claim:
        domain = decoded_domain(self.domain, self.wiring, f"{place}.")
        with at(place):
            if not domain.wiring.is_known:
                raise FprevError("a sum needs strands")
            outputs = self.outputs.decoded(domain, len(self.classes))
        return Claim(domain, decoded_classes(self.classes, domain, Status.EXACT, f"{place}."), outputs)
