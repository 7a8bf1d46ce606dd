"""`fprev.load`: any file that fprev stores, known by its content."""

from pathlib import Path
from typing import Any

from fprev.model.rules import rule_file
from fprev.model.rules.rule import Rule
from fprev.model.spec.documents import RULE, is_recording, read_document, reading
from fprev.model.spec.encoding import FORMAT, VERSION
from fprev.model.spec.spec import Spec, spec_from
from fprev.model.system.files import PathLike


def load(path: PathLike) -> Any:
    """Reads a spec, a rule or a recording. It is data: loading never runs or imports anything that the file names."""
    if is_recording(Path(path)):
        from fprev.model.runs.recording import load_recording

        return load_recording(path)
    return load_spec_or_rule(path)


def load_spec_or_rule(path: PathLike) -> Spec | Rule:
    document = read_document(Path(path), FORMAT, VERSION, {RULE: rule_file.VERSION})
    if document["format"] == FORMAT:
        with reading(path, "spec"):
            return spec_from(document)
    with reading(path, "rule"):
        return rule_file.rule_from(document)
