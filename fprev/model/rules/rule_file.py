"""A rule as JSON. `RuleFile` declares it, and fprev/model/README.md explains it."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Literal

from msgspec import Meta, Struct

from fprev.model import limits
from fprev.model.errors import FprevError
from fprev.model.functions.nodes import OrderedSum, Shape
from fprev.model.numerics.rounding import Rounding
from fprev.model.plans.plan import (
    Blocks,
    Cases,
    Half,
    Halves,
    Join,
    Loop,
    Plan,
    PlanProgram,
    Regime,
    Shared,
    Sized,
    Take,
    parts_of,
)
from fprev.model.problem.domain import Domain
from fprev.model.problem.reductions import Op
from fprev.model.problem.strands import Wired
from fprev.model.rules.function_rule import FunctionRule, OfLength, Varying
from fprev.model.rules.rule import Result, Rule, RuleEvidence
from fprev.model.spec.documents import RULE, check_fingerprint
from fprev.model.spec.encoding import (
    Json,
    encode_domain,
    encode_finish,
    encode_inner,
    encode_roundings,
    without_defaults,
)
from fprev.model.spec.formula_file import StoredFormula, encode_formula, formula_digest
from fprev.model.spec.records import (
    Calls,
    Closed,
    Count,
    Decoded,
    HexFloat,
    NonEmpty,
    SampleSeed,
    Seconds,
    Seed,
    at,
    hex_float,
    made_from,
    read_as,
)
from fprev.model.spec.spec_file import StoredInner
from fprev.model.spec.step_file import StoredFinish, StoredOperation, StoredRounding
from fprev.model.spec.sum_file import StoredDomain
from fprev.model.summation.arithmetic import Scaling

VERSION = 2
# These are far past what the search makes, and keep a damaged file from taking long.
_DEEPEST, _MOST_ENTRIES, _MOST_SLOTS = 8, 64, 2**17


def encode_rule(rule: Rule) -> Json:
    domain = encode_domain(rule.function.example.domain if rule.function else rule.domain)
    regimes = _encode_regimes(rule.regimes)
    behaviour = [domain["op"], domain["dtypes"], regimes]
    function = {"function": _encode_function(rule.function)} if rule.function else {}
    if rule.function:
        later_sums = function["function"]["later_sums"]
        behaviour += [formula_digest(rule.function.example), rule.function.varying, later_sums]
    digest = hashlib.sha256(json.dumps(behaviour, sort_keys=True).encode()).hexdigest()
    evidence = {name: _listed(value) for name, value in vars(rule.evidence).items()}
    evidence["results"] = [[n, seed, value.hex()] for n, seed, value in rule.evidence.results]
    return {
        "format": RULE,
        "version": VERSION,
        "target": rule.target,
        "fingerprint": f"r{2 if function else 1}:{digest[:32]}",
        "domain": domain,
        "regimes": regimes,
        **function,
        "evidence": evidence,
        "environment": dict(rule.environment),
    }


def _encode_regimes(regimes: Sequence[Regime]) -> list[Json]:
    return [{"lengths": [it.first, it.last], **_encode_program(it.program)} for it in regimes]


def _encode_function(function: FunctionRule) -> Json:
    return {
        "result": list(function.example.domain.result_shape),
        "inner": encode_inner(function.inner),
        "varying": [list(each) for each in function.varying],
        "later_sums": [_encode_regimes(each) for each in function.sums[1:]],
        "formula": encode_formula(function.example),
    }


def _listed(value: object) -> object:
    return list(value) if isinstance(value, tuple) else value


def _encode_rounding(rounding: Rounding | None) -> Json | None:
    return encode_roundings([rounding])[0] if rounding else None


def _encode_program(program: PlanProgram) -> Json:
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
            cut = {name: _listed(value) for name, value in vars(plan.cut).items()}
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
    take = without_defaults(take=list(step.slots), granule=step.granule, cascade=list(step.cascade))
    return take | without_defaults(product=_encode_rounding(step.product), adder=adder)


def rule_from(document: object) -> Rule:
    stored = read_as(RuleFile, document)
    rule = stored.decoded()
    check_fingerprint(stored.fingerprint, rule.fingerprint)
    return rule


Length = Annotated[int, Meta(ge=1, le=limits.MOST_TERMS)]
Lengths = Annotated[tuple[Length, ...], Meta(min_length=1, max_length=_MOST_ENTRIES)]
Slot = Annotated[int, Meta(ge=0, le=_MOST_SLOTS)]


def _rises(values: tuple[int, ...]) -> bool:
    return all(a < b for a, b in pairwise(values))


def _rounds_products(plan: Plan) -> bool:
    return any(take.product for part in parts_of(plan) if isinstance(part, Loop) for take in part.takes)


class StoredLoopStep(Decoded):
    forms = {"join"}, {"take", "granule"}

    adder: StoredOperation
    join: tuple[Slot, Slot] | None = None
    take: Annotated[tuple[Slot, ...], Meta(min_length=1, max_length=_MOST_SLOTS)] | None = None
    granule: Length | None = None
    cascade: Annotated[tuple[Length, ...], Meta(max_length=3 * _DEEPEST)] = ()
    product: StoredOperation | None = None

    @cached_property
    def value(self) -> Take | Join:
        if self.join:
            if self.cascade or self.product:
                raise FprevError("a join has no cascade and no product")
            return Join(*self.join, self.adder.value)
        assert self.take and self.granule
        if not _rises(self.cascade):
            raise FprevError("a cascade should rise")
        product = self.product.value if self.product else None
        return Take(self.take, self.granule, None, self.cascade, self.adder.value, product)


class StoredCut(Decoded):
    forms = {"parts", "granule"}, {"sizes", "centred"}

    parts: Length | None = None
    granule: Length | None = None
    sizes: Lengths | None = None
    centred: bool | None = None

    @cached_property
    def value(self) -> Sized | Shared:
        if self.parts and self.granule:
            return Shared(self.parts, self.granule)
        assert self.sizes
        if self.centred and len(self.sizes) > 1:
            raise FprevError("centred blocks have only one size")
        return Sized(self.sizes, bool(self.centred))


class StoredHalves(Decoded):
    above: Length
    half: Half
    granule: Length

    @cached_property
    def value(self) -> Halves:
        """The halving, with an empty loop in the place of its inner plan."""
        halves = Halves(self.above, self.half, self.granule, Loop(()))
        if not halves.always_cuts:
            raise FprevError("it would leave one half empty")
        return halves


class StoredPlan(Decoded):
    forms = {"loop"}, {"blocks", "inner", "outer"}, {"halves", "adder", "inner"}, {"cases", "limits"}

    loop: Annotated[tuple[StoredLoopStep, ...], Meta(min_length=1, max_length=_MOST_SLOTS)] | None = None
    blocks: StoredCut | None = None
    halves: StoredHalves | None = None
    adder: StoredOperation | None = None
    inner: "StoredPlan | None" = None
    outer: "StoredPlan | None" = None
    cases: "tuple[StoredPlan, ...] | None" = None
    limits: Lengths | None = None

    @property
    def depth(self) -> int:
        within = self.cases or (self.inner, self.outer)
        return max((1 + each.depth for each in within if each), default=0)

    @cached_property
    def value(self) -> Plan:
        if self.depth > _DEEPEST:
            raise FprevError(f"it holds plans more than {_DEEPEST} deep")
        if self.loop:
            return _checked(Loop(tuple(each.value for each in self.loop)))
        if self.blocks and self.inner and self.outer:
            if _rounds_products(self.outer.value):
                raise FprevError("its outer plan adds totals, and so has no products")
            return Blocks(self.blocks.value, self.inner.value, self.outer.value)
        if self.halves and self.inner and self.adder:
            return replace(self.halves.value, inner=self.inner.value, adder=self.adder.value)
        assert self.cases is not None and self.limits
        if not _rises(self.limits) or len(self.cases) != len(self.limits) + 1:
            raise FprevError("its limits should rise, and be one fewer than its cases")
        return Cases(self.limits, tuple(each.value for each in self.cases))


def _checked(loop: Loop) -> Loop:
    """The loop, once it is known to add every term exactly once."""
    live: set[int] = set()
    gone: set[int] = set()
    for each in loop.steps:
        if isinstance(each, Take):
            is_plain = each.slots == tuple(range(len(each.slots))) and each.granule % len(each.slots) == 0
            divides = all(b % a == 0 for a, b in pairwise(each.cascade))
            if gone.intersection(each.slots) or (each.cascade and (live or not is_plain or not divides)):
                raise FprevError("a loop takes terms into a slot that is gone, or has a cascade that cannot be")
            live.update(each.slots)
        elif each.into == each.source or not {each.into, each.source} <= live:
            raise FprevError("a loop joins a slot that holds nothing")
        else:
            live.remove(each.source)
            gone.add(each.source)
    if live != {0} or loop.takes[-1].granule != 1:
        raise FprevError("a loop should take every term, and end with the total in slot 0")
    return loop


class StoredRegime(Closed):
    lengths: tuple[Length, Length]
    plan: StoredPlan
    finish: StoredFinish
    factor: StoredRounding | None = None
    from_zero: bool = False
    divides_by_length: bool = False

    def decoded(self, domain: Domain) -> Regime:
        first, last = self.lengths
        finish = self.finish.within(domain)
        if first > last or (self.divides_by_length and finish.scaling is not Scaling.DIVIDE):
            raise FprevError("it has no lengths, or divides by its length with a finish that does not divide")
        if _rounds_products(self.plan.value) and not domain.has_products:
            raise FprevError("it rounds products, but a sum has none")
        factor = self.factor.value if self.factor else None
        return Regime(first, last, PlanProgram(self.plan.value, finish, factor, self.from_zero, self.divides_by_length))


Regimes = Annotated[tuple[StoredRegime, ...], Meta(min_length=1, max_length=_MOST_ENTRIES)]


def _decoded_regimes(stored: Regimes, domain: Domain, place: str) -> tuple[Regime, ...]:
    regimes = []
    for number, each in enumerate(stored):
        with at(f"{place}[{number}]"):
            regimes.append(each.decoded(domain))
    if any(a.last + 1 != b.first for a, b in pairwise(regimes)):
        raise FprevError("its regimes should follow each other")
    return tuple(regimes)


class StoredFunction(Closed):
    """What surrounds the sum. The rule's domain is then that of this formula, and its regimes are the first sum's."""

    result: Shape
    inner: StoredInner
    varying: tuple[tuple[Count, Count, OfLength], ...]
    later_sums: tuple[Regimes, ...]
    formula: StoredFormula

    def decoded(self, stored_domain: StoredDomain, first_sum: Regimes) -> FunctionRule:
        with at("domain"):
            if not 1 <= len(stored_domain.shape) <= limits.MOST_INPUTS:
                raise FprevError("it has too many inputs, or none")
            domain = stored_domain.decoded(Wired((1,) * len(stored_domain.shape), self.result))
        formula = self.formula.decoded(domain)
        domains = [node.claim.domain for node in formula.nodes if isinstance(node, OrderedSum)]
        if len(domains) != 1 + len(self.later_sums):
            raise FprevError("it should have regimes for each of its sums")
        stored = zip([first_sum, *self.later_sums], domains, strict=True)
        sums = tuple(_decoded_regimes(regimes, own, "regimes") for regimes, own in stored)
        if len({(each[0].first, each[-1].last) for each in sums}) > 1:
            raise FprevError("its sums should hold for the same lengths")
        return FunctionRule(formula, self.inner.value, tuple(Varying(*each) for each in self.varying), sums)


class StoredRuleEvidence(Struct):
    up_to: Length
    reason: str | None
    revealed: tuple[Length, ...]
    checked: tuple[Length, ...]
    results: NonEmpty[tuple[Length, SampleSeed, HexFloat]]
    seed: Seed
    calls: Calls
    seconds: Seconds
    alignment: Length | None = None

    def decoded(self, lengths: range) -> RuleEvidence:
        results = tuple(Result(n, seed, hex_float(value)) for n, seed, value in self.results)
        if any(each.n not in lengths for each in results):
            raise FprevError("it has a result outside the rule's lengths")
        return made_from(self, RuleEvidence, results=results)


class RuleFile(Struct):
    """An fprev rule, in format version 1 or 2."""

    format: Literal["fprev-rule"]
    version: Annotated[int, Meta(ge=1, le=VERSION)]
    target: str
    fingerprint: str | None
    domain: StoredDomain
    regimes: Regimes
    evidence: StoredRuleEvidence
    environment: dict[str, str]
    function: StoredFunction | None = None

    def decoded(self) -> Rule:
        function = self.function.decoded(self.domain, self.regimes) if self.function else None
        domain, regimes = (
            (function.domain_at(function.sums[0][-1].last), function.sums[0]) if function else self._plain()
        )
        with at("evidence"):
            evidence = self.evidence.decoded(range(regimes[0].first, regimes[-1].last + 1))
        return Rule(self.target, domain, regimes, evidence, self.environment, function)

    def _plain(self) -> tuple[Domain, tuple[Regime, ...]]:
        with at("domain"):
            domain = self.domain.decoded()
            if domain.op not in (Op.SUM, Op.DOT) or domain.bias or domain.scale_shapes:
                raise FprevError("it should be of a plain sum or dot product")
        regimes = _decoded_regimes(self.regimes, domain, "regimes")
        if regimes[-1].last != domain.length:
            raise FprevError("its regimes should follow each other, and end at the domain's length")
        return domain, regimes
