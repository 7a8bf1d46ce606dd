"""`fprev diff`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from fprev.cli.shared import (
    VERDICT_EXITS,
    Command,
    Exit,
    Integers,
    domain_options,
    echo,
    echo_json,
    json_option,
    name_value_pairs,
    probing,
    process_options,
    target_options,
)
from fprev.model.errors import FprevError

_PER_SIDE = ("device", "backend", "layout", "dtype", "python")


def _side_options(command: Command) -> Command:
    for side in "ab":
        for name in _PER_SIDE:
            command = click.option(f"--{side}-{name}", hidden=True)(command)
        command = click.option(f"--{side}-shape", type=Integers(), hidden=True)(command)
        for flag, name in (("set", "settings"), ("env", "variables")):
            command = click.option(
                f"--{side}-{flag}", f"{side}_{name}", multiple=True, callback=name_value_pairs, hidden=True
            )(command)
    return command


@click.command(short_help="Say why two computations differ.")
@click.argument("a")
@click.argument("b")
@domain_options
@target_options
@process_options
@_side_options
@click.option("--witness", "witness_path", metavar="FILE", help="Save the witness, in A's shapes.")
@click.option("-o", "--output", metavar="FILE", help="Draw where they part, as .svg, .png, .pdf or .dot.")
@json_option
def diff(a: str, b: str, witness_path: str | None, output: str | None, as_json: bool, **options: Any) -> Exit:
    """Compare A and B: two specs, two live targets, one of each, or two surveys.

    A live target beside a spec takes that spec's shape and dtypes. To give one side its own value, put a- or b- before
    device, backend, layout, dtype, shape, set, env or python. Exit status: 0 same; 1 different; 3 unknown.

    \b
    Examples:
      fprev diff numpy.sum torch.sum -n 1000
      fprev diff torch.matmul torch.matmul --b-env MKL_CBWR=COMPATIBLE
      fprev diff laptop/ server/
    """
    from fprev.analysis.diff import diff_sides
    from fprev.render import diff_report
    from fprev.render.diff_drawing import draw_diff
    from fprev.render.pictures import GRAPH_SUFFIXES, check_picture_path, write_graph
    from fprev.targets.data_files import operand_names, write_arrays

    if Path(a).is_dir() or Path(b).is_dir():
        if output or witness_path:
            raise FprevError("a picture or a witness needs two specs; name two of the surveys' files")
        return _diff_surveys(a, b, as_json)
    if output:
        check_picture_path(output, GRAPH_SUFFIXES)
    with probing("diff") as progress, ExitStack() as workers:
        found = diff_sides(*_sides({"a": a, "b": b}, options, workers, progress))
    if as_json:
        echo_json(diff_report.diff_json(found))
    else:
        echo(diff_report.diff_text(found))
    if witness_path and found.witness:
        write_arrays(witness_path, dict(zip(operand_names(found.a.domain), found.witness, strict=True)))
    if output:
        write_graph(draw_diff(found), output)
    return VERDICT_EXITS[found.same]


def _diff_surveys(a: str, b: str, as_json: bool) -> Exit:
    from fprev.analysis.survey import Survey, diff_surveys
    from fprev.render import diff_report

    found = diff_surveys(Survey.open(a), Survey.open(b))
    if as_json:
        echo_json(diff_report.survey_diff_json(found))
    else:
        echo(diff_report.survey_diff_text(found))
    return VERDICT_EXITS[found.same]


def _sides(given: dict[str, str], options: dict[str, Any], workers: ExitStack, progress: Any) -> list[Any]:
    from fprev.analysis.sides import Side
    from fprev.model.spec import load
    from fprev.targets.remote import Worker
    from fprev.targets.request import Options, request_like, resolve

    specs = {side: load(text) for side, text in given.items() if text.endswith(".json") or Path(text).is_file()}
    common = {name: value for name, value in options.items() if name[:2] not in ("a_", "b_")}
    for name, value in options.items():
        if value and (name[:2] in [f"{side}_" for side in specs] or len(specs) == 2):
            flag = name.replace("settings", "set").replace("variables", "env").replace("_", "-")
            raise FprevError(f"{'-' * min(len(flag), 2)}{flag} is for a live target, and cannot change a spec file")
    requests = {}
    for side in given.keys() - specs.keys():
        own = {name[2:]: value for name, value in options.items() if name.startswith(f"{side}_") and value}
        merged = common | own | {name: common[name] | own.get(name, {}) for name in ("settings", "variables")}
        merged["n"] = None if "shape" in own else merged["n"]
        variables, python = merged.pop("variables"), merged.pop("python")
        beside, asked = next(iter(specs.values()), None), Options(**merged)
        request = request_like(beside.domain, given[side], asked) if beside else resolve(given[side], asked)
        requests[side] = (
            request.run_by(workers.enter_context(Worker(variables, python))) if variables or python else request
        )
    return [Side.of(specs[side]) if side in specs else Side.live(requests[side], progress=progress) for side in given]
