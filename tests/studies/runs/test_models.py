"""`fprev.explain` finds each planted source of a model, with its cause, and no other."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import fprev
from fprev.model import limits
from fprev.studies.runs.fixes.padding import CallPadding, PaddingHook
from fprev.studies.runs.sides.opening import Sides
from tests.support import ROOT, models
from tests.support.models import WIDTH, Stack, by_batch, randn, steady

X = randn(4, WIDTH)


def found(report):
    return [(each.op, each.module, *each.causes) for each in report.sources]


def located(a, b):
    report = fprev.explain(a, b, causes=False)
    assert report.complete, str(report)
    return [(each.op, each.module) for each in report.sources]


def test_planted_orders_are_listed_and_replayed():
    model = Stack(steady, by_batch, steady, by_batch)
    report = fprev.explain(lambda: model(X[:1]), lambda: model(X)[:1])
    assert (report.same, report.complete) == (False, True)
    assert found(report) == [("planted.by_batch", f"layers.{each}", "order") for each in (1, 3)]
    assert {each.proof for each in report.sources} == {"replay"}
    assert report.sources[0].diff is report.sources[1].diff and report.sources[0].diff.same is False
    assert str(report).splitlines()[9:13] == [
        "2 calls (planted.by_batch): order",
        "  in layers.*",
        "  A  right to left",
        "  B  left to right",
    ]
    moved = (model(X[:1]) - model(X)[:1]).abs()
    assert (report.outputs[0].gap.count, report.outputs[0].gap.largest) == (moved.count_nonzero(), moved.max())


def test_equal_runs_have_no_source():
    model = Stack(steady, steady)
    report = fprev.explain(lambda: model(X[:1]), lambda: model(X)[:1])
    assert (report.same, report.complete, report.sources) == (True, True, ())


def test_a_weight():
    model, other = Stack(steady, steady, steady), Stack(steady, steady, steady)
    other.layers[1].weight.data[2, 3] += 2**-12
    report = fprev.explain(lambda: model(X), lambda: other(X))
    assert report.complete and found(report) == [("planted.steady", "layers.1", "inputs")]
    assert report.sources[0].note == "the weight layers.1.weight differs"


def test_a_call_whose_input_differs_may_be_a_source_too():
    model, other = Stack(by_batch), Stack(by_batch)
    other.layers[0].weight.data[2, 3] += 1
    assert [each[2:] for each in found(fprev.explain(lambda: model(X[:1]), lambda: other(X)[:1]))] == [
        ("inputs",),
        ("order",),
    ]


def test_an_input_is_reported_once():
    model, other = Stack(steady, steady), X + 2**-10
    assert found(fprev.explain(lambda: model(X), lambda: model(other))) == [("aten.clamp", "Stack", "inputs")]


def test_a_dropout():
    model = Stack(steady, steady, dropout=0.5)
    report = fprev.explain(lambda: model(X), lambda: model(X))
    assert report.complete and found(report) == [("aten.bernoulli_", "drop", "random")]


def test_runs_that_seed_themselves_agree():
    model = Stack(steady, dropout=0.5)
    assert fprev.explain(*[lambda: (torch.manual_seed(1), model(X))[1]] * 2).same


def test_a_race():
    model = Stack(steady, models.racing, steady)
    report = fprev.explain(lambda: model(X), lambda: model(X))
    assert report.complete and found(report) == [("planted.racing", "layers.1", "nondeterministic")]


def test_a_side_that_varies_outside_pytorch():
    def run():
        return steady(X[:, np.random.permutation(WIDTH).tolist()], randn(WIDTH, 2))

    assert found(fprev.explain(run, run)) == [("aten.index", "", "nondeterministic")]


def attention(tokens, mask, is_fused):
    x = steady(tokens, randn(WIDTH, WIDTH) / 3)[None, None]
    if is_fused:
        return functional.scaled_dot_product_attention(x, x, x, mask)[0, 0]
    scores = x @ x.mT
    return ((scores if mask is None else scores.masked_fill(~mask, -torch.inf)).softmax(-1) @ x)[0, 0]


@pytest.mark.parametrize("is_fused", [True, False])
def test_a_missing_mask_is_not_rounding_and_comes_first(is_fused):
    tokens, mask = randn(9, WIDTH), torch.arange(9)[None] < 5
    head = Stack(by_batch)

    def run(length, mask):
        return lambda: attention(torch.cat([head(tokens[: 1 + (length > 5)])[:1], tokens[1:length]]), mask, is_fused)[
            :5
        ]

    report = fprev.explain(run(5, None), run(9, None), causes=False)
    faults = [each.op for each in report.sources if "not rounding" in each.causes]
    assert faults == (
        ["aten._scaled_dot_product_flash_attention_for_cpu"] if is_fused else ["aten._softmax", "aten.bmm"]
    )
    assert (report.complete, report.only_rounding) == (True, False)
    assert [each.op for each in report.sources][: len(faults) + 1] == [*faults, "planted.by_batch"]
    assert str(report).splitlines()[9].endswith(": not rounding")
    assert not any(each.causes for each in fprev.explain(run(5, None), run(9, mask), causes=False).sources)


def test_a_mean_over_padding_is_not_rounding_but_a_sum_over_zeros_is():
    x = randn(5, WIDTH)
    padded = torch.cat([x, torch.zeros(60, WIDTH)])
    assert found(fprev.explain(lambda: x.mean(0), lambda: padded.mean(0))) == [("aten.mean", "", "not rounding")]
    x = randn(301)
    x -= x.mean()  # so that rounding is all there is to its sum
    padded = torch.cat([torch.zeros(3), x, torch.zeros(500)])
    assert fprev.explain(lambda: x.sum(), lambda: padded.sum()).only_rounding is True
    report = fprev.explain(lambda: models.by_length(x), lambda: models.by_length(padded))
    assert found(report) == [("planted.by_length", "", "order")] and report.only_rounding is True


def test_another_constant():
    report = fprev.explain(*(lambda eps=eps: functional.layer_norm(X, [WIDTH], eps=eps) * 2 for eps in (1e-5, 1e-3)))
    assert found(report) == [("aten.native_layer_norm", "", "not rounding", "inputs")]
    assert "eps is 1e-05 in A, and 0.001 in B" in report.sources[0].note


@pytest.mark.parametrize(
    "alone, batched",
    [
        (lambda f, x: f(x[2:3]), lambda f, x: f(x)[2:3]),
        (lambda f, x: f(x)[2:3], lambda f, x: f(x[2:3])),
        (lambda f, x: f(x[1]), lambda f, x: f(x)[1]),
        (lambda f, x: f(x[:1]), lambda f, x: f(x[:1].expand(3, -1))[:1]),
        (lambda f, x: f(x[3:][None]), lambda f, x: f(x.reshape(2, 2, -1))[1:, 1:]),
        (lambda f, x: torch.cat([f(row[None]) for row in x]), lambda f, x: f(x)),
    ],
    ids=["middle", "larger first", "no batch axis", "repeated", "two axes", "one by one"],
)
def test_a_sample_is_found_wherever_it_lies(alone, batched):
    model = Stack(steady, by_batch, steady)
    assert set(located(lambda: alone(model, X), lambda: batched(model, X))) == {("planted.by_batch", "layers.1")}


@pytest.mark.parametrize("seed", range(12))
def test_random_plants_in_random_batches_and_paddings(seed):
    """A difference planted in the small run's result is a source there, whatever the slices."""
    draw = random.Random(seed)
    batch, length, depth = draw.randint(2, 4), draw.randint(3, 6), draw.randint(2, 5)
    first, rows = draw.randrange(batch), draw.randint(1, length - 1)
    start = draw.randint(0, length - rows)
    planted = sorted(draw.sample(range(depth), draw.randint(1, depth)))
    x, part = randn(batch, length, WIDTH, seed=seed), (slice(first, first + 1), slice(start, start + rows))
    model = Stack(*(models.by_onednn if number in planted else steady for number in range(depth)))
    sides = [fprev.Run(lambda: model(x[part]), settings={"onednn": False}), lambda: model(x)[part]]
    assert located(*draw.sample(sides, 2)) == [("planted.by_onednn", f"layers.{each}") for each in planted]
    assert torch.backends.mkldnn.enabled


