"""The sides of `fprev diff` and `fprev error`: specs or live targets, with options for both or for one."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import click

from fprev.cli.shared import (
    Command,
    Integers,
    domain_options,
    input_options,
    name_value_pairs,
    process_options,
    shapes_or_none,
    target_options,
)
from fprev.model.errors import FprevError

if TYPE_CHECKING:
    from fprev.model.spec.spec import Spec
    from fprev.targets.request import Request

#: The options that one side may have for itself: for each parameter, its flag and how that is parsed.
_PER_SIDE: dict[str, tuple[str, dict[str, Any]]] = {
    **{name: (name, {}) for name in ("device", "backend", "layout", "dtype", "python")},
    "shape": ("shape", {"type": Integers()}),
    "inputs": ("input", {"type": Integers(), "multiple": True, "callback": shapes_or_none}),
    "settings": ("set", {"multiple": True, "callback": name_value_pairs}),
    "variables": ("env", {"multiple": True, "callback": name_value_pairs}),
}


def side_options(command: Command) -> Command:
    for side in "ab":
        for name, (flag, parsing) in _PER_SIDE.items():
            command = click.option(f"--{side}-{flag}", f"{side}_{name}", hidden=True, **parsing)(command)
    return domain_options(input_options(target_options(process_options(command))))


def names_a_spec(text: str) -> bool:
    """Whether it is a spec's file, and not a target or a file that a backend opens, as model.onnx is."""
    from fprev.targets.lookup import named
    from fprev.targets.options import Options

    return text.lower().endswith(".json") or (_is_a_file(text) and named(text, Options()) is None)


def _is_a_file(text: str) -> bool:
    return os.path.isfile(text)  # noqa: PTH113  (Path raises on a long expression)


def check_outputs_of_sides(
    outputs: Iterable[str | None], texts: list[str], options: dict[str, Any], data: Iterable[str] = ()
) -> None:
    from fprev.cli.outputs import check_outputs

    specs = [text for text in texts if names_a_spec(text)]
    interpreters = [options[name] for name in ("python", "a_python", "b_python")]
    check_outputs(outputs, [*specs, *interpreters, *data], [text for text in texts if text not in specs])


def is_follower(sides: "list[Spec | Request]") -> bool:
    """Whether this is a rank other than 0 of an all-reduce, which reports nothing."""
    return any(getattr(side, "rank", 0) for side in sides)


def resolve_sides(texts: list[str], options: dict[str, Any], workers: ExitStack) -> "list[Spec | Request]":
    """Returns each side's spec or request. A live one gets its own process, which a library can change by loading."""
    from fprev.model.spec.spec import load
    from fprev.targets.options import Options
    from fprev.targets.remote import Worker
    from fprev.targets.request import request_like, resolve

    given = dict(zip("ab", texts, strict=False))
    specs = {side: load(text) for side, text in given.items() if names_a_spec(text)}
    live = [side for side in given if side not in specs]
    common = {name: value for name, value in options.items() if name[:2] not in ("a_", "b_")}
    for parameter in click.get_current_context().command.params:
        name = str(parameter.name)
        has_a_target = bool(live) if name in common else name[0] in live
        if options.get(name) and not has_a_target:
            raise FprevError(f"{parameter.opts[0]} is for a live target, and cannot change a spec file")
    requests = {}
    for side in live:
        own = {name[2:]: value for name, value in options.items() if name.startswith(f"{side}_") and value}
        merged = common | own | {name: common[name] | own.get(name, {}) for name in ("settings", "variables")}
        if "shape" in own or "inputs" in own:
            merged["n"] = None
        if "backend" not in own and _is_a_file(given[side]):  # a common one is meant for the other side
            merged["backend"] = None
        worker = workers.enter_context(Worker(merged.pop("variables"), merged.pop("python")))
        if beside := next(iter(specs.values()), None):
            requests[side] = request_like(beside.domain, given[side], Options(**merged), worker)
        else:
            requests[side] = resolve(given[side], Options(**merged), worker)
    return [specs[side] if side in specs else requests[side] for side in given]
