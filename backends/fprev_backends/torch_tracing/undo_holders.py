"""Python's mutable things, each with what it held before a run. They are read without running any code of a user's."""

import gc
import operator
import pickle
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import chain, count
from types import GeneratorType, ModuleType
from typing import Any

#: They hold nothing that can change.
ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})


def are_identical(ours: Collection[Any], theirs: Collection[Any]) -> bool:
    return len(ours) == len(theirs) and all(map(operator.is_, ours, theirs))


def are_constants(values: Collection[Any]) -> bool:
    """Whether all are atoms, or all are tuples of atoms. A vocabulary and its merges are passed over in bulk."""
    kinds = set(map(type, values))
    return ATOMS.issuperset(map(type, chain.from_iterable(values)) if kinds == {tuple} else kinds)


def _is_empty(value: Any) -> bool:
    return value is None or (type(value) in (dict, list, tuple) and not value)


class Holder:
    """One piece of the state of ``owner``, and what it was when this was made."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.saved = self.read()

    def read(self) -> Any:
        raise NotImplementedError

    def write(self, state: Any) -> None:
        raise NotImplementedError

    def is_changed(self) -> bool:
        return bool(self.read() != self.saved)

    def parts(self) -> Iterable[tuple[Any, Any]]:
        """What it refers to, by name or by position."""
        return ()

    def fillings(self) -> dict[Any, Any]:
        """What now stands in the places that were empty."""
        return {}

    def with_fillings(self) -> Any:
        """The saved state, with those places filled."""
        return self.saved


class Bindings(Holder):
    """A holder whose state is a dict."""

    def is_changed(self) -> bool:
        now = self.read()
        if not now:
            return bool(self.saved)
        return not (are_identical(now, self.saved) and are_identical(now.values(), self.saved.values()))

    def parts(self) -> Iterable[tuple[Any, Any]]:
        return () if not self.saved or are_constants(self.saved.values()) else self.saved.items()

    def fillings(self) -> dict[Any, Any]:
        return {key: it for key, it in self.read().items() if _is_empty(self.saved.get(key)) and not _is_empty(it)}

    def with_fillings(self) -> Any:
        return self.saved | self.fillings()


class Entries(Bindings):
    """A dict's entries, in their order."""

    def _base(self) -> Any:
        return OrderedDict if issubclass(type(self.owner), OrderedDict) else dict

    def read(self) -> dict[Any, Any]:
        return dict(self._base().items(self.owner)) if dict.__len__(self.owner) else {}

    def write(self, state: Mapping[Any, Any]) -> None:
        base = self._base()
        base.clear(self.owner)
        for key, value in state.items():
            base.__setitem__(self.owner, key, value)


class Names(Bindings):
    """Bindings that are set one by one, and whose order does not matter."""

    def __init__(self, owner: Any, names: Collection[str]) -> None:
        self.names = names
        super().__init__(owner)

    def bind(self, name: str, value: Any) -> None:
        raise NotImplementedError

    def unbind(self, name: str) -> None:
        raise NotImplementedError

    def is_changed(self) -> bool:
        now = self.read()
        return now.keys() != self.saved.keys() or any(now[name] is not it for name, it in self.saved.items())

    def write(self, state: Mapping[str, Any]) -> None:
        now = self.read()
        for name in now.keys() - state.keys():
            self.unbind(name)
        for name, value in state.items():
            if name not in now or now[name] is not value:
                self.bind(name, value)


class Attributes(Names):
    """What an object keeps outside its ``__dict__``: its class, its slots, or a closure's variable."""

    def read(self) -> dict[str, Any]:
        found = {}
        for name in self.names:
            try:  # noqa: SIM105  (suppress would double the time of a snapshot)
                found[name] = object.__getattribute__(self.owner, name)
            except (AttributeError, ValueError):
                pass  # it is not bound
        return found

    def bind(self, name: str, value: Any) -> None:
        object.__setattr__(self.owner, name, value)

    def unbind(self, name: str) -> None:
        object.__delattr__(self.owner, name)


class Globals(Names):
    """Some names in a module's namespace. An import is not undone, since Python would not make it again."""

    def read(self) -> dict[str, Any]:
        found = {name: self.owner[name] for name in self.names if name in self.owner}
        return {name: it for name, it in found.items() if not issubclass(type(it), ModuleType)}

    def bind(self, name: str, value: Any) -> None:
        self.owner[name] = value

    def unbind(self, name: str) -> None:
        del self.owner[name]


class ClassAttributes(Names):
    """A class's attributes, less those with which Python and torch.compile mark it."""

    def read(self) -> dict[str, Any]:
        return {name: it for name, it in vars(self.owner).items() if not name.startswith("__")}

    def bind(self, name: str, value: Any) -> None:
        type.__setattr__(self.owner, name, value)

    def unbind(self, name: str) -> None:
        type.__delattr__(self.owner, name)


class Items(Holder):
    """The items of a list or a deque."""

    def _base(self) -> Any:
        return list if issubclass(type(self.owner), list) else deque

    def read(self) -> list[Any]:
        return list(self._base().__iter__(self.owner))

    def write(self, state: list[Any]) -> None:
        self._base().clear(self.owner)
        self._base().extend(self.owner, state)

    def is_changed(self) -> bool:
        return not are_identical(self.read(), self.saved)

    def parts(self) -> Iterable[tuple[Any, Any]]:
        return () if are_constants(self.saved) else enumerate(self.saved)

    def fillings(self) -> dict[Any, Any]:
        return {} if self.saved else dict(enumerate(self.read()))

    def with_fillings(self) -> Any:
        return self.saved or self.read()


class Members(Items):
    """The members of a set."""

    def _base(self) -> Any:
        return set

    def write(self, state: list[Any]) -> None:
        set.clear(self.owner)
        set.update(self.owner, state)

    def is_changed(self) -> bool:
        return set(map(id, self.read())) != set(map(id, self.saved))


class Native(Holder):
    """State that only the owner's own methods can give and take, as that of a random generator."""

    def __init__(self, owner: Any, get: Callable[[Any], Any], put: Callable[[Any, Any], object]) -> None:
        self._get = get
        self._put = put
        super().__init__(owner)

    def read(self) -> Any:
        return self._get(self.owner)

    def write(self, state: Any) -> None:
        self._put(self.owner, state)

    def is_changed(self) -> bool:
        try:
            return super().is_changed()
        except ValueError:  # it holds an array
            return pickle.dumps(self.read()) != pickle.dumps(self.saved)


class Position(Holder):
    """How far an iterator has come. That can be seen, but not put back."""

    def read(self) -> tuple[Any, list[Any]]:
        iterator = self.owner
        if hasattr(iterator, "__dict__"):
            return None, list(vars(iterator).values())
        if isinstance(iterator, GeneratorType):
            return iterator.gi_frame and iterator.gi_frame.f_lasti, gc.get_referents(iterator)
        mark = repr(iterator) if isinstance(iterator, count) else operator.length_hint(iterator)
        return mark, gc.get_referents(iterator)

    def write(self, state: Any) -> None:
        raise ValueError("an iterator cannot be rewound, so take its items before the run")

    def is_changed(self) -> bool:
        mark, held = self.read()
        return mark != self.saved[0] or not are_identical(held, self.saved[1])

    def parts(self) -> Iterable[tuple[Any, Any]]:
        return [("", each) for each in self.saved[1] if hasattr(type(each), "__next__")]
