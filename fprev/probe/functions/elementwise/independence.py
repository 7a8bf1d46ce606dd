"""Whether each output depends only on its own element of each input. A target that is not so takes two calls."""

import math

import numpy as np

from fprev.model.errors import TargetError
from fprev.model.numerics.formats import differ
from fprev.model.problem.domain import Domain
from fprev.probe.functions.elementwise.arguments import unlike
from fprev.probe.functions.subject import Subject

_MOST_ARGUMENTS = 3
_ROUNDS = 8
_CHANGED = 0.3  # the share of each input's elements; a third of the outputs then keep all three


def whole_shape(domain: Domain) -> tuple[int, ...]:
    """The shape to which the inputs are broadcast. The result has its elements, in C order."""
    return np.broadcast_shapes(*domain.operand_shapes)


def is_elementwise(subject: Subject) -> bool:
    """Changes some elements. Some of their outputs must change, and no other."""
    if not _has_the_shapes(subject.domain):
        return False
    random = subject.random
    shape = whole_shape(subject.domain)
    has_changed = False
    try:
        before = subject.ordinary(spread=2)
        for _ in range(_ROUNDS):
            masks = [random.random(each) < _CHANGED for each in subject.shapes]
            pairs = zip(masks, before.arrays, strict=True)
            after = subject([np.where(mask, random.normal(0, 2, mask.shape), old) for mask, old in pairs], "new values")
            differs = unlike(before.result, after.result).reshape(shape)
            if (differs & ~np.any(np.broadcast_arrays(*masks), axis=0)).any():
                return False
            has_changed |= bool(differ(before.result, after.result).any())
            before = after
        # A very small array may have kept all its values so far.
        others = (subject.ordinary(spread=2).result for _ in range(_ROUNDS))
        return has_changed or any(differ(before.result, each).any() for each in others)
    except TargetError:  # a function of another kind may not take these values
        return False


def _has_the_shapes(domain: Domain) -> bool:
    if len(domain.dtypes) > _MOST_ARGUMENTS or domain.wiring.complex_inputs or domain.wiring.complex_result:
        return False
    try:
        return math.prod(whole_shape(domain)) == math.prod(domain.result_shape)
    except ValueError:
        return False
