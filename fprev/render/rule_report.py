"""A rule, and the diff of two, as text and as JSON."""

from typing import Any

from fprev.analysis.compare.rules import RuleDiff, Stretch
from fprev.analysis.describe.coverage import describe_alignment
from fprev.analysis.describe.order import contrast, order_of
from fprev.analysis.describe.phrases import at_most, counted
from fprev.model.rules.rule import Rule, spec_by, spec_of_formula
from fprev.render.diff_report import VERDICTS, diff_json, diff_text
from fprev.render.pseudocode import pseudocode
from fprev.render.report import headline
from fprev.render.text import printable

_MOST_LISTED = 6  # lengths, which then fit on the line


def _span(first: int, last: int) -> str:
    return f"n = {first:,} to {last:,}" if last > first else f"n = {first:,}"


def _headline(rule: Rule) -> str:
    return headline(rule, _span(rule.lengths[0], rule.lengths[-1]))


def rule_text(rule: Rule, full: bool = False) -> str:
    evidence = rule.evidence
    lines = [_headline(rule), *describe_alignment(rule)]
    if evidence.reason:
        lines.append(f"PARTIAL: it does not hold for all of {_span(1, evidence.up_to)}: {evidence.reason}")
    if rule.function:
        from fprev.render.formula_report import formula_lines  # which a plain sum need not wait for

        example = spec_of_formula(rule.function.example, rule.function.inner)
        lines += ["", f"at n = {rule.function.length:,}, for example:", *formula_lines(example, full)]
        lines += ["", "at any length, each of its sums adds as this one does:"]
    for first, last, program in rule.regimes:
        lines += ["", f"for {_span(first, last)}:"] if len(rule.regimes) > 1 else [""]
        lines += (f"  {line}" for line in pseudocode(program, rule.sum_domain))
    found = f"found from {counted(len(evidence.revealed), 'length')}, and checked at {len(evidence.checked):,} more"
    lines += ["", f"{found}  {evidence.calls:,} calls  {evidence.seconds:.1f} s  fingerprint {rule.fingerprint}"]
    if evidence.alignment is None:
        lines.append("no other alignment of the operands was tried")
    if full:
        lines += (f"{name}: {', '.join(map(str, getattr(evidence, name)))}" for name in ("revealed", "checked"))
    return "\n".join(map(printable, lines))


def rule_json(rule: Rule) -> dict[str, Any]:
    stored = rule.to_json()
    return {
        "status": "partial" if rule.evidence.reason else "holds",
        "lengths": [rule.lengths[0], rule.lengths[-1]],
        "regimes": [
            {"lengths": [each.first, each.last], "pseudocode": pseudocode(each.program, rule.sum_domain)}
            for each in rule.regimes
        ],
        **{name: stored[name] for name in ("target", "fingerprint", "domain", "evidence", "environment")},
    }


def _stretch_verdict(stretch: Stretch) -> str:
    compared = counted(stretch.compared, "length")
    if stretch.same is False:
        which = ", ".join(at_most([f"{each:,}" for each in stretch.differing], _MOST_LISTED))
        return f"they differ at {len(stretch.differing):,} of the {compared} compared ({which})"
    return "same" if stretch.same else f"unknown: their plans differ, but at none of the {compared} compared"


def rule_diff_text(found: RuleDiff) -> str:
    verdict = VERDICTS[found.same]
    if found.least:
        verdict += f": {'first at' if found.is_surely_least else 'the least length found is'} n = {found.least:,}"
    elif found.a.lengths != found.b.lengths:
        verdict += ", at the lengths that both have"
    lines = [verdict]
    for side, rule in (("A", found.a), ("B", found.b)):
        lines.append(f"{side}  {_headline(rule)}")
        lines += (f"   {line}" for line in describe_alignment(rule))
    lines += (f"  {_span(each.first, each.last)}: {_stretch_verdict(each)}" for each in found.stretches)
    if found.at_least:
        # The least difference may be a slight one, such as the sign of a zero.
        most = max(n for each in found.stretches for n in each.differing)
        a, b = (spec_by(each.program(most), each.domain, most).tree for each in (found.a, found.b))
        if a != b and most != found.least:
            lines.append(f"at n = {most:,}: {contrast(order_of(a), order_of(b))}")
        lines += ["", f"at n = {found.least:,}:", diff_text(found.at_least).replace(" (--witness saves them)", "")]
    return "\n".join(lines)


def rule_diff_json(found: RuleDiff) -> dict[str, Any]:
    return {
        "verdict": VERDICTS[found.same],
        "same": found.same,
        "least": found.least,
        "is_surely_least": found.is_surely_least,
        "stretches": [each._asdict() for each in found.stretches],
        "at_least": found.at_least and diff_json(found.at_least),
    }
