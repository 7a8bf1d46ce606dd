"""Each covered operator computes what PyTorch's does, with gradients, in bits that no layout or core changes."""

import pytest
import torch
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

import fprev
from tests.support.portable import VECTOR_SETS, hash_of, portably

INDEX = torch.tensor([3, 0, 3, 1, 3, 2])
BAGS = torch.tensor([0, 2, 2, 5])
MASK = torch.rand(2, 1, 9, 11, generator=torch.Generator().manual_seed(0)) < 0.7
MASK[0, 0, 4] = False
HEADS = (2, 4, 9, 8), (2, 4, 11, 8), (2, 4, 11, 8)
attend = F.scaled_dot_product_attention


def with_running_statistics(x, weight, bias):
    means, variances = x.new_zeros(3), x.new_ones(3)
    trained = F.batch_norm(x, means, variances, weight, bias, training=True)
    return trained, means, variances, F.batch_norm(x, means.clone(), variances.clone(), weight, bias)


def in_place(x, y):
    x = x.clone()
    x.add_(y, alpha=0.3).lerp_(y, 0.2).addcmul_(y, y, value=0.5).addcdiv_(y, y.exp(), value=2)
    return x.index_put_((INDEX,), y[INDEX], accumulate=True).tanh_()


def into_outs(x, y):
    x, y = x.detach(), y.detach()
    outs = [x.new_empty(0) for _ in range(3)]
    return torch.mm(x, y.T, out=outs[0]), torch.exp(x, out=outs[1]), torch.sum(x, 1, out=outs[2])


#: Each has the shapes of its inputs.
CASES = {
    "products": (
        lambda x, y, c: (x.addmm(y, c, beta=0.5, alpha=3), x[0] @ x[1], x.addr(y[:, 0], c[0])),
        (4, 5),
        (4, 30),
        (30, 5),
    ),
    "batches": (
        lambda x, y, c: (c.baddbmm(x, y), c.addbmm(x, y), c[0].addmv(y[0].T, x[0, 0])),
        (3, 4, 20),
        (3, 20, 5),
        (4, 5),
    ),
    "einsum": (lambda x, y: torch.einsum("bij,kj->ikb", x, y), (2, 3, 20), (4, 20)),
    "conv1d": (lambda x, w: F.conv1d(x, w, padding="same", dilation=2, groups=2), (2, 4, 11), (6, 2, 3)),
    "conv2d": (lambda x, w, b: F.conv2d(x, w, b, (2, 1), (0, 2)), (2, 3, 8, 7), (5, 3, 3, 2), (5,)),
    "conv3d": (lambda x, w: F.conv3d(x, w, stride=2), (1, 2, 5, 6, 5), (3, 2, 2, 3, 1)),
    "transposed": (lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1, 1, 2), (2, 4, 5, 3), (4, 3, 3, 3), (6,)),
    "sums": (
        lambda x: (x.sum(), x.mean((0, 2), True), x.nansum(1), x.cumsum(1), x.prod(0), x.logsumexp(2)),
        (3, 20, 17),
    ),
    "moments": (
        lambda x: (x.var(), *torch.std_mean(x + 9, 0, correction=0), *(x.norm(p, 1) for p in (1, 2, 3, torch.inf))),
        (6, 40),
    ),
    "softmax": (lambda x: (x.softmax(0), x.softmax(1), x.log_softmax(0), x.log_softmax(1)), (20, 300)),
    "layer norm": (
        lambda x, w, b: (F.layer_norm(x, (4, 9), w, b), F.layer_norm(x, (9,)), F.rms_norm(x, (4, 9), w)),
        (5, 4, 9),
        (4, 9),
        (4, 9),
    ),
    "group norm": (lambda x, w, b: (F.group_norm(x, 2, w, b), F.instance_norm(x, weight=w)), (3, 6, 5, 4), (6,), (6,)),
    "batch norm": (with_running_statistics, (4, 3, 5, 2), (3,), (3,)),
    "attention": (
        lambda q, k, v: (attend(q, k, v), attend(q, k, v, is_causal=True, scale=0.2), attend(q, k, v, MASK)),
        *HEADS,
    ),
    "shared heads": (lambda q, k, v: attend(q, k[:, :2], v[:, :2, :, :5], MASK, enable_gqa=True), *HEADS),
    "other ranks": (
        lambda q, k, v: (attend(q[0], k[0], v[0], MASK[1]), attend(q, k[:1], v[:1]), attend(q[0, 0], k[0, 0], v[0, 0])),
        *HEADS,
    ),
    "a learned mask": (attend, *HEADS, (4, 9, 11)),
    "long attention": (
        lambda q, k, v: attend(q, k, v, is_causal=True, enable_gqa=True),
        (2, 4, 700, 4),
        (2, 2, 700, 4),
        (2, 2, 700, 4),
    ),
    "embedding": (lambda w: F.embedding(INDEX.view(2, 3), w, padding_idx=1, scale_grad_by_freq=True), (5, 20)),
    "bags": (
        lambda w: [F.embedding_bag(INDEX, w, BAGS, mode=it, padding_idx=1) for it in ("sum", "mean", "max")],
        (5, 20),
    ),
    "weighted bags": (lambda w, by: F.embedding_bag(INDEX, w, BAGS, mode="sum", per_sample_weights=by), (5, 20), (6,)),
    "indices": (
        lambda x, y: (x[INDEX], x.index_add(0, INDEX, y, alpha=2), x.scatter_add(0, INDEX[:, None].expand(6, 20), y)),
        (4, 20),
        (6, 20),
    ),
    "pools": (
        lambda x: (
            F.avg_pool2d(x, 3, 2, 1),
            F.adaptive_avg_pool2d(x, 3),
            F.max_pool2d(x, 3, 1),
            F.pad(x, (2,) * 4, "reflect"),
        ),
        (2, 3, 7, 8),
    ),
    "resizing": (
        lambda x: [F.interpolate(x, (9, 5), mode=it) for it in ("nearest", "bilinear", "bicubic")],
        (2, 3, 4, 6),
    ),
    "activations": (
        lambda x: [it(x) for it in (F.gelu, F.silu, F.mish, F.elu, F.selu, F.celu, F.softplus, F.logsigmoid, F.glu)],
        (7, 38),
    ),
    "ramps": (
        lambda x, a: [F.prelu(x, a), *(it(x * 3) for it in (F.leaky_relu, F.hardswish, F.hardsigmoid, F.softshrink))],
        (7, 5),
        (5,),
    ),
    "arithmetic": (
        lambda x, y: (
            x**3,
            2**x,
            y.abs() ** x,
            x % y,
            x.maximum(y),
            x.logaddexp(y),
            torch.rsub(x, y, alpha=2),
        ),
        (7, 19),
        (19,),
    ),
    "in place": (in_place, (4, 20), (4, 20)),
    "out": (into_outs, (4, 20), (5, 20)),
    "rotation": (
        lambda x, angle: torch.view_as_real(torch.complex(x, x * 2) * torch.polar(x.exp(), angle)),
        (37,),
        (37,),
    ),
    "distances": (
        lambda x, y: [it(x, y) for it in (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss, F.cosine_similarity)],
        (6, 20),
        (6, 20),
    ),
    "likelihoods": (
        lambda x, y: (
            F.cross_entropy(x, INDEX, y[0].detach().abs(), ignore_index=1),
            F.binary_cross_entropy_with_logits(x, y.sigmoid()),
            F.binary_cross_entropy(x.sigmoid(), y.detach().sigmoid()),
            F.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean"),
            F.multi_margin_loss(x, INDEX),
        ),
        (6, 20),
        (6, 20),
    ),
    "ctc": (lambda x: F.ctc_loss(x, torch.tensor([1, 2, 2, 3, 1]), (9, 6, 2), (3, 2, 0), reduction="none"), (9, 3, 4)),
}


