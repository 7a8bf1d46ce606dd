"""From a sum of squares and a mean to a variance, a standard deviation or the outputs of a norm."""

from enum import Enum, auto
from functools import reduce
from typing import NamedTuple

from fprev.model.functions.expressions import Traced, at_least, constant, fma, inlined, sqrt
from fprev.model.functions.routine import Routine
from fprev.model.numerics.formats import Format
from fprev.probe.functions.norms.steps import Averaging, computed, product_plus, stored


class Fusing(Enum):
    """Which product of a variance is fused into the next addition."""

    NONE = auto()
    TOTAL = auto()  #: that of the total and the count's reciprocal
    MEAN = auto()  #: the square of the mean


class Root(NamedTuple):
    is_inverted: bool  #: so that the elements are multiplied by it
    #: If it is not the nearest square root, or 1 divided by that: a library's own root, or its reciprocal root.
    routine: Routine | None = None
    is_routine_inverted: bool = False


class Spread(NamedTuple):
    """The steps that are taken once for a window. A format of None leaves a value as it was computed."""

    divisor: float
    root: Root | None  #: None for a variance
    epsilon: float = 0.0
    is_epsilon_outside: bool = False
    total: Format | None = None
    averaging: Averaging = Averaging()
    variance: Format | None = None
    fusing: Fusing = Fusing.NONE
    clamps: bool = False  #: a variance below zero, which one pass can give
    with_epsilon: Format | None = None
    rooted: Format | None = None
    last: tuple[Format, ...] = ()  #: in turn

    @property
    def name(self) -> str:
        steps = []
        if self.divisor != 1:
            steps.append(f"{'times 1/' if self.averaging.reciprocal else 'divided by '}{self.divisor:g}")
        added = [f"plus {self.epsilon:g}"] if self.epsilon else []
        if self.root:
            root = [self.root.routine.name if self.root.routine else "the root"]
            steps += root + added if self.is_epsilon_outside else added + root
            if self.root.is_inverted != self.root.is_routine_inverted:
                steps.append("its reciprocal")
        return ", ".join(steps) or "a copy"

    def of(self, total: Traced, mean: Traced | None = None) -> Traced:
        """The variance, its root or the reciprocal of that. The mean is given if the squares are not centred yet."""
        total = stored(total, self.total)
        variance = self._variance(total, mean)
        if not self.root:
            return variance
        if self.epsilon and not self.is_epsilon_outside:
            if self.fusing is Fusing.TOTAL and self.averaging.reciprocal and mean is None:
                variance = fma(total, self.averaging.factor(self.divisor), self.epsilon)
            else:
                variance = computed(self.with_epsilon, lambda it: it + self.epsilon, variance)
        if routine := self.root.routine:
            root = stored(inlined(routine, variance.to(routine.input_kinds[0])), self.rooted)
        else:
            root = computed(self.rooted, sqrt, variance)
        if self.is_epsilon_outside:
            root = computed(self.with_epsilon, lambda it: it + self.epsilon, root)
        return reduce(stored, self.last, root if self.root.is_inverted == self.root.is_routine_inverted else 1 / root)

    def _variance(self, total: Traced, mean: Traced | None) -> Traced:
        variance = stored(self.averaging(total, self.divisor), self.variance)
        if mean is None:
            return variance
        mean = mean.to(variance.kind)
        if self.fusing is Fusing.TOTAL and self.averaging.reciprocal:
            variance = fma(total.to(mean.kind), self.averaging.factor(self.divisor), -(mean * mean))
        elif self.fusing is Fusing.MEAN:
            variance = fma(-mean, mean, variance)
        else:
            variance = variance - stored(mean * mean, self.variance)
        variance = stored(variance, self.variance)
        return at_least(variance, 0.0) if self.clamps else variance


class Grouping(Enum):
    """With the mean m, the reciprocal root r, the weight w and the bias b."""

    IN_TURN = "((x - m) r) w + b"
    FACTORS_FIRST = "(x - m) (r w) + b"
    WEIGHT_FIRST = "((x - m) w) r + b"
    SHIFTED = "(x r - m r) w + b"
    ONE_LINE = "x (r w) + (b - m (r w))"


class OutputForm(NamedTuple):
    grouping: Grouping = Grouping.IN_TURN
    fuses_last: bool = False
    fuses_shift: bool = False  #: in the subtraction of the last two groupings


class Applying(NamedTuple):
    """The steps that are taken for each element of a norm."""

    steps: Format
    weight_offset: float = 0.0
    form: OutputForm = OutputForm()
    mean: Format | None = None
    #: Of the steps with the weight and the bias, and of what they take, if it is narrower than that of the others.
    affine: Format | None = None
    adds_zero: bool = False  #: in place of a bias

    def name(self, is_inverted: bool, has_mean: bool, has_weight: bool, has_bias: bool) -> str:
        words = "multiplied by the reciprocal root" if is_inverted else "divided by the root"
        words = f"less the mean, {words}" if has_mean else words
        words += ", times the weight" if has_weight else ""
        words += ", plus the bias" if has_bias else ""
        return words if self.form.grouping is Grouping.IN_TURN else f"{words}, as {self.form.grouping.value}"

    def of(
        self,
        is_inverted: bool,
        x: Traced,
        root: Traced,
        mean: Traced | None,
        weight: Traced | None,
        bias: Traced | None,
    ) -> Traced:
        def step(value: Traced) -> Traced:
            return stored(value, self.steps)

        def narrow(value: Traced) -> Traced:
            return step(stored(value, self.affine))

        def scaled(value: Traced) -> Traced:
            return step(value * root if is_inverted else value / root)

        def finished(value: Traced, factor: Traced | None, addend: Traced | None) -> Traced:
            if factor is None or addend is None:
                value = value if factor is None else value * factor
                return value if addend is None else value + addend
            return fma(value, factor, addend) if self.form.fuses_last else narrow(value * factor) + addend

        x, root = step(x), step(root)
        if weight is not None:
            weight = weight.to(x.kind)
            weight = narrow(weight + self.weight_offset) if self.weight_offset else weight
        if bias is not None:
            bias = bias.to(x.kind)
        elif self.adds_zero:
            bias = constant(0, x.kind)
        centre = constant(0, x.kind) if mean is None else step(stored(mean, self.mean))
        distance = x if mean is None else step(x - centre)
        factor = scaled(constant(1, x.kind) if weight is None else weight)
        match self.form.grouping:
            case Grouping.IN_TURN:
                return finished(narrow(scaled(distance)), weight, bias)
            case Grouping.FACTORS_FIRST:
                return finished(distance, factor, bias)
            case Grouping.WEIGHT_FIRST:
                weighted = distance if weight is None else step(distance * weight)
                return finished(weighted, root, bias) if is_inverted else finished(scaled(weighted), None, bias)
            case Grouping.SHIFTED:
                return finished(step(product_plus(x, root, -scaled(centre), self.form.fuses_shift)), weight, bias)
            case Grouping.ONE_LINE:
                shift = -centre * factor if bias is None else product_plus(-centre, factor, bias, self.form.fuses_shift)
                return finished(x, factor, step(shift))
