"""What fprev calls. Backends, ours and third parties', use only the names exported here."""

from fprev.model.causes import Cause
from fprev.model.errors import FprevError, UnexplainedError
from fprev.model.numerics.formats import Array, Format, dtype_named
from fprev.model.problem.domain import Domain, SettingValue
from fprev.model.problem.layout import Layout, element_strides
from fprev.model.problem.reductions import Op
from fprev.model.problem.wiring import Bias
from fprev.model.runs.trace import Call, Given, Kind, Tensor, digest_of
from fprev.targets.device import Device, DeviceOperands, DeviceResult, padded
from fprev.targets.environment import blas_libraries, variables
from fprev.targets.memory import ALIGNMENT, HostOperands, storage_size
from fprev.targets.protocol import (
    ArrayTarget,
    Backend,
    Board,
    Fix,
    Function,
    Operation,
    PickingTarget,
    SeriesTarget,
    Setting,
    Target,
)
from fprev.targets.tracing import Anatomy, Index, Padding, Paddings, Rerun, Step, Tracer, Value, Watched, Widening

__all__ = [
    "ALIGNMENT",
    "Anatomy",
    "Array",
    "ArrayTarget",
    "Backend",
    "Bias",
    "Board",
    "Call",
    "Cause",
    "Device",
    "DeviceOperands",
    "DeviceResult",
    "Domain",
    "Fix",
    "Format",
    "FprevError",
    "Function",
    "Given",
    "HostOperands",
    "Index",
    "Kind",
    "Layout",
    "Op",
    "Operation",
    "Padding",
    "Paddings",
    "PickingTarget",
    "Rerun",
    "SeriesTarget",
    "Setting",
    "SettingValue",
    "Step",
    "Target",
    "Tensor",
    "Tracer",
    "UnexplainedError",
    "Value",
    "Watched",
    "Widening",
    "blas_libraries",
    "digest_of",
    "dtype_named",
    "element_strides",
    "padded",
    "storage_size",
    "variables",
]
