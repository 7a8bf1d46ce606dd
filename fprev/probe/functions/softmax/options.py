"""What is tried for each field of a recipe."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from fprev.model.functions.algorithms import cuda, glibc, known
from fprev.model.functions.routine import Routine, ValueKind
from fprev.model.numerics.formats import FLOAT64, Array, Format
from fprev.model.numerics.rounding import nearest
from fprev.model.summation.inner import Function
from fprev.model.summation.tree import Tree
from fprev.probe.functions.library import OwnFunction, own_function, own_listing, own_routines
from fprev.probe.functions.orders import candidate_trees, counter_cascade, usual_trees
from fprev.probe.functions.softmax.machines import kind_of
from fprev.probe.functions.softmax.recipe import (
    NORMALISING,
    Closing,
    Elementwise,
    Ending,
    Mask,
    ScalarTail,
    ScoreScale,
    Shift,
    SoftmaxForm,
    SoftmaxOrder,
    SoftmaxRecipe,
)
from fprev.probe.functions.softmax.spotting import Spotted
from fprev.probe.functions.subject import Subject
from fprev.probe.symptoms import Symptom, Unmodelled

_OF_LOGS = (Ending.DIFFERENCE, Ending.LESS_LOGSUMEXP, Ending.LOG_OF_QUOTIENT)
_ENDINGS = {
    Function.SOFTMAX: (Ending.QUOTIENT, Ending.PRODUCT),
    Function.LOG_SOFTMAX: _OF_LOGS,
    Function.LOGSUMEXP: (Ending.LOGSUMEXP, Ending.LOG1P),
    Function.CROSS_ENTROPY: _OF_LOGS,
}
#: In the order in which they are fitted: those that change most come first.
FIELDS = (
    *("scale", "form", "closing", "shift", "flushes", "allows_empty", "mask"),
    *("order", "exp", "log", "log1p", "tail"),
)
_FUNCTIONS = ("exp", "log", "log1p")
_VECTOR_SIZES = (16, 8, 4, 32, 64)


@dataclass(frozen=True)
class _ThroughExp2:
    """CUDA's expf, on the library's live exp2."""

    exp2: OwnFunction

    def __call__(self, x: Array) -> Array:
        rest, power = cuda.exp_reduction().all_results(x)
        return np.asarray(self.exp2(rest) * power)


class SoftmaxOptions:
    def __init__(self, subject: Subject, found: Spotted, shown: Sequence[Tree]) -> None:
        """``shown`` are the trees that a search has found. With none, all known orders are tried."""
        self._found = found
        self._shown = shown
        kind = kind_of(found)
        self._wide = kind.as_format
        self._formats = list(dict.fromkeys([self._wide, found.domain.dtypes[0]]))
        self._adders = list(dict.fromkeys([*self._formats, FLOAT64]))
        self._subject = subject
        #: By their names. The library's own comes last, since it may take a table, which is slow to read.
        self.functions: dict[str, list[Elementwise]] = {name: list(known(name, kind)) for name in _FUNCTIONS}
        self.functions["exp"] += [glibc.widened_exp()] if kind is ValueKind.FLOAT32 else []
        self._known_exponentials = list(self.functions["exp"])
        element = found.domain.dtypes[0]
        if kind is ValueKind.FLOAT32:
            if exp2 := own_function(subject, "exp2"):
                self.functions["exp"].append(_ThroughExp2(exp2))
            for name, own in self.functions.items():
                listed = own_listing(subject, name, element) if element.dtype.itemsize == 2 else None
                own += filter(None, [listed, own_function(subject, name)])

    def first(self) -> SoftmaxRecipe:
        exp, log, log1p = (each[0] for each in self.functions.values())
        closing = next(self._closings(), None)
        return SoftmaxRecipe(
            next(self._forms()),
            next(self._scales()),
            self.orders()[0],
            exp,
            log,
            log1p,
            closing,
            next(self._masks(), None),
        )

    def variants(self, recipe: SoftmaxRecipe, field: str, with_rare_orders: bool) -> list[SoftmaxRecipe]:
        """The recipe with each choice for one of the `FIELDS`, if it has any use for that."""
        if field == "tail":
            return [recipe._replace(tail=None), *self._with_tails(recipe)]
        ending = recipe.form.ending
        choices: dict[str, Callable[[], Iterable[Any]]] = {
            "scale": self._scales,
            "form": self._forms,
            "closing": self._closings,
            "shift": lambda: Shift,
            "flushes": lambda: [False, True],
            "allows_empty": lambda: [False, True] if ending in NORMALISING else [],
            "mask": self._masks,
            "order": lambda: self.orders(with_rare_orders),
            "exp": lambda: self.functions["exp"],
            "log": lambda: [] if ending in NORMALISING else self.functions["log"],
            "log1p": lambda: self.functions["log1p"] if ending is Ending.LOG1P else [],
        }
        return [recipe._replace(**{field: each}) for each in choices[field]()]

    def restarts(self, recipe: SoftmaxRecipe) -> list[SoftmaxRecipe]:
        """Recipes from which to search again, which have none of this one's rarer choices."""
        plain = recipe._replace(tail=None, shift=Shift.GREATEST)
        endings = NORMALISING if recipe.form.ending in NORMALISING else [recipe.form.ending]
        forms = [recipe.form._replace(ending=each) for each in endings]
        return [plain._replace(exp=exp, form=form) for exp, form in product(self.functions["exp"], forms)]

    def with_routines(self, recipe: SoftmaxRecipe) -> SoftmaxRecipe:
        """The recipe with a routine in place of each live function that it uses."""
        for name in _FUNCTIONS:
            live = getattr(recipe, name)
            if isinstance(live, Routine) or not self.variants(recipe, name, False):
                continue
            inside = "exp2" if isinstance(live, _ThroughExp2) else name
            if not (routines := own_routines(self._subject, inside)):
                raise Unmodelled(Symptom.UNTABULATED, function=self._found.function, inside=inside)
            routine: Any = routines[0] if inside == name else cuda.exp_through(routines[0])
            recipe = recipe._replace(**{name: routine})
        return recipe

    def orders(self, with_rare: bool = False) -> list[SoftmaxOrder]:
        if self._shown:
            return [SoftmaxOrder(*each) for each in product(self._shown, self._adders)]
        return self._known_orders(self._found.slices.length, with_rare)

    def orders_across(self) -> list[SoftmaxOrder]:
        """Those in which the windows' losses may be added."""
        count = self._found.slices.count
        by_counter = product([counter_cascade(count, self._found.counted)], self._adders)
        return [*(SoftmaxOrder(*each) for each in by_counter), *self._known_orders(count, True)]

    def _known_orders(self, length: int, with_rare: bool) -> list[SoftmaxOrder]:
        trees = candidate_trees(length) if with_rare else usual_trees(length)
        others = product(usual_trees(length), self._adders[1:])
        return [SoftmaxOrder(*each) for each in [*product(trees, self._adders[:1]), *others]]

    def _forms(self) -> Iterator[SoftmaxForm]:
        found, wide = self._found, self._wide
        for ending in _ENDINGS[found.function]:
            of_total = [wide] if ending is Ending.QUOTIENT else self._formats
            kept = [wide] if found.function is Function.LOGSUMEXP else self._formats
            loss = self._formats if found.is_total else [wide]
            yield from (SoftmaxForm(ending, *each) for each in product(*[self._formats] * 3, of_total, kept, loss))

    def _with_tails(self, recipe: SoftmaxRecipe) -> Iterator[SoftmaxRecipe]:
        """The exponential that fits best so far may be the body's or the tail's."""
        length = self._found.slices.length
        starts = dict.fromkeys(length - length % size for size in _VECTOR_SIZES)
        for start, other in product(starts, self._known_exponentials):
            if 0 < start < length and other is not recipe.exp:
                yield recipe._replace(tail=ScalarTail(start, other))
                if not recipe.tail and isinstance(recipe.exp, Routine):
                    yield recipe._replace(exp=other, tail=ScalarTail(start, recipe.exp))

    def _masks(self) -> Iterator[Mask]:
        element = self._formats[-1]
        lowest = math.ldexp(2.0 ** (1 - element.precision) - 2, element.max_exponent)
        if not self._found.live.all():
            yield from (Mask(fill, adds, element) for fill in (-math.inf, lowest) for adds in (False, True))

    def _closings(self) -> Iterator[Closing]:
        found = self._found
        if found.labels is not None:
            count = float(len(found.counted) if found.is_mean else 1)
            counts = dict.fromkeys(_nearest(count, each) for each in self._formats)
            formats = self._formats if found.is_mean else [self._wide]
            for each in product(formats, counts, (True, False) if found.is_mean else [True], (True, False)):
                yield Closing(*each)

    def _scales(self) -> Iterator[ScoreScale | None]:
        if self._found.scale == 1:
            yield None
            return
        for divides in (False, True):
            for factor in self._constants(self._found.scale ** (-1 if divides else 1)):
                yield from (ScoreScale(factor, divides, each) for each in self._formats)
                if not divides and self._found.live.all():
                    yield ScoreScale(factor, divides, self._wide, is_fused=True)

    def _constants(self, measured: float) -> list[float]:
        """Numbers that people write, which are near this one; and then its neighbours in the input's format."""
        element = self._formats[-1]
        ulp = math.ldexp(1, math.frexp(measured)[1] - element.precision)
        written = [float(f"{measured:.{digits}g}") for digits in (1, 2, 3)]
        written += [1 / float(f"{1 / measured:.{digits}g}") for digits in (1, 2, 3)]
        written += [max(1, round(measured**power) + step) ** (1 / power) for power in (2, -2) for step in (0, -1, 1)]
        near = [_nearest(each, self._wide) for each in written if abs(each - measured) < 3 * ulp]
        return list(dict.fromkeys([*near, *(_nearest(measured + steps * ulp, element) for steps in (0, -1, 1, -2, 2))]))


def _nearest(value: float, format: Format) -> float:
    return float(nearest(np.array(value), format))
