"""`fprev.reproduce`, `fprev replay` and the audit of a run: a model, computed from a recording's specs."""

import inspect
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce

from fprev.analysis.describe.phrases import counted
from fprev.model.errors import FprevError, UnexplainedError
from fprev.model.numerics.formats import Array
from fprev.model.runs.recording import Recording, load_recording
from fprev.model.runs.trace import Call, Kind, Trace
from fprev.model.system.files import PathLike
from fprev.studies.runs.matching.capturing import Captured
from fprev.studies.runs.reproducing.aligning import HashMismatch, first_mismatch, mismatch_of_the_next, paired
from fprev.studies.runs.reproducing.faithfulness import FaithfulnessCheck
from fprev.studies.runs.reproducing.hook import NoSpecError, Reproducer, Reproduction
from fprev.studies.runs.reproducing.wording import call_text, place_text
from fprev.studies.runs.run import Run
from fprev.studies.runs.sides.live import Library, LiveSide
from fprev.studies.runs.sides.opening import Sides
from fprev.studies.runs.tensors.gaps import differing

RecordingLike = Recording | PathLike


def as_recording(given: RecordingLike) -> Recording:
    if isinstance(given, Recording):
        return given
    if not isinstance(given, str | os.PathLike):
        raise FprevError(f"a recording is a path, or comes from fprev.record; this is a {type(given).__name__}")
    return load_recording(given)


def reproduction_of(recording: Recording) -> Reproduction:
    if recording.kernels is None:
        raise FprevError(
            f"the recording of {recording.label} has no specs to run from: it was made with --no-causes, "
            "or by an earlier fprev. Record it again"
        )
    if unseen := next((each for each in recording.kernels.uncovered if each.is_unseen), None):
        raise UnexplainedError(f"{recording.label} cannot be reproduced, for {unseen.call}: {unseen.reason}")
    return Reproduction.of(recording)


@contextmanager
def reproduce(recording: RecordingLike, *others: RecordingLike, backend: str = "torch") -> Iterator[None]:
    """Within it, this thread's PyTorch code gives the recorded machine's bits, on any values of the recorded shapes.

    :param others: more recordings of that machine.
    :raises UnexplainedError: from a call that has no spec, or whose input the spec excepts.
    """
    merged = reduce(Recording.merged, map(as_recording, [recording, *others]))
    tracer = Library(backend).tracer
    reproducer = Reproducer(tracer, reproduction_of(merged))
    with reproducer.following(), tracer.substituting(reproducer):
        yield


def replay_run(recording: Recording, run: Run) -> dict[str, Array]:
    """Returns each part of what the run returns on the recorded machine."""
    with Sides([run]) as sides:
        returned = _reproducing(sides, recording, reproduction_of(recording), run).watched(None).returned
        return {each.name: sides.store.require(each).copy() for each in returned}


def _reproducing(sides: Sides, recording: Recording, reproduction: Reproduction, run: Run) -> LiveSide:
    if run.needs_a_process:
        raise FprevError("specs give the same bits in any process, so this run takes no variables and no interpreter")
    defaults = dict(recording.varied)
    if callable(run.target):
        defaults = {name: it for name, it in defaults.items() if name in inspect.signature(run.target).parameters}
    side = sides.live(replace(run, arguments=defaults | dict(run.arguments)))
    side.first_run()  # as in a recording, any loading is over by the run that counts
    return side.reproducing(reproduction)


@dataclass(frozen=True)
class RunAudit:
    """True if the function, run from specs, gives every hash of a recording."""

    calls: int  #: that were compared
    #: The first call that is not reproduced, with its shapes; its place among the recorded ones; its module; and why.
    call: str | None = None
    index: int | None = None
    module: str | None = None
    reason: str | None = None
    #: The recording says that its products took TF32 factors, and so their specs were held only to that precision.
    allows_tf32: bool = False

    def __bool__(self) -> bool:
        return self.call is None

    def __str__(self) -> str:
        if self:
            caveat = ". It says that TF32 was on, so products were held only to 10 bits" * self.allows_tf32
            compared = f"{counted(self.calls, 'call')}, and what the run returns"
            return f"reproduced: {compared}, have the recorded hashes{caveat}"
        number = "" if self.index is None else f"call {self.index:,}, "
        place = place_text(self.module or "")
        return f"NOT REPRODUCED: {number}{self.call}{place}: {self.reason}"


