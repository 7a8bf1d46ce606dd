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
from fprev.model.problem.operands import fits_the_result
from fprev.model.replay.claim import Claim
from fprev.model.rules.rule import Rule, spec_by
from fprev.model.spec.spec import Spec, claim_of, require_arithmetic
from fprev.probe.calling.caller import Caller, Progress, within
from fprev.probe.calling.opening import opened
from fprev.probe.checks.borders import check_borders
from fprev.probe.checks.checker import Checker
from fprev.probe.checks.classes import check_classes
from fprev.probe.checks.mismatch import Mismatch
from fprev.probe.checks.scales import check_scales, has_scales_to_check
from fprev.probe.checks.whole import check_whole
from fprev.probe.checks.wiring import WiringCheck
from fprev.probe.scales.floor import check_floor
from fprev.probe.windows.phases import phase_of_row
from fprev.probe.windows.vouching import Vouching
from fprev.probe.windows.whole import check_whole_inputs
from fprev.probe.wiring.views import View
from fprev.targets.options import Options
from fprev.targets.protocol import Function
from fprev.targets.request import Request, request_like

log = logging.getLogger(__name__)

RETRIES = 16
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
    total, random = Verification(0, Counter(), None), seeded(seed)
    for first, last, program in rule.regimes:
        for n in hard_lengths(program.plan, first, last, random):
            spec = spec_by(program, rule.domain, n)
            request = request_like(spec.domain, target, options)
            own = verify_request(spec, request, seed, repeat, within(progress, f"n={n}"))
            checks = Counter(total.checks) + Counter(own.checks)
            total = replace(own, calls=total.calls + own.calls, checks=checks, lengths=(*total.lengths, n))
            if not total:
                return total
    return total


def verify_request(spec: Spec, request: Request, seed: int, repeat: int, progress: Progress | None) -> Verification:
    if not 1 <= whole_numbers("repeat", [repeat])[0] <= MOST_ROUNDS:
        raise FprevError(f"repeat must be from 1 to {MOST_ROUNDS:,}")
    random, passed = seeded(seed), Counter[str]()
    with opened(request) as target:
        real = Caller(request, target, progress)
        real.require_result(spec.domain.result)
        real = _as_wired_in(spec, real, request.label)
        view = View(real)
        claim = Claim(view.caller.domain, list(map(view.lower, spec.classes)), spec.outputs, spec.evidence.excepted)
        for rounds in range(1, repeat + 1):
            with real.phase(f"round {rounds}" if repeat > 1 else "checks"):
                checker = Checker(view.caller, claim, random, passed)
                if mismatch := _check_windows(checker) if spec.domain.wired else _check_grid(checker):
                    mismatch = replace(mismatch, operands=view.real_operands(mismatch.operands))
                if mismatch := mismatch or _check_scales(view, spec, random, passed):
                    log.info("the check on %s fails; trying that input again", mismatch.check)
                    retried = _retry(real, spec, mismatch)
                    return Verification(real.calls.total(), passed, mismatch, rounds, *retried)
    return Verification(real.calls.total(), passed, None, repeat)


def _as_wired_in(spec: Spec, caller: Caller, label: str) -> Caller:
    """A target that was given only its inputs is held to the spec's wiring."""
    own = caller.domain
    if not own.wired:
        return caller
    if not fits_the_result(own.result_shape, spec.domain):
        raise FprevError(f"{label} returns shape {own.result_shape}, but the spec is for {spec.domain.result_shape}")
    return caller.seen_as(caller.target, replace(spec.domain, layouts=own.layouts, device=own.device))


def _check_grid(checker: Checker) -> Mismatch | None:
    return check_classes(checker) or check_whole(checker) or check_borders(checker)


def _check_windows(checker: Checker) -> Mismatch | None:
    phases, claim = phase_of_row(checker.domain), checker.claim
    vouching = Vouching(checker.caller, phases, checker.random, checker.passed)
    steered = (
        vouching.first_mismatch(program, claim.outputs.among([number])) for number, program in claim.programs.items()
    )
    return next(filter(None, steered), None) or check_whole_inputs(checker, phases)


def _retry(caller: Caller, spec: Spec, mismatch: Mismatch) -> tuple[int, bool]:
    cell = spec.domain.cell(mismatch.output)
    again = np.array([caller.run(mismatch.operands, "the input that failed")[cell] for _ in range(RETRIES)])
    right, alike = (same_bits(again, np.full(RETRIES, each)) for each in (mismatch.expected, mismatch.got))
    return int(np.count_nonzero(~right)), not alike.all()


def _check_scales(view: View, spec: Spec, random: np.random.Generator, passed: Counter[str]) -> Mismatch | None:
    claim = claim_of(spec, "verify")
    if spec.domain.wired or not has_scales_to_check(claim):
        return None
    checker = Checker(view.real, claim, random, passed)
    mismatch = (WiringCheck(checker).misplaced() if spec.domain.scale_shapes else None) or check_scales(checker)
    mismatch = mismatch or check_floor(checker)
    view.reset()
    return mismatch
