import json
import os
import pickle
from importlib.resources import files

import numpy as np
import pytest

import fprev
from fprev.render.report import report
from fprev.targets.private import variables
from tests.support import schemas, specs

jsonschema = pytest.importorskip("jsonschema")
SCHEMA = jsonschema.Draft202012Validator(json.loads(files("fprev.model").joinpath("spec.schema.json").read_text()))


@pytest.fixture(scope="module")
def samples():
    return [
        fprev.reveal("numpy.matmul", shape=(67, 100, 35), at=(66, 34), settings={"threads": 1}),
        fprev.reveal("sim.addmm", device="cdna3", dtype="e4m3fnuz", shape=(4, 98, 4)),
        fprev.reveal("sim.matmul", device="b200", dtype="mxfp4", shape=(2, 192, 2)),
        fprev.reveal("np.nan_to_num(x.sum())", n=30),
        fprev.reveal("x.sum()/3/7", n=30),
        fprev.reveal("x.sum(1).T", op="ijk->ki", shape=(2, 9, 3), layout="strides=1x2x20"),
        *(specs.random_spec(np.random.default_rng(seed)) for seed in range(30)),
    ]


def test_a_spec_comes_back_whole_and_fits_the_schema(samples, tmp_path):
    for spec in samples:
        spec.save(tmp_path / "spec.json")
        SCHEMA.validate(json.loads((tmp_path / "spec.json").read_text()))
        loaded = fprev.load(tmp_path / "spec.json")
        assert (loaded.classes, loaded.domain, loaded.at, loaded.fingerprint) == (
            spec.classes,
            spec.domain,
            spec.at,
            spec.fingerprint,
        )
        assert json.dumps(loaded.to_json()) == json.dumps(pickle.loads(pickle.dumps(spec)).to_json())


def test_the_schemas_are_those_of_the_declarations():
    for path, declaration in schemas.FILES.items():
        assert path.read_text() == schemas.schema_text(declaration), "run python -m tests.support.schemas"


def test_a_million_leaves_stay_small_on_disk_and_on_screen(million, tmp_path):
    million.save(tmp_path / "big.json")
    assert (tmp_path / "big.json").stat().st_size < 100_000
    assert fprev.load(tmp_path / "big.json").tree == million.tree
    assert len(report(million).splitlines()) < 45


SAVINGS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 big-endian": lambda text: b"\xfe\xff" + text.encode("utf-16-be"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "sorted and indented": lambda text: json.dumps(json.loads(text), indent=8, sort_keys=True).encode(),
    "all numbers as floats": lambda text: json.dumps(json.loads(text, parse_int=float)).encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_file_as_people_save_it_reads_the_same(samples, saving, tmp_path):
    path = tmp_path / "spec.json"
    samples[0].save(path)
    path.write_bytes(SAVINGS[saving](path.read_text()))
    assert report(fprev.load(path)) == report(samples[0])


def edited(document, **changes):
    return json.dumps(document | changes)


def nested(depth):
    item = {"add": [[0, 1]], "step": 1}
    for _ in range(depth):
        item = {"repeat": 2, "stride": 1, "body": [item]}
    return item


