"""Runs that are made again from a recording's specs. The other machine is an operator that a setting turns round."""

import json
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import fprev
from fprev.model import limits
from tests.support.models import WIDTH, Stack, by_onednn, in_turn, racing, randn, steady
from tests.support.recordings import rewritten

MODEL = Stack(steady, by_onednn, steady, by_onednn).requires_grad_(False)
X = randn(3, WIDTH)


def there(function):
    return fprev.Run(function, settings={"onednn": False})


def as_there(function, *arguments):
    with torch.backends.mkldnn.flags(enabled=False):
        return function(*arguments)


def same(a, b):
    return a.dtype == b.dtype and torch.equal(a.contiguous().view(torch.uint8), b.contiguous().view(torch.uint8))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    path = tmp_path_factory.mktemp("recordings") / "server.fprev"
    fprev.record(there(lambda: MODEL(X))).save(path)
    return path


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_composite_that_adds_in_place_when_it_is_not_watched(mode):
    layer, x = nn.Linear(8, 4), randn(3, 2, 8).transpose(0, 1)
    run = mode()(lambda: layer(x))
    with fprev.reproduce(fprev.record(run)):
        reproduced = run()
    assert same(reproduced, run())


def test_an_operator_with_an_unseen_inside_is_refused_by_name(server):
    is_taken = X.sum() > 0
    with pytest.raises(fprev.UnexplainedError, match="cannot see inside cond"), fprev.reproduce(server):
        torch.cond(is_taken, torch.neg, torch.abs, (X,))


def test_new_inputs_and_weights_get_the_recorded_machines_bits(server):
    assert fprev.load(server).sufficient and not fprev.load(server).uncovered
    other = Stack(steady, by_onednn, steady, by_onednn).requires_grad_(False)
    other.layers[1].weight.copy_(randn(WIDTH, WIDTH, seed=9))
    for seed, model in enumerate([MODEL, other] * 3):
        x = randn(3, WIDTH, seed=seed)
        here = model(x)
        with fprev.reproduce(server):
            reproduced = model(x)
        assert same(reproduced, as_there(model, x)) and not same(reproduced, here)
        assert same(model(x), here)


def test_a_weight_that_changes_inside_the_block_is_read_anew(server):
    model = Stack(steady, by_onednn, steady, by_onednn).requires_grad_(False)
    with fprev.reproduce(server):
        before = model(X)
        model.layers[1].weight.numpy()[:] *= -1
        after = model(X)
    assert same(after, as_there(model, X)) and not same(after, before)


