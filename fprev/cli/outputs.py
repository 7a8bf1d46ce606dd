"""What a command may write. It asks before any work, and before any of a target's code has run."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from fprev.model.errors import FprevError
from fprev.model.system.files import PathLike, check_distinct
from fprev.targets.lookup import built_in
from fprev.targets.user_code import source_files

#: Names that promise a kind of content. Any other, such as `spec` or `sum.v2`, promises nothing.
PICTURE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".heic", ".ico", ".ppm", ".jxl"),
    *(".svg", ".svgz", ".pdf", ".eps", ".ps", ".pgf", ".emf", ".wmf", ".html", ".htm", ".xhtml"),
)
DATA_SUFFIXES = (".npy", ".npz", ".safetensors", ".pt", ".pth")
CODE_SUFFIXES = (".py", ".c", ".cc", ".cpp", ".h", ".cu", ".rs", ".so", ".dylib")


def check_name_fits(path: str, content: str, unfit: Sequence[str], advice: str) -> None:
    suffix = Path(path).suffix.lower()
    if suffix in unfit:
        raise FprevError(f"cannot write {content} to {path}, whose name says {suffix}: end it in {advice}")


def check_outputs(
    outputs: Iterable[PathLike | None], files: Iterable[PathLike | None] = (), targets: Iterable[str] = ()
) -> None:
    """Refuses an output that is named twice, or is read: one of ``files``, which may be FILE:NAME, or a target's."""
    written = [each for each in outputs if each]
    if not written:
        return
    read: list[PathLike] = []
    for file in filter(None, files):
        read += [file, str(file).rpartition(":")[0]]
    for target in targets:
        read += source_files(target)
        if not built_in(target):  # a backend's own text may name a file
            read += [target, target.rpartition(":")[0]]
    check_distinct(written, read)