def test_in_place_operators_and_several_results():
    w = randn(WIDTH, WIDTH)

    def run(x):
        kept, x = models.two_results(x, w)
        models.in_place(x, w)
        x[:, :4] += kept[:, 4:]
        return steady(x.relu_(), w)[:1]

    report = fprev.explain(lambda: run(X[:1]), lambda: run(X))
    assert report.complete and found(report) == [
        ("planted.two_results", "", "order"),
        ("planted.in_place", "", "order"),
    ]


def test_a_backward_pass_leaves_no_gradient():
    model, alone, batch = Stack(steady, steady), X[:1].clone().requires_grad_(), X.clone().requires_grad_()

    def run(x):
        model(x).backward(X[: len(x)])
        return x.grad[:1]

    sources = located(lambda: run(alone), lambda: run(batch))
    assert sources == [("planted.by_batch", f"layers.{each} (backward)") for each in (1, 0)]
    assert alone.grad is None and batch.grad is None


def test_training_leaves_weights_statistics_random_states_and_switches():
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.Dropout(), nn.Linear(WIDTH, 2))
    model(X).sum().backward()
    optimiser = torch.optim.SGD(model.parameters(), 0.1)

    def step():
        torch.set_num_threads(torch.get_num_threads() + 1)
        model(X * random.random() ** 0 * np.random.rand() ** 0).square().sum().backward()
        optimiser.step()
        return model[0].weight

    def state():
        tensors = [*model.state_dict().values(), *(each.grad for each in model.parameters()), torch.get_rng_state()]
        return [each.tolist() for each in tensors], random.getstate(), np.random.get_state()[2], torch.get_num_threads()

    before = state()
    assert found(fprev.explain(step, step)) == [("aten.bernoulli_", "2", "random")]
    assert state() == before


