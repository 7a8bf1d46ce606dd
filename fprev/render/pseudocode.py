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
    return _Writer(program, domain).lines()


def _rounding(rounding: Rounding) -> str:
    mode = f" {rounding.mode}" * (rounding.mode is not Mode.NEAREST_EVEN)
    return f"{rounding.format}{mode}" + ", flushed" * (rounding.flush is not Flush.NEVER)


def _slots(slots: Sequence[int]) -> str:
    step = slots[1] - slots[0] if len(slots) > 1 else 1
    if len(slots) > 3 and step > 1 and list(slots) == list(range(slots[0], slots[-1] + 1, step)):
        return f"s[{slots[0]}, {slots[1]}, ..., {slots[-1]}]"
    runs = [[slot for _, slot in run] for _, run in groupby(enumerate(slots), lambda each: each[1] - each[0])]
    return f"s[{', '.join(f'{it[0]}..{it[-1]}' if len(it) > 1 else str(it[0]) for it in runs)}]"


class _Writer:
    def __init__(self, program: PlanProgram, domain: Domain) -> None:
        self._program, self._domain = program, domain
        self._usual = _first_adder(program.plan)
        self._pending: list[tuple[str, Plan, bool]] = []

    def lines(self) -> list[str]:
        program, finish = self._program, self._program.finish
        self._named(program.plan, self._domain.has_products)
        lines = []
        for name, plan, has_products in self._pending:
            lines += [f"{name}(n terms):", *(f"  {line}" for line in self._body(name, plan, has_products))]
        total = "f(all terms)" + " + 0" * finish.plus_zero
        if finish.scaling is not Scaling.NONE:
            by = "n" if program.divides_by_length else repr(finish.constant)
            total = f"({total}) {'/' if finish.scaling is Scaling.DIVIDE else '*'} {by}"
        notes = [f"additions are in {_rounding(self._usual)}"] if self._usual else []
        notes += [f"inputs are read as {_rounding(program.factor)}"] if program.factor else []
        notes += ["sums start from +0"] * program.from_zero
        return [*lines, f"result = {total}, in {', then '.join(map(_rounding, finish.roundings))}; {'; '.join(notes)}"]

    def _named(self, plan: Plan, has_products: bool) -> str:
        number = len(self._pending)
        self._pending.append(("fgh"[number] if number < 3 else f"f{number + 1}", plan, has_products))
        return self._pending[-1][0]

    def _in(self, adder: Rounding | None) -> str:
        return f"  [{_rounding(adder)}]" if adder and adder != self._usual else ""

    def _body(self, name: str, plan: Plan, has_products: bool) -> Iterator[str]:
        match plan:
            case Loop():
                for step in folded(plan):
                    yield from self._take(step, has_products) if isinstance(step, Take) else self._joins(step)
                yield "return s[0]"
            case Halves():
                multiple = f" to a multiple of {plan.granule}" * (plan.granule > 1)
                half = f"n/2, rounded {plan.half}{multiple}"
                if plan.half is Half.POWER:
                    half = "the largest " + f"{plan.granule} * " * (plan.granule > 1) + "2^k below n"
                yield f"if n > {plan.above:,}:"
                yield f"  h = {half}"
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
        width, slots = len(take.slots), _slots(take.slots)
        terms = "term" if not has_products else "fused product" if not take.product else "rounded product"
        own = self._in(take.adder) + f"  [products in {take.product and _rounding(take.product)}]" * (
            take.product not in (None, take.adder)
        )
        if take.granule == 1:
            yield f"each {terms} that is left goes to {slots}{' in turn' * (width > 1)}{own}"
        else:
            turn = " in turn" * (1 < width != take.granule)
            yield f"while {take.granule} are left: the next {take.granule} {terms}s go to {slots}{turn}{own}"
        if take.cascade:
            yield f"  (each lane in runs of {listed([f'{each:,}' for each in take.cascade])}, whose totals it adds)"

    def _joins(self, run: JoinRun) -> Iterator[str]:
        pairs = list(run.pairs())
        into = list(dict.fromkeys(each for each, _ in pairs))
        sources = [[source for own, source in pairs if own == each] for each in into]
        if len(into) == 1:
            added = _slots(sources[0]) + ", one by one" * (len(pairs) > 1)
        elif len(into) * len(sources[0]) == len(pairs):
            added = ", then ".join(_slots(list(each)) for each in zip(*sources, strict=True))
        else:
            yield from (f"s[{a}] += s[{b}]{self._in(run.first.adder)}" for a, b in pairs)
            return
        yield f"{_slots(into)} += {added}{self._in(run.first.adder)}"


def _cut(plan: Blocks) -> str:
    if isinstance(cut := plan.cut, Shared):
        return f"{cut.parts} equal parts, rounded up" + f" to multiples of {cut.granule}" * (cut.granule > 1)
    sizes = ", then ".join(f"{each:,}" for each in cut.sizes)
    return f"blocks of {sizes}" + ", with the first and the last equally short" * cut.centred


def _first_adder(plan: Plan) -> Rounding | None:
    if isinstance(plan, Halves | Blocks):
        return _first_adder(plan.inner)
    return (
        plan.takes[0].adder
        if isinstance(plan, Loop)
        else _first_adder(plan.plans[-1])
        if isinstance(plan, Cases)
        else None
    )
