"""Single nodes of a tree as glyphs, and small trees whole."""

import textwrap
from dataclasses import replace
from string import ascii_lowercase

import numpy as np

from fprev.analysis.describe.arithmetic import NO_ENDING, ending_words, node_words, tally
from fprev.model.numerics.formats import Array
from fprev.model.problem.domain import Domain
from fprev.model.summation.arithmetic import Step
from fprev.model.summation.record import OutputClass
from fprev.render.picture.scene import Glyph, Key, Symbol

#: In characters. Two trees must fit side by side.
_WIDEST_LINE = 48
_WIDEST_ENDING = 40


class Glyphs:
    """Makes the glyphs of one output's tree."""

    def __init__(self, domain: Domain, output_class: OutputClass) -> None:
        self.domain = domain
        self.tree = output_class.tree
        self.step_of_node = output_class.step_of_node
        arithmetic = output_class.arithmetic
        self._steps = arithmetic.steps if arithmetic else (Step(),)
        # A unit has a symbol of its own, so the words leave it out.
        self._words = [node_words(replace(step, unit=None)) for step in self._steps]
        counts = tally(self._words, np.bincount(self.step_of_node[self.tree.n :], minlength=len(self._words)).tolist())
        self._usual = max(counts, key=counts.__getitem__, default="")
        #: For each node, whether it is a product that is not rounded.
        self.is_fused = np.zeros(len(self.step_of_node), bool)
        if arithmetic and domain.has_products:
            self.is_fused[: domain.length] = arithmetic.nodes_where(lambda step: not step.roundings)[: domain.length]
        self._ending = ending_words(domain, output_class)
        self._letters: dict[str, str] = {}

    def arithmetic_of(self, node: int) -> str:
        return self._words[int(self.step_of_node[node])]

    def _name(self, leaf: int) -> str:
        return "c" if leaf == self.domain.length else str(leaf)

    def term(self, leaf: int) -> Glyph:
        is_bias = leaf == self.domain.length
        return Glyph(Symbol.TERM, [self._name(leaf)], is_bias=is_bias, is_fused=bool(self.is_fused[leaf]))

    def terms(self, leaves: Array) -> Glyph:
        """Returns one glyph for many terms, which it lists in the order given."""
        caveat = ""
        if len(np.unique(np.diff(leaves))) != 1:
            caveat = ", some out of order" if len(np.unique(np.diff(np.sort(leaves)))) == 1 else ", unevenly spaced"
        first = 4 if caveat else 2
        names = list(map(self._name, leaves[: first + 1]))
        if len(leaves) > len(names):
            names[first:] = "\N{HORIZONTAL ELLIPSIS}", self._name(leaves[-1])
        lines = [", ".join(names), f"{len(leaves):,} terms{caveat}"]
        return Glyph(Symbol.TERM, lines, is_fused=bool(self.is_fused[leaves[0]]))

    def addition(self, node: int, lines: list[str]) -> Glyph:
        children = self.tree.children(node)
        if len(children) > 2 or self._steps[self.step_of_node[node]].unit:
            symbol = Symbol.UNIT
        else:
            symbol = Symbol.FMA if self.is_fused[children].any() else Symbol.ADDITION
        return Glyph(symbol, _wrapped(lines, _WIDEST_LINE), is_odd=self.arithmetic_of(node) != self._usual)

    def closed(self, node: int) -> Glyph:
        """Returns one glyph for a term, or for a subtree that is not drawn."""
        if node < self.tree.n:
            return self.term(node)
        span = f"{self.tree.first_leaf(node)} to {self.tree.topology.last_leaf[node]}"
        lines = [f"{self.tree.sizes[node]:,} terms", span, f"#{node}"]
        return Glyph(Symbol.CLOSED, lines, subtree=node, faint_lines=1)

    def whole(self, node: int, marked: frozenset[int] = frozenset()) -> Glyph:
        """Returns a subtree with a glyph for each node. An odd addition has only a letter, which ``keys`` explains."""
        if node < self.tree.n:
            return replace(self.term(node), is_marked=node in marked)
        glyph = self.addition(node, [])
        inputs = [self.whole(child, marked) for child in self.tree.children(node)]
        words = [f"{len(inputs)}-way"] if glyph.symbol is Symbol.UNIT else []
        if glyph.is_odd:
            words.append(self._letters.setdefault(self.arithmetic_of(node), ascii_lowercase[len(self._letters) % 26]))
        return replace(glyph, lines=[" ".join(words) or "+"], inputs=inputs, is_marked=node in marked)

    def ended(self, root: Glyph, is_marked: bool = False) -> Glyph:
        """Returns the root with what follows it, if anything does, or if the lack of it is the point."""
        if not (self._ending or is_marked):
            return root
        return Glyph(Symbol.ENDING, _wrapped(self._ending or [NO_ENDING], _WIDEST_ENDING), [root], is_marked=is_marked)

    def keys(self, prefix: str = "") -> list[Key]:
        return [(Glyph(Symbol.ADDITION, [it], is_odd=True), prefix + words) for words, it in self._letters.items()]


def _wrapped(lines: list[str], width: int) -> list[str]:
    return [part for line in lines for part in textwrap.wrap(line, width)]
