"""The outputs that are still thought to be of one class."""

from fprev.model.numerics.formats import Floats
from fprev.model.summation.outputs import OutputMap
from fprev.probe.calling.groups import Cell, Groups
from fprev.probe.calling.slots import Slots

#: With fewer slots than this, more of them are worth having to share columns.
_FEW_COLUMNS = 16


class Members:
    """The group of one output, which stands for the class."""

    def __init__(self, groups: Groups, cell: Cell) -> None:
        self.groups = groups
        self.caller = groups.caller
        self.cell = cell

    @property
    def number(self) -> int:
        return self.groups.map.class_at(*self.cell)

    @property
    def outputs(self) -> OutputMap:
        return self.groups.map.only([self.number])

    def __len__(self) -> int:
        return self.groups.map.count(self.number)

    def slots(self, own_columns: bool | None = None) -> Slots:
        """Slots among these outputs. By default each has its own column, unless those are few and the rows many."""
        slots = Slots.among(self.caller, self.groups.map, [self.number], own_columns is not False)[self.number]
        if own_columns is None and slots.width < _FEW_COLUMNS:
            shared = self.slots(own_columns=False)
            return shared if shared.width >= _FEW_COLUMNS else slots
        return slots

    def include(self, slots: Slots) -> bool:
        return bool((self.groups.map.classes_at(slots.rows, slots.columns) == self.number).all())

    def observe(self, x: Floats, y: Floats, description: str, keep: bool = True) -> float:
        """The result in that output. Those that differ from it leave the class.

        Unless the input was made for this class alone, ``keep`` it, for other classes to be held to.
        """
        results = self.groups.observe(x, y, description, keep)
        return float(results[self.number])
