"""A slow replay in exact rationals, written from the documentation of the spec format. It reads a spec's JSON.

A value is a Fraction, or a float if it is a zero, an infinity or NaN.
"""

import math
from fractions import Fraction

TWO = Fraction(2)
FIELDS = {
    "float64": (11, 52),
    "float32": (8, 23),
    "float16": (5, 10),
    "bfloat16": (8, 7),
    "tf32": (8, 10),
    "x87": (15, 63),
    "float128": (15, 112),
}


def fields(name):
    exponent_bits, fraction_bits = FIELDS.get(name) or map(int, name[1:].split("m"))
    return fraction_bits, 2 - 2 ** (exponent_bits - 1), 2 ** (exponent_bits - 1) - 1


def exact(value):
    value = float(value)
    return Fraction(value) if value and math.isfinite(value) else value


def is_negative(value):
    return value < 0 if isinstance(value, Fraction) else math.copysign(1, value) < 0


def stand_in(value):
    return value if isinstance(value, float) else -1.0 if value < 0 else 1.0


def log2(value):
    exponent = abs(value.numerator).bit_length() - value.denominator.bit_length()
    return exponent if abs(value) >= TWO**exponent else exponent - 1


def to_multiple(value, exponent, mode):
    below = math.floor(value / TWO**exponent)
    rest = value / TWO**exponent - below
    tie_up = {"nearest-even": below % 2, "nearest-away": value > 0}.get(mode)
    if tie_up is None:
        up = rest > 0 and (mode == "up" or (mode == "toward-zero" and value < 0))
    else:
        up = 2 * rest > 1 or (2 * rest == 1 and tie_up)
    return (below + bool(up)) * TWO**exponent


def rounded(value, rounding):
    if isinstance(value, float):
        return math.nan if math.isinf(value) and rounding.get("padded") else value
    fraction_bits, least, most = fields(rounding["format"])
    mode, flush, sign = rounding.get("mode", "nearest-even"), rounding.get("flush"), stand_in(value)
    unbounded = to_multiple(value, log2(value) - fraction_bits, mode)
    if flush and abs(unbounded if flush == "after-rounding" else value) < TWO**least:
        return sign * 0.0
    result = unbounded if abs(value) >= TWO**least else to_multiple(value, least - fraction_bits, mode)
    if abs(result) < TWO ** (most + 1):
        return result or sign * 0.0
    if mode in ("toward-zero", "up" if sign < 0 else "down"):
        return int(sign) * (TWO ** (most + 1) - TWO ** (most - fraction_bits))
    return sign * math.inf


def in_turn(value, roundings):
    for rounding in roundings:
        value = rounded(value, rounding)
    return value


def times(a, b):
    return a * b if isinstance(a, Fraction) and isinstance(b, Fraction) else stand_in(a) * stand_in(b)


def plus(a, b, rounding, plus_zero=False):
    if any(isinstance(each, float) and each != 0 for each in (a, b)):
        return stand_in(a) + stand_in(b)
    total = Fraction(a) + Fraction(b)
    if total:
        return rounded(total, rounding)
    negative = is_negative(a) if is_negative(a) == is_negative(b) else rounding.get("mode") == "down"
    return -0.0 if negative and not plus_zero else 0.0


def leaf(step, factors):
    values = [in_turn(exact(each), step.get("factors", [])[i : i + 1]) for i, each in enumerate(factors)]
    value = times(*values) if len(values) == 2 else values[0]
    pads = any(
        each.get("padded") and not is_negative(factor)
        for each, factor in zip(step.get("factors", []), values, strict=False)
    )
    return in_turn(0.0 if value == 0 and (step.get("plus_zero") or pads) else value, step.get("round", []))


def replay(document, number, x, y=None, c=None):
    """One output of class ``number``. Plain and compensated nodes only."""
    output_class = document["classes"][number]
    steps, parts = output_class["steps"], output_class["parts"]

    def run(items, offset, total, carry):
        for item in items:
            for turn in range(item.get("repeat", 0)):
                total, carry = run(item["body"], offset + turn * item["stride"], total, carry)
            if "add" not in item:
                continue
            step, ((index, shift),) = steps[item["step"]], item["add"]
            term, first = part(index, offset + shift)[0], step["round"][0]
            if "carry" in step:
                term = plus(term, -carry, first)
                before, total = total, plus(total, term, first, step.get("plus_zero"))
                carry = plus(plus(total, -before, first), -term, first)
                carry = 0.0 if isinstance(carry, float) and not math.isfinite(carry) else carry
                if step["carry"] == "settled":
                    total, carry = plus(total, -carry, first), 0.0
            else:
                total, carry = plus(total, term, first, step.get("plus_zero")), 0.0
            total = in_turn(total, step["round"][1:])
        return total, carry

    def part(index, offset):
        own = parts[index]
        if "leaf" in own:
            factors = [c] if offset == len(x) else [x[offset]] if y is None else [x[offset], y[offset]]
            return leaf(steps[own["leaf"]], factors), 0.0
        return run(own["then"], offset, *part(own["start"][0], offset + own["start"][1]))

    total, finish = part(len(parts) - 1, 0)[0], output_class["finish"]
    total = 0.0 if total == 0 and finish.get("plus_zero") else total
    if "multiply" in finish:
        total = times(total, Fraction(float.fromhex(finish["multiply"])))
    if "divide" in finish:
        total = times(total, 1 / Fraction(float.fromhex(finish["divide"])))
    return float(in_turn(total, finish["round"]))
