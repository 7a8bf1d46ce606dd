"""The final checks' inputs for a wiring that einsum can state, whose rows and columns can each be written by itself.

They are mostly picked from a small pool, so that every output is compared but few are replayed.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, cycle, product

import numpy as np

from fprev.inputs.families import drawn
from fprev.inputs.picked import Picked, parting_picks, random_pick, sampled_lines
from fprev.inputs.scaled import scaled_inputs
from fprev.inputs.steering import main_schedule, steered_dots
from fprev.inputs.whole_numbers import WholeNumbers
from fprev.model.numerics.formats import Array, Floats, Format, same_bits, widen
from fprev.model.numerics.rounding import storable
from fprev.model.problem.domain import Domain
from fprev.model.problem.operands import Cells, Operands
from fprev.model.problem.wiring import Direction
from fprev.model.replay.weights import Weights
from fprev.probe.calling.results import CallResult
from fprev.probe.checks.checker import Checked, CheckInput, Mismatch
from fprev.probe.checks.nodes import SINGLE_NODES, NodeChecks
from fprev.probe.checks.pools import Expected, replay_pool, replay_pools
from fprev.probe.checks.strays import WHOLE_NUMBERS, are_off, blame_an_element, needs_showing
from fprev.probe.checks.together import JointChecks
from fprev.probe.checks.wiring_inputs import BESIDE, DENSE, Families, WiringInputs

#: Pools are replayed together, since one output alone would leave a vector's other lanes idle.
_INPUTS_AT_ONCE = 10
#: Products replayed for one call: for each class, and for all of them. These keep replay quicker than the calls.
_MOST_PRODUCTS, _MOST_PRODUCTS_IN_ALL = 2**22, 2**27
#: Rows, or columns, of a pool with full significands. Fewer would take more calls, and more a longer replay.
_LEAST_LINES, _MOST_LINES = 8, 256
_STEERED_UNDER_SCALES = 24  # few, since another path would differ at many nodes
_SPECIAL: dict[str, Callable[[Format], float]] = {
    "nan": lambda format: np.nan,
    "infinity": lambda format: np.inf,
    "huge": lambda format: 1.5 * 2.0**format.max_exponent,
    "subnormal": lambda format: 2.0 ** (format.min_exponent - 1),
    "zero": lambda format: 0.0,
}


class GridInputs(WiringInputs):
    def _picked(self, check: str, lines: Operands, replayed: Floats, picks: Sequence[Array]) -> CheckInput:
        return CheckInput(check, Picked(lines, *picks), Expected.of(self.claim, replayed, *picks))

    @property
    def _first_lines(self) -> list[Array]:
        """The picks that give every output the first row and column of a pool."""
        return [np.zeros(size, np.intp) for size in self.domain.grid]

    def dots(self, check: str, xs: Array, ys: Array) -> Checked:
        operands = Operands.of_dots(self.domain, xs, ys)
        rows, columns = operands.diagonal()
        pools = replay_pools(self.claim, operands, rows[:, None], columns[:, None])
        for x, y, replayed in zip(xs, ys, pools, strict=True):
            yield self._picked(check, Operands.of_dots(self.domain, x, y), replayed, self._first_lines)

    def drawn(self, families: Families, may_pool: bool) -> Checked:
        products = min(_MOST_PRODUCTS, _MOST_PRODUCTS_IN_ALL // len(self.claim.programs))
        most = max(1, math.isqrt(products // self.domain.length))
        for name, (family, count) in families.items():
            size = min(self.domain.grid[0], most, count) if may_pool else 1
            together = size * max(1, _INPUTS_AT_ONCE // size)
            for start in range(0, count, together):
                kinds = range(start, start + math.ceil(min(together, count - start) / size) * size)
                yield from self._in_pools(name, *drawn(self.domain, family, self.random, kinds), size)

    def _in_pools(self, check: str, xs: Array, ys: Array, size: int) -> Checked:
        """These dot products, ``size`` to a pool. Each x meets its own y in at least one of the calls."""
        operands = Operands.of_dots(self.domain, xs, ys)
        height, width = self.domain.grid
        rows = np.arange(len(xs)).reshape(-1, size)
        columns = rows if self.domain.has_products else np.zeros_like(rows[:, :1])
        lines_of_y = columns.shape[1]
        replayed = replay_pools(self.claim, operands, rows, columns)
        for pool, first_y in product(range(len(rows)), range(0, lines_of_y, width)):
            row_pick = random_pick(self.random, height, size)
            column_pick = (first_y + random_pick(self.random, width, lines_of_y)) % lines_of_y
            lines = operands.picked(rows[pool], columns[pool], 1)
            yield self._picked(check, lines, replayed[pool], (row_pick, column_pick))

    def steered(self) -> Checked:
        checker = self.checker
        joint = JointChecks(checker.caller, self.claim.outputs, self.claim.programs, self.random, checker.passed)
        for fault in joint.faults():
            arrays = fault.picked.arrays(self.domain)
            if not self.claim.exception(Operands.of(self.domain, arrays), fault.expected):
                yield Mismatch.among(fault.wrong, self.domain, fault.check, arrays, fault.got, fault.expected)
        yield from self.single_nodes()

    def single_nodes(self) -> Checked:
        """The rare cases of each class. Only an input that fails in one output is given to them all."""
        nodes = NodeChecks(self.checker.caller, self.random)
        for number, program in self.claim.programs.items():
            nodes.add_rare_cases(number, program)
            if len(self.claim.programs) > 1:
                nodes.add_extremes(number, program)
        for miss in nodes.misses(self.claim.outputs):
            yield from self.dots(SINGLE_NODES, miss.x[None], miss.y[None])
        self.checker.passed += nodes.passed

    def distinct_elements(self) -> Checked:
        if needs_showing(self.domain):
            yield from self._totalled(WHOLE_NUMBERS, self._whole_numbers.pooled(self.random))

    def half_nan(self) -> Checked:
        return self._totalled("NaN in some rows or columns", self._whole_numbers.pooled_with_nans(self.random))

    @cached_property
    def _whole_numbers(self) -> WholeNumbers:
        """The largest that every step of the claim adds exactly."""
        arithmetics = self.claim.arithmetics
        weights = self.claim.weights
        steps = [step for each in arithmetics for step in each.steps]
        precisions = [rounding.format.precision for each in arithmetics for rounding in each.roundings()]
        precisions += [step.unit.alignment for step in steps if step.unit]
        inputs = [*self.domain.dtypes, *(factor.format for step in steps for factor in step.factors)]
        spare = 0 if weights == Weights() else 2  # a scaled total needs them to be told from its neighbours
        numbers = WholeNumbers.within(self.domain, min(precisions) - spare, min(each.precision for each in inputs))
        return replace(numbers, bias_weight=float(weights.bias / weights.terms))

    def _totalled(self, check: str, inputs: Iterable[tuple[Picked, Floats]]) -> Checked:
        for picked, totals in inputs:
            yield CheckInput(check, picked, doubtful=partial(self._off_their_totals, picked, totals))

    def _off_their_totals(self, picked: Picked, totals: Floats, result: CallResult) -> Cells:
        """The outputs that are not the whole number expected. Replay has the last word on those."""
        grain = min(1.0, abs(self._whole_numbers.bias_weight))  # the least change that a misplaced element makes
        totals = totals / grain
        scale = float(self.claim.weights.terms) * grain
        table = result.table(picked.rows, picked.columns) if picked.is_pooled else None
        if table is not None:
            rows, columns = np.nonzero(are_off(table, totals, scale))
            replays = (program.outputs(picked.lines, rows, columns) for program in self.claim.programs.values())
            if not len(rows) or all(same_bits(each, table[rows, columns]).all() for each in replays):
                return rows[:0], columns[:0]
        rows, columns = np.nonzero(are_off(widen(result.whole()), picked.spread(totals), scale))
        return rows, columns

    def blame(self, mismatch: Mismatch) -> None:
        terms, bias = self.claim.weights
        if mismatch.check == WHOLE_NUMBERS and terms == bias:
            blame_an_element(self.checker.caller, mismatch.operands, self.domain.cell(mismatch.output), float(terms))

    @cached_property
    def _dense_lines(self) -> Operands:
        """A pool with full significands. It is the whole grid if a pool, replayed by each class, would save nothing."""
        rows, columns = size = self.domain.grid
        classes = len(self.claim.programs)
        affordable = max(_MOST_PRODUCTS // self.domain.length, rows, columns) // classes

        def lines(places: int, beside: int) -> int:
            return min(places, _MOST_LINES, max(_LEAST_LINES, math.isqrt(affordable), affordable // beside))

        if self.domain.wiring.can_pool and lines(rows, columns) * lines(columns, rows) * classes < rows * columns:
            size = lines(rows, columns), lines(columns, rows)
        return sampled_lines(self.domain, int(self.random.integers(2**30)), *map(np.arange, size))

    def full_significands(self) -> Checked:
        """Any two rows differ in one of the calls, and so do any two columns."""
        if self.domain.grid == (1, 1):
            return
        lines = self._dense_lines
        if lines.grid == self.domain.grid:
            yield CheckInput(DENSE, lines.arrays(self.domain), doubtful=self._sample)
            return
        rows, columns = (list(parting_picks(self.random, self.domain.grid[side], lines.grid[side])) for side in (0, 1))
        replayed = replay_pool(self.claim, lines)
        for turn in range(max(len(rows), len(columns))):
            yield self._picked(DENSE, lines, replayed, (rows[turn % len(rows)], columns[turn % len(columns)]))

    def beside_special_values(self) -> Checked:
        if self.domain.grid == (1, 1):
            return
        operands = range(len(self.domain.dtypes))
        plantings: list[tuple[Sequence[int], Sequence[str]]] = [(operands, ["nan", "infinity", "subnormal"])]
        if self.checker.has_exceptions:  # then it matters which of them does it
            plantings = [([operand], [name]) for operand in operands for name in _SPECIAL]
        for chosen, names in plantings:
            lines = self._dense_lines
            for operand in chosen:
                lines = _planted(self.domain, lines, operand, names)
            if lines.grid == self.domain.grid:
                yield CheckInput(BESIDE, lines.arrays(self.domain), doubtful=self._sample)
            else:
                picks = list(map(self._last_apart, self.domain.grid, lines.grid))
                yield self._picked(BESIDE, lines, replay_pool(self.claim, lines), picks)

    def _last_apart(self, places: int, lines: int) -> Array:
        """A pick in which only the last place takes the last line."""
        return np.append(random_pick(self.random, places - 1, max(1, lines - 1)), lines - 1)

    def _sample(self, result: CallResult) -> Cells:
        """The outputs to replay where there is no pool: all, or of a large result, each row and each column once."""
        height, width = result.grid
        if height * width * self.domain.length <= _MOST_PRODUCTS:
            return self.domain.cells()
        longer = max(height, width)
        return self.random.permutation(longer) % height, self.random.permutation(longer) % width

    def scaled(self) -> Checked:
        trees = [each.tree for each in self.claim.programs.values()]
        check = "block scales" if self.domain.block else "scales"
        for picked in chain(scaled_inputs(self.domain, trees, self.claim.weights, self.random), self._under_scales()):
            replayed = replay_pool(self.claim, picked.lines)
            yield self._picked(check, picked.lines, replayed, (picked.rows, picked.columns))

    def _under_scales(self) -> Iterator[Picked]:
        """Steered inputs with other scales than 1, for which a kernel may have a path of its own."""
        domain = self.domain
        if not domain.scales:
            return
        span = domain.wiring.scale_spans[Direction.LEAF]
        x_scales, y_scales = (np.full((1, math.ceil(domain.length / span)), each) for each in (0.5, 4.0))
        for turn, program in zip(range(_STEERED_UNDER_SCALES), cycle(self.claim.programs.values())):
            schedule = main_schedule(domain, program.arithmetic)
            terms = program.restricted_to(np.arange(domain.length))
            x, y, _ = next(steered_dots(terms, [(schedule[turn % len(schedule)][0], 1)], self.random))
            lines = replace(Operands.of_dots(domain, x, y), x_scales=x_scales, y_scales=y_scales, scale_span=span)
            yield Picked(lines, *self._first_lines)


def _planted(domain: Domain, lines: Operands, operand: int, names: Sequence[str]) -> Operands:
    """The lines with these values along a factor's last, or in a bias's last element; unless all outputs take that."""
    port = domain.einsum.operands[operand]
    format = domain.dtypes[operand]
    values = storable(np.array([_SPECIAL[name](format) for name in names]), format)
    if port is domain.einsum.bias:
        bias = np.array(lines.bias)
        if math.prod(port.shape) > 1:
            bias[slice(None) if domain.einsum.rows_share_the_bias else -1, -1] = values[0]
        return replace(lines, bias=bias)
    factor = np.array(lines.y if operand else lines.x)
    if len(factor) > 1:
        factor[-1] = np.resize(values, domain.length)
    return replace(lines, y=factor) if operand else replace(lines, x=factor)
