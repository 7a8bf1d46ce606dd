"""The fix that makes a small batch's calls as large as those of the batch that it should agree with."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from fprev.model.runs.trace import Call, Kind
from fprev.studies.runs.matching.findings import Finding, Where
from fprev.targets.tracing import Dependence, Results, RunStep


@dataclass(frozen=True)
class CallPadding:
    """How calls can be lengthened along one axis of their result."""

    op: str
    shapes: Mapping[str, tuple[int, ...]]  #: of the inputs of the call that differed
    inputs: Mapping[str, int]  #: those that are lengthened, each along its own axis
    axis: int
    size: int

    @property
    def own_size(self) -> int:
        return next(self.shapes[name][axis] for name, axis in self.inputs.items())

    def shapes_at(self, size: int) -> dict[str, tuple[int, ...]]:
        return {**self.shapes, **{name: _resized(self.shapes[name], axis, size) for name, axis in self.inputs.items()}}

    def size_in(self, op: str, shapes: Mapping[str, tuple[int, ...]]) -> int | None:
        """Returns a call's size along the axis, if it is like that one in all else, and too short."""
        if op != self.op or shapes.keys() != self.shapes.keys():
            return None
        name, axis = next(iter(self.inputs.items()))
        sizes = shapes[name][axis : axis + 1]
        return next((size for size in sizes if 0 < size < self.size and shapes == self.shapes_at(size)), None)


@dataclass(frozen=True)
class PaddingHook:
    """Makes some calls on inputs that are lengthened with zeros, and cuts their results back."""

    paddings: Sequence[CallPadding]

    def to_at_most(self, size: int) -> "PaddingHook":
        return PaddingHook([replace(each, size=min(each.size, size)) for each in self.paddings])

    def __call__(self, step: RunStep) -> Results | None:
        inputs = {each.described.name: each for each in step.inputs}
        shapes = {name: each.described.shape for name, each in inputs.items()}
        for padding in () if step.writes_inputs else self.paddings:
            if size := padding.size_in(step.operator.op, shapes):
                longer = padding.shapes_at(padding.size)
                (result,) = step.run({name: inputs[name].copy(longer[name]) for name in padding.inputs})
                return {result.described.name: result.copy(_resized(result.described.shape, padding.axis, size))}
        return None


def _resized(shape: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def paddings_for(findings: Iterable[Finding], dependence: Callable[[Call, str], Dependence]) -> list[CallPadding]:
    """Returns one for the smaller call of each sum whose runs differ along a free axis. The longest come first."""
    found: list[CallPadding] = []
    for finding in findings:
        if finding.where is not Where.CALL or finding.calls[0].kind is not Kind.SUM:
            continue
        small, large = sorted(finding.calls, key=lambda call: call.results[0].shape)
        ours, theirs = small.results[0].shape, large.results[0].shape
        free_axes = dependence(small, finding.name).free_axes
        axis = next((it for it, (x, y) in enumerate(zip(ours, theirs, strict=False)) if x != y), -1)
        if axis in free_axes and len(small.results) == 1 and len(ours) == len(theirs):
            shapes = {each.name: each.shape for each in small.inputs}
            cut = free_axes[axis].items()
            inputs = {name: own for name, own in cut if name in shapes and shapes[name][own] == ours[axis]}
            padding = CallPadding(small.op, shapes, inputs, axis, theirs[axis])
            if inputs and padding not in found:
                found.append(padding)
    return sorted(found, key=lambda each: -each.size)
