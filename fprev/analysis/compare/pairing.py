"""What corresponds to what, where one side's arrays are a batch, a padding or a transpose of the other's."""

import math
from collections.abc import Sequence
from itertools import islice, permutations

import numpy as np

from fprev.model.numerics.formats import Array, Floats
from fprev.model.problem.domain import Domain
from fprev.model.problem.strands import ABSENT

Shape = tuple[int, ...]

_MOST_TRANSPOSES = 24


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def paired(ours: Shape, theirs: Shape) -> tuple[Array, Array]:
    """The flat elements that two arrays share, in each.

    Arrays with the same sizes in another order are transposes. Otherwise they share their leading elements along each
    axis, and an axis that only one has is a batch.
    """
    own, other = (np.arange(math.prod(shape)).reshape(shape) for shape in (ours, theirs))
    if sorted(squeezed(ours)) == sorted(squeezed(theirs)):
        own, other = own.squeeze(), other.squeeze()
        return own.ravel(), other.transpose(np.argsort(other.shape, kind="stable")[_ranks(own.shape)]).ravel()
    if own.ndim != other.ndim and own.size == other.size:
        return own.ravel(), other.ravel()
    own, other = _without_batch(own, theirs), _without_batch(other, ours)
    shared = tuple(slice(min(sizes)) for sizes in zip(own.shape, other.shape, strict=True))
    return np.ravel(own[shared]), np.ravel(other[shared])


def rearrangements(ours: Shape, theirs: Shape) -> list[Array]:
    """Their flat elements in our order: should they be a reshape of ours, and for each transpose that fits."""
    ours, theirs = squeezed(ours), squeezed(theirs)
    if ours == theirs or math.prod(ours) != math.prod(theirs):
        return []
    elements = np.arange(math.prod(theirs)).reshape(theirs)
    orders = permutations(range(len(theirs))) if sorted(ours) == sorted(theirs) else iter(())
    fitting = (each for each in map(elements.transpose, orders) if each.shape == ours)
    return [elements.ravel(), *(each.ravel() for each in islice(fitting, _MOST_TRANSPOSES))]


def _ranks(sizes: Shape) -> Array:
    return np.argsort(np.argsort(sizes, kind="stable"))


def _without_batch(elements: Array, other: Shape) -> Array:
    """A batch comes first, unless the leading axes are just the other array's, as a matrix's are its column's."""
    if (extra := elements.ndim - len(other)) <= 0:
        return elements
    comes_last = elements.shape[: len(other)] == other != elements.shape[extra:]
    return np.asarray(elements.reshape(*other, -1)[..., 0] if comes_last else elements[(0,) * extra])


def carried(arrays: Sequence[Array], source: Domain, goal: Domain) -> list[Floats]:
    """The same inputs in another domain's shapes, with zeros in what only that has."""
    found = []
    for array, ours, theirs in zip(arrays, source.operand_shapes, goal.operand_shapes, strict=True):
        own, other = paired(ours, theirs)
        found.append(np.zeros(theirs))
        found[-1].reshape(-1)[other] = np.broadcast_to(array, ours).reshape(-1)[own]
    return found


def first_factor(domain: Domain) -> int:
    return domain.wired.roles.x if domain.wired else 0


def paired_leaves(domains: Sequence[Domain], cells: Sequence[tuple[int, int]]) -> tuple[Array, Array] | None:
    """Of two outputs: the leaves that are the same term, in each. None unless one has all the other's terms."""
    ours, theirs = (domain.terms(*cell)[first_factor(domain)] for domain, cell in zip(domains, cells, strict=True))
    ours, theirs = ours[ours != ABSENT], theirs[theirs != ABSENT]
    shapes = [domain.operand_shapes[first_factor(domain)] for domain in domains]
    own, other = paired(*shapes)
    counterpart = np.full(math.prod(shapes[0]), ABSENT)
    counterpart[own] = other
    _, leaves, twins = np.intersect1d(counterpart[ours], theirs, return_indices=True)
    if len(leaves) == min(len(ours), len(theirs)) > 0:
        order = np.argsort(leaves)
        return leaves[order], twins[order]
    return (np.arange(len(ours)),) * 2 if len(ours) == len(theirs) > 0 else None
