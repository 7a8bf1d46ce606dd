"""Keeping some classes of module out of torch.compile."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch

from fprev.targets import Fix
from fprev.targets.private import PARTS, Call
from fprev_backends.held_settings import cannot_act
from fprev_backends.torch_tracing.compiled.alone import COMPILED

_SEPARATOR = "+"  # a comma parts the two values of --vary


def fixes_at(calls: Sequence[Call], classes: Mapping[str, type]) -> list[Fix]:
    """Returns the one that keeps eager each module in which Inductor gives one of these calls other bits."""
    modules = [call.module for call in calls if COMPILED in call.state]
    modules += (module for call in calls for _, module in call.argument(PARTS) or ())
    kinds = {classes.get(each.removesuffix(" (backward)")) for each in modules}
    if not (names := sorted({each.__name__ for each in kinds if each})):
        return []
    code = "\n".join(f"{name}.forward = torch.compiler.disable({name}.forward)" for name in names)
    return [Fix({"eager": _SEPARATOR.join(names)}, code=code, mends_bugs=True)]


def _with_its_subclasses(kind: type[torch.nn.Module]) -> Iterator[type[torch.nn.Module]]:
    yield kind
    for each in kind.__subclasses__():
        yield from _with_its_subclasses(each)


@contextmanager
def held(names: str) -> Iterator[None]:
    known = set(_with_its_subclasses(torch.nn.Module))
    with ExitStack() as stack:
        for name in names.split(_SEPARATOR):
            if not (kinds := [each for each in known if each.__name__ == name]):
                raise cannot_act("eager", f"no class of module is named {name}")
            for kind in kinds:
                stack.enter_context(mock.patch.object(kind, "forward", torch.compiler.disable(kind.forward)))
        yield
