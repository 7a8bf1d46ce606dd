"""From a file's JSON to a spec's data. Nothing in the file is trusted, and nothing that it names is run."""

import math
from dataclasses import fields
from typing import Any

import numpy as np

from fprev.model import limits
from fprev.model.causes import EXCEPTABLE, Cause
from fprev.model.errors import FprevError, unknown
from fprev.model.numerics.formats import FLOAT64, Format, Ints, arithmetic_format, dtype_format
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.problem.domain import BLOCK_FORMATS, BlockFormat, Domain, SettingValue
from fprev.model.problem.layout import Layout
from fprev.model.problem.reductions import parse_op
from fprev.model.problem.scale_tiles import ScaleTiles
from fprev.model.problem.strands import TermMap, Wired
from fprev.model.problem.wiring import Bias
from fprev.model.replay.program import Program
from fprev.model.replay.weights import scaling_problem
from fprev.model.spec.encoding import VERSION, behaviour_version
from fprev.model.spec.fields import Field
from fprev.model.spec.migration import cause_of_stored_reason
from fprev.model.spec.strand_files import check_wiring_fits, decode_wiring
from fprev.model.summation.arithmetic import (
    MOST_ALIGNMENT,
    Arithmetic,
    Carry,
    Finish,
    Merge,
    Multiplier,
    Scale,
    Scaling,
    Step,
    Unit,
)
from fprev.model.summation.evidence import Evidence, Recording, Status
from fprev.model.summation.folding import Item, Part, Placed, unfold
from fprev.model.summation.inner import Function, InnerSum, Moments, Normalising, Stage
from fprev.model.summation.outputs import NO_CLASS, OutputMap
from fprev.model.summation.record import OutputClass, SpecRecord
from fprev.model.summation.tree import Tree

_DEEPEST_REPEAT = 24  # each level at least doubles the number of terms


def decode(document: Field) -> SpecRecord:
    version = document.get("version").integer(1, VERSION)
    domain = decode_domain(document.get("domain"), document.get("wiring", None).optional(decode_wiring))
    if domain.wired:
        check_wiring_fits(document.get("wiring"), domain)
    evidence = _evidence(document.get("evidence"), domain)
    listed = document.get("classes").each(lambda field: field, 1, limits.MOST_CLASSES)
    if len(listed) * domain.length > limits.MOST_SPEC_TERMS:
        raise FprevError(f"its trees unfold past the limit of {limits.MOST_SPEC_TERMS:,} terms in all")
    spec = SpecRecord(
        target=document.get("target").text(),
        domain=domain,
        outputs=_outputs(document.get("outputs"), domain, len(listed)),
        classes=tuple(_class(field, domain, evidence.status) for field in listed),
        at=_output(document.get("at"), domain),
        evidence=evidence,
        environment=document.get("environment").mapping(Field.text),
        inner=document.get("inner", None).optional(_inner),
    )
    if version < behaviour_version(spec):
        raise FprevError(f"it has version {version}, but holds what only version {behaviour_version(spec)} can state")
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
    if spec.inner and (status is not Status.ORDER_ONLY or not spec.domain.wired):
        raise FprevError("a sum inside another function has a wiring, and is order-only")
    if len({bool(each.arithmetic.finish.root) for each in spec.classes if each.arithmetic}) > 1:
        raise FprevError("only some of its classes take a root")


def _inner(field: Field) -> InnerSum:
    field.only(*(known.name for known in fields(InnerSum)))
    return InnerSum(
        function=field.get("function").member(Function),
        stage=field.get("stage", None).optional(lambda each: each.member(Stage)),
        normalising=field.get("normalising", None).optional(lambda each: each.member(Normalising)),
        block=field.get("block", None).optional(lambda each: each.integer(1)),
        moments=field.get("moments", None).optional(lambda each: each.member(Moments)),
        samples=field.get("samples", []).each(Field.hex_float),
        scale=field.get("scale").hex_float(),
    )


