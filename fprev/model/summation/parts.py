"""A tree as a short program of parts. The spec file, the text form and exported code all use it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Placed(NamedTuple):
    """An earlier part, whose leaves lie ``offset`` further on. In a folded tree, each part's lowest leaf is 0."""

    part: int
    offset: int


class Item(NamedTuple):
    """One addition of ``terms`` to the running sum; or ``rounds`` times ``body``, each ``stride`` further on."""

    step: int = 0
    terms: Sequence[Placed] = ()
    rounds: int = 0
    stride: int = 0
    body: Sequence["Item"] = ()


class Part(NamedTuple):
    """A leaf with its ``step`` if there are no items, or else a running sum that begins as ``start``."""

    step: int = 0
    start: Placed = Placed(0, 0)
    items: Sequence[Item] = ()


def shifted(items: Sequence[Item], shift: int) -> tuple[Item, ...]:
    found = []
    for step, terms, rounds, stride, body in items:
        moved = tuple([Placed(part, offset + shift) for part, offset in terms])
        found.append(Item(step, moved, rounds, stride, body and shifted(body, shift)))
    return tuple(found)


def relabelled(parts: Sequence[Part], numbers: Sequence[int]) -> list[Part]:
    """With each step's new number."""

    def items_of(items: Sequence[Item]) -> list[Item]:
        return [item._replace(step=numbers[item.step], body=items_of(item.body)) for item in items]

    return [Part(numbers[part.step], part.start, items_of(part.items)) for part in parts]


def are_all_used(parts: Sequence[Part]) -> bool:
    """Whether each but the last is in some other."""
    used = {part.start.part for part in parts if part.items}
    used.update(term.part for part in parts for item, _ in additions(part.items) for term in item.terms)
    return used.issuperset(range(len(parts) - 1))


def additions(items: Sequence[Item], times: int = 1) -> Iterator[tuple[Item, int]]:
    """Each addition as written, with how many times it runs."""
    for item in items:
        if item.rounds:
            yield from additions(item.body, times * item.rounds)
        else:
            yield item, times
