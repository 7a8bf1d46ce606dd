"""The options of `scripts/gpu`."""

import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from fnmatch import fnmatchcase
from pathlib import Path

import click

from fprev.model.system.files import make_folder
from fprev.targets import FprevError
from gpu_check.archives import SUMMARY, Archives
from gpu_check.cases import FIRST, IN_TURN, TIMED, name_of, needs_cuda
from gpu_check.running import Runner
from gpu_check.trial import CALLS, play_back

#: Each case checks its spec on several cores.
_CORES_FOR_A_JOB = 4


@click.command()
@click.argument("patterns", nargs=-1)
@click.option("-o", "--output", type=Path, default="gpu-results", show_default=True, help="A folder for the results.")
@click.option("--device", default="cuda", show_default=True, help="With cpu, the cases that need CUDA are left out.")
@click.option("--case", "own", multiple=True, help="A case of your own, as the arguments of `fprev reveal`.")
@click.option("--start", type=click.IntRange(1), default=1, help="Begin at this number in the list.")
@click.option("--seconds", default=540, show_default=True, help="For the whole run, with the build.")
@click.option("--case-seconds", default=120, show_default=True, help="After this, a case counts as hung.")
@click.option("--jobs", type=click.IntRange(1), help="Cases at a time.  [default: one for every four cores]")
@click.option("--list", "only_list", is_flag=True, help="Print the chosen cases, and run none.")
@click.option("--replay", type=Path, help="Run the prober against the recording in this folder of a failed case.")
@click.option("--spent", default=0, hidden=True)
def main(
    patterns: tuple[str, ...],
    output: Path,
    device: str,
    own: tuple[str, ...],
    start: int,
    seconds: int,
    case_seconds: int,
    jobs: int | None,
    only_list: bool,
    replay: Path | None,
    spent: int,
) -> None:
    """Run the cases whose names match PATTERNS, such as 'jax.*' or 'explain-*', or all of them.

    Put --no-build first to use the fprev that $PYTHON has. Exit status: 0 all passed; 1 some failed or were not run.
    """
    deadline = time.monotonic() + seconds - spent
    if replay:
        sys.exit(_replay(replay))
    cases = _chosen(patterns, own, device)[start - 1 :]
    if only_list:
        for number, case in enumerate(cases, start):
            print(f"{number:3}  {name_of(case)}")
        return
    if (output / SUMMARY).exists():
        raise click.UsageError(f"{output} holds the results of another run; choose another folder")
    try:
        make_folder(output)
    except FprevError as error:
        raise click.UsageError(str(error)) from None
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(Path(scratch), device, case_seconds, deadline)
        jobs = jobs or max(1, (os.cpu_count() or 1) // _CORES_FOR_A_JOB)
        sys.exit(_run(runner, cases, jobs, Archives(output), start))


def _chosen(patterns: tuple[str, ...], own: tuple[str, ...], device: str) -> list[str]:
    known = [case for case in IN_TURN if device != "cpu" or not needs_cuda(case)]
    for pattern in patterns:
        if not any(fnmatchcase(name_of(case), pattern) for case in known):
            raise click.UsageError(f"no case matches {pattern!r}; see --list")
    if patterns or own:
        known = [case for case in known if any(fnmatchcase(name_of(case), pattern) for pattern in patterns)]
    cases = list(dict.fromkeys([*own, *known]))
    if len(set(map(name_of, cases))) < len(cases):
        raise click.UsageError("two cases differ only in punctuation, and would have one name")
    return cases


def _run(runner: Runner, cases: list[str], jobs: int, archives: Archives, start: int) -> int:
    outcomes = []
    for command in [FIRST, TIMED] if TIMED in cases else [FIRST]:
        outcomes.append(runner.run_command(command))
        archives.add(outcomes[-1])
    pool = ThreadPoolExecutor(jobs)
    try:
        futures = [pool.submit(runner.run_case, case) for case in cases]
        for future in as_completed(futures):
            outcomes.append(future.result())
            archives.add(outcomes[-1])
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C starts no more
    passed = sum(each.problem is None for each in outcomes)
    left = [number for number, future in enumerate(futures, start) if future.result().out_of_time]
    not_run = sum(each.folder is None for each in outcomes)
    archives.say(f"On {runner.device}: {passed} passed, {len(outcomes) - passed - not_run} failed, {not_run} not run.")
    if left:
        archives.say(f"To go on, add --start {left[0]}.")
    return int(passed < len(outcomes))


def _replay(folder: Path) -> int:
    if not (folder / CALLS).is_file():
        raise click.UsageError(f"{folder} is not the folder of a failed case: it has no {CALLS}")
    try:
        problem = play_back(folder)
    except FprevError as error:
        problem = str(error)
    print(f"FAILED: {problem}" if problem else "ok")
    return int(problem is not None)


if __name__ == "__main__":
    main(prog_name="scripts/gpu")
