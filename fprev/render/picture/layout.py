"""Where each glyph of a pane lies, in points. Terms are at the top, and the root at the bottom."""

from fprev.render.picture.scene import Glyph, Pane, Symbol

FONT_SIZE = 9
CHARACTER = 0.602 * FONT_SIZE  # of a monospaced font, so that no text needs to be measured
LINE = 1.3 * FONT_SIZE
LOOP = 16  # beside a running sum, for its arrow
_TALLEST_WHOLE = 520  # which fits a screen, with the text and the legend


def size_of(glyph: Glyph) -> tuple[float, float]:
    """Returns the width and height of its outline."""
    longest = max(map(len, glyph.lines))
    height = len(glyph.lines) * LINE + 5
    if longest > 1 or glyph.symbol is Symbol.UNIT:
        return longest * CHARACTER + glyph.symbol.padding, height
    if glyph.symbol is Symbol.TERM:
        return 15, height
    return (19, 19) if glyph.symbol is Symbol.FMA else (16, 16)


def width_of(glyph: Glyph) -> float:
    """Returns the room that a glyph takes, with all that feeds it."""
    own = size_of(glyph)[0] + 2 * LOOP * glyph.is_loop
    if len(glyph.lines) == 1 and not (glyph.edge or glyph.is_marked):
        own += 3
    else:
        own = max(own + 8 * glyph.is_odd, len(glyph.edge) * CHARACTER) + 16
    return max(own, sum(map(width_of, glyph.inputs)))


class Arrangement:
    """The centre of each glyph of a pane, and the size of the whole."""

    def __init__(self, pane: Pane) -> None:
        self._is_whole = pane.is_whole
        self._xs: dict[Glyph, float] = {}
        self._ranks: dict[Glyph, int] = {}
        self._place(pane.root, left=0, depth=0)
        ranks = sorted(set(self._ranks.values()))
        ys = {}
        top = 0.0
        for rank in ranks:
            row = [glyph for glyph, own in self._ranks.items() if own == rank]
            height = max(size_of(glyph)[1] for glyph in row)
            ys[rank] = top + height / 2
            self.height = top + height
            if pane.is_whole:  # the rows of a deep tree may overlap, since its additions lie side by side
                gap = max(min(26.0, _TALLEST_WHOLE / len(ranks) - height), 12 if rank == ranks[0] else -height)
            else:
                gap = 22.0 + 16 * any(glyph.edge for glyph in row) + 14 * (len(row) > 8)
            top += height + gap
        self.width = width_of(pane.root)
        self.centres = {glyph: (self._xs[glyph], ys[rank]) for glyph, rank in self._ranks.items()}

    def _place(self, glyph: Glyph, left: float, depth: int) -> None:
        """Puts a glyph midway below its inputs, as far as its own room allows."""
        width = width_of(glyph)
        at = left + (width - sum(map(width_of, glyph.inputs))) / 2
        for each in glyph.inputs:
            self._place(each, at, depth + 1)
            at += width_of(each)
        middle = (self._xs[glyph.inputs[0]] + self._xs[glyph.inputs[-1]]) / 2 if glyph.inputs else left + width / 2
        room = size_of(glyph)[0] / 2 + LOOP * glyph.is_loop
        self._xs[glyph] = min(max(middle, left + room), left + width - room)
        above_terms = max((self._ranks[each] + 1 for each in glyph.inputs), default=0)
        self._ranks[glyph] = above_terms if self._is_whole else -depth