def test_autocast_against_float32():
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 2))
    report = fprev.explain(lambda: model(X), torch.autocast("cpu", torch.bfloat16)(lambda: model(X)))
    assert report.complete and found(report) == [("aten.addmm", each, "precision") for each in "01"]


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu", torch.bfloat16)])
def test_under_a_mode_of_pytorchs(mode):
    first, second, linear = Stack(by_batch), nn.Identity(), nn.Linear(WIDTH, WIDTH)
    linear.weight.data = torch.eye(WIDTH)
    run = mode()(lambda x: second(linear(first(x)))[:1])
    assert located(lambda: run(X[:1]), lambda: run(X)) == [("planted.by_batch", "layers.0")]


def test_a_stretch_of_other_operators():
    first, last = Stack(steady), Stack(by_batch)
    report = fprev.explain(lambda: last(first(X[:1]) / 3), lambda: last(first(X) * 0.1 / 0.3)[:1])
    assert report.complete and [each.causes for each in report.sources][-1] == ("order",)
    report = fprev.explain(lambda: last(first(X).relu()), lambda: last(first(X).abs().neg()))
    assert report.complete and found(report) == [("aten.relu", "", "not rounding", "operators")]
    assert report.sources[0].note == "A calls relu, clamp, where B calls abs, neg, clamp"


@pytest.mark.parametrize(
    "a, b",
    [
        (lambda x, w: x @ w, lambda x, w: x[:, :32] @ w[:32] + x[:, 32:] @ w[32:]),
        (lambda x, w: (x + x.flip(0)) + w[:, :4].T, lambda x, w: x + (x.flip(0) + w[:, :4].T)),
        (lambda x, w: (x[:1] - x[:1].max()).softmax(1), lambda x, w: (x - x.max()).softmax(1)[:1]),
        (lambda x, w: (x[:1].mean(), x[:1] * 3)[1], lambda x, w: (x.mean(), x[:1] * 3)[1]),
    ],
    ids=["split sum", "regrouped", "another shift", "reaches no output"],
)
def test_work_that_is_split_another_way_is_only_rounding(a, b):
    x, w = randn(4, 64, seed=3), randn(64, 16)
    report = fprev.explain(lambda: a(x, w), lambda: b(x, w), causes=False)
    assert report.complete and all(each.gap.largest < 1e-4 for each in report.sources)
    assert {cause for each in report.sources for cause in each.causes} <= {"operators", "order"}
    assert report.only_rounding is True


def test_experts_are_paired_with_themselves():
    experts = Stack(by_batch, by_batch, by_batch)

    def run(x, chosen):
        total = torch.zeros_like(x)
        for number, expert in enumerate(experts.layers):
            if len(rows := (chosen == number).nonzero()[:, 0]):
                total.index_add_(0, rows, expert(x[rows]))
        return total[:1]

    chosen = torch.tensor([2, 0, 2, 1])
    assert located(lambda: run(X[:1], chosen[:1]), lambda: run(X, chosen)) == [("planted.by_batch", "Layer")]


