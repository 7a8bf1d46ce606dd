"""A model's call gets one spec for all its outputs, at its real shape."""

import numpy as np
import pytest
import torch
from fprev_backends.torch_tracing import operators
from fprev_backends.torch_tracing.tracer import TorchTracer
from torch.nn import functional

import fprev
from fprev.model import limits
from fprev.model.runs.trace import Kind
from fprev.studies.runs.kernels import tiles
from fprev.targets.tracing import Dependence
from tests.support.models import in_turn, randn

COLUMNS = 1000
REPEATING = [*range(15, COLUMNS, 16), 999]
X, W = randn(3, 8), randn(8, COLUMNS, seed=2)


@torch.library.custom_op("planted::wide", mutates_args=())
def wide(x: torch.Tensor, w: torch.Tensor, odd: list[int]) -> torch.Tensor:
    """For a single row, it adds the ``odd`` columns backwards. A narrow dtype is added in float32."""
    factors = [each.to(torch.promote_types(each.dtype, torch.float32)) for each in (x, w)]
    result = in_turn(*factors, range(len(w)))
    if len(x) == 1:
        result[:, odd] = in_turn(factors[0], factors[1][:, odd], range(len(w))[::-1])
    return result.to(x.dtype)


@pytest.fixture(autouse=True)
def as_a_product(monkeypatch):
    for name in ("planted.wide", "planted.odd_block", "planted.crossed", "planted.by_width"):
        monkeypatch.setitem(operators._PRODUCTS, name, ("x", "w"))
        monkeypatch.setitem(operators.KIND_OF, name, Kind.SUM)


def spec_of(run):
    recording = fprev.record(run)
    (key,) = (each.spec for each in recording.profiles.values() if each.spec)
    return recording.specs[key]


def backwards_columns(spec):
    return [column for column in range(COLUMNS) if spec.class_at(0, column).tree.lca(6, 7) < spec.tree.lca(0, 7)]


def test_a_page_names_the_real_column(tmp_path):
    report = fprev.explain(lambda: wide(X[:1], W, [997, 998, 999]), lambda: wide(X, W, [997, 998, 999])[:1])
    (source,) = report.sources
    assert (source.causes, source.proof, source.note) == (("order",), "replay", None)
    assert [side.domain.shape for side in (source.diff.a, source.diff.b)] == [(1, 8, COLUMNS), (3, 8, COLUMNS)]
    assert np.flatnonzero(source.diff.affected).tolist() == [997, 998, 999]
    fprev.draw(report).save(tmp_path / "page.html")
    assert "columns 997-999" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    "odd, dtype",
    [
        ([300], torch.float32),
        ([300], torch.bfloat16),
        ([300], torch.float16),
        (REPEATING, torch.float32),
    ],
    ids=["one", "bfloat16", "float16", "repeating"],
)
def test_no_output_gets_a_class_only_because_its_neighbours_have_it(odd, dtype):
    x, w = X[:1].to(dtype), W.to(dtype)
    assert backwards_columns(spec_of(lambda: wide(x, w, odd))) == odd


def test_a_spec_from_a_like_call_is_not_believed_where_it_does_not_fit():
    w = randn(8, 2048)

    def run(x):
        return wide(x, w, list(range(2048)))[:1], wide(x, w[:, :1536].clone(), list(range(2048))[256:1536])[:1]

    first, second = fprev.explain(lambda: run(X[:1]), lambda: run(X)).sources
    assert first.diff.affected.all() and np.flatnonzero(second.diff.affected).tolist() == list(range(256, 1536))


def test_a_sample_in_the_middle_of_a_batch_is_compared_with_its_own_row():
    (source,) = fprev.explain(lambda: wide(X[1:2], W, [*range(990, 1000)]), lambda: wide(X, W, [])[1:2]).sources
    assert source.proof == "replay" and source.diff.b.label == "planted.wide(3x8, 8x1000)[1:2, 0:1000]"


