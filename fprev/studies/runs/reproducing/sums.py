"""The method of a product, a convolution or another sum. The classes that earlier shapes had are tried first."""

from collections import defaultdict

from fprev.model.errors import UnexplainedError
from fprev.model.runs.methods import LazySpec, Tiled
from fprev.model.runs.trace import Call
from fprev.model.spec.spec import Spec
from fprev.studies.runs.kernels.lifting import lifted, lifted_from_other_calls
from fprev.studies.runs.kernels.revealer import Revealer
from fprev.studies.runs.kernels.tiles import Tile, Tiling
from fprev.studies.runs.tensors.placing import shape_of
from fprev.targets.tracing import CallForm, Dependence


class SumLearner:
    def __init__(self, revealer: Revealer) -> None:
        self._revealer = revealer
        #: The tiles that were revealed, the latest first, by what calls must share to lend each other their classes.
        self._solved: defaultdict[str, list[tuple[Spec, Tile]]] = defaultdict(list)

    def method(self, call: Call, form: CallForm, result: str, dependence: Dependence) -> Tiled:
        tiling = Tiling(call, result, dependence, {})
        line = tiling.first_line()
        shapes = list(map(shape_of, [*line.operands.values(), line.result]))
        dtypes = [each.dtype for each in call.inputs]
        solved = self._solved[repr([call.op, call.overload, call.arguments, result, dtypes, shapes])]

        def reveal(tile: Tile) -> Spec:
            spec = self._revealer.reveal(tile)
            if not spec.covered.all():
                raise UnexplainedError(str(spec.evidence.reason))
            solved.insert(0, (spec, tile))
            return spec

        tile = tiling.tile_at(None)
        if not solved and tile.is_of_a_slow_product:
            reveal(tile.in_a_smaller_call())
        with self._revealer.around_the_operands(tile) as rerun:
            spec = lifted_from_other_calls(list(solved), tiling, rerun, reveal) if solved else None
        if not spec:
            first = reveal(tile)
            with self._revealer.around_the_operands(tile) as rerun:
                spec = lifted(first, tile, tiling, rerun, reveal)
        if not spec:
            raise UnexplainedError("the specs of a few tiles of it do not account for all its outputs")
        return Tiled(tuple(map(form.operands.index, dependence.operands)), tiling.shape, (LazySpec.of(spec),))
