"""A recording: one run, kept so that it can be compared or reproduced on another machine."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from fprev.model import limits
from fprev.model.errors import FprevError, one_line
from fprev.model.numerics.formats import Array, dtype_named
from fprev.model.runs.first_version import TiledProfile, migrated_trace
from fprev.model.runs.kernels import Kernels, Uncovered, kernels_from
from fprev.model.runs.profile import Profile
from fprev.model.runs.trace import UNSEEN, Baseline, Tensor, Trace, digest_of, raw_bytes
from fprev.model.spec.documents import RECORDING, parsed, reading
from fprev.model.spec.records import INT32, at, read_as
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
    cells: Mapping[str, Annotated[tuple[str, ...], Meta(min_length=2)]]
    givens: str  #: one hash for all the weights and real inputs
    #: Its real outputs are as near to its wide ones as rounding usually leaves them.
    is_accurate: bool
    #: No rounding was left in its wide outputs, and none had tipped a choice.
    is_decisive: bool


@dataclass(frozen=True)
class RecordingFile:
    """A recording's JSON. The records within it are stored as their classes declare them."""

    format: str
    version: Annotated[int, Meta(ge=1, le=VERSION)]
    label: str
    conduct: Baseline  #: the baseline, under the key that stored files have
    trace: Trace
    profiles: Mapping[str, TiledProfile]  #: only in version 1 do they have tiles
    specs: Mapping[str, Any]
    sketch: Sketch | None = None
    may_lack_parts: bool = False
    kernels: Any = None  #: as `kernels.py` declares them
    varied: Mapping[str, int | bool] = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class Recording:
    """A run's hashes and specs, made by :func:`fprev.record` or :func:`fprev.load`."""

    label: str
    baseline: Baseline
    trace: Trace
    profiles: Mapping[str, Profile]  #: by "CALL:RESULT"
    specs: Mapping[str, Spec]
    tensors: Mapping[str, Callable[[], Array]] = field(compare=False)
    sketch: Sketch | None = None
    #: It was made in version 1, which kept only the tensors and numbers in plain containers of all that a run returns.
    may_lack_parts: bool = False
    kernels: Kernels | None = None  #: None if no specs were asked for
    #: Of a range: the keywords of the run whose hashes these are, if they are whole numbers.
    varied: Mapping[str, int] = field(default_factory=dict)

    @property
    def sufficient(self) -> bool:
        """Whether each of its runs was made again from its specs alone, with every hash."""
        return self.kernels is not None and not self.kernels.uncovered

    @property
    def uncovered(self) -> tuple[Uncovered, ...]:
        """The calls that have no spec, each with its ``call``, ``module`` and ``reason``."""
        return tuple(self.kernels.uncovered) if self.kernels else ()

    def merged(self, other: "Recording") -> "Recording":
        """Returns this recording, with the specs of another of the same machine too. The hashes stay this one's."""
        if not isinstance(other, Recording):
            raise FprevError(f"a recording merges with another, and not with a {type(other).__name__}")
        if self.kernels is None or other.kernels is None:
            raise FprevError(f"the recording of {(other if self.kernels else self).label} has no specs to merge")
        ours, theirs = self.baseline.environment, other.baseline.environment
        if unlike := [name for name in {**ours, **theirs} if ours.get(name) != theirs.get(name)]:
            texts = (
                f"{it} is {ours.get(it, 'unset')} in one and {theirs.get(it, 'unset')} in the other" for it in unlike
            )
            raise FprevError(f"only recordings of one machine can be merged, but {'; '.join(texts)}")
        return replace(self, kernels=self.kernels.merged(other.kernels))

    def save(self, path: PathLike) -> None:
        from safetensors.numpy import save

        specs = {key: each.to_json() for key, each in self.specs.items()}
        parts: Any = self.label, self.baseline, self.trace, self.profiles, specs, self.sketch, self.may_lack_parts
        document = asdict(RecordingFile(RECORDING, VERSION, *parts), dict_factory=_stored_fields)
        document |= {"kernels": self.kernels and self.kernels.to_json(), "varied": dict(self.varied)}
        text = np.frombuffer(json.dumps(document, separators=(",", ":")).encode(), np.uint8)
        arrays = {digest: raw_bytes(read()) for digest, read in self.tensors.items()}
        write_atomically(path, save(arrays | {_DOCUMENT: text}, {RECORDING: digest_of(text)}))

    def __repr__(self) -> str:
        return f"<Recording {self.label!r}: {len(self.trace.calls)} calls, {len(self.tensors)} tensors>"


