"""`fprev survey`."""

import json
import os
import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import click

from fprev.cli import shared
from fprev.cli.shared import VERDICT_EXITS, Exit, echo, echo_json, probing
from fprev.model.errors import FprevError


@click.command(short_help="Record a standard set of specs, to compare machines or ranks.")
@shared.output_option("The folder. An interrupted survey in it resumes.", required=True, metavar="DIR")
@click.option("--device", default="cpu", show_default=True, help="Such as cpu or cuda, or a GPU for sim.")
@click.option("--backend", "backends", multiple=True, help="Only this backend. May be repeated.")
@click.option(
    "--case", "patterns", multiple=True, metavar="GLOB", help="Only cases such as '*.matmul-*'. May be repeated."
)
@click.option("--more", is_flag=True, help="Also convolutions, norms, softmax and the like, in float32.")
@click.option(
    "-n", "lengths", type=shared.COUNT, multiple=True, help="Terms of the sums and dot products. May be repeated."
)
@click.option(
    "--shape",
    "shapes",
    type=shared.Integers(),
    multiple=True,
    metavar="M,K[,N]",
    help="Of a matvec or matmul. May be repeated.",
)
@shared.pairs_option("--set", "settings", help="A setting, for each backend that has it. See `fprev list`.")
@click.option("--vary", multiple=True, metavar="NAME=VALUES", help="A case for each value of a setting: threads=1,2,8.")
@shared.env_option
@click.option(
    "--timeout",
    type=click.FloatRange(1, 1e6),
    default=120,
    show_default=True,
    help="Seconds for which a rank may be silent.",
)
@shared.json_option
@shared.verbose_option
def survey(
    output: str,
    device: str,
    lengths: tuple[int, ...],
    shapes: tuple[tuple[int, ...], ...],
    vary: tuple[str, ...],
    timeout: float,
    as_json: bool,
    **choices: Any,
) -> Exit:
    """Reveal sum, dot, matvec and matmul, in four dtypes, for every backend that has the device.

    -n and --shape replace all the standard shapes. A case that fails is recorded with its error. `fprev diff` compares
    two such folders. Under torchrun every rank records its own, and rank 0 names the ranks that differ.

    \b
    Examples:
      fprev survey -o laptop/
      fprev survey -n 1e5 --shape 1,768,768 --shape 8,768,768 --vary threads=1,8 -o mine/
      torchrun --nproc-per-node 8 -m fprev survey --device cuda -o job/
    """
    from fprev.render.text import printable, table
    from fprev.studies.survey import record
    from fprev.studies.survey_cases import SurveyScope
    from fprev.studies.sweep import Knob

    device = device.lower()
    varied = {knob.name: knob.values for knob in map(Knob.parse, vary)}
    if len(varied) < len(vary):
        raise FprevError("give all the values of one setting in one --vary, as in threads=1,2,8")
    is_a_rank = os.environ.get("WORLD_SIZE", "1") != "1" and "RANK" in os.environ
    if is_a_rank and device == "cuda" and "LOCAL_RANK" in os.environ:
        device = f"cuda:{os.environ['LOCAL_RANK']}"
    scope = SurveyScope(device, shapes=[*((n,) for n in lengths), *shapes], varied=varied, **choices)
    if is_a_rank:
        # A rank may be another device than last time, with the same description, so nothing is reused.
        return _across_ranks(Path(output), partial(record, scope, resume=False), timeout, as_json)
    with probing("survey") as progress:
        found = record(scope, output, progress)
    cases = {
        name: {"status": "failed" if error else found.spec(name).evidence.status, "error": error}
        for name, error in found.cases.items()
    }
    if as_json:
        echo_json({"folder": output, "cases": cases, "reused": found.reused})
    else:
        rows = [[name, str(case["status"]), case["error"] or ""] for name, case in cases.items()]
        echo("\n".join(map(printable, table(rows))))
        if found.reused:
            echo(f"{len(found.reused)} case(s) were in {output} already, and were not measured again")
    return Exit.DONE


class _Stopped(BaseException):
    """The job was told to end. It is no ``Exception``, which would be taken for one case's failure."""


def _stop(*_: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it comes twice: from torchrun, and from the supervisor
    raise _Stopped


def _across_ranks(folder: Path, record: Callable[..., Any], seconds: float, as_json: bool) -> Exit:
    from fprev.model.system.files import make_folder, write_atomically
    from fprev.render.cluster_report import cluster_json, cluster_text
    from fprev.studies.cluster import ClusterSurvey, Member
    from fprev.targets.registry import pytorch

    unheard: list[int] = []

    def keep(found: ClusterSurvey) -> None:
        unheard[:] = found.missing
        write_atomically(folder / "ranks.json", (json.dumps(cluster_json(found), indent=1) + "\n").encode())

    make_folder(folder)
    # torchrun ends all the ranks in this way once one has died.
    signal.signal(signal.SIGTERM, _stop)
    try:
        with probing("survey"):
            join_job = pytorch("a survey across ranks").join_job
            assert join_job
            found = Member(join_job(seconds), folder, seconds).run(record, keep)
    except _Stopped:
        waiting = f", with no answer yet from rank(s) {str(unheard)[1:-1]}" if unheard else ""
        raise FprevError(f"stopped, as when another rank dies{waiting}; what was gathered is in {folder}") from None
    if found is None:
        return Exit.DONE
    if as_json:
        echo_json(cluster_json(found))
    else:
        echo(cluster_text(found))
    if found.missing:
        raise FprevError(f"{len(found.missing)} of {found.ranks} ranks are missing; what was gathered is in {folder}")
    return VERDICT_EXITS[found.same]
