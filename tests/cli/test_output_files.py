"""No command loses a file."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import fprev

KERNEL = "open('ran', 'w').close()\n\ndef g(x):\n    return x.sum()\n"


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def inputs(cli):
    """Each input also has links, under names that a command would write."""
    fprev.reveal("numpy.sum", n=4).save("s.json")
    np.save("v.npy", np.ones(4, np.float32))
    np.savez("v.npz", a=np.ones(4, np.float32))
    for folder in ("package", "groups", "survey"):
        Path(folder).mkdir()
    for source in ("k.py", "package/__init__.py", "package/inner.py"):
        Path(source).write_text(KERNEL)
    Path("survey/survey.json").write_text("{}")
    for suffix in ("json", "svg", "npz"):
        Path(f"to_k.{suffix}").symlink_to("k.py")
        os.link("s.json", f"as_s.{suffix}")
    Path("to_inner.json").symlink_to("package/inner.py")
    Path("to_survey.html").symlink_to("survey/survey.json")
    Path("to_new.svg").symlink_to("new.svg")
    Path("groups/group-1.json").symlink_to("../k.py")


OVERWRITES = [
    "reveal k.py:g -o k.py",
    "reveal k.py:g -o new.json -o to_k.json",
    "reveal k:g -o package/../k.py",
    "reveal k.g(x) -o to_k.json",
    "reveal package.inner:g -o to_inner.json",
    "reveal package.inner.g(x) -o to_inner.json",
    "reveal x@np.load('v.npy') -o v.npy",
    "show s.json -o as_s.svg",
    "export s.json --to c -o s.json",
    "export s.json --to c -o as_s.json",
    "replay s.json v.npy -o v.npy",
    "replay s.json v.npz:a -o v.npz",
    "replay s.json v.npy -o as_s.npz",
    "verify s.json k.py:g -o to_k.npz",
    "verify s.json k.py:g -o as_s.npz",
    "check k.py:g -o to_k.npz",
    "check k.py:g --spec s.json -o as_s.npz",
    "diff s.json k.py:g -o to_k.svg",
    "diff k.py:g s.json --witness as_s.npz",
    "diff survey survey -o to_survey.html",
    "error k.py:g -o to_k.svg",
    "sweep k.py:g --vary n=4,5 -o groups",
]
REFUSALS = dict.fromkeys(OVERWRITES, "would overwrite the input") | {
    "reveal k.py:g -o new.json -o ./new.json": "the same file",
    "reveal k.py:g -o s.json -o as_s.json": "the same file",
    "show s.json -o new.svg -o to_new.svg": "the same file",
    "diff k.py:g k.py:g -o new.svg --witness new.svg": "the same file",
    "error k.py:g -o new.svg -o new.svg": "the same file",
    "export s.json -o a.c -o b.py": "takes one name",
    "replay s.json v.npy -o a.npy -o b.npy": "takes one name",
    "verify s.json k.py:g -o a.npz -o b.npz": "takes one name",
    "check k.py:g -o a.npz -o b.npz": "takes one name",
    "sweep k.py:g --vary n=4,5 -o a -o b": "takes one name",
    "survey -o a -o b": "takes one name",
    "diff k.py:g k.py:g --witness a.npz --witness b.npz": "takes one name",
    "audit s.json v.npy --output v.npy --output v.npz": "takes one name",
    "reveal k.py:g -o p.jpg": "name says .jpg",
    "reveal k.py:g -o p.WEBP": "name says .webp",
    "reveal k.py:g -o v.npy": "name says .npy",
    "reveal k.py:g -o package/inner.py": "name says .py",
    "export s.json --to c -o p.png": "name says .png",
    "diff x.nothing() numpy.sum --witness w.txt": "end its name",
    "diff x.nothing() numpy.sum --witness nowhere/w.npz": "no folder",
    "diff x.nothing() numpy.sum --dtype bfloat16 --witness w.npz": "cannot hold",
    "diff x.nothing(y) numpy.dot --witness w.npy": "2 array(s)",
}


@pytest.mark.parametrize("line, message", REFUSALS.items())
def test_an_output_that_would_lose_something_is_refused_before_any_work(cli, inputs, line, message):
    before = contents()
    done = cli(line)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert message in done.err and contents() == before


@pytest.mark.parametrize("name", ["spec", "sum.v2", "numpy.sum", "s.json"])
def test_a_name_that_promises_nothing_else_gets_the_spec(cli, name):
    Path(name).write_text("an earlier result")
    assert cli(f"reveal numpy.sum -n 4 -o {name}").status == 0
    assert fprev.load(name).exact


def test_an_empty_name_is_not_taken_for_none(cli):
    done = cli("check numpy.sum -o", "")
    assert done.status == 2 and "empty" in done.err


def test_a_spec_can_go_to_standard_output(tmp_path):
    with os.popen(f'"{sys.executable}" -m fprev reveal numpy.sum -n 4 --json -o /dev/stdout') as pipe:
        printed = pipe.read()
    summary, end = json.JSONDecoder().raw_decode(printed)
    (tmp_path / "s.json").write_text(printed[end:])
    assert fprev.load(tmp_path / "s.json").fingerprint == summary["fingerprint"]


def test_every_repeated_output_is_written(cli):
    assert cli("diff numpy.sum x.cumsum()[-1] -n 9 -o a.html -o b.dot").status == 1
    assert cli("error numpy.sum --vary n=4,8 -o c.svg -o d.pdf").status == 0
    assert {path.name for path in contents()} == {"a.html", "b.dot", "c.svg", "d.pdf"}


def test_a_program_does_not_replace_one_in_another_language(cli):
    cli("reveal numpy.sum -n 8 -o s.json")
    Path("k.py").write_text("mine")
    assert cli("export s.json --to c -o k.py").status == 2 and Path("k.py").read_text() == "mine"


def test_a_file_behind_a_descriptor_is_added_to(cli):
    with Path("log.txt").open("a") as log:
        print("earlier", file=log, flush=True)
        assert cli(f"reveal numpy.sum -n 8 -o /dev/fd/{log.fileno()}").status == 0
    assert Path("log.txt").read_text().startswith('earlier\n{\n "format"')
