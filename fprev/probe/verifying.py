"""`fprev.verify`: the checks that made a spec exact, run again on any target."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.outputs import OutputMap
from fprev.model.record import OutputClass
from fprev.model.replay import Program
from fprev.model.spec import Spec
from fprev.probe.block_view import BlockView
from fprev.probe.caller import Caller, Progress
from fprev.probe.examiner import Examiner
from fprev.probe.revealing import seeded
from fprev.probe.scaled_checks import ScaledChecks
from fprev.probe.steering import main_plan, underflow_plan
from fprev.probe.whole_checks import Mismatch, check_whole
from fprev.targets.protocol import Function
from fprev.targets.request import Options, request_like


class OtherResultType(FprevError):
    """The target returns another dtype than the spec's, so there are no bits to compare."""


@dataclass(frozen=True)
class Verification:
    """True if the target gave the spec's bits on every input."""

    calls: int
    checks: Mapping[str, int]  #: inputs that passed, by kind
    mismatch: Mismatch | None

    def __bool__(self) -> bool:
        return self.mismatch is None


def verify(
    spec: Spec,
    target: Function,
    *,
    device: str | None = None,
    layout: str | Sequence[str] | None = None,
    settings: Mapping[str, object] | None = None,
    backend: str | None = None,
    seed: int = 1,
    progress: Progress | None = None,
) -> Verification:
    """Holds a live target against a spec, at the spec's shape and dtypes.

    The device, layouts and settings are the spec's, as far as the target's backend has them, unless given here.
    """
    spec.exact_classes("verify")
    random, passed = seeded(seed), Counter[str]()
    request = request_like(
        spec.domain, target, Options(device=device, layout=layout, settings=settings, backend=backend)
    )
    with request.open() as opened, np.errstate(all="ignore"):
        view = BlockView(request.domain, opened) if spec.domain.block else None
        caller = Caller(replace(request, domain=view.domain) if view else request, view or opened, progress)
        if caller.domain.result != spec.domain.result:
            raise OtherResultType(
                f"{request.label} returns {caller.domain.result}, but the spec is for {spec.domain.result}"
            )
        with caller.phase("checks"):
            mismatch = _check(
                caller,
                list(map(view.lower, spec.classes)) if view else spec.classes,
                spec.outputs,
                random,
                passed,
            )
        if view and mismatch:
            mismatch = replace(mismatch, operands=view.real_operands(mismatch.operands))
        elif view:
            real = Caller(request, opened, progress, caller.calls)
            with real.phase("checks"):
                mismatch = ScaledChecks(real, random).mismatch(spec.classes, spec.outputs, passed)
    return Verification(caller.calls.total(), passed, mismatch)


def _check(
    caller: Caller,
    classes: Sequence[OutputClass],
    outputs: OutputMap,
    random: np.random.Generator,
    passed: Counter[str],
) -> Mismatch | None:
    domain, grid, programs = caller.domain, outputs.grid(), []
    for number, each in enumerate(classes):
        assert each.arithmetic
        program, examiner = (
            Program(domain, each.tree, each.arithmetic),
            Examiner(caller, grid == number, random),
        )
        programs.append(program)
        plan = main_plan(domain, each.arithmetic) + underflow_plan(domain, each.arithmetic)
        failure = examiner.find_failure(program, plan, strict=True)
        if failure := failure or examiner.find_extreme_failure(program, each.tree, each.arithmetic, strict=True):
            expected = np.where(grid == number, failure.expected, failure.results)
            return Mismatch.find(
                domain, failure.check, caller.dot_arrays(failure.x, failure.y), failure.results, expected
            )
        passed += examiner.passed
    return check_whole(caller, programs, outputs, random, passed)
