"""Whether a call gives other bits when an input starts at another address, as MKL's products of a vector do."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from fprev.model.numerics.formats import convert, dtype_format, dtype_named
from fprev.model.runs.trace import Call, Kind, Tensor, digest_of
from fprev.studies.runs.kernels.revealer import Revealer
from fprev.studies.runs.tensors.placing import whole
from fprev.targets.memory import ALIGNMENT

#: Outputs to compare, within a bound on the calls. In 16 bits, another order changes only one in thousands.
_COMPARED, _MOST_CALLS = 2**14, 32


def inputs_that_mind(revealer: Revealer, call: Call) -> tuple[int, ...]:
    """Returns the places of the inputs whose alignment matters. Weights are tried together, and so are the others."""
    if call.kind is Kind.ELEMENTWISE:
        return ()
    floats = [place for place, each in enumerate(call.inputs) if each.is_float and each in call.read]
    others = [place for place in floats if not call.inputs[place].is_weight]
    # A weight that goes to another device gets new memory there.
    weights = [place for place in floats if place not in others and call.inputs[place].device == "cpu"]
    expected = _hashes(revealer, call)

    def minds(places: Collection[int]) -> bool:
        return any(_hashes(revealer, each) != expected for each in _moved(call, places))

    if not minds(others + weights):
        return ()
    return tuple(sorted(place for group in (others, weights) if minds(group) for place in group))


def _moved(call: Call, places: Collection[int]) -> list[Call]:
    """Returns the call with those inputs an element further on; and with them aligned, unless they are."""

    def further(tensor: Tensor) -> Tensor:
        return replace(tensor, offset=(tensor.offset + dtype_named(tensor.dtype).itemsize) % ALIGNMENT)

    def aligned(tensor: Tensor) -> Tensor:
        return replace(tensor, offset=0)

    ways = (tuple(way(it) if at in places else it for at, it in enumerate(call.inputs)) for way in (further, aligned))
    return [replace(call, inputs=inputs) for inputs in ways if inputs != call.inputs]


def _hashes(revealer: Revealer, call: Call) -> list[str]:
    """Returns those of its results on random activations, since the run's own may be zeros."""
    random = np.random.default_rng(0)
    drawn = [each for each in call.read if each.is_float and not each.is_weight]
    result = call.results[0]
    hashes = []
    with revealer.with_real_inputs(call, but=tuple(each.name for each in drawn)) as rerun:
        for _ in range(np.clip(_COMPARED // max(1, result.size), 1, _MOST_CALLS)):
            for tensor in drawn:
                values = random.standard_normal(tensor.distinct_shape, np.float32)
                rerun.write(tensor.name, whole(tensor.shape), convert(values, dtype_format(tensor.dtype)))
            hashes.append(digest_of(rerun.call()[result.name].read()))
    return hashes
