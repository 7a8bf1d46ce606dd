import math
import os
import random
import sys
from collections import defaultdict
from types import SimpleNamespace

import pytest

import fprev
from fprev.cli.main import main


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every case of the long sweeps, which are marked one_in")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Without --all, each long sweep runs a fixed, scattered share of its cases."""
    if config.getoption("--all"):
        return
    sweeps = defaultdict(list)
    for item in items:
        if mark := item.get_closest_marker("one_in"):
            sweeps[item.originalname, *mark.args].append(item)
    left_out = set()
    for (name, share), cases in sweeps.items():
        kept = math.ceil(len(cases) / share)
        left_out.update(random.Random(name).sample(cases, len(cases) - kept))
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_configure():
    """Tests plant other kernels under one name, and count the calls that finding them takes."""
    os.environ["FPREV_CACHE"] = "off"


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
