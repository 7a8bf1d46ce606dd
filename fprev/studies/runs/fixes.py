"""Changes that may make two runs agree. Each is run, and its sources are counted."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

from fprev.model.errors import FprevError
from fprev.model.runs.trace import Kind
from fprev.probe.calling.caller import Progress
from fprev.studies.runs.findings import Where
from fprev.studies.runs.live import LiveSide, Run
from fprev.studies.runs.locating import Located, locate
from fprev.studies.runs.report import TriedFix
from fprev.studies.runs.sides import Side, Sides
from fprev.targets import registry
from fprev.targets.protocol import Fix
from fprev.targets.tracing import Padding, Paddings


def tried_fixes(
    sides: Sides, runs: Sequence[Run], pair: Sequence[Side], located: Located, progress: Progress | None
) -> Iterator[TriedFix]:
    seconds = _seconds(pair, is_watched=False)
    for fix in registry.load_backend(runs[0].backend).model_fixes(located.conducts[0].returned[0].device):
        fixed = [
            replace(run, settings={**run.settings, **fix.settings}, variables={**run.variables, **fix.variables})
            for run in runs
        ]
        if not _is_what_varies(fix, runs):
            if progress:
                progress(f"trying {fix}", 0)
            yield _switched(sides, fixed, str(fix), seconds) if not fix.variables else _apart(fixed, str(fix), seconds)
    if padded := _best_padding(sides, runs, pair, located):
        yield padded


def _is_what_varies(fix: Fix, runs: Sequence[Run]) -> bool:
    """Making the two sides one is no fix."""
    a, b = ({**run.settings, **run.variables} for run in runs)
    return any(a.get(name) != b.get(name) for name in (*fix.settings, *fix.variables))


def _seconds(pair: Sequence[Side], is_watched: bool) -> float:
    return sum(cast(LiveSide, side).seconds(is_watched) for side in pair)


def _apart(runs: Sequence[Run], name: str, seconds: float) -> TriedFix:
    """In processes that end as soon as they have answered."""
    with Sides(runs, None) as sides:
        return _switched(sides, runs, name, seconds)


def _switched(
    sides: Sides, runs: Sequence[Run], name: str, seconds: float, paddings: Paddings | None = None
) -> TriedFix:
    try:
        pair = [sides.open(run, paddings) for run in runs]
        found = locate(sides, pair)
        cost = _seconds(pair, is_watched=bool(paddings)) / seconds
    except FprevError as error:
        return TriedFix(name, None, note=str(error))
    return TriedFix(name, len(found.matching.findings), found.same, cost, found.doubt)


def _best_padding(sides: Sides, runs: Sequence[Run], pair: Sequence[Side], located: Located) -> TriedFix | None:
    """The least size that leaves fewest sources, among the powers of two and the larger run's own."""
    widest = _paddings(pair[0], located)
    if not widest:
        return None
    most, seconds = max(each.size for _, each in widest.values()), _seconds(pair, is_watched=True)
    least, best = min(size for size, _ in widest.values()), None
    for size in (*(2**power for power in range(most.bit_length()) if least < 2**power < most), most):
        paddings = {key: replace(it, size=min(size, it.size)) for key, (own, it) in widest.items() if own < size}
        name = f"pad the batch, so that the calls that differ have {size} rows"
        tried = _switched(sides, runs, name, seconds, paddings)
        if best is None or best.sources is None or (tried.sources is not None and tried.sources < best.sources):
            best = tried
        if tried.sources == 0:
            break
    return best


_Key = tuple[str, tuple[tuple[int, ...], ...]]


def _paddings(side: Side, located: Located) -> dict[_Key, tuple[int, Padding]]:
    """For each sum whose runs differ along a free axis: the smaller one's size, and how to give it the other's."""
    found = {}
    for finding in located.matching.findings:
        if finding.where is not Where.CALL or not (finding.a and finding.b) or finding.a.kind is not Kind.SUM:
            continue
        small, large = sorted((finding.a, finding.b), key=lambda call: call.results[0].shape)
        ours, theirs = small.results[0].shape, large.results[0].shape
        anatomy, shapes = side.anatomy(small, finding.name), {each.name: each.shape for each in small.inputs}
        axis = next((it for it, (x, y) in enumerate(zip(ours, theirs, strict=False)) if x != y), -1)
        if anatomy and axis in anatomy.free_axes and len(small.results) == 1 and len(ours) == len(theirs):
            cut = anatomy.free_axes[axis].items()
            inputs = {name: own for name, own in cut if name in shapes and shapes[name][own] == ours[axis]}
            found[small.op, tuple(shapes.values())] = ours[axis], Padding(inputs, axis, theirs[axis])
    return found
