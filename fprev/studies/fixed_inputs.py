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
from fprev.model.spec.documents import read_document, reading
from fprev.model.spec.records import read_as
from fprev.model.summation.evidence import sample_values
from fprev.model.system.files import write_atomically
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.opening import opened
from fprev.targets.request import Request

FORMAT, VERSION = "fprev-bits", 1
INPUTS = 16


class BitsFile(Struct):
    format: str
    version: int
    target: str
    why: str  #: the target has no exact spec
    results: Annotated[list[str], Meta(min_length=INPUTS, max_length=INPUTS)]


def results_of(request: Request, largest: Sequence[tuple[int, ...]] | None = None) -> Floats:
    """One after another. Its inputs are the leading elements of arrays with the ``largest`` shapes."""
    with opened(request) as target:
        caller, results = Caller(request, target, None), []
        operands = caller.domain.operands
        for seed in range(INPUTS):
            arrays = []
            for number, (shape, _, format) in enumerate(operands):
                elements = (
                    np.ravel_multi_index(np.indices(shape, sparse=True), largest[number]) if largest and shape else None
                )
                flat = np.arange(np.prod(shape, dtype=int)) if elements is None else elements.ravel()
                values = sample_values(seed, number, flat, format).reshape(shape)
                arrays.append(values if number < len(caller.domain.dtypes) else np.abs(values))
            results.append(caller.domain.result_port.array(caller.run(arrays, "a fixed input")))
    return np.where(np.isnan(results), np.nan, results)


def digests_of(request: Request) -> list[str]:
    head = f"{request.domain.operand_shapes} {request.domain.dtype_text}".encode()
    return [hashlib.sha256(head + each.astype("<f8").tobytes()).hexdigest()[:32] for each in results_of(request)]


def save_digests(path: Path, request: Request, why: str) -> None:
    document = to_builtins(BitsFile(FORMAT, VERSION, request.label, why, digests_of(request)))
    write_atomically(path, (json.dumps(document, indent=1) + "\n").encode())


def changed_results(path: Path, request: Request) -> int:
    """Of the ``INPUTS``."""
    document = read_document(path, FORMAT, VERSION)
    with reading(path, "file of bits"):
        recorded = read_as(BitsFile, document).results
    return sum(then != now for then, now in zip(recorded, digests_of(request), strict=True))