def with_gradients(function, inputs):
    inputs = [each.detach().requires_grad_() for each in inputs]
    outputs = tree_leaves(function(*inputs))
    found = [each.detach() for each in outputs]
    for output in (each for each in outputs if each.requires_grad):
        incoming = ((torch.arange(output.numel()) % 7 - 2) / 4).to(output.dtype).view(output.shape)
        found += torch.autograd.grad(output, inputs, incoming, retain_graph=True, materialize_grads=True)
    return found


def backwards_in_memory(tensor):
    axes = list(reversed(range(tensor.ndim)))
    return tensor.permute(axes).contiguous().permute(axes)


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    function, *shapes = CASES[name]
    torch.manual_seed(0)
    inputs = [torch.randn(shape) for shape in shapes]
    with fprev.portable():
        found = with_gradients(function, inputs)
    for ours, truth in zip(found, with_gradients(function, [each.double() for each in inputs]), strict=True):
        assert ours.dtype is torch.float32 and ours.shape == truth.shape
        assert (ours - truth).norm() <= 3e-6 * truth.norm()
    for kernels in VECTOR_SETS:
        with portably(kernels, threads=1):
            assert hash_of(*with_gradients(function, map(backwards_in_memory, inputs))) == hash_of(*found)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", [each for each in CASES if each not in ("rotation", "ctc")])
def test_16_bits(name, dtype):
    function, *shapes = CASES[name]
    torch.manual_seed(0)
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]
    with fprev.portable():
        found = with_gradients(function, inputs)
    for ours, truth in zip(found, with_gradients(function, [each.double() for each in inputs]), strict=True):
        assert ours.dtype is dtype and (ours - truth).norm() <= 12 * torch.finfo(dtype).eps * truth.norm()


