"""`scripts/gpu`, on a CPU and without the packages that a GPU machine may lack. None of this is evidence of a GPU."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock
from zipfile import ZipFile

import numpy as np
import pytest
from gpu_check import reproduction
from gpu_check.__main__ import _run
from gpu_check.archives import Archives
from gpu_check.cases import ALLOWED_CAUSES, CASES, EVERY_CASE, TIMED, name_of, request_for
from gpu_check.explanation import try_runs
from gpu_check.playback import Playback, calls
from gpu_check.recording import Recorder
from gpu_check.running import Outcome, Runner
from gpu_check.small_model import run_on
from gpu_check.trial import try_case
from safetensors.numpy import load_file, save_file

import fprev
from fprev.model.causes import Cause
from fprev.probe.revealing import reveal_request
from fprev.targets.data_files import read_array
from fprev.targets.options import Options
from fprev.targets.request import resolve
from tests.support.gpu_kernels import examples

ROOT = Path(__file__).parent.parent
LACKING = ("selenium", "jsonschema", "nbclient", "nbformat", "graphviz")
KERNELS = """
import os, resource, time

def crashes(x):
    if x.any():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.abort()
    return x.sum()

def leaves(x):
    os._exit(0)

def hangs(x):
    time.sleep(1000)

def scaled(x):
    return x.sum() * int(os.environ["SCALE"])

def largest(x):
    return x.max()
