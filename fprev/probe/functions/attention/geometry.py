"""What can be read of attention with no regard to rounding: its heads, its mask and its scale.

The inputs are queries, keys and values, each with its features last, and perhaps a mask that is added to the scores.
All axes before the last two count as heads.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fprev.model.functions.routine import ValueKind
from fprev.model.numerics.formats import Array, Bools, Floats, Format, widen
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import Layout
from fprev.model.problem.strands import Wired

#: A target or a formula. It rounds the arrays to its inputs' dtypes, and broadcasts them to their shapes.
Run = Callable[[Sequence[Any]], Array]


#: Values that float16 holds. The second is not zero, since a formula is slow to find the sign of a sum of zeros.
_LOUD, _QUIET = 2.0**15, 2.0**-14


@dataclass(frozen=True, eq=False)
class Geometry:
    domain: Domain
    visible: Bools  #: by head, query and key
    scale: float = 1.0  #: as nearly as the results tell
    #: Where heads share their keys: whether those that do come in turns, and not side by side.
    interleaved: bool = False
    #: Of keys, in the order in which they are taken. There are none until they have been found.
    blocks: tuple[range, ...] = ()

    @cached_property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return self.domain.operand_shapes

    @property
    def keys(self) -> int:
        return self.shapes[1][-2]

    @property
    def features(self) -> int:
        return self.shapes[1][-1]

    @property
    def width(self) -> int:
        """The features of a value."""
        return self.shapes[2][-1]

    @property
    def format(self) -> Format:
        return self.domain.dtypes[0]

    @property
    def kind(self) -> ValueKind:
        """That of the softmax."""
        return ValueKind.holding(self.domain.result)

    @property
    def is_coarse(self) -> bool:
        """Whether the result hides most roundings of the steps before it."""
        return self.domain.result != self.kind.as_format

    @cached_property
    def counts(self) -> Array:
        """The keys that each query sees."""
        return np.asarray(self.visible.sum(axis=2))

    @cached_property
    def fullest(self) -> tuple[int, int]:
        """The head and the number of the last query that sees most keys."""
        head, row = np.argwhere(self.counts == self.counts.max())[-1].tolist()
        return head, row

    @cached_property
    def head_view(self) -> tuple[list[int], list[int]]:
        """The shape and the strides by which the heads of the keys are repeated for those of the queries."""
        ours, theirs = self.shapes[0][:-2], self.shapes[1][:-2]
        theirs = (1,) * (len(ours) - len(theirs)) + theirs
        axes = []
        for axis, size in enumerate(theirs):
            pair = [(size, math.prod(theirs[axis + 1 :])), (ours[axis] // size, 0)]
            axes += pair[::-1] if self.interleaved else pair
        return [size for size, _ in axes], [stride for _, stride in axes]

    @cached_property
    def key_heads(self) -> Array:
        """For each head of the queries, that of its keys and values."""
        shape, strides = self.head_view
        return np.asarray(np.array(strides, np.intp) @ np.indices(shape).reshape(len(shape), len(self.visible)))

    def zeros(self) -> list[Array]:
        return [np.zeros(shape, self.kind.dtype) for shape in self.shapes]

    def results(self, run: Run, *arrays: Any) -> Floats:
        """By head, query and feature. A mask that is not given is zero."""
        result = run([*arrays, 0.0][: len(self.shapes)])
        return widen(result).reshape(*self.visible.shape[:2], self.width)

    def resized(self, visible: Bools, width: int) -> "Geometry":
        """An attention with other heads, queries and values, in which each head has keys of its own."""
        heads, rows, keys = visible.shape
        shapes = [(rows, self.features), (keys, self.features), (keys, width), (rows, keys)][: len(self.shapes)]
        domain = replace(
            self.domain,
            op=Wired((3,) * len(shapes), result_shape=(heads, rows, width)),
            shape=tuple(size for shape in shapes for size in (heads, *shape)),
            layouts=(Layout(),) * len(shapes),
        )
        return Geometry(domain, visible, self.scale)

    def cut(self, heads: Array, rows: Array) -> "Geometry":
        """A smaller attention, of these queries in these heads. Heads may repeat."""
        return self.resized(self.visible[np.ix_(heads, rows)], self.width)

    def cut_arrays(self, arrays: Sequence[Array], heads: Array, rows: Array) -> list[Array]:
        """The inputs of that attention."""
        queries, keys, values = (each.reshape(-1, *each.shape[-2:]) for each in arrays[:3])
        cut = [queries[np.ix_(heads, rows)], keys[self.key_heads[heads]], values[self.key_heads[heads]]]
        for mask in arrays[3:]:
            whole = np.broadcast_to(mask, (1, *self.shapes[0][:-1], self.keys))
            index = np.unravel_index(heads[:, None], whole.shape[:-2])
            cut.append(whole[(*index, rows)])
        return cut


def has_the_shapes(domain: Domain) -> bool:
    shapes = domain.operand_shapes
    if len(shapes) not in (3, 4) or min(map(len, shapes[:3])) < 2:
        return False
    queries, keys, values = shapes[:3]
    if (queries[-1], keys[:-1], (*queries[:-1], values[-1])) != (keys[-1], values[:-1], domain.result_shape):
        return False
    scores = (*queries[:-1], keys[-2])
    if max(map(len, shapes)) > len(scores):
        return False
    heads_fit = all(ours % theirs == 0 for ours, theirs in zip(queries[-3::-1], keys[-3::-1], strict=False))
    sizes = [pair for mask in shapes[3:] for pair in zip(mask[::-1], scores[::-1], strict=False)]
    return heads_fit and all(own in (1, size) for own, size in sizes)


def geometry_of(domain: Domain, run: Run) -> Geometry | None:
    """None unless some query sees two keys, and weighs them by their scores."""
    queries, (*_, keys, _), values = domain.operand_shapes[:3]
    blind = Geometry(domain, np.zeros((math.prod(queries[:-2]), queries[-2], keys), bool))
    for first in range(0, keys, blind.width):  # with equal scores, a value reaches every query that sees its key
        some = blind.visible[..., first : first + blind.width]
        marked = np.where(np.eye(keys, blind.width, -first), _LOUD, _QUIET)
        some[...] = blind.results(run, 0.0, 0.0, marked)[..., : some.shape[2]] > _LOUD / keys / 2
    if blind.counts.max() < 2:
        return None
    if 1 < math.prod(values[:-2]) < len(blind.visible):
        marked = np.zeros((*values[:-2], 1, 1))
        marked.flat[0] = 1
        reached = (blind.results(run, 0.0, 0.0, marked) > 0).any(axis=(1, 2))
        blind = replace(blind, interleaved=bool(blind.key_heads[reached].any()))
    rough = _scale(blind, run, 4.0)
    if not 0 < rough < math.inf:
        return None
    # The lighter a key, the more digits of its score show.
    reach = min(64, -min(domain.result.min_exponent, blind.format.min_exponent) / 4)
    precise = _scale(blind, run, 2.0 ** min(math.floor(math.log2(reach / rough)), blind.format.max_exponent))
    return replace(blind, scale=precise) if 0 < precise < math.inf else None


def _scale(geometry: Geometry, run: Run, depth: float) -> float:
    """The factor on the scores, from the weight of one key whose score lies so far below those of the others."""
    keys, values = (np.zeros(shape[-2:]) for shape in geometry.shapes[1:3])
    seen = np.flatnonzero(geometry.visible[geometry.fullest])
    keys[seen[0], 0] = -depth
    values[seen[0]] = 1
    weight = geometry.results(run, 1.0, keys, values)[(*geometry.fullest, 0)]
    return float(-np.log(weight * (len(seen) - 1) / (1 - weight)) / depth)
