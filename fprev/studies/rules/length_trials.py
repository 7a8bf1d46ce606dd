"""One target at many lengths: each reveal and each check is made once."""

import logging
from collections.abc import Callable
from typing import NamedTuple

from fprev.analysis.plans.example import Example
from fprev.analysis.plans.programs import beyond_plans
from fprev.model import limits
from fprev.model.causes import Cause
from fprev.model.errors import UnexplainedError
from fprev.model.plans.plan import PlanProgram, Regime
from fprev.model.rules.rule import spec_by
from fprev.model.spec.spec import Spec
from fprev.probe.calling.caller import OtherResultType, Progress, within
from fprev.probe.revealing import reveal_request
from fprev.probe.verifying import verify_request
from fprev.targets.request import Request

log = logging.getLogger(__name__)


class Sample(NamedTuple):
    """A length that has an exact spec which a plan might give."""

    spec: Spec
    example: Example


class Trials:
    """Reveals a target and checks programs against it, at any length."""

    longest_revealed = limits.MOST_TERMS

    def __init__(self, request_at: Callable[[int], Request], seed: int, progress: Progress | None) -> None:
        self._request_at = request_at
        self._seed = seed
        self._progress = progress
        self._verdicts: dict[PlanProgram, dict[int, bool]] = {}
        self._passed: dict[str, bool] = {}  #: by a spec's fingerprint
        self.specs: dict[int, Spec] = {}  #: of the target, at each revealed length
        self.samples: dict[int, Sample] = {}
        self.problems: dict[int, UnexplainedError] = {}  #: why no plan can give each of the other revealed lengths
        self.calls = 0

    @property
    def revealed(self) -> list[int]:
        return sorted(self.samples.keys() | self.problems.keys())

    def reveal(self, n: int) -> Sample | None:
        if n not in self.samples and n not in self.problems:
            try:
                self.samples[n] = self._sample(n)
            except UnexplainedError as error:
                self.problems[n] = error
        return self.samples.get(n)

    def revealed_spec(self, n: int) -> Spec:
        if n not in self.specs:
            log.info("rule: revealing n=%d", n)
            progress = within(self._progress, f"n={n}")
            self.specs[n] = reveal_request(self._request_at(n), seed=self._seed, progress=progress)
            self.calls += self.specs[n].evidence.calls
        return self.specs[n]

    def exact_spec(self, n: int) -> Spec:
        spec = self.revealed_spec(n)
        evidence = spec.evidence
        if not spec.exact:
            problem = f"its spec is {evidence.status}: {evidence.reason}"
            raise UnexplainedError(problem, cause=evidence.cause or Cause.NO_RULE)
        return spec

    def _sample(self, n: int) -> Sample:
        spec = self.exact_spec(n)
        if not spec.arithmetic:
            raise UnexplainedError("it is more than one sum", cause=Cause.FUNCTION)
        if beyond := beyond_plans(spec.arithmetic):
            raise UnexplainedError(f"it has {beyond}, which no rule can state", cause=Cause.NO_RULE)
        return Sample(spec, Example.of(spec.classes[0]))

    def spec_by(self, program: PlanProgram, n: int) -> Spec:
        """The target's spec for n terms, if this program holds."""
        return spec_by(program, next(iter(self.samples.values())).spec.domain, n)

    def holds(self, program: PlanProgram, n: int) -> bool:
        """Whether the program gives the target's bits for n terms."""
        verdicts = self._verdicts.setdefault(program, {})
        if n not in verdicts:
            spec = self.spec_by(program, n)
            is_as_revealed = n in self.samples and self.samples[n].spec.classes == spec.classes
            # Other steps than those revealed may give the same bits, so the target has the last word.
            verdicts[n] = is_as_revealed or self._passes(spec, n)
        return verdicts[n]

    def _passes(self, spec: Spec, n: int) -> bool:
        """Whether the target passes a spec's checks. Many programs give one spec at a short length."""
        if spec.fingerprint not in self._passed:
            progress = within(self._progress, f"trying the rule at n={n}")
            try:
                outcome = verify_request(spec, self._request_at(n), self._seed + 1, 1, progress, only_the_order=True)
                self._passed[spec.fingerprint] = bool(outcome)
                self.calls += outcome.calls
            except OtherResultType:
                self._passed[spec.fingerprint] = False
            log.info("rule: at n=%d it %s", n, "holds" if self._passed[spec.fingerprint] else "fails")
        return self._passed[spec.fingerprint]

    def extended_down(self, regime: Regime) -> Regime:
        """The first regime, with any shorter lengths that have no spec of their own, and yet follow it."""
        return regime

    def passed(self, program: PlanProgram) -> list[int]:
        """The lengths at which a program is known to hold."""
        return sorted(n for n, verdict in self._verdicts.get(program, {}).items() if verdict)
