"""`fprev.draw`: a spec or a diff, shown in a notebook or written to a file of the kind that its name says.

Each writer is imported when it is used, since some take longer to load than a small reveal takes to run.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fprev.model.arguments import whole_numbers
from fprev.model.errors import FprevError
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec, showing
from fprev.model.system.files import PathLike, check_suffix, write_atomically
from fprev.render.report import report

if TYPE_CHECKING:
    from fprev.analysis.compare.diff import Diff
    from fprev.analysis.compare.rules import RuleDiff
    from fprev.render.picture.scene import Scene
    from fprev.studies.runs.report import Report

IMAGE_SUFFIXES = (".svg", ".png", ".pdf")
DIFF_SUFFIXES = (".html", *IMAGE_SUFFIXES, ".dot", ".gv", ".txt")
SPEC_SUFFIXES = (*DIFF_SUFFIXES, ".graphml")
RUN_SUFFIXES = (".html", ".txt")


class Drawing:
    """Made by :func:`fprev.draw`. A notebook shows it."""

    def __init__(self, subject: "Spec | Diff", subtree: int | None) -> None:
        self._subject, self._subtree = subject, subtree

    def save(self, path: PathLike) -> None:
        """As .html, .svg, .png, .pdf, .dot or .txt; and a spec also as .graphml."""
        check_suffix(path, SPEC_SUFFIXES if isinstance(self._subject, Spec) else DIFF_SUFFIXES)
        write_atomically(path, self._content(Path(path).suffix.lower()))

    def _content(self, suffix: str) -> bytes:
        subject = self._subject
        if suffix == ".txt":
            return f"{self._text(full=True)}\n".encode()
        if suffix == ".graphml" and isinstance(subject, Spec):
            from fprev.render.graphml import to_graphml

            return to_graphml(subject)
        if suffix == ".html":
            from fprev.render.page.html import diff_page, spec_page

            return (spec_page(subject, self._subtree) if isinstance(subject, Spec) else diff_page(subject)).encode()
        if suffix in IMAGE_SUFFIXES:
            from fprev.render.picture.painter import paint

            return paint(self._scene(), suffix[1:])
        from fprev.render.picture.dot import to_dot

        return to_dot(self._scene()).encode()

    def _scene(self) -> "Scene":
        if isinstance(self._subject, Spec):
            from fprev.render.picture.spec_scene import spec_scene

            return spec_scene(self._subject, self._subtree)
        from fprev.render.picture.diff_scene import diff_scene

        return diff_scene(self._subject)

    def _text(self, full: bool = False) -> str:
        if isinstance(self._subject, Spec):
            return report(self._subject, full)
        from fprev.render.diff_report import diff_text

        return diff_text(self._subject)

    def __str__(self) -> str:
        return self._text()

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return {"text/plain": self._text(), "image/svg+xml": self._content(".svg").decode()}


class RunDrawing:
    """Of a whole model's report, whose diffs have the pictures."""

    def __init__(self, report: "Report") -> None:
        self._report = report

    def save(self, path: PathLike) -> None:
        """As .html or .txt."""
        from fprev.render.page.html import run_page
        from fprev.render.run_report import run_text

        check_suffix(path, RUN_SUFFIXES)
        is_page = Path(path).suffix.lower() == ".html"
        write_atomically(path, (run_page(self._report) if is_page else f"{run_text(self._report, True)}\n").encode())

    def __str__(self) -> str:
        from fprev.render.run_report import run_text

        return run_text(self._report)

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return {"text/plain": str(self)}


class RuleDrawing:
    """Of a rule, or of the diff of two. These have text, and their specs have pictures."""

    def __init__(self, subject: "Rule | RuleDiff") -> None:
        self._subject = subject

    def save(self, path: PathLike) -> None:
        """As .txt."""
        check_suffix(path, (".txt",))
        write_atomically(path, f"{self}\n".encode())

    def __str__(self) -> str:
        from fprev.render.rule_report import rule_diff_text, rule_text

        return rule_text(self._subject) if isinstance(self._subject, Rule) else rule_diff_text(self._subject)

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return {"text/plain": str(self)}


def draw(
    subject: "Spec | Diff | Report | Rule | RuleDiff",
    *,
    at: Sequence[int] | int | None = None,
    subtree: Sequence[int] | int | None = None,
) -> Drawing | RunDrawing | RuleDrawing:
    """The picture of a spec or a diff, or the page of a model's report. ``str`` of it is what the command prints.

    :param at: the output of a spec whose tree is drawn.
    :param subtree: a node's number, as a picture shows it after #; or two terms, for the node where they meet.
    """
    if not isinstance(subject, Spec):
        from fprev.analysis.compare.diff import Diff
        from fprev.analysis.compare.rules import RuleDiff
        from fprev.studies.runs.report import Report

        if not isinstance(subject, Diff | Report | Rule | RuleDiff) or at is not None or subtree is not None:
            raise FprevError("draw takes a spec, or a diff, a rule or a model's report with no other argument")
        if isinstance(subject, Rule | RuleDiff):
            return RuleDrawing(subject)
        return Drawing(subject, None) if isinstance(subject, Diff) else RunDrawing(subject)
    spec = subject if at is None else showing(subject, at)
    if subtree is None:
        return Drawing(spec, None)
    tree, nodes = spec.tree, whole_numbers("subtree", subtree)
    if len(nodes) not in (1, 2) or not all(
        0 <= each <= (tree.root if len(nodes) == 1 else tree.n - 1) for each in nodes
    ):
        raise FprevError(f"a subtree is one node from 0 to {tree.root}, or two terms from 0 to {tree.n - 1}")
    return Drawing(spec, tree.lca(nodes[0], nodes[-1]))
