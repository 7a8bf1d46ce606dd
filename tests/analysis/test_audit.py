"""`fprev audit`, and faults that come and go."""

import json
from itertools import count

import numpy as np
import pytest

import fprev
from fprev.analysis.accuracy import audit
from fprev.model.numerics.formats import convert
from fprev.render.audit_report import audit_text
from tests.support import libraries, specs


def flip(array, index, bit):
    raw = array.view(f"u{array.itemsize}")
    raw[index] ^= raw.dtype.type(1 << int(bit))


@pytest.mark.parametrize(
    "target, dtype",
    [("numpy.matmul", "float32"), ("numpy.matmul", "float64"), ("torch.matmul", "bfloat16"), ("sim.matmul", "float16")],
)
def test_every_one_of_1000_flipped_bits_is_found_with_no_false_alarm(target, dtype):
    random = np.random.default_rng(0)
    spec = fprev.reveal(target, shape=(37, 100, 35), dtype=dtype)
    a, b = specs.operands(spec.domain, random, 0)
    if target.startswith("sim"):
        from fprev.units import INSTRUCTIONS, Kernel, Simulation

        row = next(each for each in INSTRUCTIONS if each.gpu == "h100")
        right = Simulation(Kernel(row), spec.domain)(a, b)
    else:
        right = libraries.call(target, [a, b])
    assert fprev.audit(spec, a, b, output=right).mismatches == []
    for turn in range(1000):
        claimed, index, bit = right.copy(), tuple(random.integers((37, 35)).tolist()), turn % (8 * right.itemsize)
        flip(claimed, index, bit)
        found = fprev.audit(spec, a, b, output=claimed)
        assert not found and found.mismatches == [index] and found.flipped.tolist() == [1 << bit]


@pytest.fixture(scope="module")
def product():
    spec = fprev.reveal("numpy.matmul", shape=(96, 50, 128))
    a, b = specs.operands(spec.domain, np.random.default_rng(0), 0)
    return spec, a, b, libraries.call("numpy.matmul", [a, b])


@pytest.mark.parametrize(
    "where, words",
    [
        (np.s_[5, ::7], "all are in row 5"),
        (np.s_[::3, 100], "all are in column 100"),
        (np.s_[32:48:3, 16:32:2], "all lie in one 16x16 tile: rows 32-47 x columns 16-31"),
        (np.s_[:, 3::16], "all are in columns 3 modulo 16, as from one lane"),
        (np.s_[:, :], "most outputs are wrong"),
    ],
)
def test_patterns_are_named(product, where, words):
    spec, a, b, right = product
    claimed = right.copy()
    flip(claimed, where, 3)
    assert any(words in each for each in fprev.audit(spec, a, b, output=claimed).patterns)


def test_scattered_faults_show_no_pattern(product):
    spec, a, b, right = product
    random = np.random.default_rng(0)
    for faults in [2, 3, 5, 10, 50, 1000] * 15:
        claimed = right.copy()
        flip(claimed.reshape(-1), random.choice(right.size, faults, replace=False), 0)
        assert fprev.audit(spec, a, b, output=claimed).patterns == ()


def test_another_order_is_told_from_corruption(product):
    spec, a, b, _ = product
    claimed = (a[:, ::-1, None] * b[::-1]).cumsum(axis=1)[:, -1].copy()
    flip(claimed, (7, 9), 22)
    found = fprev.audit(spec, a, b, output=claimed)
    assert len(found.mismatches) > 1000
    assert [found.mismatches[i] for i in np.flatnonzero(~found.could_be_rounding)] == [(7, 9)]


def test_a_norms_last_bit_could_be_rounding_and_a_higher_one_cannot():
    spec = fprev.reveal("np.sqrt((x*x).sum(1))", inputs=[(3, 20)])
    x = np.random.default_rng(0).standard_normal((3, 20), np.float32)
    claimed = spec.replay(x).copy()
    flip(claimed, 0, 0)
    flip(claimed, 2, 12)
    assert fprev.audit(spec, x, output=claimed).could_be_rounding.tolist() == [True, False]


def test_faults_in_windows_are_placed_by_their_indices():
    spec = fprev.reveal("x[1:] + x[:-1]", inputs=[(41, 30)])
    x = np.random.default_rng(0).standard_normal((41, 30), np.float32)
    claimed = x[1:] + x[:-1]
    flip(claimed, np.s_[::2, 7], 3)
    assert fprev.audit(spec, x, output=claimed).patterns == ("all lie within [:, 7]",)


