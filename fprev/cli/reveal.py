"""`fprev reveal`."""

from pathlib import Path
from typing import Any

import click

from fprev.cli import shared
from fprev.cli.shared import Exit, echo, echo_json, fail, probing, refusal_json
from fprev.model.errors import UnexplainedError


@click.command(short_help="Find how a target adds its terms.")
@shared.target_argument()
@shared.domain_options
@shared.input_options
@shared.at_option
@shared.target_options
@click.option("--method", default="auto", show_default=True, help="auto, on-demand (no guesses) or all-pairs.")
@shared.seed_option(0, "Of the pivots and the checks.")
@shared.output_option(
    "Save the spec, or a picture if the name ends as in `fprev show`. May be repeated.", "paths", multiple=True
)
@shared.json_option
@shared.verbose_option
def reveal(
    target: str,
    at: tuple[int, ...] | None,
    method: str,
    seed: int,
    paths: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> Exit:
    """Find the order and arithmetic of TARGET, by calling it.

    TARGET is a name from `fprev list`, module:function, file.py:function, or an expression in x, y and a bias c.
    With --input, it can be any reduction of x, y and z: a sum over axes, a convolution, a norm, a softmax.
    It can also be a function of each element, such as tanh.

    \b
    Examples:
      fprev reveal numpy.sum -n 32
      fprev reveal torch.matmul --device cuda --dtype float16 -o gpu.json
      fprev reveal 'np.cumsum(x)[-1]' -n 1000
      fprev reveal 'F.conv2d(x, y, padding=1)' --backend torch --input 1,8,12,12 --input 4,8,3,3
    """
    from fprev.cli.outputs import CODE_SUFFIXES, DATA_SUFFIXES, PICTURE_SUFFIXES, check_name_fits, check_outputs
    from fprev.model.spec.spec import showing
    from fprev.model.system.files import check_writable
    from fprev.probe.revealing import reveal_request
    from fprev.render.drawing import SPEC_SUFFIXES, draw
    from fprev.render.report import report, summary
    from fprev.targets.options import Options
    from fprev.targets.request import resolve

    pictures = [path for path in paths if Path(path).suffix.lower() in SPEC_SUFFIXES]
    specs = [path for path in paths if path not in pictures]
    check_outputs(paths, targets=[target])
    for path in paths:
        check_writable(path)
    for path in specs:
        unfit = (*PICTURE_SUFFIXES, *DATA_SUFFIXES, *CODE_SUFFIXES)
        check_name_fits(path, "a spec", unfit, f".json, or for a picture in {', '.join(SPEC_SUFFIXES)}")
    try:
        with probing("reveal") as progress:
            request = resolve(target, Options(**options))
            spec = reveal_request(request, at, method, seed, progress, must_show=False)
    except UnexplainedError as error:
        if request.rank:
            return Exit.DONE
        hints = request.backend.remedies(request.domain, error.cause)
        if as_json:
            echo_json({"target": request.label, **refusal_json(error), "hints": hints})
        return fail(". ".join([str(error), *hints]), Exit.UNKNOWN)
    if request.rank:
        return Exit.DONE  # torchrun would end rank 0 for any other status, before it had reported
    hints = list(request.backend.hints(spec.domain))
    if spec.evidence.cause:
        hints += request.backend.remedies(spec.domain, spec.evidence.cause)
    try:
        spec = spec if at is None else showing(spec, at)
    except UnexplainedError:  # the rest of the spec is still worth having
        hints.append(f"Output {at} has no tree, so {spec.at} is shown.")
    if as_json:
        echo_json(summary(spec) | {"hints": hints})
    else:
        echo("\n".join([report(spec), *hints]))
    for path in specs:  # first, since a picture may fail
        spec.save(path)
    for path in pictures:
        draw(spec).save(path)
    return Exit.DONE if spec.exact else Exit.UNKNOWN
