"""A spec's file, declared. Nothing in it is trusted, and nothing that it names is run."""

from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct

from fprev.model import limits
from fprev.model.causes import EXCEPTABLE, Cause
from fprev.model.errors import FprevError, unknown
from fprev.model.numerics.formats import Ints, dtype_format
from fprev.model.problem.domain import BLOCK_FORMATS, Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.reductions import parse_op
from fprev.model.problem.scale_tiles import ScaleTiles
from fprev.model.problem.strands import Wired
from fprev.model.problem.wiring import Bias
from fprev.model.replay.program import Program
from fprev.model.replay.weights import scaling_problem
from fprev.model.spec.encoding import VERSION, behaviour_version
from fprev.model.spec.migration import cause_of_stored_reason
from fprev.model.spec.records import (
    Calls,
    Closed,
    Count,
    Decoded,
    HexFloat,
    NonEmpty,
    Positive,
    SampleSeed,
    Seconds,
    Seed,
    Signed,
    at,
    hex_float,
    made_from,
)
from fprev.model.spec.step_file import StoredFinish, StoredStep
from fprev.model.spec.wiring_file import StoredWiring
from fprev.model.summation.arithmetic import Arithmetic, Carry, Step
from fprev.model.summation.evidence import Evidence, SampledResult, Status
from fprev.model.summation.folding import Item, Part, Placed, unfold
from fprev.model.summation.inner import Function, InnerSum, Moments, Normalising, Stage
from fprev.model.summation.outputs import NO_CLASS, OutputMap
from fprev.model.summation.record import OutputClass, SpecRecord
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


class StoredInner(Decoded):
    function: Function
    scale: HexFloat
    stage: Stage | None = None
    normalising: Normalising | None = None
    block: Positive | None = None
    moments: Moments | None = None
    samples: tuple[HexFloat, ...] = ()

    @cached_property
    def value(self) -> InnerSum:
        return made_from(self, InnerSum, scale=hex_float(self.scale), samples=tuple(map(hex_float, self.samples)))


class StoredResult(Struct):
    seed: SampleSeed
    output: tuple[Count, ...]
    value: HexFloat


class StoredEvidence(Struct):
    status: Status
    method: str
    seed: Seed
    calls: Calls
    calls_by_phase: dict[str, Calls]
    seconds: Seconds
    checks: dict[str, Count]
    special_values: tuple[str, ...]
    not_observable: tuple[str, ...]
    recordings: NonEmpty[StoredResult]
    reason: str | None = None
    cause: Cause | None = None
    excepted: tuple[Cause, ...] = ()

    def decoded(self, domain: Domain) -> Evidence:
        if not set(self.excepted) <= set(EXCEPTABLE):
            raise FprevError(f"`excepted` should list only: {', '.join(EXCEPTABLE)}")
        recordings = (SampledResult(it.seed, _output(it.output, domain), hex_float(it.value)) for it in self.recordings)
        cause = None if self.status is Status.EXACT else self.cause or cause_of_stored_reason(self.reason)
        excepted = tuple(kind for kind in EXCEPTABLE if kind in self.excepted)
        return made_from(self, Evidence, recordings=tuple(recordings), cause=cause, excepted=excepted)


def _output(index: tuple[int, ...], domain: Domain) -> tuple[int, ...]:
    return domain.output(*domain.cell(index))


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
        tree, step_of_node = unfold([each.value for each in self.parts], domain.leaves)
        is_covered = status is Status.EXACT or (status is Status.PARTIAL and bool(self.steps or self.finish))
        if not is_covered:
            if step_of_node.any():
                raise FprevError("it has no arithmetic, so each of its steps should be 0")
            return OutputClass(tree, None)
        if not (self.steps and self.finish):
            raise FprevError("it needs both `steps` and `finish`")
        if step_of_node.max() >= len(self.steps):
            raise FprevError("it names a step that does not exist")
        steps = [each.value for each in self.steps]
        arithmetic = Arithmetic.canonical(steps, step_of_node, self.finish.within(domain))
        _check_steps_fit(domain.plain, tree, arithmetic)
        return OutputClass(tree, arithmetic)


def _check_steps_fit(domain: Domain, tree: Tree, arithmetic: Arithmetic) -> None:
    def used(nodes: Any) -> list[Step]:
        return [arithmetic.steps[i] for i in np.flatnonzero(np.bincount(arithmetic.step_of_node[nodes]))]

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
    Program(domain, tree, arithmetic).validate()


class SpecFile(Struct):
    """An fprev spec, in format version 1 or 2."""

    format: Literal["fprev-spec"]
    version: Annotated[int, Meta(ge=1, le=VERSION)]
    target: str
    fingerprint: str | None
    domain: StoredDomain
    evidence: StoredEvidence
    environment: dict[str, str]
    at: tuple[Count, ...]
    outputs: StoredOutputs
    classes: Annotated[tuple[StoredClass, ...], Meta(min_length=1, max_length=limits.MOST_CLASSES)]
    wiring: StoredWiring | None = None
    inner: StoredInner | None = None

    def decoded(self) -> SpecRecord:
        with at("domain"):
            domain = self.domain.decoded(self.wiring.value if self.wiring else None)
        if self.wiring:
            with at("wiring"):
                self.wiring.check_fits(domain)
        with at("evidence"):
            evidence = self.evidence.decoded(domain)
        if len(self.classes) * domain.length > limits.MOST_SPEC_TERMS:
            raise FprevError(f"its trees unfold past the limit of {limits.MOST_SPEC_TERMS:,} terms in all")
        with at("outputs"):
            outputs = self.outputs.decoded(domain, len(self.classes))
        with at("at"):
            shown = _output(self.at, domain)
        classes = []
        for number, each in enumerate(self.classes):
            with at(f"classes[{number}]"):
                classes.append(each.decoded(domain, evidence.status))
        inner = self.inner.value if self.inner else None
        spec = SpecRecord(self.target, domain, tuple(classes), outputs, shown, evidence, self.environment, inner)
        if self.version < (needed := behaviour_version(spec)):
            raise FprevError(f"it has version {self.version}, but holds what only version {needed} can state")
        _check_status(spec)
        return spec


def _check_status(spec: SpecRecord) -> None:
    status, has_arithmetic = spec.evidence.status, [each.arithmetic is not None for each in spec.classes]
    leaves_out = bool(spec.evidence.excepted) or NO_CLASS in spec.outputs.table or not all(has_arithmetic)
    if (any(has_arithmetic) and leaves_out) != (status is Status.PARTIAL):
        raise FprevError(f"its status is {status}, which does not fit the outputs and inputs that it leaves out")
    has_scales = spec.domain.scale_shapes or any(each.arithmetic and each.arithmetic.scales for each in spec.classes)
    if spec.evidence.excepted and (has_scales or status is not Status.PARTIAL):
        raise FprevError("only a partial spec with no scales can except kinds of input")
    if spec.outputs.class_at(*spec.domain.cell(spec.at)) == NO_CLASS:
        raise FprevError("its output `at` has no tree")
    if spec.inner and (status is not Status.ORDER_ONLY or not spec.domain.inputs):
        raise FprevError("a sum inside another function has a wiring, and is order-only")
    if len({tuple(node.map for node in it.arithmetic.finish.maps) for it in spec.classes if it.arithmetic}) > 1:
        raise FprevError("only some of its classes take a root")
