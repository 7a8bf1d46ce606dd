"""The way from a target to its draft. A wiring that is not given is found first, and then decides the way.

einsum's subscripts, given or found ──────────────▶ drafting
other windows of a sum or a product ─▶ windows ──▶ drafting, for a few at a time
maps of terms, such as squares ──────▶ windows ──▶ positive.mapped
a sum inside another function ───────────────────▶ functions, with the tree from positive.inner_order
no sum at all ───────────────────────────────────▶ functions.elementwise

A sum that replays has then passed the list in `checks/final.py`, and a formula that in `functions/formula_checks.py`.
"""

import logging
from dataclasses import dataclass, replace

from fprev.model.causes import Cause
from fprev.model.problem.reductions import Op
from fprev.model.problem.strands import Wired
from fprev.model.summation.inner import Stage
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.views import Rewired
from fprev.probe.draft import Draft
from fprev.probe.drafting import Drafter
from fprev.probe.symptoms import Refusal

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Route(Drafter):
    stage: Stage | None
    #: The output that has the first claim on the calls, should there be too few for all.
    at: tuple[int, ...] | None

    def follow(self, caller: Caller) -> Draft:
        domain = caller.domain
        if not domain.wiring.is_known:
            return self._from_inputs(caller)
        try:
            return self.draft(caller)
        except Refusal as refusal:
            if refusal.cause is not Cause.NOT_A_SUM or domain.op not in (Op.SUM, Op.DOT) or domain.bias:
                raise
            log.info("it is no plain %s: %s", domain.op, refusal)
            as_inputs = replace(domain, op=Wired((1,) * domain.factors), shape=domain.shape * domain.factors)
            return self._from_inputs(Rewired(caller, as_inputs), refusal)

    def _from_inputs(self, caller: Caller, as_a_sum: Refusal | None = None) -> Draft:
        from fprev.probe.unwired import UnwiredRoute  # which a plain sum need not wait for

        return UnwiredRoute(self.method, self.random, self.stage, self.at).follow(caller, as_a_sum)
