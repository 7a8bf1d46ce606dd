"""The first lines of a report on two runs: whether it is only rounding, where it starts, and what to do."""

from fprev.analysis.compare.differences import Difference
from fprev.analysis.describe.phrases import counted
from fprev.render.cause_sentences import MEANINGS
from fprev.studies.runs.report import Proof, Report, RunCause, Source

_MEANINGS: dict[str, str] = {
    **{str(cause): words for cause, words in MEANINGS.items()},
    Difference.ORDER: "the runs add the same terms in different orders",
    Difference.FMA: "one run fuses a multiplication into its addition, and the other rounds in between",
    Difference.FUNCTION: "a function such as exp is rounded another way",
    Difference.SHAPE: "the runs have different shapes",
    Difference.DTYPE: "the runs have different dtypes",
    RunCause.NOT_ROUNDING: "the runs compute different things",
    RunCause.INPUTS: "the runs are given different weights, inputs or arguments",
    RunCause.RANDOM: "the runs draw different random numbers",
    RunCause.OPERATORS: "the runs call different operators",
}
_ROUNDING = {
    True: ", but only rounding: computed in float64, the two runs agree",
    False: ", and NOT ROUNDING: the two runs compute different things",
    None: ", and fprev cannot tell whether it is more than rounding",
}
_SEEDS = "call model.eval(), and give both runs the same seed"
_FOR_A_FAULT: dict[str, str] = {
    RunCause.RANDOM: _SEEDS,
    Difference.NONDETERMINISTIC: f"one run differs from itself, so {_SEEDS}",
    RunCause.INPUTS: "make that the same in both runs",
}
#: With any other cause the two runs ask for different arithmetic, and the same kernels will not make them agree.
_OF_KERNELS = {Difference.ORDER, Difference.FMA, Difference.FUNCTION, Difference.METHOD, Difference.SIGNED_ZEROS}


def meaning(cause: str) -> str:
    return _MEANINGS[cause]


def verdict_line(report: Report) -> str:
    if report.same is None:
        fault = "; but a difference on the way is NOT ROUNDING" if report.only_rounding is False else ""
        return f"unknown: a recording holds too little to tell whether the outputs agree{fault}"
    if not report.same:
        return f"different{_ROUNDING[report.only_rounding]}"
    is_cut = any(each.has_two_shapes for each in report.outputs)
    same = f"same: the outputs {'have different shapes, but what they share agrees' if is_cut else 'agree'} in bits"
    if report.sources:
        beyond = ", and that is NOT ROUNDING" if report.only_rounding is False else ""
        return f"{same}, though the runs differ on the way{beyond}"
    has_seen_all = report.complete and any(report.calls) and not any(report.unpaired)
    return f"{same}, and so does every call" if has_seen_all else same


def lead_lines(report: Report, fixes_follow: bool = False) -> list[str]:
    return list(filter(None, [verdict_line(report), _start(report), _advice(report, fixes_follow)]))


def _is_the_fault_lost(report: Report) -> bool:
    """Whether the runs compute different things, though every source that was found only rounds."""
    return report.only_rounding is False and all(each.only_rounding for each in report.sources)


def _start(report: Report) -> str | None:
    """The first source is the earliest of the gravest kind."""
    if _is_the_fault_lost(report):
        return "fprev did not find where that starts"
    if not report.sources:
        return None
    first, *others = report.sources
    rest = f" ({counted(len(others), 'more place')} below)" if others else ""
    if others and not first.only_rounding and all(each.only_rounding for each in others):
        rest = f" (in {counted(len(others), 'more place')}, it is only rounding)"
    if first.is_opaque:
        return f"it shows in code that fprev cannot follow{first.module and f', inside {first.module}'}{rest}"
    verb = "starts" if report.complete and len({each.only_rounding for each in report.sources}) == 1 else "shows"
    return f"it {verb} in {_place(first)}{_why(first)}{rest}"


def _why(source: Source) -> str:
    if source.note and not source.only_rounding:  # it names the weight or the argument, before any advice
        return f": {source.note.partition('; ')[0]}"
    causes = [each for each in source.causes if each != Difference.UNKNOWN]
    return f", where {meaning(causes[0])}" if causes else ""


def _place(source: Source) -> str:
    if source.op == "return":
        return "what the runs return"
    return f"{module_name(source)} ({source.op})" if source.module else source.op


def module_name(source: Source) -> str:
    """A Sequential names its layers by bare numbers."""
    return f"module {source.module}" if source.module.partition(" ")[0].isdigit() else source.module


def _advice(report: Report, fixes_follow: bool) -> str | None:
    if report.same:
        return None
    if report.fixes and report.fixes[0].same:
        return f"what to do: this fix made the outputs agree, and its lines are at the end: {report.fixes[0].fix}"
    if report.same is None:
        return "what to do: record again with --megabytes, which keeps the outputs"
    if report.only_rounding is None:
        return report.why_unknown and f"why that is unknown: {report.why_unknown}"
    return f"what to do: {_for_rounding(report, fixes_follow) if report.only_rounding else _for_a_fault(report)}"


def _for_a_fault(report: Report) -> str:
    if _is_the_fault_lost(report):
        if report.has_a_recording:
            return "make both runs live, or record again with --megabytes, so that every call can be compared"
        return "return a value from the middle of each run, to narrow it down"
    known = (_FOR_A_FAULT[each] for each in report.sources[0].causes if each in _FOR_A_FAULT)
    return next(known, "look for a bug there, since no change of rounding can mend it")


def _is_of_kernels(source: Source) -> bool:
    is_cut_by_the_user = source.proof is Proof.RUN and Difference.ORDER in source.causes
    return _OF_KERNELS.issuperset(source.causes) and not (source.is_opaque or is_cut_by_the_user)


def _for_rounding(report: Report, fixes_follow: bool) -> str:
    if fixes_follow:
        return "compare with a tolerance, or for equal bits see the fixes below"
    if report.fixes:
        return "compare with a tolerance, since none of the fixes below gave equal bits"
    ways = []
    if report.sources and all(map(_is_of_kernels, report.sources)):
        if report.may_be_portable:
            ways.append("running both inside `with fprev.portable():`")
        if report.may_be_reproduced and all(len(set(each.shapes)) == 1 for each in report.sources):
            ways.append("taking the recorded machine's with `with fprev.reproduce(FILE):`")
    if not report.has_a_recording:
        ways.append("--try-fixes")
    return "compare with a tolerance" + (f"; or for equal bits, try {', or '.join(ways)}" if ways else "")