def test_past_the_limits_of_a_spec_one_tile_is_the_proof(monkeypatch):
    monkeypatch.setattr(limits, "MOST_OUTPUTS", 500)
    (source,) = fprev.explain(lambda: wide(X[:1], W, [*range(990, 1000)]), lambda: wide(X, W, [])[:1]).sources
    assert (source.proof, source.note) == ("replay", "about 26% of its outputs were checked")
    assert source.diff.a.label == "planted.wide(1x8, 8x1000)[0:1, 744:1000]"


@pytest.mark.parametrize(
    "function, shapes",
    [
        (lambda x, w, c: torch.addmm(c, x, w), [(2, 8), (8, 600), (600,)]),
        (lambda x, w, c: torch.addmm(c, x, w), [(70, 8), (8, 300), (70, 1)]),
        (torch.bmm, [(3, 2, 8), (3, 8, 4)]),
        (lambda x, w, c: torch.baddbmm(c, x, w), [(3, 2, 8), (3, 8, 4), (3, 2, 4)]),
        (lambda x: x.sum(1, keepdim=True), [(600, 5)]),
        (lambda x: torch.linalg.vector_norm(x, dim=1), [(6, 5)]),
        (lambda x, w, c: functional.conv1d(x, w, c, padding=1), [(2, 2, 6), (300, 2, 3), (300,)]),
    ],
    ids=["addmm", "a bias for each row", "bmm", "baddbmm", "sum", "norm", "convolution"],
)
def test_the_spec_of_a_real_call_replays_other_inputs_and_can_be_saved(tmp_path, function, shapes):
    given = [randn(*shape) for shape in shapes]
    spec_of(lambda: function(*given)).save(tmp_path / "spec.json")
    spec = fprev.load(tmp_path / "spec.json")
    others = [randn(*shape, seed=seed) for seed, shape in enumerate(shapes, 5)]
    replayed = spec.replay(*(each.numpy() for each in others))
    assert np.array_equal(replayed.ravel(), function(*others).numpy().ravel())


def swapped(terms, place):
    order = list(range(len(terms)))
    order[place : place + 2] = place + 1, place
    return sum(terms[order])


def in_halves(terms):
    return sum(map(sum, terms.chunk(2)))


#: How most outputs add their terms, and how the odd ones do.
ODD_SUMS = {
    "an early swap": (sum, lambda terms: swapped(terms, 2)),
    "a late swap": (sum, lambda terms: swapped(terms, len(terms) - 2)),
    "within halves": (in_halves, lambda terms: in_halves(terms.flip(0))),
    "flushing": (sum, lambda terms: sum(terms.where(~(terms.abs() < 2.0**-126), 0))),
    "no NaN": (sum, lambda terms: sum(terms.where(~terms.isnan(), 0))),
    "no first zero": (sum, lambda terms: sum(terms[1:], terms[0])),
}


@torch.library.custom_op("planted::odd_block", mutates_args=())
def odd_block(x: torch.Tensor, w: torch.Tensor, kind: str, rows: list[int], columns: list[int]) -> torch.Tensor:
    """A product in float32, in which one block of outputs is added in another way."""
    terms = x.float().T[:, :, None] * w.float()[:, None]
    usual, odd = ODD_SUMS[kind]
    result = usual(terms)
    result[slice(*rows), slice(*columns)] = odd(terms[:, slice(*rows), slice(*columns)])
    return result.to(x.dtype)


