"""One case: reveal it, replay Gaussian data against the target, and verify. Run as a process, it records the calls."""

import faulthandler
import json
import logging
import re
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from fprev.model.causes import Cause
from fprev.model.errors import UnexplainedError
from fprev.model.numerics.formats import convert, same_bits, widen
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.users_arrays import parted_from_scales
from fprev.model.spec.spec import Spec
from fprev.probe.calling.caller import Caller
from fprev.probe.revealing import reveal_request
from fprev.probe.verifying import Verification, verify_request
from fprev.render.report import report
from fprev.targets import Bias, Domain, FprevError, Op
from fprev.targets.data_files import write_arrays
from fprev.targets.private import Array
from fprev.targets.request import Request
from gpu_check.cases import ALLOWED_CAUSES, name_of, request_for
from gpu_check.playback import Playback
from gpu_check.recording import Recorder

CASE, CALLS, SPECS, VERDICT = "case.json", "calls.bin", "trees", "verdict.txt"
REPORTS = "reports"
_FAILED = "failed.safetensors"
#: Of a sample that is kept beside its spec, to be committed.
_MOST_SAMPLE_BYTES = 2**16
#: Rows, and columns, of a larger product that are kept when it fails.
_KEPT_LINES = 8


def try_case(request: Request, name: str, trees: Path, evidence: Path) -> str | None:
    """What is wrong, if anything. The spec goes under ``trees``, and an input that failed into ``evidence``."""
    allowed = _allowed_cause(name)
    try:
        spec = reveal_request(request)
    except UnexplainedError as error:
        if error.cause is not allowed:
            raise
        print(f"refused, as this case may be: {error}")
        return None
    print(report(spec))
    place = folder_of_the_machine(trees, spec.environment) / f"{name}.json"
    spec.save(place)  # first, since a spec that is not exact is worth keeping too

    arrays, result = _sample(request, spec.domain)
    if sum(array.nbytes for array in arrays) < _MOST_SAMPLE_BYTES:
        _save(place.with_suffix(".safetensors"), spec.domain, arrays, result)
    is_excused = not spec.exact and spec.evidence.cause is allowed
    if not is_excused and (wrong := _wrong_outputs(spec, arrays, result)).any():
        _save(evidence / _FAILED, spec.domain, *_around(wrong, spec.domain, arrays, result))
        if not spec.exact:
            return f"{spec.evidence.status}: {spec.evidence.reason}"
        return f"WRONG EXACT: {np.count_nonzero(wrong):,} of {wrong.size:,} outputs differ on Gaussian data"
    if not spec.covered.any():
        return None
    verification = verify_request(spec, request, seed=1, repeat=1, progress=None)
    if mismatch := verification.mismatch:
        _save_mismatch(evidence / _FAILED, spec.domain, verification)
        where = f"at output {mismatch.output}, with {mismatch.got!r} for {mismatch.expected!r}"
        return f"WRONG {spec.evidence.status.upper()}: verify fails {where}"
    return None


def folder_of_the_machine(trees: Path, environment: Mapping[str, str]) -> Path:
    folder = trees / re.sub(r"\W+", "-", environment["hardware"].lower())
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _allowed_cause(name: str) -> Cause | None:
    return next((cause for case, cause in ALLOWED_CAUSES.items() if name_of(case) == name), None)


def _sample(request: Request, domain: Domain) -> tuple[list[Array], Array]:
    random = np.random.default_rng(0)
    arrays = [
        convert(Rounding(format).apply(random.standard_normal(shape)), format) for shape, _, format in domain.operands
    ]
    with request.open() as target, np.errstate(all="ignore"):
        result = Caller(request, target, None).run(arrays, "Gaussian data")
    return arrays, convert(domain.wiring.result.array(result), domain.result)


def _wrong_outputs(spec: Spec, arrays: Sequence[Array], result: Array) -> Array:
    if not spec.exact:
        return np.ones(result.shape, bool)
    factors, scales = parted_from_scales(spec.domain, arrays)
    return np.asarray(~same_bits(widen(np.asarray(spec.replay(*factors, scales=scales))), widen(result)))


def _around(wrong: Array, domain: Domain, arrays: Sequence[Array], result: Array) -> tuple[Sequence[Array], Array]:
    """Of a product, only the rows and columns of its first wrong outputs."""
    if domain.op is not Op.MATMUL or domain.block:
        return arrays, result
    rows = np.flatnonzero(wrong.any(axis=1))[:_KEPT_LINES]
    columns = np.flatnonzero(wrong[rows].any(axis=0))[:_KEPT_LINES]
    print(f"{_FAILED} holds rows {rows.tolist()} and columns {columns.tolist()}")
    kept = [arrays[0][rows], arrays[1][:, columns]]
    if domain.bias:
        kept.append(arrays[2][columns] if domain.bias is Bias.ROW else arrays[2][rows][:, columns])
    return kept, result[rows][:, columns]


def _save_mismatch(path: Path, domain: Domain, verification: Verification) -> None:
    """Only the wrong output is known; any others are saved as NaN."""
    mismatch = verification.mismatch
    assert mismatch
    arrays = [
        convert(np.broadcast_to(values, shape), format)
        for values, (shape, _, format) in zip(mismatch.operands, domain.operands, strict=True)
    ]
    wrong = np.zeros(domain.result_shape, bool)
    wrong[mismatch.output] = True
    result = convert(np.where(wrong, mismatch.got, np.nan), domain.result)
    _save(path, domain, *_around(wrong, domain, arrays, result))


def _save(path: Path, domain: Domain, arrays: Sequence[Array], result: Array) -> None:
    write_arrays(str(path), dict(zip(domain.operand_names, arrays, strict=True)) | {"result": result})


def _start(folder: Path) -> tuple[Request, str]:
    logging.basicConfig(stream=sys.stdout, format="%(relativeCreated)7d ms  %(message)s")
    logging.getLogger("fprev").setLevel(logging.DEBUG)
    asked = json.loads((folder / CASE).read_text())
    print(f"{asked['case']} --device {asked['device']}")
    return request_for(asked["case"], asked["device"]), name_of(asked["case"])


def play_back(folder: Path) -> str | None:
    """The same trial against the folder's recording. What it writes goes to a folder of its own."""
    request, name = _start(folder)
    request = Playback(folder / CALLS, request.domain).standing_in(request)
    return try_case(request, name, folder / "played", folder / "played")


def leave_a_stack_on_a_crash() -> None:
    """Also on being stopped for hanging. It goes to the log."""
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)


def _record(folder: Path) -> None:
    leave_a_stack_on_a_crash()
    with (folder / CALLS).open("wb") as file:
        try:
            request, name = _start(folder)
            problem = try_case(Recorder(file).watching(request), name, folder / SPECS, folder)
        except Exception as error:
            logging.exception("the case raised")
            problem = str(error) if isinstance(error, FprevError) else repr(error)
    (folder / VERDICT).write_text(problem or "")


if __name__ == "__main__":
    _record(Path(sys.argv[1]))
