"""From a function that is no plain sum to a draft with a checked formula, if any candidate passes."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fprev.model.summation.inner import SOFTMAX_AND_KIN, Function
from fprev.probe.calling.caller import Caller
from fprev.probe.draft import Draft
from fprev.probe.functions.attention.fitting import fit_attention
from fprev.probe.functions.formula_checks import first_mismatch
from fprev.probe.functions.norms.fitting import fit_norm, running_drafts
from fprev.probe.functions.norms.outline import OF_SQUARES
from fprev.probe.functions.orders import usual_trees
from fprev.probe.functions.softmax.fitting import fit_softmax
from fprev.probe.functions.subject import Subject
from fprev.probe.positive.inner_order import draft_inner
from fprev.probe.positive.recognising import Recognised
from fprev.probe.symptoms import Refusal, Symptom, Unmodelled, Why

log = logging.getLogger(__name__)

#: Proposes drafts with a formula, the likeliest first. It is given any trees that the sum inside has shown. It may
#: end by raising `Unmodelled`, to say why there are no more.
Fitter = Callable[[Subject, Recognised, Draft], Iterator[Draft]]
FITTERS: dict[Function, Fitter] = {
    Function.ATTENTION: fit_attention,
    **dict.fromkeys(SOFTMAX_AND_KIN, fit_softmax),
    **dict.fromkeys(OF_SQUARES, fit_norm),
}
#: Their fitters try known orders before the search, which takes thousands of calls. Their trials test each addition.
_FITTED_FIRST = {Function.ATTENTION, *SOFTMAX_AND_KIN}


def draft_function(caller: Caller, inner: Recognised, wanted: int, random: np.random.Generator) -> Draft:
    """The draft of a function with a sum inside. With no formula it is order-only, or else refused."""
    subject = Subject(caller, random)
    is_fitted_first = inner.function in _FITTED_FIRST
    guessed = _fitted(subject, inner, Draft(caller)) if is_fitted_first else None
    if isinstance(guessed, Draft):
        return guessed
    if guessed and not inner.can_be_searched:
        raise Refusal.of(guessed)
    try:
        ordered = draft_inner(caller, inner, wanted, random, usual_trees)
    except Refusal as refusal:
        unordered = guessed if is_fitted_first else _fitted(subject, inner, Draft(caller))
        if isinstance(unordered, Draft):
            return unordered
        raise Refusal.of(unordered) if unordered else refusal from None
    fitted = _fitted(subject, inner, ordered) or guessed
    if isinstance(fitted, Draft):
        return fitted
    classes = [replace(each, why=fitted) if fitted and each.found else each for each in ordered.classes]
    return replace(ordered, classes=classes)


def draft_running_norm(caller: Caller, random: np.random.Generator) -> Draft | None:
    """None unless the target is a batch norm in inference. That has no sum, and so is refused if it has no formula."""
    subject = Subject(caller, random)
    with caller.phase("wiring"):
        if (drafts := running_drafts(subject)) is None:
            return None
    with suppress(Unmodelled):
        if draft := first_that_holds(subject, drafts):
            return draft
    raise Refusal(Symptom.NO_LAST_STEPS, function=Function.RUNNING_NORM)


def _fitted(subject: Subject, inner: Recognised, shown: Draft) -> Draft | Why | None:
    """A draft that passes the checks, or else any reason that the fitter gives."""
    fit = FITTERS.get(inner.function) if subject.caller.request.seeks_formulas else None
    try:
        return first_that_holds(subject, fit(subject, inner, shown)) if fit else None
    except Unmodelled as unmodelled:
        log.info("no formula: %s", unmodelled)
        return unmodelled.why


def first_that_holds(subject: Subject, candidates: Iterable[Draft]) -> Draft | None:
    # The checks' inputs do not depend on how long the search took, so a recording of calls can be played back.
    checked = Subject(subject.caller, subject.random.spawn(1)[0])
    checked.failures = subject.failures
    with subject.caller.phase("arithmetic"):
        for draft in candidates:
            assert draft.formula
            passed = Counter[str]()
            function = draft.inner.function if draft.inner else None
            with subject.caller.phase("checks"):
                mismatch = first_mismatch(checked, draft.formula, function, draft.excepted, passed)
                if mismatch is None:
                    return replace(draft, checks=draft.checks + passed)
                subject.caller.require_steady(mismatch.operands, 2, mismatch.results)
    return None
