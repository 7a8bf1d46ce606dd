"""The true values of a function: its formula with no rounding, and with each approximation's function in its place."""

from collections.abc import Callable, Sequence

import numpy as np

from fprev.analysis.accuracy.unrounded import IN_FLOAT64, WIDE, Unrounded, mean_gap
from fprev.analysis.describe.phrases import listed
from fprev.model.functions.formula import Formula
from fprev.model.functions.nodes import AnyNode, Applied, Folded, OrderedSum
from fprev.model.functions.routine import Routine
from fprev.model.numerics.formats import FLOAT64, Array, widen
from fprev.model.numerics.rounding import storable
from fprev.model.replay.exact import Exact
from fprev.model.spec.spec import Spec

#: Results lie within this share of the true ones on average, even in bfloat16.
_NEAR = 1 / 32
#: Of each routine's arguments, by which its functions are told; and the inputs that they come from.
_SAMPLES, _MOST_INPUTS = 512, 24


class Reference:
    def __init__(self, formula: Formula, routines: dict[Routine, Unrounded]) -> None:
        self._formula = formula
        self._routines = routines
        self.functions = list(dict.fromkeys(name for each in routines.values() for name in each.names))

    def __str__(self) -> str:
        true = f", and with the true {listed(self.functions)}" if self.functions else ""
        return f"the formula's steps with no rounding{true}"

    def __call__(self, arrays: Sequence[Array]) -> Exact:
        """Returns the outputs in C order."""
        with np.errstate(all="ignore"):
            true = np.ravel(self._formula.graph.values([widen(each).astype(WIDE) for each in arrays], self._value)[-1])
            value = true.astype(float)
            return Exact(value, (true - value).astype(float), np.abs(value))

    def is_near(self, arrays: Sequence[Array], results: Array) -> bool:
        return mean_gap(widen(results).ravel(), self(arrays).value) <= _NEAR

    def _value(self, node: AnyNode, *arguments: Array) -> Array:
        if not isinstance(node, Applied):
            return _REDUCTIONS.get(type(node), type(node).value)(node, *arguments)
        places, *whole = np.broadcast_arrays(node.places.values if node.places else 0, *arguments)
        values = np.empty(places.shape, WIDE if node.routines[0].result_kinds[0].is_float else np.int64)
        for number, routine in enumerate(node.routines):
            own = places == number
            values[own] = self._routines[routine](*(each[own] for each in whole))
        return values


def _total(node: OrderedSum, *arguments: Array) -> Array:
    claim, domain = node.claim, node.claim.domain
    terms = domain.wiring.gather([it.reshape(own[0]) for it, own in zip(arguments, domain.operands, strict=True)])
    totals = terms.summed(terms.x, terms.y) * claim.weights.terms.numerator / claim.weights.terms.denominator
    if terms.bias is not None:
        totals = totals + terms.bias * claim.weights.bias.numerator / claim.weights.bias.denominator
    return domain.wiring.result.array(totals).reshape(node.shape)


def _moments(node: Folded, array: Array) -> Array:
    """Returns the count, the mean and the squared distances from it, which are what Welford's method folds."""
    mean = array.mean(node.axes, keepdims=True)
    squares = np.square(array - mean).sum(node.axes, keepdims=True)
    return np.stack([np.full_like(mean, array.size // mean.size), mean, squares])


_REDUCTIONS: dict[type, Callable[..., Array]] = {OrderedSum: _total, Folded: _moments}


def reference_of(spec: Spec) -> Reference | None:
    """Returns None unless every step has a mathematical meaning that is known here, in more bits than the result's."""
    formula = spec.formula
    assert formula
    if not all(map(_is_plain, formula.nodes)):
        return None
    inputs = _typical_inputs(formula)
    runs = list(map(formula.values, inputs))
    routines: dict[Routine, Unrounded] = {}
    for node in formula.nodes:
        if isinstance(node, Applied) and (new := [each for each in node.routines if each not in routines]):
            samples = _arguments_of(node, runs)
            routines |= {each: Unrounded(each, samples) for each in new}
    if not all(routines.values()):
        return None
    reference = Reference(formula, routines)
    has_more_bits = np.finfo(WIDE).nmant > FLOAT64.precision and IN_FLOAT64.isdisjoint(reference.functions)
    if spec.domain.result == FLOAT64 and not has_more_bits:
        return None
    # This also tells whether a fold is Welford's.
    return reference if reference.is_near(inputs[0], formula.result_among(runs[0])) else None


def _is_plain(node: AnyNode) -> bool:
    if isinstance(node, OrderedSum):
        domain = node.claim.domain
        return not (domain.graph.term or domain.scale_shapes or node.claim.arithmetics[0].finish.maps)
    return not isinstance(node, Folded) or node.parts == 3


def _typical_inputs(formula: Formula) -> list[list[Array]]:
    """Returns inputs of several sizes. Where a value has few elements, as a row's sum does, it takes more."""
    random = np.random.default_rng(0)
    least = min(each.size for each in formula.types[len(formula.domain.operands) :])
    count = int(np.clip(_SAMPLES // least, 3, _MOST_INPUTS))
    operands = formula.domain.operands
    return [
        [storable(scale * random.standard_normal(shape), format) for shape, _, format in operands]
        for scale in np.geomspace(4, 0.5, count)
    ]


def _arguments_of(node: Applied, runs: Sequence[Sequence[Array]]) -> list[Array]:
    random = np.random.default_rng(0)
    columns = []
    for values in runs:
        whole = np.broadcast_arrays(*(values[place] for place in node.arguments))
        chosen = random.choice(whole[0].size, min(whole[0].size, _SAMPLES // len(runs)), replace=False)
        columns.append([each.flat[chosen] for each in whole])
    return list(map(np.concatenate, zip(*columns, strict=True)))
