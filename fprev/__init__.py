"""Reveal the order and arithmetic in which a library adds floating-point numbers.

The public names load on first use, so that ``fprev --help`` does not wait for NumPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from fprev import testing as testing
    from fprev.analysis.compare.diff import diff as diff
    from fprev.auditing import audit as audit
    from fprev.export import export_code as export_code
    from fprev.model.errors import FprevError as FprevError
    from fprev.model.errors import TargetError as TargetError
    from fprev.model.errors import UnexplainedError as UnexplainedError
    from fprev.model.loading import load as load
    from fprev.model.rules.rule import Rule as Rule
    from fprev.model.runs.recording import Recording as Recording
    from fprev.model.spec.spec import Spec as Spec
    from fprev.probe.revealing import reveal as reveal
    from fprev.probe.verifying import verify as verify
    from fprev.render.drawing import draw as draw
    from fprev.studies.rules.rule_finder import find_rule as find_rule
    from fprev.studies.runs.explaining import explain as explain
    from fprev.studies.runs.fixes.portable import portable as portable
    from fprev.studies.runs.fixes.widening import widened as widened
    from fprev.studies.runs.recorder import record as record
    from fprev.studies.runs.reproducing.running import reproduce as reproduce
    from fprev.studies.runs.run import Run as Run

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
    "find_rule": "fprev.studies.rules.rule_finder",
    "load": "fprev.model.loading",
    "portable": "fprev.studies.runs.fixes.portable",
    "record": "fprev.studies.runs.recorder",
    "reproduce": "fprev.studies.runs.reproducing.running",
    "reveal": "fprev.probe.revealing",
    "verify": "fprev.probe.verifying",
    "widened": "fprev.studies.runs.fixes.widening",
}
if not TYPE_CHECKING:  # a type checker cannot compute this list, and goes by the imports above
    __all__ = [*_HOMES, "testing"]


def __getattr__(name: str) -> object:
    if name == "testing":
        return import_module("fprev.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'fprev' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*_HOMES, "testing", "__version__"]
