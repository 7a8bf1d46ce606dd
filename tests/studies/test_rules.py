"""Rules are found from calls, hold at lengths that did not shape them, and are refused where there is none."""

import json
import subprocess
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

import fprev
from tests.support import SUPPORT, exported, length_kernels

jsonschema = pytest.importorskip("jsonschema")

CHAIN = "T s = 0; for (size_t i = 0; i < n; i++) s += x[i]; return s;"
LANES = "T s[2] = {0}; for (size_t i = 0; i < n; i++) s[i % 2] += x[i]; return s[0] + s[1];"


def kernel(folder, name, body):
    functions = "".join(
        f"static T {own}(const T *x, const T *y, size_t n) {{ {text} }}\n"
        for own, text in (("chain", CHAIN), ("lanes", LANES), ("whole", body))
    )
    return f"{length_kernels.compiled(length_kernels.framed(functions), folder / f'{name}.so')}:total"


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """A kernel that changes high in the range, one that does not, and their rules."""
    folder = tmp_path_factory.mktemp("rules")
    targets = [
        kernel(folder, f"k{limit}", f"return n <= {limit} ? chain(x, y, n) : lanes(x, y, n);") for limit in (1777, 9999)
    ]
    for name, target in zip(("changes", "steady"), targets, strict=True):
        fprev.find_rule(target, up_to=2000).save(folder / f"{name}.json")
    return targets, folder / "changes.json", folder / "steady.json"


def test_a_threshold_high_in_the_range_is_found(planted):
    rule = fprev.load(planted[1])
    assert [each[:2] for each in rule.regimes] == [(1, 1777), (1778, 2000)] and rule.evidence.reason is None
    assert {1776, 1777, 1778, 1779, 2000} <= {*rule.evidence.checked, *rule.evidence.revealed}
    assert not set(rule.evidence.checked) & set(rule.evidence.revealed)
    x = np.random.default_rng(0).standard_normal(2001, np.float32)
    assert rule.replay(x[:1777]) == x[:1777].cumsum()[-1]
    assert rule.replay(x[:1900]) == x[:1900:2].cumsum()[-1] + x[1:1900:2].cumsum()[-1]
    with pytest.raises(fprev.UnexplainedError, match="says nothing of 2,001 terms"):
        rule.replay(x)


def test_the_diff_of_two_rules_gives_the_least_length(planted, cli):
    found = fprev.diff(*map(fprev.load, planted[1:]))
    assert (found.same, found.least, found.is_surely_least, found.at_least.causes) == (False, 1778, True, ("order",))
    done = cli(f"diff {planted[1]} {planted[2]}")
    assert done.status == 1 and done.out.startswith("different: first at n = 1,778") and "1 to 1,777: same" in done.out
    assert cli(f"diff {planted[1]} {planted[1]}").status == 0


def test_commands_take_a_rule(planted, cli):
    (changing, steady), path = planted[0], planted[1]
    shown = cli(f"show {path}").out
    assert "for n = 1,778 to 2,000:" in shown and "s[0] += s[1]" in shown
    np.save("x.npy", x := np.random.default_rng(0).standard_normal(77, np.float32))
    assert float(cli(f"replay {path} x.npy").out.split()[0]) == x.cumsum()[-1]
    done = cli(f"verify {path} {steady} -o failing.npz")
    assert done.status == 1 and "at n = 1,778" in done.out and cli(f"replay {path} failing.npz").status == 0
    assert cli(f"show {path} -n 1900 -o spec.json").status == 0 and cli(f"verify spec.json {changing}").status == 0
    assert cli(f"show {path} -n 2001").status == 3
    assert "is a rule" in cli(f"audit {path} x.npy --output x.npy").err
    assert "takes no rule" in cli(f"export {path} --to cuda").err


def test_python_takes_plain_floats_as_the_dtype_would(planted, tmp_path):
    rule, values = fprev.load(planted[1]), np.random.default_rng(0).standard_normal((20, 9))
    function = exported.as_module(rule, "python", tmp_path)["fprev_sum"]
    assert [function(each.tolist()) for each in values] == values.astype(np.float32).cumsum(1)[:, -1].tolist()


