"""`fprev.find_rule`."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from fprev.inputs.seeds import seeded
from fprev.model import limits
from fprev.model.arguments import whole_numbers
from fprev.model.errors import FprevError, UnexplainedError
from fprev.model.plans.plan import Regime
from fprev.model.problem.reductions import Op
from fprev.model.rules.rule import Result, Rule, RuleEvidence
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
    """Finds a small program that gives a spec for every length from 1 to ``up_to``.

    The target is a sum or a dot product, or a softmax, a variance or a norm of a vector.
    It and the options are those of :func:`fprev.reveal`. If a rule holds over only part of that range,
    ``rule.lengths`` is that part, and ``rule.evidence.reason`` says why.

    :raises UnexplainedError: if no rule holds.
    """
    options = Options(None, None, dtype, out_dtype, device, layout, settings, backend, op)
    _check_up_to(up_to)

    def request_at(n: int, layout: list[str] | None = None, worker: Worker | None = None) -> Request:
        size = replace(options, inputs=[(n,)] * vectors) if vectors else replace(options, n=n)
        return resolve(target, replace(size, layout=layout or options.layout), worker)

    # A function of vectors is known by its failing as a sum.
    vectors = 0
    as_a_sum = request_at(min(up_to, 8))
    try:
        rule = rule_of(request_at, up_to, seed, progress)
    except FprevError as error:
        if any(len(shape) > 1 for shape in as_a_sum.domain.operand_shapes) or as_a_sum.domain.bias:
            raise
        vectors = len(as_a_sum.domain.dtypes)
        rule = _rule_of_a_function(request_at, up_to, seed, progress, error)
    with Worker() as worker:
        # A user's kernel may crash on unaligned data, which must not cost them the rule.
        apart = worker if isinstance(target, str) and not built_in(target) else None
        return with_alignment(rule, partial(request_at, worker=apart), progress)


def _check_up_to(up_to: int) -> None:
    if not 1 <= whole_numbers("up_to", [up_to])[0] <= limits.MOST_TERMS:
        raise FprevError(f"a rule goes up to between 1 and {limits.MOST_TERMS:,} terms")


def rule_of(request_at: Callable[[int], Request], up_to: int, seed: int, progress: Progress | None) -> Rule:
    """The rule of a target whose request at each length is given, at the alignment that those ask for."""
    _check_up_to(up_to)
    request = request_at(min(up_to, 8))
    if not can_have_a_rule(request):
        raise FprevError(f"a rule is for a plain sum or dot product of one length, and {request.label} is not one")
    return _searched(Trials(request_at, seed, progress), request.label, int(up_to), seed, time.perf_counter())


def _rule_of_a_function(
    request_at: Callable[[int], Request], up_to: int, seed: int, progress: Progress | None, as_a_sum: FprevError
) -> Rule:
    """The rule of a softmax, a variance or a norm. For any other target, its refusal ``as_a_sum`` stands."""
    from fprev.studies.rules.function_trials import FunctionTrials  # which a plain sum need not wait for

    started = time.perf_counter()
    trials = FunctionTrials(request_at, seed, progress)
    if not trials.has_a_sum_inside():
        raise as_a_sum from None
    label = request_at(1).label
    try:
        trials.learn_what_surrounds_it()
    except UnexplainedError as problem:
        raise UnexplainedError(f"{label} has no rule: {problem}", cause=problem.cause) from None
    rule = _searched(trials, label, int(up_to), seed, started)
    function = trials.function_rule(rule.regimes)
    return replace(rule, domain=function.domain_at(rule.lengths[-1]), regimes=function.sums[0], function=function)


def _searched(trials: Trials, label: str, up_to: int, seed: int, started: float) -> Rule:
    search = RegimeSearch(trials, up_to, seeded(seed))
    problem = search.run()
    if not (regimes := tuple(search.regimes)):
        assert problem
        raise UnexplainedError(f"{label} has no rule: {problem}", cause=problem.cause)
    shortest = trials.samples[regimes[0].first].spec
    spec = trials.specs[regimes[0].first]
    regimes = (trials.extended_down(regimes[0]), *regimes[1:])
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
    return Rule(spec.target, replace(shortest.domain, shape=(last,)), regimes, evidence, spec.environment)


def can_have_a_rule(request: Request) -> bool:
    domain = request.domain
    return domain.op in (Op.SUM, Op.DOT) and not (domain.bias or domain.scale_shapes)


def _results(trials: Trials, regime: Regime) -> list[Result]:
    """Two results of the target at each of a few lengths of a regime, counted from the longest."""
    last = min(regime.last, max(regime.first, _LONGEST_RESULT))
    lengths = [n for n in sorted(trials.samples) if regime.first <= n <= last]
    results = []
    for n in reversed(lengths[:: -math.ceil(len(lengths) / _RESULTS_FOR_A_REGIME)]):
        of_the_first_output = [each for each in trials.specs[n].evidence.recordings if not any(each.output)]
        results += [Result(n, each.seed, each.value) for each in of_the_first_output[:2]]
    return results
