"""Holds a report to what was planted."""

#: No processor rounds in these, so they can only be blamed for a bug, or for a weight that one side has rounded.
EXACT = (
    *("relu", "abs", "neg", "index", "cat", "stack", "where", "clone", "masked_fill", "embedding", "topk", "argmax"),
    *("max_pool2d_with_indices", "threshold_backward", "index_select", "zeros_like", "ones_like", "nonzero"),
)
#: From equal inputs of one dtype, every processor gives these the same bits.
ONE_ROUNDING = ("add", "sub", "mul", "div")
OF_A_BUG = {"not rounding", "inputs", "random"}


def faults_of(case, report):
    """What is wrong with the report. An unknown is not wrong."""
    found = []
    if report.only_rounding is (case.bug is not None):
        found.append(f"the verdict is {report.only_rounding}")
    for source in report.sources:
        op, causes = source.op.removeprefix("aten.").removesuffix("_"), set(source.causes)
        if source.op == "opaque":
            is_innocent = report.complete or (causes & OF_A_BUG and not case.bug)
        elif causes & OF_A_BUG:
            is_innocent = not (case.bug and _is_in(source.module, case.module))
        elif case.bug and _is_in(source.module, case.module):
            is_innocent = False
        else:
            is_rounded_weight = op == "embedding" and causes == {"precision"}
            is_alike = op in ONE_ROUNDING and not causes & {"precision", "operators"}
            is_innocent = (op in EXACT and not is_rounded_weight) or is_alike
        if is_innocent:
            found.append(f"{source.op} in {source.module} is blamed: {source.causes}, {source.note}")
    return found


def is_located(case, report):
    """Whether the first source is the bug."""
    first = report.sources[0] if report.sources else None
    return bool(first and first.op != "opaque" and set(first.causes) & OF_A_BUG and _is_in(first.module, case.module))


def _is_in(module, planted):
    """The module itself, forward or backward; or the gradient of one of its own parameters."""
    name, _, direction = module.partition("(")
    name = name.strip().rpartition(".")[0] if direction == "gradient)" else name.strip()
    return name == (planted or "")
