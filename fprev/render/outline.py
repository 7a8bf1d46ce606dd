"""A tree as a short listing of its folded parts. Additions run left to right, and braces meet in one step.

Two lanes of eight terms each are:

    sum = S1(0) + S1(1)
    S1(i) = x[i] + x[i+j] for j = 2, 4, ..., 14
"""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from fprev.analysis.describe.arithmetic import node_words
from fprev.model.problem.graph import Mapped
from fprev.model.spec.spec import Spec, alone
from fprev.model.summation.arithmetic import Multiplier, Scale, Step
from fprev.model.summation.folding import BIAS_STEP, fold_with_bias
from fprev.model.summation.parts import Item, Part, Placed, additions, shifted

_COUNTERS = "jklmpqrstuvw"
_MOST_LINES = 30  # so that a report fits a screen
_WIDEST_LINE = 100


class Notation:
    """The parts of the output ``spec.at``, and names for them, its terms and its steps.

    In ``parts``, each leaf and addition has a label: the number of its step, or a number of its own for a bias and
    for a term with a minus sign. So no loop or shared part hides those.
    """

    def __init__(self, spec: Spec, for_its_class: bool = False) -> None:
        """``for_its_class``, it also has the terms that this output lacks, and none of its minus signs."""
        row, column = spec.domain.cell(spec.at)
        self.domain, self.shown = alone(spec, (row, column))
        if for_its_class:
            self.domain, self.shown = spec.domain.plain, spec.classes[spec.outputs.class_at(row, column)]
        self._term = _term_template(spec)
        self._kinds = len(self.shown.arithmetic.steps) if self.shown.arithmetic else 1
        negated = None if for_its_class else spec.domain.wiring.negated_of(np.array([row]))
        self.parts: Sequence[Part]
        if negated is None and not self.domain.bias:
            self.parts = self.shown.parts
        else:
            labels = self.shown.step_of_node.copy()
            if negated is not None:
                labels[: self.domain.length] += self._kinds * negated[0, spec.domain.wiring.present(row)]
            self.parts = fold_with_bias(self.shown.tree, labels, self.domain.bias is not None)
        inner = [index for index, part in enumerate(self.parts) if part.items]
        self.names = {index: f"S{number}" for number, index in enumerate(inner, 1)} | {len(self.parts) - 1: "sum"}
        #: Of each addition as written.
        self.labels = [item.step for index in inner for item, _ in additions(self.parts[index].items)]
        # One that scales is never usual.
        unscaled = [self._words(label) for label in self.labels if not self._constants(label)]
        self._usual = max(dict.fromkeys(unscaled), key=unscaled.count, default="")

    def step(self, label: int) -> Step | None:
        """Returns the step of a leaf or an addition, if the arithmetic is known."""
        if not (arithmetic := self.shown.arithmetic):
            return None
        return arithmetic.step(self.domain.length) if label == BIAS_STEP else arithmetic.steps[label % self._kinds]

    def _words(self, label: int) -> str:
        return node_words(step) if (step := self.step(label)) else ""

    def _constants(self, label: int) -> list[Scale]:
        return [each for each in step.scales if each.by is Multiplier.CONSTANT] if (step := self.step(label)) else []

    def _noted(self, text: str, label: int) -> str:
        """Adds what sets an addition apart from the usual ones."""
        return text if self._words(label) == self._usual else f"{text} [{self._words(label)}]"

    def leaf(self, label: int, index: str, plus: str = "", minus: str = "-") -> str:
        """Returns a term with its sign and constant factors. A product in brackets is rounded before it is added."""
        text = "c" if label == BIAS_STEP else self._term.format(index)
        if label != BIAS_STEP and self.domain.has_products and (step := self.step(label)) and step.roundings:
            text = f"({text})"
        is_negative = label >= self._kinds
        for scale in self._constants(label):
            is_negative ^= scale.constant < 0
            if (size := abs(scale.constant)) != 1:  # the lines on arithmetic have all its digits
                text = f"{text}/{size:.7g}" if scale.divides else f"{size:.7g}*{text}"
        return (minus if is_negative else plus) + text

    def _placed(self, placed: Placed, base: Sequence[str], plus: str = "", minus: str = "-") -> str:
        """Returns a term, or a part with its argument. Their index is the sum of ``base`` and their offset."""
        shift = f"{placed.offset:+}" if placed.offset else ""
        index = "+".join(base) + shift if base else str(placed.offset)
        part = self.parts[placed.part]
        return f"{plus}{self.names[placed.part]}({index})" if part.items else self.leaf(part.step, index, plus, minus)

    def _braces(self, terms: Sequence[Placed], base: Sequence[str]) -> str:
        shown: list[str] = []
        for _, neighbours in groupby(enumerate(terms), lambda each: (each[1].part, each[1].offset - each[0])):
            run = [self._placed(term, base) for _, term in neighbours]
            shown += run if len(run) < 4 else [run[0], "...", run[-1]]
        return "{" + ", ".join(shown) + "}"

    def _item(self, item: Item, base: Sequence[str]) -> str:
        if len(item.terms) == 1:
            return self._noted(self._placed(item.terms[0], base, "+ ", "- "), item.step)
        if not item.rounds:
            return self._noted(f"+ {self._braces(item.terms, base)}", item.step)
        counter = _COUNTERS[min(sum(each != "i" for each in base), len(_COUNTERS) - 1)]
        first = next(additions([item]))[0].terms[0].offset
        body = " ".join(self._item(each, [*base, counter]) for each in shifted(item.body, -first))
        values = [str(first + turn * item.stride) for turn in sorted({0, 1, item.rounds - 1})]
        if item.rounds > 3:
            values.insert(2, "...")
        if len(item.body) > 1 or item.body[0].rounds:
            body = f"( {body} )"
        return f"{body} for {counter} = {', '.join(values)}"

    def lines(self, index: int) -> list[str]:
        """Returns the definition of one part: its first value, and then what is added to it."""
        name, base = ("sum", []) if index == len(self.parts) - 1 else (f"{self.names[index]}(i)", ["i"])
        step, start, items = self.parts[index]
        if not items:
            return [f"{name} = {self.leaf(step, '0')}"]
        head = self._placed(start, base)
        if len(items[0].terms) > 1 and not self.parts[start.part].items:
            head = self._noted(self._braces([start, *items[0].terms], base), items[0].step)
            items = items[1:]
        added = [self._item(item, base) for item in items]
        line = " ".join([f"{name} = {head}", *added])
        if len(line) <= _WIDEST_LINE and not any(item.rounds for item in items[:-1]):
            return [line]
        return [f"{name} = {head}", *(" " * (len(name) + 1) + each for each in added)]


def _term_template(spec: Spec) -> str:
    """Returns the notation of a term, with ``{0}`` for its index. A value on the way to it goes by its initial."""
    graph = spec.domain.graph

    def notation(node: Mapped, *arguments: str) -> str:
        return node.map.notation.format(*arguments) if node.map is graph.term else node.map.noun[0] + "[{0}]"

    if spec.inner:
        return "t[{0}]"
    if graph.term:
        return graph.terms.evaluate("x[{0}]", "y[{0}]", notation)
    return "x[{0}]*y[{0}]" if spec.domain.has_products else "x[{0}]"


def outline(notation: Notation, full: bool = False) -> list[str]:
    """Returns the lines of the whole sum, and then those of each part that it uses."""
    lines: list[str] = []
    for index in reversed(notation.names):
        lines += notation.lines(index)
        if not full and len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = [f"... ({len(notation.names):,} parts in all; `fprev show --full` prints them)"]
            break
    return lines
