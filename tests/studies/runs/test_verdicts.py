"""Rounding or a bug, what "same" means, and who is blamed."""

import collections
import copy
import dataclasses
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

import fprev
from tests.support.models import WIDTH, Stack, by_batch, randn, steady
from tests.support.planted_models.cases import case_of
from tests.support.planted_models.judging import faults_of, is_located

X = randn(4, WIDTH)
TOKENS = torch.tensor([[5, 9, 2, 7, 3, 11, 6]])


def explain(a, b, **options):
    return fprev.explain(a, b, causes=False, **options)


def blamed(report):
    """The sources that are more than rounding."""
    return [(each.op, each.module, *each.causes) for each in report.sources if each.only_rounding is not True]


def seeded(build):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return build().eval()


def llama(kind="Llama", **more):
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "pad_token_id": 0, "eos_token_id": None}
    config = getattr(transformers, f"{kind}Config")(**sizes, **heads, initializer_range=0.2, **more)
    return seeded(lambda: getattr(transformers, f"{kind}ForCausalLM")(config)).requires_grad_(False)


# Random models


#: Each of these once had a wrong report.
REGRESSIONS = [1, 40, 74, 78, 89, 94, 107, 110, 206, 268, 311, 351, 367, 368, 470, 540, 547, 605, 808, 886, 891, 920]


@pytest.mark.parametrize("seed", [*REGRESSIONS, *range(1000, 1025)])
def test_a_report_holds_to_what_was_planted(seed):
    case = case_of(seed)
    report = explain(case.a, case.b)
    assert not faults_of(case, report), f"{case.title}\n{report}"
    assert report.only_rounding is (case.bug is None), f"{case.title}\n{report}"
    assert not case.bug or is_located(case, report), f"{case.title}\n{report}"


def test_the_judge_of_those_reports_can_fail():
    case = case_of(206)
    report = explain(case.a, case.b)
    assert faults_of(dataclasses.replace(case, bug=None, module=None), report)[0] == "the verdict is False"
    assert faults_of(dataclasses.replace(case, module="head"), report)


# Rounding or a bug


@pytest.mark.parametrize("kind, more", [("Llama", {}), ("Mixtral", {"num_local_experts": 4})])
def test_a_correct_generation_in_bfloat16_is_only_rounding(kind, more):
    model = llama(kind, **more).bfloat16()

    def generated():
        return model.generate(
            TOKENS, max_new_tokens=4, do_sample=False, output_logits=True, return_dict_in_generate=True
        )

    tokens = generated().sequences
    eager = copy.deepcopy(model)
    eager.set_attn_implementation("eager")
    report = explain(lambda: torch.stack(generated().logits, 1), lambda: eager(tokens).logits[:, 6:-1].float())
    assert (report.same, report.only_rounding, report.complete, blamed(report)) == (False, True, True, [])


def test_a_weight_of_zeros_is_not_found_in_the_padding():
    """Gemma's norms start as zeros, and so do the activations of its padding."""
    model, padded = llama("Gemma2", head_dim=8).bfloat16(), functional.pad(TOKENS, (3, 0))
    positions = (torch.arange(10)[None] - 3).clamp(min=0)
    report = explain(lambda: model(TOKENS).logits, lambda: model(padded, position_ids=positions).logits[:, 3:])
    assert report.complete and blamed(report)[0][1:] == ("model.layers.0.self_attn", "not rounding")


def wrong_epsilon(model):
    model.model.layers[0].input_layernorm.variance_epsilon = 2e-6
    return "aten.add", "model.layers.0.input_layernorm", "not rounding", "inputs"


def wrong_scale(model):
    model.model.layers[1].self_attn.scaling *= 1.002
    return "aten._scaled_dot_product_flash_attention_for_cpu", "model.layers.1.self_attn", "not rounding", "inputs"


def wrong_activation(model):
    model.model.layers[1].mlp.act_fn = nn.GELU()
    return "aten.silu", "model.layers.1.mlp.act_fn", "not rounding", "operators"


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
@pytest.mark.parametrize("plant", [None, wrong_epsilon, wrong_scale, wrong_activation])
def test_another_dtype_hides_no_bug(dtype, plant):
    model = llama()
    other = copy.deepcopy(model).to(dtype)
    planted = [plant(other)] if plant else []
    report = explain(lambda: model(TOKENS).logits, lambda: other(TOKENS).logits)
    assert (report.only_rounding, report.complete, blamed(report)) == (not plant, True, planted)
    assert {each.causes for each in report.sources[len(planted) :]} == {("precision",)}


