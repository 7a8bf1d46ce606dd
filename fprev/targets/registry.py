"""The installed backends, found through entry points."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from typing import Any, NamedTuple

from fprev.model.errors import FprevError, one_line, unknown
from fprev.model.numerics.formats import Array
from fprev.model.problem.users_arrays import as_array
from fprev.targets.protocol import Backend

GROUP = "fprev.backends"


@cache
def _entry_points() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=GROUP)}


def backend_names() -> list[str]:
    return sorted(_entry_points())


def load_backend(name: str) -> Backend:
    if name not in _entry_points():
        raise unknown("backend", name, backend_names())
    try:
        backend = _entry_points()[name].load()
    except Exception as error:
        raise FprevError(f"the backend {name} failed to load: {one_line(error)}") from error
    if not isinstance(backend, Backend):
        raise FprevError(f"the entry point {name} is not an fprev.targets.Backend")
    return backend


def require_library(name: str, backend: Backend) -> None:
    if find_spec(backend.module) is None:
        raise FprevError(f"{name} needs {backend.module}, which is not installed: {backend.install}")
    try:
        import_module(backend.module)
    except Exception as error:
        raise FprevError(f"{backend.module} is installed, but failed to import: {one_line(error)}") from error


def backends_of(*arrays: Any) -> list[str]:
    """Names the backends, other than NumPy's, from whose libraries these arrays come."""
    packages = {kind.__module__.partition(".")[0] for array in arrays for kind in type(array).__mro__}
    return sorted(packages.intersection(backend_names()) - {"numpy"})


def on_host(name: str, value: Any) -> Array:
    """Returns any library's array as NumPy's."""
    for home in backends_of(value):
        if copy := load_backend(home).to_numpy:
            try:
                return copy(value)
            except Exception as error:
                raise FprevError(f"{name} cannot be read as a dense array: {one_line(error)}") from error
    return as_array(name, value)


def pytorch(purpose: str) -> Backend:
    """Returns the backend whose library also reads its own files, and starts jobs."""
    backend = load_backend("torch")
    require_library(purpose, backend)
    return backend


def working_backends() -> Iterator[tuple[str, Backend]]:
    for name in backend_names():
        with suppress(FprevError):  # a broken plug-in is reported when it is asked for, and by `fprev list`
            yield name, load_backend(name)


def target_names() -> list[str]:
    return [f"{name}.{operation}" for name, backend in working_backends() for operation in backend.operations]


class Availability(NamedTuple):
    """Where a backend can run here, or why it cannot."""

    name: str
    backend: Backend | None
    devices: list[str]
    problem: str | None


def availability(name: str) -> Availability:
    backend = None
    try:
        backend = load_backend(name)
        require_library(name, backend)
        devices = backend.devices()
    except Exception as error:
        return Availability(name, backend, [], str(error) if isinstance(error, FprevError) else one_line(error))
    return Availability(name, backend, devices, None if devices else f"{name} finds no device here")
