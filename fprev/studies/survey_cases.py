"""Which cases a survey has, and their names."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from itertools import product

from fprev.model.errors import FprevError, unknown
from fprev.model.numerics.formats import RESULT_DTYPES
from fprev.targets import registry
from fprev.targets.options import Options
from fprev.targets.protocol import Backend

#: Ragged, so that the edges of tiles are in it.
_SHAPES = {"sum": (1000,), "dot": (1000,), "matvec": (19, 300), "matmul": (19, 300, 35)}

#: A name, a target and its options.
SurveyCase = tuple[str, str, Options]


@dataclass(frozen=True)
class SurveyScope:
    """What a survey covers. Each field is an option of `fprev survey`."""

    device: str = "cpu"
    backends: Sequence[str] = ()
    #: Whether to add the built-in targets whose wiring is found. A pattern that matches no others does so too.
    more: bool = False
    patterns: Sequence[str] = ()
    #: In place of the standard ones. Each is for the operations that have so many dimensions.
    shapes: Sequence[tuple[int, ...]] = ()
    #: For every backend that has the setting. They are in no name, so surveys that differ in them can be compared.
    settings: Mapping[str, str] = field(default_factory=dict)
    #: Settings with a case for each value.
    varied: Mapping[str, Sequence[str]] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for shape in self.shapes:
            if not 1 <= len(shape) <= len(_SHAPES["matmul"]) or min(shape) < 1:
                raise FprevError(f"a survey's shape is N, M,K or M,K,N, each at least 1, and not {_joined(shape, ',')}")
        if both := self.settings.keys() & self.varied.keys():
            raise FprevError(f"{min(both)} is both set and varied")

    @property
    def command(self) -> str:
        """The command that makes this survey. A folder resumes only under the same one."""
        words = ["fprev survey --device", self.device, *(f"--backend {name}" for name in self.backends)]
        if self.more:
            words.append("--more")
        words += [f"--case {pattern}" for pattern in self.patterns]
        words += [f"--shape {_joined(shape, ',')}" for shape in self.shapes]
        words += [f"--set {name}={value}" for name, value in self.settings.items()]
        words += [f"--vary {name}={_joined(values, ',')}" for name, values in self.varied.items()]
        words += [f"--env {name}={value}" for name, value in self.variables.items()]
        return " ".join(words)

    def cases(self) -> list[SurveyCase]:
        cases = list(self._all_cases())
        if not cases:
            raise FprevError("these backends have no operation that a survey reveals at these shapes")
        names = [name for name, _, _ in cases]
        usual = [name for name, _, options in cases if self.more or options.shape]
        chosen = set()
        for pattern in self.patterns or ["*"]:
            if not (matches := _matching(usual, pattern) or _matching(names, pattern)):
                raise FprevError(f"no case matches {pattern!r}; their names are like {(usual or names)[-1]}")
            chosen.update(matches)
        return [case for case in cases if case[0] in chosen]

    def _all_cases(self) -> Iterator[SurveyCase]:
        backends = self._backends()
        known = {name for backend in backends.values() for name in backend.settings}
        if strange := {*self.settings, *self.varied} - known:
            raise unknown("setting", min(strange), sorted(known))
        for library, backend in backends.items():
            for ending, settings in self._settings_of(backend).items():
                options = Options(device=self.device, settings=settings)
                for operation, suffix, own in self._operations_of(backend, options):
                    yield f"{library}.{operation}-{suffix}{ending}", f"{library}.{operation}", own

    def _backends(self) -> dict[str, Backend]:
        backends = {}
        for found in map(registry.availability, self.backends or registry.backend_names()):
            if self.backends and found.problem:
                raise FprevError(found.problem)
            if found.backend and self.device.partition(":")[0] in found.devices:
                backends[found.name] = found.backend
        if not backends:
            raise FprevError(f"no backend has the device {self.device!r} here; see `fprev list`")
        return backends

    def _operations_of(self, backend: Backend, options: Options) -> Iterator[tuple[str, str, Options]]:
        """Yields each operation's name, its dtype and shape as text, and its options."""
        for name, standard in _SHAPES.items():
            for shape, dtype in product(dict.fromkeys(self.shapes or [standard]), RESULT_DTYPES):
                if name in backend.operations and len(shape) == len(standard):
                    # The standard shape is in no name, so that it compares with any other survey's.
                    suffix = dtype if shape == standard else f"{dtype}-{_joined(shape, 'x')}"
                    yield name, suffix, replace(options, shape=shape, dtype=dtype)
        for name, operation in backend.operations.items():
            if operation.inputs and operation.is_surveyed:
                yield name, "float32", options

    def _settings_of(self, backend: Backend) -> dict[str, dict[str, object]]:
        """Returns each combination of settings, under the ending that it gives the names of its cases."""
        known = backend.settings
        fixed = {name: known[name].parse(name, value) for name, value in self.settings.items() if name in known}
        names = [name for name in self.varied if name in known]
        found: dict[str, dict[str, object]] = {}
        for values in product(*(self.varied[name] for name in names)):
            own = {name: known[name].parse(name, value) for name, value in zip(names, values, strict=True)}
            found["".join(f"-{name}-{str(value).lower()}" for name, value in own.items())] = {**fixed, **own}
        return found


def _joined(values: Sequence[object], joint: str) -> str:
    return joint.join(map(str, values))


def _matching(names: Sequence[str], pattern: str) -> list[str]:
    """Returns the names that match. A pattern need not mention the shape and settings that follow the dtype."""
    return [name for name in names if fnmatch(name, pattern) or fnmatch(name, f"{pattern}-*")]
