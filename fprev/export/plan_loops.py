"""A loop of a plan as statements. Lanes are an array in an inner loop, so that a compiler makes vectors of them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count, groupby
from typing import NamedTuple

from fprev.export.dialect import Expr, Summands, Unsupported, sum_of
from fprev.export.operations import Operations, Product, changes_nothing
from fprev.model.numerics.formats import Format
from fprev.model.numerics.rounding import Mode, Rounding
from fprev.model.plans.join_runs import Stride, runs_of
from fprev.model.plans.plan import Join, Loop, Take


def holding(adder: Rounding | None, *operands: Expr | Product) -> Rounding:
    """The adder, if it passes each rounded operand unchanged. It must, since the other may be an empty sum."""
    assert adder
    if adder.mode is not Mode.NEAREST_EVEN:
        raise Unsupported(f"rounding {adder.mode}")
    if not all(changes_nothing(adder, each.rounding) for each in operands if isinstance(each, Expr)):
        raise Unsupported("an addition that is narrower than its operands")
    return adder


class _Variable(NamedTuple):
    """An array of running sums in the code, or a single one."""

    name: str
    kind: Format
    length: int


class _Lanes(NamedTuple):
    """Evenly spaced running sums of one variable, and what last rounded them."""

    variable: _Variable
    rounding: Rounding
    first: int = 0
    width: int = 1
    step: int = 1


class LoopWriter:
    """Writes the body of one loop's function, in which `i` is the next term to take."""

    def __init__(self, math: Operations, terms: Summands, zero: float) -> None:
        self._math = math
        self._dialect = math.dialect
        self._terms = terms
        self._zero = zero
        self._slots: dict[int, _Lanes] = {}  #: where the code keeps each slot of the plan
        self._names: set[str] = set()

    def body(self, loop: Loop, start: Expr | None) -> tuple[list[str], Expr]:
        """Its statements and its result. Slot 0 may begin as ``start``."""
        lines = [self._dialect.declare_counter("i", 0)]
        takes = loop.takes
        left = None
        for _, group in groupby(loop.steps, type):
            steps = list(group)
            lines += self._joins([each for each in steps if isinstance(each, Join)])
            for take in (each for each in steps if isinstance(each, Take)):
                is_first = take is takes[0]
                lines += self._opened(take, start if is_first else None)
                lines += self._take(take, left, is_first, is_last=take is takes[-1])
                left = None if take.most else take.granule - 1
        return lines, self._value(self._slots[0])

    def _named(self, stem: str) -> str:
        names = (stem if number == 1 else f"{stem}{number}" for number in count(1))
        name = next(each for each in names if each not in self._names)
        self._names.add(name)
        return name

    def _indices(self, first: int, width: int, step: int, *moves: tuple[int, str]) -> str:
        """The index of each of several lanes: a slice, or else an expression in the counter of `_for_each`."""
        if width == 1:
            return sum_of(first, *moves)
        if not self._dialect.has_vectors:
            return sum_of(first, *moves, (step, "j"))
        ends = f"{sum_of(first, *moves)}:{sum_of(first + (width - 1) * step + 1, *moves)}"
        return ends if step == 1 else f"{ends}:{step}"

    def _for_each(self, lanes: _Lanes, statement: str) -> list[str]:
        if lanes.width == 1 or self._dialect.has_vectors:
            return [statement]
        return self._dialect.counted("j", lanes.width, [statement])

    def _value(self, lanes: _Lanes, *moves: tuple[int, str]) -> Expr:
        text, kind, length = lanes.variable
        if length > 1:
            text += f"[{self._indices(lanes.first, lanes.width, lanes.step, *moves)}]"
        return Expr(text, kind, lanes.rounding)

    def _spans(self, slots: Sequence[int]) -> Iterator[tuple[int, _Lanes]]:
        """These slots as runs of evenly spaced lanes, each with its place among them."""
        places = [self._slots[each] for each in slots]
        start = 0
        while start < len(places):
            lane, *later = places[start:]
            step = max(1, later[0].first - lane.first) if later else 1
            width = 1
            while width <= len(later) and later[width - 1] == lane._replace(first=lane.first + width * step):
                width += 1
            yield start, lane._replace(width=width, step=step)
            start += width

    def _declared(self, stem: str, adder: Rounding, width: int, start: Expr | None = None) -> tuple[_Lanes, list[str]]:
        """New running sums, and their declaration. The first may begin as ``start``."""
        dialect = self._dialect
        variable = _Variable(self._named(stem), dialect.type_of(adder.format), width)
        first = self._value(_Lanes(variable, adder))
        if width == 1:
            lines = [dialect.declare(first, start, self._zero)]
        else:
            lines = dialect.lanes(variable.name, variable.kind, width, self._zero)
            lines += [dialect.store(first, start)] if start else []
        return _Lanes(variable, adder, width=width), lines

    def _keep(self, slots: Iterable[int], lanes: _Lanes) -> None:
        self._slots |= {slot: lanes._replace(first=index, width=1) for index, slot in enumerate(slots)}

    def _opened(self, take: Take, start: Expr | None) -> list[str]:
        """Declares the running sums that a take is the first to use."""
        adder = holding(take.adder, start) if start else holding(take.adder)
        lines = self._widened(self._slots.keys() & take.slots, adder)
        if fresh := sorted(set(take.slots) - self._slots.keys()):
            stem = "lane" if len(fresh) > 1 else "running"
            lanes, declaration = self._declared("tail" if self._slots else stem, adder, len(fresh), start)
            self._keep(fresh, lanes)
            lines += declaration
        return lines

    def _widened(self, slots: Iterable[int], adder: Rounding) -> list[str]:
        """Moves the running sums that a wider addition is about to take."""
        kind = self._dialect.type_of(adder.format)
        narrow = sorted(each for each in slots if self._slots[each].variable.kind != kind)
        if not narrow:
            return []
        holding(adder, *(self._value(self._slots[each]) for each in narrow))
        if len(narrow) == 1:
            wide, lines = self._declared("wide", adder, 1, self._value(self._slots[narrow[0]]))
        else:
            wide, lines = self._declared("wide", adder, len(narrow))
            for offset, span in self._spans(narrow):
                target = self._value(wide._replace(first=offset, width=span.width))
                lines += self._for_each(span, self._dialect.store(target, self._value(span)))
        self._keep(narrow, wide)
        return lines

    def _take(self, take: Take, left: int | None, is_first: bool, is_last: bool) -> list[str]:
        """The statements of a take, before which at most ``left`` terms are left, if that is known."""
        dialect = self._dialect
        width = len(take.slots)
        lines = []
        end = "n"
        if take.most or take.cascade or take.granule not in (1, width):
            end = self._named("end")
            lines.append(dialect.declare_index(end, self._end_of(take, is_first)))
        spans = list(self._spans(take.slots))
        has_whole_rounds = take.granule % width == 0
        if has_whole_rounds or left is None or left >= width:
            lines += self._cascade(take, spans, end, take.cascade)
        if not has_whole_rounds:
            lines += self._partial_round(take, spans, end)
            lines += [] if is_last else [dialect.assign("i", end)]
        self._slots |= {slot: self._slots[slot]._replace(rounding=holding(take.adder)) for slot in take.slots}
        return lines

    def _end_of(self, take: Take, is_first: bool) -> str:
        """The term after its last."""
        terms = "n" if is_first else "(n - i)"
        if take.most:
            terms = self._dialect.least("n" if is_first else "n - i", str(take.most))
        if take.granule > 1:
            terms += f" {self._dialect.divide} {take.granule} * {take.granule}"
        return terms if is_first else f"i + {terms}"

    def _term(self, take: Take, index: str) -> Expr | Product:
        dialect = self._dialect
        terms = self._terms
        elements = [dialect.typed(dialect.element(terms, name, index), terms.elements) for name in terms.names]
        x, *others = (self._math.rounded(each, terms.factor) if terms.factor else each for each in elements)
        if not others:
            return x
        return self._math.rounded(Product(x, *others), take.product) if take.product else Product(x, *others)

    def _added(self, running: Expr, value: Expr | Product, adder: Rounding | None) -> str:
        return self._dialect.store(running, self._math.add(running, value, holding(adder, running, value)))

    def _cascade(self, take: Take, spans: Sequence[tuple[int, _Lanes]], end: str, levels: Sequence[int]) -> list[str]:
        """All the whole rounds, in nested blocks of these numbers of rounds."""
        if not levels:
            return self._rounds(take, spans, end)
        ((_, total),) = spans
        dialect = self._dialect
        stop = self._named("end")
        block, body = self._declared("block", total.rounding, total.width)
        body.append(dialect.declare_index(stop, dialect.least(end, f"i + {levels[-1] * total.width}")))
        body += self._cascade(take, [(0, block)], stop, levels[:-1])
        body += self._for_each(total, self._added(self._value(total), self._value(block), take.adder))
        return dialect.block("while", f"i < {end}", *body)

    def _rounds(self, take: Take, spans: Sequence[tuple[int, _Lanes]], end: str) -> list[str]:
        dialect = self._dialect
        width = len(take.slots)
        if dialect.has_vectors and len(spans) == 1 and (lines := self._all_rounds_at_once(take, spans[0][1], end)):
            return lines
        body = []
        for offset, span in spans:
            term = self._term(take, self._indices(offset, span.width, 1, (1, "i")))
            body += self._for_each(span, self._added(self._value(span), term, take.adder))
        return dialect.rounds(f"i < {end}" if width == 1 else f"i + {width} <= {end}", width, body)

    def _all_rounds_at_once(self, take: Take, span: _Lanes, end: str) -> list[str]:
        """One call of NumPy in place of the loop, if the additions are its own."""
        lanes = self._value(span)
        terms = self._term(take, "i:stop")
        if isinstance(terms, Product) or not self._math.is_native(holding(take.adder, lanes, terms)):
            return []
        sums = self._dialect.helper("in_turn", lanes.text, self._dialect.passed(terms, lanes.kind))
        stop = f"{end} - ({end} - i) % {span.width}" if span.width > 1 else end
        return [f"stop = {stop}", f"{lanes.text} = {sums}", "i = stop"]

    def _partial_round(self, take: Take, spans: Sequence[tuple[int, _Lanes]], end: str) -> list[str]:
        lines = []
        for offset, span in spans:
            turn = 0 if span.width == 1 else 1
            index = sum_of(offset, (1, "i"), (turn, "j"))
            lane = self._value(span._replace(width=1), (turn * span.step, "j"))
            test = self._dialect.block("if", f"{index} < {end}", self._added(lane, self._term(take, index), take.adder))
            lines += self._dialect.counted("j", span.width, test) if turn else test
        return lines

    def _joins(self, joins: Sequence[Join]) -> Iterator[str]:
        for given, same in groupby(joins, lambda each: each.adder):
            adder = holding(given)
            alike = list(same)
            yield from self._widened({each.into for each in alike}, adder)
            pairs = [(self._slots[each.into], self._slots[each.source]) for each in alike]
            for _, group in groupby(pairs, lambda pair: (pair[0].variable, pair[1].variable)):
                own = list(group)
                holding(adder, *(self._value(lane) for pair in own for lane in pair))
                into, source = (each._replace(rounding=adder) for each in own[0])
                for run in runs_of([Join(a.first, b.first, adder) for a, b in own]):
                    firsts = into._replace(first=run.first.into), source._replace(first=run.first.source)
                    yield from self._join_run(*firsts, run.strides)
            self._slots |= {each.into: self._slots[each.into]._replace(rounding=adder) for each in alike}

    def _join_run(self, into: _Lanes, source: _Lanes, strides: Sequence[Stride]) -> list[str]:
        loops = list(zip(strides, "mkj"[3 - len(strides) :], strict=True))
        if strides and _is_a_vector(into, source, strides[-1]):
            inner, _ = loops.pop()
            into, source = (each._replace(width=inner.times, step=inner.into) for each in (into, source))
        a = self._value(into, *((stride.into, counter) for stride, counter in loops))
        b = self._value(source, *((stride.source, counter) for stride, counter in loops))
        lines = self._for_each(into, self._added(a, b, into.rounding))
        for stride, counter in reversed(loops):
            lines = self._dialect.counted(counter, stride.times, lines)
        return lines


def _is_a_vector(into: _Lanes, source: _Lanes, stride: Stride) -> bool:
    """Whether its turns go lane by lane, and none takes the result of another. A vector operation reads all first."""
    behind = into.first - source.first
    return stride.into > 0 and not (into.variable == source.variable and behind > 0 and behind % stride.into == 0)
