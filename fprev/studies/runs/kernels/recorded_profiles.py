"""The profiles that a recording keeps, from which `explain` names causes where it cannot make the run again."""

from collections.abc import Callable
from dataclasses import replace

from fprev.model.runs.privacy import formula_may_leak
from fprev.model.runs.profile import Profile
from fprev.model.runs.trace import Call, Kind, Trace
from fprev.model.spec.spec import Spec
from fprev.studies.runs.kernels.profiling import Profiler, Scope


def profiles_of(
    trace: Trace, profiler: Profiler, known: Callable[[Call, str], list[Spec] | None]
) -> dict[str, Profile]:
    """``known`` gives the specs that have been learned for a result already."""
    profiles = {}
    for call in (each for each in trace.calls if not each.kind.is_exact and each.kind is not Kind.RANDOM):
        results = call.results if call.kind is Kind.SUM else call.results[:1]
        for result in (each for each in results if each.size):
            # Only a search of its own says whether an operator of no known kind is a sum.
            specs = None if call.kind is Kind.OTHER else known(call, result.name)
            profile = profiler.profile(call, Scope(result.name), specs)
            # Routines are learned at another shape, so a spec of an elementwise call has still to be revealed.
            has_a_formula = specs is None or bool(specs) or call.kind is Kind.ELEMENTWISE
            if has_a_formula and not formula_may_leak(call) and (formula := profiler.formula(call, specs or ())):
                profile = replace(profile, formula=formula.key, outputs_of_formula=round(formula.share * result.size))
            profiles[f"{call.index}:{result.name}"] = profile
    return profiles