@pytest.mark.parametrize(
    "kind, dtype, shape, rows, columns",
    [
        ("an early swap", torch.float32, (1, 48, 600), [0, 1], [300, 301]),
        ("an early swap", torch.bfloat16, (2, 16, 600), [0, 2], [0, 1]),
        ("a late swap", torch.float32, (70, 8, 300), [20, 21], [10, 11]),
        ("a late swap", torch.float16, (70, 8, 300), [33, 34], [0, 300]),
        ("a late swap", torch.bfloat16, (70, 8, 300), [30, 34], [20, 22]),
        ("within halves", torch.bfloat16, (1, 16, 600), [0, 1], [300, 301]),
        ("flushing", torch.float32, (1, 8, 600), [0, 1], [300, 301]),
        ("no NaN", torch.float32, (1, 8, 600), [0, 1], [300, 301]),
        ("no first zero", torch.float32, (1, 8, 600), [0, 1], [300, 301]),
    ],
)
def test_a_slight_difference_far_from_the_first_tile_is_not_missed(kind, dtype, shape, rows, columns):
    x, w = randn(*shape[:2]).to(dtype), randn(*shape[1:], seed=2).to(dtype)
    spec = spec_of(lambda: odd_block(x, w, kind, rows, columns))
    assert spec.domain.shape == shape
    if kind == "no NaN":
        assert spec.evidence.excepted == ("nan",)
        return
    is_odd = np.zeros(spec.domain.result_shape, bool)
    is_odd[slice(*rows), slice(*columns)] = True
    classes = spec.outputs.grid()
    assert spec.exact and np.array_equal(classes != classes[-1, -1], is_odd)


@torch.library.custom_op("planted::windows", mutates_args=())
def windows(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    """A padded convolution in float32. In the first sample, channel 20 adds its terms backwards."""
    elements = functional.pad(x.float(), (1, 1)).unfold(2, 3, 1)
    terms = (elements.permute(1, 3, 0, 2)[:, :, :, None] * w.float().permute(1, 2, 0)[:, :, None, :, None]).flatten(
        0, 1
    )
    result = sum(terms)
    result[0, 20] = sum(terms[:, 0, 20].flip(0))
    return result.to(x.dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_odd_channel_of_a_convolution_is_not_missed(monkeypatch, dtype):
    dependence = Dependence("convolution", ("x", "w"), {0: {"x": 0}, 1: {"w": 0}})
    monkeypatch.setattr(TorchTracer, "dependence", staticmethod(lambda call, result: dependence))
    monkeypatch.setitem(operators.KIND_OF, "planted.windows", Kind.SUM)
    x, w = randn(2, 2, 5).to(dtype), randn(300, 2, 3, seed=2).to(dtype)
    spec = spec_of(lambda: windows(x, w))
    assert spec.exact and spec.domain.result_shape == (2, 300, 5)
    usual = spec.class_at(1, 299, 2)
    assert [line for line in np.ndindex(2, 300) if spec.class_at(*line, 2) != usual] == [(0, 20)]


@torch.library.custom_op("planted::crossed", mutates_args=())
def crossed(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    """Column 300 takes the weights of column 301."""
    result = in_turn(x, w, range(len(w)))
    result[:, 300] = result[:, 301]
    return result


def test_a_column_that_takes_anothers_terms_leaves_the_call_with_a_tiles_spec():
    (profile,) = (each for each in fprev.record(lambda: crossed(X, W)).profiles.values() if each.trees)
    assert profile.spec is None


def test_a_lifted_spec_passes_all_the_checks_of_a_revealed_one():
    assert fprev.verify(spec_of(lambda: wide(X[:1], W, [300])), lambda x, w: wide(x, w, [300]), backend="torch")


@torch.library.custom_op("planted::by_width", mutates_args=())
def by_width(x: torch.Tensor, w: torch.Tensor, least: int) -> torch.Tensor:
    """For a single row, it adds backwards if there are at least so many columns."""
    return in_turn(x, w, range(len(w))[:: -1 if len(x) == 1 and w.shape[1] >= least else 1])


@pytest.mark.parametrize("least", [1, 5000])
def test_the_spec_of_a_smaller_call_is_believed_only_if_it_fits_the_real_one(monkeypatch, least):
    monkeypatch.setattr(tiles, "_TERMS_OF_A_SLOW_CALL", 1)
    w = randn(8, 5000)
    (source,) = fprev.explain(lambda: by_width(X[:1], w, least), lambda: by_width(X, w, least)[:1]).sources
    assert source.proof == "replay" and source.diff.affected.all() and source.diff.a.domain.shape == (1, 8, 5000)
