"""Reveal the order and arithmetic in which a library adds floating-point numbers.

The public names load on first use, so that ``fprev --help`` does not wait for NumPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from fprev import testing
    from fprev.analysis.compare.diff import diff
    from fprev.auditing import audit
    from fprev.export import export_code
    from fprev.model.errors import FprevError, TargetError, UnexplainedError
    from fprev.model.loading import load
    from fprev.model.rules.rule import Rule
    from fprev.model.runs.recording import Recording
    from fprev.model.spec.spec import Spec
    from fprev.probe.revealing import reveal
    from fprev.probe.verifying import verify
    from fprev.render.drawing import draw
    from fprev.studies.rules.finding import find_rule
    from fprev.studies.runs.explaining import explain
    from fprev.studies.runs.recorder import record
    from fprev.studies.runs.run import Run

__all__ = [
    "FprevError",
    "Recording",
    "Rule",
    "Run",
    "Spec",
    "TargetError",
    "UnexplainedError",
    "audit",
    "diff",
    "draw",
    "explain",
    "export_code",
    "find_rule",
    "load",
    "record",
    "reveal",
    "testing",
    "verify",
]

_HOMES = {
    "FprevError": "fprev.model.errors",
    "Recording": "fprev.model.runs.recording",
    "Rule": "fprev.model.rules.rule",
    "Run": "fprev.studies.runs.run",
    "Spec": "fprev.model.spec.spec",
    "TargetError": "fprev.model.errors",
    "UnexplainedError": "fprev.model.errors",
    "audit": "fprev.auditing",
    "diff": "fprev.analysis.compare.diff",
    "draw": "fprev.render.drawing",
    "explain": "fprev.studies.runs.explaining",
    "export_code": "fprev.export",
    "find_rule": "fprev.studies.rules.finding",
    "load": "fprev.model.loading",
    "record": "fprev.studies.runs.recorder",
    "reveal": "fprev.probe.revealing",
    "verify": "fprev.probe.verifying",
}


def __getattr__(name: str) -> object:
    if name == "testing":
        return import_module("fprev.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'fprev' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
