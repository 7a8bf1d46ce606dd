"""`fprev.explain`: every call that makes two runs differ, the proof that there is no other, and the cause of each."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fprev.model.errors import FprevError
from fprev.model.runs.recording import Recording, load_recording
from fprev.model.spec.spec import Spec
from fprev.model.system.files import PathLike
from fprev.probe.calling.caller import Progress
from fprev.studies.runs.fixes import tried_fixes
from fprev.studies.runs.judging import Judge
from fprev.studies.runs.live import Run
from fprev.studies.runs.locating import locate
from fprev.studies.runs.report import Report
from fprev.studies.runs.sides import Sides

Given = Callable[[], Any] | str | Run | Recording | PathLike


def explain(
    a: Given, b: Given, *, try_fixes: bool = False, causes: bool = True, progress: Progress | None = None
) -> Report:
    """Finds every call that gives two runs different bits from equal inputs, and why.

    Each side is a function that returns tensors, text that the command takes, an :class:`fprev.Run`, or a recording.
    A function is called several times. Weights, gradients, random states and switches are left as they were.

    :param try_fixes: also run both sides under each switch that may mend it, and with the batch padded.
    :param causes: if false, no call is revealed, and a source that would need that has no causes.
    :raises FprevError: if a run raises, returns no tensor, or calls no operator.
    """
    given = [as_side(each) for each in (a, b)]
    runs = [each for each in given if isinstance(each, Run)]
    if try_fixes and len(runs) < 2:
        raise FprevError("fixes are tried by running both sides, so neither can be a recording")
    with Sides(given, progress) as sides:
        pair = [sides.open(each) for each in given]
        located = locate(sides, pair)
        matching, judge = located.matching, Judge(sides, pair, located.conducts, causes)
        judged = [judge.source(each, matching.calls) for each in matching.findings]
        report = Report(
            same=located.same,
            complete=located.doubt is None,
            sources=tuple(filter(None, judged)),
            outputs=located.outputs,
            labels=tuple(each.label for each in given),
            conducts=located.conducts,
            calls=matching.calls,
            unpaired=matching.unpaired,
            undecided=judged.count(None),
            note=located.doubt,
        )
        if try_fixes and not report.same:
            report = replace(report, fixes=tuple(tried_fixes(sides, runs, pair, located, progress)))
    return report


def as_side(given: Given) -> Run | Recording:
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
    return text.lower().endswith(".fprev") or (os.path.isfile(text) and not text.endswith(".py"))  # noqa: PTH113
