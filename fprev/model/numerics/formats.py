"""Binary floating-point formats as data, and lossless moves between them and float64."""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fprev.model.errors import unknown
from fprev.model.system.core import core

Array = NDArray[Any]
Floats = NDArray[np.float64]
Ints = NDArray[np.int32]
Bools = NDArray[np.bool_]


@cache
def dtype_named(name: str) -> np.dtype[Any]:
    if not hasattr(np, name):
        import ml_dtypes  # noqa: F401  (it registers its names, and is too slow to import for NumPy's own types)

    return np.dtype(name)


@dataclass(frozen=True)
class Format:
    name: str
    precision: int  #: significand bits, the leading one included
    min_exponent: int  #: of the least normal number
    max_exponent: int
    #: Of a format that has no infinity, and uses its last codes for something else than IEEE 754 would.
    largest: float | None = None

    @property
    def least_exponent(self) -> int:
        """Of the least subnormal number."""
        return self.min_exponent - self.precision + 1

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return dtype_named(self.name)

    def holds(self, other: "Format") -> bool:
        """Whether every value of ``other`` is also one of this format."""
        return (
            self.precision >= other.precision
            and self.max_exponent >= other.max_exponent
            and self.least_exponent <= other.least_exponent
        )

    def __str__(self) -> str:
        return self.name


def _ieee(name: str, exponent_bits: int, precision: int) -> Format:
    max_exponent = 2 ** (exponent_bits - 1) - 1
    return Format(name, precision, 1 - max_exponent, max_exponent)


FLOAT64 = _ieee("float64", 11, 53)
FLOAT32 = _ieee("float32", 8, 24)
FLOAT16 = _ieee("float16", 5, 11)
BFLOAT16 = _ieee("bfloat16", 8, 8)
TF32 = _ieee("tf32", 8, 11)
X87 = _ieee("x87", 15, 64)
FLOAT128 = _ieee("float128", 15, 113)
E4M3 = Format("float8_e4m3fn", 4, -6, 8, 448.0)
E5M2 = _ieee("float8_e5m2", 5, 3)
E4M3_FNUZ = Format("float8_e4m3fnuz", 4, -7, 7, 240.0)
E5M2_FNUZ = Format("float8_e5m2fnuz", 3, -15, 15, 57344.0)
E2M1 = Format("float4_e2m1fn", 2, 0, 2, 6.0)
E8M0 = Format("float8_e8m0fnu", 1, -127, 127, 2.0**127)

#: Formats that results can have, and those that operands can.
RESULT_DTYPES = {format.name: format for format in (FLOAT64, FLOAT32, FLOAT16, BFLOAT16)}
DTYPES = RESULT_DTYPES | {format.name: format for format in (E4M3, E5M2, E4M3_FNUZ, E5M2_FNUZ, E2M1)}
#: Formats that arithmetic can round to, narrowest first. Others are named by their fields, as in "e8m13".
ARITHMETIC_FORMATS = (BFLOAT16, FLOAT16, TF32, FLOAT32, FLOAT64, X87, FLOAT128)

_ALIASES = {"double": "float64", "half": "float16", "single": "float32", "bf16": "bfloat16"}
_ALIASES |= {f"{prefix}{bits}": f"float{bits}" for prefix in ("f", "fp") for bits in (16, 32, 64)}
_ALIASES |= {"e4m3": E4M3.name, "e5m2": E5M2.name, "e4m3fnuz": E4M3_FNUZ.name, "e5m2fnuz": E5M2_FNUZ.name}


def with_fields(exponent_bits: int, precision: int) -> Format:
    plain = _ieee(f"e{exponent_bits}m{precision - 1}", exponent_bits, precision)
    return next((known for known in ARITHMETIC_FORMATS if known.holds(plain) and plain.holds(known)), plain)


def arithmetic_format(name: str) -> Format:
    fields = re.fullmatch(r"e(\d{1,2})m(\d{1,3})", name)
    if fields and 2 <= int(fields[1]) <= 15 and 1 <= int(fields[2]) < FLOAT128.precision:
        return with_fields(int(fields[1]), int(fields[2]) + 1)
    known = DTYPES | {format.name: format for format in ARITHMETIC_FORMATS}
    if name not in known:
        raise unknown("number format", name, known)
    return known[name]


def dtype_format(dtype: object) -> Format:
    """The format of a name, or of a NumPy, PyTorch or JAX dtype."""
    if isinstance(dtype, Format):
        return dtype
    name = "float64" if dtype is float else getattr(dtype, "name", None) or getattr(dtype, "__name__", str(dtype))
    name = str(name).strip().lower().rpartition(".")[2]
    name = _ALIASES.get(name, name)
    if name not in DTYPES:
        raise unknown("dtype", name, DTYPES)
    return DTYPES[name]


def convert(values: Any, format: Format, order: Literal["C", "K"] = "C") -> Array:
    """Values that ``format`` can hold, as an array of it, whatever the processor's flush setting."""
    if isinstance(values, np.ndarray) and values.dtype == format.dtype:
        return np.asarray(values, order=order)
    return core.call_in_default_environment(lambda: _astype(values, format.dtype, order))


@np.errstate(all="ignore")  # a signalling NaN counts as invalid
def _astype(values: Any, dtype: np.dtype[Any], order: Literal["C", "K"]) -> Array:
    return np.asarray(values).astype(dtype, order=order, copy=False)


def widen(values: Any) -> Floats:
    return convert(values, FLOAT64)


def same_bits(a: Floats, b: Floats) -> Bools:
    """Elementwise. Zeros of different sign differ, and all NaNs are equal."""
    return np.asarray((a.view(np.int64) == b.view(np.int64)) | (np.isnan(a) & np.isnan(b)))


def differ(a: Floats, b: Floats) -> Bools:
    """Elementwise, in value: all zeros are equal, and so are all NaNs."""
    return np.asarray((a != b) & ~(np.isnan(a) & np.isnan(b)))
