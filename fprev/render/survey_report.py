"""The diff of two surveys, as text and as JSON."""

from collections import Counter
from typing import Any

from fprev.analysis.compare.diff import Diff
from fprev.analysis.compare.surveys import SurveyDiff
from fprev.render.diff_report import VERDICTS, size_text, sized_diff_json
from fprev.render.text import printable, table


def case_verdict(case: Diff | str) -> tuple[str, str]:
    if isinstance(case, str):
        return VERDICTS[None], case
    return VERDICTS[case.same], ", ".join(case.causes) or case.note or ""


def case_size(case: Diff | str) -> str:
    return size_text(case.size) if isinstance(case, Diff) and case.size else ""


def survey_summary(found: SurveyDiff) -> list[str]:
    counts = Counter(case_verdict(case)[0] for case in found.cases.values())
    return [
        ", ".join(f"{counts[each]} {each}" for each in VERDICTS.values()),
        "the environments differ in:" if found.environment else "the environments record no difference",
        *(f"  {key}: {a or 'unset'} | {b or 'unset'}" for key, (a, b) in found.environment.items()),
    ]


def survey_diff_text(found: SurveyDiff) -> str:
    rows = []
    for name, case in found.cases.items():
        verdict, why = case_verdict(case)
        rows.append([name, verdict, f"{why}: {size}" if (size := case_size(case)) else why])
    counts, *environments = survey_summary(found)
    return "\n".join(map(printable, [counts, *table(rows), *environments]))


def survey_diff_json(found: SurveyDiff) -> dict[str, Any]:
    cases = {
        name: sized_diff_json(case) if isinstance(case, Diff) else {"verdict": "unknown", "same": None, "note": case}
        for name, case in found.cases.items()
    }
    return {"verdict": VERDICTS[found.same], "same": found.same, "cases": cases, "environment": found.environment}
