"""Windows as the rows of a matrix, on which any recipe can be run, and held to what the target gave."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fprev.model.functions.building import FormulaBuilder, Handle, sum_domain
from fprev.model.functions.routine import ValueKind
from fprev.model.numerics.formats import Array, Floats, Format, convert, differ, same_bits, widen
from fprev.model.numerics.rounding import nearest
from fprev.probe.functions.norms.inputs import NormBatch, watched_of
from fprev.probe.functions.norms.outline import Outline
from fprev.probe.functions.norms.recipe import Method, NormRecipe
from fprev.probe.functions.subject import Subject


class Prediction(NamedTuple):
    total: Array  #: of the squares
    outputs: Floats


class Sheet:
    """Some windows, with the elements, weights and biases of their watched outputs."""

    def __init__(self, outline: Outline, x: Array, watched: Sequence[Array]) -> None:
        self.outline = outline
        self.x = x  #: or the variance and the mean, where those are given
        self.watched = watched
        self._moments: dict[tuple[Method, bool], list[Array]] = {}

    @staticmethod
    def of(outline: Outline, batch: NormBatch) -> "Sheet":
        def held(values: Floats, number: int) -> Array:
            return convert(values, ValueKind.holding(outline.domain.dtypes[number]).as_format)

        x = held(outline.windows.rows(batch.arrays[0]), 0)
        others = [held(watched_of(outline, batch, each), each.number) for each in outline.parameters]
        watched = [np.take_along_axis(x, batch.watched, axis=1), *others]
        if outline.running:
            x = np.hstack([held(watched_of(outline, batch, each)[:, :1], each.number) for each in outline.running])
        return Sheet(outline, x, watched)

    def only(self, rows: Array) -> "Sheet":
        return Sheet(self.outline, self.x[rows], [each[rows] for each in self.watched])

    def predicted(self, recipe: NormRecipe) -> Prediction:
        total, *means = self._moments_by(recipe.method, recipe.flushes)
        arguments = [total, *means] if recipe.is_one_pass else [total]
        values = recipe.spread_routine(*_kinds_of(arguments))(*arguments)
        if recipe.applying:
            arguments = [self.watched[0], values, *means, *self.watched[1:]]
            values = recipe.applying_routine(self.outline, *_kinds_of(arguments))(*arguments)
        return Prediction(total, nearest(widen(values), self.outline.domain.result))

    def _moments_by(self, method: Method, flushes: bool) -> list[Array]:
        if self.outline.running:
            return [self.x[:, :1], self.x[:, 1:]]
        if (method, flushes) not in self._moments:
            x = Handle(0, self.x.shape, *_kinds_of([self.x]))
            builder = FormulaBuilder(sum_domain([1], [x], x.kind.as_format))
            handles = method.write(builder, x, (1,), flushes)
            values = builder.formula().values([self.x])
            self._moments[method, flushes] = [values[each.place] for each in handles]
        return self._moments[method, flushes]


def _kinds_of(arrays: Sequence[Array]) -> list[ValueKind]:
    return [ValueKind.FLOAT32 if each.dtype == np.float32 else ValueKind.FLOAT64 for each in arrays]


class Answered:
    """Some windows, with the target's watched outputs."""

    def __init__(self, sheet: Sheet, outputs: Floats) -> None:
        self.sheet = sheet
        self.outputs = outputs
        self._scores: dict[NormRecipe, tuple[float, int]] = {}

    @staticmethod
    def asking(subject: Subject, outline: Outline, batch: NormBatch, rows: Array) -> "Answered":
        """These windows of a batch, with the target's outputs."""
        calls, within = np.divmod(rows, outline.windows.count)
        calls, position = np.unique(calls, return_inverse=True)
        batch = batch.only(calls)
        results = widen([subject(each, "rows that magnify its roundings").result for each in batch.calls()])
        if outline.is_norm:
            by_window = outline.windows.rows(results.reshape(-1, *outline.windows.whole))
            results = np.take_along_axis(by_window, batch.watched, axis=1)
        kept = position * outline.windows.count + within
        return Answered(Sheet.of(outline, batch).only(kept), results.reshape(len(batch.watched), -1)[kept])

    @staticmethod
    def joined(parts: Sequence["Answered"]) -> "Answered":
        sheets = [each.sheet for each in parts]
        watched = [np.concatenate(each) for each in zip(*(sheet.watched for sheet in sheets), strict=True)]
        sheet = Sheet(sheets[0].outline, np.concatenate([each.x for each in sheets]), watched)
        return Answered(sheet, np.concatenate([each.outputs for each in parts]))

    def distance(self, recipe: NormRecipe) -> float:
        """How wrong the outputs are. It falls with each step that is got right."""
        return self._score(recipe)[0]

    def misses(self, recipe: NormRecipe) -> int:
        """The number of windows with an output that is wrong, if only in the sign of a zero."""
        return self._score(recipe)[1]

    def _score(self, recipe: NormRecipe) -> tuple[float, int]:
        if recipe not in self._scores:
            expected = self.sheet.predicted(recipe).outputs
            wrong = differ(expected, self.outputs)
            distance = _wrongness(expected[wrong], self.outputs[wrong], self.sheet.outline.domain.result).sum()
            self._scores[recipe] = float(distance), int((~same_bits(expected, self.outputs)).any(axis=1).sum())
        return self._scores[recipe]


def _wrongness(a: Floats, b: Floats, format: Format) -> Floats:
    """From 1 for neighbours. An output that is all error must not outweigh many that are nearly right."""
    with np.errstate(all="ignore"):
        relative = np.nan_to_num(np.abs(a - b) / np.maximum(np.abs(a), np.abs(b)), nan=1.0)
    return np.asarray(np.log2(np.log2(2 + relative * 2.0**format.precision)) + 0.5)
