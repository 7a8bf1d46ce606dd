"""`fprev.explain`: every call that makes two runs differ, the proof that there is no other, and the cause of each."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from fprev.analysis.compare.differences import Difference
from fprev.model.errors import FprevError
from fprev.model.runs.recording import Recording, load_recording
from fprev.model.runs.trace import Conduct
from fprev.model.spec.spec import Spec
from fprev.model.system.files import PathLike
from fprev.probe.calling.caller import Progress
from fprev.studies.runs.fixes import tried_fixes
from fprev.studies.runs.judging import Judge
from fprev.studies.runs.locating import Located, are_same, locate, returned_by
from fprev.studies.runs.report import Report, Source
from fprev.studies.runs.run import Run
from fprev.studies.runs.sides import Sides
from fprev.studies.runs.sources import because
from fprev.studies.runs.verdict import only_rounding

RunLike = Callable[[], Any] | str | Run | Recording | PathLike

_URGENCY = {False: 0, None: 1, True: 2}


def explain(
    a: RunLike,
    b: RunLike,
    *,
    try_fixes: bool = False,
    causes: bool = True,
    shared_outputs: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Finds whether two runs differ by more than rounding, every call that gives them different bits, and why.

    Each side is a function, text that the command takes, an :class:`fprev.Run`, or a recording. A function is called
    several times, and what it changes is put back after each.

    :param try_fixes: also run both sides under each switch that may mend it, and with the batch padded.
    :param causes: if false, no call is revealed, and a source that would need that has no causes.
    :param shared_outputs: where the outputs have other shapes, judge only the leading elements that both have.
    :raises FprevError: if a run raises, calls no operator, or returns something that cannot be compared.
    """
    given = [as_side(each) for each in (a, b)]
    runs = [each for each in given if isinstance(each, Run)]
    if try_fixes and len(runs) < 2:
        raise FprevError("fixes are tried by running both sides, so neither can be a recording")
    with Sides(given, progress) as sides:
        pair = [sides.open(each) for each in given]
        located = locate(pair, sides.store, shared_outputs)
        judged = list(map(Judge(sides, pair, located, causes).source, located.matching.findings))
        # Real causes come first, and each kind stays in the order of the run.
        sources = sorted(filter(None, judged), key=lambda source: _URGENCY[source.only_rounding])
        sources += _other_forms(located, has_sources=bool(sources))
        verdict, why_unknown = only_rounding(located, sources, shared_outputs)
        doubt = located.doubt or _doubt(sources, judged.count(None))
        report = Report(
            same=located.same,
            only_rounding=verdict,
            complete=doubt is None,
            environment=_differences(given, located.conducts),
            sources=tuple(sources),
            outputs=located.outputs,
            labels=tuple(each.label for each in given),
            conducts=located.conducts,
            calls=located.matching.calls,
            unpaired=located.matching.unpaired,
            undecided=judged.count(None),
            why_not_complete=doubt,
            why_unknown=why_unknown,
        )
        if try_fixes and not report.same:
            report = replace(report, fixes=tuple(tried_fixes(sides, runs, pair, located, shared_outputs, progress)))
    return report


def return_the_same(a: RunLike, b: RunLike) -> bool | None:
    """As ``explain(a, b).same``, with nothing traced."""
    given = [as_side(each) for each in (a, b)]
    with Sides(given, None) as sides:
        pair = [sides.open(each) for each in given]
        return are_same(returned_by(pair, [each.conduct() for each in pair], sides.store, shared_outputs=False))


def _other_forms(located: Located, has_sources: bool) -> list[Source]:
    """Outputs whose shapes or dtypes differ, where no call accounts for that."""
    source = Source("return", "", ())
    differing = [each for each in located.outputs if each.same is False]
    reshaped = [each for each in differing if each.shapes[0] != each.shapes[1]]
    # Rounding may end a generation early, and then forcing makes the shapes agree.
    if reshaped and not located.matching.have_one_shape:
        return [because(source, [Difference.SHAPE], "the runs return other shapes")]
    if not has_sources and any(each.dtypes and each.dtypes[0] != each.dtypes[1] for each in differing):
        return [because(source, [Difference.DTYPE], "the runs return the same values in other dtypes")]
    return []


def _doubt(sources: Sequence[Source], undecided: int) -> str | None:
    if any(each.is_opaque for each in sources):
        return "an opaque stretch may hold any number of sources"
    return "some calls differ whose inputs could not be compared" if undecided else None


def _differences(
    given: Sequence[Run | Recording], conducts: Sequence[Conduct]
) -> dict[str, tuple[str | None, str | None]]:
    ours, theirs = (dict(each.environment) for each in conducts)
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
    return text.lower().endswith(".fprev") or (os.path.isfile(text) and not text.endswith(".py"))  # noqa: PTH113
