"""The commands and the guards, on specs that have formulas."""

import json

import numpy as np
import pytest

import fprev
from fprev import guarding
from fprev.testing import assert_accurate, assert_reproduces
from tests.support.formulas import attention, elementwise, exponential, layer_norm, softmax

SPECS = {
    "elementwise": lambda degree: elementwise((3, 40), exponential(6), exponential(degree)),
    "softmax": lambda degree: softmax((3, 40), degree=degree),
    "layer norm": lambda degree: layer_norm((3, 40), lanes=degree),
    "attention": lambda degree: attention(3, 16, 4, 8, degree=degree),
}


@pytest.mark.parametrize("name", SPECS)
def test_every_command_reads_a_formula(cli, name):
    spec = SPECS[name](6)
    spec.save("a.json")
    SPECS[name](5).save("b.json")
    assert f"{name}" in cli("show a.json").out.splitlines()[1]
    assert json.loads(cli("show a.json --at 1,2 --json").out)["steps"][0]["step"] == 1
    assert cli("diff a.json a.json").status == 0

    found = json.loads(cli("diff a.json b.json --witness w.npz --json").out)
    at = ",".join(map(str, found["witness"]["output"]))
    replayed = [json.loads(cli(f"replay {each}.json w.npz --at {at} --json").out)["values"] for each in "ab"]
    assert found["verdict"] == "different" and replayed == found["witness"]["results"]

    assert cli("replay a.json w.npz -o result.npy").status == 0
    assert [cli(f"audit {each}.json w.npz --output result.npy").status for each in "ab"] == [0, 1]
    (run,) = json.loads(cli("error a.json b.json --json").out)["runs"]
    assert all(0 < side["relative"] < 1e-4 for each in run["measurements"] for side in each["sides"])
    refusal = cli("check np.exp(x) --spec a.json")
    assert refusal.status == 2 and "use verify or error" in refusal.err


def variance(x):
    return np.square(x - x.sum(-1, keepdims=True) / np.float32(24)).sum(-1) / np.float32(24)


def variance_by_a_reciprocal(x):
    return np.square(x - x.sum(-1, keepdims=True) / np.float32(24)).sum(-1) * np.float32(1 / 24)


def test_guards_hold_a_function_to_its_formula(tmp_path):
    path, options = tmp_path / "guard.json", {"inputs": [(4, 24)]}
    guarding.record(path, variance, options)
    assert fprev.load(path).formula
    assert guarding.complaint(path, variance, options) is None
    with pytest.raises(AssertionError, match="B multiplies by a reciprocal, where A divides"):
        assert_reproduces(variance_by_a_reciprocal, path)
    x = np.ones((4, 24), np.float32)
    with pytest.raises(fprev.FprevError, match="has a formula"):
        assert_accurate(variance(x), x, spec=path)


def test_a_formula_against_a_target_that_has_none(cli):
    elementwise((40,), exponential(6)).save("a.json")
    found = json.loads(cli("diff a.json np.sort(x) --json").out)
    assert (found["verdict"], found["causes"]) == ("different", ["unknown"])
    assert found["witness"]["sources"] == ["replay", "target"]
