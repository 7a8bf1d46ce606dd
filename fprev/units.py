"""The table of known matrix instructions, and a simulator for them. The `sim` backend is built on these."""

from fprev.model.arithmetic import Merge, Mode, Rounding, Unit
from fprev.model.instructions import GPU_ALIASES, INSTRUCTIONS, Instruction, input_name
from fprev.model.kernel import Kernel, Simulation

__all__ = [
    "GPU_ALIASES",
    "INSTRUCTIONS",
    "Instruction",
    "Kernel",
    "Merge",
    "Mode",
    "Rounding",
    "Simulation",
    "Unit",
    "input_name",
]
