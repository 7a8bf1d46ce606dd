"""A wiring in words: which elements an output adds, and in what order of its operands' axes."""

import numpy as np

from fprev.analysis.describe.phrases import at_most, counted, listed, plural
from fprev.model.numerics.formats import Array
from fprev.model.problem.domain import Domain
from fprev.model.problem.graph import Mapped
from fprev.model.problem.reductions import Op
from fprev.model.problem.strands import ABSENT, INPUT_LETTERS, Gaps
from fprev.model.summation.outputs import as_ranges
from fprev.model.summation.tree import Tree

GAP_WORDS = {
    Gaps.SKIPPED: "are left out",
    Gaps.ZERO: "count as +0",
    Gaps.PADDED: "count as +0 times their second factor",
}
_MOST_SLICES = 4  # along one axis
_MOST_TERMS_FOR_LOOPS = 2**18  # the tree is walked node by node


def _elements_text(domain: Domain, operand: int, elements: Array) -> str:
    """Returns some flat elements of one operand as slices, such as "x[0, 2:5]"."""
    name = INPUT_LETTERS[operand]
    if not (shape := domain.operand_shapes[operand]):
        return name
    axes = [np.unique(each) for each in np.unravel_index(elements, shape)]
    if np.prod([len(each) for each in axes]) > len(np.unique(elements)):
        return f"{counted(len(elements), 'scattered element')} of {name}"
    return f"{name}[{', '.join(map(_slice_text, axes, shape))}]"


def _slice_text(indices: Array, size: int) -> str:
    if len(indices) == size > 1:
        return ":"
    texts = []
    for span in as_ranges(indices):
        ends = f"{span.start}:{span.stop}" if len(span) > 1 else f"{span.start}"
        texts.append(f"{ends}:{span.step}" if span.step > 1 else ends)
    return texts[0] if len(texts) == 1 else f"[{', '.join(at_most(texts, _MOST_SLICES))}]"


def _elements_by_role(domain: Domain, cell: tuple[int, int]) -> list[Array]:
    """Returns one output's elements of x, of y and of the bias, in the order of its leaves. Some may have none."""
    terms = domain.terms(*cell)
    return [np.zeros(0, int) if it is None else terms[it][terms[it] != ABSENT] for it in domain.wiring.roles]


def describe_terms(domain: Domain, cell: tuple[int, int], verb: str = "adds") -> list[str]:
    """Returns what one output adds; but nothing for an op that has a name, whose terms are plain from that."""
    if isinstance(domain.op, Op):
        return []
    roles = domain.wiring.roles
    elements = _elements_by_role(domain, cell)
    x, y, bias = (
        "" if operand is None else _elements_text(domain, operand, own)
        for operand, own in zip(roles, elements, strict=True)
    )

    def words(node: Mapped, *arguments: str) -> str:
        if node.map is domain.graph.term:
            return f"the {plural(node.map.noun, 2)} of {listed(list(arguments))}"
        return node.map.notation.format(*arguments)

    term = domain.graph.terms.evaluate(x, y, words) if domain.graph.term else " * ".join(filter(None, [x, y]))
    subject = f"output {domain.output(*cell)}" if domain.result_shape else "it"
    line = f"{subject} {verb} {term} ({counted(len(elements[0]), 'term')})"
    if bias:
        line += f" and {bias}"
    if (negated := domain.wiring.negated_of(np.array(cell[:1]))) is not None and negated.any():
        line += f", with a minus sign on {np.count_nonzero(negated):,}"
    steps = np.diff(elements[1])
    if roles.y is None or (steps >= 0).all():
        return [line]
    # Slices do not show that the two factors' elements come in different orders.
    how = "backwards" if (steps < 0).all() else "in another order than its own"
    first, second = INPUT_LETTERS[roles.x], INPUT_LETTERS[roles.y]
    return [line, f"terms are numbered by their element of {first}, and take those of {second} {how}"]