def test_the_real_operator_is_not_run():
    calls = []

    @torch.library.custom_op("planted::counted", mutates_args=())
    def counted(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        calls.append(x)
        return in_turn(x, w, range(len(w)))

    model = Stack(counted).requires_grad_(False)
    recording = fprev.record(lambda: model(X))
    calls.clear()
    with fprev.reproduce(recording):
        reproduced = model(X)
    assert not calls and same(reproduced, model(X))


def test_a_call_with_no_spec_raises_with_what_would_add_it(server):
    wanted = r"planted.steady\(4x8, 8x8\) in float32, in layers.0.*fprev record.*fprev merge"
    four = randn(4, WIDTH)
    with pytest.raises(fprev.UnexplainedError, match=wanted), fprev.reproduce(server):
        MODEL(four)
    with pytest.raises(fprev.UnexplainedError, match=r"aten.tanh\(3x8\)"), fprev.reproduce(server):
        X.tanh()
    with pytest.raises(fprev.UnexplainedError, match="build the model"), fprev.reproduce(server):
        nn.Linear(3, 3)


def test_code_that_catches_the_error_does_not_fall_back_in_silence(server):
    with pytest.raises(fprev.UnexplainedError, match=r"aten.exp"), fprev.reproduce(server):
        try:
            X.exp()
        except Exception:
            X.abs()


def test_another_thread_is_refused(server):
    def run():
        with pytest.raises(fprev.FprevError):
            MODEL(X)

    with pytest.raises(fprev.FprevError, match="another thread"), fprev.reproduce(server):
        thread = threading.Thread(target=run)
        thread.start()
        thread.join()


def test_a_compiled_function_is_reproduced_call_by_call(server):
    def planted_compiler(graph, inputs):
        return lambda x: [x * 0]

    def function(x):
        return x + x

    compiled = torch.compile(function, backend=planted_compiler)
    assert not compiled(X).any()
    with fprev.reproduce(server):
        reproduced = compiled(X)
    assert same(reproduced, X + X)


def test_a_range_and_a_merge_cover_other_shapes():
    def run(rows):
        return MODEL(X.repeat(3, 1)[:rows])

    few, many = (fprev.record(there(run), vary={"rows": each}) for each in (range(1, 4), [7]))
    inputs = [randn(rows, WIDTH, seed=rows) for rows in (1, 2, 3, 7)]
    for recordings in ([few, many], [few.merged(many)]):
        with fprev.reproduce(*recordings):
            reproduced = list(map(MODEL, inputs))
        assert all(same(it, as_there(MODEL, x)) for it, x in zip(reproduced, inputs, strict=True))
    with pytest.raises(fprev.UnexplainedError, match="7x8"), fprev.reproduce(few):
        MODEL(inputs[-1])
    assert fprev.audit(few.merged(many), run)
    with pytest.raises(fprev.FprevError, match="only recordings of one machine"):
        few.merged(fprev.record(run, vary={"rows": [7]}))


@pytest.mark.parametrize(
    "vary, message",
    [
        ({"rows": 3}, "several values"),
        ({"rows": []}, "no values"),
        ({"rows": range(10**9)}, "limit"),
        ({"columns": [1, 2]}, "cannot call"),
        ([1, 2], "keywords"),
    ],
)
def test_bad_ranges(vary, message):
    with pytest.raises(fprev.FprevError, match=message):
        fprev.record(lambda rows=1: MODEL(X[:rows]), vary=vary)


@pytest.mark.parametrize(
    "function, call",
    [
        (lambda: X.index_add(0, torch.tensor([0, 0, 1]), X), "aten.index_add"),
        (lambda: X + torch.randn_like(X), "aten.randn_like"),
        (lambda: torch.linalg.qr(X).R, "aten.linalg_qr"),
    ],
)
def test_calls_that_are_not_covered_are_listed_and_raise(function, call):
    recording = fprev.record(function)
    assert not recording.sufficient and [each.call.partition("(")[0] for each in recording.uncovered] == [call]
    with pytest.raises(fprev.UnexplainedError, match="none could be found"), fprev.reproduce(recording):
        function()


def test_a_run_that_races_or_has_no_specs_cannot_be_reproduced():
    model = Stack(racing)
    with pytest.raises(fprev.UnexplainedError, match="from one time to the next"):
        fprev.reproduce(fprev.record(lambda: model(X))).__enter__()
    with pytest.raises(fprev.FprevError, match="Record it again"):
        fprev.reproduce(fprev.record(lambda: MODEL(X), specs=False)).__enter__()


class Scaling(nn.Module):
    def __init__(self, ulps, persistent=False, dtype=torch.float32):
        super().__init__()
        bits = (1 / torch.arange(3, 3 + WIDTH)).to(dtype).view(getattr(torch, f"int{8 * dtype.itemsize}"))
        self.register_buffer("scales", (bits + ulps).view(dtype), persistent=persistent)
        self.first = nn.Identity()

    def forward(self, x):
        return self.first(x) * self.scales


def test_a_buffer_that_was_computed_while_loading_is_mended_or_named():
    recorded = Scaling(0)
    recording = fprev.record(lambda: recorded(X))
    rounded_otherwise = Scaling(torch.tensor([0, 1, -1, 2, 0, -3, 0, 3], dtype=torch.int32))
    own = rounded_otherwise.scales
    with fprev.reproduce(recording):
        reproduced = rounded_otherwise(X)
    assert same(reproduced, recorded(X)) and not same(reproduced, rounded_otherwise(X))
    assert rounded_otherwise.scales is own
    configured_otherwise = Scaling(8)
    with pytest.raises(fprev.UnexplainedError, match=r"Scaling.scales"), fprev.reproduce(recording):
        configured_otherwise(X)


def test_a_buffer_is_mended_where_forward_is_called_directly():
    recorded, other = Scaling(0), Scaling(1)
    with fprev.reproduce(fprev.record(lambda: recorded.forward(X))):
        reproduced = other.forward(X)
    assert same(reproduced, recorded(X))


def test_a_narrow_buffer_is_never_mended():
    recorded, other = (Scaling(ulps, dtype=torch.bfloat16) for ulps in (0, 1))
    recording = fprev.record(lambda: recorded(X))
    assert [each.last_bits for each in recording.kernels.buffers] == [""]
    with pytest.raises(fprev.UnexplainedError, match=r"Scaling.scales"), fprev.reproduce(recording):
        other(X)


def test_a_stored_buffer_may_be_any_other_but_not_nearly_the_same():
    recorded, near, far = (Scaling(ulps, persistent=True) for ulps in (0, 1, 1000))
    recording = fprev.record(lambda: recorded(X))
    with fprev.reproduce(recording):
        reproduced = far(X)
    assert same(reproduced, far(X))
    with pytest.raises(fprev.UnexplainedError, match="a few ulps"), fprev.reproduce(recording):
        near(X)
    assert "other bits in the weight scales" in fprev.audit(recording, lambda: near(X)).reason


def test_a_switch_that_the_run_sets_chooses_the_kernel():
    def switched(x):
        return as_there(MODEL, x)

    plain, other = (fprev.record(lambda run=run: run(X)) for run in (MODEL, switched))
    with pytest.raises(fprev.UnexplainedError, match="other switches"), fprev.reproduce(plain):
        switched(X)
    with fprev.reproduce(plain, other):
        reproduced = MODEL(X), switched(X)
    assert same(reproduced[0], MODEL(X)) and same(reproduced[1], switched(X)) and not same(*reproduced)


@torch.library.custom_op("planted::by_alignment", mutates_args=())
def by_alignment(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return in_turn(x, w, range(len(w))[:: -1 if w.data_ptr() % 64 else 1])


def shifted(tensor):
    return torch.cat([torch.zeros(1), tensor.flatten()])[1:].view(tensor.shape)


def test_an_input_whose_alignment_matters_must_lie_as_it_did():
    model = Stack(by_alignment).requires_grad_(False)
    layer, x = model.layers[0], shifted(X)
    recording, expected = fprev.record(lambda: layer(X)), layer(X)
    layer.weight.data = shifted(layer.weight)
    assert not same(layer(X), expected)
    with fprev.reproduce(recording):
        assert same(layer(x), expected)  # it is the recorded weight, which was only loaded another way
    layer.weight.data = shifted(layer.weight * 2)
    with pytest.raises(fprev.UnexplainedError, match="where in memory"), fprev.reproduce(recording):
        layer(X)


@pytest.mark.parametrize(
    "function",
    [
        lambda: torch.mm(X, X.T, out=torch.empty(0)),
        lambda: torch.view_as_complex(X.view(3, -1, 2)).sgn(),
        lambda: torch.view_as_complex(X.view(3, -1, 2)).abs(),
        lambda: torch.ops.aten.native_batch_norm_backward(X, X, *X, X[0, :0], X[0, :0], False, 1, [True] * 3),
    ],
)
def test_no_call_that_rounds_slips_past(server, function):
    with pytest.raises(fprev.UnexplainedError, match="has no spec"), fprev.reproduce(server):
        function()


def test_a_gradient_raises_though_its_norm_is_covered():
    x = X.clone().requires_grad_()
    recording = fprev.record(lambda: nn.functional.layer_norm(x, [WIDTH]))
    with pytest.raises(fprev.UnexplainedError, match="layer_norm_backward"), fprev.reproduce(recording):
        nn.functional.layer_norm(x, [WIDTH]).backward(X)


def test_whole_numbers_keep_their_dtypes_and_values():
    counts = torch.arange(5)
    recording = fprev.record(lambda: (counts**2.0, counts / 3, X * 7))
    with fprev.reproduce(recording):
        assert (counts**2).dtype == torch.int64
    with pytest.raises(fprev.UnexplainedError, match="float64 cannot hold"), fprev.reproduce(recording):
        X * (2**60 + 2**36 + 1)


def test_the_error_says_what_the_recording_has(server):
    by_columns, four = X.T.contiguous().T, randn(4, WIDTH)
    with pytest.raises(fprev.UnexplainedError, match=r"\.contiguous\(\)"), fprev.reproduce(server):
        by_columns + X
    with pytest.raises(fprev.UnexplainedError, match=r"It has aten.add\(3x8, 3x8\)"), fprev.reproduce(server):
        four + four


@torch.no_grad()
def test_a_fused_layer_comes_with_the_way_to_see_inside():
    layer, x = nn.TransformerEncoderLayer(WIDTH, 2, 4, batch_first=True).eval(), X[None]
    (uncovered,) = fprev.record(lambda: layer(x)).uncovered
    assert "set_fastpath_enabled(False)" in uncovered.reason


ELEMENTWISE = {
    "hard": lambda x, y: nn.functional.hardswish(x) * nn.functional.hardsigmoid(y),
    "a factor": lambda x, y: torch.add(x, y, alpha=0.3),
    "numbers": lambda x, y: 1.7 - x / 3.1 * y,
    "in place": lambda x, y: x.clone().mul_(y).sub_(y[:1]),
    "two dtypes": lambda x, y: x.bfloat16() * y + x.half().float(),
    "strided": lambda x, y: x.T.sigmoid() * y.T,
    "a tail": lambda x, y: nn.functional.silu(x.flatten()[:101]),
    "narrow": lambda x, y: nn.functional.gelu(x.bfloat16()) / y.bfloat16(),
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_calls_hold_on_values_of_every_size(name):
    function = ELEMENTWISE[name]
    x, y = randn(5, 37), randn(5, 37, seed=2)
    recording = fprev.record(lambda: function(x, y))
    assert recording.sufficient, recording.uncovered
    for seed in range(40):
        x, y = (randn(5, 37, seed=seed + each) * 2.0 ** (seed % 20 - 12) for each in (100, 200))
        with fprev.reproduce(recording):
            reproduced = function(x, y)
        assert same(reproduced, function(x, y)) and reproduced.stride() == function(x, y).stride()


def _first_result(document):
    return document["kernels"]["kernels"][0]["results"][0]


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda it: _first_result(it).update(shape=[2**30, 2**30], strides=[2**30, 1]), "limit"),
        (lambda it: _first_result(it).update(strides=[0, 0]), "overlap"),
        (lambda it: _first_result(it).update(strides=[1]), "do not fit"),
        (lambda it: _first_result(it).update(dtype="object"), "dtype"),
        (lambda it: _first_result(it)["method"].update(specs=[99]), "a spec that does not exist"),
        (lambda it: _first_result(it)["method"].update(operands=[5, 6]), "damaged"),
        (lambda it: _first_result(it)["method"].update(sizes=[1, 1]), "damaged"),
        (lambda it: it["kernels"]["specs"][0].pop("classes"), "damaged"),
        (lambda it: it.update(kernels=[]), "recording"),
        (lambda it: _first_result(it).update(name="1"), "first result"),
        (lambda it: it["kernels"]["kernels"][1]["results"][0].update(shape=[8, 3], strides=[3, 1]), "other shapes"),
    ],
)
def test_damaged_kernels(cli, server, change, message):
    with pytest.raises(fprev.FprevError, match=message), fprev.reproduce(rewritten(server, change)):
        MODEL(X)


