"""`fprev.portable`."""

from collections.abc import Iterator
from contextlib import contextmanager

from fprev.model.errors import FprevError
from fprev.targets import registry


@contextmanager
def portable(*, backend: str = "torch") -> Iterator[None]:
    """Within it, this thread's PyTorch code on a CPU gives a sample the same bits, whatever its batch or the machine.

    :raises UnexplainedError: from an operator that is not covered and could differ, another device, or compiled code.
    """
    adapter = registry.load_backend(backend)
    if not adapter.portable:
        raise FprevError(f"the backend {backend} has no portable mode")
    registry.require_library(backend, adapter)
    with adapter.portable():
        yield
