"""`fprev.draw`: a spec, a diff, a rule or a model's report, shown in a notebook or written to a file.

Each writer is imported when it is used, since some take longer to load than a small reveal takes to run.
"""

import io
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fprev.analysis.describe.arithmetic import leaf_words, node_words
from fprev.model.arguments import whole_numbers
from fprev.model.errors import FprevError
from fprev.model.spec.spec import Spec, alone, showing
from fprev.model.system.files import PathLike, check_suffix, write_atomically
from fprev.render.report import headline, report

if TYPE_CHECKING:
    from fprev.analysis.compare.diff import Diff
    from fprev.analysis.compare.rules import RuleDiff
    from fprev.model.rules.rule import Rule
    from fprev.studies.runs.report import Report

IMAGE_SUFFIXES = (".svg", ".png", ".pdf")
DIFF_SUFFIXES = (".html", *IMAGE_SUFFIXES, ".dot", ".gv", ".txt")
SPEC_SUFFIXES = (*DIFF_SUFFIXES, ".graphml")
RUN_SUFFIXES = (".html", ".txt")
_MOST_IN_GRAPHML = 2**18  # terms; NetworkX keeps several dictionaries for each node


class Drawing:
    """What :func:`fprev.draw` returns. ``text`` gives the command's report, in full or not."""

    def __init__(
        self, subject: Any, suffixes: tuple[str, ...], text: Callable[[bool], str], subtree: int | None = None
    ) -> None:
        self._subject = subject
        self._suffixes = suffixes
        self._text = text
        self._subtree = subtree

    def save(self, path: PathLike) -> None:
        """Writes the kind of file that the name ends in: .html, .svg, .png, .pdf, .dot, .graphml or .txt."""
        check_suffix(path, self._suffixes)
        write_atomically(path, self._content(Path(path).suffix.lower()))

    def _content(self, suffix: str) -> bytes:
        if suffix == ".txt":
            return f"{self._text(True)}\n".encode()
        if suffix == ".graphml":
            return _graphml(_with_one_tree(self._subject))
        if suffix == ".html":
            from fprev.render.page.html import page_of

            return page_of(self._subject, self._subtree).encode()
        if isinstance(self._subject, Spec) and self._subject.formula:
            from fprev.render.picture.formula_scene import formula_scene

            scene = formula_scene(self._subject)
        elif isinstance(self._subject, Spec):
            from fprev.render.picture.spec_scene import spec_scene

            scene = spec_scene(self._subject, self._subtree)
        else:
            from fprev.render.picture.diff_scene import diff_scene

            scene = diff_scene(self._subject)
        if suffix in IMAGE_SUFFIXES:
            from fprev.render.picture.painter import paint

            return paint(scene, suffix[1:])
        from fprev.render.picture.dot import to_dot

        return to_dot(scene).encode()

    def __str__(self) -> str:
        return self._text(False)

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        picture = {"image/svg+xml": self._content(".svg").decode()} if ".svg" in self._suffixes else {}
        return {"text/plain": str(self), **picture}


def draw(
    subject: "Spec | Diff | Report | Rule | RuleDiff",
    *,
    at: Sequence[int] | int | None = None,
    subtree: Sequence[int] | int | None = None,
) -> Drawing:
    """Returns the picture of a spec or a diff, or the page of a model's report. Its ``str`` is what the command prints.

    :param at: the output of a spec whose tree is drawn.
    :param subtree: a node's number, as a picture shows it after #; or two terms, for the node where they meet.
    """
    if isinstance(subject, Spec):
        spec = subject if at is None else showing(subject, at)
        drawn = spec if subtree is None else _with_one_tree(spec)
        return Drawing(drawn, SPEC_SUFFIXES, partial(report, spec), _node(drawn, subtree))
    from fprev.analysis.compare.diff import Diff
    from fprev.analysis.compare.rules import RuleDiff
    from fprev.model.rules.rule import Rule
    from fprev.render import diff_report, rule_report, run_report
    from fprev.studies.runs.report import Report

    match subject, at, subtree:
        case Diff() as found, None, None:
            return Drawing(found, DIFF_SUFFIXES, lambda _: diff_report.diff_text(found))
        case Report() as explained, None, None:
            return Drawing(explained, RUN_SUFFIXES, partial(run_report.run_text, explained))
        case Rule() as rule, None, None:
            return Drawing(rule, (".txt",), partial(rule_report.rule_text, rule))
        case RuleDiff() as rules, None, None:
            return Drawing(rules, (".txt",), lambda _: rule_report.rule_diff_text(rules))
    raise FprevError("draw takes a spec, or a diff, a rule or a model's report with no other argument")


def _with_one_tree(spec: Spec) -> Spec:
    if not spec.formula:
        return spec
    from fprev.analysis.describe.steps import main_sum

    return main_sum(spec)


def _node(spec: Spec, subtree: Sequence[int] | int | None) -> int | None:
    if subtree is None:
        return None
    tree = spec.tree
    nodes = whole_numbers("subtree", subtree)
    last = tree.root if len(nodes) == 1 else tree.n - 1
    if len(nodes) not in (1, 2) or min(nodes) < 0 or max(nodes) > last:
        raise FprevError(f"a subtree is one node from 0 to {tree.root}, or two terms from 0 to {tree.n - 1}")
    return tree.lca(nodes[0], nodes[-1])


def _graphml(spec: Spec) -> bytes:
    """Returns every node of the tree, for other graph tools."""
    import networkx

    domain, shown = alone(spec, spec.domain.cell(spec.at))
    if shown.tree.n > _MOST_IN_GRAPHML:
        raise FprevError(f"GraphML lists every node, and is limited to {_MOST_IN_GRAPHML:,} terms; write .svg or .html")
    graph = shown.tree.to_networkx()
    graph.graph["name"] = headline(spec)
    if shown.arithmetic:
        for node in graph:
            step = shown.arithmetic.step(node)
            words = leaf_words(step, domain, node == domain.length) if node < shown.tree.n else node_words(step)
            graph.nodes[node]["arithmetic"] = words
    buffer = io.BytesIO()
    networkx.write_graphml(graph, buffer)
    return buffer.getvalue()
