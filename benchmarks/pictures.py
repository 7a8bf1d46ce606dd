"""Seconds from specs to pictures, each in a new process. Run as `python -m benchmarks.pictures FOLDER`."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import fprev
from benchmarks.timing import best_of, print_heading, print_row

SPECS = {
    "small": ("numpy.sum", {"n": 32}),
    "numpy": ("numpy.sum", {"n": 1_000_000}),
    "torch": ("torch.sum", {"n": 1_000_000}),
    "h100": ("sim.matmul", {"shape": (16, 4096, 16), "dtype": "float16"}),
}
PICTURES = {
    "sum-32": ("32 terms", "show small.json"),
    "sum-million": ("A million terms", "show numpy.json"),
    "h100": ("A 17-way product, K = 4,096", "show h100.json"),
    "diff": ("A diff of two sums of a million terms", "diff numpy.json torch.json"),
}


def main(output: Path) -> None:
    print_heading("Picture", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        for name, (target, options) in SPECS.items():
            fprev.reveal(target, **options).save(Path(folder, f"{name}.json"))
        for name, (label, line) in PICTURES.items():
            command = [sys.executable, "-m", "fprev", *line.split(), "-o", output / f"{name}.svg"]
            print_row(
                [label, f"{best_of(3, partial(subprocess.run, command, cwd=folder, stdout=subprocess.DEVNULL)):.1f}"]
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
