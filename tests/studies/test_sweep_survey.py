import json
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

import fprev
from fprev.analysis.compare.surveys import Survey, diff_surveys
from fprev.studies import survey
from fprev.studies.survey_cases import SurveyScope
from fprev.targets.options import Options
from tests.support import ROOT, specs
from tests.support.hidden import bits

KERNELS = """
import os
import numpy as np

def by_batch(a, b):
    step = -1 if 2 <= len(a) < 5 else 1
    return np.cumsum((a * b)[:, ::step], 1)[:, -1]

def last_row_differs(a, b):
    return np.append(np.cumsum(a * b, 1)[:-1, -1], np.cumsum((a * b)[-1, ::-1])[-1])

def by_length(a, b):
    terms = a * b
    if len(b) < 6:
        return np.cumsum(terms, 1)[:, -1]
    return np.cumsum(terms[:, ::-1], 1)[:, -1]

def by_variable(x):
    return x[:: int(os.environ.get("STEP", 1))].cumsum()[-1]

def by_threads(a, b):
    import threadpoolctl
    threads = max(each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas")
    return by_batch(a, b) if threads > 1 else np.cumsum(a * b, 1)[:, -1]

def partly_by_threads(a, b):
    return np.cumsum(np.roll(a * b, 4, 1), 1)[:, -1] if len(a) == 3 else by_threads(a, b)

def by_batch_in_jax(a, b):
    import jax
    return jax.numpy.asarray(by_batch(a, b))

def by_alignment(x):
    return x[:: 1 if x.ctypes.data % 16 == 0 else -1].cumsum()[-1]
"""


@pytest.mark.parametrize(
    "arguments, status, first_line",
    [
        ("k.py:by_batch --shape 1,9 --vary m=1..7", 1, "m 1 (1) | 2-4 (2) | 5-7 (1)"),
        ("k.py:by_batch --shape 1,9 --vary m=5..9", 0, "m 5-9"),
        ("(x[:,:,None]*y).cumsum(1)[:,-1] --shape 1,5,1 --vary m,n=2,3", 0, "m,n 2, 3"),
        ("k.py:last_row_differs --shape 1,9 --vary m=2,3", 1, "m 2 | 3"),
        ("k.py:by_variable -n 9 --vary STEP=,1,-1", 1, "STEP (as it is), 1 | -1"),
        ("k.py:by_alignment -n 9 --vary alignment=0..16:8", 1, "alignment 0 (1) | 8 (2) | 16 (1)"),
        ("numpy.sum --vary n=4..17", 1, "n 4-7 | 8-17"),
        ("numpy.sum --vary n=4..8", 1, "n 4-7 | 8"),
        # A matvec has no rule, so these go by the plan of each tree.
        ("(x*y).sum(1) --shape 2,4 --vary k=4..8", 1, "k 4-7 | 8"),
        ("(x*y).sum(1) --shape 2,4 --vary k=16..25", 3, "k 16-25"),
        ("k.py:by_length --shape 2,4 --vary k=3..8", 1, "k 3-5 | 6-8"),
        ("numpy.sum -n 9 --vary dtype=float32,float64", 1, "dtype float32 | float64"),
        ("np.nan_to_num(x.sum()) -n 9 --vary threads=1,2", 3, "threads 1, 2"),
    ],
)
def test_sweep_prints_the_boundaries(cli, arguments, status, first_line):
    Path("k.py").write_text(KERNELS)
    done = cli(f"sweep {arguments}")
    assert (done.status, done.out.splitlines()[0]) == (status, first_line)


@pytest.mark.parametrize("kernel, works", [("by_threads", True), ("by_batch", False)])
def test_a_fix_is_reported_only_if_it_works(cli, kernel, works):
    Path("k.py").write_text(KERNELS)
    answer = json.loads(
        cli(f"sweep k.py:{kernel} --shape 1,5 --set threads=2 --vary m=1,2 --try-fixes --json -o .").out
    )
    assert [(each["fix"], each["works"], each["behaviours"], each["most_ulps"] > 0) for each in answer["fixes"]] == [
        ("--set threads=1", works, 1 if works else 2, not works),
        ("pad m to 2", True, 1, False),
    ]
    assert fprev.load("group-2.json").fingerprint == answer["groups"][1]["fingerprint"]


