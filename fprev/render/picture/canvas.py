"""Shapes and text on a Matplotlib figure, in points from its top left corner."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch, Polygon

from fprev.render.picture.layout import FONT_SIZE, LINE, LOOP, size_of
from fprev.render.picture.scene import Form, Glyph
from fprev.render.text import printable

Point = tuple[float, float]
INK, FAINT, MARK = "#1c2330", "#5b6472", "#c2410c"
#: Colour only repeats what a form or an outline says.
_FILLS = {
    Form.TERM: "#ffffff",
    Form.ADDITION: "#e3ecfa",
    Form.FMA: "#e2f4e4",
    Form.UNIT: "#fdf0d5",
    Form.CLOSED: "#eeeeee",
    Form.ENDING: "#efe6f7",
}
_TEXT: dict[str, Any] = {
    "fontsize": FONT_SIZE,
    "color": INK,
    "family": "monospace",
    "va": "center_baseline",
    "zorder": 4,
}
_OUTLINE: dict[str, Any] = {"ec": INK, "lw": 0.9, "zorder": 2}
_DASHES = (0, (3, 2))


class Canvas:
    def __init__(self) -> None:
        self._figure = Figure()
        self._axes = self._figure.add_axes((0, 0, 1, 1))
        self._axes.set_axis_off()

    def text(self, at: Point, text: str, **style: Any) -> None:
        style = _TEXT | style
        self._axes.text(*at, printable(text), parse_math=False, usetex=False, **style)

    def line(self, points: Sequence[Point], dashed: bool = False, color: str = FAINT) -> None:
        style = _DASHES if dashed else "-"
        self._axes.add_artist(Polygon(points, closed=False, fill=False, ec=color, lw=0.9, ls=style, zorder=1))

    def outline(self, form: Form, centre: Point, size: Point, **style: Any) -> None:
        (x, y), (w, h) = centre, (size[0] / 2, size[1] / 2)
        style = _OUTLINE | {"fc": _FILLS[form]} | style
        cut = min(h, 12)
        corners = {
            Form.TERM: [(-w, -h), (w, -h), (w, h), (-w, h)],
            Form.FMA: [(-w, 0), (cut - w, -h), (w - cut, -h), (w, 0), (w - cut, h), (cut - w, h)],
            Form.UNIT: [(-w, -h), (w, -h), (w - cut, h), (cut - w, h)],
            Form.CLOSED: [(-w, -h), (w - 7, -h), (w, 7 - h), (w, h), (-w, h)],
            Form.ENDING: [(-w, -h), (w, -h), (w, h - 3), (0, h + 3), (-w, h - 3)],
        }
        if form in corners:
            self._axes.add_artist(Polygon([(x + dx, y + dy) for dx, dy in corners[form]], **style))
        else:
            self._axes.add_artist(
                FancyBboxPatch((x - w, y - h), 2 * w, 2 * h, f"round,pad=0,rounding_size={cut}", **style)
            )

    def glyph(self, glyph: Glyph, centre: Point) -> None:
        (x, y), (width, height) = centre, size_of(glyph)
        for shift in (5, 2.5) if glyph.is_repeated else ():
            self.outline(glyph.form, (x + shift, y - shift), (width, height), ec=FAINT, lw=0.7)
        style: dict[str, Any] = {"ec": MARK, "lw": 2.6} if glyph.is_marked else {}
        if glyph.is_odd:
            self.outline(glyph.form, centre, (width + 5.5, height + 5), **style | {"fc": "white"})
            style = {}
        self.outline(glyph.form, centre, (width, height), ls=_DASHES if glyph.is_fused else "-", **style)
        if glyph.is_loop:
            side, reach = x + width / 2 - 5 * (glyph.form is Form.UNIT), min(9, height / 2 - 2)
            bend = f"arc3,rad={(LOOP - 4) / reach}"
            arrow = FancyArrowPatch(
                (side, y + reach),
                (side, y - reach),
                connectionstyle=bend,
                arrowstyle="-|>",
                mutation_scale=8,
                shrinkA=0,
                shrinkB=0,
                color=INK,
                lw=0.9,
                zorder=3,
            )
            self._axes.add_artist(arrow)
        for number, line in enumerate(glyph.lines):
            self.text(
                (x, y + (number - (len(glyph.lines) - 1) / 2) * LINE),
                line,
                ha="center",
                color=FAINT if number and "#" in line else INK,
            )

    def render(self, size: Point, format: str) -> bytes:
        self._figure.set_size_inches(size[0] / 72, size[1] / 72)
        self._axes.set(xlim=(0, size[0]), ylim=(size[1], 0))
        buffer = io.BytesIO()
        # Text stays text in an SVG, and equal pictures are equal files.
        metadata = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}.get(format)
        with (
            rc_context({"svg.fonttype": "none", "svg.hashsalt": "fprev", "savefig.bbox": None}),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self._figure.savefig(buffer, format=format, dpi=108, facecolor="white", metadata=metadata)
        return buffer.getvalue()
