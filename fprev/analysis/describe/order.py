"""A tree's order in words. They come from a plan that rebuilds the tree, so they are true of it."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, zip_longest

from fprev.analysis.describe.clauses import IRREGULAR, Clause, Topic, clauses_of
from fprev.analysis.describe.phrases import counted
from fprev.analysis.plans.example import Example
from fprev.analysis.plans.reading import plan_of, plan_of_class
from fprev.model.plans.plan import Plan
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree

#: What two orders are told apart by, the weightiest first, with the sentence for each.
_CONTRASTS = {
    (Topic.CUT,): "they cut the sum differently: A has {a}, B has {b}",
    (Topic.LANES, Topic.WHOLE): "A {a_does}, B {b_does}",
    (Topic.COMBINING,): "A has {a}, B has {b}",
    (Topic.BIAS,): "in A {a}, and in B {b}",
    (Topic.TAIL,): "A has {a}, where B has {b}",
}


@dataclass(frozen=True)
class Order:
    #: Of the terms without any bias. None if no plan fits.
    plan: Plan | None
    clauses: tuple[Clause, ...]
    #: If the clauses leave something unsaid: a hash, so that other trees still read differently.
    mark: str | None

    def about(self, *topics: Topic) -> list[Clause]:
        return [each for topic in topics for each in self.clauses if each.topic is topic]

    @property
    def lanes(self) -> int:
        return next((each.lanes for each in self.about(Topic.LANES)), 1)

    def __str__(self) -> str:
        text = self.clauses[0].text
        for before, clause in pairwise(self.clauses):
            if clause.where != before.where:
                text += f"; {clause.where}: {clause.text}" if clause.where else f"; {clause.text}"
            elif before.topic in (Topic.LANES, Topic.CUT) and clause.topic is Topic.COMBINING:
                text += f", {clause.text if before.has_aside else clause.predicate}"  # as in "8 lanes, added"
            else:
                text += f"; {clause.text}"
        return f"{text} (in outline; the whole tree's hash is {self.mark})" if self.mark else text


@lru_cache(maxsize=4)  # one report asks about a tree several times
def order_of(tree: Tree, has_bias: bool = False) -> Order:
    has_bias = has_bias and tree.n > 1
    plan = plan_of(Example(tree).without_its_last_term()) if has_bias else plan_of_class(OutputClass(tree, None))
    clauses = clauses_of(plan, tree.n - has_bias) if plan else [IRREGULAR]
    if clauses == [IRREGULAR]:
        text = f"an irregular tree of height {tree.topology.height():,}"
        if (widest := int(tree.arities.max(initial=2))) > 2:
            text += f", with nodes of up to {widest:,} inputs"
        clauses = [IRREGULAR._replace(text=text)]
    if has_bias:
        clauses.append(Clause(Topic.BIAS, f"the bias {_place_of_the_bias(tree)}"))
    mark = None if all(each.is_full for each in clauses) else hashlib.sha256(tree.parents.data).hexdigest()[:6]
    return Order(plan, tuple(clauses), mark)


def describe_order(tree: Tree, has_bias: bool = False) -> str:
    return str(order_of(tree, has_bias))


def _place_of_the_bias(tree: Tree) -> str:
    parent = int(tree.parents[tree.n - 1])
    first = tree.first_leaf(parent)
    is_fused = len(tree.children(parent)) > 2
    if parent == tree.root and not is_fused:
        return "is added last"
    if first == 0 and max(tree.children(parent)) < tree.n:
        return "is fused into the first step" if is_fused else "starts the sum"
    size = int(tree.sizes[parent]) - 1
    terms = f"term {first:,}" if size == 1 else f"the sum of {counted(size, 'term')} from term {first:,}"
    return f"{'is fused into' if is_fused else 'joins'} {terms}"


def contrast(a: Order, b: Order) -> str:
    """Returns the foremost difference between two orders."""
    if a.lanes > 1 and b.lanes > 1 and a.lanes != b.lanes:
        return f"A uses {a.lanes:,} lanes, B uses {b.lanes:,}"
    for topics, sentence in _CONTRASTS.items():
        for ours, theirs in zip_longest(a.about(*topics), b.about(*topics)):
            # Words that leave something unsaid may lack a clause that holds.
            if (ours or not a.mark) and (theirs or not b.mark) and _said(ours) != _said(theirs):
                if not (ours and theirs) and Topic.LANES not in topics and Topic.BIAS not in topics:
                    return _one_sided(topics, ours, theirs)
                return sentence.format(a=_said(ours), b=_said(theirs), a_does=_does(ours), b_does=_does(theirs))
    return "they add the terms in different orders"


def _one_sided(topics: tuple[Topic, ...], ours: Clause | None, theirs: Clause | None) -> str:
    owner, other = "AB" if ours else "BA"
    if Topic.CUT in topics:
        return f"{owner} splits the sum into {_said(ours or theirs)}, and {other} does not split it"
    return f"only {owner} has this: {_said(ours or theirs)}"


def _said(clause: Clause | None) -> str:
    return f"{clause.text} {clause.where}".rstrip() if clause else "none"


def _does(clause: Clause | None) -> str:
    return f"{clause.verb} {_said(clause)}" if clause else "does not"
