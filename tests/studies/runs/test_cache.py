"""Specs in the user's cache save the reveals of a second `explain`, and never change what it says."""

import json
import os

import pytest
import torch
from fprev_backends.torch_tracing import operators

import fprev
from fprev.model.runs.trace import Kind
from fprev.render.run_report import run_text
from fprev.studies.runs.kernels import cache
from tests.support.models import in_turn, randn

X, W = randn(3, 24), randn(24, 40, seed=2)
KERNEL = {"alone": range(24)[::-1]}


@torch.library.custom_op("planted::changing", mutates_args=())
def changing(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return in_turn(x, w, KERNEL["alone"] if len(x) == 1 else range(24))


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setitem(operators._PRODUCTS, "planted.changing", ("x", "w"))
    monkeypatch.setitem(operators.KIND_OF, "planted.changing", Kind.SUM)
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


def explained():
    """The report's text, and whether anything was revealed for it."""
    phases = []
    report = fprev.explain(
        lambda: changing(X[:1], W), lambda: changing(X, W)[:1], progress=lambda *it: phases.append(it)
    )
    assert [(each.causes, each.proof) for each in report.sources] == [(("order",), "replay")]
    return run_text(report), bool(phases)


def test_the_second_time_reveals_nothing(folder):
    text, has_revealed = explained()
    assert has_revealed and folder.stat().st_mode & 0o077 == 0
    assert explained() == (text, False)


def test_a_formula_is_kept_too():
    def runs():
        phases = []
        by_columns = X.T.contiguous().T
        report = fprev.explain(
            lambda: X.softmax(1), lambda: by_columns.T.softmax(0).T, progress=lambda *it: phases.append(it)
        )
        return run_text(report), [each.proof for each in report.sources], bool(phases)

    text, proofs, has_revealed = runs()
    assert runs() == (text, proofs, has_revealed and proofs != ["replay"])


def test_a_kernel_that_has_changed_is_revealed_again(monkeypatch):
    before, _ = explained()
    monkeypatch.setitem(KERNEL, "alone", [each ^ 1 for each in range(24)])
    after, has_revealed = explained()
    assert has_revealed and after != before
    monkeypatch.setenv(cache.VARIABLE, "off")
    assert explained() == (after, True)


def test_a_stale_order_that_gives_the_one_real_output_is_not_believed(monkeypatch):
    old, new = KERNEL["alone"], [each ^ 1 for each in range(24)]

    def is_telling(x, w):
        before, after, plain = (in_turn(x[:1], w, order) for order in (old, new, range(24)))
        return before == after != plain

    x, w = next(
        it for seed in range(100) if is_telling(*(it := (randn(3, 24, seed=seed), randn(24, 1, seed=seed + 500))))
    )

    def text():
        return run_text(fprev.explain(lambda: changing(x[:1], w), lambda: changing(x, w)[:1]))

    before = text()
    monkeypatch.setitem(KERNEL, "alone", new)
    after = text()
    monkeypatch.setenv(cache.VARIABLE, "off")
    assert before != after == text()


def test_another_environment_has_entries_of_its_own(monkeypatch):
    explained()
    monkeypatch.setenv("MKL_CBWR", "AUTO")
    assert explained()[1]


def swap_the_entries(first, second):
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])


def as_a_pipe(path, _):
    path.unlink()
    os.mkfifo(path)


DAMAGE = {
    "empty": lambda path, _: path.write_bytes(b""),
    "cut short": lambda path, _: path.write_bytes(path.read_bytes()[:300]),
    "no specs": lambda path, _: path.write_text(json.dumps(json.loads(path.read_text()) | {"specs": [1]})),
    "no spec": lambda path, _: path.write_text(json.dumps(json.loads(path.read_text()) | {"specs": {"whole": 1}})),
    "edited": lambda path, _: path.write_text(path.read_text().replace("float32", "float16")),
    "another call's": swap_the_entries,
    "a pipe": as_a_pipe,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_replaced(damage, folder):
    text, _ = explained()
    DAMAGE[damage](*sorted(folder.iterdir()))
    assert explained() == (text, True)
    assert explained() == (text, False)


def test_a_link_in_a_shared_folder_is_not_followed(folder, tmp_path):
    explained()
    entry, other = min(folder.iterdir()), tmp_path / "thesis.txt"
    other.write_text("mine")
    entry.unlink()
    entry.symlink_to(other)
    explained()
    assert other.read_text() == "mine"


def test_a_folder_that_cannot_be_made_is_no_error(folder):
    folder.write_text("a file in its place")
    assert explained() == explained()


def test_the_oldest_entries_make_room_and_other_files_stay(folder, monkeypatch):
    folder.mkdir()
    old, other = folder / ("0" * 64 + ".specs.json"), folder / "notes.json"
    for each in (old, other):
        each.write_bytes(bytes(2**20))
        os.utime(each, (0, 0))
    monkeypatch.setattr(cache, "_MOST_BYTES", 2**20)
    explained()
    assert not old.exists() and other.exists()
    assert not explained()[1]


def test_a_recording_takes_nothing_from_it(folder):
    fprev.record(lambda: changing(X, W))
    assert not folder.exists()
