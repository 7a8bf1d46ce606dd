"""What a picture holds, apart from where it lies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto


class Form(Enum):
    TERM = auto()
    ADDITION = auto()
    FMA = auto()
    UNIT = auto()
    CLOSED = auto()  #: a subtree that is not drawn
    ENDING = auto()  #: from the root to the result


@dataclass(eq=False)
class Glyph:
    form: Form
    lines: list[str]
    inputs: "list[Glyph]" = field(default_factory=list)
    edge: str = ""  #: the label of the edge that leaves it
    is_fused: bool = False  #: a product that is not rounded
    is_odd: bool = False  #: rounds otherwise than most additions
    is_repeated: bool = False  #: stands for several shifted copies
    is_loop: bool = False
    is_marked: bool = False

    def walk(self) -> "Iterator[Glyph]":
        yield self
        for each in self.inputs:
            yield from each.walk()


@dataclass(frozen=True)
class Panel:
    heading: list[str]
    root: Glyph
    #: All terms lie in the top row, as in a small tree. Otherwise each glyph lies just above the one that it feeds.
    is_whole: bool
    #: A sample and its meaning, beyond those that the glyphs themselves call for.
    keys: list[tuple[Glyph, str]]


@dataclass(frozen=True)
class ClassMap:
    """A cell for each kind of row and kind of column, with the number of its class."""

    rows: list[str]
    columns: list[str]
    classes: list[list[int]]
    drawn: int
    note: str


@dataclass(frozen=True)
class Scene:
    title: str
    text: list[str]
    panels: list[Panel]
    class_map: ClassMap | None = None


def legend(panels: Sequence[Panel]) -> list[tuple[Glyph, str]]:
    glyphs = [glyph for panel in panels for glyph in panel.root.walk()]
    forms = {
        Form.TERM: ("i", "term, by its index"),
        Form.ADDITION: ("+", "addition"),
        Form.FMA: ("+", "fused multiply-add (FMA)"),
        Form.UNIT: ("+", "fused unit: all inputs in one step"),
        Form.CLOSED: ("#", "closed subtree: --subtree opens it"),
        Form.ENDING: ("=", "from the total to the result"),
    }
    entries = [
        (Glyph(form, [text]), words) for form, (text, words) in forms.items() if any(it.form is form for it in glyphs)
    ]
    marks = [
        (Glyph(Form.TERM, ["c"]), "bias", any(each.lines == ["c"] and each.form is Form.TERM for each in glyphs)),
        (Glyph(Form.TERM, ["i"], is_fused=True), "product that is not rounded", any(each.is_fused for each in glyphs)),
        (Glyph(Form.ADDITION, ["+"], is_loop=True), "running sum", any(each.is_loop for each in glyphs)),
        (
            Glyph(Form.ADDITION, ["+"], is_repeated=True),
            "copies: the first is drawn",
            any(each.is_repeated for each in glyphs),
        ),
        (
            Glyph(Form.ADDITION, ["+"], is_odd=True),
            "other precision or rounding",
            any(each.is_odd and each.lines[0][1:] for each in glyphs),
        ),
    ]
    entries += [(sample, words) for sample, words, is_used in marks if is_used]
    entries += [key for panel in panels for key in panel.keys]
    if marked := [each.form for each in glyphs if each.is_marked]:
        sample = Glyph(Form.ENDING, ["="]) if Form.ENDING in marked else Glyph(Form.ADDITION, ["+"])
        entries.append((replace(sample, is_marked=True), "where they part"))
    return entries
