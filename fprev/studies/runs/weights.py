"""Which of a run's tensors may be weights, or are made from weights alone. A recording holds none of those."""

from fprev.model.runs.trace import UNSEEN, Kind, Tensor, Trace

#: Where operators take their weights.
_ARGUMENTS = ("weight", "bias", "mat2")
_COPYING = (Kind.COPY, Kind.CAST, Kind.MOVE)
#: These make activations, even if all their inputs may be weights.
_MIXING = (Kind.SUM, Kind.ATTENTION, Kind.NORM)


def weight_digests(trace: Trace) -> set[str]:
    has_modules = any(each.parameter for each in trace.tensors())
    tensors = list(trace.tensors())
    digests = {each.digest for each in tensors if each.is_weight}
    # What a run reads from a file may be a checkpoint. And without modules, nothing tells a weight from an input.
    digests |= {
        it.digest for it in tensors if it.origin == UNSEEN or (it.origin < 0 and it.is_float and not has_modules)
    }
    inputs = [each for call in trace.calls for each in call.inputs]
    digests |= {each.digest for each in inputs if each.origin < 0 and each.name in _ARGUMENTS}
    results: set[tuple[int, str]] = set()  # by these, a view of a result is known

    def is_weight(tensor: Tensor) -> bool:
        return tensor.digest in digests or (tensor.origin, tensor.origin_result) in results

    # Backwards, for what a run makes its parameters from, as when it loads, casts or initialises them.
    for call in reversed(trace.calls):
        for tensor in call.inputs:
            if tensor.is_weight and tensor.origin >= 0:
                results.add((tensor.origin, tensor.origin_result))
        if call.kind in _COPYING and any(map(is_weight, call.results)):
            digests |= {each.digest for each in call.inputs}
            results |= {(each.origin, each.origin_result) for each in call.inputs if each.origin >= 0}
    for call in (each for each in trace.calls if each.kind not in _MIXING):
        read = [each for each in call.inputs if each.digest]
        weights = list(filter(is_weight, read))
        # A weight that is scaled, masked or updated is still one. A bias that is added to a batch is not.
        shapes = {each.shape for each in weights if each.is_float and each.shape}
        results |= {(call.index, it.name) for it in call.results if it.shape in shapes or (read and weights == read)}
    return {each.digest for each in tensors if is_weight(each)}
