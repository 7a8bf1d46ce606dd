"""An audit as text and as JSON."""

import math
from typing import Any

import numpy as np

from fprev.analysis.accuracy.audit import Audit
from fprev.analysis.describe.phrases import counted
from fprev.model.numerics.formats import Format
from fprev.render.text import table

MOST_LISTED = 20
_CONFIDENCE = 0.99


def _bits(mask: int) -> list[int]:
    return [bit for bit in range(mask.bit_length()) if mask >> bit & 1]


def _bits_text(mask: int, format: Format) -> str:
    bits, width = _bits(mask), 8 * format.dtype.itemsize
    part = "sign" if bits[-1] == width - 1 else "exponent" if bits[-1] >= format.precision - 1 else "fraction"
    return f"bit {bits[0]} ({part})" if len(bits) == 1 else f"{len(bits)} bits: {mask:#0{2 + width // 4}x}"


def _patterns(found: Audit) -> list[str]:
    masks = np.unique(found.flipped)
    one_bit = len(found.got) > 2 and len(masks) == 1 and masks[0] > 1 and len(_bits(int(masks[0]))) == 1
    if one_bit:
        return [*found.patterns, f"all differ in {_bits_text(int(masks[0]), found.domain.result)} alone"]
    return list(found.patterns)


def _surely_caught(found: Audit) -> int:
    """The least number of wrong outputs of which the sample very likely holds one."""
    missed = found.chance_of_missing()
    return (
        min(math.ceil(math.log(1 - _CONFIDENCE) / math.log(missed)), found.outputs - found.audited + 1) if missed else 1
    )


def _weak_inputs_text(found: Audit) -> str:
    tried = found.alike_in_other_orders
    if tried == found.audited:
        finding, where = "could not", ""
    else:
        finding, where = "may not", f" in all {tried:,} outputs where they were tried"
    return (
        f"But these inputs {finding} tell two devices apart: other orders, and the exact result rounded once, "
        f"give the same bits{where}. To learn which arithmetic was used, audit more outputs, of random values."
    )


def audit_text(found: Audit, full: bool = False) -> str:
    count, unsampled = len(found.got), found.outputs - found.audited - found.left_out
    scope = counted(found.audited, "sampled output" if unsampled else "output")
    if found.left_out:
        scope += f" that the spec claims; it is partial, and leaves out {found.left_out:,}"
    every = "all " if found.audited > 1 else ""
    lines = [f"MISMATCH in {count:,} of {scope}" if count else f"the bits are right in {every}{scope}"]
    if not found.tells_devices_apart:
        lines.append(_weak_inputs_text(found))
    if count:
        shown = count if full else min(count, MOST_LISTED)
        rows = [["output", "claimed", "replayed", "flipped", "size"]] + [
            [
                str(found.index(i)),
                repr(float(found.got[i])),
                repr(float(found.expected[i])),
                _bits_text(int(mask), found.domain.result),
                "could be another order" if found.could_be_rounding[i] else "cannot be rounding",
            ]
            for i, mask in enumerate(found.flipped[:shown])
        ]
        lines += ["", *table(rows)]
        if shown < count:
            lines.append(f"... {count - shown:,} more; --full lists them")
        lines += ["", *(f"pattern: {text}" for text in _patterns(found))]
        if count > 1 and not (found.left_out or _patterns(found)):
            lines.append("pattern: none stands out")
        large = count - np.count_nonzero(found.could_be_rounding)
        lines.append(
            f"size: {large:,} too large for any order in the spec's precision, "
            f"{count - large:,} within the reach of another order"
        )
    if unsampled:
        lines.append(
            f"The other {unsampled:,} outputs were not audited. "
            f"One wrong output is missed with a chance of {found.chance_of_missing():.2%}; "
            f"a fault in {_surely_caught(found):,} or more is caught with at least {_CONFIDENCE:.0%}."
        )
    return "\n".join(lines)


def audit_json(found: Audit, full: bool = False) -> dict[str, Any]:
    return {
        "matches": bool(found),
        "outputs": found.outputs,
        "audited": found.audited,
        "left_out": found.left_out,
        "wrong": len(found.got),
        "too_large_for_rounding": int(np.count_nonzero(~found.could_be_rounding)),
        "patterns": _patterns(found),
        "tells_devices_apart": found.tells_devices_apart,
        "chance_of_missing_one": found.chance_of_missing(),
        "mismatches": [
            {
                "output": list(found.index(i)),
                "got": float(found.got[i]).hex(),
                "expected": float(found.expected[i]).hex(),
                "flipped_bits": _bits(int(mask)),
                "could_be_rounding": bool(found.could_be_rounding[i]),
            }
            for i, mask in enumerate(found.flipped[: None if full else 500 * MOST_LISTED])
        ],
    }
