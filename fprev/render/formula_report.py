"""The steps of a spec's formula, as text and as JSON.

1. each row's maximum: the maximum of x over axis 1
2. the exponentials, from x and step 1:
     vector body, [:, 0-991]: SLEEF's exp
     scalar tail, [:, 992-999]: the nearest exp
3. their sum, over 1,000 terms of step 2:
     16 lanes, combined pairwise
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fprev.analysis.describe.arithmetic import describe_arithmetic
from fprev.analysis.describe.order import describe_order
from fprev.analysis.describe.phrases import at_most, counted, listed, plural
from fprev.analysis.describe.places import marks_text
from fprev.analysis.describe.steps import (
    FormulaStep,
    Share,
    distinct_sums,
    fold_words,
    method_of,
    shares_of,
    steps_of,
    sum_spec,
    updates_of,
)
from fprev.model.causes import EXCEPTABLE
from fprev.model.functions.nodes import Applied, Folded, Greatest, OrderedSum
from fprev.model.spec.spec import Spec, alone, fullest_cell
from fprev.render.outline import Notation, outline

# So that a report fits a screen.
_MOST_LINES = 50
_MOST_WAYS = 3  # routines of one step, or classes of one sum
_LONGEST_PERIOD = 64  # steps, in the search for those that repeat


class RepeatedSteps(NamedTuple):
    """Steps that do just what some earlier ones do, to other values. Both are ranges of steps' numbers."""

    steps: range
    model: range

    def __str__(self) -> str:
        times = len(self.steps) // len(self.model)
        again = "once more" if times == 1 else f"{times:,} more times"
        return f"{_span(self.steps)}. as {plural('step', len(self.model))} {_span(self.model)}, {again}"


def _span(numbers: range) -> str:
    return f"{numbers[0]}-{numbers[-1]}" if len(numbers) > 1 else str(numbers[0])


def _share_line(share: Share) -> str:
    return f"{share.part or counted(share.elements, 'element')}, {share.where}: {share.routine.name}"


def _class_json(own: Spec, number: int, shape: tuple[int, ...]) -> dict[str, Any]:
    cell = fullest_cell(own.domain, own.outputs, number)
    has_terms = len(own.domain.wiring.present(cell[0])) > 0
    domain, shown = alone(own, cell) if has_terms else (own.domain.plain, own.classes[number])
    assert shown.arithmetic
    return {
        "outputs": own.outputs.count(number),
        "where": marks_text(own.domain.wiring.result.array(own.outputs.among([number])).reshape(shape)),
        "order": describe_order(shown.tree, bool(domain.bias)),
        # What one sum makes of special values need not be what the whole call does.
        "arithmetic": describe_arithmetic(domain, shown.tree, shown.arithmetic, EXCEPTABLE),
    }


def _class_numbers(node: OrderedSum) -> list[int]:
    return [int(each) for each in np.unique(node.claim.outputs.table)]


def _sum_lines(spec: Spec, node: OrderedSum, full: bool) -> list[str]:
    own = sum_spec(spec, node)
    numbers = _class_numbers(node)
    classes = [_class_json(own, number, node.shape) for number in (numbers if full else numbers[:_MOST_WAYS])]
    if len(numbers) == 1:
        return [classes[0]["order"], *filter(None, ["; ".join(classes[0]["arithmetic"])])]
    lines = []
    for each in classes:
        how = "; ".join([each["order"], *each["arithmetic"]])
        lines.append(f"{counted(each['outputs'], 'sum')}, {each['where']}: {how}")
    return lines if len(classes) == len(numbers) else [*lines, f"... ({len(numbers):,} classes in all)"]


def step_lines(spec: Spec, step: FormulaStep, full: bool = False) -> list[str]:
    """Returns what a step computes and from what, and then how."""
    node = step.node
    head = f"{step.number}. {node.label}"
    reads = listed(list(dict.fromkeys(step.reads)))
    if isinstance(node, Greatest):
        axes = f"{'axis' if len(node.axes) == 1 else 'axes'} {listed(list(map(str, node.axes)))}"
        return [f"{head}: the greatest of {reads} along {axes}" if node.axes else f"{head}: {reads}"]
    if isinstance(node, OrderedSum):
        domain = node.claim.domain
        terms = counted(domain.length, "product" if domain.has_products else "term")
        most = "up to " if domain.wiring.has_gaps else ""
        if (bias := domain.wiring.roles.bias) is not None:
            factors = dict.fromkeys(each for number, each in enumerate(step.reads) if number != bias)
            reads = f"{listed(list(factors))}, with {step.reads[bias]} as the bias"
        return [f"{head}, over {most}{terms} of {reads}:", *_sum_lines(spec, node, full)]
    if isinstance(node, Folded):
        names = dict.fromkeys(each.name for each in node.routines)
        return [
            f"{head}, over {counted(int(updates_of(node).sum()), 'element')} of {reads}:",
            fold_words(node),
            "; ".join(names),
        ]
    if not node.places:
        return [f"{head}, from {reads}: {node.routines[0].name}"]
    lines = list(map(_share_line, shares_of(node, step.shape)))
    if len(lines) > _MOST_WAYS and not full:
        lines[_MOST_WAYS:] = [f"... ({len(lines):,} routines in all)"]
    return [f"{head}, from {reads}:", *lines]