class _Unfaithful(FprevError):
    """A spec does not compute its operator."""


def audit_run(
    recording: Recording, run: Run, trusted: Recording | None = None, claimed: Mapping[str, Array] | None = None
) -> RunAudit:
    """Makes the run from the ``trusted`` specs; or from the recording's own, each held to its operator."""
    calls: list[Call] = []
    for name, value in recording.varied.items():
        if run.arguments.get(name, value) != value:
            raise FprevError(f"a range has the hashes of its first run alone, so only {name}={value} can be audited")
    with Sides([run]) as sides:
        side = _reproducing(sides, recording, replace(reproduction_of(trusted or recording), is_compared=True), run)
        check = FaithfulnessCheck(side.tracer)
        sums = {each.family: each for each in recording.trace.calls if each.kind is Kind.SUM}

        def follow(captured: Captured) -> None:
            calls.append(captured.call)
            if not trusted and (fault := check.fault(captured, sums.get(captured.call.family))):
                raise _Unfaithful(fault)

        try:
            again = side.trace(follow=follow)
        except (_Unfaithful, UnexplainedError) as error:
            return _stopped(recording, calls, error)
    verdict = _verdict(recording.trace, again, first_mismatch(recording.trace, again))
    if verdict and claimed is not None and (fault := _fault_in(claimed, replay_run(trusted or recording, run))):
        verdict = replace(verdict, call="the outputs that you were sent", reason=fault)
    return replace(verdict, allows_tf32=check.has_allowed_tf32)


def _fault_in(claimed: Mapping[str, Array], returned: Mapping[str, Array]) -> str | None:
    """Each claimed array must be a part of what the run returns. A lone one may have any name."""
    if len(claimed) == len(returned) == 1:
        returned = dict(zip(claimed, returned.values(), strict=True))
    if not claimed or claimed.keys() - returned.keys():
        raise FprevError(f"name the claimed outputs as the run does: {', '.join(returned)}")
    for name, ours in claimed.items():
        true = returned[name]
        if (ours.shape, ours.dtype) != (true.shape, true.dtype):
            return (
                f"{name or 'it'} is {ours.dtype} of shape {ours.shape}, and the run gives {true.dtype} of {true.shape}"
            )
        if wrong := int(differing(ours, true).sum()):
            return f"{wrong:,} of the {true.size:,} values in {name or 'it'} are not the run's"
    return None


def _stopped(recording: Recording, calls: list[Call], error: FprevError) -> RunAudit:
    again = Trace(tuple(calls), ())
    why = str(error.__cause__ or error)
    mismatch = first_mismatch(recording.trace, again, is_whole=False)
    if not mismatch and isinstance(error, _Unfaithful):
        last = calls[-1]
        index = next(
            (theirs.index for theirs, ours in paired(recording.trace.calls, calls) if theirs and ours is last), None
        )
        mismatch = HashMismatch(index, call_text(last.op, last.inputs), last.module, why)
    if not mismatch and isinstance(error.__cause__, NoSpecError):
        mismatch = mismatch_of_the_next(recording.trace, calls, *error.__cause__.call)
    if not mismatch:  # the run may be the recorded one or not
        raise error
    return _verdict(recording.trace, again, mismatch)


def _verdict(recorded: Trace, again: Trace, mismatch: HashMismatch | None) -> RunAudit:
    compared = sum(map(all, paired(recorded.calls, again.calls)))
    if not mismatch:
        return RunAudit(compared)
    return RunAudit(compared, mismatch.call, mismatch.number, mismatch.module, mismatch.reason)
