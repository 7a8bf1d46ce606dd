"""From a file's bytes to its JSON, within limits."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from fprev.model import limits
from fprev.model.errors import FprevError
from fprev.model.spec.encoding import Json

RECORDING, RULE = "fprev-recording", "fprev-rule"
_CHUNK_BYTES, _MOST_RULE_BYTES = 2**20, 2**24


def is_recording(path: Path) -> bool:
    """Its metadata comes first in its safetensors header. A pipe is left unread, since it cannot be read twice."""
    start = b'{"__metadata__":{"%s"' % RECORDING.encode()
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(8 + len(start))[8:] == start
    return False


def is_rule(path: Path) -> bool:
    """A rule is short. A pipe is left unread."""
    with suppress(OSError, ValueError, RecursionError, AttributeError):
        if path.is_file() and path.stat().st_size < _MOST_RULE_BYTES:
            return bool(json.loads(path.read_bytes()).get("format") == RULE)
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


def read_document(path: Path, format: str, newest: int, others: Mapping[str, int] | None = None) -> Json:
    """The file's JSON, once it is known to be of this format or one of the ``others``, in a version that we read."""
    if is_recording(path):
        raise FprevError(f"{path} is a recording of a whole run; compare those with `fprev explain`")
    try:
        return parsed(path, _read_within_limit(path), format, newest, others)
    except OSError as error:
        raise FprevError(f"cannot read {path}: {error.strerror}") from None


def parsed(path: Path, content: bytes, format: str, newest: int, others: Mapping[str, int] | None = None) -> Json:
    kind, versions = format.replace("-", " "), {format: newest, **(others or {})}
    try:
        document = json.loads(content, parse_float=_number)
    except (ValueError, RecursionError) as error:
        ours = any(each.encode() in content.replace(b"\0", b"") for each in versions)
        problem = f"is cut short or damaged: {error}" if ours else f"is not an {kind}: it is not JSON"
        raise FprevError(f"{path} {problem if content else 'is empty'}") from None
    found = str(document.get("format")) if isinstance(document, dict) else ""
    if found == RULE and RULE not in versions:
        raise FprevError(
            f"{path} is a rule for many lengths; for its spec at one, run `fprev show {path} -n N -o spec.json`"
        )
    if found not in versions:
        raise FprevError(f'{path} is not an {kind}: it lacks "format": "{format}"')
    version, newest = document.get("version"), versions[found]
    if isinstance(version, int | float) and version > newest:
        raise FprevError(f"{path} has format version {version}, newer than {newest}; upgrade fprev to read it")
    return dict(document)


def _number(text: str) -> int | float:
    """Some tools write 3 as 3.0."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) <= 2**53 else value


@contextmanager
def reading(path: object, kind: str) -> Iterator[None]:
    """Names the file in any error about its content."""
    try:
        yield
    except FprevError as error:
        raise FprevError(f"{path} is not a usable {kind}: {error}") from None


def check_fingerprint(stored: str | None, computed: str) -> None:
    if stored not in (None, computed):
        raise FprevError("its content does not match its fingerprint, so it was edited or damaged")
