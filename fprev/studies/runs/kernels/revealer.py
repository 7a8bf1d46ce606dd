"""One side's calls, made again outside their run; and the specs of their tiles."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import cache

import numpy as np

from fprev.model import limits
from fprev.model.errors import UnexplainedError, one_line
from fprev.model.numerics.formats import Array, dtype_named
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Call, Kind
from fprev.model.spec.spec import Spec
from fprev.probe.calling.caller import Progress, within
from fprev.probe.revealing import reveal_request
from fprev.studies.runs.kernels.tiles import Tile
from fprev.studies.runs.tensors.placing import whole
from fprev.targets.options import Options
from fprev.targets.request import resolve
from fprev.targets.tracing import Rerun, Tracer

log = logging.getLogger(__name__)


class Revealer:
    def __init__(
        self, tracer: Tracer, store: Store, environment: Callable[[], dict[str, str]], progress: Progress | None
    ) -> None:
        self._tracer = tracer
        self._store = store
        self._environment = cache(environment)
        self._progress = progress

    @contextmanager
    def with_real_inputs(self, call: Call, but: tuple[str, ...] = (), widened: bool = False) -> Iterator[Rerun]:
        with self._tracer.rerun(call, widened) as rerun:
            for each in call.read:
                if each.name not in but:
                    rerun.write(each.name, whole(each.shape), self._store.require(each))
            yield rerun

    @contextmanager
    def _with_ones(self, call: Call, names: tuple[str, ...]) -> Iterator[Rerun]:
        with self._tracer.rerun(call) as rerun:
            for each in call.inputs:
                if each.name in names:
                    rerun.write(each.name, whole(each.shape), np.ones(each.shape, dtype_named(each.dtype)))
            yield rerun

    def around_the_operands(self, tile: Tile) -> AbstractContextManager[Rerun]:
        if tile.ones is not None:
            return self._with_ones(tile.of_call, tile.ones)
        # A zero adds nothing to a sum, but does to a softmax, whose padding must stay as its run masked it.
        return self.with_real_inputs(tile.of_call, but=() if tile.of_call.kind is Kind.INNER else tuple(tile.operands))

    def reveal(self, tile: Tile, stage: str | None = None, seeks_formulas: bool = False) -> Spec:
        """Returns the tile's spec.

        :raises UnexplainedError: if it has none, or cannot be probed.
        """
        if len(tile.operands) > limits.MOST_INPUTS:
            raise UnexplainedError(f"with {len(tile.operands)} inputs, it is more than one reduction")
        call = tile.of_call
        log.info("revealing %s in %s", tile.label, call.module or "no module")
        dtypes = {each.name: each.dtype for each in call.inputs}
        options = Options(**tile.options, dtype=[dtypes[name] for name in tile.operands], stage=stage)
        progress = within(self._progress, f"{call.op} in {call.module}".removesuffix(" in "))
        try:
            with self.as_a_function(tile) as target:
                request = replace(resolve(target, options), seeks_formulas=seeks_formulas, reads_tables=False)
                spec = reveal_request(request, progress=progress)
        except UnexplainedError:
            raise
        except Exception as error:  # a call that cannot be probed is still a source
            raise UnexplainedError(f"it cannot be probed: {one_line(error)}") from error
        return replace(spec, environment=self._environment())

    @contextmanager
    def as_a_function(self, tile: Tile) -> Iterator[Callable[..., Array]]:
        """Gives a function from the tile's operands to its outputs.

        An elementwise one also takes larger arrays, on which its routines are checked in far fewer calls.
        """
        call = tile.of_call
        shapes = [each.shape for each in call.inputs]
        takes_any_shape = call.kind is Kind.ELEMENTWISE and [each.name for each in call.inputs] == list(tile.operands)
        with ExitStack() as stack:
            rerun = stack.enter_context(self.around_the_operands(tile))
            larger: dict[Sequence[int], tuple[Tile, Rerun]] = {}

            def target(*arrays: Array) -> Array:
                if not takes_any_shape or [each.shape for each in arrays] == shapes:
                    return tile.call(rerun, arrays)
                if (layout := (*arrays[0].shape, *arrays[0].strides)) not in larger:
                    resized = tile.laid_out_as(arrays[0])
                    larger[layout] = resized, stack.enter_context(self._tracer.rerun(resized.of_call))
                return Tile.call(*larger[layout], arrays)

            target.__name__ = tile.label  # for a refusal's sentence too
            yield target
