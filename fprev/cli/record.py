"""`fprev record` and `fprev merge`; and what `replay` and `audit` do with a recording."""

from dataclasses import asdict
from functools import reduce
from typing import TYPE_CHECKING, Any

import click

from fprev.cli import completion
from fprev.cli.run_options import argument_value, check_run_outputs, run_options, side_of
from fprev.cli.shared import (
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
    from fprev.model.numerics.formats import Array
    from fprev.model.runs.recording import Recording
    from fprev.studies.runs.run import Run


#: Of the calls that have no spec, so that a report fits on one screen.
_MOST_UNCOVERED = 10


@click.command(short_help="Keep a run of a model, to compare or reproduce elsewhere.")
@click.argument("run", shell_complete=completion.files)
@output_option("The recording, such as laptop.fprev.", required=True)
@click.option("--vary", metavar="NAME=VALUES", multiple=True, help="Cover each value of a keyword, as in tokens=1..64.")
@run_options
@click.option(
    "--megabytes", type=click.FloatRange(min=0), default=0, help="Of tensors to keep too. They hold your data."
)
@click.option("--no-causes", is_flag=True, help="Keep only hashes. It is quick, but cannot be reproduced or audited.")
@json_option
@verbose_option
def record(
    run: str, output: str, vary: tuple[str, ...], megabytes: float, no_causes: bool, as_json: bool, **options: Any
) -> Exit:
    """Keep the hashes and specs of RUN in a file, for `fprev explain`, `replay` and `audit`.

    With --megabytes it also holds the run's inputs and activations, so share it only as you would the data. It never
    holds weights.

    \b
    Examples:
      fprev record runs.py:alone -o laptop.fprev
      fprev record hf:distilbert/distilgpt2 --vary tokens=1..64 -o server.fprev
    """
    from fprev.analysis.describe.phrases import counted
    from fprev.render.text import printable
    from fprev.studies.runs import recorder

    check_run_outputs([output], [run], options)
    _check_recording_path(output)
    ranges = _ranges(vary, options["backend"])
    with probing("record") as progress:
        side = side_of(run, options)
        found = recorder.record(side, vary=ranges, megabytes=megabytes, specs=not no_causes, progress=progress)
    found.save(output)
    wanted = {each.digest for each in found.trace.tensors() if not each.is_weight} | found.tensors.keys()
    counts = {"calls": len(found.trace.calls), "specs": len(found.specs), "tensors": len(found.tensors)}
    if as_json:
        echo_json(
            {"run": found.label, **counts, "tensors_left_out": len(wanted) - len(found.tensors)} | _coverage(found)
        )
        return Exit.DONE
    tensors = f"{len(found.tensors):,} of {len(wanted):,} tensors" if found.tensors else "no tensors"
    held = f"{output}: the hashes of {counted(len(found.trace.calls), 'call')}, and {tensors}"
    echo("\n".join(map(printable, [held, *_coverage_lines(found)])))
    if found.tensors:
        echo("It holds this run's inputs and activations: share it only as you would the data.")
    return Exit.DONE


def _check_recording_path(path: str) -> None:
    from fprev.cli.outputs import CODE_SUFFIXES, DATA_SUFFIXES, PICTURE_SUFFIXES, check_name_fits
    from fprev.model.system.files import check_writable

    check_name_fits(path, "a recording", (*PICTURE_SUFFIXES, *DATA_SUFFIXES, *CODE_SUFFIXES, ".json"), ".fprev")
    check_writable(path)


def _ranges(texts: tuple[str, ...], backend: str) -> dict[str, list[Any]]:
    from fprev.studies.sweep import Knob
    from fprev.targets import registry

    ranges: dict[str, list[Any]] = {}
    for knob in map(Knob.parse, texts):
        if knob.is_variable or knob.name in registry.load_backend(backend).settings:
            raise FprevError(
                f"a recording is of one machine, so {knob.name} cannot vary in it: record each value alone"
            )
        ranges.setdefault(knob.name, []).extend(argument_value(knob.name, each) for each in knob.values)
    return ranges


def _coverage(recording: "Recording") -> dict[str, Any]:
    uncovered = [{"call": it.call, "module": it.module, "reason": it.reason} for it in recording.uncovered]
    buffers = sorted({it.name for it in recording.kernels.buffers if not it.may_be_stored}) if recording.kernels else []
    return {"sufficient": recording.sufficient, "uncovered": uncovered, "loaded_buffers": buffers}


def _coverage_lines(recording: "Recording") -> list[str]:
    from fprev.analysis.describe.phrases import at_most, counted
    from fprev.studies.runs.reproducing.wording import place_text

    if not recording.kernels:
        return []
    if recording.sufficient:
        distinct = counted(len(recording.kernels.all), "distinct call")
        lines = [
            f"sufficient to reproduce or audit: it has specs for {distinct}, which gave every bit of the run again"
        ]
    else:
        calls = {(each.call, each.reason): each for each in reversed(recording.uncovered)}.values()
        texts = [f"{it.call}{place_text(it.module)}: {it.reason}" for it in reversed(calls)]
        lines = ["NOT SUFFICIENT to reproduce the run. These are not covered:"]
        lines += (f"  {each}" for each in at_most(texts, _MOST_UNCOVERED))
    if buffers := _coverage(recording)["loaded_buffers"]:
        lines.append(f"computed while the model loaded, and checked when it is reproduced: {', '.join(buffers)}")
    return lines


@click.command(short_help="Join the specs of several recordings of one machine.")
@click.argument("paths", nargs=-1, required=True, metavar="RECORDING...", shell_complete=completion.files)
@output_option("The joined recording, such as all.fprev.", required=True)
@json_option
def merge(paths: tuple[str, ...], output: str, as_json: bool) -> Exit:
    """Write one recording with the specs of all these, and the hashes of the first.

    \b
    Example:
      fprev merge server.fprev more.fprev -o all.fprev
    """
    from fprev.cli.outputs import check_outputs
    from fprev.model.runs.recording import Recording, load_recording
    from fprev.render.text import printable

    check_outputs([output], paths)
    _check_recording_path(output)
    if len(paths) < 2:
        raise click.UsageError("give two recordings or more")
    merged = reduce(Recording.merged, map(load_recording, paths))
    merged.save(output)
    if as_json:
        echo_json({"run": merged.label} | _coverage(merged))
    else:
        echo("\n".join(map(printable, [f"{output}: the hashes of {merged.label}", *_coverage_lines(merged)])))
    return Exit.DONE


def _the_run(texts: tuple[str, ...], options: dict[str, Any]) -> "Run":
    from fprev.studies.runs.run import Run

    if len(texts) != 1 or not isinstance(run := side_of(texts[0], options), Run):
        raise click.UsageError("after a recording, give one run, such as runs.py:run or hf:NAME")
    return run


def replay_recording(
    path: str, texts: tuple[str, ...], output: str | None, as_json: bool, options: dict[str, Any]
) -> Exit:
    import numpy as np

    from fprev.model.numerics.formats import FLOAT64, dtype_format
    from fprev.model.runs.recording import load_recording
    from fprev.render.text import printable
    from fprev.studies.runs.reproducing.running import replay_run
    from fprev.targets.data_files import check_array_path, write_arrays

    check_run_outputs([output] if output else [], [path, *texts], options)
    if output:
        check_array_path(output, [FLOAT64])
    with probing("replay"):
        returned = replay_run(load_recording(path), _the_run(texts, options))
    arrays = {name or "result": array for name, array in returned.items()}
    if output:
        check_array_path(
            output, [dtype_format(it.dtype.name) if "float" in it.dtype.name else FLOAT64 for it in arrays.values()]
        )
        write_arrays(output, arrays)
    if as_json:
        parts = [{"name": name, "shape": list(it.shape), "dtype": it.dtype.name} for name, it in arrays.items()]
        echo_json({"outputs": parts, "file": output})
    elif output:
        echo(printable(f"wrote {', '.join(arrays)} to {output}: your run, in the recorded machine's arithmetic"))
    else:
        for name, array in arrays.items():
            echo(f"{printable(name)}:\n{np.array2string(array, floatmode='unique')}")
    return Exit.DONE


def _claimed_outputs(path: str) -> "dict[str, Array]":
    from pathlib import Path

    from fprev.targets.array_files import open_arrays

    if (contents := open_arrays(Path(path))) is None:
        raise click.UsageError("a run's outputs are read from a .npy, .npz, .safetensors or .pt file")
    return {name: read() for name, read in contents.items()}


def audit_recording(
    path: str, texts: tuple[str, ...], trusted: str | None, claimed: str | None, as_json: bool, options: dict[str, Any]
) -> Exit:
    from fprev.model.runs.recording import load_recording
    from fprev.render.text import printable
    from fprev.studies.runs.reproducing.running import audit_run

    outputs = _claimed_outputs(claimed) if claimed else None
    with probing("audit"):
        specs = load_recording(trusted) if trusted else None
        found = audit_run(load_recording(path), _the_run(texts, options), specs, outputs)
    if as_json:
        echo_json({"reproduced": bool(found), **asdict(found)})
    else:
        echo(printable(str(found)))
        if found:
            echo(
                f"so has {printable(claimed)}"
                if claimed
                else "to check the outputs that you were sent too, give --output FILE"
            )
    return Exit.DONE if found else Exit.MISMATCH
