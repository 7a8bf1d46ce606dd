"""Why two computations differ. Each difference is planted, since what a library does depends on the processor."""

import json
import pickle
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fprev
from fprev.model.numerics.formats import BFLOAT16, FLOAT32, FLOAT64
from fprev.model.numerics.rounding import Flush, Mode, Rounding
from fprev.model.summation.record import OutputClass
from fprev.model.summation.tree import Tree
from fprev.render.diff_report import diff_text
from fprev.targets.data_files import read_operands
from fprev.targets.options import Options
from fprev.targets.request import resolve
from tests.probe.test_refusals import neumaier
from tests.support import hidden, trees
from tests.support.hidden import Hidden, bits

KERNELS = """
import ctypes, ctypes.util
import numpy as np

fma = ctypes.CDLL(ctypes.util.find_library("m")).fma
fma.restype, fma.argtypes = ctypes.c_double, [ctypes.c_double] * 3

def fused(x, y):
    return fma(x[2], y[2], fma(x[1], y[1], x[0] * y[0]))

def last_row_backwards(a, b):
    return np.append(np.cumsum(a * b, 1)[:-1, -1], np.cumsum((a * b)[-1, ::-1])[-1])
"""
CHAIN, BACKWARDS = "x.cumsum()[-1]", "x[::-1].cumsum()[-1]"
BY_THREADS = "(x if torch.get_num_threads() == 1 else x.flip(0)).cumsum(0)[-1]"
BY_ALIGNMENT = "x[:: 1 if x.ctypes.data % 16 == 0 else -1].cumsum()[-1]"
NORM = "np.sqrt(np.square(x).cumsum()[-1])"

#: After publicly reported surprises: the two targets, the options of both, those of B alone, and the cause.
#: NumPy's pairwise sum is plain C, with one order on every processor.
QUESTIONS = {
    "column": ("np.stack([x, x], 1)[:, 0].sum()", "np.stack([x, x], 1).sum(0)[0]", {"n": 1000}, {}, "order"),
    "zeros appended": ("numpy.sum", "np.append(x, np.zeros(24, x.dtype)).sum()", {"n": 1000}, {}, "order"),
    "cumsum": ("numpy.sum", CHAIN, {"n": 1000, "dtype": "float64"}, {}, "order"),
    "libraries": (BACKWARDS, "torch.sum", {"n": 1000}, {}, "order"),
    "rows": ("np.cumsum(x * y, 1)[:, -1]", "planted.py:last_row_backwards", {"shape": (3, 9)}, {}, "order"),
    "fma": ("(x * y).cumsum()[-1]", "planted.py:fused", {"n": 3, "dtype": "float64"}, {}, "fma"),
    "threads": (
        BY_THREADS,
        BY_THREADS,
        {"n": 9, "dtype": "float64", "backend": "torch", "settings": {"threads": 1}},
        {"settings": {"threads": 2}},
        "order",
    ),
    "bfloat16": (
        "x[0] + x[1] + x[2]",
        "x[2] + x[1] + x[0]",
        {"n": 3, "dtype": "bfloat16", "backend": "jax"},
        {},
        "order",
    ),
    "float16": (CHAIN, "np.float16(x.cumsum(dtype='f4')[-1])", {"n": 5000, "dtype": "float16"}, {}, "precision"),
    "compensated": (
        "sum(x[1:], x[0])",
        f"{neumaier.__module__}:neumaier",
        {"n": 20, "dtype": "float64"},
        {},
        "compensation",
    ),
    "norm": (NORM, "np.sqrt(np.square(x[::-1]).cumsum()[-1])", {"n": 200}, {}, "order"),
    "alignment": (BY_ALIGNMENT, BY_ALIGNMENT, {"n": 100, "dtype": "float64"}, {"layout": "C:offset=8"}, "order"),
}


def flags(options, prefix=""):
    for name, value in options.items():
        if name == "settings":
            yield from (f"--{prefix}set={key}={each}" for key, each in value.items())
        else:
            yield f"-n{value}" if name == "n" else f"--{prefix}{name}={value}"


def live(target, options, arrays):
    with resolve(target, Options(**options)).open() as opened:
        for operand, array in enumerate(arrays):
            opened.write(operand, array)
        return np.asarray(opened.call())


@pytest.mark.parametrize("question", QUESTIONS)
def test_questions_that_users_bring(cli, question):
    a, b, both, own, cause = QUESTIONS[question]
    Path("planted.py").write_text(KERNELS)
    done = cli("diff --json --witness w.safetensors", a, b, *flags(both), *flags(own, "b-"))
    answer = json.loads(done.out)
    assert (done.status, answer["verdict"], answer["causes"]) == (1, "different", [cause])
    arrays, witness = read_operands(["w.safetensors"], resolve(a, Options(**both)).domain), answer["witness"]
    at = tuple(witness["output"])
    results = [float(live(*side, arrays)[at]).hex() for side in ((a, both), (b, both | own))]
    assert results == witness["results"] and results[0] != results[1]
    assert len(witness["terms"]) <= 4


