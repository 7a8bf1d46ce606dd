"""A spec's file, declared. Nothing in it is trusted, and nothing that it names is run."""

from functools import cached_property
from typing import Annotated, Literal

from msgspec import Meta, Struct

from fprev.model.causes import EXCEPTABLE, Cause
from fprev.model.errors import FprevError
from fprev.model.problem.domain import Domain
from fprev.model.spec.encoding import VERSION, behaviour_version
from fprev.model.spec.formula_file import StoredFormula
from fprev.model.spec.migration import cause_of_stored_reason
from fprev.model.spec.records import (
    Calls,
    Count,
    Decoded,
    HexFloat,
    NonEmpty,
    Positive,
    SampleSeed,
    Seconds,
    Seed,
    at,
    hex_float,
    made_from,
)
from fprev.model.spec.spec_record import SpecRecord
from fprev.model.spec.sum_file import Classes, StoredDomain, StoredOutputs, decoded_classes, decoded_domain
from fprev.model.spec.wiring_file import StoredWiring
from fprev.model.summation.evidence import Evidence, SampledResult, Status
from fprev.model.summation.inner import Function, InnerSum, Moments, Normalising, Stage
from fprev.model.summation.outputs import NO_CLASS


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


class SpecFile(Struct):
    """An fprev spec, in format version 1, 2 or 3."""

    format: Literal["fprev-spec"]
    version: Annotated[int, Meta(ge=1, le=VERSION)]
    target: str
    fingerprint: str | None
    domain: StoredDomain
    evidence: StoredEvidence
    environment: dict[str, str]
    at: tuple[Count, ...]
    outputs: StoredOutputs
    classes: Classes
    wiring: StoredWiring | None = None
    inner: StoredInner | None = None
    formula: StoredFormula | None = None

    def decoded(self) -> SpecRecord:
        domain = decoded_domain(self.domain, self.wiring)
        with at("evidence"):
            evidence = self.evidence.decoded(domain)
        with at("outputs"):
            outputs = self.outputs.decoded(domain, len(self.classes))
        with at("at"):
            shown = _output(self.at, domain)
        classes = decoded_classes(self.classes, domain, Status.ORDER_ONLY if self.formula else evidence.status)
        inner = self.inner.value if self.inner else None
        formula = self.formula.decoded(domain) if self.formula else None
        spec = SpecRecord(self.target, domain, classes, outputs, shown, evidence, self.environment, inner, formula)
        if self.version < (needed := behaviour_version(spec)):
            raise FprevError(f"it has version {self.version}, but holds what only version {needed} can state")
        if classes and not domain.wiring.is_known:
            raise FprevError("it has trees, but its wiring has no strands")
        if formula:
            _check_status_of_a_formula(spec)
        else:
            _check_status(spec)
        return spec


def _check_status_of_a_formula(spec: SpecRecord) -> None:
    if spec.evidence.status is not (Status.PARTIAL if spec.evidence.excepted else Status.EXACT):
        raise FprevError(f"its status is {spec.evidence.status}, which does not fit its formula")
    if not spec.domain.inputs:
        raise FprevError("a formula needs a wiring")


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
