"""Which of a recording's kernels a call would have taken: by its signature, the run's switches, and its alignment."""

from collections.abc import Collection, Hashable, Mapping

from fprev.model.runs.kernels import CallSite, Kernels, RecordedKernel
from fprev.model.runs.trace import digest_of
from fprev.studies.runs.reproducing.wording import call_text
from fprev.targets.tracing import RunStep, Value

_LISTED = 2  # recorded calls, in an error


def moved_from(start: Mapping[str, str], state: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """Returns the switches that a run has set for itself. The others belong to its machine."""
    return tuple(each for each in state.items() if start.get(each[0]) != each[1])


class KernelChooser:
    """``switches`` are this machine's as the run starts, and ``weights`` the hashes of the recorded run's."""

    def __init__(self, kernels: Kernels, switches: Mapping[str, str], weights: Collection[str]) -> None:
        self._kernels = kernels
        self._switches = switches
        self._weights = weights
        self._is_recorded_weight: dict[Hashable, bool] = {}

    def kernel(self, signature: str, step: RunStep) -> RecordedKernel | str:
        """Returns the reason, if none fits or several do."""
        found = self._kernels.by_signature.get(signature, [])
        if not found:
            return self._what_it_has(step)
        state = step.state
        if not (found := [each for each in found if self._has_its_switches(each, state)]):
            return "It made this call only under other switches, such as threads, oneDNN or TF32"
        offsets = CallSite.of("", (each.described for each in step.inputs)).offsets
        aligned = [each for each in found if any(_lies_as(site, offsets, each) for site in each.sites)]
        if not (found := aligned or [each for each in found if self._has_its_weights(each, step, offsets)]):
            return "Its bits depend on where in memory an input starts, and that was elsewhere. A copy starts aligned"
        if len(found) == 1:  # as nearly always, and then no method need be hashed
            return found[0]
        if len({each.results for each in found}) > 1:
            module = step.module
            found = [each for each in found if module in (site.module for site in each.sites)]
        if len({each.results for each in found}) != 1:
            return "It computed this call in several ways, and nothing here tells which is meant"
        return found[0]

    def _what_it_has(self, step: RunStep) -> str:
        op = step.operator.op
        calls = list(dict.fromkeys(each.call for each in self._kernels.all if each.op == op))
        if call_text(op, [each.described for each in step.inputs]) in calls:
            return "It has these shapes only with other arguments or strides, which .contiguous() may mend"
        if not calls:
            return "Its run never called this operator. Work that is no part of the model belongs outside the block"
        more = f", and {len(calls) - _LISTED:,} more" if len(calls) > _LISTED else ""
        return f"It has {'; '.join(calls[:_LISTED])}{more}"

    def _has_its_switches(self, kernel: RecordedKernel, state: Mapping[str, str]) -> bool:
        """Whether it agrees on each switch that either run has set."""
        recorded = {**self._kernels.switches, **dict(kernel.switches)}
        names = [name for name, _ in (*kernel.switches, *moved_from(self._switches, state))]
        return all(recorded.get(name) == state.get(name) for name in names)

    def _has_its_weights(self, kernel: RecordedKernel, step: RunStep, offsets: tuple[int, ...]) -> bool:
        """Whether only the recorded run's own weights lie elsewhere. Those count as loaded as they were there."""
        ours = [place for place, value in enumerate(step.inputs) if place in kernel.minds and self._is_recorded(value)]
        return any(_lies_as(site, offsets, kernel, but=ours) for site in kernel.sites)

    def _is_recorded(self, value: Value) -> bool:
        key = value.place, value.described
        if key not in self._is_recorded_weight:
            self._is_recorded_weight[key] = digest_of(value.read()) in self._weights
        return self._is_recorded_weight[key]


def _lies_as(site: CallSite, offsets: tuple[int, ...], kernel: RecordedKernel, but: Collection[int] = ()) -> bool:
    pairs = enumerate(zip(site.offsets, offsets, strict=False))
    return all(theirs == ours for place, (theirs, ours) in pairs if place in kernel.minds and place not in but)
