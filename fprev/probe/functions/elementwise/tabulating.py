"""Reading a float32 function of one argument over every input, as its distance from a reference.

That is the nearest result, or a known algorithm that the function almost is. A sample of the same fractions in every
binade chooses the reference, and says whether the table will fit.
"""

import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fprev.model.functions import expressions as e
from fprev.model.functions import tables
from fprev.model.functions.references import REFERENCES, reference
from fprev.model.functions.routine import Routine, Table, ValueKind
from fprev.model.functions.tables import BINADES, FRACTION_BITS, corrected, distance_from
from fprev.model.numerics.formats import FLOAT32, Array
from fprev.probe.functions.elementwise.arguments import moderate, unlike
from fprev.probe.functions.elementwise.sampling import LARGE, Sampler
from fprev.probe.symptoms import Refusal, Symptom

log = logging.getLogger(__name__)

_SAMPLED_BITS = 12  # fractions in each binade
_NOISE = 2**14  # departures that a sample may miss
#: A reference is near if it is within so many steps of nine in ten results.
_NEAR = 64
#: Fewer would take too many calls.
_FEWEST_OUTPUTS = 2**15
#: Binades whose samples must depart alike to show a period, and those at the ends of the range that need not.
_PERIOD_SHOWN, _ODD_BINADES = 16, 8
_ONE_TO_TWO = (127, 383)  # the binades of 1 and -1
_EVERY_INPUT = "every float32 input in turn"

#: The tables of built-in targets, each of which is read once in a process.
_READ: dict[Hashable, Routine] = {}


class _Estimate(NamedTuple):
    """What the sample shows of a function's distance from one reference."""

    reference: Routine
    distances: Array  #: binades by fractions
    alike: Array  #: for each binade, the first that has the same distances

    @property
    def distinct(self) -> Array:
        rows = self.distances[np.unique(self.alike)]
        return np.asarray(rows[rows.any(axis=1)])

    @property
    def departures(self) -> int:
        return int(np.count_nonzero(self.distinct)) << (FRACTION_BITS - _SAMPLED_BITS)

    @property
    def fits(self) -> bool:
        return tables.can_hold(self.departures, len(self.distinct), len(np.unique(self.distinct)))


