"""The recipes that a search starts from, and the values that each choice may take."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from fprev.model.functions.routine import ValueKind
from fprev.model.numerics.formats import FLOAT64, Format
from fprev.model.numerics.rounding import Rounding
from fprev.model.summation.inner import Function, Moments
from fprev.model.summation.tree import Tree
from fprev.probe.functions.norms.finishing import Applying, Fusing, Grouping, OutputForm, Root, Spread
from fprev.probe.functions.norms.outline import Outline
from fprev.probe.functions.norms.recipe import Method, NormRecipe
from fprev.probe.functions.norms.running import Running
from fprev.probe.functions.norms.search import Change
from fprev.probe.functions.norms.steps import Averaging
from fprev.probe.functions.norms.sums import Sums
from fprev.probe.functions.norms.welford import MERGED_SQUARES, UPDATES, MergedMean, Shares, usual_forms

_EITHER = (False, True)


class Start(NamedTuple):
    """A first recipe, and the changes that its method may undergo."""

    recipe: NormRecipe
    changes: list[Change]
    rare_changes: list[Change]


def _formats(outline: Outline) -> list[Format]:
    return list(dict.fromkeys([outline.work, outline.own, FLOAT64]))


def _first_recipe(outline: Outline, method: Method) -> NormRecipe:
    root = None if outline.function is Function.VARIANCE else Root(is_inverted=outline.is_norm)
    spread = Spread(outline.divisors[0], root, outline.epsilons[0], outline.is_epsilon_outside)
    applying = Applying(outline.work, outline.weight.offset if outline.weight else 0.0)
    return NormRecipe(method, spread, applying if outline.is_norm else None)


def welford_starts(outline: Outline) -> Iterator[Start]:
    """In each kind that it may compute in."""
    means = list(MergedMean)
    changes = _each_of("method", update=UPDATES, tail_update=UPDATES, lane_mean=means, chunk_mean=means)
    changes += _each_of("method", lane_squares=MERGED_SQUARES, chunk_squares=MERGED_SQUARES)
    for kind in dict.fromkeys([ValueKind.holding(outline.own), ValueKind.FLOAT64]):
        forms = [each for each in usual_forms(kind) if kind.as_format == outline.work or type(each.schedule) is Shares]
        yield Start(_first_recipe(outline, forms[0]), [partial(_with_each_method, forms)], changes)


def _with_each_method(methods: Sequence[Method], recipe: NormRecipe) -> list[NormRecipe]:
    return [recipe._replace(method=each) for each in methods]


def sums_starts(outline: Outline, trees: Sequence[Tree], mean_trees: Sequence[Tree]) -> Iterator[Start]:
    """Recipes that take most steps in one format, since to change just one of those may have no effect."""
    changes = _sums_changes(outline, trees, mean_trees)
    moments = Moments.TWO_PASSES if outline.is_centred else None
    for format in _formats(outline):
        adder = FLOAT64 if format == FLOAT64 else outline.work
        method = Sums(moments, trees[0], adder, format, mean=format, distances=format)
        yield Start(_all_in(format, outline, method), changes, [])
        if moments and format == FLOAT64 != outline.work and not outline.is_norm:
            # PyTorch's variance of a whole tensor takes the mean as any other, and only the squares in float64.
            narrow = method._replace(mean_adder=outline.work, mean=outline.work)
            yield Start(_all_in(format, outline, narrow), changes, [])
        if moments and format == outline.work:
            # One pass magnifies every error of both averages, so that none shows until all are right.
            averaging = Averaging(reciprocal=format)
            recipe = _all_in(format, outline, method._replace(moments=Moments.ONE_PASS, averaging=averaging))
            yield Start(recipe._replace(spread=recipe.spread._replace(averaging=averaging, clamps=True)), changes, [])


def running_starts(outline: Outline) -> Iterator[Start]:
    assert outline.running
    method = Running(*outline.running, outline.windows)
    return (Start(_all_in(format, outline, method), [], []) for format in _formats(outline))


def _all_in(format: Format, outline: Outline, method: Method) -> NormRecipe:
    recipe = _first_recipe(outline, method)
    spread = recipe.spread._replace(total=ValueKind.holding(format).as_format)
    if format != spread.total:
        # A function that is written out in an array library stores each step.
        spread = spread._replace(variance=format, with_epsilon=format, rooted=format, last=(format,))
    return recipe._replace(spread=spread, applying=recipe.applying and recipe.applying._replace(steps=format))


def _of(part: str, **choices: Sequence[Any]) -> Change:
    """Changes some fields of one part of a recipe together, since each may be hidden until the others are right."""
    combinations = [dict(zip(choices, each, strict=True)) for each in dict.fromkeys(product(*choices.values()))]

    def change(recipe: NormRecipe) -> Iterator[NormRecipe]:
        for each in combinations:
            yield recipe._replace(**{part: getattr(recipe, part)._replace(**each)})

    return change


def _each_of(part: str, **choices: Sequence[Any]) -> list[Change]:
    return [_of(part, **{field: values}) for field, values in choices.items()]


def _averagings(outline: Outline) -> list[Averaging]:
    return [*(Averaging(None, wide) for wide in _EITHER), *(Averaging(it, it == FLOAT64) for it in _formats(outline))]


def finishing_changes(outline: Outline, roots: Iterable[Root] = ()) -> list[Change]:
    """Those of all that follows the moments. ``roots`` are any that the library has lent."""
    formats = _formats(outline)
    stored = [None, *formats]
    changes = []
    if outline.is_norm:
        forms = [OutputForm(*each) for each in product(Grouping, _EITHER, _EITHER)]
        forms = [it for it in forms if it.grouping in (Grouping.SHIFTED, Grouping.ONE_LINE) or not it.fuses_shift]
        changes += _each_of("applying", form=forms, steps=[outline.work, outline.own], adds_zero=_EITHER)
        changes += _each_of("applying", mean=[None, outline.work, outline.own], affine=[None, outline.own])
        rounded = [float(Rounding(outline.own).apply(each)) for each in outline.epsilons]
        changes += _each_of("spread", epsilon=[*outline.epsilons, *rounded])
    if outline.function is not Function.VARIANCE:
        nearest = [Root(False), Root(outline.is_norm)]
        lasts = [(), (outline.work,), (outline.own,), (outline.work, outline.own)]
        changes += _each_of("spread", root=[*nearest, *roots])
        changes += [_of("spread", with_epsilon=stored if outline.is_norm else [None], rooted=stored, last=lasts)]
    changes += _each_of("spread", divisor=outline.divisors, total=stored, clamps=_EITHER)
    changes += [_of("spread", averaging=_averagings(outline), variance=stored, fusing=list(Fusing))]
    return [*changes, lambda recipe: [recipe._replace(flushes=not recipe.flushes)]]


def _sums_changes(outline: Outline, trees: Sequence[Tree], mean_trees: Sequence[Tree]) -> list[Change]:
    formats = _formats(outline)
    stored = [None, *formats]
    changes = _each_of("method", tree=trees, adder=formats, squares=formats, fused=(None, 1, 0), joins_widely=_EITHER)
    if outline.is_centred:
        changes += _each_of("method", moments=(Moments.TWO_PASSES, Moments.ONE_PASS))
        changes += _each_of("method", mean_tree=[None, *mean_trees], mean_adder=stored, mean_total=stored)
        changes += _each_of("method", averaging=_averagings(outline), mean=stored, distances=stored)
        changes += _each_of("method", starts_at_zero=_EITHER)
        if outline.is_norm and outline.own != outline.work:
            changes += _each_of("method", second_total=[None, outline.own])
    return [partial(_only_sensible, each) for each in changes]


def _only_sensible(change: Change, recipe: NormRecipe) -> Iterator[NormRecipe]:
    """No kernel takes its terms in float64, and then adds them in less."""
    for each in change(recipe):
        assert isinstance(each.method, Sums)
        if each.method.adder == FLOAT64 or FLOAT64 not in (each.method.squares, each.method.distances):
            yield each
