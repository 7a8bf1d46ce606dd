"""What chooses a kernel on an NVIDIA GPU, whichever library calls it."""

import ctypes
import os
import re
from pathlib import Path

from fprev.targets.private import variables

_FIRST_CAPABILITY_WITH_TF32 = 8
_VARIABLES = (
    "NVIDIA_TF32_OVERRIDE",
    "CUBLAS_WORKSPACE_CONFIG",
    "CUBLAS_EMULAT*",  # CUBLAS_EMULATE_SINGLE_PRECISION, CUBLAS_EMULATION_STRATEGY and their like
    "CUBLAS_FIXEDPOINT_*",
    "CUBLASLT_HEURISTICS_LUT_FILE",
    "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",  # it changes the number of SMs
)


def cublas_facts() -> dict[str, str]:
    """Returns cuBLAS's variables, and the version that is loaded, which need not be what its caller was built with."""
    found = variables(*_VARIABLES)
    paths = set(re.findall(r" (/.*/libcublasLt[^/\s]*\.so[.\d]*)$", Path("/proc/self/maps").read_text(), re.MULTILINE))
    if paths:
        found["cublas"] = ", ".join(sorted({str(ctypes.CDLL(path).cublasLtGetVersion()) for path in paths}))
    return found


def why_no_tf32(major_capability: int) -> str | None:
    if os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        return "NVIDIA_TF32_OVERRIDE=0 forbids TF32"
    if major_capability < _FIRST_CAPABILITY_WITH_TF32:
        return "this GPU has no TF32"
    return None