class TableReader:
    """It refuses at once a function that is near no reference, or whose table would be too large."""

    def __init__(self, sampler: Sampler, near_algorithms: Sequence[Routine]) -> None:
        self._sampler = sampler
        self._random = sampler.subject.random
        functions = self._near_functions()
        if not (functions or near_algorithms):
            raise Refusal(Symptom.NO_REFERENCE)
        fractions = self._random.integers(2**FRACTION_BITS, size=2**_SAMPLED_BITS, dtype=np.uint32)
        self._sample = ((np.arange(BINADES, dtype=np.uint32)[:, None] << FRACTION_BITS) | fractions).view(np.float32)
        self._results = sampler([self._sample.ravel()], "values of every binade").result.reshape(BINADES, -1)
        self._estimate = self._best([*map(reference, functions), *near_algorithms])
        self._is_learnt = False
        if "exp2" in functions and not self._estimate.fits and (learnt := self._best(self._powers_of_two())).fits:
            self._estimate = learnt
            self._is_learnt = True
        if not self._estimate.fits:
            raise _too_large(self._estimate.reference, self._estimate.departures)
        if sampler.dealer.size < _FEWEST_OUTPUTS:
            raise Refusal(Symptom.TOO_SMALL_TO_READ, outputs=sampler.dealer.size)

    def _near_functions(self) -> list[str]:
        (x,), results = self._sampler(moderate([FLOAT32], 256, self._random), "ordinary values")
        distances = {each: distance_from(reference(each))(x, results).astype(float) for each in REFERENCES}
        return [each for each in REFERENCES if np.quantile(np.abs(distances[each]), 0.9) <= _NEAR]

    def _best(self, references: Iterable[Routine]) -> _Estimate:
        """An earlier one is taken unless a later one is much nearer, so that the sample's luck does not choose."""
        estimates = []
        for each in references:
            both = map(self._estimated, [each, _flushing_its_ends(each)])
            estimates.append(min(both, key=lambda it: it.departures))
        fewest = min(each.departures for each in estimates)
        return next(each for each in estimates if each.departures <= 2 * fewest + _NOISE)

    def _estimated(self, base: Routine) -> _Estimate:
        distances = distance_from(base)(self._sample, self._results)
        firsts: dict[bytes, int] = {}
        alike = [firsts.setdefault(row.tobytes(), binade) for binade, row in enumerate(distances)]
        return _Estimate(base, distances, np.array(alike))

    def _powers_of_two(self) -> Iterator[Routine]:
        """References for an exp2 that first rounds its argument to a fixed point, and so has a period of 1."""
        period = self._table(reference("exp2"), {binade: binade for binade in _ONE_TO_TWO})
        cuts = [lambda x: e.copysign(e.floor(abs(x)), x), e.floor, e.rint]
        return (_repeated(period, cut) for cut in cuts)

    @cached_property
    def whole(self) -> Routine:
        """Reads every input."""
        key = key_of(self._sampler)
        if key in _READ and not unlike(_READ[key](self._sample), self._results).any():
            return _READ[key]
        with self._sampler.subject.caller.phase("a table of all 2^32 inputs"):
            routine = self._table(self._estimate.reference, {binade: binade for binade in range(BINADES)})
        if key:
            _READ[key] = routine
        return routine

    @cached_property
    def by_its_period(self) -> Routine | None:
        """Reads one binade of each kind, if the sample shows that the distances repeat."""
        _, distances, alike = self._estimate
        departs = distances.any(axis=1)
        is_repeated = np.bincount(alike)[alike] >= _PERIOD_SHOWN
        is_regular = (departs & is_repeated) | np.isnan(self._results).all(axis=1)
        is_odd = np.asarray(departs if self._is_learnt else ~is_regular)
        if np.count_nonzero(is_odd) > _ODD_BINADES:
            return None
        sources = {int(each): int(each if is_odd[each] else alike[each]) for each in np.flatnonzero(departs | is_odd)}
        return self._table(self._estimate.reference, sources)

    def _table(self, base: Routine, sources: dict[int, int]) -> Routine:
        """``sources`` has the binade to read for each. The others are taken to be the reference's."""
        distance = distance_from(base)
        distinct: dict[Table, Table] = {}
        read = {}
        for binade in sorted(set(sources.values())):
            departures = self._departures(distance, binade)
            if departures.values.size:
                read[binade] = distinct.setdefault(departures, departures)
                count = sum(each.values.shape[1] for each in distinct)
                if not tables.can_hold(count, len(distinct), np.ptp(departures.values[1].astype(np.int64)) + 1):
                    raise _too_large(base, count)
        log.info("it departs from %s in %d distinct binade(s)", base.name, len(distinct))
        return corrected(base, {binade: read[source] for binade, source in sources.items() if source in read})

    def _departures(self, distance: Routine, binade: int) -> Table:
        """The fractions in one binade that depart from the reference, and their distances."""
        first = np.uint32(binade << FRACTION_BITS)

        def distances_at(bits: Array) -> Array:
            x = bits.view(np.float32)
            return distance(x, self._sampler([x], _EVERY_INPUT).result)

        found = []
        step = max(LARGE, self._sampler.dealer.size)
        counting = np.arange(step, dtype=np.uint32)
        for start in range(0, 2**FRACTION_BITS, step):
            distances = distances_at(counting[: 2**FRACTION_BITS - start] + (first + start))
            places = np.flatnonzero(distances != 0)
            found.append(np.array([places + start, distances[places]], np.int32))
        fractions, distances = departures = np.concatenate(found, axis=1)
        # In another order, among other neighbours, each must depart as before.
        if len(fractions) and (distances_at(fractions[::-1].view(np.uint32) + first) != distances[::-1]).any():
            raise Refusal(Symptom.NOT_ITS_OWN)
        return Table(departures)


def _too_large(base: Routine, departures: int) -> Refusal:
    return Refusal(Symptom.TABLE_TOO_LARGE, reference=base.name, count=departures, limit=tables.MOST_DEPARTURES)


def key_of(sampler: Sampler) -> Hashable:
    """None for a user's function, which may change between one reveal and the next, or for some of the outputs."""
    request = sampler.subject.caller.request
    function = request.function if isinstance(request.function, str) else request.identity
    if not function or sampler.dealer.size < sampler.dealer.outputs:
        return None
    domain = request.domain
    process = request.worker and (request.worker.python, *request.worker.variables.items())
    target = request.backend.open, function, process
    return *target, domain.device, domain.dtypes, domain.layouts, *domain.settings.items()


def _flushing_its_ends(routine: Routine) -> Routine:
    name = f"{routine.name}, with subnormal numbers flushed"
    return e.traced(name, lambda x: e.flushed(e.inlined(routine, e.flushed(x))), ValueKind.FLOAT32)


def _repeated(period: Routine, cut: Callable[[e.Traced], e.Traced]) -> Routine:
    """An exp2 for any argument, from one for sizes between 1 and 2."""

    def power(x: e.Traced) -> e.Traced:
        clipped = e.at_least(e.at_most(x, 256), -256).to(ValueKind.FLOAT64)
        size = abs(cut(clipped * 2.0**FRACTION_BITS)) * 2.0**-FRACTION_BITS
        skipped = e.floor(size) - 1
        in_period = e.inlined(period, e.copysign(size - skipped, clipped).to(ValueKind.FLOAT32))
        exponent = e.select(clipped.reinterpreted() < 0, -skipped, skipped).to(ValueKind.INT32).to(ValueKind.INT64)
        return (in_period.to(ValueKind.FLOAT64) * ((exponent + 1023) << 52).reinterpreted()).to(ValueKind.FLOAT32)

    return e.traced("its own exp2 from 1 to 2, repeated", power, ValueKind.FLOAT32)
