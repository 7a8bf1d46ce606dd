"""Bringing back what a view has hidden, a bias, a sign or the scale operands, and checking the whole again.

Each function takes a draft of the view, and returns one of the target beneath it.
"""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np

from fprev.inputs.scaled import scaled_inputs
from fprev.model.numerics.formats import FLOAT32
from fprev.model.replay.weights import Weights
from fprev.model.summation.record import OutputClass
from fprev.probe.arithmetic.variants import with_each_zero, with_finish_in_a_step
from fprev.probe.calling.caller import Caller
from fprev.probe.checks.checker import Checker, Mismatch
from fprev.probe.checks.final import SCALES_CHECK, STEERED_CHECK, VALUE_CHECKS, WIRING_CHECK, FinalCheck, run_checks
from fprev.probe.checks.grid_inputs import GridInputs
from fprev.probe.checks.strays import require_own_terms
from fprev.probe.draft import Draft
from fprev.probe.scales.bias import constants_of_the_bias, ways_to_add
from fprev.probe.scales.choosing import completed
from fprev.probe.scales.floor import check_floor, measure_floor, with_floor
from fprev.probe.scales.negative import ways_to_negate
from fprev.probe.scales.scale_operands import ways_to_scale
from fprev.probe.scales.unit_scales import UnitScales
from fprev.probe.symptoms import Refusal, Symptom

_ROUNDS_OF_SIGNS = 12  # a stray element of the bias escapes each with odds of a half
#: Parameters of a unit that real scales expose, and those that they do if they reach both ends of float32's range.
_SHOWN_BY_SCALES = {"alignment", "normalises_subnormals"}
_SHOWN_BY_WIDE_SCALES = {"overflows_to_infinity", "product_limit"}
#: A wrong choice is likeliest to fail the scales, so those come first.
_check_all = partial(run_checks, checks=[SCALES_CHECK, STEERED_CHECK, *VALUE_CHECKS])
_NODES_CHECK = FinalCheck("single nodes", lambda given: GridInputs(given.checker).single_nodes())


def with_bias(caller: Caller, terms: Draft, rough: Weights, random: np.random.Generator) -> Draft:
    """The draft with its bias. ``terms`` is that of the terms alone, negated if they count negatively.

    Only replay tells where the bias joins, so no arithmetic means no tree.
    """
    domain = caller.domain
    classes, _ = terms.merged()
    why = Symptom.ODD_BIAS.given(bias=float(rough.bias), terms=float(rough.terms))
    if not all(each.arithmetic for each in classes):
        raise Refusal.of(why)
    alpha = terms.claim().weights.terms * (1 if rough.terms > 0 else -1)

    def candidates(given: OutputClass) -> Iterator[list[OutputClass]]:
        for signed in ways_to_negate(domain, given) if alpha < 0 else [given]:
            yield from ways_to_add(domain, betas, signed)

    with caller.phase("checks"):
        betas = constants_of_the_bias(caller, classes[0].tree, Weights(alpha, rough.bias))
        places = list(dict.fromkeys(alike[0].tree for alike in candidates(classes[0])))
        inputs = list(scaled_inputs(domain, places, Weights(alpha, Fraction(betas[0])), random))
        found = completed(replace(terms, caller=caller), inputs, candidates, _check_all, why, random)
        if not all(each.arithmetic for each in found.classes if each.found):
            _require_own_bias(caller, betas[0], random)
    if not found.has_arithmetic:
        raise Refusal.of(why)
    return replace(found, classes=[each if each.arithmetic else replace(each, found=None) for each in found.classes])


def _require_own_bias(caller: Caller, beta: float, random: np.random.Generator) -> None:
    """Refuses the target unless, with no terms, each output has the sign of its own element of the bias."""
    domain = caller.domain
    port = caller.domain.einsum.bias
    assert port
    for _ in range(_ROUNDS_OF_SIGNS):
        bias = random.choice([-1.0, 1.0], port.shape)
        results = caller.run([*[0.0] * domain.factors, bias], "a bias alone")
        if (wrong := (np.sign(results * beta) != port.matrix(bias)) & caller.steady).any():
            cell = divmod(int(wrong.argmax()), domain.grid[1])
            raise Refusal(Symptom.STRAY_BIAS, cell=cell, output=f"output {domain.output(*cell)}")


def with_sign(caller: Caller, negated: Draft, random: np.random.Generator) -> Draft:
    domain = caller.domain
    found = replace(negated, caller=caller)
    if not found.has_arithmetic:
        return found

    def candidates(given: OutputClass) -> Iterator[list[OutputClass]]:
        for signed in ways_to_negate(domain, given):
            arithmetic = signed.arithmetic
            assert arithmetic
            if arithmetic.finish.constant < 0:
                arithmetic = next(with_finish_in_a_step(domain, given.tree, arithmetic))
            nodes = np.flatnonzero(arithmetic.nodes_where(lambda step: step.scales_of(None))).tolist()
            yield from with_each_zero(domain, given.tree, arithmetic, nodes)

    claim = negated.claim()
    inputs = list(scaled_inputs(domain, [claim.classes[0].tree], claim.weights.times(Fraction(-1)), random))
    with caller.phase("checks"):
        return completed(found, inputs, candidates, _check_all, Symptom.ODD_SIGN.given(), random)


def with_scales(view: UnitScales, viewed: Draft, random: np.random.Generator) -> Draft:
    real = view.real
    domain = view.real.domain
    found = replace(viewed.changed(view.real_class, Symptom.TOO_FEW_BLOCKS.given()), caller=real)
    if not (found.has_arithmetic and domain.scale_shapes):
        return found
    known = next(iter(found.claim().programs.values()))
    has_one_weight = known.weights.terms == known.weights.bias or not domain.bias

    def check(checker: Checker) -> Mismatch | None:
        mismatch = run_checks(checker, [SCALES_CHECK]) or check_floor(checker)
        if not (mismatch or has_one_weight):
            mismatch = run_checks(checker, [WIRING_CHECK])
        if mismatch or domain.block:
            return mismatch
        # The steps have changed since the view was checked.
        mismatch = view.run_checks(checker.claim, [_NODES_CHECK, *VALUE_CHECKS], random, checker.passed)
        return mismatch and replace(mismatch, check="scales of 1")

    with real.phase("checks"):
        if has_one_weight:
            found.checks += require_own_terms(real, real.steady, float(known.weights.terms), random)
        if domain.block:
            found = _with_any_floor(view, found)
        candidates = partial(view.variants, found.not_observable) if domain.block else partial(ways_to_scale, domain)
        symptom = Symptom.ODD_BLOCK_SCALES if domain.block else Symptom.ODD_SCALES
        inputs = list(scaled_inputs(domain, [known.tree], known.weights, random))
        found = completed(found, inputs, candidates, check, symptom.given(), random)
    if domain.block and found.has_arithmetic:
        found.not_observable -= _SHOWN_BY_SCALES
        if domain.block.scale.max_exponent >= FLOAT32.max_exponent:
            found.not_observable -= _SHOWN_BY_WIDE_SCALES
    return found


def _with_any_floor(view: UnitScales, found: Draft) -> Draft:
    """The draft with its unit's floor. That comes first, since the inputs for other parameters may meet it."""
    classes, outputs = found.merged()
    number = next(number for number, each in enumerate(classes) if each.arithmetic)
    (simplest,) = next(view.variants(found.not_observable, classes[number]))
    floor = measure_floor(view.real, simplest, outputs.first_cell(number))
    if floor is None:
        return found
    found.not_observable.discard("floor")
    return found.changed(partial(with_floor, floor=floor))
