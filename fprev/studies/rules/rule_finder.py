"""`fprev.find_rule`."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fprev.inputs.seeds import seeded
from fprev.model import limits
from fprev.model.arguments import whole_numbers
from fprev.model.errors import FprevError, UnexplainedError
from fprev.model.problem.reductions import Op
from fprev.model.rules.rule import Regime, Result, Rule, RuleEvidence
from fprev.probe.calling.caller import Progress
from fprev.studies.rules.alignment import with_alignment
from fprev.studies.rules.length_trials import Trials
from fprev.studies.rules.regimes import RegimeSearch
from fprev.targets.lookup import built_in
from fprev.targets.options import Options
from fprev.targets.protocol import Function
from fprev.targets.remote import Worker
from fprev.targets.request import Request, resolve

#: So that a self-test takes no time, in any language.
_RESULTS_FOR_A_REGIME, _LONGEST_RESULT = 8, 2**18


def find_rule(
    target: Function,
    *,
    up_to: int = 1_000_000,
    dtype: Any = None,
    out_dtype: Any = None,
    device: str | None = None,
    layout: str | Sequence[str] | None = None,
    settings: Mapping[str, object] | None = None,
    backend: str | None = None,
    op: str | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Rule:
    """Finds a small program that gives the spec of a sum or a dot product for every length from 1 to ``up_to``.

    The target and the options are those of :func:`fprev.reveal`. If a rule holds over only part of that range,
    ``rule.lengths`` is that part, and ``rule.evidence.reason`` says why.

    :raises UnexplainedError: if no rule holds.
    """
    options = Options(None, None, dtype, out_dtype, device, layout, settings, backend, op)
    rule = rule_of(lambda n: resolve(target, replace(options, n=n)), up_to, seed, progress)
    with Worker() as worker:
        # A user's kernel may crash on unaligned data, which must not cost them the rule.
        apart = worker if isinstance(target, str) and not built_in(target) else None
        return with_alignment(
            rule, lambda n, layout: resolve(target, replace(options, n=n, layout=layout), apart), progress
        )


def rule_of(request_at: Callable[[int], Request], up_to: int, seed: int, progress: Progress | None) -> Rule:
    """The rule of a target whose request at each length is given, at the alignment that those ask for."""
    (up_to,) = whole_numbers("up_to", [up_to])
    if not 1 <= up_to <= limits.MOST_TERMS:
        raise FprevError(f"a rule goes up to between 1 and {limits.MOST_TERMS:,} terms")
    request = request_at(min(up_to, 8))
    if not can_have_a_rule(request):
        raise FprevError(f"a rule is for a plain sum or dot product of one length, and {request.label} is not one")
    started = time.perf_counter()
    trials = Trials(request_at, seed, progress)
    search = RegimeSearch(trials, up_to, seeded(seed))
    problem = search.run()
    if not (regimes := tuple(search.regimes)):
        assert problem
        raise UnexplainedError(f"{request.label} has no rule: {problem}", cause=problem.cause)
    first, last = regimes[0].first, regimes[-1].last
    reasons = [f"at n = {first - 1:,}, {trials.problems[first - 1]}" if first > 1 else None, problem]
    revealed = [n for n in trials.revealed if first <= n <= last]
    checked = {n for each in regimes for n in trials.passed(each.program) if each.first <= n <= each.last}
    evidence = RuleEvidence(
        up_to=up_to,
        reason="; ".join(str(each) for each in reasons if each) or None,
        revealed=tuple(revealed),
        checked=tuple(sorted(checked - set(revealed))),
        results=tuple(result for each in regimes for result in _results(trials, each)),
        seed=int(seed),
        calls=trials.calls,
        seconds=round(time.perf_counter() - started, 3),
    )
    spec = trials.samples[first].spec
    return Rule(spec.target, replace(spec.domain, shape=(last,)), regimes, evidence, spec.environment)


def can_have_a_rule(request: Request) -> bool:
    domain = request.domain
    return domain.op in (Op.SUM, Op.DOT) and not (domain.bias or domain.scale_shapes)


def _results(trials: Trials, regime: Regime) -> list[Result]:
    """Two results of the target at each of a few lengths of a regime, counted from the longest."""
    last = min(regime.last, max(regime.first, _LONGEST_RESULT))
    specs = [it.spec for n, it in sorted(trials.samples.items()) if regime.first <= n <= last]
    chosen = reversed(specs[:: -math.ceil(len(specs) / _RESULTS_FOR_A_REGIME)])
    return [Result(it.domain.length, own.seed, own.value) for it in chosen for own in it.evidence.recordings[:2]]
