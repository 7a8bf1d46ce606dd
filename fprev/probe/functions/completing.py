"""From a function that is no plain sum to a draft with a checked formula, if any candidate passes."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from fprev.model.summation.inner import Function
from fprev.probe.calling.caller import Caller
from fprev.probe.draft import Draft
from fprev.probe.functions.formula_checks import first_mismatch
from fprev.probe.functions.norms.fitting import fit_norm
from fprev.probe.functions.norms.outline import OF_SQUARES
from fprev.probe.functions.subject import Subject
from fprev.probe.positive.inner_order import draft_inner
from fprev.probe.positive.recognising import Recognised
from fprev.probe.symptoms import Refusal

log = logging.getLogger(__name__)

#: Proposes drafts with a formula, the likeliest first. It is given any trees that the sum inside has shown.
Fitter = Callable[[Subject, Recognised, Draft], Iterator[Draft]]
FITTERS: dict[Function, Fitter] = {
    **dict.fromkeys(OF_SQUARES, fit_norm),
}


def draft_function(caller: Caller, inner: Recognised, wanted: int, random: np.random.Generator) -> Draft:
    """The draft of a function with a sum inside. With no formula it is order-only, or else refused."""
    subject = Subject(caller, random)
    fit = FITTERS.get(inner.function)
    try:
        ordered = draft_inner(caller, inner, wanted, random)
    except Refusal:
        if fit and (draft := first_that_holds(subject, fit(subject, inner, Draft(caller)))):
            return draft
        raise
    return (fit and first_that_holds(subject, fit(subject, inner, ordered))) or ordered


def first_that_holds(subject: Subject, candidates: Iterable[Draft]) -> Draft | None:
    with subject.caller.phase("arithmetic"):
        for draft in candidates:
            assert draft.formula
            passed = Counter[str]()
            function = draft.inner.function if draft.inner else None
            with subject.caller.phase("checks"):
                mismatch = first_mismatch(subject, draft.formula, function, draft.excepted, passed)
                if mismatch is None:
                    return replace(draft, checks=draft.checks + passed)
                subject.caller.require_steady(mismatch.operands, 2, mismatch.results)
    return None
