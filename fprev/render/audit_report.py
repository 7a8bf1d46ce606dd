"""An audit as text and as JSON."""

import math
from typing import Any

import numpy as np

from fprev.analysis.accuracy.audit import Audit
from fprev.analysis.describe.phrases import counted
from fprev.model.numerics.formats import Format, widen
from fprev.model.replay.exact import Exact
from fprev.render.text import table

_MOST_IN_TEXT = 20  # mismatches, so that a report fits a screen
_MOST_IN_JSON = 10_000
_CONFIDENCE = 0.99


def _bits(mask: int) -> list[int]:
    return [bit for bit in range(mask.bit_length()) if mask >> bit & 1]


def _bits_text(mask: int, format: Format) -> str:
    bits = _bits(mask)
    width = 8 * format.dtype.itemsize
    if len(bits) > 1:
        return f"{len(bits)} bits: {mask:#0{2 + width // 4}x}"
    part = "exponent" if bits[0] >= format.precision - 1 else "fraction"
    return f"bit {bits[0]} ({'sign' if bits[0] == width - 1 else part})"


def _patterns(found: Audit) -> list[str]:
    """Returns those of the places, and any one bit, other than the lowest, in which all differ."""
    masks = np.unique(found.flipped).tolist()
    if len(found.got) > 2 and len(masks) == 1 and masks[0] > 1 and masks[0].bit_count() == 1:
        return [*found.patterns, f"all differ in {_bits_text(masks[0], found.domain.result)} alone"]
    return list(found.patterns)


def _surely_caught(found: Audit) -> int:
    """Returns the least number of wrong outputs of which the sample very likely holds one."""
    if not (missed := found.chance_of_missing()):
        return 1
    return min(math.ceil(math.log(1 - _CONFIDENCE) / math.log(missed)), found.outputs - found.audited + 1)


def _weak_inputs_text(found: Audit) -> str:
    tried = found.alike_in_other_orders
    if found.could_be_rounding is None:
        return "But these inputs could not tell it from the true value rounded once, which has the same bits here."
    finding = "could not" if tried == found.audited else "may not"
    where = "" if tried == found.audited else f" in all {tried:,} outputs where they were tried"
    return (
        f"But these inputs {finding} tell two devices apart: other orders, and the exact result rounded once, "
        f"give the same bits{where}. To learn which arithmetic was used, audit more outputs, of random values."
    )


def _size_text(found: Audit, number: int) -> str:
    if found.could_be_rounding is not None:
        return "could be another order" if found.could_be_rounding[number] else "cannot be rounding"
    got, expected = (widen(each[[number]]) for each in (found.got, found.expected))
    if not np.isfinite([got, expected]).all():
        return "not finite"
    ulps = abs(got - expected)[0] / Exact(expected, expected, expected).ulp(found.domain.result)[0]
    return f"{ulps:.3g} {'ulp' if ulps == 1 else 'ulps'}"


def _mismatch_lines(found: Audit, full: bool) -> list[str]:
    count = len(found.got)
    rows = [["output", "claimed", "replayed", "flipped", "size"]]
    for i, mask in enumerate(found.flipped[: None if full else _MOST_IN_TEXT].tolist()):
        values = repr(float(found.got[i])), repr(float(found.expected[i]))
        rows.append([str(found.index(i)), *values, _bits_text(mask, found.domain.result), _size_text(found, i)])
    lines = table(rows)
    if count > _MOST_IN_TEXT and not full:
        lines.append(f"... {count - _MOST_IN_TEXT:,} more; --full lists them")
    patterns = _patterns(found)
    if count > 1 and not (found.left_out or patterns):
        patterns = ["none stands out"]
    lines += ["", *(f"pattern: {text}" for text in patterns)]
    if found.could_be_rounding is None:
        return [
            "",
            *lines,
            "size: fprev has no bound for a function, so it cannot say which of these rounding explains",
        ]
    small = np.count_nonzero(found.could_be_rounding)
    size = f"size: {count - small:,} too large for any order in the spec's precision"
    return ["", *lines, f"{size}, {small:,} within the reach of another order"]


def audit_text(found: Audit, full: bool = False) -> str:
    unsampled = found.outputs - found.audited - found.left_out
    scope = counted(found.audited, "sampled output" if unsampled else "output")
    if found.left_out:
        scope += f" that the spec claims; it is partial, and leaves out {found.left_out:,}"
    if found:
        lines = [f"the bits are right in {'all ' if found.audited > 1 else ''}{scope}"]
    else:
        lines = [f"MISMATCH in {len(found.got):,} of {scope}", *_mismatch_lines(found, full)]
    if not found.tells_devices_apart:
        lines.append(_weak_inputs_text(found))
    if unsampled:
        lines.append(
            f"The other {unsampled:,} outputs were not audited. "
            f"One wrong output is missed with a chance of {found.chance_of_missing():.2%}; "
            f"a fault in {_surely_caught(found):,} or more is caught with at least {_CONFIDENCE:.0%}."
        )
    return "\n".join(lines)


def audit_json(found: Audit, full: bool = False) -> dict[str, Any]:
    is_small = found.could_be_rounding
    return {
        "matches": bool(found),
        "outputs": found.outputs,
        "audited": found.audited,
        "left_out": found.left_out,
        "wrong": len(found.got),
        "too_large_for_rounding": None if is_small is None else int(np.count_nonzero(~is_small)),
        "patterns": _patterns(found),
        "tells_devices_apart": found.tells_devices_apart,
        "chance_of_missing_one": found.chance_of_missing(),
        "mismatches": [
            {
                "output": list(found.index(i)),
                "got": float(found.got[i]).hex(),
                "expected": float(found.expected[i]).hex(),
                "flipped_bits": _bits(int(mask)),
                "could_be_rounding": None if is_small is None else bool(is_small[i]),
            }
            for i, mask in enumerate(found.flipped[: None if full else _MOST_IN_JSON])
        ],
    }
