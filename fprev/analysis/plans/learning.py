"""Plans that give the trees of many lengths, the simplest first. Each is a guess about all other lengths."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from fprev.analysis.plans.cuts import cuts_of_many, halvings, pieces_under
from fprev.analysis.plans.example import Example
from fprev.analysis.plans.loops import MOST_TAKES, cascade_of, loop_with, periodic_run
from fprev.analysis.plans.reading import size_of
from fprev.model.plans.plan import Blocks, Cases, Loop, Plan, Sized

_DEEPEST = 2  # threads' parts, and blocks within those
_MOST_INNER = 3  # each guess for the blocks multiplies those for the whole
_UNROLLINGS = (1, 2, 4, 8, 16, 32)
#: Among so few terms, a loop may never reach its second round, which is what shows its width.
_FEW = 64


class Learner:
    """Guesses plans for one target, up to its ``longest`` length, and remembers them."""

    def __init__(self, longest: int) -> None:
        self._longest = longest
        self._inners: dict[object, list[Plan]] = {}
        self._loops: dict[tuple[Example, int, tuple[int, ...]], list[Loop]] = {}
        #: For shorter lengths, which the last block of a longer one may have.
        self.shorter: Cases | None = None

    def plans(self, examples: Sequence[Example], depth: int = 0) -> Iterator[Plan]:
        """The plans that build all the examples, which are binary and rise in length."""
        guesses: Iterator[Plan] = self._guessed_loops(examples, _FEW // 4 if depth else _FEW)
        if depth < _DEEPEST:
            guesses = chain(guesses, self._halves(examples), self._blocks(examples, depth + 1))
        # Short examples refute a guess most cheaply, unless they are too short to show anything.
        order = sorted(examples, key=lambda each: (each.n > 4 * _FEW, abs(each.n - _FEW // 2)))
        for plan in guesses:
            if not (wrong := next((each for each in order if not each.is_built_by(plan)), None)):
                yield plan
            elif wrong.n <= 4 * _FEW:  # it is cheap, and may rule out the next guess too
                order.insert(0, order.pop(order.index(wrong)))

    def _inner(self, examples: Sequence[Example], depth: int) -> list[Plan]:
        if (key := (*examples, depth, self.shorter)) not in self._inners:
            self._inners[key] = self._learned_within(examples, depth)
        return self._inners[key]

    def _learned_within(self, examples: Sequence[Example], depth: int) -> list[Plan]:
        found = list(islice(self.plans(examples, depth), _MOST_INNER))
        if found or not self.shorter:
            return found
        for count, limit in enumerate(self.shorter.limits, 1):
            if not (longer := [each for each in examples if each.n > limit]):
                break
            if plan := next(self.plans(longer, depth), None):
                return [Cases(self.shorter.limits[:count], (*self.shorter.plans[:count], plan))]
        return []

    def _halves(self, examples: Sequence[Example]) -> Iterator[Plan]:
        for halves, blocks in halvings(examples):
            # A single cut is as likely to be two threads, which longer lengths would show.
            if not halves.cuts_once(examples[-1].n) or examples[-1].n == self._longest:
                yield from (replace(halves, inner=inner) for inner in self._inner(blocks, _DEEPEST))

    def _blocks(self, examples: Sequence[Example], depth: int) -> Iterator[Plan]:
        found: list[Plan] = []
        for cut in cuts_of_many(examples[-1]):
            is_one_cut = isinstance(cut, Sized) and len(cut.starts(examples[-1].n)) < 3
            if is_one_cut and depth == 1 and examples[-1].n < self._longest:
                continue  # longer lengths will show what it is
            if pieces := pieces_under(cut, examples):
                outers = self._inner(pieces[1], depth)[:1]
                found += [Blocks(cut, inner, outer) for outer in outers for inner in self._inner(pieces[0], depth)]
        yield from sorted(found, key=size_of)

    def _guessed_loops(self, examples: Sequence[Example], few: int) -> Iterator[Loop]:
        largest = examples[-1]
        width, cascade, count = _first_loop(largest)
        granules = [width * times for times in _UNROLLINGS] + [it for it in range(width - 1, 0, -1) if width % it == 0]
        if largest.n <= few:
            granules += range(1, largest.n + 1)
        for granule in dict.fromkeys(granules):
            if largest.n > few and count < largest.n - largest.n % granule:
                continue
            # The example that leaves most for the tail shows all of the tail.
            long_enough = [each for each in examples if each.n - each.n % granule >= 2 * width] or [largest]
            source = max(long_enough, key=lambda each: (each.n % granule, -each.n))
            if (source, granule, cascade) not in self._loops:
                self._loops[source, granule, cascade] = _loops_from(source, granule, cascade, width)
            yield from self._loops[source, granule, cascade]


def _first_loop(example: Example) -> tuple[int, tuple[int, ...], int]:
    """The width and the cascade of the loop that starts a tree, and the terms that it may take."""
    width, count = periodic_run(example, 0)
    cascade, rounds = cascade_of(example, width) if 1 < width < example.n else ((), 0)
    return width, cascade, max(count, rounds * width)


def _loops_from(source: Example, granule: int, cascade: tuple[int, ...], width: int) -> list[Loop]:
    """The loops that start with this granule, and end with narrower ones of which each divides the one before."""
    main = source.n - source.n % granule
    if granule > width and _first_loop(source)[2] >= main + width:
        return []  # the first loop goes on, so it is not unrolled so far
    chains: list[tuple[int, ...]] = [(granule,)]
    for granules in chains:
        if len(granules) < MOST_TAKES:
            left = source.n % granules[-1]
            chains += [(*granules, it) for it in range(min(left, granules[-1] - 1), 0, -1) if granules[-1] % it == 0]
    loops = (loop_with(source, each, cascade) for each in chains if source.n % each[-1] == 0)
    return list(filter(None, loops))
