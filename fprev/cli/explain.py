"""`fprev explain`."""

from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from fprev.cli import completion
from fprev.cli.run_options import argument_value, check_run_outputs, run_options, side_of, side_options
from fprev.cli.shared import (
    VERDICT_EXITS,
    Exit,
    echo,
    echo_json,
    json_option,
    output_option,
    probing,
    verbose_option,
)
from fprev.model.errors import FprevError

if TYPE_CHECKING:
    from fprev.model.runs.recording import Recording
    from fprev.studies.runs.report import Report
    from fprev.studies.runs.run import Run


def _varied(sides: "list[Run | Recording]", text: str) -> "list[Run | Recording]":
    from fprev.studies.runs.run import Run
    from fprev.studies.runs.sides.live import Library
    from fprev.studies.sweep import Knob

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
        elif knob.name in Library(side.backend, opens=True).known_settings:
            varied.append(replace(side, settings={**side.settings, knob.name: value}))
        else:
            varied.append(replace(side, arguments={**side.arguments, knob.name: argument_value(knob.name, value)}))
    return varied


@click.command(short_help="Find every call that makes two runs of a model differ.")
@click.argument("a", shell_complete=completion.files)
@click.argument("b", required=False, shell_complete=completion.files)
@click.option(
    "--vary",
    metavar="NAME=A,B",
    multiple=True,
    help="An argument, setting or variable for each run: batch=1,8 or compile=false,true or MKL_CBWR=,AVX2.",
)
@run_options
@side_options
@click.option("--try-fixes", is_flag=True, help="Try each known fix, and print the lines that apply the best.")
@click.option("--no-causes", is_flag=True, help="Only list the calls that differ, which is quicker.")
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

    A run is file.py:function; hf:NAME or the folder of a Transformers model; an .onnx file; or a recording. A function
    may call PyTorch, torch.compile, ONNX Runtime or JAX.
    Without B, both are A. To give one its own value, use --vary, or put a- or b- before arg, set, env, device, dtype or
    python. Exit status: 0 the outputs agree; 1 they differ; 3 unknown.

    An hf: model takes batch, tokens, prompt, padding, padding_side, decode, generate, completion, one_pass, pool, train
    and attention, each with --arg or --vary.

    \b
    Examples:
      fprev explain hf:distilbert/distilgpt2 --vary batch=1,8 --try-fixes
      fprev explain hf:distilbert/distilgpt2 --arg completion=4 --vary one_pass=false,true
      fprev explain runs.py:alone runs.py:batched
      fprev explain laptop.fprev server.fprev
    """
    from fprev.model.system.files import check_suffix
    from fprev.render.drawing import RUN_SUFFIXES, draw
    from fprev.render.run_report import fix_lines, run_json, run_text
    from fprev.studies.runs import explaining

    texts = [a, b or a]
    check_run_outputs(list(paths), texts, options)
    for path in paths:
        check_suffix(path, RUN_SUFFIXES)
    sides = [side_of(text, options, prefix) for text, prefix in zip(texts, ("a_", "b_"), strict=True)]
    if all(map(explaining.names_a_recording, texts)) and any(it for name, it in options.items() if name != "backend"):
        raise FprevError("both sides are recordings, so no option for a run can change them")
    for text in vary:
        sides = _varied(sides, text)
    with ExitStack() as working:
        progress = working.enter_context(probing("explain"))

        def show_the_findings(findings: "Report") -> None:
            nonlocal progress
            working.close()  # or the text would go where the runs' own printing does
            echo(run_text(findings, full, fixes_follow=True))
            progress = working.enter_context(probing("fixes"))

        report = explaining.explain(
            *sides,
            try_fixes=try_fixes,
            causes=not no_causes,
            shared_outputs=shared_outputs,
            progress=lambda *told: progress(*told),  # whichever it is by then
            before_the_fixes=None if as_json else show_the_findings,
        )
    if as_json:
        echo_json(run_json(report))
    else:
        echo("\n".join(fix_lines(report)) if report.fixes else run_text(report, full))
    for path in paths:
        draw(report).save(path)
    return VERDICT_EXITS[report.same]
