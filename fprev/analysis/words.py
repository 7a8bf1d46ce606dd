"""A tree's order in words, from its shape alone.

The tree is read through its folded parts, so the time depends on its regularity and not on its size.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from fprev.model.folding import Item, Part, Placed, additions, fold
from fprev.model.tree import Tree

_MOST_PARTS = 400
_MOST_PIECES = 4096
_DEEPEST = 5
_MOST_RUNS = 3


@dataclass(frozen=True)
class _Shape:
    size: int
    last: int  #: offset of the highest leaf
    stride: int  #: of the leaves, or 0 if there is only one
    height: int

    @property
    def is_dense(self) -> bool:
        return self.last == self.stride * (self.size - 1)


@dataclass(frozen=True)
class _Run:
    """``count`` additions in a row, each of the same parts, ``stride`` apart."""

    parts: tuple[int, ...]
    count: int
    offset: int
    stride: int


def describe_order(tree: Tree) -> str:
    parts = fold(tree)
    words = _Reader(parts).describe(len(parts) - 1, 0) if len(parts) <= _MOST_PARTS else None
    widest = int(tree.arities.max(initial=2))
    return words or f"an irregular tree of height {tree.topology.height()}" + f", with nodes of up to {widest} inputs" * (widest > 2)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _spread(sizes: Sequence[int]) -> str:
    return f"{min(sizes):,}" + f" to {max(sizes):,}" * (max(sizes) > min(sizes))


class _Reader:
    def __init__(self, parts: list[Part]) -> None:
        self._parts = parts
        self._shapes: list[_Shape] = []
        for part in parts:
            self._shapes.append(self._shape(part))

    def _shape(self, part: Part) -> _Shape:
        if not part.items:
            return _Shape(1, 0, 0, 0)
        start = self._shapes[part.start.part]
        size, height = start.size, start.height
        for item, times in additions(part.items):
            size += times * sum(self._shapes[term.part].size for term in item.terms)
            height = max(height, *(self._shapes[term.part].height for term in item.terms)) + times
        ends = [part.start, *_extremes(part.items)]
        last = max(term.offset + self._shapes[term.part].last for term in ends)
        strides = [each for term in ends for each in (term.offset, self._shapes[term.part].stride)]
        return _Shape(size, last, math.gcd(*strides), height)

    def _spine(self, part: int, is_piece: Callable[[int], bool]) -> tuple[Placed, list[_Run]] | None:
        """The part as a first piece and runs of additions to it."""
        start, runs = Placed(part, 0), list[_Run]()
        while self._parts[start.part].items and (start.part == part or not is_piece(start.part)):
            own = self._parts[start.part]
            if any(item.rounds and (len(item.body) > 1 or item.body[0].rounds) for item in own.items):
                return None
            singles = [(item, item.body[0] if item.rounds else item) for item in own.items]
            runs[:0] = [
                _Run(tuple(term.part for term in one.terms), item.rounds or 1, start.offset + one.terms[0].offset, item.stride)
                for item, one in singles
            ]
            start = Placed(own.start.part, start.offset + own.start.offset)
        return start, runs

    def describe(self, part: int, depth: int) -> str | None:
        if self._shapes[part].size == 1:
            return "a single term"
        if depth > _DEEPEST:
            return None
        for reading in (self._chain, self._fused, self._pairwise, self._lanes, self._blocks, self._with_tail):
            if words := reading(part, depth):
                return words
        return None

    def _chain(self, part: int, depth: int) -> str | None:
        shape, spine = self._shapes[part], self._spine(part, lambda _: False)
        if shape.height != shape.size - 1:
            return None
        if spine is not None:
            offsets = [spine[0].offset, *(end for run in spine[1] for end in _ends(run))]
            if offsets == sorted(offsets):
                return "left to right"
            # The first two terms have no order.
            if all(run.stride < 0 for run in spine[1] if run.count > 1) and offsets[2:] == sorted(offsets[2:])[::-1] and min(offsets[:2]) > offsets[2]:
                return "right to left"
        return "one running sum that takes the terms out of index order"

    def _fused(self, part: int, depth: int) -> str | None:
        spine = self._spine(part, lambda _: False)
        if spine is None or any(self._shapes[each].size > 1 for run in spine[1] for each in run.parts):
            return None
        widths = [(len(run.parts), run.count) for run in spine[1]]
        widths[:1] = [(widths[0][0] + 1, 1), (widths[0][0], widths[0][1] - 1)]
        counts = Counter[int]()
        for width, count in widths:
            counts[width] += count
        if counts.total() == 1:
            return f"all {self._shapes[part].size} terms in one fused step"
        offsets = [end for run in spine[1][1:] for end in _ends(run)]
        groups = " and ".join(f"{_count(count, 'group')} of {width}" for width, count in counts.items() if count)
        return f"{groups}, each fused with the running sum" + ", left to right" * (offsets == sorted(offsets))

    def _pairwise(self, part: int, depth: int) -> str | None:
        shape = self._shapes[part]
        if shape.height != (shape.size - 1).bit_length() or shape.size < 4:
            return None
        return "pairwise" if all(self._splits_in_blocks(each, shape.stride) for each in self._under(part)) else None

    def _under(self, part: int) -> set[int]:
        found = {part}
        for each in range(part, 0, -1):
            if each in found and self._parts[each].items:
                found |= {self._parts[each].start.part, *(term.part for item, _ in additions(self._parts[each].items) for term in item.terms)}
        return found

    def _splits_in_blocks(self, part: int, stride: int) -> bool:
        shape = self._shapes[part]
        return shape.size == 1 or (shape.is_dense and shape.stride == stride)

    def _pieces(self, part: int, is_piece: Callable[[int], bool]) -> tuple[list[Placed], str] | None:
        """The topmost pieces under a part, and how they are combined."""
        if sum(times for _, times in additions(self._parts[part].items)) > _MOST_PIECES:
            runs = self._spine(part, is_piece)
            return None if runs is None else self._long_chain_of_pieces(*runs, is_piece)
        pieces, depths, pending = [], [], [(Placed(part, 0), 0)]
        while pending and len(pieces) + len(pending) <= 8 * _MOST_PIECES:
            placed, level = pending.pop()
            own = self._parts[placed.part]
            if not own.items or (placed.part != part and is_piece(placed.part)):
                pieces.append(placed)
                depths.append(level)
                continue
            steps = list(_unrolled(own.items, placed.offset))
            pending += [(term, level + len(steps) - i) for i, terms in enumerate(steps) for term in terms]
            pending.append((Placed(own.start.part, placed.offset + own.start.offset), level + len(steps)))
        if pending:
            return None
        order = sorted(range(len(pieces)), key=lambda i: (-depths[i], pieces[i].offset))
        if len(pieces) > 2 and max(depths) == len(pieces) - 1:
            return pieces, "left to right" if order == sorted(order, key=lambda i: pieces[i].offset) else "one after another"
        return pieces, "pairwise" if max(depths) <= (len(pieces) - 1).bit_length() else f"in a tree of height {max(depths)}"

    def _long_chain_of_pieces(self, start: Placed, runs: list[_Run], is_piece: Callable[[int], bool]) -> tuple[list[Placed], str] | None:
        if not all(len(run.parts) == 1 and is_piece(run.parts[0]) and run.stride >= 0 for run in runs):
            return None
        return [start, *(Placed(run.parts[0], run.offset) for run in runs for _ in range(run.count))], "one after another"

    def _each(self, pieces: list[Placed], depth: int) -> str | None:
        """The usual piece's words."""
        readings = Counter[str | None]()
        for part, count in Counter(piece.part for piece in pieces).most_common(8):
            readings[self.describe(part, depth + 1)] += count
        (words, count), *_ = readings.most_common(1)
        if words is None:
            return None
        return ("each" if count == len(pieces) else f"{count:,} of them") + (f" ({words})" if ";" in words else f" {words}")

    def _lanes(self, part: int, depth: int) -> str | None:
        own = self._shapes[part]
        strides = {self._shapes[each].stride for each in self._under(part) if self._shapes[each].is_dense} - {0, own.stride}
        for stride in sorted(strides, reverse=True):
            found = self._pieces(part, lambda each, wanted=stride: self._shapes[each].stride % wanted == 0)  # type: ignore[misc]
            if found is None or len(found[0]) * own.stride != stride:
                continue
            if each := self._each(found[0], depth):
                combined = "added" if len(found[0]) == 2 else f"combined {found[1]}"
                return f"{len(found[0])} lanes of stride {stride}, {each}; lanes {combined}"
        return None

    def _blocks(self, part: int, depth: int) -> str | None:
        own = self._shapes[part]

        def is_block(each: int) -> bool:
            """Not itself a sum of several blocks."""
            inner = self._parts[each]
            terms = [inner.start, *(term for item, _ in additions(inner.items) for term in item.terms)] if inner.items else []
            return not terms or not all(self._splits_in_blocks(term.part, own.stride) and self._shapes[term.part].size > 1 for term in terms)

        found = None if is_block(part) else self._pieces(part, is_block)
        each = found and self._each(found[0], depth)
        if not found or not each:
            return None
        sizes = _spread([self._shapes[piece.part].size for piece in found[0]])
        return f"{len(found[0]):,} blocks of {sizes}, {each}; blocks {'added' if len(found[0]) == 2 else f'combined {found[1]}'}"

    def _with_tail(self, part: int, depth: int) -> str | None:
        """A main body, to which a few more terms or groups are added."""
        own = self._parts[part]
        cut = len(own.items)
        while cut and all(self._shapes[term.part].size * 4 <= self._shapes[part].size for item, _ in additions(own.items[cut - 1 : cut]) for term in item.terms):
            cut -= 1
        for split in range(max(cut, len(own.items) - _MOST_RUNS), len(own.items)):
            head = own.start.part
            if split:
                head = len(self._parts)
                self._parts.append(own._replace(items=own.items[:split]))
                self._shapes.append(self._shape(self._parts[head]))
            words = self.describe(head, depth + 1) if self._shapes[head].size > 1 else None
            if words:
                tail = list(additions(own.items[split:]))
                extra, steps = self._shapes[part].size - self._shapes[head].size, sum(times for _, times in tail)
                how = "" if extra == 1 else ", one by one" if steps == extra else f", in {_count(steps, 'group')}"
                return f"{words}; then {extra:,} more term{'s' * (extra > 1)}{how}"
        return None


def _ends(run: _Run) -> tuple[int, ...]:
    return (run.offset, run.offset + run.stride * (run.count - 1))[: 1 + (run.count > 1)]


def _extremes(items: Sequence[Item], shift: int = 0) -> Iterator[Placed]:
    """The terms of the first, second and last round of each repeat."""
    for item in items:
        yield from (Placed(term.part, term.offset + shift) for term in item.terms)
        for turn in {0, 1, item.rounds - 1} if item.rounds else ():
            yield from _extremes(item.body, shift + turn * item.stride)


def _unrolled(items: Sequence[Item], shift: int) -> Iterator[list[Placed]]:
    for item in items:
        if item.terms:
            yield [Placed(term.part, term.offset + shift) for term in item.terms]
        for turn in range(item.rounds):
            yield from _unrolled(item.body, shift + turn * item.stride)
