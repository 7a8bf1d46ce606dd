"""From a file's bytes to its JSON, within limits."""

import json
from contextlib import suppress
from pathlib import Path

from fprev.model import limits
from fprev.model.errors import FprevError
from fprev.model.spec.fields import Field

RECORDING = "fprev-recording"
_CHUNK_BYTES = 2**20


def is_recording(path: Path) -> bool:
    """Its metadata comes first in its safetensors header. A pipe is left unread, since it cannot be read twice."""
    start = b'{"__metadata__":{"%s"' % RECORDING.encode()
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(8 + len(start))[8:] == start
    return False


def _read_within_limit(path: Path) -> bytes:
    """A pipe or a device has no size to ask for, and may never end. Reading stops if no object begins in it."""
    too_long = FprevError(f"{path} is past the limit of {limits.MOST_SPEC_BYTES:,} bytes for a spec")
    if path.stat().st_size > limits.MOST_SPEC_BYTES:
        raise too_long
    with path.open("rb") as file:
        chunks = [file.read(_CHUNK_BYTES)]
        while b"{" in chunks[0] and (chunk := file.read(_CHUNK_BYTES)):
            chunks.append(chunk)
            if len(chunks) * _CHUNK_BYTES > limits.MOST_SPEC_BYTES:
                raise too_long
    return b"".join(chunks)


def read_document(path: Path, format: str, newest: int) -> Field:
    """The file's JSON, once it is known to be of this format, in a version that we read."""
    if is_recording(path):
        raise FprevError(f"{path} is a recording of a whole run; compare those with `fprev explain`")
    try:
        return parsed(path, _read_within_limit(path), format, newest)
    except OSError as error:
        raise FprevError(f"cannot read {path}: {error.strerror}") from None


def parsed(path: Path, content: bytes, format: str, newest: int) -> Field:
    kind = format.replace("-", " ")
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        ours = format.encode() in content.replace(b"\0", b"")
        problem = f"is cut short or damaged: {error}" if ours else f"is not an {kind}: it is not JSON"
        raise FprevError(f"{path} {problem if content else 'is empty'}") from None
    if not isinstance(document, dict) or document.get("format") != format:
        raise FprevError(f'{path} is not an {kind}: it lacks "format": "{format}"')
    version = document.get("version")
    if isinstance(version, int | float) and version > newest:
        raise FprevError(f"{path} has format version {version}, newer than {newest}; upgrade fprev to read it")
    return Field(document)
