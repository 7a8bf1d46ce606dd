"""Diffs of specs and of surveys as text and as JSON."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from fprev.analysis.compare.diff import Diff
from fprev.analysis.compare.differences import Difference
from fprev.analysis.compare.output_sums import OutputSum
from fprev.analysis.compare.parting import Site
from fprev.analysis.compare.sides import Side
from fprev.analysis.compare.size import Size
from fprev.analysis.compare.witness import Counterexample
from fprev.analysis.describe.arithmetic import NO_ENDING, ending_words, leaf_words, node_words, unit_words
from fprev.analysis.describe.order import describe_order
from fprev.analysis.describe.phrases import counted
from fprev.analysis.describe.places import class_text
from fprev.analysis.describe.wiring import describe_loops
from fprev.model.numerics.formats import Array, widen
from fprev.model.problem.reductions import Op
from fprev.model.problem.strands import INPUT_LETTERS
from fprev.model.summation.outputs import OutputMap
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree
from fprev.render.cause_sentences import cause_clauses
from fprev.render.report import headline
from fprev.render.text import printable

VERDICTS = {True: "same", False: "different", None: "unknown"}
#: Of a witness that is listed, so that it fits on a line or two.
_MOST_TERMS = 8
_SOURCES = {"target": "from the target", "replay": "by replay", "tree": "as its tree predicts"}
#: Beside these, any order or arithmetic matters little.
_GRAVEST = (Difference.NONDETERMINISTIC, Difference.WIRING)
#: These say least about why two values differ.
_SLIGHTEST = (Difference.UNKNOWN, Difference.DTYPE, Difference.SHAPE)


def side_title(side: Side) -> str:
    return headline(side.spec) if side.spec else f"{side.label}  {side.domain.dtypes[0]}  {side.domain.shape_text}"


def _first_meeting(tree: Tree, leaves: tuple[int, ...], bias: int | None) -> str:
    names = {leaf: "the bias c" if leaf == bias else str(leaf) for leaf in sorted(leaves)}
    joins = {(i, j): tree.lca(i, j) for i in leaves for j in leaves if i < j}
    i, j = min(joins, key=joins.__getitem__)
    if len(set(joins.values())) == 1:
        return f"adds terms {', '.join(names.values())} in one step"
    pair = f"term {i} and the bias c" if j == bias else f"terms {i} and {j}"
    return f"adds {pair} before {names[sum(leaves) - i - j]} joins them"


def place(found: Diff) -> list[str]:
    """Returns for each side what it does at the smallest place where they part."""
    if not (site := found.site):
        return []
    lines = [_at_the_site(output, site, node) for output, node in zip(found.shown, site.nodes, strict=True)]
    return lines if lines[0] != lines[1] else []


def _at_the_site(output: OutputSum, site: Site, node: int) -> str:
    shown, domain = output.output_class, output.domain
    assert shown
    if site.is_ending:
        return f"after the last addition, {', then '.join(ending_words(domain, shown)) or NO_ENDING}"
    if site.cause is Difference.ORDER:
        return _first_meeting(shown.tree, site.leaves, domain.length if domain.bias else None)
    assert shown.arithmetic
    step = shown.arithmetic.step(node)
    if node < shown.tree.n:
        is_bias = node == domain.length
        return f"{'the bias c' if is_bias else f'term {node}'}: {leaf_words(step, domain, is_bias) or 'as given'}"
    return f"the sum of {shown.tree.sizes[node]:,} terms from {shown.tree.first_leaf(node)}: {node_words(step)}"


def _terms(found: Diff) -> list[tuple[int, dict[str, float]]]:
    """Returns each term of the witness that is not zero: its leaf, and its factors by name."""
    if not (found.example and found.example.dot):
        return []
    x, y = found.example.dot
    factors = {"x": x, "y": y} if found.shown[0].input_domain.has_products else {"x": x}
    return [(leaf, {name: float(it[leaf]) for name, it in factors.items()}) for leaf in np.flatnonzero(x).tolist()]


def _number(value: float) -> str:
    significand, exponent = math.frexp(value)
    if abs(significand) != 0.5 or abs(exponent) <= 10:
        return repr(value)
    return f"{'-' if value < 0 else ''}2^{exponent - 1}"


def _witness_text(found: Diff, example: Counterexample) -> str:
    """Names terms by their leaves where an op has a name, and otherwise the elements of the inputs."""
    domain = found.a.domain
    if example.scales:
        return "terms with scales other than 1 (--witness saves them)"
    if not (example.dot and isinstance(domain.op, Op) and found.shown[0].is_whole):
        return _inputs_text(found.witness or (), example.dot is not None)
    terms = _terms(found)
    if not terms:
        return "zeros with signs (--witness saves them)"
    if len(terms) > _MOST_TERMS:
        return f"{len(terms):,} non-zero terms (--witness saves them)"
    shown = []
    for leaf, factors in terms:
        name = "c" if leaf == domain.length else f"x[{leaf}]"
        shown.append(f"{name} = {_number(factors['x'])}")
        if leaf < domain.length and factors.get("y", 1) != 1:
            shown.append(f"y[{leaf}] = {factors['y']!r}")
    return f"{', '.join(shown)}; other terms are 0{', and y is otherwise 1' if domain.has_products else ''}"


def _inputs_text(inputs: Sequence[Array], is_one_output: bool) -> str:
    """Lists a few elements. Of one output's witness, the second factor is worth listing only where it is not 1."""
    shown: list[str] = []
    for letter, array in zip(INPUT_LETTERS, inputs, strict=False):
        is_listed = array != 0
        if is_one_output and letter != "x":
            is_listed &= array != 1
        for index in np.argwhere(is_listed)[: _MOST_TERMS + 1].tolist():
            shown.append(f"{letter}{index or ''} = {_number(float(widen(array[tuple(index)])))}")
    if not 0 < len(shown) <= _MOST_TERMS:
        return "whole inputs (--witness saves them)"
    ones = ", or 1 in a second factor" if is_one_output and len(inputs) > 1 else ""
    return f"{', '.join(shown)}; other elements are 0{ones}"


