"""The kernels behind one side's calls: their specs, and whether those reproduce the calls' real outputs."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from fprev.model.errors import FprevError, UnexplainedError, one_line
from fprev.model.numerics.formats import Array, dtype_format
from fprev.model.runs.profile import Profile, Repeat
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Call, Kind, Tensor, digest_of, raw_bytes
from fprev.model.spec.encoding import Json
from fprev.model.spec.spec import Spec
from fprev.model.summation.inner import Stage
from fprev.studies.runs.kernels import samples
from fprev.studies.runs.kernels.formulas import FormulaFinder
from fprev.studies.runs.kernels.lifting import lifted, lifted_from_other_calls
from fprev.studies.runs.kernels.line_inputs import QUICK_SHARE, STEERED_SHARE
from fprev.studies.runs.kernels.revealer import Revealer
from fprev.studies.runs.kernels.tiles import Tile, Tiling, TilingByLines, constants_of, not_replayed, signature_of
from fprev.studies.runs.tensors.placing import common_elements, shape_of, take, whole
from fprev.targets.tracing import WAY, Index, Tracer

log = logging.getLogger(__name__)

#: Of a call that is made again to see if it races.
_REPEATS = 16
_WITH_A_SUM = (Kind.SUM, Kind.NORM, Kind.ATTENTION, Kind.INNER, Kind.OTHER)
_FUNCTIONS = (Kind.NORM, Kind.ATTENTION, Kind.INNER, Kind.ELEMENTWISE)
_WITH_STATISTICS = (Kind.NORM, Kind.ATTENTION)
_WITH_AN_EXPONENTIAL = (Kind.ATTENTION, Kind.INNER)
#: A larger one would overflow, and a bound is as good as infinite by then.
_LARGEST_EXPONENT = 700


@dataclass(frozen=True)
class Scope:
    """What a profile is to be about."""

    result: str
    #: For inputs and results: the elements that the other run has too. The default is all.
    shared: Mapping[str, Index] = field(default_factory=dict)
    focus: int | None = None  #: a shared output that differs, counted in C order
    #: Whether the spec may have other outputs than the shared ones.
    has_all_outputs: bool = True
    #: Then results on fixed inputs are hashed too, and no spec is taken from another call.
    is_for_a_recording: bool = True


@dataclass(frozen=True)
class CallFormula:
    """The spec of a tile of a function's call, which gives that tile's real outputs."""

    key: str
    share: float  #: of the lines that both runs have, whose real outputs it gives


@dataclass(frozen=True)
class Replayed(CallFormula):
    """Likewise, with the values on which a live side has replayed it."""

    operands: Sequence[Array]  #: the tile's real ones
    #: The tile's outputs that the other run has too: their flat places in the tile, and among all that are shared.
    outputs: Array
    numbers: Array


@dataclass
class _Kernel:
    """What is known of the calls that differ only in their values. Specs are named by their keys."""

    trees: dict[str, str] = field(default_factory=dict)
    spec: str | None = None
    refusal: UnexplainedError | None = None
    samples: dict[str, str] | None = None
    exponentials: str = ""


class Profiler:
    def __init__(self, tracer: Tracer, store: Store, revealer: Revealer) -> None:
        self.dependence = tracer.dependence
        self._store = store
        self.revealer = revealer
        self._formulas = FormulaFinder(self.revealer, store)
        self._kernels: dict[str, _Kernel] = {}
        self._specs: list[Spec] = []
        self._solved: dict[str, Spec] = {}

    def spec_json(self, key: str) -> Json:
        return self._specs[int(key)].to_json()

    def formula(self, call: Call, known: Sequence[Spec] = ()) -> Replayed | None:
        """Returns that of a call's first result as a recording has it, with any mask as an input."""
        self._formulas.known = known
        return self.replayed(call, call.results[0].name, {}, None, takes_its_mask=True)

    def replayed(
        self, call: Call, result: str, shared: Mapping[str, Index], focus: int | None, takes_its_mask: bool = False
    ) -> Replayed | None:
        """Returns the formula of a function, about the shared output ``focus``; or None if it has none that replays."""
        if call.kind not in _FUNCTIONS or not call.result(result).size:
            return None
        first = call.results[0].name if call.kind in _WITH_STATISTICS else result
        dependence = self.dependence(call, first)
        dependence = dependence.with_its_mask() if takes_its_mask else dependence
        if not dependence.may_have_a_formula:
            return None
        own = shared.get(result) or whole(call.result(result).shape)
        tiling = TilingByLines(call, first, dependence, shared.get(first))
        lines = tiling.tile_at(None) if focus is None else tiling.tile_around(_place_in(own, focus, len(tiling.shape)))
        tile = lines if result == first else tiling.of_a_statistic(lines, result)
        if not (spec := self._formulas.spec_of(tile, lines, may_be_cached=not takes_its_mask)):
            return None
        share = self._formulas.share_replayed(spec, tiling, lines, result)
        operands = tile.of(self._formulas.real_operands(tile))
        outputs, numbers = common_elements(tile.result, own)
        return Replayed(self._key(spec), share, operands, outputs, numbers)

    def profile(self, call: Call, scope: Scope, known: Sequence[Spec] | None = None) -> Profile:
        """If the specs of the result's tiles are ``known``, or it needs none, nothing is revealed."""
        dependence = self.dependence(call, scope.result)
        tiling = Tiling(call, scope.result, dependence, scope.shared)
        tile = tiling.tile_at(scope.focus)
        block = tiling.with_all_outputs() if scope.has_all_outputs else tiling
        real = {each.name: self._store.require(each) for each in call.inputs if each.name in dependence.operands}
        outputs = self._store.require(call.result(scope.result))

        @cache
        def reproduces(key: str | None, is_of_the_tile: bool = False) -> bool:
            part = tile if is_of_the_tile else block.whole
            expected = take(outputs, part.result)
            return key is not None and not not_replayed(self._specs[int(key)], part.of(real), expected).any()

        def learn(signature: str) -> _Kernel:
            if scope.is_for_a_recording:
                return self._learn(call, scope, tiling, tile, block)
            cached = self._cached(signature, tile, block)
            if reproduces(cached.spec) and reproduces(cached.trees.get(""), True):
                return cached
            kernel = self._learn(call, scope, tiling, tile, block)
            if kernel.spec and reproduces(kernel.spec) and not self._specs[int(kernel.spec)].formula:
                specs = {"whole": self._specs[int(kernel.spec)], "tile": self._specs[int(kernel.trees[""])]}
                self.revealer.cache.put(signature, specs)
            return kernel

        # Alignment seldom matters, so it sets a call apart only once the spec of its like has failed on it.
        for offsets in ([], [each.offset for each in call.inputs]):
            details = offsets, scope.result, scope.shared, scope.has_all_outputs
            signature = signature_of(call, dependence.operands, details)
            is_new = signature not in self._kernels
            if is_new and known is not None:
                is_a_sum = known and (call.kind is Kind.SUM or not dependence.may_have_a_formula)
                self._kernels[signature] = _Kernel(spec=self._key(known[0]) if is_a_sum else None)
            elif is_new:
                self._kernels[signature] = learn(signature)
            kernel = self._kernels[signature]
            has_spec = reproduces(kernel.spec)
            if has_spec or is_new or not kernel.spec:
                break
        found = Profile(
            Repeat.SAME,
            tiling.shape,
            kernel.spec if has_spec else None,
            kernel.trees,
            tile.size if reproduces(kernel.trees.get(""), True) else 0,
            operands="".join(map(digest_of, tile.of(real))),
            numbers="".join(sorted(map(_unordered_digest, tile.of(real)))),
            constants=constants_of(call, dependence.operands),
        )
        if has_spec:
            return found
        if kernel.refusal:
            found = replace(found, refusal=kernel.refusal.cause, reason=str(kernel.refusal))
        if kernel.samples is None and (scope.is_for_a_recording or call.kind in _WITH_AN_EXPONENTIAL):
            self._sample(kernel, call, tiling)
        repeat = self._repeat(call) if known is None else Repeat.SAME
        return replace(found, repeat=repeat, samples=kernel.samples or {}, exponentials=kernel.exponentials)

    def _cached(self, signature: str, tile: Tile, block: Tiling) -> _Kernel:
        """An entry is tested like any guess: where a call has few outputs, another order often gives them too."""
        specs = self.revealer.cache.get(signature)
        if specs.keys() != {"whole", "tile"} or not block.whole.has_the_sizes_of(specs["whole"]):
            return _Kernel()
        if not self._guessed(specs["whole"], block.whole, tile, block):
            return _Kernel()
        of_the_tile = self._key(replace(specs["tile"], target=tile.label))
        return _Kernel({"": of_the_tile}, self._key(replace(specs["whole"], target=block.whole.label)))

    def _learn(self, call: Call, scope: Scope, tiling: Tiling, tile: Tile, block: Tiling) -> _Kernel:
        """Reveals one tile of the call, and lifts that spec to all of ``block``."""
        kernel = _Kernel()
        dependence = tiling.dependence
        if call.kind not in _WITH_A_SUM or not dependence.operands:
            return kernel
        if call.kind is Kind.ATTENTION:
            trees = {str(stage): self._reveal(kernel, tile, stage) for stage in Stage}
            if dependence.log_sums and not trees[Stage.SCORES]:  # its output is too narrow to show them
                trees[Stage.SCORES] = self._reveal(_Kernel(), tiling.first_score(dependence.log_sums))
            return replace(kernel, trees={stage: self._key(spec) for stage, spec in trees.items() if spec})
        if dependence.inner_factors:
            inner = self._reveal(kernel, tiling.inner_sum(tile))
            return replace(kernel, trees={"sum inside": self._key(inner)} if inner else {})
        # A model's products mostly share one order, so the spec of a like tile is tried before any search.
        likeness = repr([call.op, call.arguments, call.state, sorted(call.float_dtypes), tile.options])
        may_guess = not scope.is_for_a_recording and block.whole.size >= 2 * tile.size
        like = (self._solved.get(likeness) or self._of_a_smaller_call(tile)) if may_guess else None
        if like and (spec := self._guessed(like, tile, tile, block)):
            return _Kernel({"": self._key(replace(like, target=tile.label))}, spec)
        if first := self._reveal(kernel, tile):
            kernel.trees = {"": self._key(first)}
            if first.formula:
                return replace(kernel, spec=kernel.trees[""] if tile == block.whole else None)
            kernel.spec = self._lifted(partial(lifted, first, tile, reveal=partial(self._reveal, kernel)), tile, block)
            if len(first.classes) == 1:
                self._solved[likeness] = first
        return kernel

    def _guessed(self, guess: Spec, of: Tile, tile: Tile, block: Tiling) -> str | None:
        """Returns the spec of all of ``block``, if steered inputs bear out the ways in which ``guess`` computes."""
        if guess.formula or not guess.covered.all():
            return None
        share = QUICK_SHARE if tile.is_of_a_slow_product else STEERED_SHARE
        return self._lifted(partial(lifted_from_other_calls, [(guess, of)], reveal=None, share=share), tile, block)

    def _of_a_smaller_call(self, tile: Tile) -> Spec | None:
        """Returns a guess at a tile of a large product: the same tile in a smaller call."""
        return self._reveal(_Kernel(), tile.in_a_smaller_call()) if tile.is_of_a_slow_product else None

    def _lifted(self, lift: Callable[..., Spec | None], tile: Tile, block: Tiling) -> str | None:
        try:
            with self.revealer.around_the_operands(tile) as rerun:
                spec = lift(block, rerun)
        except FprevError as error:  # as when the call is past the limits of a spec
            log.info("%s has no spec at its real shape: %s", tile.of_call.op, one_line(error))
            return None
        return self._key(spec) if spec else None

    def _key(self, spec: Spec) -> str:
        if spec not in self._specs:
            self._specs.append(spec)
        return str(self._specs.index(spec))

    def _reveal(self, kernel: _Kernel, tile: Tile, stage: str | None = None) -> Spec | None:
        """Returns None if that fails, and the kernel then has the reason."""
        try:
            # An operator of no known kind may be anything. The formulas of the others are sought on other tiles.
            return self.revealer.reveal(tile, stage, seeks_formulas=tile.of_call.kind is Kind.OTHER)
        except UnexplainedError as error:
            kernel.refusal = error
            return None

    def _repeat(self, call: Call) -> Repeat:
        seen = set()
        with suppress(Exception), self.revealer.with_real_inputs(call) as rerun:
            for _ in range(_REPEATS):
                results = rerun.call()
                seen.add(tuple(digest_of(results[each.name].read()) for each in call.results))
        if len(seen) > 1:
            return Repeat.VARIES
        return Repeat.SAME if seen == {tuple(each.digest for each in call.results)} else Repeat.OTHER

    def _sample(self, kernel: _Kernel, call: Call, tiling: Tiling) -> None:
        kernel.samples = {}
        with suppress(Exception), self.revealer.around_the_operands(tiling.whole) as rerun:
            if call.kind in _WITH_AN_EXPONENTIAL:
                kernel.exponentials = samples.exponentials(rerun, call, tiling.dependence, tiling.shared)
            kernel.samples = samples.on_fixed_inputs(rerun, call, tiling.dependence)

    def in_float64(self, call: Call, result: str) -> Tensor | None:
        """Makes the call again in float64, on all its real inputs. Returns None if that cannot be done."""
        try:
            with self.revealer.with_real_inputs(call, widened=True) as rerun:
                wide = rerun.call()[result].read()
        except Exception as error:
            log.info("cannot call %s again: %s", call.op, one_line(error))
            return None
        return self._store.put_like(call.result(result), wide) if wide.dtype == np.float64 else None

    def made_another_way(self, call: Call, way: str) -> Tensor | None:
        """Returns the first result of a fused call, made in that way from its real inputs, if that can be done."""
        try:
            with self.revealer.with_real_inputs(replace(call, state={**call.state, WAY: way})) as rerun:
                return self._store.put_like(call.results[0], rerun.call()["0"].read())
        except Exception as error:
            log.info("cannot call %s another way: %s", call.op, one_line(error))
            return None

    def bound(self, call: Call, result: str) -> Tensor | None:
        """Returns how far each result of a sum can lie from the exact one, in any order, in its dtype or a wider."""
        dependence = self.dependence(call, result)
        operands = [each for each in call.inputs if each.name in dependence.operands]
        output = call.result(result)
        precision = min(dtype_format(each.dtype).precision for each in (*call.inputs, output) if each.is_float)
        with suppress(Exception), self.revealer.with_real_inputs(call, but=dependence.operands, widened=True) as rerun:
            for tensor in operands:
                rerun.write(tensor.name, whole(tensor.shape), np.abs(self._store.require(tensor)))
            magnitudes: Array = np.abs(rerun.call()[result].read())
            # A sum has no more terms than a factor has elements, once its free axes are fixed.
            factors = [each for each in operands if each.name in dependence.operands[:2]]
            terms = min(math.prod(each.shape[axis] for axis in dependence.mixed_axes(each)) for each in factors)
            of_rounding = math.expm1(min(_LARGEST_EXPONENT, (terms + 4) * 2.0 ** (1 - precision)))
            of_cutting = 2.0 ** (2 - dependence.factor_bits) if dependence.factor_bits else 0
            of_flushing = terms * 2.0 ** dtype_format(output.dtype).min_exponent
            return self._store.put_like(output, np.asarray(magnitudes * (of_rounding + of_cutting) + of_flushing))
        return None


def _unordered_digest(array: Array) -> str:
    return digest_of(np.sort(raw_bytes(array).view(f"u{min(array.itemsize, 8)}")))


def _place_in(index: Index, element: int, rank: int) -> list[int]:
    """Returns an element's place along each axis. A statistic may lack the last of its call's first result."""
    return [*map(int, np.unravel_index(element, shape_of(index))), *[0] * rank][:rank]
