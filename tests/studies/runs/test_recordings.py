"""Runs kept in files, and compared with only those."""

from contextlib import chdir
from pathlib import Path

import pytest
import torch
from safetensors.numpy import load_file

import fprev
from tests.support import SUPPORT
from tests.support.models import WIDTH, Stack, by_onednn, randn, steady
from tests.support.recordings import rewritten

X, MODEL = randn(3, WIDTH), Stack(steady, by_onednn, steady, by_onednn)
HERE, THERE = (fprev.Run(lambda: MODEL(X), settings={"onednn": each}) for each in (True, False))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    for name, run in (("here", HERE), ("there", THERE)):
        fprev.record(run, megabytes=100).save(folder / f"{name}.fprev")
    return folder / "here.fprev", folder / "there.fprev"


def found(report):
    return [(each.module, *each.causes, each.observed) for each in report.sources]


def test_two_files_give_the_first_source_and_those_that_specs_prove(files):
    report = fprev.explain(*map(fprev.load, files))
    assert (report.same, report.complete) == (False, False)
    assert found(report) == [("layers.1", "order", True), ("layers.3", "order", False)]
    assert report.undecided and "could not be made again" in str(report)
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
    ours, theirs = (fprev.record(each, specs=False) for each in runs)
    assert not ours.tensors
    assert found(fprev.explain(ours, theirs)) == [("layers.2", "inputs", True), ("layers.1", "unknown", True)]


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
    fprev.record(run, megabytes=1, specs=False).save(tmp_path / "run.fprev")
    stored = [each.tobytes() for each in load_file(tmp_path / "run.fprev").values()]
    assert X.numpy().tobytes() in stored
    for weight in (linear.weight, linear.weight.T, linear.bias):
        for bits in (weight.view(torch.int32), weight.bfloat16().view(torch.int16)):
            assert bits.contiguous().numpy().tobytes() not in stored


def test_the_size_option_bounds_the_tensors():
    sizes = [each().nbytes for each in fprev.record(HERE, megabytes=0.0003, specs=False).tensors.values()]
    assert 200 < sum(sizes) <= 300


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda it: it.update(version=3), "upgrade fprev"),
        (lambda it: it.update(specs={}), "names a spec that is not there"),
        (lambda it: it["trace"]["calls"].reverse(), "out of order"),
        (lambda it: it["trace"]["returned"][0].update(digest="../../etc"), "hexadecimal"),
        (lambda it: it["trace"]["returned"][0].update(dtype="object"), "no dtype"),
        (lambda it: it["trace"]["returned"][0].update(shape=[2**30]), "does not fit"),
        (lambda it: it["trace"]["returned"][0].update(strides=[-1]), "out of range - at `$.trace.returned`"),
        (lambda it: it["trace"]["calls"][1].update(kind=3), "at `$.trace.calls[1].kind`"),
        (lambda it: it["trace"]["calls"][1].update(is_widened=True), "not widened - at `$.trace.calls[1]`"),
        (lambda it: it["trace"]["returned"][0].update(wide=it["conduct"]["returned"][0]), "a wide one"),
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
    assert "activations" in cli("record runs.py:run -o run.fprev --megabytes 1").out
    assert "no tensors" in cli("record runs.py:run -o run.fprev").out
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
    stored = SUPPORT / "stored" / "recording-1.fprev"
    assert fprev.explain(stored, lambda: torch.arange(6.0).reshape(2, 3).sum(1) * 0.5).same
    report = fprev.explain(stored, lambda: torch.arange(6.0).reshape(2, 3).sum(1) * 0.25)
    assert found(report) == [("", "not rounding", "inputs", True)] and "0.5 in A" in report.sources[0].note


def test_a_recording_of_format_1_does_not_vouch_for_what_it_did_not_keep(tmp_path):
    """It left out text, and says so even once it has been saved in the present format."""

    def run():
        return X + 1, "text"

    fprev.record(lambda: (X + 1,), specs=False).save(tmp_path / "new.fprev")
    assert fprev.explain(tmp_path / "new.fprev", lambda: (X + 1, X + 1)).same is False
    with chdir(tmp_path):
        old = rewritten("new.fprev", lambda it: it.update(version=1) or it.pop("may_lack_parts"))
        fprev.load(old).save("again.fprev")
        assert [fprev.explain(each, run).same for each in (old, "again.fprev")] == [None, None]


