"""What `fprev.explain` finds. docs/models.md explains each field."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from fprev.analysis.compare.diff import Diff
from fprev.model.causes import Word
from fprev.model.runs.trace import Baseline
from fprev.model.spec.spec import ShownInNotebooks
from fprev.studies.runs.tensors.gaps import Gap

#: Why a fix was not run.
ONLY_CHANGES_ROUNDING = "no change of rounding can mend this"


class RunCause(Word):
    """The causes that a source may have, beside those of a diff."""

    NOT_ROUNDING = "not rounding"
    INPUTS = "inputs"
    RANDOM = "random"
    OPERATORS = "operators"


class Proof(Word):
    """What a source's causes rest on."""

    REPLAY = "replay"  #: each side's specs give that side's real outputs
    SPECS = "specs"  #: they differ, but were not seen to give the real outputs
    RUN = "run"  #: the calls' own tensors, or making the calls again
    NONE = "none"


@dataclass(frozen=True)
class Source:
    op: str
    module: str
    causes: tuple[str, ...]
    diff: Diff | None = field(default=None, repr=False)
    note: str | None = field(default=None, repr=False)
    proof: Proof = field(default=Proof.NONE, repr=False)
    #: False where its inputs differed too, so that only its specs or fixed inputs show that it differs.
    observed: bool = field(default=True, repr=False)
    gap: Gap | None = field(default=None, repr=False)
    #: Of each side's inputs.
    shapes: tuple[tuple[tuple[int, ...], ...], ...] = field(default=(), repr=False)
    noun: str = field(default="call", repr=False)
    #: A stretch that fprev cannot see into, or whose calls it could not pair. No call is then named.
    is_opaque: bool = field(default=False, repr=False)
    #: False if it is shown to make the runs compute other things. None if it may.
    only_rounding: bool | None = field(default=True, repr=False)


@dataclass(frozen=True)
class Output:
    name: str
    same: bool | None
    #: None for a run that does not return this part.
    shapes: tuple[tuple[int, ...] | None, tuple[int, ...] | None]
    dtypes: tuple[str, ...] = ()
    gap: Gap | None = None
    #: Along the last axis: the rows whose largest element is another one, and all rows.
    argmax: tuple[int, int] | None = None

    @property
    def has_two_shapes(self) -> bool:
        return self.shapes[0] != self.shapes[1]

    @property
    def has_two_dtypes(self) -> bool:
        return len(set(self.dtypes)) > 1


@dataclass(frozen=True)
class TriedFix:
    fix: str
    #: What puts it in force: Python, or for a variable, the shell's lines.
    code: str = field(repr=False)
    _context: Callable[[], AbstractContextManager[object]] = field(repr=False, compare=False)
    #: If false, it is known to hold only for the runs that it was tried on.
    holds_by_construction: bool = field(default=False, repr=False)
    #: How many are left. None if it could not be run, and then ``note`` says why.
    sources: int | None = None
    same: bool | None = None
    #: The time of both runs with it, over that without.
    cost: float | None = None
    note: str | None = None
    #: Of the output that still differs most.
    gap: Gap | None = None

    def applied(self) -> AbstractContextManager[object]:
        """Returns a context in which the fix is in force.

        :raises FprevError: if it is a variable, which has to be set before Python starts.
        """
        return self._context()


@dataclass(frozen=True)
class Report(ShownInNotebooks):
    """How two runs differ, as made by :func:`fprev.explain`."""

    same: bool | None
    only_rounding: bool | None
    complete: bool
    environment: Mapping[str, tuple[str | None, str | None]] = field(repr=False)
    sources: tuple[Source, ...] = field(repr=False)
    outputs: tuple[Output, ...] = field(repr=False)
    labels: tuple[str, ...] = field(repr=False)
    baselines: tuple[Baseline, ...] = field(repr=False)
    calls: tuple[int, ...] = field(repr=False)
    unpaired: tuple[int, ...] = field(repr=False)
    #: Paired calls of which nothing could be said, since their inputs differed too.
    undecided: int = field(default=0, repr=False)
    why_not_complete: str | None = field(default=None, repr=False)
    why_unknown: str | None = field(default=None, repr=False)  #: whether it is only rounding
    fixes: tuple[TriedFix, ...] = field(default=(), repr=False)  #: the best first
    are_recordings: tuple[bool, ...] = field(default=(False, False), repr=False)
    #: Both runs are plain PyTorch on a CPU, and not yet both in portable mode.
    may_be_portable: bool = field(default=False, repr=False)
    may_be_reproduced: bool = field(default=False, repr=False)  #: a side is a sufficient recording

    @property
    def has_a_recording(self) -> bool:
        return any(self.are_recordings)

    @property
    def note(self) -> str | None:
        return "; ".join(filter(None, (self.why_unknown, self.why_not_complete))) or None

    def __str__(self) -> str:
        return self._repr_mimebundle_()["text/plain"]
