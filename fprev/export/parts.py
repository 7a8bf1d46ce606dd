"""A tree that has no plan, as a function for each of its folded parts. Each keeps its running sum in `s`."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from fprev.export.dialect import TooLarge
from fprev.export.steps import Leaf, Operand, Steps
from fprev.model.summation.arithmetic import Arithmetic, Carry, Step
from fprev.model.summation.folding import BIAS_STEP, Item, Part, Placed, additions, fold_with_bias, shifted
from fprev.model.summation.tree import Tree

MOST_PARTS = 200_000  # a compiler takes too long over more functions


class PartWriter:
    """Writes one class of outputs. A ``base`` is the variables whose sum is the leaf that offsets count from."""

    def __init__(self, math: Steps, prefix: str, tree: Tree, arithmetic: Arithmetic) -> None:
        self._math = math
        self._dialect = math.dialect
        self._prefix = prefix
        self._steps = arithmetic.steps
        self._finish = arithmetic.finish
        self._bias = Leaf(arithmetic.step(tree.n - 1), "", is_bias=True)
        self._parts = fold_with_bias(tree, arithmetic.step_of_node, math.domain.bias is not None)
        if len(self._parts) > MOST_PARTS:
            raise TooLarge(f"trees with more than {MOST_PARTS:,} distinct parts")

    def functions(self) -> Iterator[str]:
        for index, part in enumerate(self._parts):
            if part.items:
                yield from self._running_sum(index)
            elif self._is_lone_product(part):
                yield from self._function(index, "0.0", self._lone_product(self._steps[part.step]))

    def total(self) -> str:
        """The output, as an expression."""
        root = self._operand(Placed(len(self._parts) - 1, 0), [])
        return self._math.finished(self._math.value(root), self._finish)

    def _name(self, index: int) -> str:
        return f"{self._prefix}part{index}"

    def _operand(self, placed: Placed, base: list[str]) -> Operand:
        index = " + ".join(base) or str(placed.offset)
        if base and placed.offset:
            index += f" {'-' if placed.offset < 0 else '+'} {abs(placed.offset)}"
        part = self._parts[placed.part]
        if part.items or self._is_lone_product(part):
            return f"{self._name(placed.part)}(v, {index})"
        return self._bias if part.step == BIAS_STEP else Leaf(self._steps[part.step], index)

    def _is_lone_product(self, part: Part) -> bool:
        """Whether it is a leaf that passes through a unit by itself."""
        return not part.items and part.step != BIAS_STEP and self._steps[part.step].unit is not None

    def _lone_product(self, step: Step) -> list[str]:
        on_factors = tuple(each for each in step.scales if each.factor is not None)
        product = Leaf(Step(factors=step.factors, scales=on_factors), "i")
        return (
            self._math.fuse(step, [self._math.fused_term(step, product)], 1)
            + self._narrowing(step)
            + self._scaling(step)
        )

    def _narrowing(self, step: Step) -> list[str]:
        later = step.roundings[1:]
        return [self._dialect.assign("s", self._math.rounded("s", later))] if later else []

    def _scaling(self, step: Step) -> list[str]:
        """A running sum starts with the leaf `i`, and if it is scaled, all of its terms lie in that one's block."""
        scales = step.scales_of(None)
        return [self._dialect.assign("s", self._math.scaled("s", scales, "i"))] if scales else []

    def _passes_carry(self, index: int) -> bool:
        steps = [item.step for item, _ in additions(self._parts[index].items)]
        return bool(steps) and self._steps[steps[-1]].carry is Carry.PASSED

    def _running_sum(self, index: int) -> list[str]:
        dialect, part = self._dialect, self._parts[index]
        carries = any(self._steps[item.step].carry is not Carry.NONE for item, _ in additions(part.items))
        start = self._operand(part.start, ["i"])
        items = list(part.items)
        lines = []
        if carries:
            carry = dialect.shared_carry if self._passes_carry(part.start.part) else "0.0"
            lines.append(dialect.declare_sum("carry", dialect.real, carry))
        if isinstance(start, Leaf):
            # A leaf may be fused, so the first addition is taken out of its loop and given the leaf itself.
            first, *items = _with_first_unrolled(items[0]) + items[1:]
            if carries or self._steps[first.step].unit:
                lines += self._addition(first, ["i"], carries, start)
                start = "0.0"
            else:
                lines += self._scaling(self._steps[first.step])
                start = self._plain_sum(first, ["i"], start)
        lines += self._statements(items, ["i"], carries)
        if self._passes_carry(index):
            lines.append(dialect.assign(dialect.shared_carry, "carry"))
        return self._function(index, start, lines)

    def _function(self, index: int, start: str, lines: list[str]) -> list[str]:
        dialect, head = self._dialect, self._dialect.part_head(self._name(index))
        if not lines:
            return dialect.define(head, [], start)
        return dialect.define(head, [dialect.declare_sum("s", dialect.real, start), *lines], "s")

    def _statements(self, items: Sequence[Item], base: list[str], carries: bool) -> list[str]:
        lines = []
        for item in items:
            if item.rounds:
                counter = f"j{len(base)}"
                body = self._statements(item.body, [*base, counter], carries)
                lines += self._dialect.counted(counter, item.rounds, body, item.stride)
            else:
                lines += self._addition(item, base, carries, "s")
        return lines

    def _addition(self, item: Item, base: list[str], carries: bool, running: Operand) -> list[str]:
        math, step = self._math, self._steps[item.step]
        if step.unit:
            filling = [math.fused_term(step, running), *self._fused_terms(step, item, base)]
            lines = math.fuse(step, filling, len(item.terms) + 1) + self._narrowing(step)
        elif step.carry is not Carry.NONE:
            lines = math.add_compensated(step, running, self._operand(item.terms[0], base)) + self._narrowing(step)
        else:
            lines = [self._dialect.assign("s", self._plain_sum(item, base, running))]
        lines += self._scaling(step)
        if carries and step.carry is not Carry.PASSED:
            lines.append(self._dialect.assign("carry", "0.0"))
        return lines

    def _plain_sum(self, item: Item, base: list[str], running: Operand) -> str:
        step = self._steps[item.step]
        return self._math.rounded(self._math.add(step, running, self._operand(item.terms[0], base)), step.roundings[1:])

    def _fused_terms(self, step: Step, item: Item, base: list[str]) -> Iterator[str]:
        """Statements that put the item's terms in the group, with a loop for each run of neighbours."""
        for _, run in groupby(enumerate(item.terms), lambda each: (each[1].part, each[1].offset - each[0])):
            terms = [term for _, term in run]
            if len(terms) > 2:
                line = self._math.fused_term(step, self._operand(terms[0], [*base, "k"]))
                yield from self._dialect.counted("k", len(terms), [line])
            else:
                yield from (self._math.fused_term(step, self._operand(term, base)) for term in terms)


def _with_first_unrolled(item: Item) -> list[Item]:
    if not item.rounds:
        return [item]
    rest = [item._replace(rounds=item.rounds - 1, body=shifted(item.body, item.stride))] if item.rounds > 1 else []
    return [*_with_first_unrolled(item.body[0]), *item.body[1:], *rest]
