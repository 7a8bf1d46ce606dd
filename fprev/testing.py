"""Guards for users' tests. Installing fprev also gives pytest the fixture ``fprev_guard``."""

from collections.abc import Mapping

from fprev.analysis.diff import diff_sides
from fprev.analysis.sides import Side
from fprev.model.files import PathLike
from fprev.model.spec import Spec, load
from fprev.probe.verifying import verify
from fprev.render.diff_report import diff_text
from fprev.targets.protocol import Function
from fprev.targets.request import request_like

__all__ = ["assert_reproduces"]


def assert_reproduces(
    fn: Function,
    spec: Spec | PathLike,
    *,
    device: str | None = None,
    settings: Mapping[str, object] | None = None,
    backend: str | None = None,
) -> None:
    """Raises ``AssertionError``, with the diff, unless ``fn`` gives the bits of an exact spec or of its file."""
    __tracebackhide__ = True
    expected = spec if isinstance(spec, Spec) else load(spec)
    mismatch = verify(expected, fn, device=device, settings=settings, backend=backend).mismatch
    if mismatch is None:
        return
    live = Side.live(request_like(expected.domain, fn, device, None, settings, backend))
    raise AssertionError(
        f"{live.label} does not reproduce the spec: in the {mismatch.check} check it gives {mismatch.got!r}, "
        f"not {mismatch.expected!r}\n{diff_text(diff_sides(Side.of(expected), live))}"
    )