def test_two_copies_that_are_each_rounded_another_way_are_not_called_a_bug():
    half, brain = (llama().to(dtype) for dtype in (torch.float16, torch.bfloat16))
    report = explain(lambda: half(TOKENS).logits, lambda: brain(TOKENS).logits)
    assert report.only_rounding is None and "neither is the other, rounded" in report.note


def test_a_cache_that_was_filled_before_the_run_is_not_called_a_bug():
    w = randn(WIDTH, WIDTH)
    hidden = (X @ w).tanh() / 3
    report = explain(lambda: ((X @ w).tanh() * (1 / 3)) @ w, lambda: hidden @ w)
    assert (report.same, report.only_rounding) == (False, None) and report.note


@pytest.mark.parametrize("leave", [torch.Tensor.item, torch.Tensor.tolist, lambda x: float(x.float().numpy())])
def test_a_number_that_leaves_the_run_is_not_called_a_bug(leave):
    narrow = X.bfloat16()
    assert explain(lambda: X / leave(X.norm()), lambda: narrow / leave(narrow.norm())).only_rounding is not False


def test_a_choice_that_rounding_tips_is_only_rounding_but_another_threshold_is_not():
    x, table = torch.tensor([[1.0, 1.001, 0.5]]), randn(3, WIDTH)
    narrow = x.bfloat16
    report = explain(lambda: table[(x * 3).argmax(1)], lambda: table[(narrow() * 3).argmax(1)])
    assert (report.same, report.only_rounding) == (False, True)
    report = explain(lambda: X * (X * 2 > 0), lambda: X * (X * 2 > 1))
    assert (report.only_rounding, blamed(report)) == (False, [("aten.gt", "", "not rounding", "inputs")])


def test_tokens_that_agree_in_float64_do_not_clear_a_bug_before_them():
    model = llama()
    other = copy.deepcopy(model).bfloat16()
    planted = wrong_epsilon(other)
    report = explain(*(lambda it=it: it(TOKENS).logits.argmax(-1).tolist() for it in (model, other)))
    assert (report.only_rounding, blamed(report)) == (None, [(*planted[:2], "inputs")])


@torch.library.custom_op("planted::drops_a_term", mutates_args=())
def drops_a_term(x: torch.Tensor) -> torch.Tensor:
    """Only for one row, and never in float64."""
    return x[:, len(x) == 1 and x.dtype != torch.float64 :].sum(1)


def test_a_kernel_that_is_wrong_only_in_its_own_dtype_is_not_called_rounding():
    assert explain(lambda: drops_a_term(X[:1]), lambda: drops_a_term(X)[:1]).only_rounding is None


@pytest.mark.parametrize("mask", [-1e4, -1e9, -1e20, -torch.inf])
def test_a_mask_in_the_outputs_hides_no_bug(mask):
    def run(temperature):
        return lambda: (X / temperature).masked_fill(X < -0.2, mask)

    assert explain(run(1.0), run(1.02)).only_rounding is False
    assert explain(fprev.record(run(1.0), specs=False), run(1.02)).only_rounding is False


def masked(x):
    return (x * 3).masked_fill(X < 0, torch.finfo(x.dtype).min)


def through_a_scaler(layer, scale):
    scaler = torch.amp.GradScaler("cpu", init_scale=scale)
    scaler.scale(layer(X).square().sum()).backward()
    scaler.unscale_(torch.optim.SGD(layer.parameters()))
    return layer.weight.grad


def test_what_is_only_rounding_though_the_calls_are_unlike():
    layer, narrow = seeded(lambda: nn.Linear(WIDTH, 4)), X.bfloat16()
    reloaded = copy.deepcopy(layer).bfloat16().float()
    assert explain(lambda: masked(X), lambda: masked(narrow)).only_rounding is True
    assert explain(lambda: through_a_scaler(layer, 1), lambda: through_a_scaler(layer, 1000)).only_rounding is True
    assert explain(lambda: layer(X), lambda: reloaded(X)).only_rounding is True
    in_parts = explain(lambda: X.square().sum().item(), lambda: sum(each.square().sum().item() for each in X))
    assert in_parts.only_rounding is True


