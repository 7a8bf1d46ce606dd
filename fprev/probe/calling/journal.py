"""What the target answered on the way to a spec. A setback may be retried, but its evidence still counts."""

import logging
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fprev.inputs.sparse import Sparse, placed
from fprev.model.numerics.formats import Array, Floats, Format, Ints, convert, differ
from fprev.model.problem.domain import Domain
from fprev.model.problem.operands import Cells, Operands, carrier_of
from fprev.model.replay.claim import Claim

log = logging.getLogger(__name__)

# These keep the journal's memory, and its replay, a small part of a reveal. ../README.md says what that leaves out.
_MOST_SPARSE = 2**15
_MOST_CHANGES_IN_A_SERIES = 2**19
_MOST_CHANGES = 2**21
_MOST_ELEMENTS_KEPT = 2**22  # of whole inputs
_MOST_TERMS_REPLAYED = 2**24
#: Probes are replayed in batches, which bound the memory.
_TERMS_AT_ONCE = 2**20
_SPARSE_AT_ONCE = 512


class Contradicted(NamedTuple):
    """An earlier probe whose result the spec does not give."""

    arrays: Sequence[Array]
    cell: tuple[int, int]
    result: float
    is_masked: bool = False


class Changes(NamedTuple):
    """What is written before each call of a series: the entries up to each of the ``ends``."""

    slots: Ints
    leaves: Ints
    x: Floats
    y: Floats | None
    ends: Ints


@dataclass
class _Series:
    """Masked probes, as changes to operands that began as zeros in x and one value in y."""

    rows: Array
    columns: Array
    y: float
    answered: list[tuple[Changes, Floats]] = field(default_factory=list)
    size: int = 0


class _Probes(NamedTuple):
    """Probes that are replayed together. Each has a row of x, an output, and its result. All may share one y."""

    x: Array
    y: Array
    rows: Array
    columns: Array
    results: Floats
    #: Of sparse probes, the leaves that x and y have a column for. Masked probes have all.
    leaves: Array | None = None


class Journal:
    def __init__(self) -> None:
        self._sparse: list[tuple[int, int, Sparse, float]] = []
        self._series: list[_Series] = []
        self._changes = 0
        #: Inputs that failed a check, with the outputs that failed and their results.
        self.failures: list[tuple[Sequence[Array], Cells, Floats]] = []
        #: Inputs that parted some outputs from others, each with a digest of the results.
        self.partings: list[tuple[Sequence[Array], int]] = []
        self.has_all_partings = True
        #: The journals of views in which the factors have changed places.
        self.transposed: list[Journal] = []

    def add_sparse(self, rows: Array, columns: Array, inputs: Sequence[Sparse], results: Floats) -> None:
        if len(self._sparse) < _MOST_SPARSE:
            self._sparse += zip(rows.tolist(), columns.tolist(), inputs, results.tolist(), strict=False)

    def add_failure(self, arrays: Sequence[Array], cells: Cells, results: Floats) -> None:
        if len(self.failures) * sum(each.size for each in arrays) < _MOST_ELEMENTS_KEPT:
            self.failures.append((arrays, cells, results))

    def add_parting(self, arrays: Sequence[Array], results: Floats) -> None:
        if len(self.partings) * sum(each.size for each in arrays) < _MOST_ELEMENTS_KEPT:
            self.partings.append((arrays, digest_of(results)))
        else:
            self.has_all_partings = False

    def start_series(self, rows: Array, columns: Array, y: float) -> None:
        self._series.append(_Series(rows, columns, y))

    def add_series(self, changes: Changes, results: Floats) -> None:
        series = self._series[-1]
        count = len(changes.leaves)
        series.size += count
        if series.size <= _MOST_CHANGES_IN_A_SERIES and self._changes + count <= _MOST_CHANGES:
            self._changes += count
            # The compiled search uses its arrays again.
            kept = changes._replace(slots=changes.slots.copy(), leaves=changes.leaves.copy(), ends=changes.ends.copy())
            series.answered.append((kept, results))
        else:
            series.size = _MOST_CHANGES_IN_A_SERIES + 1  # later changes mean nothing without these

    def first_contradicted(self, claim: Claim) -> Contradicted | None:
        """The first answer of a covered output that the claim does not give, if there is one."""
        count = 0
        for probes in self._all_probes(claim.domain):
            if probe := _first_contradicted(claim, probes):
                return probe
            count += len(probes.results)
        for arrays, cells, results in self.failures:
            operands = Operands.of(claim.domain, arrays)
            expected = claim.results_at(operands, cells)
            is_covered = np.isin(claim.outputs.classes_at(*cells), list(claim.programs))
            wrong = np.flatnonzero(differ(expected, results) & is_covered)
            if len(wrong) and set(claim.excepted).isdisjoint(claim.kinds_met(operands, expected[is_covered])):
                return Contradicted(arrays, (int(cells[0][wrong[0]]), int(cells[1][wrong[0]])), results[wrong[0]])
        log.info("the spec gives the results of %d earlier probes", count + len(self.failures))
        return None

    def _all_probes(self, domain: Domain) -> Iterator[_Probes]:
        masked = sum(len(results) for series in self._series for _, results in series.answered)
        stride = 1 + masked * domain.leaves // _MOST_TERMS_REPLAYED
        for series in self._series:
            yield from _masked_probes(domain, series, stride)
        for start in range(0, len(self._sparse), _SPARSE_AT_ONCE):
            yield _sparse_probes(*zip(*self._sparse[start : start + _SPARSE_AT_ONCE], strict=True))
        for journal in self.transposed:
            for x, y, rows, columns, results, leaves in journal._all_probes(domain):
                is_bias = (np.arange(domain.leaves) if leaves is None else leaves) == domain.length  # it stays in x
                yield _Probes(np.where(is_bias, x, y), np.where(is_bias, y, x), columns, rows, results, leaves)


