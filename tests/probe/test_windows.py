"""Reductions whose wiring is found from outside, against live libraries and planted kernels."""

import json
import math

import numpy as np
import pytest
import scipy.signal
import scipy.sparse
import torch
from torch.nn import functional

import fprev
from fprev.model import limits
from tests.support import exported
from tests.support.hidden import bits
from tests.support.hunt import hunt

RANDOM = np.random.default_rng(0)
BAG, OFFSETS = torch.tensor(RANDOM.permutation(30)[:20]), torch.tensor([0, 3, 3, 10])
BUCKETS = torch.tensor(RANDOM.integers(7, size=40))
SPARSE = scipy.sparse.random(12, 20, 0.4, format="csr", random_state=1).sorted_indices()


def csr(values, vector):
    return scipy.sparse.csr_matrix((values, SPARSE.indices, SPARSE.indptr), SPARSE.shape) @ vector


def conv(**options):
    return lambda *inputs: functional.conv2d(*inputs, **options)


IN_NUMPY = {
    "an axis": (lambda x: x.sum(0), [(100, 3)]),
    "two axes, kept": (lambda x: x.mean((0, 2), keepdims=True), [(8, 3, 17)]),
    "einsum": (lambda x, y: np.einsum("abc,dcb->ad", x, y), [(4, 5, 6), (3, 6, 5)]),
    "a flattened product": (lambda x, y: x.reshape(2, 12) @ y, [(2, 3, 4), (12, 5)]),
    "cumsum": (np.cumsum, [(200,)]),
    "cumsum backwards": (lambda x: x[::-1].cumsum()[::-1], [(50,)]),
    "a trace": (np.trace, [(12, 12)]),
    "a slice": (lambda x: x[:, 5:-30].sum(keepdims=True), [(1, 100)]),
    "convolve": (np.convolve, [(40,), (5,)]),
    "differences": (lambda x: x[1:] - x[:-1], [(20,)]),
    "sparse": (csr, [(SPARSE.nnz,), (20,)]),
}
IN_TORCH = {
    "bmm": (torch.bmm, [(3, 5, 40), (3, 40, 6)]),
    "a bias first": (torch.addmm, [(5, 7), (5, 30), (30, 7)]),
    "padded": (conv(padding=1), [(1, 8, 12, 12), (4, 8, 3, 3)]),
    "strided and dilated": (conv(stride=2, dilation=2, padding=2), [(2, 3, 15, 15), (4, 3, 3, 3), (4,)]),
    "grouped": (conv(groups=3, padding=1), [(2, 12, 6, 6), (12, 4, 3, 3), (12,)]),
    "depthwise": (conv(groups=16, padding=1), [(1, 16, 6, 6), (16, 1, 3, 3), (16,)]),
    "transposed": (lambda x, y: functional.conv_transpose2d(x, y, stride=2, padding=1), [(1, 4, 7, 7), (4, 3, 3, 3)]),
    "weight gradient": (
        lambda x, y: torch.nn.grad.conv2d_weight(x, (4, 3, 3, 3), y, padding=1),
        [(2, 3, 6, 6), (2, 4, 6, 6)],
    ),
    "input gradient": (
        lambda x, y: torch.nn.grad.conv2d_input((2, 3, 6, 6), y, x, padding=1),
        [(2, 4, 6, 6), (4, 3, 3, 3)],
    ),
    "pooling": (lambda x: functional.avg_pool2d(x, 3, 1, 1, count_include_pad=False), [(1, 2, 7, 7)]),
    "bags": (lambda x: functional.embedding_bag(BAG, x, OFFSETS, mode="sum"), [(30, 8)]),
    "a scatter": (lambda c, x: c.index_add(0, BUCKETS, x), [(9, 4), (40, 4)]),
}


def dense(shapes, seed=0, dtype=np.float32):
    random = np.random.default_rng(seed)
    return [random.normal(size=shape).astype(dtype) for shape in shapes]


def by_hand(x, y, order=1):
    """A padded convolution in one dimension, with a running sum in each output."""
    padded = np.pad(x, [(0, 0), (1, 1)])
    terms = np.stack([padded[:, tap : tap + x.shape[1]] * y[:, tap, None] for tap in range(3)], axis=1)
    return terms.reshape(-1, x.shape[1])[::order].cumsum(axis=0)[-1]


