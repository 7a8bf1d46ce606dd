"""Every call of a target goes through here, to be counted, checked and explained if it fails."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise, starmap
from typing import Any, NoReturn, cast

import numpy as np

from fprev.inputs.picked import Picked
from fprev.model.causes import Cause
from fprev.model.errors import FprevError, TargetError, UnexplainedError, one_line
from fprev.model.numerics.formats import RESULT_DTYPES, Array, Bools, Floats, Format, convert, same_bits, widen
from fprev.model.problem.complex_parts import as_reals
from fprev.model.problem.operands import Cells, Operands
from fprev.model.problem.users_arrays import fits_the_result
from fprev.model.problem.wiring import Port
from fprev.probe.calling.colours import with_op
from fprev.probe.calling.journal import Journal
from fprev.probe.calling.results import CallResult, ResultOnDevice
from fprev.probe.symptoms import Refusal, Symptom
from fprev.targets.device import DeviceResult
from fprev.targets.protocol import Target
from fprev.targets.request import Request

#: Told the phase and the number of calls so far, after each call.
Progress = Callable[[str, int], None]
#: Says what the operands hold, should the target raise.
Describe = Callable[[], str]


def within(progress: Progress | None, task: str) -> Progress | None:
    """Reports the phases of one task among several."""
    return None if progress is None else lambda phase, calls: progress(f"{task}, {phase}", calls)


def spans(ends: Array) -> Iterator[slice]:
    return starmap(slice, pairwise([0, *ends.tolist()]))


class OtherResultType(FprevError):
    """The target returns another dtype than the spec's, so there are no bits to compare."""


@dataclass
class Tally:
    """The calls of one target, through all its views."""

    progress: Progress | None
    calls: Counter[str] = field(default_factory=Counter)
    phase: str = "calibration"

    def add(self, calls: int) -> None:
        self.calls[self.phase] += calls

    def report(self) -> None:
        if self.progress:
            self.progress(self.phase, self.calls.total())


