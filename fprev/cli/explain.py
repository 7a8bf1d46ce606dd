"""`fprev explain` and `fprev record`."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from fprev.cli import completion
from fprev.cli.shared import (
    VERDICT_EXITS,
    Command,
    Exit,
    echo,
    echo_json,
    json_option,
    name_value_pairs,
    output_option,
    probing,
    process_options,
    verbose_option,
)
from fprev.model.errors import FprevError

if TYPE_CHECKING:
    from fprev.model.runs.recording import Recording
    from fprev.studies.runs.run import Run

_PAIRS = {"arg": "arguments", "set": "settings", "env": "variables"}
_WORDS = ("device", "dtype")


def _pairs_option(flag: str, name: str, **more: Any) -> Any:
    return click.option(flag, name, multiple=True, metavar="NAME=VALUE", callback=name_value_pairs, **more)


def _run_options(command: Command) -> Command:
    options = [
        _pairs_option("--arg", "arguments", help="A keyword of the function; or of a model, such as tokens=13."),
        _pairs_option("--set", "settings", help="A backend setting, restored afterwards. See `fprev list`."),
        click.option("--device", help="The same as --arg device=..."),
        click.option("--dtype", shell_complete=completion.dtypes, help="The same as --arg dtype=..."),
        click.option("--backend", default="torch", shell_complete=completion.backends, help="The tracer's library."),
    ]
    for option in reversed(options):
        command = option(command)
    return process_options(command)


def _side_options(command: Command) -> Command:
    for side in "ab":
        for flag, name in _PAIRS.items():
            command = _pairs_option(f"--{side}-{flag}", f"{side}_{name}", hidden=True)(command)
        for name in (*_WORDS, "python"):
            command = click.option(f"--{side}-{name}", hidden=True)(command)
    return command


def _value(name: str, text: str) -> Any:
    """Returns a number, true, false or null; or else text."""
    with suppress(ValueError):
        if name != "prompt":
            return json.loads(text.lower() if text in ("True", "False") else text)
    return text


def _side(text: str, options: dict[str, Any], prefix: str = "") -> "Run | Recording":
    from fprev.studies.runs.explaining import as_side
    from fprev.studies.runs.run import Run

    own = {name[2:]: value for name, value in options.items() if prefix and name.startswith(prefix) and value}
    if not isinstance(side := as_side(text), Run):
        if own:
            raise FprevError(f"{text} is a recording, so no option of its own can change it")
        return side
    merged = options | own | {name: options[name] | own.get(name, {}) for name in _PAIRS.values()}
    arguments = {name: _value(name, value) for name, value in merged["arguments"].items()}
    arguments |= {name: merged[name] for name in _WORDS if merged[name]}
    return Run(text, arguments, merged["settings"], merged["variables"], merged["python"], merged["backend"])


def _varied(sides: "list[Run | Recording]", text: str) -> "list[Run | Recording]":
    from fprev.studies.runs.run import Run
    from fprev.studies.sweep import Knob
    from fprev.targets import registry

    knob = Knob.parse(text)
    varied: list[Run | Recording] = []
    if len(knob.values) != 2:
        raise FprevError(f"explain compares two runs, so --vary takes two values, as in batch=1,8; not {text!r}")
    for side, value in zip(sides, knob.values, strict=True):
        if not isinstance(side, Run):
            raise FprevError("a recording cannot be varied")
        if not value:
            varied.append(side)
        elif knob.is_variable:
            varied.append(replace(side, variables={**side.variables, knob.name: value}))
        elif knob.name in registry.load_backend(side.backend).settings:
            varied.append(replace(side, settings={**side.settings, knob.name: value}))
        else:
            varied.append(replace(side, arguments={**side.arguments, knob.name: _value(knob.name, value)}))
    return varied


def _check_outputs(paths: list[str], texts: list[str], options: dict[str, Any]) -> None:
    from fprev.cli.outputs import check_outputs

    check_outputs(paths, [*texts, *(value for name, value in options.items() if name.endswith("python"))], texts)


@click.command(short_help="Find every call that makes two runs of a model differ.")
@click.argument("a", shell_complete=completion.files)
@click.argument("b", required=False, shell_complete=completion.files)
@click.option(
    "--vary",
    metavar="NAME=A,B",
    multiple=True,
    help="Such as batch=1,8, padding=0,20, decode=false,true, threads=1,2 or MKL_CBWR=,AVX2.",
)
@_run_options
@_side_options
@click.option("--try-fixes", is_flag=True, help="Run both sides under each known switch, and with the batch padded.")
@click.option("--no-causes", is_flag=True, help="Only list the sources, which takes seconds.")
@click.option("--shared-outputs", is_flag=True, help="Judge only the leading elements that both runs return.")
@click.option("--full", is_flag=True, help="Leave nothing out.")
@output_option("Write the report as .html or .txt. May be repeated.", "paths", multiple=True)
@json_option
@verbose_option
def explain(
    a: str,
    b: str | None,
    vary: tuple[str, ...],
    try_fixes: bool,
    no_causes: bool,
    shared_outputs: bool,
    full: bool,
    paths: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> Exit:
    """Find each call that gives runs A and B different bits from equal inputs, and its cause.

    A run is file.py:function; hf:NAME or the folder of a Transformers model; or a recording.
    Without B, both are A. To give one its own value, use --vary, or put a- or b- before arg, set, env, device, dtype or
    python. Exit status: 0 the outputs agree; 1 they differ; 3 unknown.

    \b
    Examples:
      fprev explain hf:distilbert/distilgpt2 --vary batch=1,8 --try-fixes
      fprev explain runs.py:alone runs.py:batched
      fprev explain laptop.fprev server.fprev
    """
    from fprev.model.system.files import check_suffix
    from fprev.render.drawing import RUN_SUFFIXES, draw
    from fprev.render.run_report import run_json, run_text
    from fprev.studies.runs import explaining

    texts = [a, b or a]
    _check_outputs(list(paths), texts, options)
    for path in paths:
        check_suffix(path, RUN_SUFFIXES)
    sides = [_side(text, options, prefix) for text, prefix in zip(texts, ("a_", "b_"), strict=True)]
    if all(map(explaining.names_a_recording, texts)) and any(it for name, it in options.items() if name != "backend"):
        raise FprevError("both sides are recordings, so no option for a run can change them")
    for text in vary:
        sides = _varied(sides, text)
    with probing("explain") as progress:
        report = explaining.explain(
            *sides, try_fixes=try_fixes, causes=not no_causes, shared_outputs=shared_outputs, progress=progress
        )
    if as_json:
        echo_json(run_json(report))
    else:
        echo(run_text(report, full))
    for path in paths:
        draw(report).save(path)
    return VERDICT_EXITS[report.same]


@click.command(short_help="Keep a run of a model, to compare elsewhere or later.")
@click.argument("run", shell_complete=completion.files)
@output_option("The recording, such as laptop.fprev.", required=True)
@_run_options
@click.option(
    "--megabytes", type=click.FloatRange(min=0), default=0, help="Of tensors to keep too. They hold your data."
)
@click.option("--no-causes", is_flag=True, help="Reveal nothing, which takes seconds, and leaves most causes unknown.")
@json_option
@verbose_option
def record(run: str, output: str, megabytes: float, no_causes: bool, as_json: bool, **options: Any) -> Exit:
    """Keep the hashes and specs of RUN in a file, for `fprev explain`.

    With --megabytes it also holds the run's inputs and activations, so share it only as you would the data. It never
    holds weights.

    \b
    Example:
      fprev record runs.py:alone -o laptop.fprev
    """
    from fprev.cli.outputs import CODE_SUFFIXES, DATA_SUFFIXES, PICTURE_SUFFIXES, check_name_fits
    from fprev.model.system.files import check_writable
    from fprev.render.text import printable
    from fprev.studies.runs import recorder

    _check_outputs([output], [run], options)
    check_name_fits(output, "a recording", (*PICTURE_SUFFIXES, *DATA_SUFFIXES, *CODE_SUFFIXES, ".json"), ".fprev")
    check_writable(output)
    with probing("record") as progress:
        found = recorder.record(_side(run, options), megabytes=megabytes, specs=not no_causes, progress=progress)
    found.save(output)
    wanted = {each.digest for each in found.trace.tensors() if not each.is_weight} | found.tensors.keys()
    counts = {"calls": len(found.trace.calls), "specs": len(found.specs), "tensors": len(found.tensors)}
    if as_json:
        echo_json({"run": found.label, **counts, "tensors_left_out": len(wanted) - len(found.tensors)})
        return Exit.DONE
    held = "{calls:,} calls, {specs:,} specs, {tensors:,}".format(**counts)
    echo(printable(f"{output}: {held} of {len(wanted):,} tensors"))
    if found.tensors:
        echo("It holds this run's inputs and activations: share it only as you would the data.")
    return Exit.DONE
