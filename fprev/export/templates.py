"""Text that programs share: helpers, self-tests, and the values that fill them."""

import re
from collections.abc import Iterable, Mapping
from importlib.resources import files
from string import Template

import numpy as np

from fprev.export.expressions import offset
from fprev.model.numerics.formats import Ints
from fprev.model.problem.domain import Domain
from fprev.model.problem.wiring import Direction
from fprev.model.summation.outputs import as_ranges

#: Each with the names that need it.
_PYTHON_IMPORTS = {
    "import math": r"math\.",
    "from array import array": r"(?<!\.)\barray\(",
    "from collections import namedtuple": "namedtuple",
    "from fractions import Fraction": "Fraction",
    "\nimport numpy as np": r"\bnp\.",
}

C_BUILD = "Build: cc -O3 -march=native this.c -lm   (never -ffast-math or -ffp-contract=fast, nor flushed subnormals)"


def _text(name: str) -> str:
    return files("fprev.export").joinpath(name).read_text()


def template(name: str, values: Mapping[str, object]) -> str:
    samples = {"sample": _text(f"sample{name[name.index('.') :]}")} if "$sample\n" in _text(name) else {}
    return Template(_text(name)).substitute({**values, **samples})


def c_prelude(includes: Iterable[str]) -> str:
    """The headers, and what makes the compiler keep each rounding, or else refuse the file."""
    return "".join(f"#include <{each}>\n" for each in includes) + "\n" + _text("ieee.c.txt")


def helpers(runtime: str, code: str) -> str:
    """Those that ``code`` needs, directly or through each other. Each follows a line "@ its names"."""
    chosen: list[str] = []
    for names, body in reversed(re.findall(r"^@ (.*)\n((?:(?!@).*\n)*)", _text(runtime), re.MULTILINE)):
        if re.search(rf"\b({'|'.join(names.split())})\b", code + "".join(chosen)):
            chosen.insert(0, body)
    return "".join(chosen)


def with_python_imports(code: str) -> str:
    return "\n".join(line for line, use in _PYTHON_IMPORTS.items() if re.search(use, code)) + f"\n\n\n{code}"


def kind_tests(kinds: Ints, variable: str, conjunction: str) -> list[tuple[str, int]]:
    """Conditions that give a row's or column's kind, if it is not 0."""
    tests = []
    for kind in range(1, kinds.max() + 1):
        for span in as_ranges(np.flatnonzero(kinds == kind)):
            parts = [f"{span.start} <= {variable}", f"{variable} < {span.stop}"]
            if span.step > 1:
                parts.append(f"{variable} % {span.step} == {span.start % span.step}")
            tests.append((f" {conjunction} ".join(parts), kind))
    return tests


def domain_values(whole: Domain, divide: str) -> dict[str, object]:
    domain, (rows, columns) = whole.plain, whole.grid
    wiring, formats = domain.wiring, {"x": domain.dtypes[0], "y": domain.factor_dtypes[-1], "c": domain.dtypes[-1]}
    formats["scale"] = domain.scale_format
    return {
        "rows": rows,
        "length": domain.length,
        "columns": columns,
        "x_index": offset(wiring.factors[0], divide),
        "y_index": offset(wiring.factors[-1], divide),
        "bias_index": offset(wiring.bias, divide) if wiring.bias else "0",
        "bias_operand": domain.factors,
        "span": wiring.scale_spans[Direction.LEAF],
        **{
            f"{name}_format": f"{it.precision}, {max(it.min_exponent, -4)}, {it.max_exponent}"
            for name, it in formats.items()
        },
    }


def c_literal(value: float) -> str:
    return {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}.get(value.hex(), value.hex())
