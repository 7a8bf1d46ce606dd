"""What our own adapters import beyond the public names: the tracer's protocol, and helpers. Any of it may change."""

# mypy: implicit-reexport
# ruff: noqa: F401

from fprev.model.errors import UnexplainedError
from fprev.model.numerics.formats import Array, Format, dtype_named
from fprev.model.problem.domain import SettingValue
from fprev.model.problem.layout import Layout
from fprev.model.runs.arranging import arrangement_of
from fprev.model.runs.trace import Call, Kind, Operator, Purpose, Tensor, digest_of, runtime_of
from fprev.targets.array_files import packed_fp4
from fprev.targets.device import padded
from fprev.targets.environment import blas_libraries, variables
from fprev.targets.memory import ALIGNMENT
from fprev.targets.protocol import ArrayTarget, Function
from fprev.targets.tracing import (
    FUSED,
    HUGE,
    LOPSIDED,
    LOST,
    PARTS,
    UNSEEN_ERROR,
    WAY,
    CallForm,
    Dependence,
    Given,
    Hook,
    Index,
    Laid,
    Mender,
    Rerun,
    Results,
    Rewrite,
    Tracer,
    Value,
    WatchedRun,
    Widening,
)
