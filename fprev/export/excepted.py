"""The test of whether an input is of a kind that a partial spec excepts, by model/replay/special_cases.py's rules."""

from fprev.export.dialect import Expr
from fprev.export.lowering import LoweredSpec, classifying
from fprev.model.numerics.formats import FLOAT64

#: For each measure of an array: its first value, when an element's size changes it, and to what.
_MEASURES = {
    "least": ("{infinity}", "{size} > 0.0 {both} {size} < {measure}", "{size}"),
    "most": ("0.0", "{size} < {infinity} {both} {size} > {measure}", "{size}"),
    "zeros": ("0.0", "{size} == 0.0", "{measure} + 1.0"),
    "infinities": ("0.0", "{size} == {infinity}", "{measure} + 1.0"),
    "nans": ("0.0", "{size} != {size}", "{measure} + 1.0"),
}


def exception_tests(program: LoweredSpec, reading: list[str], result: str, refusal: str) -> list[str]:
    """Statements that measure the inputs of all outputs, and then run ``refusal``, with its kind, if one is met.

    ``reading`` leaves an output's inputs in `v`, and ``result`` is then its value as a float64.
    """
    dialect = program.dialect
    claim = program.claim
    domain = program.domain
    rules = [(kind, conditions) for kind in claim.excepted for conditions in claim.rules[kind]]
    wanted = {each.quantity for _, conditions in rules for each in conditions}
    factors = "xy"[: domain.factors]
    double = dialect.types[FLOAT64]
    before, after = [], []  # the statements around the loop over the outputs
    if "term" in wanted:
        wanted |= {f"{each}.least" for each in (*factors, "bias")}
        product = " * ".join(f"{each}_least" for each in factors)
        after.append(
            dialect.declare_sum("term", double, dialect.choice(f"{product} < bias_least", product, "bias_least"))
        )
    if "magnitude" in wanted:
        wanted |= {f"{each}.most" for each in (*factors, "bias")}
        product = " * ".join(f"{each}_most" for each in factors)
        after.append(dialect.declare_sum("magnitude", double, f"{product} * {domain.length}.0 + bias_most"))

    def noting(array: str, value: Expr) -> list[str]:
        lines = []
        for measure in (each for each in _MEASURES if f"{array}.{each}" in wanted):
            words = {"size": f"{array}_size", "measure": f"{array}_{measure}", "infinity": dialect.infinity}
            first, condition, changed = (each.format(both=dialect.both, **words) for each in _MEASURES[measure])
            before.append(dialect.declare_sum(words["measure"], double, first))
            lines += dialect.block("if", condition, dialect.assign(words["measure"], changed))
        size = program.steps.in_float64(dialect.ufuncs["absolute"], value)
        return [dialect.declare_sum(f"{array}_size", double, size.text), *lines] if lines else []

    body = [*reading, *noting("bias", program.steps.bias())]
    for name, element in zip(factors, program.steps.elements("k"), strict=True):
        if notes := noting(name, element):
            # Outputs share their factors, and each need only be measured once.
            loop = dialect.counted("k", domain.length, notes)
            is_new = "column == 0" if name == "x" else "row == 0"
            body += loop if name == "y" and program.indexing.varies_by_row(name) else dialect.block("if", is_new, *loop)
    if notes := noting("out", dialect.float64(result)):
        is_covered = f" {dialect.either} ".join(f"number == {number}" for number in claim.programs)
        body += [*classifying(dialect, claim.outputs), *dialect.block("if", is_covered, *notes)]
    for kind, conditions in rules:
        tests = [
            f"{it.quantity.replace('.', '_')} {'<' if it.is_below else '>='} {float(it.limit)!r}" for it in conditions
        ]
        after += dialect.block("if", f" {dialect.both} ".join(tests), refusal.format(kind))
    rows, columns = domain.grid
    return [*before, *dialect.counted("row", rows, dialect.counted("column", columns, body)), *after] if rules else []
