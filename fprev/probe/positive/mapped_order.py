"""The tree of a sum of mapped terms, such as squares, and the format of each addition.

Additions that are wider than the result lose nothing that it shows. A fourth term then puts the total on a tie of the
result's format, which terms far smaller can break.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product, takewhile
from typing import NamedTuple

import numpy as np

from fprev.inputs.positive import LARGE_VALUES, Triple, element_for, small_term, term_of
from fprev.model.numerics.formats import ARITHMETIC_FORMATS, TF32, Array, Bools, Floats, Format, widen
from fprev.model.numerics.rounding import storable
from fprev.model.problem.maps import Map
from fprev.model.summation.tree import Tree
from fprev.probe.calling.caller import Caller
from fprev.probe.positive.triples import Guesses, chain_of, tree_by_triples, working_probe
from fprev.probe.symptoms import Refusal, Symptom

_FEW_WIDE_TERMS = 3  # a probe on a tie takes four
_TIES_TRIED = 4
_LONGEST_TAIL = 64
#: A search of fewer leaves takes no more calls than revealing a dot product does.
_WORTH_GUESSING = 128
_PAIRS_FOR_A_LEAF = 24  # of which each shows a narrow leaf with odds of a half or more


class SparseRows:
    """Gives every output of a view the same few elements."""

    def __init__(self, caller: Caller, term: Map) -> None:
        self.caller = caller
        self.domain = caller.domain
        self.term = term
        self._written: list[int] = []

    def __call__(self, elements: Mapping[int, float]) -> Floats:
        caller = self.caller
        if not caller.is_owned_by(self):
            caller.clear(self)
            self._written = []
        changes = {**dict.fromkeys(self._written, 0.0), **elements}
        self._written = list(elements)
        rows, places = np.divmod(np.arange(self.domain.grid[0] * len(changes)), len(changes))
        caller.scatter_x(rows, rows, np.array(list(changes))[places], np.array(list(changes.values()))[places])
        return widen(caller.launch(lambda: "a few positive terms").whole())[:, 0]

    def element(self, term: float) -> float:
        return element_for(term, self.term, self.domain.dtypes[0])


@dataclass(frozen=True)
class _SizedProbe:
    """A large term, and two that additions in one format lose beside it unless they meet first."""

    rows: SparseRows
    leaves: Sequence[int]  #: of the view, for those that the search sees
    format: Format
    large: float
    unmoved: Floats
    tie: float = 0.0

    @cached_property
    def _small(self) -> float:
        return self.rows.element(small_term(term_of(self.large, self.rows.term), self.format.precision))

    def __call__(self, triple: Triple) -> Bools:
        elements = dict(zip(triple, (self._small, self._small, self.large), strict=True))
        if self.tie:
            elements[min({0, 1, 2, 3} - set(triple))] = self.tie
        return self._moves(elements)

    @property
    def takes_many(self) -> bool:
        return not self.tie

    def do_any_meet(self, small: Sequence[int], large: int) -> Bools:
        return self._moves(dict.fromkeys(small, self._small) | {large: self.large})

    def _moves(self, elements: Mapping[int, float]) -> Bools:
        return np.asarray(self.rows({self.leaves[leaf]: value for leaf, value in elements.items()}) != self.unmoved)


class _Tie(NamedTuple):
    """Two elements whose terms add up to a tie of the result's format, which rounds down."""

    large: float
    element: float
    result: Floats


class MappedOrder(NamedTuple):
    tree: Tree
    formats: Sequence[Format]  #: that additions round to
    format_of_node: Array  #: for inner nodes
    members: Bools
    is_assumed: bool = False  #: for so few wide terms that no tie can show their order


def mapped_order(rows: SparseRows, guesses: Guesses, random: np.random.Generator) -> MappedOrder:
    finder = _OrderFinder(rows, guesses, random)
    if found := next(filter(None, finder.attempts()), None):
        return found
    raise Refusal(Symptom.MAGNITUDES_HIDE_ORDER)


class _OrderFinder:
    def __init__(self, rows: SparseRows, guesses: Guesses, random: np.random.Generator) -> None:
        self._rows = rows
        self._guesses = guesses
        self._random = random
        self._leaves = range(rows.domain.length)

    @cached_property
    def _ties(self) -> list[_Tie]:
        return list(islice(_telling_ties(self._rows, self._random), _TIES_TRIED))

    def attempts(self) -> Iterator[MappedOrder | None]:
        rows = self._rows
        # A search of all the leaves would fail only at its end, so a long sum is first asked about its last few.
        if len(self._leaves) >= _WORTH_GUESSING and self._ties:
            yield self._with_wide(_wide_tail(rows, self._ties[0], self._random))
        yield self._order_of(self._leaves, _plain_probes(rows, self._leaves))
        yield self._order_of(self._leaves, _tie_probes(rows, self._leaves, self._ties))
        if self._ties:
            yield self._with_wide(_wide_leaves(rows, self._ties[0], self._random))

    def _with_wide(self, wide: Sequence[int]) -> MappedOrder | None:
        """The order, if these leaves are added widely to the sum of the others."""
        narrow = sorted(set(self._leaves) - set(wide))
        items = sorted([*narrow[:1], *wide])
        top = self._order_of(items, _tie_probes(self._rows, items, self._ties)) if wide and narrow else None
        if top and (body := self._order_of(narrow, _plain_probes(self._rows, narrow))):
            return _joined(body, narrow, top, items)
        return None

    def _order_of(self, leaves: Sequence[int], probes: Iterator[_SizedProbe]) -> MappedOrder | None:
        count = len(leaves)
        one_format = np.zeros(count - 1, int)
        if (first := next(probes, None)) is None:
            return None
        if first.tie and count <= _FEW_WIDE_TERMS:
            return MappedOrder(chain_of(count), [first.format], one_format, np.ones(1, bool), is_assumed=count == 3)
        probe = working_probe([first], count, self._random) or working_probe(probes, count, self._random)
        guesses = self._guesses(count) if count >= _WORTH_GUESSING else ()
        if probe and (found := tree_by_triples(self._rows.caller, probe, count, self._random, guesses)):
            tree, members = found
            return MappedOrder(tree, [probe.format], one_format, members)
        return None


