"""The `fprev` command. Commands import the library only when they run, so that `--help` is instant."""

import gc
import sys
from typing import NoReturn

import click

import fprev
from fprev.cli.audit import audit
from fprev.cli.check import check
from fprev.cli.completion import completion
from fprev.cli.diff import diff
from fprev.cli.error import error as error_command
from fprev.cli.export import export
from fprev.cli.listing import list_backends
from fprev.cli.replay import replay
from fprev.cli.reveal import reveal
from fprev.cli.shared import Exit, fail
from fprev.cli.show import show
from fprev.cli.survey import survey
from fprev.cli.sweep import sweep
from fprev.cli.verify import verify
from fprev.model.errors import FprevError, UnexplainedError


@click.group(
    commands=[
        reveal,
        show,
        diff,
        sweep,
        survey,
        replay,
        verify,
        error_command,
        check,
        audit,
        export,
        list_backends,
        completion,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(fprev.__version__, prog_name="fprev")
def cli() -> None:
    """Reveal the order and arithmetic in which a library adds floating-point numbers.

    \b
    Example:
      fprev reveal numpy.sum -n 32

    Exit status: 0 done or same; 1 different or mismatch;
    2 bad usage or input, or a missing library or device; 3 unexplained, order-only or unknown.
    """


def main(arguments: list[str] | None = None) -> NoReturn:
    try:
        status = cli.main(arguments, "fprev", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message(), err=True)
        status = Exit.BAD_INPUT
    except click.ClickException as error:
        status = fail(error.format_message(), Exit.BAD_INPUT)
    except click.Abort:
        status = fail("interrupted", Exit.INTERRUPTED)
    except FprevError as error:
        status = fail(str(error), Exit.UNKNOWN if isinstance(error, UnexplainedError) else Exit.BAD_INPUT)
    except MemoryError:
        status = fail("out of memory; try a smaller shape", Exit.BAD_INPUT)
    sys.exit(int(status or 0))


def run() -> NoReturn:
    """As a process of its own. Looking for cycles among modules that stay for good takes a tenth of a short run."""
    gc.set_threshold(100_000)
    try:
        main()
    finally:
        gc.freeze()