def decode_domain(field: Field, wired: Wired | None) -> Domain:
    def dtype(each: Field) -> Format:
        return dtype_format(each.text())

    def setting(each: Field) -> SettingValue:
        return each.value if isinstance(each.value, bool | str) else each.signed()

    def block(each: Field) -> BlockFormat:
        if each.text() not in BLOCK_FORMATS:
            raise unknown("block format", each.text(), BLOCK_FORMATS)
        return BLOCK_FORMATS[each.text()]

    field.only(*(known.name for known in fields(Domain)), *(["inputs"] if wired else []))
    shape = field.get("shape").each(lambda size: size.integer(0, 2**63))
    if wired and field.get("op").text() != str(wired):
        raise field.error(f"has a wiring, so its op should be {str(wired)!r}")
    if wired and list(field.get("inputs").each(lambda each: each.each(Field.integer))) != wired.input_shapes(shape):
        raise field.error("has inputs that do not fit its shape")
    return Domain(
        op=wired or parse_op(field.get("op").text()),
        shape=shape,
        dtypes=field.get("dtypes").each(dtype),
        layouts=field.get("layouts").each(lambda layout: Layout.parse(layout.text())),
        out_dtype=dtype(field.get("out_dtype")),
        bias=field.get("bias", None).optional(lambda bias: bias.member(Bias)),
        device=field.get("device").text(),
        settings=field.get("settings").mapping(setting),
        out_dtype_asked=field.get("out_dtype_asked").flag(),
        block=field.get("block", None).optional(block),
        scales=field.get("scales", None).optional(lambda each: ScaleTiles.parse(each.text())),
    )


def _output(field: Field, domain: Domain) -> tuple[int, ...]:
    return domain.output(*domain.cell(field.each(Field.integer)))


def _evidence(field: Field, domain: Domain) -> Evidence:
    def recording(each: Field) -> Recording:
        seed = each.get("seed").integer(0, 2**30 - 1)
        return Recording(seed, _output(each.get("output"), domain), each.get("value").hex_float())

    status, reason = field.get("status").member(Status), field.get("reason", None).optional(Field.text)
    cause = field.get("cause", None).optional(lambda each: each.member(Cause))
    excepted = field.get("excepted", []).each(lambda each: each.member(Cause))
    if not set(excepted) <= set(EXCEPTABLE):
        raise field.get("excepted").error(f"should list only: {', '.join(EXCEPTABLE)}")
    return Evidence(
        status=status,
        reason=reason,
        cause=None if status is Status.EXACT else cause or cause_of_stored_reason(reason),
        excepted=tuple(kind for kind in EXCEPTABLE if kind in excepted),
        method=field.get("method").text(),
        seed=field.get("seed").integer(0, 2**32 - 1),
        calls=field.get("calls").integer(0, 2**53),
        calls_by_phase=field.get("calls_by_phase").mapping(lambda calls: calls.integer(0, 2**53)),
        seconds=float(field.get("seconds").number()),
        checks=field.get("checks").mapping(Field.integer),
        special_values=field.get("special_values").each(Field.text),
        recordings=field.get("recordings").each(recording, 1),
        not_observable=field.get("not_observable").each(Field.text),
    )


def _outputs(field: Field, domain: Domain, classes: int) -> OutputMap:
    def number(each: Field) -> int:
        return NO_CLASS if each.value is None else each.integer(0, classes - 1)

    field.only("rows", "columns", "classes")
    rows, columns = _kinds(field.get("rows"), domain.grid[0]), _kinds(field.get("columns"), domain.grid[1])
    height, width = rows.max() + 1, columns.max() + 1
    table = field.get("classes").each(lambda row: row.each(number, width, width), height, height)
    if len(np.setdiff1d(table, [NO_CLASS])) != classes:
        raise field.error("gives some class no output")
    return OutputMap(rows, columns, np.array(table, np.int32))


