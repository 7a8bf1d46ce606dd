"""One target at many lengths: each reveal and each check is made once."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from fprev.analysis.plans.example import Example
from fprev.analysis.plans.programs import beyond_plans
from fprev.model.causes import Cause
from fprev.model.errors import UnexplainedError
from fprev.model.plans.plan import PlanProgram
from fprev.model.problem.domain import Domain
from fprev.model.rules.rule import spec_by
from fprev.model.spec.spec import Spec
from fprev.probe.calling.caller import OtherResultType, Progress, within
from fprev.probe.revealing import reveal_request
from fprev.probe.verifying import verify_request
from fprev.targets.request import Request

log = logging.getLogger(__name__)


@dataclass
class Sample:
    """A length that was revealed."""

    spec: Spec | None
    #: Why no plan can give it.
    problem: UnexplainedError | None = None

    @cached_property
    def example(self) -> Example:
        assert self.spec
        return Example.of(self.spec.classes[0])


class Trials:
    def __init__(self, request_at: Callable[[int], Request], seed: int, progress: Progress | None) -> None:
        self._request_at, self._seed, self._progress = request_at, seed, progress
        self.samples: dict[int, Sample] = {}
        self._verdicts: dict[PlanProgram, dict[int, bool]] = {}
        self._passed: dict[str, bool] = {}
        self.calls = 0

    def reveal(self, n: int) -> Sample:
        if n not in self.samples:
            self.samples[n] = self._revealed(n)
        return self.samples[n]

    def _revealed(self, n: int) -> Sample:
        log.info("rule: revealing n=%d", n)
        try:
            spec = reveal_request(self._request_at(n), seed=self._seed, progress=within(self._progress, f"n={n}"))
        except UnexplainedError as error:
            return Sample(None, error)
        self.calls += spec.evidence.calls
        if not (spec.exact and spec.arithmetic):
            problem = f"its spec is {spec.evidence.status}: {spec.evidence.reason}"
            return Sample(None, UnexplainedError(problem, cause=spec.evidence.cause or Cause.NO_RULE))
        if beyond := beyond_plans(spec.arithmetic) or (spec.tree.arities.max(initial=2) > 2 and "a fused unit"):
            return Sample(None, UnexplainedError(f"it has {beyond}, which no rule can state", cause=Cause.NO_RULE))
        return Sample(spec)

    def holds(self, program: PlanProgram, domain: Domain, n: int) -> bool:
        verdicts = self._verdicts.setdefault(program, {})
        if n not in verdicts:
            spec, revealed = spec_by(program, domain, n), n in self.samples and self.samples[n].spec
            # Other steps than those revealed may give the same bits, so the target has the last word.
            verdicts[n] = bool(revealed and revealed.classes == spec.classes) or self._passes(spec)
        return verdicts[n]

    def _passes(self, spec: Spec) -> bool:
        """Many programs give one spec at a short length, and it is checked once."""
        if spec.fingerprint not in self._passed:
            n = spec.domain.length
            progress = within(self._progress, f"trying the rule at n={n}")
            try:
                outcome = verify_request(spec, self._request_at(n), self._seed + 1, 1, progress)
                self._passed[spec.fingerprint], self.calls = bool(outcome), self.calls + outcome.calls
            except OtherResultType:
                self._passed[spec.fingerprint] = False
            log.info("rule: at n=%d it %s", n, "holds" if self._passed[spec.fingerprint] else "fails")
        return self._passed[spec.fingerprint]

    def passed(self, program: PlanProgram) -> list[int]:
        return sorted(n for n, verdict in self._verdicts.get(program, {}).items() if verdict)
