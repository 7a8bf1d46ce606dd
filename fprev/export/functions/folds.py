"""A fold, as in Welford's method, as a loop over its table of steps."""

import numpy as np

from fprev.export.functions.indices import index_in_row
from fprev.export.functions.routines import RoutineWriter
from fprev.model.functions.nodes import ArrayType, Folded
from fprev.model.functions.routine import Routine


def fold_statements(routines: RoutineWriter, node: Folded, source: str, type: ArrayType, result: str) -> list[str]:
    """Statements that fold each row of the array ``source``, and fill ``result``."""
    dialect, spelling = routines.dialect, routines.spelling
    steps = node.steps.values
    scalar = spelling.types[type.kind]
    parts = range(node.parts)
    held = f"{result}_parts"
    zero = dialect.literal(0.0, type.kind.as_format)

    def parts_of(accumulator: str) -> list[str]:
        return [f"{held}[{accumulator} * {node.parts} + {part}]" for part in parts]

    def step_by(routine: Routine) -> list[str]:
        is_update = node.takes_element(routine)
        taken = (
            [f"{source}[{index_in_row(dialect, type.shape, node.axes, 'other')}]"] if is_update else parts_of("other")
        )
        calls = (routines.call(routine, [*parts_of("into"), *taken], part) for part in parts)
        lines = [spelling.constant(f"new{part}", scalar, call) for part, call in enumerate(calls)]
        lines += [dialect.assign(own, f"new{part}") for part, own in enumerate(parts_of("into"))]
        return lines if is_update else lines + [dialect.assign(each, zero) for each in taken]

    each_step = []
    for column, name in enumerate(("way", "into", "other")):
        each_step.append(
            dialect.declare_index(name, spelling.entry(routines.entry("STEPS", steps, f"3 * k + {column}")))
        )
    for number, routine in enumerate(node.routines):
        each_step += dialect.block("if", f"way == {number}", *step_by(routine))

    is_merge = ~np.array([node.takes_element(each) for each in node.routines])[steps[:, 0]]
    size = (1 + int(max(steps[:, 1].max(), steps[is_merge, 2].max(initial=0)))) * node.parts
    rows = type.size // int(np.count_nonzero(~is_merge))
    each_row = dialect.counted("k", size, [dialect.assign(f"{held}[k]", zero)])
    each_row += dialect.counted("k", len(steps), each_step)
    each_row += [dialect.assign(f"{result}[{part * rows} + i]", f"{held}[{part}]") for part in parts]
    allocation = routines.using(spelling.new_array(held, scalar, size))
    return [allocation, *dialect.counted("i", rows, each_row), *([spelling.freeing(held)] if spelling.freeing else [])]
