"""A survey across the ranks of a job, as text and as JSON."""

from typing import Any

import numpy as np

from fprev.analysis.describe.places import indices_text
from fprev.render.diff_report import VERDICTS
from fprev.render.survey_report import survey_diff_json, survey_diff_text
from fprev.render.text import printable
from fprev.studies.cluster import ClusterSurvey


def cluster_text(found: ClusterSurvey) -> str:
    def named(ranks: list[int]) -> str:
        return indices_text(np.array(ranks), found.ranks, "rank")

    lines = [f"group {number}: {named(group.ranks)}" for number, group in enumerate(found.groups, 1)]
    if found.odd_ranks:
        lines.append(f"odd: {named(found.odd_ranks)}")
    elif len(found.groups) > 1:
        lines.append("no majority: no group has more than half of the ranks, so none can be called the odd one")
    elif found.groups:
        who = "the ranks that answered" if found.missing else f"all {found.ranks} ranks"
        lines.append(f"{who} have the same fingerprints in all {len(found.groups[0].cases)} cases")
    if found.unproven:
        lines.append(f"not exact on some rank, so not proven equal: {', '.join(found.unproven)}")
    for group in found.groups:
        if group.diff:
            lines += ["", f"rank {found.groups[0].ranks[0]} (A) against rank {group.ranks[0]} (B), where they differ:"]
            lines += survey_diff_text(group.diff).splitlines()
    lines += [f"rank {rank} is missing: {why}" for rank, why in found.missing.items()]
    return "\n".join(map(printable, lines))


def cluster_json(found: ClusterSurvey) -> dict[str, Any]:
    return {
        "verdict": VERDICTS[found.same],
        "same": found.same,
        "ranks": found.ranks,
        "majority": found.has_majority,
        "odd_ranks": found.odd_ranks,
        "missing": {str(rank): why for rank, why in found.missing.items()},
        "groups": [
            {
                "ranks": group.ranks,
                "cases": {name: " ".join(mark) for name, mark in group.cases.items()},
                "diff": group.diff and survey_diff_json(group.diff),
            }
            for group in found.groups
        ],
    }
