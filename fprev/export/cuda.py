"""CUDA: the C program's functions on the device, with a thread for each output. It has no x87."""

from typing import ClassVar

from fprev.export.c import CWriter
from fprev.export.templates import template
from fprev.model.numerics.formats import FLOAT32, FLOAT64, Format


class CudaWriter(CWriter):
    language = "CUDA"
    dialect = None  # a thread has one output, and no use for lanes
    qualifier = "static __host__ __device__ __noinline__"  # inlining every part can take nvcc minutes
    types: ClassVar[dict[Format, str]] = {FLOAT32: "float", FLOAT64: "double"}

    def usage(self) -> list[str]:
        caveat = " It writes NaN where no output is covered; ask fprev_excepts about the input."
        return [
            "Build: nvcc -O2 --fmad=false -Xcompiler -ffp-contract=off this.cu   (never --use_fast_math or --ftz=true)",
            *self.calling(),
            "fprev_replay_kernel does the same on a GPU, given a thread for each output."
            + ("" if self.spec.exact else caveat),
        ]

    def entry(self) -> str:
        return f"{template('kernels.cu.txt', self.entry_values())}\n{self.host_code('evaluate(v, row, column)')}"
