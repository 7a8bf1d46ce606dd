"""The middle of a page: for each side a picker of classes, with each class's picture, tree and outline."""

import json
from dataclasses import dataclass, replace
from typing import Any

from fprev.analysis.describe.places import class_text
from fprev.model.spec.spec import Spec, fullest_cell
from fprev.model.summation.tree import Tree
from fprev.render.page.figures import class_table, figure
from fprev.render.page.markup import paragraphs, text
from fprev.render.page.script_data import outputs_data, tree_data
from fprev.render.picture.spec_scene import HALF_WIDTH, WHOLE_WIDTH, Room, spec_scene, spec_text
from fprev.render.report import unit_lines


@dataclass(frozen=True)
class Column:
    """A spec, or one side of a diff. The page opens on the class of ``spec.at``."""

    spec: Spec
    name: str = ""
    title: str = ""
    #: That class's text and picture, as HTML, in place of the usual ones.
    view: str | None = None
    #: Its tree opens where these terms meet, or at the ending.
    terms: tuple[int, ...] = ()
    at_ending: bool = False


def meeting_at(tree: Tree, node: int) -> tuple[int, ...]:
    """Two terms that meet in an addition, or the term itself."""
    return tuple(map(tree.first_leaf, tree.children(node)[:2] or [node]))


def class_view(spec: Spec, subtree: int | None = None, room: Room = WHOLE_WIDTH) -> str:
    scene = spec_scene(spec, subtree, room)
    (panel,) = scene.panels
    heading = "".join(f"<h3>{text(each)}</h3>" for each in panel.heading)
    classes = class_table(scene.class_map) if scene.class_map else ""
    return paragraphs([*scene.text, *unit_lines(spec)]) + heading + figure(panel) + classes


def explorer(columns: list[Column], most_pictures: int) -> str:
    """Pictures are slow to paint, so beside the class that it opens on, only a side's first few have one."""
    room = WHOLE_WIDTH if len(columns) == 1 else HALF_WIDTH
    sides, data = zip(*(_side(each, room, most_pictures) for each in columns), strict=True)
    script = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return (
        f'<div class="explorer"><script type="application/json">{script}</script>'
        f'<div class="sides">{"".join(sides)}</div></div>'
    )


def _side(column: Column, room: Room, most_pictures: int) -> tuple[str, dict[str, Any]]:
    spec, views, classes = column.spec, [], []
    shown = spec.outputs.class_at(*spec.domain.cell(spec.at))
    for number in range(len(spec.classes)):
        example = spec if number == shown else _example(spec, number)
        if example is None:
            view = paragraphs(["these outputs have no terms"])
        elif number == shown and column.view:
            view = column.view
        elif number == shown or number < most_pictures:
            view = class_view(example, room=room)
        else:
            advice = f"fprev show SPEC --at {','.join(map(str, example.at))} -o FILE.svg"
            view = paragraphs([*spec_text(example), f"this class has no picture here; `{advice}` draws it"])
        views.append(f'<div class="view"{"" if number == shown else " hidden"}>{view}</div>')
        classes.append(
            {
                "where": class_text(spec.domain, spec.outputs, number),
                "at": example.at if example and spec.domain.wired else None,
                "tree": example and tree_data(example),
            }
        )
    data = {
        "name": column.name,
        "shown": shown,
        "terms": column.terms,
        "atEnding": column.at_ending,
        "outputs": outputs_data(spec),
        "classes": classes,
    }
    title = f"<h3>{text(column.title)}</h3>" if column.title else ""
    return f'<div class="side">{title}{"".join(views)}</div>', data


def _example(spec: Spec, number: int) -> Spec | None:
    """At the class's fullest output, unless that has no terms."""
    domain, cell = spec.domain, fullest_cell(spec.domain, spec.outputs, number)
    if domain.wired and not len(domain.strands.present(cell[0])):
        return None
    return replace(spec, at=domain.output(*cell))
