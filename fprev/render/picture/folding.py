"""A tree of any size as a few glyphs.

A running sum is one glyph, and so is a balanced tree. Their inputs are grouped: terms into ranges of indices, and
subtrees that are shifted copies into one. The largest subtrees are opened first, for as long as the picture fits.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fprev.model.numerics.formats import Array
from fprev.model.summation.folding import with_bias_step
from fprev.model.system.core import core
from fprev.render.picture.glyphs import Glyphs
from fprev.render.picture.layout import width_of
from fprev.render.picture.scene import Glyph, Symbol

# More than these would not fit a screen, or not be read.
_MOST_GLYPHS = 64
_DEEPEST = 6
_MOST_KINDS = 3  # of copies, among one glyph's inputs
_MOST_SINGLE_TERMS = 3
_WIDEST_UNIT_IN_FULL = 16


class _Closed(NamedTuple):
    """A subtree that may yet be opened."""

    node: int
    among: list[Glyph]  #: its glyph is ``among[place]``
    place: int
    depth: int
    copies: int  #: in the whole tree


class Folder:
    def __init__(self, glyphs: Glyphs, most_width: float) -> None:
        self._glyphs = glyphs
        self._most_width = most_width
        self._tree = tree = glyphs.tree
        steps = with_bias_step(tree, glyphs.step_of_node, glyphs.domain.bias is not None)
        #: For each node, the first of which it is a shifted copy.
        self._original = core.find_originals(tree.topology, steps)
        # Additions share a glyph only if they round alike, and agree in taking a fused product, or the bias.
        self._kinds = 4 * glyphs.step_of_node
        self._kinds[tree.parents[glyphs.is_fused]] += 1
        self._kinds[tree.parents[glyphs.domain.length : tree.n]] += 2

    def fold(self, top: int, top_alone: bool = False) -> Glyph:
        """Returns the glyph of a node. With ``top_alone`` that is one addition, so that its inputs can be followed."""
        roots = [self._glyphs.closed(top)]
        pending = [_Closed(top, roots, place=0, depth=1, copies=1)]
        drawn: dict[int, int] = {}
        while pending:
            weights = [each.copies * int(self._tree.sizes[each.node]) for each in pending]
            node, among, place, depth, copies = pending.pop(weights.index(max(weights)))
            closed = among[place]
            original = int(self._original[node])
            if original in drawn:
                closed.lines.append(f"like #{drawn[original]}")
                closed.faint_lines += 1
                continue
            opened = self._single(node) if top_alone and node == top else self._opened(node)
            among[place] = replace(opened, edge=closed.edge, copies=closed.copies)
            if node != top and (width_of(roots[0]) > self._most_width or len(list(roots[0].walk())) > _MOST_GLYPHS):
                among[place] = closed
                continue
            drawn[original] = node
            for number, each in enumerate(opened.inputs):
                if each.subtree is not None and depth < _DEEPEST:
                    pending.append(_Closed(each.subtree, opened.inputs, number, depth + 1, copies * each.copies))
        return roots[0]

    def _opened(self, node: int) -> Glyph:
        return self._running_sum(node) or self._balanced(node) or self._single(node)

    def _glyph(self, node: int, what: str, inputs: list[Glyph], is_loop: bool = False) -> Glyph:
        lines = [what, self._glyphs.arithmetic_of(node), f"{self._tree.sizes[node]:,} terms  #{node}"]
        return replace(self._glyphs.addition(node, lines), inputs=inputs, faint_lines=1, is_loop=is_loop)

    def _single(self, node: int) -> Glyph:
        children = np.array(self._tree.children(node))
        what = f"{len(children)} inputs in one step" if len(children) > 2 else "one addition"
        return self._glyph(node, what, self._grouped(children, _MOST_SINGLE_TERMS))

    def _children(self, nodes: Array, arity: int) -> Array:
        starts = self._tree.topology.child_start[nodes - self._tree.n]
        return np.asarray(self._tree.topology.child_list[starts[:, None] + np.arange(arity)])

    def _arities(self, nodes: Array) -> Array:
        starts = self._tree.topology.child_start
        return np.asarray(starts[nodes - self._tree.n + 1] - starts[nodes - self._tree.n])

    def _running_sum(self, node: int) -> Glyph | None:
        """Follows a node's heaviest children, for as long as each takes about as much in the same way."""
        spine = self._tree.topology.spine(node)
        taken = -np.diff(self._tree.sizes[spine])
        arities = self._arities(spine[:-1])
        arity = int(arities[0])
        alike = (self._kinds[spine[:-1]] == self._kinds[node]) & (arities == arity)
        alike &= (2 * taken < 3 * taken[0]) & (3 * taken > 2 * taken[0])
        alike[-1] &= arity == 2  # a first group has no running sum
        rounds = int(np.append(alike, False).argmin())
        start = int(spine[rounds])
        may_be_a_tail = arity == 2 and self._tree.sizes[start] > 1.5 * taken[0]
        if rounds < (3 if may_be_a_tail else 2):
            return None
        children = self._children(spine[:rounds], arity)
        added = children[children != spine[1 : rounds + 1, None]].reshape(rounds, -1)[::-1]
        what = f"{rounds:,} additions in turn" if arity == 2 else f"{rounds:,} steps of {arity} inputs, in turn"
        glyph = self._glyph(node, what, [replace(self._glyphs.closed(start), edge="to start")], is_loop=True)
        first_leaf = self._tree.topology.first_leaf
        strides = np.unique(np.diff(first_leaf[added], axis=0))
        if arity > 2 and len(strides) == 1 and np.all(self._original[added] == self._original[added[0]]):
            glyph.lines.insert(1, f"the first is drawn; each is {_spacing(int(strides[0]))}")
            glyph.inputs += self._grouped(added[0], _WIDEST_UNIT_IN_FULL)
        elif arity == 2 and self._original[start] == self._original[added[0, 0]]:
            nodes = np.append(start, added)
            first, second, third = first_leaf[nodes[:3]]
            if (first < second) != (second < third):  # the first two have no order, so they go as the rest do
                nodes[:2] = nodes[1], nodes[0]
            glyph.inputs = self._grouped(nodes)
        else:
            glyph.inputs += self._grouped(added.ravel())
        return glyph

    def _balanced(self, node: int) -> Glyph | None:
        """Follows additions of two near halves, that all join neighbouring blocks, or all join interleaved lanes."""
        topology = self._tree.topology
        left, right, *_ = self._tree.children(node)
        has_lanes = topology.last_leaf[left] > topology.first_leaf[right]
        level = np.array([node])
        pieces = []  # for each depth, the nodes that are not opened
        while len(level):
            opens = (level >= self._tree.n) & (self._kinds[level] == self._kinds[node])
            opens[opens] = self._arities(level[opens]) == 2
            children = self._children(level[opens], 2)
            sizes = topology.sizes[children]
            interleave = topology.last_leaf[children[:, 0]] > topology.first_leaf[children[:, 1]]
            fits = (sizes.max(axis=1) < 2 * sizes.min(axis=1)) & (interleave == has_lanes)
            opens[opens] = fits
            pieces.append(level[~opens])
            level = children[fits].ravel()
        found = np.concatenate(pieces)
        if len(found) < 4:
            return None
        noun = "lanes" if has_lanes else "blocks"
        least, most = np.flatnonzero(list(map(len, pieces)))[[0, -1]]
        how = f"pairwise, {most} deep" if most - least <= 1 else f"in a tree, {least} to {most} deep"
        what = f"{len(found):,} {'terms' if found.max() < self._tree.n else noun} added {how}"
        return self._glyph(node, what, self._grouped(found[np.argsort(topology.first_leaf[found])]))

    def _grouped(self, nodes: Array, most_single_terms: int = 1) -> list[Glyph]:
        """Returns a glyph for each kind of copy among these nodes, which are in the order in which they are added."""
        _, firsts, kinds = np.unique(self._original[nodes], return_index=True, return_inverse=True)
        shown = np.argsort(-np.bincount(kinds, self._tree.sizes[nodes]), kind="stable")
        if len(shown) > _MOST_KINDS + 1:  # the glyph for the others takes the room of one kind
            shown = shown[:_MOST_KINDS]
        glyphs = []
        for kind in sorted(shown, key=firsts.__getitem__):
            own = nodes[kinds == kind]
            if own[0] >= self._tree.n:
                glyphs.append(self._copies(own))
            elif len(own) <= most_single_terms:
                glyphs += map(self._glyphs.term, own.tolist())
            else:
                glyphs.append(self._glyphs.terms(own))
        if len(rest := nodes[~np.isin(kinds, shown)]):
            sizes = self._tree.sizes[rest]
            span = " to ".join(f"{each:,}" for each in sorted({sizes.min(), sizes.max()}))
            lines = [f"{len(rest):,} others", f"{span} terms each", f"first #{rest[0]}"]
            glyphs.append(Glyph(Symbol.CLOSED, lines, faint_lines=1))
        return glyphs

    def _copies(self, nodes: Array) -> Glyph:
        gaps = np.unique(np.diff(self._tree.topology.first_leaf[nodes]))
        spacing = f"each {_spacing(int(gaps[0]))}" if len(gaps) == 1 else "unevenly spaced"
        edge = f"\N{MULTIPLICATION SIGN}{len(nodes):,}, {spacing}" if len(nodes) > 1 else ""
        return replace(self._glyphs.closed(int(nodes[0])), edge=edge, copies=len(nodes))


def _spacing(stride: int) -> str:
    return f"{abs(stride):,} further {'on' if stride > 0 else 'back'}"
