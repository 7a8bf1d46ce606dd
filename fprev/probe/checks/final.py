"""The one list of final checks, which `reveal` and `verify` run for every wiring; and what a failure means."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fprev.inputs.families import FLUSHABLE_TERMS, ORDINARY, SPARSE, SPARSE_TERMS, SPECIAL
from fprev.inputs.near_node import draw_near, huge_exponents, ordinary_exponents, tiny_exponents
from fprev.model.numerics.formats import Floats, convert, differ, same_bits, widen
from fprev.model.problem.operands import Operands
from fprev.model.problem.strand_wiring import StrandWiring
from fprev.model.problem.strands import ABSENT
from fprev.model.replay.weights import Weights
from fprev.probe.calling.journal import Contradicted, digest_of
from fprev.probe.checks.borders import border_inputs
from fprev.probe.checks.checker import Checked, Checker, CheckInput, Mismatch, whole_operands
from fprev.probe.checks.grid_inputs import GridInputs
from fprev.probe.checks.window_inputs import WindowInputs
from fprev.probe.checks.wiring_inputs import WiringInputs
from fprev.probe.symptoms import Refusal, Symptom, Unmodelled, Why

log = logging.getLogger(__name__)

#: With so few terms there is little to steer, but this many inputs aimed at the one or two nodes cover the range.
_FEW_LEAVES = 3
_FEW_LEAVES_INPUTS = 400
#: Of the special values, once one has failed. Each round may find another kind that has to be excepted.
_MORE_ROUNDS = 2
_MOST_FAILURES_TRIED = 32  # the latest; each is a call and a whole replay
#: Tries before a failure is put down to the zeros of its input, or to the terms of other outputs.
_FILLINGS_OF_ZEROS, _FILLINGS_OF_OTHERS = 4, 32


class FinalCheck(NamedTuple):
    name: str
    inputs: Callable[[WiringInputs], Checked]
    #: Whether a mismatch may be excused, by an exception for a kind of input that it meets.
    is_special: bool = False


def _special_values(given: WiringInputs) -> Checked:
    yield from given.drawn(FLUSHABLE_TERMS, may_pool=False)
    # One excepted row excuses a whole call, which must then hold no other input.
    yield from given.drawn(SPECIAL, may_pool=not given.checker.has_exceptions)


def _few_terms(given: WiringInputs) -> Checked:
    lone = given.domain.plain
    if lone.leaves <= _FEW_LEAVES:
        ranges = [ordinary_exponents, tiny_exponents, huge_exponents]
        (case,) = draw_near(ranges, 1, lone, given.claim.arithmetics[0], list(range(lone.leaves)), given.random)
        yield from given.dots("ties and edges", case.x[:_FEW_LEAVES_INPUTS], case.y[:_FEW_LEAVES_INPUTS])


def _twins_part_again(given: WiringInputs) -> Checked:
    """Repeats the inputs that parted *twins*: outputs that disagreed, but are computed alike, and so may race."""
    caller = given.checker.caller
    if not given.checker.has_twins:
        return ()
    if not caller.journal.has_all_partings:
        raise Unmodelled(Symptom.TWINS_DIFFER)
    for arrays, digest in caller.journal.partings:
        if digest_of(caller.run(arrays, "an earlier input")[caller.steady]) != digest:
            raise Unmodelled(Symptom.TWINS_DIFFER)
    return ()


def _partings(given: WiringInputs) -> Checked:
    """The inputs that parted twins. If those do not race, an exception has to account for each."""
    if given.checker.has_twins:
        for arrays, _ in given.checker.caller.journal.partings:
            yield CheckInput("inputs on which outputs disagree", arrays)


def _more_exceptions(given: WiringInputs) -> Checked:
    for _ in range(_MORE_ROUNDS if given.checker.excuses else 0):
        afresh = inputs_for(given.checker)
        yield from _special_values(afresh)
        yield from afresh.beside_special_values()
    given.checker.settle_exceptions()


def _earlier_failures(given: WiringInputs) -> Checked:
    """The inputs that defeated some class. They may show a rare fault of all, which the others escaped by luck."""
    if not given.claim.covers_all:
        for arrays, _, _ in given.checker.caller.journal.failures[-_MOST_FAILURES_TRIED:]:
            yield CheckInput("inputs that other outputs failed", arrays)


def _scales(given: WiringInputs) -> Checked:
    weights = given.claim.weights
    has_scales = given.domain.scale_shapes or weights.terms < 0 or (given.domain.bias and weights != Weights())
    return given.scaled() if has_scales else ()


def _earlier_probes(given: WiringInputs) -> Checked:
    """Holds the claim to the journal. That takes no call, unless replay contradicts an answer."""
    caller = given.checker.caller
    if not (probe := caller.journal.first_contradicted(given.claim)):
        return ()
    log.info("an earlier probe gave %s in output %s, which replay does not", probe.result.hex(), probe.cell)
    again = caller.run(probe.arrays, "an earlier probe")
    if differ(again[probe.cell], widen(probe.result)):
        raise Refusal(_why_not_repeated(probe, again, given.checker))
    if probe.is_masked:
        raise Refusal(Symptom.MASKED_DIFFERS)
    raise Unmodelled(Symptom.CONTRADICTS_A_PROBE)


#: A reveal makes this check while it finds the classes, and `verify` before all the others.
STEERED_CHECK = FinalCheck("steered inputs", lambda given: given.steered())
WIRING_CHECK = FinalCheck("the wiring", lambda given: given.distinct_elements())
SCALES_CHECK = FinalCheck("scales", _scales)
#: The checks that need nothing but a claim. A kernel may choose its path by a whole operand, so not all are pooled.
VALUE_CHECKS = (
    WIRING_CHECK,
    FinalCheck("ordinary values", lambda given: given.drawn(ORDINARY, may_pool=True)),
    FinalCheck("sparse terms", lambda given: given.drawn(SPARSE_TERMS, may_pool=False)),
    FinalCheck("special values", _special_values, is_special=True),
    FinalCheck("full significands", lambda given: given.full_significands()),
    FinalCheck("outputs beside special values", lambda given: given.beside_special_values(), is_special=True),
    FinalCheck("NaN in half of an operand", lambda given: given.half_nan(), is_special=True),
    FinalCheck("the ends of the range", lambda given: given.range_ends(), is_special=True),
    FinalCheck("sums of few terms", _few_terms, is_special=True),
)
#: All of them, in order. The journal comes last, since only by then are the exceptions settled.
FINAL_CHECKS = (
    FinalCheck("twins", _twins_part_again),
    *VALUE_CHECKS,
    FinalCheck("inputs that parted twins", _partings, is_special=True),
    FinalCheck("more special values", _more_exceptions, is_special=True),
    FinalCheck("the borders of what is excepted", border_inputs),
    FinalCheck("earlier failures", _earlier_failures),
    SCALES_CHECK,
    FinalCheck("earlier probes", _earlier_probes),
)


def inputs_for(checker: Checker) -> WiringInputs:
    return WindowInputs(checker) if isinstance(checker.domain.wiring, StrandWiring) else GridInputs(checker)


def run_checks(checker: Checker, checks: Sequence[FinalCheck]) -> Mismatch | None:
    """Runs these checks in turn, and returns the first mismatch."""
    given = inputs_for(checker)
    for check in checks:
        log.debug("checking %s", check.name)
        if mismatch := checker.first_mismatch(check.inputs(given), check.is_special):
            return mismatch
    return None


def why_not_claimed(checker: Checker) -> Why | None:
    """Runs the final checks, and returns why the claim fails, or None if it holds.

    The claim gets the exceptions that it needs. The target is refused if not even the trees hold.
    """
    log.info("checking whole results: the wiring, then ordinary, sparse and special values")
    try:
        mismatch = run_checks(checker, FINAL_CHECKS)
    except Unmodelled as unmodelled:
        return unmodelled.why
    if mismatch is None:
        return None
    require_a_tree_despite(mismatch, checker)
    with suppress(Unmodelled):  # the journal may yet refuse the tree
        _earlier_probes(inputs_for(checker))
    return Symptom.FAILS_A_CHECK.given(check=mismatch.check)


def require_a_tree_despite(mismatch: Mismatch, checker: Checker) -> None:
    """Refuses the target if a mismatch shows more than an unknown arithmetic: a race, a stray or skipped zeros."""
    log.info("the check on %s fails in %d output(s), as in %s", mismatch.check, mismatch.outputs, mismatch.output)
    log.info("replay gives %s there, and the target %s", mismatch.expected.hex(), mismatch.got.hex())
    checker.caller.require_steady(mismatch.operands, 3, mismatch.results)
    inputs_for(checker).blame(mismatch)
    if mismatch.check == SPARSE and _agrees_without_zeros(mismatch, checker):
        x, y, _ = checker.domain.wiring.roles
        window = checker.domain.terms(*checker.domain.cell(mismatch.output))
        factors = (mismatch.operands[it].flat[window[it][window[it] != ABSENT]] for it in (x, y) if it is not None)
        raise Refusal(Symptom.SPARSE_DIFFERS, zeros=max(np.mean(each == 0) for each in factors))


def _agrees_without_zeros(mismatch: Mismatch, checker: Checker) -> bool:
    """Whether the least numbers in place of the zeros mend it. If not, the arithmetic merely failed here first."""
    domain = checker.domain
    row, column = np.array(domain.cell(mismatch.output))[:, None]
    for _ in range(_FILLINGS_OF_ZEROS):
        arrays = []
        for array, format in zip(mismatch.operands, domain.dtypes, strict=True):
            least = np.ldexp(checker.random.choice([-1.0, 1.0], array.shape), format.min_exponent)
            arrays.append(convert(np.where(array == 0, least, widen(array)), format))
        expected = checker.claim.results_at(Operands.of(domain, arrays), (row, column))
        if not same_bits(checker.caller.run(arrays, "tiny terms in place of zeros")[row, column], expected).all():
            return False
    return True


def _why_not_repeated(probe: Contradicted, again: Floats, checker: Checker) -> Symptom:
    """Why a probe gave another result ``again``: a race, or an effect of other outputs' terms.

    The probe may have shared its first call with others, whereas the second had only its own terms.
    """
    caller = checker.caller
    domain = checker.domain
    random = checker.random
    if domain.grid == (1, 1):
        return Symptom.UNSTEADY
    caller.require_steady(probe.arrays, 3, again)
    operands = [widen(each) for each in whole_operands(domain, probe.arrays)]
    for turn in range(_FILLINGS_OF_OTHERS):
        arrays = []
        for values, elements in zip(operands, domain.terms(*probe.cell), strict=True):
            # Other outputs get zeros at first, and then values of the probe's sizes, whose sums must be rounded.
            sizes = random.choice(np.unique(values), values.shape) if turn else 0.0
            array = np.asarray(sizes * random.uniform(-1, 1, values.shape))
            own = elements[elements != ABSENT]
            array.flat[own] = values.flat[own]
            arrays.append(array)
        results = caller.run(arrays, "an earlier probe, beside other terms")
        if differ(results[probe.cell], again[probe.cell]):
            caller.require_steady(arrays, 3, results)
            return Symptom.DISTURBED
    return Symptom.PROBE_NOT_REPEATED