def shown_classes(found: Diff) -> list[OutputClass | None]:
    return [each.output_class for each in found.shown]


def details(found: Diff) -> dict[Difference, list[str]]:
    """Returns for each cause the clauses that say what the sides do. The cause that says most is first."""

    def rank(cause: Difference) -> int:
        if cause in _GRAVEST or (cause is Difference.SHAPE and found.reasons(cause)):  # they add other terms
            return -1
        return 1 + _SLIGHTEST.index(cause) if cause in _SLIGHTEST else 0

    return {cause: cause_clauses(found, cause) for cause in sorted(found.causes, key=rank)}


def _only_shapes_sentence(found: Diff) -> str:
    ours, theirs = found.a.domain.result_shape, found.b.domain.result_shape
    what = "the batch differs" if ours != theirs and ours[1:] == theirs[1:] else "the shapes differ"
    if not found.shared_agree:
        return f"{what}, and it is not known whether the outputs that both have agree"
    shared = len(found.pairing)
    which = "the one output that both have" if shared == 1 else f"the {shared:,} outputs that both have"
    return f"only {what}: they give the same bits in {which}"


def _lead(found: Diff, detailed: dict[Difference, list[str]]) -> str | None:
    """Returns the difference in one sentence."""
    if not detailed:
        return None
    words = _only_shapes_sentence(found) if found.only_shapes_differ else next(iter(detailed.values()))[0]
    ours, theirs = (each.domain.dtype_text for each in (found.a, found.b))
    if ours != theirs and next(iter(detailed)) in (Difference.ORDER, Difference.PRECISION, Difference.FMA):
        words = f"A is {ours}, and B is {theirs}; {words}"
    return f"{words[0].upper()}{words[1:]}."


def _percent(share: float) -> str:
    """Returns a percentage that is never 0% or 100%, unless the share is."""
    if share < 0.095:
        return f"{np.format_float_positional(100 * share, 2, fractional=False, trim='-')}%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def _ulps(ulps: float) -> str:
    if ulps >= 1e6:
        return f"{ulps:.2g}"
    return f"{ulps:,.0f}" if ulps >= 10 else np.format_float_positional(ulps, 2, fractional=False, trim="-")


def size_text(size: Size) -> str:
    if not size.changed:
        return f"none of {counted(size.compared, 'result')} changed"
    text = f"{_percent(size.share)} of outputs change"
    if size.median_ulps is not None and size.most_ulps is not None:
        median, most = _ulps(size.median_ulps), _ulps(size.most_ulps)
        text += f", typically by {median} {size.format} {'ulp' if median == '1' else 'ulps'} and by up to {most}"
    if size.not_finite:
        text += f", {'all' if size.not_finite == size.changed else 'some'} with an infinity or NaN on one side"
    return f"{text} ({counted(size.compared, 'result')} compared)"


