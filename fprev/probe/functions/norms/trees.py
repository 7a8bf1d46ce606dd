"""Trees for the sums of a window, where its squares have not shown one."""

import numpy as np

from fprev.inputs.positive import Triple
from fprev.model.numerics.formats import Bools
from fprev.model.plans.building import tree_of
from fprev.model.plans.plan import Join, Loop, Take
from fprev.model.summation.inner import Function
from fprev.model.summation.tree import Tree
from fprev.probe.functions.norms.outline import Outline, Windows
from fprev.probe.functions.orders import Fold, usual_trees
from fprev.probe.functions.subject import Subject
from fprev.probe.positive.triples import tree_by_triples, working_probe

_THREADS = (2, 3, 4, 6, 8, 12, 16)
#: Each term takes a few calls of its own, which is too long to wait for what may be no sum at all.
_MOST_PROBED = 2**13


def likely_trees(windows: Windows) -> list[Tree]:
    """The usual ones, and those of a batch norm: a share for each thread, or vectors along each image."""
    length = windows.length
    places = np.arange(length)
    plans = []
    for threads in _THREADS:
        shares = places // -(-length // threads)
        plans.append(Loop((Take(tuple(shares.tolist())), *Fold.IN_TURN.joins(range(threads)))))
    within = places % windows.run
    for lanes in (8, 16):
        slots = np.where(within < windows.run - windows.run % (2 * lanes), within % lanes, lanes)
        plans.append(Loop((Take(tuple(slots.tolist())), *Fold.IN_TURN.joins(range(lanes)), Join(0, lanes))))
    return list(dict.fromkeys([*usual_trees(length), *(tree_of(each, length) for each in plans)]))


def tree_of_the_mean(subject: Subject, outline: Outline) -> Tree | None:
    """Two huge elements cancel, and absorb a third unless they meet first. A zero's output then shows the mean."""
    windows = outline.windows
    if outline.function is not Function.LAYER_NORM or not 3 < windows.length <= _MOST_PROBED:
        return None
    exponent = min(40, outline.own.max_exponent)
    huge, small = 2.0**exponent, 2.0 ** max(-20, -exponent + 4)

    def probe(triple: Triple) -> Bools:
        rows = np.zeros((windows.count, windows.length))
        rows[:, list(triple)] = huge, -huge, small
        arrays = outline.neutral(windows.arrays(rows)[0])
        if outline.weight:
            arrays[outline.weight.number] = 2.0**15  # or float16 could not hold that output
        outputs = windows.rows(subject(arrays, "two elements that cancel").result.reshape(1, *windows.whole))
        return np.asarray(outputs[:1, min({0, 1, 2, 3} - set(triple))] != 0)

    if not working_probe([probe], windows.length, subject.random):
        return None
    found = tree_by_triples(subject.caller, probe, windows.length, subject.random)
    return found[0] if found else None
