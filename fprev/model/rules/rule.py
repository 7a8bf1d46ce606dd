"""A rule: for each stretch of lengths, the program that gives the target's bits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fprev.model.arguments import whole_numbers
from fprev.model.causes import Cause
from fprev.model.errors import FprevError, UnexplainedError
from fprev.model.numerics.formats import Array, convert
from fprev.model.plans.building import class_of
from fprev.model.plans.plan import PlanProgram, Regime, program_at
from fprev.model.problem.domain import Domain
from fprev.model.spec.encoding import Json, to_text
from fprev.model.spec.spec import ShownInNotebooks, Spec
from fprev.model.summation.evidence import BY_RULE, Evidence, SampledResult, Status, sample_operands
from fprev.model.summation.inner import InnerSum
from fprev.model.summation.outputs import NO_CLASS, OutputMap
from fprev.model.summation.record import OutputClass
from fprev.model.system.files import PathLike, write_atomically

if TYPE_CHECKING:  # a plain sum need not wait for these to load
    from fprev.model.functions.formula import Formula
    from fprev.model.rules.function_rule import FunctionRule

#: The method of a spec that a rule gave. Its recordings are the rule's results, and not the target's.
_RECORDINGS = 4  # as many as a reveal makes
_NO_EVIDENCE = Evidence(Status.EXACT, None, BY_RULE, 0, 0, {}, 0.0, {}, (), ())


class Result(NamedTuple):
    """What the target returned, in its first output, for the operands that :func:`sample_operands` makes."""

    n: int
    seed: int
    value: float


@dataclass(frozen=True)
class RuleEvidence:
    """How a rule was found, and how far it was checked."""

    up_to: int  #: as asked
    reason: str | None  #: why it does not hold from 1 to there
    revealed: tuple[int, ...]  #: the lengths that shaped it
    checked: tuple[int, ...]  #: the others at which it passed every check of a spec
    results: tuple[Result, ...]
    seed: int
    calls: int
    seconds: float
    #: It holds where each operand is moved by a multiple of so many bytes. None if no other alignment was tried.
    alignment: int | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Rule(ShownInNotebooks):
    """How a sum, a dot product or a function of vectors computes at every length in a range.

    :func:`fprev.find_rule` makes one.
    """

    target: str
    domain: Domain  #: at its longest
    regimes: tuple[Regime, ...]
    evidence: RuleEvidence
    environment: Mapping[str, str]
    #: What surrounds the sum, in a softmax, a variance or a norm. ``regimes`` are then those of its first sum.
    function: "FunctionRule | None" = None

    @property
    def lengths(self) -> range:
        return range(self.regimes[0].first, self.regimes[-1].last + 1)

    @property
    def sum_domain(self) -> Domain:
        """That of the sum whose plans the regimes hold."""
        return self.function.first_sum.domain if self.function else self.domain

    @property
    def fingerprint(self) -> str:
        return str(self.to_json()["fingerprint"])

    def program(self, n: int) -> PlanProgram:
        (n,) = whole_numbers("n", [n])
        if n not in self.lengths:
            reach = f"it holds for {self.lengths[0]:,} to {self.lengths[-1]:,} terms"
            raise UnexplainedError(f"the rule says nothing of {n:,} terms: {reach}", cause=Cause.NO_RULE)
        return program_at(self.regimes, n)

    def bare_spec(self, n: int) -> Spec:
        """The spec for one length, without the results for a self-test."""
        program = self.program(n)
        if self.function:
            return spec_of_formula(self.function.at(n), self.function.inner)
        return spec_by(program, self.domain, n)

    def spec(self, n: int) -> Spec:
        spec = replace(self.bare_spec(n), target=self.target, environment=self.environment)
        recordings = (SampledResult(seed, spec.at, _sampled_result(spec, seed)) for seed in range(_RECORDINGS))
        return replace(spec, evidence=replace(spec.evidence, recordings=tuple(recordings)))

    def replay(self, *operands: Any) -> Array:
        """The target's result for its vectors, bit for bit."""
        if not operands or np.ndim(operands[0]) != 1:
            raise FprevError(f"this rule takes {len(self.domain.dtypes)} array(s) of one axis")
        return self.bare_spec(len(operands[0])).replay(*operands)

    def to_json(self) -> Json:
        from fprev.model.rules.rule_file import encode_rule

        return encode_rule(self)

    def save(self, path: PathLike) -> None:
        write_atomically(path, (to_text(self.to_json()) + "\n").encode())

    def __repr__(self) -> str:
        return f"<Rule {self.target!r} {self.domain.dtype_text} n={self.lengths[0]}..{self.lengths[-1]}>"


def spec_by(program: PlanProgram, domain: Domain, n: int) -> Spec:
    """The spec that a program gives for n terms."""
    return lone_spec(class_of(program, n, domain.factors), replace(domain, shape=(n,)))


def lone_spec(output: OutputClass, domain: Domain) -> Spec:
    """The spec of a single output, with no evidence of its own."""
    return Spec("", domain, (output,), OutputMap.from_grid(np.zeros((1, 1), int)), (), _NO_EVIDENCE)


def spec_of_formula(formula: "Formula", inner: InnerSum) -> Spec:
    """Likewise, the spec of a function."""
    domain = formula.domain
    outputs = OutputMap.from_grid(np.full(domain.grid, NO_CLASS, np.int8))
    return Spec("", domain, (), outputs, domain.output(0, 0), _NO_EVIDENCE, {}, inner, formula)


def _sampled_result(spec: Spec, seed: int) -> float:
    operands: Sequence[Array] = list(map(convert, sample_operands(spec.domain, seed), spec.domain.dtypes))
    return float(spec.replay(*operands, at=spec.at))