SECRETS = """
import torch

def run(prompt, checkpoint):
    model = torch.nn.Sequential(torch.nn.Embedding(200, 8), torch.nn.Linear(8, 8))
    model.load_state_dict({name: it.float() for name, it in torch.load(checkpoint).items()})
    y = model(torch.tensor(list(prompt.encode())))
    return {prompt: y * y[0, 0].item() + 271828}
"""


@pytest.fixture
def checkpoint(cli):
    Path("runs.py").write_text(SECRETS)
    weights = {"0.weight": randn(200, 8), "1.weight": randn(8, 8, seed=2), "1.bias": randn(8, seed=3)}
    torch.save({name: each.double() for name, each in weights.items()}, "private.pt")
    return weights


def test_by_default_a_recording_holds_no_data(cli, checkpoint):
    line = "runs.py:run --arg checkpoint=private.pt --env PASSWORD=swordfish --arg"
    assert cli(f"record -o run.fprev {line}", "prompt=my diagnosis").status == 0
    assert list(load_file("run.fprev")) == ["recording.json"]
    first = checkpoint["0.weight"][ord("m")] @ checkpoint["1.weight"][0] + checkpoint["1.bias"][0]
    content = Path("run.fprev").read_bytes()
    for secret in ("diagnosis", "private", "swordfish", "271828,", '"271828', str(abs(first.item()))[:6]):
        assert secret.encode() not in content
    assert cli("explain run.fprev runs.py:run --arg checkpoint=private.pt --arg", "prompt=my diagnosis").status == 0


def test_weights_that_the_run_loads_are_never_stored(cli, checkpoint):
    cli("record runs.py:run -o run.fprev --megabytes 9 --no-causes --arg checkpoint=private.pt --arg prompt=abc")
    stored = [each.tobytes() for each in load_file("run.fprev").values()]
    assert len(stored) > 3
    for weight in checkpoint.values():
        for form in (weight, weight.t(), weight.double(), weight.double().t()):
            assert form.contiguous().numpy().tobytes() not in stored


def test_without_modules_nothing_that_may_be_a_weight_is_stored():
    w = randn(3, 3, seed=5)
    stored = [each().tobytes() for each in fprev.record(lambda: (w * 2) @ X, megabytes=1, specs=False).tensors.values()]
    assert stored == [((w * 2) @ X).numpy().tobytes()]


def test_a_weight_that_is_masked_or_updated_is_not_stored():
    layer, mask = torch.nn.Linear(WIDTH, 5), randn(5, WIDTH) > 0
    changed = [lambda: layer.weight * mask, lambda: layer.weight - 0.1 * (randn(5, 3) @ X)]
    recording = fprev.record(lambda: [layer(X) + X @ each().T for each in changed], megabytes=1, specs=False)
    stored = [each().tobytes() for each in recording.tensors.values()]
    assert layer(X).detach().numpy().tobytes() in stored
    for weight in (each().detach() for each in changed):
        assert weight.numpy().tobytes() not in stored and weight.T.contiguous().numpy().tobytes() not in stored


def padded_mean(length, is_masked):
    tokens = torch.tensor([[3, 1, 4, 1, 5, 0, 0, 0, 0]])[:, :length]
    x = MODEL(TABLE[tokens])
    return (x * (tokens > 0)[..., None] if is_masked else x).sum(1) / 5


TABLE = randn(6, WIDTH)


@pytest.mark.parametrize("megabytes", [0, 1])
@pytest.mark.parametrize("turn", [1, -1])
def test_padding_that_is_not_masked_is_never_order(megabytes, turn):
    recording = fprev.record(lambda: padded_mean(5, False), megabytes=megabytes)
    report = fprev.explain(*[recording, lambda: padded_mean(9, False)][::turn])
    assert report.only_rounding is (False if megabytes else None)
    assert [(each.op, *each.causes) for each in report.sources] == [("aten.sum", "not rounding")] * megabytes
    assert fprev.explain(recording, lambda: padded_mean(9, True)).only_rounding is True


def test_hashes_alone_tell_rounding_from_a_bug():
    def recorded(run):
        return fprev.record(run, specs=False)

    weight = torch.nn.Parameter(randn(WIDTH, 300))
    ours = recorded(lambda: (X @ weight).softmax(-1))
    in_two = recorded(lambda: (X[:, :3] @ weight[:3] + X[:, 3:] @ weight[3:]).softmax(-1))
    hotter = recorded(lambda: (X @ weight * 1.00001).softmax(-1))
    assert [fprev.explain(ours, each).only_rounding for each in (in_two, hotter)] == [True, False]
