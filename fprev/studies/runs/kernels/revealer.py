"""One side's calls, made again outside their run; and the specs of their tiles."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import cache

import numpy as np

from fprev.model import limits
from fprev.model.causes import Cause
from fprev.model.errors import UnexplainedError, one_line
from fprev.model.numerics.formats import Array, dtype_named
from fprev.model.runs.store import Store
from fprev.model.runs.trace import Call, Kind
from fprev.model.spec.spec import Spec
from fprev.probe.calling.caller import Progress, within
from fprev.probe.revealing import reveal_request
from fprev.studies.runs.kernels.cache import SpecCache
from fprev.studies.runs.kernels.tiles import Tile, signature_of
from fprev.studies.runs.tensors.placing import whole
from fprev.targets.options import Options
from fprev.targets.request import Request, resolve
from fprev.targets.tracing import Rerun, Tracer

log = logging.getLogger(__name__)


class Revealer:
    def __init__(
        self,
        tracer: Tracer,
        backend: str,
        store: Store,
        environment: Callable[[], dict[str, str]],
        progress: Progress | None,
    ) -> None:
        self._tracer = tracer
        self._backend = backend
        self._store = store
        self._environment = cache(environment)
        self.cache = SpecCache(self._environment)
        self._progress = progress
        #: They may take long, and a recording asks about a tile for its kernel, and again for its profile.
        self._refusals: dict[str, UnexplainedError] = {}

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

    def reveal(
        self, tile: Tile, stage: str | None = None, seeks_formulas: bool = False, reads_tables: bool = False
    ) -> Spec:
        """Returns the tile's spec.

        :raises UnexplainedError: if it has none, or cannot be probed.
        """
        key = signature_of(
            tile.of_call, tuple(tile.operands), tile.name, tile.result, tile.operands, stage, seeks_formulas
        )
        if key in self._refusals:
            raise self._refusals[key]
        try:
            return self._reveal(tile, stage, seeks_formulas, reads_tables)
        except UnexplainedError as error:
            if error.cause is not Cause.FUNCTION or reads_tables:
                self._refusals[key] = error
            raise

    def _reveal(self, tile: Tile, stage: str | None, seeks_formulas: bool, reads_tables: bool) -> Spec:
        if len(tile.operands) > limits.MOST_INPUTS:
            raise UnexplainedError(f"with {len(tile.operands)} inputs, it is more than one reduction")
        call = tile.of_call
        log.info("revealing %s in %s", tile.label, call.module or "no module")
        dtypes = {each.name: each.dtype for each in call.inputs}
        options = Options(**tile.options, dtype=[dtypes[name] for name in tile.operands], stage=stage)
        progress = within(self._progress, f"{call.op} in {call.module}".removesuffix(" in "))
        try:
            with self.as_a_function(tile) as target:
                request = replace(resolve(target, options), seeks_formulas=seeks_formulas, reads_tables=reads_tables)
                spec = reveal_request(self._for_tables(request, call) if reads_tables else request, progress=progress)
        except UnexplainedError:
            raise
        except Exception as error:  # a call that cannot be probed is still a source
            raise UnexplainedError(f"it cannot be probed: {one_line(error)}") from error
        return replace(spec, environment=self._environment())

    def _for_tables(self, request: Request, call: Call) -> Request:
        """Lets a table of the operator be read just once; and lends it the exponential and the root of its device."""
        form = self._tracer.form(call, call.arguments, call.inputs)
        if not (form and form.is_built_in):
            return request
        device = call.results[0].device
        wrapped = resolve(f"{self._backend}.exp", Options(device=device))
        return replace(request, identity=repr([call.op, call.arguments, call.state, device]), wrapped=wrapped)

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
