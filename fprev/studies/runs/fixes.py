"""Changes that may make two runs agree. Each is run, and its sources are counted."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import cast

from fprev.model.errors import FprevError
from fprev.model.runs.trace import Kind
from fprev.probe.calling.caller import Progress
from fprev.studies.runs.findings import Where
from fprev.studies.runs.live import LiveSide
from fprev.studies.runs.locating import Located, locate
from fprev.studies.runs.report import TriedFix
from fprev.studies.runs.run import Run
from fprev.studies.runs.sides import Side, Sides
from fprev.targets import registry
from fprev.targets.protocol import Fix
from fprev.targets.tracing import Padding, Paddings


def tried_fixes(
    sides: Sides,
    runs: Sequence[Run],
    pair: Sequence[Side],
    located: Located,
    shared_outputs: bool,
    progress: Progress | None,
) -> Iterator[TriedFix]:
    trial = _Trial(pair, shared_outputs)
    for fix in registry.load_backend(runs[0].backend).model_fixes(located.conducts[0].device):
        fixed = [
            replace(run, settings={**run.settings, **fix.settings}, variables={**run.variables, **fix.variables})
            for run in runs
        ]
        if _is_what_varies(fix, runs):
            continue
        if progress:
            progress(f"trying {fix}", 0)
        # With a variable, the sides run in processes that end as soon as they have answered.
        with Sides(fixed, None) if fix.variables else nullcontext(sides) as own:
            yield trial.of(own, fixed, str(fix))
    if padded := _best_padding(sides, runs, trial, _paddings(cast(LiveSide, pair[0]), located)):
        yield padded


@dataclass(frozen=True)
class _Trial:
    unfixed: Sequence[Side]
    shared_outputs: bool

    def of(self, sides: Sides, runs: Sequence[Run], name: str, paddings: Paddings | None = None) -> TriedFix:
        try:
            pair = [sides.open(run, paddings) for run in runs]
            found = locate(pair, sides.store, self.shared_outputs, trusts_equal_bits=True)
            # One timing follows the other, so that both meet the same load and the same warm caches.
            cost = _seconds(pair, bool(paddings)) / _seconds(self.unfixed, bool(paddings))
        except FprevError as error:
            return TriedFix(name, None, note=str(error))
        gaps = [each.gap for each in found.outputs if each.gap and each.gap.count]
        largest = max(gaps, key=lambda gap: gap.relative, default=None)
        return TriedFix(name, len(found.matching.findings), found.same, cost, found.doubt, largest)


def _is_what_varies(fix: Fix, runs: Sequence[Run]) -> bool:
    """Making the two sides one is no fix."""
    a, b = ({**run.settings, **run.variables} for run in runs)
    return any(a.get(name) != b.get(name) for name in (*fix.settings, *fix.variables))


def _seconds(pair: Sequence[Side], is_watched: bool) -> float:
    return sum(cast(LiveSide, side).seconds(is_watched) for side in pair)


_Key = tuple[str, tuple[tuple[int, ...], ...]]


def _best_padding(
    sides: Sides, runs: Sequence[Run], trial: _Trial, widest: Mapping[_Key, tuple[int, Padding]]
) -> TriedFix | None:
    """The least size that leaves fewest sources, among the powers of two and the larger run's own."""
    if not widest:
        return None
    most = max(each.size for _, each in widest.values())
    least, best = min(size for size, _ in widest.values()), None
    for size in (*(2**power for power in range(most.bit_length()) if least < 2**power < most), most):
        paddings = {key: replace(it, size=min(size, it.size)) for key, (own, it) in widest.items() if own < size}
        name = f"pad the batch, so that the calls that differ have {size} rows"
        tried = trial.of(sides, runs, name, paddings)
        if best is None or best.sources is None or (tried.sources is not None and tried.sources < best.sources):
            best = tried
        if tried.sources == 0:
            break
    return best


def _paddings(side: LiveSide, located: Located) -> dict[_Key, tuple[int, Padding]]:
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
