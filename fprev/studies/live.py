"""Live targets as sides of a comparison."""

from collections.abc import Sequence
from dataclasses import replace

from fprev.analysis.compare.diff import Diff, diff_sides
from fprev.analysis.compare.differences import Difference
from fprev.analysis.compare.outcome import Note, in_order
from fprev.analysis.compare.sides import Side
from fprev.model.errors import UnexplainedError
from fprev.model.numerics.formats import Array, Floats
from fprev.model.spec.spec import Spec
from fprev.model.summation.inner import Stage
from fprev.probe.calling.caller import Caller, Progress
from fprev.probe.calling.opening import opened
from fprev.probe.revealing import reveal_request
from fprev.targets.request import Request

#: These say nothing of a stage.
_VAGUE = {Difference.SHAPE, Difference.DTYPE, Difference.UNKNOWN}


def side_of(given: Spec | Request, progress: Progress | None = None) -> Side:
    return Side.of(given) if isinstance(given, Spec) else live_side(given, progress)


def live_side(request: Request, progress: Progress | None = None) -> Side:
    """Returns a side that can be called, and so be shown to differ even if it has no tree."""

    def run(arrays: Sequence[Array], description: str) -> Floats:
        # It is opened for each call, since two that cannot leave this process may need different settings.
        with opened(request) as target:
            caller = Caller(request, target, None)
            result = caller.domain.wiring.result.array(caller.run(arrays, description))
        return side.domain.wiring.result.matrix(result)

    try:
        side = replace(Side.of(reveal_request(request, progress=progress)), run=run)
    except UnexplainedError as error:
        miswired = None if error.output is None else request.domain.cell(error.output)
        domain = request.domain
        if not domain.wiring.is_known:  # it takes a call to know the shape of its result
            with opened(request) as target:
                domain = Caller(request, target, None).domain
        side = Side(request.label, domain, None, error.cause, str(error), run, miswired)
    return side


def diff_of(given: Sequence[Spec | Request], progress: Progress | None = None) -> Diff:
    """Compares two sides. Live attention is compared in each stage, unless one is asked for or is that of a file."""

    def at_stage(stage: Stage | None) -> Diff:
        return diff_sides(*(side_of(_at_stage(each, stage), progress) for each in given))

    first = at_stage(next((each.inner.stage for each in given if isinstance(each, Spec) and each.inner), None))
    is_attention = all(side.inner and side.inner.stage for side in (first.a, first.b))
    has_formulas = first.a.formula and first.b.formula  # which hold every stage
    if not is_attention or has_formulas or any(isinstance(each, Spec) or each.options.stage for each in given):
        return first
    stages = {stage: first if stage is Stage.WEIGHTS else at_stage(stage) for stage in Stage}
    if not (telling := {stage: found for stage, found in stages.items() if set(found.causes) - _VAGUE}):
        return first
    best = max(telling.values(), key=lambda found: found.example is not None)
    causes = {cause for found in telling.values() for cause in found.causes} - {Difference.UNKNOWN}
    where = [f"in the {stage}: {', '.join(in_order(set(found.causes) - _VAGUE))}" for stage, found in telling.items()]
    return replace(best, causes=in_order(causes), notes=[*map(Note, where), *best.notes])


def _at_stage(given: Spec | Request, stage: Stage | None) -> Spec | Request:
    if isinstance(given, Spec) or given.options.stage or not stage:
        return given
    return replace(given, options=replace(given.options, stage=stage.value))
