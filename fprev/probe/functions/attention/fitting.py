"""Choosing a recipe for attention, one part after another. Each is learned from inputs that need only those before.

the blocks of keys ─▶ the order of the scores ─▶ the weights ─▶ the order of the values ─▶ special values
"""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fprev.model.causes import Cause
from fprev.model.functions.formula import Formula
from fprev.model.functions.routine import Routine
from fprev.model.numerics.formats import FLOAT32, Array
from fprev.model.summation.inner import Stage
from fprev.model.summation.tree import Tree
from fprev.probe.draft import Draft
from fprev.probe.functions.attention import inputs
from fprev.probe.functions.attention.blocks import blocks_of, skipping
from fprev.probe.functions.attention.choices import Choices
from fprev.probe.functions.attention.evidence import AttentionEvidence
from fprev.probe.functions.attention.geometry import Geometry
from fprev.probe.functions.attention.inner_sum import with_inner_sum
from fprev.probe.functions.attention.products import AttentionProduct, ProductOrder, chain_over
from fprev.probe.functions.attention.readings import ScoreReading, ValueReading
from fprev.probe.functions.attention.recipe import AttentionRecipe, Hiding, ScoreScaling
from fprev.probe.functions.attention.recognising import RecognisedAttention
from fprev.probe.functions.attention.rivals import Exponential, parting_inputs, roles
from fprev.probe.functions.attention.sums import learned
from fprev.probe.functions.attention.writing import formula_of
from fprev.probe.functions.library import own_function, own_routines
from fprev.probe.functions.orders import candidate_trees
from fprev.probe.functions.subject import AnsweredCall, Subject, explains, wrong_outputs
from fprev.probe.positive.recognising import Recognised
from fprev.probe.symptoms import Symptom, Unmodelled

log = logging.getLogger(__name__)

#: Queries on which the weights are judged, for each kind of input, within a bound on the calls.
_QUERIES, _MOST_REPEATS = 32, 6
#: An aim at ties shows a change of an ulp in less than half of the queries, so there are so many times as many.
_AIMS = 3
_MOST_AMENDMENTS = 10
_LIMITED = Hiding(-4 * inputs.SAFE_SCORE, limit=inputs.SAFE_SCORE)
_EXCEPTABLE = (Cause.NAN, Cause.INFINITIES, Cause.OVERFLOW, Cause.SUBNORMALS)


def fit_attention(subject: Subject, inner: Recognised, found: Draft) -> Iterator[Draft]:
    """Proposes a formula, and amends it after each check that fails, for as long as that explains the failure."""
    assert isinstance(inner, RecognisedAttention)
    geometry = replace(inner.geometry, domain=subject.domain)
    if lacking := inputs.lacking(geometry):
        raise Unmodelled(Symptom.ATTENTION_NARROW, what=lacking)
    trees = [each.found.tree for each in found.classes if each.found and inner.stage is Stage.WEIGHTS]
    trees = [each for each in trees if each.n == geometry.keys and each not in candidate_trees(each.n)]
    if found.classes and not trees:  # the search has shown nothing that was not tried before it
        return
    fit = _Fit(subject, geometry, inner.scale, trees)
    recipe = fit.recipe()
    excepted: tuple[Cause, ...] = ()
    for _ in range(_MOST_AMENDMENTS):
        # Keys that are hidden have shown no order, so it is anyone's guess what they do once they count.
        is_in_doubt = len(recipe.values.orders) > 1 or (recipe.hiding.adds and len(recipe.scores.orders) > 1)
        if not geometry.visible.all() and (
            Cause.OVERFLOW in excepted or (is_in_doubt and recipe.hiding.floor > -math.inf)
        ):
            recipe = replace(recipe, hiding=_LIMITED)
            excepted = tuple(dict.fromkeys([*excepted, Cause.NAN, Cause.INFINITIES, Cause.OVERFLOW]))
        formula = formula_of(geometry, recipe)
        check = "arguments on which exponentials differ"
        if not (failed := fit.lost_to_a_rival(recipe, formula, excepted)):
            found = with_inner_sum(found, inner, geometry, recipe)
            yield replace(found, formula=formula, excepted=excepted)
            check, arrays = subject.failures[-1]
            failed = subject(arrays, check)
        if amended := fit.amended(recipe, failed):
            recipe = amended
        elif kinds := fit.exceptable(recipe, failed):
            excepted += kinds[:1]
        else:
            break
    raise Unmodelled(Symptom.ATTENTION_UNLIKE, part=f"results for {check}")


