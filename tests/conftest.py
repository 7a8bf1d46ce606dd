import sys
from types import SimpleNamespace

import pytest

import fprev
from fprev.cli.main import main


@pytest.fixture(scope="session")
def million():
    return fprev.reveal("numpy.sum", n=1_000_000)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder. Arguments with spaces go after the line."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line, *more):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), *more])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return run
