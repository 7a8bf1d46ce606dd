"""Reading a stored spec of millions of terms, against the same for a few hundred."""

from collections.abc import Iterator
from functools import partial

import fprev
from benchmarks.speed.rows import COMMAND, PYTHON, Row, command
from benchmarks.timing import best_of

_SHORT = 611


def _stored(target: str, n: int) -> str:
    command(f"reveal {target} -n {n} -o {target}-{n}.json")
    return f"{target}-{n}.json"


def long_specs() -> Iterator[Row]:
    short = _stored("numpy.sum", _SHORT)
    longer = {(target, n): _stored(target, n) for target, n in (("numpy.sum", 6_000_011), ("torch.sum", 10_000_000))}
    for line in ("show {}", "export {} --to c"):
        theirs = command(line.format(short), 3).seconds
        for (target, n), path in longer.items():
            ours = command(line.format(path), 3)
            work = f"`{line.split()[0]}`, `{target}` of {n:,}"
            yield Row(work, COMMAND, ours.seconds, f"{_SHORT} terms", theirs, 3, "", ours.megabytes)
    path = longer["numpy.sum", 6_000_011]
    ours = command(f"show {path} -o long.svg")
    theirs = command(f"show {short} -o short.svg").seconds
    yield Row("A picture of the first", COMMAND, ours.seconds, f"{_SHORT} terms", theirs, None, "", ours.megabytes)
    seconds = [best_of(3, partial(fprev.load, each)) for each in (path, short)]
    yield Row("`load` of the first", PYTHON, seconds[0], f"{_SHORT} terms", seconds[1])
