"""A scene as SVG, PNG or PDF, by Matplotlib. Places are in points from the top left corner.

A page sets the text itself, and takes only single trees and samples from here.
"""

import io
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch, Polygon

from fprev.render.picture.layout import CHARACTER, FONT_SIZE, LINE, LOOP, Arrangement, size_of
from fprev.render.picture.scene import ClassMap, Glyph, Key, Pane, Scene, Symbol, legend
from fprev.render.text import printable

Point = tuple[float, float]

_INK = "#1c2330"
_FAINT = "#5b6472"
_MARK = "#c2410c"
_RULE = "#cccccc"
_DASHES = (0, (3, 2))
_TEXT: Any = {"fontsize": FONT_SIZE, "color": _INK, "family": "monospace", "va": "center_baseline", "zorder": 4}
_ARROW = {"arrowstyle": "-|>", "mutation_scale": 8, "shrinkA": 0, "shrinkB": 0, "color": _INK, "lw": 0.9, "zorder": 3}
#: Text stays text in an SVG, and equal pictures are equal files.
_SAVING: Any = {"svg.fonttype": "none", "svg.hashsalt": "fprev", "savefig.bbox": None}
_UNDATED: dict[str, Any] = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}

_MARGIN = 14
_GUTTER = 30  # between two panes
_LEAST_WIDTH = 720  # so that the text above a small tree is not a narrow column
_RIM = 6  # room for outlines, and the copies behind a glyph
_MOST_LINES = 4  # of one sentence


def paint(scene: Scene, format: str) -> bytes:
    """Returns a file with the text, the panes side by side, any map of classes, and the legend."""
    canvas = _Canvas()
    layouts = list(map(Arrangement, scene.panels))
    rooms = [max(layout.width, _LEAST_WIDTH / len(layouts)) for layout in layouts]
    lefts = [_MARGIN + sum(rooms[:i]) + _GUTTER * i for i in range(len(rooms))]
    width = sum(rooms) + _GUTTER * (len(rooms) - 1)
    top = canvas.paragraphs([scene.title], _MARGIN, _MARGIN, width, scale=1.2, weight="bold")
    top = canvas.paragraphs(scene.text, _MARGIN, top + 2, width) + 10
    headed = top
    for pane, left, room in zip(scene.panels, lefts, rooms, strict=True):
        below = canvas.paragraphs(pane.heading[:1], left, top, room, weight="bold")
        headed = max(headed, canvas.paragraphs(pane.heading[1:], left, below, room))
    bottom = headed + 12 + max(layout.height for layout in layouts)
    for layout, left, room in zip(layouts, lefts, rooms, strict=True):
        canvas.tree(layout, left + (room - layout.width) / 2, bottom - layout.height)
    for left in lefts[1:]:
        canvas.line([(left - _GUTTER / 2, top), (left - _GUTTER / 2, bottom)], color=_RULE)
    if scene.class_map:
        bottom = canvas.class_map(scene.class_map, bottom + 12)
    canvas.line([(_MARGIN, bottom + 12), (_MARGIN + width, bottom + 12)], color=_RULE)
    bottom = canvas.legend(legend(scene.panels), bottom + 30, width)
    return canvas.render(width + 2 * _MARGIN, bottom + _MARGIN, format)


def paint_tree(pane: Pane) -> tuple[bytes, float]:
    """Returns an SVG with no text around the tree, and its width in points."""
    canvas = _Canvas()
    layout = Arrangement(pane)
    canvas.tree(layout, _RIM, _RIM)
    width = layout.width + 2 * _RIM
    return canvas.render(width, layout.height + 2 * _RIM, "svg"), width


def paint_sample(sample: Glyph) -> bytes:
    """Returns an SVG of one glyph of a legend."""
    canvas = _Canvas()
    width, height = size_of(sample)
    canvas.glyph(sample, width / 2 + _RIM, height / 2 + _RIM)
    return canvas.render(width + 2 * _RIM + 8 * sample.is_loop, height + 2 * _RIM, "svg")


def _octagon(w: float, h: float) -> list[Point]:
    upper = [(-w, 4 - h), (4 - w, -h), (w - 4, -h), (w, 4 - h)]
    return upper + [(-x, -y) for x, y in upper]