def test_an_output_is_never_sought_among_other_samples():
    x = torch.tensor([[1.0, 2.0], [9.0, 11.0], [0.0, 3.0], [0.0, 5.0]])
    report = fprev.explain(*(lambda rows=rows: (rows - rows.mean(0) + x[0]).argmax(1) for rows in (x[:1], x)))
    assert report.same is False and "not rounding" in report.sources[0].causes


def test_numbers_beside_tensors_count():
    assert fprev.explain(*(lambda it=it: {"y": X + 1, "loss": it} for it in (1.0, 2.0))).same is False
    with pytest.raises(fprev.FprevError, match="A returns a where B returns c"):
        fprev.explain(lambda: {"a": X + 1, "b": X}, lambda: {"b": X + 1, "c": X})


def test_a_narrower_dtype_hides_no_weight_and_no_mask():
    wide, narrow = Stack(steady), Stack(steady).bfloat16()
    narrow.layers[0].weight.data[0, 0] += 1
    report = fprev.explain(lambda: wide(X), lambda: narrow(X.bfloat16()), causes=False)
    assert [each.module for each in report.sources if "inputs" in each.causes] == ["layers.0"]
    short = X.bfloat16()
    assert found(fprev.explain(lambda: X[:2].mean(0), lambda: short.mean(0))) == [("aten.mean", "", "not rounding")]


def test_a_weight_that_only_a_stretch_reads():
    linear, other = nn.Linear(WIDTH, 3), nn.Linear(WIDTH, 3)
    other.load_state_dict(linear.state_dict())
    other.weight.data[0] *= 1.004
    report = fprev.explain(lambda: linear(X), lambda: X @ other.weight.T + other.bias, causes=False)
    assert [each.causes for each in report.sources] == [("inputs",), ("operators",)] and not report.complete


def test_what_a_run_rebinds_is_put_back():
    model = Stack(steady).eval()
    weight = model.layers[0].weight
    weight.grad = gradient = torch.ones_like(weight)
    before = weight.tolist()

    def narrow():
        model.zero_grad()
        model.scale = torch.tensor([10.0]).div_(10)
        return model.bfloat16().train()(X.bfloat16() * model.scale.bfloat16())

    assert fprev.explain(lambda: model(X), narrow, causes=False).outputs[0].gap.largest < 0.1
    assert weight.tolist() == before and weight.grad is gradient
    assert not model.training and not hasattr(model, "scale")


def test_what_forcing_did_not_prove_is_not_complete():
    model = Stack(steady)
    for other in (lambda: model(X)[1:2], lambda: model(X)[:1].neg()):
        report = fprev.explain(lambda: model(X)[:1], other)
        assert (report.same, report.complete, len(report.sources)) == (False, False, 1)
        assert "THERE MAY BE MORE" in str(report)


def test_a_region_that_cannot_be_seen():
    def hidden(x, factor):
        x = x.clone()
        x.numpy()[:] *= np.float32(factor)
        return x

    w = randn(WIDTH, WIDTH)
    report = fprev.explain(*(lambda it=it: steady(hidden(steady(X, w), it), w) for it in (1, 1 + 2**-20)))
    assert (report.complete, report.only_rounding, found(report)) == (False, None, [("opaque", "", "unknown")])
    assert "where fprev cannot see" in report.sources[0].note
    assert not fprev.explain(*(lambda it=it: hidden(steady(X, w), it) for it in (1, 1 + 2**-20))).complete


def test_a_compiled_function_runs_compiled():
    def nudging(graph, examples):
        return lambda x: [torch.from_numpy(np.nextafter(x.numpy() * 2, np.float32(9)))]

    w, compiled = randn(WIDTH, WIDTH), torch.compile(lambda x: x * 2, backend=nudging)
    report = fprev.explain(lambda: steady(X * 2, w), lambda: steady(compiled(X), w))
    assert (report.complete, report.only_rounding, found(report)) == (False, None, [("opaque", "", "unknown")])
    assert "compiled region" in report.sources[0].note


