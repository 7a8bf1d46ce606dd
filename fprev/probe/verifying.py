"""`fprev.verify`: the checks that made a spec exact, run again on any target."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.replay import Program
from fprev.model.spec import Spec
from fprev.probe.caller import Caller, Progress
from fprev.probe.examiner import Examiner
from fprev.probe.revealing import seeded
from fprev.probe.steering import underflow_plan, main_plan
from fprev.probe.whole_checks import Mismatch, check_whole
from fprev.targets.protocol import Function
from fprev.targets.request import request_like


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
    classes, random = spec.exact_classes("verify"), seeded(seed)
    request = request_like(spec.domain, target, device, layout, settings, backend)
    passed: Counter[str] = Counter()
    with request.open() as opened, np.errstate(all="ignore"):
        caller = Caller(request, opened, progress)
        domain = caller.domain
        if domain.result != spec.domain.result:
            raise FprevError(f"{request.label} returns {domain.result}, but the spec is for {spec.domain.result}")
        programs, grid = [Program(domain, *each) for each in classes], spec.outputs.grid()
        with caller.phase("checks"):
            for number, ((tree, arithmetic), program) in enumerate(zip(classes, programs, strict=True)):
                examiner = Examiner(caller, grid == number, random)
                plan = main_plan(domain, arithmetic) + underflow_plan(domain, arithmetic)
                failure = examiner.find_failure(program, plan, strict=True)
                if failure := failure or examiner.find_tie_failure(program, tree, arithmetic, strict=True):
                    expected = np.where(grid == number, failure.expected, failure.results)
                    arrays = caller.dot_arrays(failure.x, failure.y)
                    return Verification(caller.calls.total(), passed, Mismatch.find(domain, failure.check, arrays, failure.results, expected))
                passed += examiner.passed
            mismatch = check_whole(caller, programs, spec.outputs, random, passed)
    return Verification(caller.calls.total(), passed, mismatch)
