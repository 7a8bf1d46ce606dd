"""Plain text that is safe on a terminal."""

from collections.abc import Sequence
from itertools import zip_longest


def printable(text: str) -> str:
    """Returns a user's or a file's text, with anything that could steer a terminal or break a line spelled out."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
