"""CUDA: the C program's functions on the device, with a thread for each output. It has no x87."""

from typing import ClassVar

from fprev.export.languages.c import C, CProgram
from fprev.export.templates import template
from fprev.model.errors import FprevError
from fprev.model.numerics.formats import FLOAT32, FLOAT64
from fprev.model.rules.rule import Rule
from fprev.model.spec.spec import Spec

_BUILD = "Build: nvcc -O2 --fmad=false -Xcompiler -ffp-contract=off this.cu   (never --use_fast_math or --ftz=true)"


class Cuda(C):
    """C whose functions run on the host and on the device."""

    types: ClassVar = {FLOAT32: "float", FLOAT64: "double"}
    most_planned = 0  # a thread has one output, and no use for lanes
    qualifier = "static __host__ __device__ __noinline__"  # inlining every part can take nvcc minutes

    # Within a function, a table has one copy on the host and another on the device.
    table = "static __host__ __device__ int {}(long i) {{ static const int all[] = {{{}}}; return all[i]; }}".format
    entry = "{}({})".format


def of_rule(rule: Rule) -> str:
    raise FprevError("the CUDA exporter takes no rule; export its spec at one length")


def of_spec(spec: Spec) -> str:
    program = CProgram(spec, Cuda())
    usage = "fprev_replay_kernel does the same on a GPU, given a thread for each output."
    if not spec.exact:
        usage += " It writes NaN where no output is covered; ask fprev_excepts about the input."
    copying = [f"v.{each.name} = on_device(v.{each.name}, {each.size});" for each in program.arguments]
    freeing = [f"cudaFree((void *)v.{each.name});" for each in program.arguments]
    kernels = template("kernels.cu.txt", program.values | {"copying": copying, "freeing": freeing})
    return program.text(_BUILD, "evaluate(v)", [usage], kernels)
