"""`fprev list`."""

import textwrap
from typing import TYPE_CHECKING, Any

import click

from fprev.cli.shared import Exit, echo, echo_json, json_option
from fprev.cli.streams import prints_to_stderr

if TYPE_CHECKING:
    from fprev.targets.registry import Availability


@click.command("list", short_help="Show the targets that can run here.")
@json_option
def list_backends(as_json: bool) -> Exit:
    """Show each backend's targets, devices and settings, and how to install those that are missing.

    \b
    Example:
      fprev list
    """
    from fprev.targets.registry import availability, backend_names

    with prints_to_stderr():
        records = sorted(map(_record, map(availability, backend_names())), key=lambda record: not record["available"])
    if as_json:
        echo_json(records)
        return Exit.DONE
    for record in records:
        state = f"on {', '.join(record['devices'])}" if record["available"] else f"not available: {record['problem']}"
        echo(f"{record['backend']}: {state}")
        if record["targets"]:
            echo(textwrap.fill("  ".join(record["targets"]), 110, initial_indent="  ", subsequent_indent="  "))
        if record["available"]:
            for name, setting in record["settings"].items():
                echo(f"  --set {name}: {setting['help']} ({setting['values']})")
    return Exit.DONE


def _record(found: "Availability") -> dict[str, Any]:
    backend = found.backend
    settings = backend.settings if backend else {}
    return {
        "backend": found.name,
        "available": found.problem is None,
        "problem": found.problem,
        "install": backend and backend.install,
        "devices": found.devices,
        "targets": [f"{found.name}.{name}" for name in backend.operations] if backend else [],
        "settings": {name: {"values": setting.values, "help": setting.help} for name, setting in settings.items()},
    }
