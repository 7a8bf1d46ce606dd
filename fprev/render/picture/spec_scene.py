"""The picture of a spec."""

import textwrap
from typing import NamedTuple

import numpy as np

from fprev.analysis.describe.order import describe_order
from fprev.analysis.describe.places import class_text, indices_text
from fprev.model.numerics.formats import Array
from fprev.model.spec.spec import Spec, alone
from fprev.model.summation.outputs import NO_CLASS
from fprev.render.picture.folding import Folder
from fprev.render.picture.glyphs import Glyphs
from fprev.render.picture.scene import ClassMap, Glyph, Panel, Scene
from fprev.render.report import arithmetic_lines, headline, partial_lines, simulation_lines, wiring_lines

_MOST_ROW_KINDS, _MOST_COLUMN_KINDS = 8, 5


class Room(NamedTuple):
    most_leaves_whole: int
    width: float


WHOLE_WIDTH, HALF_WIDTH = Room(48, 960), Room(24, 480)


def tree_glyph(glyphs: Glyphs, room: Room, subtree: int | None = None) -> tuple[Glyph, bool]:
    """And whether it is drawn whole."""
    top = glyphs.tree.root if subtree is None else subtree
    is_whole = bool(glyphs.tree.sizes[top] <= room.most_leaves_whole)
    root = glyphs.whole(top) if is_whole else Folder(glyphs, room.width).fold(top, top_alone=subtree is not None)
    return glyphs.ended(root) if top == glyphs.tree.root else root, is_whole


def spec_text(spec: Spec) -> list[str]:
    """What stands above the tree."""
    domain, shown = alone(spec, spec.domain.cell(spec.at))
    text = [
        *simulation_lines(spec),
        *partial_lines(spec),
        *wiring_lines(spec),
        describe_order(shown.tree, bool(spec.domain.bias)),
    ]
    text += arithmetic_lines(spec, domain, shown)
    return [*text, "each term is one rank's element"] if spec.domain.form.across_ranks else text


def spec_scene(spec: Spec, subtree: int | None = None, room: Room = WHOLE_WIDTH) -> Scene:
    has_classes, names = spec.outputs.table.size > 1, []
    if subtree is not None:
        names.append(f"subtree #{subtree}")
    if spec.at:
        names.append(f"output {spec.at}" if has_classes or spec.domain.wired else "every output")
    glyphs = Glyphs(*alone(spec, spec.domain.cell(spec.at)))
    root, is_whole = tree_glyph(glyphs, room, subtree)
    panel = Panel([" of ".join(names)] if names else [], root, is_whole, glyphs.keys())
    return Scene(headline(spec), spec_text(spec), [panel], _class_map(spec) if has_classes else None)


def _class_map(spec: Spec) -> ClassMap:
    outputs, domain = spec.outputs, spec.domain
    # The rows and columns of windows mean nothing to users, so each class gets a row of the map.
    whole = np.unique(outputs.table)[:, None] if domain.wired else outputs.table
    table, columns = whole[:_MOST_ROW_KINDS, :_MOST_COLUMN_KINDS], [""]
    if domain.wired:
        rows = [textwrap.shorten(class_text(domain, outputs, number), 60) for number in table[:, 0]]
    else:
        rows = _lines_text(outputs.row_kinds, len(table), domain.wiring.line_nouns[0])
        if domain.wiring.has_columns:
            columns = _lines_text(outputs.column_kinds, table.shape[1], domain.wiring.line_nouns[1])
    drawn = outputs.class_at(*spec.domain.cell(spec.at)) + 1
    note = f"class {drawn} is drawn"
    if len(spec.classes) > 1:
        note = f"{len(spec.classes)} classes of outputs; {note}, and --at picks another"
    if NO_CLASS in table:
        note += "; 0 marks outputs with no tree"
    if table.shape != whole.shape:
        note += "; not all fit here"
    return ClassMap(rows, columns, (table + 1).tolist(), drawn, note)


def _lines_text(kinds: Array, count: int, noun: str) -> list[str]:
    return [indices_text(np.flatnonzero(kinds == kind), len(kinds), noun, most=2) for kind in range(count)]