def test_a_sample_misses_as_often_as_it_says(product):
    spec, a, b, right = product
    claimed = right.copy()
    flip(claimed, (7, 9), 0)
    audits = [fprev.audit(spec, a, b, output=claimed, sample=0.25, seed=seed) for seed in range(200)]
    assert audits[0].audited == right.size / 4 and audits[0].chance_of_missing() == 0.75
    assert 130 < sum(map(bool, audits)) < 170
    assert [fprev.audit(spec, a, b, output=right, sample=each).audited for each in (1, 1.0)] == [1, right.size]
    for sample in (0, -1, 2.5, float("nan"), "all"):
        with pytest.raises(fprev.FprevError, match="the sample is"):
            fprev.audit(spec, a, b, output=claimed, sample=sample)


def test_the_command(cli, product):
    spec, a, b, right = product
    spec.save("spec.json")
    claimed = np.asfortranarray(right)
    flip(claimed, (7, 9), 30)
    for name, array in {
        "a": a,
        "b": b,
        "right": right.astype(">f4"),
        "claimed": claimed,
        "wide": right.astype(float),
    }.items():
        np.save(name, array)
    assert cli("audit spec.json a.npy b.npy --output right.npy").status == 0
    assert "missed with a chance of 99.19%" in cli("audit spec.json a.npy b.npy --output right.npy --sample 100").out
    done = cli("audit spec.json a.npy b.npy --output claimed.npy")
    assert done.status == 1 and "bit 30 (exponent)  cannot be rounding" in done.out
    (entry,) = json.loads(cli("audit spec.json a.npy b.npy --output claimed.npy --json").out)["mismatches"]
    assert (entry["output"], entry["flipped_bits"]) == ([7, 9], [30])
    assert "the output is float64" in cli("audit spec.json a.npy b.npy --output wide.npy").err


def test_repeating_finds_a_fault_that_one_round_misses():
    spec, calls = fprev.reveal("numpy.sum", n=100), count()

    def flaky(x):
        return np.nextafter(x.sum(), np.inf) if next(calls) == 1650 else x.sum()

    assert fprev.verify(spec, flaky)
    outcome = fprev.verify(spec, flaky, repeat=20)
    assert not outcome and outcome.rounds > 1 and outcome.intermittent and outcome.recurrences == 0
    assert outcome.mismatch.expected == outcome.mismatch.operands[0].sum()
    assert not fprev.verify(spec, "np.cumsum(x)[-1]", repeat=3).intermittent


def test_inputs_that_every_order_gets_right_are_said_to_tell_nothing(cli):
    fprev.reveal("np.cumsum(x * y, 1)[:, -1]", shape=(6, 40)).save("s.json")
    random = np.random.default_rng(0)

    def audited(a, b, error=0):
        np.savez("in.npz", a=a, b=b)
        np.save("out.npy", np.cumsum(a * b, 1)[:, -1] + np.float32(error))
        done, line = cli("audit s.json in.npz --output out.npy"), "audit s.json in.npz --output out.npy --json"
        assert json.loads(cli(line).out)["tells_devices_apart"] == ("two devices" not in done.out)
        return done.status, "could not tell two devices apart" in done.out

    whole = [random.integers(-9, 9, shape).astype(np.float32) for shape in ((6, 40), 40)]
    assert audited(*whole) == (0, True)
    assert audited(*whole, error=1) == (1, False)
    assert audited(*(random.standard_normal(shape, np.float32) for shape in ((6, 40), 40))) == (0, False)


def test_inputs_that_show_only_the_precision_still_tell_devices_apart():
    spec, ones = fprev.reveal("x.cumsum()[-1]", n=20), np.ones(20, np.float32)
    tenths = ones / 10  # no order of them changes a chain, but a wider accumulator would
    assert fprev.audit(spec, tenths, output=tenths.cumsum()[-1]).tells_devices_apart
    assert not fprev.audit(spec, ones, output=ones.sum()).tells_devices_apart


def test_of_many_outputs_only_those_that_were_tried_are_spoken_for(monkeypatch, product):
    monkeypatch.setattr(audit, "_MOST_RIVAL_OUTPUTS", 100)
    spec, a, b, right = product
    text = audit_text(fprev.audit(spec, np.ones_like(a), np.ones_like(b), output=np.full_like(right, 50)))
    assert "may not tell two devices apart" in text and "in all 100 outputs where they were tried" in text


def test_other_orders_keep_each_term_with_its_scale():
    spec = fprev.reveal("sim.matmul", shape=(1, 64, 1), dtype="mxfp8", device="b200")
    a, b, *scales = (
        convert(np.arange(np.prod(shape)).reshape(shape) % 3 + 1 if number < 2 else [1, 4], format).reshape(shape)
        for number, (shape, _, format) in enumerate(spec.domain.operands)
    )
    assert not fprev.audit(spec, a, b, scales=scales, output=spec.replay(a, b, scales=scales)).tells_devices_apart