def folded():
    model = seeded(lambda: nn.Sequential(nn.Linear(WIDTH, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 3)))
    model[1].running_var.copy_(randn(6).abs() + 0.1)
    fused = nn.Sequential(nn.utils.fuse_linear_bn_eval(model[0], model[1]), *model[2:])
    return lambda: model(X), lambda: fused(X)


def gelu_to_eight_digits():
    return 0.5 * X * (1 + torch.tanh(0.79788456 * (X + 0.044715 * X**3)))


@pytest.mark.parametrize(
    "a, b",
    [
        folded(),
        (lambda: X * 0.1, lambda: X * torch.tensor(0.1)),
        (lambda: functional.gelu(X, approximate="tanh"), gelu_to_eight_digits),
        (lambda: torch.cdist(X, X), lambda: torch.cdist(X.repeat(9, 1), X)[:4]),
        (lambda: (X * 3).argmax(1), lambda: (X * 3 + 1).argmax(1)),
    ],
    ids=["folded batch norm", "a constant as a tensor", "a short constant", "a root of zero", "a harmless shift"],
)
def test_what_float64_cannot_clear_is_still_not_called_a_bug(a, b):
    report = explain(a, b)
    assert report.only_rounding is not False and not any("not rounding" in each.causes for each in report.sources)


@torch.library.custom_op("planted::nudged_draw", mutates_args=(), tags=torch.Tag.nondeterministic_seeded)
def nudged_draw(size: int) -> torch.Tensor:
    """As one seed gives under two instruction sets."""
    return randn(size) * (1 + 2.0**-22 * torch.backends.mkldnn.enabled)


def test_one_seed_that_rounds_another_way_is_not_called_random():
    report = explain(*(fprev.Run(lambda: nudged_draw(9) * 2, settings={"onednn": it}) for it in (True, False)))
    assert (report.only_rounding, blamed(report)) == (None, [("planted.nudged_draw", "", "function")])


def test_a_fast_path_that_zeroes_padded_rows():
    model = seeded(lambda: nn.Transformer(32, 4, 1, 1, 48, dropout=0.0, batch_first=True))
    source, target, padding = randn(1, 5, 32), randn(1, 4, 32, seed=2), torch.arange(5)[None] >= 3

    def run():
        return model(source, target, src_key_padding_mask=padding).detach()

    report = explain(run, torch.no_grad()(run))
    assert blamed(report) == [("aten.to_padded_tensor", "encoder", "not rounding", "operators")]
    assert report.only_rounding is False and "set_fastpath_enabled(False)" in report.sources[0].note


def test_a_mean_over_each_part_of_a_batch_is_a_bug_in_the_loss():
    model = seeded(lambda: nn.Sequential(nn.Linear(100, 24, bias=False), nn.ReLU(), nn.Linear(24, 10, bias=False)))
    data, labels = randn(32, 100), torch.arange(32) % 10
    labels[:6] = -100

    def gradients(size, reduction):
        def run():
            for x, y in zip(data.split(size), labels.split(size), strict=True):
                loss = functional.cross_entropy(model(x), y, reduction=reduction)
                (loss * size / 32 if reduction == "mean" else loss).backward()
            return {name: weight.grad for name, weight in model.named_parameters()}

        return run

    report = explain(gradients(32, "sum"), gradients(8, "sum"))
    of_gradients = {(each.op, each.module, *each.causes) for each in report.sources if "gradient" in each.module}
    assert of_gradients == {("aten.mm", f"{each}.weight (gradient)", "order") for each in (0, 2)}
    assert (report.only_rounding, report.complete) == (True, True)
    report = explain(gradients(32, "mean"), gradients(8, "mean"))
    assert (report.only_rounding, blamed(report)[0]) == (False, ("aten.nll_loss_forward", "", "not rounding"))


# What "same" means


@dataclasses.dataclass(slots=True)
class Answer:
    text: str
    scores: object


class Tagged(dict):
    def __init__(self, tag):
        super().__init__(y=X)
        self.tag = X * tag


