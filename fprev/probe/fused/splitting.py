"""Whether a target splits each factor into narrow pieces, and multiplies those, as 3xTF32 and BF16x9 do.

Two small terms b join a large one that just absorbs them, and that is cancelled later. Then each b gets a head,
a = b * 2^k, in the same factor. No rounding keeps a last bit because its head has grown. But once the two are too far
apart for one piece, b is a piece of its own, which meets the other b before it meets the large term, or never does.
"""

import math
from collections.abc import Sequence

from fprev.inputs.sparse import Term
from fprev.model.summation.tree import Tree
from fprev.probe.arithmetic.meter import Meter
from fprev.probe.calling.slots import Slots
from fprev.probe.order.masks import Masks
from fprev.probe.symptoms import Unmodelled

#: The large term, two small ones, and the two that cancel the large term and the heads.
_LEAVES = 5
#: A nearer head would itself be absorbed, or be odd in the last place kept.
_NEAREST_HEAD = 2
#: So many distances on each side of a piece's width must bear it out.
_WITNESSES = 2
#: At which an H100's unit just absorbs the small terms. It is only the first guess.
_USUAL_DEPTH = 25


def split_bits(slots: Slots, masks: Masks, tree: Tree) -> int | None:
    """The significant bits of a factor's first piece, if every factor of the widest dtype is seen to be split so."""
    leaves = _joining_in_turn(tree, masks.domain.length)
    if len(leaves) < _LEAVES:
        return None
    meter = Meter(masks, tree)

    def headless(sign: int, excess: float) -> list[Term]:
        return list(map(meter.term, leaves, [sign, sign * excess / 2, sign * excess / 2, -sign]))

    try:
        (lost,) = slots.run([meter.precision(None, headless, meter.depth - 1, _USUAL_DEPTH)])
    except Unmodelled:
        return None
    if lost >= meter.depth:
        return None
    small = 2.0**-lost / 2

    def with_heads(distance: int, factor: int) -> list[Term]:
        head = small * 2.0**distance
        terms = list(map(meter.term, leaves, [1, head, head, -1, -2 * head]))
        terms[1:3] = [each.with_factor_times(factor, 1 + 2.0**-distance) for each in terms[1:3]]
        return terms

    precision = max(format.precision for format in masks.domain.factor_dtypes)
    distances = range(_NEAREST_HEAD, min(precision, lost - 1))
    widths = set()
    for factor, format in enumerate(masks.domain.factor_dtypes):
        if format.precision == precision:
            results = slots.sparse([with_heads(distance, factor) for distance in distances])
            widths.add(_border(distances, [result / (2 * small * meter.big * masks.scale) for result in results]))
    return widths.pop() if len(widths) == 1 else None


def _joining_in_turn(tree: Tree, length: int) -> list[int]:
    """Products that join one running sum one after another, or at once, starting in the first of the widest nodes."""
    if tree.n < _LEAVES:
        return []
    below = None
    leaves: list[int] = []
    for node in tree.topology.path(tree.n + int(tree.arities.argmax())).tolist():
        # A node's own products come first: a large term in its accumulator has been through a rounding already.
        others = sorted(child for child in tree.children(node) if child != below)
        leaves += [leaf for leaf in map(tree.first_leaf, others) if leaf < length]
        if len(leaves) >= _LEAVES:
            break
        below = node
    return leaves[:_LEAVES]


def _border(distances: Sequence[int], shares_kept: Sequence[float]) -> int | None:
    """The distance from which the small terms count, if they are lost at every nearer one."""
    first = next((index for index, share in enumerate(shares_kept) if share != 0), 0)
    beyond = shares_kept[first : first + _WITNESSES]
    are_kept = len(beyond) == _WITNESSES and all(math.isclose(share, 1, rel_tol=0.1) for share in beyond)
    return distances[first] if first >= _WITNESSES and are_kept else None