def _size_lines(found: Diff) -> list[str]:
    if not found.values_differ:
        return []
    if not (size := found.size):
        silent = [name for name, side in zip("AB", (found.a, found.b), strict=True) if not side.can_run]
        return [f"size: not measured, since {silent[0]}'s spec does not replay" if silent else "size: not measured"]
    return [f"size: on normal random values, {size_text(size)}"]


def verdict_line(found: Diff) -> str:
    if found.shared_agree:
        return "same in the shared outputs"
    return f"{VERDICTS[found.same]}: {', '.join(found.causes)}" if found.causes else VERDICTS[found.same]


def _scope_lines(found: Diff, explained: Sequence[Difference] = ()) -> list[str]:
    """Returns the note, apart from causes already ``explained``; the outputs that differ; and any fused units."""
    remarks = [each.text for each in found.notes if each.explains not in explained]
    lines = ["; ".join(remarks)] if remarks else []
    if found.differing is not None and len(found.pairing) > 1:
        where = class_text(found.a.domain, OutputMap.from_grid(found.differing.astype(np.int32)), 1)
        lines.append(f"affects {np.count_nonzero(found.differing):,} of {len(found.pairing):,} outputs: {where}")
    for name, shown in zip("AB", shown_classes(found), strict=True):
        if Difference.FUSED_UNIT in found.causes and shown and shown.arithmetic:
            units = (unit_words(step.unit, step.roundings[0]) for step in shown.arithmetic.steps if step.unit)
            lines += [f"{name}'s unit: {words}" for words in dict.fromkeys(units)]
    return lines


def _witness_lines(found: Diff) -> list[str]:
    if not (example := found.example):
        return []
    sides = zip("AB", example.results, example.sources, strict=True)
    return [
        f"witness{f' for output {found.output}' if found.output else ''}: {_witness_text(found, example)}",
        *(f"  {name} gives {value!r} ({_SOURCES[source]})" for name, value, source in sides),
    ]


def outcome_lines(found: Diff) -> list[str]:
    return _scope_lines(found) + _witness_lines(found)


def _opening_lines(found: Diff) -> list[str]:
    detailed = details(found)
    if not (lead := _lead(found, detailed)):
        return [verdict_line(found)]
    lines = [lead, verdict_line(found)]
    for number, (cause, clauses) in enumerate(detailed.items()):
        if number or len(clauses) > 1:  # or the lead has said it all
            lines.append(f"  {cause}: {'; '.join(clauses)}")
    return lines + _size_lines(found)


def diff_text(found: Diff) -> str:
    lines = _opening_lines(found)
    for name, side, shown in zip("AB", (found.a, found.b), shown_classes(found), strict=True):
        lines.append(f"{name}  {side_title(side)}")
        if shown and (found.site or not (found.a.formula and found.b.formula)):
            lines.append(f"   {describe_order(shown.tree, bool(side.domain.bias))}")
        spec = side.spec
        if (
            spec
            and len(spec.classes) == 1
            and not spec.formula
            and (loops := describe_loops(spec.domain, spec.domain.cell(spec.at), spec.tree))
        ):
            lines.append(f"   {loops}")
        if not side.exact and found.same is not None:
            lines.append(f"   not exact: {side.reason}")
    lines += _scope_lines(found, () if found.only_shapes_differ else found.causes)
    if parted := place(found):
        lines += ["where they part:", *(f"  {name}  {text}" for name, text in zip("AB", parted, strict=True))]
    return "\n".join(map(printable, lines + _witness_lines(found)))


def diff_json(found: Diff) -> dict[str, Any]:
    """Returns the report without the size, which takes time to measure."""
    example = found.example
    detailed = details(found)
    return {
        "verdict": VERDICTS[found.same],
        "same": found.same,
        "same_where_shared": found.same_where_shared,
        "summary": _lead(found, detailed),
        "causes": list(found.causes),
        "details": [{"cause": cause, "text": "; ".join(clauses)} for cause, clauses in detailed.items()],
        "note": found.note,
        "fingerprints": [side.spec and side.spec.fingerprint for side in (found.a, found.b)],
        "affected_outputs": 0 if found.differing is None else int(np.count_nonzero(found.differing)),
        "place": place(found),
        "witness": example
        and {
            "output": list(found.output or ()),
            "terms": [{"index": leaf} | {name: it.hex() for name, it in own.items()} for leaf, own in _terms(found)],
            "results": [value.hex() for value in example.results],
            "sources": list(example.sources),
        },
    }


def sized_diff_json(found: Diff) -> dict[str, Any]:
    size = found.size
    return diff_json(found) | {"size": size and asdict(size) | {"format": size.format.name}}
