"""Which array of which file a user means, by FILE, FILE:NAME, or a layer's state dict."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError

from fprev.model.errors import FprevError, one_line, unknown
from fprev.model.numerics.formats import FLOAT64, Array, Format
from fprev.targets.array_files import open_arrays
from fprev.targets.text_tables import Note, Shape, TextTable

_MAY_BE_PICKLED = "it is damaged, or holds pickled objects, which fprev never loads (of a model, save the state_dict)"
#: What a layer calls the operands that it holds.
_IN_A_LAYER = {"b": "weight", "c": "bias"}
#: Last words of a NAME that say how an array is stored, each with whether to transpose it.
_WAYS_ROUND = {"T": True, "out,in": True, "in,out": False}


def unsaid(message: str) -> None:
    """Drops a note."""


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FprevError:
        raise
    except Exception as error:  # each reader has its own ways to fail on a damaged file
        problem = _MAY_BE_PICKLED if isinstance(error, UnpicklingError) else one_line(error)
        raise FprevError(f"cannot read {path}: {problem}") from None


class DataFile:
    """A file that is given as FILE or FILE:NAME. A last ``T``, ``in,out`` or ``out,in`` says how the array lies."""

    def __init__(self, text: str) -> None:
        file, colon, name = text.rpartition(":")
        if not colon or Path(text).exists() or not Path(file).is_file():
            file, name = text, ""
        self.path = path = Path(file)
        if not path.is_file():
            raise FprevError(f"{path} is not a regular file" if path.exists() else f"there is no file {path}")
        with _reading(path):
            arrays = open_arrays(path)
            self.table = TextTable(path) if arrays is None else None
        self.arrays = arrays or {}
        self.names = self.table.names if self.table else list(self.arrays)
        rest, _, last_word = name.rpartition(".")
        self.way_round = last_word if last_word in _WAYS_ROUND and name not in self.names else ""
        self.transposed = _WAYS_ROUND.get(self.way_round, False)
        self.name = rest if self.way_round else name

    def one(self, role: str) -> "StoredArray":
        """Returns the array that is meant. Of several, and with no NAME, that is the one for this operand or result."""
        if self.table or (self.name and self.name in self.names):
            return StoredArray(self, self.name)
        if not self.name and len(self.names) == 1:
            return StoredArray(self, self.names[0])
        if name := self.name_for(role):
            return StoredArray(self, name)
        if self.name:
            raise unknown(f"array in {self.path}:", self.name, self.names)
        names = ", ".join(self.names[:12])
        raise FprevError(f"{self.path} holds {len(self.names)} arrays; pick one as {self.path}:NAME, from: {names}")

    def name_for(self, role: str) -> str | None:
        """Returns the operand's own name, or a layer's for it, if the file has that."""
        if not self.name and role in self.names:
            return role
        if role not in _IN_A_LAYER or (layer := self._layer()) is None:
            return None
        name = f"{layer}.{_IN_A_LAYER[role]}".removeprefix(".")
        return name if name in self.names else None

    @property
    def layers(self) -> list[str]:
        """The names of its layers. A lone layer's state dict has one, which is empty."""
        return [name.rpartition(".")[0] for name in self.names if _is_a_weight(name)]

    def _layer(self) -> str | None:
        layers = self.layers
        if self.name:
            return self.name if self.name in layers else None
        if len(layers) > 1:
            names = ", ".join(layer or "weight" for layer in layers[:12])
            raise FprevError(f"{self.path} holds {len(layers)} layers; pick one as {self.path}:NAME, from: {names}")
        return next(iter(layers), None)


def _is_a_weight(name: str) -> bool:
    return name.rpartition(".")[2] == "weight"


