"""Time and memory of each command against n, for numpy.sum. Run as `python -m benchmarks.scaling`."""

import tempfile
import time
from pathlib import Path

import fprev
from benchmarks.timing import in_new_process, peak_megabytes, print_heading, print_row
from fprev.render.report import report

SIZES = (100_000, 1_000_000, 10_000_000)
TASKS = ("reveal", "save", "load", "show", "diff", "export")


def measure(task: str, n: int, folder: str) -> tuple[float, float]:
    """Seconds for the task alone, and the peak memory of a process that also loads what it needs."""
    ours, theirs = Path(folder, "sum.json"), Path(folder, "other.json")
    spec = None if task in ("reveal", "load", "other") else fprev.load(ours)
    other = fprev.load(theirs) if task == "diff" else None
    work = {
        "reveal": lambda: fprev.reveal("numpy.sum", n=n).save(ours),
        "other": lambda: fprev.reveal("torch.sum", n=n).save(theirs),
        "save": lambda: spec.save(Path(folder, "copy.json")),
        "load": lambda: fprev.load(ours),
        "show": lambda: (report(spec), fprev.draw(spec).save(Path(folder, "sum.svg"))),
        "diff": lambda: fprev.diff(spec, other),
        "export": lambda: fprev.export_code(spec, "c"),
    }[task]
    started = time.perf_counter()
    work()
    return time.perf_counter() - started, peak_megabytes()


def main() -> None:
    print_heading("n", *TASKS)
    for n in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            _, *found = (in_new_process("benchmarks.scaling", "measure", task, n, folder) for task in ("other", *TASKS))
        print_row([f"{n:,}", *(f"{seconds:.2f} s, {megabytes:,.0f} MB" for seconds, megabytes in found)])


if __name__ == "__main__":
    main()
