"""What a GEMM library puts around one instruction."""

from dataclasses import dataclass
from enum import StrEnum

from fprev.model.hardware.instructions import Instruction
from fprev.model.numerics.rounding import Mode
from fprev.model.summation.arithmetic import Multiplier


class Residue(StrEnum):
    """Where the products go that fill no whole tile of K."""

    LAST = "last"
    FIRST = "first"
    DROPPED = "dropped"


class Epilogue(StrEnum):
    """When a bias joins."""

    FIRST = "first"  #: as the unit's accumulator, if K is not cut and nothing is scaled
    LAST = "last"
    AFTER_ROUNDING = "after-rounding"  #: of the sum to the result's type


class Fusion(StrEnum):
    """Which scaled value is not rounded before it is added."""

    SUM = "sum"
    BIAS = "bias"
    NONE = "none"


Fused = Fusion  # until tests/model/test_lanes.py has moved


class Split(StrEnum):
    """How float32 factors are cut into narrower pieces."""

    TF32X3 = "tf32x3"
    BF16X9 = "bf16x9"


@dataclass(frozen=True)
class Kernel:
    instruction: Instruction
    #: K is cut into up to this many parts, whose sums are added left to right in float32, and any bias last.
    split_k: int = 1
    narrow_partials: bool = False  #: those sums are first rounded to the result's type
    #: After this many products, the unit's sum is added to a float32 total and starts again from zero.
    promote_every: int | None = None
    tf32_mode: Mode = Mode.TOWARD_ZERO
    serial: bool = False  #: the total of the parts is rounded to the result's type after each
    starts_from_zero: bool = True  #: or else the first part starts that total
    tile: int = 16  #: rows and columns of a tile of outputs
    tile_k: int = 64
    residue: Residue = Residue.LAST
    sliced_k: int = 1  #: warps, each of which takes its own slice of every tile of K
    stream_k: int | None = None  #: workers, among which the tiles of K of all the output tiles are dealt out
    #: Lanes of plain FMAs in place of the instruction. Shuffles then halve them.
    lanes: int | None = None
    atomic_tiles: int = 0  #: the first so many output tiles add their parts in any order
    epilogue: Epilogue = Epilogue.FIRST
    alpha: float = 1.0
    beta: float = 1.0
    fused: Fusion = Fusion.SUM
    first_scale: Multiplier = Multiplier.BOTH
    split: Split | None = None
