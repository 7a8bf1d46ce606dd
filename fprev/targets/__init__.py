"""What fprev calls. These are the public names, with which anyone can write a backend."""

from fprev.model.causes import Cause
from fprev.model.errors import FprevError, UnexplainedError
from fprev.model.problem.domain import Domain
from fprev.model.problem.layout import element_strides
from fprev.model.problem.reductions import Op
from fprev.model.problem.wiring import Bias
from fprev.targets.device import DeviceOperands, DeviceResult
from fprev.targets.memory import HostOperands, storage_size
from fprev.targets.protocol import Backend, Fix, Operation, PickingTarget, SeriesTarget, Setting, Target

__all__ = [
    "Backend",
    "Bias",
    "Cause",
    "DeviceOperands",
    "DeviceResult",
    "Domain",
    "Fix",
    "FprevError",
    "HostOperands",
    "Op",
    "Operation",
    "PickingTarget",
    "SeriesTarget",
    "Setting",
    "Target",
    "UnexplainedError",
    "element_strides",
    "storage_size",
]
