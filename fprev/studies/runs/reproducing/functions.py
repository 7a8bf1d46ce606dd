"""The method of a softmax, a norm or attention: a formula for each tile. Known ones are tried before any search."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from fprev.model.errors import UnexplainedError
from fprev.model.numerics.formats import Array, convert
from fprev.model.runs.methods import Block, Cut, LazySpec, Tiled, blocks, replayed, slices
from fprev.model.runs.trace import Call, Kind, digest_of
from fprev.model.spec.spec import Spec
from fprev.probe.functions.formula_checks import all_trials
from fprev.studies.runs.kernels.revealer import Revealer
from fprev.studies.runs.kernels.tiles import Tile, TilingByLines
from fprev.studies.runs.tensors.gaps import differing
from fprev.studies.runs.tensors.placing import shape_of
from fprev.targets.tracing import CallForm, Dependence

#: Of one call. Under a causal mask, each tile of queries has a formula of its own.
_MOST_REVEALED = 16
#: Of each kind of input that checked a formula when it was revealed: those that check it in another place.
_TRIALS_OF_A_KIND = 4
#: A formula for a few rows is slow on many, so it serves a call only in up to so many times the tiles of its own.
_MOST_MORE_TILES = 3


@dataclass
class _Solved:
    """A tile's spec."""

    spec: Spec
    sizes: tuple[int, ...]
    shapes: list[tuple[int, ...]]  #: of its operands

    @cached_property
    def stored(self) -> LazySpec:
        return LazySpec.of(self.spec)

    @cached_property
    def trials(self) -> list[list[Array]]:
        assert self.spec.formula
        counts = Counter[str]()
        kept = []
        for check, arrays in all_trials(self.spec, np.random.default_rng(0)):
            counts[check] += 1
            if counts[check] <= _TRIALS_OF_A_KIND:
                domain = self.spec.domain
                wholes = map(np.broadcast_to, map(convert, arrays, domain.dtypes), domain.operand_shapes)
                kept.append(list(map(np.reshape, wholes, self.shapes)))
        return kept


class FunctionLearner:
    def __init__(self, revealer: Revealer) -> None:
        self._revealer = revealer
        self._solved: defaultdict[str, list[_Solved]] = defaultdict(list)

    def method(self, call: Call, form: CallForm, result: str, dependence: Dependence) -> Tiled:
        tiling = TilingByLines(call, result, dependence, None)
        names = dependence.operands
        # A mask is given as many axes as the result has.
        lacking = {name: len(tiling.shape) - len(it) for name, it in tiling.whole.operands.items() if name == form.mask}
        cuts = tuple(
            Cut(axis, names.index(name), own + lacking.get(name, 0))
            for axis, inputs in dependence.free_axes.items()
            for name, own in inputs.items()
            if name in names
        )
        own = Tiled(tuple(map(form.operands.index, names)), shape_of(tiling.tile_at(0).result), (), cuts)
        solved = self._solved[repr([call.op, call.overload, call.arguments, [each.dtype for each in call.inputs]])]
        tiles = _Tiles(self._revealer, tiling, own, form.mask)
        for known in solved:
            lent = _Tiles(self._revealer, tiling, replace(own, sizes=known.sizes), form.mask)
            if known.sizes != own.sizes and lent.can_take(known) and lent.count <= _MOST_MORE_TILES * tiles.count:
                lent.try_everywhere(known)
                if not lent.unexplained:
                    return lent.method()
        for known in filter(tiles.can_take, solved):
            tiles.try_everywhere(known)
        for _ in range(_MOST_REVEALED):
            if not tiles.unexplained:
                return tiles.method()
            solved.insert(0, self._explain_one(call, tiles, tiling))
        raise UnexplainedError(f"its outputs are computed in more than {_MOST_REVEALED} ways")

    def _explain_one(self, call: Call, tiles: "_Tiles", tiling: TilingByLines) -> _Solved:
        block = tiles.unexplained[0]
        tile = tiling.tile_with(block)
        if call.kind is Kind.ATTENTION and (alone := tile.without_other_heads()).of_call != call:
            guess = self._revealed(alone, tiles)  # which takes a fraction of the time
            tiles.try_everywhere(guess)
            if block not in tiles.unexplained:
                return guess
        found = self._revealed(tile, tiles)
        tiles.chosen[block] = found
        tiles.try_everywhere(found)
        return found

    def _revealed(self, tile: Tile, tiles: "_Tiles") -> _Solved:
        spec = self._revealer.reveal(tile, seeks_formulas=True, reads_tables=True)
        if not spec.covered.all():
            raise UnexplainedError(str(spec.evidence.reason))
        return _Solved(spec, shape_of(tile.result), tiles.tile_shapes)


