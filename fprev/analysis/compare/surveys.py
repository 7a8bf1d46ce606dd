"""A folder of specs that `fprev survey` has recorded, and the diff of two."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct, to_builtins

from fprev.analysis.compare.diff import Diff, diff
from fprev.analysis.compare.outcome import all_same
from fprev.model.errors import FprevError
from fprev.model.spec.documents import read_document, reading
from fprev.model.spec.records import read_as
from fprev.model.spec.spec import Spec, load
from fprev.model.system.files import PathLike, write_atomically

FORMAT = "fprev-survey"
VERSION = 1
INDEX = "survey.json"


class SurveyFile(Struct):
    format: str
    version: int
    command: str
    environment: Mapping[str, str]
    cases: dict[str, str | None]


@dataclass(frozen=True)
class Survey:
    folder: Path
    command: str
    environment: Mapping[str, str]
    #: For each case, why it has no spec, or None if NAME.json holds one.
    cases: dict[str, str | None]
    reused: list[str] = field(default_factory=list)  #: cases that this run found recorded, and kept

    @staticmethod
    def open(folder: PathLike) -> "Survey":
        place = Path(folder, INDEX)
        if not place.is_file():
            raise FprevError(f"{folder} is not a survey: it has no {INDEX}")
        document = read_document(place, FORMAT, VERSION)
        with reading(place, "survey"):
            stored = read_as(SurveyFile, document)
            if any(Path(name).name != name or not name.isprintable() for name in stored.cases):
                raise FprevError("a case's name is not a plain file name")
        return Survey(Path(folder), stored.command, stored.environment, stored.cases)

    def spec(self, name: str) -> Spec:
        return load(self.folder / f"{name}.json")

    def files(self, names: Sequence[str]) -> dict[str, str]:
        """Returns the text of the index, and of those of these cases that have a spec."""
        files = [INDEX, *(f"{name}.json" for name in names if self.cases.get(name, "") is None)]
        return {file: (self.folder / file).read_text() for file in files}

    def save(self) -> None:
        document = to_builtins(SurveyFile(FORMAT, VERSION, self.command, self.environment, self.cases))
        write_atomically(self.folder / INDEX, (json.dumps(document, indent=1) + "\n").encode())


@dataclass(frozen=True)
class SurveyDiff:
    #: For each case, its diff, or why there is none. Those that differ are first, and those that are the same last.
    cases: dict[str, Diff | str]
    #: For each fact on which the environments differ, the two values.
    environment: dict[str, tuple[str | None, str | None]]

    @property
    def same(self) -> bool | None:
        return all_same(map(_verdict, self.cases.values()))


def _verdict(case: Diff | str) -> bool | None:
    return case.same if isinstance(case, Diff) else None


def diff_surveys(a: Survey, b: Survey) -> SurveyDiff:
    cases: dict[str, Diff | str] = {}
    environment: dict[str, tuple[str | None, str | None]] = {}
    for name in a.cases | b.cases:
        excuses = {"A": a.cases.get(name, "not recorded"), "B": b.cases.get(name, "not recorded")}
        if missing := [f"{label}: {excuse}" for label, excuse in excuses.items() if excuse is not None]:
            cases[name] = "; ".join(missing)
            continue
        ours, theirs = a.spec(name), b.spec(name)
        cases[name] = diff(ours, theirs)
        own, other = (_facts(each, name.partition(".")[0], a.environment) for each in (ours, theirs))
        environment |= {key: (own.get(key), other.get(key)) for key in own | other if own.get(key) != other.get(key)}
    ranked = sorted(cases.items(), key=lambda case: (False, None, True).index(_verdict(case[1])))
    return SurveyDiff(dict(ranked), environment)


def _facts(spec: Spec, backend: str, machine: Mapping[str, str]) -> dict[str, str]:
    """Returns a case's environment and settings. Those that are not about the machine are named with the backend."""
    facts = {key if key in machine else f"{backend} {key}": value for key, value in spec.environment.items()}
    return facts | {f"{backend} setting {key}": str(value).lower() for key, value in spec.domain.settings.items()}
