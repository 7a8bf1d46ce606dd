"""A recorded side, made again: the other side's function, run from the recording's specs.

If that gives every recorded hash, it has the recorded run's tensors, and so is as good as a live side.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

from fprev.model.errors import FprevError
from fprev.model.runs.recording import Recording
from fprev.model.runs.trace import Call
from fprev.studies.runs.reproducing.aligning import first_mismatch, paired
from fprev.studies.runs.reproducing.hook import Reproduction
from fprev.studies.runs.run import Run
from fprev.studies.runs.sides.live import LiveSide
from fprev.studies.runs.sides.opening import RecordedSide, Sides

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Remade:
    number: int  #: of the side: 0 for A, and 1 for B
    side: LiveSide
    #: The recording, with its profiles under the numbers that those calls have in ``side``.
    recorded: RecordedSide
    #: The recorded calls under those numbers. They have the recorded machine's switches and device.
    calls: Mapping[int, Call]


def remade(sides: Sides, number: int, recording: Recording, run: Run) -> Remade | str:
    """Returns the reason, if the run does not give the recorded hashes."""
    if not (recording.kernels and recording.sufficient):
        return "the recording lacks the specs of some calls"
    reproduction = replace(Reproduction.of(recording), runs_the_operators=True, is_compared=True)
    try:
        side = sides.live(run, reproduction=reproduction)
        side.first_run()
        again = side.hashes()
    except FprevError as error:
        log.info("the recorded run cannot be made again: %s", error)
        return "the other side makes calls that the recording has no specs for"
    if mismatch := first_mismatch(recording.trace, again):
        return f"run from the recording's specs, the other side first differs in {mismatch.call}: {mismatch.reason}"
    calls = {ours.index: theirs for theirs, ours in paired(recording.trace.calls, again.calls) if theirs and ours}
    profiles = {
        f"{index}:{result.name}": profile
        for index, theirs in calls.items()
        for result in theirs.results
        if (profile := recording.profiles.get(f"{theirs.index}:{result.name}"))
    }
    return Remade(number, side, RecordedSide(replace(recording, profiles=profiles), sides.store), calls)
