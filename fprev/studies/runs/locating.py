"""Where two sides differ: run each as it is, trace one, and force the other along that trace."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fprev.model.runs.store import Store
from fprev.model.runs.trace import Conduct
from fprev.studies.runs.comparing import Compared, Comparer, compare_returned
from fprev.studies.runs.findings import Matching, Where
from fprev.studies.runs.gaps import as_wide
from fprev.studies.runs.placing import Placer
from fprev.studies.runs.report import Output
from fprev.studies.runs.sides import RecordedSide, Side, Sides

_BARELY = 2.0**-16


@dataclass(frozen=True)
class Located:
    conducts: tuple[Conduct, ...]
    outputs: tuple[Output, ...]
    matching: Matching

    @property
    def same(self) -> bool | None:
        verdicts = {each.same for each in self.outputs}
        return False if False in verdicts else None if None in verdicts else True

    @property
    def doubt(self) -> str | None:
        """Why the findings may not be all."""
        for name, conduct in zip("AB", self.conducts, strict=True):
            if not conduct.can_be_traced:
                return f"{name} gave other bits when it was traced than when left alone"
        if self.same is False and not (self.matching.findings or self.matching.doubt):
            return "the runs differed when left alone, but not when traced, so one of them varies from run to run"
        return self.matching.doubt


def locate(sides: Sides, pair: Sequence[Side]) -> Located:
    a, b = pair
    conducts = a.conduct(), b.conduct()
    matching, outputs = _matching(a, b, wary=False), list[Output]()
    compare = Comparer(Placer(), sides.store.get, sides.store.get)
    for each in compare_returned(conducts[0].returned, conducts[1].returned, compare, matching.placements):
        outputs.append(_output(each, sides.store))
    is_steady = not any(each.unsteady for each in conducts)
    if is_steady and any(each.is_far for each in matching.findings):
        wary = _matching(a, b, wary=True)
        matching = wary if _accounts_for(outputs, wary) else matching
    return Located(conducts, tuple(outputs), matching)


def _matching(a: Side, b: Side, wary: bool) -> Matching:
    """The side to force is a live one, and then the one with more calls, which may be a model called several times."""
    if isinstance(b, RecordedSide) and not isinstance(a, RecordedSide):
        return a.match(b.trace(), wary).swapped()
    found = b.match(a.trace(), wary)
    if found.calls[0] > found.calls[1] and isinstance(a, RecordedSide) == isinstance(b, RecordedSide):
        return a.match(b.trace(), wary).swapped()
    return found


def _accounts_for(outputs: Sequence[Output], wary: Matching) -> bool:
    """Far results may be of calls that only look like partners: half a sum and the whole, or two experts.

    Then forcing the near ones alone leaves no difference. But a bug whose effect fades would pass for a stretch in
    which both runs call the same operators, so that counts only if the outputs barely move.
    """
    if wary.doubt or (not wary.findings and not all(each.same for each in outputs)):
        return False
    if any(each.is_far for each in wary.findings):
        return False
    stretches = [each.stretches for each in wary.findings if each.where is Where.STRETCH]
    are_unlike = all([it.op for it in ours] != [it.op for it in theirs] for ours, theirs in stretches)
    return are_unlike or all(it.same or (it.gap and it.gap.relative < _BARELY) for it in outputs)


def _output(compared: Compared, store: Store) -> Output:
    a, b = store.get(compared.a), store.get(compared.b)
    argmax = None
    if compared.gap and compared.placement and a is not None and b is not None and compared.a.dtype.count("float"):
        ours, theirs = map(as_wide, compared.placement.parts(a, b))
        if ours.ndim and ours.shape[-1] > 1:
            changed = np.asarray(ours.argmax(-1) != theirs.argmax(-1))
            argmax = int(changed.sum()), changed.size
    return Output(compared.a.name, compared.is_equal, (compared.a.shape, compared.b.shape), compared.gap, argmax)
