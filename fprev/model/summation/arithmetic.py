"""What happens to a value at each leaf and node of a tree, and to the total."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np

from fprev.model.numerics.formats import Bools, Ints
from fprev.model.numerics.rounding import Mode, NativeEnum, Rounding
from fprev.model.problem.graph import Mapped
from fprev.model.problem.maps import MAPS
from fprev.model.system.core import core


class Scaling(NativeEnum):
    NONE = "none"
    MULTIPLY = "multiply"
    DIVIDE = "divide"


class Carry(NativeEnum):
    """Kahan's compensation. The node adds to its heaviest child, and takes over that child's carry:

    ``y = term - carry; sum = running + y; carry = (sum - running) - y``, and a carry that is not finite is 0.
    """

    NONE = "none"
    PASSED = "passed"
    SETTLED = "settled"  #: and then ``sum - carry``


class Multiplier(NativeEnum):
    CONSTANT = "constant"
    A = "scale_a"  #: the scale operand of the first factor, for the block that the node's terms lie in
    B = "scale_b"
    BOTH = "scale_a*scale_b"  #: their product, rounded to float32


MOST_ALIGNMENT = 40


@dataclass(frozen=True)
class Merge:
    """A second stage of a unit, which aligns the sum of the products with the accumulator."""

    sum_bits: int
    accumulator_bits: int
    mode: Mode
    drops_beyond: int | None = None  #: an accumulator more binades below than this counts as zero


@dataclass(frozen=True)
class Unit:
    """A fused adder, as in a Tensor Core. With E the largest exponent among its non-zero terms, it cuts each
    term to a multiple of 2^(E - alignment), and adds them exactly. Its width is the node's number of children."""

    alignment: int
    mode: Mode = Mode.TOWARD_ZERO  #: of the cut
    #: Otherwise a product's exponent is the sum of its factors', and its significand may reach almost 4.
    normalises_products: bool = False
    #: Otherwise a subnormal factor has its format's minimum exponent.
    normalises_subnormals: bool = False
    floor: int | None = None  #: the least E
    #: Even when the rounding is directed, and IEEE 754 would give the largest finite number.
    overflows_to_infinity: bool = True
    product_limit: int | None = None  #: products of 2^limit and more are infinite
    #: Products in each aligned run of this many are first added exactly, and take their block scales' exponent.
    run: int = 1
    #: Even and odd products are summed apart, and the two sums cut in this mode.
    odd_even: Mode | None = None
    #: Otherwise the accumulator is aligned along with the products.
    late: Merge | None = None


@dataclass(frozen=True)
class Scale:
    """One multiplication of a value on its way to the root, such as by a matmul's alpha."""

    #: With none, the product is fused into the parent's addition.
    roundings: tuple[Rounding, ...]
    by: Multiplier = Multiplier.CONSTANT
    constant: float = 1.0
    divides: bool = False  #: by the constant
    #: Leaves only: the factor that is scaled, before all else. Otherwise the step's value is, after all else.
    factor: int | None = None


@dataclass(frozen=True)
class Step:
    """A node takes the exact sum of its children, and a leaf the exact product of its factors; then:"""

    #: Applied in turn. The first is the operation's own, and later ones narrow the value on its way to the
    #: parent. A product with none is fused into its parent's addition.
    roundings: tuple[Rounding, ...] = ()
    #: Leaves only: applied to each factor before use, as in TF32. Either none, or one for each factor.
    factors: tuple[Rounding, ...] = ()
    #: An exact value of zero becomes +0, as when an accumulator starts from zero.
    plus_zero: bool = False
    carry: Carry = Carry.NONE
    #: The sum is this unit's, not the exact one. On a leaf, the product passes through the unit alone, and so
    #: reaches its parent as an accumulator does.
    unit: Unit | None = None
    scales: tuple[Scale, ...] = ()

    def scales_of(self, factor: int | None) -> list[Scale]:
        return [each for each in self.scales if each.factor == factor]

    def then_rounded(self, rounding: Rounding) -> "Step":
        """After all that it does."""
        if not self.scales_of(None):
            return replace(self, roundings=(*self.roundings, rounding))
        *others, last = self.scales
        return replace(self, scales=(*others, replace(last, roundings=(*last.roundings, rounding))))


