"""Which cases a survey has, and their names."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from itertools import product

from fprev.model.errors import FprevError, unknown
from fprev.model.numerics.formats import RESULT_DTYPES
from fprev.targets import registry
from fprev.targets.options import Options
from fprev.targets.protocol import Backend

#: Ragged, so that the edges of tiles are in it.
SHAPES = {"sum": (1000,), "dot": (1000,), "matvec": (19, 300), "matmul": (19, 300, 35)}

#: A name, a target and its options.
SurveyCase = tuple[str, str, Options]


@dataclass(frozen=True)
class Variants:
    """What a survey has in place of the standard shapes and the libraries' own settings."""

    #: Each is for the operations that have so many dimensions.
    shapes: Sequence[tuple[int, ...]] = ()
    #: For every backend that has the setting. They are in no name, so surveys that differ in them can be compared.
    settings: Mapping[str, str] = field(default_factory=dict)
    #: Settings with a case for each value.
    varied: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for shape in self.shapes:
            if not 1 <= len(shape) <= len(SHAPES["matmul"]) or min(shape) < 1:
                raise FprevError(f"a survey's shape is N, M,K or M,K,N, each at least 1, and not {_joined(shape, ',')}")
        if both := self.settings.keys() & self.varied.keys():
            raise FprevError(f"{min(both)} is both set and varied")

    def words(self) -> list[str]:
        """Returns these choices as the command line has them."""
        words = [f"--shape {_joined(shape, ',')}" for shape in self.shapes]
        words += [f"--set {name}={value}" for name, value in self.settings.items()]
        return words + [f"--vary {name}={_joined(values, ',')}" for name, values in self.varied.items()]

    def shapes_of(self, operation: str) -> list[tuple[int, ...]]:
        standard = SHAPES[operation]
        return [shape for shape in dict.fromkeys(self.shapes or [standard]) if len(shape) == len(standard)]

    def settings_of(self, backend: Backend) -> dict[str, dict[str, object]]:
        """Returns each combination of settings, under the ending that it gives the names of its cases."""

        def parsed(name: str, value: str) -> object:
            return backend.settings[name].parse(name, value)

        fixed = {name: parsed(name, value) for name, value in self.settings.items() if name in backend.settings}
        names = [name for name in self.varied if name in backend.settings]
        found = {}
        for values in product(*(self.varied[name] for name in names)):
            own = {name: parsed(name, value) for name, value in zip(names, values, strict=True)}
            found["".join(f"-{name}-{str(value).lower()}" for name, value in own.items())] = fixed | own
        return found


def _joined(values: Sequence[object], joint: str) -> str:
    return joint.join(map(str, values))


def all_cases(device: str, backend_names: Sequence[str], variants: Variants) -> Iterator[SurveyCase]:
    backends = _backends_with(device, backend_names)
    known = {name for backend in backends.values() for name in backend.settings}
    if strange := sorted({*variants.settings, *variants.varied} - known):
        raise unknown("setting", strange[0], sorted(known))
    for name, backend in backends.items():
        for ending, settings in variants.settings_of(backend).items():
            for operation in (each for each in SHAPES if each in backend.operations):
                for shape, dtype in product(variants.shapes_of(operation), RESULT_DTYPES):
                    # The standard shape is in no name, so that it compares with any other survey's.
                    size = "" if shape == SHAPES[operation] else f"-{_joined(shape, 'x')}"
                    options = Options(shape=shape, dtype=dtype, device=device, settings=settings or None)
                    yield f"{name}.{operation}-{dtype}{size}{ending}", f"{name}.{operation}", options
            for operation in (each for each, it in backend.operations.items() if it.inputs):
                options = Options(device=device, settings=settings or None)
                yield f"{name}.{operation}-float32{ending}", f"{name}.{operation}", options


def _backends_with(device: str, chosen: Sequence[str]) -> dict[str, Backend]:
    backends = {}
    for name in chosen or registry.backend_names():
        found = registry.availability(name)
        if chosen and found.problem:
            raise FprevError(found.problem)
        if found.backend and device.partition(":")[0] in found.devices:
            backends[name] = found.backend
    if not backends:
        raise FprevError(f"no backend has the device {device!r} here; see `fprev list`")
    return backends


def chosen_cases(cases: Sequence[SurveyCase], patterns: Sequence[str], more: bool) -> list[SurveyCase]:
    """Returns those that match. Targets whose wiring is found need ``more``, or a pattern that matches no others."""
    names = [name for name, _, _ in cases]
    usual = [name for name, _, options in cases if more or options.shape or options.n]
    chosen = set()
    if not names:
        raise FprevError("these backends have no operation that a survey reveals at these shapes")
    for pattern in patterns or ["*"]:
        if not (matches := _matching(usual, pattern) or _matching(names, pattern)):
            raise FprevError(f"no case matches {pattern!r}; their names are like {(usual or names)[-1]}")
        chosen.update(matches)
    return [case for case in cases if case[0] in chosen]


def _matching(names: Sequence[str], pattern: str) -> list[str]:
    """Returns the names that match. A pattern need not mention the shape and settings that follow the dtype."""
    return [name for name in names if fnmatch(name, pattern) or fnmatch(name, f"{pattern}-*")]
