"""The last word on a spec whose classes have each passed their own checks."""

import logging

import numpy as np

from fprev.inputs.families import SPARSE
from fprev.model.numerics.formats import Floats, convert, differ, same_bits, widen
from fprev.model.problem.operands import Operands
from fprev.probe.calling.journal import Dissent
from fprev.probe.checks.borders import check_borders
from fprev.probe.checks.checker import Checker, fewest_exceptions
from fprev.probe.checks.mismatch import Mismatch
from fprev.probe.checks.scales import check_scales, has_scales_to_check
from fprev.probe.checks.significands import SignificandCheck
from fprev.probe.checks.whole import check_special_values, check_whole
from fprev.probe.symptoms import Refusal, Symptom, Why
from fprev.probe.wiring.blame import WIRING, blame_an_element

log = logging.getLogger(__name__)

_FILLINGS = 4
_FILLINGS_OF_OTHERS = 32
#: Of the special values, once one has failed. Each round may find another kind that has to be excepted.
_MORE_ROUNDS = 2
_MOST_FAILURES_TRIED = 32


def why_not_claimed(checker: Checker, has_twins: bool) -> Why | None:
    """None if the claim holds, with the exceptions that this gives it. Refuses if not even its trees do.

    Twins are sets of outputs that were told apart, and then found to be computed alike.
    """
    caller, claim = checker.caller, checker.claim
    if has_twins and not caller.journal.partings_recur(
        lambda x, y: caller.on_dot(x, y, "an earlier input")[caller.steady]
    ):
        return Symptom.TWINS_DIFFER.given()
    mismatch = check_whole(checker)
    if has_twins:  # then some input parted them, and an exception has to account for it
        xs, ys, _ = map(np.array, zip(*caller.journal.partings, strict=True))
        mismatch = mismatch or checker.compare_dots("inputs on which outputs disagree", xs, ys, is_special=True)
    if checker.needs:
        for _ in range(_MORE_ROUNDS):
            mismatch = mismatch or check_special_values(checker) or SignificandCheck(checker).beside_special_values()
        claim.excepted = fewest_exceptions(checker.needs)
        log.info("replay does not hold for: %s", ", ".join(claim.excepted))
    checker.needs = None
    mismatch = mismatch or check_borders(checker) or _check_earlier_failures(checker)
    mismatch = mismatch or (check_scales(checker) if has_scales_to_check(claim) else None)
    if mismatch:
        require_a_tree_despite(mismatch, checker)
    dissent = caller.journal.first_dissent(claim)
    if dissent:
        log.info("an earlier probe gave %s in output %s, which replay does not", dissent.result.hex(), dissent.cell)
        again = caller.run(caller.dot_arrays(dissent.x, dissent.y), "an earlier probe")
        if differ(again[dissent.cell], widen(dissent.result)):
            raise Refusal(_why_not_repeated(dissent, again, checker))
        if dissent.is_masked:
            raise Refusal(Symptom.MASKED_DIFFERS)
    if mismatch:
        return Symptom.FAILS_A_CHECK.given(check=mismatch.check)
    return Symptom.CONTRADICTS_A_PROBE.given() if dissent else None


def _why_not_repeated(dissent: Dissent, again: Floats, checker: Checker) -> Symptom:
    """The probe shared its call with others, whereas in ``again`` all outputs had its terms. So the inputs differed."""
    caller, domain, random = checker.caller, checker.domain, checker.random
    if domain.grid == (1, 1):
        return Symptom.UNSTEADY
    alike = caller.dot_arrays(dissent.x, dissent.y)
    caller.require_steady(alike, 3, again)
    for turn in range(_FILLINGS_OF_OTHERS):
        arrays = []
        for port, values in zip(domain.wiring.operands, alike, strict=True):
            # Other outputs get zeros at first, and then values of the probe's sizes, whose sums must be rounded.
            sizes = random.choice(np.unique(values), port.shape) if turn else 0.0
            array = sizes * random.uniform(-1, 1, port.shape)
            own = port.index(*dissent.cell, np.arange(domain.length))
            array[own] = np.broadcast_to(values, port.shape)[own]
            arrays.append(array)
        results = caller.run(arrays, "an earlier probe, beside other terms")
        if differ(results[dissent.cell], again[dissent.cell]):
            caller.require_steady(arrays, 3, results)
            return Symptom.DISTURBED
    return Symptom.PROBE_NOT_REPEATED


def _check_earlier_failures(checker: Checker) -> Mismatch | None:
    """What defeated one class may be a rare fault of them all, which the others escaped by luck."""
    failures = checker.caller.journal.failures[-_MOST_FAILURES_TRIED:]
    if checker.claim.covers_all or not failures:
        return None
    xs, ys, _, _ = map(np.array, zip(*failures, strict=True))
    return checker.compare_dots("inputs that other outputs failed", xs, ys)


def require_a_tree_despite(mismatch: Mismatch, checker: Checker) -> None:
    caller = checker.caller
    log.info(
        "the check on %s fails in %d output(s); in %s replay gives %s, and the target %s",
        mismatch.check,
        mismatch.outputs,
        mismatch.output,
        mismatch.expected.hex(),
        mismatch.got.hex(),
    )
    caller.require_steady(mismatch.operands, 3, mismatch.results)
    weights = checker.claim.weights
    if mismatch.check == WIRING and weights.terms == weights.bias:
        blame_an_element(caller, mismatch.operands, caller.domain.cell(mismatch.output), float(weights.terms))
    if mismatch.check == SPARSE and _agrees_without_zeros(mismatch, checker):
        zeros = max(np.mean(each == 0) for each in mismatch.operands[: caller.domain.factors])
        raise Refusal(Symptom.SPARSE_DIFFERS, zeros=zeros)


def _agrees_without_zeros(mismatch: Mismatch, checker: Checker) -> bool:
    """With the least numbers in their place. If not, the arithmetic is at fault, and it merely showed here first."""
    caller, domain, random = checker.caller, checker.domain, checker.random
    row, column = (np.array([index]) for index in domain.cell(mismatch.output))
    for _ in range(_FILLINGS):
        arrays = []
        for array, format in zip(mismatch.operands, domain.dtypes, strict=True):
            least = np.ldexp(random.choice([-1.0, 1.0], array.shape), format.min_exponent)
            arrays.append(convert(np.where(array == 0, least, widen(array)), format))
        expected = checker.claim.results_at(Operands.of(domain, arrays), (row, column))
        if not same_bits(caller.run(arrays, "tiny terms in place of zeros")[row, column], expected).all():
            return False
    return True
