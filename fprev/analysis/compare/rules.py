"""Two rules: at which lengths they differ, and the least."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from fprev.analysis.compare.outcome import Diff, all_same
from fprev.model.errors import FprevError
from fprev.model.plans.plan import Blocks, Cases, Halves, Loop, Plan, PlanProgram, Sized, Take, thresholds
from fprev.model.rules.rule import Rule, spec_by
from fprev.model.spec.spec import ShownInNotebooks, Spec

#: The lengths that are tried in one stretch: so many from its first on, and so many at random.
_MOST_IN_A_ROW = 300
_AT_RANDOM = 12
_MOST_TERMS = 20_000_000  # in them all, since a tree takes time in proportion to its length


class Stretch(NamedTuple):
    first: int
    last: int
    #: None if the plans differ, but at no length that was compared.
    same: bool | None
    compared: int = 0  #: lengths. None need be where the plans are equal
    differing: tuple[int, ...] = ()


@dataclass(frozen=True)
class RuleDiff(ShownInNotebooks):
    """Made by :func:`fprev.diff`."""

    a: Rule = field(repr=False)
    b: Rule = field(repr=False)
    stretches: tuple[Stretch, ...]
    #: The least length at which they were found to differ, and the diff of their specs there.
    least: int | None
    at_least: Diff | None = field(repr=False)
    #: Whether they are known to agree at every shorter length that both have.
    is_surely_least: bool

    @property
    def same(self) -> bool | None:
        return all_same(each.same for each in self.stretches)


def diff_rules(a: Rule, b: Rule, diff: Callable[[Spec, Spec], Diff]) -> RuleDiff:
    if a.function or b.function:
        raise FprevError(
            "the rules of functions are compared one length at a time: make each one's spec with `show -n`"
        )
    if (a.domain.op, a.domain.dtypes) != (b.domain.op, b.domain.dtypes):
        kinds = (f"a {each.domain.op} of {each.domain.dtype_text}" for each in (a, b))
        raise FprevError("one rule is for {}, and the other for {}".format(*kinds))
    first, last = max(a.lengths[0], b.lengths[0]), min(a.lengths[-1], b.lengths[-1])
    if first > last:
        raise FprevError("the two rules have no length in common")
    regimes = (*a.regimes, *b.regimes)
    ends = {each for it in regimes for each in (it.last, *thresholds(it.program.plan)) if first <= each < last}

    def verdict(n: int) -> bool | None:
        ours, theirs = (spec_by(each.program(n), each.domain, n) for each in (a, b))
        if ours.classes == theirs.classes:
            return True
        return diff(ours, theirs).same if ours.tree == theirs.tree else False

    stretches = []
    least = None
    is_sure = True
    for before, end in pairwise([first - 1, *sorted(ends), last]):
        if _acting(a.program(end), before + 1, end) == _acting(b.program(end), before + 1, end):
            stretches.append(Stretch(before + 1, end, True))
            continue
        verdicts = dict(_compared(before + 1, end, verdict))
        differing = tuple(sorted(n for n, each in verdicts.items() if each is False))
        if least is None:
            least = min(differing, default=None)
            is_sure &= all(verdicts.get(n) for n in range(before + 1, least or end + 1))
        same = all_same(verdicts.values())
        if same and len(verdicts) < end - before:
            same = None
        stretches.append(Stretch(before + 1, end, same, len(verdicts), differing))
    at_least = diff(a.spec(least), b.spec(least)) if least else None
    return RuleDiff(a, b, tuple(_merged(stretches)), least, at_least, is_sure)


def _compared(first: int, last: int, verdict: Callable[[int], bool | None]) -> Iterator[tuple[int, bool | None]]:
    """Yields lengths with their verdicts. Once a difference is found, a few more show how common it is."""
    stop = min(last, first + min(_MOST_IN_A_ROW, max(1, _MOST_TERMS // first)) - 1)
    for n in range(first, stop + 1):
        yield n, (found := verdict(n))
        if found is False and last - first > _AT_RANDOM:
            break
    scattered = np.random.default_rng(0).integers(first, last + 1, min(_AT_RANDOM, 2 + _MOST_TERMS // 4 // last))
    yield from ((each, verdict(each)) for each in sorted(set(scattered.tolist())) if each > n)


def _merged(stretches: list[Stretch]) -> Iterator[Stretch]:
    for same, group in groupby(stretches, lambda each: each.same):
        run = list(group)
        differing = tuple(n for each in run for n in each.differing)
        yield Stretch(run[0].first, run[-1].last, same, sum(each.compared for each in run), differing)


def _acting(program: PlanProgram, first: int, last: int) -> PlanProgram:
    if program.from_zero:  # even a lone block is then added to +0
        return program
    return replace(program, plan=_trimmed(program.plan, first, last))


def _trimmed(plan: Plan, first: int, last: int) -> Plan:
    """Returns the plan without the parts that only other lengths reach."""
    match plan:
        case Halves() if last <= plan.above:
            return _trimmed(plan.inner, first, last)
        case Blocks(cut=Sized(sizes=sizes)) if last <= sizes[0]:
            return _trimmed(plan.inner, first, last)
        case Cases() if plan.at(first) is plan.at(last):
            return _trimmed(plan.at(last), first, last)
        case Loop(steps=(Take() as main, *others)):
            cascade = tuple(each for each in main.cascade if each * plan.width < last)
            return Loop((replace(main, cascade=cascade), *others))
    return plan
