"""Where compiling a region changes its bits.

XLA shows nothing of its kernels' values. So the longest stretch is compiled that still gives what its primitives give
one by one. The equation after it is a *cut*, and the search goes on from there.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import jax
import numpy as np

from fprev_backends.array_tracing.buffers import is_float
from fprev_backends.jax_tracing.primitives import kind_of
from fprev_backends.jax_tracing.regions import Equation, EquationStretch, Region, as_it_is, is_a_key, on_the_host

#: Of the equations before a cut: how many levels are tried, before all of its stretch is.
_DEPTHS = (0, 1, 2, 3, 5, 8)
_MORE_TRIALS = 5
_JITTER = 0.02


class StretchCompiler:
    """Compiles each distinct stretch once."""

    def __init__(self) -> None:
        self._compiled: dict[str, Callable[..., list[Any]]] = {}

    def __call__(self, stretch: EquationStretch) -> Callable[[Sequence[Any]], list[Any]]:
        key = stretch.key
        if key not in self._compiled:
            self._compiled[key] = jax.jit(lambda arrays: stretch.evaluated(arrays))
        return lambda arrays: self._compiled[key](list(arrays))


def rounds(equation: Equation, types: Sequence[Any]) -> bool:
    if any(is_a_key(types[each]) for each in (*equation.inputs, *equation.outputs)):
        return False
    kind = kind_of(equation.name, equation.params, [types[each] for each in equation.inputs])
    return not kind.is_exact and any(is_float(types[each].dtype) for each in equation.outputs)


class Cutter:
    """``given`` has the real values of the slots that are known so far."""

    def __init__(self, region: Region, given: dict[int, Any], compiler: StretchCompiler) -> None:
        self._region = region
        random = np.random.default_rng(0)
        #: A small array may hide a cut by chance, so like values are tried beside the real ones.
        self._trials = [dict(given)] + [
            {slot: it if region.is_literal(slot) else _jittered(it, random) for slot, it in given.items()}
            for _ in range(_MORE_TRIALS)
        ]
        self._compiler = compiler
        self._places = {each: place for place, each in enumerate(region.equations)}
        self._last_reads = {slot: place for each, place in self._places.items() for slot in each.inputs}
        self._last_reads |= dict.fromkeys(region.outputs, len(region.equations))
        #: For each slot that is made of literals alone, its equation. XLA sees those values too, wherever the cuts are.
        self._of_literals: dict[int, Equation] = {}
        for each in region.equations:
            if all(region.is_literal(slot) or slot in self._of_literals for slot in each.inputs):
                self._of_literals |= dict.fromkeys(each.outputs, each)

    def cuts(self, equations: Sequence[Equation]) -> Iterator[tuple[Equation, EquationStretch]]:
        """Yields each, with the fewest equations that give its compiled bits."""
        for values, each in product(self._trials, equations):
            made = as_it_is(each, [values[slot] for slot in each.inputs])
            values |= dict(zip(each.outputs, map(on_the_host, made), strict=True))
        while (length := self._first_to_differ(equations)) is not None:
            if fused := self._fused(equations[:length]):
                yield equations[length - 1], fused
            equations = equations[length:]

    def _first_to_differ(self, equations: Sequence[Equation]) -> int | None:
        """Returns the length of the shortest stretch from the start that does."""
        lengths = [place + 1 for place, each in enumerate(equations) if rounds(each, self._region.types)]

        def differs(length: int) -> bool:
            return not self._gives(self._with_its_live_results(equations[:length]), self._eager)

        # Cuts are near each other, and a short stretch compiles sooner.
        low, step = 0, 2
        while low < len(lengths):
            high = min(low + step, len(lengths)) - 1
            if differs(lengths[high]):
                return lengths[bisect_left(lengths, True, low, high, key=differs)]
            low, step = high + 1, 2 * step
        return None

    def _with_its_live_results(self, equations: Sequence[Equation]) -> EquationStretch:
        end = self._places[equations[-1]]
        live = [slot for each in equations for slot in each.outputs if self._last_reads.get(slot, -1) > end]
        return self._stretch(equations, [slot for slot in live if not is_a_key(self._region.types[slot])])

    def _stretch(self, equations: Sequence[Equation], outputs: Sequence[int]) -> EquationStretch:
        found = set(equations)
        pending = list(equations)
        for each in pending:
            more = {self._of_literals[slot] for slot in each.inputs if slot in self._of_literals} - found
            found |= more
            pending += more
        return EquationStretch(self._region, sorted(found, key=self._places.__getitem__), outputs)

    def _eager(self, slot: int) -> Any:
        """Returns its values in all the trials, as its primitive gives them."""
        return np.stack([each[slot] for each in self._trials])

    def _results(self, stretch: EquationStretch) -> dict[int, Any]:
        compiled = self._compiler(stretch)
        made = [compiled([values[each] for each in stretch.inputs]) for values in self._trials]
        return dict(zip(stretch.outputs, map(np.stack, zip(*made, strict=True)), strict=True))

    def _gives(self, stretch: EquationStretch, wanted: Callable[[int], Any]) -> bool:
        return all(_has_the_bits(array, wanted(slot)) for slot, array in self._results(stretch).items())

    def _fused(self, equations: Sequence[Equation]) -> EquationStretch | None:
        """Returns None if the last equation only made an earlier one's result change."""
        last = equations[-1]
        compiled = self._results(self._with_its_live_results(equations))
        wanted = {slot: compiled.get(slot, self._eager(slot)) for slot in last.outputs}
        if all(_has_the_bits(array, self._eager(slot)) for slot, array in wanted.items()):
            return None
        makers = {slot: each for each in equations for slot in each.outputs}
        for depth in (*_DEPTHS, len(equations)):
            behind = {last}
            for _ in range(depth):
                behind |= {makers[slot] for each in behind for slot in each.inputs if slot in makers}
            stretch = self._stretch(list(behind), last.outputs)
            if self._gives(stretch, wanted.__getitem__):
                break
        return None if any(is_a_key(self._region.types[each]) for each in stretch.inputs) else stretch


def _jittered(array: Any, random: np.random.Generator) -> Any:
    if is_a_key(array) or not is_float(array.dtype):
        return array
    with np.errstate(all="ignore"):
        return np.asarray(array * random.uniform(1 - _JITTER, 1, array.shape)).astype(array.dtype)


def _has_the_bits(a: Any, b: Any) -> bool:
    if a.tobytes() == b.tobytes():
        return True
    numbers = (a == a) | (b == b)  # all NaNs are equal
    return bool(a[numbers].tobytes() == b[numbers].tobytes())
