"""What a picture holds, apart from where it lies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple


class _Look(NamedTuple):
    sample: str  #: its text in a legend
    meaning: str
    fill: str  #: colour only repeats what the outline says
    dot_shape: str
    padding: int  #: in points, on the two sides of its text together


class Symbol(_Look, Enum):
    """What a glyph stands for. Each has an outline of its own."""

    TERM = "i", "term, by its index", "#ffffff", "box", 5
    ADDITION = "+", "addition", "#e3ecfa", "ellipse", 16
    FMA = "+", "fused multiply-add (FMA)", "#e2f4e4", "hexagon", 28
    UNIT = "+", "fused unit: all inputs in one step", "#fdf0d5", "invtrapezium", 32
    CLOSED = "#", "closed subtree: --subtree opens it", "#eeeeee", "note", 16
    ENDING = "=", "from the total to the result", "#efe6f7", "invhouse", 16
    STEP = "1.", "step of a formula", "#e3ecfa", "octagon", 18
    VALUE = "x", "input, or a step that is drawn elsewhere", "#ffffff", "parallelogram", 14


@dataclass(eq=False)
class Glyph:
    """One box of a picture, with the boxes that feed it."""

    symbol: Symbol
    lines: list[str]
    inputs: "list[Glyph]" = field(default_factory=list)
    edge: str = ""  #: the label of the edge that leaves it
    subtree: int | None = None  #: the node that it stands for, if that can be opened
    copies: int = 1  #: it stands for so many shifted copies
    faint_lines: int = 0  #: so many of the last lines give nodes' numbers
    is_bias: bool = False
    is_fused: bool = False  #: a product that is not rounded
    is_odd: bool = False  #: rounds otherwise than most additions
    is_loop: bool = False
    is_marked: bool = False

    def walk(self) -> "Iterator[Glyph]":
        yield self
        for each in self.inputs:
            yield from each.walk()


#: An entry of a legend: a sample and its meaning.
Key = tuple[Glyph, str]


class Pane(NamedTuple):
    """One tree under its heading."""

    heading: list[str]
    root: Glyph
    #: All terms lie in the top row, as in a small tree. Otherwise each glyph lies just above the one that it feeds.
    is_whole: bool
    keys: list[Key]  #: beyond those that the glyphs themselves call for


class ClassMap(NamedTuple):
    """A cell for each kind of row and kind of column, with the number of its class."""

    rows: list[str]
    columns: list[str]
    classes: list[list[int]]
    drawn: int
    note: str


class Scene(NamedTuple):
    title: str
    text: list[str]
    panels: list[Pane]
    class_map: ClassMap | None = None


def legend(panes: Sequence[Pane]) -> list[Key]:
    """Returns a key for each symbol and mark that these panes use."""
    glyphs = [glyph for pane in panes for glyph in pane.root.walk()]
    used = {glyph.symbol for glyph in glyphs}
    keys = [(Glyph(symbol, [symbol.sample]), symbol.meaning) for symbol in Symbol if symbol in used]
    if any(each.is_bias for each in glyphs):
        keys.append((Glyph(Symbol.TERM, ["c"]), "bias"))
    if any(each.is_fused for each in glyphs):
        keys.append((Glyph(Symbol.TERM, ["i"], is_fused=True), "product that is not rounded"))
    if any(each.is_loop for each in glyphs):
        keys.append((Glyph(Symbol.ADDITION, ["+"], is_loop=True), "running sum"))
    if any(each.copies > 1 for each in glyphs):
        keys.append((Glyph(Symbol.ADDITION, ["+"], copies=2), "copies: the first is drawn"))
    if any(each.is_odd for pane in panes if not pane.is_whole for each in pane.root.walk()):
        keys.append((Glyph(Symbol.ADDITION, ["+"], is_odd=True), "other precision or rounding"))
    keys += [key for pane in panes for key in pane.keys]
    if marked := [each.symbol for each in glyphs if each.is_marked]:
        symbol = next((each for each in (Symbol.ENDING, Symbol.STEP) if each in marked), Symbol.ADDITION)
        keys.append((Glyph(symbol, [symbol.sample], is_marked=True), "where they part"))
    return keys
