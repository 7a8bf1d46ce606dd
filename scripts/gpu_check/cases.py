"""The cases, most valuable first. Each is any variables, then the arguments of `fprev reveal` less the device.

A few more explain a small model, or reproduce one on the CPU.
"""

import re
import shlex
from dataclasses import fields

from fprev.cli.reveal import reveal
from fprev.model.causes import Cause
from fprev.targets.options import Options
from fprev.targets.request import Request, resolve

FIRST = "torch.matmul"
#: Before it is tried as the others are, it runs with the machine to itself, and unrecorded.
TIMED = "torch.matmul --dtype bfloat16 -n 4096"
BY_BATCH = "explain by batch"
AGAINST_THE_CPU = "explain against cpu"
EXPLANATIONS = [BY_BATCH, AGAINST_THE_CPU]
#: With the small model that each records, and its dtype.
REPRODUCTIONS = {"reproduce llama": ("llama", "bfloat16"), "reproduce convolutional": ("convolutional", "float32")}

_DTYPES = ("bfloat16", "float16", "float32", "float64")
_NARROW = _DTYPES[:2]
_SMALL = "--shape 32,272,16"
_SHAPES = {"matmul": _SMALL, "matvec": "--shape 24,272", "dot": "-n 3000", "sum": "-n 3000"}
#: Long enough for cuBLAS to split K.
_LONG = "--shape 16,4096,16"


def _every_operation(library: str) -> list[str]:
    return [f"{library}.{op} --dtype {dtype} {shape}" for op, shape in _SHAPES.items() for dtype in _DTYPES]


def _wide_results(library: str) -> list[str]:
    return [f"{library}.matmul --dtype {dtype} --out-dtype float32 {_SMALL}" for dtype in _NARROW]


def _products(dtype: str, *shapes: str) -> list[str]:
    return [f"torch.matmul --dtype {dtype} --shape {shape}" for shape in shapes]


def _scaled(scales: str, shape: str = "128,512,256") -> str:
    return f"torch.scaled_mm --dtype e4m3 --out-dtype bfloat16 --shape {shape} --scales {scales}"


def _inputs(*shapes: str) -> str:
    return " ".join(f"--input {shape}" for shape in shapes)


_ROWS = _inputs("4,1000")
_HIDDEN = _inputs("4,768", "768", "768")
#: Two whole blocks of keys, and a part of a third.
_HEAD = _inputs("1,1,4,64", "1,1,272,64", "1,1,272,64")
_FLASH = "gpu_check.flash"
_ELEMENTWISE = ("exp", "log", "sin", "cos", "tanh", "erf", "sigmoid", "silu", "gelu", "gelu_tanh", "addcmul", "lerp")

_TRITON = "gpu_check.triton_matmul"
_ATOMIC = f"{_TRITON}:atomic_split_k --backend torch --dtype float16 --shape 64,1024,64"
_SPLITTING = [
    f"{_TRITON}:tf32x3 --backend torch {_SMALL}",
    # cuBLAS reads these as it starts. Where it has no emulation, it ignores them.
    "CUBLAS_EMULATE_SINGLE_PRECISION=1 CUBLAS_EMULATION_STRATEGY=eager torch.matmul",
    f"jax.lax.dot(x,y,precision=jax.lax.DotAlgorithmPreset.BF16_BF16_F32_X9) --backend jax {_SMALL}",
]
#: Cases that need not be exact, if this is found to be the cause.
ALLOWED_CAUSES = {_ATOMIC: Cause.NONDETERMINISTIC} | dict.fromkeys(_SPLITTING, Cause.SPLIT_FACTORS)

