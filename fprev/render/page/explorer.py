"""The middle of a page: for each side a picker of classes, with each class's picture, tree and outline."""

import base64
import json
from typing import Any, NamedTuple

import numpy as np

from fprev.analysis.describe.arithmetic import (
    NO_ENDING,
    ending_details,
    ending_words,
    leaf_words,
    node_words,
    step_details,
)
from fprev.analysis.describe.places import class_text
from fprev.analysis.describe.wiring import terms_vary
from fprev.model.numerics.formats import Ints
from fprev.model.problem.reductions import Op
from fprev.model.spec.encoding import encode_part
from fprev.model.spec.spec import Spec
from fprev.model.summation.folding import BIAS_STEP
from fprev.model.summation.outputs import OutputMap, as_ranges
from fprev.render.outline import Notation, outline
from fprev.render.page.markup import paragraphs, text
from fprev.render.page.wiring import wiring_data
from fprev.render.picture.painter import paint_sample, paint_tree
from fprev.render.picture.scene import ClassMap, Pane, legend
from fprev.render.picture.spec_scene import HALF_WIDTH, WHOLE_WIDTH, Room, spec_scene
from fprev.render.report import caption, example_of, unit_lines

_UNKNOWN = "arithmetic unknown"
_PIXELS_PER_POINT = 4 / 3
#: Painting is slow, and a survey's page has the same few samples hundreds of times.
_painted_samples: dict[str, str] = {}


class Column(NamedTuple):
    """A spec, or one side of a diff. The page opens on the class of ``spec.at``."""

    spec: Spec
    name: str = ""
    title: str = ""
    #: That class's text and picture, as HTML, in place of the usual ones.
    view: str = ""
    #: Its tree opens where these terms meet, or at the ending.
    terms: tuple[int, ...] = ()
    at_ending: bool = False


def explorer(columns: list[Column], most_pictures: int) -> str:
    """Returns the HTML of the sides, with the data from which the scripts make the rest."""
    room = WHOLE_WIDTH if len(columns) == 1 else HALF_WIDTH
    sides = "".join(_side(each, room, most_pictures) for each in columns)
    data = json.dumps(list(map(_side_data, columns)), separators=(",", ":")).replace("<", "\\u003c")
    script = f'<script type="application/json">{data}</script>'
    return f'<div class="explorer">{script}<div class="sides">{sides}</div></div>'


def _examples(spec: Spec) -> tuple[int, list[Spec | None]]:
    """Returns the class that the page opens on, and the spec at the output that stands for each class."""
    shown = spec.outputs.class_at(*spec.domain.cell(spec.at))
    return shown, [spec if number == shown else example_of(spec, number) for number in range(len(spec.classes))]


def _side(column: Column, room: Room, most_pictures: int) -> str:
    """Returns a view of each class. Pictures are slow to paint, so only the first few and the open one have one."""
    shown, examples = _examples(column.spec)
    html = f"<h3>{text(column.title)}</h3>" if column.title else ""
    for number, example in enumerate(examples):
        if example is None:
            view = paragraphs(["these outputs have no terms"])
        elif number == shown and column.view:
            view = column.view
        elif number == shown or number < most_pictures:
            view = class_view(example, room=room)
        else:
            view = paragraphs([*caption(example), "this class has no picture here, but its tree is below"])
        html += f'<div class="view"{"" if number == shown else " hidden"}>{view}</div>'
    return f'<div class="side">{html}</div>'


def class_view(spec: Spec, subtree: int | None = None, room: Room = WHOLE_WIDTH) -> str:
    """Returns a spec's picture as HTML. Only the tree is an image, so that the text wraps to any screen."""
    scene = spec_scene(spec, subtree, room)
    (pane,) = scene.panels
    heading = "".join(f"<h3>{text(each)}</h3>" for each in pane.heading)
    classes = _class_table(scene.class_map) if scene.class_map else ""
    return paragraphs([*scene.text, *unit_lines(spec)]) + heading + figure(pane) + classes


def figure(pane: Pane, description: str = "The summation tree") -> str:
    """Returns the image of a tree, and its legend."""
    svg, width = paint_tree(pane)
    image = f'<img alt="{description}" width="{width * _PIXELS_PER_POINT:.0f}" src="{_data_url(svg)}">'
    keys = ""
    for sample, words in legend([pane]):
        if repr(sample) not in _painted_samples:
            _painted_samples[repr(sample)] = _data_url(paint_sample(sample))
        keys += f'<li><img alt="" src="{_painted_samples[repr(sample)]}">{text(words)}</li>'
    return f'<div class="picture" tabindex="0">{image}</div><ul class="legend">{keys}</ul>'


