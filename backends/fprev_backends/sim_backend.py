"""Simulated Tensor Cores. Nothing here touches a GPU, and every spec from it says so."""

from contextlib import nullcontext, suppress

import numpy as np

from fprev.model.hardware.instructions import GPU_ALIASES, INSTRUCTIONS, Instruction, input_name
from fprev.model.hardware.kernel import Epilogue, Fusion, Kernel, Residue, Split
from fprev.model.hardware.simulation import Simulation
from fprev.model.numerics.rounding import Mode
from fprev.model.summation.arithmetic import Multiplier
from fprev.targets import Backend, Cause, Domain, FprevError, Setting
from fprev.targets.private import Array, ArrayTarget, Function
from fprev_backends import reductions

_GPUS = list(dict.fromkeys(row.gpu for row in INSTRUCTIONS))

_FIRST_SCALES = {"both": Multiplier.BOTH, "a": Multiplier.A, "b": Multiplier.B}


class _Constant(Setting):
    """A setting that takes a number. It is kept as text, and used as the nearest float32."""

    def parse(self, name: str, value: object) -> str:
        with suppress(ValueError, ZeroDivisionError):
            top, _, bottom = str(value).partition("/")
            if 1e-30 <= (number := float(top) / float(bottom or 1)) <= 1e30:
                return repr(number)
        raise FprevError(f"the setting {name} takes {self.values}, not {value!r}")

    @property
    def values(self) -> str:
        return "a number or a fraction from 1e-30 to 1e30"


_SETTINGS = {
    "instruction": Setting(tuple(dict.fromkeys(row.name for row in INSTRUCTIONS)), "where a GPU has several"),
    "accumulator": Setting(("float32", "float16"), "format of the unit's accumulator"),
    "split_k": Setting(int, "number of parts of K that are summed apart"),
    "partials": Setting(
        ("wide", "narrow", "serial"), "whether each part, or their total so far, is rounded to the result type"
    ),
    "start": Setting(("zero", "first"), "what the total of the parts starts from"),
    "promote": Setting(int, "products between additions to a float32 total, as FP8 kernels make"),
    "tf32_rounding": Setting(tuple(Mode), "how float32 operands become TF32"),
    "tile": Setting(int, "rows and columns of a tile of outputs; 16 by default"),
    "tile_k": Setting(int, "products in a tile of K; 64 by default"),
    "residue": Setting(tuple(Residue), "where the products go that fill no tile of K"),
    "sliced_k": Setting(int, "warps that each take a slice of every tile of K"),
    "stream_k": Setting(int, "workers among which all tiles of K of all outputs are dealt out"),
    "lanes": Setting(int, "lanes of plain FMAs, in place of the unit, as for thin shapes"),
    "atomics": Setting(int, "tiles of outputs that add their parts in any order"),
    "add_bias": Setting(tuple(Epilogue), "when the bias joins"),
    "alpha": _Constant((), "constant on the sum"),
    "beta": _Constant((), "constant on the bias"),
    "fuse": Setting(tuple(Fusion), "which scaled value is fused into its addition"),
    "first_scale": Setting(tuple(_FIRST_SCALES), "the scale operand that is applied first, or their product"),
    "split": Setting(tuple(Split), "float32 factors are split into narrower pieces"),
}


def _instruction(domain: Domain) -> Instruction:
    gpu = GPU_ALIASES.get(domain.device, domain.device)
    if gpu not in _GPUS:
        raise FprevError(f"sim has no device {domain.device!r}; choose from: {', '.join([*_GPUS, *GPU_ALIASES])}")
    inputs = {domain.block.name} if domain.block else set(map(input_name, domain.factor_dtypes))
    if domain.settings.get("split") == Split.BF16X9:
        inputs = {"bfloat16"}
    accumulator = domain.settings.get("accumulator", "float32")
    name = domain.settings.get("instruction")
    rows = [row for row in INSTRUCTIONS if row.gpu == gpu]
    if "lanes" in domain.settings and inputs != {"float64"}:
        return rows[0]  # which goes unused
    for row in rows:
        if inputs <= set(row.inputs) and row.accumulator.name == accumulator and name in (None, row.name):
            return row
    known = "; ".join(f"{row.name} {'/'.join(row.inputs)} into {row.accumulator}" for row in rows)
    raise FprevError(
        f"the simulated {gpu} has no {name or 'instruction'} for {'/'.join(sorted(inputs))} into {accumulator}: {known}"
    )


def _kernel(domain: Domain) -> Kernel:
    settings = domain.settings
    return Kernel(
        _instruction(domain),
        split_k=int(settings.get("split_k", 1)),
        narrow_partials=settings.get("partials") == "narrow",
        promote_every=int(settings.get("promote", 0)) or None,
        tf32_mode=Mode(str(settings.get("tf32_rounding", Mode.TOWARD_ZERO))),
        serial=settings.get("partials") == "serial",
        starts_from_zero=settings.get("start") != "first",
        tile=int(settings.get("tile", Kernel.tile)),
        tile_k=int(settings.get("tile_k", Kernel.tile_k)),
        residue=Residue(str(settings.get("residue", Residue.LAST))),
        sliced_k=int(settings.get("sliced_k", 1)),
        stream_k=int(settings.get("stream_k", 0)) or None,
        lanes=int(settings.get("lanes", 0)) or None,
        atomic_tiles=int(settings.get("atomics", 0)),
        epilogue=Epilogue(str(settings.get("add_bias", Epilogue.FIRST))),
        alpha=float(np.float32(settings.get("alpha", 1))),
        beta=float(np.float32(settings.get("beta", 1))),
        fused=Fusion(str(settings.get("fuse", Fusion.SUM))),
        first_scale=_FIRST_SCALES[str(settings.get("first_scale", "both"))],
        split=Split(str(settings["split"])) if "split" in settings else None,
    )


class SimTarget:
    def __init__(self, domain: Domain) -> None:
        self._kernel = kernel = _kernel(domain)
        self._simulation = Simulation(kernel, domain.returning(domain.out_dtype or kernel.instruction.accumulator))

    def run(self, *arrays: Array) -> Array:
        return self._simulation(*arrays)

    def environment(self) -> dict[str, str]:
        row = self._kernel.instruction
        evidence = "confirmed" if row.confirmed else "unconfirmed"
        instruction = f"the instruction {row}, after {row.source}, is {evidence} by hardware; "
        return {
            "library": "fprev's simulator",
            "hardware": f"simulated {row.gpu.upper()}",
            "simulated": ("" if self._kernel.lanes else instruction) + "the kernel is an imitation",
        }


def _open(function: Function, domain: Domain) -> nullcontext[ArrayTarget]:
    if not isinstance(function, str):
        raise FprevError("the sim backend runs only its own targets")
    return nullcontext(SimTarget(domain))


def _remedies(domain: Domain, cause: Cause) -> list[str]:
    return ["To make it deterministic, leave out --set atomics."] if cause is Cause.NONDETERMINISTIC else []


BACKEND = Backend(
    module="numpy",
    install="it comes with fprev",
    operations=reductions.operations("dot", "matvec", "matmul", "addmm", "linear"),
    open=_open,
    devices=lambda: _GPUS,
    default_device="h100",
    settings=_SETTINGS,
    takes_block_scales=True,
    remedies=_remedies,
)