class _Tiles:
    """One way to cut a call, and the formulas that its tiles have been given so far."""

    def __init__(self, revealer: Revealer, tiling: TilingByLines, cutting: Tiled, mask: str | None) -> None:
        self._revealer = revealer
        self._whole = tiling.whole
        self._shape = tiling.shape
        self._cutting = cutting
        shapes = {name: shape_of(index) for name, index in tiling.whole.operands.items()}
        self._shapes = [(1,) * (len(self._shape) - len(it)) * (name == mask) + it for name, it in shapes.items()]
        cut_axes = {each.axis for each in cutting.cuts}
        self._is_possible = len(cutting.sizes) == len(self._shape) and all(
            axis in cut_axes or size == self._shape[axis] for axis, size in enumerate(cutting.sizes)
        )
        self._blocks = list(blocks(self._shape, cutting.sizes)) if self._is_possible else []
        self.chosen: dict[Block, _Solved] = {}

    @property
    def count(self) -> int:
        return len(self._blocks)

    @property
    def unexplained(self) -> list[Block]:
        return [each for each in self._blocks if each not in self.chosen]

    @property
    def tile_shapes(self) -> list[tuple[int, ...]]:
        empty = [np.broadcast_to(False, shape) for shape in self._shapes]
        return [each.shape for each in self._cutting.parts(empty, self._shape, self._blocks[0])]

    def can_take(self, known: _Solved) -> bool:
        fits = self._is_possible and known.sizes == self._cutting.sizes and known.shapes == self.tile_shapes
        return fits and known.spec.formula is not None

    def method(self) -> Tiled:
        specs = tuple(self.chosen[each].stored for each in self._blocks)
        return replace(self._cutting, specs=specs[:1] if len(set(specs)) == 1 else specs)

    def try_everywhere(self, known: _Solved) -> None:
        """Gives it to each unexplained tile in which it holds on the inputs that test it."""
        fitting = self.unexplained
        if not (fitting and known.spec.formula):
            return
        compared = 0
        with self._revealer.around_the_operands(self._whole) as rerun:
            for operands in self._inputs(known):
                with suppress(UnexplainedError):  # the spec excepts this input
                    fitting = self._fitting(known, fitting, operands, self._whole.call(rerun, operands))
                    compared += 1
                if not fitting:
                    return
        self.chosen |= dict.fromkeys(fitting if compared > 1 else (), known)

    def _inputs(self, known: _Solved) -> Iterator[list[Array]]:
        """Yields distinct values, which show the wiring; and then each trial in every tile."""
        random = np.random.default_rng(0)
        formats = known.spec.domain.dtypes
        yield [convert(random.uniform(0.1, 2, it), format) for it, format in zip(self._shapes, formats, strict=True)]
        for turn, trial in enumerate(known.trials):
            operands = list(trial)
            for cut in self._cutting.cuts:
                total = self._shapes[cut.operand][cut.own_axis]
                # A call with fewer lines than the tile takes others of them each time.
                start = turn * total if self._shape[cut.axis] < known.sizes[cut.axis] else 0
                operands[cut.operand] = operands[cut.operand].take(
                    range(start, start + total), cut.own_axis, mode="wrap"
                )
            yield operands

    def _fitting(self, known: _Solved, some: Sequence[Block], operands: Sequence[Array], result: Array) -> list[Block]:
        expected: dict[tuple[str, ...], Array] = {}
        fitting = []
        for block in some:
            parts = self._cutting.parts(operands, self._shape, block)
            if (key := tuple(map(digest_of, parts))) not in expected:
                expected[key] = replayed(known.spec, parts, known.sizes)
            if not differing(result[slices(block)], expected[key][tuple(slice(len(it)) for it in block)]).any():
                fitting.append(block)
        return fitting
