"""Whether a difference that stays in float64 is shown to be more than rounding.

It may not be: a value can leave a widened run as a Python number, or come into it rounded.
"""

from collections.abc import Sequence
from dataclasses import replace

from fprev.model.numerics.formats import dtype_named
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Call, Tensor
from fprev.studies.runs.comparing import other_arguments, other_constants
from fprev.studies.runs.findings import Finding
from fprev.studies.runs.gaps import precision_of
from fprev.studies.runs.locating import Located
from fprev.studies.runs.rerunning import largest_term

#: No rounding, even to bfloat16, moves a constant by this share of itself.
_OTHER_CONSTANT = 2.0**-5
#: Of its largest value. A weight that is computed as a model loads may differ by less, between two processors.
_OTHER_WEIGHT = 2.0**-18


class Faults:
    def __init__(self, located: Located, store: Store) -> None:
        self._store = store
        wide = located.wide
        #: Forcing the findings leaves no difference, so no choice that rounding tipped is behind them.
        are_proved = located.matching.outputs_meet
        self._outputs_are_far = bool(wide and wide.are_far and (are_proved or not wide.has_close_choice))
        #: Otherwise a finding may be of calls that were wrongly paired, or that do not matter.
        self.can_be_shown = are_proved or self._outputs_are_far
        self.outputs_agree = bool(wide and wide.agree)

    def is_shown(self, finding: Finding, calls: Sequence[Call]) -> bool:
        """Of a finding whose wide values differ after these calls."""
        if not self.can_be_shown or not (gap := finding.wide_gap):
            return False
        if gap.precision is None:
            return True
        narrow = min(filter(None, (gap.precision, _own_precision(finding), *map(_precision, calls))))
        as_narrow = replace(gap, precision=narrow, scale=max(gap.scale, largest_term(calls, self._store)))
        if not all(call.is_widened for call in calls):
            return not as_narrow.is_small
        return self._outputs_are_far or not as_narrow.is_tiny or _has_other_argument(finding, calls)

    def is_other_given(self, finding: Finding, ours: Tensor | None, theirs: Tensor | None) -> bool:
        """An input may be the result of much rounding, as a cache that was filled before the run is."""
        gap = finding.wide_gap or finding.gap
        if not self.can_be_shown:
            return False
        if not gap or gap.precision is None:
            return gap is not None or bool(ours and not ours.is_float)
        precision = min(filter(None, (gap.precision, _own_precision(finding))))
        if not (ours and theirs and ours.is_weight):
            return not gap.with_precision(precision).is_small
        return gap.relative > (_OTHER_WEIGHT if ours.dtype == theirs.dtype else 2.0 ** (1 - precision))


def _precision(call: Call) -> int | None:
    return precision_of(dtype_named(call.results[0].dtype))


def _has_other_argument(finding: Finding, calls: Sequence[Call]) -> bool:
    if not (finding.a and finding.b) or list(calls) != [finding.a, finding.b]:
        return False
    if constants := other_constants(finding.a, finding.b):
        return any(abs(x - y) > _OTHER_CONSTANT * max(abs(x), abs(y)) for x, y in constants.values())
    return bool(other_arguments(finding.a, finding.b))


def _own_precision(finding: Finding) -> int | None:
    return finding.gap.precision if finding.gap else None