def cache_of(x):
    cache = transformers.DynamicCache()
    cache.update(x[None, None], X[None, None], 0)
    return cache


@pytest.mark.parametrize(
    "make, ours, theirs",
    [
        (lambda count: torch.arange(count)[None], 11, 7),
        (lambda count: list(range(count)), 11, 7),
        (lambda count: [X[0]] * count, 11, 7),
        (lambda shape: torch.zeros(shape), (2, 3), (3, 2)),
        (lambda shape: torch.zeros(shape), (6,), (1, 6)),
        (lambda dtype: torch.ones(3, dtype=dtype), torch.float32, torch.float64),
        (lambda order: (X * 2)[order], [0, 1, 2, 3], [1, 0, 2, 3]),
        (lambda it: cache_of(X * it), 1, 2),
        (lambda it: torch.distributions.Normal(X * it, 1), 1, 2),
        (lambda kind: kind(X, 1), torch.distributions.Normal, torch.distributions.Laplace),
        (lambda it: SimpleNamespace(y=X * it), 1, 2),
        (lambda text: Answer(text, X), "yes", "no!"),
        (lambda text: [text, None], "yes", "yet"),
        (lambda it: collections.deque([{"deep": ({it},)}]), 1, 2),
        (lambda it: np.array([it]), "yes", "no"),
        (lambda it: (X * it).to_sparse(), 1, 2),
        (lambda it: [it, 0.5], 2**60, 2**60 + 1),
        (lambda it: [X, it], None, "None"),
        (lambda it: np.ma.array([1.0, 2.0], mask=[False, it]), True, False),
        (lambda it: Tagged(it), 1, 2),
    ],
)
def test_same_means_all_that_is_returned(make, ours, theirs):
    a, b = (lambda it=it: {"y": X + 1, "more": make(it)} for it in (ours, theirs))
    assert explain(a, a).same is True
    report = explain(a, b)
    assert report.same is False
    with pytest.raises(AssertionError, match="do not return the same"):
        fprev.testing.assert_same_run(a, b)
    assert fprev.explain(fprev.record(a, specs=False), b, causes=False).same is False


@pytest.mark.parametrize("part", [iter([1]), lambda: 1, torch.Generator(), np.array([{}]), {1: X, "1": X}])
def test_what_cannot_be_compared_is_an_error_that_names_it(part):
    with pytest.raises(fprev.FprevError, match=r"its output more\.0 "):
        explain(*[lambda: {"y": X + 1, "more": [part]}] * 2)


def test_shared_outputs_are_the_leading_elements(cli):
    model = Stack(steady)
    assert explain(lambda: model(X[:2]), lambda: model(X), shared_outputs=True).same is True
    assert explain(lambda: model(X[2:]), lambda: model(X), shared_outputs=True).same is False
    Path("runs.py").write_text("import torch\ndef run(batch): return torch.arange(4.0)[:batch] * 3")
    done = cli("explain runs.py:run --vary batch=1,4")
    assert done.status == 1 and "--shared-outputs" in done.out
    assert cli("explain runs.py:run --vary batch=1,4 --shared-outputs").status == 0


def test_the_guard_of_batch_invariance_sees_all_that_is_returned():
    fprev.testing.assert_batch_invariant(lambda x: SimpleNamespace(y=x * 2, name="same"), X)
    with pytest.raises(AssertionError, match=r"(?s)sample 0.*by_batch"):
        fprev.testing.assert_batch_invariant(lambda x: SimpleNamespace(y=by_batch(x, randn(WIDTH, 9))), X)


def test_a_report_lists_what_differs_in_the_environment(cli):
    Path("runs.py").write_text("import torch\ndef run(): return torch.ones(3) * 3")
    answer = json.loads(cli("explain runs.py:run --vary threads=1,2 --b-env MINE=1 --json").out)
    assert answer["environment"]["threads"] == ["1", "2"] and answer["environment"]["MINE"] == [None, "1"]
    assert explain(lambda: X + 1, lambda: X + 1).environment == {}


# Who is blamed


