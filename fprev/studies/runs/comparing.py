"""One call of each run, or what each returns: which of their tensors agree, in the elements that both have."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from fprev.model.errors import FprevError
from fprev.model.numerics.formats import Array
from fprev.model.runs.trace import Call, Kind, Tensor
from fprev.studies.runs.gaps import Gap
from fprev.studies.runs.placing import Placement, Placer, Shape, whole

Elements = Callable[[Tensor], Array | None]


@dataclass(frozen=True)
class Compared:
    a: Tensor
    b: Tensor
    #: None if that takes elements which are not there.
    is_equal: bool | None
    placement: Placement | None = None
    gap: Gap | None = None

    @property
    def is_near(self) -> bool:
        return bool(self.is_equal or (self.gap and self.gap.is_small))

    @property
    def may_be_misplaced(self) -> bool:
        return self.a.shape != self.b.shape and self.gap is not None and not self.is_near


class Comparer:
    def __init__(self, placer: Placer, ours: Elements, theirs: Elements) -> None:
        self.placer, self._ours, self._theirs = placer, ours, theirs

    def can_share(self, a: Tensor, b: Tensor) -> bool:
        return a.is_float == b.is_float and self.placer.likeliest(a.shape, b.shape) is not None

    def by_hashes(self, a: Tensor, b: Tensor) -> Compared:
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return Compared(a, b, None)
        return Compared(a, b, a.digest == b.digest, Placement(whole(a.shape), whole(b.shape)))

    def __call__(self, a: Tensor, b: Tensor, anywhere: bool) -> Compared:
        """An input may lie ``anywhere``. A result lies as its inputs do, unless it is far from that."""
        if (hashed := self.by_hashes(a, b)).is_equal:
            return hashed
        ours, theirs = self._ours(a), self._theirs(b)
        if ours is None or theirs is None:
            return hashed
        if anywhere and (placement := self.placer.exactly(ours, theirs)):
            return Compared(a, b, True, placement)
        placement = (self.placer.nearest if a.is_float else self.placer.as_the_inputs)(ours, theirs)
        assert placement
        gap = placement.gap(ours, theirs)
        return Compared(a, b, not gap.count, placement, gap)

    def output(self, a: Tensor, b: Tensor, placement: Placement | None) -> Compared:
        ours, theirs = self._ours(a), self._theirs(b)
        if (hashed := self.by_hashes(a, b)).is_equal or ours is None or theirs is None:
            return hashed
        placement = placement or self.placer.as_the_inputs(ours, theirs)
        assert placement
        gap = placement.gap(ours, theirs)
        return Compared(a, b, not gap.count, placement, gap)

    def is_plainly_equal(self, a: Tensor, b: Tensor) -> bool:
        if (is_equal := self.by_hashes(a, b).is_equal) is not None:
            return is_equal
        ours, theirs, placement = self._ours(a), self._theirs(b), self.placer.likeliest(a.shape, b.shape)
        return ours is not None and theirs is not None and placement is not None and placement.is_exact(ours, theirs)


class Pair:
    """Two calls that may be partners."""

    def __init__(self, a: Call, b: Call, compare: Comparer) -> None:
        self.a, self.b, self._compare = a, b, compare
        self._results = self._namesakes(a.results, b.results)

    def _namesakes(self, ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        named = {each.name: each for each in theirs if each.digest}
        pairs = [(each, named[each.name]) for each in ours if each.digest and each.name in named]
        return [each for each in pairs if self._compare.can_share(*each)]

    @property
    def has_results(self) -> bool:
        return bool(self._results)

    @cached_property
    def plainly_agrees(self) -> bool:
        return all(self._compare.is_plainly_equal(*each) for each in self._results)

    @cached_property
    def inputs(self) -> list[Compared]:
        return [self._compare(*each, anywhere=True) for each in self._namesakes(self.a.inputs, self.b.inputs)]

    @cached_property
    def results(self) -> list[Compared]:
        _ = self.inputs  # which tell the placer where to look
        return [self._compare(*each, anywhere=False) for each in self._results]

    @property
    def has_near_results(self) -> bool:
        return self.plainly_agrees or all(each.is_near for each in self.results)

    @property
    def is_beyond_doubt(self) -> bool:
        """That they do the same work on the same values, but for rounding."""
        if self.plainly_agrees or all(each.is_equal for each in self.results):
            return True
        if self.a.kind is Kind.MOVE or not self.has_near_results:
            return False
        # Other operators may hold the same values in another way, as attention does its keys.
        inputs = [it for it in self.inputs if self.a.kind is Kind.ELEMENTWISE or not it.may_be_misplaced]
        is_tiny = all(each.is_equal or (each.gap and each.gap.is_tiny) for each in self.results)
        return self.has_equal_inputs or (is_tiny and all(each.is_near for each in inputs if each.a.is_float))

    @property
    def has_equal_inputs(self) -> bool:
        """And the same constants. Other arguments may be sizes."""
        constants = [{name: it for name, it in call.arguments.items() if _is_real(it)} for call in (self.a, self.b)]
        namesakes = self._namesakes(self.a.inputs, self.b.inputs)
        if constants[0] != constants[1] or any(self._compare.by_hashes(*it).is_equal is False for it in namesakes):
            return False
        return bool(self.inputs) and all(each.is_equal for each in self.inputs)

    @property
    def shares_a_weight(self) -> bool:
        """The same one; or in a module, one of the same shape."""
        return any(
            a.origin < 0 and a.is_float and a.shape and a.shape == b.shape
            for a, b in self._namesakes(self.a.inputs, self.b.inputs)
            if a.digest == b.digest or (a.is_weight and self.a.module == self.b.module != "")
        )


def _is_real(argument: str) -> bool:
    return argument[0] not in '[{"' and ("." in argument or "e-" in argument or "Infinity" in argument)


def compare_returned(
    ours: Sequence[Tensor], theirs: Sequence[Tensor], compare: Comparer, known: Mapping[tuple[Shape, Shape], Placement]
) -> list[Compared]:
    """By their names if those agree, and otherwise in turn."""
    named = {each.name: each for each in theirs}
    if named.keys() == {each.name for each in ours}:
        theirs = [named[each.name] for each in ours]
    elif len(ours) != len(theirs):
        raise FprevError(f"one run returns {len(ours)} tensor(s), and the other {len(theirs)}")
    elif any(a.name != b.name and a.name in named for a, b in zip(ours, theirs, strict=True)):
        names = (", ".join(each.name for each in side) for side in (ours, theirs))
        raise FprevError("one run returns {}, and the other {}".format(*names))
    found = []
    for a, b in zip(ours, theirs, strict=True):
        if a.shape != b.shape and not compare.placer.likeliest(a.shape, b.shape):
            raise FprevError(f"the runs return tensors of shapes {a.shape} and {b.shape}, which share no element")
        found.append(compare.output(a, b, known.get((a.shape, b.shape))))
    return found