BY_HAND = [(4, 20), (4, 3)]


@pytest.fixture(scope="module")
def convolution():
    return fprev.reveal(by_hand, inputs=BY_HAND)


@pytest.mark.parametrize("name", [*IN_NUMPY, *IN_TORCH])
def test_each_kind_replays_the_live_library_in_every_output(name, tmp_path):
    function, shapes = (IN_NUMPY | IN_TORCH)[name]
    fprev.reveal(function, inputs=shapes, backend="torch" if name in IN_TORCH else None).save(tmp_path / "spec.json")
    spec = fprev.load(tmp_path / "spec.json")
    assert spec.exact, spec.evidence.reason
    for seed in range(20):
        arrays = dense(shapes, seed)
        wanted = np.asarray(function(*(map(torch.from_numpy, arrays) if name in IN_TORCH else arrays)))
        got = spec.replay(*arrays)
        assert got.shape == wanted.shape and bits(got) == bits(wanted)


@pytest.mark.parametrize("function", [np.sum, np.dot])
def test_both_parts_of_a_complex_result_replay(function):
    shapes = [(24,)] * (1 + (function is np.dot))
    spec = fprev.reveal(function, inputs=shapes, dtype="complex64")
    assert spec.covered.shape == (2,) and spec.covered.all()
    for seed in range(20):
        arrays = [each.view(np.complex64)[:, 0] for each in dense([(24, 2)] * len(shapes), seed)]
        assert spec.replay(*arrays).tobytes() == function(*arrays).tobytes()
    assert fprev.verify(spec, function)


@pytest.mark.parametrize("build", [exported.as_python, exported.as_c, *exported.OTHERS])
def test_exports_negate_the_terms_of_a_complex_product(build, tmp_path):
    replay = build(fprev.reveal(np.dot, inputs=[(24,)] * 2, dtype="complex64"), tmp_path)
    arrays = dense([(24, 2)] * 2, 0)
    assert np.float32(replay(arrays)).tobytes() == np.dot(*(each.view(np.complex64)[:, 0] for each in arrays)).tobytes()


def test_terms_name_the_elements_of_each_leaf():
    spec = fprev.reveal(conv(padding=1), inputs=[(1, 2, 5, 5), (3, 2, 3, 3), (3,)], backend="torch", at=(0, 1, 0, 4))
    x, y, bias = (each.tolist() for each in spec.terms((0, 1, 0, 4)))
    assert x == [3, 4, 8, 9, 28, 29, 33, 34, -1]
    assert y == [18 + each for each in (3, 4, 6, 7, 12, 13, 15, 16)] + [-1]
    assert bias == [-1] * 8 + [1] and spec.tree.n == 9 and spec.class_at(0, 0, 2, 2).tree.n == 19
    assert [each.tolist() for each in fprev.reveal("numpy.matmul", shape=(2, 3, 2)).terms((1, 0))] == [
        [3, 4, 5],
        [0, 2, 4],
    ]


def test_what_einsum_can_state_has_the_fingerprint_that_it_always_had():
    found = fprev.reveal(np.matmul, inputs=[(5, 40), (40, 6)])
    assert found.fingerprint == fprev.reveal("numpy.matmul", shape=(5, 40, 6)).fingerprint


def test_example_arrays_give_their_dtypes_strides_and_library():
    image = torch.zeros(1, 4, 5, 5, dtype=torch.float64).contiguous(memory_format=torch.channels_last)
    seen = set()

    def total(x):
        seen.add((x.dtype, x.stride()[1:]))
        return x.sum((2, 3))

    assert fprev.reveal(total, inputs=[image]).exact and seen == {(torch.float64, (1, 20, 4))}


@pytest.mark.parametrize("size", [12, 300])
def test_a_regular_wiring_takes_few_calls_at_any_size(size):
    spec = fprev.reveal(lambda x: x[:, ::2].cumsum(axis=1).sum(axis=0), inputs=[(10, size)])
    assert spec.exact and spec.evidence.calls_by_phase["wiring"] <= 100


