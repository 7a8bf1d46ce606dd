"""Arguments for an elementwise function, as *columns*: a flat array for each input, in float32 or float64."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from fprev.model.functions.algorithms import TELLING
from fprev.model.functions.routine import Primitive, Routine, ValueKind
from fprev.model.functions.tables import every_value
from fprev.model.numerics.formats import Array, Bools, Format, convert

Columns = Sequence[Array]

#: Values from all binades, on which an algorithm must match. Half as many again are of ordinary sizes.
VOLUME = 2**24
_GRID_BITS = 13  # of the grid on which a routine's conditions are watched
_FLIPS = 4  # of one condition, which may be a quadrant's, and flip without end
_PARTING = 4  # inputs for each two functions


def unlike(a: Array, b: Array) -> Bools:
    """Where two arrays of one dtype have other bits. All NaNs are alike."""
    integers = f"i{a.itemsize}"
    return np.asarray((a.view(integers) != b.view(integers)) & ((a == a) | (b == b)))


def is_narrow(formats: Sequence[Format]) -> bool:
    """Whether there is one argument, and so few values of it that all can be listed."""
    return len(formats) == 1 and formats[0].dtype.itemsize <= 2


def joined(*parts: Columns) -> list[Array]:
    return [np.concatenate(each) for each in zip(*parts, strict=True)]


def stored(values: Sequence[float] | Array, format: Format) -> Array:
    """The nearest values of a dtype, in the kind that holds it."""
    return convert(convert(values, format), ValueKind.holding(format).as_format)


def _patterns(format: Format, count: int, random: np.random.Generator) -> Array:
    size = format.dtype.itemsize
    return random.integers(256**size, size=count, dtype=np.dtype(f"u{size}"))


def scattered(formats: Sequence[Format], count: int, random: np.random.Generator) -> list[Array]:
    """Random bits, and so values of every binade. All NaNs are quiet."""
    columns = [stored(_patterns(format, count, random).view(format.dtype), format) for format in formats]
    for column in columns:
        column[np.isnan(column)] = np.nan
    return columns


def moderate(formats: Sequence[Format], count: int, random: np.random.Generator) -> list[Array]:
    """Values of either sign from 2^-9 to 2^7, where most functions are neither linear nor constant."""
    columns = []
    for format in formats:
        held = ValueKind.holding(format).as_format
        fraction = held.precision - 1
        # The last four bits of the exponent stay random.
        bits = _patterns(held, count, random)
        bits &= (1 << (8 * bits.itemsize - 1)) | ((16 << fraction) - 1)
        bits += (held.max_exponent - 9) << fraction
        columns.append(stored(bits.view(held.dtype), format))
    return columns


def in_volume(formats: Sequence[Format], batch: int, random: np.random.Generator) -> Iterator[list[Array]]:
    for turn in range(-(-VOLUME // batch)):
        if turn % 2 == 0:
            yield moderate(formats, batch, random)
        yield scattered(formats, batch, random)


def _with_both_signs(sizes: Sequence[float] | Array, format: Format) -> Array:
    return stored(np.stack([sizes, np.negative(sizes)], axis=1).ravel(), format)


def specials(formats: Sequence[Format]) -> list[Array]:
    """Each choice of one special value for each argument."""
    each = []
    for format in formats:
        least, normal = 2.0**format.least_exponent, 2.0**format.min_exponent
        largest = format.largest or (2 - 2.0 ** (1 - format.precision)) * 2.0**format.max_exponent
        each.append(_with_both_signs([0, np.inf, np.nan, least, normal - least, normal, largest, 0.5, 1, 3], format))
    return [column.ravel() for column in np.meshgrid(*each)]


def hard_cases(routines: Sequence[Routine], formats: Sequence[Format]) -> list[Array]:
    """Special values; and for one argument, also branch points, turns of a reduction, and each binade's ends."""
    if len(formats) > 1:
        return specials(formats)
    (format,) = formats
    if is_narrow(formats):
        return joined(specials(formats), [every_value(format)])
    telling = _with_both_signs(TELLING[ValueKind.holding(format)], format)
    powers = np.ldexp(1.0, np.arange(format.least_exponent, format.max_exponent + 1))
    # A range reduction turns at these, often with no condition to show it.
    halves = np.arange(1, 320) / 2
    turns = _with_both_signs([*halves * np.log(2), *halves[:32] * (np.pi / 2)], format)
    marks = _with_both_signs([*halves, *powers], format)
    branches = np.unique(np.concatenate([np.empty(0, format.dtype), *map(_branch_points, routines)]))
    return joined(specials(formats), [telling], [branches], [_around(turns, 2)], [_around(marks, 1)])


def _around(values: Array, steps: int) -> Array:
    bits = values.view(f"i{values.itemsize}")
    return np.asarray(np.add.outer(np.arange(-steps, steps + 1, dtype=bits.dtype), bits).view(values.dtype).ravel())


def _branch_points(routine: Routine) -> Array:
    """The values on either side of where a choice flips, or the result becomes infinite, subnormal or zero."""
    kind = routine.input_kinds[0]
    choices = [each.arguments[0] for each in routine.instructions if each.primitive is Primitive.SELECT]
    watched = Routine(routine.name, routine.instructions, [routine.results[0], *dict.fromkeys(choices)])

    def conditions(bits: Array) -> Bools:
        result, *chosen = watched.all_results(bits.view(kind.dtype))
        is_subnormal = np.abs(result) < np.finfo(result.dtype).tiny
        return np.array([np.isinf(result), is_subnormal, result == 0, *(each != 0 for each in chosen)])

    step_bits = 8 * kind.dtype.itemsize - _GRID_BITS
    grid = np.arange(2**_GRID_BITS, dtype=f"u{kind.dtype.itemsize}") << step_bits
    on_grid = conditions(grid)
    flips = [np.flatnonzero(each[1:] != each[:-1]) for each in on_grid]
    flips = [each[:: 1 + len(each) // (2 * _FLIPS)] for each in flips]
    rows = np.repeat(np.arange(len(flips)), list(map(len, flips)))
    starts = np.concatenate(flips)
    before = grid[starts]
    for level in reversed(range(step_bits)):
        is_alike = conditions(before + 2**level)[rows, np.arange(len(rows))] == on_grid[rows, starts]
        before = np.where(is_alike, before + 2**level, before)
    points = _around(before.view(kind.dtype), 2)
    return np.asarray(points[~np.isnan(points)])


def parting(columns: Columns, results: Sequence[Array]) -> list[Array]:
    """A few of these arguments for each two lists of results that differ on them."""
    disputed = np.flatnonzero(np.any([unlike(results[0], each) for each in results], axis=0))
    chosen: set[int] = set()
    for a, b in itertools.combinations([each[disputed] for each in results], 2):
        differing = np.flatnonzero(unlike(a, b))
        chosen.update(disputed[each] for each in differing[:: 1 + len(differing) // _PARTING])
    return [column[sorted(chosen)] for column in columns]
