"""A wiring in words: which elements an output adds, and in what order of its operands' axes."""

from collections.abc import Sequence

import numpy as np

from fprev.analysis.describe.phrases import at_most, counted
from fprev.model.numerics.formats import Array
from fprev.model.problem.domain import Domain
from fprev.model.problem.reductions import Op
from fprev.model.problem.strands import ABSENT, INPUT_LETTERS, Gaps, TermMap
from fprev.model.summation.outputs import as_ranges
from fprev.model.summation.tree import Tree

_GAPS = {
    Gaps.SKIPPED: "are left out",
    Gaps.ZERO: "count as +0",
    Gaps.PADDED: "count as +0 times their second factor",
}
_MOST_RUNS = 4
_MOST_TERMS_FOR_LOOPS = 2**18


def element_text(domain: Domain, number: int, elements: Array) -> str:
    """Some flat elements of one operand, by the indices that they have along each axis."""
    name, shape = INPUT_LETTERS[number], domain.operand_shapes[number]
    if not shape:
        return name
    axes = [np.unique(each) for each in np.unravel_index(elements, shape)]
    if np.prod([len(each) for each in axes]) > len(np.unique(elements)):
        return f"{counted(len(elements), 'scattered element')} of {name}"
    return f"{name}[{', '.join(map(_slice_text, axes, shape))}]"


def _slice_text(indices: Array, size: int) -> str:
    if len(indices) == size > 1:
        return ":"
    texts = [
        str(each[0]) if len(each) == 1 else f"{each[0]}:{each[-1] + 1}" + (f":{each.step}" if each.step > 1 else "")
        for each in as_ranges(indices)
    ]
    return texts[0] if len(texts) == 1 else f"[{', '.join(at_most(texts, _MOST_RUNS))}]"


def _roles(domain: Domain) -> Sequence[int | None]:
    if domain.wired:
        return domain.wired.roles
    return 0, 1 if domain.has_products else None, domain.factors if domain.bias else None


def describe_terms(domain: Domain, cell: tuple[int, int], verb: str = "adds") -> list[str]:
    """Nothing for the operations that have names, whose terms are plain from those."""
    if isinstance(domain.op, Op):
        return []
    terms, output = domain.terms(*cell), domain.output(*cell)
    x, y, bias = (
        None if number is None else element_text(domain, number, terms[number][terms[number] != ABSENT])
        for number in _roles(domain)
    )
    term = " * ".join(filter(None, [x, y]))
    if domain.term_map:
        noun = "squares" if domain.term_map is TermMap.SQUARE else "magnitudes"
        term = f"the {noun} of {' - '.join(filter(None, [x, y]))}"
    count = counted(len(terms[0]) - (bias is not None), "term")
    lines = [f"{f'output {output}' if output else 'it'} {verb} {term} ({count}){f' and {bias}' if bias else ''}"]
    if domain.wired and (negated := domain.strands.negated_of(np.array(cell[:1]))) is not None and negated.any():
        lines[0] += f", with a minus sign on {np.count_nonzero(negated):,}"
    return lines + _pairing(domain, terms)


def _pairing(domain: Domain, terms: Sequence[Array]) -> list[str]:
    """Slices do not show that the two factors' elements come in different orders."""
    x, y, _ = _roles(domain)
    if x is None or y is None:
        return []
    steps = np.diff(terms[y][terms[y] != ABSENT])
    if (steps >= 0).all():
        return []
    how = "backwards" if (steps < 0).all() else "in another order than its own"
    return [f"terms are numbered by their element of {INPUT_LETTERS[x]}, and take those of {INPUT_LETTERS[y]} {how}"]


def describe_borders(domain: Domain, has_replay: bool) -> list[str]:
    if not (domain.wired and domain.wired.has_gaps):
        return []
    sizes = domain.strands.term_counts
    short = int(np.count_nonzero(sizes < sizes.max())) * domain.grid[1]
    missing = f"; the missing ones {_GAPS[domain.wired.gaps]}" if has_replay else ""
    return [f"{counted(short, 'output')} have fewer terms, down to {sizes.min():,}{missing}"] if short else []


def describe_loops(domain: Domain, cell: tuple[int, int], tree: Tree) -> str | None:
    """Where several axes are summed: the nest of loops over them that takes the terms in the tree's order."""
    if isinstance(domain.op, Op) or tree.n > _MOST_TERMS_FOR_LOOPS:
        return None
    x, y, _ = _roles(domain)
    assert x is not None
    terms = domain.terms(*cell)
    count = int(np.count_nonzero(terms[x] != ABSENT))
    axes = _summed_axes(domain, x, terms[x][:count])
    if len(axes) < 2 or np.prod([ranks.max() + 1 for ranks in axes.values()]) != count:
        return None
    partners = {} if y is None else _summed_axes(domain, y, terms[y][:count])
    order = _in_turn(tree)
    loops = _nest({axis: ranks[order[order < count]] for axis, ranks in axes.items()})
    if loops is None:
        return None

    def name(axis: int) -> str:
        ranks = axes[axis]
        theirs = [it for it, own in partners.items() if (own == ranks).all() or (own == ranks.max() - ranks).all()]
        partner = f" ({INPUT_LETTERS[y or 0]}'s {theirs[0]})" if theirs else ""
        return f"{INPUT_LETTERS[x]}'s axis {axis}{partner}"

    return "loops, from the outermost: " + "; ".join(
        _loop_text(name(axis), step, size, axes[axis].max() + 1) for axis, step, size in loops
    )


def _loop_text(name: str, step: int, count: int, size: int) -> str:
    if count == size:
        return f"{name}, {'rising' if step > 0 else 'falling'}"
    return f"{count:,} neighbours along {name}" if abs(step) == 1 else f"{name} in {count:,} steps of {step:,}"


def _summed_axes(domain: Domain, number: int, elements: Array) -> dict[int, Array]:
    """For each axis along which the terms differ, each term's rank along it."""
    shape = domain.operand_shapes[number]
    ranks = (np.unique(each, return_inverse=True)[1] for each in (np.unravel_index(elements, shape) if shape else ()))
    return {axis: own for axis, own in enumerate(ranks) if own.any()}


def _in_turn(tree: Tree) -> Array:
    """The leaves, with each addition's larger operand first."""
    order, waiting, sizes = [], [tree.root], tree.sizes.tolist()
    while waiting:
        node = waiting.pop()
        order += [node] if node < tree.n else []
        waiting += sorted(tree.children(node), key=lambda child: -sizes[child])[::-1]
    return np.array(order)


def _nest(ranks: dict[int, Array]) -> list[tuple[int, int, int]] | None:
    """The axis, step and count of each loop, from the outermost; if the terms in this order are such a nest."""
    table, loops = np.array(list(ranks.values())).T, []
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
