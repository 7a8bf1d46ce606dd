"""A view puts back what it holds whenever the operands beneath it have been written some other way."""

import numpy as np
import pytest

from fprev.inputs.sparse import Term
from fprev.probe.calling.caller import Caller
from fprev.probe.calling.opening import opened
from fprev.probe.calling.slots import Slots
from fprev.probe.calling.views import Negated, Transposed, View
from fprev.probe.scales.unit_scales import with_unit_scales
from fprev.targets.options import Options
from fprev.targets.request import resolve


def scaled_product(a, b, c, a_scale, b_scale):
    return (a @ b) * a_scale * b_scale + c


@pytest.mark.parametrize("disturbed", range(4))
def test_a_stack_of_views_survives_a_write_through_any_caller_beneath_it(disturbed):
    request = resolve(scaled_product, Options(shape=(2, 6, 9), op="matmul", bias="full", scales="tensor"))
    with opened(request) as target:
        real = Caller(request, target, None)
        unscaled = with_unit_scales(real)
        unbiased = View(unscaled, unscaled.domain.without_bias(), held={2: 0.0})
        negated = Negated(unbiased)
        slots = Slots(Transposed(negated), np.array([8]), np.array([1]))
        assert slots.sparse([[Term(3, 2.0, 4.0)]]) == [-8]

        other = [real, unscaled, unbiased, negated][disturbed]
        other.run([3.0] * len(other.domain.operands), "threes")
        assert slots.sparse([[Term(3, 2.0, 4.0)]]) == [-8]
        assert real.calls.total() == 4
