"""A few small elements that put a row's total, variance, root or output on a tie, where its last bits decide."""

import numpy as np

from fprev.model.numerics.formats import FLOAT32, FLOAT64, Array, Floats, Format
from fprev.model.numerics.rounding import Mode, Rounding, nearest
from fprev.model.summation.inner import Function
from fprev.probe.functions.norms.outline import Outline


def pairs_in(length: int, format: Format) -> int:
    """Each brings a total closer to its tie by the precision of x, until float64 cannot tell them apart."""
    return min(FLOAT64.precision // format.precision + 1, max(length // 3, min(2, (length - 2) // 2)))


def tie_below(values: Floats, format: Format, steps_up: Array | int = 0) -> Floats:
    unit = np.ldexp(1.0, np.maximum(np.frexp(values)[1], format.min_exponent + 1) - format.precision)
    return np.asarray((np.floor(values / unit - 0.5) + 0.5 + steps_up) * unit)


def aimed_at_ties(
    outline: Outline, random: np.random.Generator, x: Floats, places: Array, weight: Floats, bias: Floats
) -> Floats:
    """The rows with some pairs t and -t in them. Each adds 2t² to the squares, and leaves the mean as it is."""
    count, length = x.shape
    row = np.arange(count)
    pairs = pairs_in(length, outline.own)
    x[row[:, None], places[:, length - 2 * pairs :]] = 0
    # A function that is written out in an array library stores its mean, its distances and their squares.
    is_stored = random.random(count) < 0.2

    def stored(values: Floats) -> Floats:
        values[is_stored] = nearest(values[is_stored], outline.own)
        return values

    mean = stored(x.mean(axis=1) * outline.is_centred)
    distances = stored(x - mean[:, None])
    total = stored(distances**2).sum(axis=1)
    gap = _total_at_a_tie(outline, random, total, distances[row, places[:, 0]] * weight, bias) - total
    gap = np.where((gap > 0) & (gap < total), gap, 0)
    # Those roundings must not carry a total past its tie.
    margin = (is_stored & (mean != 0)) * 2.0 ** (1 - outline.own.precision)
    for pair in range(pairs):
        wanted = np.maximum(gap - margin * (gap + 2 * mean**2), 0)
        size = Rounding(outline.own, Mode.TOWARD_ZERO).apply(np.sqrt(wanted / 2))
        x[row, places[:, -1 - 2 * pair]] = size
        x[row, places[:, -2 - 2 * pair]] = -size
        growth = stored(stored(size - mean) ** 2) + stored(stored(size + mean) ** 2) - 2 * stored(mean**2)
        gap -= np.where(is_stored, growth, 2 * size**2)
    return x


def _total_at_a_tie(
    outline: Outline, random: np.random.Generator, total: Floats, numerator: Floats, bias: Floats
) -> Floats:
    """The next total at which some value, ``factor * (total / divisor + epsilon) ** power + shift``, is on a tie."""
    divisor = random.choice(outline.divisors, len(total))
    epsilon = 0.0 if outline.is_epsilon_outside else outline.epsilons[0]
    of_total, of_variance, of_root = (divisor, 0, 1, 0), (1, 0, 1, 0), (1, epsilon, 0.5, 0)
    aims: list[tuple[Floats | float, ...]] = [of_total, of_variance]
    if outline.is_norm:
        aims += [(1, epsilon, -0.5, 0), *[(numerator, epsilon, -0.5, bias)] * 5]
    else:
        aims += [of_root if outline.function is Function.DEVIATION else of_variance] * 3
    chosen = random.integers(len(aims), size=len(total))
    factor, added, power, shift = (np.choose(chosen, part) for part in zip(*aims, strict=True))
    with np.errstate(all="ignore"):
        value = factor * (total / divisor + added) ** power + shift
        tie = tie_below(value, outline.domain.result, steps_up=factor * power > 0)
        if outline.domain.result.precision < FLOAT32.precision:
            # A float64 that is rounded to float32 on its way turns at a neighbouring tie of that format.
            second = tie_below(tie, FLOAT32, steps_up=nearest(tie, outline.domain.result) < tie)
            tie = np.where(random.random(len(total)) < 0.3, second, tie)
        return np.asarray((((tie - shift) / factor) ** (1 / power) - added) * divisor)
