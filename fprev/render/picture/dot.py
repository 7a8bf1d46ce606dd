"""A scene in Graphviz's DOT language, for those who want to lay it out or restyle it themselves."""

import textwrap
from collections.abc import Sequence

import graphviz

from fprev.render.picture.scene import Glyph, Scene, legend
from fprev.render.text import printable


def to_dot(scene: Scene) -> str:
    text = [scene.title, *(line for sentence in scene.text for line in textwrap.wrap(sentence, 110))]
    if classes := scene.class_map:
        text.append(classes.note)
        for row, numbers in zip(classes.rows, classes.classes, strict=True):
            text += [f"{row} {column}: class {each}" for column, each in zip(classes.columns, numbers, strict=True)]
    font = {"fontname": "Helvetica", "fontsize": "11"}
    graph = graphviz.Digraph(
        graph_attr={"label": _label(text), "labelloc": "t", "nodesep": "0.12", "ranksep": "0.3", **font},
        node_attr={"width": "0.3", "height": "0.25", "margin": "0.04", **font},
        edge_attr={"arrowsize": "0.6", **font},
    )
    for index, pane in enumerate(scene.panels):
        with graph.subgraph(name=f"cluster_{index}", graph_attr={"label": _label(pane.heading)}) as cluster:
            names = {glyph: f"n{index}_{number}" for number, glyph in enumerate(pane.root.walk())}
            for glyph, name in names.items():
                _add_node(cluster, name, glyph)
                for each in glyph.inputs:
                    cluster.edge(names[each], name, each.edge or None, style="dashed" if each.is_fused else None)
    with graph.subgraph(name="cluster_legend", graph_attr={"label": "legend"}) as cluster:
        for number, (sample, words) in enumerate(legend(scene.panels)):
            _add_node(cluster, f"key{number}", sample, words)
            if number:
                cluster.edge(f"key{number - 1}", f"key{number}", style="invis")
    return str(graph.source)


def _add_node(graph: graphviz.Digraph, name: str, glyph: Glyph, *more_lines: str) -> None:
    style = "dashed" if glyph.is_fused else None
    graph.node(
        name,
        _label([*glyph.lines, *more_lines]),
        shape=glyph.symbol.dot_shape,
        style="filled" if glyph.copies > 1 else style,
        peripheries="2" if glyph.is_odd else None,
        penwidth="3" if glyph.is_marked else None,
    )
    if glyph.is_loop:
        graph.edge(name, name)


def _label(lines: Sequence[str]) -> str:
    """Returns a label in which users' text stays text, though Graphviz reads backslashes, entities and brackets."""
    return str(graphviz.nohtml("\\n".join(graphviz.escape(printable(line)).replace("&", "&amp;") for line in lines)))
