"""A class of outputs: its tree and its arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fprev.model.numerics.formats import Ints
from fprev.model.summation.arithmetic import Arithmetic, Finish, Step
from fprev.model.summation.folding import fold
from fprev.model.summation.parts import Part, are_all_used
from fprev.model.summation.tree import LONG, Tree


@dataclass(frozen=True)
class OutputClass:
    """How a set of outputs is computed."""

    tree: Tree
    arithmetic: Arithmetic | None  #: None if only their order is known

    @staticmethod
    def unfolded(parts: Sequence[Part], leaves: int, steps: Sequence[Step], finish: Finish | None) -> "OutputClass":
        """With no finish, it has no arithmetic."""
        tree, step_of_node = Tree.unfolded(parts, leaves)
        return OutputClass(tree, Arithmetic.canonical(steps, step_of_node, finish) if finish else None)

    @staticmethod
    def stored(parts: Sequence[Part], leaves: int, steps: Sequence[Step], finish: Finish | None) -> "OutputClass":
        """The same, from parts that were made by folding. A long tree keeps them, since folding it again is slow."""
        found = OutputClass.unfolded(parts, leaves, steps, finish)
        if leaves > LONG and are_all_used(parts) and (not found.arithmetic or found.arithmetic.steps == tuple(steps)):
            vars(found)["parts"] = parts
        return found

    @cached_property
    def parts(self) -> Sequence[Part]:
        return fold(self.tree, self.step_of_node)

    @property
    def step_of_node(self) -> Ints:
        """All zero if there is no arithmetic."""
        return self.arithmetic.step_of_node if self.arithmetic else np.zeros(len(self.tree.parents), np.int32)
