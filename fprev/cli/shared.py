"""Options, output and exit statuses that all commands spell the same way."""

import json
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from decimal import Decimal
from enum import IntEnum
from typing import Any, NoReturn, TypeVar

import click

from fprev.cli import completion
from fprev.cli.progress import ProgressLines
from fprev.cli.streams import prints_to_stderr
from fprev.model.errors import FprevError, UnexplainedError

Command = TypeVar("Command", bound=Callable[..., Any])

_QUIET_SECONDS = 0.7
_VERBOSITY = "fprev.verbosity"


class Exit(IntEnum):
    DONE = 0
    MISMATCH = 1
    BAD_INPUT = 2
    UNKNOWN = 3
    INTERRUPTED = 130


VERDICT_EXITS = {True: Exit.DONE, False: Exit.MISMATCH, None: Exit.UNKNOWN}


def _print(text: str, err: bool, newline: bool = True) -> None:
    """Never fails on a terminal whose encoding lacks a character of a user's text."""
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err, nl=newline)


def echo(text: str, newline: bool = True) -> None:
    """If stdout is full or closed, the command fails only at its end, so that it still saves its files."""
    try:
        _print(text, err=False, newline=newline)
    except OSError as error:
        problem = f"cannot write to standard output: {error.strerror}"

        def refuse() -> NoReturn:
            raise FprevError(problem)

        click.get_current_context().call_on_close(refuse)


def _remark(line: str) -> None:
    with suppress(OSError):  # with no stderr, the work goes on, and the status must still tell
        _print("".join(each if each.isprintable() else " " for each in line), err=True)


def note(message: str) -> None:
    _remark(f"fprev: {message}")


def fail(message: str, status: Exit) -> Exit:
    note(message)
    return status


def echo_json(value: object) -> None:
    echo(json.dumps(value, indent=2))


def refusal_json(error: UnexplainedError) -> dict[str, str]:
    return {"status": "unexplained", "cause": error.cause, "reason": str(error)}