class _Fit:
    def __init__(self, subject: Subject, geometry: Geometry, scale: float, trees: Sequence[Tree]) -> None:
        self._subject = subject
        self._geometry = replace(geometry, blocks=blocks_of(geometry, self._run))
        self._random = subject.random
        self._choices = Choices(geometry, scale, trees)
        self._evidence = AttentionEvidence(geometry, subject.random)
        #: Of special values, which a recipe may get wrong if the spec excepts them.
        self._special = AttentionEvidence(geometry, subject.random)
        #: The exponentials that have been parted from their rivals, with where.
        self._parted: set[tuple[Routine, int, int, ScoreScaling]] = set()
        self._repeats = min(_MOST_REPEATS, -(-_QUERIES // geometry.counts.size))

    def _run(self, arrays: Sequence[Any]) -> Array:
        return self._subject(arrays, "inputs that expose one step of attention").result

    def _observe(self, given: Sequence[Sequence[Array]]) -> None:
        self._evidence.add([self._subject(each, "inputs that expose one step of attention") for each in given])

    def recipe(self) -> AttentionRecipe:
        geometry = self._geometry
        scores = self._scores()
        blocks = geometry.blocks
        exponential = self._choices.exponentials["exp"][0]
        values = AttentionProduct.alike(ProductOrder(chain_over(np.concatenate(blocks))))
        start = AttentionRecipe(*scores, values, blocks, exponential, exponential, exponential)
        recipe = self._with_weights(start)
        reading = ValueReading(geometry, self._run, recipe, self._random)
        if not (found := learned(reading, recipe.keys_in_turn, self._random)):
            raise Unmodelled(Symptom.ATTENTION_UNLIKE, part="product with the values")
        recipe = replace(recipe, values=found, skipped=skipping(geometry, self._run, blocks))
        self._special.add([self._subject(arrays, name) for name, arrays in inputs.special(geometry, self._random)])
        return self._special.improved(recipe, self._choices.of_edges, self._evidence)[0]

    def _scores(self) -> tuple[ScoreScaling, AttentionProduct]:
        """The orders of the scores, with a scaling that treats their factors as the target does."""
        scalings = self._choices.scalings()
        scalings = scalings[:1] + [each for each in scalings if each.comes_first]
        reading = ScoreReading(self._geometry, self._run, scalings[0], self._random)
        for may_search in (False, True):
            for reading.scaling in scalings:
                if found := learned(reading, np.arange(reading.length), self._random, may_search):
                    return reading.scaling, found
        raise Unmodelled(Symptom.ATTENTION_UNLIKE, part="scores")

    def _with_weights(self, recipe: AttentionRecipe) -> AttentionRecipe:
        geometry, random = self._geometry, self._random
        kinds = [(1.0, 0.0), (3.0, 0.0), (40.0, 0.0), (1.0, 2.0**10), (1.0, 2.0**17)] * self._repeats
        given = [inputs.weighing(geometry, random, *each) for each in kinds]
        given += [inputs.joining(geometry, random) for _ in range(2 * self._repeats) if len(geometry.blocks) > 1]
        for _ in range(_AIMS * self._repeats if geometry.is_coarse else 0):
            given += inputs.aimed_weighing(geometry, self._run, random)
        self._observe(given)
        recipe, faults = self._best_for_weights(recipe)
        if faults:
            log.info("the best recipe for the weights gets %d outputs wrong", faults)
            raise Unmodelled(Symptom.ATTENTION_UNLIKE, part="weights")
        return recipe

    def _best_for_weights(self, recipe: AttentionRecipe) -> tuple[AttentionRecipe, int]:
        """And its faults. The library's own exponential is tried live, since a table of it takes long to read."""
        evidence, choices, kind = self._evidence, self._choices, self._geometry.kind
        recipe, faults = evidence.improved(recipe, choices.of_weights)
        name = choices.function_for(recipe.scaling)
        if faults and (own := own_function(self._subject, name, kind)):
            live = recipe.with_exponential(own.sampled(evidence.exponents(recipe)))
            live, live_faults = evidence.improved(live, choices.of_the_total)
            if not live_faults and (routines := own_routines(self._subject, name, kind)):
                choices.exponentials[name] += routines
                return evidence.improved(live.with_exponential(routines[0]), choices.of_weights)
        return evidence.improved(recipe, [choices.rare_sums]) if faults else (recipe, 0)

    def lost_to_a_rival(
        self, recipe: AttentionRecipe, formula: Formula, excepted: Sequence[Cause]
    ) -> AnsweredCall | None:
        """A call that it gets wrong, among those that part its exponentials from all that have done as well."""
        geometry, name = self._geometry, self._choices.function_for(recipe.scaling)
        # In a wide result the library's own exponential shows by itself, on the checks' many weights.
        own = own_function(self._subject, name, geometry.kind) if geometry.is_coarse else None
        for role in roles(geometry, recipe):
            if (place := (role.chosen, role.top, role.other, recipe.scaling)) in self._parted:
                continue
            others = [each for each in self._choices.exponentials[name] if each != role.chosen]
            rivals: list[Exponential] = [each for each in others if not self._evidence.faults(role.recast(each), 1)]
            rivals += filter(None, [own])
            for arrays in parting_inputs(geometry, self._run, recipe.scaling, role, rivals, self._random):
                example = self._subject(arrays, "two scores on which exponentials differ")
                if not explains(formula, [example]) and not formula.kinds_met(formula.values(example.arrays)) & set(
                    excepted
                ):
                    return example
            self._parted.add(place)
        return None

    def amended(self, recipe: AttentionRecipe, failed: AnsweredCall) -> AttentionRecipe | None:
        """A recipe that is right on an input on which this one has failed, if there is one."""
        geometry = self._geometry
        wrong = wrong_outputs(formula_of(geometry, recipe), failed).reshape(*geometry.counts.shape, -1)
        head, row, _ = map(int, np.unravel_index(wrong.argmax(), wrong.shape))
        if self.exceptable(recipe, failed):
            self._special.add([failed], (head, row))
            recipe, _ = self._special.improved(recipe, self._choices.of_edges, self._evidence)
        else:
            self._evidence.add([failed], (head, row))
            recipe, faults = self._best_for_weights(recipe)
            recipe, faults = self._evidence.improved(recipe, self._choices.of_edges) if faults else (recipe, 0)
            if faults:
                return None
        return recipe if explains(formula_of(geometry, recipe), [failed]) else None

    def exceptable(self, recipe: AttentionRecipe, failed: AnsweredCall) -> tuple[Cause, ...]:
        """The kinds that this input meets, among those whose exception leaves the other checks their force."""
        geometry = self._geometry
        # The -inf of a mask is no overflow, and a score that outweighs a mask is.
        limited = recipe if geometry.visible.all() else replace(recipe, hiding=_LIMITED)
        formula = formula_of(geometry, limited)
        met = formula.kinds_met(formula.values(failed.arrays))
        met -= formula.kinds_met(formula.values(inputs.weighing(geometry, self._random, 1.0)))
        if geometry.format.min_exponent > FLOAT32.min_exponent:
            met.discard(Cause.SUBNORMALS)
        return tuple(kind for kind in _EXCEPTABLE if kind in met)
