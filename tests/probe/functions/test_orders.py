"""Candidate orders: real libraries' sums are among them."""

import numpy as np
import pytest
import torch

from fprev.model.functions.building import plain_order
from fprev.model.numerics.formats import FLOAT32
from fprev.probe.functions.orders import candidate_trees, totals, usual_trees


def added(tree, rows):
    return totals(plain_order(tree, FLOAT32), rows)


def two_vectors_of_eight(rows):
    first, second = np.add.accumulate(rows[:, :96].reshape(-1, 6, 2, 8), axis=1)[:, -1].transpose(1, 0, 2)
    lanes = first + second
    while lanes.shape[1] > 1:
        lanes = np.add(*np.split(lanes, 2, axis=1))
    return np.add.accumulate(np.hstack([lanes, rows[:, 96:]]), axis=1)[:, -1]


@pytest.mark.parametrize(
    "add", [lambda rows: rows.sum(axis=1), lambda rows: rows.cumsum(1)[:, -1], two_vectors_of_eight]
)
def test_one_candidate_fits(add):
    rows = np.random.default_rng(0).standard_normal((200, 101), np.float32)
    assert sum(np.array_equal(added(tree, rows), add(rows)) for tree in candidate_trees(101)) == 1


def nested_fours(rows):
    def in_turn(parts):
        return sum(parts, np.zeros((len(rows), 16), np.float32))

    def by_fours(parts):
        return [in_turn(parts[start : start + 4]) for start in range(0, len(parts), 4)]

    rounds = rows.shape[1] // 256
    padded = np.pad(rows, [(0, 0), (0, -rows.shape[1] % 16)])
    fours = by_fours(np.split(padded, padded.shape[1] // 16, axis=1))
    parts = by_fours(fours[: 4 * rounds]) + fours[4 * rounds :]
    lanes = in_turn(parts[:4]) + in_turn(parts[4:]) if rounds >= 4 else in_turn(parts)
    while lanes.shape[1] > 1:
        lanes = np.add(*np.split(lanes, 2, axis=1))
    return lanes[:, 0]


@pytest.mark.parametrize("n", [5, 100, 256, 1000, 1024, 1300, 2047])
def test_ynnpacks_sums_are_among_the_usual_trees(n):
    rows = np.random.default_rng(n).standard_normal((64, n), np.float32)
    assert sum(np.array_equal(added(tree, rows), nested_fours(rows)) for tree in usual_trees(n)) == 1


@pytest.mark.parametrize("n", [1, 2, 5, 16, 17, 18, 45, 63, 1000, 2061])
def test_pytorchs_sums_are_among_the_usual_trees(n):
    rows = np.random.default_rng(n).standard_normal((12, n), np.float32)
    got = torch.from_numpy(rows).sum(1).numpy()
    assert any(np.array_equal(added(tree, rows), got) for tree in usual_trees(n))

    # Terms that cancel lay bare the float32 roundings under a bfloat16 result.
    halves = torch.from_numpy(rows[:, : n // 2] * np.exp2(np.arange(n // 2, dtype=np.float32) % 24)).bfloat16()
    terms = torch.cat([halves, -halves.roll(1, 1), torch.zeros(12, n % 2).bfloat16()], 1)
    results = (torch.from_numpy(added(tree, terms.float().numpy())).bfloat16() for tree in usual_trees(n))
    assert any(torch.equal(each, terms.sum(1)) for each in results)
