"""What the exporters of any spec share. A tree with no plan gets a function for each folded part."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from fprev.analysis.plans.programs import program_of
from fprev.export.expressions import offset
from fprev.export.header import commented, spec_header
from fprev.export.plans.dialect import Dialect, Terms, Unsupported, rounding_name
from fprev.export.plans.functions import Functions
from fprev.export.templates import domain_values
from fprev.model.errors import FprevError
from fprev.model.numerics.formats import FLOAT32
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.reductions import Op
from fprev.model.rules.rule import Regime
from fprev.model.spec.spec import Spec, claim_of
from fprev.model.summation.arithmetic import Arithmetic, Carry, Multiplier, Scale, Step, Unit
from fprev.model.summation.folding import BIAS_STEP, Item, Part, Placed, additions, fold_with_bias, shifted
from fprev.model.summation.tree import Tree

_MOST_PLANNED = 32
MOST_PARTS = 200_000


@dataclass(frozen=True)
class Leaf:
    step: Step
    index: str
    is_bias: bool


#: An expression for a value that is already rounded, or a leaf that its parent may fuse.
Operand = str | Leaf


class Writer(ABC):
    language: str
    comment: str
    inputs: tuple[str, str, str]  #: how the code reads x and y at an index, and the bias
    scale_inputs: tuple[str, str]  #: how it reads the scales of x and y, given a leaf
    dialect: type[Dialect] | None
    divide: str  #: whole numbers

    def __init__(self, spec: Spec) -> None:
        self.claim = claim_of(spec, "export")
        #: Those that are covered, by their numbers.
        self.classes = {number: (each.tree, each.arithmetic) for number, each in self.claim.programs.items()}
        self.has_classes = spec.outputs.table.size > 1
        #: That of the arithmetic. The spec's own may have other inputs, and many outputs.
        self.spec, self.domain = spec, spec.domain.plain
        self.roundings: dict[Rounding, str] = {}
        self.units: dict[Unit, str] = {}

    def unsupported(self, what: str) -> FprevError:
        return FprevError(f"the {self.language} exporter does not support {what}")

    @abstractmethod
    def usage(self) -> list[str]:
        """How to build and call the program."""

    @abstractmethod
    def assemble(self, functions: list[str]) -> str:
        """Everything after the header."""

    @abstractmethod
    def function(self, name: str, body: list[str], result: str) -> list[str]: ...

    @abstractmethod
    def loop(self, counter: str, count: int, stride: int, body: list[str]) -> list[str]: ...

    @abstractmethod
    def assign(self, variable: str, value: str, declare: bool = False) -> str: ...

    @abstractmethod
    def call_part(self, name: str, index: str) -> str: ...

    @abstractmethod
    def call_planned(self, name: str, terms: Terms) -> str: ...

    @abstractmethod
    def value(self, operand: Operand) -> str: ...

    @abstractmethod
    def add(self, step: Step, a: Operand, b: Operand) -> str:
        """The sum after the step's first rounding."""

    @abstractmethod
    def add_compensated(self, step: Step, a: Operand, b: Operand) -> list[str]:
        """Statements that update `s` and `carry`."""

    @abstractmethod
    def fused_term(self, step: Step, operand: Operand) -> str:
        """A statement that puts one term in the group."""

    @abstractmethod
    def fuse(self, step: Step, terms: list[str], width: int) -> list[str]:
        """Statements that fill a group, and leave its sum in `s`."""

    @abstractmethod
    def rounded(self, value: str, roundings: Sequence[Rounding]) -> str: ...

    @abstractmethod
    def times(self, value: str, by: str, divides: bool, roundings: Sequence[Rounding]) -> str:
        """A product or a quotient, which is exact if there are no roundings."""

    @abstractmethod
    def literal(self, constant: float) -> str: ...

    @abstractmethod
    def finish(self, arithmetic: Arithmetic, total: str) -> str: ...

    #: Where a part leaves its carry for the part that continues its running sum.
    shared_carry: str

    def source(self) -> str:
        functions, totals = self._planned()
        for number, each in self.classes.items():
            functions += totals.get(number) or _ClassWriter(self, number, *each).lines()
        header = commented([*spec_header(self.spec), "", *self.usage()], self.comment)
        return f"{header}\n\n{self.assemble(functions).strip()}\n"

    def _planned(self) -> tuple[list[str], dict[int, list[str]]]:
        """The functions of the classes that have plans, and the `total` of each such class."""
        domain, found = self.spec.domain, {}
        if not self.dialect or domain.wired or domain.scale_shapes or len(self.classes) > _MOST_PLANNED:
            return [], {}
        is_vector = domain.op in (Op.SUM, Op.DOT) and not domain.bias and self.spec.exact
        programs = {number: program for number in self.classes if (program := program_of(self.spec, number))}

        def written(dialect: Dialect, numbers: Iterable[int]) -> Functions:
            functions = Functions(dialect, domain, has_strides=not is_vector)
            for number in numbers:
                if is_vector:
                    functions.public([Regime(domain.length, domain.length, programs[number])])
                else:
                    functions.of_class(f"class{number}", programs[number])
            return functions

        for number in programs:
            with suppress(Unsupported):
                name = f"fprev_{domain.op}" if is_vector else f"class{number}"
                call = self.call_planned(name, written(self.dialect(), [number]).terms)
                found[number] = self.function(f"class{number}_total" if self.has_classes else "total", [], call)
        lines = written(dialect := self.dialect(), found).lines if found else []
        self.roundings |= dialect.roundings if found else {}
        return lines, found

    def rounding_name(self, rounding: Rounding) -> str:
        rounding = replace(rounding, plus_zero=False)  # which is written as an addition of its own
        return self.roundings.setdefault(rounding, rounding_name(rounding))

    def unit_name(self, unit: Unit) -> str:
        return self.units.setdefault(unit, f"UNIT{len(self.units) + 1}")

    def factors(self, leaf: Leaf) -> list[str]:
        *patterns, bias = self.inputs
        names = [bias] if leaf.is_bias else [each.format(leaf.index) for each in patterns[: self.domain.factors]]
        scaled = [self.scaled(name, leaf.step.scales_of(which), leaf.index) for which, name in enumerate(names)]
        return [self.rounded(name, leaf.step.factors[which : which + 1]) for which, name in enumerate(scaled)]

    def scaled(self, value: str, scales: Sequence[Scale], index: str) -> str:
        """``index`` is that of any leaf in the value."""
        a, b = (each.format(index) for each in self.scale_inputs)
        for scale in scales:
            if scale.by is Multiplier.BOTH:
                by = self.times(a, b, False, [Rounding(FLOAT32)])
            else:
                by = {Multiplier.A: a, Multiplier.B: b}.get(scale.by) or self.literal(scale.constant)
            value = self.times(value, by, scale.divides, scale.roundings)
        return value

    def block_scales(self, leaf: Leaf) -> list[str]:
        """Those of a block-scaled dtype, which are part of each product."""
        return [each.format(leaf.index) for each in self.scale_inputs if self.domain.block and not leaf.is_bias]

    def product_exponent(self, unit: Unit, leaf: Leaf, lowest: int) -> str:
        """As a unit that does not normalise its products sees it."""
        parts = [(scale, self.domain.scale_format.min_exponent) for scale in self.block_scales(leaf)]
        for which, factor in enumerate(self.factors(leaf) if unit.run == 1 else []):
            roundings = [each for scale in leaf.step.scales_of(which) for each in scale.roundings]
            formats = [each.format for each in (*roundings, *leaf.step.factors[which : which + 1])]
            format = formats[-1] if formats else self.domain.factor_dtypes[which]
            parts.append((factor, lowest if unit.normalises_subnormals else format.min_exponent))
        return " + ".join(f"binade({value}, {least})" for value, least in parts) or "0"

    def scale_samples(self) -> list[str]:
        """Each scale of the leaf `k` of a recorded input, but for its sign."""
        format, ports = self.template_values()["scale_format"], self.domain.wiring.scales
        numbered = enumerate(ports, len(self.domain.dtypes))
        return [f"sample(seed, {number}, {offset(port, self.divide)}, {format})" for number, port in numbered]

    def recorded_cells(self) -> list[tuple[int, int, int, float]]:
        return [(each.seed, *self.spec.domain.cell(each.output), each.value) for each in self.spec.evidence.recordings]

    def template_values(self) -> dict[str, object]:
        return domain_values(self.spec.domain, self.divide)

    @cached_property
    def plain_additions(self) -> set[Step]:
        """Those that never meet a value wider than themselves, so that the language's own addition can do them."""
        found, spoiled = set[Step](), set[Step]()
        for tree, arithmetic in self.classes.values():
            labels, steps = arithmetic.step_of_node, arithmetic.steps
            pairs = np.unique(labels[tree.parents[:-1]].astype(np.int64) * len(steps) + labels[:-1])
            for parent, child in (divmod(each, len(steps)) for each in pairs.tolist()):
                given = [each.format for each in steps[child].roundings[-1:]] or self.domain.dtypes
                is_held = not steps[child].scales and all(map(steps[parent].roundings[0].format.holds, given))
                (found if is_held and not self.domain.scale_shapes else spoiled).add(steps[parent])
        return found - spoiled


