"""The report that `fprev reveal` and `fprev show` print, as text and as JSON."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fprev.analysis.describe.arithmetic import describe_arithmetic, unsaid_kinds
from fprev.analysis.describe.coverage import describe_coverage
from fprev.analysis.describe.inner import describe_inner
from fprev.analysis.describe.known_units import matching_instructions
from fprev.analysis.describe.order import describe_order
from fprev.analysis.describe.phrases import counted
from fprev.analysis.describe.places import block_texts, class_text
from fprev.analysis.describe.wiring import describe_borders, describe_loops, describe_terms
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.reductions import Reduction
from fprev.model.spec.encoding import encode_domain, encode_evidence
from fprev.model.spec.spec import Spec, alone, fullest_cell
from fprev.model.summation.evidence import BY_RULE, Status
from fprev.model.summation.outputs import NO_CLASS
from fprev.model.summation.record import OutputClass
from fprev.render.outline import Notation, outline
from fprev.render.text import printable

if TYPE_CHECKING:
    from fprev.model.rules.rule import Rule

_MOST_CLASSES = 12  # so that a report fits a screen


def headline(spec: "Spec | Rule", shape: str = "") -> str:
    domain = spec.domain
    words = [spec.target, domain.dtype_text, shape or domain.shape_text]
    if isinstance(domain.op, Reduction):
        words.append(str(domain.op))
    if any(each != Layout() for each in domain.layouts):
        words.append(f"layout={','.join(map(str, domain.layouts))}")
    words += [f"{name}={str(value).lower()}" for name, value in domain.settings.items()]
    if origin := ", ".join(spec.environment[key] for key in ("library", "hardware") if key in spec.environment):
        words.append(f"({origin})")
    return printable("  ".join(words))


def verdict(spec: Spec) -> str:
    evidence = spec.evidence
    if evidence.method == BY_RULE:
        return f"{evidence.status} by its rule; this length may not have been checked  fingerprint {spec.fingerprint}"
    return (
        f"{evidence.status}  {sum(evidence.checks.values()):,} checks passed  {evidence.calls:,} calls  "
        f"{evidence.seconds:.2f} s  fingerprint {spec.fingerprint}"
    )


def example_of(spec: Spec, number: int) -> Spec | None:
    """Returns the spec at the fullest output of a class, unless that has no terms."""
    row, column = fullest_cell(spec.domain, spec.outputs, number)
    return replace(spec, at=spec.domain.output(row, column)) if len(spec.domain.wiring.present(row)) else None


def _typical(spec: Spec, number: int) -> tuple[Domain, OutputClass]:
    """Returns a class with only the terms that its fullest output has, and a domain that fits it."""
    example = example_of(spec, number)
    return alone(spec, spec.domain.cell(example.at)) if example else (spec.domain.plain, spec.classes[number])


def class_lines(spec: Spec, full: bool = False) -> list[str]:
    """Returns each class's outputs and order."""
    if spec.outputs.table.size == 1:
        outputs = math.prod(spec.domain.grid)
        return [f"all {outputs:,} outputs are computed alike"] if outputs > 1 else []
    lines = ["1 class of outputs:" if len(spec.classes) == 1 else f"{len(spec.classes)} classes of outputs:"]
    for number, each in enumerate(spec.classes if full else spec.classes[:_MOST_CLASSES]):
        twin = next(i for i, other in enumerate(spec.classes) if other.tree == each.tree)
        if twin == number:
            order = describe_order(_typical(spec, number)[1].tree, bool(spec.domain.bias))
        else:
            order = f"the order of class {twin + 1}, with other arithmetic"
        if spec.evidence.status is Status.PARTIAL and not (each.arithmetic or spec.formula):
            order += " (arithmetic unknown)"
        lines += [*_members(spec, number, f"{number + 1}.", full), f"     {order}"]
    if len(spec.classes) > _MOST_CLASSES and not full:
        lines.append("  ...")
    if spec.outputs.count(NO_CLASS):
        lines += _members(spec, NO_CLASS, "with no tree,", full)
    return lines


def _members(spec: Spec, number: int, lead: str, full: bool) -> list[str]:
    count = spec.outputs.count(number)
    head = f"  {lead} {counted(count, 'output')}:"
    if not full:
        return [f"{head} {class_text(spec.domain, spec.outputs, number)}"]
    blocks = list(block_texts(spec.domain, spec.outputs, number, most=count))
    return [f"{head} {blocks[0]}"] if len(blocks) == 1 else [head, *(f"       {each}" for each in blocks)]


