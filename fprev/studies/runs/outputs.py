"""What two runs return, compared part by part. No part is ever sought in another place than its own."""

import re
from collections.abc import Sequence

import numpy as np

from fprev.analysis.describe.phrases import at_most
from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array
from fprev.model.runs.privacy import hidden, is_hidden
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Tensor
from fprev.studies.runs.report import Output
from fprev.studies.runs.tensors.gaps import IN_FLOAT64, Gap, as_wide, both_masked, distances, float64_tolerance
from fprev.studies.runs.tensors.placing import Placement

_MOST_NAMED = 4


def namesakes(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    named = {hidden(each.name): each for each in theirs}
    return [(each, named[hidden(each.name)]) for each in ours if hidden(each.name) in named]


def _alone(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> list[Tensor]:
    names = {hidden(each.name) for each in theirs}
    return [each for each in ours if hidden(each.name) not in names]


def compared(
    ours: Sequence[Tensor], theirs: Sequence[Tensor], store: Store, shared_outputs: bool, may_lack_parts: bool
) -> tuple[Output, ...]:
    """Compares each part. A recording of version 1 ``may_lack_parts``: it kept no text, nor objects such as caches."""
    if not may_lack_parts or not namesakes(ours, theirs):
        _require_one_structure(ours, theirs)
    found = [_output(a, b, store, shared_outputs) for a, b in namesakes(ours, theirs)]
    if not shared_outputs:
        same = None if may_lack_parts else False
        found += (Output(each.name, same, (each.shape, None)) for each in _alone(ours, theirs))
        found += (Output(each.name, same, (None, each.shape)) for each in _alone(theirs, ours))
    return tuple(found)


def are_same(found: Sequence[Output]) -> bool | None:
    if any(each.same is False for each in found):
        return False
    return all(each.same for each in found) or None


def _require_one_structure(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> None:
    """Refuses parts that only one run has. But a list may be longer, as when it has more tokens."""

    def kinds(tensors: Sequence[Tensor]) -> set[str]:
        return {hidden(re.sub(r"(?<![^.])\d+(?![^.])", "0", each.name)) for each in tensors}

    def listed(tensors: Sequence[Tensor]) -> str:
        names = [each.name or "one tensor" for each in tensors]
        return ", ".join(at_most(names, _MOST_NAMED)) or "nothing"

    only_ours, only_theirs = _alone(ours, theirs), _alone(theirs, ours)
    is_hashed = any(is_hidden(each.name) for each in (*ours, *theirs))
    if (only_ours and only_theirs) or (kinds(ours) != kinds(theirs) and not is_hashed):
        raise FprevError(f"A returns {listed(only_ours)} where B returns {listed(only_theirs)}; return the same parts")


def are_scores(name: str) -> bool:
    """Whether an output's name says that its largest element is an answer."""
    return bool(re.search("logit|score|prob", name.lower()))


def _output(a: Tensor, b: Tensor, store: Store, shared_outputs: bool) -> Output:
    shapes = a.shape, b.shape
    dtypes = a.dtype, b.dtype
    is_empty = not (a.size and b.size)
    if shared_outputs and len(a.shape) != len(b.shape):
        raise FprevError(f"outputs of the shapes {a.shape} and {b.shape} have no leading elements in common")
    may_be_same = a.dtype == b.dtype and (a.shape == b.shape or (shared_outputs and not is_empty))
    if may_be_same and a.shape == b.shape and a.digest == b.digest:
        return Output(a.name, True, shapes, dtypes)
    ours, theirs = store.get(a), store.get(b)
    if ours is None or theirs is None or is_empty:
        return Output(a.name, None if may_be_same and a.shape != b.shape else False, shapes, dtypes)
    ours, theirs = Placement.leading(a.shape, b.shape).parts(ours, theirs)
    gap = Gap.between(ours, theirs)
    argmax = None
    has_a_name = any(map(str.isalpha, a.name))
    may_be_scores = are_scores(a.name) or not has_a_name
    if may_be_scores and a.is_float and ours.dtype.kind != "c" and ours.ndim and ours.shape[-1] > 1:
        changed = np.asarray(as_wide(ours).argmax(-1) != as_wide(theirs).argmax(-1))
        argmax = int(changed.sum()), changed.size
    return Output(a.name, may_be_same and not gap.count, shapes, dtypes, gap, argmax)


def shared_parts(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    return [(a, b) for a, b in namesakes(ours, theirs) if a.size and b.size]


def have_one_shape(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> bool:
    pairs = namesakes(ours, theirs)
    return len(ours) == len(theirs) == len(pairs) and all(a.shape == b.shape for a, b in pairs)


def _wide_distances(a: Tensor, b: Tensor, store: Store) -> tuple[Array, Array]:
    """Returns those between two outputs of widened runs, in the elements that both have; and A's values there."""
    ours, theirs = Placement.leading(a.shape, b.shape).parts(store.require(a.unrounded), store.require(b.unrounded))
    apart = distances(ours, theirs)
    # Each dtype has a least number of its own, which code masks with.
    return np.where(np.isfinite(apart) & both_masked(ours, theirs), 0, apart), as_wide(ours)


def wide_distance(a: Tensor, b: Tensor, store: Store) -> float:
    return float(_wide_distances(a, b, store)[0].max())


def agree_in_float64(a: Tensor, b: Tensor, store: Store) -> bool:
    apart, values = _wide_distances(a, b, store)
    if not (a.is_float and b.is_float):
        return np.array_equal(*Placement.leading(a.shape, b.shape).parts(store.require(a), store.require(b)))
    if not apart.any():
        return True
    tolerance = max(float64_tolerance(each, store.get) for each in (a, b))
    return bool(((apart <= tolerance) | (apart < np.abs(values) * IN_FLOAT64)).all())


def rounding_error(output: Tensor, store: Store) -> float:
    """Returns how far the real values of a widened run's output are from its wide ones."""
    return Gap.between(store.require(output), store.require(output.unrounded), but_masks=True).largest
