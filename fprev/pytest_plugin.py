"""The pytest fixtures. pytest loads this in every run, so it imports fprev only when used."""

import re
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--fprev-record", action="store_true", help="record what fprev's guards check against")


def _paths(request: pytest.FixtureRequest, suffix: str) -> Iterator[Path]:
    """Yields a file's path for each use of a guard in a test."""
    name = re.sub(r"[^\w.-]+", "-", request.node.nodeid.rpartition("/")[2].replace(".py::", "."))
    for use in count(1):
        yield request.path.parent / "fprev_specs" / (f"{name}.{use}{suffix}" if use > 1 else f"{name}{suffix}")


@pytest.fixture
def fprev_guard(request: pytest.FixtureRequest) -> Callable[..., None]:
    """``fprev_guard(target, **options)`` fails, with the diff, if the target no longer adds as its recorded spec says.

    The options are those of ``fprev.reveal``. Specs lie in ``fprev_specs/`` beside the test. A target with no exact
    spec is held to its bits on fixed inputs, with a warning.
    """
    paths = _paths(request, ".json")

    def guard(target: Any, **options: Any) -> None:
        __tracebackhide__ = True
        import fprev.guarding as guarding

        path = next(paths)
        if request.config.getoption("--fprev-record"):
            guarding.record(path, target, options)
        elif complaint := guarding.complaint(path, target, options):
            pytest.fail(complaint, pytrace=False)

    return guard


@pytest.fixture
def fprev_run_guard(request: pytest.FixtureRequest) -> Callable[..., None]:
    """``fprev_run_guard(run, **options)`` fails, with the report, if a model's run no longer returns its recorded bits.

    The options are those of ``fprev.record``.
    """
    paths = _paths(request, ".fprev")

    def guard(run: Any, **options: Any) -> None:
        __tracebackhide__ = True
        from fprev.studies.runs.recorder import record
        from fprev.testing import assert_same_run

        path = next(paths)
        if request.config.getoption("--fprev-record"):
            path.parent.mkdir(exist_ok=True)
            record(run, **options).save(path)
        elif path.exists():
            assert_same_run(path, run)
        else:
            pytest.fail(f"there is no recording at {path}; run pytest --fprev-record to make it", pytrace=False)

    return guard
