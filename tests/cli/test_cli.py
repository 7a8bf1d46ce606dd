import itertools
import json
import os
import pty
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from fprev.cli.progress import ProgressLines
from fprev.targets.data_files import read_array
from fprev.targets.registry import availability
from tests.support.hidden import DTYPES, bits


def test_the_main_job(cli):
    done = cli("reveal numpy.sum -n 32 -o sum.json")
    first, second, *_, last = done.out.splitlines()
    assert (done.status, done.err) == (0, "")
    assert first.startswith(f"numpy.sum  float32  n=32  (NumPy {np.__version__}, ")
    assert second == "8 lanes, combined pairwise"
    assert re.fullmatch(r"exact  \d+ checks passed  \d+ calls  [\d.]+ s  fingerprint v1:\w+", last)
    assert cli("show sum.json").out == done.out
    assert json.loads(cli("show sum.json --json").out)["fingerprint"] == last.split()[-1]


def test_defaults_are_printed(cli):
    assert "float32  256x256  " in cli("reveal numpy.matvec").out


def test_classes_are_listed(cli):
    target = "np.where(np.arange(6) % 3 == 1, np.cumsum(x * y, 1)[:, -1], np.cumsum((x * y)[:, ::-1], 1)[:, -1])"
    out = cli("reveal --shape 6x9 --at 4", target).out
    assert "1. 4 outputs: rows 0, 2-3, 5\n     right to left\n  2. 2 outputs: rows 1, 4\n     left to right" in out
    assert "output (4,) is in class 2" in out


def test_functions_in_files_and_modules(cli):
    Path("my_sums.py").write_text(
        "print('loading')\n\ndef backward(x):\n    print('called')\n    return x[::-1].cumsum()[-1]\n"
    )
    for target in ("my_sums.py:backward", "my_sums:backward", "lambda v: v[::-1].cumsum()[-1]"):
        assert json.loads(cli("reveal -n 9 --json", target).out)["classes"][0]["order"] == "right to left"


def test_unexplained_and_order_only_exit_with_3(cli):
    refused = cli("reveal math.fsum(x) --json")
    assert (
        refused.status == 3 and "exact or sorted" in refused.err and json.loads(refused.out)["status"] == "unexplained"
    )
    bare = cli("reveal x.sum()/3/7 -n 9 -o s.json")
    assert bare.status == 3 and "arithmetic unknown" in bare.out
    assert [
        cli(line).status for line in ("replay s.json a.npy", "verify s.json numpy.sum", "export s.json --to c")
    ] == [3] * 3


@pytest.mark.parametrize(
    "line, message",
    [
        ("reveal torch.matmal", "did you mean 'torch.matmul'"),
        ("reveal numpy.sum -n 0", "at least 1"),
        ("reveal numpy.sum -n many", "not a valid integer"),
        ("reveal numpy.matmul --shape 3xk", "not whole numbers"),
        ("reveal numpy.sum --set threads", "NAME=VALUE"),
        ("reveal numpy.sum -o nowhere/s.json", "no folder"),
        ("reveal torch.sum --device xpu", "no device 'xpu'"),
        ("reveal jax.sum --device cuda:99", "no device"),
        ("reveal sim.matmul --device v100", "no instruction for tf32"),
        ("reveal x.nothing()", "raised AttributeError"),
        ("show missing.json", "cannot read"),
        ("show missing.json -o tree.bmp", "end its name"),
        ("frobnicate", "No such command"),
    ],
)
def test_bad_input_gets_one_line_and_exit_2(cli, line, message):
    done = cli(line)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert message in done.err


def test_list_says_how_to_install_what_is_missing(cli, monkeypatch):
    monkeypatch.setattr("fprev.targets.registry.find_spec", lambda name: None if name == "cupy" else name)
    assert "numpy.matmul" in (out := cli("list").out) and "pip install 'cupy-cuda13x" in out
    assert {each["backend"] for each in json.loads(cli("list --json").out) if each["available"]} == {
        "numpy",
        "torch",
        "jax",
        "sim",
        "clib",
        "onnx",
    }
    assert cli("reveal cublas.matmul").status == 2 and not availability("cublas").devices


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_replay_reads_and_writes_each_kind_of_file(cli, dtype):
    import safetensors.torch
    import torch

    cli(f"reveal torch.matmul --shape 4,20,3 --dtype {dtype} -o s.json")
    a, b = (
        torch.randn(shape, generator=torch.manual_seed(0)).to(getattr(torch, dtype)) for shape in ((4, 20), (20, 3))
    )
    safetensors.torch.save_file({"a": a, "b": b, "step": torch.tensor(3)}, "both.safetensors")
    torch.save(a, "a.pt")
    torch.save({"layer": {"weight": torch.nn.Parameter(b)}, "other": a}, "b.pt")
    runs = {"both.safetensors:a both.safetensors:b": "out.safetensors", "a.pt b.pt:layer.weight": "out.pt"}
    if dtype == "float32":
        np.save("a.npy", np.asfortranarray(a.numpy()).astype(">f4"))
        np.savez_compressed("b.npz", b.numpy())
        runs |= {"a.npy b.npz": "out.npy", "a.npy both.safetensors:b": "out.npz"}
    for operands, output in runs.items():
        assert cli(f"replay s.json {operands} -o {output}").status == 0
        result = read_array(output)
        assert result.dtype == DTYPES[dtype] and bits(result) == bits((a @ b).float())


