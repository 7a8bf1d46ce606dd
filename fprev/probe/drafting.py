"""Drafting the spec of a plain sum or product.

Views take off what masks cannot work with, one thing after another. The classes of what is left are found and
checked, and then each thing is brought back, and checked again:

    scale operands, held at 1 ─▶ a bias with its own constant, held at 0 ─▶ a negative sign ─▶ the classes
"""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from fprev.inputs.families import order_sensitive
from fprev.model.causes import Cause
from fprev.model.numerics.formats import Bools, same_bits
from fprev.model.replay.weights import Weights
from fprev.probe.all_classes import find_classes
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.views import Negated
from fprev.probe.checks.strays import require_own_terms
from fprev.probe.draft import Draft
from fprev.probe.order.dropped import with_all_dropped_terms
from fprev.probe.order.search import Method
from fprev.probe.scales.bias import rough_weights, without_bias
from fprev.probe.scales.completing import with_bias, with_scales, with_sign
from fprev.probe.scales.negative import counts_negatively
from fprev.probe.scales.unit_scales import with_unit_scales
from fprev.probe.symptoms import Refusal, Symptom, Why

log = logging.getLogger(__name__)

_MOST_RESTARTS = 3  # each leaves out more outputs, whose race is rarer
#: Inputs on which races are sought. The least number gives a rare race time to show beside a frequent one.
_LEAST_INPUTS, _MOST_INPUTS = 24, 128
_CALLS_FOR_AN_INPUT = 3  # two results of a race often agree by chance
#: Each output must race on this many inputs. A fault that strikes once here and once there could strike anywhere.
_LEAST_SIGHTINGS = 6


@dataclass(frozen=True)
class Drafter:
    method: Method
    random: np.random.Generator

    def draft(self, real: Caller) -> Draft:
        """The checked draft of a target. If some outputs race, as under atomics, it starts again without them."""
        for _ in range(_MOST_RESTARTS):
            view = with_unit_scales(real)
            try:
                found = self._with_any_bias(view, may_except=not real.domain.scale_shapes)
                outcome: Draft | Why = with_scales(view, found, self.random)
            except Refusal as refusal:
                outcome = refusal.why
            if not _may_race(outcome) or (racing := self._racing_outputs(view)) is None:
                break
            log.info("%d of the %d outputs race; starting again without them", racing.sum(), racing.size)
            real.leave_out(racing)
            outcome = Symptom.UNSTEADY.given()
        if isinstance(outcome, Why):
            raise Refusal.of(with_all_dropped_terms(view, outcome))
        return outcome

    def _with_any_bias(self, caller: Caller, may_except: bool) -> Draft:
        """The draft with a bias as one more leaf; or apart, if it has its own constant, even one like the terms'."""
        weights = rough_weights(caller)
        if weights and (weights.terms != weights.bias or weights.terms < 0):
            return self._with_bias_apart(caller, weights)
        if not weights or weights.terms == 1:
            return self._with_any_sign(caller, may_except)
        try:
            together = self._plain(caller, may_except)
        except Refusal:
            return self._with_bias_apart(caller, weights)
        if together.excepted or not together.has_arithmetic:
            with suppress(Refusal):
                return self._with_bias_apart(caller, weights)
        return together

    def _with_bias_apart(self, caller: Caller, weights: Weights) -> Draft:
        terms = without_bias(caller, weights)
        found = self._plain(terms, may_except=False) if weights.terms > 0 else self._negated(terms)
        return with_bias(caller, found, weights, self.random)

    def _with_any_sign(self, caller: Caller, may_except: bool) -> Draft:
        try:
            return self._plain(caller, may_except)
        except Refusal as refusal:
            if refusal.cause is Cause.NONDETERMINISTIC or caller.domain.bias or not counts_negatively(caller):
                raise
        return with_sign(caller, self._negated(caller), self.random)

    def _negated(self, caller: Caller) -> Draft:
        """The draft of the negated target. That turns its zeros too, so their signs are left for later."""
        found = self._plain(Negated(caller), may_except=False, ignored=[Cause.SIGNED_ZEROS])
        return replace(found, classes=[replace(each, oddities=()) for each in found.classes], excepted=())

    def _plain(self, caller: Caller, may_except: bool, ignored: Sequence[Cause] = ()) -> Draft:
        """Finds the classes, and then checks them all together."""
        classes, scale = find_classes(caller, self.method, self.random)
        checks = sum((each.checks for each in classes), Counter[str]())
        not_observable = {name for each in classes for name in each.not_observable}
        found = Draft(caller, classes, checks, not_observable).checked(self.random, may_except, ignored)
        if order_only := [each.members for each in found.classes if each.found and not each.arithmetic]:
            with caller.phase("checks"):
                found.checks += require_own_terms(caller, np.any(order_only, axis=0), scale, self.random)
        return found

    def _racing_outputs(self, caller: Caller) -> Bools | None:
        """The outputs that race. None if none do, or all do, or they are not the same ones each time."""
        if caller.domain.grid == (1, 1):
            return None
        sightings = np.zeros(caller.domain.grid, np.uint8)
        for turn in range(_MOST_INPUTS):
            arrays = caller.dot_arrays(*order_sensitive(caller.domain, self.random, 1 + turn % 2))
            first, *later = (caller.run(arrays, "an input that it had before") for _ in range(_CALLS_FOR_AN_INPUT))
            sightings += caller.steady & ~np.all([same_bits(first, each) for each in later], axis=0)
            racing = sightings > 0
            if np.array_equal(racing, caller.steady):
                break
            if turn >= _LEAST_INPUTS and racing.any() and sightings[racing].min() >= _LEAST_SIGHTINGS:
                return racing
        return None


def _may_race(outcome: Draft | Why) -> bool:
    if isinstance(outcome, Why):
        return outcome.cause is Cause.NONDETERMINISTIC or outcome.symptom is Symptom.PROBE_NOT_REPEATED
    return any(each.why and each.why.symptom is Symptom.TWINS_DIFFER for each in outcome.classes)
