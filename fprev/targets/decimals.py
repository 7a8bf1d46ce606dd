"""Numbers written as text, and the values of a dtype that they stand for."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from fprev.model.numerics.formats import FLOAT64, Array, Floats, Format, convert, differ, widen
from fprev.model.numerics.rounding import nearest, storable

_NUMBER = re.compile(
    r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d{1,9})?|inf|infinity|nan|0x[\da-f]+\.?[\da-f]*p[-+]?\d{1,9})", re.I | re.ASCII
)
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class BadNumber(Exception):
    """The cell at some place is no number. The message goes on from its text."""

    def __init__(self, place: int, problem: str) -> None:
        super().__init__(problem)
        self.place = place


def with_decimal_points(cells: Sequence[str], point_may_group: bool) -> list[str]:
    """Returns each as Python reads it. One mark holds for all, and some number must show that it groups nothing."""
    texts = [cell.replace("\N{MINUS SIGN}", "-") for cell in cells]
    commas = [place for place, text in enumerate(texts) if "," in text]
    points = [place for place, text in enumerate(texts) if "." in text]
    plain = [text.replace(",", ".") for text in texts]
    for place, text in enumerate(plain):
        if not text:
            raise BadNumber(place, "is an empty cell; fill it in, with nan if that is meant")
        if not _NUMBER.fullmatch(text):
            grouped = _NUMBER.fullmatch(re.sub(r"[.'\u2019\s]", "", text))
            raise BadNumber(place, "has thousands separators; save it without them" if grouped else "is not a number")
    if commas and points:
        raise BadNumber(commas[0], f"has a comma, but {cells[points[0]]!r} has a point; use one decimal mark")
    doubtful = commas or (points if point_may_group else [])
    if doubtful and all(_MAY_BE_THOUSANDS.fullmatch(texts[place]) for place in doubtful):
        text = plain[doubtful[0]]
        raise BadNumber(
            doubtful[0],
            f"may be {text} or {text.replace('.', '')}; "
            "save it with decimal points, no thousands separators, and commas between columns",
        )
    return plain


def _is_hexadecimal(text: str) -> bool:
    return "x" in text or "X" in text


def _as_float(text: str) -> float:
    try:
        return float.fromhex(text) if _is_hexadecimal(text) else float(text)
    except OverflowError:
        return math.inf


def rounded_once(texts: Sequence[str], format: Format) -> tuple[Array, bool]:
    """Returns the nearest value of each, ties to even; and whether a float64 would have kept more of any."""
    wide = np.array([_as_float(text) for text in texts], np.float64)
    values = wide if format == FLOAT64 else nearest(_off_false_ties(texts, wide, format), format)
    lost = differ(values, storable(values, format))
    for place in np.flatnonzero(np.isinf(values)).tolist():
        lost[place] |= "inf" not in texts[place].lower()
    if lost.any():
        raise BadNumber(int(lost.argmax()), f"is outside the range of {format}")
    return convert(values, format), bool(differ(values, wide).any())


def _off_false_ties(texts: Sequence[str], wide: Floats, format: Format) -> Floats:
    """Moves each float64 that lies halfway between two values though its text does not, as 7.038531e-26 does."""
    below = np.nextafter(wide, -np.inf)
    above = np.nextafter(wide, np.inf)
    is_even = wide.view(np.int64) % 2 == 0  # as a tie is, and its neighbours are not
    moved = wide.copy()
    is_tie = is_even & np.isfinite(wide) & (nearest(below, format) != nearest(above, format))
    for place in np.flatnonzero(is_tie).tolist():
        if not _is_hexadecimal(texts[place]) and (written := Decimal(texts[place])) != Decimal(wide[place]):
            moved[place] = above[place] if written > Decimal(wide[place]) else below[place]
    return moved


def lost_in_print(texts: Sequence[str], got: Array, expected: Array, format: Format) -> int:
    """Counts those of ``got`` that are just ``expected``, printed with no more digits than the ``texts`` have."""
    if any(map(_is_hexadecimal, texts)):
        return 0
    numbers = [number.as_tuple() for number in map(Decimal, texts) if number.is_finite()]
    if not numbers:
        return 0
    digits = max(len(number.digits) for number in numbers)
    decimals = max(-int(number.exponent) for number in numbers)
    count = 0
    for claimed, right in zip(widen(got).tolist(), widen(expected).tolist(), strict=True):
        if math.isfinite(right) and claimed != right:
            printed = round(right, min(decimals, digits - 1 - Decimal(right).adjusted()))
            count += claimed == nearest(np.array(printed), format)
    return int(count)
