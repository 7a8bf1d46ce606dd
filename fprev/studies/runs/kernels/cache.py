"""Specs that earlier runs found, in the user's cache folder.

An entry is only a guess: whoever reads one tests it on the call's real inputs and on fresh ones. So nothing that goes
wrong here is an error. A damaged entry is a miss, and a folder that cannot be written is left as it is.
"""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fprev.model.errors import FprevError
from fprev.model.spec.documents import read_document
from fprev.model.spec.spec import Spec, spec_from
from fprev.model.system.files import write_atomically

log = logging.getLogger(__name__)

VARIABLE = "FPREV_CACHE"
_OFF = "off"
_FORMAT = "fprev-cached-specs"
_SUFFIX = ".specs.json"
#: Past this, the entries that were used longest ago go.
_MOST_BYTES = 2**27
_MOST_BYTES_IN_AN_ENTRY = 2**23


class SpecCache:
    """Keeps named specs under a call's signature and the whole of the side's environment."""

    def __init__(self, environment: Callable[[], Mapping[str, str]]) -> None:
        self._environment = environment

    def _path(self, signature: str) -> Path | None:
        chosen = os.environ.get(VARIABLE)
        if chosen == _OFF:
            return None
        import platformdirs

        key = json.dumps([signature, self._environment()], sort_keys=True)
        folder = Path(chosen) if chosen else platformdirs.user_cache_path("fprev")
        return folder / (hashlib.sha256(key.encode()).hexdigest() + _SUFFIX)

    def get(self, signature: str) -> dict[str, Spec]:
        path = self._path(signature)
        try:
            if not (path and path.is_file() and path.stat().st_size <= _MOST_BYTES_IN_AN_ENTRY):
                return {}
            stored = read_document(path, _FORMAT, 1).get("specs")
            specs = {name: spec_from(each) for name, each in stored.items()} if isinstance(stored, dict) else {}
        except (FprevError, OSError) as error:
            log.info("passing over an entry in the cache: %s", error)
            return {}
        with suppress(OSError):
            os.utime(path)
        return {name: replace(spec, environment=self._environment()) for name, spec in specs.items()}

    def put(self, signature: str, specs: Mapping[str, Spec]) -> None:
        if not (path := self._path(signature)):
            return
        document = {"format": _FORMAT, "version": 1, "specs": {name: it.to_json() for name, it in specs.items()}}
        if len(content := json.dumps(document).encode()) > _MOST_BYTES_IN_AN_ENTRY:
            return
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            # In a shared folder, the name may be a link to something else.
            path.unlink(missing_ok=True)
            write_atomically(path, content)
            _make_room(path.parent)
        except (FprevError, OSError) as error:
            log.info("not keeping a spec in the cache: %s", error)


def _make_room(folder: Path) -> None:
    entries = [(each.stat(), each) for each in folder.glob("?" * 64 + _SUFFIX)]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > _MOST_BYTES:
            path.unlink(missing_ok=True)
