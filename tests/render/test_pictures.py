"""What pictures show, and that they fit a screen."""

import re
import shutil
import struct
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import networkx
import numpy as np
import pytest

import fprev
from fprev.model.numerics.formats import FLOAT16, FLOAT32
from fprev.model.numerics.rounding import Flush, Rounding
from fprev.model.problem.domain import Domain
from fprev.model.problem.graph import Mapped
from fprev.model.problem.layout import Layout
from fprev.model.problem.maps import MAPS
from fprev.model.problem.reductions import Op
from fprev.model.summation.arithmetic import Arithmetic, Finish, Scaling, Step
from fprev.model.summation.tree import Tree
from fprev.render.picture.diff_scene import diff_scene
from fprev.render.picture.layout import Arrangement, size_of
from fprev.render.picture.scene import Symbol
from fprev.render.picture.spec_scene import spec_scene
from tests.support import ROOT, specs, trees

TREES = ROOT / "trees"
TIMES = "\N{MULTIPLICATION SIGN}"


def text_of(subject, **options):
    svg = fprev.draw(subject, **options)._repr_mimebundle_()["image/svg+xml"]
    return "\n".join(each.text or "" for each in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text"))


def last_addition(spec):
    root = spec_scene(spec).panels[0].root
    return root.inputs[0] if root.symbol is Symbol.ENDING else root


def assert_fits_a_screen(subject, tmp_path):
    fprev.draw(subject).save(tmp_path / "picture.png")
    width, height = struct.unpack(">II", (tmp_path / "picture.png").read_bytes()[16:24])
    assert width <= 1920 and height <= 1080


def test_a_million_terms(million, tmp_path):
    assert_fits_a_screen(million, tmp_path)
    text = text_of(million)
    for words in (
        "8,192 blocks added pairwise",
        "8 lanes added pairwise",
        f"{TIMES}8, each 1 further on",
        "running sum",
    ):
        assert words in text


def test_a_tensor_core(tmp_path):
    spec = fprev.reveal("sim.matmul", dtype="float16", shape=(4, 4096, 4))
    assert_fits_a_screen(spec, tmp_path)
    text = text_of(spec)
    assert "255 steps of 17 inputs" in text and "SIMULATED" in text and "fused unit: all inputs in one step" in text
    assert [each.lines[0] for each in last_addition(spec).inputs[1:]] == list(map(str, range(16, 32)))


@pytest.mark.parametrize("n", [12, 5000])
def test_a_diff(n, tmp_path):
    found = fprev.diff(fprev.reveal("numpy.sum", n=n), fprev.reveal("np.cumsum(x)[-1]", n=n))
    assert_fits_a_screen(found, tmp_path)
    assert text_of(found).count("here: adds terms") == 2 and "where they part" in text_of(found)


def test_diffs_of_arithmetic_of_equals_and_of_other_sizes():
    chain, wide = (fprev.reveal(text, n=99) for text in ("x.cumsum()[-1]", "x.astype(float).cumsum()[-1].astype('f4')"))
    assert "+ float64" in text_of(fprev.diff(chain, wide))
    assert text_of(fprev.diff(chain, chain)).count("98 additions in turn") == 2
    assert "different: shape" in text_of(fprev.diff(chain, fprev.reveal("numpy.sum", n=9)))


def marks(found):
    return [
        [(each.symbol, " ".join(each.lines)) for each in panel.root.walk() if each.is_marked]
        for panel in diff_scene(found).panels
    ]


@pytest.mark.parametrize("n", [12, 100])
def test_a_difference_after_the_last_addition_is_marked_there(n):
    total, mean = (fprev.reveal(name, n=n) for name in ("numpy.sum", "numpy.mean"))
    ours, theirs = marks(fprev.diff(total, mean))
    assert ours == [(Symbol.ENDING, "the total is the result")]
    assert theirs == [(Symbol.ENDING, f"divided by {n} and rounded to float32")]
    assert marks(fprev.diff(mean, total)) == [theirs, ours]


def test_a_narrowing_is_marked_as_the_ending_wherever_the_spec_writes_it():
    plain = plain_spec(trees.chain(9))
    narrowed = plain.arithmetic.changed(plain.tree.root, lambda step: step.then_rounded(Rounding(FLOAT16)))
    found = fprev.diff(plain, specs.make_spec(plain.domain, plain.tree, narrowed))
    assert marks(found) == [[(Symbol.ENDING, "the total is the result")], [(Symbol.ENDING, "rounded to float16")]]


def test_marked_additions_with_one_name_say_how_they_differ():
    plain = plain_spec(trees.chain(9))
    flushing = plain.arithmetic.with_step(12, Step((Rounding(FLOAT32, flush=list(Flush)[-1]),)))
    ours, theirs = diff_scene(fprev.diff(plain, specs.make_spec(plain.domain, plain.tree, flushing))).panels
    assert "keeps subnormals" in ours.heading[-1] and "flushes subnormals" in theirs.heading[-1]


@pytest.mark.parametrize(
    "finish, words",
    [
        (Finish((Rounding(FLOAT32),)), None),
        (Finish((Rounding(FLOAT16),)), "rounded to float16"),
        (Finish((Rounding(FLOAT32),), Scaling.MULTIPLY, 0.25), "multiplied by 0.25 and rounded to float32"),
        (
            Finish((Rounding(FLOAT32),), maps=(Mapped(MAPS["root"], roundings=(Rounding(FLOAT32),)),)),
            "square root, rounded to float32",
        ),
    ],
)
def test_the_final_rounding_or_scaling_is_drawn_below_the_root(finish, words):
    spec = plain_spec(trees.chain(9))
    spec = replace(spec, classes=(replace(spec.classes[0], arithmetic=replace(spec.arithmetic, finish=finish)),))
    root = spec_scene(spec).panels[0].root
    assert (" ".join(root.lines) if root.symbol is Symbol.ENDING else None) == words
    assert spec_scene(spec, spec.tree.root - 1).panels[0].root.symbol is Symbol.ADDITION


def plain_spec(parents):
    tree = Tree(parents)
    steps = (np.arange(len(parents)) >= tree.n).astype(np.int32)
    arithmetic = Arithmetic.canonical([Step(), Step((Rounding(FLOAT32),))], steps, Finish((Rounding(FLOAT32),)))
    return specs.make_spec(Domain(Op.SUM, (tree.n,), (FLOAT32,), (Layout(),), FLOAT32), tree, arithmetic)


def terms_in(glyph):
    """Read from the picture's own words."""
    if glyph.symbol is Symbol.TERM and len(glyph.lines) == 1:
        return 1
    stated = re.search(r"([\d,]+) terms(?! added)", "\n".join(glyph.lines))
    return int(stated[1].replace(",", ""))


def copies_of(glyph):
    return int(re.match(rf"{TIMES}([\d,]+),", glyph.edge)[1].replace(",", "")) if glyph.copies > 1 else 1


@pytest.mark.parametrize("seed", range(30))
def test_every_glyph_accounts_for_its_terms_and_none_overlap(seed):
    random = np.random.default_rng(seed)
    parents = [trees.regular, trees.regular, trees.irregular][seed % 3](int(random.integers(49, 3000)), random)
    spec = plain_spec(parents)
    for subtree in (None, spec.tree.root):
        (panel,) = spec_scene(spec, subtree).panels
        assert terms_in(panel.root) == spec.tree.n
        for glyph in panel.root.walk():
            if glyph.inputs and not any("others" in each.lines[0] for each in glyph.inputs):
                assert terms_in(glyph) == sum(terms_in(each) * copies_of(each) for each in glyph.inputs)
        layout = Arrangement(panel)
        assert layout.width < 1200 and layout.height < 650
        boxes = np.array([[*centre, *size_of(glyph)] for glyph, centre in layout.centres.items()])
        apart = np.abs(boxes[:, None, :2] - boxes[:, :2]) >= (boxes[:, None, 2:] + boxes[:, 2:]) / 2
        assert np.count_nonzero(~apart.any(axis=2)) == len(boxes)


def test_ranges_follow_the_order_of_addition():
    dots = "\N{HORIZONTAL ELLIPSIS}"
    assert f"0, 1, {dots}, 99" in text_of(plain_spec(trees.chain(100)))
    assert f"99, 98, {dots}, 0" in text_of(plain_spec(trees.chain(100, reverse=True)))
    assert "100 terms, some out of order" in text_of(
        plain_spec(trees.with_swap(trees.chain(100), np.random.default_rng(0))[0])
    )


def test_a_small_tree_is_drawn_whole_and_kinds_of_addition_differ_in_form():
    spec = fprev.load(TREES / "intel-xeon-6-106" / "numpy.dot-float32-shape-1000.json")
    glyphs = list(spec_scene(spec).panels[0].root.walk())
    assert {each.symbol for each in glyphs} >= {Symbol.FMA, Symbol.ADDITION} and any(each.is_odd for each in glyphs)
    assert "other precision or rounding" in text_of(spec) and "fused multiply-add" in text_of(spec)
    whole = spec_scene(spec, spec.tree.lca(992, 999)).panels[0].root
    assert [each.lines for each in whole.walk() if each.symbol is Symbol.TERM] == [[str(i)] for i in range(992, 1000)]
    assert sum(each.is_odd for each in whole.walk()) == 7


def test_a_bias_stands_where_it_is_added_and_does_not_hide_fused_products():
    first = spec_scene(fprev.reveal("sim.addmm", device="a100", dtype="float16", shape=(4, 100, 4))).panels[0].root
    (holder,) = [each for each in first.walk() if ["c"] in [it.lines for it in each.inputs]]
    assert holder.lines[0] == "9 inputs in one step" and holder.edge == "to start"
    last = spec_scene(fprev.load(next(TREES.glob("*/torch.linear*.json")))).panels[0].root
    assert [(each.symbol, each.lines[0]) for each in last.inputs] == [
        (Symbol.FMA, "55 additions in turn"),
        (Symbol.TERM, "c"),
    ]


def test_a_lopsided_tree_is_not_called_pairwise():
    builder = trees.Builder(200)

    def split(leaves):
        cut = round(0.62 * len(leaves))
        return leaves[0] if len(leaves) == 1 else builder.join([split(leaves[:cut]), split(leaves[cut:])])

    split(range(200))
    assert "added in a tree, " in spec_scene(plain_spec(builder.parents)).panels[0].root.lines[0]


def test_classes_get_a_map():
    spec = fprev.load(TREES / "intel-xeon-6-106" / "numpy.matmul-float64-shape-11-100-11.json")
    found = spec_scene(replace(spec, at=(10, 10))).class_map
    assert (found.rows, found.columns) == (["rows 0-7", "rows 8-10"], ["columns 0-7", "columns 8-10"])
    assert (found.classes, found.drawn) == ([[1, 2], [1, 3]], 3)
    assert "class 2 is drawn" in text_of(spec, at=(0, 9))


@pytest.mark.parametrize("n", [12, 5000])
def test_each_kind_of_file_needs_no_dot_program_and_keeps_text_as_text(cli, n, monkeypatch):
    label, dot = 'a "<b>" &amp; $x^$ \\N \\ \x1b[31m \N{HIRAGANA LETTER A}', shutil.which("dot")
    replace(fprev.reveal("numpy.dot", n=n), target=label).save("s.json")
    monkeypatch.setenv("PATH", "")
    assert "\x1b" not in cli("show s.json").out
    assert cli("show s.json -o t.dot -o t.graphml -o t.txt -o t.svg -o t.png -o t.pdf").status == 0
    assert networkx.read_graphml("t.graphml").number_of_edges() == 2 * n - 2
    assert Path("t.png").read_bytes()[1:4] == b"PNG" and Path("t.pdf").read_bytes()[:4] == b"%PDF"
    drawn = [Path("t.svg").read_bytes()] + ([subprocess.check_output([dot, "-Tsvg", "t.dot"])] if dot else [])
    for svg in drawn:
        assert label.replace("\x1b", "\\x1b") in "".join(ElementTree.fromstring(svg).itertext())


def test_opening_a_subtree(cli, million):
    million.save("s.json")
    assert cli("show s.json --subtree 0,112 -o lane.dot").status == 0
    assert re.findall(r"n0_\d+ \[label=(\d+)", Path("lane.dot").read_text()) == list(map(str, range(0, 120, 8)))
    assert "from 0 to 1999998" in cli("show s.json --subtree 5000000 -o t.svg").err
    assert "add -o" in cli("show s.json --subtree 5").err
