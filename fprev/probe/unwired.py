"""The ways to the draft of a target whose wiring is not given. `routes.py` has the map."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from fprev.model import limits
from fprev.model.errors import FprevError, TargetError
from fprev.model.problem.domain import Domain
from fprev.model.problem.einsum_wiring import EinsumWiring
from fprev.model.summation.inner import Stage
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.views import Rewired
from fprev.probe.discovery.asking import Asker
from fprev.probe.discovery.finding import discover
from fprev.probe.discovery.form import Form, form_of
from fprev.probe.draft import Draft
from fprev.probe.drafting import Drafter
from fprev.probe.positive.mapped import draft_mapped
from fprev.probe.positive.recognising import Recognised, recognised
from fprev.probe.symptoms import Refusal, Symptom
from fprev.probe.windows import draft_windows

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class UnwiredRoute(Drafter):
    stage: Stage | None
    #: The output that has the first claim on the calls, should there be too few for all.
    at: tuple[int, ...] | None

    def follow(self, caller: Caller, as_a_sum: Refusal | None = None) -> Draft:
        """If it has been refused ``as_a_sum``, that stands unless it is something else."""
        ask = Asker(caller, self.random)
        wanted = 0
        if self.at is not None:
            caller.domain.cell(self.at)  # which refuses a bad one before any work
            wanted = int(np.ravel_multi_index(self.at, ask.result_shape)) if self.at else 0
        try:
            form = form_of(ask)
        except Refusal as refusal:
            if not as_a_sum and (draft := self._running_norm(caller) or self._elementwise(caller)):
                return draft
            if not (inner := self._inner_function(ask)):
                with suppress(TargetError):  # a random function fails every test above, and not for the cause given
                    caller.require_steady([ask.positive(number) for number in range(len(ask.shapes))], 2)
                raise as_a_sum or refusal from None
            from fprev.probe.functions.completing import draft_function  # which a plain sum need not wait for

            return draft_function(Rewired(caller, inner.domain), inner, wanted, self.random)
        if as_a_sum and not form.term:
            raise as_a_sum
        if self.stage:
            raise FprevError("only attention has stages")
        try:
            draft = self._of_form(ask, form, wanted)
        except Refusal:
            if not as_a_sum and (draft := self._elementwise(caller)):
                return draft
            raise
        # A function such as x * y is also a sum of one term, and stays one if that explains all of it.
        if not draft.is_exact and draft.caller.domain.length == 1:
            with suppress(Refusal):
                return self._elementwise(caller) or draft
        return draft

    def _running_norm(self, caller: Caller) -> Draft | None:
        from fprev.probe.functions.completing import draft_running_norm

        if self.stage or not caller.request.seeks_formulas:
            return None
        return draft_running_norm(caller, self.random.spawn(1)[0])

    def _elementwise(self, caller: Caller) -> Draft | None:
        from fprev.probe.functions.elementwise.fitting import draft_elementwise
        from fprev.probe.functions.elementwise.independence import is_elementwise
        from fprev.probe.functions.library import built_on_its_exp2
        from fprev.probe.functions.subject import Subject

        # With a generator of its own, it changes no input that another route makes.
        subject = Subject(caller, self.random.spawn(1)[0])
        with caller.phase("wiring"):
            if self.stage or not caller.request.seeks_formulas or not is_elementwise(subject):
                return None
        try:
            return draft_elementwise(subject)
        except Refusal as refusal:
            if refusal.why.symptom is not Symptom.TABLE_TOO_LARGE or not (routines := built_on_its_exp2(subject)):
                raise
        return draft_elementwise(subject, more=routines)

    def _inner_function(self, ask: Asker) -> Recognised | None:
        from fprev.probe.functions.attention.recognising import recognised_attention
        from fprev.probe.functions.softmax.spotting import spotted

        if not self.stage and ask.caller.request.seeks_formulas and (found := spotted(ask)):
            return found
        if inner := recognised_attention(ask, self.stage or Stage.WEIGHTS) or recognised(ask, self.stage):
            _require_few_terms(inner.domain)
        return inner

    def _of_form(self, ask: Asker, form: Form, wanted: int) -> Draft:
        found = discover(ask, form, wanted)
        log.info("found its wiring in %d calls", ask.caller.calls["wiring"])
        caller = Rewired(ask.caller, found.domain)
        if isinstance(found.domain.wiring, EinsumWiring):
            return self.draft(caller)
        if not form.term:
            return draft_windows(caller, found, self.draft, self.random)
        _require_few_terms(found.domain)
        from fprev.probe.functions.lending import Lender

        guesses = Lender(caller, Drafter(self.method, self.random.spawn(1)[0]))
        draft_view = partial(draft_mapped, root=form.root, guesses=guesses, random=self.random)
        return draft_windows(caller, found, draft_view, self.random)


def _require_few_terms(domain: Domain) -> None:
    if domain.length > limits.MOST_POSITIVE_TERMS:
        raise FprevError(
            f"its terms cannot cancel, so each takes calls of its own, and {domain.length:,} are past the limit "
            f"of {limits.MOST_POSITIVE_TERMS:,}"
        )