@pytest.mark.parametrize("place", [0, 7, 19])
def test_one_output_with_another_order_is_a_class_of_its_own(place):
    def odd(x, y):
        result = by_hand(x, y)
        result[place] = by_hand(x, y, order=-1)[place]
        return result

    spec = fprev.reveal(odd, inputs=BY_HAND)
    assert spec.exact and len(spec.classes) == 2
    assert all(bits(spec.replay(*dense(BY_HAND, seed))) == bits(odd(*dense(BY_HAND, seed))) for seed in range(20))
    found = fprev.diff(fprev.reveal(by_hand, inputs=BY_HAND), spec)
    assert (found.causes, found.output, found.affected.sum()) == (("order",), (place,), 1)
    assert bits(by_hand(*found.witness)[place]) != bits(odd(*found.witness)[place])


@pytest.mark.filterwarnings("ignore:invalid value")
def test_padding_and_skipping_differ_only_beside_an_infinity(convolution):
    def skipping(x, y):
        result = by_hand(x, y)
        result[0], result[-1] = (x[:, :2] * y[:, 1:]).cumsum()[-1], (x[:, -2:] * y[:, :2]).cumsum()[-1]
        return result

    other, (x, y) = fprev.reveal(skipping, inputs=BY_HAND), dense(BY_HAND)
    y[0, 0] = np.inf
    assert np.isnan(convolution.replay(x, y)[0]) and other.replay(x, y)[0] == skipping(x, y)[0]
    assert fprev.diff(convolution, other).causes == ("padding",)
    assert not fprev.verify(convolution, skipping) and fprev.verify(convolution, by_hand)
    assert fprev.diff(convolution, fprev.reveal(by_hand, inputs=BY_HAND, seed=5)).same


def test_a_batch_a_padding_and_a_transpose_are_compared_where_they_meet():
    def chain(x):
        return x.cumsum(axis=-1)[..., -1]

    one = fprev.reveal(chain, inputs=[(1, 30)])
    for function, shape in ((chain, (4, 30)), (chain, (1, 41)), (lambda x: chain(x.T), (30, 1))):
        found = fprev.diff(one, fprev.reveal(function, inputs=[shape]))
        assert found.causes == ("shape",) and "agree" in found.note
        backwards = fprev.reveal(lambda x, function=function: function(np.flip(x)), inputs=[shape])
        if shape != (4, 30):
            found = fprev.diff(one, backwards)
            assert (
                found.causes == ("order", "shape") and chain(*found.witness)[0] == found.results[0] != found.results[1]
            )


def test_other_elements_of_the_same_input_are_a_matter_of_wiring():
    rows, columns = (fprev.reveal(lambda x, axis=axis: x.sum(axis), inputs=[(6, 6)]) for axis in (0, 1))
    found = fprev.diff(rows, columns)
    assert found.causes == ("wiring",) and found.witness[0].sum(0)[found.output] == found.results[0] != found.results[1]


@pytest.mark.parametrize("other", ["x[:, 1:] - x[:, :-1]", "x[:, 1:] + x[:, :1]"])
def test_a_sweep_sees_a_wiring_that_changes_with_the_batch(other, cli):
    done = cli("sweep --input 1,10 --vary x0=1..4", f"x[:, 1:] + x[:, :-1] if len(x) < 3 else {other}")
    assert done.status == 1 and done.out.startswith("x0 1, 2 | 3, 4") and "wiring" in done.out


def test_dtypes_that_change_places_are_not_the_same():
    specs = [
        fprev.reveal(lambda x, y: by_hand(np.float32(x), np.float32(y)), inputs=BY_HAND, dtype=dtype)
        for dtype in ("float16,bfloat16", "bfloat16,float16")
    ]
    assert "dtype" in fprev.diff(*specs).causes


@pytest.mark.parametrize(
    "mask, shape, status",
    [
        (np.tri(6), (6,), "partial"),
        (1 - np.eye(6), (6,), "partial"),
        # Here some elements reach no output, and a spec has no way to except what they hold.
        (np.tri(6), (6, 6), "order-only"),
        (np.arange(40) != 17, (3, 40), "order-only"),
    ],
)
def test_a_mask_of_zeros_and_ones_lets_special_values_in(mask, shape, status):
    def masked(x):
        return (x * np.float32(mask)).cumsum(1)[:, -1]

    spec = fprev.reveal(masked, inputs=[shape])
    assert spec.evidence.status == status
    if status == "partial":
        assert bits(spec.replay(*dense([shape]))) == bits(masked(*dense([shape])))
    for place in range(math.prod(shape)):
        for special, cause in ((np.nan, "nan"), (np.inf, "infinities")):
            (x,) = dense([shape])
            x.reshape(-1)[place] = special
            with pytest.raises(fprev.UnexplainedError) as refusal:
                spec.replay(x)
            assert refusal.value.cause == (cause if status == "partial" else "arithmetic")