@dataclass(frozen=True)
class StoredArray:
    """One array of a file."""

    file: DataFile
    name: str

    @property
    def is_text(self) -> bool:
        return self.file.table is not None

    @property
    def is_a_weight(self) -> bool:
        return _is_a_weight(self.name)

    def spelled(self, way_round: str) -> str:
        """Returns what a user would write to get it that way round."""
        name = ".".join(filter(None, [self.name, way_round]))
        return f"{self.file.path}:{name}" if name else str(self.file.path)

    def __str__(self) -> str:
        return self.spelled(self.file.way_round)

    def read(self, shapes: Sequence[Shape] = (), format: Format = FLOAT64, note: Note = unsaid) -> Array:
        """Returns its values. Only text goes by the ``shapes`` that would do, and takes the ``format``."""
        file = self.file
        with _reading(file.path):
            if file.table:
                array = file.table.numbers(self.name, self._as_stored(shapes), format, note)
            else:
                array = file.arrays[self.name]()
        return array.T if file.transposed else array

    def texts(self, shape: Shape) -> list[str]:
        """Returns its numbers as they are written, if it is text."""
        return self.file.table.texts(self.name, self._as_stored([shape])) if self.file.table else []

    def _as_stored(self, shapes: Sequence[Shape]) -> list[Shape]:
        return [shape[::-1] if self.file.transposed else shape for shape in shapes]


def sources_of(given: Sequence[str], roles: Sequence[str], op: object) -> list[StoredArray]:
    """Returns an array for each operand. The last file may hold all that are left."""
    miscount = FprevError(f"this {op} takes {len(roles)} operand(s) ({', '.join(roles)}), not {len(given)}")
    if not 0 < len(given) <= len(roles):
        raise miscount
    *files, last = map(DataFile, given)
    if len(given) == len(roles):
        files.append(last)
    sources = [file.one(role) for file, role in zip(files, roles, strict=False)]
    for role in roles[len(sources) :]:
        if name := last.name_for(role):
            sources.append(StoredArray(last, name))
        elif role == "c" and sources and sources[-1].is_a_weight:
            raise FprevError(
                f"this {op} takes a bias after {sources[-1]}; for a layer with none, reveal a matmul with --layout C,F"
            )
        elif last.name and last.name not in last.names:
            raise unknown(f"layer in {last.path}:", last.name, filter(None, last.layers))
        elif len(last.names) > 1 and not last.name:
            raise FprevError(f"{miscount}, and {last.path} has none named {role!r}")
        else:
            raise miscount
    weight = sources[-1]
    if weight.is_a_weight and weight.name != last.name and weight.name.removesuffix("weight") + "bias" in last.names:
        raise FprevError(f"the layer in {last.path} has a bias, but this {op} has none; to leave it out, give {weight}")
    return sources


def require_all_used(sources: Sequence[StoredArray], claimed: StoredArray | None) -> None:
    """Refuses a file, or a layer, that was given whole and has an array left over, which may be a bias or a scale."""
    for file in dict.fromkeys(source.file for source in sources):
        if file.name in file.names or not any(source.name for source in sources if source.file is file):
            continue
        used = {"", "result"}  # an index column, and what fprev saves beside operands
        used.update(each.name for each in (*sources, claimed) if each and each.file.path.samefile(file.path))
        layer = f"{file.name}." if file.name else ""
        unused = [name for name in file.names if name.startswith(layer) and name not in used]
        if unused:
            raise FprevError(
                f"{file.path} also holds {', '.join(unused[:12])}, which no operand takes; "
                f"to leave that out, give {' '.join(map(str, sources))}"
            )


def any_sources(given: Sequence[str]) -> list[StoredArray]:
    """Returns the operands where no domain counts them: each file's, a single file's a, b and c, or a layer's two."""
    files = list(map(DataFile, given))
    last = files[-1]
    if len(files) == 1 and not last.name and (roles := [role for role in "abc" if role in last.names]):
        if roles == ["a"]:
            roles += [role for role in "bc" if last.name_for(role)]
        return [StoredArray(last, last.name_for(role) or role) for role in roles]
    sources = [file.one(role) for file, role in zip(files, "abc", strict=False)]
    if len(files) == 2 and sources[1].is_a_weight and sources[1].name != last.name and (bias := last.name_for("c")):
        sources.append(StoredArray(last, bias))
    return sources
