"""Classes of outputs. All outputs are given the same arguments, and those that give other results are set apart."""

import math

import numpy as np

from fprev.model.functions.routine import ValueKind
from fprev.model.numerics.formats import Array
from fprev.probe.functions.elementwise.arguments import Columns, joined, unlike
from fprev.probe.functions.subject import AnsweredCall, Subject
from fprev.probe.symptoms import Refusal, Symptom

_MOST_CLASSES = 8
ALIKE = "one value in all elements"


class TooManyClasses(Exception):
    """The outputs are computed in many ways, as when each has a weight of its own."""


class OutputGrouping:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        #: The class of each output, in C order.
        self.places = np.zeros(math.prod(subject.domain.result_shape), np.intp)
        self.firsts = np.zeros(1, np.intp)  #: an output of each class
        self._columns = [np.empty(0, ValueKind.holding(each).dtype) for each in subject.domain.dtypes]
        self._results = np.empty((1, 0), ValueKind.holding(subject.domain.result).dtype)
        #: The calls that set outputs apart, by their places in an example.
        self.splits: list[int] = []

    def example(self, output: int) -> AnsweredCall:
        """All arguments that have been tried, and what this output gave."""
        return AnsweredCall(self._columns, self._results[self.places[output]])

    @property
    def examples(self) -> list[AnsweredCall]:
        """One for each class."""
        return [AnsweredCall(self._columns, each) for each in self._results]

    def tell(self, columns: Columns) -> None:
        """Makes a call for each of these arguments."""
        start = self._results.shape[1]
        self._columns = joined(self._columns, columns)
        self._results = np.pad(self._results, [(0, 0), (0, len(columns[0]))])
        for turn, arguments in enumerate(zip(*columns, strict=True), start):
            result = self._subject(arguments, ALIKE).result.ravel()
            expected = result[self.firsts][self.places]
            if result.tobytes() != expected.tobytes() and unlike(result, expected).any():
                if unlike(result, self._subject(arguments, ALIKE).result.ravel()).any():
                    raise Refusal(Symptom.UNSTEADY)
                self._split(result)
                self.splits.append(turn)
            self._results[:, turn] = result[self.firsts]

    def _split(self, result: Array) -> None:
        bits = np.where(np.isnan(result), np.nan, result).view(f"i{result.itemsize}")
        by_result = np.unique(bits, return_inverse=True)[1]
        _, firsts, places = np.unique(
            by_result * len(self.firsts) + self.places, return_index=True, return_inverse=True
        )
        if len(firsts) > _MOST_CLASSES:
            raise TooManyClasses
        self._results = self._results[self.places[firsts]]
        self.firsts = firsts
        self.places = places
