"""The final checks' inputs for windows that overlap or lack terms. Dot products go to one colour after another."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import cycle, product

import numpy as np

from fprev.inputs.positive import range_ends
from fprev.inputs.scaled import scaled_inputs
from fprev.model.numerics.formats import Array, widen
from fprev.model.numerics.rounding import storable
from fprev.model.problem.domain import Domain
from fprev.model.summation.evidence import sample_operands
from fprev.probe.calling.colours import Colour, Colouring
from fprev.probe.checks.by_colour import ColourChecks
from fprev.probe.checks.checker import Checked, Checker, CheckInput, Mismatch
from fprev.probe.checks.wiring_inputs import BESIDE, DENSE, Families, WiringInputs
from fprev.probe.symptoms import Refusal, Symptom

_DENSE_INPUTS = 4  # few, since one shows a misplaced element, and each is a whole replay
#: No steered input gives a difference its second element, so maps of terms get more of the dense ones.
_DENSE_INPUTS_FOR_MAPS = 32
_MOST_COLOURS = 16  # more would take longer to set up than to check
_ISOLATED_OUTPUTS = 8  # a sample, since each takes calls of its own


def dense_inputs(domain: Domain, random: np.random.Generator, count: int = _DENSE_INPUTS) -> list[list[Array]]:
    """Inputs that respect no window: every element has its own full significand."""
    return [sample_operands(domain, int(random.integers(2**30))) for _ in range(count)]


class WindowInputs(WiringInputs):
    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self._colouring = Colouring(checker.domain)
        self._wiring = self._colouring.wiring

    @cached_property
    def _colours(self) -> Iterator[Colour]:
        rows = self._colouring.rows_of_each(self.claim.covered)
        chosen = self.random.permutation(len(rows))[:_MOST_COLOURS]
        return cycle([self._colouring.colour(rows[each]) for each in chosen])

    def dots(self, check: str, xs: Array, ys: Array) -> Checked:
        return (CheckInput(check, next(self._colours).arrays(x, y)) for x, y in zip(xs, ys, strict=True))

    def drawn(self, families: Families, may_pool: bool) -> Checked:
        for name, (family, count) in families.items():
            for kind in range(count):
                yield CheckInput(name, next(self._colours).arrays(*family(self.domain.plain, self.random, kind)))

    def steered(self) -> Checked:
        checks = ColourChecks(self.checker.caller, self._colouring, self.random, self.checker.passed)
        for number, program in self.claim.programs.items():
            yield from checks.mismatches(program, self.claim.outputs.among([number]))

    def distinct_elements(self) -> Checked:
        return (CheckInput(DENSE, arrays) for arrays in dense_inputs(self.domain, self.random))

    def blame(self, mismatch: Mismatch) -> None:
        # Plain windows have passed such inputs in their view. For a map of terms, the arithmetic may be at fault.
        if mismatch.check == DENSE and not self.domain.graph.term:
            raise Refusal(Symptom.WINDOWS_INTERFERE, output=mismatch.output)

    def full_significands(self) -> Checked:
        """The distinct elements already have them."""
        for _ in range(_DENSE_INPUTS_FOR_MAPS if self.domain.graph.term else 0):
            yield CheckInput("differences", dense_inputs(self.domain, self.random, 1)[0])

    @cached_property
    def _dense(self) -> list[Array]:
        return dense_inputs(self.domain, self.random, 1)[0]

    def _dense_with(self, operand: int, elements: Sequence[int] | Array | slice, value: float) -> list[Array]:
        arrays = [each.copy() for each in self._dense]
        arrays[operand].reshape(-1)[elements] = storable(np.array(value), self.domain.dtypes[operand])
        return arrays

    def _around(self, kept: Sequence[Array], values: Sequence[Array], outside: float) -> list[Array]:
        """Operands that have these values in the ``kept`` flat elements of each, and ``outside`` in all others."""
        return [
            storable(np.where(np.isin(np.arange(own.size), inside).reshape(own.shape), widen(own), outside), format)
            for own, inside, format in zip(values, kept, self.domain.dtypes, strict=True)
        ]

    def beside_special_values(self) -> Checked:
        for operand, values in enumerate(self._dense):
            yield CheckInput(BESIDE, self._dense_with(operand, self.random.integers(values.size, size=2), np.nan))
            # The first and the last element lie at borders.
            yield CheckInput(BESIDE, self._dense_with(operand, [0], np.inf))
            yield CheckInput(BESIDE, self._dense_with(operand, [-1], -np.inf))
        if math.prod(self.domain.grid) == 1:
            return
        # A mask of zeros and ones hides an element from every input but these.
        outputs = np.flatnonzero(self.claim.covered)
        zeros = [np.full(own.shape, 1.0 if it == self._wiring.roles.y else -0.0) for it, own in enumerate(self._dense)]
        for output in self.random.choice(outputs, min(_ISOLATED_OUTPUTS, len(outputs)), replace=False).tolist():
            window = self.domain.terms(*divmod(output, self.domain.grid[1]))
            yield CheckInput("NaN outside an output's terms", self._around(window, self._dense, np.nan))
            if self.checker.has_exceptions:  # what lets a NaN in lets these in too
                yield CheckInput("infinities outside an output's terms", self._around(window, self._dense, np.inf))
                yield CheckInput("ones outside an output's zeros", self._around(window, zeros, 1.0))

    def half_nan(self) -> Checked:
        for operand, values in enumerate(self._dense):
            if half := values.size // 2:
                for elements in (slice(half), slice(half, None)):
                    yield CheckInput("NaN in half of an input", self._dense_with(operand, elements, np.nan))
        used = [np.zeros(0, np.intp)] * len(self._dense)
        for number, table in zip(self._wiring.roles, ("x_table", "y_table", "bias_table"), strict=True):
            if number is not None:
                used[number] = getattr(self._wiring, table)
        arrays = self._around(used, self._dense, np.nan)
        if any(np.isnan(each).any() for each in arrays):
            yield CheckInput("NaN in elements that no output adds", arrays)

    def range_ends(self) -> Checked:
        if self.domain.graph.term:
            return (CheckInput("the ends of the range", arrays) for arrays in range_ends(self.domain, self.random))
        return (CheckInput("sums that underflow", arrays) for arrays in self._underflowing_sums())

    def _underflowing_sums(self) -> Iterator[list[Array]]:
        """Sums that round to -0, which keep their sign only if the zeros of a border joined them earlier."""
        formats = self.domain.dtypes
        x, y, _ = self._wiring.roles
        least = {each.format.least_exponent for arithmetic in self.claim.arithmetics for each in arithmetic.roundings()}
        for bottom, terms in product(sorted(least), {1, self.domain.length}):
            exponent = bottom - 1 - terms.bit_length()
            if y is None:
                choices = [{x: -(2.0 ** max(exponent, formats[x].least_exponent))}]
            else:
                half = exponent // 2
                choices = [{x: -sign * 2.0**half, y: sign * 2.0 ** (exponent - half)} for sign in (1, -1)]
            for values in choices:
                yield [storable(np.array(values.get(operand, -0.0)), each) for operand, each in enumerate(formats)]

    def scaled(self) -> Checked:
        trees = [each.tree for each in self.claim.programs.values()]
        for picked in scaled_inputs(self.domain.plain, trees, self.claim.weights, self.random):
            dot = picked.used()
            x = dot.x if dot.bias is None else np.hstack([dot.x, dot.bias])
            yield from self.dots("scales", x, x if dot.y is None else dot.y)
