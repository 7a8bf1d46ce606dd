"""Two trees around the place where they part. All else is folded into boxes."""

from itertools import combinations
from typing import Any

from fprev.analysis.diff import Diff
from fprev.analysis.parting import matching_nodes
from fprev.model.errors import FprevError
from fprev.model.formats import Array
from fprev.model.tree import Tree
from fprev.render.diff_report import VERDICTS, place
from fprev.render.drawing import FONT, label

_MOST_FOLDED = 4


def draw_diff(found: Diff) -> Any:
    """A ``graphviz.Digraph``."""
    import graphviz

    cell = found.example.cell if found.example else (0, 0)
    ours, theirs = found.a.class_at(cell), found.b.class_at(cell)
    if not (ours and theirs and ours.tree.n == theirs.tree.n):
        raise FprevError("a diff can be drawn only between two trees over the same terms")
    title = [VERDICTS[found.same] + f": {', '.join(found.causes)}" * bool(found.causes)]
    title.append(
        "double outline: where they part.  Solid box: terms that both add up on their own.  Dashed: only this side does"
    )
    graph = graphviz.Digraph(
        graph_attr={"label": label(title, "\\n"), "labelloc": "t", "fontname": FONT},
        node_attr={"fontname": FONT},
        edge_attr={"fontname": FONT, "fontsize": "10"},
    )
    words = place(found) or ["", ""]
    for index, (side, tree, other) in enumerate(((found.a, ours.tree, theirs.tree), (found.b, theirs.tree, ours.tree))):
        with graph.subgraph(name=f"cluster_{index}") as half:
            half.attr(label=label([f"{'AB'[index]}: {side.label}", words[index]], "\\n"))
            leaves = found.site.leaves if found.site else ()
            marked = found.site.nodes[index] if found.site else None
            _draw_half(half, "ab"[index], tree, matching_nodes(tree, other), leaves, marked)
    return graph


def _draw_half(graph: Any, prefix: str, tree: Tree, twins: Array, leaves: tuple[int, ...], marked: int | None) -> None:
    shown = {
        *leaves,
        *(tree.lca(i, j) for i, j in combinations(leaves, 2)),
        tree.root,
        *([] if marked is None else [marked]),
    }
    paths = {node: tree.topology.path(node).tolist() for node in shown}
    on_a_path = {each for path in paths.values() for each in path}

    def add(node: int, text: str, **style: str) -> None:
        graph.node(f"{prefix}{node}", label([text], "\\n"), peripheries="2" if node == marked else None, **style)

    for node in sorted(shown):
        add(node, f"term {node}" if node < tree.n else "+", shape="box" if node < tree.n else "circle")
        above = next(((steps, each) for steps, each in enumerate(paths[node][1:]) if each in shown), None)
        if above:
            graph.edge(
                f"{prefix}{node}", f"{prefix}{above[1]}", label=f" {above[0]:,} more addition(s)" if above[0] else None
            )
        for child in [each for each in tree.children(node) if each not in on_a_path][:_MOST_FOLDED]:
            text = f"term {child}" if child < tree.n else f"{tree.sizes[child]:,} terms from {tree.first_leaf(child)}"
            add(child, text, shape="box", style="rounded" if twins[child] >= 0 else "rounded,dashed")
            graph.edge(f"{prefix}{child}", f"{prefix}{node}")
