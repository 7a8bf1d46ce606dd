"""A tree as a short listing of its folded parts."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from fprev.analysis.describe.arithmetic import node_words
from fprev.model.numerics.formats import Bools
from fprev.model.problem.strands import TermMap
from fprev.model.spec.spec import Spec, alone
from fprev.model.summation.arithmetic import Multiplier, Scale, Step
from fprev.model.summation.folding import BIAS_STEP, Item, Placed, additions, fold_with_bias, shifted

_COUNTERS = "jklmpqrstuvw"
_MOST_LINES = 30


class Notation:
    """The parts of the output ``spec.at``, and names for them, its terms and its steps."""

    def __init__(self, spec: Spec) -> None:
        self.domain, self.shown = alone(spec, spec.domain.cell(spec.at))
        self._term, arithmetic = _term_template(spec), self.shown.arithmetic
        self._kinds = len(arithmetic.steps) if arithmetic else 1
        # A term with a minus sign gets a label of its own, so that no loop or shared part hides the sign.
        labels = self.shown.step_of_node.copy()
        labels[: self.domain.length] += self._kinds * _negated(spec, self.domain.length)
        self.parts = fold_with_bias(self.shown.tree, labels, self.domain.bias is not None)
        inner = [index for index, part in enumerate(self.parts) if part.items]
        self.names = {index: f"S{number}" for number, index in enumerate(inner, 1)} | {len(self.parts) - 1: "sum"}
        #: Of each addition as written.
        self.labels = [item.step for index in inner for item, _ in additions(self.parts[index].items)]
        notes = [self._node_note(label) for label in self.labels if not _constants(self.step(label))]
        self._usual_note = max(dict.fromkeys(notes), key=notes.count, default="")

    def step(self, label: int) -> Step | None:
        """Of a leaf or an addition in ``parts``, if the arithmetic is known."""
        if not (arithmetic := self.shown.arithmetic):
            return None
        return arithmetic.step(self.domain.length) if label == BIAS_STEP else arithmetic.steps[label % self._kinds]

    def _node_note(self, label: int) -> str:
        step = self.step(label)
        return node_words(step) if step else ""

    def note(self, step: int) -> str:
        """What sets an addition apart from the usual ones. One that scales is never usual."""
        return "" if self._node_note(step) == self._usual_note else self._node_note(step)

    def noted(self, text: str, step: int) -> str:
        return f"{text} [{self.note(step)}]" if self.note(step) else text

    def leaf(self, label: int, index: str) -> str:
        """With its sign and its constant factors. A product in brackets is rounded before it is added."""
        step, is_negative = self.step(label), label >= self._kinds
        text = "c" if label == BIAS_STEP else self._term.format(index)
        if label != BIAS_STEP and self.domain.has_products and step and step.roundings:
            text = f"({text})"
        for scale in _constants(step):
            is_negative ^= scale.constant < 0
            if (size := abs(scale.constant)) != 1:
                text = f"{text}/{_short(size)}" if scale.divides else f"{_short(size)}*{text}"
        return f"-{text}" if is_negative else text

    def term(self, placed: Placed, base: Sequence[str]) -> str:
        index = "+".join(base if base and not placed.offset else [*base, str(placed.offset)]).replace("+-", "-")
        part = self.parts[placed.part]
        return f"{self.names[placed.part]}({index})" if part.items else self.leaf(part.step, index)

    def terms(self, terms: Sequence[Placed], base: Sequence[str]) -> str:
        shown: list[str] = []
        for _, group in groupby(enumerate(terms), lambda each: (each[1].part, each[1].offset - each[0])):
            run = [self.term(term, base) for _, term in group]
            shown += run if len(run) < 4 else [run[0], "...", run[-1]]
        return shown[0] if len(shown) == 1 else "{" + ", ".join(shown) + "}"

    def rows(self, index: int) -> tuple[str, list[str]]:
        """A part's name with its argument, and its first value followed by what is added to it."""
        part, is_root = self.parts[index], index == len(self.parts) - 1
        name, base = ("sum", []) if is_root else (f"{self.names[index]}(i)", ["i"])
        if not part.items:
            return name, [self.leaf(part.step, "0")]
        start, items = self.term(part.start, base), part.items
        if len(items[0].terms) > 1 and not self.parts[part.start.part].items:
            start, items = self.noted(self.terms([part.start, *items[0].terms], base), items[0].step), items[1:]
        return name, [start, *_item_texts(self, items, base)]


def _term_template(spec: Spec) -> str:
    """For one term, given its index."""
    domain = spec.domain
    if spec.inner:
        return "t[{0}]"
    if domain.term_map:
        element = "d[{0}]" if domain.wired and domain.wired.roles.y is not None else "x[{0}]"
        return f"{element}^2" if domain.term_map is TermMap.SQUARE else f"|{element}|"
    return "x[{0}]*y[{0}]" if domain.has_products else "x[{0}]"


def _negated(spec: Spec, length: int) -> Bools:
    """For each term of the output, whether the wiring turns its sign."""
    domain, (row, _) = spec.domain, spec.domain.cell(spec.at)
    negated = domain.strands.negated_of(np.array([row])) if domain.wired else None
    return np.zeros(length, bool) if negated is None else negated[0, domain.strands.present(row)]


def _constants(step: Step | None) -> list[Scale]:
    return [each for each in step.scales if each.by is Multiplier.CONSTANT] if step else []


def _short(constant: float) -> str:
    """The lines on arithmetic have all its digits."""
    return f"{constant:.7g}"


def outline(notation: Notation, full: bool = False) -> list[str]:
    """The whole sum first, and then each part that it uses. Additions run left to right; braces meet in one step."""
    lines: list[str] = []
    for index in reversed(notation.names):
        if not full and len(lines) > _MOST_LINES:
            break
        lines += _part_lines(*notation.rows(index))
    if not full and len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"... ({len(notation.names):,} parts in all; `fprev show --full` prints them)"]
    return lines


def _part_lines(name: str, rows: list[str]) -> list[str]:
    head, pieces = f"{name} = {rows[0]}", rows[1:]
    if len(head) + sum(len(piece) + 1 for piece in pieces) <= 100 and not any(" for " in each for each in pieces[:-1]):
        return [" ".join([head, *pieces])]
    return [head, *(" " * (len(name) + 1) + piece for piece in pieces)]


def _item_texts(notation: Notation, items: Sequence[Item], base: Sequence[str]) -> Iterator[str]:
    for item in items:
        if not item.rounds:
            added = notation.terms(item.terms, base)
            yield notation.noted(f"- {added[1:]}" if added.startswith("-") else f"+ {added}", item.step)
            continue
        counter = _COUNTERS[min(sum(each != "i" for each in base), len(_COUNTERS) - 1)]
        first = _first_offset(item)
        body = " ".join(_item_texts(notation, shifted(item.body, -first), [*base, counter]))
        values = [str(first + turn * item.stride) for turn in sorted({0, 1, item.rounds - 1})]
        if item.rounds > 3:
            values.insert(2, "...")
        body = f"( {body} )" if len(item.body) > 1 or item.body[0].rounds else body
        yield f"{body} for {counter} = {', '.join(values)}"


def _first_offset(item: Item) -> int:
    return _first_offset(item.body[0]) if item.rounds else item.terms[0].offset