def test_real_kernels_are_replayed():
    """Whether they differ depends on the processor; if they do, the specs must give the real outputs."""
    x, linear, convolution = randn(20, 96), nn.Linear(96, 300), nn.Conv2d(4, 6, 1)
    report = fprev.explain(
        lambda: (linear(x[7:8]), convolution(x.reshape(20, 4, 4, 6)[7:8])),
        lambda: (linear(x)[7:8], convolution(x.reshape(20, 4, 4, 6))[7:8]),
    )
    assert report.complete and report.same == (not report.sources)
    assert all(each.proof == "replay" and "unknown" not in each.causes for each in report.sources)


def test_a_weight_at_an_odd_byte_is_called_again_where_it_lay():
    """As one that is mapped from a checkpoint may."""
    memory = np.zeros(4 * WIDTH * WIDTH + 2, np.uint8)
    weight = torch.frombuffer(memory, dtype=torch.float32, offset=2).reshape(WIDTH, WIDTH)
    weight.copy_(randn(WIDTH, WIDTH))
    report = fprev.explain(lambda: models.by_address(X, weight), lambda: models.by_address(X, weight.clone()))
    assert found(report) == [("planted.by_address", "", "order")] and report.sources[0].proof == "replay"


def test_scores_of_a_narrow_attention_are_revealed_from_its_log_sums():
    q, k, v = (randn(1, 2, 4, 16, seed=seed).bfloat16() for seed in range(3))
    recording = fprev.record(lambda: functional.scaled_dot_product_attention(q, k, v, is_causal=True))
    (profile,) = recording.profiles.values()
    assert recording.specs[profile.trees["scores"]].tree.n == 16


