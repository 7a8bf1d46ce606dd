"""A tree as a short listing of its folded parts."""

from collections.abc import Iterator, Sequence

from fprev.analysis.arithmetic_words import leaf_words, node_words
from fprev.model.domain import Domain
from fprev.model.folding import Item, Part, Placed, additions, fold, part_sizes
from fprev.model.record import OutputClass

_COUNTERS = "jklmpqrstuvw"


class Notation:
    """Names for parts, terms and steps, shared by the listing and the drawings."""

    def __init__(self, domain: Domain, output_class: OutputClass) -> None:
        self.domain, arithmetic = domain, output_class.arithmetic
        self._steps = arithmetic.steps if arithmetic else None
        self.parts = fold(output_class.tree, arithmetic and arithmetic.step_of_node)
        self.sizes = part_sizes(self.parts)
        inner = [index for index, part in enumerate(self.parts) if part.items]
        self.names = {index: f"S{number}" for number, index in enumerate(inner, 1)} | {len(self.parts) - 1: "sum"}
        notes = [self._node_note(item.step) for index in inner for item, _ in additions(self.parts[index].items)]
        self._usual_note = max(dict.fromkeys(notes), key=notes.count, default="")

    def _node_note(self, step: int) -> str:
        return node_words(self._steps[step]) if self._steps else ""

    def note(self, step: int) -> str:
        """What sets an addition apart from the usual ones."""
        return "" if self._node_note(step) == self._usual_note else self._node_note(step)

    def leaf(self, step: int, index: str) -> str:
        """A product in brackets is rounded before it is added."""
        if index == str(self.domain.length):
            return "c"
        if self.domain.op.factors == 1:
            return f"x[{index}]"
        product = f"x[{index}]*y[{index}]"
        return f"({product})" if self._steps and self._steps[step].roundings else product

    def leaf_note(self, step: int) -> str:
        return leaf_words(self._steps[step], self.domain) if self._steps else ""

    def term(self, placed: Placed, base: Sequence[str]) -> str:
        index = "+".join([*base, *[str(placed.offset)] * bool(placed.offset or not base)]).replace("+-", "-")
        part = self.parts[placed.part]
        return f"{self.names[placed.part]}({index})" if part.items else self.leaf(part.step, index)

    def terms(self, item: Item, base: Sequence[str]) -> str:
        shown = [self.term(term, base) for term in item.terms]
        gaps = {b.offset - a.offset for a, b in zip(item.terms, item.terms[1:], strict=False)}
        if len(shown) > 4 and len(gaps) == 1 and len({term.part for term in item.terms}) == 1:
            shown[1 if gaps == {1} else 2 : -1] = ["..."]
        return shown[0] if len(shown) == 1 else "{" + ", ".join(shown) + "}"


def outline(domain: Domain, output_class: OutputClass, most_lines: int | None = None) -> list[str]:
    """The whole sum first, and then each part that it uses. Additions run left to right; braces meet in one step."""
    notation = Notation(domain, output_class)
    lines: list[str] = []
    for index in reversed(notation.names):
        if most_lines is not None and len(lines) > most_lines:
            break
        lines += _part_lines(notation, index, notation.parts[index])
    if most_lines is not None and len(lines) > most_lines:
        lines[most_lines:] = [f"... ({len(notation.names):,} parts in all; `fprev show --full` prints them)"]
    return lines


def _part_lines(notation: Notation, index: int, part: Part) -> list[str]:
    is_root = index == len(notation.parts) - 1
    name, base = ("sum", []) if is_root else (f"{notation.names[index]}(i)", ["i"])
    if not part.items:
        return [f"sum = {notation.leaf(part.step, '0')}"]
    pieces = list(item_texts(notation, part.items, base))
    head = f"{name} = {notation.term(part.start, base)}"
    if len(head) + sum(len(piece) + 1 for piece in pieces) <= 100 and not any(" for " in each for each in pieces[:-1]):
        return [" ".join([head, *pieces])]
    return [head, *(" " * (len(name) + 1) + piece for piece in pieces)]


def item_texts(notation: Notation, items: Sequence[Item], base: Sequence[str]) -> Iterator[str]:
    for item in items:
        if not item.rounds:
            note = notation.note(item.step)
            yield f"+ {notation.terms(item, base)}" + f" [{note}]" * bool(note)
            continue
        counter = _COUNTERS[min(sum(each != "i" for each in base), len(_COUNTERS) - 1)]
        first = _first_offset(item)
        body = " ".join(item_texts(notation, _shifted(item.body, -first), [*base, counter]))
        values = [str(first + turn * item.stride) for turn in sorted({0, 1, item.rounds - 1})]
        values[2:2] = ["..."] * (item.rounds > 3)
        yield f"{f'( {body} )' if len(item.body) > 1 or item.body[0].rounds else body} for {counter} = {', '.join(values)}"


def _first_offset(item: Item) -> int:
    return _first_offset(item.body[0]) if item.rounds else item.terms[0].offset


def _shifted(items: Sequence[Item], shift: int) -> list[Item]:
    return [
        item._replace(terms=[Placed(term.part, term.offset + shift) for term in item.terms], body=_shifted(item.body, shift))
        for item in items
    ]
