"""What pairing two runs finds, before any cause is sought."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from fprev.model.runs.trace import Call
from fprev.studies.runs.gaps import Gap
from fprev.studies.runs.placing import Placement, Shape


class Where(Enum):
    """Where a difference arose."""

    CALL = auto()  #: in a call that had equal inputs
    OUTSIDE = auto()  #: in an input, a weight or a whole number
    STRETCH = auto()  #: in calls that have no partners
    UNSEEN = auto()
    VIEWS = auto()  #: between paired calls: the runs take other elements, or change them unseen
    #: Perhaps in this call, but its inputs differed too, since an earlier source could not be forced.
    UNDECIDED = auto()


@dataclass(frozen=True)
class Finding:
    where: Where
    #: The calls at which it shows; None at the end of the runs.
    a: Call | None
    b: Call | None
    name: str  #: of the first result that differs; or else of the input, or of what is returned
    gap: Gap | None = None  #: None if only hashes were there to compare
    results: tuple[str, ...] = ()  #: all those that differ
    placements: Mapping[str, Placement] = field(default_factory=dict)  #: of inputs and results, by their names
    stretches: tuple[tuple[Call, ...], tuple[Call, ...]] = (), ()

    @property
    def is_far(self) -> bool:
        return bool(self.gap and not self.gap.is_small)

    def swapped(self) -> "Finding":
        placements = {name: each.swapped() for name, each in self.placements.items()}
        return replace(self, a=self.b, b=self.a, placements=placements, stretches=self.stretches[::-1])


@dataclass(frozen=True)
class Matching:
    findings: tuple[Finding, ...]
    calls: tuple[int, int]
    unpaired: tuple[int, int]
    placements: Mapping[tuple[Shape, Shape], Placement]  #: of what the runs return, by its shapes
    #: Why that does not prove the findings complete.
    doubt: str | None

    def swapped(self) -> "Matching":
        findings = tuple(each.swapped() for each in self.findings)
        placements = {(b, a): each.swapped() for (a, b), each in self.placements.items()}
        return Matching(findings, self.calls[::-1], self.unpaired[::-1], placements, self.doubt)
