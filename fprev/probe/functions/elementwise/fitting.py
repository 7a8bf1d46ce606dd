"""From an elementwise target to its draft: a known algorithm or a table for each class of outputs."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np

from fprev.model.functions.building import FormulaBuilder
from fprev.model.functions.routine import Routine, ValueKind
from fprev.model.functions.tables import every_value, listing
from fprev.model.numerics.formats import FLOAT32, Bools, convert
from fprev.probe.checks.checker import Mismatch
from fprev.probe.draft import Draft
from fprev.probe.functions.elementwise import arguments
from fprev.probe.functions.elementwise.arguments import Columns, hard_cases, is_narrow, joined, parting, unlike
from fprev.probe.functions.elementwise.candidates import near_candidates
from fprev.probe.functions.elementwise.grouping import ALIKE, OutputGrouping, TooManyClasses
from fprev.probe.functions.elementwise.independence import whole_shape
from fprev.probe.functions.elementwise.sampling import LARGE, Sampler, larger_samplers
from fprev.probe.functions.elementwise.tabulating import TableReader
from fprev.probe.functions.formula_checks import first_mismatch
from fprev.probe.functions.subject import AnsweredCall, Subject
from fprev.probe.symptoms import Refusal, Symptom

_ORDINARY_CALLS = 64
_ATTEMPTS = 4
#: Bounds on one piece of work at the target's own shape. Within them, each output is given each 16-bit value.
_MOST_CALLS, _MOST_ELEMENTS = 2**16, 2**28
_MOST_TAIL_CALLS = 2**13
#: Values with which a class is held against a larger shape, and bounds on the calls for them.
_EXAMPLES, _EXAMPLE_CALLS = 2**14, 32


def draft_elementwise(subject: Subject, trusts_periods: bool = False, more: Sequence[Routine] = ()) -> Draft | None:
    """None if its outputs are computed in too many ways.

    :param trusts_periods: whether binades that repeat are left unread.
    :param more: candidates beside the known algorithms.
    """
    with subject.caller.phase("arithmetic"), suppress(TooManyClasses):
        grouping = OutputGrouping(subject)
        grouping.tell(arguments.moderate(subject.domain.dtypes, _ORDINARY_CALLS, subject.random))
        candidates = [*more, *near_candidates(subject.domain, grouping.examples)]
        if not candidates:
            _require_room_for_a_table(subject)
        # Only now, since another shape may change a target that compiles itself.
        with larger_samplers(subject) as larger:
            return _Fitting(subject, grouping, candidates, larger, trusts_periods).draft()
    return None


def _require_room_for_a_table(subject: Subject) -> None:
    domain = subject.domain
    if len(domain.dtypes) > 1:
        raise Refusal(Symptom.NO_ALGORITHM, what=f"{len(domain.dtypes)} arguments")
    if not is_narrow(domain.dtypes) and {*domain.dtypes, domain.result} != {FLOAT32}:
        raise Refusal(Symptom.NO_ALGORITHM, what=domain.dtype_text)
    if not is_narrow(domain.dtypes) and not subject.caller.request.reads_tables:
        raise Refusal(Symptom.TABLE_NOT_ASKED_FOR)


class _Alike(NamedTuple):
    """A class of outputs."""

    first: int
    size: int
    example: AnsweredCall  #: what they gave at the target's own shape
    sampler: Sampler  #: they, or a larger shape that gives the same


class _Fitting:
    def __init__(
        self,
        subject: Subject,
        grouping: OutputGrouping,
        candidates: list[Routine],
        larger: list[Sampler],
        trusts_periods: bool,
    ) -> None:
        self._subject = subject
        self._grouping = grouping
        self._candidates = candidates
        self._larger = larger
        self._trusts_periods = trusts_periods
        self._formats = subject.domain.dtypes
        self._random = subject.random
        self._readers: dict[Sampler, TableReader] = {}
        self._checks = Counter[str]()

    def draft(self) -> Draft:
        """Starts again whenever a check shows another class, or refutes a routine."""
        grouping = self._grouping
        grouping.tell(self._telling_arguments())
        for _ in range(_ATTEMPTS):
            self._checks = Counter()
            places = grouping.places
            routines = self._routines([self._class_of(places == number) for number in range(len(grouping.firsts))])
            builder = FormulaBuilder(self._subject.domain)
            builder.apply_each("the result", routines, places.reshape(whole_shape(builder.domain)), *builder.inputs)
            formula = builder.formula()
            with self._subject.caller.phase("checks"):
                mismatch = first_mismatch(self._subject, formula, None, (), self._checks)
            if mismatch:
                self._learn_from(mismatch)
            elif places is grouping.places:
                self._checks[ALIKE] = len(grouping.example(0).result)
                return Draft(self._subject.caller, checks=self._checks, formula=formula)
        raise Refusal(Symptom.NO_ROUTINE_HOLDS)

    def _telling_arguments(self) -> Columns:
        """Those that may show a class which ordinary ones do not: where candidates, or the larger shapes, disagree."""
        formats = self._formats
        if is_narrow(formats) and self._can_afford(_MOST_CALLS):
            return [every_value(formats[0])]
        pool = hard_cases(self._candidates, formats)
        if not is_narrow(formats):
            ordinary = arguments.moderate(formats, 2 * LARGE, self._random)
            pool = joined(pool, ordinary, arguments.scattered(formats, LARGE // 2, self._random))
        results = [each(*pool) for each in self._candidates]
        results += [each(pool, "values of every binade").result for each in self._larger]
        telling = parting(pool, results)
        return joined(telling, arguments.specials(formats)) if len(formats) == 1 else telling

    def _can_afford(self, calls: int) -> bool:
        return calls <= _MOST_CALLS and calls * len(self._grouping.places) <= _MOST_ELEMENTS

    def _class_of(self, members: Bools) -> _Alike:
        own = Sampler(self._subject, members)
        first = int(members.argmax())
        told = self._grouping.example(first)
        count = min(_EXAMPLES, _EXAMPLE_CALLS * own.dealer.size)
        if len(self._formats) == 1:  # what all outputs were given at once must give the same side by side
            mixed = self._random.permutation(len(told.result))[:count]
            if unlike(own([told.arrays[0][mixed]], "special values").result, told.result[mixed]).any():
                raise Refusal(Symptom.NOT_ITS_OWN)
        drawn = own(arguments.moderate(self._formats, count, self._random), "ordinary values")
        example = AnsweredCall(joined(told.arrays, drawn.arrays), np.append(told.result, drawn.result))
        stand_ins = (self._stand_in(each, example) for each in self._larger)
        sampler = next(filter(None, stand_ins), own)
        return _Alike(first, own.dealer.size, example, sampler)

    def _stand_in(self, larger: Sampler, example: AnsweredCall) -> Sampler | None:
        """The outputs of a larger shape that give what a class gives, if most do. That shape may have a tail too."""
        members = np.ones(LARGE, bool)
        for turn in self._grouping.splits:
            result = larger.subject([each[turn] for each in example.arrays], ALIKE).result
            members &= ~unlike(result.ravel(), example.result[turn : turn + 1])
        if members.mean() < 0.5:
            return None
        sampler = larger if members.all() else Sampler(larger.subject, members)
        *columns, expected = (np.resize(each, LARGE) for each in (*example.arrays, example.result))
        return None if unlike(sampler(columns, "ordinary values").result, expected).any() else sampler

    def _is_larger(self, sampler: Sampler) -> bool:
        return sampler.subject is not self._subject

    def _routines(self, classes: Sequence[_Alike]) -> list[Routine]:
        if is_narrow(self._formats):
            return list(map(self._listed, classes))
        known = [self._survivor(each, self._candidates) for each in classes]
        # Whatever can be refused quickly is, before any table is read.
        for each, routine in zip(classes, known, strict=True):
            if not routine and each.sampler not in self._readers:
                _require_room_for_a_table(self._subject)
                self._readers[each.sampler] = TableReader(each.sampler, self._candidates)
        return [routine or self._tabulated(each) for each, routine in zip(classes, known, strict=True)]

    def _listed(self, outputs: _Alike) -> Routine:
        values = every_value(self._formats[0])
        size = outputs.sampler.dealer.size
        calls = -(-len(values) // size)
        if not self._is_larger(outputs.sampler) and not self._can_afford(calls):
            raise Refusal(Symptom.TOO_SMALL_TO_READ, outputs=size)
        routine = listing(self._formats[0], outputs.sampler([values], "every input").result)
        if unlike(routine(*outputs.example.arrays), outputs.example.result).any():
            raise Refusal(Symptom.NOT_ITS_OWN)
        self._note(outputs, f"all {len(values):,} inputs", calls)
        return routine

    def _tabulated(self, outputs: _Alike) -> Routine:
        reader = self._readers[outputs.sampler]
        if self._trusts_periods and reader.by_its_period and self._survivor(outputs, [reader.by_its_period]):
            return reader.by_its_period
        if not self._survivor(outputs, [reader.whole]):
            raise Refusal(Symptom.NOT_ITS_OWN)
        self._note(outputs, "all 2^32 inputs", 2**32 // outputs.sampler.dealer.size)
        return reader.whole

    def _survivor(self, outputs: _Alike, candidates: Sequence[Routine]) -> Routine | None:
        """The first candidate that matches on all hard cases, and in volume or as near to that as can be afforded."""
        sampler = outputs.sampler
        left = _explaining(candidates, outputs.example)
        is_tail = 2 * sampler.dealer.size < sampler.dealer.outputs
        most_calls = min(_MOST_TAIL_CALLS if is_tail else _MOST_CALLS, _MOST_ELEMENTS // sampler.dealer.outputs)
        batch = sampler.dealer.size * int(np.clip(LARGE // sampler.dealer.size, 1, 2**8))
        calls = values = 0
        volume = arguments.in_volume(self._formats, batch, self._random)
        for columns in chain([hard_cases(left, self._formats)], volume):
            if not left or calls >= most_calls:
                break
            columns = [each[: most_calls * sampler.dealer.size] for each in columns]
            left = self._confirmed(left, sampler, sampler(columns, "values of every binade"))
            calls += -(-len(columns[0]) // sampler.dealer.size)
            values += len(columns[0])
        if len(left) > 1 and not self._is_larger(sampler):
            left = self._parted(left, outputs.first)
        if left:
            self._note(outputs, f"{values:,} values of every binade", calls)
        return left[0] if left else None

    def _confirmed(self, candidates: Sequence[Routine], sampler: Sampler, example: AnsweredCall) -> list[Routine]:
        """The candidates that explain an example. A result that refutes one must come again, among other neighbours."""
        left = []
        for candidate in candidates:
            wrong = np.flatnonzero(unlike(candidate(*example.arrays), example.result))[:1]
            if not len(wrong):
                left.append(candidate)
                continue
            columns = [each[wrong] for each in example.arrays]
            self._grouping.tell(columns)
            again = [each.result[-1:] for each in self._grouping.examples]
            if unlike(np.concatenate([*again, sampler(columns, ALIKE).result]), example.result[wrong]).all():
                raise Refusal(Symptom.NOT_ITS_OWN)
        return left

    def _parted(self, survivors: Sequence[Routine], output: int) -> list[Routine]:
        """Asks only about values on which the survivors differ. Those that are left agree on the whole volume."""
        left = list(survivors)
        for columns in arguments.in_volume(self._formats, LARGE, self._random):
            if len(left) > 1 and len((telling := parting(columns, [each(*columns) for each in left]))[0]):
                self._grouping.tell(telling)
                left = _explaining(left, self._grouping.example(output))
        return left

    def _note(self, outputs: _Alike, what: str, calls: int) -> None:
        whose = f" for {outputs.size:,} of the outputs" if len(self._grouping.firsts) > 1 else ""
        where = ", at a larger shape" if self._is_larger(outputs.sampler) else ""
        self._checks[f"{what}{whose}{where}"] += calls

    def _learn_from(self, mismatch: Mismatch) -> None:
        """Gives all outputs the arguments on which one was wrong. That one must give the same again."""
        domain = self._subject.domain
        output = int(np.ravel_multi_index(mismatch.output, domain.result_shape)) if mismatch.output else 0
        wholes = (np.broadcast_to(each, whole_shape(domain)) for each in mismatch.operands)
        own = zip(wholes, self._formats, strict=True)
        self._subject.caller.require_steady(mismatch.operands, 2, mismatch.results)
        self._grouping.tell([convert(each.flat[[output]], ValueKind.holding(format).as_format) for each, format in own])
        again = self._grouping.example(output).result[-1:]
        if unlike(again, np.array([mismatch.got], again.dtype)).any():
            raise Refusal(Symptom.NOT_ITS_OWN)


def _explaining(candidates: Sequence[Routine], example: AnsweredCall) -> list[Routine]:
    return [each for each in candidates if not unlike(each(*example.arrays), example.result).any()]