class Caller:
    """A target and its operands, which last from call to call.

    Whoever writes the operands may name itself as their *owner*. Until someone else writes, it knows what they hold,
    and need send only changes.
    """

    def __init__(self, request: Request, target: Target, progress: Progress | None) -> None:
        self._request = request
        self._target = target
        self._tally = Tally(progress)
        self._owner: object = None
        self.domain = request.domain
        self.journal = Journal()
        self._start()
        result = RESULT_DTYPES[np.dtype(self._result_type).name]
        if self.domain.out_dtype not in (None, result):
            raise FprevError(f"{request.label} returns {result}, not the {self.domain.out_dtype} asked for")
        self.domain = self.domain.returning(result)

    def _start(self) -> None:
        """Makes the first call, on operands that are all zeros. It fixes the result's type."""
        self._result_type: type | None = None
        first = self.launch(lambda: "operands of zeros")
        self.result_of_zeros = np.broadcast_to(first.compact(), self.domain.grid)
        #: The outputs that have not been found to race.
        self.steady: Bools = np.broadcast_to(True, self.domain.grid)

    @property
    def calls(self) -> Counter[str]:
        """How many have been made in each phase."""
        return self._tally.calls

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        outer = self._tally.phase
        self._tally.phase = name
        try:
            yield
        finally:
            self._tally.phase = outer

    @property
    def request(self) -> Request:
        return self._request

    @contextmanager
    def beside(self, request: Request) -> Iterator["Caller"]:
        """Opens another target while this one stays open. Its calls count with these."""
        with cast(Any, self._target).beside(request) as target:
            other = Caller(request, target, None)
            self._tally.add(other.calls.total())
            other._tally = self._tally
            yield other

    def leave_out(self, racing: Bools) -> None:
        """Asks nothing more of these outputs, and forgets what was answered so far."""
        self.steady = self.steady & ~racing
        self.journal = Journal()

    def require_result(self, format: Format) -> None:
        if self.domain.result != format:
            raise OtherResultType(f"{self._request.label} returns {self.domain.result}, but the spec is for {format}")

    # What a view may change.

    def is_owned_by(self, owner: object) -> bool:
        return self._owner is owner

    def _hand_to(self, owner: object) -> None:
        self._owner = owner

    def _write(self, operand: int, values: Array) -> None:
        self._target.write(operand, values)

    def _scatter(self, operand: int, index: tuple[Array, ...], values: Array) -> None:
        self._target.scatter(operand, index, values)

    def _call(self) -> Any:
        return self._target.call()

    def _shortcut(self, name: str) -> Callable[..., Any] | None:
        """One of the optional methods by which a device saves transfers."""
        return getattr(self._target, name, None)

    def note_failure(self, arrays: Sequence[Array], cells: Cells, results: Floats) -> None:
        """Keeps what these outputs gave on an input that they failed."""
        self.journal.add_failure(self._stored(arrays), cells, results)

    def note_parting(self, arrays: Sequence[Array], results: Floats) -> None:
        """Keeps an input on which outputs disagreed that had agreed so far."""
        self.journal.add_parting(self._stored(arrays), results[self.steady])

    def _stored(self, arrays: Sequence[Array]) -> list[Array]:
        return [convert(values, format).copy() for values, format in zip(arrays, self.domain.dtypes, strict=True)]

    # Writing the operands.

    def write(self, arrays: Sequence[Any], owner: object = None) -> None:
        """Sets each operand to values that broadcast to its shape. None leaves one as it is."""
        self._hand_to(owner)
        for operand, (values, (_, _, format)) in enumerate(zip(arrays, self.domain.operands, strict=True)):
            if values is not None:
                self._write(operand, convert(values, format))

    def clear(self, owner: object, y: float = 1.0) -> None:
        """Makes every term zero, with this value in any second factor."""
        wiring = self.domain.einsum
        self.write([y if port in wiring.factors[1:] else 0.0 for port in wiring.operands], owner)

    def dot_arrays(self, x: Floats, y: Floats) -> list[Array]:
        """The operands that make every output this dot product."""
        return Operands.of_dots(self.domain, x, y).arrays(self.domain)

    def write_picked(self, lines: Operands, row_pick: Array, column_pick: Array) -> None:
        """Gives each row and each column of the grid the one of these few ``lines`` that its pick says."""
        wiring = self.domain.einsum
        if wiring.scales or lines.batches > 1 or lines.grid == (1, 1):
            self.write(Picked(lines, row_pick, column_pick).arrays(self.domain))
            return
        self._hand_to(None)
        self._write_lines(0, lines.x, row_pick)
        if lines.y is not None:
            self._write_lines(1, lines.y, np.tile(column_pick, wiring.batches))
        if wiring.bias and lines.bias is not None:
            self._write_lines(self.domain.factors, lines.bias, row_pick[: wiring.bias.matrix_shape[0]], column_pick)

    def _write_lines(self, operand: int, lines: Array, pick: Array, along: Array | None = None) -> None:
        """Gives each line of the operand the one that ``pick`` says: all its entries, or those ``along`` says."""
        port = self.domain.einsum.operands[operand]
        table = convert(lines, self.domain.dtypes[operand])
        if len(table) == 1:
            pick = pick[:1]
        write_picked = self._shortcut("write_picked")
        if write_picked and len(pick) > len(table):
            along = np.arange(table.shape[1]) if along is None else along
            write_picked(operand, table, (port.array(pick[:, None]), port.array(along[None])))
        else:
            self._write(operand, _expanded(port, table if along is None else table.take(along, axis=1), pick))

    def scatter_x(self, rows: Array, columns: Array, leaves: Array, values: Array) -> None:
        """Sets the first factor, or the bias, of these leaves of these outputs. It is for the owner to call."""
        domain = self.domain
        if domain.einsum.bias and (is_bias := leaves == domain.length).any():
            bias = convert(values[is_bias], domain.dtypes[-1])
            if index := domain.einsum.bias.index(rows[is_bias], columns[is_bias]):
                self._scatter(domain.factors, index, bias)
            else:
                self._write(domain.factors, bias.reshape(()))
            rows, leaves, values = rows[~is_bias], leaves[~is_bias], values[~is_bias]
        self._scatter(0, domain.einsum.factors[0].index(rows, None, leaves), convert(values, domain.dtypes[0]))

    def scatter_y(self, rows: Array, columns: Array, leaves: Array, values: Array) -> None:
        """Sets the second factor in the same way. A bias has none."""
        domain = self.domain
        if domain.has_products:
            kept = leaves < domain.length
            index = domain.einsum.factors[1].index(rows[kept], columns[kept], leaves[kept])
            self._scatter(1, index, convert(values[kept], domain.dtypes[1]))

    # Calling.

    def launch(self, describe: Describe) -> CallResult:
        """Calls the target on the operands as they are."""
        self._tally.add(1)
        wiring = self.domain.wiring
        may_be_complex = wiring.complex_result or not wiring.is_known
        try:
            result = self._call()
            if may_be_complex or not isinstance(result, DeviceResult):
                result = np.asarray(result)
        except (Exception, SystemExit) as error:
            self._raise_for(error, describe)
        if may_be_complex:
            result = self._as_reals(result)
        if (result.dtype.type, result.shape) != (self._result_type, self.domain.result_shape):
            self._check_result(result, describe)
        self._tally.report()
        if isinstance(result, DeviceResult):
            return ResultOnDevice(result, self.domain.wiring.result, partial(self._raise_for, describe=describe))
        return CallResult(self.domain.wiring.result.matrix(result))

    def run(self, arrays: Sequence[Any], description: str, owner: object = None) -> Floats:
        """Writes these operands, and returns the result as rows and columns."""
        self.write(arrays, owner)
        return widen(self.launch(lambda: description).whole())

    def run_picked(self, picked: Picked, description: str) -> CallResult:
        self.write_picked(picked.lines, picked.rows, picked.columns)
        return self.launch(lambda: description)

    def on_dot(self, x: Floats, y: Floats, description: str) -> Array:
        """Gives every output this dot product, and returns the result as rows and columns, in its own dtype."""
        self.write(self.dot_arrays(x, y))
        return self.launch(lambda: description).whole()

    def series(
        self, rows: Array, leaves: Array, values: Array, ends: Array, cells: Cells, describe: Callable[[slice], str]
    ) -> Array:
        """Does what ``SeriesTarget.call_series`` does, for any target with no bias."""
        wiring = self.domain.einsum
        values = convert(values, self.domain.dtypes[0])
        index = wiring.factors[0].index(rows, None, leaves)
        if call_series := self._shortcut("call_series"):
            self._tally.add(len(ends))
            try:
                results = np.asarray(call_series(index, values, ends, _by_first_axis(wiring.result, cells)))
            except Exception as error:
                self._raise_for(error, partial(describe, slice(ends[0])))
            self._tally.report()
            return results
        found = []
        for span in spans(ends):
            self._scatter(0, tuple(axis[span] for axis in index), values[span])
            found.append(self.launch(partial(describe, span)).stored_at(*cells))
        return np.array(found)

    def require_steady(self, arrays: Sequence[Array], times: int, earlier: Floats | None = None) -> None:
        """Refuses the target unless these operands give one result each time, which is the ``earlier`` one."""
        for _ in range(times):
            self.write(arrays)
            result = self.launch(lambda: "an input that it had before").compact()
            earlier = result.copy() if earlier is None else earlier
            differs = ~same_bits(earlier, result)
            if differs.any() and (differs & self.steady).any():
                raise Refusal(Symptom.UNSTEADY)

    def _as_reals(self, returned: Array) -> Array:
        """The result with any complex parts on a last axis. The first result tells an unknown wiring its shape."""
        result = as_reals(returned)
        if self._result_type is None and not self.domain.wiring.is_known:
            if not result.size:
                raise UnexplainedError(f"{self._request.label} returns an empty array", cause=Cause.NOT_A_SUM)
            self.domain = with_op(self.domain, result_shape=result.shape, complex_result=result is not returned)
        return result

    def _raise_for(self, error: BaseException, describe: Describe) -> NoReturn:
        if isinstance(error, FprevError):
            raise error
        advice = f"; {self._request.advice}" if self._request.advice else ""
        raise TargetError(
            f"{self._request.label} raised {one_line(error)} (in call {self.calls.total()}, on {describe()}; "
            f"{self.domain.dtypes[0]}, {self.domain.shape_text}{advice})"
        ) from error

    def _check_result(self, result: Array | DeviceResult, describe: Describe) -> None:
        label = self._request.label
        domain = self.domain
        known = ", ".join(RESULT_DTYPES)
        if result.dtype.name not in RESULT_DTYPES:
            if "float" in result.dtype.name:
                raise FprevError(f"{label} returns {result.dtype}; have it return one of {known}")
            is_one_object = result.dtype == object and math.prod(result.shape) == 1
            kind = type(np.asarray(result).item()).__name__ if is_one_object else result.dtype
            raise UnexplainedError(f"{label} returns {kind}, which is none of {known}", cause=Cause.NOT_A_SUM)
        if not fits_the_result(result.shape, domain):
            problem = f"{label} returns shape {result.shape}, but this {domain.op} has shape {domain.result_shape}"
            is_users = domain.inputs is None and not isinstance(self._request.function, str)
            raise FprevError(problem + ("; for any other reduction, give its inputs (--input)" if is_users else ""))
        if self._result_type not in (None, result.dtype.type):
            problem = f"{label} returned {domain.result} at first, and {result.dtype} on {describe()}"
            raise UnexplainedError(problem, cause=Cause.VALUE_DEPENDENT)
        self._result_type = result.dtype.type


def _expanded(port: Port, table: Array, pick: Array) -> Array:
    """The operand whose lines are these of the table, in C order."""
    if len(pick) > 1:
        # Picking from a transposed table is several times quicker than transposing what was picked.
        by_columns = np.empty((table.shape[1], len(pick)), table.dtype)
        if port.array(by_columns.T).flags.c_contiguous:
            return port.array(np.ascontiguousarray(table.T).take(pick, axis=1, out=by_columns, mode="clip").T)
    return np.asarray(port.array(table.take(pick, axis=0)), order="C")


def _by_first_axis(result: Port, cells: Cells) -> Cells:
    """Where these outputs lie in the result, seen as its first axis by all the others."""
    flat = np.ravel_multi_index(result.index(*cells), result.shape) if result.shape else cells[0]
    first, others = np.divmod(flat, math.prod(result.shape[1:]))
    return first, others
