"""Runs kept in files, and compared with only those."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

import fprev
from fprev.model.runs.trace import digest_of
from tests.support.models import WIDTH, Stack, by_onednn, randn, steady

X, MODEL = randn(3, WIDTH), Stack(steady, by_onednn, steady, by_onednn)
HERE, THERE = (fprev.Run(lambda: MODEL(X), settings={"onednn": each}) for each in (True, False))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    for name, run in (("here", HERE), ("there", THERE)):
        fprev.record(run).save(folder / f"{name}.fprev")
    return folder / "here.fprev", folder / "there.fprev"


def found(report):
    return [(each.module, *each.causes, each.observed) for each in report.sources]


def test_two_files_give_the_first_source_and_those_that_specs_prove(files):
    report = fprev.explain(*map(fprev.load, files))
    assert (report.same, report.complete) == (False, False)
    assert found(report) == [("layers.1", "order", True), ("layers.3", "order", False)]
    assert report.undecided and "could not be forced" in str(report)
    same = fprev.explain(files[0], files[0])
    assert (same.same, same.complete, same.sources) == (True, True, ())


@pytest.mark.parametrize("turn", [1, -1])
def test_a_live_run_is_forced_along_a_recording(files, turn):
    report = fprev.explain(*[files[0], THERE][::turn])
    assert report.complete and found(report) == [("layers.1", "order", True), ("layers.3", "order", True)]
    assert {each.proof for each in report.sources} == {"replay"}


def test_hashes_alone_give_the_first_source_and_any_weight():
    other = Stack(steady, by_onednn, steady, by_onednn)
    other.layers[2].weight.data = other.layers[2].weight.data.flip(0)  # the same elements, in another order
    runs = HERE, fprev.Run(lambda: other(X), settings=THERE.settings)
    ours, theirs = (fprev.record(each, megabytes=0, specs=False) for each in runs)
    assert not ours.tensors
    assert found(fprev.explain(ours, theirs)) == [("layers.1", "unknown", True), ("layers.2", "inputs", True)]


def test_a_constant_and_an_order_behind_a_weight_that_the_file_lacks(files):
    report = fprev.explain(fprev.record(lambda: X * 0.125), lambda: X * 0.1251)
    assert found(report) == [("", "inputs", True)] and "0.1251 in B" in report.sources[0].note
    other = Stack(steady, by_onednn, steady, by_onednn)
    other.layers[1].weight.data += 2**-12
    report = fprev.explain(files[0], fprev.Run(lambda: other(X), settings=THERE.settings))
    assert found(report) == [("layers.1", "inputs", True), ("layers.1", "order", False), ("layers.3", "order", True)]


def test_no_weight_is_stored_even_as_a_copy(tmp_path):
    linear = torch.nn.Linear(WIDTH, 5)
    run = torch.autocast("cpu", torch.bfloat16)(lambda: linear(X) + linear.bias[:1] + linear.weight.T.clone()[0])
    fprev.record(run, specs=False).save(tmp_path / "run.fprev")
    stored = [each.tobytes() for each in load_file(tmp_path / "run.fprev").values()]
    assert X.numpy().tobytes() in stored
    for weight in (linear.weight, linear.weight.T, linear.bias):
        for bits in (weight.view(torch.int32), weight.bfloat16().view(torch.int16)):
            assert bits.contiguous().numpy().tobytes() not in stored


def test_the_size_option_bounds_the_tensors():
    sizes = [each().nbytes for each in fprev.record(HERE, megabytes=0.0003, specs=False).tensors.values()]
    assert 200 < sum(sizes) <= 300


def rewritten(path, change):
    arrays = load_file(path)
    document = json.loads(arrays["recording.json"].tobytes())
    change(document)
    arrays["recording.json"] = np.frombuffer(json.dumps(document).encode(), np.uint8)
    save_file(arrays, "changed.fprev", {"fprev-recording": digest_of(arrays["recording.json"])})
    return "changed.fprev"


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda it: it.update(version=2), "upgrade fprev"),
        (lambda it: it.update(specs={}), "names a spec that is not there"),
        (lambda it: it["trace"]["calls"].reverse(), "out of order"),
        (lambda it: it["trace"]["returned"][0].update(digest="../../etc"), "hexadecimal"),
        (lambda it: it["trace"]["returned"][0].update(dtype="object"), "no dtype"),
        (lambda it: it["trace"]["returned"][0].update(shape=[2**30]), "does not fit"),
    ],
)
def test_edited_files(cli, files, change, message):
    done = cli(f"explain {files[0]} {rewritten(files[1], change)}")
    assert done.status == 2 and message in done.err


def test_damaged_files_and_other_kinds(cli, files):
    content = files[1].read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    Path("cut.fprev").write_bytes(content[:-9])
    Path("flipped.fprev").write_bytes(content[:-9] + b"!" + content[-8:])
    Path("tensors.fprev").write_bytes(content[:start] + bytes(1000) + content[start + 1000 :])
    fprev.reveal("numpy.sum", n=3).save("spec.json")
    for name in ("cut.fprev", "flipped.fprev", "tensors.fprev", "spec.json"):
        done = cli(f"explain {files[0]} {name}")
        assert done.status == 2 and "damaged" in done.err, name
    assert "fprev explain" in cli(f"show {files[0]}").err


def test_the_command_says_what_the_file_holds(cli):
    Path("runs.py").write_text("import torch\ndef run(): return torch.ones(3).neg()")
    assert "activations" in cli("record runs.py:run -o run.fprev").out
    assert cli("explain run.fprev runs.py:run").status == 0
    assert "overwrite" in cli("record runs.py:run -o runs.py").err


def test_the_fixture_holds_a_run_to_its_recording(pytester, monkeypatch):
    monkeypatch.setattr(torch, "planted_factor", 2, raising=False)
    pytester.makepyfile(
        "import torch\ndef test_it(fprev_run_guard): fprev_run_guard(lambda: torch.ones(3) * torch.planted_factor)"
    )
    pytester.runpytest().stdout.fnmatch_lines(["*--fprev-record*"])
    pytester.runpytest("--fprev-record").assert_outcomes(passed=1)
    pytester.runpytest().assert_outcomes(passed=1)
    torch.planted_factor = 3
    pytester.runpytest().stdout.fnmatch_lines(["*aten.mul*"])


def test_a_stored_recording_of_format_1_still_opens():
    stored = Path(__file__).parent / "support" / "stored" / "recording-1.fprev"
    assert fprev.explain(stored, lambda: torch.arange(6.0).reshape(2, 3).sum(1) * 0.5).same
    assert found(fprev.explain(stored, lambda: torch.arange(6.0).reshape(2, 3).sum(1) * 0.25)) == [("", "inputs", True)]
