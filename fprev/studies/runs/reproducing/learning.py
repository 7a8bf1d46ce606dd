"""A kernel for each distinct call of some runs on one machine, and the proof that those suffice."""

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fprev.model.errors import FprevError, UnexplainedError, one_line
from fprev.model.numerics.formats import Array
from fprev.model.runs.kernels import CallSite, KernelResult, Kernels, LoadedBuffer, RecordedKernel, Uncovered
from fprev.model.runs.methods import AnyMethod, Tiled
from fprev.model.runs.store import Store
from fprev.model.runs.trace import UNSEEN, Baseline, Call, Kind, Tensor, Trace, digest_of
from fprev.model.spec.spec import Spec
from fprev.studies.runs.kernels.revealer import Revealer
from fprev.studies.runs.matching.capturing import Captured
from fprev.studies.runs.reproducing import buffers
from fprev.studies.runs.reproducing.aligning import first_mismatch
from fprev.studies.runs.reproducing.alignment import inputs_that_mind
from fprev.studies.runs.reproducing.choosing import moved_from
from fprev.studies.runs.reproducing.elements import ElementLearner
from fprev.studies.runs.reproducing.functions import FunctionLearner
from fprev.studies.runs.reproducing.hook import Reproduction, computed, operands_of, rounds
from fprev.studies.runs.reproducing.one_term import has_one_term, one_term_method
from fprev.studies.runs.reproducing.sums import SumLearner
from fprev.studies.runs.reproducing.wording import call_text
from fprev.studies.runs.tensors.gaps import differing
from fprev.targets.tracing import CallForm, Tracer

if TYPE_CHECKING:
    from fprev.studies.runs.sides.live import LiveSide

log = logging.getLogger(__name__)

_THE_RUN = "the run"


class KernelLearner:
    def __init__(self, tracer: Tracer, store: Store, revealer: Revealer) -> None:
        self._tracer = tracer
        self._store = store
        self._revealer = revealer
        self._elements = ElementLearner(tracer, revealer)
        self._sums = SumLearner(revealer)
        self._functions = FunctionLearner(revealer)
        #: By all that a call's kernel may depend on: that kernel, or the reason why it has none.
        self._learned: dict[object, RecordedKernel | str] = {}
        self._sites: dict[RecordedKernel, dict[CallSite, None]] = {}
        self._switches: Mapping[str, str] = {}
        self._buffers: dict[LoadedBuffer, None] = {}
        self._uncovered: dict[Uncovered, None] = {}

    def kernels(self) -> Kernels:
        kernels = [kernel.at(sites) for kernel, sites in self._sites.items()]
        return Kernels(kernels, list(self._buffers), list(self._uncovered), self._switches)

    def specs_of(self, call: Call, result: str) -> list[Spec] | None:
        """Returns those that give a result; or None if it has no method."""
        form = self._form(call)
        kernel = form and self._learned.get(_circumstances(call, form))
        results = kernel.results if isinstance(kernel, RecordedKernel) else ()
        method = next((each.method for each in results if each.name == result), None)
        if isinstance(method, Tiled):
            return [each.spec for each in method.specs]
        return [] if method else None

    def learn(self, side: "LiveSide", baseline: Baseline, keeps_all: bool) -> Trace:
        """Runs the side, learns its new calls, and runs it again from the kernels."""
        trace = self._traced(side, keeps_all)
        lacking = [*_of_the_whole_run(baseline, trace), *filter(None, (self._learn(it, trace) for it in trace.calls))]
        self._uncovered |= dict.fromkeys(lacking or self._not_reproduced(side, trace))
        return trace

    def _traced(self, side: "LiveSide", keeps_all: bool) -> Trace:
        seen: set[object] = set()
        loaded: list[tuple[LoadedBuffer, Array]] = []

        def keep_if_new(captured: Captured) -> None:
            form = self._form(captured.call)
            key = form and _circumstances(captured.call, form)
            if keeps_all or (key and key not in seen and key not in self._learned):
                seen.add(key)
                captured.keep()

        def note(name: str, elements: Array, may_be_stored: bool) -> None:
            loaded.append((buffers.described(name, elements, may_be_stored), elements))

        def noting_buffers(function: Any) -> Any:
            with self._tracer.following((), note):
                self._switches = self._tracer.switches()
                returned = function()
            # One that the run changes is its state, and no constant.
            self._buffers |= {buffer: None for buffer, elements in loaded if digest_of(elements) == buffer.digest}
            return returned

        return side.around(noting_buffers).trace(follow=keep_if_new)

    def _form(self, call: Call) -> CallForm | None:
        form = self._tracer.form(call, call.arguments, call.inputs)
        return form if form and rounds(form, call.kind, call.read, call.results) else None

    def _learn(self, call: Call, trace: Trace) -> Uncovered | None:
        if not (form := self._form(call)):
            return None
        key = _circumstances(call, form)
        if key not in self._learned:
            log.info("learning %s in %s", call_text(call.op, call.inputs), call.module or "no module")
            try:
                self._learned[key] = self._kernel(call, form)
            except FprevError as error:
                self._learned[key] = str(error)
            except Exception as error:  # the operator may refuse any input that its run did not give it
                self._learned[key] = f"it cannot be probed: {one_line(error)}"
        kernel = self._learned[key]
        if not isinstance(kernel, str) and _reads_statistics(trace, call):
            kernel = "the run reads its statistics, which have no spec"
        if isinstance(kernel, str):
            reason = f"{kernel}. {form.advice}" if form.advice else kernel
            return Uncovered(call_text(call.op, call.inputs), call.module, reason)
        self._sites.setdefault(kernel, {})[CallSite.of(call.module, call.inputs)] = None
        return None

    def _kernel(self, call: Call, form: CallForm) -> RecordedKernel:
        results = tuple(self._result(call, form, each) for each in _needed(call))
        if not results or results[0].name != "0":
            raise UnexplainedError("it returns no tensor, and only writes its arguments")
        switches = moved_from(self._switches, call.state)
        minds = inputs_that_mind(self._revealer, call)
        return RecordedKernel(form.signature, call.op, call_text(call.op, call.inputs), results, switches, minds)

    def _result(self, call: Call, form: CallForm, result: Tensor) -> KernelResult:
        if call.kind is Kind.RANDOM:
            raise UnexplainedError("it draws random numbers, as dropout does until eval() is called")
        if not result.is_float or any("complex" in each.dtype for each in (*call.inputs, result)):
            raise UnexplainedError("it has complex numbers, or gives whole ones in a way that fprev does not learn")
        found = KernelResult(result.name, result.dtype, result.shape, result.strides, self._method(call, form, result))
        arrays = {each.name: self._store.require(each) for each in call.read}
        if differing(
            self._store.require(result), computed(found, operands_of(form, arrays, call.inputs, call.arguments))
        ).any():
            raise UnexplainedError("its spec does not give what it gave in the run")
        found.check()
        return found

    def _method(self, call: Call, form: CallForm, result: Tensor) -> AnyMethod:
        dependence = self._tracer.dependence(call, result.name).with_its_mask()
        is_of_single_elements = call.kind is Kind.ELEMENTWISE and not dependence.free_axes
        if form.arithmetic or (is_of_single_elements and _has_one_shape(call)):
            return self._elements.method(call, form)
        if not all(each.is_float for each in call.read) or not dependence.operands:
            raise UnexplainedError("its terms are chosen by whole numbers, which a spec cannot take as inputs")
        if call.kind is Kind.SUM or not dependence.may_have_a_formula:
            return self._sums.method(call, form, result.name, dependence)
        if has_one_term(call, dependence):
            return one_term_method(self._revealer, call, form, dependence)
        return self._functions.method(call, form, result.name, dependence)

    def _not_reproduced(self, side: "LiveSide", trace: Trace) -> list[Uncovered]:
        try:
            again = side.reproducing(Reproduction(self.kernels(), "this run")).hashes()
        except FprevError as error:
            return [Uncovered(_THE_RUN, "", f"it could not be made again from its specs: {error}", is_unseen=True)]
        if mismatch := first_mismatch(trace, again):
            reason = f"it gives other bits when the run is made again from its specs: {mismatch.reason}"
            return [Uncovered(mismatch.call, mismatch.module, reason, is_unseen=True)]
        return []