CHAIN = [
    {"leaf": 0},
    {"start": [0, 0], "then": [{"repeat": 2**30, "stride": 1, "body": [{"add": [[0, 1]], "step": 1}]}]},
]
DOUBLING = [
    {"leaf": 0},
    *({"start": [i, 0], "then": [{"add": [[i, 2 ** min(i, 30)]], "step": 1}]} for i in range(60)),
]
DAMAGE = {
    "is empty": lambda document: "",
    "cut short": lambda document: json.dumps(document)[:400],
    "not JSON": lambda document: "x,y\n1,2\n",
    "not an fprev spec": lambda document: '{"name": "package"}',
    "upgrade fprev": lambda document: edited(document, version=4),
    "missing required field `outputs`": lambda document: json.dumps(
        {name: each for name, each in document.items() if name != "outputs"}
    ),
    "does not match its fingerprint": lambda document: json.dumps(document).replace('"plus_zero": true, ', ""),
    "past the limit": lambda document: edited(document, domain=document["domain"] | {"shape": [2**30]}),
    "more terms than its shape": lambda document: edited(document, classes=[document["classes"][0] | {"parts": CHAIN}]),
    "more terms than|does not exist": lambda document: edited(
        document, classes=[document["classes"][0] | {"parts": DOUBLING}]
    ),
    r"Expected `float`.* at `\$.evidence.seconds`": lambda document: edited(
        document, evidence=document["evidence"] | {"seconds": float("nan")}
    ),
    "not valid Unicode": lambda document: edited(document, evidence=document["evidence"] | {"status": "\ud800"}),
    r"should have the keys .* at `\$.classes\[0\].parts\[0\]`": lambda document: edited(
        document, classes=[document["classes"][0] | {"parts": [{"leaf": 0, "start": [0, 0]}]}]
    ),
    "nests repeats too deeply": lambda document: edited(
        document, classes=[document["classes"][0] | {"parts": [{"start": [0, 0], "then": [nested(100)]}]}]
    ),
    "damaged|not JSON": lambda document: "[" * 100_000,
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_file_gets_its_cause(message, tmp_path):
    (tmp_path / "bad.json").write_text(DAMAGE[message](fprev.reveal("np.cumsum(x)[-1] + 0", n=50).to_json()))
    with pytest.raises(fprev.FprevError, match=message):
        fprev.load(tmp_path / "bad.json")


def objects_in(value):
    if isinstance(value, dict):
        yield value
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(each)


def test_an_unknown_key_is_refused_wherever_it_could_decide_bits(samples, tmp_path):
    document, path = json.loads(json.dumps(samples[1].to_json())), tmp_path / "spec.json"
    deciding = [document["domain"], document["outputs"], *objects_in(document["classes"])]
    assert {"repeat", "add", "leaf", "start", "late", "format"} <= {key for each in deciding for key in each}
    for each in [*deciding, document, document["evidence"]]:
        each["novelty"] = 1
        path.write_text(json.dumps(document))
        if any(each is it for it in deciding):
            assert not SCHEMA.is_valid(document)
            with pytest.raises(fprev.FprevError, match=r"unknown field `novelty` - at `\$\.\w"):
                fprev.load(path)
        else:
            assert fprev.load(path).fingerprint == samples[1].fingerprint
        del each["novelty"]


@pytest.mark.parametrize(
    "change, message",
    [
        ({"excepted": ["nan"]}, "does not match its fingerprint"),
        ({"excepted": ["wiring"]}, "should list only"),
        ({"excepted": []}, "does not fit the outputs and inputs"),
        ({"status": "exact"}, "does not fit the outputs and inputs"),
    ],
)
def test_a_partial_spec_cannot_be_made_to_claim_more(samples, change, message, tmp_path):
    document = samples[3].to_json()
    (tmp_path / "spec.json").write_text(edited(document, evidence=document["evidence"] | change))
    with pytest.raises(fprev.FprevError, match=message):
        fprev.load(tmp_path / "spec.json")


def test_a_fingerprint_has_the_oldest_version_that_can_state_a_spec(samples, tmp_path):
    plain, strided = (fprev.reveal("np.cumsum(x)[-1]", n=9, layout=each) for each in ("C", "strides=3"))
    specs = [plain, strided, samples[3], samples[4]]
    assert [each.fingerprint[:2] for each in specs] == ["v1", "v1", "v2", "v1"]
    assert {each.to_json()["version"] for each in specs} == {3}
    assert plain.fingerprint == strided.fingerprint
    (tmp_path / "spec.json").write_text(edited(samples[3].to_json(), version=1))
    with pytest.raises(fprev.FprevError, match="only version 2 can state"):
        fprev.load(tmp_path / "spec.json")


@pytest.mark.parametrize(
    "reason, cause",
    [
        ("it adds magnitudes or squares, whose order was found from positive terms", "magnitudes"),
        ("the sum is compensated (as by Kahan's method): terms too small to survive", "compensated"),
        ("the sum is scaled by about 0.333333, and no division or product that was tried fits", "scaling"),
        ("replay matches on steered inputs, but fails the check on NaN", "arithmetic"),
    ],
)
def test_a_format_1_file_gets_a_cause_from_its_reason(samples, reason, cause, tmp_path):
    document = samples[4].to_json()
    evidence = {key: each for key, each in document["evidence"].items() if key not in ("cause", "excepted")}
    (tmp_path / "old.json").write_text(edited(document, version=1, evidence=evidence | {"reason": reason}))
    loaded = fprev.load(tmp_path / "old.json").evidence
    assert (loaded.cause, loaded.reason, loaded.excepted) == (cause, reason, ())


def test_a_failed_write_leaves_the_old_file(samples, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "spec.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(fprev.FprevError, match="No space left"):
        samples[0].save(tmp_path / "spec.json")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("spec.json", "old")]


def test_the_fingerprint_is_of_behaviour_alone():
    def fingerprint(target, **options):
        return fprev.reveal(target, n=20, **options).fingerprint

    chain = fingerprint("np.cumsum(x)[-1]")
    assert chain == fingerprint("x[19] + np.cumsum(x[:19])[-1]", seed=3, method="all-pairs", layout="C:step=2")
    assert (
        len(
            {
                chain,
                fingerprint("np.cumsum(x)[-1] + 0"),
                fingerprint("np.cumsum(x[::-1])[-1]"),
                fingerprint("np.cumsum(x)[-1]", dtype="float64"),
            }
        )
        == 4
    )


def test_a_spec_names_no_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", f"--xla_dump_to={tmp_path}")
    (tmp_path / "mine.py").write_text("def total(x):\n    return x.sum()\n")
    assert variables("XLA_FLAGS") == {"XLA_FLAGS": "--xla_dump_to=<path>"}
    assert fprev.reveal(f"{tmp_path}/mine.py:total", n=4).target == "mine.py:total"


def test_to_networkx():
    graph = fprev.reveal("np.cumsum(x)[-1]", n=3).tree.to_networkx()
    assert sorted(graph.edges) == [(0, 3), (1, 3), (2, 4), (3, 4)]
    assert graph.nodes[4] == {"kind": "sum", "size": 3}