def _formats(rows: SparseRows) -> list[Format]:
    return [each for each in ARITHMETIC_FORMATS if each != TF32 and each.holds(rows.domain.dtypes[0])]


def _stored(rows: SparseRows, values: Floats) -> list[float]:
    return list(dict.fromkeys(storable(values, rows.domain.dtypes[0]).tolist()))


def _plain_probes(rows: SparseRows, leaves: Sequence[int]) -> Iterator[_SizedProbe]:
    narrow = [each for each in _formats(rows) if each.precision <= rows.domain.result.precision]
    for large in _stored(rows, np.array(LARGE_VALUES)):
        unmoved = rows({leaves[0]: large})
        yield from (_SizedProbe(rows, leaves, format, large, unmoved) for format in narrow[::-1])


def _telling_ties(rows: SparseRows, random: np.random.Generator) -> Iterator[_Tie]:
    """The ties that a small term breaks, at either end. A root hides the next number from some totals."""
    precision, length = rows.domain.result.precision, rows.domain.length
    if length < 3:
        return
    for odd, large in product((1, 3, 5), _stored(rows, np.arange(64, 128) / 64)):
        term = odd * odd * np.ldexp(0.5, np.frexp(term_of(large, rows.term))[1] - precision)
        if term < 1 and term_of(element := rows.element(term), rows.term) == term:
            tie = _Tie(large, element, rows({0: large, 1: element}))
            if any(_is_wide(rows, leaf, tie, random) for leaf in (0, length - 1)):
                yield tie


def _tie_probes(rows: SparseRows, leaves: Sequence[int], ties: Sequence[_Tie]) -> Iterator[_SizedProbe]:
    wide = [each for each in _formats(rows) if each.precision > rows.domain.result.precision]
    return (_SizedProbe(rows, leaves, format, tie.large, tie.result, tie.element) for tie in ties for format in wide)


def _is_wide(rows: SparseRows, leaf: int, tie: _Tie, random: np.random.Generator) -> bool:
    """Whether a large term there absorbs no other. Two others also move a narrow sum, if they meet each other first."""
    length = rows.domain.length
    small = rows.element(2.0 ** -(rows.domain.result.precision + 4))
    for _ in range(_PAIRS_FOR_A_LEAF):
        first, second = (leaf + 1 + random.choice(length - 1, 2, replace=False)) % length
        if rows({leaf: tie.large, first: tie.element, second: small})[0] == tie.result[0]:
            return False
    return True


def _wide_leaves(rows: SparseRows, tie: _Tie, random: np.random.Generator) -> list[int]:
    """The leaves that are added widely, in a sum that has narrow ones too."""
    length = rows.domain.length
    if all(_is_wide(rows, leaf, tie, random) for leaf in {0, length // 3, length // 2, length - 1}):
        return []
    return [leaf for leaf in range(length) if _is_wide(rows, leaf, tie, random)]


def _wide_tail(rows: SparseRows, tie: _Tie, random: np.random.Generator) -> list[int]:
    """The last leaves, as far back as they are added widely; or none, if that is further than any loop's tail.

    The last leaf or two of any chain look wide, since the others meet before them. Only a tie can tell, among more.
    """
    last = range(rows.domain.length)[-_LONGEST_TAIL:]
    if _is_wide(rows, last[0], tie, random):
        return []
    tail = list(takewhile(lambda leaf: _is_wide(rows, leaf, tie, random), reversed(last)))
    return tail if len(tail) >= _FEW_WIDE_TERMS else []


def _joined(body: MappedOrder, narrow: Sequence[int], top: MappedOrder, items: Sequence[int]) -> MappedOrder:
    """The whole order, in which the narrow leaves are one item of the wide sum."""
    length = len(narrow) + len(items) - 1
    body_nodes = np.append(narrow, length + np.arange(len(narrow) - 1)).astype(int)
    top_nodes = np.append(items, length + len(narrow) - 1 + np.arange(len(items) - 1)).astype(int)
    top_nodes[items.index(narrow[0])] = body_nodes[-1]
    parents = np.full(2 * length - 1, -1)
    for nodes, tree in ((body_nodes, body.tree), (top_nodes, top.tree)):
        parents[nodes[:-1]] = nodes[tree.parents[:-1]]
    tree, is_wide = Tree.with_labels(parents, (np.arange(len(parents)) >= length + len(narrow) - 1).astype(np.int32))
    members = body.members & top.members
    return MappedOrder(tree, [*body.formats, *top.formats], is_wide[length:], members, top.is_assumed)
