"""The formulas of one side's functions, such as a softmax or a GELU, and whether those give the real outputs."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Kind
from fprev.model.spec.spec import Spec
from fprev.studies.runs.kernels.revealer import Revealer
from fprev.studies.runs.kernels.statistics import statistic_of
from fprev.studies.runs.kernels.tiles import Tile, TilingByLines, not_replayed, signature_of
from fprev.studies.runs.tensors.placing import shape_of, take

log = logging.getLogger(__name__)

#: Of a call that is revealed. That makes it thousands of times.
_MOST_OUTPUTS = 2**22
#: Of one call, that are replayed.
_MOST_TILES = 256
_FRESH_CALLS = 16


@dataclass
class _CallAsFunction:
    """What is known of the calls that differ only in their values."""

    specs: list[Spec] = field(default_factory=list)
    #: The tiles that were revealed, each with the alignment of its call.
    tried: set[str] = field(default_factory=set)

    @property
    def is_refused(self) -> bool:
        return bool(self.tried) and not self.specs


class FormulaFinder:
    def __init__(self, revealer: Revealer, store: Store) -> None:
        self._revealer = revealer
        self._store = store
        self._functions: defaultdict[str, _CallAsFunction] = defaultdict(_CallAsFunction)
        #: Specs that were found elsewhere, which are tried before a tile is revealed.
        self.known: Sequence[Spec] = ()

    def real_operands(self, tile: Tile) -> dict[str, Array]:
        return {each.name: self._store.require(each) for each in tile.of_call.inputs if each.name in tile.operands}

    def spec_of(self, tile: Tile, first: Tile, may_be_cached: bool = False) -> Spec | None:
        """Returns a spec that gives a tile's real outputs. ``first`` has the same lines of the call's first result."""
        call = tile.of_call
        real = self.real_operands(tile)
        if call.result(first.name).size > _MOST_OUTPUTS or not real:
            return None
        signature = signature_of(call, tuple(tile.operands), tile.name, tile.options)
        function = self._functions[signature]
        shapes = list(map(shape_of, tile.operands.values()))
        for spec in (*function.specs, *(each for each in self.known if list(each.domain.operand_shapes) == shapes)):
            if self._gives_the_real_outputs(spec, tile, real):
                return spec
        attempt = repr([tile.result, [each.offset for each in call.inputs]])
        if function.is_refused or attempt in function.tried:
            return None
        function.tried.add(attempt)
        cache = self._revealer.cache
        cached = cache.get(signature + attempt).get("formula") if may_be_cached else None
        if cached and self._gives_the_real_outputs(cached, tile, real) and self._holds_today(cached, tile, real):
            function.specs.append(replace(cached, target=_label(tile, first)))
            return function.specs[-1]
        try:
            found = self._revealed(tile) if tile.name == first.name else self._statistic(tile, first, real)
        except FprevError as error:
            log.info("%s has no formula: %s", tile.label, error)
            return None
        function.specs += filter(None, [found])
        if not (found and self._gives_the_real_outputs(found, tile, real)):
            return None
        if may_be_cached:
            cache.put(signature + attempt, {"formula": found})
        return found

    def _holds_today(self, spec: Spec, tile: Tile, real: Mapping[str, Array]) -> bool:
        """Whether a spec from the cache gives fresh outputs too. The real ones may be too few to tell."""
        random = np.random.default_rng(0)
        with self._revealer.as_a_function(tile) as call:
            for _ in range(_FRESH_CALLS):
                operands = [random.permutation(each.ravel()).reshape(each.shape) for each in tile.of(real)]
                if not_replayed(spec, operands, call(*operands)).any():
                    return False
        return True

    def _revealed(self, tile: Tile) -> Spec | None:
        spec = self._revealer.reveal(tile, seeks_formulas=True)
        # An elementwise function such as x + 3 y is a plain sum.
        return spec if spec.formula or (tile.of_call.kind is Kind.ELEMENTWISE and spec.covered.all()) else None

    def _statistic(self, tile: Tile, first: Tile, real: Mapping[str, Array]) -> Spec | None:
        if not ((spec := self.spec_of(first, first)) and spec.formula):
            return None
        with self._revealer.as_a_function(tile) as call:
            found = statistic_of(spec, tile.of(real), self._real_outputs(tile), call)
        return found and replace(found, target=_label(tile, first))

    def share_replayed(self, spec: Spec, tiling: TilingByLines, known: Tile, result: str) -> float:
        """Returns the share of the lines whose real ``result`` the spec gives, as it does in the ``known`` tile."""
        real = self.real_operands(known)
        is_replayed = np.zeros(known.of_call.result(known.name).shape, bool)
        is_replayed[np.ix_(*known.result)] = True
        for tile in islice(tiling.tiles(), _MOST_TILES):
            own = tile if result == tile.name else tiling.of_a_statistic(tile, result)
            if tile != known and self._gives_the_real_outputs(spec, own, real):
                is_replayed[np.ix_(*tile.result)] = True
        return float(take(is_replayed, tiling.whole.result).mean())

    def _real_outputs(self, tile: Tile) -> Array:
        return take(self._store.require(tile.of_call.result(tile.name)), tile.result)

    def _gives_the_real_outputs(self, spec: Spec, tile: Tile, real: Mapping[str, Array]) -> bool:
        return not not_replayed(spec, tile.of(real), self._real_outputs(tile)).any()


def _label(tile: Tile, first: Tile) -> str:
    return tile.label if tile.name == first.name else f"{first.label}, result {tile.name}"
