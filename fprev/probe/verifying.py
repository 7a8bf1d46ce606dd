"""`fprev.verify`: the checks that made a spec exact, run again on any target."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fprev.inputs.lengths import hard_lengths
from fprev.inputs.seeds import seeded
from fprev.model.arguments import whole_numbers
from fprev.model.errors import FprevError
from fprev.model.numerics.formats import same_bits
from fprev.model.problem.users_arrays import fits_the_result
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec, claim_of, require_arithmetic
from fprev.probe.calling.caller import Caller, Progress, within
from fprev.probe.calling.opening import opened
from fprev.probe.calling.views import Rewired
from fprev.probe.checks.checker import Checker, Mismatch
from fprev.probe.checks.final import FINAL_CHECKS, SCALES_CHECK, STEERED_CHECK, WIRING_CHECK, run_checks
from fprev.probe.scales.floor import check_floor
from fprev.probe.scales.unit_scales import with_unit_scales
from fprev.targets.options import Options
from fprev.targets.protocol import Function
from fprev.targets.request import Request, request_like

log = logging.getLogger(__name__)

RETRIES = 16  # of an input that fails, to tell a fault that comes and goes
MOST_ROUNDS = 10**6


@dataclass(frozen=True)
class Verification:
    """True if the target gave the spec's bits on every input, wherever the spec claims them."""

    calls: int
    checks: Mapping[str, int]  #: inputs that passed, by kind
    mismatch: Mismatch | None
    rounds: int = 1  #: of all the checks, the last of them cut short by any mismatch
    #: How many of ``RETRIES`` more calls on the failing input were wrong, and whether any gave another result.
    recurrences: int = 0
    intermittent: bool = False
    #: For a rule: those that were tried. Any mismatch is at the last.
    lengths: tuple[int, ...] = ()

    def __bool__(self) -> bool:
        return self.mismatch is None


def verify(
    spec: Spec | Rule,
    target: Function,
    *,
    device: str | None = None,
    layout: str | Sequence[str] | None = None,
    settings: Mapping[str, object] | None = None,
    backend: str | None = None,
    seed: int = 1,
    repeat: int = 1,
    progress: Progress | None = None,
) -> Verification:
    """Holds a live target against a spec, at the spec's shape and dtypes; or against a rule, at many lengths.

    The device, layouts and settings are the spec's, as far as the target's backend has them, unless given here.
    ``repeat`` is the number of rounds, each with new inputs; a fault that comes and goes needs many.
    """
    options = Options(device=device, layout=layout, settings=settings, backend=backend)
    if isinstance(spec, Rule):
        return _verify_rule(spec, target, options, seed, repeat, progress)
    require_arithmetic(spec, "verify")
    return verify_request(spec, request_like(spec.domain, target, options), seed, repeat, progress)


def _verify_rule(
    rule: Rule, target: Function, options: Options, seed: int, repeat: int, progress: Progress | None
) -> Verification:
    total = Verification(0, Counter(), None)
    random = seeded(seed)
    lengths = [n for first, last, program in rule.regimes for n in hard_lengths(program.plan, first, last, random)]
    # All that surrounds the sum of a function is checked at one length.
    example = rule.function.length if rule.function else 0
    in_full = min(lengths, key=lambda n: abs(n - example))
    for n in lengths:
        spec = rule.bare_spec(n)
        request = request_like(spec.domain, target, options)
        own = verify_request(spec, request, seed, repeat, within(progress, f"n={n}"), only_the_order=n != in_full)
        checks = Counter(total.checks) + Counter(own.checks)
        total = replace(own, calls=total.calls + own.calls, checks=checks, lengths=(*total.lengths, n))
        if not total:
            break
    return total


def verify_request(
    spec: Spec, request: Request, seed: int, repeat: int, progress: Progress | None, only_the_order: bool = False
) -> Verification:
    """As ``verify``. For a function of vectors, ``only_the_order`` of its sums may be checked, which is far quicker."""
    if not 1 <= whole_numbers("repeat", [repeat])[0] <= MOST_ROUNDS:
        raise FprevError(f"repeat must be from 1 to {MOST_ROUNDS:,}")
    random = seeded(seed)
    passed = Counter[str]()
    with opened(request) as target:
        real = Caller(request, target, progress)
        real.require_result(spec.domain.result)
        if not real.domain.wiring.is_known:
            real = _with_the_wiring_of(spec, real, request.label)
        for rounds in range(1, repeat + 1):
            with real.phase(f"round {rounds}" if repeat > 1 else "checks"):
                mismatch = _first_mismatch(spec, real, random, passed, only_the_order)
                if mismatch:
                    log.info("the check on %s fails; trying that input again", mismatch.check)
                    recurrences, intermittent = _retry(real, mismatch)
                    return Verification(real.calls.total(), passed, mismatch, rounds, recurrences, intermittent)
    return Verification(real.calls.total(), passed, None, repeat)


def _first_mismatch(
    spec: Spec, real: Caller, random: np.random.Generator, passed: Counter[str], only_the_order: bool
) -> Mismatch | None:
    """Runs one round of the checks."""
    if spec.formula:
        from fprev.probe.functions.formula_checks import first_mismatch, mismatch_among
        from fprev.probe.functions.order_trials import order_trials
        from fprev.probe.functions.subject import Subject

        if only_the_order:
            return mismatch_among([order_trials], Subject(real, random), spec.formula, (), passed)
        function = spec.inner.function if spec.inner else None
        return first_mismatch(Subject(real, random), spec.formula, function, spec.evidence.excepted, passed)
    claim = claim_of(spec, "verify")
    mismatch = with_unit_scales(real).run_checks(claim, [STEERED_CHECK, *FINAL_CHECKS], random, passed)
    if spec.domain.scale_shapes and not mismatch:
        checker = Checker(real, claim, random, passed)
        return run_checks(checker, [WIRING_CHECK, SCALES_CHECK]) or check_floor(checker)
    return mismatch


def _with_the_wiring_of(spec: Spec, caller: Caller, label: str) -> Caller:
    own = caller.domain
    if not fits_the_result(own.result_shape, spec.domain):
        raise FprevError(f"{label} returns shape {own.result_shape}, but the spec is for {spec.domain.result_shape}")
    return Rewired(caller, replace(spec.domain, layouts=own.layouts, device=own.device))


def _retry(caller: Caller, mismatch: Mismatch) -> tuple[int, bool]:
    """How often the input that failed fails again, and whether it ever gives another result."""
    cell = caller.domain.cell(mismatch.output)
    again = np.array([caller.run(mismatch.operands, "the input that failed")[cell] for _ in range(RETRIES)])
    right, alike = (same_bits(again, np.full(RETRIES, each)) for each in (mismatch.expected, mismatch.got))
    return int(np.count_nonzero(~right)), not alike.all()
