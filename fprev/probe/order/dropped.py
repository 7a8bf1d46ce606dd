"""Listing the terms that do not reach a result, once one has been found."""

import math
from collections.abc import Sequence

import numpy as np

from fprev.inputs.sparse import placed
from fprev.model.numerics.formats import Floats
from fprev.model.problem.wiring import Direction
from fprev.model.summation.outputs import as_ranges
from fprev.probe.calling.caller import Caller
from fprev.probe.order.term_weights import ample_size
from fprev.probe.symptoms import Symptom, Why

#: The target is refused anyway, so the list is not worth more.
_MOST_CALLS = 1024
#: Ranges in one sentence.
_MOST_LISTED = 6


def with_all_dropped_terms(caller: Caller, why: Why) -> Why:
    """The reason with every dropped term listed, if it is about an element that no output has."""
    domain = caller.domain
    if why.symptom is Symptom.DROPPED:
        leaf = why.facts["leaf"]
    elif why.symptom in (Symptom.MISSING_ELEMENT, Symptom.MISSING_PRODUCT):
        leaf = domain.einsum.factors[0].position(tuple(why.facts["element"]))[Direction.LEAF]
    else:
        return why

    def result_of(leaves: Sequence[int], value: float) -> Floats:
        caller.write(caller.dot_arrays(*placed(domain, np.asarray(leaves), value)))
        return caller.launch(lambda: "equal terms").compact()

    ample = ample_size(domain)
    if result_of([leaf], ample).any():
        return why
    if leaf == domain.length:
        return Symptom.BIAS_DROPPED.given()
    singles = [result_of([each], ample).flat[0] for each in (0, domain.length // 2, domain.length - 1)]
    if not any(singles) and not result_of(range(domain.length), 1.0).any():
        return Symptom.ONE_TERM_GIVES_ZERO.given()
    scale = why.facts.get("scale") or max(singles) / ample
    if not 0 < scale < math.inf:
        return why
    size = min(ample, 2.0 ** -math.floor(math.log2(scale)))
    dropped = np.zeros(domain.length, bool)
    pending = [range(domain.length)]
    for _ in range(_MOST_CALLS):
        if not pending:
            break
        span = pending.pop()
        count = result_of(span, size).flat[0] / (size * scale)
        is_complete = len(span) <= 2 ** (domain.result.precision - 2) and abs(count - len(span)) < 0.5
        if count == 0:
            dropped[span.start : span.stop] = True
        elif len(span) > 1 and not is_complete:
            pending += [span[: len(span) // 2], span[len(span) // 2 :]]
    if dropped.sum() < 2:
        return Symptom.DROPPED.given(leaf=leaf, scale=scale)
    spans = as_ranges(np.flatnonzero(dropped))
    listed = ", ".join(map(_words, spans[:_MOST_LISTED])) + (", and more" if len(spans) > _MOST_LISTED else "")
    count_words = f"{'at least ' if pending else ''}{dropped.sum():,} of the {domain.length:,}"
    return Symptom.SEVERAL_DROPPED.given(count=count_words, listed=listed)


def _words(span: range) -> str:
    if len(span) == 1:
        return str(span.start)
    return f"{span.start} to {span[-1]}" + (f" in steps of {span.step}" if span.step > 1 else "")
