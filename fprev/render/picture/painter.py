"""A scene as SVG, PNG or PDF: the text, the panels side by side, any map of classes, and the legend.

A page sets the text itself, and takes only single trees and samples from here.
"""

import textwrap

from fprev.render.picture.canvas import FAINT, INK, Canvas
from fprev.render.picture.layout import CHARACTER, FONT_SIZE, LINE, Arrangement, lay_out, size_of
from fprev.render.picture.scene import ClassMap, Form, Glyph, Panel, Scene, legend
from fprev.render.text import printable

_MARGIN, _GUTTER, _LEAST_WIDTH = 14, 30, 720
_RIM = 6  # room for outlines, and the copies behind a glyph
_MOST_LINES = 4  # of one sentence


def paint(scene: Scene, format: str) -> bytes:
    canvas, layouts = Canvas(), list(map(lay_out, scene.panels))
    widths = [max(layout.width, _LEAST_WIDTH / len(layouts)) for layout in layouts]
    width = sum(widths) + _GUTTER * (len(widths) - 1)
    top = _paragraph(canvas, [scene.title], _MARGIN, _MARGIN, width, scale=1.2, weight="bold")
    top = _paragraph(canvas, scene.text, _MARGIN, top + 2, width) + 10
    lefts = [_MARGIN + sum(widths[:i]) + _GUTTER * i for i in range(len(widths))]
    headed = top
    for panel, left, room in zip(scene.panels, lefts, widths, strict=True):
        below = _paragraph(canvas, panel.heading[:1], left, top, room, weight="bold")
        headed = max(headed, _paragraph(canvas, panel.heading[1:], left, below, room))
    bottom = headed + 12 + max(layout.height for layout in layouts)
    for panel, layout, left, room in zip(scene.panels, layouts, lefts, widths, strict=True):
        _tree(canvas, panel, layout, left + (room - layout.width) / 2, bottom - layout.height)
    for left in lefts[1:]:
        canvas.line([(left - _GUTTER / 2, top), (left - _GUTTER / 2, bottom)], color="#cccccc")
    if scene.class_map:
        bottom = _class_map(canvas, scene.class_map, bottom + 12)
    canvas.line([(_MARGIN, bottom + 12), (_MARGIN + width, bottom + 12)], color="#cccccc")
    bottom = _legend(canvas, legend(scene.panels), bottom + 30, width)
    return canvas.render((width + 2 * _MARGIN, bottom + _MARGIN), format)


def paint_tree(panel: Panel) -> tuple[bytes, float]:
    """As SVG with no text around it, and its width in points."""
    canvas, layout = Canvas(), lay_out(panel)
    _tree(canvas, panel, layout, _RIM, _RIM)
    width = layout.width + 2 * _RIM
    return canvas.render((width, layout.height + 2 * _RIM), "svg"), width


def paint_sample(sample: Glyph) -> bytes:
    """One of the legend's, as SVG."""
    canvas, (width, height) = Canvas(), size_of(sample)
    canvas.glyph(sample, (width / 2 + _RIM, height / 2 + _RIM))
    return canvas.render((width + 2 * _RIM + 8 * sample.is_loop, height + 2 * _RIM), "svg")


def _paragraph(
    canvas: Canvas,
    sentences: list[str],
    left: float,
    top: float,
    width: float,
    scale: float = 1,
    weight: str = "normal",
) -> float:
    for sentence in sentences:
        for line in textwrap.wrap(printable(sentence), int(width / CHARACTER / scale), max_lines=_MOST_LINES):
            canvas.text((left, top + LINE * scale / 2), line, fontsize=FONT_SIZE * scale, weight=weight)
            top += LINE * scale
    return top


def _tree(canvas: Canvas, panel: Panel, layout: Arrangement, left: float, top: float) -> None:
    centres = {glyph: (left + x, top + y) for glyph, (x, y) in layout.centres.items()}
    for glyph, (x, y) in centres.items():
        canvas.glyph(glyph, (x, y))
        width, height = size_of(glyph)
        for number, each in enumerate(glyph.inputs):
            from_x, from_y = centres[each][0], centres[each][1] + size_of(each)[1] / 2
            start, end = [(from_x, from_y)], (x, y)
            if len(glyph.lines[0]) > 1:
                end = (x + 0.7 * width * ((number + 0.5) / len(glyph.inputs) - 0.5), y - height / 2)
            if each.edge:
                start.append((from_x, from_y + LINE + 7))
                canvas.text(
                    (from_x, from_y + LINE / 2 + 5),
                    each.edge,
                    ha="center",
                    bbox={"fc": "white", "ec": "none", "pad": 0.6},
                )
            canvas.line([*start, end], dashed=each.is_fused)


def _class_map(canvas: Canvas, classes: ClassMap, top: float) -> float:
    canvas.text((_MARGIN, top + LINE / 2), classes.note, weight="bold")
    left, top = _MARGIN + max(map(len, classes.rows)) * CHARACTER + 8, top + LINE + 10
    cell, height = max(40, max(map(len, classes.columns)) * CHARACTER + 10), LINE + 4
    for column, name in enumerate(classes.columns):
        canvas.text((left + (column + 0.5) * cell, top), name, ha="center", color=FAINT)
    for row, (name, numbers) in enumerate(zip(classes.rows, classes.classes, strict=True), any(classes.columns)):
        canvas.text((_MARGIN, top + row * height), name, color=FAINT)
        for column, number in enumerate(numbers):
            centre, is_drawn = (left + (column + 0.5) * cell, top + row * height), number == classes.drawn
            canvas.outline(Form.TERM, centre, (cell, height), fc=INK if is_drawn else "white")
            canvas.text(centre, str(number), ha="center", color="white" if is_drawn else INK)
    return top + (len(classes.rows) + any(classes.columns) - 0.5) * height


def _legend(canvas: Canvas, entries: list[tuple[Glyph, str]], y: float, width: float) -> float:
    x = 0.0
    for sample, words in entries:
        room = size_of(sample)[0] + 8 + 10 * sample.is_loop + 4 * sample.is_repeated
        if x and x + room + len(words) * CHARACTER > width:
            x, y = 0, y + 25
        canvas.glyph(sample, (_MARGIN + x + size_of(sample)[0] / 2, y))
        canvas.text((_MARGIN + x + room, y), words, color=FAINT)
        x += room + len(words) * CHARACTER + 20
    return y + 8
