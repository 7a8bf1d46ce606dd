"""`fprev error`: how far one or two computations lie from the exact result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from fprev.analysis.accuracy.reference import Reference, reference_of
from fprev.analysis.accuracy.unrounded import mean_gap
from fprev.analysis.compare.outcome import shapes_text
from fprev.analysis.compare.sides import Side
from fprev.inputs.seeds import seeded
from fprev.model.causes import Cause
from fprev.model.errors import FprevError, UnexplainedError
from fprev.model.numerics.formats import BFLOAT16, FLOAT64, Array, Floats, convert, same_bits, widen
from fprev.model.numerics.rounding import storable
from fprev.model.problem.domain import Domain
from fprev.model.problem.operands import Cells, Operands
from fprev.model.replay.claim import Claim
from fprev.model.replay.exact import Exact, intended_scale, norm
from fprev.model.replay.weights import Weights
from fprev.model.spec.spec import Spec, refusal_by
from fprev.model.summation.evidence import sample_operands
from fprev.probe.calling.caller import Caller, Progress
from fprev.probe.calling.slots import Slots
from fprev.probe.order import diagnosis
from fprev.probe.symptoms import Refusal
from fprev.studies.live import side_of
from fprev.targets.request import Request

#: Terms that are summed exactly for one distribution or file. Past this, a product's outputs are sampled.
_MOST_TERMS = 2**25
_MOST_OUTPUTS = 2**16
_RESULTS_WANTED = 32  # enough for a sign test
_LEAST_SUMS = 8  # inputs with a single output each, however long
_SIGNIFICANT = 3  # standard deviations of a sign test

#: Two formulas of one function lie this share apart if they round a constant to float32 in other ways; and so far
#: apart through the reference's own rounding.
_ROUNDED_CONSTANTS, _UNNOTICED = 2.0**-22, 2.0**-45

_Wins = tuple[int, int]
_Draw = Callable[[np.random.Generator, tuple[int, ...]], Floats]
DISTRIBUTIONS: dict[str, _Draw] = {
    "normal": lambda random, shape: random.standard_normal(shape),
    "uniform 0 to 1": lambda random, shape: random.random(shape),
    "log-normal": lambda random, shape: random.lognormal(-1, 1, shape),
    "all equal": lambda random, shape: np.full(shape, random.uniform(0.1, 1)),
}


@dataclass(frozen=True)
class Errors:
    """The errors of one side. A relative figure is a 2-norm over the results, divided by that of the exact results."""

    median_ulps: float
    most_ulps: float
    most_absolute: float
    relative: float
    relative_bound: float | None  #: None unless a spec claims all these results


@dataclass(frozen=True)
class Measurement:
    data: str
    results: int
    sampled: bool
    #: The median of the sum of the terms' magnitudes over the magnitude of their sum. None for a function.
    condition: float | None
    sides: tuple[Errors, ...]
    #: For two sides: on how many results each is closer, and which is the more accurate if either is.
    wins: _Wins | None
    better: int | None
    #: If there is a single result: the exact one, and each side's.
    values: tuple[float, ...] | None
    reference: str | None = None  #: for a function: what stands for the exact result


class Gauge:
    """Measures one side, or two that would give the same with no rounding."""

    def __init__(self, given: Sequence[Spec | Request], seed: int = 0, progress: Progress | None = None) -> None:
        self._random = seeded(seed)
        self.sides = [side_of(each, progress) for each in given]
        self._reference = None
        self._doubt = 0.0  #: the share by which the two sides' own exact results differ
        if any(side.formula for side in self.sides):
            self._reference, self._doubt = _reference_for(self.sides)
            self.domains = tuple(side.domain for side in self.sides)
            return
        self.domains, weights = zip(*map(_domain_and_weights, self.sides, given), strict=True)
        self._weights = weights[0]
        if len(given) == 1:
            return
        a, b = self.domains
        has_claims = all(side.claim for side in self.sides)
        has_one_wiring = a.form.signature == b.form.signature
        takes_the_same = _operands_of(a) == _operands_of(b)
        if takes_the_same and not has_claims and (a.inputs or b.inputs):  # only replay could show that they agree
            raise _no_exact_result(next(side for side in self.sides if not side.claim))
        if not (takes_the_same and (has_one_wiring or has_claims)):
            shapes = f"a {a.op} of {a.shape_text} and a {b.op} of {b.shape_text}"
            raise FprevError(f"the two take different operands: {shapes}")
        if has_one_wiring and weights[0] != weights[1]:
            raise FprevError(f"the two compute different things: the sum {weights[0]}, and {weights[1]}")
        if has_claims:
            _require_same_exact_results([side.claim for side in self.sides if side.claim], has_one_wiring)

    def on_data(self, arrays: Sequence[Array]) -> Measurement:
        """Measures on a user's operands. A side of another dtype gets the same values, if it can hold them."""
        for domain in self.domains:
            for name, array, (shape, _, format) in zip(domain.operand_names, arrays, domain.operands, strict=True):
                if array.shape != shape:
                    raise FprevError(f"operand {name} has shape {array.shape}, not {shape}")
                if array.dtype.kind in "USOc" or not same_bits(widen(convert(array, format)), widen(array)).all():
                    raise FprevError(f"operand {name} has {array.dtype.name} values that {format} cannot hold")
        return self._measure("the data", [list(arrays)], by_chance=False)

    def on_distributions(self) -> list[Measurement]:
        domain = self.domains[0]
        outputs = math.prod(domain.grid)
        count = max(min(_RESULTS_WANTED, _MOST_TERMS // (outputs * domain.length)), _LEAST_SUMS if outputs == 1 else 2)
        return [
            self._measure(name, [self._drawn(draw) for _ in range(count)], by_chance=True)
            for name, draw in DISTRIBUTIONS.items()
            # That one makes a sum's errors pile up. A variance of it is zero, which has no relative error.
            if not (self._reference and name == "all equal")
        ]

    def _drawn(self, draw: _Draw) -> list[Array]:
        """Returns operands that every side can hold."""
        domain = self.domains[0]
        top = min(each.result.max_exponent for each in self.domains)
        shift = min(0, top - 1 - domain.length.bit_length()) // domain.factors  # so that no sum overflows
        arrays = []
        for index, (shape, _, format) in enumerate(domain.operands):
            if index < len(domain.dtypes):
                values = np.ldexp(draw(self._random, shape), shift)
            else:
                values = self._random.uniform(0.5, 1, shape) if domain.scales else np.ones(shape)
            for each in self.domains:
                values = storable(values, each.operands[index][2])
            arrays.append(convert(values, format))
        return arrays

    def _exact(self, arrays: Sequence[Array], chosen: Array) -> Exact:
        if self._reference:
            return Exact(*(each[chosen] for each in vars(self._reference(arrays)).values()))
        claim = self.sides[0].claim
        operands, cells = Operands.of(self.domains[0], arrays), self.domains[0].cells(chosen)
        return claim.exact_at(operands, cells) if claim else Exact.weighted(operands, *cells, self._weights)

    def _measure(self, name: str, inputs: list[list[Array]], by_chance: bool) -> Measurement:
        outputs = math.prod(self.domains[0].grid)
        size = min(outputs, _MOST_OUTPUTS, max(_RESULTS_WANTED, _MOST_TERMS // self.domains[0].length // len(inputs)))
        exacts = []
        observed = []  # for each input and side: its results, whether they are known, and their bounds
        for arrays in inputs:
            chosen = np.sort(self._random.choice(outputs, size, replace=False))
            exacts.append(self._exact(arrays, chosen))
            sides_with_domains = zip(self.sides, self.domains, strict=True)
            observed.append([_observed(side, arrays, domain.cells(chosen)) for side, domain in sides_with_domains])
        got, known, bounds = np.concatenate(observed, axis=-1).swapaxes(0, 1)
        exact = Exact.joined(exacts)
        if not np.isfinite(exact.value).any():
            raise FprevError("no exact result of these operands is finite, so there is no error to measure")
        if not (usable := np.isfinite(exact.value) & known.all(axis=0)).any():
            partial = next(side.spec for side in self.sides if side.spec and not (side.exact or side.run))
            raise refusal_by(partial, f"cannot measure the error on {name}")
        exact = Exact(*(each[usable] for each in vars(exact).values()))
        errors = [exact.error(each) for each in got[:, usable]]
        with np.errstate(all="ignore"):
            condition = np.median(np.where(exact.magnitude == 0, 1, exact.magnitude / np.abs(exact.value)))
            sides = tuple(_summary(exact, *own) for own in zip(errors, bounds[:, usable], self.domains, strict=True))
        values = (float(exact.value[0]), *got[:, 0].tolist()) if outputs * len(inputs) == 1 else None
        # Equal rows and columns give one result many times over, which must not count as many trials.
        repeats = len(exact.value) / len(np.unique(exact.value)) if by_chance or size < outputs else None
        wins, better = _contest(sides, errors, repeats) if len(sides) == 2 else (None, None)
        if self._doubt > _UNNOTICED and abs(sides[0].relative - sides[-1].relative) <= 2 * self._doubt:
            better = None  # against its own exact results, the other side might win
        found = Measurement(name, len(exact.value), size < outputs, float(condition), sides, wins, better, values)
        return replace(found, condition=None, reference=str(self._reference)) if self._reference else found


def _reference_for(sides: Sequence[Side]) -> tuple[Reference, float]:
    """Returns the true values of the first side's function, and how far those of any second side lie from them."""
    if len({_operands_of(side.domain) for side in sides}) > 1:
        raise FprevError(f"the two take different operands: {shapes_text(*(side.domain for side in sides))}")
    first, *others = map(_own_reference, sides)
    arrays = [storable(each, BFLOAT16) for each in sample_operands(sides[0].domain, 0)]
    doubt = max((mean_gap(each(arrays).value, first(arrays).value) for each in others), default=0.0)
    if doubt > _ROUNDED_CONSTANTS:
        raise FprevError("the two compute different things: they would differ even with no rounding")
    return first, doubt


def _own_reference(side: Side) -> Reference:
    """Results alone cannot tell a poor kernel from a good one of a slightly different function. A formula can."""
    if not (side.spec and side.formula):
        why = f"fprev has no formula for it, and so cannot tell that it is the same function ({side.reason})"
    elif reference := reference_of(side.spec):
        return reference
    else:
        why = "it has a step that fprev knows by its bits alone, and not as a mathematical function"
        if side.spec.domain.result == FLOAT64:
            why += " in more than float64"
    raise UnexplainedError(f"{side.label} has no exact result that fprev knows: {why}", cause=Cause.FUNCTION)


def _operands_of(domain: Domain) -> tuple[object, ...]:
    return domain.operand_shapes, domain.block, domain.scales, math.prod(domain.result_shape)


def _require_same_exact_results(claims: Sequence[Claim], have_one_wiring: bool) -> None:
    """Compares two claims on one input. With one wiring, only a class's own constants and maps can part them."""
    arrays = sample_operands(claims[0].domain, 0)
    firsts = np.concatenate([each.outputs.first_cells() for each in claims], axis=1)
    ours, theirs = (
        it.exact_at(Operands.of(it.domain, arrays), (firsts[0], firsts[1]) if have_one_wiring else it.domain.cells())
        for it in claims
    )
    if not np.allclose(ours.value, theirs.value, rtol=0, atol=2.0**-20 * theirs.magnitude.max()):
        raise FprevError("the two compute different things: they would differ even with no rounding")


def _observed(side: Side, arrays: Sequence[Array], cells: Cells) -> list[Array]:
    """Returns a side's results, whether each is known, and its bound or else NaN."""
    bounds = np.full(len(cells[0]), np.nan)
    if side.claim:
        operands = Operands.of(side.domain, arrays)
        bounds = np.where(side.claim.holds_at(operands, cells), side.claim.bounds_at(operands, cells), np.nan)
    return [*side.results_at(arrays, cells, "the data whose error is measured"), bounds]


def _domain_and_weights(side: Side, given: Spec | Request) -> tuple[Domain, Weights]:
    """Returns what a side is meant to compute. With no replay it must still be a sum, or that is not known."""
    if side.claim:
        return side.domain, side.claim.weights
    if isinstance(given, Spec):
        raise refusal_by(given, "cannot measure the error of an order-only spec")
    if side.domain.inputs:  # nobody has said what its terms are
        raise _no_exact_result(side)
    with given.open() as target, np.errstate(all="ignore"):
        caller = Caller(given, target, None)
        if caller.domain.scale_shapes:
            return caller.domain, Weights()
        try:
            diagnosis.require_zero(caller)
            scale = diagnosis.require_linear(Slots(caller, np.zeros(1, int), np.zeros(1, int)), seeded(0))
        except Refusal as error:
            raise _no_exact_result(side, error) from None
    intended = intended_scale(caller.domain, Fraction(scale))
    if intended not in (1, Fraction(1, caller.domain.length)):
        problem = f"{side.label} scales its sum by about {scale:g}, and the exact constant is not known"
        raise UnexplainedError(problem, cause=Cause.SCALING)
    return caller.domain, Weights(intended, intended)


def _no_exact_result(side: Side, refusal: Refusal | None = None) -> UnexplainedError:
    cause = refusal.cause if refusal else side.cause or Cause.UNKNOWN
    return UnexplainedError(f"{side.label} has no exact result that fprev knows: {refusal or side.reason}", cause=cause)


def _summary(exact: Exact, error: Floats, bound: Floats, domain: Domain) -> Errors:
    def relative(values: Floats) -> float:
        return float(np.float64(norm(values)) / norm(exact.value)) if values.any() else 0.0

    ulps = error / exact.ulp(domain.result)
    relative_bound = None if np.isnan(bound).any() else relative(bound)
    return Errors(float(np.median(ulps)), float(ulps.max()), float(error.max()), relative(error), relative_bound)


def _contest(sides: Sequence[Errors], errors: list[Floats], repeats: float | None) -> tuple[_Wins, int | None]:
    """Returns each side's wins, and the side with the smaller error. With ``repeats``, that must win a sign test."""
    wins = int(np.sum(errors[0] < errors[1])), int(np.sum(errors[1] < errors[0]))
    a, b = ((side.relative, side.most_absolute, -won) for side, won in zip(sides, wins, strict=True))
    if a == b or (repeats and a[:2] == b[:2]):
        return wins, None
    better = int(b < a)
    is_clear = repeats is None or wins[better] - wins[1 - better] >= _SIGNIFICANT * math.sqrt(sum(wins) * repeats)
    return wins, better if is_clear else None
