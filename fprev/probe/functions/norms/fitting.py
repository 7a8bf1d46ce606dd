"""From a target that is known to be a variance or a norm, to a draft with its formula."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fprev.model.causes import Cause
from fprev.model.errors import TargetError
from fprev.model.functions.formula import Formula
from fprev.model.functions.routine import ValueKind
from fprev.model.numerics.formats import differ, same_bits, widen
from fprev.model.summation.inner import Function, InnerSum, Normalising
from fprev.model.summation.record import OutputClass
from fprev.probe.draft import ClassDraft, Draft
from fprev.probe.functions.library import own_routines
from fprev.probe.functions.norms import choices
from fprev.probe.functions.norms.choices import Start
from fprev.probe.functions.norms.finishing import Root
from fprev.probe.functions.norms.inputs import special
from fprev.probe.functions.norms.outline import Outline, outline_of
from fprev.probe.functions.norms.recipe import NormRecipe
from fprev.probe.functions.norms.running import running_outline
from fprev.probe.functions.norms.search import Search
from fprev.probe.functions.norms.sums import Sums
from fprev.probe.functions.norms.trees import likely_trees, tree_of_the_mean
from fprev.probe.functions.subject import Subject
from fprev.probe.positive.recognising import Recognised

_PURSUED = 2  # of the descents that end with some outputs wrong


def fit_norm(subject: Subject, inner: Recognised, ordered: Draft) -> Iterator[Draft]:
    outline = outline_of(lambda arrays: subject(arrays, "ordinary values").result, subject.domain, inner.function)
    return _drafts(subject, outline, ordered) if outline else iter(())


def running_drafts(subject: Subject) -> Iterator[Draft] | None:
    """None unless the target is a batch norm in inference."""
    try:
        outline = running_outline(lambda arrays: subject(arrays, "ordinary values").result, subject.domain)
    except TargetError:  # a function of another kind may not take these values
        return None
    return _drafts(subject, outline, Draft(subject.caller)) if outline else None


def _drafts(subject: Subject, outline: Outline, ordered: Draft) -> Iterator[Draft]:
    for recipe in _recipes(subject, outline, ordered):
        formula = recipe.formula(outline)
        excepted = _excepted(subject, outline, formula)
        if recipe.flushes and (excepted is None or Cause.SUBNORMALS in excepted):
            # A formula that flushes cannot see which inputs meet subnormal numbers.
            formula = recipe._replace(flushes=False).formula(outline)
            excepted = _excepted(subject, outline, formula)
        if excepted is not None:
            yield replace(_described(ordered, outline, recipe), formula=formula, excepted=excepted)


def _described(ordered: Draft, outline: Outline, recipe: NormRecipe) -> Draft:
    """The draft with what the recipe says of the sum inside."""
    inner = replace(ordered.inner or InnerSum(outline.function), moments=recipe.method.moments)
    if outline.is_norm and recipe.spread.root:
        is_inverted = recipe.spread.root.is_inverted
        inner = replace(inner, normalising=Normalising.RECIPROCAL if is_inverted else Normalising.DIVISION)
    classes = []
    if isinstance(recipe.method, Sums):
        classes.append(ClassDraft.of(np.ones(outline.domain.grid, bool), OutputClass(recipe.method.tree, None), None))
    return replace(ordered, classes=classes, inner=inner)


def _recipes(subject: Subject, outline: Outline, ordered: Draft) -> Iterator[NormRecipe]:
    """Those that are right on all that the search has asked."""
    search = Search(subject, outline)
    finishing = choices.finishing_changes(outline)
    ends: list[Start] = []
    for start in _starts(subject, outline, ordered):
        recipe = search.descended(start.recipe, start.changes + finishing)
        if not search.distance(recipe):
            recipe = search.settled(recipe, start.changes + start.rare_changes + finishing)
        if search.distance(recipe):
            ends.append(start._replace(recipe=recipe))
        else:
            yield recipe
    # Rare changes are many, and reading a library's own roots takes seconds.
    finishing = choices.finishing_changes(outline, _own_roots(subject, outline)) if ends else []
    for end in sorted(ends, key=lambda each: search.distance(each.recipe))[:_PURSUED]:
        if not search.distance(recipe := search.settled(end.recipe, end.changes + end.rare_changes + finishing)):
            yield recipe


def _own_roots(subject: Subject, outline: Outline) -> list[Root]:
    kind = ValueKind.holding(outline.own)
    roots = []
    if outline.function is not Function.VARIANCE:
        roots += [Root(each, it) for it in own_routines(subject, "sqrt", kind) for each in {False, outline.is_norm}]
    if outline.is_norm:
        roots += [Root(True, it, is_routine_inverted=True) for it in own_routines(subject, "rsqrt", kind)]
    return roots


def _starts(subject: Subject, outline: Outline, ordered: Draft) -> Iterator[Start]:
    if outline.running:
        yield from choices.running_starts(outline)
        return
    shown = list(dict.fromkeys(each.found.tree for each in ordered.classes if each.found))
    if outline.is_centred and not shown:
        yield from choices.welford_starts(outline)
    likely = likely_trees(outline.windows)
    yield from choices.sums_starts(outline, shown or likely, likely)
    if (tree := tree_of_the_mean(subject, outline)) and tree not in likely + shown:
        yield from choices.sums_starts(outline, shown or [tree, *likely], [tree])


def _excepted(subject: Subject, outline: Outline, formula: Formula) -> tuple[Cause, ...] | None:
    """The kinds of special value on which the formula is wrong. None if no kind accounts for some wrong output."""
    excepted: list[Cause] = []
    for kind, batch in special(outline, subject.random):
        for arrays in batch.calls():
            example = subject(arrays, str(kind))
            values = formula.values(example.arrays)
            expected, got = widen(formula.result_among(values)), widen(example.result)
            if same_bits(expected, got).all():
                continue
            met = formula.kinds_met(values) - {Cause.SIGNED_ZEROS}
            if not differ(expected, got).any():
                excepted.append(Cause.SIGNED_ZEROS)
            elif kind in met:
                excepted.append(kind)
            elif met.isdisjoint(excepted):
                return None
    return tuple(dict.fromkeys(excepted))
