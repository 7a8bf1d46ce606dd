"""What the pytest fixture ``fprev_guard`` does: it records a target's behaviour, and later holds the target to it."""

import warnings
from dataclasses import fields
from pathlib import Path
from typing import Any

from fprev.analysis.compare.diff import diff
from fprev.model.errors import UnexplainedError
from fprev.model.spec.spec import load
from fprev.probe.revealing import reveal
from fprev.render.diff_report import diff_text
from fprev.studies import fixed_inputs
from fprev.targets.options import Options
from fprev.targets.protocol import Function
from fprev.targets.request import Request, resolve

_BITS = ".bits.json"
_BY_BITS = f"has no exact spec, so it is held only to its bits on {fixed_inputs.INPUTS} fixed inputs"


def record(path: Path, target: Function, options: dict[str, Any]) -> None:
    try:
        spec = reveal(target, **options)
        why = None if spec.exact else f"its spec is {spec.evidence.status}: {spec.evidence.reason}"
    except UnexplainedError as error:
        why = str(error)
    path.parent.mkdir(exist_ok=True)
    if why is None:
        spec.save(path)
        path.with_suffix(_BITS).unlink(missing_ok=True)
    else:
        request = _request(target, options)
        fixed_inputs.save_digests(path.with_suffix(_BITS), request, why)
        warnings.warn(f"{request.label} {_BY_BITS} ({why})", stacklevel=3)
        path.unlink(missing_ok=True)


def complaint(path: Path, target: Function, options: dict[str, Any]) -> str | None:
    if path.exists():
        found = diff(load(path), reveal(target, **options))
        is_same = found.same and found.a.domain.result == found.b.domain.result
        return None if is_same else f"A is the recorded spec, and B the target now.\n{diff_text(found)}"
    if not path.with_suffix(_BITS).exists():
        return f"there is no spec at {path}; run pytest --fprev-record to make it"
    request = _request(target, options)
    if changed := fixed_inputs.changed_results(path.with_suffix(_BITS), request):
        return f"{request.label} {_BY_BITS}, and its results have changed on {changed} of them"
    warnings.warn(f"{request.label} {_BY_BITS}", stacklevel=3)
    return None


def _request(target: Function, options: dict[str, Any]) -> Request:
    return resolve(target, Options(**{it.name: options[it.name] for it in fields(Options) if it.name in options}))
