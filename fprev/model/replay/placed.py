"""Replaying a plain sum from its operand as that lies, which spares copying it into rows of terms."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fprev.model.numerics.formats import Array, Floats, Format, convert
from fprev.model.problem.domain import Domain
from fprev.model.problem.operands import carrier_of
from fprev.model.problem.strands import Gaps
from fprev.model.replay import program
from fprev.model.summation.outputs import OutputMap
from fprev.model.system.core import THREADS, core


@dataclass(frozen=True)
class PlacedReplay:
    height: int
    carrier: Format
    #: For each class: its rows, and their sums.
    classes: list[tuple[Array, core.PlacedSums]]

    @staticmethod
    def of(domain: Domain, programs: Mapping[int, program.Program], outputs: OutputMap) -> "PlacedReplay | None":
        """Returns None unless each output only adds elements, in additions that the processor has."""
        wiring = domain.wiring
        is_of_elements = len(wiring.operands) == 1 and not domain.graph.term
        if not is_of_elements or wiring.gaps is not Gaps.SKIPPED or wiring.negated_of(np.zeros(1, int)) is not None:
            return None
        if not all(each.native.can_be_a_network and not each.arithmetic.finish.maps for each in programs.values()):
            return None
        classes = []
        for number, each in programs.items():
            rows = np.flatnonzero(outputs.among([number]))
            classes.append((rows, core.PlacedSums(each.native, *wiring.stencil(rows))))
        return PlacedReplay(domain.grid[0], carrier_of(domain), classes)

    def results(self, x: Array) -> Floats:
        """Returns them as rows, in one column."""
        x = convert(x, self.carrier)
        results = np.empty((self.height, 1))
        for rows, sums in self.classes:
            own = results if len(rows) == self.height else np.empty((len(rows), 1))
            sums.fill(x, program.KERNELS, THREADS, own)
            if own is not results:
                results[rows] = own
        return results
