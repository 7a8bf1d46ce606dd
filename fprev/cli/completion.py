"""`fprev completion`, and the kinds of argument that a shell can complete."""

from collections.abc import Iterable

import click
from click.shell_completion import CompletionItem, get_completion_class


def files(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def _starting(typed: str, names: Iterable[str]) -> list[CompletionItem]:
    return [CompletionItem(name) for name in names if name.startswith(typed)]


def targets(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    """Completes built-in names, or else files, which may be specs or hold a function."""
    from fprev.targets.registry import target_names

    return _starting(typed, target_names()) or files(context, parameter, typed)


def backends(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    from fprev.targets.registry import backend_names

    return _starting(typed, backend_names())


def dtypes(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    from fprev.model.numerics.formats import DTYPES
    from fprev.model.problem.domain import BLOCK_FORMATS

    return _starting(typed, [*DTYPES, *BLOCK_FORMATS])


@click.command(short_help="Print the script that makes a shell complete commands.")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script with which SHELL completes fprev's commands, options, targets and dtypes.

    \b
    Example, for ~/.bashrc:
      eval "$(fprev completion bash)"
    """
    script = get_completion_class(shell)
    assert script
    click.echo(script(context.find_root().command, {}, "fprev", "_FPREV_COMPLETE").source())
