"""A scene in Graphviz's DOT language, for those who want to lay it out or restyle it themselves."""

import textwrap
from collections.abc import Sequence
from typing import Any

import graphviz

from fprev.render.picture.scene import Form, Glyph, Scene, legend
from fprev.render.text import printable

_SHAPES = {
    Form.TERM: "box",
    Form.ADDITION: "ellipse",
    Form.FMA: "hexagon",
    Form.UNIT: "invtrapezium",
    Form.CLOSED: "note",
    Form.ENDING: "invhouse",
}


def to_dot(scene: Scene) -> str:
    text = [scene.title, *(line for sentence in scene.text for line in textwrap.wrap(sentence, 110))]
    if classes := scene.class_map:
        text.append(classes.note)
        text += [
            f"{row} {column}: class {number}"
            for row, numbers in zip(classes.rows, classes.classes, strict=True)
            for column, number in zip(classes.columns, numbers, strict=True)
        ]
    font = {"fontname": "Helvetica", "fontsize": "11"}
    graph = graphviz.Digraph(
        graph_attr={"label": _label(text), "labelloc": "t", "nodesep": "0.12", "ranksep": "0.3", **font},
        node_attr={"width": "0.3", "height": "0.25", "margin": "0.04", **font},
        edge_attr={"arrowsize": "0.6", **font},
    )
    for index, panel in enumerate(scene.panels):
        with graph.subgraph(name=f"cluster_{index}", graph_attr={"label": _label(panel.heading)}) as cluster:
            names = {glyph: f"n{index}_{number}" for number, glyph in enumerate(panel.root.walk())}
            for glyph, name in names.items():
                _node(cluster, name, glyph)
                for each in glyph.inputs:
                    cluster.edge(names[each], name, each.edge or None, style="dashed" if each.is_fused else None)
    with graph.subgraph(name="cluster_legend", graph_attr={"label": "legend"}) as cluster:
        for number, (sample, words) in enumerate(legend(scene.panels)):
            _node(cluster, f"key{number}", sample, words)
            if number:
                cluster.edge(f"key{number - 1}", f"key{number}", style="invis")
    return str(graph.source)


def _node(graph: Any, name: str, glyph: Glyph, *more: str) -> None:
    styles = [style for style, applies in (("dashed", glyph.is_fused), ("filled", glyph.is_repeated)) if applies]
    graph.node(
        name,
        _label([*glyph.lines, *more]),
        shape=_SHAPES[glyph.form],
        style=",".join(styles) or None,
        peripheries="2" if glyph.is_odd else None,
        penwidth="3" if glyph.is_marked else None,
    )
    if glyph.is_loop:
        graph.edge(name, name)


def _label(lines: Sequence[str]) -> str:
    """Graphviz reads backslashes, entities and angle brackets in labels; users' text must stay text."""
    return str(graphviz.nohtml("\\n".join(graphviz.escape(printable(line)).replace("&", "&amp;") for line in lines)))
