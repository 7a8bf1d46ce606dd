"""From a target to all that can be claimed of it: its classes, checked as a whole, and what must be left out."""

import logging
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fprev.model.causes import Cause
from fprev.model.replay.claim import Claim
from fprev.model.replay.weights import Weights
from fprev.probe.all_classes import find_classes
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.races import leave_out_races
from fprev.probe.checks.checker import Checker
from fprev.probe.checks.verdict import why_not_claimed
from fprev.probe.explanation import Explanation
from fprev.probe.order.dropped import with_all_dropped_terms
from fprev.probe.order.search import Method
from fprev.probe.scales.bias import rough_weights, without_bias
from fprev.probe.scales.completing import with_bias, with_scales, with_sign
from fprev.probe.scales.negative import counts_negatively, with_negated_result
from fprev.probe.symptoms import Refusal, Symptom, Why
from fprev.probe.wiring.blame import require_wired
from fprev.probe.wiring.views import View

log = logging.getLogger(__name__)

_MOST_RESTARTS = 3


def explain(real: Caller, method: Method, random: np.random.Generator) -> Explanation:
    """If some outputs race, it starts again without them."""
    view = View(real)
    for _ in range(_MOST_RESTARTS):
        try:
            outcome: Explanation | Why = _explain_steady(view, method, random)
        except Refusal as refusal:
            outcome = refusal.why
        view.reset()
        if not (_may_race(outcome) and leave_out_races(view.caller, random)):
            break
        real.steady, outcome = view.caller.steady, Symptom.UNSTEADY.given()
    if isinstance(outcome, Why):
        outcome = with_all_dropped_terms(view.caller, outcome)
        raise Refusal(outcome.symptom, **outcome.facts)
    return outcome


def _may_race(outcome: Explanation | Why) -> bool:
    if isinstance(outcome, Why):
        return outcome.cause is Cause.NONDETERMINISTIC or outcome.symptom is Symptom.PROBE_NOT_REPEATED
    return any(each.why and each.why.symptom is Symptom.TWINS_DIFFER for each in outcome.findings)


def _explain_steady(view: View, method: Method, random: np.random.Generator) -> Explanation:
    """With any scale operands at 1; and then with real ones."""
    has_scales = bool(view.real.domain.scale_shapes)
    found = _explain_with_any_bias(view.caller, method, random, may_except=not has_scales)
    found = found.changed(view.lift, Symptom.TOO_FEW_BLOCKS.given())
    with view.real.phase("checks"):
        return with_scales(view, found, random) if found.has_arithmetic and has_scales else found


def _explain_with_any_bias(
    caller: Caller, method: Method, random: np.random.Generator, may_except: bool
) -> Explanation:
    """A bias is one more leaf, unless it has a constant of its own. That may happen to equal the terms'."""

    def apart(weights: Weights) -> Explanation:
        terms = without_bias(caller, weights)
        if weights.terms > 0:
            found = _explain_classes(terms, method, random, may_except=False)
        else:
            found = _explain_negated(terms, method, random)
        with caller.phase("checks"):
            return with_bias(caller, found, weights, random)

    weights = rough_weights(caller)
    if weights and (weights.terms != weights.bias or weights.terms < 0):
        return apart(weights)
    if not weights or weights.terms == 1:
        return _explain_with_any_sign(caller, method, random, may_except)
    try:
        together = _explain_classes(caller, method, random, may_except)
    except Refusal:
        return apart(weights)
    with suppress(Refusal):
        return together if together.has_arithmetic and not together.excepted else apart(weights)
    return together


def _explain_with_any_sign(
    caller: Caller, method: Method, random: np.random.Generator, may_except: bool
) -> Explanation:
    try:
        return _explain_classes(caller, method, random, may_except)
    except Refusal as refusal:
        if refusal.cause is Cause.NONDETERMINISTIC or caller.domain.bias or not counts_negatively(caller):
            raise
    found = _explain_negated(caller, method, random)
    caller.forget_operands()
    with caller.phase("checks"):
        return with_sign(caller, found, random) if found.has_arithmetic else found


def _explain_negated(caller: Caller, method: Method, random: np.random.Generator) -> Explanation:
    """Negating also turns the zeros that cancellation gives, so their signs are left for later."""
    found = _explain_classes(
        with_negated_result(caller), method, random, may_except=False, ignored=(Cause.SIGNED_ZEROS,)
    )
    return replace(found, findings=[replace(each, oddities=()) for each in found.findings], excepted=())


def _explain_classes(
    caller: Caller, method: Method, random: np.random.Generator, may_except: bool, ignored: tuple[Cause, ...] = ()
) -> Explanation:
    """The classes, and then the checks of them all together."""
    findings, scale = find_classes(caller, method, random)
    hidden = {name for each in findings for name in each.not_observable}
    found = Explanation(findings, sum((each.checks for each in findings), Counter[str]()), hidden, ignored)
    with caller.phase("checks"):
        if found.has_arithmetic:
            found = _checked(caller, found, random, may_except)
        if bare := [each.members for each in found.findings if each.found and not each.arithmetic]:
            found.checks += require_wired(caller, np.any(bare, axis=0), scale, random)
    return found


def _checked(caller: Caller, found: Explanation, random: np.random.Generator, may_except: bool) -> Explanation:
    claim = Claim(caller.domain, *found.merged(), found.excepted)
    checker = Checker(caller, claim, random, found.checks)
    # The rules for exceptions know nothing of what a scaling may make of a value.
    if may_except and not any(each.scales for each in claim.arithmetics):
        checker.needs = {frozenset([why.cause]) for why in found.oddities}
    elif oddities := [why for why in found.oddities if why.cause not in found.excepted]:
        return found.without_arithmetic(oddities[0])
    why = why_not_claimed(checker, found.has_twins)
    return found.without_arithmetic(why) if why else replace(found, excepted=claim.excepted)
