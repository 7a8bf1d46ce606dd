"""One side, sweep value or survey case must not change another."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fprev.studies import survey
from fprev.studies.survey_cases import SurveyScope
from fprev.targets.options import Options
from fprev.targets.remote import Worker
from fprev.targets.request import resolve

FLUSHING_LIBRARY = """
__attribute__((constructor)) static void flush_to_zero(void) {
#ifdef __aarch64__
    unsigned long control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    __asm__ volatile("msr fpcr, %0" : : "r"(control | 1 << 24));
#else
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#endif
}
"""

FLUSHING_MODULES = {
    "at_import": """
import ctypes
ctypes.CDLL("./flush.so")

def chain(x):
    return x.cumsum()[-1]
""",
    "at_call": """
import ctypes

def chain(x):
    ctypes.CDLL("./flush.so")
    return x.cumsum()[-1]

def for_two_rows(a, b):
    if len(a) == 2:
        ctypes.CDLL("./flush.so")
    return (a * b).cumsum(1)[:, -1]
""",
}

#: Keeps the order that it chose for its first shape, as a tuner's cache does.
TUNED = """
with open("imports", "a") as log:
    log.write("x")
steps = []

def rows(a, b):
    if not steps:
        steps.append(1 if len(a) == 1 else -1)
    return (a * b)[:, :: steps[0]].cumsum(1)[:, -1]
"""

#: Has a thread from the time of its import, which a fork would lose.
POOL = """
from concurrent.futures import ThreadPoolExecutor
pool = ThreadPoolExecutor(1)
pool.submit(int).result()

def pooled(a, b):
    return pool.submit(rows, a, b).result(timeout=20)
"""

PLAIN = "x.cumsum()[-1]"


@pytest.fixture
def flushing(cli):
    subprocess.run(
        ["cc", "-xc", "-", "-shared", "-fPIC", "-o", "flush.so"], input=FLUSHING_LIBRARY.encode(), check=True
    )
    for name, source in FLUSHING_MODULES.items():
        Path(f"{name}.py").write_text(source)
    yield
    assert (np.array([1], np.int32).view(np.float32) * np.float32(2)).view(np.int32) == 2, "this process now flushes"


@pytest.mark.parametrize("target", ["at_import.py:chain", "at_import:chain", "at_import.chain(x)", "at_call.py:chain"])
def test_a_library_that_flushes_changes_only_its_own_side(cli, flushing, target):
    for sides in ((target, PLAIN), (PLAIN, target)):
        done = cli("diff -n 9 --json", *sides)
        assert (done.status, json.loads(done.out)["causes"]) == (1, ["subnormals"])


def test_a_side_under_another_interpreter_is_not_loaded_here(cli, flushing):
    done = cli(f"diff at_import:chain {PLAIN} -n 9 --json --a-python", sys.executable)
    assert json.loads(done.out)["causes"] == ["subnormals"]


def test_a_library_that_flushes_does_not_change_the_error_of_the_other_side(cli, flushing):
    np.save("tiny.npy", np.arange(1, 9, dtype=np.int32).view(np.float32))
    found = json.loads(cli(f"error at_import.py:chain {PLAIN} --json --data tiny.npy").out)
    flushed, plain = found["runs"][0]["measurements"][0]["sides"]
    assert (flushed["relative"], plain["relative"]) == (1, 0)
    assert cli(f"error at_import.py:chain {PLAIN} --vary n=4").status == 0


def test_a_value_that_loads_a_library_changes_no_later_value(cli, flushing):
    done = cli("sweep at_call.py:for_two_rows --shape 1,5 --vary m=1..3 --try-fixes")
    assert done.out.splitlines()[0] == "m 1 (1) | 2 (2) | 3 (1)"


def test_a_case_that_loads_a_library_changes_no_later_case(cli, flushing, monkeypatch):
    targets = [PLAIN, "x.dtype and ctypes.CDLL('./flush.so') and x.cumsum()[-1]", PLAIN]
    targets = [f"np.asarray({each})" for each in targets]
    cases = [(f"case{number}", target, Options(n=9)) for number, target in enumerate(targets)]
    monkeypatch.setattr(SurveyScope, "cases", lambda _: cases)
    found = survey.record(SurveyScope(), "here")
    before, flushed, after = (found.spec(name).fingerprint for name in found.cases)
    assert before == after != flushed


def test_sides_share_no_globals_of_a_module(cli):
    Path("tuned.py").write_text(TUNED)
    assert "order" in json.loads(cli("diff tuned:rows tuned:rows --a-shape 1,5 --b-shape 2,5 --json").out)["causes"]


def test_values_share_no_globals_and_one_import(cli):
    Path("tuned.py").write_text(TUNED)
    assert cli("sweep tuned:rows --shape 1,5 --vary m=1..4").out.splitlines()[0] == "m 1 | 2-4"
    assert Path("imports").read_text() == ("x" if Path("/proc/self/task").exists() else "xxxx")


def test_a_module_with_threads_is_imported_anew_for_each_value(cli):
    Path("tuned.py").write_text(TUNED + POOL)
    assert cli("sweep tuned:pooled --shape 1,5 --vary m=1..4").out.splitlines()[0] == "m 1 | 2-4"
    assert Path("imports").read_text() == "xxxx"


@pytest.mark.parametrize(
    "target, status, message",
    [
        ("x.nothing()", 2, "x.nothing() raised AttributeError: "),
        ("sys.exit(0) or x", 2, "raised SystemExit: 0"),
        ("None and x", 3, "None and x returns NoneType"),
        ("sys.stdin.read() or np.array(x.sum(), '>f4')", 0, ""),
    ],
)
def test_a_worker_reports_a_target_as_this_process_would(cli, target, status, message):
    done = cli("diff -n 5 x.sum()", target)
    assert done.status == status and message in done.err


def test_a_series_of_calls_travels_as_one_message():
    with Worker() as worker, resolve("torch.sum", Options(n=4), worker).open() as target:
        target.write(0, np.ones(4, np.float32))
        first = np.zeros(1, int)
        results = target.call_series((np.array([0, 1]),), np.float32([2, 4]), np.array([1, 2]), (first, first))
    assert results.tolist() == [[5], [8]]
