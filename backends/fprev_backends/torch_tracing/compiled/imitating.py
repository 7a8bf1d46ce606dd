"""The hook under which an eager run gives the bits of its compiled kernels."""

import json
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from fprev.targets.private import FUSED, LOPSIDED, LOST, PARTS, WAY, Call, Dependence, Kind, Results, Rewrite
from fprev_backends.torch_arrays import as_bits
from fprev_backends.torch_tracing.compiled.alone import COMPILED, invoke_compiled
from fprev_backends.torch_tracing.compiled.blaming import Blame, FusedCalls, have_one_value, unrounded
from fprev_backends.torch_tracing.compiled.taping import Key, TapedTensor
from fprev_backends.torch_tracing.steps import TorchStep
from fprev_backends.torch_tracing.values import elements_of, whole_memory

#: The argument of a fused call that is known to round less: the dtype that it skips.
_SKIPPED = "skips"
_BY_ROUNDING = (Kind.ATTENTION, Kind.NORM, Kind.INNER, Kind.SUM, Kind.OTHER, Kind.ELEMENTWISE, Kind.CAST)
_LIKELIEST = "likeliest"


class Imitation:
    def __init__(self, blame: Blame) -> None:
        self._blame = blame
        self._tape = blame.tape
        self._fused = {number for each in blame.fusions.values() for number in each.numbers}
        #: What this run's fused calls have read, which forcing may have changed.
        self._read: dict[Key, Any] = {}

    def __call__(self, step: TorchStep) -> Results | None:
        taped = self._tape.calls.get(step.number)
        if not taped or taped.overload is not step.overload:  # forcing has sent the run another way
            return None
        if step.number in self._fused:
            for reference, tensor in zip(tree_leaves(dict(taped.arguments)), tree_leaves(step.named), strict=False):
                if isinstance(reference, TapedTensor):
                    self._read[reference.key] = whole_memory(tensor).clone()
        if fusion := self._blame.fusions.get(step.number):
            return self._of_a_fusion(step, fusion)
        if step.number not in self._blame.alone:
            return None
        try:
            made = step.overload.results(step.named, invoke_compiled(step.overload.op, step.named))
        except ValueError:  # forcing has changed a shape
            return None
        step.run()
        step.more_state[COMPILED] = "true"
        return {name: elements_of(tensor) for name, tensor in made.items()}

    def _of_a_fusion(self, step: TorchStep, fusion: FusedCalls) -> Results:
        tape, key = self._tape, fusion.deviation.key
        calls = [tape.calls[each] for each in fusion.numbers]
        made = {each.key for call in calls for each in call.results.values()}
        inputs = {each.key for call in calls for each in call.inputs} - made
        own = next(each.tensor for each in step.run() if each.described.name == key[1])
        eager = tape.result(key).within(tape.memory[key])
        is_as_taped = all(have_one_value(self._read.get(each, tape.memory[each]), tape.memory[each]) for each in inputs)
        parts = [each for each in calls if not each.operator.kind.is_exact] or calls[-1:]
        step.more_state[WAY] = FUSED
        step.more_arguments[PARTS] = json.dumps([[each.operator.op, each.module] for each in parts])
        ranks = [(*_BY_ROUNDING, each.operator.kind).index(each.operator.kind) for each in parts]
        step.more_arguments[_LIKELIEST] = str(ranks.index(min(ranks)))
        if fusion.is_lopsided:
            step.more_arguments[LOPSIDED] = "true"
        if fusion.is_unrounded:
            dtypes = [tape.memory[next(iter(each.results.values())).key].dtype for each in parts]
            place = next((place for place, dtype in enumerate(dtypes) if dtype.itemsize == 2), 0)
            step.more_arguments |= {
                _SKIPPED: json.dumps(str(dtypes[place]).removeprefix("torch.")),
                _LIKELIEST: str(place),
            }
            result = tape.remade(fusion.numbers, {it: self._read[it] for it in inputs if it in self._read}, unrounded)[
                key
            ]
        elif is_as_taped:
            result = fusion.deviation.compiled
        else:  # only the places where it differs can be shown
            step.more_state[WAY] = LOST
            result = torch.where(as_bits(eager) == as_bits(fusion.deviation.compiled), own, own.nextafter(own * 2))
        return {key[1]: elements_of(result.to(own.dtype))}


def dependence_of_a_fusion(call: Call) -> Dependence:
    """It has no operands, since its kernel cannot be made again outside its run."""
    part = int(call.arguments[_LIKELIEST])
    label = call.argument(PARTS)[part][0].removeprefix("aten.")
    skipped = call.argument(_SKIPPED)
    rewrites = [Rewrite("", "precision", f"does not round the result of {label} to {skipped}", part)] if skipped else []
    return Dependence("call", (), rewrites=rewrites, likeliest_part=part)
