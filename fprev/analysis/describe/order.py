"""A tree's order in words. They come from a plan that rebuilds the tree, so they are true of it."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, pairwise, zip_longest

from fprev.analysis.describe.clauses import IRREGULAR, Clause, Topic, clauses_of
from fprev.analysis.describe.phrases import counted
from fprev.analysis.plans.example import Example
from fprev.analysis.plans.reading import plan_of
from fprev.model.plans.plan import Plan
from fprev.model.summation.tree import Tree


@dataclass(frozen=True)
class Order:
    #: Of the terms without any bias. None if no plan fits.
    plan: Plan | None
    clauses: tuple[Clause, ...]
    #: If the clauses leave something unsaid: a hash, so that other trees still read differently.
    mark: str | None

    def about(self, topic: Topic) -> list[Clause]:
        return [each for each in self.clauses if each.topic is topic]

    def __str__(self) -> str:
        return sentence(self.clauses) + (f" [tree {self.mark}]" if self.mark else "")


def sentence(clauses: tuple[Clause, ...] | list[Clause]) -> str:
    parts = []
    for where, group in groupby(clauses, lambda each: each.where):
        own = list(group)
        text = own[0].text + "".join(_after(before, clause) for before, clause in pairwise(own))
        parts.append(f"{where}: {text}" if where else text)
    return "; ".join(parts)


def _after(before: Clause, clause: Clause) -> str:
    """The words that add a clause to a sentence. "8 lanes; lanes added" is said as "8 lanes, added"."""
    if before.topic in (Topic.LANES, Topic.CUT) and clause.topic is Topic.COMBINING:
        return f", {clause.text if before.has_aside else clause.predicate}"
    return f"; {clause.text}"


@lru_cache(maxsize=4)
def order_of(tree: Tree, has_bias: bool = False) -> Order:
    has_bias = has_bias and tree.n > 1
    example = Example(tree).without_its_last_term() if has_bias else Example(tree)
    plan = plan_of(example)
    clauses = clauses_of(plan, example.n) if plan else [IRREGULAR]
    if clauses == [IRREGULAR]:
        widest = int(tree.arities.max(initial=2))
        text = f"an irregular tree of height {tree.topology.height():,}"
        clauses = [IRREGULAR._replace(text=text + f", with nodes of up to {widest:,} inputs" * (widest > 2))]
    clauses += [_of_the_bias(tree)] if has_bias else []
    mark = None if all(each.is_full for each in clauses) else hashlib.sha256(tree.parents.tobytes()).hexdigest()[:6]
    return Order(plan, tuple(clauses), mark)


def describe_order(tree: Tree, has_bias: bool = False) -> str:
    return str(order_of(tree, has_bias))


def _of_the_bias(tree: Tree) -> Clause:
    parent = int(tree.parents[tree.n - 1])
    first, size, is_fused = tree.first_leaf(parent), int(tree.sizes[parent]) - 1, len(tree.children(parent)) > 2
    if parent == tree.root and not is_fused:
        text = "the bias is added last"
    elif first == 0 and max(tree.children(parent)) < tree.n:
        text = "the bias is fused into the first step" if is_fused else "the bias starts the sum"
    else:
        terms = f"term {first:,}" if size == 1 else f"the sum of {counted(size, 'term')} from term {first:,}"
        text = f"the bias {'is fused into' if is_fused else 'joins'} {terms}"
    return Clause(Topic.BIAS, text)


def _lanes(order: Order) -> int:
    return next((each.lanes for each in order.about(Topic.LANES)), 1)


def contrast(a: Order, b: Order) -> str:
    """The foremost difference between two orders."""
    if _lanes(a) > 1 and _lanes(b) > 1 and _lanes(a) != _lanes(b):
        return f"A uses {_lanes(a):,} lanes, B uses {_lanes(b):,}"
    for topics, words in _CONTRASTS:
        ours, theirs = ([it for topic in topics for it in each.about(topic)] for each in (a, b))
        pairs = zip_longest(ours, theirs)
        # Words that leave something unsaid may lack a clause that holds.
        known = ((x, y) for x, y in pairs if (x or not a.mark) and (y or not b.mark))
        if pair := next((each for each in known if _said(each[0]) != _said(each[1])), None):
            if topics[0] is Topic.LANES:
                return f"A {_does(pair[0])}, B {_does(pair[1])}"
            return words.format(*map(_said, pair))
    return "they add the terms in different orders"


def _said(clause: Clause | None) -> str:
    return f"{clause.text} {clause.where}".rstrip() if clause else "none"


def _does(clause: Clause | None) -> str:
    return f"{clause.verb} {_said(clause)}" if clause else "does not"


_CONTRASTS = (
    ((Topic.CUT,), "they cut the sum differently: A has {}, B has {}"),
    ((Topic.LANES, Topic.WHOLE), ""),
    ((Topic.COMBINING,), "A has {}, B has {}"),
    ((Topic.BIAS,), "in A {}, and in B {}"),
    ((Topic.TAIL,), "A has {}, where B has {}"),
)
