"""The comment at the top of a program. Text from a file goes in as quoted ASCII, which cannot end a comment."""

import json
import textwrap

from fprev.analysis.describe.arithmetic import describe_arithmetic
from fprev.analysis.describe.coverage import describe_alignment, describe_coverage
from fprev.analysis.describe.order import describe_order
from fprev.analysis.describe.wiring import describe_borders, describe_terms
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec, claim_of
from fprev.model.summation.evidence import BY_RULE

RUN_IT = "Run it to test it against results recorded from the target."


def header_of(source: Spec | Rule) -> list[str]:
    """The lines that say what a program reproduces, and where that came from."""
    if isinstance(source, Rule):
        return _rule_header(source)
    return _formula_header(source) if source.formula else _spec_header(source)


def _opening(source: Spec | Rule, what: str, shape: str) -> list[str]:
    domain = source.domain
    settings = {f"setting {name}": value for name, value in domain.settings.items()}
    origin = {"target": source.target, **source.environment, **settings}
    return [
        f"A bit-for-bit reproduction of {what}, written by fprev.",
        *(describe_alignment(source) if isinstance(source, Rule) else []),
        "",
        f"Domain: {shape}; operands {', '.join(map(str, domain.dtypes))}; result {domain.result}.",
        f"Fingerprint: {source.fingerprint}",
        "Origin:",
        *(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in origin.items()),
    ]


def _spec_header(spec: Spec) -> list[str]:
    claim = claim_of(spec, "export")
    domain = spec.domain
    lines = _opening(spec, f"one {domain.op}", domain.shape_text)
    for sentence in describe_terms(domain, domain.cell(spec.at)) + describe_borders(domain, has_replay=True):
        lines += textwrap.wrap(sentence, 100, initial_indent="Terms: ", subsequent_indent="  ")
    for number, each in claim.programs.items():
        lines.append(f"Outputs of class {number}:" if spec.outputs.table.size > 1 else "Method:")
        arithmetic = describe_arithmetic(domain, each.tree, each.arithmetic, claim.excepted)
        for sentence in (describe_order(each.tree, bool(domain.bias)), *arithmetic):
            lines += textwrap.wrap(sentence, 100, initial_indent="  ", subsequent_indent="    ")
    if not spec.exact:
        lines += ["", "PARTIAL: it holds only where the spec does.", f"  Why: {json.dumps(spec.evidence.reason)}"]
        lines += [f"  {line}" for line in describe_coverage(spec)]
    if spec.evidence.method == BY_RULE:
        lines += ["", "This spec comes from a rule, and so do the results in its self-test."]
    return lines


def _formula_header(spec: Spec) -> list[str]:
    what = f"one {spec.inner.function}" if spec.inner else "one elementwise function"
    lines = _opening(spec, what, spec.domain.shape_text)
    if not spec.exact:
        lines += ["", f"PARTIAL: it does not hold for inputs that meet: {', '.join(spec.evidence.excepted)}."]
    return lines


def _rule_header(rule: Rule) -> list[str]:
    lengths = rule.lengths
    evidence = rule.evidence
    shape = f"n from {lengths[0]:,} to {lengths[-1]:,}"
    what = rule.function.inner.function if rule.function else rule.domain.op
    lines = _opening(rule, f"a {what} of any length in a range", shape)
    return [*lines, f"It was found from {len(evidence.revealed)} lengths, and checked at {len(evidence.checked)} more."]
