"""A target's bits on a few fixed inputs: what is left to compare when it has no spec that replays.

Results that differ prove a difference. Results that agree prove nothing about other inputs.
"""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct, to_builtins

from fprev.model.numerics.formats import Floats
from fprev.model.problem.domain import Domain
from fprev.model.spec.documents import read_document, reading
from fprev.model.spec.records import read_as
from fprev.model.summation.evidence import sample_values
from fprev.model.system.files import write_atomically
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.opening import opened
from fprev.targets.request import Request

FORMAT = "fprev-bits"
VERSION = 1
INPUTS = 16


class BitsFile(Struct):
    format: str
    version: int
    target: str
    why: str  #: the target has no exact spec
    results: Annotated[list[str], Meta(min_length=INPUTS, max_length=INPUTS)]


def results_of(request: Request, largest: Sequence[tuple[int, ...]] | None = None) -> Floats:
    """Returns its results for each fixed input. Those are the leading elements of arrays of the ``largest`` shapes."""
    with opened(request) as target:
        caller = Caller(request, target, None)
        inputs = (_input(caller.domain, seed, largest) for seed in range(INPUTS))
        results = [caller.domain.wiring.result.array(caller.run(arrays, "a fixed input")) for arrays in inputs]
    return np.where(np.isnan(results), np.nan, results)


def _input(domain: Domain, seed: int, largest: Sequence[tuple[int, ...]] | None) -> list[Floats]:
    arrays = []
    for number, (shape, _, format) in enumerate(domain.operands):
        whole = largest[number] if largest else shape
        elements = np.ravel_multi_index(np.indices(shape, sparse=True), whole).ravel() if shape else np.zeros(1, int)
        values = sample_values(seed, number, elements, format).reshape(shape)
        arrays.append(values if number < len(domain.dtypes) else np.abs(values))
    return arrays


def _digests(request: Request) -> list[str]:
    head = f"{request.domain.operand_shapes} {request.domain.dtype_text}".encode()
    return [hashlib.sha256(head + each.astype("<f8").tobytes()).hexdigest()[:32] for each in results_of(request)]


def save_digests(path: Path, request: Request, why: str) -> None:
    document = to_builtins(BitsFile(FORMAT, VERSION, request.label, why, _digests(request)))
    write_atomically(path, (json.dumps(document, indent=1) + "\n").encode())


def changed_results(path: Path, request: Request) -> int:
    """Returns on how many of the inputs a target no longer gives what a file says."""
    document = read_document(path, FORMAT, VERSION)
    with reading(path, "file of bits"):
        recorded = read_as(BitsFile, document).results
    return sum(then != now for then, now in zip(recorded, _digests(request), strict=True))
