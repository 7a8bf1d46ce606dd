"""Diffs of specs and of surveys as text and as JSON."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from fprev.analysis.compare.diff import Diff
from fprev.analysis.compare.differences import Difference
from fprev.analysis.compare.sides import Side
from fprev.analysis.compare.size import Size
from fprev.analysis.describe.arithmetic import leaf_words, node_words, unit_words
from fprev.analysis.describe.order import contrast, describe_order, order_of
from fprev.analysis.describe.phrases import counted
from fprev.analysis.describe.places import class_text
from fprev.analysis.describe.wiring import describe_loops
from fprev.model.numerics.formats import Array, widen
from fprev.model.problem.strands import INPUT_LETTERS
from fprev.model.summation.outputs import NO_CLASS, OutputMap
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree
from fprev.render.cause_sentences import cause_clauses
from fprev.render.report import headline
from fprev.render.steps import NO_ENDING, ending_words
from fprev.render.text import printable

VERDICTS = {True: "same", False: "different", None: "unknown"}
_MOST_TERMS = 8
_SOURCES = {"target": "from the target", "replay": "by replay", "tree": "as its tree predicts"}
#: Beside these, any order or arithmetic matters little.
_GRAVEST = (Difference.NONDETERMINISTIC, Difference.WIRING)
#: These say least about why two values differ.
_SLIGHTEST = (Difference.UNKNOWN, Difference.DTYPE, Difference.SHAPE)


def side_title(side: Side) -> str:
    return headline(side.spec) if side.spec else f"{side.label}  {side.domain.dtypes[0]}  {side.domain.shape_text}"


def _first_meeting(tree: Tree, leaves: tuple[int, ...]) -> str:
    joins = {(i, j): tree.lca(i, j) for i in leaves for j in leaves if i < j}
    i, j = min(joins, key=joins.__getitem__)
    if len(set(joins.values())) == 1:
        return f"adds terms {', '.join(map(str, sorted(leaves)))} in one step"
    return f"adds terms {i} and {j} before {sum(leaves) - i - j} joins them"


def place(found: Diff) -> list[str]:
    """For each side, what it does at the smallest place where they part."""
    site, lines = found.site, []
    if site is None:
        return []
    for side, node in zip(found.shown, site.nodes, strict=True):
        shown = side.class_at(shown_cell(found))
        assert shown
        tree = shown.tree
        if site.is_ending:
            lines.append(f"after the last addition, {', then '.join(ending_words(side.domain, shown)) or NO_ENDING}")
        elif site.causes == (Difference.ORDER,):
            lines.append(_first_meeting(tree, site.leaves))
        elif shown.arithmetic and node < tree.n:
            words = leaf_words(shown.arithmetic.step(node), side.domain, node == side.domain.length)
            lines.append(f"term {node}: {words or 'as given'}")
        elif shown.arithmetic:
            words = node_words(shown.arithmetic.step(node))
            lines.append(f"the sum of {tree.sizes[node]:,} terms from {tree.first_leaf(node)}: {words}")
    return lines if len(set(lines)) > 1 else []


def _terms(found: Diff) -> list[dict[str, Any]]:
    assert found.example
    x, y = found.example.dot
    is_product = found.shown[0].domain.has_products
    return [
        {"index": int(i), "x": float(x[i]), **({"y": float(y[i])} if is_product else {})} for i in np.flatnonzero(x)
    ]


def _number(value: float) -> str:
    significand, exponent = math.frexp(value)
    return (
        f"{'-' if value < 0 else ''}2^{exponent - 1}" if abs(significand) == 0.5 and abs(exponent) > 10 else repr(value)
    )


def _witness_text(found: Diff) -> str:
    if found.example and found.example.scales:
        return "terms with scales other than 1 (--witness saves them)"
    if found.example and found.example.inputs:
        return _inputs_text(found.example.inputs, len(found.example.dot[0]) > 0)
    terms, domain = _terms(found), found.a.domain
    if not terms:
        return "zeros with signs (--witness saves them)"
    if len(terms) > _MOST_TERMS:
        return f"{len(terms):,} non-zero terms (--witness saves them)"
    shown = []
    for each in terms:
        index = each["index"]
        shown.append(f"{'c' if index == domain.length else f'x[{index}]'} = {_number(each['x'])}")
        if index < domain.length and each.get("y", 1) != 1:
            shown.append(f"y[{index}] = {each['y']!r}")
    return f"{', '.join(shown)}; other terms are 0{', and y is otherwise 1' if domain.has_products else ''}"


def _inputs_text(inputs: Sequence[Array], is_one_output: bool) -> str:
    """Of one output's witness, the second factor is worth listing only where it is not 1."""
    shown: list[str] = []
    for letter, array in zip(INPUT_LETTERS, map(widen, inputs), strict=False):
        is_usual = (array == 0) | (array == 1) if is_one_output and letter != "x" and np.any(array == 1) else array == 0
        for index in np.argwhere(~is_usual)[: _MOST_TERMS + 1].tolist():
            shown.append(f"{letter}{index or ''} = {_number(float(array[tuple(index)]))}")
    if not 0 < len(shown) <= _MOST_TERMS:
        return "whole inputs (--witness saves them)"
    return f"{', '.join(shown)}; other elements are 0{', or 1 in a second factor' if len(inputs) > 1 else ''}"


