"""Keeping the input on which `fprev verify` or `fprev check` failed."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from fprev.cli.shared import note
from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array
from fprev.model.problem.domain import Domain
from fprev.targets.data_files import check_array_path, suffix_for, write_arrays


def check_failing_input_path(domain: Domain, path: str | None) -> None:
    if path:
        check_array_path(path, [format for _, _, format in domain.operands])


def save_failing_input(domain: Domain, operands: Sequence[Array], path: str | None) -> str | None:
    """Returns the file's name; or None if it cannot be written, since the finding must still be reported."""
    suffix = suffix_for([format for _, _, format in domain.operands])
    path = path or next(name for number in count(1) if not Path(name := f"mismatch-{number}{suffix}").exists())
    try:
        write_arrays(path, dict(zip(domain.operand_names, operands, strict=True)))
    except FprevError as error:
        note(f"the failing input was not saved: {error}")
        return None
    return path
