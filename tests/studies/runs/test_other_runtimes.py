"""A side is a list of steps, which any runtime can give."""

import subprocess
import sys

import numpy as np
import pytest

import fprev
from fprev.targets import registry
from tests.support import ROOT
from tests.support.numpy_runtime import BACKEND, Buffer, call

X, W = (Buffer(np.random.default_rng(rows).standard_normal((rows, 12), np.float32)) for rows in (5, 12))


@pytest.fixture(autouse=True)
def toy_backend(monkeypatch):
    load = registry.load_backend
    monkeypatch.setattr(registry, "load_backend", lambda name: BACKEND if name == "toy" else load(name))


def run_of(rows, factor=0.5):
    def run():
        x = X[rows]
        for layer in ("first", "second"):
            hidden = call("product", layer, a=call("ramp", layer, a=x), b=W)
            x = call("plus", layer, a=x, b=call("times", layer, a=hidden, factor=factor if layer == "second" else 0.5))
        return x if len(x.array) == 1 else x[2:3]

    return fprev.Run(run, backend="toy")


ALONE, BATCHED = run_of(slice(2, 3)), run_of(slice(None))


def found(report):
    return [(each.op, each.module, *each.causes) for each in report.sources]


def test_a_planted_order_is_found_and_replayed():
    report = fprev.explain(ALONE, BATCHED)
    assert (report.same, report.only_rounding, report.complete) == (False, True, True)
    assert found(report) == [("product", layer, "order") for layer in ("first", "second")]
    assert {each.proof for each in report.sources} == {"replay"}
    assert "A  right to left\n  B  left to right" in str(report)


def test_a_planted_bug_comes_first():
    report = fprev.explain(ALONE, run_of(slice(None), factor=0.75), causes=False)
    assert (report.only_rounding, report.complete) == (False, True)
    assert found(report)[0] == ("times", "second", "not rounding", "inputs")


def test_its_run_can_be_recorded(tmp_path):
    fprev.record(BATCHED).save(tmp_path / "toy.fprev")
    assert fprev.explain(tmp_path / "toy.fprev", BATCHED).same is True
    assert fprev.explain(tmp_path / "toy.fprev", ALONE).only_rounding is True


def test_its_run_can_be_reproduced():
    recording = fprev.record(BATCHED)
    with fprev.reproduce(recording, backend="toy"):
        reproduced = BATCHED.target()
    assert recording.sufficient and reproduced.array.tobytes() == BATCHED.target().array.tobytes()
    assert fprev.audit(recording, BATCHED) and not fprev.audit(recording, run_of(slice(None), factor=0.75))


def test_none_of_that_imports_pytorch():
    program = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from tests.studies.runs.test_other_runtimes import *
load = registry.load_backend
registry.load_backend = lambda name: BACKEND if name == "toy" else load(name)
test_a_planted_order_is_found_and_replayed()
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-P", "-c", program], check=True)
