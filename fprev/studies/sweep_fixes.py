"""What makes a sweep invariant, or nearer to that: the library's switches, and padding."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from fprev.analysis.compare.diff import diff
from fprev.model.errors import FprevError
from fprev.probe.calling.caller import Progress
from fprev.studies.sweep import Sweep, sweep
from fprev.targets.options import Options
from fprev.targets.remote import Worker
from fprev.targets.request import resolve


class SweepFix(NamedTuple):
    """What one switch, or padding, did to a sweep."""

    fix: str
    works: bool
    #: How many are left. None if it could not be run.
    behaviours: int | None
    #: The most by which those differ from the first, on normal random values. None if that cannot be measured.
    most_ulps: float | None = None
    #: Why it could not be run.
    error: str | None = None


def _is_mended(found: Sweep) -> bool:
    return bool(found.same or (found.by_bits and len(found.groups) == 1))


def _most_ulps(found: Sweep) -> float | None:
    if len(found.groups) == 1:
        return 0.0 if found.same else None
    first, *others = (group.spec for group in found.groups)
    sizes = [diff(first, other).size if first and other else None for other in others]
    if not all(sizes) or found.by_bits:
        return None
    return max(size.most_ulps or 0.0 for size in sizes if size)


def try_fixes(
    target: str, options: Options, found: Sweep, variables: dict[str, str], progress: Progress | None = None
) -> Iterator[SweepFix]:
    with Worker(variables) as worker:
        request = resolve(target, options, worker)
    knob = found.knob
    # One value of each group first, since most switches change nothing there.
    trials = dict.fromkeys([tuple(group.values[0] for group in found.groups), knob.values])
    for fix in request.backend.fixes(request.domain):
        if knob.name in (*fix.settings, *fix.variables):
            continue
        fixed = replace(options, settings={**(options.settings or {}), **fix.settings})
        try:
            for values in trials:
                again = sweep(target, fixed, replace(knob, values=values), {**variables, **fix.variables}, progress)
                if len(again.groups) >= len(found.groups):
                    break
            yield SweepFix(str(fix), _is_mended(again), len(again.groups), _most_ulps(again))
        except FprevError as error:
            yield SweepFix(str(fix), False, None, error=str(error))
    if found.is_of_a_size:
        yield _padding(found)


def _padding(found: Sweep) -> SweepFix:
    """Returns the least size to pad to. It needs no run, since the sweep has made that of each larger value."""
    sizes = sorted(found.knob.values, key=int, reverse=True)
    last = next(group for group in found.groups if sizes[0] in group.values)
    least = list(takewhile(last.values.__contains__, sizes))[-1]
    words = f"pad {found.knob.name} to {least}" if least == sizes[0] else f"pad {found.knob.name} to at least {least}"
    padded = replace(found, groups=[last])
    return SweepFix(words, least == sizes[0] or _is_mended(padded), 1, _most_ulps(padded))
