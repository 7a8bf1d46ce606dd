"""A rule as JSON. rule.schema.json describes it, and docs/rules.md explains it."""

import hashlib
import json
from dataclasses import replace
from itertools import pairwise

from fprev.model import limits
from fprev.model.errors import FprevError
from fprev.model.numerics.rounding import Rounding
from fprev.model.plans.plan import Blocks, Cases, Half, Halves, Join, Loop, Plan, Program, Shared, Sized, Take
from fprev.model.problem.domain import Domain
from fprev.model.problem.reductions import Op
from fprev.model.rules.rule import Regime, Result, Rule, RuleEvidence
from fprev.model.spec.decoding import decode_domain, decode_finish, decode_rounding
from fprev.model.spec.documents import RULE
from fprev.model.spec.encoding import Json, encode_domain, encode_finish, encode_roundings, without_defaults
from fprev.model.spec.fields import Field
from fprev.model.summation.arithmetic import Scaling

VERSION = 1
_DEEPEST, _MOST_ENTRIES, _MOST_SLOTS = 8, 64, 2**17


def encode_rule(rule: Rule) -> Json:
    evidence, domain = rule.evidence, encode_domain(rule.domain)
    regimes = [{"lengths": [it.first, it.last], **_encode_program(it.program)} for it in rule.regimes]
    behaviour = json.dumps([domain["op"], domain["dtypes"], regimes], sort_keys=True)
    return {
        "format": RULE,
        "version": VERSION,
        "target": rule.target,
        "fingerprint": f"r1:{hashlib.sha256(behaviour.encode()).hexdigest()[:32]}",
        "domain": domain,
        "regimes": regimes,
        "evidence": vars(evidence)
        | {
            "revealed": list(evidence.revealed),
            "checked": list(evidence.checked),
            "results": [[each.n, each.seed, each.value.hex()] for each in evidence.results],
        },
        "environment": dict(rule.environment),
    }


def _encode_rounding(rounding: Rounding | None) -> Json | None:
    return encode_roundings([rounding])[0] if rounding else None


def _encode_program(program: Program) -> Json:
    return without_defaults(
        factor=_encode_rounding(program.factor),
        from_zero=program.from_zero,
        plan=_encode_plan(program.plan),
        divides_by_length=program.divides_by_length,
        finish=encode_finish(program.finish),
    )


def _encode_plan(plan: Plan) -> Json:
    match plan:
        case Loop():
            return {"loop": list(map(_encode_step, plan.steps))}
        case Blocks():
            cut = {name: list(it) if isinstance(it, tuple) else it for name, it in vars(plan.cut).items()}
            return {"blocks": cut, "inner": _encode_plan(plan.inner), "outer": _encode_plan(plan.outer)}
        case Halves():
            halves = {"above": plan.above, "half": plan.half.value, "granule": plan.granule}
            return {"halves": halves, "adder": _encode_rounding(plan.adder), "inner": _encode_plan(plan.inner)}
    assert isinstance(plan, Cases)
    return {"cases": list(map(_encode_plan, plan.plans)), "limits": list(plan.limits)}


def _encode_step(step: Take | Join) -> Json:
    adder = _encode_rounding(step.adder)
    if isinstance(step, Join):
        return {"join": [step.into, step.source], "adder": adder}
    product, cascade = _encode_rounding(step.product), list(step.cascade)
    return without_defaults(take=list(step.slots), granule=step.granule, cascade=cascade, product=product, adder=adder)


def decode_rule(document: Field) -> Rule:
    document.get("version").integer(1, VERSION)
    domain = decode_domain(document.get("domain"), None)
    if domain.op not in (Op.SUM, Op.DOT) or domain.bias or domain.scale_shapes:
        raise document.get("domain").error("should be of a plain sum or dot product")
    regimes = document.get("regimes").each(lambda each: _regime(each, domain), 1, _MOST_ENTRIES)
    if any(a.last + 1 != b.first for a, b in pairwise(regimes)) or regimes[-1].last != domain.length:
        raise document.get("regimes").error("should follow each other, and end at the domain's length")
    evidence, environment = _evidence(document.get("evidence")), document.get("environment").mapping(Field.text)
    rule = Rule(document.get("target").text(), domain, regimes, evidence, environment)
    if any(each.n not in rule.lengths for each in evidence.results):
        raise document.get("evidence").error("has a result outside the rule's lengths")
    if document.get("fingerprint").optional(Field.text) not in (None, encode_rule(rule)["fingerprint"]):
        raise FprevError("its content does not match its fingerprint, so it was edited or damaged")
    return rule


def _length(field: Field) -> int:
    return field.integer(1, limits.MOST_TERMS)


