"""What the final checks ask of a wiring: inputs of each kind, in a form that its outputs can be given."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from fprev.inputs.families import Family
from fprev.model.numerics.formats import Array
from fprev.probe.checks.checker import Checked, Checker, Mismatch

Families = Mapping[str, tuple[Family, int]]
#: The names of two checks, in a spec's evidence.
DENSE, BESIDE = "distinct full significands", "outputs beside special values"


class WiringInputs(ABC):
    """Inputs are drawn as they are asked for, so each may depend on what the checker has seen so far."""

    def __init__(self, checker: Checker) -> None:
        self.checker = checker
        self.claim = checker.claim
        self.domain = checker.domain
        self.random = checker.random

    @abstractmethod
    def dots(self, check: str, xs: Array, ys: Array) -> Checked:
        """Inputs that give each dot product, a row of x and of y, to as many outputs as can take it."""

    @abstractmethod
    def drawn(self, families: Families, may_pool: bool) -> Checked:
        """Dot products of these families. Unless it ``may_pool``, a call holds only one."""

    @abstractmethod
    def steered(self) -> Checked:
        """Inputs that test each node of each class."""

    @abstractmethod
    def distinct_elements(self) -> Checked:
        """Inputs in which any two elements differ, so that one that is misplaced shows."""

    @abstractmethod
    def full_significands(self) -> Checked:
        """Distinct elements that have low bits to misplace, and whose sums round."""

    @abstractmethod
    def beside_special_values(self) -> Checked:
        """Full significands with a few special values, which may send a library down another path for all outputs."""

    @abstractmethod
    def half_nan(self) -> Checked:
        """NaN in half of an operand. An element that strays with a weight of zero shows only so."""

    def range_ends(self) -> Checked:
        """What this wiring needs near overflow and underflow, beyond the dot products of special values."""
        return ()

    @abstractmethod
    def scaled(self) -> Checked:
        """Scales and biases of many sizes, both signs and each special kind."""

    @abstractmethod
    def blame(self, mismatch: Mismatch) -> None:
        """Refuses the target if this mismatch shows that an output is not made of its own terms."""
