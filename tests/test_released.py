"""What has been released must keep working. Run this file to add what is new to the list."""

import inspect
import json
from pathlib import Path

import fprev
import fprev.targets
import fprev.units
from fprev.cli.main import cli as group

RELEASED = Path(__file__).parent / "support" / "released.json"


def surface():
    """Names, each function's parameters with their places and defaults, and each command's flags."""
    found = {
        f"{module.__name__}.{name}"
        for module in (fprev, fprev.testing, fprev.targets, fprev.units)
        for name in module.__all__
    }
    functions = [getattr(module, name) for module in (fprev, fprev.testing) for name in module.__all__]
    for function in filter(inspect.isfunction, [*functions, *vars(fprev.Spec).values()]):
        for place, each in enumerate(inspect.signature(function).parameters.values()):
            where = f" at {place}" * (each.kind is not each.KEYWORD_ONLY)
            found.add(f"{function.__qualname__}: {each.replace(annotation=each.empty)}{where}")
    return found | {
        f"fprev {name} {flag}"
        for name, command in group.commands.items()
        for each in command.params
        for flag in each.opts
        if flag[0] == "-"
    }


def test_nothing_released_is_gone():
    assert set(json.loads(RELEASED.read_text())) - surface() == set()


def test_nothing_is_public_by_accident():
    assert surface() - set(json.loads(RELEASED.read_text())) == set()


if __name__ == "__main__":
    RELEASED.write_text(json.dumps(sorted(surface() | set(json.loads(RELEASED.read_text()))), indent=0) + "\n")