def test_a_masked_key_changes_nothing_wherever_it_is():
    query, key, value = (torch.randn(1, 2, size, 16) for size in (3, 600, 600))
    is_seen = torch.rand(600) < 0.6
    with fprev.portable():
        assert torch.equal(
            attend(query, key, value, is_seen[None]), attend(query, key[:, :, is_seen], value[:, :, is_seen])
        )
        assert torch.equal(attend(key, key, value, is_causal=True)[:, :, -1:], attend(key[:, :, -1:], key, value))


def test_a_count_divides_a_batch_of_one_as_it_does_a_larger_one():
    """PyTorch takes a tensor of one element for a number, and does not round it to bfloat16."""
    totals, counts = torch.randn(2, 500).bfloat16(), torch.tensor([[259], [259]])
    with fprev.portable():
        assert torch.equal(totals[:1] / counts[:1], (totals / counts)[:1])


def test_the_greater_of_two_zeros_does_not_depend_on_its_place():
    with fprev.portable():
        assert not torch.maximum(torch.zeros(37), -torch.zeros(37)).signbit().any()
        assert not torch.maximum(-torch.zeros(37), torch.zeros(37)).signbit().any()


@pytest.mark.parametrize(
    "draw, mean, deviation",
    [
        (lambda: torch.randn(50_000), 0, 1),
        (lambda: torch.normal(torch.full((50_000,), 3.0), 2), 3, 2),
        (lambda: torch.empty(50_000).uniform_(-1, 5), 2, 3**0.5),
        (lambda: torch.empty(50_000).exponential_(2), 0.5, 0.5),
        (lambda: F.dropout(torch.ones(50_000), 0.2), 1, 0.5),
        (lambda: torch.tensor([0.2, 0.8]).expand(50_000, 2).multinomial(1).float(), 0.8, 0.4),
    ],
)
def test_draws_have_their_distribution_and_follow_the_seed(draw, mean, deviation):
    with fprev.portable():
        first, second, again = (torch.manual_seed(seed) and draw() for seed in (0, 1, 0))
    assert torch.equal(first, again) and not torch.equal(first, second)
    assert first.mean() == pytest.approx(mean, abs=0.03) and first.std() == pytest.approx(deviation, rel=0.03)


@pytest.mark.parametrize(
    "kind, options",
    [
        *((name, {}) for name in ("Adadelta", "Adafactor", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop")),
        *(
            (name, {"weight_decay": 0.1, how: True})
            for name in ("Adam", "AdamW")
            for how in ("fused", "foreach", "amsgrad")
        ),
        ("Adam", {"fused": True, "maximize": True}),
        ("SGD", {"momentum": 0.9, "nesterov": True, "foreach": True}),
    ],
)
def test_optimisers_take_pytorchs_steps(kind, options):
    start = torch.randn(7, 50, generator=torch.Generator().manual_seed(0))

    def trained():
        weight = start.clone().requires_grad_()
        optimiser = getattr(torch.optim, kind)([weight], lr=0.05, **options)
        for _ in range(4):
            optimiser.zero_grad()
            (weight - 5).square().sum().backward()
            optimiser.step()
        return weight.detach() - start

    with fprev.portable():
        found = trained()
    assert torch.allclose(found, trained(), rtol=1e-3, atol=1e-6)


def test_a_number_is_rounded_before_it_divides():
    x = torch.tensor([0.7, 1.0])
    with fprev.portable():
        assert (x % 0.7)[0] == 0 and (x // 0.7)[0] == 1 and torch.div(x, 0.1, rounding_mode="trunc")[1] == 10


def test_counts_and_indices_that_pytorch_rounds_by_processor():
    eights = torch.full((32, 64), 127, dtype=torch.int8)
    with fprev.portable():
        assert torch.ones(4096).bfloat16().histc(2, 0, 1).tolist() == [0, 4096]
        assert torch._int_mm(eights, eights.T)[0, 0] == 64 * 127**2
        assert F.interpolate(torch.arange(2.0)[None, None], size=41, mode="nearest-exact")[0, 0, 20] == 0
        assert torch.empty(9000).bfloat16().uniform_(1, 2).max() < 2


def test_a_scaler_serves_float16_training():
    layer, scaler = torch.nn.Linear(20, 3), torch.amp.GradScaler("cpu", 64.0)
    optimiser, before = torch.optim.SGD(layer.parameters(), 0.5), layer.bias.detach().clone()
    with fprev.portable():
        with torch.autocast("cpu", torch.float16):
            scaler.scale(layer(torch.ones(1, 20)).sum()).backward()
        scaler.step(optimiser)
        scaler.update()
    assert torch.equal(layer.bias, before - 0.5)