def _rising(field: Field, least: int = 0, most: int = _MOST_ENTRIES) -> tuple[int, ...]:
    values = field.each(_length, least, most)
    if any(a >= b for a, b in pairwise(values)):
        raise field.error("should rise")
    return values


def _evidence(field: Field) -> RuleEvidence:
    def result(each: Field) -> Result:
        n, seed, value = each.each(lambda part: part, 3, 3)
        return Result(_length(n), seed.integer(0, 2**30 - 1), value.hex_float())

    return RuleEvidence(
        _length(field.get("up_to")),
        field.get("reason").optional(Field.text),
        field.get("revealed").each(_length),
        field.get("checked").each(_length),
        field.get("results").each(result, 1),
        field.get("seed").integer(0, 2**32 - 1),
        field.get("calls").integer(0, 2**53),
        float(field.get("seconds").number()),
        field.get("alignment", None).optional(_length),
    )


def _regime(field: Field, domain: Domain) -> Regime:
    field.only("lengths", "factor", "from_zero", "plan", "divides_by_length", "finish")
    first, last = field.get("lengths").each(_length, 2, 2)
    program = Program(
        _plan(field.get("plan"), 0, domain.has_products),
        decode_finish(field.get("finish"), domain),
        field.get("factor", None).optional(decode_rounding),
        field.get("from_zero", False).flag(),
        field.get("divides_by_length", False).flag(),
    )
    if first > last or (program.divides_by_length and program.finish.scaling is not Scaling.DIVIDE):
        raise field.error("has no lengths, or divides by its length with a finish that does not divide")
    return Regime(first, last, program)


def _plan(field: Field, depth: int, has_products: bool) -> Plan:
    def within(each: Field) -> Plan:
        return _plan(each, depth + 1, has_products)

    if depth > _DEEPEST:
        raise field.error(f"lies more than {_DEEPEST} plans deep")
    if field.has("loop"):
        field.only("loop")
        return _loop(field.get("loop"), has_products)
    if field.has("blocks"):
        field.only("blocks", "inner", "outer")
        return Blocks(
            _cut(field.get("blocks")), within(field.get("inner")), _plan(field.get("outer"), depth + 1, False)
        )
    if field.has("halves"):
        field.only("halves", "adder", "inner")
        (own := field.get("halves")).only("above", "half", "granule")
        plan = Halves(_length(own.get("above")), own.get("half").member(Half), _length(own.get("granule")), Loop(()))
        if not plan.always_cuts:
            raise own.error("would leave one half empty")
        return replace(plan, inner=within(field.get("inner")), adder=_operation(field.get("adder")))
    field.only("cases", "limits")
    limits = _rising(field.get("limits"), 1)
    return Cases(limits, field.get("cases").each(within, len(limits) + 1, len(limits) + 1))


def _operation(field: Field) -> Rounding:
    field.only("format", "mode", "flush")
    return decode_rounding(field)


def _cut(field: Field) -> Sized | Shared:
    if field.has("parts"):
        field.only("parts", "granule")
        return Shared(_length(field.get("parts")), _length(field.get("granule")))
    field.only("sizes", "centred")
    centred = field.get("centred").flag()
    return Sized(field.get("sizes").each(_length, 1, 1 if centred else _MOST_ENTRIES), centred)


def _loop(field: Field, has_products: bool) -> Loop:
    def slot(each: Field) -> int:
        return each.integer(0, _MOST_SLOTS)

    def step(each: Field) -> Take | Join:
        if each.has("join"):
            each.only("join", "adder")
            into, source = each.get("join").each(slot, 2, 2)
            return Join(into, source, _operation(each.get("adder")))
        each.only("take", "granule", "cascade", "adder", *["product"] * has_products)
        slots, product = each.get("take").each(slot, 1, _MOST_SLOTS), each.get("product", None).optional(_operation)
        granule, cascade = _length(each.get("granule")), _rising(each.get("cascade", []), 0, _DEEPEST * 3)
        return Take(slots, granule, None, cascade, _operation(each.get("adder")), product)

    loop, live, gone = Loop(field.each(step, 1, _MOST_SLOTS)), set[int](), set[int]()
    for each in loop.steps:
        if isinstance(each, Take):
            is_plain = each.slots == tuple(range(len(each.slots))) and each.granule % len(each.slots) == 0
            divides = all(b % a == 0 for a, b in pairwise(each.cascade))
            if gone.intersection(each.slots) or (each.cascade and (live or not is_plain or not divides)):
                raise field.error("takes terms into a slot that is gone, or has a cascade that cannot be")
            live.update(each.slots)
        elif each.into == each.source or not {each.into, each.source} <= live:
            raise field.error("joins a slot that holds nothing")
        else:
            live.remove(each.source)
            gone.add(each.source)
    if live != {0} or loop.takes[-1].granule != 1:
        raise field.error("should take every term, and end with the total in slot 0")
    return loop
