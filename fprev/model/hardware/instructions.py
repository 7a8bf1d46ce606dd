"""Known matrix instructions, as data. Probing never reads this: it serves the simulator, and names what was found."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fprev.model.numerics.formats import FLOAT16, FLOAT32, TF32, Format, with_fields
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.summation.arithmetic import Merge, Unit

ACCUMULATOR = "c"
#: Nested tuples of product indices and the accumulator. Each tuple is one node.
Schedule = tuple[Any, ...]

_CAPTURES = "Khattak and Mikaitis, doi:10.1145/3830409"
_MMA_SIM = "Xie et al., MMA-Sim, arXiv:2511.10909"

#: Other names for the same arithmetic.
GPU_ALIASES = {"a2": "a100", "l40s": "ada", "h200": "h100", "mi250": "cdna2", "mi300": "cdna3"}


@dataclass(frozen=True)
class Instruction:
    gpu: str
    name: str
    inputs: tuple[str, ...]  #: names of formats, or of block formats
    schedule: Schedule
    #: Of each node that takes products. Without one, and at other nodes, additions are ordinary ones.
    unit: Unit | None
    rounding: Rounding  #: of each node that takes products
    #: Whether results recorded on that GPU bear the row out. They never reach floors, overflow or special values.
    confirmed: bool = True

    @property
    def accumulator(self) -> Format:
        return FLOAT16 if self.rounding.format == FLOAT16 else FLOAT32

    @property
    def source(self) -> str:
        return _CAPTURES if self.confirmed else _MMA_SIM

    @property
    def span(self) -> int:
        """The number of products."""
        return _count(self.schedule)

    @property
    def width(self) -> int:
        """The most products in one node."""
        return _widest(self.schedule)

    def __str__(self) -> str:
        return f"{self.gpu} {self.name}"


def _count(node: Any) -> int:
    return sum(map(_count, node)) if isinstance(node, tuple) else isinstance(node, int)


def _widest(node: Schedule) -> int:
    own = sum(isinstance(each, int) for each in node)
    return max([own, *(_widest(each) for each in node if isinstance(each, tuple))])


def _group(width: int) -> Schedule:
    return (ACCUMULATOR, *range(width))


_F16 = ("float16",)
_16_BITS = ("float16", "bfloat16")
_TF32 = ("tf32",)
_FP8 = ("float8_e4m3fn", "float8_e5m2")
_FNUZ = ("float8_e4m3fnuz", "float8_e5m2fnuz")
_TRUNCATED = Rounding(FLOAT32, Mode.TOWARD_ZERO)
_TRUNCATED_TO_14_BITS = Rounding(with_fields(8, 14), Mode.TOWARD_ZERO)
_HALF = Rounding(FLOAT16)
_FLUSHED = Rounding(FLOAT32, flush=Flush.AFTER_ROUNDING)
# FP8 on the 16-bit unit: products 0, 1, 4, 5, ... first, then the others, and the accumulator last.
_INTERLEAVED = ((tuple(i for i in range(32) if i % 4 < 2), *(i for i in range(32) if i % 4 >= 2)), ACCUMULATOR)
_CDNA3 = Unit(24, product_limit=128, late=Merge(31, 24, Mode.DOWN))
_CDNA3_FP8 = replace(_CDNA3, odd_even=Mode.DOWN, late=Merge(31, 24, Mode.DOWN, drops_beyond=25))
_unconfirmed = partial(Instruction, confirmed=False)


def _sixteen_bit_and_tf32(gpu: str, width: int, alignment: int, floors: tuple[int, int]) -> list[Instruction]:
    wide, narrow = (Unit(alignment, floor=floor) for floor in floors)
    return [
        Instruction(gpu, "mma", _16_BITS, _group(width), wide, _TRUNCATED),
        Instruction(gpu, "mma", _F16, _group(width), narrow, _HALF),
        Instruction(gpu, "mma", _TF32, _group(width // 2), wide, _TRUNCATED),
    ]


#: Where several fit a GPU, an input format and an accumulator, the first is the default.
INSTRUCTIONS = (
    Instruction("v100", "mma", _F16, _group(4), Unit(23), _TRUNCATED),
    Instruction("v100", "mma", _F16, _group(4), Unit(23, floor=-19), _HALF),
    *_sixteen_bit_and_tf32("a100", 8, 24, (-132, -20)),
    *_sixteen_bit_and_tf32("ada", 8, 24, (-132, -20)),
    Instruction("ada", "mma", _FP8, _group(16), Unit(13, floor=-132), _TRUNCATED_TO_14_BITS),
    Instruction("ada", "mma", _FP8, _group(16), Unit(13, floor=-20), _HALF),
    *_sixteen_bit_and_tf32("h100", 16, 25, (-133, -21)),
    Instruction("h100", "wgmma", _FP8, _group(32), Unit(13, floor=-133), _TRUNCATED_TO_14_BITS),
    Instruction("h100", "mma", _FP8, _INTERLEAVED, Unit(25, floor=-21), _HALF),
    *_sixteen_bit_and_tf32("b200", 16, 25, (-133, -21)),
    Instruction("b200", "mma", _FP8, _INTERLEAVED, Unit(25, floor=-133), _TRUNCATED),
    Instruction("b200", "mma", _FP8, _INTERLEAVED, Unit(25, floor=-21), _HALF),
    _unconfirmed("b200", "tcgen05", (*_FP8, "mxfp8", "mxfp8_e5m2"), _group(32), Unit(25, floor=-133), _TRUNCATED),
    _unconfirmed("b200", "tcgen05", ("mxfp4", "nvfp4"), _group(64), Unit(35, floor=-139, run=16), _TRUNCATED),
    _unconfirmed("cdna2", "mfma", _16_BITS, (((0, 1), (2, 3)), ACCUMULATOR), None, _FLUSHED),
    _unconfirmed("cdna3", "mfma", _16_BITS, _group(8), _CDNA3, Rounding(FLOAT32)),
    _unconfirmed("cdna3", "mfma", _TF32, _group(4), _CDNA3, Rounding(FLOAT32)),
    _unconfirmed("cdna3", "mfma", _FNUZ, _group(16), _CDNA3_FP8, Rounding(FLOAT32)),
)


def input_name(format: Format) -> str:
    """The format's name among an instruction's inputs. Those that take float32 operands work on them as TF32."""
    return TF32.name if format == FLOAT32 else format.name
