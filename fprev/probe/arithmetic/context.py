"""What the stages of one fit share."""

from dataclasses import dataclass

import numpy as np

from fprev.inputs.sparse import Case
from fprev.model.numerics.formats import Floats, differ
from fprev.model.problem.domain import Domain
from fprev.model.replay.program import Program
from fprev.model.summation.arithmetic import Arithmetic
from fprev.model.summation.tree import Tree
from fprev.probe.calling.slots import Slots
from fprev.probe.order.masks import Masks


@dataclass(frozen=True)
class FitContext:
    """One class of outputs whose tree is known, with the means to probe it."""

    slots: Slots
    masks: Masks
    tree: Tree
    random: np.random.Generator

    @property
    def domain(self) -> Domain:
        return self.masks.domain

    def ask(self, case: Case) -> Floats:
        """The target's result on each input."""
        return np.array(self.slots.sparse(case.inputs()))

    def misses(self, candidate: Arithmetic, case: Case, results: Floats) -> int:
        """The number of these results that the candidate does not give. A candidate that cannot run gives none."""
        program = Program(self.domain, self.tree, candidate, case.leaves)
        if not program.can_run():
            return len(results)
        return int(np.count_nonzero(differ(program.sparse_dots(*case), results)))
