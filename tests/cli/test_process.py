"""The command as a real process: its status and its streams stay true, whatever a target or the system does."""

import json
import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import fprev
from fprev.targets.request import Request

TARGETS = """
import atexit, ctypes, os, signal, sys, time
libc = ctypes.CDLL(None)

def exits(x):
    libc.exit(0)

def exits_at_once(x):
    os._exit(0)

def crashes(x):
    os.kill(os.getpid(), signal.SIGKILL)

def exits_late(x):
    atexit.register(os._exit, 0)
    return x[::-1].cumsum()[-1]

def prints(x):
    if not x.any():
        libc.printf(b"buffered")
        os.write(1, b"raw")
        sys.__stdout__.write("Python")
        atexit.register(libc.printf, b"at exit")
    return x.cumsum()[-1]

def waits(x):
    os.write(2, b"waiting\\n")
    time.sleep(600)

def is_deaf(x):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    waits(x)
"""

COMMANDS = [
    "reveal {} -n 9",
    "verify s.json {}",
    "check {} -n 9",
    "diff s.json {}",
    "error {} -n 9",
    "sweep {} -n 9 --vary alignment=0,8",
]

pytestmark = pytest.mark.usefixtures("files")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture
def files(cli):
    Path("k.py").write_text(TARGETS)
    fprev.reveal("x.cumsum()[-1]", n=9).save("s.json")


def start(line, **options):
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.Popen([sys.executable, "-m", "fprev", *line.split()], text=True, env=buffered, **options)


def finish(process):
    """Returns only when every process that holds the pipes has ended."""
    out, err = process.communicate(timeout=120)
    return process.returncode, out, err


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    "target, ending", [("exits", "status 0"), ("exits_at_once", "status 0"), ("crashes", "signal 9")]
)
def test_a_target_that_ends_its_process_gets_one_line_and_status_2(command, target, ending):
    status, out, err = finish(start(command.format(f"k.py:{target}")))
    assert (status, out, err.count("\n")) == (2, "", 1) and ending in err


@pytest.mark.parametrize("command", ["reveal {}", "diff s.json {}"])
def test_so_does_a_module_that_exits_as_it_loads(command):
    Path("quits.py").write_text("import os\nos._exit(0)\n")
    status, out, err = finish(start(command.format("quits.py:f")))
    assert (status, out, err.count("\n")) == (2, "", 1)


def test_an_exit_handler_cannot_change_the_status():
    assert finish(start("verify s.json k.py:exits_late"))[0] == 1


@pytest.mark.parametrize("command", COMMANDS)
def test_what_a_target_prints_goes_to_stderr(command):
    _, out, err = finish(start(command.format("k.py:prints") + " --json"))
    assert json.loads(out)
    assert "buffered" in err and "raw" in err and "Python" in err


@on_linux
@pytest.mark.parametrize(
    "line", ["--help", "show --help", "completion bash", "export s.json --to c", "diff s.json s.json"]
)
def test_a_full_disk_gets_one_line_and_status_2(line):
    with Path("/dev/full").open("w") as full:
        status, _, err = finish(start(line, stdout=full))
        assert (status, err.count("\n")) == (2, 1) and "No space left" in err
        assert finish(start(line, stdout=full, stderr=full))[0] == 2


@on_linux
def test_so_does_a_file_on_a_full_disk():
    status, _, err = finish(start("reveal numpy.sum -n 9 -o /dev/full"))
    assert (status, err) == (2, "fprev: cannot write /dev/full: No space left on device\n")


@pytest.mark.parametrize("line, saves", [("--help", False), ("reveal numpy.sum -n 9 -o kept.json", True)])
def test_a_closed_pipe_gets_one_line_and_loses_no_file(line, saves):
    reader, writer = os.pipe()
    os.close(reader)
    status, _, err = finish(start(line, stdout=writer))
    os.close(writer)
    assert (status, err.count("\n"), Path("kept.json").exists()) == (2, 1, saves) and "Broken pipe" in err


def test_a_command_works_with_its_streams_closed():
    command = f'"{sys.executable}" -m fprev diff s.json k.py:prints <&- >&- 2>&-'
    assert subprocess.run(command, shell=True).returncode == 0


def waiting(line):
    process = start(line, process_group=0, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert process.stderr.readline() == "waiting\n"
    return process


@pytest.mark.parametrize("send", [os.killpg, os.kill])
@pytest.mark.parametrize(
    "line", ["reveal k.py:waits", "reveal k.py:is_deaf", "diff s.json k.py:waits", "sweep k.py:waits --vary n=4,5"]
)
def test_ctrl_c_gets_one_line_and_status_130(line, send):
    process = waiting(line)
    send(process.pid, signal.SIGINT)
    assert finish(process) == (130, "", "fprev: interrupted\n")


@on_linux
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("line", ["reveal k.py:waits", "sweep k.py:waits --vary n=4,5"])
def test_no_process_outlives_a_command_that_is_killed(line, number):
    process = waiting(line)
    process.send_signal(number)
    assert finish(process) == (-number, "", "")


@pytest.mark.parametrize(
    "line",
    [
        *(f"check numpy.sum --scale {each}" for each in ("1e999999999", "1e-999999999", "0e999999999", "-1e999999999")),
        pytest.param("sweep numpy.sum --vary n=" + "9" * 5000, id="long number"),
        pytest.param("reveal numpy.sum -o " + "x" * 5000, id="long name"),
    ],
)
def test_an_absurd_value_is_refused(line):
    status, _, err = finish(start(line))
    assert (status, err.count("\n")) == (2, 1)


@pytest.mark.parametrize("flag, shown", [("", []), ("-v", ["tried"]), ("-vv", ["tried", "detail"])])
@pytest.mark.parametrize("command", [*COMMANDS, "survey -o here --backend numpy --case numpy.sum-float32"])
def test_verbose_shows_the_log_on_stderr(cli, monkeypatch, command, flag, shown):
    open_target, log = Request.open, logging.getLogger("fprev.test")

    def open_and_log(request):
        log.info("tried")
        log.debug("detail")
        return open_target(request)

    monkeypatch.setattr(Request, "open", open_and_log)
    done = cli(f"{command.format('x.cumsum()[-1]')} --json {flag}")
    assert json.loads(done.out)
    assert [word for word in ("tried", "detail") if f"fprev.test: {word}\n" in done.err] == shown
    assert not logging.getLogger("fprev").handlers
