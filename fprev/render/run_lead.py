"""The first lines of a report on two runs: whether it is only rounding, where it starts, and what to do."""

from fprev.analysis.compare.differences import Difference
from fprev.analysis.describe.phrases import counted
from fprev.render.cause_sentences import MEANINGS
from fprev.studies.runs.report import Report, RunCause, Source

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
_VERDICTS = {
    True: "different, but only rounding: computed in float64, the two runs agree",
    False: "different, and NOT ROUNDING: the two runs compute different things",
    None: "different, and fprev cannot tell whether it is more than rounding",
}
_FOR_A_FAULT: dict[str, str] = {
    RunCause.RANDOM: "call model.eval(), or give both runs the same seed",
    RunCause.INPUTS: "give both runs the same weights, inputs and arguments there",
}


def meaning(cause: str) -> str:
    return _MEANINGS[cause]


def verdict_line(report: Report) -> str:
    if report.same is None:
        return "unknown: the recordings hold too little to tell whether the outputs agree"
    if not report.same:
        return _VERDICTS[report.only_rounding]
    is_cut = any(each.has_two_shapes for each in report.outputs)
    same = f"same: the outputs {'have other shapes, but what they share agrees' if is_cut else 'agree'} in bits"
    if not report.sources:
        return f"{same}, and so {'does every call' if report.complete else 'do the calls that fprev could compare'}"
    beyond = ", and that is NOT ROUNDING" if report.only_rounding is False else ""
    return f"{same}, though they differ on the way{beyond}"


def lead_lines(report: Report, fixes_follow: bool = False) -> list[str]:
    return list(filter(None, [verdict_line(report), _start(report), _advice(report, fixes_follow)]))


def _start(report: Report) -> str | None:
    """The first source is the earliest of the gravest kind."""
    if not report.sources:
        return None
    first, *others = report.sources
    rest = f" ({counted(len(others), 'more place')} below)" if others else ""
    if first.is_opaque:
        return f"it shows in code that fprev cannot follow{first.module and f', inside {first.module}'}{rest}"
    verb = "starts" if report.complete and len({each.only_rounding for each in report.sources}) == 1 else "shows"
    causes = [each for each in first.causes if each != Difference.UNKNOWN]
    causes.sort(key=lambda each: each == RunCause.NOT_ROUNDING)  # the verdict has said that
    why = f", where {meaning(causes[0])}" if causes else ""
    return f"it {verb} in {_place(first)}{why}{rest}"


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
    if report.only_rounding is None or report.same is None:
        return report.why_unknown and f"why that is unknown: {report.why_unknown}"
    causes = report.sources[0].causes if report.sources else ()
    if report.only_rounding is False:
        known = next((_FOR_A_FAULT[each] for each in causes if each in _FOR_A_FAULT), None)
        return f"what to do: {known or 'look for a bug there, since no change of rounding can mend it'}"
    return f"what to do: {_for_rounding(report, fixes_follow)}"


def _for_rounding(report: Report, fixes_follow: bool) -> str:
    if fixes_follow:
        return "compare with a tolerance, or for equal bits see the fixes below, which are being tried"
    if report.fixes:
        return "compare with a tolerance, since none of the fixes below gave equal bits"
    ways = []
    if report.may_be_portable:
        ways.append("run both inside `with fprev.portable():`")
    if report.may_be_reproduced:
        ways.append("take the recorded machine's with `with fprev.reproduce(FILE):`")
    if not report.has_a_recording:
        ways.append("let --try-fixes test the known fixes")
    if not ways:
        return "compare with a tolerance"
    return f"compare with a tolerance; or for equal bits, {', or '.join(ways)}"
