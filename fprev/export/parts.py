"""A tree that has no plan, as a function for each of its folded parts. Each keeps its running sum in `s`."""

from collections.abc import Sequence
from itertools import groupby

from fprev.export.dialect import Expr, Unexportable, sum_of
from fprev.export.step_writer import Leaf, StepWriter
from fprev.model.numerics.formats import FLOAT64, Format
from fprev.model.numerics.rounding import Rounding
from fprev.model.summation.arithmetic import Arithmetic, Carry, Step
from fprev.model.summation.folding import BIAS_STEP, fold_with_bias
from fprev.model.summation.parts import Item, Part, Placed, additions, shifted
from fprev.model.summation.tree import Tree

MOST_PARTS = 200_000  # a compiler takes too long over more functions

#: The variables, each with its multiplier, whose sum is the leaf that offsets count from.
Base = tuple[tuple[int, str], ...]
_FIRST_LEAF: Base = ((1, "i"),)


class PartWriter:
    """Writes one class of outputs. ``root`` is then the value of its tree."""

    def __init__(self, math: StepWriter, prefix: str, tree: Tree, arithmetic: Arithmetic) -> None:
        self._math = math
        self._dialect = math.dialect
        self._steps = arithmetic.steps
        self._bias = Leaf(arithmetic.step(tree.n - 1), "", is_bias=True)
        self._parts = fold_with_bias(tree, arithmetic.step_of_node, math.domain.bias is not None)
        if len(self._parts) > MOST_PARTS:
            raise Unexportable(f"trees with more than {MOST_PARTS:,} distinct parts")
        compensated = [step.roundings[0].format for step in self._steps if step.carry is not Carry.NONE]
        self._carry = self._variable("carry", compensated or [FLOAT64])
        self._sum = self._carry  #: `s`, with what is known of it at the statement that is being written
        self._functions: dict[int, Expr] = {}  #: by the number of a part, its function's name and result
        for number, part in enumerate(self._parts):
            if part.items:
                self._define(number, f"{prefix}part{number}", *self._running_sum(part))
            elif part.step != BIAS_STEP and self._steps[part.step].unit:
                self._define(number, f"{prefix}part{number}", *self._lone_product(self._steps[part.step]))
        self.root = math.value(self._operand(Placed(len(self._parts) - 1, 0), ()))

    def _define(self, number: int, name: str, body: list[str], result: Expr) -> None:
        dialect = self._dialect
        function = self._functions[number] = dialect.typed(name, result.rounding)
        head = dialect.part_head(name, dialect.types[function.kind])
        dialect.lines += dialect.define(head, body, dialect.passed(result, function.kind))

    def _variable(self, name: str, formats: Sequence[Format]) -> Expr:
        """A variable that takes values of these formats."""
        kind = self._dialect.type_of(*formats)
        widest = next((each for each in formats if all(map(each.holds, formats))), kind)
        return Expr(name, kind, Rounding(widest))

    def _format_after(self, item: Item) -> Format:
        """A format that holds the value of an addition."""
        step = self._steps[item.step]
        return self._math.settled(self._dialect.typed("s", step.roundings[0]), step).format

    def _operand(self, placed: Placed, base: Base) -> Expr | Leaf:
        index = sum_of(placed.offset, *base)
        if function := self._functions.get(placed.part):
            return function.called(["v", index])
        step = self._parts[placed.part].step
        return self._bias if step == BIAS_STEP else Leaf(self._steps[step], index)

    def _lone_product(self, step: Step) -> tuple[list[str], Expr]:
        """The function of a leaf that passes through a unit by itself."""
        on_factors = tuple(each for each in step.scales if each.factor is not None)
        product = Leaf(Step(factors=step.factors, scales=on_factors), "i")
        return self._math.fused_sum(step, [self._math.fused_term(step, product)], 1)

    def _carries(self, part: Part) -> list[Carry]:
        return [self._steps[item.step].carry for item, _ in additions(part.items)]

    def _running_sum(self, part: Part) -> tuple[list[str], Expr]:
        """The body and the result of a part's function."""
        dialect = self._dialect
        items = list(part.items)
        has_carry = any(each is not Carry.NONE for each in self._carries(part))
        formats = [self._format_after(item) for item, _ in additions(items)]
        start = self._operand(part.start, _FIRST_LEAF)
        self._sum = self._variable("s", formats if isinstance(start, Leaf) else [start.format, *formats])
        if isinstance(start, Leaf):
            # A leaf may be fused, so the first addition is taken out of its loop and given the leaf itself.
            first, *items = _with_first_unrolled(items[0]) + items[1:]
            if has_carry or self._steps[first.step].unit:
                lines = [dialect.declare(self._sum), *self._addition(first, _FIRST_LEAF, has_carry, start)]
            else:
                start = self._math.plain_sum(self._steps[first.step], start, self._operand(first.terms[0], _FIRST_LEAF))
        if isinstance(start, Expr):
            if not items:
                return [], start
            lines = [dialect.declare(self._sum, start)]
            self._sum = self._sum._replace(rounding=start.rounding)
        lines += self._statements(items, _FIRST_LEAF, has_carry)
        # A part leaves its carry in `v`, for the part that continues its running sum.
        shared = Expr(dialect.field("carry"), FLOAT64, self._carry.rounding)
        if has_carry:
            inherits = self._carries(self._parts[part.start.part])[-1:] == [Carry.PASSED]
            lines.insert(0, dialect.declare(self._carry, shared if inherits else None))
        if self._carries(part)[-1] is Carry.PASSED:
            lines.append(dialect.store(shared, self._carry))
        return lines, self._sum

    def _statements(self, items: Sequence[Item], base: Base, has_carry: bool) -> list[str]:
        lines = []
        for item in items:
            if not item.rounds:
                lines += self._addition(item, base, has_carry, self._sum)
                continue
            # A round starts from the sum before the loop, or from that of the round before.
            *_, (last, _) = additions(item.body)
            either = self._variable("s", [self._sum.format, self._format_after(last)])
            self._sum = self._sum._replace(rounding=either.rounding)
            counter = f"j{len(base)}"
            body = self._statements(item.body, (*base, (item.stride, counter)), has_carry)
            lines += self._dialect.counted(counter, item.rounds, body)
        return lines

    def _addition(self, item: Item, base: Base, has_carry: bool, running: Expr | Leaf) -> list[str]:
        """The statements that add an item's terms to ``running``, and leave the sum in `s`."""
        math = self._math
        dialect = self._dialect
        step = self._steps[item.step]
        term = self._operand(item.terms[0], base)
        if step.unit:
            filling = [math.fused_term(step, running), *self._fused_terms(step, item, base)]
            before, value = math.fused_sum(step, filling, len(item.terms) + 1)
        elif step.carry is not Carry.NONE:
            before, value = math.compensated_sum(step, running, term, self._carry)
        else:
            before, value = [], math.plain_sum(step, running, term)
        stored = dialect.store(self._sum, value)
        lines = dialect.scoped([*before, stored]) if before else [stored]
        self._sum = self._sum._replace(rounding=Rounding(value.format))
        if has_carry and step.carry is not Carry.PASSED:
            lines.append(dialect.assign("carry", "0.0"))
        return lines

    def _fused_terms(self, step: Step, item: Item, base: Base) -> list[str]:
        """The statements that put an item's terms in the group, with a loop for each run of neighbours."""
        lines = []
        for _, run in groupby(enumerate(item.terms), lambda each: (each[1].part, each[1].offset - each[0])):
            terms = [term for _, term in run]
            if len(terms) > 2:
                line = self._math.fused_term(step, self._operand(terms[0], (*base, (1, "k"))))
                lines += self._dialect.counted("k", len(terms), [line])
            else:
                lines += [self._math.fused_term(step, self._operand(term, base)) for term in terms]
        return lines


def _with_first_unrolled(item: Item) -> list[Item]:
    """The same additions, of which the first is in no loop."""
    if not item.rounds:
        return [item]
    rest = [item._replace(rounds=item.rounds - 1, body=shifted(item.body, item.stride))] if item.rounds > 1 else []
    return [*_with_first_unrolled(item.body[0]), *item.body[1:], *rest]