def test_tensors_past_the_budget_go_to_a_file_that_has_no_name(monkeypatch, tmp_path):
    """So a run that is killed leaves none of them on the disk."""
    monkeypatch.setattr(limits, "MOST_TRACE_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    model = Stack(steady, by_batch)

    def batched():
        assert not list(tmp_path.iterdir())
        return model(X)[:1]

    assert located(lambda: model(X[:1]), batched) == [("planted.by_batch", "layers.1")]
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    with pytest.raises(fprev.FprevError, match="TMPDIR"):
        fprev.explain(batched, batched)


def test_fixes_are_run_and_counted():
    model = Stack(models.by_threads, by_batch)
    sides = (fprev.Run(run, settings={"threads": 2}) for run in (lambda: model(X[:1]), lambda: model(X)[:1]))
    steadier = Stack(steady, by_batch)
    left_at_one_thread = (steadier(X[:1]) - steadier(X)[:1]).abs().max()
    fixes = {each.fix: each for each in fprev.explain(*sides, try_fixes=True, causes=False).fixes}
    assert [fixes[f"--set {each}"].sources for each in ("threads=1", "onednn=false")] == [1, 2]
    assert fixes["--set threads=1"].cost > 0
    assert fixes["--set threads=1"].gap.largest == left_at_one_thread
    assert fixes["MKL_CBWR=COMPATIBLE"].sources is None and "as text" in fixes["MKL_CBWR=COMPATIBLE"].note


def test_padding_mends_a_real_product():
    x, w = randn(6, 200), randn(200, 70)
    report = fprev.explain(lambda: x[:1] @ w, lambda: (x @ w)[:1], try_fixes=True, causes=False)
    paddings = [(each.sources, each.same) for each in report.fixes if each.fix.startswith("pad")]
    assert paddings == ([] if report.same else [(0, True)])


@pytest.mark.parametrize(
    "run, message",
    [
        (lambda: X.nothing(), "raised AttributeError"),
        (lambda: X @ X, "raised RuntimeError"),
        (lambda: X.sum() and None, "returns nothing"),
        (lambda x: x, "missing a required argument"),
        (lambda: (X + 1, X + 2), "A returns one tensor where B returns 0, 1"),
        (X, "a run is a function"),
        ("x.sum()", "is no run"),
        ("none.fprev", "none.fprev"),
    ],
)
def test_bad_runs(run, message):
    with pytest.raises(fprev.FprevError, match=message):
        fprev.explain(lambda: X + 1, run)


def test_the_guard_of_batch_invariance():
    fprev.testing.assert_batch_invariant(Stack(steady), x=X)
    with pytest.raises(AssertionError, match=r"(?s)sample 0 gives other bits.*by_batch\): order"):
        fprev.testing.assert_batch_invariant(Stack(by_batch), X)
    with pytest.raises(AssertionError, match="sample 3"):
        fprev.testing.assert_batch_invariant(lambda x: x * (torch.arange(len(x)) < 3)[:, None], X)


# The command


RUNS = f"""
import os, sys
sys.path.insert(0, {str(ROOT)!r})
import torch
from tests.support.models import *

model, x = Stack(steady, by_batch, by_onednn), randn(4, WIDTH)
if "LOADS" in os.environ:  # as unseeded weights would, these differ each time the file is run
    os.environ["LOADS"] += "."
    model.layers[0].weight.data *= len(os.environ["LOADS"])
model.layers[2]._modules["<b>"] = None

def alone():
    return model(x[:1])

def batched(batch=4):
    with torch.backends.mkldnn.flags(enabled="PLANT" not in os.environ, allow_tf32=None):
        return model(x[:batch])[:1]
"""


def test_the_command_shares_one_file_and_writes_a_page(cli, monkeypatch):
    monkeypatch.setenv("LOADS", "")
    Path("runs.py").write_text(RUNS)
    done = cli("explain runs.py:alone runs.py:batched --json -o page.html -o report.txt")
    answer = json.loads(done.out)
    assert (done.status, answer["complete"]) == (1, True)
    assert [(each["module"], each["causes"]) for each in answer["sources"]] == [("layers.1", ["order"])]
    assert '<a href="#case-0">order</a>' in Path("page.html").read_text()
    assert Path("report.txt").read_text().startswith("different, but only rounding")
    assert cli("explain runs.py:batched --vary batch=2,3").status == 0


def test_a_side_in_another_process(cli):
    Path("runs.py").write_text(RUNS)
    answer = json.loads(cli("explain runs.py:alone runs.py:batched --b-env PLANT=1 --json").out)
    assert answer["complete"]
    assert [(it["module"], it["causes"], it["proof"]) for it in answer["sources"]] == [
        (f"layers.{each}", ["order"], "replay") for each in (1, 2)
    ]


def test_calls_are_padded_in_another_process(cli):
    hook = PaddingHook([CallPadding("planted.by_batch", {"x": (1, WIDTH), "w": (WIDTH, WIDTH)}, {"x": 0}, 0, 2)])
    Path("runs.py").write_text(RUNS)
    alone, batched = (fprev.Run(f"runs.py:{name}", variables={"ELSEWHERE": "1"}) for name in ("alone", "batched"))
    with Sides([alone, batched]) as sides:
        opened = sides.live(alone), sides.live(alone, [hook]), sides.live(batched)
        plain, padded, wanted = (side.baseline().returned[0].digest for side in opened)
    assert plain != padded == wanted


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {kind: models.tiny_transformer(tmp_path_factory.mktemp(kind), kind) for kind in ("llama", "bert", "resnet")}


@pytest.mark.parametrize(
    "kind, vary",
    [("llama", "padding=0,20"), ("llama", "decode=false,true"), ("bert", "padding=0,20"), ("resnet", "batch=1,3")],
)
def test_transformers_models_differ_only_by_rounding(cli, folders, kind, vary):
    tokens = "" if kind == "resnet" else "--arg tokens=9 --arg batch=2"
    answer = json.loads(cli(f"explain {folders[kind]} --vary {vary} {tokens} --no-causes --json").out)
    assert answer["complete"] and answer["only_rounding"] and answer["sides"][0]["unpaired"] <= 2
    assert all(not each["causes"] and each["gap"]["largest"] < 1e-4 for each in answer["sources"])


@pytest.mark.parametrize(
    "line, message",
    [
        ("{bert} --vary decode=false,true", "causal language model"),
        ("{resnet} --vary padding=0,1", "takes images"),
        ("{bert} --vary batch=1,2,3", "two values"),
        ("{bert} --vary batch=0,1", "whole number"),
        ("{bert} --vary bach=1,2", "takes no bach"),
        ("{bert} --arg tokens=600", "at most 512"),
        ("{bert} --set thread=1", "did you mean"),
        (". --vary batch=1,2", "config.json"),
        ("{bert} -o report.svg", ".html"),
    ],
)
def test_bad_commands(cli, folders, line, message):
    done = cli(f"explain {line.format(**folders)}")
    assert done.status == 2 and message in done.err


def test_no_code_of_a_models_folder_is_run(cli):
    Path("model").mkdir()
    Path("model/own.py").write_text("open('ran', 'w')")
    Path("model/config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    assert cli("explain model").status == 2 and not Path("ran").exists()