def terms_vary(domain: Domain) -> bool:
    """Returns whether outputs of one class may differ in the leaves that they have, or in their signs."""
    return domain.wiring.has_gaps or domain.wiring.negated_of(np.zeros(1, int)) is not None


def describe_borders(domain: Domain, has_replay: bool) -> list[str]:
    """Returns a line on the outputs that lack some terms, if any do."""
    if not domain.wiring.has_gaps:
        return []
    sizes = domain.wiring.term_counts
    short = int(np.count_nonzero(sizes < sizes.max())) * domain.grid[1]
    missing = f"; the missing ones {GAP_WORDS[domain.wiring.gaps]}" if has_replay else ""
    return [f"{counted(short, 'output')} have fewer terms, down to {sizes.min():,}{missing}"] if short else []


def describe_loops(domain: Domain, cell: tuple[int, int], tree: Tree) -> str | None:
    """Returns the nest of loops that takes the terms in the tree's order, if several axes are summed and one does."""
    if isinstance(domain.op, Op) or tree.n > _MOST_TERMS_FOR_LOOPS:
        return None
    x, y, _ = domain.wiring.roles
    xs, ys, _ = _elements_by_role(domain, cell)
    axes = _summed_axes(domain.operand_shapes[x], xs)
    if len(axes) < 2 or np.prod([ranks.max() + 1 for ranks in axes.values()]) != len(xs):
        return None
    order = _leaves_in_turn(tree)
    if not (loops := _nest({axis: ranks[order[order < len(xs)]] for axis, ranks in axes.items()})):
        return None
    partners = {} if y is None else _summed_axes(domain.operand_shapes[y], ys)
    texts = []
    for axis, step, count in loops:
        ranks = axes[axis]
        name = f"{INPUT_LETTERS[x]}'s axis {axis}"
        theirs = [it for it, own in partners.items() if (own == ranks).all() or (own == ranks.max() - ranks).all()]
        if y is not None and theirs:
            name += f" ({INPUT_LETTERS[y]}'s {theirs[0]})"
        if count > ranks.max():
            texts.append(f"{name}, {'rising' if step > 0 else 'falling'}")
        elif abs(step) == 1:
            texts.append(f"{count:,} neighbours along {name}")
        else:
            texts.append(f"{name} in {count:,} steps of {step:,}")
    return f"loops, from the outermost: {'; '.join(texts)}"


def _summed_axes(shape: tuple[int, ...], elements: Array) -> dict[int, Array]:
    """Returns each element's rank along each axis on which they differ."""
    index = np.unravel_index(elements, shape) if shape else ()
    ranks = [np.unique(each, return_inverse=True)[1] for each in index]
    return {axis: own for axis, own in enumerate(ranks) if own.any()}


def _leaves_in_turn(tree: Tree) -> Array:
    """Returns the leaves, with each addition's larger operand first."""
    sizes = tree.sizes.tolist()
    order = []
    waiting = [tree.root]
    while waiting:
        if (node := waiting.pop()) < tree.n:
            order.append(node)
        waiting += sorted(tree.children(node), key=lambda child: -sizes[child])[::-1]
    return np.array(order)


def _nest(ranks: dict[int, Array]) -> list[tuple[int, int, int]] | None:
    """Returns the axis, step and count of each loop from the outermost, if the terms in this order are such a nest."""
    table = np.column_stack(list(ranks.values()))
    loops = []
    while len(table) > 1:
        steps = np.diff(table, axis=0)
        if np.count_nonzero(steps[0]) != 1:
            return None
        count = int(np.append((steps != steps[0]).any(axis=1), True).argmax()) + 1
        if len(table) % count or (np.diff(table.reshape(-1, count, len(ranks)), axis=1) != steps[0]).any():
            return None
        place = int(np.flatnonzero(steps[0])[0])
        loops.append((list(ranks)[place], int(steps[0][place]), count))
        table = table[::count]
    return loops[::-1]
