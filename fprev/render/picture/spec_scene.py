"""The picture of a spec."""

import textwrap
from typing import NamedTuple

import numpy as np

from fprev.analysis.describe.places import class_text, indices_text
from fprev.analysis.describe.wiring import terms_vary
from fprev.model.numerics.formats import Array
from fprev.model.spec.spec import Spec, alone
from fprev.model.summation.outputs import NO_CLASS
from fprev.render.picture.folding import Folder
from fprev.render.picture.glyphs import Glyphs
from fprev.render.picture.scene import ClassMap, Glyph, Pane, Scene
from fprev.render.report import caption, headline

# A map of classes must fit below the tree.
_MOST_ROW_KINDS = 8
_MOST_COLUMN_KINDS = 5


class Room(NamedTuple):
    most_leaves_whole: int
    width: float  #: in points


WHOLE_WIDTH = Room(48, 960)
HALF_WIDTH = Room(24, 480)


def tree_glyph(glyphs: Glyphs, room: Room, subtree: int | None = None) -> tuple[Glyph, bool]:
    """Returns the glyph at the root of a tree or a subtree, and whether every node is drawn."""
    top = glyphs.tree.root if subtree is None else subtree
    is_whole = bool(glyphs.tree.sizes[top] <= room.most_leaves_whole)
    root = glyphs.whole(top) if is_whole else Folder(glyphs, room.width).fold(top, top_alone=subtree is not None)
    return glyphs.ended(root) if top == glyphs.tree.root else root, is_whole


def spec_scene(spec: Spec, subtree: int | None = None, room: Room = WHOLE_WIDTH) -> Scene:
    has_classes = spec.outputs.table.size > 1
    names = [] if subtree is None else [f"subtree #{subtree}"]
    if spec.at:
        names.append(f"output {spec.at}" if has_classes or terms_vary(spec.domain) else "every output")
    glyphs = Glyphs(*alone(spec, spec.domain.cell(spec.at)))
    root, is_whole = tree_glyph(glyphs, room, subtree)
    pane = Pane([" of ".join(names)] if names else [], root, is_whole, glyphs.keys())
    return Scene(headline(spec), caption(spec), [pane], _class_map(spec) if has_classes else None)


def _class_map(spec: Spec) -> ClassMap:
    outputs = spec.outputs
    nouns = spec.domain.wiring.line_nouns
    # Where rows and columns mean nothing to users, each class gets a row of the map.
    whole = outputs.table if nouns else np.unique(outputs.table)[:, None]
    table = whole[:_MOST_ROW_KINDS, :_MOST_COLUMN_KINDS]
    columns = [""]
    if nouns:
        rows = _kinds_text(outputs.row_kinds, len(table), nouns[0])
        if spec.domain.wiring.has_columns:
            columns = _kinds_text(outputs.column_kinds, table.shape[1], nouns[1])
    else:
        rows = [textwrap.shorten(class_text(spec.domain, outputs, number), 60) for number in table[:, 0]]
    drawn = outputs.class_at(*spec.domain.cell(spec.at)) + 1
    note = f"class {drawn} is drawn"
    if len(spec.classes) > 1:
        note = f"{len(spec.classes)} classes of outputs; {note}"
    if NO_CLASS in table:
        note += "; 0 marks outputs with no tree"
    if table.shape != whole.shape:
        note += "; not all fit here"
    return ClassMap(rows, columns, (table + 1).tolist(), drawn, note)


def _kinds_text(kinds: Array, count: int, noun: str) -> list[str]:
    return [indices_text(np.flatnonzero(kinds == kind), len(kinds), noun, most=2) for kind in range(count)]
