"""How a call is named in a recording's errors and reports."""

from collections.abc import Sequence

from fprev.model.runs.trace import Tensor


def call_text(op: str, inputs: Sequence[Tensor], module: str = "") -> str:
    shapes = ", ".join("x".join(map(str, each.shape)) or "()" for each in inputs)
    dtypes = " and ".join(dict.fromkeys(each.dtype for each in inputs))
    return f"{op}({shapes}){dtypes and f' in {dtypes}'}{place_text(module)}"


def place_text(module: str) -> str:
    return module and f", in {'module ' * module[0].isdigit()}{module}"
