"""Options, output and exit statuses that all commands spell the same way."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from decimal import Decimal
from enum import IntEnum
from typing import Any, NoReturn, TypeVar

import click

from fprev.cli import completion
from fprev.cli.progress import ProgressLines, logging_to_stderr, status_line
from fprev.cli.streams import prints_to_stderr
from fprev.model.errors import FprevError, UnexplainedError

Command = TypeVar("Command", bound=Callable[..., Any])

_VERBOSITY = "fprev.verbosity"


class Exit(IntEnum):
    DONE = 0
    MISMATCH = 1
    BAD_INPUT = 2
    UNKNOWN = 3
    INTERRUPTED = 130


VERDICT_EXITS = {True: Exit.DONE, False: Exit.MISMATCH, None: Exit.UNKNOWN}


def _print(text: str, err: bool, newline: bool = True) -> None:
    """Prints, and never fails on a terminal whose encoding lacks a character of a user's text."""
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err, nl=newline)


def echo(text: str, newline: bool = True) -> None:
    """Prints findings. If stdout is full or closed, the command fails only at its end, once it has saved its files."""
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
    """Returns an option for a file. Unless it takes ``multiple``, a second is refused; click would keep the last."""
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


def pairs_option(*names: str, help: str) -> Callable[[Command], Command]:
    return click.option(*names, multiple=True, metavar="NAME=VALUE", callback=name_value_pairs, help=help)


def _together(*options: Callable[..., Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def shapes_or_none(context: click.Context, parameter: click.Parameter, shapes: tuple[Any, ...]) -> list[Any] | None:
    return list(shapes) or None


#: Where and how a live target runs.
target_options = _together(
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
    pairs_option("--set", "settings", help="A backend setting, restored afterwards. See `fprev list`."),
)
#: What a live target is asked to compute.
domain_options = _together(
    click.option(
        "-n",
        type=COUNT,
        help="Number of terms, such as 1e6; n x n for a matvec, n x n x n for a matmul.  [default: 256]",
    ),
    click.option("--shape", type=Integers(), metavar="M,K[,N]", help="Of a matvec, a matmul, or the axes of --op."),
    click.option(
        "--dtype", shell_complete=completion.dtypes, help="Of all operands, or with commas of each.  [default: float32]"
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
)
#: For a function whose wiring fprev is to find.
input_options = _together(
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
)
env_option = pairs_option("--env", "variables", help="Run in another process, with this environment variable.")
process_options = _together(
    env_option,
    click.option("--python", metavar="PATH", help="Run under this interpreter, which needs fprev installed."),
)
verbose_option = click.option(
    "-v",
    "--verbose",
    count=True,
    expose_value=False,
    callback=lambda context, parameter, count: context.meta.update({_VERBOSITY: count}),
    help="Log what is tried, and why it is given up, to stderr; -vv logs more.",
)


@contextmanager
def probing(label: str) -> Iterator[Callable[[str, int], None]]:
    """Gives a progress callback, which speaks once work gets long. What a target prints goes to stderr."""
    verbosity = click.get_current_context().meta[_VERBOSITY]
    with prints_to_stderr(), logging_to_stderr(verbosity) if verbosity else nullcontext():
        if sys.stderr.isatty() and not verbosity:
            with status_line(label) as progress:
                yield progress
        else:
            yield ProgressLines(label, _remark, only_cost=False)
