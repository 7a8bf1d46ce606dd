"""All that a run returns, as arrays with names. Text becomes its bytes, so that one comparison serves everything."""

import enum
import math
import numbers
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from inspect import ismemberdescriptor
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

import numpy as np

from fprev.targets import FprevError

_DEEPEST = 64
_NUMBERS = (bool, int, float, complex, np.number, np.bool_)
#: These are what they print as.
_LITERALS = (type(None), enum.Enum, numbers.Number, range, slice, PurePath, np.dtype)
#: CPython sets this on a class that is written in Python, and on a few others.
_HEAP_TYPE = 1 << 9
_COMPILED = ("builtin_function_or_method", "wrapper_descriptor", "instancemethod", "nb_method")


def parts_of(returned: Any) -> list[tuple[str, Any]]:
    """Returns its parts. Each is the run's own tensor or array where it has one, so that its maker can be found."""
    parts = list(_parts("", returned, ()))
    if returned is None or not any(math.prod(array.shape) for _, array in parts):
        raise FprevError("it returns nothing to compare")
    return parts


def _is_a(value: Any, module: str, *classes: str) -> bool:
    """A library that has not been imported has made nothing."""
    library = sys.modules.get(module)
    return bool(library) and isinstance(value, tuple(getattr(library, each) for each in classes))


def _parts(name: str, value: Any, path: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    if _is_a(value, "torch", "device"):  # as with a tensor's own, where the values lie is no part of them
        return
    if id(value) in path:
        yield name, _text(f"the part {len(path) - path.index(id(value))} levels up")
    elif (array := _as_an_array(name, value)) is not None:
        yield name, array
        for key, part in _own_attributes(name, value, ()):
            yield from _parts(f"{name}.{key}".lstrip("."), part, (*path, id(value)))
    elif len(path) == _DEEPEST:
        raise refusal(name, f"is more than {_DEEPEST} levels deep")
    else:
        for key, part in _entries(name, value):
            yield from _parts(f"{name}.{key}".lstrip("."), part, (*path, id(value)))


def _as_an_array(name: str, value: Any) -> Any | None:
    """Returns None if it has parts of its own."""
    if _is_a(value, "torch", "Tensor"):
        return value
    if _is_a(value, "jax", "Array"):
        jax = sys.modules["jax"]
        return jax.random.key_data(value) if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key) else value
    if isinstance(value, np.ndarray):
        return _of_an_array(name, value)
    if isinstance(value, str):
        return np.frombuffer(value.encode(errors="surrogatepass"), np.uint8)
    if isinstance(value, bytes | bytearray):
        return np.frombuffer(value, np.int8)
    if isinstance(value, _NUMBERS) or _is_numbers(value):
        return _of_an_array(name, np.array(value))
    if isinstance(value, type):
        return _text(f"{value.__module__}.{value.__qualname__}")
    if isinstance(value, Set) and all(isinstance(each, (str, bytes, *_LITERALS)) for each in value):
        return _text(repr(sorted(map(repr, value))))
    is_literal = isinstance(value, _LITERALS) or _is_a(value, "torch", "dtype", "layout")
    return _text(repr(value)) if is_literal or (isinstance(value, Mapping) and not value) else None


def _is_numbers(value: Any) -> bool:
    """Whether it is a list that an array holds as it is."""
    if not isinstance(value, list | tuple) or hasattr(value, "_fields"):
        return False
    kinds = set(map(type, value))
    is_one_kind = len(kinds) <= 1 and all(issubclass(each, _NUMBERS) for each in kinds)
    is_too_large = kinds == {int} and max(map(abs, value)) >= 2**63
    return is_one_kind and not is_too_large


def _text(text: str) -> Any:
    """Returns the bytes for a value that is no text itself. No text starts with their first."""
    return np.frombuffer(b"\xff" + text.encode(errors="surrogatepass"), np.uint8)


def _own_attributes(name: str, value: Any, keys: Iterable[Any]) -> list[tuple[object, Any]]:
    """Returns what a subclass of a container or a tensor holds beside its elements."""
    if isinstance(value, np.ma.MaskedArray):
        return [("mask", np.ma.getmaskarray(value))]
    is_a_subclass = _is_a(value, "torch", "Tensor") and not type(value).__module__.startswith("torch")
    if not (is_a_subclass or isinstance(value, np.ndarray | Mapping | list | tuple)):
        return []
    attributes = getattr(value, "__dict__", {})
    return _named(name, {key: it for key, it in attributes.items() if not key.startswith("_") and key not in keys})


def _of_an_array(name: str, array: Any) -> Any:
    if array.dtype.kind in "OSUMm" or array.dtype.names:
        plain = array.tolist()
        if array.dtype.kind == "O" and not all(isinstance(each, (str, bytes, *_LITERALS)) for each in array.flat):
            raise refusal(name, "is an array of objects")
        return _text(repr(plain))
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _entries(name: str, value: Any) -> Iterable[tuple[object, Any]]:
    if isinstance(value, Mapping):
        return _named(name, value) + _own_attributes(name, value, value)
    if _is_a(value, "pandas", "Series"):
        return [("index", value.index.to_numpy()), ("values", value.to_numpy())]
    if _is_a(value, "pandas", "DataFrame"):
        columns = (value.iloc[:, place].to_numpy() for place in range(value.shape[1]))
        return [("index", value.index.to_numpy()), ("names", value.columns.to_numpy()), *enumerate(columns)]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return zip(value._fields, value, strict=True)
    if isinstance(value, Sequence | deque):
        return [*enumerate(value), *_own_attributes(name, value, ())]
    # Any other object is its class and its attributes, unless compiled code holds some of its state.
    kind = type(value)
    is_all_python = all(each.__flags__ & _HEAP_TYPE and not _is_compiled(each) for each in kind.__mro__[:-1])
    if not is_all_python and kind is not SimpleNamespace:
        raise refusal(name, f"is a {kind.__name__}, which cannot be compared; return its values, or leave it out")
    slots = [each for owner in kind.__mro__ for each, it in vars(owner).items() if ismemberdescriptor(it)]
    slots = [each for each in slots if each != "__dict__"]
    attributes = getattr(value, "__dict__", {}) | {each: getattr(value, each, None) for each in slots}
    return _named(name, {"__class__": kind.__qualname__, **attributes})


def _is_compiled(kind: type) -> bool:
    """Whether it makes its own instances, as a class from an extension does."""
    return any(type(vars(kind).get(each)).__name__ in _COMPILED for each in ("__new__", "__init__"))


def _named(name: str, entries: Mapping[Any, Any]) -> list[tuple[object, Any]]:
    """Returns the entries, but for those that are None, which are as good as absent."""
    if len(set(map(str, entries))) < len(entries):
        raise refusal(name, "has two keys that read the same")
    return [(key, part) for key, part in entries.items() if part is not None]


def refusal(name: str, problem: str) -> FprevError:
    return FprevError(f"{f'its output {name}' if name else 'what it returns'} {problem}")
