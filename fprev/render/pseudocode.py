"""A rule's programs as a few lines to read."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from fprev.analysis.describe.phrases import listed
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.plans.join_runs import JoinRun, folded
from fprev.model.plans.plan import Blocks, Cases, Half, Halves, Loop, Plan, PlanProgram, Shared, Take
from fprev.model.problem.domain import Domain
from fprev.model.summation.arithmetic import Scaling


def pseudocode(program: PlanProgram, domain: Domain) -> list[str]:
    """A function for each plan in a program, and a last line for its result."""
    usual = _first_adder(program.plan)
    finish = program.finish
    total = "f(all terms) + 0" if finish.plus_zero else "f(all terms)"
    if finish.scaling is not Scaling.NONE:
        by = "n" if program.divides_by_length else repr(finish.constant)
        total = f"({total}) {'/' if finish.scaling is Scaling.DIVIDE else '*'} {by}"
    notes = [f"additions are in {_rounding(usual)}"] if usual else []
    if program.factor:
        notes.append(f"inputs are read as {_rounding(program.factor)}")
    if program.from_zero:
        notes.append("sums start from +0")
    result = f"result = {total}, in {', then '.join(map(_rounding, finish.roundings))}; {'; '.join(notes)}"
    return [*_Listing(usual).functions(program.plan, domain.has_products), result]


def _rounding(rounding: Rounding) -> str:
    text = str(rounding.format) if rounding.mode is Mode.NEAREST_EVEN else f"{rounding.format} {rounding.mode}"
    return text if rounding.flush is Flush.NEVER else f"{text}, flushed"


def _slots(slots: Sequence[int]) -> str:
    step = slots[1] - slots[0] if len(slots) > 1 else 1
    if len(slots) > 3 and step > 1 and list(slots) == list(range(slots[0], slots[-1] + 1, step)):
        return f"s[{slots[0]}, {slots[1]}, ..., {slots[-1]}]"
    runs = [[slot for _, slot in run] for _, run in groupby(enumerate(slots), lambda each: each[1] - each[0])]
    return f"s[{', '.join(f'{it[0]}..{it[-1]}' if len(it) > 1 else str(it[0]) for it in runs)}]"


class _Listing:
    """Writes plans as functions. An addition's precision is stated only where it is not the ``usual`` one."""

    def __init__(self, usual: Rounding | None) -> None:
        self._usual = usual
        self._pending: list[tuple[str, Plan, bool]] = []

    def functions(self, whole: Plan, of_products: bool) -> Iterator[str]:
        self._named(whole, of_products)
        for name, plan, has_products in self._pending:  # which grows as the bodies name more
            yield f"{name}(n terms):"
            yield from (f"  {line}" for line in self._body(name, plan, has_products))

    def _named(self, plan: Plan, has_products: bool) -> str:
        number = len(self._pending)
        name = "fgh"[number] if number < 3 else f"f{number + 1}"
        self._pending.append((name, plan, has_products))
        return name

    def _in(self, adder: Rounding | None) -> str:
        return f"  [{_rounding(adder)}]" if adder and adder != self._usual else ""

    def _body(self, name: str, plan: Plan, has_products: bool) -> Iterator[str]:
        match plan:
            case Loop():
                for step in folded(plan):
                    yield from self._take(step, has_products) if isinstance(step, Take) else self._joins(step)
                yield "return s[0]"
            case Halves():
                yield f"if n > {plan.above:,}:"
                yield f"  h = {_half(plan)}"
                yield f"  return {name}(the first h) + {name}(the rest){self._in(plan.adder)}"
                if isinstance(plan.inner, Halves):
                    yield f"return {self._named(plan.inner, has_products)}(the terms)"
                else:
                    yield from self._body(name, plan.inner, has_products)
            case Cases():
                for limit, each in zip(plan.limits, plan.plans, strict=False):
                    yield f"if n <= {limit:,}: return {self._named(each, has_products)}(the terms)"
                yield f"return {self._named(plan.plans[-1], has_products)}(the terms)"
            case Blocks():
                yield f"cut the terms into {_cut(plan)}"
                inner = self._named(plan.inner, has_products)
                if isinstance(plan.outer, Loop) and plan.outer.is_chain and len(plan.outer.steps) == 1:
                    yield f"return {inner}(each), added left to right{self._in(plan.outer.takes[0].adder)}"
                else:
                    yield f"return {self._named(plan.outer, False)}({inner}(each))"

    def _take(self, take: Take, has_products: bool) -> Iterator[str]:
        term = "term"
        if has_products:
            term = "rounded product" if take.product else "fused product"
        target = _slots(take.slots)
        if len(take.slots) not in (1, take.granule):
            target += " in turn"
        target += self._in(take.adder)
        if take.product and take.product != take.adder:
            target += f"  [products in {_rounding(take.product)}]"
        if take.granule == 1:
            yield f"each {term} that is left goes to {target}"
        else:
            yield f"while {take.granule} are left: the next {take.granule} {term}s go to {target}"
        if take.cascade:
            yield f"  (each lane in runs of {listed([f'{each:,}' for each in take.cascade])}, whose totals it adds)"

    def _joins(self, run: JoinRun) -> list[str]:
        pairs = run.pairs()
        precision = self._in(run.first.adder)
        into = list(dict.fromkeys(each for each, _ in pairs))
        sources = [[source for own, source in pairs if own == each] for each in into]
        if len(into) == 1 < len(pairs):
            return [f"{_slots(into)} += {_slots(sources[0])}, one by one{precision}"]
        if len(into) * len(sources[0]) == len(pairs):
            return [f"{_slots(into)} += {', then '.join(map(_slots, zip(*sources, strict=True)))}{precision}"]
        return [f"s[{a}] += s[{b}]{precision}" for a, b in pairs]


def _half(plan: Halves) -> str:
    if plan.half is Half.POWER:
        return f"the largest {plan.granule} * 2^k below n" if plan.granule > 1 else "the largest 2^k below n"
    text = f"n/2, rounded {plan.half}"
    return f"{text} to a multiple of {plan.granule}" if plan.granule > 1 else text


def _cut(plan: Blocks) -> str:
    if isinstance(cut := plan.cut, Shared):
        text = f"{cut.parts} equal parts, rounded up"
        return f"{text} to multiples of {cut.granule}" if cut.granule > 1 else text
    text = f"blocks of {', then '.join(f'{each:,}' for each in cut.sizes)}"
    return f"{text}, with the first and the last equally short" if cut.centred else text


def _first_adder(plan: Plan) -> Rounding | None:
    """The addition that takes the first terms of a long sum."""
    while isinstance(plan, Halves | Blocks | Cases):
        plan = plan.plans[-1] if isinstance(plan, Cases) else plan.inner
    return plan.takes[0].adder if isinstance(plan, Loop) else None