"""


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machine")
    for name in LACKING:
        (folder / f"{name}.py").write_text(f"raise ModuleNotFoundError('no {name}', name='{name}')")
    (folder / "own.py").write_text(KERNELS)

    def run(*command, cwd=folder):
        variables = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": str(folder)}
        return subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)

    return SimpleNamespace(folder=folder, run=run, gpu=lambda *more: run(ROOT / "scripts/gpu", "--no-build", *more))


def test_the_command_goes_on_past_failures_and_keeps_what_explains_them(machine):
    cases = [f"--case=own.py:{name} -n 9" for name in ("crashes", "leaves", "largest")]
    done = machine.gpu("--device", "cpu", "-o", "out", *cases, "--case=SCALE=2 own.py:scaled -n 9")
    out = machine.folder / "out"
    assert done.returncode == 1 and done.stdout == (out / "summary.txt").read_text(), done.stderr
    assert done.stdout.splitlines()[0].endswith("fprev reveal torch.matmul --device cpu")
    assert re.fullmatch(r" +exact  \d+ checks passed  [\d,]+ calls  [\d.]+ s", done.stdout.splitlines()[1])
    assert "ended by signal 6" in done.stdout and "ended with status 0" in done.stdout
    assert "2 passed, 3 failed, 0 not run" in done.stdout
    assert sorted(each.name for each in out.iterdir()) == ["failed-1.zip", "passed.zip", "summary.txt"]

    ZipFile(out / "passed.zip").extractall(out)
    (spec,) = out.glob("trees/*/SCALE-2-own.py-scaled-n-9.json")
    assert fprev.load(spec).exact
    ZipFile(out / "failed-1.zip").extractall(out)
    crashed = out / "own.py-crashes-n-9"
    assert "in crashes" in (crashed / "log.txt").read_text()
    *_, (operands, result) = calls(crashed / "calls.bin", request_for("numpy.sum -n 9", "cpu").domain)
    assert result is None and operands[0].any()
    assert "never returned" in machine.gpu("--replay", crashed).stdout
    refusal = machine.gpu("--replay", out / "own.py-largest-n-9").stdout.splitlines()[-1].removeprefix("FAILED: ")
    assert "has no summation tree" in refusal and refusal in done.stdout
    assert "another run" in machine.gpu("-o", "out").stderr


def test_a_machine_without_msgspec_takes_it_from_a_folder_of_wheels(tmp_path):
    (tmp_path / "scripts").mkdir()
    script = shutil.copy(ROOT / "scripts/gpu", tmp_path / "scripts")
    (tmp_path / "scripts/gpu_check.py").write_text("import msgspec; print(msgspec.origin)")
    (tmp_path / "msgspec.py").write_text("raise ModuleNotFoundError")
    variables = {
        "PATH": os.environ["PATH"],
        "PYTHON": sys.executable,
        "PYTHONPATH": str(tmp_path),
        "PIP_CONFIG_FILE": os.devnull,  # which might name other folders of wheels
    }

    def gpu(**more):
        return subprocess.run([script, "--no-build"], env=variables | more, capture_output=True, text=True)

    done = gpu()
    assert done.returncode == 2 and "lacks msgspec" in done.stderr and "pip download msgspec" in done.stderr

    (tmp_path / "brought").mkdir()
    with ZipFile(tmp_path / "brought/msgspec-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("msgspec.py", "origin = 'the wheel'")
        wheel.writestr("msgspec-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: msgspec\nVersion: 1.0\n")
        wheel.writestr("msgspec-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("msgspec-1.0.dist-info/RECORD", "")
    assert gpu(WHEELS=str(tmp_path / "brought")).stdout == "the wheel\n"


def test_a_model_is_explained_and_its_reports_are_kept(machine):
    done = machine.gpu("--device", "cpu", "-o", "explained", "explain-*")
    assert done.returncode == 0 and "3 passed, 0 failed" in done.stdout, done.stdout + done.stderr
    passed = ZipFile(machine.folder / "explained/passed.zip")
    for name in ("explain-by-batch", "explain-against-cpu"):
        report = json.loads(passed.read(f"reports/{name}.json"))
        assert report["complete"] and report["only_rounding"] is True
        assert passed.read(f"reports/{name}.txt")


def test_a_model_is_reproduced_and_its_recording_is_kept(machine):
    done = machine.gpu("--device", "cpu", "-o", "reproduced", "reproduce-convolutional")
    assert done.returncode == 0 and "2 passed, 0 failed" in done.stdout, done.stdout + done.stderr
    ZipFile(machine.folder / "reproduced/passed.zip").extractall(machine.folder / "reproduced")
    (path,) = machine.folder.glob("reproduced/trees/*/convolutional-float32.fprev")
    outputs = load_file(path.with_suffix(".safetensors"))
    outputs["outputs"].view("i4")[3, 5] ^= 1
    save_file(outputs, path.with_suffix(".safetensors"))
    assert reproduction.reproduce(path) == "1 of 1,920 outputs are not reproduced"


def test_an_explanation_fails_for_more_than_rounding_and_keeps_its_report(tmp_path):
    run = run_on("cpu", 1)
    assert "more than rounding" in try_runs(lambda: run() * 2, lambda: run() * 3, tmp_path)
    assert json.loads((tmp_path / f"reports/{tmp_path.name}.json").read_text())["only_rounding"] is False


@pytest.mark.parametrize(
    "complete, only_rounding, problem",
    [(False, True, "not complete: why"), (True, None, "not known to be only rounding: why")],
)
def test_an_explanation_fails_if_it_is_in_doubt(complete, only_rounding, problem, tmp_path, monkeypatch):
    report = SimpleNamespace(complete=complete, only_rounding=only_rounding, note="why")
    monkeypatch.setattr(fprev, "explain", lambda *runs, causes: report)
    monkeypatch.setattr("gpu_check.explanation.run_text", lambda report, full: "")
    monkeypatch.setattr("gpu_check.explanation.run_json", vars)
    assert try_runs(None, None, tmp_path) == problem


def test_a_hang_is_stopped(machine, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "scripts"))
    runner = Runner(tmp_path, "cpu", case_seconds=1, deadline=float("inf"))
    assert runner.run_case(f"{machine.folder}/own.py:hangs").problem == "stopped after 1 s"


def test_cases_for_which_no_time_is_left_are_named(machine):
    done = machine.gpu("--seconds", "0", "-o", "late", "--start", "2", "cupy.*")
    assert done.returncode == 1 and done.stdout.endswith("0 passed, 0 failed, 3 not run.\nTo go on, add --start 2.\n")


def test_pytest_collects_the_cuda_tests_without_those_packages(machine):
    done = machine.run(sys.executable, "-m", "pytest", "-q", "-m", "cuda", "--collect-only", cwd=ROOT)
    assert done.returncode == 0 and done.stdout.count("::test_on_a_gpu[") == len(CASES), done.stdout


def test_every_case_is_a_valid_request_with_a_name_of_its_own(monkeypatch):
    import torch  # noqa: F401  (first, since it looks for a real Triton)

    for name in ("triton", "triton.language"):
        monkeypatch.setitem(sys.modules, name, MagicMock())
    assert {request_for(case, "cuda").domain.device for case in EVERY_CASE} == {"cuda"}
    assert len(set(map(name_of, EVERY_CASE))) == len(EVERY_CASE)


def test_the_large_product_is_timed_before_other_cases_start(tmp_path):
    runner = MagicMock(device="cuda")
    runner.run_command.return_value = runner.run_case.return_value = Outcome("a case", None, None)
    _run(runner, ["torch.sum", TIMED], 1, Archives(tmp_path), 1)
    ran = [(name, *arguments) for name, arguments, _ in runner.method_calls]
    assert ran[1:] == [("run_command", TIMED), ("run_case", "torch.sum"), ("run_case", TIMED)]


def test_a_case_may_fall_short_only_for_the_cause_that_it_is_allowed(tmp_path, monkeypatch):
    monkeypatch.setitem(ALLOWED_CAUSES, "racing", Cause.NONDETERMINISTIC)
    monkeypatch.setitem(ALLOWED_CAUSES, "splitting", Cause.SPLIT_FACTORS)
    function, shape, dtypes, _ = examples()["atomics"]
    request = resolve(function, Options(shape=shape, dtype=dtypes))
    assert try_case(request, "racing", tmp_path, tmp_path) is None
    assert try_case(request, "splitting", tmp_path, tmp_path).startswith("partial: ")
    with pytest.raises(fprev.UnexplainedError):
        try_case(request_for("x.max() -n 9", "cpu"), "racing", tmp_path, tmp_path)


def recorded(request, path, **limit):
    with path.open("wb") as file:
        return reveal_request(Recorder(file, **limit).watching(request))


@pytest.mark.parametrize("case", ["torch.matmul --shape 3,40,2", "sim.addmm --dtype bfloat16 --shape 2,40,2"])
def test_a_recording_gives_the_spec_that_its_target_gave(case, tmp_path):
    request = request_for(case, "h100" if case.startswith("sim") else "cpu")
    live = recorded(request, tmp_path / "calls")
    played = reveal_request(Playback(tmp_path / "calls", request.domain).standing_in(request))
    assert (played.fingerprint, played.evidence.calls) == (live.fingerprint, live.evidence.calls)
    assert played.environment == dict(live.environment) | {"played_back": "from a recording of calls"}


def test_a_function_passes_and_only_its_own_calls_are_recorded(tmp_path):
    request = request_for("np.maximum(x,0) --input 3,20", "cpu")
    with (tmp_path / "calls").open("wb") as file:
        assert try_case(Recorder(file).watching(request), "case", tmp_path, tmp_path) is None
    made = list(calls(tmp_path / "calls", request.domain))
    assert made and all(np.array_equal(np.maximum(x, 0), result, equal_nan=True) for (x,), result in made)


def test_a_recording_of_a_softmax_gives_its_spec(tmp_path):
    request = request_for("scipy.special.softmax(x,axis=-1) --input 2,20", "cpu")
    live = recorded(request, tmp_path / "calls")
    played = reveal_request(Playback(tmp_path / "calls", request.domain).standing_in(request))
    assert live.formula and played.fingerprint == live.fingerprint


def test_a_recording_never_guesses(tmp_path):
    request = request_for("numpy.sum -n 40", "cpu")
    recorded(request, tmp_path / "whole")
    with pytest.raises(fprev.FprevError, match="asks something else"):
        reveal_request(Playback(tmp_path / "whole", request.domain).standing_in(request), seed=5)
    assert recorded(request, tmp_path / "cut", most_bytes=2000).exact
    with pytest.raises(fprev.FprevError, match="size limit"):
        reveal_request(Playback(tmp_path / "cut", request.domain).standing_in(request))


@pytest.fixture
def held_to_a_plain_product(tmp_path, monkeypatch):
    """Tries an expression as if it had been revealed as x@y. Gives the problem, and the arrays that were kept."""
    honest = reveal_request(request_for("x@y --shape 20,9,20", "cpu"))
    monkeypatch.setattr("gpu_check.trial.reveal_request", lambda request: honest)

    def trial(expression):
        problem = try_case(request_for(f"'{expression}' --shape 20,9,20", "cpu"), "case", tmp_path, tmp_path)
        return problem, *(read_array(f"{tmp_path}/failed.safetensors:{name}") for name in ("a", "b", "result"))

    return trial


def test_a_wrong_spec_leaves_the_rows_and_columns_that_show_it(held_to_a_plain_product):
    problem, a, b, result = held_to_a_plain_product("x@y + np.outer(np.arange(20) == 13, np.arange(20) == 17)")
    assert problem.startswith("WRONG EXACT: 1 of 400 outputs")
    assert (a.shape, b.shape) == ((1, 9), (9, 1)) and np.allclose(a @ b + 1, result, atol=1e-4)


def test_an_input_that_fails_only_in_verify_is_kept(held_to_a_plain_product):
    problem, a, b, result = held_to_a_plain_product("np.nan_to_num(x@y)")
    assert problem.startswith("WRONG EXACT: verify fails")
    assert (a.shape, b.shape, result.shape) == ((1, 9), (9, 1), (1, 1)) and np.isfinite(result).all()


def test_failures_fill_one_archive_after_another(tmp_path, monkeypatch):
    monkeypatch.setattr("gpu_check.archives._MOST_ARCHIVE_BYTES", 10_000)
    for name, size in (("first", 6000), ("second", 6000), ("third", 2000)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "log.txt").write_bytes(np.random.default_rng(0).bytes(size))
        Archives(tmp_path).add(Outcome(name, tmp_path / name, "planted"))
    held = [ZipFile(path).namelist() for path in sorted(tmp_path.glob("failed-*.zip"))]
    assert held == [["first/log.txt", "third/log.txt"], ["second/log.txt"]]
