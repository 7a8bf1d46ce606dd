"""The picture of a spec that has a formula: its steps, and beside them the tree of each sum."""

import textwrap
from collections.abc import Collection

from fprev.analysis.describe.steps import FormulaStep, distinct_sums, input_name, steps_of
from fprev.model.spec.spec import Spec, alone
from fprev.render.formula_report import RepeatedSteps, folded, formula_heading, step_lines
from fprev.render.picture.glyphs import Glyphs
from fprev.render.picture.scene import Glyph, Pane, Scene, Symbol
from fprev.render.picture.spec_scene import HALF_WIDTH, tree_glyph
from fprev.render.report import headline, warning_lines
from fprev.render.text import printable

# So that a picture fits a page.
_MOST_BOXES = 20
_MOST_TREES = 3
_WIDEST_LINE, _MOST_LINES = 40, 7


def formula_scene(spec: Spec) -> Scene:
    panes = [steps_pane(spec, [formula_heading(spec)])]
    sums = distinct_sums(spec)
    for step, own in sums[:_MOST_TREES]:
        glyphs = Glyphs(*alone(own, own.domain.cell(own.at)))
        which = f", for one of its {len(own.classes):,} classes of sums" if len(own.classes) > 1 else ""
        panes.append(
            Pane([f"step {step.number}: {step.node.label}{which}"], *tree_glyph(glyphs, HALF_WIDTH), glyphs.keys())
        )
    more = [f"{len(sums) - _MOST_TREES:,} more sums are drawn in an .html page"] if len(sums) > _MOST_TREES else []
    return Scene(headline(spec), warning_lines(spec) + more, panes)


def steps_pane(spec: Spec, heading: list[str], marked: Collection[int] = ()) -> Pane:
    """Draws each step above the first that reads it. Later ones name it. ``marked`` are places of values."""
    assert spec.formula
    steps = steps_of(spec.formula)
    names = {place: input_name(place) for place in range(len(spec.domain.operands))}
    names |= {step.place: f"step {step.number}" for step in steps}
    unread: dict[int, Glyph] = {}  # by the place of each value in it
    glyph = Glyph(Symbol.VALUE, [names[0]])
    for lines, members in _boxes(spec, steps):
        own = {step.place for step in members}
        inputs = []
        for place in dict.fromkeys(source for step in members for source in step.sources if source not in own):
            inputs.append(unread.get(place) or Glyph(Symbol.VALUE, [names[place]]))
            unread = {key: each for key, each in unread.items() if each is not inputs[-1]}
        glyph = Glyph(Symbol.STEP, _wrapped(lines), inputs, is_marked=not own.isdisjoint(marked))
        unread |= dict.fromkeys(own, glyph)
    return Pane(heading, glyph, False, [])


def _boxes(spec: Spec, steps: list[FormulaStep]) -> list[tuple[list[str], list[FormulaStep]]]:
    """Returns the text of each box, and the steps that it stands for."""
    boxes = [
        ([str(item)], [steps[number - 1] for number in item.steps])
        if isinstance(item, RepeatedSteps)
        else (step_lines(spec, item), [item])
        for item in folded(steps)
    ]
    if len(boxes) > _MOST_BOXES:
        hidden = [step for _, members in boxes[_MOST_BOXES - 2 : -1] for step in members]
        words = f"{hidden[0].number}-{hidden[-1].number}. `fprev show --full` prints these"
        boxes[_MOST_BOXES - 2 : -1] = [([words], hidden)]
    return boxes


def _wrapped(lines: list[str]) -> list[str]:
    wrapped = [part for line in lines for part in textwrap.wrap(printable(line), _WIDEST_LINE)]
    return wrapped if len(wrapped) <= _MOST_LINES else [*wrapped[: _MOST_LINES - 1], "..."]
