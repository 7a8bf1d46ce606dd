"""From a finished draft to a spec, with a few results of the target, and with what it claims and why."""

import math
import time
from collections import Counter
from collections.abc import Sequence

import numpy as np

from fprev.inputs.families import SPECIAL
from fprev.inputs.picked import sampled_lines
from fprev.model.causes import Cause
from fprev.model.numerics.formats import Array
from fprev.model.spec.spec import Spec, fullest_cell
from fprev.model.summation.evidence import Evidence, SampledResult, Status, sample_operands
from fprev.probe.calling.caller import Caller
from fprev.probe.draft import Draft
from fprev.targets.environment import environment_of
from fprev.targets.protocol import Target

#: With fewer, a wrong export might pass its self-test by chance.
_LEAST_SAMPLES = 4
_KIND_NAMES = {Cause.NAN: "NaN"}


def spec_of(draft: Draft, label: str, target: Target, method: str, seed: int, started: float) -> Spec:
    caller = draft.caller
    domain = draft.caller.domain
    classes, outputs = draft.merged()
    has_replay = draft.has_arithmetic or draft.formula is not None
    # Results are recorded for each class's output with most terms, and for the middle and the last of the grid.
    best_known = [number for number, each in enumerate(classes) if each.arithmetic or not draft.has_arithmetic]
    fullest = [fullest_cell(domain, outputs, number) for number in best_known] or [(0, 0)]
    rows, columns = domain.grid
    spread = (rows // 2, columns // 2), (rows - 1, columns - 1)
    others = [cell for cell in spread if draft.formula or outputs.class_at(*cell) in best_known]
    with caller.phase("checks"):
        samples = _sample_results(caller, list(dict.fromkeys(fullest + others)), has_replay)
    environment = environment_of(target)

    status, cause, reason = _status_of(draft)
    evidence = Evidence(
        status=status,
        cause=cause,
        reason=reason,
        excepted=draft.excepted,
        method=method,
        seed=seed,
        calls=caller.calls.total(),
        calls_by_phase=dict(caller.calls),
        seconds=round(time.perf_counter() - started, 3),
        checks=dict(draft.checks),
        special_values=tuple(name for name in SPECIAL if has_replay and name.lower() not in draft.excepted),
        recordings=samples,
        not_observable=tuple(sorted(draft.not_observable)) if has_replay else (),
    )
    # A border's class says less than that of whole windows.
    term_counts = domain.wiring.term_counts
    shown = max(fullest, key=lambda cell: term_counts[cell[0]])
    at = domain.output(*shown)
    return Spec(label, domain, classes, outputs, at, evidence, environment, draft.inner, draft.formula)


def _sample_results(caller: Caller, cells: Sequence[tuple[int, int]], has_replay: bool) -> tuple[SampledResult, ...]:
    """What these outputs give on fixed inputs, with which an exported program tests itself."""
    domain = caller.domain
    rows, columns = np.array(cells).T
    samples = []
    for seed in range(math.ceil(_LEAST_SAMPLES / len(cells))):
        # The checks have shown that an output with a replay depends on its own row and column alone.
        if has_replay and domain.wiring.can_pool:
            kept = np.unique(rows), np.unique(columns)
            caller.write_picked(sampled_lines(domain, seed, *kept), *map(_keeping, kept, domain.grid))
        else:
            caller.write(sample_operands(domain, seed))
        results = caller.launch(lambda: "a recorded input").at(rows, columns).tolist()
        samples += [
            SampledResult(seed, domain.output(*cell), value) for cell, value in zip(cells, results, strict=True)
        ]
    return tuple(samples)


def _keeping(kept: Array, places: int) -> Array:
    """A pick by which the ``kept`` places have their own lines, and the others repeat those."""
    pick = np.arange(places) % len(kept)
    pick[kept] = np.arange(len(kept))
    return pick


def _status_of(draft: Draft) -> tuple[Status, Cause | None, str | None]:
    """The status, the cause, and the reason. This is the one place where symptoms become a spec's sentence."""
    if draft.is_exact:
        return Status.EXACT, None, None
    unexplained = [(each.size, each.why) for each in draft.classes if each.why and not draft.formula]
    causes = {why.cause for _, why in unexplained} or set(draft.excepted[:1])
    cause = causes.pop() if len(causes) == 1 else Cause.SEVERAL

    counts = Counter[str]()
    for size, why in unexplained:
        counts[str(why)] += size
    total = sum(each.size for each in draft.classes)
    sentences = [it if size == total else f"in {size:,} of {total:,} outputs, {it}" for it, size in counts.items()]
    oddities = {why.cause: str(why) for why in draft.oddities if why.cause in draft.excepted}
    if others := [_KIND_NAMES.get(kind, kind) for kind in draft.excepted if kind not in oddities]:
        listed = " and ".join(filter(None, [", ".join(others[:-1]), others[-1]]))
        sentences.append(f"it treats {listed} in a way that no spec can state")
    sentences += oddities.values()
    status = Status.PARTIAL if draft.has_arithmetic or draft.formula else Status.ORDER_ONLY
    return status, cause, "; ".join(sentences)
