"""Writing a spec's tree to a file of the kind that its name says."""

import io
import shutil
from pathlib import Path
from typing import Any

from fprev.analysis.arithmetic_words import leaf_words, node_words
from fprev.model.errors import FprevError
from fprev.model.files import PathLike, check_writable, write_atomically
from fprev.model.spec import Spec
from fprev.render.drawing import draw
from fprev.render.report import headline, report

_NEED_DOT = (".svg", ".png", ".pdf")
GRAPH_SUFFIXES = (".dot", ".gv", *_NEED_DOT)
SUFFIXES = (".txt", ".graphml", *GRAPH_SUFFIXES)
MOST_GRAPHML_LEAVES = 2**18


def check_suffix(path: PathLike, allowed: tuple[str, ...]) -> None:
    if Path(path).suffix.lower() not in allowed:
        raise FprevError(f"cannot tell what to write to {path}: end its name in {', '.join(allowed)}")
    check_writable(path)


def check_picture_path(path: PathLike, allowed: tuple[str, ...] = SUFFIXES) -> None:
    check_suffix(path, allowed)
    if (suffix := Path(path).suffix.lower()) in _NEED_DOT and shutil.which("dot") is None:
        raise FprevError(
            f"writing {suffix} needs Graphviz's `dot` program, which is not on PATH; install Graphviz, or write .dot"
        )


def write_picture(spec: Spec, path: PathLike) -> None:
    check_picture_path(path)
    suffix = Path(path).suffix.lower()
    if suffix in GRAPH_SUFFIXES:
        write_graph(draw(spec), path)
    else:
        write_atomically(path, _graphml(spec) if suffix == ".graphml" else (report(spec, full=True) + "\n").encode())


def write_graph(graph: Any, path: PathLike) -> None:
    suffix = Path(path).suffix.lower()
    write_atomically(path, _run_dot(graph, suffix[1:]) if suffix in _NEED_DOT else graph.source.encode())


def _run_dot(graph: Any, format: str) -> bytes:
    import subprocess

    try:
        return bytes(graph.pipe(format=format, quiet=True))
    except subprocess.CalledProcessError as error:
        raise FprevError(
            f"Graphviz could not write {format}: {' '.join(error.stderr.decode(errors='replace').split())}"
        ) from None


def _graphml(spec: Spec) -> bytes:
    import networkx

    if spec.tree.n > MOST_GRAPHML_LEAVES:
        raise FprevError(
            f"GraphML lists every node, and is limited to {MOST_GRAPHML_LEAVES:,} terms; write .svg or .txt"
        )
    graph = spec.tree.to_networkx()
    graph.graph["name"] = headline(spec)
    for node in graph if spec.arithmetic else ():
        assert spec.arithmetic
        step = spec.arithmetic.step(node)
        is_leaf = node < spec.tree.n
        graph.nodes[node]["arithmetic"] = (
            leaf_words(step, spec.domain, node == spec.domain.length) if is_leaf else node_words(step)
        )
    buffer = io.BytesIO()
    networkx.write_graphml(graph, buffer)
    return buffer.getvalue()