class Integers(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    """Whole numbers as people write shapes and indices: 64x1000x64, 64,1000,64 or (0, 3)."""

    name = "integers"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[int, ...]:
        try:
            return tuple(map(int, re.split(r"\s*[,xX\N{MULTIPLICATION SIGN}]\s*|\s+", str(value).strip("()[], "))))
        except ValueError:
            self.fail(f"{value!r} is not whole numbers separated by commas or x", param, ctx)


class Count(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    """A whole number as people write large ones: 1000000, 1,000,000, 1_000_000 or 1e6."""

    name = "integer"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        text = str(value).strip()
        if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text):
            return int(text.replace(",", ""))
        # A point needs an exponent, since 1.000 is a thousand to some and one to others.
        if re.fullmatch(r"\d{1,20}(\.\d{1,20})?[eE]\+?\d{1,2}", text) and Decimal(text) == int(Decimal(text)):
            return int(Decimal(text))
        try:
            return int(text)
        except ValueError:
            self.fail(f"{value!r} is not a valid integer; write it as 1000000, 1,000,000 or 1e6", param, ctx)


COUNT = Count()


def name_value_pairs(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE")
    return {name.strip(): value for name, _, value in (pair.partition("=") for pair in pairs)}


json_option = click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
at_option = click.option(
    "--at", type=Integers(), metavar="I[,J]", help="The output whose tree is shown.  [default: the first]"
)


spec_argument = click.argument("path", metavar="SPEC", shell_complete=completion.files)
operands_argument = click.argument(
    "operands", nargs=-1, required=True, metavar="A [B [C]]", shell_complete=completion.files
)


def target_argument(name: str = "target") -> Callable[[Command], Command]:
    return click.argument(name, shell_complete=completion.targets)


def _file_names(context: click.Context, parameter: click.Parameter, names: tuple[str, ...]) -> tuple[str, ...]:
    if "" in names:
        raise click.BadParameter("the name is empty")
    return names


def _one_file_name(context: click.Context, parameter: click.Parameter, names: tuple[str, ...]) -> str | None:
    if len(names) > 1:
        raise click.BadParameter(f"it takes one name, not {len(names)}: {', '.join(names)}")
    return next(iter(_file_names(context, parameter, names)), None)


def file_option(
    *names: str, help: str, metavar: str = "FILE", multiple: bool = False, required: bool = False
) -> Callable[[Command], Command]:
    """Unless it takes ``multiple`` files, a second is refused; click would silently keep the last."""
    return click.option(
        *names,
        metavar=metavar,
        help=help,
        required=required,
        multiple=True,
        callback=_file_names if multiple else _one_file_name,
        shell_complete=completion.files,
    )


def output_option(help: str, name: str = "output", **more: Any) -> Callable[[Command], Command]:
    return file_option("-o", "--output", name, help=help, **more)


def seed_option(default: int, help: str) -> Callable[[Command], Command]:
    return click.option("--seed", default=default, show_default=True, help=help)


def target_options(command: Command) -> Command:
    """Where and how a live target runs."""
    options = [
        click.option("--device", help="Such as cpu, cuda or cuda:1, or a GPU for sim."),
        click.option(
            "--backend",
            shell_complete=completion.backends,
            help="Whose arrays a function or expression takes.  [default: numpy]",
        ),
        click.option(
            "--layout",
            help="C or F with :step=ELEMENTS, or strides=128x1; with :offset=BYTES. Commas give one for each operand.",
        ),
        click.option(
            "--set",
            "settings",
            multiple=True,
            metavar="NAME=VALUE",
            callback=name_value_pairs,
            help="A backend setting, restored afterwards. See `fprev list`.",
        ),
    ]
    return _with(options, command)


def _with(options: Sequence[Callable[..., Any]], command: Command) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def domain_options(command: Command) -> Command:
    """What a live target is asked to compute."""
    options = [
        click.option(
            "-n",
            type=COUNT,
            help="Number of terms, such as 1e6; n x n for a matvec, n x n x n for a matmul.  [default: 256]",
        ),
        click.option("--shape", type=Integers(), metavar="M,K[,N]", help="Of a matvec, a matmul, or the axes of --op."),
        click.option(
            "--dtype",
            shell_complete=completion.dtypes,
            help="Of all operands, or with commas of each.  [default: float32]",
        ),
        click.option("--out-dtype", shell_complete=completion.dtypes, help="A result type to ask the library for."),
        click.option(
            "--op",
            help="sum, dot, matvec, matmul, all_reduce, or subscripts such as ij->j, where a signature does not tell.",
        ),
        click.option("--bias", help="full or row: the shape of a function's last argument, if that is a bias."),
        click.option(
            "--scales", help="Scale operands after the others: tensor, row, or block shapes such as 1x128,128x128."
        ),
    ]
    return _with(options, command)


def shapes_or_none(context: click.Context, parameter: click.Parameter, shapes: tuple[Any, ...]) -> list[Any] | None:
    return list(shapes) or None


def input_options(command: Command) -> Command:
    """For a function whose wiring fprev is to find."""
    options = [
        click.option(
            "--input",
            "inputs",
            type=Integers(),
            multiple=True,
            metavar="SHAPE",
            callback=shapes_or_none,
            help="The shape of one argument, in place of -n, --shape and --op. Repeat it for each.",
        ),
        click.option("--stage", help="Of attention: scores, weights or values.  [default: weights]"),
    ]
    return _with(options, command)


env_option = click.option(
    "--env",
    "variables",
    multiple=True,
    metavar="NAME=VALUE",
    callback=name_value_pairs,
    help="Run in another process, with this environment variable.",
)


def process_options(command: Command) -> Command:
    python = click.option("--python", metavar="PATH", help="Run under this interpreter, which needs fprev installed.")
    return _with([env_option, python], command)


def _keep_verbosity(context: click.Context, parameter: click.Parameter, count: int) -> None:
    context.meta[_VERBOSITY] = count


verbose_option = click.option(
    "-v",
    "--verbose",
    count=True,
    expose_value=False,
    callback=_keep_verbosity,
    help="Log what is tried, and why it is given up, to stderr; -vv logs more.",
)


@contextmanager
def _logging_to_stderr(verbosity: int) -> Iterator[None]:
    import logging

    logger, handler = logging.getLogger("fprev"), logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(name)s: %(message)s"))
    level = logger.level
    logger.setLevel(logging.INFO if verbosity == 1 else logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def probing(label: str) -> Iterator[Callable[[str, int], None] | None]:
    """Gives a progress callback, which speaks once work gets long. What a target prints goes to stderr."""
    with ExitStack() as stack:
        stack.enter_context(prints_to_stderr())
        if verbosity := click.get_current_context().meta[_VERBOSITY]:
            stack.enter_context(_logging_to_stderr(verbosity))
        if sys.stderr.isatty() and not verbosity:
            yield _status_line(label, stack)
        else:
            yield ProgressLines(label, _remark, only_cost=False)


def _status_line(label: str, stack: ExitStack) -> Callable[[str, int], None]:
    """For a terminal: one line that is redrawn, and gone at the end."""
    status, next_update = None, time.monotonic() + _QUIET_SECONDS
    # The status line takes sys.stderr over, so as to keep what is printed there above itself.
    cost = ProgressLines(label, lambda line: print(line, file=sys.stderr), only_cost=True)

    def progress(phase: str, calls: int) -> None:
        nonlocal status, next_update
        cost(phase, calls)
        if time.monotonic() < next_update:
            return
        from rich.console import Console
        from rich.text import Text

        status = status or stack.enter_context(Console(stderr=True).status(""))
        status.update(Text(f"{label}: {phase}, {calls:,} calls"))
        next_update = time.monotonic() + 0.1

    return progress