def _affected_text(found: Diff) -> str | None:
    if found.affected is None or found.affected.size == 1:
        return None
    outputs = OutputMap.from_grid(found.affected.astype(np.int32))
    where = class_text(found.a.domain, outputs, 1)
    return f"{np.count_nonzero(found.affected):,} of {found.shared or found.affected.size:,} outputs: {where}"


def shown_cell(found: Diff) -> tuple[int, int]:
    """The output whose trees stand for the two sides."""
    if found.example:
        return found.example.cell
    if found.a.lines is None:
        return 0, 0
    has_trees = (found.a.grid() != NO_CLASS) & (found.b.grid() != NO_CLASS)
    return divmod(int(has_trees.argmax()), int(has_trees.shape[1]))


def shown_classes(found: Diff) -> list[OutputClass | None]:
    """Sides with wirings of their own have trees to compare only once they are seen as lone sums."""
    if not found.lone and any(side.domain.wired for side in found.shown):
        return [None, None]
    return [side.class_at(shown_cell(found)) for side in found.shown]


def _clauses(found: Diff, cause: Difference) -> list[str]:
    """They say which output they are about, unless all are computed alike."""
    exhibit = found.exhibits.get(cause)
    ours, theirs = exhibit.classes if exhibit else (None, None)
    if not (exhibit and ours and theirs):
        return cause_clauses(found, cause)
    if cause is Difference.ORDER:
        clauses = [
            contrast(order_of(ours.tree, bool(found.a.domain.bias)), order_of(theirs.tree, bool(found.b.domain.bias)))
        ]
    else:
        clauses = cause_clauses(found, cause)
    if any(side.spec and len(side.spec.classes) > 1 for side in (found.a, found.b)):
        clauses[0] = f"in output {exhibit.output}, {clauses[0]}"
    return clauses


def details(found: Diff) -> dict[Difference, list[str]]:
    """For each cause, clauses that say what the sides do. The cause that says most is first."""

    def rank(cause: Difference) -> int:
        if cause in _GRAVEST or (cause is Difference.SHAPE and cause in found.reasons):  # they add other terms
            return -1
        return 1 + _SLIGHTEST.index(cause) if cause in _SLIGHTEST else 0

    return {cause: _clauses(found, cause) for cause in sorted(found.causes, key=rank)}


def _only_shapes_sentence(found: Diff) -> str:
    ours, theirs = found.a.domain.result_shape, found.b.domain.result_shape
    what = "the batch differs" if ours != theirs and ours[1:] == theirs[1:] else "the shapes differ"
    if not found.shared_agree:
        return f"{what}, and it is not known whether the outputs that both have agree"
    shared = found.shared or found.a.grid().size
    which = "the one output that both have" if shared == 1 else f"the {shared:,} outputs that both have"
    return f"only {what}: they give the same bits in {which}"