def test_a_cross_product_replays():
    spec, arrays = fprev.reveal(np.cross, inputs=[(4, 3), (4, 3)]), dense([(4, 3), (4, 3)])
    assert bits(spec.replay(*arrays)) == bits(np.cross(*arrays))


def winograd(x, y):
    """F(2, 3)."""
    a, b, c, d = x[:-3:2], x[1:-2:2], x[2:-1:2], x[3::2]
    middle = (b + c) * ((y[0] + y[1] + y[2]) / 2), (c - b) * ((y[0] - y[1] + y[2]) / 2)
    return np.stack([(a - c) * y[0] + middle[0] + middle[1], middle[0] - middle[1] - (b - d) * y[2]], axis=1).ravel()


@pytest.mark.parametrize(
    "function, shapes, cause, words",
    [
        (winograd, [(40,), (3,)], "transform", "Winograd"),
        (scipy.signal.fftconvolve, [(100,), (7,)], "transform", "FFT"),
        (lambda x: x.max(0), [(100, 3)], "not a sum", "not proportional"),
        (lambda x: x.max(1), [(5, 2)], "not a sum", "not proportional"),
        (lambda x: np.maximum(x, 0).sum(0), [(100, 3)], "not a sum", "not proportional"),
        (lambda x: np.exp(x).sum(0), [(100, 3)], "not a sum", "zeros give 100"),
        (lambda x: x * 0, [(5,)], "not a sum", "anything but 0"),
        (lambda x, y: (x @ y).sum(), [(10, 20), (20,)], "wiring", "several terms"),
        (lambda x, y, z: x @ y + x @ z, [(5, 20), (20,), (20,)], "wiring", "mixes its inputs"),
        (lambda x: np.convolve(x, np.float32([0.3, 0.5, 0.7])), [(100,)], "miscounted", "weights of their own"),
    ],
)
def test_what_is_no_sum_of_its_terms_is_refused_quickly(function, shapes, cause, words):
    calls = []
    with pytest.raises(fprev.UnexplainedError, match=words) as refusal:
        fprev.reveal(function, inputs=shapes, progress=lambda phase, count: calls.append(count))
    assert refusal.value.cause == cause and calls[-1] < 300


@pytest.mark.parametrize(
    "options, words",
    [
        ({"inputs": (100, 3)}, r"write \[\(100, 3\)\]"),
        ({"inputs": []}, "list of 1 to"),
        ({"inputs": [(0, 3)]}, "at least 1"),
        ({"inputs": [(5,)], "n": 5}, "not both"),
        ({"inputs": [(5,)], "dtype": "float32,float32"}, "1 input"),
        ({"inputs": [(5,)], "stage": "scores"}, "only attention"),
        ({"inputs": [(5,)], "at": (5,)}, "no output"),
        ({"inputs": [np.zeros(5)[::-1]]}, "strides"),
        ({"inputs": [(20_000,)]}, "past the limit"),
        ({"n": 5}, "give its inputs"),
    ],
)
def test_bad_inputs_are_named(options, words):
    with pytest.raises(fprev.FprevError, match=words):
        fprev.reveal(lambda x: x.cumsum(), **options)


def test_an_irregular_wiring_past_the_limit_is_partial(monkeypatch):
    monkeypatch.setattr(limits, "MOST_LISTED_ELEMENTS", 200)
    table = np.sort(np.random.default_rng(0).permutation(300)[:120].reshape(40, 3))
    spec = fprev.reveal(lambda x: x[table].sum(axis=1), inputs=[(300,)], at=20)
    (x,) = dense([(300,)])
    assert spec.evidence.status == "partial" and np.flatnonzero(spec.covered).tolist() == list(range(20, 28))
    assert spec.replay(x, at=21) == x[table].sum(axis=1)[21] and spec.terms(21)[0].tolist() == table[21].tolist()
    for refused in (lambda: spec.replay(x), lambda: spec.terms(0)):
        with pytest.raises(fprev.UnexplainedError, match="follow no pattern"):
            refused()