class _ClassWriter:
    def __init__(self, writer: Writer, number: int, tree: Tree, arithmetic: Arithmetic) -> None:
        self._writer, self._number, self._arithmetic, self._steps = writer, number, arithmetic, arithmetic.steps
        self._parts = fold_with_bias(tree, arithmetic.step_of_node, writer.domain.bias is not None)
        if len(self._parts) > MOST_PARTS:
            raise writer.unsupported(f"trees with more than {MOST_PARTS:,} distinct parts")
        self._bias = Leaf(arithmetic.step(tree.n - 1), "", is_bias=True)
        self._prefix = f"class{number}_" if writer.has_classes else ""

    def lines(self) -> Iterator[str]:
        writer = self._writer
        for index, part in enumerate(self._parts):
            if part.items:
                yield from writer.function(self._name(index), self._body(index), "s")
            elif self._is_lone_product(part):
                yield from writer.function(self._name(index), self._lone_product(self._steps[part.step]), "s")
        total = writer.value(self._operand(Placed(len(self._parts) - 1, 0), []))
        yield from writer.function(f"{self._prefix}total", [], writer.finish(self._arithmetic, total))

    def _name(self, index: int) -> str:
        return f"{self._prefix}part{index}"

    def _operand(self, placed: Placed, base: list[str]) -> Operand:
        index = " + ".join(base if base and not placed.offset else [*base, str(placed.offset)]).replace("+ -", "- ")
        part = self._parts[placed.part]
        if part.items or self._is_lone_product(part):
            return self._writer.call_part(self._name(placed.part), index)
        return self._bias if part.step == BIAS_STEP else Leaf(self._steps[part.step], index, is_bias=False)

    def _is_lone_product(self, part: Part) -> bool:
        return not part.items and part.step != BIAS_STEP and self._steps[part.step].unit is not None

    def _lone_product(self, step: Step) -> list[str]:
        on_factors = tuple(each for each in step.scales if each.factor is not None)
        writer, product = self._writer, Leaf(Step(factors=step.factors, scales=on_factors), "i", is_bias=False)
        lines = [writer.assign("s", "0", declare=True), *writer.fuse(step, [writer.fused_term(step, product)], 1)]
        if later := step.roundings[1:]:
            lines.append(writer.assign("s", writer.rounded("s", later)))
        return lines + self._scaling(step)

    def _scaling(self, step: Step) -> list[str]:
        """A running sum starts with the leaf `i`, and if it is scaled, all of its terms lie in that one's block."""
        scales = step.scales_of(None)
        return [self._writer.assign("s", self._writer.scaled("s", scales, "i"))] if scales else []

    def _passes_carry(self, index: int) -> bool:
        steps = [item.step for item, _ in additions(self._parts[index].items)]
        return bool(steps) and self._steps[steps[-1]].carry is Carry.PASSED

    def _body(self, index: int) -> list[str]:
        writer, part = self._writer, self._parts[index]
        carries = any(self._steps[item.step].carry is not Carry.NONE for item, _ in additions(part.items))
        running, items = self._operand(part.start, ["i"]), list(part.items)
        if isinstance(running, Leaf):
            # A leaf may be fused, so the first addition is taken out of its loop and given the leaf itself.
            items[:1] = _with_first_unrolled(items[0])
            lines = [writer.assign("s", "0", declare=True)]
        else:
            lines, running = [writer.assign("s", running, declare=True)], "s"
        if carries:
            lines.append(
                writer.assign(
                    "carry", writer.shared_carry if self._passes_carry(part.start.part) else "0", declare=True
                )
            )
        lines += self._statements(items[:1], ["i"], carries, running) + self._statements(items[1:], ["i"], carries, "s")
        if isinstance(running, Leaf) and not carries and lines[1].startswith("s = "):
            lines[:2] = [writer.assign("s", lines[1].removeprefix("s = ").removesuffix(";"), declare=True)]
        if self._passes_carry(index):
            lines.append(writer.assign(writer.shared_carry, "carry"))
        return lines

    def _statements(self, items: Sequence[Item], base: list[str], carries: bool, running: Operand) -> list[str]:
        writer, lines = self._writer, []
        for item in items:
            if item.rounds:
                counter = f"j{len(base)}"
                lines += writer.loop(
                    counter, item.rounds, item.stride, self._statements(item.body, [*base, counter], carries, "s")
                )
                continue
            step, later = self._steps[item.step], self._steps[item.step].roundings[1:]
            if step.unit:
                lines += writer.fuse(
                    step, [writer.fused_term(step, running), *self._fused_terms(step, item, base)], len(item.terms) + 1
                )
            elif step.carry is not Carry.NONE:
                lines += writer.add_compensated(step, running, self._operand(item.terms[0], base))
            else:
                lines.append(
                    writer.assign(
                        "s", writer.rounded(writer.add(step, running, self._operand(item.terms[0], base)), later)
                    )
                )
                later = ()
            if later:
                lines.append(writer.assign("s", writer.rounded("s", later)))
            lines += self._scaling(step)
            if carries and step.carry is not Carry.PASSED:
                lines.append(writer.assign("carry", "0"))
        return lines

    def _fused_terms(self, step: Step, item: Item, base: list[str]) -> Iterator[str]:
        for _, run in groupby(enumerate(item.terms), lambda each: (each[1].part, each[1].offset - each[0])):
            terms = [term for _, term in run]
            if len(terms) > 2:
                yield from self._writer.loop(
                    "k", len(terms), 1, [self._writer.fused_term(step, self._operand(terms[0], [*base, "k"]))]
                )
            else:
                yield from (self._writer.fused_term(step, self._operand(term, base)) for term in terms)


def _with_first_unrolled(item: Item) -> list[Item]:
    if not item.rounds:
        return [item]
    rest = [item._replace(rounds=item.rounds - 1, body=shifted(item.body, item.stride))] if item.rounds > 1 else []
    return [*_with_first_unrolled(item.body[0]), *item.body[1:], *rest]