def digest_of(results: Floats) -> int:
    return zlib.crc32(np.where(np.isnan(results), np.nan, results).tobytes())


def _first_contradicted(claim: Claim, probes: _Probes) -> Contradicted | None:
    """The first of these probes that replay contradicts. No exception excuses a masked one, which is about order."""
    domain = claim.domain
    leaves = probes.leaves
    x, y = _as_stored(domain, probes)
    classes = claim.outputs.classes_at(probes.rows, probes.columns)
    expected = probes.results.copy()
    for number in claim.programs.keys() & set(classes.tolist()):
        own = slice(None) if (classes == number).all() else classes == number
        program = claim.programs[number]
        if leaves is None:
            expected[own] = program.dots(x[own], y[own])
        else:
            expected[own] = program.restricted_to(leaves).sparse_dots(leaves, x[own], y[own])
    # Restricted programs do not keep the sign of a zero, which has checks of its own.
    for wrong in np.flatnonzero(differ(expected, probes.results)):
        dot = placed(domain, slice(None) if leaves is None else leaves, x[wrong], y[wrong])
        if leaves is None or not claim.excepts_dot(*dot, expected[wrong]):
            cell = int(probes.rows[wrong]), int(probes.columns[wrong])
            arrays = Operands.of_dots(domain, *dot).arrays(domain)
            return Contradicted(arrays, cell, probes.results[wrong], is_masked=leaves is None)
    return None


def _sparse_probes(
    rows: Sequence[int], columns: Sequence[int], inputs: Sequence[Sparse], results: Sequence[float]
) -> _Probes:
    probe = np.repeat(np.arange(len(inputs)), [len(terms) for terms in inputs])
    listed, xs, ys = map(np.array, zip(*(term for terms in inputs for term in terms), strict=True))
    leaves, place = np.unique(listed, return_inverse=True)
    x, y = np.zeros((len(inputs), len(leaves))), np.ones((len(inputs), len(leaves)))
    x[probe, place], y[probe, place] = xs, ys
    return _Probes(x, y, np.array(rows), np.array(columns), np.array(results), leaves)


def _masked_probes(domain: Domain, series: _Series, stride: int) -> Iterator[_Probes]:
    """Makes the changes again, and takes every ``stride``-th probe."""
    if not series.answered:
        return
    width = len(series.rows)
    used = min(width, max(len(results) for _, results in series.answered))
    sets_y = series.answered[0][0].y is not None
    # These have x, and then y if it changes.
    state = np.zeros((1 + sets_y, used, domain.leaves), carrier_of(domain).dtype)
    state[1:] = series.y
    factors = np.empty((len(state), 1 + _TERMS_AT_ONCE // domain.leaves, domain.leaves), state.dtype)
    taken: list[tuple[int, int, float]] = []

    def batch() -> _Probes:
        x, *y = factors[:, : len(taken)]
        lone_y = np.full((1, domain.leaves), series.y, x.dtype)
        return _Probes(x, y[0] if y else lone_y, *map(np.array, zip(*taken, strict=True)))

    seen = 0
    for changes, all_results in series.answered:
        stored = convert(changes.x, carrier_of(domain))
        for call, (start, end) in enumerate(pairwise([0, *changes.ends.tolist()])):
            places = changes.slots[start:end], changes.leaves[start:end]
            state[0][places] = stored[start:end]
            if changes.y is not None:
                state[1][places] = changes.y[start:end]
            results = all_results[call * width : (call + 1) * width]
            for slot in range(-seen % stride, len(results), stride):
                factors[:, len(taken)] = state[:, slot]
                taken.append((series.rows[slot], series.columns[slot], results[slot]))
                if len(taken) == factors.shape[1]:
                    yield batch()
                    taken.clear()
            seen += len(results)
    if taken:
        yield batch()


def _as_stored(domain: Domain, probes: _Probes) -> tuple[Array, Array]:
    """Their x and y as the target got them. A probe may have asked for a value that its operand could only round."""

    def stored(values: Array, format: Format) -> Array:
        values = convert(convert(values, format), carrier_of(domain))
        return values if format.largest is None else np.where(np.abs(values) > format.largest, np.nan, values)

    x = stored(probes.x, domain.dtypes[0])
    if domain.bias and (probes.leaves is None or probes.leaves[-1] == domain.length):
        x[:, -1] = stored(probes.x[:, -1], domain.dtypes[-1])
    return x, np.broadcast_to(stored(probes.y, domain.factor_dtypes[-1]), x.shape)
