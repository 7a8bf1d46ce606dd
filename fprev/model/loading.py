"""`fprev.load`: any file that fprev stores, known by its content."""

from pathlib import Path
from typing import Any

from fprev.model.spec.documents import is_recording
from fprev.model.spec.spec import load as load_spec
from fprev.model.system.files import PathLike


def load(path: PathLike) -> Any:
    """Reads a spec or a recording. It is data: loading never runs or imports anything that the file names."""
    if is_recording(Path(path)):
        from fprev.model.runs.recording import load_recording

        return load_recording(path)
    return load_spec(path)
