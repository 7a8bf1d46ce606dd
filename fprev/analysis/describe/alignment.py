"""What a rule needs of its operands' addresses, in words."""

from fprev.model.rules.rule import Rule


def describe_alignment(rule: Rule) -> list[str]:
    """Returns a warning, if the rule was seen to fail at another alignment."""
    alignment = rule.evidence.alignment
    if alignment is None or alignment <= min(each.dtype.itemsize for each in rule.domain.dtypes):
        return []
    has_offset = any(each.offset for each in rule.domain.layouts)
    where = "their layout's offset past" if has_offset else "at"
    return [
        f"ALIGNMENT MATTERS: it holds only for operands that start {where} a multiple of {alignment} bytes.",
        "Elsewhere, as for x[1:], the target gives other bits or fails; --layout C:offset=BYTES tries it there.",
    ]
