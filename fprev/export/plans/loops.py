"""A loop of a plan as statements. Lanes are an array in an inner loop, so that a compiler makes vectors of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from fprev.export.dialect import Dialect, Expr, Summands, Unsupported, is_native, type_of
from fprev.export.plans.arithmetic import PlanSteps, holding
from fprev.model.numerics.formats import Format
from fprev.model.numerics.rounding import Rounding
from fprev.model.plans.join_runs import JoinRun, Repeat, runs_of
from fprev.model.plans.plan import Join, Loop, Take


@dataclass(frozen=True)
class _Variable:
    """An array of running sums in the code, or a single one."""

    name: str
    kind: Format
    count: int


@dataclass(frozen=True)
class _Lane:
    """Where the code keeps one slot of the plan, and what last rounded it."""

    variable: _Variable
    index: int
    rounding: Rounding


@dataclass(frozen=True)
class _Span:
    """Terms of a round that go to evenly spaced lanes of one variable."""

    offset: int
    count: int
    place: _Lane
    step: int


def _sum_of(*terms: tuple[int, str]) -> str:
    """A sum of multiples of names. An empty name is a constant."""
    texts = [str(times) if not name else name if times == 1 else f"{times} * {name}" for times, name in terms if times]
    return " + ".join(texts) or "0"


class LoopWriter:
    """Writes the body of one loop's function, in which `i` is the next term to take."""

    def __init__(self, dialect: Dialect, terms: Summands, zero: float) -> None:
        self._dialect = dialect
        self._terms = terms
        self._zero = zero
        self._math = PlanSteps(dialect)
        self._places: dict[int, _Lane] = {}
        self._names: set[str] = set()
        self._has_taken = False

    def body(self, loop: Loop, start: Expr | None) -> tuple[list[str], Expr]:
        lines = [self._dialect.declare_counter("i", 0)]
        takes = loop.takes
        left = None
        for _, group in groupby(loop.steps, type):
            steps = list(group)
            lines += self._joins([each for each in steps if isinstance(each, Join)])
            for take in (each for each in steps if isinstance(each, Take)):
                lines += self._prepared(take, start if take is takes[0] else None)
                lines += self._take(take, left, is_last=take is takes[-1])
                left = None if take.most else take.granule - 1
        return lines, self._value(self._places[0])

    def _named(self, name: str) -> str:
        number = next(each for each in ("", *range(2, len(self._names) + 2)) if f"{name}{each}" not in self._names)
        self._names.add(f"{name}{number}")
        return f"{name}{number}"

    def _value(self, place: _Lane, *moves: tuple[int, str]) -> Expr:
        is_plain = place.variable.count == 1 and not self._dialect.has_vectors
        index = "" if is_plain else f"[{_sum_of((place.index, ''), *moves)}]"
        return Expr(place.variable.name + index, place.rounding)

    def _slice(self, place: _Lane, count: int | str, step: int, *moves: tuple[int, str]) -> Expr:
        array, start = place.variable.name, place.index
        if moves:
            array += f"[{_sum_of((start, ''), *moves)} :]"
            start = 0
        stop = start + (count - 1) * step + 1 if isinstance(count, int) else _sum_of((start, ""), (step, count))
        return Expr(f"{array}[{start or ''}:{stop}{f':{step}' if step > 1 else ''}]", place.rounding)

    def _assign(self, target: Expr, value: Expr) -> str:
        if value.addends and value.addends[0] == target.text:
            return f"{target.text} += {value.addends[1]}{self._dialect.end}"
        return self._dialect.assign(target.text, value.text)

    def _declared(self, name: str, kind: Format, count: int, first: str = "") -> tuple[_Variable, list[str]]:
        """New running sums. A single one may start from ``first``."""
        dialect, variable = self._dialect, _Variable(self._named(name), kind, count)
        if count > 1:
            return variable, dialect.lanes(variable.name, kind, count, self._zero)
        value = first or dialect.literal(self._zero, kind)
        return variable, [dialect.declare_sum(variable.name, dialect.types[kind], value)]

    def _prepared(self, take: Take, start: Expr | None) -> list[str]:
        """Declares the running sums that it opens."""
        assert take.adder
        slots = sorted(set(take.slots))
        lines = self._widened(self._places.keys() & slots, take.adder)
        if start:
            holding(take.adder, start)
        first = self._math.rounded(start, take.adder).text if start else ""
        if fresh := [each for each in slots if each not in self._places]:
            name = "tail" if self._places else "lane" if len(fresh) > 1 else "running"
            variable, declaration = self._declared(name, type_of(take.adder), len(fresh), first)
            self._places |= {slot: _Lane(variable, index, take.adder) for index, slot in enumerate(fresh)}
            lines += declaration
        if start and len(fresh) > 1:
            lines.append(self._assign(self._value(self._places[0]), Expr(first, take.adder)))
        return lines

    def _widened(self, slots: Iterable[int], adder: Rounding) -> list[str]:
        """Moves the running sums that a wider addition is about to take."""
        narrow = sorted(each for each in slots if self._places[each].variable.kind != type_of(adder))
        if not narrow:
            return []
        if not all(type_of(adder).holds(self._places[each].variable.kind) for each in narrow):
            raise Unsupported("an addition that is narrower than its operands")
        first = self._dialect.held_as(self._value(self._places[narrow[0]]), type_of(adder))
        variable, lines = self._declared("wide", type_of(adder), len(narrow), first.text)
        if len(narrow) > 1:
            for span in self._spans(narrow):
                lines += self._copied(span, _Lane(variable, span.offset, adder))
        self._places |= {slot: _Lane(variable, index, adder) for index, slot in enumerate(narrow)}
        return lines

    def _copied(self, span: _Span, target: _Lane) -> list[str]:
        """Statements that copy a span's running sums to a variable of another type."""

        def copy(into: Expr, source: Expr) -> list[str]:
            return [self._assign(into, self._dialect.held_as(source, target.variable.kind))]

        if span.count == 1:
            return copy(self._value(target), self._value(span.place))
        if self._dialect.has_vectors:
            return copy(self._slice(target, span.count, 1), self._slice(span.place, span.count, span.step))
        body = copy(self._value(target, (1, "j")), self._value(span.place, (span.step, "j")))
        return self._dialect.counted("j", span.count, body)

    def _spans(self, slots: Sequence[int]) -> Iterator[_Span]:
        places = [self._places[each] for each in slots]
        start = 0
        while start < len(places):
            first, *later = places[start:]
            step = later[0].index - first.index if later else 1
            count = 1
            while step > 0 and count <= len(later):
                if later[count - 1] != replace(first, index=first.index + count * step):
                    break
                count += 1
            yield _Span(start, count, first, step if count > 1 else 1)
            start += count

    def _take(self, take: Take, left: int | None, is_last: bool) -> list[str]:
        """At most ``left`` terms are left, if that is known."""
        dialect, width = self._dialect, len(take.slots)
        lines = []
        end = "n"
        if take.most or take.cascade or take.granule not in (1, width):
            end = self._named("end")
            lines.append(dialect.declare_index(end, self._end_of(take)))
        self._has_taken = True
        spans = list(self._spans(take.slots))
        is_whole = take.granule % width == 0
        if is_whole or left is None or left >= width:
            lines += (
                self._cascade(take, spans[0], end, take.cascade) if take.cascade else self._rounds(take, spans, end)
            )
        if not is_whole:
            lines += self._partial_round(take, spans, end)
            if not is_last:
                lines.append(dialect.assign("i", end))
        assert take.adder
        self._places |= {slot: replace(self._places[slot], rounding=take.adder) for slot in take.slots}
        return lines

    def _end_of(self, take: Take) -> str:
        """The term after its last."""
        dialect = self._dialect
        if take.most:
            count = dialect.least("n - i" if self._has_taken else "n", str(take.most))
        else:
            count = "(n - i)" if self._has_taken else "n"
        if take.granule > 1:
            count += f" {dialect.divide} {take.granule} * {take.granule}"
        return f"i + {count}" if self._has_taken else count

    def _add_term(self, running: Expr, take: Take, index: str) -> str:
        return self._assign(running, self._math.add_term(running, take, self._terms, index))

    def _rounds(self, take: Take, spans: Sequence[_Span], end: str) -> list[str]:
        dialect, width = self._dialect, len(take.slots)
        body = []
        if dialect.has_vectors and len(spans) == 1 and (lines := self._all_rounds_at_once(take, spans[0], end)):
            return lines
        for span in spans:
            first = _sum_of((1, "i"), (span.offset, ""))
            if span.count == 1:
                body.append(self._add_term(self._value(span.place), take, first))
            elif dialect.has_vectors:
                lanes = self._slice(span.place, span.count, span.step)
                body.append(self._add_term(lanes, take, f"{first} : i + {span.offset + span.count}"))
            else:
                line = self._add_term(self._value(span.place, (span.step, "j")), take, f"{first} + j")
                body += dialect.counted("j", span.count, [line])
        return dialect.rounds(f"i < {end}" if width == 1 else f"i + {width} <= {end}", width, body)

    def _all_rounds_at_once(self, take: Take, span: _Span, end: str) -> list[str]:
        term = self._math.term(take, self._terms, "i:stop")
        if not (term and take.adder and is_native(take.adder)):
            return []
        lanes = self._slice(span.place, span.count, span.step)
        stop = f"{end} - ({end} - i) % {span.count}"
        holding(take.adder, lanes, term)
        return [
            f"stop = {stop if span.count > 1 else end}",
            f"{lanes.text} = {self._dialect.helper('in_turn', lanes.text, term.text)}",
            "i = stop",
        ]

    def _partial_round(self, take: Take, spans: Sequence[_Span], end: str) -> list[str]:
        dialect, lines = self._dialect, []
        for span in spans:
            first = _sum_of((1, "i"), (span.offset, ""))
            if span.count == 1:
                lines += dialect.block("if", f"{first} < {end}", [self._add_term(self._value(span.place), take, first)])
            elif dialect.has_vectors:
                lanes = self._slice(span.place, "rest", span.step)
                lines.append(f"rest = len(x[{first} : {end}][:{span.count}])")
                lines.append(self._add_term(lanes, take, f"{first} : {first} + rest"))
            else:
                line = self._add_term(self._value(span.place, (span.step, "j")), take, f"{first} + j")
                lines += dialect.counted("j", span.count, dialect.block("if", f"{first} + j < {end}", [line]))
        return lines

    def _cascade(self, take: Take, span: _Span, end: str, levels: Sequence[int]) -> list[str]:
        if not levels:
            return self._rounds(take, [span], end)
        dialect, total = self._dialect, span.place
        stop = self._named("end")
        variable, body = self._declared("block", total.variable.kind, span.count)
        body.append(dialect.declare_index(stop, dialect.least(end, f"i + {levels[-1] * span.count}")))
        own = replace(span, place=_Lane(variable, 0, total.rounding))
        body += self._cascade(take, own, stop, levels[:-1])
        body += self._run(total, own.place, take.adder, [Repeat(span.count, 1, 1)] if span.count > 1 else [])
        return dialect.block("while", f"i < {end}", body)

    def _joins(self, joins: Sequence[Join]) -> Iterator[str]:
        for adder, same in groupby(joins, lambda each: each.adder):
            assert adder
            alike = list(same)
            yield from self._widened({each.into for each in alike}, adder)
            places = dict(self._places)
            for _, group in groupby(alike, lambda it, at=places: (at[it.into].variable, at[it.source].variable)):  # type: ignore[misc]
                own = list(group)
                into, source = places[own[0].into], places[own[0].source]
                for each in own:
                    holding(adder, self._value(places[each.into]), self._value(places[each.source]))
                    self._places[each.into] = replace(places[each.into], rounding=adder)
                indexed = [replace(it, into=places[it.into].index, source=places[it.source].index) for it in own]
                for run in runs_of(indexed):
                    yield from self._join_run(run, into, source)

    def _join_run(self, run: JoinRun, into: _Lane, source: _Lane) -> list[str]:
        into, source = replace(into, index=run.first.into), replace(source, index=run.first.source)
        return self._run(into, source, run.first.adder, run.repeats)

    def _run(self, into: _Lane, source: _Lane, adder: Rounding | None, repeats: Sequence[Repeat]) -> list[str]:
        counters = "mkj"[3 - len(repeats) :]
        inner = repeats[-1] if repeats else None
        moves = list(zip(repeats, counters, strict=True))
        if self._dialect.has_vectors and inner and inner.into and not _feeds_itself(into, source, inner):
            moves.pop()
            a = self._slice(into, inner.times, inner.into, *((each.into, name) for each, name in moves))
            b = self._slice(source, inner.times, inner.into, *((each.source, name) for each, name in moves))
        else:
            a = self._value(into, *((each.into, name) for each, name in moves))
            b = self._value(source, *((each.source, name) for each, name in moves))
        lines = [self._assign(a, self._math.add(a, b, adder))]
        for repeat, counter in reversed(moves):
            lines = self._dialect.counted(counter, repeat.times, lines)
        return lines


def _feeds_itself(into: _Lane, source: _Lane, repeat: Repeat) -> bool:
    """Whether one turn's result is a later turn's operand. A vector operation reads them all first."""
    behind = into.index - source.index
    return into.variable == source.variable and behind > 0 and behind % repeat.into == 0
