"""A tree as a Graphviz graph: whole if it is small, and otherwise folded, with each part drawn once."""

import textwrap
from collections.abc import Sequence
from typing import Any

from fprev.analysis.arithmetic_words import describe_arithmetic, node_words
from fprev.analysis.words import describe_order
from fprev.model.folding import additions
from fprev.model.record import OutputClass
from fprev.model.spec import Spec
from fprev.render.outline import Notation
from fprev.render.report import headline
from fprev.render.text import printable

_MOST_LEAVES_WHOLE = 72
_MOST_PARTS = 40
_MOST_ROWS = 12
_TITLE_WIDTH = 110
FONT = "Helvetica"


def draw(spec: Spec) -> Any:
    """A ``graphviz.Digraph`` of the tree of output ``spec.at``."""
    import graphviz

    shown = spec.class_at(*spec.at)
    whole = shown.tree.n <= _MOST_LEAVES_WHOLE
    title = [headline(spec) + f"  output {spec.at}" * bool(spec.at), describe_order(shown.tree)]
    title += describe_arithmetic(spec.domain, shown.tree, shown.arithmetic) if shown.arithmetic else ["order only"]
    title[1:] = [line for sentence in title[1:] for line in textwrap.wrap(sentence, _TITLE_WIDTH)]
    if whole and shown.arithmetic and spec.domain.op.factors == 2:
        title.append("dashed: a product that is fused into its addition")
    graph = graphviz.Digraph(
        graph_attr={
            "label": label(title, "\\n"),
            "labelloc": "t",
            "fontname": FONT,
            "rankdir": "TB" if whole else "BT",
            "nodesep": "0.12",
            "ranksep": "0.3",
        },
        node_attr={"fontname": FONT, "fontsize": "11"},
        edge_attr={"fontname": FONT, "fontsize": "9", "arrowsize": "0.6"},
    )
    notation = Notation(spec.domain, shown)
    if whole:
        _draw_whole(graph, notation, shown)
    else:
        _draw_folded(graph, notation)
    return graph


def label(lines: Sequence[str], ending: str = "\\l") -> str:
    """Graphviz reads backslashes, entities and angle brackets in labels; users' text must stay text."""
    import graphviz

    escaped = (graphviz.escape(printable(line)).replace("&", "&amp;") for line in lines)
    return str(graphviz.nohtml("".join(line + ending for line in escaped)))


def _draw_whole(graph: Any, notation: Notation, shown: OutputClass) -> None:
    tree, arithmetic, domain = shown.tree, shown.arithmetic, notation.domain
    for node, parent in enumerate(tree.parents.tolist()):
        step = arithmetic.step(node) if arithmetic else None
        if node < tree.n:
            graph.node(
                str(node),
                "c" if node == domain.length else str(node),
                shape="box",
                width="0.3",
                height="0.25",
                margin="0.03",
            )
        elif step and step.unit:
            graph.node(
                str(node),
                label([f"{len(tree.children(node))}-way {node_words(step)}"], "\\n"),
                shape="invtrapezium",
            )
        else:
            note = notation.note(int(arithmetic.step_of_node[node])) if arithmetic else ""
            graph.node(
                str(node),
                label([f"+ {note}".strip()], "\\n"),
                shape="ellipse" if note else "circle",
                width="0.28",
                height="0.28",
                margin="0",
            )
        if parent >= 0:
            fused = step is not None and node < domain.length and domain.op.factors == 2 and not step.roundings
            graph.edge(str(node), str(parent), style="dashed" if fused else None)


def _draw_folded(graph: Any, notation: Notation) -> None:
    """From the whole sum down, as far as the budget goes."""
    drawn = list(reversed(notation.names))[:_MOST_PARTS]
    for index in drawn:
        part, is_root = notation.parts[index], index == drawn[0]
        name, rows = notation.rows(index)
        rows[_MOST_ROWS:] = [f"... {len(rows) - _MOST_ROWS:,} more"] * (len(rows) > _MOST_ROWS)
        title = f"{name}: {notation.sizes[index]:,} terms"
        graph.node(
            str(index),
            label([title, *(row[:100] for row in rows)]),
            shape="box",
            style="rounded",
            penwidth="2" if is_root else None,
        )
        uses = {part.start.part: 1}
        for item, times in additions(part.items):
            for term in item.terms:
                uses[term.part] = uses.get(term.part, 0) + times
        for used in (each for each in drawn if each in uses):
            graph.edge(str(used), str(index), label=f" x{uses[used]:,}" if uses[used] > 1 else None)