def warning_lines(spec: Spec) -> list[str]:
    lines = [f"SIMULATED: {spec.environment['simulated']}"] if "simulated" in spec.environment else []
    if spec.evidence.status is Status.PARTIAL:
        lines += [f"PARTIAL: {spec.evidence.reason}", *(f"  {line}" for line in describe_coverage(spec))]
    return lines


def _wiring_lines(spec: Spec) -> list[str]:
    """Returns which terms the output ``at`` has."""
    cell = spec.domain.cell(spec.at)
    lines = describe_inner(spec.inner) if spec.inner else []
    lines += describe_terms(spec.domain, cell, "has a sum over" if spec.inner else "adds")
    lines += describe_borders(spec.domain, any(each.arithmetic for each in spec.classes))
    loops = describe_loops(spec.domain, cell, spec.tree)
    return [*lines, loops] if loops else lines


def unit_lines(spec: Spec) -> list[str]:
    if not (spec.arithmetic and spec.arithmetic.unit_step):
        return []
    hidden = ", ".join(name.replace("_", " ") for name in spec.evidence.not_observable)
    lines = [f"not observable with these dtypes: {hidden}"] if hidden else []
    names = [str(row) if row.confirmed else f"{row} (unconfirmed by hardware)" for row in matching_instructions(spec)]
    return [*lines, f"known units that match: {', '.join(names) or 'none'}"]


def _arithmetic_lines(spec: Spec, domain: Domain, shown: OutputClass) -> list[str]:
    if shown.arithmetic is None:
        return [] if spec.formula else [f"arithmetic unknown: {spec.evidence.reason}"]
    # The domain of a lone output has no maps, so the spec's own is asked.
    return describe_arithmetic(domain, shown.tree, shown.arithmetic, unsaid_kinds(spec.domain, spec.evidence.excepted))


def caption(spec: Spec) -> list[str]:
    """Returns what stands above the tree in a picture."""
    domain, shown = alone(spec, spec.domain.cell(spec.at))
    lines = [*warning_lines(spec), *_wiring_lines(spec), describe_order(shown.tree, bool(domain.bias))]
    lines += _arithmetic_lines(spec, domain, shown)
    return [*lines, "each term is one rank's element"] if spec.domain.form.across_ranks else lines


def _formula_report(spec: Spec, full: bool) -> str:
    from fprev.render.formula_report import formula_lines

    lines = [headline(spec), *warning_lines(spec), *formula_lines(spec, full), verdict(spec)]
    return "\n".join(map(printable, lines))


def report(spec: Spec, full: bool = False) -> str:
    if spec.formula:
        return _formula_report(spec, full)
    notation = Notation(spec)
    lines = [headline(spec), *warning_lines(spec), *class_lines(spec, full)]
    if spec.outputs.table.size > 1:
        lines.append(f"output {spec.at} is in class {spec.outputs.class_at(*spec.domain.cell(spec.at)) + 1}:")
    lines += [*_wiring_lines(spec), describe_order(notation.shown.tree, bool(spec.domain.bias))]
    lines += ["", *(f"  {line}" for line in outline(notation, full)), ""]
    lines += [*_arithmetic_lines(spec, notation.domain, notation.shown), *unit_lines(spec), verdict(spec)]
    return "\n".join(map(printable, lines))


def _class_json(spec: Spec, number: int) -> dict[str, Any]:
    domain, shown = _typical(spec, number)
    return {
        "outputs": spec.outputs.count(number),
        "where": class_text(spec.domain, spec.outputs, number),
        "order": describe_order(shown.tree, bool(domain.bias)),
        "arithmetic": shown.arithmetic and _arithmetic_lines(spec, domain, shown),
        "height": shown.tree.topology.height(),
        "widest_node": int(shown.tree.arities.max(initial=0)),
    }


def summary(spec: Spec) -> dict[str, Any]:
    """Returns what `--json` prints. Of a formula, the classes and the wiring are those of the sum inside, if any."""
    found = {
        "target": spec.target,
        "status": spec.evidence.status,
        "fingerprint": spec.fingerprint,
        "domain": encode_domain(spec.domain),
        "evidence": encode_evidence(spec.evidence),
        "environment": dict(spec.environment),
        "at": list(spec.at),
        "class_at": spec.outputs.class_at(*spec.domain.cell(spec.at)),
        "classes": [_class_json(spec, number) for number in range(len(spec.classes))],
        "covered_outputs": int(np.count_nonzero(spec.covered)),
        "wiring": _wiring_lines(spec) if spec.has_tree else [],
        "inner": spec.inner and {name: value for name, value in vars(spec.inner).items() if name != "samples"},
        "known_units": [str(row) for row in matching_instructions(spec)] if spec.has_tree else [],
    }
    if spec.formula:
        from fprev.render.formula_report import steps_json

        found["steps"] = steps_json(spec)
    return found
