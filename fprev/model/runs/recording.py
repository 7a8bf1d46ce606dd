"""A recording: one run, kept so that it can be compared on another machine."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from fprev.model import limits
from fprev.model.causes import Cause
from fprev.model.errors import FprevError, one_line
from fprev.model.numerics.formats import Array, dtype_named
from fprev.model.runs.profile import Profile, Repeat
from fprev.model.runs.trace import UNSEEN, Call, Conduct, Kind, Tensor, Trace, digest_of, raw_bytes
from fprev.model.spec.documents import RECORDING, parsed
from fprev.model.spec.fields import Field
from fprev.model.spec.spec import Spec, spec_from
from fprev.model.system.files import PathLike, write_atomically

VERSION = 2
#: In the safetensors file, every other name is a hash.
_DOCUMENT = "recording.json"
_DIGEST = re.compile(r"([0-9a-f]{32})?")
_DTYPE = re.compile(r"bool|(u?int|b?float|complex)\d+\w*")
_MOST_AXES = 32


@dataclass(frozen=True)
class Sketch:
    """Hashes that are equal for two runs whose outputs agree in float64, though not in every bit."""

    #: By the hash of each output's name: for each of a few projections of it, its cell in each of two grids.
    cells: Mapping[str, tuple[str, ...]]
    givens: str  #: one hash for all the weights and real inputs
    #: Its real outputs are as near to its wide ones as rounding usually leaves them.
    is_accurate: bool
    #: No rounding was left in its wide outputs, and none had tipped a choice.
    is_decisive: bool


@dataclass(frozen=True, repr=False)
class Recording:
    """Made by :func:`fprev.record` or :func:`fprev.load`."""

    label: str
    conduct: Conduct
    trace: Trace
    profiles: Mapping[str, Profile]  #: by "CALL:RESULT"
    specs: Mapping[str, Spec]
    tensors: Mapping[str, Callable[[], Array]] = field(compare=False)
    sketch: Sketch | None = None
    #: It was made in version 1, which kept only the tensors and numbers in plain containers of all that a run returns.
    may_lack_parts: bool = False

    def save(self, path: PathLike) -> None:
        from safetensors.numpy import save

        document = {
            "format": RECORDING,
            "version": VERSION,
            "label": self.label,
            "conduct": asdict(self.conduct, dict_factory=_stored_fields),
            "trace": asdict(self.trace, dict_factory=_stored_fields),
            "sketch": self.sketch and asdict(self.sketch),
            "may_lack_parts": self.may_lack_parts,
            "profiles": {key: asdict(each) for key, each in self.profiles.items()},
            "specs": {key: each.to_json() for key, each in self.specs.items()},
        }
        text = np.frombuffer(json.dumps(document, separators=(",", ":")).encode(), np.uint8)
        arrays = {digest: raw_bytes(read()) for digest, read in self.tensors.items()}
        write_atomically(path, save(arrays | {_DOCUMENT: text}, {RECORDING: digest_of(text)}))

    def __repr__(self) -> str:
        return f"<Recording {self.label!r}: {len(self.trace.calls)} calls, {len(self.tensors)} tensors>"


def _stored_fields(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """A recorded run is never a widened one."""
    return {name: value for name, value in fields if name not in ("wide", "is_widened")}


def load_recording(path: PathLike) -> Recording:
    """Tensors are read when they are needed, from the file as it was when it was opened."""
    from safetensors import SafetensorError, safe_open

    if not Path(path).exists():
        raise FprevError(f"cannot read {path}: there is no such file")
    try:
        file: Any = safe_open(path, "numpy")  # type: ignore[no-untyped-call, unused-ignore]
        names, digest = set(file.keys()), (file.metadata() or {}).get(RECORDING)
    except (SafetensorError, OSError) as error:
        raise FprevError(f"{path} is cut short or damaged, or is no recording: {one_line(error)}") from None
    if not digest or _DOCUMENT not in names:
        raise FprevError(f"{path} holds tensors, but is not an fprev recording")
    if any(file.get_slice(name).get_dtype() != "U8" for name in names):
        raise FprevError(f"{path} is not a usable recording: its entries should be bytes")
    sizes = {name: prod(file.get_slice(name).get_shape()) for name in names}
    if sizes.pop(_DOCUMENT) > limits.MOST_SPEC_BYTES:
        raise FprevError(f"{path} is past the limit of {limits.MOST_SPEC_BYTES:,} bytes for a recording's JSON")

    def read(name: str, digest: str) -> Array:
        content: Array = file.get_tensor(name)
        if digest_of(content) != digest:
            raise FprevError(f"{path} is damaged: its entry {name} does not match its hash")
        return content

    document = Field(parsed(Path(path), read(_DOCUMENT, digest).tobytes(), RECORDING, VERSION))
    try:
        return _decoded(document, {name: partial(read, name, name) for name in sizes}, sizes)
    except FprevError as error:
        raise FprevError(f"{path} is not a usable recording: {error}") from None


def _decoded(document: Field, tensors: Mapping[str, Callable[[], Array]], sizes: Mapping[str, int]) -> Recording:
    is_first_version = document.get("version").integer(1, VERSION) == 1
    conduct, trace = document.get("conduct"), document.get("trace")
    recording = Recording(
        document.get("label").text(),
        Conduct(
            conduct.get("returned").each(_tensor, least=1),
            conduct.get("environment").mapping(Field.text),
            conduct.get("unsteady").each(Field.integer),
            conduct.get("warms_up").flag(),
            conduct.get("can_be_traced").flag(),
            conduct.get("device", "cpu").text(),
        ),
        Trace(
            trace.get("calls").each(_call),
            trace.get("returned").each(_tensor, least=1),
            trace.get("gradients", {}).mapping(Field.text),
        ),
        document.get("profiles").mapping(_profile),
        document.get("specs").mapping(lambda each: spec_from(each.value)),
        tensors,
        document.get("sketch", None).optional(_sketch),
        document.get("may_lack_parts", is_first_version).flag(),
    )
    _check(recording, sizes)
    return _from_first_version(recording) if is_first_version else recording


def _from_first_version(recording: Recording) -> Recording:
    """That did not say which of a call's results a tensor is. A view has another hash, and is mostly of the first."""
    calls = recording.trace.calls

    def traced(tensor: Tensor) -> Tensor:
        results = calls[tensor.origin].results if tensor.origin >= 0 else ()
        names = [each.name for each in results if each.digest == tensor.digest] or [each.name for each in results]
        return replace(tensor, origin_result=names[0] if names else "")

    migrated = (
        replace(it, inputs=tuple(map(traced, it.inputs)), results=tuple(map(traced, it.results))) for it in calls
    )
    return replace(recording, trace=Trace(tuple(migrated), tuple(map(traced, recording.trace.returned))))


