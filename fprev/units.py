"""The table of known matrix instructions, and a simulator for them."""

from fprev.model.hardware.instructions import INSTRUCTIONS
from fprev.model.hardware.kernel import Kernel
from fprev.model.hardware.simulation import Simulation

__all__ = ["INSTRUCTIONS", "Kernel", "Simulation"]
