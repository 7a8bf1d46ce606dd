"""Guards for users' tests. Installing fprev also gives pytest the fixture ``fprev_guard``."""

import os
from collections.abc import Mapping

from fprev.analysis.diff import diff_sides
from fprev.analysis.sides import Side
from fprev.model.errors import FprevError
from fprev.model.files import PathLike
from fprev.model.spec import Spec, load
from fprev.probe.verifying import OtherResultType, verify
from fprev.render.diff_report import diff_text
from fprev.targets.protocol import Function
from fprev.targets.request import Options, request_like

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
    if not isinstance(spec, Spec | str | os.PathLike):
        raise FprevError(f"the second argument must be a spec or its file, not {type(spec).__name__}")
    expected = spec if isinstance(spec, Spec) else load(spec)
    request = request_like(expected.domain, fn, Options(device=device, settings=settings, backend=backend))
    try:
        mismatch = verify(expected, fn, device=device, settings=settings, backend=backend).mismatch
        finding = mismatch and f"in the {mismatch.check} check it gives {mismatch.got!r}, not {mismatch.expected!r}"
    except OtherResultType as error:
        finding = str(error)
    if finding:
        found = diff_sides(Side.of(expected), Side.live(request))
        raise AssertionError(f"{request.label} does not reproduce the spec: {finding}\n{diff_text(found)}")
