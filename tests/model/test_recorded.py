"""Specs under trees/, which must open in every later version, and the real results recorded beside them."""

import json

import pytest
from gpu_check.cases import request_for
from gpu_check.trial import try_case

import fprev
from fprev.model.numerics.formats import convert
from fprev.model.spec.encoding import VERSION
from fprev.model.summation.evidence import sample_operands
from fprev.targets.data_files import read_array, read_operands
from tests.support import ROOT, specs
from tests.support.hidden import bits

TREES = ROOT / "trees"
STORED = sorted(set(TREES.rglob("*.json")) - set(TREES.rglob("survey.json")))


def assert_reproduces_its_recordings(path):
    spec = fprev.load(path)
    if not spec.exact:
        assert spec.evidence.reason
        return
    for each in spec.evidence.recordings:
        arrays = [
            convert(values, format)
            for values, (_, _, format) in zip(
                sample_operands(spec.domain, each.seed), spec.domain.operands, strict=True
            )
        ]
        assert bits(specs.replay(spec, arrays)[each.output]) == bits(each.value)
    if (recording := path.with_suffix(".safetensors")).exists():
        replayed = specs.replay(spec, read_operands([str(recording)], spec.domain))
        assert bits(replayed) == bits(read_array(f"{recording}:result"))


def cut_to(stored, written):
    """``written``, without the keys that a later version has added."""
    if isinstance(stored, dict) and isinstance(written, dict):
        return {key: cut_to(stored[key], written[key]) for key in stored if key in written}
    if isinstance(stored, list) and isinstance(written, list) and len(stored) == len(written):
        return list(map(cut_to, stored, written))
    return written


@pytest.mark.parametrize("path", STORED, ids=lambda path: str(path.relative_to(TREES)))
def test_stored_spec(path):
    stored, spec = json.loads(path.read_text()), fprev.load(path)
    assert spec.fingerprint == stored["fingerprint"]
    assert cut_to(stored, spec.to_json()) == stored | {"version": VERSION}
    assert_reproduces_its_recordings(path)


def record(case, folder):
    problem = try_case(request_for(case, "cpu"), "case", folder, folder)
    (place,) = folder.glob("*/case.json")
    assert place.with_suffix(".safetensors").exists()
    return problem, place


# The processor decides how PyTorch's own narrow products add, so these spell out their sum, or have a single term.
@pytest.mark.parametrize(
    "case",
    [
        "'(x.double()[:, :, None] * y.double()).cumsum(1)[:, -1]' --backend torch --dtype bfloat16 --shape 4,20,3",
        "torch.scaled_mm --dtype e4m3 --shape 16,1,16",
    ],
)
def test_the_gpu_recorder_keeps_an_exact_spec(case, tmp_path):
    problem, place = record(case, tmp_path)
    assert problem is None and fprev.load(place).exact
    assert_reproduces_its_recordings(place)


def test_the_gpu_recorder_keeps_an_order_only_spec_and_reports_it(tmp_path):
    problem, place = record("'x.cumsum(0)[-1]/3/7' --backend torch --dtype float64 -n 20", tmp_path)
    evidence = fprev.load(place).evidence
    assert (evidence.status, problem) == ("order-only", f"order-only: {evidence.reason}")
