"""The options that say how a model is to run."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from fprev.cli import completion
from fprev.cli.shared import (
    Command,
    name_value_pairs,
    process_options,
)
from fprev.model.errors import FprevError

if TYPE_CHECKING:
    from fprev.model.runs.recording import Recording
    from fprev.studies.runs.run import Run


_PAIRS = {"arg": "arguments", "set": "settings", "env": "variables"}
_WORDS = ("device", "dtype")


def _pairs_option(flag: str, name: str, **more: Any) -> Any:
    return click.option(flag, name, multiple=True, metavar="NAME=VALUE", callback=name_value_pairs, **more)


def run_options(command: Command) -> Command:
    return process_options(options_of_a_run_here(command))


def options_of_a_run_here(command: Command) -> Command:
    options = [
        _pairs_option("--arg", "arguments", help="A keyword of the function; or of a model, such as tokens=13."),
        _pairs_option("--set", "settings", help="A backend setting, restored afterwards. See `fprev list`."),
        click.option("--device", help="The same as --arg device=..."),
        click.option("--dtype", shell_complete=completion.dtypes, help="The same as --arg dtype=..."),
        click.option("--backend", default="torch", shell_complete=completion.backends, help="The tracer's library."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def side_options(command: Command) -> Command:
    for side in "ab":
        for flag, name in _PAIRS.items():
            command = _pairs_option(f"--{side}-{flag}", f"{side}_{name}", hidden=True)(command)
        for name in (*_WORDS, "python"):
            command = click.option(f"--{side}-{name}", hidden=True)(command)
    return command


def argument_value(name: str, text: str) -> Any:
    """Returns a number, true, false or null; or else text."""
    with suppress(ValueError):
        if name != "prompt":
            return json.loads(text.lower() if text in ("True", "False") else text)
    return text


def side_of(text: str, options: dict[str, Any], prefix: str = "") -> "Run | Recording":
    from fprev.studies.runs.explaining import as_side
    from fprev.studies.runs.run import Run

    own = {name[2:]: value for name, value in options.items() if prefix and name.startswith(prefix) and value}
    if not isinstance(side := as_side(text), Run):
        if own:
            raise FprevError(f"{text} is a recording, so no option of its own can change it")
        return side
    merged = options | own | {name: options.get(name, {}) | own.get(name, {}) for name in _PAIRS.values()}
    arguments = {name: argument_value(name, value) for name, value in merged["arguments"].items()}
    arguments |= {name: merged[name] for name in _WORDS if merged[name]}
    return Run(text, arguments, merged["settings"], merged["variables"], merged.get("python"), merged["backend"])


def check_run_outputs(paths: list[str], texts: list[str], options: dict[str, Any]) -> None:
    from fprev.cli.outputs import check_outputs

    check_outputs(paths, [*texts, *(value for name, value in options.items() if name.endswith("python"))], texts)
