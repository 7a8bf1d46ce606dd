"""The choices in which softmax kernels differ."""

from collections.abc import Callable, Hashable
from enum import Enum, auto
from typing import NamedTuple

from fprev.model.numerics.formats import Array, Format
from fprev.model.summation.inner import Normalising
from fprev.model.summation.tree import Tree

#: A routine; or while candidates are tried, the library's live function.
Elementwise = Callable[[Array], Array]


class Ending(Enum):
    """How the outputs are made of the scores x, the shift m, the exponentials e, and their sum s."""

    QUOTIENT = auto()  #: e / s
    PRODUCT = auto()  #: e * (1 / s)
    DIFFERENCE = auto()  #: (x - m) - log s
    LESS_LOGSUMEXP = auto()  #: x - (log s + m)
    LOG_OF_QUOTIENT = auto()  #: log(e / s)
    LOGSUMEXP = auto()  #: log s + m
    LOG1P = auto()  #: (log1p(s / k) + log k) + m, where s leaves out the k greatest scores


#: The endings that take no logarithm.
NORMALISING = {Ending.QUOTIENT: Normalising.DIVISION, Ending.PRODUCT: Normalising.RECIPROCAL}


class Shift(Enum):
    GREATEST = "the maximum"
    FINITE = "the maximum if it is finite, and else 0"
    NONE = "no shift"


class ScoreScale(NamedTuple):
    factor: float
    divides: bool
    format: Format  #: of the scaled scores
    is_fused: bool = False  #: the product goes unrounded into the subtraction of the shift


class Mask(NamedTuple):
    """What becomes of a hidden score."""

    fill: float
    is_added: bool  #: or else it takes the score's place
    format: Format


class SoftmaxForm(NamedTuple):
    """The ending, and the format that each value is rounded to."""

    ending: Ending
    shifted: Format
    term: Format
    total: Format
    of_total: Format  #: its reciprocal or its logarithm
    kept: Format  #: what the last step takes for each element, or else the logsumexp
    loss: Format


class SoftmaxOrder(NamedTuple):
    tree: Tree
    adder: Format


class ScalarTail(NamedTuple):
    """The elements of a window from ``start`` on have another exponential."""

    start: int
    exp: Elementwise


class Closing(NamedTuple):
    """From a total of log-probabilities to a cross-entropy."""

    format: Format  #: of the total
    divisor: float = 1.0
    divides: bool = True  #: or else it multiplies by the reciprocal
    negates: bool = True  #: or else it subtracts from +0


class SoftmaxRecipe(NamedTuple):
    form: SoftmaxForm
    scale: ScoreScale | None
    order: SoftmaxOrder
    exp: Elementwise
    log: Elementwise
    log1p: Elementwise
    closing: Closing | None
    mask: Mask | None
    tail: ScalarTail | None = None
    shift: Shift = Shift.GREATEST
    flushes: bool = False  #: subnormal numbers
    allows_empty: bool = False  #: a window whose scores are all -inf has weights of zero, and not NaN

    @property
    def outline(self) -> Hashable:
        """Recipes with one outline have the same steps, so one formula can hold them all."""
        return self.scale, self.form.ending in NORMALISING or self.form.ending
