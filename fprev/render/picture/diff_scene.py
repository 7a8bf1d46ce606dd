"""The picture of a diff: both trees around the place where they part."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from fprev.analysis.compare.diff import Diff
from fprev.analysis.compare.differences import Difference
from fprev.analysis.compare.endings import with_plain_ending
from fprev.analysis.compare.parting import Site
from fprev.analysis.describe.arithmetic import ending_details, step_details
from fprev.analysis.describe.order import describe_order
from fprev.analysis.describe.phrases import counted
from fprev.model.errors import FprevError
from fprev.model.spec.spec import Spec
from fprev.model.summation.record import OutputClass
from fprev.render.diff_report import outcome_lines, place, shown_classes, side_title, verdict_line
from fprev.render.picture.formula_scene import steps_pane
from fprev.render.picture.glyphs import Glyphs
from fprev.render.picture.scene import Glyph, Pane, Scene
from fprev.render.picture.spec_scene import HALF_WIDTH, tree_glyph

#: Terms that are drawn one by one beside a path. More are only counted, as in a wide fused step.
_MOST_BESIDE = 2


def can_draw(found: Diff) -> bool:
    return all(shown_classes(found))


def shows_steps(found: Diff) -> bool:
    """Whether it is drawn as its formulas. Where two sums differ, their trees are drawn instead."""
    formulas = [side.formula for side in (found.a, found.b)]
    return all(formulas) and not found.site if can_draw(found) else any(formulas)


def _steps_scene(found: Diff) -> Scene:
    panels = []
    for index, side in enumerate((found.a, found.b)):
        marked = [each.places[index] for each in found.findings if each.places]
        if side.spec and side.formula:
            panels.append(steps_pane(side.spec, [f"{'AB'[index]}  {side_title(side)}"], marked))
    return Scene(verdict_line(found), outcome_lines(found), panels)


def drawn_specs(found: Diff) -> list[Spec | None]:
    """Returns for each side that has a tree there a spec that shows the output that was compared.

    Where the endings differ, they are written as the comparison saw them: with the root's narrowings.
    """
    specs = [each.spec for each in found.shown]
    for index, spec in enumerate(specs):
        if spec and found.site and found.site.is_ending:
            specs[index] = replace(spec, classes=tuple(with_plain_ending(spec.domain, each) for each in spec.classes))
    return specs


def diff_scene(found: Diff) -> Scene:
    if shows_steps(found):
        return _steps_scene(found)
    if not can_draw(found):
        raise FprevError("a diff can be drawn only if both sides have a tree, or one a formula")
    classes = [spec.class_at(*spec.at) for spec in drawn_specs(found) if spec]
    panels = []
    for index, words in enumerate(_at_the_site(found, classes)):
        name = "AB"[index]
        output = found.shown[index]
        glyphs = Glyphs(output.domain, classes[index])
        heading = [f"{name}  {side_title(output.side)}", describe_order(glyphs.tree, bool(output.domain.bias))]
        if words:
            heading.append(f"here: {words}")
        root, is_whole = _marked(glyphs, found.site, index) if found.site else tree_glyph(glyphs, HALF_WIDTH)
        panels.append(Pane(heading, root, is_whole, glyphs.keys(f"in {name}: ")))
    return Scene(verdict_line(found), outcome_lines(found), panels)


def _at_the_site(found: Diff, classes: list[OutputClass]) -> list[str]:
    """Returns what each side does there. Where the short words are equal, it is the details that are not."""
    if not (site := found.site):
        return ["", ""]
    if words := place(found):
        return words
    details = []
    for shown, output, node in zip(classes, found.shown, site.nodes, strict=True):
        at_node = step_details(shown.arithmetic.step(node)) if shown.arithmetic else []
        details.append(ending_details(output.domain, shown) if site.is_ending else at_node)
    return ["; ".join(each for each in own if each not in other) for own, other in (details, details[::-1])]


def _marked(glyphs: Glyphs, site: Site, index: int) -> tuple[Glyph, bool]:
    """Returns one side's tree, and whether it is drawn whole."""
    tree = glyphs.tree
    marked = set() if site.is_ending else {site.nodes[index]}
    if site.cause is Difference.ORDER:
        marked = {*site.leaves, min(tree.lca(*pair) for pair in combinations(site.leaves, 2))}
    is_whole = tree.n <= HALF_WIDTH.most_leaves_whole
    root = glyphs.whole(tree.root, frozenset(marked)) if is_whole else _around(glyphs, marked)
    return glyphs.ended(root, is_marked=site.is_ending), is_whole


def _around(glyphs: Glyphs, marked: set[int]) -> Glyph:
    """Draws the marked nodes, where they meet, and the root. What lies between is only counted."""
    tree = glyphs.tree
    kept = {*marked, tree.root, *(tree.lca(*pair) for pair in combinations(marked, 2))}
    kept |= {int(tree.parents[node]) for node in marked if len(marked) == 1 and node != tree.root}
    paths = {node: tree.topology.path(node) for node in kept}
    drawn = {}
    for node in kept:
        size = f"{'all ' if node == tree.root else ''}{tree.sizes[node]:,} terms"
        lines = [f"+ {glyphs.arithmetic_of(node)}".strip(), size]
        drawn[node] = glyphs.term(node) if node < tree.n else glyphs.addition(node, lines)
        drawn[node].is_marked = node in marked
    entering: dict[int, dict[int, Glyph]] = {node: {} for node in kept}
    for node in kept - {tree.root}:
        steps = min(int(paths[node].searchsorted(each)) for each in kept if each > node and each in paths[node])
        drawn[node].edge = f"via {counted(steps - 1, 'addition')}" if steps > 1 else ""
        entering[int(paths[node][steps])][int(paths[node][steps - 1])] = drawn[node]
    for node, through in entering.items():
        beside = [child for child in tree.children(node) if child not in through]
        products = [child for child in beside if child < glyphs.domain.length]
        is_crowded = len(products) > _MOST_BESIDE
        through |= {child: glyphs.closed(child) for child in beside if not (is_crowded and child in products)}
        drawn[node].inputs = [through[child] for child in tree.children(node) if child in through]
        if is_crowded:
            drawn[node].inputs.append(glyphs.terms(np.array(products)))
    return drawn[tree.root]
