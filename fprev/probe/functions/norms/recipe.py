"""All the choices that make one candidate, and the formula that they make."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from fprev.model.functions.building import FormulaBuilder, Handle
from fprev.model.functions.expressions import Traced
from fprev.model.functions.formula import Formula
from fprev.model.functions.routine import Routine, ValueKind
from fprev.model.summation.inner import Moments
from fprev.probe.functions.norms.finishing import Applying, Spread
from fprev.probe.functions.norms.outline import Outline
from fprev.probe.functions.norms.running import Running
from fprev.probe.functions.norms.steps import routine_of
from fprev.probe.functions.norms.sums import Sums
from fprev.probe.functions.norms.welford import Welford

Method = Sums | Welford | Running


class NormRecipe(NamedTuple):
    method: Method
    spread: Spread
    applying: Applying | None  #: None unless it is a norm
    flushes: bool = False

    @property
    def is_one_pass(self) -> bool:
        return self.method.moments is Moments.ONE_PASS

    @property
    def choices(self) -> dict[str, object]:
        found: dict[str, object] = {"flushes": self.flushes}
        for name, part in (("method", self.method), ("spread", self.spread), ("applying", self.applying)):
            found |= {f"{name}.{field}": value for field, value in (part._asdict() if part else {}).items()}
        return found

    def changes_from(self, other: "NormRecipe") -> dict[str, object]:
        before = other.choices
        return {name: value for name, value in self.choices.items() if before.get(name) != value}

    def spread_routine(self, *kinds: ValueKind) -> Routine:
        """Of the sum of squares, and after one pass also of the mean."""
        return _spread_routine(self.spread, self.flushes, kinds)

    def applying_routine(self, outline: Outline, *kinds: ValueKind) -> Routine:
        """Of x, the root, and whichever there are of the mean, the weight and the bias."""
        assert self.applying and self.spread.root
        present = (outline.is_centred, bool(outline.weight), bool(outline.bias))
        return _applying_routine(self.applying, self.spread.root.is_inverted, present, self.flushes, kinds)

    def formula(self, outline: Outline) -> Formula:
        builder = FormulaBuilder(outline.domain)
        windows = outline.windows

        def apply(label: str, routine_for: Callable[..., Routine], *arguments: Handle) -> Handle:
            return builder.apply_each(label, [routine_for(*(each.kind for each in arguments))], 0, *arguments)

        x = builder.reshaped(builder.inputs[0], windows.split(windows.whole))
        total, *means = self.method.write(builder, x, windows.axes, self.flushes)
        label = "the variance" if outline.is_centred else "the mean square"
        if self.spread.root:
            label = f"the {'reciprocal ' if self.spread.root.is_inverted else ''}root of {label}"
        root = apply(label, self.spread_routine, total, *(means if self.is_one_pass else []))
        if self.applying:
            others = [builder.reshaped(builder.inputs[it.number], windows.split(it.shape)) for it in outline.parameters]
            arguments = x, root, *means, *others
            apply("the normalised elements", lambda *kinds: self.applying_routine(outline, *kinds), *arguments)
        return builder.formula()


@lru_cache(maxsize=256)
def _spread_routine(spread: Spread, flushes: bool, kinds: tuple[ValueKind, ...]) -> Routine:
    return routine_of(spread.name, spread.of, kinds, flushes)


@lru_cache(maxsize=256)
def _applying_routine(
    applying: Applying, is_inverted: bool, present: tuple[bool, ...], flushes: bool, kinds: tuple[ValueKind, ...]
) -> Routine:
    def function(x: Traced, root: Traced, *others: Traced) -> Traced:
        given = iter(others)
        return applying.of(is_inverted, x, root, *(next(given) if each else None for each in present))

    return routine_of(applying.name(is_inverted, *present), function, kinds, flushes)
