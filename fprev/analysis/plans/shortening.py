"""A short tree that is likely to have the plan of a long one. It is made from the folded tree alone.

Nothing here is believed: the plan must then give the long tree.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from fprev.model.plans.plan import Blocks, Cases, Loop, Plan, Sized, Take
from fprev.model.summation.parts import Item, Part, Placed, additions, shifted
from fprev.model.summation.tree import LONG

#: A repeat keeps at least so many rounds, and rounds that span so many leaves.
_LEAST_ROUNDS = 2
_LEAST_SPAN = 2**13
#: Dropping a multiple of this many rounds leaves the same tail after a loop that is unrolled up to 8 times.
_ANY_UNROLLING = 840


class Shortened(NamedTuple):
    parts: Sequence[Part]
    #: Each stretch of about ``span`` leaves has lost ``lost`` of them.
    span: int = 1
    lost: int = 0

    @property
    def leaves(self) -> int:
        return _sizes(self.parts)[-1]

    def stretched(self, plan: Plan) -> Plan:
        """The plan with its sizes as they were in the long tree."""
        match plan:
            case Blocks(cut=Sized() as cut):
                cut = replace(cut, sizes=tuple(map(self._size_before, cut.sizes)))
                return Blocks(cut, self.stretched(plan.inner), plan.outer)
            case Cases():
                return Cases(tuple(map(self._size_before, plan.limits)), tuple(map(self.stretched, plan.plans)))
            case Loop():
                steps = [
                    replace(it, most=self._size_before(it.most)) if isinstance(it, Take) and it.most else it
                    for it in plan.steps
                ]
                return Loop(tuple(steps))
        return plan

    def _size_before(self, size: int) -> int:
        return size + self.lost * round(size / (self.span - self.lost))


def shortened(parts: Sequence[Part]) -> Shortened | None:
    return _with_fewer_rounds(parts) or _last_piece(parts)


def _sizes(parts: Sequence[Part]) -> list[int]:
    sizes: list[int] = []
    for part in parts:
        added = sum(times * sizes[term.part] for item, times in additions(part.items) for term in item.terms)
        sizes.append(sizes[part.start.part] + added if part.items else 1)
    return sizes


def _repeats(items: Sequence[Item]) -> Iterator[Item]:
    for item in items:
        if item.rounds:
            yield item
            yield from _repeats(item.body)


def _spare_rounds(repeat: Item) -> int:
    spare = repeat.rounds - max(_LEAST_ROUNDS, _LEAST_SPAN // abs(repeat.stride))
    return spare - spare % _ANY_UNROLLING if spare > 16 * _ANY_UNROLLING else spare


def _with_fewer_rounds(parts: Sequence[Part]) -> Shortened | None:
    """Takes rounds out of the longest loops, and moves up what follows them."""
    repeats = [each for part in parts for each in _repeats(part.items) if each.stride]
    longest = max(repeats, key=lambda each: each.rounds * abs(each.stride), default=None)
    if not longest or _spare_rounds(longest) < 1:
        return None
    span = (longest.rounds + 1) * abs(longest.stride)
    lost = _spare_rounds(longest) * abs(longest.stride)

    def moved(offset: int) -> int:
        return offset - lost * round(offset / span)

    def placed(term: Placed) -> Placed:
        return Placed(term.part, moved(term.offset))

    def shorter(item: Item) -> Item:
        is_long = 2 * item.rounds * abs(item.stride) > span
        rounds = item.rounds - lost // abs(item.stride) if is_long else item.rounds
        return Item(item.step, [*map(placed, item.terms)], rounds, item.stride, [*map(shorter, item.body)])

    short = [Part(part.step, placed(part.start), [*map(shorter, part.items)]) for part in parts]
    return Shortened(short, span, lost)


def _last_piece(parts: Sequence[Part]) -> Shortened | None:
    """Follows the halves that have the last term, since the plan for halves is the same at every length."""
    sizes = _sizes(parts)
    start, items = parts[-1].start, list(parts[-1].items)
    size = sizes[-1]
    while size > LONG:
        if not items:
            start, items = parts[start.part].start, list(parts[start.part].items)
        if len((last := items.pop()).terms) != 1:
            return None
        (term,) = last.terms
        size -= sizes[term.part]
        if term.offset > start.offset:
            start, items, size = term, [], sizes[term.part]
    if 16 * size < LONG:
        return None
    if not items:
        return Shortened(parts[: start.part + 1])
    lowest = min(start.offset, *(term.offset for item, _ in additions(items) for term in item.terms))
    return Shortened([*parts, Part(0, Placed(start.part, start.offset - lowest), shifted(items, -lowest))])
