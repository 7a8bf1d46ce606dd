"""The kernels behind one side's calls: their specs, and whether those reproduce the calls' real outputs."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace

import numpy as np

from fprev.model import limits
from fprev.model.errors import FprevError, UnexplainedError, one_line
from fprev.model.numerics.formats import Array, dtype_format
from fprev.model.runs.profile import Profile, Repeat
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Call, Kind, digest_of
from fprev.model.spec.spec import Spec
from fprev.model.summation.evidence import Status
from fprev.model.summation.inner import Stage
from fprev.probe.calling.caller import Progress, within
from fprev.probe.revealing import reveal
from fprev.studies.runs import samples
from fprev.studies.runs.gaps import differing
from fprev.studies.runs.placing import whole
from fprev.studies.runs.tiles import Tile, Tiling
from fprev.targets.tracing import Anatomy, Index, Rerun, Tracer

log = logging.getLogger(__name__)

_REPEATS, _MOST_SPECS = 16, 4
_WITHOUT_A_SUM = (Kind.ELEMENTWISE, Kind.CAST, Kind.SELECT, Kind.MOVE, Kind.COPY, Kind.RANDOM)


@dataclass
class _Kernel:
    """What is known of the calls that differ only in their values."""

    specs: list[str] = field(default_factory=list)
    trees: dict[str, str] | None = None
    tried: int = 0
    refusal: UnexplainedError | None = None
    samples: dict[str, str] | None = None
    exponentials: str = ""


class Profiler:
    def __init__(self, tracer: Tracer, store: Store, environment: Mapping[str, str], progress: Progress | None) -> None:
        self._tracer, self._store, self._environment, self._progress = tracer, store, dict(environment), progress
        self._kernels: defaultdict[str, _Kernel] = defaultdict(_Kernel)
        self.specs: dict[str, Spec] = {}

    @contextmanager
    def _with_real_inputs(self, call: Call, but: tuple[str, ...] = (), widened: bool = False) -> Iterator[Rerun]:
        with self._tracer.rerun(call, widened) as rerun:
            for each in call.inputs:
                if each.digest and each.name not in but:
                    rerun.write(each.name, whole(each.shape), self._store.require(each))
            yield rerun

    def _around_the_operands(self, call: Call, operands: tuple[str, ...]) -> AbstractContextManager[Rerun]:
        """A zero adds nothing to a sum, but does to a softmax, whose padding must stay as its run masked it."""
        return self._with_real_inputs(call, but=() if call.kind is Kind.INNER else operands)

    def redo(self, call: Call, widened: bool = False) -> dict[str, Array] | None:
        """None if the call cannot be made outside its run."""
        try:
            with self._with_real_inputs(call, widened=widened) as rerun:
                return {name: np.array(value.read()) for name, value in rerun.call().items()}
        except Exception as error:
            log.info("cannot call %s again: %s", call.op, one_line(error))
            return None

    def profile(
        self, call: Call, result: str, shared: Mapping[str, Index], focus: int | None, with_samples: bool
    ) -> Profile:
        anatomy = self._tracer.anatomy(call, result)
        tiling = Tiling(call, result, anatomy, shared)
        tiles = tiling.tiles(focus)
        kernel = self._kernels[_signature(call, result, anatomy, shared)]
        real = {each.name: self._store.require(each) for each in call.inputs if each.name in anatomy.operands}
        operands = "".join(map(digest_of, tiles[0].of(real)))
        constants = "".join(each.digest for each in call.inputs if each.name not in anatomy.operands)
        found = Profile(Repeat.SAME, tiling.shape, operands=operands, constants=constants)
        if call.kind not in _WITHOUT_A_SUM and anatomy.operands:
            if kernel.trees is None:
                kernel.trees = self._trees(kernel, call, result, tiles[0])
                if anatomy.log_sums and Stage.SCORES not in kernel.trees:
                    kernel.trees |= self._first_score(call, anatomy.log_sums, tiling)
            reproducing = self._reproducing(kernel, call, result, tiles, real)
            checked = tiling.outputs_in(len(reproducing))
            found = replace(found, tiles=reproducing, outputs_checked=checked, trees=kernel.trees)
        if kernel.refusal and not found.reproduces:
            found = replace(found, refusal=kernel.refusal.cause, reason=str(kernel.refusal))
        if not found.reproduces:
            found = replace(found, repeat=self._repeat(call))
            if kernel.samples is None and (with_samples or call.kind in (Kind.ATTENTION, Kind.INNER)):
                self._sample(kernel, call, anatomy, tiling.shared)
        return replace(found, samples=kernel.samples or {}, exponentials=kernel.exponentials)

    def _trees(self, kernel: _Kernel, call: Call, result: str, tile: Tile) -> dict[str, str]:
        stages = [str(each) for each in Stage] if call.kind is Kind.ATTENTION else [""]
        return {stage: key for stage in stages if (key := self._reveal(kernel, call, result, tile, stage or None))}

    def _first_score(self, call: Call, log_sums: str, tiling: Tiling) -> dict[str, str]:
        """For an output too narrow to show the scores. This spec is of another result, so the kernel keeps none."""
        key = self._reveal(_Kernel(), call, log_sums, tiling.first_score(), None)
        return {str(Stage.SCORES): key} if key else {}

    def _reproducing(
        self, kernel: _Kernel, call: Call, result: str, tiles: list[Tile], real: Mapping[str, Array]
    ) -> dict[str, str | None]:
        """A spec from one tile is tried on the others, and a tile that none reproduces is revealed in its turn."""
        outputs, found = self._store.require(call.result(result)), dict[str, str | None]()
        for tile in tiles if kernel.specs else ():
            operands, expected = tile.of(real), tile.outputs(outputs)
            key = next((it for it in kernel.specs if _gives(self.specs[it], operands, expected)), None)
            if key is None and kernel.tried < _MOST_SPECS and (new := self._reveal(kernel, call, result, tile, None)):
                key = new if _gives(self.specs[new], operands, expected) else None
            found[str(tile.number)] = key
            if key is None:
                break
            kernel.specs[:] = dict.fromkeys([key, *kernel.specs])
        return found

    def _reveal(self, kernel: _Kernel, call: Call, result: str, tile: Tile, stage: str | None) -> str | None:
        kernel.tried += 1
        if len(tile.operands) > limits.MOST_INPUTS:
            kernel.refusal = UnexplainedError(f"with {len(tile.operands)} inputs, it is more than one reduction")
            return None
        log.info("revealing %s in %s", call.op, call.module or "no module")
        try:
            with self._around_the_operands(call, tuple(tile.operands)) as rerun:

                def target(*arrays: Array) -> Array:
                    for (name, index), array in zip(tile.operands.items(), arrays, strict=True):
                        rerun.write(name, index, array.reshape(tuple(map(len, index))))
                    return tile.outputs(rerun.call()[result].read())

                shapes = ("x".join(map(str, each.shape)) for each in call.inputs if each.name in tile.operands)
                target.__name__ = f"{call.op}({', '.join(shapes)}), in part:"
                dtypes = {each.name: each.dtype for each in call.inputs}
                spec = reveal(
                    target,
                    **tile.options,
                    dtype=[dtypes[name] for name in tile.operands],
                    stage=stage,
                    progress=within(self._progress, f"{call.op} in {call.module}".removesuffix(" in ")),
                )
        except UnexplainedError as error:
            kernel.refusal = error
            return None
        except Exception as error:  # a call that cannot be probed is still a source
            kernel.refusal = UnexplainedError(f"it cannot be probed: {one_line(error)}")
            return None
        key = str(len(self.specs))
        self.specs[key] = replace(spec, environment=self._environment)
        if spec.evidence.status is not Status.ORDER_ONLY:
            kernel.specs.append(key)
        return key

    def _repeat(self, call: Call) -> Repeat:
        seen = set()
        with suppress(Exception), self._with_real_inputs(call) as rerun:
            for _ in range(_REPEATS):
                results = rerun.call()
                seen.add(tuple(digest_of(results[each.name].read()) for each in call.results))
        if len(seen) > 1:
            return Repeat.VARIES
        return Repeat.SAME if seen == {tuple(each.digest for each in call.results)} else Repeat.OTHER

    def _sample(self, kernel: _Kernel, call: Call, anatomy: Anatomy, shared: Mapping[str, Index]) -> None:
        kernel.samples = {}
        with suppress(Exception), self._around_the_operands(call, anatomy.operands) as rerun:
            if call.kind in (Kind.ATTENTION, Kind.INNER):
                kernel.exponentials = samples.exponentials(rerun, call, anatomy, shared)
            kernel.samples = samples.on_fixed_inputs(rerun, call, anatomy)

    def bound(self, call: Call, result: str) -> Array | None:
        """How far each result of a sum can lie from the exact one, in any order, adding in its dtype or wider."""
        anatomy = self._tracer.anatomy(call, result)
        precision = min(
            dtype_format(each.dtype).precision for each in (*call.inputs, call.result(result)) if each.is_float
        )
        with suppress(Exception), self._with_real_inputs(call, but=anatomy.operands, widened=True) as rerun:
            for tensor in (each for each in call.inputs if each.name in anatomy.operands):
                rerun.write(tensor.name, whole(tensor.shape), np.abs(self._store.require(tensor)))
            magnitudes = np.abs(rerun.call()[result].read())
            terms = _terms(call, anatomy)
            cut = 2.0 ** (2 - anatomy.factor_bits) if anatomy.factor_bits else 0
            tiny = 2.0 ** dtype_format(call.result(result).dtype).min_exponent
            return np.asarray(
                magnitudes * (math.expm1(min(700, (terms + 4) * 2.0 ** (1 - precision))) + cut) + terms * tiny
            )
        return None


def _terms(call: Call, anatomy: Anatomy) -> int:
    """At most: the elements of a factor that are left once its free axes are fixed."""
    counts = []
    for tensor in (each for each in call.inputs if each.name in anatomy.operands[:2]):
        free = {inputs.get(tensor.name) for inputs in anatomy.free_axes.values()}
        counts.append(math.prod(size for axis, size in enumerate(tensor.shape) if axis not in free))
    return min(counts)


def _gives(spec: Spec, operands: list[Array], expected: Array) -> bool:
    try:
        return not differing(expected, np.asarray(spec.replay(*operands))).any()
    except FprevError:
        return False


def _signature(call: Call, result: str, anatomy: Anatomy, shared: Mapping[str, Index]) -> str:
    """Alignment is left out. Should it matter, a spec fails to reproduce a call, and that one is revealed too."""
    inputs = [
        (each.dtype, each.shape, each.strides, each.device, "" if each.name in anatomy.operands else each.digest)
        for each in call.inputs
    ]
    parts = {name: list(index) for name, index in shared.items()}
    return json.dumps([call.op, call.overload, call.arguments, call.state, inputs, result, parts], default=repr)
