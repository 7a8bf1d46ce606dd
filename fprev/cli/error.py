"""`fprev error`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from fprev.cli import completion, shared
from fprev.cli.shared import Exit, echo, echo_json, note, probing
from fprev.cli.sides import check_outputs_of_sides, is_follower, names_a_spec, resolve_sides, side_options
from fprev.model.errors import FprevError

_PLOTTED_BY_DEFAULT = "n=10,100,1000,10000,100000"


@click.command(short_help="Measure the true error, and say which of two is more accurate.")
@click.argument("words", nargs=-1, required=True, metavar="A [B]", shell_complete=completion.targets)
@shared.file_option(
    "--data", "files", multiple=True, metavar="FILE...", help="The operands, or one file with all of them."
)
@side_options
@click.option("--vary", metavar="n=VALUES", help="Numbers of terms to measure at, such as n=100,1000,10000.")
@shared.seed_option(0, "Of the distributions.")
@shared.output_option("Plot error against n, as .svg, .png or .pdf. May be repeated.", "paths", multiple=True)
@shared.json_option
@shared.verbose_option
def error(
    words: tuple[str, ...],
    files: tuple[str, ...],
    vary: str | None,
    seed: int,
    paths: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> Exit:
    """Hold A, and B if given, against the exactly computed result. Each is a spec or a live target.

    Without --data, several seeded distributions are used, and each is reported apart. A live target takes its shape
    and dtype from the data. The options for one side are those of `fprev diff`.

    \b
    Examples:
      fprev error numpy.sum 'np.cumsum(x)[-1]' --data x.npy
      fprev error gpu.json cpu.json --data a.npy b.npy
      fprev error numpy.sum torch.sum -o error.svg
    """
    from fprev.model.system.files import check_suffix, write_atomically
    from fprev.render.accuracy_report import error_json, error_plot, error_text
    from fprev.render.drawing import IMAGE_SUFFIXES
    from fprev.studies.true_error import Gauge
    from fprev.targets.data_files import names_data, read_operands
    from fprev.targets.data_options import options_from_data

    # An option takes one value, so the files after the first arrive among the arguments.
    texts = [each for each in words if not (files and names_data(each))]
    files += tuple(each for each in words if each not in texts)
    if len(texts) not in (1, 2):
        raise click.UsageError(f"give one or two specs or targets, not {len(texts)}")
    is_live = not any(map(names_a_spec, texts))
    if (vary or paths) and (files or not is_live):
        raise FprevError("a spec or a data file has one size; --vary and a plot need live targets and no --data")
    check_outputs_of_sides(paths, texts, options, files)
    for path in paths:
        check_suffix(path, IMAGE_SUFFIXES)
    if files and is_live:
        options |= options_from_data(files, texts[0], options)
    runs = []
    with probing("error") as progress:
        sizes = _sizes(texts[0], vary or _PLOTTED_BY_DEFAULT, options) if vary or paths else [options]
        for each in sizes:
            with ExitStack() as workers:
                resolved = resolve_sides(texts, each, workers)
                gauge = Gauge(resolved, seed, progress)
                data = read_operands(files, gauge.sides[0].domain, note) if files else None
                runs.append((gauge.sides, [gauge.on_data(data)] if data else gauge.on_distributions()))
    if is_follower(resolved):
        return Exit.DONE
    if as_json:
        echo_json({"runs": [error_json(*run) for run in runs]})
    else:
        echo("\n\n".join(error_text(*run) for run in runs))
    for path in paths:
        by_length = {sides[0].domain.length: found for sides, found in runs}
        write_atomically(path, error_plot([side.label for side in gauge.sides], by_length, Path(path).suffix[1:]))
    return Exit.DONE


def _sizes(target: str, vary: str, options: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns the options for each number of terms. The other dimensions are as given, or small."""
    from fprev.studies.sweep import Knob
    from fprev.targets.options import Options
    from fprev.targets.remote import Worker
    from fprev.targets.request import resolve

    knob = Knob.parse(vary)
    if knob.name not in ("n", "k") or not all(map(str.isdecimal, knob.values)) or options["n"] is not None:
        raise FprevError("--vary takes the numbers of terms, as in n=100,1000, in place of -n")
    if options["inputs"]:
        raise FprevError("--vary and a plot change n, and so they do not go with --input")
    given = {name: options[name] for name in ("shape", "op", "bias", "dtype")}
    asked = Options(n=None if options["shape"] else 8, backend=options["a_backend"] or options["backend"], **given)
    with Worker(options["variables"] | options["a_variables"], options["a_python"] or options["python"]) as worker:
        domain = resolve(target, asked, worker).domain
    if domain.inputs:
        return [options | {"n": n} for n in sorted(map(int, knob.values))]
    return [options | {"shape": domain.resized(domain.summed_dimension, n)} for n in sorted(map(int, knob.values))]
