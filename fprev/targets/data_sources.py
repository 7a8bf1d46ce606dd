"""Which array of which file a user means, by FILE, FILE:NAME, or a layer's state dict."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError

from fprev.model.errors import FprevError, one_line, unknown
from fprev.model.numerics.formats import Array, Format
from fprev.targets.array_files import open_arrays
from fprev.targets.text_tables import Note, Shape, Table

_MAY_BE_PICKLED = "it is damaged, or holds pickled objects, which fprev never loads (of a model, save the state_dict)"
#: What a layer calls the operands that it holds.
_IN_A_LAYER = {"b": "weight", "c": "bias"}
#: Last words of a NAME that say how an array is stored, each with whether to transpose it.
_WAYS_ROUND = {"T": True, "out,in": True, "in,out": False}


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
    """From FILE or FILE:NAME. A last ``T``, ``in,out`` or ``out,in`` says which way round the array lies."""

    def __init__(self, text: str) -> None:
        file, colon, name = text.rpartition(":")
        has_name = colon and not Path(text).exists() and Path(file).is_file()
        self.path, self.name = (Path(file), name) if has_name else (Path(text), "")
        path = self.path
        if not path.is_file():
            raise FprevError(f"{path} is not a regular file" if path.exists() else f"there is no file {path}")
        with _reading(path):
            arrays = open_arrays(path)
            self.table = Table(path) if arrays is None else None
        self.arrays = arrays or {}
        self.names = self.table.names if self.table else list(self.arrays)
        last_word = self.name.rpartition(".")[2]
        self.way_round = last_word if last_word in _WAYS_ROUND and self.name not in self.names else ""
        self.transposed = _WAYS_ROUND.get(self.way_round, False)
        if self.way_round:
            self.name = self.name.rpartition(".")[0]

    def one(self, role: str) -> "Source":
        """Of several arrays, and with no NAME, the one for this operand or result is taken."""
        if self.table or (self.name and self.name in self.names):
            return Source(self, self.name)
        if not self.name and len(self.names) == 1:
            return Source(self, self.names[0])
        if name := self.name_for(role):
            return Source(self, name)
        if self.name:
            raise unknown(f"array in {self.path}:", self.name, self.names)
        names = ", ".join(self.names[:12])
        raise FprevError(f"{self.path} holds {len(self.names)} arrays; pick one as {self.path}:NAME, from: {names}")

    def name_for(self, role: str) -> str | None:
        """The operand's own name, or a layer's for it."""
        if not self.name and role in self.names:
            return role
        if role not in _IN_A_LAYER or (layer := self._layer()) is None:
            return None
        name = f"{layer}.{_IN_A_LAYER[role]}".removeprefix(".")
        return name if name in self.names else None

    @property
    def layers(self) -> list[str]:
        """A lone layer's state dict has one, with an empty name."""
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
class Source:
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
        """As a user would ask for it."""
        name = ".".join(filter(None, [self.name, way_round]))
        return f"{self.file.path}:{name}" if name else str(self.file.path)

    def __str__(self) -> str:
        return self.spelled(self.file.way_round)

    def read(self, shapes: Sequence[Shape], format: Format, note: Note) -> Array:
        """Only text goes by the ``shapes`` that would do, and takes the ``format``."""
        file = self.file
        with _reading(file.path):
            if file.table:
                array = file.table.numbers(self.name, self._as_stored(shapes), format, note)
            else:
                array = file.arrays[self.name]()
        return array.T if file.transposed else array

    def texts(self, shape: Shape) -> list[str]:
        """Its numbers as they are written, if they are."""
        return self.file.table.texts(self.name, self._as_stored([shape])) if self.file.table else []

    def _as_stored(self, shapes: Sequence[Shape]) -> list[Shape]:
        return [shape[::-1] if self.file.transposed else shape for shape in shapes]


def sources_of(given: Sequence[str], roles: Sequence[str], op: object) -> list[Source]:
    """One for each operand. The last file may hold all that are left."""
    miscount = FprevError(f"this {op} takes {len(roles)} operand(s) ({', '.join(roles)}), not {len(given)}")
    if not 0 < len(given) <= len(roles):
        raise miscount
    *files, last = map(DataFile, given)
    sources = [file.one(role) for file, role in zip(files, roles, strict=False)]
    left = roles[len(files) :]
    if len(left) == 1:
        sources.append(last.one(left[0]))
    else:
        for role in left:
            if name := last.name_for(role):
                sources.append(Source(last, name))
            elif role == "c" and sources and sources[-1].is_a_weight:
                raise FprevError(
                    f"this {op} takes a bias after {sources[-1]}; "
                    "for a layer with none, reveal a matmul with --layout C,F"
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


def require_all_used(sources: Sequence[Source], claimed: Source | None) -> None:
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


def any_sources(given: Sequence[str]) -> list[Source]:
    """With no domain to say how many there are: one from each file, a, b and c from a single one, or a layer's two."""
    files = list(map(DataFile, given))
    last = files[-1]
    if len(files) == 1 and not last.name and (roles := [role for role in "abc" if role in last.names]):
        if roles == ["a"]:
            roles += [role for role in "bc" if last.name_for(role)]
        return [Source(last, last.name_for(role) or role) for role in roles]
    sources = [file.one(role) for file, role in zip(files, "abc", strict=False)]
    if len(files) == 2 and sources[1].is_a_weight and sources[1].name != last.name and (bias := last.name_for("c")):
        sources.append(Source(last, bias))
    return sources
