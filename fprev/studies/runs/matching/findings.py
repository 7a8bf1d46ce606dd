"""What pairing two runs finds, before any cause is sought."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from fprev.model.runs.trace import Call
from fprev.studies.runs.matching.stretches import Stretches
from fprev.studies.runs.tensors.gaps import Gap
from fprev.studies.runs.tensors.placing import Placement


class Where(Enum):
    """Where a difference arose."""

    CALL = auto()  #: in a call that had equal inputs
    OUTSIDE = auto()  #: in an input, a weight or a whole number
    ROUNDED = auto()  #: in an input or a weight that is the other run's, in a narrower dtype
    STRETCH = auto()  #: in calls that have no partners
    #: In an input that holds the other run's values in other places. Padding on the other side does, and is harmless.
    REARRANGED = auto()
    FOLDED = auto()  #: in a stretch for which one run has constants that were computed before it, and rounded
    APPROXIMATED = auto()  #: in a stretch that one run computes with far more error than the other
    UNSEEN = auto()
    LOST = auto()  #: after calls that could not be forced rightly
    VIEWS = auto()  #: between paired calls: the runs take other elements, or change them unseen
    #: Perhaps in this call, but its inputs differed too, since an earlier source could not be forced.
    UNDECIDED = auto()


@dataclass(frozen=True)
class Finding:
    """One difference, and where it arose."""

    where: Where
    #: The calls at which it shows; None at the end of the runs.
    a: Call | None
    b: Call | None
    name: str  #: of the first result that differs; or else of the input, or of what is returned
    gap: Gap | None = None  #: None if only hashes were there to compare
    #: Whether the two tensors agree in widened runs. None if that was not tried.
    is_rounding: bool | None = None
    #: Between their wide values, if those differ.
    wide_gap: Gap | None = None
    results: tuple[str, ...] = ()  #: all those that differ
    placements: Mapping[str, Placement] = field(default_factory=dict)  #: of inputs and results, by their names
    stretches: Stretches = (), ()
    #: The parameter whose gradient it is in.
    parameter: str | None = None

    @property
    def calls(self) -> tuple[Call, Call]:
        assert self.a and self.b
        return self.a, self.b

    @property
    def is_far(self) -> bool:
        return bool(self.gap and not self.gap.is_small)

    def swapped(self) -> "Finding":
        placements = {name: each.swapped() for name, each in self.placements.items()}
        return replace(self, a=self.b, b=self.a, placements=placements, stretches=self.stretches[::-1])


@dataclass(frozen=True)
class Suspect:
    """A call of the forced run that has a partner by its place, but whose results do not meet that one's."""

    index: int
    partner: int
    #: Its operator, its module but for numbers, and each input that does not meet with the operator that made it.
    #: So it is equal in each layer.
    signature: tuple[str, str, frozenset[tuple[str, str]]]

    @property
    def has_strays(self) -> bool:
        """Whether some of its inputs do not meet either."""
        return bool(self.signature[-1])


@dataclass(frozen=True)
class Plan:
    """How one run is to be forced along the other's trace."""

    #: Suspects that are taken for sources, and so forced; each with the later ones of its signature.
    accepted: tuple[Suspect, ...] = ()
    #: Suspects that only looked like sources, each as its index and its partner's.
    cleared: frozenset[tuple[int, int]] = frozenset()
    accepts_weights: bool = False  #: any suspect whose only stray inputs are weights
    accepts_all: bool = False
    #: Seek each result in all its candidates, and in parts.
    is_thorough: bool = False
    #: Let a choice that has no partner come out as it does when the run is left alone.
    pins_choices: bool = False
    #: It is known that the runs read the same weights.
    shares_weights: bool = False
    #: A call with no partner may meet any result of the first run, whatever operator made that.
    meets_by_value: bool = False
    #: One that meets none may stand for the nearest: as rounded by folded constants, or else as a suspect.
    bridges: bool = False

    def without(self, suspect: Suspect) -> "Plan":
        return replace(self, accepted=tuple(each for each in self.accepted if each != suspect))


@dataclass(frozen=True)
class Matching:
    """What one pass found."""

    findings: tuple[Finding, ...]
    calls: tuple[int, ...]  #: how many each run made
    unpaired: tuple[int, ...]
    #: Why that does not prove the findings complete.
    doubt: str | None
    #: With the findings forced, the outputs hold the same values, and no suspect leads to them.
    outputs_meet: bool
    have_one_shape: bool
    #: If they do not meet: the earliest suspect that leads to them, and any accepted one that it shows to be no source.
    next_suspect: Suspect | None = None
    refuted: Suspect | None = None

    def swapped(self) -> "Matching":
        findings = tuple(each.swapped() for each in self.findings)
        return replace(self, findings=findings, calls=self.calls[::-1], unpaired=self.unpaired[::-1])
