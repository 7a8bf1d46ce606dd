"""A picture within a page. Only its trees are images, so that its text wraps to any screen."""

import base64

from fprev.render.page.markup import text
from fprev.render.picture.painter import paint_sample, paint_tree
from fprev.render.picture.scene import ClassMap, Glyph, Panel, legend

_PIXELS_PER_POINT = 4 / 3
#: Painting is slow, and a survey's page has the same few samples hundreds of times.
_sample_sources: dict[str, str] = {}


def figure(panel: Panel) -> str:
    svg, width = paint_tree(panel)
    image = f'<img alt="The summation tree" width="{width * _PIXELS_PER_POINT:.0f}" src="{_source(svg)}">'
    keys = "".join(f"<li>{_sample(sample)}{text(words)}</li>" for sample, words in legend([panel]))
    return f'<div class="picture" tabindex="0">{image}</div><ul class="legend">{keys}</ul>'


def _sample(sample: Glyph) -> str:
    if (key := repr(sample)) not in _sample_sources:
        _sample_sources[key] = _source(paint_sample(sample))
    return f'<img alt="" src="{_sample_sources[key]}">'


def _source(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def class_table(classes: ClassMap) -> str:
    head = "".join(f'<th scope="col">{text(each)}</th>' for each in classes.columns)
    rows = [f"<tr><td></td>{head}</tr>"] if any(classes.columns) else []
    for name, numbers in zip(classes.rows, classes.classes, strict=True):
        cells = (f'<td class="drawn">{each}</td>' if each == classes.drawn else f"<td>{each}</td>" for each in numbers)
        rows.append(f'<tr><th scope="row">{text(name)}</th>{"".join(cells)}</tr>')
    return f'<p class="line">{text(classes.note)}</p><div class="map"><table>{"".join(rows)}</table></div>'