def test_an_oversized_recording(server, monkeypatch):
    monkeypatch.setattr(limits, "MOST_SPEC_BYTES", 1000)
    with pytest.raises(fprev.FprevError, match="past the limit"), fprev.reproduce(server):
        MODEL(X)


def test_hashes_alone_are_explained_completely(server):
    assert not fprev.load(server).tensors
    for sides in ([server, lambda: MODEL(X)], [lambda: MODEL(X), server]):
        report = fprev.explain(*sides, try_fixes=True)
        assert report.complete and report.only_rounding
        found = [(each.module, *each.causes, each.observed, each.proof) for each in report.sources]
        assert found == [("layers.1", "order", True, "replay"), ("layers.3", "order", True, "replay")]
        working = {each.fix for each in report.fixes if each.same}
        assert {"--set onednn=false", "with fprev.reproduce(the recording)"} <= working


RUNS = """
import torch
from tests.support.models import WIDTH, Stack, by_onednn, randn

MODEL, X = Stack(by_onednn, by_onednn), randn(9, WIDTH)

def run(rows=2):
    return {"logits": MODEL(X[:rows])}

def uncovered():
    return torch.linalg.qr(X).R
"""


def test_the_commands(cli):
    Path("runs.py").write_text(RUNS)
    done = cli("record runs.py:run --set onednn=false --vary rows=2..3 -o few.fprev")
    assert done.status == 0 and "sufficient to reproduce" in done.out
    assert json.loads(cli("record runs.py:run --set onednn=false --arg rows=9 -o nine.fprev --json").out)["sufficient"]
    missing = cli("replay few.fprev runs.py:run --arg rows=9")
    assert missing.status == 3 and "9x8" in missing.err
    assert cli("merge few.fprev nine.fprev -o all.fprev").status == 0
    assert cli("replay all.fprev runs.py:run --arg rows=9 -o logits.safetensors").status == 0
    model = Stack(by_onednn, by_onednn).requires_grad_(False)
    (logits,) = load_file("logits.safetensors").values()
    assert same(logits, as_there(model, randn(9, WIDTH)))
    assert cli("audit all.fprev runs.py:run").status == 0
    assert cli("replay all.fprev runs.py:run -o sent.npy").status == 0
    assert cli("audit all.fprev runs.py:run --output sent.npy").status == 0
    np.save("forged.npy", np.nextafter(np.load("sent.npy"), np.float32(9)))
    forged = cli("audit all.fprev runs.py:run --output forged.npy")
    assert forged.status == 1 and "are not the run's" in forged.out
    assert cli("audit all.fprev runs.py:run --arg rows=3").status == 2
    assert "NOT SUFFICIENT" in cli("record runs.py:uncovered -o other.fprev").out
    assert "cannot vary" in cli("record runs.py:run --vary threads=1,2 -o other.fprev").err
    assert "overwrite" in cli("merge few.fprev nine.fprev -o few.fprev").err
