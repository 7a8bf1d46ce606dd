"""The kinds of mutable state that Python's objects have. Reading one runs no code of the user's."""

import gc
import operator
import pickle
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from types import GeneratorType, ModuleType
from typing import Any

#: Types whose values hold nothing that can change.
ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})

#: A name or a position, and the object that stands there.
Link = tuple[Any, Any]
#: What is found in one object: the pieces of its state, and the objects that it refers to.
Found = Iterable["Piece | Link"]
Reader = Callable[[Any], Found]


@dataclass(frozen=True)
class Facet:
    """One kind of state: how to read it, write it back, and compare two readings. It is itself a ``Reader``."""

    read: Callable[[Any], Any]
    write: Callable[[Any, Any], object]
    is_same: Callable[[Any, Any], bool] = operator.eq
    #: Whether a reading is a dict or a list of the objects that the owner refers to.
    refers: bool = False

    def __call__(self, owner: Any) -> Found:
        state = self.read(owner)
        piece = Piece(self, owner, state)
        return (piece, *_links_in(state)) if self.refers and state else (piece,)


@dataclass(eq=False, slots=True)
class Piece:
    """One facet of one object, as it was before a run."""

    facet: Facet
    owner: Any
    saved: Any

    def is_changed(self) -> bool:
        try:
            return not self.facet.is_same(self.facet.read(self.owner), self.saved)
        except Exception:  # it could be read before; and the other pieces must still be put back
            return True

    def put_back(self) -> None:
        self.facet.write(self.owner, self.saved)


def _links_in(state: Any) -> Iterable[Link]:
    """Returns none for atoms, or for tuples of atoms, so that a vocabulary and its merges are passed over in bulk."""
    values = state.values() if type(state) is dict else state
    kinds = set(map(type, values))
    if kinds == {tuple}:
        kinds = set(map(type, chain.from_iterable(values)))
    if kinds <= ATOMS:
        return ()
    return state.items() if type(state) is dict else enumerate(state)


def _are_identical(ours: Collection[Any], theirs: Collection[Any]) -> bool:
    return len(ours) == len(theirs) and all(map(operator.is_, ours, theirs))


def entries(base: Any) -> Facet:
    """Returns the facet of a kind of dict. The order of its entries is a part of it."""

    def write(owner: Any, state: dict[Any, Any]) -> None:
        base.clear(owner)
        for key, value in state.items():
            base.__setitem__(owner, key, value)

    def is_same(ours: dict[Any, Any], theirs: dict[Any, Any]) -> bool:
        return not (ours or theirs) or (_are_identical(ours, theirs) and _are_identical(ours.values(), theirs.values()))

    # Most of a model's dicts are empty tables of hooks.
    return Facet(lambda owner: dict(base.items(owner)) if dict.__len__(owner) else {}, write, is_same, refers=True)


def items(base: Any) -> Facet:
    """Returns the facet of a list, a deque or a set."""
    extend = set.update if base is set else base.extend

    def write(owner: Any, state: list[Any]) -> None:
        base.clear(owner)
        extend(owner, state)

    is_same = _have_the_same_members if base is set else _are_identical
    return Facet(lambda owner: list(base.__iter__(owner)), write, is_same, refers=True)


def _have_the_same_members(ours: Collection[Any], theirs: Collection[Any]) -> bool:
    return set(map(id, ours)) == set(map(id, theirs))


def bindings(read: Callable[[Any], dict[str, Any]], bind: Callable[..., None], unbind: Callable[..., None]) -> Facet:
    """Returns the facet of names that are bound one by one, and whose order does not matter."""

    def write(owner: Any, state: dict[str, Any]) -> None:
        now = read(owner)
        for name in now.keys() - state.keys():
            unbind(owner, name)
        for name, value in state.items():
            if name not in now or now[name] is not value:
                bind(owner, name, value)

    def is_same(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
        return ours.keys() == theirs.keys() and all(ours[name] is value for name, value in theirs.items())

    return Facet(read, write, is_same, refers=True)


def attributes(*names: str, bind: Callable[..., None] = object.__setattr__) -> Facet:
    """Returns the facet of what an object keeps outside its ``__dict__``, such as its class and its slots."""
    return bindings(partial(bound_attributes, names), bind, object.__delattr__)


def bound_attributes(names: Iterable[str], owner: Any) -> dict[str, Any]:
    found = {}
    for name in names:
        try:  # noqa: SIM105  (suppress would double the time of a snapshot)
            found[name] = object.__getattribute__(owner, name)
        except (AttributeError, ValueError):
            pass  # it is not bound
    return found


def global_names(names: Collection[str]) -> Facet:
    """Returns the facet of some names in a namespace. An import is not undone, since Python would not make it again."""

    def read(namespace: dict[str, Any]) -> dict[str, Any]:
        bound = (name for name in names if name in namespace)
        return {name: namespace[name] for name in bound if not issubclass(type(namespace[name]), ModuleType)}

    return bindings(read, operator.setitem, operator.delitem)


def _class_attributes(kind: type) -> dict[str, Any]:
    """Returns all but those with which Python and torch.compile mark a class."""
    return {name: value for name, value in vars(kind).items() if not name.startswith("__")}


CLASS_ATTRIBUTES = bindings(_class_attributes, type.__setattr__, type.__delattr__)


def are_equal(ours: Any, theirs: Any) -> bool:
    try:
        return bool(ours == theirs)
    except ValueError:  # they hold arrays
        return pickle.dumps(ours) == pickle.dumps(theirs)


def _position(iterator: Any) -> tuple[Any, list[Any]]:
    """Returns a mark that moves as an iterator advances, and the objects that it holds."""
    if hasattr(iterator, "__dict__"):
        return None, list(vars(iterator).values())
    if isinstance(iterator, GeneratorType):
        return iterator.gi_frame and iterator.gi_frame.f_lasti, gc.get_referents(iterator)
    mark = repr(iterator) if isinstance(iterator, count) else operator.length_hint(iterator)
    return mark, gc.get_referents(iterator)


def _rewind(iterator: Any, position: Any) -> None:
    raise ValueError("an iterator cannot be rewound, so take its items before the run")


#: How far an iterator has come. That can be seen, but not put back.
POSITION = Facet(_position, _rewind, lambda ours, theirs: ours[0] == theirs[0] and _are_identical(ours[1], theirs[1]))
