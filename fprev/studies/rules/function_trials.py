"""A function with a sum inside, at many lengths. To the search for regimes it is that sum."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fprev.analysis.plans.example import Example
from fprev.analysis.plans.programs import program_of
from fprev.model.causes import Cause
from fprev.model.errors import FprevError, UnexplainedError
from fprev.model.functions.expressions import constant
from fprev.model.functions.formula import Formula
from fprev.model.functions.nodes import Applied, OrderedSum
from fprev.model.functions.routine import Primitive, RoutineStep
from fprev.model.numerics.formats import FLOAT32
from fprev.model.plans.plan import Blocks, Cases, Halves, Loop, Plan, PlanProgram, Regime, Take, parts_of
from fprev.model.replay.claim import Claim
from fprev.model.rules.function_rule import FunctionRule, OfLength, Varying, beyond_rules
from fprev.model.rules.rule import lone_spec, spec_of_formula
from fprev.model.spec.spec import Spec
from fprev.studies.rules.length_trials import Sample, Trials

#: Primes, so that nothing else in a formula has such a size, and long enough to show every part of a kernel.
_EXAMPLE_LENGTHS = 1009, 523
_SHORT_LENGTH = 37


class FunctionTrials(Trials):
    #: Terms that cannot cancel take calls of their own, so longer sums are only checked.
    longest_revealed = 4096

    def has_a_sum_inside(self) -> bool:
        try:
            return self.revealed_spec(_SHORT_LENGTH).inner is not None
        except FprevError as error:
            return isinstance(error, UnexplainedError) and error.cause in (Cause.WELFORD, Cause.FUNCTION)

    def learn_what_surrounds_it(self) -> None:
        first, second = (self._with_a_formula(n) for n in _EXAMPLE_LENGTHS)
        assert first.formula and second.formula
        if not first.domain.result.holds(FLOAT32):
            raise UnexplainedError(
                "a 16-bit result hides its order, at all but the lengths revealed", cause=Cause.NO_RULE
            )
        self.example = first
        self._varying = _varying(first.formula, second.formula)
        programs = [program_of(each.classes[0], each.domain) for each in _claims(first.formula)]
        self._programs = [each for each in programs if each]
        if not (first.inner and programs and all(programs)):
            raise UnexplainedError("it has no sum that a plan can state", cause=Cause.NO_RULE)

    def _with_a_formula(self, n: int) -> Spec:
        spec = self.exact_spec(n)
        if not spec.formula:
            raise UnexplainedError("it is no softmax, variance or norm", cause=Cause.NO_RULE)
        if beyond := beyond_rules(spec.formula):
            raise UnexplainedError(f"it has {beyond}, which no rule can state", cause=Cause.NO_RULE)
        return spec

    def _sample(self, n: int) -> Sample:
        if n > self.longest_revealed:
            raise UnexplainedError("its order changes, at a length too long to reveal", cause=Cause.NO_RULE)
        formula = self._with_a_formula(n).formula
        assert formula
        if not (claims := _claims(formula)):
            raise UnexplainedError("it has no sum", cause=Cause.NO_RULE)
        own = claims[0].classes[0]
        return Sample(lone_spec(own, claims[0].domain.one_output(n)), Example.of(own))

    def function_rule(self, regimes: Sequence[Regime]) -> FunctionRule:
        """The rule in which every sum follows these plans, each with the arithmetic that it has in the example."""
        assert self.example.formula and self.example.inner
        sums = [
            tuple(it._replace(program=_with_plan(own, it.program.plan)) for it in regimes) for own in self._programs
        ]
        inner = replace(self.example.inner, samples=(), block=None)
        return FunctionRule(self.example.formula, inner, self._varying, tuple(sums))

    def extended_down(self, regime: Regime) -> Regime:
        # Any function fits so few elements, so a reveal cannot recognise it there.
        while regime.first > 1 and self.holds(regime.program, regime.first - 1):
            regime = regime._replace(first=regime.first - 1)
        return regime

    def spec_by(self, program: PlanProgram, n: int) -> Spec:
        rule = self.function_rule([Regime(n, n, program)])
        return spec_of_formula(rule.at(n), rule.inner)


def _claims(formula: Formula) -> list[Claim]:
    return [node.claim for node in formula.nodes if isinstance(node, OrderedSum)]


def _with_plan(program: PlanProgram, plan: Plan) -> PlanProgram:
    """The program with another plan, which then treats products as its own plan did."""
    takes = [take for part in parts_of(program.plan) if isinstance(part, Loop) for take in part.takes]
    product = next((take.product for take in takes if take.product), None)

    def changed(part: Plan) -> Plan:
        match part:
            case Loop():
                return Loop(tuple(replace(it, product=product) if isinstance(it, Take) else it for it in part.steps))
            case Blocks() | Halves():
                return replace(part, inner=changed(part.inner))
            case Cases():
                return replace(part, plans=tuple(map(changed, part.plans)))
        return part

    return replace(program, plan=changed(plan))


def _varying(first: Formula, second: Formula) -> tuple[Varying, ...]:
    """The constants that differ between the formulas for two lengths, each as a function of the length."""
    changes = UnexplainedError("its steps change with the length, in a way that no rule states", cause=Cause.NO_RULE)
    if [(type(it), it.arguments) for it in first.nodes] != [(type(it), it.arguments) for it in second.nodes]:
        raise changes
    found = []
    for number, (a, b) in enumerate(zip(first.nodes, second.nodes, strict=True)):
        if not (isinstance(a, Applied) and isinstance(b, Applied)):
            continue
        ours, theirs = a.routines[0].instructions, b.routines[0].instructions
        if len(ours) != len(theirs):
            raise changes
        for place, pair in enumerate(zip(ours, theirs, strict=True)):
            if pair[0] != pair[1]:
                if not (value := next((each for each in OfLength if _gives(each, pair)), None)):
                    raise changes
                found.append(Varying(number, place, value))
    return tuple(found)


def _gives(value: OfLength, constants: tuple[RoutineStep, RoutineStep]) -> bool:
    kind = constants[0].kind
    if constants[0].primitive is not Primitive.CONSTANT or not kind.is_float:
        return False
    return constants == tuple(constant(value.at(np.float64(n)), kind).instruction for n in _EXAMPLE_LENGTHS)