def _first_family(op: str) -> str:
    """Version 1 has no families. These are what they were when version 2 brought them."""
    if op.startswith("aten._scaled_dot_product"):
        return "attention backward" if op.endswith("backward") else "attention"
    if re.fullmatch(r"aten\.(_?native|cudnn|miopen)_batch_norm(_legit(_no_training)?|_backward)?", op):
        return "batch norm backward" if op.endswith("backward") else "batch norm"
    return "aten._softmax" if op == "aten._safe_softmax" else op.removesuffix("_")


def _sketch(given: Field) -> Sketch:
    return Sketch(
        given.get("cells").mapping(lambda cells: cells.each(Field.text, least=2)),
        given.get("givens").text(),
        given.get("is_accurate").flag(),
        given.get("is_decisive").flag(),
    )


def _tensor(given: Field) -> Tensor:
    dtype, digest = given.get("dtype"), given.get("digest")
    try:
        dtype_named(dtype.text() if _DTYPE.fullmatch(dtype.text()) else "")
    except TypeError:
        raise dtype.error("is no dtype that fprev knows") from None
    if not _DIGEST.fullmatch(digest.text()):
        raise digest.error("should be 32 hexadecimal digits")
    return Tensor(
        given.get("name").text(),
        dtype.text(),
        given.get("shape").each(Field.integer, most=_MOST_AXES),
        given.get("strides").each(lambda stride: stride.integer(most=2**53)),
        given.get("offset").integer(),
        given.get("device").text(),
        digest.text(),
        given.get("origin").integer(UNSEEN),
        given.get("is_weight").flag(),
        given.get("parameter").text(),
        given.get("origin_result", "").text(),
        given.get("is_drawn", False).flag(),
    )


def _call(given: Field) -> Call:
    return Call(
        given.get("index").integer(),
        given.get("op").text(),
        given.get("overload").text(),
        given.get("module").text(),
        given.get("kind").member(Kind),
        given.get("arguments").mapping(Field.text),
        given.get("state").mapping(Field.text),
        given.get("inputs").each(_tensor),
        given.get("results").each(_tensor, least=1),
        given.get("family", _first_family(given.get("op").text())).text(),
    )


def _profile(given: Field) -> Profile:
    return Profile(
        given.get("repeat").member(Repeat),
        given.get("shape").each(Field.integer),
        given.get("tiles").mapping(lambda key: key.optional(Field.text)),
        given.get("outputs_checked").integer(most=2**53),
        given.get("trees").mapping(Field.text),
        given.get("operands").text(),
        given.get("constants").text(),
        given.get("refusal").optional(lambda cause: cause.member(Cause)),
        given.get("reason").optional(Field.text),
        given.get("samples").mapping(Field.text),
        given.get("exponentials").text(),
    )


def _check(recording: Recording, sizes: Mapping[str, int]) -> None:
    calls = recording.trace.calls
    for index, call in enumerate(calls):
        if call.index != index or any(each.origin >= index for each in call.inputs):
            raise FprevError(f"call {index} is out of order")
    for tensor in (*recording.trace.tensors(), *recording.conduct.returned):
        size = prod(tensor.shape) * dtype_named(tensor.dtype).itemsize
        if tensor.origin >= len(calls) or sizes.get(tensor.digest, size) != size:
            raise FprevError(f"the tensor {tensor.digest} does not fit what is said of it")
    for key in recording.trace.gradients:
        if not re.fullmatch(r"\d{1,9}:.+", key) or int(key.partition(":")[0]) >= len(calls):
            raise FprevError(f"the gradient {key} is of no call")
    for key, profile in recording.profiles.items():
        if not profile.spec_keys <= recording.specs.keys():
            raise FprevError(f"the profile {key} names a spec that is not there")
