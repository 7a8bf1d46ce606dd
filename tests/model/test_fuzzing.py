"""A damaged spec gives a clear error, or else works everywhere. FPREV_FUZZ multiplies the number of tries."""

import copy
import json
import os
from contextlib import suppress

import numpy as np
import pytest

import fprev
from fprev.model.problem.users_arrays import parted_from_scales
from fprev.render.picture.spec_scene import spec_scene
from fprev.render.report import summary
from tests.support import ROOT, specs

TREES = ROOT / "trees"
ORIGINALS = [path.read_text() for path in sorted(TREES.glob("*/*.json"))]
SEEDS = range(4 * int(os.environ.get("FPREV_FUZZ", 1)))
NUMBERS = [0, 1, -1, 2, 3, 16, 39, 40, 255, -800, 800, 2**24, 2**31 - 1, -(2**31) + 1, 2**31, 2**63, 1e300, 0.5]
WORDS = [
    "float16",
    "x87",
    "float128",
    "e2m1",
    "e15m112",
    "e2m23",
    "e8m22",
    "float8_e4m3fn",
    "up",
    "toward-zero",
    "passed",
]
WORDS += [
    "after-rounding",
    "all_reduce",
    "sum",
    "dot",
    "row",
    "full",
    "mxfp4",
    "order-only",
    "0x1p-1074",
    "0x1p1023",
    "nan",
    "\ud800",
]
JUNK = [None, True, "", [], [[]], {}, float("nan"), 2**70]
KEYS = [
    "carry",
    "plus_zero",
    "padded",
    "mode",
    "flush",
    "floor",
    "run",
    "product_limit",
    "odd_even",
    "multiply",
    "divide",
]


def places(value):
    """Each list or object, with one of its keys."""
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def damaged(random):
    document = json.loads(ORIGINALS[random.integers(len(ORIGINALS))]) | {"fingerprint": None}

    def pick(choices):
        return choices[random.integers(len(choices))]

    for _ in range(random.integers(1, 3)):
        everywhere = list(places(document))
        owner, key = pick(list(places(document["classes"])) if random.random() < 0.7 else everywhere[:-1])
        donor, donor_key = pick(everywhere)
        old, kind = owner[key], random.integers(8)
        if kind == 0 and owner is not document:
            del owner[key]
        elif kind == 1 and isinstance(owner, dict):
            owner[pick(KEYS)] = pick([True, *NUMBERS, *WORDS])
        elif kind == 2:
            owner[key] = copy.deepcopy(donor[donor_key])
        elif kind == 3:
            owner[key] = copy.deepcopy(pick(JUNK))
        elif isinstance(old, str | int):
            owner[key] = pick(WORDS) if isinstance(old, str) else pick([*NUMBERS, old + 1, old - 1, not old])
        if not (isinstance(document["classes"], list) and document["classes"]):
            break
    return json.dumps(document)


def use_everywhere(spec, random):
    summary(spec), str(fprev.draw(spec)).encode(), spec_scene(spec)
    if sum(np.prod(shape) for shape, _, _ in spec.domain.operands) > 10**5:
        return
    factors, scales = parted_from_scales(spec.domain, specs.operands(spec.domain, random, random.integers(5)))
    for use in (
        lambda: fprev.audit(spec, *factors, output=np.zeros_like(spec.replay(*factors, scales=scales)), scales=scales),
        lambda: spec.error_bound(*factors, scales=scales),
        lambda: fprev.export_code(spec, "c"),
        lambda: fprev.export_code(spec, "python"),
        lambda: fprev.export_code(spec, "rust"),
    ):
        with suppress(fprev.FprevError):
            use()


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_fields(seed, tmp_path):
    random, path, loaded = np.random.default_rng(seed), tmp_path / "spec.json", 0
    for _ in range(150):
        path.write_text(damaged(random))
        try:
            spec = fprev.load(path)
        except fprev.FprevError as error:
            assert "spec.json" in str(error)
        else:
            use_everywhere(spec, random)
            loaded += 1
    assert 10 < loaded < 140


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_bytes_never_load_as_another_spec(seed, tmp_path):
    random, path = np.random.default_rng(seed), tmp_path / "spec.json"
    for _ in range(300):
        original = ORIGINALS[random.integers(len(ORIGINALS))]
        content, at = bytearray(original.encode()), random.integers(len(original))
        content[at : at + random.choice([0, 1, 1, 1, 20, 10**6])] = [
            random.choice([*b'0123456789-,[]{}"', random.integers(256)])
        ]
        path.write_bytes(content)
        with suppress(fprev.FprevError):
            assert fprev.load(path).fingerprint == json.loads(original)["fingerprint"]
