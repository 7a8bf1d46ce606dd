"""Single nodes of a tree as glyphs, and small trees whole."""

import textwrap
from collections import Counter
from string import ascii_lowercase

import numpy as np

from fprev.analysis.describe.arithmetic import node_words
from fprev.model.numerics.formats import Array
from fprev.model.problem.domain import Domain
from fprev.model.summation.arithmetic import Step
from fprev.model.summation.record import OutputClass
from fprev.render.picture.scene import Form, Glyph
from fprev.render.steps import NO_ENDING, ending_words

_WIDEST_LINE, _WIDEST_ENDING = 48, 40


def _words(step: Step) -> str:
    return node_words(step).removeprefix("fused unit, ")


class Glyphs:
    def __init__(self, domain: Domain, output_class: OutputClass) -> None:
        self.domain, self.tree, self.steps = domain, output_class.tree, output_class.step_of_node
        self._ending = ending_words(domain, output_class)
        self._arithmetic, tally = output_class.arithmetic, Counter[str]()
        for step, count in zip(
            self._arithmetic.steps if self._arithmetic else (), np.bincount(self.steps[self.tree.n :]), strict=False
        ):
            tally[_words(step)] += int(count)
        self._usual = max(tally, key=tally.__getitem__, default="")
        steps = self._arithmetic.steps if self._arithmetic else ()
        self._fuses = np.array([domain.has_products and not step.roundings for step in steps] or [False])
        self._letters: dict[str, str] = {}

    def is_fused(self, node: int) -> bool:
        return node < self.domain.length and bool(self._fuses[self.steps[node]])

    def fused_leaves(self) -> Array:
        return np.flatnonzero(self._fuses[self.steps[: self.domain.length]])

    def arithmetic_of(self, node: int) -> str:
        return _words(self._arithmetic.step(node)) if self._arithmetic else ""

    def term(self, leaf: int) -> Glyph:
        return Glyph(Form.TERM, ["c" if leaf == self.domain.length else str(leaf)], is_fused=self.is_fused(leaf))

    def terms(self, leaves: Array) -> Glyph:
        """In the order given."""
        is_even, is_even_if_sorted = (len(np.unique(np.diff(each))) == 1 for each in (leaves, np.sort(leaves)))
        first = 2 if is_even else 4
        listed = [self.term(leaf).lines[0] for leaf in leaves[:first].tolist()]
        if len(leaves) > first + 1:
            listed.append("\N{HORIZONTAL ELLIPSIS}")
        if len(leaves) > first:
            listed += self.term(int(leaves[-1])).lines
        caveat = "" if is_even else ", some out of order" if is_even_if_sorted else ", unevenly spaced"
        return Glyph(
            Form.TERM, [", ".join(listed), f"{len(leaves):,} terms{caveat}"], is_fused=self.is_fused(int(leaves[0]))
        )

    def addition(self, node: int, lines: list[str]) -> Glyph:
        children = self.tree.children(node)
        is_unit = len(children) > 2 or bool(self._arithmetic and self._arithmetic.step(node).unit)
        form = Form.UNIT if is_unit else Form.FMA if any(map(self.is_fused, children)) else Form.ADDITION
        lines = [part for line in lines for part in textwrap.wrap(line, _WIDEST_LINE)]
        return Glyph(form, lines, is_odd=self.arithmetic_of(node) != self._usual)

    def whole(self, node: int, marked: frozenset[int] = frozenset()) -> Glyph:
        """There is no room for words, so an odd addition has a letter, which ``keys`` explains."""
        if node < self.tree.n:
            glyph = self.term(node)
        else:
            glyph = self.addition(node, ["+"])
            glyph.inputs = [self.whole(child, marked) for child in self.tree.children(node)]
            if glyph.form is Form.UNIT:
                glyph.lines = [f"{len(glyph.inputs)}-way"]
            if glyph.is_odd:
                letter = self._letters.setdefault(self.arithmetic_of(node), ascii_lowercase[len(self._letters) % 26])
                glyph.lines = [f"{glyph.lines[0]} {letter}" if glyph.form is Form.UNIT else letter]
        glyph.is_marked = node in marked
        return glyph

    def ended(self, root: Glyph, is_marked: bool = False) -> Glyph:
        """The root with what follows it, if anything does, or if the lack of it is the point."""
        if not (self._ending or is_marked):
            return root
        lines = [part for words in self._ending or [NO_ENDING] for part in textwrap.wrap(words, _WIDEST_ENDING)]
        return Glyph(Form.ENDING, lines, [root], is_marked=is_marked)

    def keys(self, prefix: str = "") -> list[tuple[Glyph, str]]:
        return [
            (Glyph(Form.ADDITION, [letter], is_odd=True), prefix + words) for words, letter in self._letters.items()
        ]

    def closed(self, node: int) -> Glyph:
        if node < self.tree.n:
            return self.term(node)
        span = f"{self.tree.first_leaf(node)} to {self.tree.topology.last_leaf[node]}"
        return Glyph(Form.CLOSED, [f"{self.tree.sizes[node]:,} terms", span, f"#{node}"])
