"""Guesses at the order of a sum of squares: those that kernels use, and those of the library's own dot and sum."""

import logging
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.problem.reductions import Op
from fprev.model.summation.pruning import pruned
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree
from fprev.probe.calling.caller import Caller
from fprev.probe.drafting import Drafter
from fprev.probe.functions.orders import candidate_trees, usual_trees
from fprev.probe.symptoms import Refusal
from fprev.targets.options import Options
from fprev.targets.request import resolve

log = logging.getLogger(__name__)


class Lender:
    def __init__(self, caller: Caller, drafter: Drafter) -> None:
        self._caller = caller
        self._drafter = drafter

    def __call__(self, leaves: int) -> Iterator[Tree]:
        """Yields trees for the first so many terms of the target's sum."""
        yield from usual_trees(leaves)
        for own in self._plain_orders:
            yield pruned(OutputClass(own, None), np.arange(leaves)).tree
        yield from candidate_trees(leaves)[len(usual_trees(leaves)) :]

    @cached_property
    def _plain_orders(self) -> list[Tree]:
        return [tree for op in (Op.DOT, Op.SUM) if (tree := self._order_of(op))]

    def _order_of(self, op: Op) -> Tree | None:
        own = self._caller.request.for_built_in(op)
        if op not in own.backend.operations:
            return None
        options = Options(
            self._caller.domain.length,
            dtype=own.domain.dtypes[0],
            device=own.domain.device,
            settings=own.domain.settings,
        )
        try:
            with self._caller.beside(resolve(own.text, options, own.worker)) as plain:
                found = self._drafter.draft(plain).classes[0].found
        except (FprevError, Refusal) as error:
            log.info("%s lends no order: %s", own.label, error)
            return None
        return found.tree if found else None