@pytest.mark.parametrize(
    "last",
    [torch.relu, torch.abs, lambda y: y[[2, 0]], lambda y: torch.cat([y, y]), lambda y: torch.where(y > 0, y, -y)],
)
def test_a_stretch_is_named_by_the_call_that_rounds(last):
    x, w = randn(4, 64), randn(64, 16, seed=2)
    report = explain(lambda: last(x @ w), lambda: last((x[:, None] * w.T * 1.0).flip(-1).cumsum(-1)[..., -1]))
    assert [(each.op, *each.causes) for each in report.sources] == [("aten.mm", "operators")]
    assert (report.complete, report.only_rounding) == (True, True)


def test_an_exact_cast_is_no_source_but_one_that_rounds_is():
    narrow = X.bfloat16()
    report = explain(lambda: (X * 3) * 2, lambda: (narrow * 3).float() * 2)
    assert [(each.op, *each.causes) for each in report.sources] == [("aten.mul", "precision")]
    report = explain(lambda: (X * 3) * 2, lambda: (X * 3).bfloat16().float() * 2)
    assert [(each.op, *each.causes) for each in report.sources] == [("aten._to_copy", "precision")]


def test_no_weight_differs_within_one_model():
    first, second = seeded(lambda: nn.ModuleList([nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)]))
    for other in (lambda: first(second(X)), lambda: second(X @ first.weight + first.bias)):
        report = explain(lambda: second(first(X)), other)
        assert report.only_rounding is False and not any("differs" in each.note for each in report.sources)


@pytest.mark.parametrize("place", range(3))
def test_the_sources_do_not_depend_on_where_the_sample_is(place):
    """Every text starts with one token, so the first row of each sample is the same."""
    table, model = randn(9, WIDTH), Stack(steady, steady)
    last = Stack(by_batch)
    texts = [[1, 5, 6, 7, 8], [1, 3, 2, 0, 0]]
    texts.insert(place, [1, 4, 0, 0, 0])

    def embed(tokens):
        return last((model(table[tokens]) * (tokens > 0)[..., None]).sum(1))

    report = explain(lambda: embed(torch.tensor([[1, 4]])), lambda: embed(torch.tensor(texts))[place : place + 1])
    assert report.complete and [each.op for each in report.sources] == ["planted.by_batch"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_product_that_cancels(dtype):
    x, w = randn(3, 2 * WIDTH).to(dtype), randn(WIDTH, 5).to(dtype)
    x[:, WIDTH:], w = -x[:, :WIDTH], torch.cat([w, w])
    report = explain(lambda: by_batch(x[:1], w), lambda: by_batch(x, w)[:1])
    assert [each.op for each in report.sources] == ["planted.by_batch"]
    assert report.only_rounding is not False and "not rounding" not in report.sources[0].causes


def test_seeded_dropout_is_random_where_the_draws_differ_and_no_source_where_they_do_not():
    model = Stack(steady, by_batch, dropout=0.5)

    def run(x):
        torch.manual_seed(3)
        return model(x)

    assert blamed(explain(lambda: run(X[2:3]), lambda: run(X)[2:3])) == [("aten.bernoulli_", "drop", "random")]
    report = explain(lambda: run(X[:1]), lambda: run(X)[:1])
    assert report.only_rounding is True and [each.op for each in report.sources] == ["planted.by_batch"]


def test_a_run_that_cannot_take_the_others_values_still_gets_a_report():
    def checked(rows):
        y = (X[rows] * 2).exp()
        assert torch.equal(y, torch.from_numpy(X.numpy()[rows]).mul(2).exp())
        return y

    report = explain(lambda: checked([0, 1]), lambda: checked([2, 3]))
    assert (report.same, report.only_rounding, report.complete) == (False, None, False)


def test_the_tensors_of_a_run_can_still_be_resized():
    x = randn(4, WIDTH)
    explain(lambda: x * 2, lambda: x * 3)
    assert x.resize_(9, WIDTH).shape == (9, WIDTH)


@pytest.mark.parametrize("seed, megabytes", [(2020, 0), (2043, 0), (2074, 0), (2015, 100), (2039, 100), (2095, 100)])
def test_a_report_on_a_recording_holds_to_what_was_planted(seed, megabytes):
    case = case_of(seed)
    report = explain(fprev.record(case.a, megabytes=megabytes, specs=False), case.b)
    assert not faults_of(case, report), f"{case.title}\n{report}"