def _data_url(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def _class_table(classes: ClassMap) -> str:
    head = "".join(f'<th scope="col">{text(each)}</th>' for each in classes.columns)
    rows = f"<tr><td></td>{head}</tr>" if any(classes.columns) else ""
    for name, numbers in zip(classes.rows, classes.classes, strict=True):
        cells = (f'<td class="drawn">{each}</td>' if each == classes.drawn else f"<td>{each}</td>" for each in numbers)
        rows += f'<tr><th scope="row">{text(name)}</th>{"".join(cells)}</tr>'
    return f'<p class="line">{text(classes.note)}</p><div class="map"><table>{rows}</table></div>'


def _side_data(column: Column) -> dict[str, Any]:
    """Returns what `Side` in explorer.js reads."""
    spec = column.spec
    shown, examples = _examples(spec)
    wiring = wiring_data(spec)
    classes = [
        {
            "where": class_text(spec.domain, spec.outputs, number),
            "at": example.at if example and (wiring or terms_vary(spec.domain)) else None,
            "tree": example and _tree_data(Notation(example, for_its_class=bool(wiring))),
        }
        for number, example in enumerate(examples)
    ]
    terms = column.terms
    if wiring:  # its trees have all the leaves, where the text counts only those of this output
        leaves = [*spec.domain.wiring.present(spec.domain.cell(spec.at)[0]).tolist(), spec.domain.length]
        terms = tuple(leaves[each] for each in terms)
    opening = {"shown": shown, "terms": terms, "atEnding": column.at_ending}
    return {"name": column.name, **opening, "wiring": wiring, "outputs": _outputs_data(spec), "classes": classes}


def _tree_data(notation: Notation) -> dict[str, Any]:
    """Returns what tree.js reads. Its parts unfold on demand, so a million terms take no more room than their spec."""
    ending = ", then ".join(ending_words(notation.domain, notation.shown)) or NO_ENDING
    details = ending_details(notation.domain, notation.shown)
    return {
        "parts": list(map(encode_part, notation.parts)),
        "terms": {part.step: _term_data(notation, part.step) for part in notation.parts if not part.items},
        "additions": {label: _addition_data(notation, label) for label in set(notation.labels)},
        "ending": notation.shown.arithmetic and {"words": ending, "details": details},
        "bias": notation.domain.length if notation.domain.bias else None,
        "outline": outline(notation),
    }


def _term_data(notation: Notation, label: int) -> dict[str, Any]:
    name = notation.leaf(label, "#")  # the script puts the index there
    if not (step := notation.step(label)):
        return {"name": name, "words": _UNKNOWN, "fused": False}
    is_fused = notation.domain.has_products and label != BIAS_STEP and not step.roundings
    words = leaf_words(step, notation.domain, is_bias=label == BIAS_STEP)
    return {"name": name, "words": words or "as given", "fused": is_fused}


def _addition_data(notation: Notation, label: int) -> dict[str, Any]:
    if not (step := notation.step(label)):
        return {"words": _UNKNOWN, "details": [], "unit": False}
    return {"words": node_words(step), "details": step_details(step), "unit": step.unit is not None}


def _outputs_data(spec: Spec) -> dict[str, Any]:
    """Returns the map of classes that queries.js reads. Its rows, one after another, are the result in C order."""
    shape = spec.domain.result_shape
    outputs = spec.outputs
    if not isinstance(spec.domain.op, Op):  # the grid of a named op is its result already, and may be huge
        classes = spec.domain.wiring.result.array(outputs.grid())
        outputs = OutputMap.from_grid(classes.reshape(-1, shape[-1] if shape else 1))
    kinds = [_ranges_of_each(outputs.row_kinds), _ranges_of_each(outputs.column_kinds)]
    return {"shape": shape, "columns": len(outputs.column_kinds), "kinds": kinds, "table": outputs.table.tolist()}


def _ranges_of_each(kinds: Ints) -> list[list[tuple[int, int, int]]]:
    members = np.split(np.argsort(kinds, kind="stable"), np.cumsum(np.bincount(kinds))[:-1])
    return [[(span.start, span.stop, span.step) for span in as_ranges(each)] for each in members]
