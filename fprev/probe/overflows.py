"""Single products that overflow float32 unless they are fused.

Steered inputs cannot do this for a product that is thought to be rounded, whose infinity would hide all the others,
nor next to the root, which they keep small.
"""

import numpy as np

from fprev.model.arithmetic import Arithmetic
from fprev.model.domain import Domain
from fprev.model.formats import FLOAT32, Floats
from fprev.model.tree import Tree
from fprev.probe.order import sibling
from fprev.probe.steering import fusion_shows_only_in_overflow

_SAMPLED = 12


def overflow_inputs(
    domain: Domain, tree: Tree, arithmetic: Arithmetic, random: np.random.Generator
) -> list[tuple[Floats, Floats]]:
    if tree.n == 1 or not fusion_shows_only_in_overflow(domain, arithmetic.steps):
        return []
    is_rounded = np.array([bool(step.roundings) for step in arithmetic.steps])
    rounded = np.flatnonzero(is_rounded[arithmetic.step_of_node[: domain.length]])
    inputs = []
    ends = [*range(domain.length)[:2], *range(domain.length)[-2:], *rounded[:2], *rounded[-2:]]
    for leaf in dict.fromkeys([*ends, *random.permutation(rounded)[:_SAMPLED]]):
        x, y, top = np.zeros(tree.n), np.ones(tree.n), 2.0**FLOAT32.max_exponent
        x[leaf], y[leaf], x[tree.first_leaf(sibling(tree, int(leaf)))] = top, 2, -top
        inputs.append((x, y))
    return inputs