def folded(steps: Sequence[FormulaStep]) -> list[FormulaStep | RepeatedSteps]:
    """Returns the steps with the later rounds of a loop left out, such as attention's over its blocks of keys."""
    numbers: dict[Hashable, int] = {}
    methods = [numbers.setdefault(method_of(step.node), len(numbers)) for step in steps]

    def repeated(start: int, period: int) -> int:
        """Returns the number of steps from this one that are whole copies of the ``period`` steps before it."""
        end = start
        while methods[end : end + period] == methods[start - period : start]:
            end += period
        return end - start

    items: list[FormulaStep | RepeatedSteps] = []
    start = 0
    while start < len(steps):
        periods = range(1, min(start, _LONGEST_PERIOD) + 1)
        period = max(periods, key=lambda each: repeated(start, each), default=0)
        length = repeated(start, period) if period else 0
        if length > 2:  # fewer are as short in full
            items.append(RepeatedSteps(range(start + 1, start + length + 1), range(start - period + 1, start + 1)))
            start += length
        else:
            items.append(steps[start])
            start += 1
    return items


def formula_heading(spec: Spec) -> str:
    assert spec.formula
    steps = steps_of(spec.formula)
    is_elementwise = all(isinstance(step.node, Applied) for step in steps)
    function = spec.inner.function if spec.inner else "an elementwise function" if is_elementwise else "a function"
    return f"{function}, in {counted(len(steps), 'step')}:"


def formula_gist(spec: Spec) -> str:
    """Returns one line: how its sums and folds go, or else which routines it has."""
    assert spec.formula
    nodes = spec.formula.nodes
    orders = [describe_order(own.tree, bool(own.domain.bias)) for _, own in distinct_sums(spec)]
    orders += [fold_words(node) for node in nodes if isinstance(node, Folded)]
    names = [each.name for node in nodes if isinstance(node, Applied) for each in node.routines]
    return " | ".join(at_most(list(dict.fromkeys(orders or names)), _MOST_WAYS))


def formula_lines(spec: Spec, full: bool = False) -> list[str]:
    """Returns the steps in order. In ``full``, none is left out, and each sum has its listing."""
    assert spec.formula
    steps = steps_of(spec.formula)
    paragraphs = []
    for item in steps if full else folded(steps):
        head, *details = [str(item)] if isinstance(item, RepeatedSteps) else step_lines(spec, item, full)
        if full and isinstance(item, FormulaStep) and isinstance(item.node, OrderedSum):
            details += [f"  {line}" for line in outline(Notation(sum_spec(spec, item.node)), full)]
        paragraphs.append([f"  {head}", *(f"       {line}" for line in details)])
    lines = [line for paragraph in paragraphs for line in paragraph]
    if len(lines) > _MOST_LINES and not full:
        ends = np.cumsum([len(each) for each in paragraphs])
        kept = int(ends[ends <= _MOST_LINES - len(paragraphs[-1]) - 1].max())
        lines = [*lines[:kept], "  ... (`fprev show --full` prints every step)", *paragraphs[-1]]
    return [formula_heading(spec), *lines]


def _step_json(spec: Spec, step: FormulaStep) -> dict[str, Any]:
    node = step.node
    common = {"step": step.number, "label": node.label, "reads": list(step.reads), "shape": list(step.shape)}
    if isinstance(node, Greatest):
        return common | {"kind": "maximum", "axes": list(node.axes)}
    if isinstance(node, OrderedSum):
        own = sum_spec(spec, node)
        classes = [_class_json(own, number, node.shape) for number in _class_numbers(node)]
        return common | {"kind": "sum", "terms": own.domain.length, "classes": classes}
    if isinstance(node, Folded):
        names = [{"name": each.name} for each in node.routines]
        return common | {
            "kind": "fold",
            "terms": int(updates_of(node).sum()),
            "order": fold_words(node),
            "routines": names,
        }
    routines = [
        {"name": each.routine.name, "part": each.part, "elements": each.elements, "where": each.where}
        for each in shares_of(node, step.shape)
    ]
    return common | {"kind": "elementwise", "routines": routines}


def steps_json(spec: Spec) -> list[dict[str, Any]]:
    assert spec.formula
    return [_step_json(spec, step) for step in steps_of(spec.formula)]
