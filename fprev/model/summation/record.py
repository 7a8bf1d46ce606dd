"""A class of outputs: its tree and its arithmetic."""

from dataclasses import dataclass

import numpy as np

from fprev.model.numerics.formats import Ints
from fprev.model.summation.arithmetic import Arithmetic
from fprev.model.summation.tree import Tree


@dataclass(frozen=True)
class OutputClass:
    """How a set of outputs is computed."""

    tree: Tree
    arithmetic: Arithmetic | None  #: None if only their order is known

    @property
    def step_of_node(self) -> Ints:
        """All zero if there is no arithmetic."""
        return self.arithmetic.step_of_node if self.arithmetic else np.zeros(len(self.tree.parents), np.int32)
