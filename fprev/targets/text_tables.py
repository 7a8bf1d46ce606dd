"""Which cells of a text or CSV file are its numbers. Where that is in doubt, the wanted shape decides, or nothing."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from fprev.model.errors import FprevError, unknown
from fprev.model.numerics.formats import Array, Format
from fprev.targets.decimals import BadNumber, rounded_once, with_decimal_points

SUFFIXES = (".csv", ".tsv", ".txt", ".dat")

Shape = tuple[int, ...]
#: Tells the user of a choice that was made in reading a file.
Note = Callable[[str], None]

_BLANK_OR_COMMENT = re.compile(r"\s*(#( .*)?)?")
_EMPTY_ROW = re.compile(r"[\s,;]*")
#: A cell that was meant as a number, though it may be mistyped or missing. It is never taken for a name.
_VALUE = re.compile(
    r"[^\w\s#]*\s?(\d|(nan|inf|infinity)$)"
    r"|(<?#?n[/.]?a\.?>?|n\.d\.|null|nil|none|missing|#.*[!?]|[-?.\N{EN DASH}\N{EM DASH}]{1,3})$",
    re.I,
)
_DECIMAL = re.compile(r"[.,]\d")
_ONE_NUMBER_WITH_A_COMMA = re.compile(r"[-+\N{MINUS SIGN}]?\d+(,\d+)?(e[-+]?\d+)?", re.I)


def without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


class _Reading(NamedTuple):
    """One way to take a file."""

    lines: Sequence[int]
    rows: Sequence[Sequence[str]]
    choices: tuple[str, ...] = ()

    @property
    def shape(self) -> Shape:
        """Its rows and columns, of which a lone row or column is a vector."""
        return without_ones((len(self.rows), len(self.rows[0]))) or (1,)

    @property
    def cells(self) -> list[str]:
        return [cell for row in self.rows for cell in row]

    @property
    def uneven_row(self) -> int | None:
        return next((number for number, row in enumerate(self.rows) if len(row) != len(self.rows[0])), None)

    def without_first_row(self) -> "_Reading":
        return _Reading(self.lines[1:], self.rows[1:], (*self.choices, f"line {self.lines[0]} is a header"))

    def without_first_column(self) -> "_Reading":
        return _Reading(self.lines, [row[1:] for row in self.rows], (*self.choices, "the first column is an index"))

    def without_words(self) -> "_Reading":
        """Returns it without the later columns that have text, but no number."""
        columns = list(zip(*self.rows, strict=True))
        words = [place for place, cells in enumerate(columns) if place and any(cells) and not _has_a_value(cells)]
        if not words:
            return self
        rows = [[cell for place, cell in enumerate(row) if place not in words] for row in self.rows]
        return _Reading(self.lines, rows, (*self.choices, *(f"column {place + 1} is text" for place in words)))

    def __str__(self) -> str:
        return f"{self.shape} if {' and '.join(self.choices)}" if self.choices else f"{self.shape} as it stands"


class TextTable:
    """A text file, split into any lines above its data, and a body of cells."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._all_lines = _read_lines(path)
        lines = _filled_lines(path, self._all_lines)
        last = lines[max(lines)]
        self._separator = next((each for each in ";\t," if each in re.sub(r'"[^"]*"', "", last)), " ")
        numbers = list(lines)
        rows = list(map(self._cells, lines.values()))
        start = self._header_rows(rows)
        if start == len(rows):
            raise FprevError(f"{path} holds no numbers: its last line is {last[:40]!r}")
        self._above = dict(zip(numbers[:start], rows, strict=False))
        self._header = rows[start - 1] if start else []
        self._body = _Reading(numbers[start:], rows[start:])
        self._texts = list(lines.values())[start:]
        # A title, or a name with a space in it, is not a name for each column.
        self.names = self._header if len(self._header) == max(map(len, self._body.rows)) else []

    def _cells(self, line: str) -> list[str]:
        line = line.strip().removesuffix(",") if self._separator == " " else line
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=self._separator, skipinitialspace=True))]
        while len(cells) > 1 and not cells[-1]:
            cells.pop()
        return cells

    def _header_rows(self, rows: Sequence[Sequence[str]]) -> int:
        """Counts the rows above the data. An empty row may follow a title; after the header, it is missing data."""
        count = 0
        for number, row in enumerate(rows, 1):
            if any(row):
                if not self._is_header(row, rows[-1]):
                    break
                count = number
        return count

    def _is_header(self, row: Sequence[str], last: Sequence[str]) -> bool:
        if not _has_a_value(row):
            return True
        if _VALUE.match(row[0]):
            return False
        if not row[0]:  # pandas leaves the corner empty, and numbers the columns
            return _counts(row[1:])
        if not _VALUE.match(last[0]):  # every row has a label
            return False
        if self._separator == " ":  # "Run 3" is a title, but "about 1.5" is data
            return not re.search(r"\d[.,]\d", " ".join(row))
        return _counts(row[1:])

    def numbers(self, column: str, shapes: Sequence[Shape], format: Format, note: Note) -> Array:
        """Returns those of one named ``column``, or of all, in one of the ``shapes``. With none, any will do."""
        reading = self._reading(column, shapes)
        with self._naming_the_cell(reading):
            values, is_rounded = rounded_once(self._plain(reading), format)
        if not shapes and (doubt := self._doubt(reading)):
            raise FprevError(f"{self._path}, {doubt}; mend it, or else say how many there are with -n or --shape")
        remarks = [f"line {self._body.lines[0]} is the first with data"] if self._above else []
        remarks += reading.choices
        if is_rounded:
            remarks.append(f"each number is rounded to the nearest {format}")
        if remarks:
            note(f"in {self._path}, {'; '.join(remarks)}")
        return values.reshape(reading.shape)

    def texts(self, column: str, shapes: Sequence[Shape]) -> list[str]:
        """Returns the same numbers, as they are written."""
        return self._plain(self._reading(column, shapes))

    def _plain(self, reading: _Reading) -> list[str]:
        # Semicolons come from places that write a thousand as 1.000.
        return with_decimal_points(reading.cells, point_may_group=self._separator == ";")

    @contextmanager
    def _naming_the_cell(self, reading: _Reading) -> Iterator[None]:
        try:
            yield
        except BadNumber as error:
            line = reading.lines[error.place // len(reading.rows[0])]
            raise FprevError(f"{self._path}, line {line}: {reading.cells[error.place][:40]!r} {error}") from None

    def _reading(self, column: str, shapes: Sequence[Shape]) -> _Reading:
        readings = [self._column(column)] if column else list(self._readings())
        wanted = [without_ones(shape) for shape in shapes]
        fitting = [each for each in readings if not shapes or without_ones(each.shape) in wanted]
        if not fitting:
            with self._naming_the_cell(readings[0]):  # a stray line is the likelier cause
                self._plain(readings[0])
            doubt = self._doubt(readings[0])
            advice = f"; {doubt}" if doubt else self._advice()
            raise FprevError(f"{self._path} has shape {readings[0].shape}, but {shapes[0]} is needed{advice}")
        if len(fitting) > 1:
            advice = "give it a header, and decimal points" if shapes else "say which with -n or --shape"
            raise FprevError(f"{self._path} is ambiguous: its shape is {', or '.join(map(str, fitting))}; {advice}")
        return fitting[0]

    def _doubt(self, reading: _Reading) -> str | None:
        """Names a line of which something is left out that may be data. Only a wanted shape can settle that."""
        first = self._body.lines[0]
        lines = self._empty_lines()
        if self._above and self._header_may_be_data():
            lines.append(max(self._above))
        # No other row shows a cell to be in a column of labels.
        if len(self._body.rows) == 1 and not self._above and len(reading.cells) < len(self._body.cells):
            lines.append(first)
        if not lines:
            return None
        return f"line {min(lines)}: {self._all_lines[min(lines)][:40]!r} may have a missing or mistyped value"

    def _empty_lines(self) -> list[int]:
        """Returns those just above the data or within it that would be a row of empty cells."""
        first = self._body.lines[0]
        last = self._body.lines[-1]
        is_one_column = len(self._body.rows[0]) == 1 and first < last
        lines = {number: self._all_lines[number].strip() for number in range(max(1, first - 1), last)}
        return [number for number, text in lines.items() if _EMPTY_ROW.fullmatch(text) and (text or is_one_column)]

    def _header_may_be_data(self) -> bool:
        header = self._header
        width = len(self._body.rows[0])
        labels = [row[0] for row in self._body.rows]
        line_above = self._above.get(max(self._above) - 1, [])
        names_the_separator = any(cell.startswith("sep=") for cell in line_above)  # for Excel
        if any(line_above) and len(line_above) >= width and not names_the_separator:  # it may be the true header
            return True
        if _has_a_value(header):  # unless it numbers the columns beside an index, as pandas does
            return not (header[1] == "0" and all(map(str.isdecimal, labels)))
        if len(header) < width and not _has_a_value(labels):  # a label whose values are missing
            return len(header) == 1
        return any(map(_DECIMAL.search, header))

    def _advice(self) -> str:
        names = [name for name in self.names if name]
        return f"; {self._path}:NAME picks one column of: {', '.join(names[:12])}" if len(names) > 1 else ""

    def _column(self, name: str) -> _Reading:
        if name not in self.names:
            raise unknown(f"column in {self._path}:", name, filter(None, self.names))
        if self.names.count(name) > 1:
            raise FprevError(f"{self._path} has {self.names.count(name)} columns named {name!r}")
        if self._separator == " ":  # nothing shows which cell of a short row is missing
            self._require_even_rows()
        place = self.names.index(name)
        return self._body._replace(rows=[row[place : place + 1] or [""] for row in self._body.rows])

    def _readings(self) -> Iterator[_Reading]:
        grids = []
        may_be_one_column = self._separator == "," and len(self._header) < 2
        if may_be_one_column and all(map(_ONE_NUMBER_WITH_A_COMMA.fullmatch, self._texts)):
            grids.append(_Reading(self._body.lines, [[text] for text in self._texts], ("commas are decimal marks",)))
        if not grids or self._body.uneven_row is None:
            self._require_even_rows()
            # After a space, a word may be a unit, as in "1.5 k".
            grids.insert(0, self._body if self._separator == " " else self._body.without_words())
        for grid in grids:
            yield from self._with_or_without_index(grid)
            # pandas writes 0,1,2 above columns that have no names.
            if not self._above and len(grid.rows) > 1 and grid.rows[0][0] == "0" and _counts(grid.rows[0]):
                yield grid.without_first_row()

    def _with_or_without_index(self, grid: _Reading) -> Iterator[_Reading]:
        first = [row[0] for row in grid.rows]
        has_empty_corner = bool(self.names) and not self.names[0]
        if len(grid.rows[0]) > 1 and (has_empty_corner or not _has_a_value(first)):
            yield grid.without_first_column()
            return
        yield grid
        if len(grid.rows[0]) > 1 and len(first) > 1 and _counts(first):
            yield grid.without_first_column()

    def _require_even_rows(self) -> None:
        lines, rows, _ = self._body
        uneven = self._body.uneven_row
        if uneven is not None:
            raise FprevError(
                f"{self._path}, line {lines[uneven]}: {self._texts[uneven][:40]!r} has {len(rows[uneven])} value(s), "
                f"but line {lines[0]} has {len(rows[0])}"
            )
        if self._separator != " " and len(self._header) > len(rows[0]):
            raise FprevError(
                f"{self._path}, line {lines[0]}: it has {len(rows[0])} value(s), but the header has {len(self._header)}"
            )


def _read_lines(path: Path) -> dict[int, str]:
    """Returns each line by its number."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FprevError(
            f"{path} is neither a file of arrays nor UTF-8 text; "
            'if it is UTF-16 or in a Windows code page, save it as UTF-8 (in Excel, "CSV UTF-8")'
        ) from None
    return dict(enumerate(text.split("\n"), 1))


def _filled_lines(path: Path, all_lines: dict[int, str]) -> dict[int, str]:
    """Returns the table's own lines. Spreadsheets leave rows of empty cells around it."""
    lines = {number: line for number, line in all_lines.items() if not _BLANK_OR_COMMENT.fullmatch(line)}
    filled = [number for number, line in lines.items() if not _EMPTY_ROW.fullmatch(line)]
    if not filled:
        raise FprevError(f"{path} holds no numbers")
    return {number: line for number, line in lines.items() if filled[0] <= number <= filled[-1]}


def _has_a_value(cells: Sequence[str]) -> bool:
    return any(map(_VALUE.match, cells))


def _counts(cells: Sequence[str]) -> bool:
    """Whether the cells count as an index does, from 0 or from 1."""
    return any(all(cell == str(number) for number, cell in enumerate(cells, start)) for start in (0, 1))