class _Canvas:
    """A figure to paint on. A method that returns a number returns the bottom of what it painted."""

    def __init__(self) -> None:
        self._figure = Figure()
        self._axes = self._figure.add_axes((0, 0, 1, 1))
        self._axes.set_axis_off()

    def text(self, x: float, y: float, text: str, **style: Any) -> None:
        self._axes.text(x, y, printable(text), parse_math=False, usetex=False, **_TEXT | style)

    def paragraphs(
        self, sentences: list[str], left: float, top: float, width: float, scale: float = 1, weight: str = "normal"
    ) -> float:
        for sentence in sentences:
            for line in textwrap.wrap(printable(sentence), int(width / CHARACTER / scale), max_lines=_MOST_LINES):
                self.text(left, top + LINE * scale / 2, line, fontsize=FONT_SIZE * scale, weight=weight)
                top += LINE * scale
        return top

    def line(self, points: Sequence[Point], dashed: bool = False, color: str = _FAINT) -> None:
        style = _DASHES if dashed else "-"
        self._axes.add_artist(Polygon(points, closed=False, fill=False, ec=color, lw=0.9, ls=style, zorder=1))

    def outline(self, symbol: Symbol, x: float, y: float, width: float, height: float, **style: Any) -> None:
        w, h = width / 2, height / 2
        cut = min(h, 12)
        style = {"ec": _INK, "lw": 0.9, "zorder": 2, "fc": symbol.fill, **style}
        if symbol is Symbol.ADDITION:
            rounded = f"round,pad=0,rounding_size={cut}"
            self._axes.add_artist(FancyBboxPatch((x - w, y - h), width, height, rounded, **style))
            return
        corners = {
            Symbol.TERM: [(-w, -h), (w, -h), (w, h), (-w, h)],
            Symbol.FMA: [(-w, 0), (cut - w, -h), (w - cut, -h), (w, 0), (w - cut, h), (cut - w, h)],
            Symbol.UNIT: [(-w, -h), (w, -h), (w - cut, h), (cut - w, h)],
            Symbol.CLOSED: [(-w, -h), (w - 7, -h), (w, 7 - h), (w, h), (-w, h)],
            Symbol.ENDING: [(-w, -h), (w, -h), (w, h - 3), (0, h + 3), (-w, h - 3)],
            Symbol.STEP: _octagon(w, h),
            Symbol.VALUE: [(3 - w, -h), (w, -h), (w - 3, h), (-w, h)],
        }
        self._axes.add_artist(Polygon([(x + dx, y + dy) for dx, dy in corners[symbol]], **style))

    def glyph(self, glyph: Glyph, x: float, y: float) -> None:
        width, height = size_of(glyph)
        if glyph.copies > 1:
            for shift in (5, 2.5):
                self.outline(glyph.symbol, x + shift, y - shift, width, height, ec=_FAINT, lw=0.7)
        outermost: dict[str, Any] = {"ec": _MARK, "lw": 2.6} if glyph.is_marked else {}
        if glyph.is_odd:
            self.outline(glyph.symbol, x, y, width + 5.5, height + 5, fc="white", **outermost)
            outermost = {}
        self.outline(glyph.symbol, x, y, width, height, ls=_DASHES if glyph.is_fused else "-", **outermost)
        if glyph.is_loop:
            side = x + width / 2 - 5 * (glyph.symbol is Symbol.UNIT)
            reach = min(9, height / 2 - 2)
            style: dict[str, Any] = _ARROW | {"connectionstyle": f"arc3,rad={(LOOP - 4) / reach}"}
            self._axes.add_artist(FancyArrowPatch((side, y + reach), (side, y - reach), **style))
        for number, line in enumerate(glyph.lines):
            color = _INK if number < len(glyph.lines) - glyph.faint_lines else _FAINT
            self.text(x, y + (number - (len(glyph.lines) - 1) / 2) * LINE, line, ha="center", color=color)

    def tree(self, layout: Arrangement, left: float, top: float) -> None:
        centres = {glyph: (left + x, top + y) for glyph, (x, y) in layout.centres.items()}
        for glyph, (x, y) in centres.items():
            self.glyph(glyph, x, y)
            width, height = size_of(glyph)
            for number, each in enumerate(glyph.inputs):
                from_x, from_y = centres[each][0], centres[each][1] + size_of(each)[1] / 2
                points = [(from_x, from_y), (x, y)]
                if len(glyph.lines[0]) > 1:  # a wide glyph takes its edges along its top
                    points[-1] = x + 0.7 * width * ((number + 0.5) / len(glyph.inputs) - 0.5), y - height / 2
                if each.edge:
                    points.insert(1, (from_x, from_y + LINE + 7))
                    backing = {"fc": "white", "ec": "none", "pad": 0.6}
                    self.text(from_x, from_y + LINE / 2 + 5, each.edge, ha="center", bbox=backing)
                self.line(points, dashed=each.is_fused)

    def class_map(self, classes: ClassMap, top: float) -> float:
        self.text(_MARGIN, top + LINE / 2, classes.note, weight="bold")
        width = max(40, max(map(len, classes.columns)) * CHARACTER + 10)
        height = LINE + 4
        left = _MARGIN + max(map(len, classes.rows)) * CHARACTER + 8
        xs = [left + (column + 0.5) * width for column in range(len(classes.columns))]
        y = top + LINE + 10
        if any(classes.columns):
            for x, name in zip(xs, classes.columns, strict=True):
                self.text(x, y, name, ha="center", color=_FAINT)
            y += height
        for name, numbers in zip(classes.rows, classes.classes, strict=True):
            self.text(_MARGIN, y, name, color=_FAINT)
            for x, number in zip(xs, numbers, strict=True):
                fill, color = (_INK, "white") if number == classes.drawn else ("white", _INK)
                self.outline(Symbol.TERM, x, y, width, height, fc=fill)
                self.text(x, y, str(number), ha="center", color=color)
            y += height
        return y - height / 2

    def legend(self, keys: list[Key], y: float, width: float) -> float:
        x = 0.0
        for sample, words in keys:
            room = size_of(sample)[0] + 8 + 10 * sample.is_loop + 4 * (sample.copies > 1)
            if x and x + room + len(words) * CHARACTER > width:
                x, y = 0, y + 25
            self.glyph(sample, _MARGIN + x + size_of(sample)[0] / 2, y)
            self.text(_MARGIN + x + room, y, words, color=_FAINT)
            x += room + len(words) * CHARACTER + 20
        return y + 8

    def render(self, width: float, height: float, format: str) -> bytes:
        self._figure.set_size_inches(width / 72, height / 72)
        self._axes.set(xlim=(0, width), ylim=(height, 0))
        buffer = io.BytesIO()
        with rc_context(_SAVING), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self._figure.savefig(buffer, format=format, dpi=108, facecolor="white", metadata=_UNDATED.get(format))
        return buffer.getvalue()
