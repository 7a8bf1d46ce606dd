"""The results as a few small files, which are whole after every case, since the machine may go at any time."""

from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from gpu_check.running import LOG, Outcome
from gpu_check.trial import REPORTS, SPECS, VERDICT

SUMMARY = "summary.txt"
_MOST_ARCHIVE_BYTES = 15 * 2**20
_MOST_LOG_BYTES = 2**20


class Archives:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def say(self, text: str) -> None:
        print(text)
        with (self._folder / SUMMARY).open("a") as summary:
            print(text, file=summary)

    def add(self, outcome: Outcome) -> None:
        self.say(str(outcome))
        if outcome.folder is None:
            return
        _shorten(outcome.folder / LOG)
        files = sorted(each for each in outcome.folder.rglob("*") if each.is_file() and each.name != VERDICT)
        if outcome.problem:
            with ZipFile(self._with_room_for(files), "a", ZIP_DEFLATED) as archive:
                for file in files:
                    archive.write(file, file.relative_to(outcome.folder.parent))
            return
        with ZipFile(self._folder / "passed.zip", "a", ZIP_DEFLATED) as archive:
            archive.write(outcome.folder / LOG, f"logs/{outcome.folder.name}.txt")
            for file in files:
                if file.relative_to(outcome.folder).parts[0] in (SPECS, REPORTS):
                    archive.write(file, file.relative_to(outcome.folder))

    def _with_room_for(self, files: list[Path]) -> Path:
        needed, number = sum(each.stat().st_size for each in files), 1
        while (path := self._folder / f"failed-{number}.zip").exists():
            if path.stat().st_size + needed <= _MOST_ARCHIVE_BYTES:
                break
            number += 1
        return path


def _shorten(log: Path) -> None:
    text, half = log.read_bytes(), _MOST_LOG_BYTES // 2
    if len(text) > _MOST_LOG_BYTES:
        log.write_bytes(text[:half] + b"\n[cut]\n" + text[-half:])
