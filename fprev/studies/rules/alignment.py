"""Whether a rule still holds when its operands start at other addresses, as slices of an array do."""

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import product

from fprev.model.errors import FprevError
from fprev.model.rules.rule import Rule
from fprev.probe.calling.caller import Progress, within
from fprev.probe.verifying import verify_request
from fprev.targets.memory import ALIGNMENT
from fprev.targets.request import Request

_LENGTHS_FOR_A_REGIME = 6  # enough for several sizes of tail
#: A check takes time in proportion to its length, and a peeled loop shows at short ones.
_LONG = 4096


def with_alignment(rule: Rule, request_at: Callable[[int, list[str]], Request], progress: Progress | None) -> Rule:
    """Returns the rule, with the alignment that it needs in its evidence."""
    started = time.perf_counter()
    evidence = rule.evidence
    element = min(each.dtype.itemsize for each in rule.domain.dtypes)
    calls = 0

    def holds_when_moved(distance: int) -> bool:
        nonlocal calls
        # One operand at a time, since a kernel may go by either address, or by their difference.
        for n, operand in product(_lengths(rule), range(len(rule.domain.dtypes))):
            if distance % rule.domain.dtypes[operand].dtype.itemsize:
                continue
            layouts = list(rule.domain.layouts)
            layouts[operand] = replace(layouts[operand], offset=layouts[operand].offset + distance)
            spec = rule.bare_spec(n)
            try:
                request = request_at(n, list(map(str, layouts)))
                outcome = verify_request(
                    spec, request, evidence.seed + 1, 1, within(progress, f"unaligned, n={n}"), only_the_order=True
                )
            except FprevError:  # some kernels refuse unaligned data, or crash on it
                return False
            calls += outcome.calls
            if not outcome:
                return False
        return True

    if holds_when_moved(element):
        alignment = element
    elif holds_when_moved(ALIGNMENT):
        alignment = ALIGNMENT
    else:  # the address is not the cause: a library that places arrays itself refuses any offset
        return rule
    while alignment > 2 * element and holds_when_moved(alignment // 2):
        alignment //= 2
    seconds = round(evidence.seconds + time.perf_counter() - started, 3)
    return replace(rule, evidence=replace(evidence, alignment=alignment, calls=evidence.calls + calls, seconds=seconds))


def _lengths(rule: Rule) -> list[int]:
    """Returns a few lengths of each regime, among those at which it is known to hold."""
    known = sorted({*rule.evidence.revealed, *rule.evidence.checked})
    lengths = []
    for regime in rule.regimes:
        longest = min(regime.last, max(_LONG, 2 * regime.first))
        own = [n for n in known if regime.first <= n <= longest]
        stride = max(1, len(own) // _LENGTHS_FOR_A_REGIME)
        lengths += own[::-stride][:_LENGTHS_FOR_A_REGIME]
    return lengths