def test_the_file_fits_its_schema(planted):
    schema = json.loads(files("fprev.model").joinpath("rule.schema.json").read_text())
    jsonschema.Draft202012Validator(schema).validate(json.loads(planted[1].read_text()))


def first_step(document):
    return document["regimes"][1]["plan"]["loop"][0]


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda it: it.update(version=3), "upgrade fprev"),
        (lambda it: first_step(it)["adder"].update(format="float64"), "fingerprint"),
        (lambda it: first_step(it).update(take=[0]), "joins a slot that holds nothing"),
        (lambda it: first_step(it).update(take=[0, 1, 2]), "total in slot 0"),
        (lambda it: first_step(it).update(granule=1, cascade=[4]), "cascade"),
        (lambda it: first_step(it).update(twist=1), "unknown field `twist` - at `$.regimes[1].plan.loop[0]`"),
        (lambda it: it["regimes"][1].update(lengths=[1800, 2000]), "follow each other"),
        (lambda it: it["regimes"][1].update(plan={"halves": {"above": 1, "half": "down", "granule": 8}}), "empty"),
    ],
)
def test_edited_files(planted, cli, change, message):
    change(document := json.loads(planted[1].read_text()))
    Path("edited.json").write_text(json.dumps(document))
    done = cli("show edited.json")
    assert done.status == 2 and message in done.err


HASHED = "size_t h = 1 + (n * 2654435761u >> 7) % (n > 1 ? n - 1 : 1); return chain(x, y, h) + chain(x + h, y, n - h);"


def test_a_split_by_a_hash_is_refused(tmp_path):
    with pytest.raises(fprev.UnexplainedError, match="has no rule") as refusal:
        fprev.find_rule(kernel(tmp_path, "hashed", HASHED), up_to=60)
    assert refusal.value.cause == "no rule"


def test_a_path_for_round_lengths_is_not_missed(tmp_path):
    target = kernel(tmp_path, "round", "return n % 128 ? chain(x, y, n) : lanes(x, y, n);")
    assert [each[:2] for each in fprev.find_rule(target, up_to=250).regimes] == [(1, 127), (128, 128), (129, 250)]


@pytest.mark.parametrize("operand, alignment", [("x", 16), ("y", 64)])
def test_a_rule_says_in_its_first_lines_that_alignment_matters(operand, alignment, cli):
    step = f"-1 if len(x) > 20 and {operand}.ctypes.data % {alignment} else 1"
    Path("k.py").write_text(f"def dot(x, y): return (x * y)[::{step}].cumsum()[-1]")
    done = cli("rule k.py:dot --up-to 40 -o rule.json")
    warning = f"ALIGNMENT MATTERS: it holds only for operands that start at a multiple of {alignment} bytes."
    assert done.status == 0 and fprev.load("rule.json").evidence.alignment == alignment
    for text in (done.out, cli("show rule.json").out, cli("export rule.json --to c").out):
        assert text.splitlines()[1].endswith(warning)
    assert warning in cli("diff rule.json rule.json").out


def test_a_kernel_that_crashes_on_unaligned_data_keeps_its_rule(tmp_path):
    target = kernel(tmp_path, "aligned", "if ((size_t)x % 32) __builtin_trap(); return chain(x, y, n);")
    rule = fprev.find_rule(target, up_to=10)
    assert (rule.lengths, rule.evidence.alignment) == (range(1, 11), 32)


def test_a_rule_that_holds_at_any_alignment_has_no_warning(planted, cli):
    assert fprev.load(planted[1]).evidence.alignment == 4
    assert "alignment" not in cli(f"show {planted[1]}").out.partition("\n")[2].lower()


def test_a_rule_says_when_no_other_alignment_was_tried(cli):
    assert "no other alignment" in cli("rule jax.sum --up-to 3").out
    assert "no other alignment" in cli("show", str(SUPPORT / "stored" / "rule-1.json")).out


def test_a_rule_says_where_it_ends(tmp_path, cli):
    Path("sorts.py").write_text("import numpy as np\ndef f(x): return np.cumsum(x if len(x) <= 20 else np.sort(x))[-1]")
    done = cli("rule sorts.py:f --up-to 24 -o rule.json")
    assert done.status == 3 and "PARTIAL" in done.out and "at n = 21" in done.out
    assert fprev.load("rule.json").lengths == range(1, 21)
    assert "plain sum or dot product" in cli("rule numpy.matmul").err


