"""What the pytest fixture ``fprev_guard`` does: it records a target's behaviour, and later holds the target to it."""

import hashlib
import json
import warnings
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, to_builtins

from fprev.analysis.compare.diff import diff
from fprev.model.errors import UnexplainedError
from fprev.model.spec.documents import read_document, reading
from fprev.model.spec.records import read_as
from fprev.model.spec.spec import load
from fprev.model.system.files import write_atomically
from fprev.probe.revealing import reveal
from fprev.render.diff_report import diff_text
from fprev.studies.fixed_inputs import INPUTS, results_of
from fprev.targets.options import Options
from fprev.targets.protocol import Function
from fprev.targets.request import resolve

_FORMAT = "fprev-bits"
_VERSION = 1
_SUFFIX = ".bits.json"
_BY_BITS = f"has no exact spec, so it is held only to its bits on {INPUTS} fixed inputs"


class BitsFile(Struct):
    """What is kept in place of a spec: a hash of the result for each fixed input."""

    format: str
    version: int
    target: str
    why: str  #: the target has no exact spec
    results: Annotated[list[str], Meta(min_length=INPUTS, max_length=INPUTS)]


def record(path: Path, target: Function, options: dict[str, Any]) -> None:
    try:
        spec = reveal(target, **options)
        why = None if spec.exact else f"its spec is {spec.evidence.status}: {spec.evidence.reason}"
    except UnexplainedError as error:
        why = str(error)
    path.parent.mkdir(exist_ok=True)
    if why is None:
        spec.save(path)
        path.with_suffix(_SUFFIX).unlink(missing_ok=True)
    else:
        bits = _bits(target, options, why)
        write_atomically(path.with_suffix(_SUFFIX), (json.dumps(to_builtins(bits), indent=1) + "\n").encode())
        warnings.warn(f"{bits.target} {_BY_BITS} ({why})", stacklevel=3)
        path.unlink(missing_ok=True)


def complaint(path: Path, target: Function, options: dict[str, Any]) -> str | None:
    """Returns how a target differs from what was recorded, if it does."""
    if path.exists():
        found = diff(load(path), reveal(target, **options))
        is_same = found.same and found.a.domain.result == found.b.domain.result
        return None if is_same else f"A is the recorded spec, and B the target now.\n{diff_text(found)}"
    if not (bits_path := path.with_suffix(_SUFFIX)).exists():
        return f"there is no spec at {path}; run pytest --fprev-record to make it"
    document = read_document(bits_path, _FORMAT, _VERSION)
    with reading(bits_path, "file of bits"):
        recorded = read_as(BitsFile, document)
    bits = _bits(target, options, recorded.why)
    if changed := sum(then != now for then, now in zip(recorded.results, bits.results, strict=True)):
        return f"{bits.target} {_BY_BITS}, and its results have changed on {changed} of them"
    warnings.warn(f"{bits.target} {_BY_BITS}", stacklevel=3)
    return None


def _bits(target: Function, options: dict[str, Any], why: str) -> BitsFile:
    request = resolve(target, Options(**{it.name: options[it.name] for it in fields(Options) if it.name in options}))
    head = f"{request.domain.operand_shapes} {request.domain.dtype_text}".encode()
    digests = [hashlib.sha256(head + each.astype("<f8").tobytes()).hexdigest()[:32] for each in results_of(request)]
    return BitsFile(_FORMAT, _VERSION, request.label, why, digests)