def _lead(found: Diff, detailed: dict[Difference, list[str]]) -> str | None:
    """The difference in one sentence."""
    if not detailed:
        return None
    words = _only_shapes_sentence(found) if found.only_shapes_differ else next(iter(detailed.values()))[0]
    ours, theirs = (each.domain.dtype_text for each in (found.a, found.b))
    if ours != theirs and next(iter(detailed)) in (Difference.ORDER, Difference.PRECISION, Difference.FMA):
        words = f"A is {ours}, and B is {theirs}; {words}"
    return f"{words[0].upper()}{words[1:]}."


def _percent(share: float) -> str:
    """Never 0% or 100%, unless it is."""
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
        silent = [name for name, side in zip("AB", (found.a, found.b), strict=True) if not (side.run or side.claim)]
        return [f"size: not measured, since {silent[0]}'s spec does not replay" if silent else "size: not measured"]
    return [f"size: on normal random values, {size_text(size)}"]


def verdict_line(found: Diff) -> str:
    if found.shared_agree:
        return "same in the shared outputs"
    return f"{VERDICTS[found.same]}: {', '.join(found.causes)}" if found.causes else VERDICTS[found.same]


def _scope_lines(found: Diff, said: Sequence[str] = ()) -> list[str]:
    """Without the parts of the note that have been ``said``."""
    affected = _affected_text(found)
    remarks = [each for each in (found.note or "").split("; ") if not any(each.lower() in it.lower() for it in said)]
    lines = list(filter(None, ["; ".join(remarks), affected and f"affects {affected}"]))
    for name, shown in zip("AB", shown_classes(found), strict=True) if Difference.FUSED_UNIT in found.causes else ():
        steps = shown.arithmetic.steps if shown and shown.arithmetic else ()
        lines += dict.fromkeys(
            f"{name}'s unit: {unit_words(step.unit, step.roundings[0])}" for step in steps if step.unit
        )
    return lines


def _witness_lines(found: Diff) -> list[str]:
    if not (example := found.example):
        return []
    sides = zip("AB", example.results, example.sources, strict=True)
    return [
        f"witness{f' for output {found.output}' if found.output else ''}: {_witness_text(found)}",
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
    opening = _opening_lines(found)
    lines = list(opening)
    for name, side, shown in zip("AB", (found.a, found.b), shown_classes(found), strict=True):
        lines += [
            f"{name}  {side_title(side)}",
            *([f"   {describe_order(shown.tree, bool(side.domain.bias))}"] if shown else []),
        ]
        if (spec := side.spec) and len(spec.classes) == 1:
            loops = describe_loops(spec.domain, spec.domain.cell(spec.at), spec.tree)
            lines += [f"   {loops}"] if loops else []
        if not side.exact and found.same is not None:
            lines.append(f"   not exact: {side.reason}")
    lines += _scope_lines(found, opening)
    if parted := place(found):
        lines += ["where they part:", *(f"  {name}  {text}" for name, text in zip("AB", parted, strict=True))]
    return "\n".join(map(printable, lines + _witness_lines(found)))


def diff_json(found: Diff) -> dict[str, Any]:
    """Without the size, which takes time to measure."""
    example, detailed = found.example, details(found)
    return {
        "verdict": VERDICTS[found.same],
        "same": found.same,
        "same_where_shared": found.same_where_shared,
        "summary": _lead(found, detailed),
        "causes": list(found.causes),
        "details": [{"cause": cause, "text": "; ".join(clauses)} for cause, clauses in detailed.items()],
        "note": found.note,
        "fingerprints": [side.spec and side.spec.fingerprint for side in (found.a, found.b)],
        "affected_outputs": 0 if found.affected is None else int(np.count_nonzero(found.affected)),
        "place": place(found),
        "witness": example
        and {
            "output": list(found.output or ()),
            "terms": [
                {name: value if name == "index" else value.hex() for name, value in each.items()}
                for each in _terms(found)
            ],
            "results": [value.hex() for value in example.results],
            "sources": list(example.sources),
        },
    }


def sized_diff_json(found: Diff) -> dict[str, Any]:
    size = found.size
    return diff_json(found) | {"size": size and asdict(size) | {"format": size.format.name}}
