"""A survey on every rank of a job. Only fingerprints travel at first, and then only the specs that differ."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fprev.analysis.compare.surveys import Survey, SurveyDiff, diff_surveys
from fprev.model.errors import FprevError
from fprev.model.summation.evidence import Status
from fprev.model.system.files import make_folder, write_atomically
from fprev.probe.calling.caller import Progress
from fprev.targets.protocol import Board

_POLL_SECONDS = 0.05
_STOPPED = "the survey was stopped before it answered"


@dataclass(frozen=True)
class RankGroup:
    """Ranks whose surveys have the same fingerprints."""

    ranks: list[int]
    #: For each case: its status and fingerprint, or that it failed.
    cases: dict[str, list[str]] = field(repr=False)
    #: From the largest group, in the cases that differ.
    diff: SurveyDiff | None = None


@dataclass(frozen=True)
class ClusterSurvey:
    ranks: int
    groups: list[RankGroup]  #: largest first
    #: For each rank that has not given all that was asked of it, why.
    missing: dict[int, str]

    @property
    def has_majority(self) -> bool:
        return bool(self.groups) and 2 * len(self.groups[0].ranks) > self.ranks

    @property
    def odd_ranks(self) -> list[int] | None:
        """The ranks outside the majority, or None if no group has more than half of the ranks."""
        return sorted(rank for group in self.groups[1:] for rank in group.ranks) if self.has_majority else None

    @property
    def unproven(self) -> list[str]:
        """The cases whose equal fingerprints do not show equal bits."""
        return sorted({name for group in self.groups for name, mark in group.cases.items() if mark[0] != Status.EXACT})

    @property
    def same(self) -> bool | None:
        if any(group.diff and group.diff.same is False for group in self.groups):
            return False
        return True if len(self.groups) == 1 and not (self.missing or self.unproven) else None


def _rank_folder(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}"


class Member:
    """One rank's part. Each posts a pulse while it works, so the time-out is for silence, not for the whole survey."""

    def __init__(self, board: Board, folder: Path, seconds: float) -> None:
        self._board = board
        self._folder = folder
        self._seconds = seconds
        self._next_pulse = 0.0
        #: Each rank's last pulse, and when that was first seen.
        self._heard: dict[int, tuple[str | None, float]] = {}

    def pulse(self) -> None:
        if time.monotonic() >= self._next_pulse:
            self._next_pulse = time.monotonic() + min(1.0, self._seconds / 8)
            self._post("pulse", self._next_pulse)

    def _post(self, topic: str, message: object) -> None:
        self._board.post(f"{topic}/{self._board.rank}", json.dumps(message))

    def _is_silent(self, rank: int) -> bool:
        pulse = self._board.read(f"pulse/{rank}")
        now = time.monotonic()
        if rank not in self._heard or self._heard[rank][0] != pulse:
            self._heard[rank] = pulse, now
        return now - self._heard[rank][1] > self._seconds

    def _gather(self, topic: str, ranks: Iterable[int]) -> Iterator[tuple[int, Any]]:
        """Yields each rank's message as it arrives, or None once that rank has fallen silent."""
        waiting = list(ranks)
        while waiting:
            self.pulse()
            for rank in list(waiting):
                text = self._board.read(f"{topic}/{rank}")
                if text is not None or self._is_silent(rank):
                    waiting.remove(rank)
                    yield rank, text and json.loads(text)
            if waiting:
                time.sleep(_POLL_SECONDS)

    def _hear_leader(self, topic: str) -> Any:
        _, message = next(self._gather(topic, [0]))
        if message is None:
            raise FprevError(f"rank 0 was silent for {self._seconds:g} s; each rank's survey is in {self._folder}")
        return message

    def run(
        self, record: Callable[[Path, Progress], Survey], keep: Callable[[ClusterSurvey], None]
    ) -> ClusterSurvey | None:
        """Returns the findings to rank 0, which also hands each stage of them to ``keep``. The others wait for it."""
        rank = self._board.rank
        self.pulse()
        if rank == 0:
            keep(self._findings({}, {}))  # over any earlier run's
        try:
            survey = record(_rank_folder(self._folder, rank), lambda phase, calls: self.pulse())
            self._post("cases", {name: _mark(survey, name) for name in survey.cases})
        except FprevError as error:
            self._post("cases", str(error))
        if rank == 0:
            try:
                return self._lead(keep)
            finally:
                self._post("done", True)
        if names := self._hear_leader("wanted").get(str(rank)):
            self._post("files", survey.files(names))
        self._hear_leader("done")
        return None

    def _findings(self, answers: dict[int, dict[str, list[str]]], failures: dict[int, str]) -> ClusterSurvey:
        groups: dict[str, RankGroup] = {}
        for rank, cases in sorted(answers.items()):
            groups.setdefault(json.dumps(cases, sort_keys=True), RankGroup([], cases)).ranks.append(rank)
        missing = {rank: _STOPPED for rank in range(self._board.ranks) if rank not in answers} | failures
        return ClusterSurvey(self._board.ranks, sorted(groups.values(), key=lambda group: -len(group.ranks)), missing)

    def _lead(self, keep: Callable[[ClusterSurvey], None]) -> ClusterSurvey:
        silence = f"it died, or was silent for {self._seconds:g} s"
        answers = {}
        failures = {}
        for rank, answer in self._gather("cases", range(self._board.ranks)):
            if isinstance(answer, dict):
                answers[rank] = answer
            else:
                failures[rank] = answer or silence
            found = self._findings(answers, failures)
            keep(found)
        wanted = {group.ranks[0]: names for group in found.groups if (names := _differing(group, found.groups))}
        self._post("wanted", wanted)
        for rank, files in self._gather("files", wanted.keys() - {0}):
            if files is None:
                found.missing[rank] = silence
            else:
                self._store(rank, files)
        found = replace(found, groups=[self._with_diff(group, found) for group in found.groups])
        keep(found)
        return found

    def _store(self, rank: int, files: dict[str, str]) -> None:
        """Writes another rank's files. On a shared file system they are there already."""
        folder = _rank_folder(self._folder, rank)
        make_folder(folder)
        for name, content in files.items():
            write_atomically(folder / Path(name).name, content.encode())

    def _with_diff(self, group: RankGroup, found: ClusterSurvey) -> RankGroup:
        ranks = found.groups[0].ranks[0], group.ranks[0]
        if group is found.groups[0] or found.missing.keys() & ranks:
            return group
        self.pulse()
        surveys = []
        for rank in ranks:
            whole = Survey.open(_rank_folder(self._folder, rank))
            cases = {name: whole.cases[name] for name in _differing(group, found.groups) if name in whole.cases}
            surveys.append(replace(whole, cases=cases))
        return replace(group, diff=diff_surveys(*surveys))


def _mark(survey: Survey, name: str) -> list[str]:
    if survey.cases[name]:
        return ["failed"]
    spec = survey.spec(name)
    return [spec.evidence.status, spec.fingerprint]


def _differing(group: RankGroup, groups: list[RankGroup]) -> list[str]:
    """Names the cases in which a group differs from the largest; or for that one, from any other."""
    others = groups[1:] if group is groups[0] else groups[:1]
    names = set()
    for other in others:
        names |= {name for name in group.cases | other.cases if group.cases.get(name) != other.cases.get(name)}
    return sorted(names)
