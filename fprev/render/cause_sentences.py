"""One cause of a diff as a sentence that says what each side does."""

import numpy as np

from fprev.analysis.compare.contrasts import contrasts
from fprev.analysis.compare.differences import Difference
from fprev.analysis.compare.outcome import Diff, other_shapes, shapes_text
from fprev.analysis.describe.order import contrast, order_of
from fprev.model.causes import Cause

#: For where the specs say no more, as when a side has none.
MEANINGS = {
    Difference.ORDER: "they add the terms in different orders",
    Difference.FMA: "a product that one fuses into its addition is rounded first by the other",
    Difference.PRECISION: "one rounds to a narrower format than the other, at some step",
    Difference.ROUNDING: "they round in different directions, at some step",
    Difference.SUBNORMALS: "one flushes a subnormal number where the other keeps it",
    Difference.FUSED_UNIT: "their fused units differ, or are used at different steps",
    Difference.COMPENSATION: "one recovers rounding errors that the other does not",
    Difference.SCALING: "they scale by different values, or at different steps",
    Difference.SIGNED_ZEROS: "one gives +0 where the other gives -0",
    Difference.PADDING: "padding makes NaN of an infinite input on one side only",
    Difference.SPECIAL_VALUES: "one departs from its partial spec, on a kind of input that the spec excepts",
    Difference.FUNCTION: "they differ on inputs whose sum no order can change",
    Difference.METHOD: "they compute the result by different methods",
    Difference.WIRING: "they do not take the same elements for each output",
    Difference.NONDETERMINISTIC: "one gives different results for the same input",
    Difference.UNKNOWN: "they give different bits for the same input, and no cause can be shown",
}


def cause_clauses(found: Diff, cause: Difference) -> list[str]:
    """Returns clauses of which each is true and whole by itself, the weightiest first."""
    clauses = found.reasons(cause)
    if clauses and found.a.formula and found.b.formula:
        return clauses
    sums = list(found.showing(cause) or ())
    classes = [each.output_class for each in sums if each.output_class]
    if len(classes) == 2 and cause is Difference.ORDER:
        clauses = [contrast(*(order_of(each.tree, bool(sums[0].domain.bias)) for each in classes))]
    elif len(classes) == 2 and all(each.arithmetic for each in classes):
        clauses += contrasts(cause, [each.domain for each in sums], classes)
    clauses = clauses or [_from_the_sides(found, cause) or MEANINGS[cause]]
    if len(classes) == 2 and any(side.spec and len(side.spec.classes) > 1 for side in (found.a, found.b)):
        clauses[0] = f"in output {sums[0].output}, {clauses[0]}"
    return clauses


def _from_the_sides(found: Diff, cause: Difference) -> str | None:
    a, b = found.a, found.b
    if cause is Difference.SHAPE:
        return f"the shapes differ: {other_shapes(a.domain, b.domain) or shapes_text(a.domain, b.domain)}"
    if cause is Difference.DTYPE:
        return f"the dtypes differ: {a.domain.dtype_text} against {b.domain.dtype_text}"
    if cause is Difference.SIGNED_ZEROS and found.results and not any(found.results):
        return "A gives {:+g} where B gives {:+g}".format(*found.results)
    if cause is Difference.SPECIAL_VALUES and found.results and not np.isfinite(found.results).all():
        return "on an input with special values, A gives {!r} and B gives {!r}".format(*found.results)
    if cause is Difference.FUNCTION:
        nouns = dict.fromkeys(f"{node.map.noun}s" for each in found.shown for node in each.total_maps or ())
        return f"their {' and '.join(nouns)} differ, on totals that no order can change" if nouns else None
    if cause is Difference.UNKNOWN and (a.spec is None) != (b.spec is None):
        name, reason = ("B", b.reason) if a.spec else ("A", a.reason)
        return reason and f"{name} cannot be explained: {reason.rpartition('has no summation tree: ')[2]}"
    if cause is Difference.NONDETERMINISTIC:
        return _naming([a.races, b.races], "{} gives different results for the same input")
    if cause is Difference.WIRING:
        return _naming([side.miswired is not None for side in (a, b)], "{} has an output not made of its own terms")
    if cause is Difference.COMPENSATION:
        culprits = [side.cause is Cause.COMPENSATED for side in (a, b)]
        return None if all(culprits) else _naming(culprits, "{} recovers rounding errors that the other does not")
    return None


def _naming(culprits: list[bool], template: str) -> str | None:
    if not any(culprits):
        return None
    return template.format("each" if all(culprits) else "AB"[culprits.index(True)])
