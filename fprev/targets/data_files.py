"""Users' data files, read as the operands or the result of a domain, and written."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import E2M1, Array, Format
from fprev.model.problem.domain import Domain
from fprev.model.problem.reductions import Op, reduction_of
from fprev.model.problem.users_arrays import checked_operands
from fprev.model.problem.wiring import Bias
from fprev.model.system.files import check_writable, write_atomically
from fprev.targets import array_files, text_tables
from fprev.targets.data_sources import DataFile, StoredArray, require_all_used, sources_of, unsaid
from fprev.targets.decimals import lost_in_print
from fprev.targets.text_tables import Note, Shape, without_ones


def names_data(text: str) -> bool:
    suffixes = (*array_files.SUFFIXES, *array_files.CHECKPOINT_SUFFIXES, *text_tables.SUFFIXES)
    return any(Path(each).suffix.lower() in suffixes for each in (text, text.rpartition(":")[0]))


def read_array(text: str) -> Array:
    """Returns the array of a FILE or a FILE:NAME."""
    return DataFile(text).one("").read()


def read_operands(
    given: Sequence[str], domain: Domain, note: Note = unsaid, claimed: StoredArray | None = None
) -> list[Array]:
    """Returns an array for each operand. ``claimed`` is a result, which may lie in the same file."""
    if domain.form.across_ranks and len(given) == domain.length > 1:
        buffers = [_read(DataFile(text).one(""), [domain.result_shape], domain.dtypes[0], note) for text in given]
        return checked_operands(domain, buffers, None, None)
    arrays = []
    roles = domain.operand_names
    sources = sources_of(given, roles, domain.op)
    require_all_used(sources, claimed)
    for source, role, (shape, _, format) in zip(sources, roles, domain.operands, strict=True):
        if role == "b" and _is_a_linear_layer(domain):
            arrays.append(_read_weight(source, shape, format, note))
        else:
            # Only their shapes tell the scales of rows from those of columns.
            arrays.append(_read(source, [shape], format, note, keeps_axes=role.startswith("scale")))
        if source.is_a_weight and _is_a_matmul(domain) and not _is_a_linear_layer(domain) and _is_square(shape):
            turned = source.spelled("" if source.file.transposed else "T")
            note(f"{source} is square, and is taken as it stands; for its transpose, give {turned}")
    return arrays


def _read(source: StoredArray, shapes: Sequence[Shape], format: Format, note: Note, keeps_axes: bool = False) -> Array:
    """Returns the array in the first shape, if it has that apart from axes of size 1."""
    array = source.read(shapes, format, note)
    if array.dtype == np.uint8 and format.dtype.itemsize == 1:
        way_out = array_files.FP4_WAY_OUT if format == E2M1 else array_files.FP8_WAY_OUT
        raise FprevError(f"{source} is uint8, but the spec is for {format}; {way_out}")
    if keeps_axes and array.ndim > 1:
        return array
    # A domain has the two parts of a complex number as one more axis.
    shape = shapes[0][:-1] if array.dtype.kind == "c" else shapes[0]
    return array.reshape(shape) if without_ones(array.shape) == without_ones(shape) else array


def _is_a_matmul(domain: Domain) -> bool:
    return domain.form.signature == reduction_of(Op.MATMUL).signature


def _is_a_linear_layer(domain: Domain) -> bool:
    """Whether it has a row bias, or none and a weight's layout."""
    if not _is_a_matmul(domain) or domain.scale_shapes:  # which would need transposing too
        return False
    return domain.bias is Bias.ROW or (domain.bias is None and domain.layouts[1].order == "F")


def _is_square(shape: Shape) -> bool:
    return len(shape) == 2 and shape[0] == shape[1] > 1


def _read_weight(source: StoredArray, shape: Shape, format: Format, note: Note) -> Array:
    """Returns it as (in, out), though PyTorch stores (out, in). The user tells which it is, or its shape or name."""
    if source.file.way_round in ("in,out", "out,in"):
        return _read(source, [shape], format, note)
    array = _read(source, [shape, shape[::-1]], format, note)
    if array.shape != shape[::-1] or 1 in shape:
        return array
    if not _is_square(shape):
        note(f"{source} is taken as (out, in), as PyTorch stores a weight")
        return array.T
    if source.is_a_weight:
        note(
            f"{source} is square and named weight, so it is taken as (out, in), as PyTorch stores it; "
            f"if that is wrong, give {source.spelled('out,in' if source.file.transposed else 'in,out')}"
        )
        return array.T
    if source.name != "b" and not source.file.transposed:  # b is how fprev's own files have it
        raise FprevError(
            f"{source} is square, so its shape does not tell which way round it lies; give {source.spelled('out,in')} "
            f"if it is as PyTorch stores a weight, for x @ w.T, or {source.spelled('in,out')} for x @ w"
        )
    return array


class ClaimedResult:
    """What a device is said to have computed."""

    def __init__(self, text: str, domain: Domain, note: Note) -> None:
        self._domain = domain
        self._note = note
        self.source = DataFile(text).one("result")
        self.array = self.source.read([domain.result_shape], domain.result, note)

    def require_enough_digits(self, got: Array, expected: Array) -> None:
        """Refuses to blame the outputs that seem wrong, if they only lack the digits that printing took."""
        format = self._domain.result
        lost = len(got) and lost_in_print(self.source.texts(self._domain.result_shape), got, expected, format)
        if not lost:
            return
        problem = f"{self.source} has too few digits for {format}"
        way_out = "save it with 17 digits, or as .npy or .safetensors"
        if lost == len(got):
            raise FprevError(f"{problem}: the outputs are right to the digits shown, but not to the bit; {way_out}")
        self._note(f"{problem}, which may explain {lost:,} of the {len(got):,} wrong outputs; {way_out}")


def suffix_for(formats: Sequence[Format]) -> str:
    return ".npz" if all(hasattr(np, format.name) for format in formats) else ".safetensors"


def check_array_path(path: str, formats: Sequence[Format]) -> None:
    suffix = Path(path).suffix.lower()
    allowed = [each for each in array_files.SUFFIXES if each != ".npy" or len(formats) == 1]
    if suffix not in allowed:
        raise FprevError(f"cannot write {len(formats)} array(s) to {path}: end its name in {', '.join(allowed)}")
    if suffix in (".npy", ".npz") and suffix_for(formats) != ".npz":
        raise FprevError(f"NumPy's files cannot hold {formats[0]}; write .safetensors instead of {path}")
    if suffix in array_files.PYTORCH_SUFFIXES:
        array_files.pytorch_files()
    check_writable(path)


def write_arrays(path: str, arrays: Mapping[str, Array]) -> None:
    write_atomically(path, array_files.encoded(Path(path).suffix.lower(), arrays))
