"""Routines that look their results up, for functions of one argument whose algorithm is not known.

A narrow dtype has every result listed. A float32 function is a reference and the inputs on which it departs from that,
in each of the 512 binades, which a float32's sign and exponent number. Binades that depart alike are stored once.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from fprev.model.functions.expressions import Traced, at_most, equal, inlined, is_nan, lookup, select, traced
from fprev.model.functions.routine import Routine, Table, ValueKind
from fprev.model.numerics.formats import FLOAT32, Array, Format, convert

BINADES = 512
FRACTION_BITS = 23
#: A table holds this many departures, in two hash tables of 128 MB; or any number in a few binades, packed.
MOST_DEPARTURES = 30_000_000
_MOST_PACKED_BINADES = 8
_MOST_PACKED_DISTANCES = 255
#: Packing makes a smaller file and a quicker replay than hashing, so it may take several times the memory.
_MOST_PACKED_BITS, _PACKED_BITS_FOR_A_KEY = 2**30, 512

_NAN = 0x7FC00000
_MULTIPLIERS = ((0x9E3779B1, 0x85EBCA6B), (0xC2B2AE35, 0x27D4EB2F))  # odd, so that no two keys have one hash
_ROOM = 1.1  # slots in each hash table for a key; cuckoo hashing needs over 1
_MOST_TURNS = 2000


def every_value(format: Format) -> Array:
    """All values of a format of 16 bits or fewer, in float32."""
    size = format.dtype.itemsize
    return convert(np.arange(256**size, dtype=f"u{size}").view(format.dtype), FLOAT32)


def listing(format: Format, results: Array) -> Routine:
    """The routine that has these results on `every_value` of a format."""
    lost = FLOAT32.precision - format.precision
    past_the_largest = (format.max_exponent - format.min_exponent + 2) << (format.precision - 1)

    def place(x: Traced) -> Traced:
        # Scaled so, the format's subnormal numbers are float32's, and its bits count its values.
        size = abs(x) * 2.0 ** (FLOAT32.min_exponent - format.min_exponent)
        count = select(is_nan(x), past_the_largest + 1, at_most(size.reinterpreted() >> lost, past_the_largest))
        return select(x.reinterpreted() < 0, count + (past_the_largest + 2), count)

    entries = np.zeros(2 * past_the_largest + 4, results.dtype)
    entries[traced("", place, ValueKind.FLOAT32)(every_value(format))] = np.where(np.isnan(results), np.nan, results)
    return traced(f"a table of every {format} input", lambda x: lookup(Table(entries), place(x)), ValueKind.FLOAT32)


def searching(name: str, values: Array, results: Array) -> Routine:
    """The routine that has these results on these values, and gives NaN on any other."""
    kind = ValueKind(values.dtype.name)
    keys, firsts = np.unique(values.view(kind.twin.dtype), return_index=True)
    table = Table(keys)

    def result(x: Traced) -> Traced:
        bits = x.reinterpreted()
        place = bits < bits
        for level in reversed(range(len(keys).bit_length())):
            place = select(lookup(table, place + 2**level) <= bits, place + 2**level, place)
        return select(equal(lookup(table, place), bits), lookup(Table(results.reshape(-1)[firsts]), place), np.nan)

    return traced(name, result, kind)


def _bits(x: Traced) -> Traced:
    """With one pattern for all NaNs, since machines differ in which they make."""
    return select(equal(x, x), x.reinterpreted(), _NAN)


def distance_from(reference: Routine) -> Routine:
    """Takes an input and a result, and gives the result's bits less the reference's."""
    return traced(
        "", lambda x, result: _bits(result) - _bits(inlined(reference, x)), ValueKind.FLOAT32, ValueKind.FLOAT32
    )


def can_hold(departures: int, binades: int, distances: int) -> bool:
    """Whether a table has room for so many departures, in so many distinct binades, by so many distinct distances."""
    return departures <= MOST_DEPARTURES or (binades <= _MOST_PACKED_BINADES and distances <= _MOST_PACKED_DISTANCES)


def corrected(reference: Routine, departures: Mapping[int, Table]) -> Routine:
    """The reference but for these inputs. Each binade that has any gives a row of fractions and one of distances."""
    if not departures:
        return reference
    # A key is a fraction, after the number of its binade among the distinct ones. Those with no departure have 0.
    distinct = list(dict.fromkeys(departures.values()))
    start_of = dict(zip(distinct, np.arange(1, len(distinct) + 1, dtype=np.int32) << FRACTION_BITS, strict=True))
    starts = np.array([start_of[departures[each]] if each in departures else 0 for each in range(BINADES)], np.int32)
    keys = np.concatenate([start_of[table] | table.values[0] for table in distinct])
    distances = np.concatenate([table.values[1] for table in distinct])
    palette = np.unique(distances)
    codes = np.searchsorted(palette, distances).astype(np.int32) + 1
    width = 1 << (len(palette).bit_length() - 1).bit_length()
    packed_bits = (len(distinct) << FRACTION_BITS) * width
    room = min(_MOST_PACKED_BITS, _PACKED_BITS_FOR_A_KEY * len(keys))
    is_packed = len(palette) <= _MOST_PACKED_DISTANCES and packed_bits <= room
    code_of = _packed(keys, codes, width) if is_packed else _hashed(keys, codes)

    def result(x: Traced) -> Traced:
        bits = x.reinterpreted()
        key = lookup(Table(starts), (bits >> FRACTION_BITS) & (BINADES - 1)) | (bits & (2**FRACTION_BITS - 1))
        distance = lookup(Table(np.insert(palette, 0, 0)), code_of(key))
        return (_bits(inlined(reference, x)) + distance).reinterpreted()

    return traced(f"a table of its distance from {reference.name}", result, ValueKind.FLOAT32)


def _packed(keys: Array, codes: Array, width: int) -> Callable[[Traced], Traced]:
    """Gives each input ``width`` bits. The first word is for the binades that have no departure."""
    in_a_word = 32 // width
    level = in_a_word.bit_length() - 1
    before = (1 << FRACTION_BITS >> level) - 1
    words = np.zeros((int(keys.max()) >> level) - before + 2, np.int32)  # the last is for all keys past these
    np.add.at(words, (keys >> level) - before, codes << (keys % in_a_word * width))
    return lambda key: (lookup(Table(words), (key >> level) - before) >> (key * width)) & (2**width - 1)


def _hashes(key: Traced) -> list[Traced]:
    """The two share no step. If one were a multiple of the other, keys would meet in rings and find no room."""
    hashes = []
    for first, second in _MULTIPLIERS:
        spread = key * first
        hashes.append((spread ^ ((spread >> 16) & 0xFFFF)) * second)
    return hashes


def _hashed(keys: Array, codes: Array) -> Callable[[Traced], Traced]:
    """Cuckoo hashing. A hash's first bits choose a slot, which holds its other bits, and then the code."""
    hashes = [each.view(np.uint32) for each in traced("", _hashes, ValueKind.INT32).all_results(keys)]
    bits = int(_ROOM * len(keys)).bit_length()
    while (owners := _owners([each >> (32 - bits) for each in hashes], 2**bits)) is None:
        bits += 1
    tables = [
        Table(np.append((own << bits).view(np.int32) | codes, np.int32(0))[owner])
        for own, owner in zip(hashes, owners, strict=True)
    ]

    def code_of(key: Traced) -> Traced:
        found = []
        for table, own in zip(tables, _hashes(key), strict=True):
            rest = lookup(table, (own >> (32 - bits)) & (2**bits - 1)) ^ (own << bits)
            found.append(select(rest >> bits, 0, rest))
        return found[0] | found[1]

    return code_of


def _owners(slots: Sequence[Array], size: int) -> Array | None:
    """For both tables, the key in each slot, or -1; or None if some keys go on pushing each other out."""
    owners = np.full((2, size), -1, np.int32)
    waiting = np.arange(len(slots[0]), dtype=np.int32)
    for turn in range(_MOST_TURNS):
        table = owners[turn % 2]
        wanted = slots[turn % 2][waiting]
        before = table[wanted]
        table[wanted] = waiting
        has_won = table[wanted] == waiting
        waiting = np.append(waiting[~has_won], before[has_won & (before >= 0)])
        if not len(waiting):
            return owners
    return None
