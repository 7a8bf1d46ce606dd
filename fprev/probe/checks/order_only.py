"""Checking a tree whose arithmetic is unknown, and so cannot be replayed."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from fprev.inputs.steering import at_level, in_batches, steered_dots
from fprev.model.numerics.formats import FLOAT32
from fprev.model.numerics.rounding import Rounding
from fprev.model.replay.program import Program
from fprev.model.summation.arithmetic import Arithmetic, Finish, Scaling, Step
from fprev.model.summation.tree import Tree
from fprev.probe.calling.members import Members
from fprev.probe.calling.slots import Slots
from fprev.probe.checks.steered import STEERED, STEERED_TERMS
from fprev.probe.order.masks import Masks
from fprev.probe.order.search import MIXED_CLASS, Found, Setback, agrees_on, random_triples

_TRIPLES = 32  # a spot check, at three probes each
_INPUTS = 128  # about as many as an exact spec gets
_WRONG_TREES = 6  # whose inputs the target must fail


def check_order(
    slots: Slots, masks: Masks, found: Found, measured: Sequence[Step], members: Members, random: np.random.Generator
) -> Counter[str] | Setback:
    """Holds a tree to masked triples and, if it rests on guesses, to steered inputs. Returns those that passed."""
    tree, guessed = found
    domain = masks.domain
    formats = {step.roundings[-1].format for step in measured if step.roundings}
    widest = max(formats or {domain.dtypes[0], FLOAT32}, key=lambda format: format.precision)
    steps = np.repeat(np.array([0, 1], np.int32), [tree.n, tree.root + 1 - tree.n])
    finish = Finish((Rounding(domain.result),), Scaling.NONE if masks.scale == 1 else Scaling.MULTIPLY, masks.scale)
    nominal = Arithmetic((Step(), Step((Rounding(widest),))), steps, finish)
    program = Program(domain, tree, nominal)

    # Inputs that round tell apart outputs that only seemed to share this tree.
    schedule = in_batches({at_level(domain, nominal, widest.precision, True): _INPUTS})
    if len(members) > 1:
        for x, y, _ in steered_dots(program, schedule, random):
            members.observe(x, y, STEERED_TERMS, keep=False)
    if not members.include(slots):
        return MIXED_CLASS
    triples = random_triples(tree, random, _TRIPLES)
    if not agrees_on(slots, masks, tree, triples):
        for triple in triples:
            if not agrees_on(slots, masks, tree, [triple]):
                return Setback.at(triple)
    checks = Counter({"masked triples": len(triples)})
    if not guessed:
        return checks

    exact = at_level(domain, nominal, widest.precision, False)

    def adds_exactly(claim: Program) -> bool:
        """Whether the target gives the exact totals of inputs in which the claimed order never rounds."""
        for x, y, total in steered_dots(claim, in_batches({exact: _INPUTS}), random):
            expected = Rounding(domain.result).apply(total * masks.scale)
            got = members.observe(x, y, STEERED_TERMS, keep=False)
            if not math.isclose(got, expected, rel_tol=0 if masks.scale == 1 else 2.0**-6):
                return False
        return True

    # A target that also passes inputs built for a wrong tree is one on which this check is blind.
    if len(formats) > 1 or not adds_exactly(program):
        return Setback(uncheckable=True)
    if any(adds_exactly(Program(domain, _with_swap(tree, random), nominal)) for _ in range(_WRONG_TREES)):
        return Setback(uncheckable=True)
    return checks + Counter({STEERED: _INPUTS})


def _with_swap(tree: Tree, random: np.random.Generator) -> Tree:
    """The tree with a leaf under a random node swapped for one under that node's sibling."""
    node = int(random.integers(tree.n, tree.root))
    pair = [tree.first_leaf(tree.children(node)[-1]), tree.leaf_beside(node)]
    parents = tree.parents.copy()
    parents[pair] = parents[pair[::-1]]
    return Tree(parents)
