"""The ways in which one step can differ from another, each with its cause.

An aspect can be copied from one step to another while all else stays, which is how a cause is tested on its own.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from itertools import groupby

from fprev.analysis.compare.differences import Difference
from fprev.model.numerics.formats import Format
from fprev.model.numerics.rounding import Rounding
from fprev.model.summation.arithmetic import Step

Roundings = tuple[Rounding, ...]


class Place(IntEnum):
    NODE = 0
    TERM = 1  #: a leaf with one factor, such as a bias
    PRODUCT = 2
    PRODUCT_FOR_UNIT = 3  #: whose parent is a fused unit
    FINISH = 4


@dataclass(frozen=True)
class Use:
    """A step, and the kind of place where it is taken."""

    step: Step
    place: Place

    @property
    def is_product(self) -> bool:
        return self.place in (Place.PRODUCT, Place.PRODUCT_FOR_UNIT)

    @property
    def adds(self) -> bool:
        """Whether it is rounded as a sum, which a lone product is that passes through a unit."""
        return self.place is Place.NODE or self.step.unit is not None


_Peers = Callable[[Use, Sequence[Use]], list[Use]]


@dataclass(frozen=True)
class Aspect:
    cause: Difference
    #: What a step does in this respect.
    traits: Callable[[Use], set[Hashable]]
    #: Of the other side's uses, those that can be compared with this one although the orders differ.
    peers: _Peers
    #: The first's step, with this aspect of the second.
    copy: Callable[[Use, Step], Step]


def _with_roundings(use: Use, others: Sequence[Use]) -> list[Use]:
    return [each for each in others if each.step.roundings and each.adds == use.adds]


def _rounded_alike(use: Use, others: Sequence[Use]) -> list[Use]:
    """Returns units for a unit only. How it rounds is part of it, and so is not held against a plain addition."""
    return [each for each in _with_roundings(use, others) if (each.step.unit is None) == (use.step.unit is None)]


def _rounded_most_alike(use: Use, others: Sequence[Use]) -> list[Use]:
    return _rounded_alike(use, others) or _with_roundings(use, others)


def _with_as_many_factors(use: Use, others: Sequence[Use]) -> list[Use]:
    return [each for each in others if len(each.step.factors) == len(use.step.factors)]


def _in_such_a_place(use: Use, others: Sequence[Use]) -> list[Use]:
    return [each for each in others if each.place is use.place and each.adds == use.adds]


def _units_or_nodes(use: Use, others: Sequence[Use]) -> list[Use]:
    return [each for each in others if each.step.unit] or [each for each in others if each.adds]


def _counterpart(index: int, own: Roundings, others: Roundings) -> Rounding | None:
    """Returns the other step's ``own[index]``. A narrowing that only one has is a matter of precision alone."""
    if len(own) == len(others):
        return others[index]
    return next((each for each in others if each.format == own[index].format), None)


def _formats(roundings: Roundings) -> list[Format]:
    return [format for format, _ in groupby(each.format for each in roundings)]


def _copy_formats(use: Use, model: Step) -> Step:
    own, wanted = use.step.roundings, model.roundings
    if not (own and wanted) or _formats(own) == _formats(wanted):
        return use.step
    roundings = (replace(_counterpart(index, wanted, own) or it, format=it.format) for index, it in enumerate(wanted))
    return replace(use.step, roundings=tuple(roundings))


def _values(part: str, name: str, use: Use) -> set[Hashable]:
    return {getattr(each, name) for each in getattr(use.step, part)}


def _copy_values(part: str, name: str, use: Use, model: Step) -> Step:
    """Copies one field of each of a step's "roundings", or of its "factors"."""
    own = getattr(use.step, part)
    copied = []
    for index, each in enumerate(own):
        source = _counterpart(index, own, getattr(model, part)) or each
        copied.append(replace(each, **{name: getattr(source, name)}))
    return replace(use.step, factors=tuple(copied)) if part == "factors" else replace(use.step, roundings=tuple(copied))


def _copy_modes(use: Use, model: Step) -> Step:
    if (use.step.unit is None) != (model.unit is None):
        return use.step
    return _copy_values("roundings", "mode", use, model)


def _fusion(use: Use) -> set[Hashable]:
    """Returns a trait for fusing only, since a chain of FMAs also rounds a product, and its order decides which."""
    return {"fused"} if use.is_product and not use.step.roundings else set()


def _copy_fusion(use: Use, model: Step) -> Step:
    if not use.is_product or use.step.unit or model.unit or bool(use.step.roundings) == bool(model.roundings):
        return use.step
    return replace(use.step, roundings=model.roundings)


def _copy_unit(use: Use, model: Step) -> Step:
    step = use.step
    if (step.unit is None) == (model.unit is None):
        return replace(step, unit=model.unit)
    if not (step.roundings and model.roundings):
        return replace(step, unit=model.unit, roundings=model.roundings)
    first = replace(step.roundings[0], mode=model.roundings[0].mode)
    return replace(step, unit=model.unit, roundings=(first, *step.roundings[1:]))


def _of_roundings(cause: Difference, name: str, peers: _Peers, part: str = "roundings") -> Aspect:
    return Aspect(cause, partial(_values, part, name), peers, partial(_copy_values, part, name))


def _of_steps(cause: Difference, name: str, peers: _Peers) -> Aspect:
    """Returns the aspect of a step's own field, which is a trait unless it has its default."""
    return Aspect(
        cause,
        lambda use: {getattr(use.step, name)} - {getattr(Step(), name)},
        peers,
        lambda use, model: replace(use.step, **{name: getattr(model, name)}),
    )


ASPECTS = (
    replace(_of_roundings(Difference.PRECISION, "format", _with_roundings), copy=_copy_formats),
    replace(_of_roundings(Difference.ROUNDING, "mode", _rounded_alike), copy=_copy_modes),
    _of_roundings(Difference.SUBNORMALS, "flush", _rounded_most_alike),
    _of_roundings(Difference.PRECISION, "format", _with_as_many_factors, "factors"),
    _of_roundings(Difference.ROUNDING, "mode", _with_as_many_factors, "factors"),
    _of_roundings(Difference.SUBNORMALS, "flush", _with_as_many_factors, "factors"),
    _of_roundings(Difference.PADDING, "padded", _with_as_many_factors, "factors"),
    Aspect(Difference.FMA, _fusion, _in_such_a_place, _copy_fusion),
    replace(_of_steps(Difference.FUSED_UNIT, "unit", _units_or_nodes), copy=_copy_unit),
    _of_steps(Difference.COMPENSATION, "carry", _in_such_a_place),
    replace(_of_steps(Difference.SCALING, "scales", _in_such_a_place), traits=lambda use: set(use.step.scales)),
    _of_steps(Difference.SIGNED_ZEROS, "plus_zero", lambda _, others: list(others)),
    _of_roundings(Difference.SIGNED_ZEROS, "plus_zero", _rounded_most_alike),
)