def _stored_fields(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """Leaves out the fields of a widened run, which a recorded one never is."""
    return {name: value for name, value in fields if name not in ("wide", "is_widened")}


def load_recording(path: PathLike) -> Recording:
    """Opens a recording. Tensors are read when they are needed, from the file as it was when it was opened."""
    from safetensors import SafetensorError, safe_open

    if not Path(path).exists():
        raise FprevError(f"cannot read {path}: there is no such file")
    try:
        file: Any = safe_open(path, "numpy")  # type: ignore[no-untyped-call, unused-ignore]
        names = set(file.keys())
        digest = (file.metadata() or {}).get(RECORDING)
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

    document = parsed(Path(path), read(_DOCUMENT, digest).tobytes(), RECORDING, VERSION)
    with reading(path, "recording"):
        stored = read_as(RecordingFile, document)
        _check(stored, sizes)
        specs = {}
        for key, each in stored.specs.items():
            with at(f"specs[{key!r}]"):
                specs[key] = spec_from(each)
        kernels = None if stored.kernels is None else kernels_from(stored.kernels)
    is_old = stored.version == 1
    return Recording(
        stored.label,
        stored.conduct,
        migrated_trace(stored.trace) if is_old else stored.trace,
        {key: each.migrated() for key, each in stored.profiles.items()},
        specs,
        {name: partial(read, name, name) for name in sizes},
        stored.sketch,
        stored.may_lack_parts or is_old,
        kernels,
        stored.varied,
    )


def _check_tensors(tensors: tuple[Tensor, ...], calls: int, sizes: Mapping[str, int]) -> None:
    """Checks that each comes from one of the first ``calls``, and has the size of any entry in the file."""
    for tensor in tensors:
        try:
            dtype = dtype_named(tensor.dtype if _DTYPE.fullmatch(tensor.dtype) else "")
        except TypeError:
            raise FprevError(f"{tensor.dtype!r} is no dtype that fprev knows") from None
        if not _DIGEST.fullmatch(tensor.digest):
            raise FprevError("a tensor's digest should be 32 hexadecimal digits")
        if not UNSEEN <= tensor.origin < calls:
            raise FprevError("a tensor's origin is out of order")
        if len(tensor.shape) > _MOST_AXES or not _within(INT32, *tensor.shape, tensor.offset):
            raise FprevError("a tensor's shape or offset is out of range")
        if not _within(2**53, *tensor.strides):
            raise FprevError("a tensor's strides are out of range")
        if tensor.wide:
            raise FprevError("a recorded tensor cannot have a wide one")
        size = tensor.size * dtype.itemsize
        if sizes.get(tensor.digest, size) != size:
            raise FprevError(f"the tensor {tensor.digest} does not fit what is said of it")


def _within(most: int, *numbers: int) -> bool:
    return all(0 <= each <= most for each in numbers)


def _check(recording: RecordingFile, sizes: Mapping[str, int]) -> None:
    calls = recording.trace.calls
    for index, call in enumerate(calls):
        with at(f"trace.calls[{index}]"):
            if call.index != index:
                raise FprevError("the call is out of order")
            if not call.results or call.is_widened or not (call.family or recording.version == 1):
                raise FprevError("a recorded call has results and a family, and is not widened")
            _check_tensors(call.inputs, index, sizes)
            _check_tensors(call.results, len(calls), sizes)
    for name, returned in (("trace", recording.trace.returned), ("conduct", recording.conduct.returned)):
        with at(f"{name}.returned"):
            if not returned or not all(each.digest for each in returned):
                raise FprevError("it should not be empty, nor lack a hash")
            _check_tensors(returned, len(calls), sizes)
    if not _within(INT32, *recording.conduct.unsteady):
        raise FprevError("an unsteady call's number is out of range")
    for key in recording.trace.gradients:
        if not re.fullmatch(r"\d{1,9}:.+", key) or int(key.partition(":")[0]) >= len(calls):
            raise FprevError(f"the gradient {key} is of no call")
    for key, profile in recording.profiles.items():
        if not _within(INT32, *profile.shape) or not _within(
            2**53, profile.outputs_checked, profile.outputs_of_formula
        ):
            raise FprevError(f"the profile {key} has a size that is out of range")
        if not profile.spec_keys <= recording.specs.keys():
            raise FprevError(f"the profile {key} names a spec that is not there")
