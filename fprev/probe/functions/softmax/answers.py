"""What a target gave for chosen rows. Windows that ever answered a row differently are in different classes."""

from collections.abc import Callable
from itertools import compress
from typing import NamedTuple

import numpy as np

from fprev.model.causes import Cause
from fprev.model.numerics.formats import Array, Bools, convert, same_bits, widen
from fprev.model.summation.inner import Function
from fprev.probe.functions.softmax.machines import Rehearsal, kind_of
from fprev.probe.functions.softmax.recipe import SoftmaxRecipe
from fprev.probe.functions.softmax.rows import RowMaker, Rows
from fprev.probe.functions.softmax.spotting import POINTWISE, Spotted
from fprev.probe.functions.subject import Subject, TrialInput
from fprev.probe.symptoms import Symptom, Unmodelled

#: Elements in the rows of one kind that are asked about, and bounds on the number of those rows.
ASKED = 2**16, 12, 32
#: Outputs of a row that are kept, beside its chosen places.
_OTHER_COLUMNS = 8
#: A kernel has a body and a tail or two. With more classes, an output depends on something else.
_MOST_CLASSES = 8

#: Some rows, and the window that each is for.
Batch = tuple[Rows, Array]


class _RowAnswer(NamedTuple):
    x: Array
    window: int  #: whose mask and label the row was made for
    columns: Array
    kind: Cause | None  #: of special value, if it has any
    results: Array  #: the distinct ones
    result_of_window: Array


class RowSample(NamedTuple):
    """The answers of one class of windows."""

    rehearsal: Rehearsal
    results: Array
    kinds: list[Cause | None]

    def wrong(self, recipe: SoftmaxRecipe) -> Array:
        """For each row, whether the recipe gets any output wrong."""
        return np.asarray((~same_bits(widen(self.rehearsal(recipe)), self.results)).any(axis=1))

    @property
    def is_special(self) -> Bools:
        return np.array([kind is not None for kind in self.kinds])

    def failed_kinds(self, recipe: SoftmaxRecipe) -> set[Cause | None]:
        return set(compress(self.kinds, self.wrong(recipe)))


class WindowAnswers:
    """Where windows have masks or labels of their own, each row is for one of them, and all are taken for one class."""

    def __init__(self, subject: Subject, found: Spotted) -> None:
        self._subject = subject
        self._found = found
        self._answers: list[_RowAnswer] = []
        self.classes = np.zeros(found.slices.count, np.intp)

    def __len__(self) -> int:
        return len(self._answers)

    def maker(self, count: int) -> tuple[RowMaker, Array]:
        """A maker of so many rows, and the window that each is for."""
        found, domain, random = self._found, self._found.domain, self._subject.random
        sizes = found.live[found.counted].sum(axis=1)
        windows = random.choice(found.counted, count, p=sizes / sizes.sum())
        labels = None if found.labels is None else found.labels[windows]
        formats = domain.dtypes[0], domain.result, kind_of(found).as_format
        return RowMaker(found.function, found.scale, *formats, found.live[windows], labels, random), windows

    def count(self, elements: int, fewest: int, most: int) -> int:
        """The number of rows that hold so many elements, within bounds."""
        return int(np.clip(elements // self._found.slices.length, fewest, most))

    def rows(self, make: Callable[[RowMaker], Rows], count: int, aim: SoftmaxRecipe | None = None) -> Batch:
        """So many rows, aimed at the ties that any recipe in ``aim`` would meet."""
        maker, windows = self.maker(count)
        if aim is None:
            return make(maker), windows
        return maker.aimed(make, lambda x: self.rehearsal(x, windows).first_pass(aim)), windows

    def _columns(self, rows: Rows, windows: Array) -> Array:
        """The outputs of each row that are read."""
        found = self._found
        if found.labels is not None:
            return np.asarray(found.labels[windows, None])
        if found.function is Function.LOGSUMEXP:
            return np.zeros((len(windows), 1), np.intp)
        others = self._subject.random.integers(found.slices.length, size=(len(windows), _OTHER_COLUMNS))
        return np.hstack([rows.places[:, :2], others])

    def rehearsal(self, x: Array, windows: Array, columns: Array | None = None) -> Rehearsal:
        labels = self._found.labels
        return Rehearsal(
            self._found, x, self._found.live[windows], columns if labels is None else labels[windows, None]
        )

    def ask(self, rows: Rows, windows: Array, kind: Cause | None = None) -> None:
        found = self._found
        held = convert(rows.x, kind_of(found).as_format)
        for x, window, columns in zip(held, windows.tolist(), self._columns(rows, windows), strict=True):
            results = self._results(x, window, columns)
            if found.is_uniform:
                bits = np.where(np.isnan(results), np.nan, results).view(np.int64)
                is_alike = (bits == bits[0]).all()
                firsts, numbers = ([0], self.classes * 0) if is_alike else _distinct(bits)
            else:
                firsts, numbers = [0 if found.is_total else window], self.classes * 0
            self._answers.append(_RowAnswer(x, window, columns, kind, results[firsts], numbers))
            if len(firsts) > 1:
                self.classes = _distinct(np.column_stack([self.classes, numbers]))[1]
            if self.classes.max() >= _MOST_CLASSES:
                raise Unmodelled(Symptom.WINDOWS_UNLIKE, function=found.function)

    def keep_as_failures(self, is_wrong: Bools) -> None:
        """Any later formula has to explain these answers too."""
        for answer in compress(self._answers, is_wrong):
            self._subject.failures.append(TrialInput("chosen scores", [self._input(answer.x, answer.window)]))

    def _input(self, x: Array, window: int) -> Array:
        rows = x[None]
        if self._found.is_total:
            rows = self._found.quiet()
            rows[window] = x
        return self._found.slices.array(rows)

    def _results(self, x: Array, window: int, columns: Array) -> Array:
        found = self._found
        result = self._subject([self._input(x, window)], "chosen scores").result
        if found.is_total:
            return widen(result.reshape(1, 1))
        by_window = found.slices.matrix(result)
        return widen(by_window[:, columns] if found.function in POINTWISE else by_window)

    def sample(self, number: int) -> RowSample:
        """All the answers of one class."""
        member = int((self.classes == number).argmax())
        x, windows, columns, kinds, results, numbers = zip(*self._answers, strict=True)
        own = [each[of_window[member]] for each, of_window in zip(results, numbers, strict=True)]
        return RowSample(self.rehearsal(np.array(x), np.array(windows), np.array(columns)), np.array(own), list(kinds))


def _distinct(lines: Array) -> tuple[Array, Array]:
    """The first of each distinct line, and each line's number among those."""
    whole = np.ascontiguousarray(lines).view(f"V{lines.itemsize * lines.shape[1]}").ravel()
    return np.unique(whole, return_index=True, return_inverse=True)[1:]