_BY_WORTH = [
    # The main job, and each kind of Tensor Core.
    FIRST,
    *(f"torch.matmul --dtype {dtype}" for dtype in _NARROW),
    *_wide_results("torch"),
    f"torch.matmul {_SMALL} --set tf32=true",
    *(f"torch.scaled_mm --dtype e4m3 {_SMALL} --set fast_accum={each}" for each in ("false", "true")),
    *(f"torch.{op} --dtype {dtype} {_SMALL}" for op in ("linear", "addmm") for dtype in _NARROW),
    TIMED,
    # Each other adapter, and a user's own kernel.
    f"jax.matmul --dtype bfloat16 {_SMALL}",
    f"cublas.matmul --dtype bfloat16 {_SMALL}",
    "cupy.sum --dtype float32 -n 3000",
    f"{_TRITON}:matmul --backend torch --dtype float16 --shape 40,200,40",
    # The hardware's own tables, and then the kernels that are built on them.
    "torch.exp2",
    "torch.rsqrt",
    *(f"torch.softmax --dtype {dtype} {_ROWS}" for dtype in ("float32", "bfloat16")),
    *(f"torch.layer_norm --dtype {dtype} {_HIDDEN}" for dtype in ("float32", "bfloat16")),
    *(f"{_FLASH}:attention --backend torch --dtype {dtype} {_HEAD}" for dtype in _NARROW),
    # Split-K; and with one product over, which may be a part or a residue of its own.
    *(f"torch.matmul --dtype float16 {_LONG} --set reduced_precision_reduction={each}" for each in ("true", "false")),
    *_products("bfloat16", "64,16384,64", "16,4097,16"),
    # Stream-K: 135 tiles of 128 x 128 are just too many for one wave on an H100's 132 processors.
    *_products("bfloat16", "1152,4096,1920"),
    # Residues and ragged tiles. 11,528 is a K at which cuBLASLt has been reported to drop the last 8 terms.
    *_products("bfloat16", "19,97,35", "128,1000,128", "128,1025,128", "16,11528,16"),
    # Thin shapes, and the layers of real models.
    *_products("float16", "1,4096,1024", "1024,4096,1"),
    *(f"torch.linear --dtype bfloat16 --shape {shape}" for shape in ("1,768,768", "1,768,50257", "8,4096,4096")),
    # What follows the sum: a bias after the rounding, alpha and beta, scales, and a mean.
    *(f"torch.add(x@y,c) --backend torch --bias row --dtype {dtype} {_SMALL}" for dtype in _NARROW),
    *(f"torch.addmm(c,x,y,alpha=0.3,beta=1.7) --backend torch --dtype {it} {_SMALL}" for it in ("bfloat16", "float32")),
    *map(_scaled, ("tensor", "row", "1x128,128x128")),
    "torch.mean --dtype float16 -n 10000",
    *ALLOWED_CAUSES,
    # More functions. A softmax of 3,000 takes a whole block, and plain attention whichever kernel PyTorch prefers.
    f"torch.softmax {_inputs('2,3000')}",
    f"torch.log_softmax {_ROWS}",
    f"torch.rms_norm {_inputs('4,768', '768')}",
    f"{_FLASH}:causal_attention --backend torch --dtype float16 {_inputs('1,2,24,32', '1,1,24,32', '1,1,24,32')}",
    *(f"torch.attention --dtype {dtype} {_HEAD}" for dtype in ("bfloat16", "float32")),
    *(f"torch.{name} --dtype bfloat16" for name in ("silu", "gelu")),
    *(f"torch.{name}" for name in _ELEMENTWISE),
    f"jax.softmax {_ROWS}",
    # The rest.
    *_every_operation("torch"),
    f"torch.matmul --dtype float16 {_SMALL} --set fp16_accumulation=true",
    *_every_operation("cublas"),
    *_wide_results("cublas"),
    f"cublas.addmm --dtype float16 {_SMALL}",
    f"cublas.matmul --dtype float16 {_SMALL} --set compute=16f",
    *(f"cublas.matmul {_SMALL} --set compute={each}" for each in ("32f_fast_tf32", "32f_fast_16bf")),
    f"cublas.matmul --dtype float16 {_SMALL} --set math=pedantic --set compute=32f_pedantic",
    *_every_operation("jax"),
    *_wide_results("jax"),
    f"jax.matmul {_SMALL} --set precision=highest",
    *(f"cupy.sum --dtype {dtype} -n 3000" for dtype in ("float16", "float64")),
]
EVERY_CASE = list(dict.fromkeys(_BY_WORTH))
#: All that the command runs, in its order.
IN_TURN = list(dict.fromkeys([FIRST, *EXPLANATIONS, *REPRODUCTIONS, *EVERY_CASE]))
#: Those that can share a process: they set no variables, and run only a library's own kernels.
CASES = [case for case in EVERY_CASE if case.startswith(("torch.", "jax.", "cublas.", "cupy."))]


def name_of(case: str) -> str:
    """Fit for a file: "torch.sum --dtype float16 -n 9" is "torch.sum-float16-n-9"."""
    return "-".join(re.findall(r"\w[\w.]*", re.sub(r"--(dtype|shape|set|backend|input) |\S*/", "", case)))


def needs_cuda(case: str) -> bool:
    if case.startswith(("cublas.", "cupy.", _TRITON)) or case in _SPLITTING or case == TIMED:
        return True
    return case.startswith("torch.") and "--out-dtype" in case


def variables_and_arguments(case: str) -> tuple[dict[str, str], list[str]]:
    words, variables = shlex.split(case), {}
    while words and (assignment := re.fullmatch(r"([A-Z][A-Z\d_]*)=(.*)", words[0])):
        variables[assignment[1]] = assignment[2]
        del words[0]
    return variables, words


def request_for(case: str, device: str) -> Request:
    """The case's variables are for whoever starts the process to set."""
    _, arguments = variables_and_arguments(case)
    given = reveal.make_context("reveal", [*arguments, "--device", device]).params
    return resolve(given["target"], Options(**{each.name: given[each.name] for each in fields(Options)}))