@pytest.mark.parametrize(
    "target, status, verdict", [(BY_ALIGNMENT, 0, "same"), (NORM, 0, "same"), ("x.sum()/3/7", 3, "unknown")]
)
def test_a_layout_that_changes_nothing_is_the_same_only_if_exact(cli, target, status, verdict):
    done = cli("diff --json -n 20 --b-layout C:offset=16", target, target)
    answer = json.loads(done.out)
    assert (done.status, answer["verdict"], answer["causes"], answer["witness"]) == (status, verdict, [], None)


@pytest.mark.one_in(3)
@pytest.mark.parametrize("cause", ["order", "fma", "precision", "rounding"])
@pytest.mark.parametrize("seed", range(8))
def test_one_change_gets_its_cause_and_a_witness(seed, cause):
    random = np.random.default_rng(seed)
    n = int(random.integers(5, 400))
    parents = [trees.regular, trees.irregular][seed % 2](n, random)
    a = fprev.reveal(Hidden(parents, leaf=hidden.FLOAT32).dot, n=n)
    tree, arithmetic, inner = a.tree, a.arithmetic, int(random.integers(n, a.tree.root))
    changes = {
        "fma": (int(random.integers(n)), ()),
        "precision": (inner, (Rounding([FLOAT64, BFLOAT16][seed // 2 % 2]),)),
        "rounding": (inner, (Rounding(FLOAT32, list(Mode)[1 + seed % 4]),)),
    }
    if cause == "order":
        tree = Tree(trees.with_swap(tree.parents, random, nearby=seed > 3)[0])
    else:
        arithmetic = arithmetic.changed(changes[cause][0], lambda step: replace(step, roundings=changes[cause][1]))
    b = replace(a, classes=(OutputClass(tree, arithmetic),))
    for first, second in ((a, b), (b, a)):
        found = fprev.diff(first, second)
        assert (found.same, found.causes) == (False, (cause,))
        assert bits([first.replay(*found.witness), second.replay(*found.witness)]) == bits(found.results)
        assert bits(found.results[0]) != bits(found.results[1]) and np.count_nonzero(found.witness[0]) <= 4


def test_subnormals_and_signed_zeros_are_causes():
    a = fprev.reveal("np.cumsum(x)[-1]", n=9)
    flushed = a.arithmetic.changed(
        12, lambda step: replace(step, roundings=(Rounding(FLOAT32, flush=Flush.AFTER_ROUNDING),))
    )
    assert fprev.diff(a, replace(a, classes=(OutputClass(a.tree, flushed),))).causes == ("subnormals",)
    assert fprev.diff(a, fprev.reveal("np.cumsum(x)[-1] + 0", n=9)).causes == ("signed zeros",)


def test_swapped_operands_and_what_no_input_shows_are_no_difference():
    a, b = (fprev.reveal(text, n=2) for text in ("x[0] + x[1]", "np.float32(float(x[1]) + float(x[0]))"))
    assert a.fingerprint == b.fingerprint and fprev.diff(a, b).same is True


def test_a_side_that_is_not_exact_is_never_the_same():
    clamped = fprev.reveal("np.nan_to_num(x.sum())", n=40)
    assert fprev.diff(clamped, clamped).same is None
    assert fprev.diff(clamped, fprev.reveal("numpy.sum", n=40)).same is None
    found = fprev.diff(clamped, fprev.reveal("np.cumsum(x)[-1]", n=40))
    (x,) = found.witness
    assert found.same is False and found.results == (x.sum(), np.cumsum(x)[-1])


def test_a_diff_of_specs_can_go_to_another_process():
    found = fprev.diff(fprev.reveal("numpy.sum", n=9), fprev.reveal(CHAIN, n=9))
    text = diff_text(found)
    assert diff_text(pickle.loads(pickle.dumps(found))) == text


def test_shapes_and_dtypes():
    def rows(count, dtype="float32"):
        return fprev.reveal("np.cumsum(x * y, 1)[:, -1]", shape=(count, 9), dtype=dtype)

    assert fprev.diff(fprev.reveal("numpy.sum", n=8), fprev.reveal("numpy.sum", n=9)).causes == ("shape",)
    assert "outputs that both have agree" in fprev.diff(rows(2), rows(3)).note
    found = fprev.diff(rows(2, "float16"), rows(2))
    assert found.causes == ("precision",) and found.results[0] != found.results[1]


def test_only_the_outputs_that_differ_are_named():
    kinds, classes = [Hidden(trees.chain(12)), Hidden(trees.chain(12, reverse=True))], np.zeros((4, 5), int)
    a = fprev.reveal(hidden.product_of(kinds, classes), shape=(4, 12, 5))
    classes[2:, 3] = 1
    b = fprev.reveal(hidden.product_of(kinds, classes), shape=(4, 12, 5))
    found = fprev.diff(a, b)
    assert found.affected.tolist() == (classes == 1).tolist()
    assert "affects 2 of 20 outputs: rows 2-3 x column 3" in diff_text(found)
    assert a.replay(*found.witness)[found.output] != b.replay(*found.witness)[found.output]


def test_two_million_leaf_specs_in_less_than_a_screen(million):
    other = replace(million, classes=(OutputClass(Tree(trees.chain(1_000_000)), million.arithmetic),))
    assert len(diff_text(fprev.diff(million, other)).splitlines()) < 16


def test_a_file_against_a_live_target_in_another_process(cli):
    Path("switched.py").write_text(
        "import os\n\ndef total(x):\n    print('noise')\n    return x[:: int(os.environ.get('STEP', 1))].cumsum()[-1]\n"
    )
    cli("reveal switched.py:total -n 12 -o s.json")
    assert cli("diff s.json switched.py:total --env OTHER=1").status == 0
    done = cli("diff s.json switched.py:total --b-env STEP=-1 -o d.dot")
    assert done.status == 1 and "right to left" in done.out and "(from the target)" in done.out
    assert Path("d.dot").read_text().count("penwidth=3") == 9  # three terms and a node on each side, and the key
    other = Path("other-python").resolve()
    other.write_text(f'#!/bin/sh\nSTEP=-1 exec "{sys.executable}" "$@"\n')
    other.chmod(0o755)
    done = cli("diff s.json switched.py:total --b-python", str(other))
    assert done.status == 1 and "right to left" in done.out
    assert "cannot start" in cli("diff s.json numpy.sum --b-python /no/such/python").err


@pytest.mark.parametrize(
    "program, words",
    [
        ("import fprev.targets.worker as it; it.fprev.__version__ = '9.9'; it.serve(object)", "has fprev 9.9"),
        ("import os, pickle; os.read(0, 99); os.write(1, pickle.dumps(('raised', 'AttributeError: no')))", "not tell"),
        ("import no_fprev_here", "could not run fprev"),
    ],
)
def test_another_interpreter_needs_the_same_fprev(cli, program, words):
    other = Path("other-python").resolve()
    other.write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "{program}"\n')
    other.chmod(0o755)
    done = cli("diff numpy.sum numpy.sum -n 4 --b-python", str(other))
    assert done.status == 2 and words in done.err and f"needs this fprev, {fprev.__version__}" in done.err


@pytest.mark.parametrize(
    "text", ["np.abs(x).cumsum()[-1]", "np.square(x).cumsum()[-1]", "np.sqrt(np.square(x).cumsum()[-1])"]
)
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
def test_magnitudes_show_their_order(text, dtype):
    spec = fprev.reveal(text, n=60, dtype=dtype)
    assert (spec.evidence.status, spec.tree) == ("exact", Tree(trees.chain(60)))


@pytest.mark.parametrize(
    "arguments, status, text",
    [
        ("s.json numpy.sum --dtype float32", 0, "same"),
        ("s.json numpy.sum --b-dtype float64", 1, "different: precision"),
        ("s.json numpy.sum --a-dtype float64", 2, "--a-dtype is for a live target"),
        ("s.json s.json --env A=1", 2, "--env is for a live target"),
        ("math.fsum(x) math.fsum(x) -n 30", 3, "unknown"),
        ("x@y x@y+c -n 20", 1, "with a bias"),
        ("sim.matmul sim.matmul --device b200 --dtype mxfp4 --shape 1,128,1 --b-set split_k=2", 3, "unknown"),
        ("sim.matmul sim.matmul --dtype float16 --shape 2,64,2 --a-device h100 --b-device b200", 0, "same"),
        (
            "sim.matmul sim.matmul --dtype float16 --shape 2,64,2 --a-device h100 --b-device a100",
            1,
            "order, fused unit",
        ),
    ],
)
def test_options_and_awkward_sides(cli, arguments, status, text):
    cli("reveal numpy.sum -n 30 -o s.json")
    done = cli(f"diff {arguments}")
    assert done.status == status and text in done.out + done.err


def test_a_norm_over_a_hidden_tree():
    target = Hidden(trees.irregular(150, np.random.default_rng(0)))
    assert fprev.reveal(lambda x: np.sqrt(target.sum(x * x) / np.float32(128)), n=150).tree == Tree(target.parents)


def test_assert_reproduces(tmp_path):
    fprev.reveal("numpy.sum", n=100).save(tmp_path / "s.json")
    fprev.testing.assert_reproduces(lambda x: x.sum(), tmp_path / "s.json")
    with pytest.raises(AssertionError, match=r"(?s)different: order.*witness"):
        fprev.testing.assert_reproduces(lambda x: x.cumsum()[-1], fprev.load(tmp_path / "s.json"))
    with pytest.raises(AssertionError, match="returns float64"):
        fprev.testing.assert_reproduces(lambda x: float(x.sum()), tmp_path / "s.json")


def test_the_pytest_fixture_records_and_then_guards(pytester):
    def run(expression, *arguments):
        pytester.makepyfile(test_mine=f"def test_total(fprev_guard):\n    fprev_guard({expression!r}, n=40)\n")
        return pytester.runpytest_subprocess(*arguments)

    run("x.sum()").stdout.fnmatch_lines(["*--fprev-record*"])
    assert run("x.sum()", "--fprev-record").ret == 0 and run("np.add.reduce(x)").ret == 0
    run("x.cumsum()[-1]").stdout.fnmatch_lines(["different: order", "witness*"])
