"""Whether all that parts two runs is rounding, from their outputs in float64 and from their sources."""

from collections.abc import Sequence

from fprev.studies.runs.locating import Located
from fprev.studies.runs.report import Source


def only_rounding(located: Located, sources: Sequence[Source], shared_outputs: bool) -> tuple[bool | None, str | None]:
    """With the reason, if it is unknown."""
    wide = located.wide
    if not all(each.can_be_traced for each in located.conducts):
        return None, "the run that fprev can widen to float64 is not the real one"
    if not shared_outputs and not _have_one_shape(located):
        if any(each.only_rounding is False for each in sources) and not (wide and wide.agree):
            return False, None
        return None, "the outputs have other shapes; give --shared-outputs to judge only the elements that both have"
    if any(each.only_rounding is False for each in sources) or (wide and wide.are_far and not wide.has_close_choice):
        return False, None
    if not wide:
        return None, "a recording cannot be run again in float64, and what it holds does not settle it"
    if doubtful := next((each for each in sources if each.only_rounding is None), None):
        place = f" in {doubtful.module}" if doubtful.module else ""
        return None, f"the difference{place} may be rounding or not: {doubtful.note}"
    if wide.agree:
        return True, None
    if wide.are_far:
        return (
            None,
            "the runs differ in float64 too, but rounding tips a choice, such as an argmax, and that may be why",
        )
    return None, "some values never were in float64, as when they are computed before the run, or out of sight"


def _have_one_shape(located: Located) -> bool:
    """Or would, but for rounding, as when that makes one run stop generating early."""
    if all(each.shapes[0] == each.shapes[1] for each in located.outputs):
        return True
    return bool(located.wide and located.wide.agree and located.wide.have_one_shape)
