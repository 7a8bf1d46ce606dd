"""The text of `fprev show`: signs in the outline, and the outputs of each class."""

import re
from dataclasses import replace

import numpy as np
import pytest

import fprev
from fprev.model.numerics.formats import FLOAT32
from fprev.model.numerics.rounding import Rounding
from fprev.model.problem.maps import MAPS
from fprev.model.summation.arithmetic import Scale
from fprev.model.summation.outputs import OutputMap
from fprev.render.outline import Notation, outline
from fprev.render.report import class_lines, report
from tests.support import ROOT, specs

TREES = ROOT / "trees" / "intel-xeon-6-106"


@pytest.mark.parametrize(
    "target, options, expected",
    [
        ("(x * np.float32(-0.3)).cumsum()[-1]", {"n": 3}, "sum = -0.3*x[0] - 0.3*x[1] - 0.3*x[2]"),
        ("x[0] - x[1] + x[2]", {"inputs": [(3,)]}, "sum = x[0] - x[1] + x[2]"),
        ("np.diff(x)", {"inputs": [(5,)]}, "sum = -x[0] + x[1]"),
    ],
)
def test_the_outline_has_each_terms_sign(target, options, expected):
    assert outline(Notation(fprev.reveal(target, **options))) == [expected]


def test_maps_are_described_from_their_rows(monkeypatch):
    spec = fprev.reveal("np.sqrt(((x - y) ** 2).sum())", inputs=[(2,), (2,)])
    for name, notation, noun in (("square", "sq({})", "second power"), ("root", "{}^0.5", "half power")):
        monkeypatch.setitem(vars(MAPS[name]), "notation", notation)
        monkeypatch.setitem(vars(MAPS[name]), "noun", noun)
    text = report(spec)
    assert "the second powers of x[:] - y[:]" in text and "(sq(d[0])) + (sq(d[1]))" in text
    assert "its half power is the nearest float32" in text and "square" not in text


def test_a_scaling_is_noted_even_if_no_addition_is_without_it():
    spec = fprev.reveal("x[0] + x[1]", n=2)
    negating = (Scale((Rounding(FLOAT32),), constant=-1.0),)
    arithmetic = spec.arithmetic.changed(spec.tree.root, lambda step: replace(step, scales=negating))
    (line,) = outline(Notation(specs.make_spec(spec.domain, spec.tree, arithmetic)))
    assert line.startswith("sum = x[0] + x[1] [") and "by -1" in line


def indices(text, size):
    if text == ":" or text.startswith("all"):
        return list(range(size))
    spans = re.findall(r"(\d+)(?:-(\d+))?(?: step (\d+))?", text)
    return [i for first, last, step in spans for i in range(int(first), int(last or first) + 1, int(step or 1))]


def listed_classes(lines, shape, separator):
    """Each output's class, read back from the list."""
    found = np.zeros(shape, int)
    for line in lines:
        if head := re.match(r"  (\d+)\. ", line):
            number = int(head[1])
        elif line.startswith(" " * 7):
            found[np.ix_(*map(indices, line.strip(" []").split(separator), shape))] += number
    return found - 1


def test_show_full_lists_every_output_of_each_class(cli):
    spec = fprev.load(TREES / "numpy.matmul-float64-shape-11-100-11.json")
    grid = (np.arange(131)[:, None] ** 2 // 50 % 5 + np.arange(67) ** 2 // 50) % 3
    large = specs.make_spec(replace(spec.domain, shape=(131, 100, 67)), spec.tree, spec.arithmetic)
    replace(large, classes=spec.classes, outputs=OutputMap.from_grid(grid).renumbered()).save("s.json")
    assert ", ... x " in cli("show s.json").out
    lines = cli("show s.json --full").out.partition("output (0, 0) is in")[0].splitlines()
    assert np.array_equal(listed_classes(lines, grid.shape, " x "), fprev.load("s.json").outputs.grid())


def test_the_full_list_where_the_wiring_was_found_from_outside():
    spec = fprev.reveal("x[1:] - x[:-1]", inputs=[(9, 30)])
    classes = np.random.default_rng(0).integers(2, size=spec.domain.result_shape)
    outputs = OutputMap.from_grid(spec.domain.wiring.result.matrix(classes))
    lines = class_lines(replace(spec, classes=spec.classes * 2, outputs=outputs), full=True)
    assert not spec.domain.wiring.line_nouns and np.array_equal(listed_classes(lines, classes.shape, ", "), classes)