def test_a_partial_fix_says_how_far_the_rest_differ(cli):
    Path("k.py").write_text(KERNELS)
    done = cli("sweep k.py:partly_by_threads --shape 1,9 --set threads=2 --vary m=1..3 --try-fixes")
    assert re.search(r"--set threads=1 leaves 2 of the 3 behaviours, up to [\d.]+ ulps apart", done.out)


def test_a_fix_that_cannot_act_is_not_said_to_have_no_effect(cli):
    Path("k.py").write_text(KERNELS)
    done = cli("sweep k.py:by_batch_in_jax --backend numpy --shape 1,5 --vary m=1,2 --try-fixes")
    assert done.status == 1 and "to no effect: none" in done.out
    assert "could not be tried: --set threads=1: the setting threads cannot act" in done.out


def test_a_torch_layer_that_changes_with_the_batch(cli):
    """Whether the real layer changes depends on the processor, so this one has the change planted."""
    layer = "(x[:, :1] * y[0] + x[:, 1:] * y[1]) + c if len(x) < 3 else x[:, :1] * y[0] + (x[:, 1:] * y[1] + c)"
    done = cli("sweep --backend torch --bias row --shape 1,2,4 --vary m=1..3 --json", layer)
    groups = [(each["values"], each["status"]) for each in json.loads(done.out)["groups"]]
    assert (done.status, groups) == (1, [(["1", "2"], "exact"), (["3"], "exact")])


def test_the_real_torch_layer_changes_with_the_dtype(cli):
    done = cli("sweep torch.linear --shape 2,8,4 --vary dtype=float32,float64")
    assert (done.status, done.out.splitlines()[0]) == (1, "dtype float32 | float64")


@pytest.mark.parametrize(
    "vary, message",
    [
        ("m", "NAME=VALUES"),
        ("m=9..1", "rising"),
        ("m=1..99999", "4,096"),
        ("thread=1", "did you mean"),
        ("m=x", "whole"),
    ],
)
def test_bad_sweeps(cli, vary, message):
    done = cli(f"sweep numpy.matvec --vary {vary}")
    assert done.status == 2 and message in done.err


def test_a_survey_outlives_a_crash_and_resumes(cli, monkeypatch):
    cases = [
        (f"case{i}", text, Options(n=20))
        for i, text in enumerate(["x.sum()", "os._exit(9) or x", "x.max()", "x.cumsum()[-1]"])
    ]
    monkeypatch.setattr(SurveyScope, "cases", lambda _: cases)

    def interrupt(phase, calls):
        if phase.startswith("case3"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        survey.record(SurveyScope(), "one", progress=interrupt)
    written = Path("one/case0.json").stat().st_mtime_ns
    found = json.loads(cli("survey -o one --json").out)["cases"]
    assert [each["status"] for each in found.values()] == ["exact", "failed", "failed", "exact"]
    assert "status 9" in found["case1"]["error"] and Path("one/case0.json").stat().st_mtime_ns == written
    assert "another survey" in cli("survey -o one --env A=1").err

    shutil.copytree("one", "two")
    assert cli("diff one two").status == 3
    shutil.copy("two/case3.json", "two/case0.json")
    done = cli("diff one two")
    assert done.status == 1 and "case0  different  order" in done.out and "1 same, 1 different, 2 unknown" in done.out


def test_a_real_survey_against_itself(cli):
    assert cli("survey -o here --backend numpy").out.count("exact") == 16
    assert cli("diff here here").status == 0
    assert "not a survey" in cli("diff here .").err


@pytest.mark.parametrize(
    "name, verdicts",
    [
        ("survey-aten-default", {True: 13, False: 3}),
        ("survey-mkl-avx2", {True: 10, False: 6}),
        ("survey-xla-512", {True: 12, False: 4}),
    ],
)
def test_stored_surveys_open_and_compare(name, verdicts):
    machine = ROOT / "trees" / "intel-xeon-6-106"
    first, other = Survey.open(machine / "survey"), Survey.open(machine / name)
    found = diff_surveys(first, other).cases
    assert Counter(found[case].same for case in other.cases) == verdicts
    for case in other.cases:
        if (diff := found[case]).same is False:
            ours, theirs = (specs.replay(each.spec(case), diff.witness)[diff.output] for each in (first, other))
            assert bits(ours) != bits(theirs)


def test_a_survey_reuses_only_what_was_measured_in_the_same_environment(cli, monkeypatch):
    def reused():
        return json.loads(cli("survey -o here --backend numpy --case *.dot-float32 --json").out)["reused"]

    assert (reused(), reused()) == ([], ["numpy.dot-float32"])
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    assert reused() == []