@dataclass(frozen=True)
class Finish:
    """From the root's value to the result: +0, then an exact scaling, then the roundings."""

    roundings: tuple[Rounding, ...]
    scaling: Scaling = Scaling.NONE
    constant: float = 1.0
    plus_zero: bool = False
    #: The nodes of the graph that come after the sum, each with its roundings.
    maps: tuple[Mapped, ...] = ()

    @property
    def root(self) -> tuple[Rounding, ...]:
        """The roundings of the square root that is taken last, if one is."""
        return next((node.roundings for node in self.maps if node.map is MAPS["root"]), ())


@dataclass(frozen=True, eq=False)
class Arithmetic:
    steps: tuple[Step, ...]
    step_of_node: Ints = field(repr=False)
    finish: Finish

    @staticmethod
    def canonical(steps: Sequence[Step], step_of_node: Ints, finish: Finish) -> "Arithmetic":
        """With each distinct step once, in order of first use, so that equal arithmetic has equal fields."""
        step_of_node = np.ascontiguousarray(step_of_node, np.int32)
        _, first_use = core.tally(step_of_node, len(steps))
        numbers: dict[Step, int] = {}
        renumber = np.arange(len(steps), dtype=np.int32)
        for old in np.argsort(first_use)[: np.count_nonzero(first_use < len(step_of_node))]:
            renumber[old] = numbers.setdefault(steps[old], len(numbers))
        is_canonical = np.array_equal(renumber, np.arange(len(steps)))
        return Arithmetic(tuple(numbers), step_of_node if is_canonical else renumber[step_of_node], finish)

    def counts(self, nodes: Any = slice(None)) -> list[int]:
        """For each step, how many of ``nodes`` have it. That is any NumPy index."""
        counts, _ = core.tally(np.ascontiguousarray(self.step_of_node[nodes], np.int32), len(self.steps))
        return list(map(int, counts))

    def steps_of(self, nodes: Any) -> list[Step]:
        """Each once."""
        return list(compress(self.steps, self.counts(nodes)))

    def step(self, node: int) -> Step:
        return self.steps[int(self.step_of_node[node])]

    def roundings(self) -> list[Rounding]:
        """Of every step and of the finish. Those of factors and of scales are not among them."""
        return [each for step in self.steps for each in step.roundings] + list(self.finish.roundings)

    @property
    def unit_step(self) -> Step | None:
        """The first that has a fused unit."""
        return next((step for step in self.steps if step.unit), None)

    @property
    def scales(self) -> list[Scale]:
        return [each for step in self.steps for each in step.scales]

    def nodes_where(self, test: Callable[[Step], object]) -> Bools:
        """For each node, whether its step passes the test."""
        passes = np.array([bool(test(step)) for step in self.steps])
        return passes[self.step_of_node] if passes.any() else np.zeros(len(self.step_of_node), bool)

    def changed(self, nodes: Any, change: Callable[[Step], Step]) -> "Arithmetic":
        """With ``change`` applied to the steps of ``nodes``, which is any NumPy index."""
        step_of_node = self.step_of_node.copy()
        used = self.counts(nodes)
        changed = [change(step) if count else step for step, count in zip(self.steps, used, strict=True)]
        step_of_node[nodes] += len(self.steps)
        return Arithmetic.canonical([*self.steps, *changed], step_of_node, self.finish)

    def with_step(self, nodes: Any, step: Step) -> "Arithmetic":
        return self.changed(nodes, lambda _: step)

    def finished(self, **changes: Any) -> "Arithmetic":
        return replace(self, finish=replace(self.finish, **changes))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Arithmetic)
            and (self.steps, self.finish) == (other.steps, other.finish)
            and np.array_equal(self.step_of_node, other.step_of_node)
        )