def test_an_output_with_a_repeated_index_is_left_out():
    table = np.array([[0, 1, 2], [3, 3, 4], [5, 6, 7], [1, 4, 7]])
    spec = fprev.reveal(lambda x: x[table].sum(axis=1), inputs=[(8,)])
    assert spec.covered.tolist() == [True, False, True, True] and spec.evidence.cause == "miscounted"


def test_an_element_that_strays_only_in_dense_inputs_is_no_exact_spec():
    def leaky(x, y):
        return by_hand(x, y) + (x[0, 0] * np.float32(2**-10) if len(np.unique(x)) > 60 else 0)

    with pytest.raises(fprev.UnexplainedError):
        fprev.reveal(leaky, inputs=BY_HAND)


def test_bounds_audits_and_errors_follow(convolution, cli):
    x, y = dense(BY_HAND)
    result, exact = by_hand(x, y), by_hand(x.astype(np.float64), y.astype(np.float64))
    bound = convolution.error_bound(x, y)
    assert (np.abs(result - exact) <= bound).all() and (bound < 1e-5).all()
    assert fprev.audit(convolution, x, y, output=result)
    result[3] += 1
    audit = fprev.audit(convolution, x, y, output=result)
    assert audit.mismatches == [(3,)] and not audit.could_be_rounding.any()
    done = cli("error x.cumsum() x.astype(float).cumsum().astype(x.dtype) --input 200 --json")
    assert {each["more_accurate"] for each in json.loads(done.out)["runs"][0]["measurements"]} == {"B"}


def test_a_mean_over_windows_is_held_to_each_windows_own_exact_result():
    def running_mean(x):
        return x.cumsum() / np.arange(1, 7, dtype=np.float32)

    spec, (x,) = fprev.reveal(running_mean, inputs=[(6,)]), dense([(6,)])
    fprev.testing.assert_accurate(running_mean(x), x, spec=spec)
    with pytest.raises(AssertionError):
        fprev.testing.assert_accurate(x.cumsum() / np.float32(6), x, spec=spec)


@pytest.mark.parametrize("build", [exported.as_python, exported.as_c, *exported.OTHERS])
@pytest.mark.parametrize(
    "function, shapes",
    [
        (lambda c, x, y: by_hand(x, y) + c, [(20,), *BY_HAND]),
        IN_NUMPY["differences"],
        (lambda x: np.nancumsum(x, axis=1), [(2, 9)]),
        (lambda x, y: np.sqrt(np.square(x - y).mean(axis=0)), [(12, 2), (12, 2)]),
    ],
)
def test_exports_give_the_targets_bits(function, shapes, build, tmp_path):
    replay = build(fprev.reveal(function, inputs=shapes), tmp_path)
    for arrays in (dense(shapes, seed) for seed in range(3)):
        assert bits(np.float32(replay(arrays))) == bits(function(*arrays))


def test_words_tell_a_convolution_from_a_correlation():
    texts = [str(fprev.draw(fprev.reveal(each, inputs=[(9,), (3,)], at=4))) for each in (np.convolve, np.correlate)]
    assert ["those of y backwards" in text for text in texts] == [True, False]


def test_words_give_the_sign_of_a_sum_of_zeros(cli):
    assert "terms of -0 give +0" in cli("reveal --input 2,9", "x.cumsum(1)[:, -1:] / 9 + 0").out
    assert "terms of -0 give +0" in cli("reveal torch.avg_pool2d -n 2").out
    assert "-0" not in cli("reveal --input 2,9", "(x * x).sum(1)").out


