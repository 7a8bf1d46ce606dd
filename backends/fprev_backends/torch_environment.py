"""The versions, flags and variables that choose PyTorch's kernels."""

import re
from typing import Any

from fprev.targets.private import variables
from fprev_backends.cuda_facts import cublas_facts
from fprev_backends.libraries import torch
from fprev_backends.torch_switches import MATMUL_FLAGS, portable_state

_CUDA_VARIABLES = (
    "CUBLASLT_WORKSPACE_SIZE",
    "DISABLE_ADDMM_CUDA_LT",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
    "TORCH_BLAS_PREFER_*",
    "TORCH_CUBLASLT_UNIFIED_WORKSPACE",
    "PYTORCH_TUNABLEOP_ENABLED",
)
_CPU_VARIABLES = (
    "ATEN_CPU_CAPABILITY",
    "MKL_CBWR",
    "MKL_ENABLE_INSTRUCTIONS",
    "MKL_DYNAMIC",
    "MKL_DOMAIN_NUM_THREADS",
    "MKL_NUM_STRIPES",
    "TORCH_MKLDNN_MATMUL_MIN_*",
    # oneDNN reads each of these under two prefixes, ONEDNN_ and DNNL_.
    "*DNN*_MAX_CPU_ISA",
    "*DNN*_CPU_ISA_HINTS",
    "*DNN*_DEFAULT_FPMATH_MODE",
)


def environment(device: Any) -> dict[str, str]:
    found = {"library": f"PyTorch {torch.__version__}"}
    if torch.are_deterministic_algorithms_enabled():
        found["deterministic_algorithms"] = "true"
    if torch.is_autocast_enabled(device.type):
        found["autocast"] = str(torch.get_autocast_dtype(device.type)).removeprefix("torch.")
    if device.type == "cuda":
        return found | _gpu(device) | cuda_choices()
    return found | _cpu() | portable_state()


def _gpu(device: Any) -> dict[str, str]:
    gpu = torch.cuda.get_device_properties(device)
    return {
        "hardware": gpu.name,
        "gpu": f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.multi_processor_count} SMs",
        "cuda": str(torch.version.cuda or torch.version.hip),
        **cublas_facts(),
    }


def cuda_choices() -> dict[str, str]:
    matmul = torch.backends.cuda.matmul
    found = {
        "fp32_precision": str(matmul.fp32_precision),
        "cudnn_conv_precision": str(torch.backends.cudnn.conv.fp32_precision),
        "cudnn_rnn_precision": str(torch.backends.cudnn.rnn.fp32_precision),
        "preferred_blas": torch.backends.cuda.preferred_blas_library().name.lower(),
    }
    for flag in MATMUL_FLAGS:
        found[flag] = str(getattr(matmul, flag)).lower()
        if not getattr(matmul, f"{flag}_split_k", True):
            found[f"{flag}_split_k"] = "false"
    return found | variables(*_CUDA_VARIABLES)


def _cpu() -> dict[str, str]:
    build = torch.__config__.show()
    versions = {"mkl": r"Math Kernel Library Version (\S+)", "onednn": r"MKL-DNN (\S+)"}
    found = {
        "kernels": torch.backends.cpu.get_cpu_capability(),
        "threads": str(torch.get_num_threads()),
        **{name: match[1] for name, pattern in versions.items() if (match := re.search(pattern, build))},
    }
    if not torch.backends.mkldnn.enabled:
        found["onednn_enabled"] = "false"
    if torch.backends.mkldnn.matmul.fp32_precision not in ("none", "ieee"):
        found["fp32_precision"] = torch.backends.mkldnn.matmul.fp32_precision
    return found | variables(*_CPU_VARIABLES)