def _kinds(field: Field, size: int) -> Ints:
    kinds, covered = np.full(size, -1, np.int32), 0
    listed = field.each(lambda kind: kind.each(lambda span: span.each(Field.integer, 3, 3), 1))
    for kind, spans in enumerate(listed):
        for start, stop, step in spans:
            covered += len(range(start, stop, step or 1))
            if not (start < stop <= size and step and covered <= size):
                raise field.error("has a range that is empty, too long or repeated")
            kinds[start:stop:step] = kind
    if kinds.min() < 0:
        raise field.error("leaves out some outputs")
    return kinds


def _class(field: Field, domain: Domain, status: Status) -> OutputClass:
    field.only("steps", "finish", "parts")
    exact = status is Status.EXACT or (status is Status.PARTIAL and (field.has("steps") or field.has("finish")))
    steps = field.get("steps").each(_step, 1) if exact else (Step(),)
    tree, step_of_node = unfold(field.get("parts").each(lambda part: _part(part, len(steps)), 1), domain.leaves)
    if not exact:
        return OutputClass(tree, None)
    arithmetic = Arithmetic.canonical(steps, step_of_node, decode_finish(field.get("finish"), domain))
    _check_steps_fit(field, domain.plain, tree, arithmetic)
    return OutputClass(tree, arithmetic)


def _check_steps_fit(field: Field, domain: Domain, tree: Tree, arithmetic: Arithmetic) -> None:
    def used(nodes: Any) -> list[Step]:
        return [arithmetic.steps[i] for i in np.flatnonzero(np.bincount(arithmetic.step_of_node[nodes]))]

    if any(not step.roundings or step.factors for step in used(slice(tree.n, None))):
        raise field.error("has an addition with no rounding, or with factors")
    if any(step.carry is not Carry.NONE for step in used(slice(tree.n))):
        raise field.error("has a leaf with a carry")
    products = domain.length if domain.has_products else 0
    if any(step.unit for step in used(slice(products, tree.n))):
        raise field.error("has a unit on a leaf that is no product")
    for leaves, factors in ((slice(domain.length), domain.factors), (slice(domain.length, tree.n), 1)):
        if any(len(step.factors) not in (0, factors) for step in used(leaves)):
            raise field.error(f"has a leaf that does not round each of its {factors} factor(s)")
    if problem := scaling_problem(domain, tree, arithmetic):
        raise field.error(problem)
    Program(domain, tree, arithmetic).validate()


def _part(field: Field, steps: int) -> Part:
    def placed(pair: Field) -> Placed:
        return Placed(*pair.each(Field.signed, 2, 2))

    def item(each: Field, depth: int = 0) -> Item:
        if not each.has("repeat"):
            each.only("step", "add")
            return Item(each.get("step").integer(0, steps - 1), each.get("add").each(placed, 1))
        each.only("repeat", "stride", "body")
        if depth > _DEEPEST_REPEAT:
            raise field.error("nests repeats too deeply")
        body = each.get("body").each(lambda inner: item(inner, depth + 1), 1)
        return Item(rounds=each.get("repeat").integer(1), stride=each.get("stride").signed(), body=body)

    if field.has("leaf"):
        field.only("leaf")
        return Part(field.get("leaf").integer(0, steps - 1))
    field.only("start", "then")
    return Part(start=placed(field.get("start")), items=field.get("then").each(item, 1))


def decode_rounding(field: Field) -> Rounding:
    field.only("format", "mode", "flush", "padded", "plus_zero")
    return Rounding(
        arithmetic_format(field.get("format").text()),
        field.get("mode", Mode.NEAREST_EVEN).member(Mode),
        field.get("flush", Flush.NEVER).member(Flush),
        field.get("padded", False).flag(),
        field.get("plus_zero", False).flag(),
    )