def _circumstances(call: Call, form: CallForm) -> object:
    # An elementwise loop takes no notice of alignment, and the run's replay would show if it did.
    offsets = () if call.kind is Kind.ELEMENTWISE else CallSite.of("", call.inputs).offsets
    return form.signature, offsets, tuple(call.state.items())


def _needed(call: Call) -> Sequence[Tensor]:
    return [each for each in call.results if each.size and not call.is_statistic(each)]


def _has_one_shape(call: Call) -> bool:
    """Whether its one result has as many elements as its inputs, when they are broadcast. A GLU's has half."""
    (result, *others) = call.results
    sizes = (pair for each in call.inputs for pair in zip(each.shape[::-1], result.shape[::-1], strict=False))
    return not others and all(own in (1, size) for own, size in sizes)


def _reads_statistics(trace: Trace, call: Call) -> bool:
    return any((call.index, each.name) in trace.results_read for each in call.results if call.is_statistic(each))


def _of_the_whole_run(baseline: Baseline, trace: Trace) -> list[Uncovered]:
    found = []
    if baseline.unsteady:
        found.append(Uncovered(_THE_RUN, "", "it gives other bits from one time to the next", is_unseen=True))
    if not baseline.can_be_traced:
        found.append(Uncovered(_THE_RUN, "", "it gives other bits when it is traced", is_unseen=True))
    reason = "a tensor was made out of fprev's sight, as in a compiled region; if it is loaded, load it before the run"
    readers = [(call_text(each.op, each.inputs), each.module, each.read) for each in trace.calls]
    for call, module, tensors in [*readers, (_THE_RUN, "", [each for each in trace.returned if each.shape])]:
        if any(each.origin == UNSEEN and each.is_float and not each.is_weight for each in tensors):
            found.append(Uncovered(call, module, reason, is_unseen=True))
    return found
