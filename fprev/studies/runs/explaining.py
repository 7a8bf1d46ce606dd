"""`fprev.explain`: every call that makes two runs differ, the proof that there is no other, and the cause of each.

The steps, each with its module:

1. Open both sides (`sides/`). A recorded one is made again from its specs, if it can be (`remaking.py`).
2. Locate the differences (`locating.py`): run each side alone, and then force one along the other (`matching/`).
   The same runs in float64 tell rounding from a bug (`rounding.py`).
3. Give each finding its causes (`causes/`), for which its call may be revealed (`kernels/`).
4. Come to a verdict (here), and try fixes if asked to (`fixes/`).
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

from fprev.analysis.compare.differences import Difference
from fprev.model.errors import FprevError
from fprev.model.runs.recording import Recording, load_recording
from fprev.model.runs.trace import Baseline, runtime_of
from fprev.model.spec.spec import Spec
from fprev.model.system.files import PathLike
from fprev.probe.calling.caller import Progress
from fprev.studies.runs.causes.faults import Reruns
from fprev.studies.runs.causes.judging import Judge
from fprev.studies.runs.causes.notes import because
from fprev.studies.runs.fixes.trials import FixTrials
from fprev.studies.runs.locating import Located, compare_outputs, locate
from fprev.studies.runs.outputs import are_same, are_scores
from fprev.studies.runs.remaking import Remade, remade
from fprev.studies.runs.report import Report, Source
from fprev.studies.runs.run import Run
from fprev.studies.runs.sides.live import LiveSide
from fprev.studies.runs.sides.opening import RunSide, Sides

RunLike = Callable[[], Any] | str | Run | Recording | PathLike

#: Of sources, by whether they are only rounding. Each kind stays in the order of the run.
_URGENCY = {False: 0, None: 1, True: 2}


def explain(
    a: RunLike,
    b: RunLike,
    *,
    try_fixes: bool = False,
    causes: bool = True,
    shared_outputs: bool = False,
    progress: Progress | None = None,
    before_the_fixes: Callable[[Report], object] | None = None,
) -> Report:
    """Finds whether two runs differ by more than rounding, every call that gives them different bits, and why.

    Each side is a function, text that the command takes, an :class:`fprev.Run`, or a recording. A function is called
    several times, and what it changes is put back after each.

    :param try_fixes: also run both sides with each change that may mend it, such as portable mode.
    :param causes: if false, no call is revealed, and a source that would need that has no causes.
    :param shared_outputs: where the outputs have other shapes, judge only the leading elements that both have.
    :param before_the_fixes: is given the report as it is before any is tried.
    :raises FprevError: if a run raises, or returns something that cannot be compared.
    """
    given = [as_side(a), as_side(b)]
    runs = [each for each in given if isinstance(each, Run)]
    if try_fixes and not runs:
        raise FprevError("fixes are tried by running a side, so they cannot both be recordings")
    with Sides(given, progress, opens=len(runs) == len(given)) as sides:
        pair = [sides.open(each) for each in given]
        profiled = list(pair)
        again = _remade(sides, given, pair, shared_outputs)
        if isinstance(again, str):
            if try_fixes:
                raise FprevError(f"fixes are tried by running both sides, and the recorded one cannot be run: {again}")
            again = None
        if again:
            pair[again.number] = again.side
            profiled[again.number] = again.recorded
            located = locate(pair, sides.store, shared_outputs, forced=1 - again.number)
            located = located.with_environment(again.number, again.recorded.baseline().environment)
        else:
            located = locate(pair, sides.store, shared_outputs)
        reruns = Reruns(pair, sides.store, again)
        judge = Judge(
            reruns,
            profiled if causes else None,
            sides.store,
            located,
            cast(list[LiveSide], pair) if sides.opens else None,
        )
        report = _report(given, located, [judge.source(each) for each in located.matching.findings])
        report = _with_what_the_runs_call(report, given, pair)
        if try_fixes and not report.same:
            if before_the_fixes:
                before_the_fixes(report)
            fixes = FixTrials(sides, given, pair, located, progress).ranked(is_a_bug=report.only_rounding is False)
            report = replace(report, fixes=fixes)
    return report


def _remade(
    sides: Sides, given: Sequence[Run | Recording], pair: Sequence[RunSide], shared_outputs: bool
) -> Remade | str | None:
    """Makes a recorded side again, or says why it cannot. Returns None where there is none, or no need."""
    for number, (recording, run) in enumerate([given, given[::-1]]):
        if isinstance(recording, Recording) and isinstance(run, Run):
            outputs = compare_outputs(pair, [each.baseline() for each in pair], sides.store, shared_outputs)
            return None if are_same(outputs) else remade(sides, number, recording, run)
    return None


def return_the_same(a: RunLike, b: RunLike) -> bool | None:
    """Returns what ``explain(a, b).same`` would, with nothing traced."""
    given = [as_side(a), as_side(b)]
    with Sides(given, opens=all(isinstance(each, Run) for each in given)) as sides:
        pair = [sides.open(each) for each in given]
        return are_same(compare_outputs(pair, [each.baseline() for each in pair], sides.store, shared_outputs=False))


def _report(given: Sequence[Run | Recording], located: Located, judged: Sequence[Source | None]) -> Report:
    sources = sorted(filter(None, judged), key=lambda source: _URGENCY[source.only_rounding])
    sources += _other_forms(located, has_sources=bool(sources))
    only_rounding, why_unknown = _verdict(located, sources)
    doubt = located.doubt or _doubt(sources, judged.count(None))
    return Report(
        same=are_same(located.outputs),
        only_rounding=only_rounding,
        complete=doubt is None,
        environment=_unlike_environment(given, located.baselines),
        sources=tuple(sources),
        outputs=located.outputs,
        labels=tuple(each.label for each in given),
        baselines=located.baselines,
        calls=located.matching.calls,
        unpaired=located.matching.unpaired,
        undecided=judged.count(None),
        why_not_complete=doubt,
        why_unknown=why_unknown,
        are_recordings=tuple(isinstance(each, Recording) for each in given),
        may_be_reproduced=any(isinstance(each, Recording) and each.sufficient for each in given),
    )


def _with_what_the_runs_call(report: Report, given: Sequence[Run | Recording], pair: Sequence[RunSide]) -> Report:
    """Adds whether portable mode can act. In training an output with no name may be a weight, which has no argmax."""
    runtimes: set[str] = set()
    trains = False
    for each, side in zip(given, pair, strict=True):
        if isinstance(each, Recording):
            runtimes.update(call.runtime for call in each.trace.calls)
            trains |= bool(each.trace.gradients)
        else:
            run = cast(LiveSide, side).first_run()
            runtimes.update(["compiled"] if run.is_in_pieces else map(runtime_of, run.operators))
            trains |= bool(run.gradients)
    is_already = all("portable" in each.environment for each in report.baselines)
    is_plain = all(each.device == "cpu" and not each.has_opaque_code for each in report.baselines)
    outputs = tuple(replace(it, argmax=None) if trains and not are_scores(it.name) else it for it in report.outputs)
    return replace(report, outputs=outputs, may_be_portable=runtimes == {"aten"} and is_plain and not is_already)


def _other_forms(located: Located, has_sources: bool) -> list[Source]:
    """Returns a source for outputs whose shapes or dtypes differ, if no call accounts for that."""
    source = Source("return", "", ())
    differing = [each for each in located.outputs if each.same is False]
    # Rounding may end a generation early, and then forcing makes the shapes agree.
    if any(each.has_two_shapes for each in differing) and not located.matching.have_one_shape:
        return [because(source, [Difference.SHAPE], "the runs return other shapes")]
    if not has_sources and any(each.has_two_dtypes for each in differing):
        return [because(source, [Difference.DTYPE], "the runs return the same values in other dtypes")]
    return []


def _verdict(located: Located, sources: Sequence[Source]) -> tuple[bool | None, str | None]:
    """Returns whether all that parts the runs is rounding; and the reason, if that is unknown."""
    wide = located.wide
    if not any(located.matching.calls) and any(each.gap and each.gap.count for each in located.outputs):
        return None, "fprev cannot make these runs in float64"
    has_a_bug = any(each.only_rounding is False for each in sources)
    if not all(each.can_be_traced for each in located.baselines):
        return (
            None,
            "a run gives other bits while fprev watches it, so what was computed in float64 is not the real run",
        )
    # The shapes may differ only by rounding, as when that makes one run stop generating early.
    if any(each.has_two_shapes for each in located.outputs) and not located.shared_outputs:
        if has_a_bug and not (wide and wide.agree):
            return False, None
        if not (wide and wide.agree and wide.have_one_shape):
            advice = "give --shared-outputs to judge only the elements that both have"
            return None, f"the outputs have different shapes; {advice}"
    if has_a_bug or (wide and wide.are_far and not wide.has_close_choice):
        return False, None
    if not wide:
        return None, "a recording cannot be run again in float64, and what it holds does not settle it"
    if doubtful := next((each for each in sources if each.only_rounding is None), None):
        place = f" in {doubtful.module}" if doubtful.module else ""
        return None, f"the difference{place} may be rounding or not: {doubtful.note}"
    if wide.agree:
        return True, None
    if wide.are_far:
        tipped = "rounding tips a choice, such as an argmax, and that may be why"
        return None, f"the runs differ in float64 too, but {tipped}"
    return None, "some values could not be computed in float64, as when they are made before the run, or in NumPy"


def _doubt(sources: Sequence[Source], undecided: int) -> str | None:
    if any(each.is_opaque for each in sources):
        return "any number of calls may differ where fprev cannot follow them"
    return "some calls differ whose inputs could not be compared" if undecided else None


def _unlike_environment(
    given: Sequence[Run | Recording], baselines: Sequence[Baseline]
) -> dict[str, tuple[str | None, str | None]]:
    ours, theirs = (dict(each.environment) for each in baselines)
    if isinstance(given[0], Run) and isinstance(given[1], Run):  # a recording has only those known to choose kernels
        ours, theirs = {**given[0].variables, **ours}, {**given[1].variables, **theirs}
    return {name: (ours.get(name), theirs.get(name)) for name in ours | theirs if ours.get(name) != theirs.get(name)}


def as_side(given: RunLike) -> Run | Recording:
    if isinstance(given, Run | Recording):
        return given
    if isinstance(given, os.PathLike):
        given = os.fspath(given)
    if isinstance(given, str) and names_a_recording(given):
        return load_recording(given)
    if isinstance(given, Spec):
        raise FprevError("a spec is of one reduction, and not of a run; compare specs with diff")
    if not (isinstance(given, str) or callable(given)):
        raise FprevError(f"a run is a function of no arguments, such as `lambda: model(x)`, not {type(given).__name__}")
    return Run(given)


def names_a_recording(text: str) -> bool:
    return text.lower().endswith(".fprev") or (os.path.isfile(text) and not text.lower().endswith((".py", ".onnx")))  # noqa: PTH113