def _unit(field: Field) -> Unit:
    def exponent(each: Field) -> int:
        return each.integer(-800, 800)

    def mode(each: Field) -> Mode:
        return each.member(Mode)

    def merge(each: Field) -> Merge:
        each.only(*(known.name for known in fields(Merge)))
        sum_bits, accumulator_bits = (
            each.get(name).integer(0, MOST_ALIGNMENT) for name in ("sum_bits", "accumulator_bits")
        )
        return Merge(
            sum_bits, accumulator_bits, mode(each.get("mode")), each.get("drops_beyond", None).optional(exponent)
        )

    field.only(*(known.name for known in fields(Unit)))
    return Unit(
        alignment=field.get("alignment").integer(0, MOST_ALIGNMENT),
        mode=mode(field.get("mode")),
        normalises_products=field.get("normalises_products", False).flag(),
        normalises_subnormals=field.get("normalises_subnormals", False).flag(),
        floor=field.get("floor", None).optional(exponent),
        overflows_to_infinity=field.get("overflows_to_infinity", False).flag(),
        product_limit=field.get("product_limit", None).optional(exponent),
        run=field.get("run", 1).integer(1, 1024),
        odd_even=field.get("odd_even", None).optional(mode),
        late=field.get("late", None).optional(merge),
    )


def _scale(field: Field) -> Scale:
    operation = Scaling.DIVIDE if field.has(Scaling.DIVIDE) else Scaling.MULTIPLY
    field.only("factor", "round", operation)
    given = field.get(operation)
    is_operand = operation is Scaling.MULTIPLY and given.text().startswith("scale")
    scale = Scale(
        roundings=field.get("round", []).each(decode_rounding, 0, 8),
        by=given.member(Multiplier) if is_operand else Multiplier.CONSTANT,
        constant=1.0 if is_operand else given.hex_float(),
        divides=operation is Scaling.DIVIDE,
        factor=field.get("factor", None).optional(lambda each: each.integer(0, 1)),
    )
    if not 2.0**-500 < abs(scale.constant) < 2.0**500 or (scale.divides and scale.constant < 0):
        raise field.error("needs a constant from 2^-500 to 2^500 in size, and a positive one to divide by")
    if not all(FLOAT64.holds(each.format) and not each.padded for each in scale.roundings):
        raise field.error("has a rounding that is padded, or wider than float64")
    return scale


def _step(field: Field) -> Step:
    field.only("round", "factors", "plus_zero", "carry", "unit", "scales")
    step = Step(
        roundings=field.get("round", []).each(decode_rounding, 0, 8),
        factors=field.get("factors", []).each(decode_rounding, 0, 2),
        plus_zero=field.get("plus_zero", False).flag(),
        carry=field.get("carry", Carry.NONE).member(Carry),
        unit=field.get("unit", None).optional(_unit),
        scales=field.get("scales", []).each(_scale, 0, 4),
    )
    if step.unit and step.carry is not Carry.NONE:
        raise field.error("has both a unit and a carry")
    if any(each.plus_zero for each in (*step.factors, *step.roundings[:1])):
        raise field.error("has plus_zero on a factor or a first rounding; only later roundings take it")
    if not all(FLOAT64.holds(factor.format) for factor in step.factors):
        raise field.error("rounds a factor to more than float64")
    return step


def decode_finish(field: Field, domain: Domain) -> Finish:
    scaling = next((each for each in (Scaling.MULTIPLY, Scaling.DIVIDE) if field.has(each)), Scaling.NONE)
    field.only("round", "plus_zero", scaling, *(["root"] if domain.term_map is TermMap.SQUARE else []))
    finish = Finish(
        roundings=field.get("round").each(decode_rounding, 1, 8),
        scaling=scaling,
        constant=1.0 if scaling is Scaling.NONE else field.get(scaling).hex_float(),
        plus_zero=field.get("plus_zero", False).flag(),
        root=field.get("root", []).each(decode_rounding, 0, 8),
    )
    if not all(each == Rounding(each.format) and FLOAT64.holds(each.format) for each in finish.root):
        raise field.error("rounds its root other than to nearest, or to more than float64")
    if not 0 < finish.constant < math.inf or (finish.roundings + finish.root)[-1].format != domain.result:
        raise field.error(f"needs a positive constant, and a last rounding to {domain.result}")
    if finish.roundings[0].plus_zero:
        raise field.error("has plus_zero on its first rounding; only later roundings take it")
    return finish