def test_words_speak_in_the_operands_axes(convolution, tmp_path):
    def in_blocks(x, y):
        return (x * y).reshape(2, 4, 3).transpose(0, 2, 1).cumsum()[-1:]

    text = str(fprev.draw(fprev.reveal(in_blocks, inputs=[(8, 3), (8, 3)])))
    assert "x's axis 0 (y's 0) in 2 steps of 4; x's axis 1 (y's 1), rising; 4 neighbours along x's axis 0" in text
    text = str(fprev.draw(convolution, at=0))
    assert "output (0,) adds x[:, 0:2] * y[:, 1:3] (8 terms)" in text and "2 outputs have fewer terms" in text
    other = fprev.reveal(lambda x, y: by_hand(x, y, -1), inputs=BY_HAND)
    for subject, suffixes in ((convolution, ("html", "dot", "graphml")), (fprev.diff(convolution, other), ("html",))):
        for suffix in suffixes:
            fprev.draw(subject).save(tmp_path / f"picture.{suffix}")
            assert "by_hand" in (tmp_path / f"picture.{suffix}").read_text()


@pytest.mark.parametrize(
    "change, words",
    [
        (lambda wiring: wiring["strands"][-1]["x"][0].__setitem__(0, 70), "past the end"),
        (lambda wiring: wiring["strands"][-1].update(outputs=[[0, 0, 20]]), "each output once"),
        (lambda wiring: wiring["strands"][0].update(size=[1, 2**30]), "past the limit"),
        (lambda wiring: wiring["roles"].update(y=0), "two roles"),
        (lambda wiring: wiring.update(gaps="skipped"), "fingerprint"),
        (lambda wiring: wiring.update(weights=1), "unknown field `weights`"),
    ],
)
def test_a_damaged_wiring_is_refused(convolution, change, words, tmp_path):
    document = json.loads(json.dumps(convolution.to_json()))
    change(document["wiring"])
    (tmp_path / "spec.json").write_text(json.dumps(document))
    with pytest.raises(fprev.FprevError, match=words):
        fprev.load(tmp_path / "spec.json")


def test_a_sweep_varies_any_dimension_and_falls_back_to_bits(cli):
    planted = "(x if len(x) < 3 else x[:, ::-1]).cumsum(1)[:, -1:]"
    done = cli("sweep --input 1,20 --vary x0=1..4", planted)
    assert done.status == 1 and done.out.startswith("x0 1, 2 | 3, 4") and "fixed inputs" not in done.out
    assert cli("sweep x.cumsum(1) --input 1,20 --vary x0=1,3").status == 0
    done = cli("sweep --input 1,20 --vary x0=1..4", f"np.tanh({planted} / 8)")
    assert done.status == 1 and done.out.startswith("x0 1, 2 | 3, 4") and "bits on 16 fixed inputs" in done.out
    assert cli("sweep np.tanh(x.cumsum(1)) --input 1,20 --vary x0=1,3").status == 3


def test_the_guard_falls_back_to_bits(pytester, monkeypatch):
    pytester.makepyfile(
        "import os, numpy as np\n"
        "def test_it(fprev_guard):\n"
        "    fprev_guard(lambda x: np.tanh(x[::int(os.environ['STEP'])].cumsum()[-1] / 8), inputs=[(100,)])"
    )
    monkeypatch.setenv("STEP", "1")
    pytester.runpytest_inprocess("--fprev-record").assert_outcomes(passed=1)
    pytester.runpytest_inprocess().stdout.fnmatch_lines(["*held only to its bits on 16 fixed inputs*", "*1 passed*"])
    monkeypatch.setenv("STEP", "-1")
    pytester.runpytest_inprocess().assert_outcomes(failed=1)


@pytest.mark.parametrize("number", [0, 4, 12, 16, 20, 32, 140])
def test_random_kernels_behind_random_wirings_are_never_wrongly_exact(number):
    found = hunt(number, seeds=[0], wired=True)
    assert found.verdicts == [found.expected], found


def test_a_short_window_whose_first_product_overflows_alone_has_its_own_class():
    assert hunt(3036, seeds=[0], wired=True).verdicts == ["exact"]


def test_padding_that_joins_before_an_underflow_is_not_taken_to_join_after_it():
    assert hunt(180, seeds=[0], wired=True).verdicts == ["partial"]


def test_a_mean_that_is_added_to_zero_loses_the_sign_of_an_underflow():
    x = np.zeros(9, np.float32)
    x[4] = -(2.0**-149)
    assert math.copysign(1, fprev.reveal(lambda x: 0 + x.mean(), n=9).replay(x)) == 1
    assert math.copysign(1, fprev.reveal(lambda x: x.mean(), n=9).replay(x)) == -1