class Hostile:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_replay_refuses_bad_files_and_runs_no_pickle(cli):
    import torch

    cli("reveal numpy.sum -n 4 --dtype bfloat16 -o s.json")
    np.save("wide.npy", np.ones(4))
    np.save("raw.npy", np.ones(4, DTYPES["bfloat16"]))
    np.save("pickled.npy", np.array([Hostile()]))
    np.savez("two.npz", p=np.ones(4), q=np.ones(4))
    torch.save(Hostile(), "pickled.pt")
    Path("cut.npy").write_bytes(Path("wide.npy").read_bytes()[:-5])
    Path("text.npy").write_text("1,2,3,4\n5,6,7,8")
    messages = {
        "wide.npy": "is float64",
        "raw.npy": ".safetensors",
        "pickled.npy": "pickled",
        "pickled.pt": "pickled",
        "two.npz": "pick one",
        "two.npz:r": "unknown array",
        "cut.npy": "cannot read",
        "text.npy": "is not a",
        "none.npy": "no file",
        "wide.npy -o out.npy": "cannot hold",
    }
    for arguments, message in messages.items():
        done = cli(f"replay s.json {arguments}")
        assert done.status == 2 and message in done.err, arguments
    assert not Path("ran").exists()


def test_verify_saves_an_input_that_fails(cli):
    cli("reveal numpy.sum -n 100 -o s.json")
    assert cli("verify s.json numpy.sum").status == 0
    for number in (1, 2):
        done = cli("verify s.json np.cumsum(x)[-1] --json")
        mismatch = json.loads(done.out)["mismatch"]
        assert (done.status, mismatch["file"]) == (1, f"mismatch-{number}.npz")
    assert float(np.cumsum(np.load("mismatch-2.npz")["a"])[-1]).hex() == mismatch["got"]
    assert mismatch["expected"] in cli("replay s.json mismatch-2.npz").out


def test_export(cli):
    cli("reveal numpy.sum -n 20 -o s.json")
    assert cli("export s.json -o sum.c").status == 0
    assert Path("sum.c").read_text() == cli("export s.json --to c").out


def test_long_work_shows_progress_on_a_terminal():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "fprev", "reveal", "(time.sleep(0.005), x.sum())[1]", "-n", "8"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        shown = b""
        try:
            while chunk := os.read(ours, 4096):
                shown += chunk
        except OSError:  # how Linux ends a terminal
            pass
        assert process.stdout.read().startswith(b"(time.sleep")
    os.close(ours)
    assert re.search(rb"reveal: \w+, \d+ calls", shown)


def progress_lines(seconds_a_call, counts, label="reveal", only_cost=False):
    """What is said when each report comes that much later than the last, after a slow start."""
    lines, times = [], (100 + seconds_a_call * number for number in itertools.count())
    progress = ProgressLines(label, lines.append, only_cost, clock=times.__next__)
    for calls in counts:
        progress("order", calls)
    return lines


def test_a_long_run_says_its_cost_once_and_then_its_progress():
    assert progress_lines(0.125, range(1, 250)) == [
        "reveal: 125 ms a call so far. "
        "A reveal usually takes 300 to 5,000 calls, which at that rate is 38 s to 10 min.",
        "reveal: order, 41 calls, 5 s",
        "reveal: order, 121 calls, 15 s",
        "reveal: order, 201 calls, 25 s",
    ]
    assert progress_lines(0.125, range(1, 250), only_cost=True) == progress_lines(0.125, range(1, 250))[:1]
    assert progress_lines(0.125, range(1, 40)) == []
    assert 60 < len(progress_lines(1, range(1, 3600))) < 80


def test_the_estimate_claims_no_more_than_is_known():
    assert progress_lines(2**-8, range(1, 1300))[0].endswith("is 5 s to 20 s.")
    assert progress_lines(2**-10, range(1, 6000))[0].endswith("there is no telling how many.")
    assert progress_lines(1, range(1, 9), "check")[0] == "check: 1 s a call so far."
    assert progress_lines(1, [1, 50, 99, 1, 2, 3], "survey")[0].startswith("survey: 1 s a call so far. Each reveal")


def test_progress_reaches_a_pipe_and_leaves_the_findings_alone(cli, monkeypatch):
    monkeypatch.setattr("fprev.cli.shared.ProgressLines", partial(ProgressLines, clock=itertools.count().__next__))
    done = cli("reveal numpy.sum -n 32 --json")
    cost, *lines = done.err.splitlines()
    assert json.loads(done.out)["status"] == "exact" and cost.startswith("reveal: 1 s a call so far.")
    assert lines and all(re.fullmatch(r"reveal: \w+, \d+ calls, \d+ (s|min)", line) for line in lines)
