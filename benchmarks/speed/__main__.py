"""Run as `python -m benchmarks.speed [PART ...]`. All the parts take about ten minutes, and download 1 GB of models."""

import os
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from benchmarks.speed import models, reading, replaying, revealing
from benchmarks.timing import print_heading, print_row

PARTS = {
    each.__name__: each
    for each in (
        revealing.reveals,
        revealing.studies,
        revealing.growth,
        replaying.replays,
        reading.long_specs,
        models.explains,
        models.fixes,
        models.agreement,
    )
}

if __name__ == "__main__":
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])  # for the processes that it starts
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["FPREV_CACHE"] = str(Path(folder, "cache"))
        for name in sys.argv[1:] or PARTS:
            print_heading(name, "Through", "Takes", "Against", "Ratio", "Goal")
            for row in PARTS[name]():
                print_row(row.cells())
