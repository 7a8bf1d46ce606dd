"""Facts about the machine that can change a kernel. Never a host name, a user name or a path."""

import os
import platform
import re
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

import fprev
from fprev.targets.protocol import Target


def variables(*names: str) -> dict[str, str]:
    """Returns those of these environment variables that are set, without any paths. A name may hold a ``*``."""
    present = [each for name in names for each in sorted(os.environ) if fnmatchcase(each, name)]
    return {name: re.sub(r"(?<![^\s=,:])[/~][^\s,]*", "<path>", os.environ[name]) for name in present}


def blas_libraries() -> dict[str, str]:
    from threadpoolctl import threadpool_info

    described = sorted(
        " ".join(str(info[key]) for key in ("internal_api", "version", "architecture") if info.get(key))
        + f", {info['num_threads']} threads"
        for info in threadpool_info()
        if info["user_api"] == "blas"
    )
    return {"blas": "; ".join(described)} if described else {}


def _processor() -> str:
    try:
        info = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text().split("\n\n")[0], re.MULTILINE))
    except OSError:
        info = {}
    name = re.sub(r"\((R|TM)\)| CPU| Processor| @.*", "", info.get("model name", "")).strip()
    # Virtual machines often hide the product's name, but not these numbers.
    model = f" {info['cpu family']}/{info['model']}" if name and {"cpu family", "model"} <= info.keys() else ""
    return name + model or platform.processor() or platform.machine()


def machine() -> dict[str, str]:
    processor = _processor()
    return {
        "hardware": processor,
        "cpu": processor,
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "numpy": np.__version__,
        "fprev": fprev.__version__,
    }


def environment_of(target: Target) -> dict[str, str]:
    return machine() | {str(name): str(value) for name, value in target.environment().items()}