def holds_at_fresh_lengths(rule, target, folder):
    path = length_kernels.compiled(fprev.export_code(rule, "c"), folder / "rule.so", exported.C_FLAGS)
    ours, generator = (
        length_kernels.loaded(path, f"fprev_{rule.domain.op}", rule.domain.result.name),
        np.random.default_rng(1),
    )
    pool = np.zeros(2 * 8192 * 8 + 256, np.uint8)
    pool = pool[-pool.ctypes.data % 256 :][: 2 * 8192 * 8].view(rule.domain.result.name).reshape(2, -1)
    for n in generator.permutation(rule.lengths)[:1000].tolist():
        pool[:, :n] = generator.standard_normal((2, n))
        arrays = pool[: rule.domain.factors, :n]
        assert ours(*arrays) == float(target(*arrays)), n


@pytest.mark.parametrize("seed", range(4, 20))
@pytest.mark.one_in(8)
def test_a_random_kernel_is_recovered(seed, tmp_path):
    recovered(seed, 2100, tmp_path)


def test_lanes_that_are_folded_before_a_narrower_loop(tmp_path):
    """As in OpenBLAS with AVX-512."""
    recovered(29, 300, tmp_path)


def recovered(seed, up_to, tmp_path):
    code, op, dtype = length_kernels.source(seed)
    path = length_kernels.compiled(code, tmp_path / "kernel.so")
    rule = fprev.find_rule(f"{path}:total", op=op, dtype=dtype, up_to=up_to)
    assert rule.evidence.reason is None
    holds_at_fresh_lengths(rule, length_kernels.loaded(path, "total", dtype), tmp_path)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["numpy.sum", "numpy.dot", "torch.sum", "torch.dot"])
def test_a_library(name, dtype, tmp_path):
    """Its kernel is another on each processor, so wherever the rule claims to hold, it must."""
    library, _, op = name.partition(".")
    module = pytest.importorskip(library)
    rule = fprev.find_rule(name, dtype=dtype, up_to=1200, settings={"threads": 1})
    holds_at_fresh_lengths(rule, lambda *arrays: getattr(module, op)(*map(module.asarray, arrays)), tmp_path)


def test_the_self_test_of_a_rule_can_fail(planted, tmp_path):
    rule = fprev.load(planted[1])
    first, *others = rule.evidence.results
    wrong = replace(rule, evidence=replace(rule.evidence, results=(first._replace(value=1.0), *others)))
    for each, status in ((rule, 0), (wrong, 1)):
        (tmp_path / "rule.c").write_text(fprev.export_code(each, "c"))
        exported.run("cc", tmp_path / "rule.c", "-o", tmp_path / "rule", "-lm")
        assert subprocess.run(tmp_path / "rule", capture_output=True).returncode == status


def test_a_sweep_invents_no_boundary_where_a_tail_grows(cli, planted):
    answer = json.loads(cli("sweep numpy.sum --vary n=41,42,43,44,128,129 --json").out)
    assert [each["values"] for each in answer["groups"]] == [["41", "42", "43", "44", "128"], ["129"]]


def test_a_stored_rule_of_format_1_still_gives_its_targets_results():
    rule = fprev.load(SUPPORT / "stored" / "rule-1.json")
    assert all(rule.spec(n).evidence.recordings[seed].value == value for n, seed, value in rule.evidence.results)


def test_halves_that_are_cut_at_a_multiple_of_six(tmp_path):
    body = "size_t h = n / 2 / 6 * 6; return n <= 40 ? chain(x, y, n) : whole(x, y, h) + whole(x + h, y, n - h);"
    rule = fprev.find_rule(kernel(tmp_path, "six", body), up_to=3000)
    assert rule.evidence.reason is None and len(rule.regimes) == 1

    def total(x):
        half = len(x) // 2 // 6 * 6
        return np.cumsum(x)[-1] if len(x) <= 40 else total(x[:half]) + total(x[half:])

    for n in (41, 777, 2999):
        x = np.random.default_rng(n).standard_normal(n, np.float32)
        assert rule.replay(x) == total(x)
