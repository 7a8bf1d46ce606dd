"""The `fprev` command. Commands import the library only when they run, so that `--help` is instant."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import click

import fprev
from fprev.cli.completion import completion
from fprev.cli.diff import diff
from fprev.cli.error import error as error_command
from fprev.cli.explain import explain
from fprev.cli.export import export
from fprev.cli.listing import list_backends
from fprev.cli.record import merge, record
from fprev.cli.replay import audit, replay
from fprev.cli.reveal import reveal
from fprev.cli.rule import rule
from fprev.cli.shared import Exit, fail
from fprev.cli.show import show
from fprev.cli.streams import close_findings, open_closed_streams
from fprev.cli.supervisor import supervised
from fprev.cli.survey import survey
from fprev.cli.sweep import sweep
from fprev.cli.trials import check, verify
from fprev.model.errors import FprevError, UnexplainedError, one_line
from fprev.model.system.processes import RARE_COLLECTIONS


@contextmanager
def _as_refusals() -> Iterator[None]:
    """Handles what click would: it gives Ctrl-C a blank line, and a closed pipe the status that means "different"."""
    try:
        yield
    except KeyboardInterrupt:
        raise click.Abort from None
    except OSError as error:
        raise FprevError(f"cannot go on: {error}") from error
    except SystemExit as error:
        raise FprevError(f"the target raised {one_line(error)}") from error


_SECTIONS = {
    "Find out why results differ": [explain, record, merge, diff, sweep, survey],
    "See how a library adds": [reveal, rule, show],
    "Reproduce its bits": [replay, export, verify],
    "Judge a result": [error_command, check, audit],
    "Set up": [list_backends, completion],
}


class _Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, commands in _SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(f"{each.name:10}", each.get_short_help_str(80)) for each in commands])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _as_refusals():  # --help and --version print here
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _as_refusals():
            return super().invoke(ctx)


@click.group(
    cls=_Commands,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(fprev.__version__, prog_name="fprev")
def cli() -> None:
    """Reveal the order and arithmetic in which a library adds floating-point numbers.

    \b
    Example:
      fprev reveal numpy.sum -n 32

    Exit status: 0 done or same; 1 different or mismatch;
    2 bad usage or input, a missing library or device, a target that failed, or a failed write;
    3 unexplained, partial, order-only or unknown; 130 interrupted.
    """


def _status_of(arguments: list[str] | None) -> int:
    try:
        status = cli.main(arguments, "fprev", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message(), err=True)
        status = Exit.BAD_INPUT
    except click.ClickException as error:
        status = fail(error.format_message(), Exit.BAD_INPUT)
    except (click.Abort, KeyboardInterrupt):
        status = fail("interrupted", Exit.INTERRUPTED)
    except FprevError as error:
        status = fail(str(error), Exit.UNKNOWN if isinstance(error, UnexplainedError) else Exit.BAD_INPUT)
    except MemoryError:
        status = fail("out of memory; try a smaller shape", Exit.BAD_INPUT)
    except SystemExit as stop:  # how click ends a shell's completion
        status = stop.code
    return int(status or 0)


def main(arguments: list[str] | None = None) -> NoReturn:
    sys.exit(_status_of(arguments))


def _whole_process() -> int:
    gc.set_threshold(RARE_COLLECTIONS)
    try:
        return _status_of(None)
    except Exception:  # a fault of fprev's own, for which Python's status would mean "different"
        sys.excepthook(*sys.exc_info())
        return Exit.BAD_INPUT
    finally:
        close_findings()
        gc.freeze()


def run() -> NoReturn:
    """Runs the command as a process of its own."""
    open_closed_streams()
    supervised(_whole_process)
