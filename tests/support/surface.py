"""What the docs promise, as a set of lines: names, parameters, attributes, flags, JSON keys and exit statuses."""

import enum
import inspect
import io
import json
import shlex
import shutil
import sys
import tempfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import fprev
import fprev.targets
import fprev.units
from fprev.cli.main import cli, main

CHAIN, BACKWARDS, SCALED_TWICE = "np.cumsum(x)[-1]", "np.cumsum(x[::-1])[-1]", "x.sum()/3/7"


def surface():
    # Loading a target puts its folder on the path.
    with tempfile.TemporaryDirectory() as folder, chdir(folder), mock.patch.object(sys, "path", list(sys.path)):
        return {*exported_names(), *documented_attributes(), *flags(), *statuses_and_keys()}


def stored_specs(trees):
    """Only the stored fingerprints: tests/model/test_recorded.py holds each file to its own."""
    return {
        f"trees/{path.relative_to(trees).as_posix()} has the fingerprint {read(path)['fingerprint']}"
        for path in trees.rglob("*.json")
        if path.name != "survey.json"
    }


# Python


#: What the docs name, by the way to reach it: the classes of these objects are private, and may be renamed.
DOCUMENTED = {
    "spec": "tree arithmetic classes class_at outputs evidence exact covered domain target at environment fingerprint",
    "spec.tree": "parents n root sizes arities children lca to_networkx",
    "spec.arithmetic": "step finish",
    "spec.arithmetic.step(0)": "factors plus_zero carry unit roundings",
    "spec.arithmetic.finish": "plus_zero roundings scaling constant",
    "spec.classes[0]": "tree arithmetic",
    "spec.class_at()": "tree arithmetic",
    "spec.outputs": "grid",
    "spec.evidence": "status reason calls checks not_observable cause excepted",
    "spec.domain": "op shape dtypes result device settings",
    "spec.domain.result": "name dtype precision",
    "verify": "mismatch intermittent calls checks rounds lengths __bool__",
    "verify.mismatch": "operands output got expected",
    "diff": "same note causes witness output results affected same_where_shared size",
    "audit": (
        "mismatches got expected flipped could_be_rounding patterns audited left_out outputs chance_of_missing __bool__"
        " tells_devices_apart"
    ),
    "draw": "save",
    "report": "same only_rounding complete note environment sources fixes",
    "report.sources[0]": "op module causes proof note diff observed",
    "report.fixes[0]": "fix sources same cost code applied",
    "recording": "save merged sufficient uncovered",
    "audit_of_a_run": "call index module reason allows_tf32 __bool__",
    "rule": "lengths replay spec save evidence",
    "rule.evidence": "revealed checked reason",
    "fprev.diff(rule, rule)": "same least is_surely_least stretches at_least",
    "fprev.Run": "__init__",
    "HostOperands": "arrays",
}

#: What the docs name of the classes in `fprev.targets` and `fprev.units`. Their other members are private.
MEMBERS = {
    "Backend": "module install operations open settings fixes hints remedies resolve to_numpy"
    " takes_block_scales takes_inputs",
    "DeviceOperands": "write scatter write_picked result",
    "Domain": "op shape dtypes layouts out_dtype bias device settings operands",
    "Fix": "settings variables",
    "HostOperands": "write scatter",
    "Kernel": "instruction",
    "Operation": "op dtype alternatives inputs default_n input_dtypes",
    "PickingTarget": "write_picked",
    "SeriesTarget": "call_series",
    "Setting": "kind help",
    "Simulation": "__call__",
    "Target": "write scatter call environment",
}
#: Users make these. Of the fields of a record, only those in ``MEMBERS`` are public.
CONSTRUCTED = {"Backend", "DeviceOperands", "Fix", "HostOperands", "Kernel", "Operation", "Setting", "Simulation"}


def parameters(label, function):
    """Each with its default and, if it may be given by position, its place."""
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        default = each.default
        if isinstance(default, enum.Enum):
            default = default.value
        elif inspect.isfunction(default):
            default = ...
        text = f"{label}: {each.replace(annotation=each.empty, default=default)}"
        yield text if each.kind is each.KEYWORD_ONLY else f"{text} at {place}"


def attributes(label, owner, names):
    for name in names.split():
        value = getattr(owner, name)
        yield f"{label}.{name}"
        if inspect.isroutine(value) and callable(value):  # a cached property also counts as a routine
            yield from parameters(f"{label}.{name}", value)


def exported_names():
    for module in (fprev, fprev.testing, fprev.targets, fprev.units):
        for name in module.__all__:
            value = getattr(module, name)
            yield f"{module.__name__}.{name}"
            if inspect.isroutine(value):
                yield from parameters(name, value)
            elif inspect.isclass(value) and issubclass(value, Exception):
                yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:] if base.__name__ in dir(fprev))
            elif module in (fprev.targets, fprev.units) and inspect.isclass(value):
                yield from class_entries(name, value)
    for name, method in vars(fprev.Spec).items():
        if inspect.isfunction(method):
            yield from parameters(f"Spec.{name}", method)


def class_entries(name, kind):
    members = MEMBERS.get(name, "").split()
    fields = inspect.get_annotations(kind)
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in kind)
    if name in CONSTRUCTED:
        given = zip(inspect.signature(kind).parameters, parameters(name, kind), strict=True)
        yield from (line for parameter, line in given if parameter in members or parameter not in fields)
    for member in members:
        yield from [f"{name}.{member}"] if member in fields else attributes(name, kind, member)


def documented_attributes():
    spec, ones = fprev.reveal(CHAIN, n=5), np.ones(5, np.float32)
    objects = {
        "spec": spec,
        "verify": fprev.verify(spec, BACKWARDS),
        "diff": fprev.diff(spec, fprev.reveal(BACKWARDS, n=5)),
        "audit": fprev.audit(spec, ones, output=np.float32(4)),
        "draw": fprev.draw(spec),
        "report": fprev.explain(lambda: torch.ones(3) * 2, lambda: torch.ones(3) * 3, try_fixes=True, causes=False),
        "recording": fprev.record(lambda: torch.ones(3), specs=False),
        "audit_of_a_run": fprev.audit(fprev.record(lambda: torch.ones(3)), lambda: torch.ones(3)),
        "rule": fprev.find_rule(CHAIN, up_to=3),
        "fprev": fprev,
        "HostOperands": fprev.targets.HostOperands(spec.domain),
    }
    for expression, names in DOCUMENTED.items():
        yield from attributes(expression, eval(expression, objects), names)


# The command line


KERNELS = """
import numpy as np

def by_batch(a, b):
    return np.cumsum((a * b)[:, :: 1 if len(a) == 1 else -1], 1)[:, -1]

def interrupted(x):
    raise KeyboardInterrupt

def run(factor=2):
    import torch
    return torch.ones(2, 3) * factor
"""

#: Each situation and its command, in the order in which they run: later ones read the files of earlier ones.
#: No outcome depends on the processor.
SITUATIONS = {
    "reveal": {
        "exact": f"{CHAIN} -n 9 -o chain.json --json",
        "another order": f"{BACKWARDS} -n 9 -o backwards.json",
        "a product": "x[:,:1]*y[0]+x[:,1:]*y[1]+c --shape 2,2,2 --set threads=1 -o product.json --json",
        "a product in another order": "x[:,:1]*y[0]+(x[:,1:]*y[1]+c) --shape 2,2,2 -o other-product.json",
        "a fused unit": "sim.dot --device v100 --dtype float16 -n 8 --json",
        "order-only": f"{SCALED_TWICE} -n 9 -o order-only.json --json",
        "partial": "np.nansum(x) -n 9 -o partial.json --json",
        "unexplained": "x.max() -n 9 --json",
        "bad usage": "--no-such-option",
        "bad input": f"{CHAIN} -n 0",
        "a missing device": "sim.dot --device none",
        "a target that raises": "x.nothing() -n 9",
        "a target that exits": "sys.exit(x.size) -n 9",
        "interrupted": "released_kernels.py:interrupted -n 9",
    },
    "rule": {
        "holds": f"{CHAIN} --up-to 4 -o chain-rule.json --json",
        "another": "np.cumsum(np.roll(x,1))[-1] --up-to 3 -o other-rule.json",
        "none": "x.max() --up-to 4 --json",
        "bad input": f"{CHAIN} --up-to 0",
    },
    "show": {
        "a rule": "chain-rule.json --json",
        "exact": "product.json --json",
        "order-only": "order-only.json --json",
        "bad input": "x.npy",
    },
    "replay": {
        "printed": "chain.json x.npy --json",
        "a product": "product.json product.npz --json",
        "saved": "chain.json x.npy -o result.npy --json",
        "order-only": "order-only.json x.npy",
        "bad input": "chain.json wrong.npy",
    },
    "verify": {
        "a match": f"chain.json {CHAIN} --json",
        "a mismatch": f"chain.json {BACKWARDS} --json",
        "partial": "partial.json np.nansum(x)",
        "order-only": f"order-only.json {SCALED_TWICE}",
        "bad input": f"none.json {CHAIN}",
    },
    "export": {
        "exact": "chain.json --to c",
        "order-only": "order-only.json --to c",
        "bad input": "none.json --to c",
    },
    "diff": {
        "same": "chain.json chain.json --json",
        "different": "chain.json backwards.json --json",
        "different products": "product.json other-product.json --json",
        "two rules": "chain-rule.json other-rule.json --json",
        "partial": "partial.json partial.json",
        "order-only": "order-only.json order-only.json --json",
        "bad input": "chain.json none.json",
    },
    "error": {
        "measured": "chain.json backwards.json --data x.npy --json",
        "no sum": "order-only.json --data x.npy",
        "bad input": "chain.json --data wrong.npy",
    },
    "check": {
        "passed": f"{CHAIN} -n 9 --seeds 1 --json",
        "failed": "x[1:].sum() -n 9 --seeds 1 --json",
        "inconclusive": f"{CHAIN} -n 2000 --dtype bfloat16 --accumulator bfloat16 --seeds 1 --json",
        "bad input": f"{CHAIN} -n 0",
    },
    "audit": {
        "right": "chain.json x.npy --output result.npy --json",
        "wrong": "product.json product.npz --output wrong.npy --json",
        "order-only": "order-only.json x.npy --output result.npy",
        "bad input": "chain.json x.npy --output wrong.npy",
    },
    "sweep": {
        "invariant": "released_kernels.py:by_batch --shape 1,3 --vary m=2,3 --json",
        "varies": "released_kernels.py:by_batch --shape 1,3 --vary m=1,2 --set threads=2 --try-fixes --json",
        "order-only": f"{SCALED_TWICE} -n 3 --vary alignment=0,8 --json",
        "bad input": f"{CHAIN} --vary m",
    },
    "survey": {
        "done": "-o survey --backend numpy --case *.sum-float32 --json",
        "resumed": "-o survey --backend numpy --case *.sum-float32 --json",
        "a case that fails": "-o failed-survey --backend sim --device v100 --case *.dot-float64 --json",
        "bad input": "-o no-survey --backend numpy --case none",
    },
    "record": {
        "done": "released_kernels.py:run -o run.fprev --json",
        "hashes only": "released_kernels.py:run --megabytes 0 --no-causes -o hashes.fprev",
        "bad input": "released_kernels.py:by_batch -o none.fprev",
    },
    "merge": {"done": "run.fprev run.fprev -o merged.fprev --json", "bad input": "run.fprev chain.json -o none.fprev"},
    "explain": {
        "same": "run.fprev released_kernels.py:run --json",
        "different": "released_kernels.py:run --vary factor=2,3 --json",
        "bad input": "run.fprev chain.json",
    },
    "list": {"done": "--json", "bad usage": "numpy"},
    "completion": {"done": "bash", "bad usage": "none"},
}
OF_RECORDINGS = {
    "replay": {"done": "run.fprev released_kernels.py:run --json", "no specs": "hashes.fprev released_kernels.py:run"},
    "audit": {
        "reproduced": "run.fprev released_kernels.py:run --json",
        "not reproduced": "run.fprev released_kernels.py:run --arg factor=3 --json",
    },
}
SURVEY_DIFFS = {
    "same": "survey survey --json",
    "different": "survey other-survey --json",
    "a missing case": "survey failed-survey --json",
    "bad input": "survey .",
}

#: Objects whose keys are data, such as names of variables or of cases.
MAPPINGS = {"calls_by_phase", "cases", "checks", "environment", "settings"}
JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}


def flags():
    for name, command in cli.commands.items():
        yield from (f"fprev {name} {flag}" for each in command.params for flag in each.opts if flag[0] == "-")


def keys(label, value, path="$"):
    yield f"{label} has {path}: {'null' if value is None else JSON_TYPES[type(value)]}"
    if isinstance(value, list):
        for each in value:
            yield from keys(label, each, f"{path}[]")
    elif isinstance(value, dict):
        is_mapping = path.rpartition(".")[2] in MAPPINGS
        for name, each in value.items():
            yield from keys(label, each, f"{path}.{'*' if is_mapping else name}")


def outcomes(command, situations, label):
    for situation, arguments in situations.items():
        with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()):
            try:
                main([command, *shlex.split(arguments)])
            except SystemExit as stop:
                status = stop.code
        yield f"{label} exits with {status}: {situation}"
        if "--json" in arguments and printed.getvalue():
            findings = json.loads(printed.getvalue())
            if command == "list":  # what the other backends say depends on what is installed
                findings = [each for each in findings if each["backend"] == "numpy"]
            yield from keys(f"{label} --json", findings)


def statuses_and_keys():
    Path("released_kernels.py").write_text(KERNELS)
    # Left to right, the ones are lost; right to left, they are not.
    np.save("x.npy", np.array([2**24, *[1] * 8], np.float32))
    ones = np.ones((2, 2), np.float32)
    np.savez("product.npz", a=ones, b=ones, c=ones)
    np.save("wrong.npy", ones)
    assert cli.commands.keys() <= SITUATIONS.keys(), "a new command needs its situations"
    for command, situations in SITUATIONS.items():
        yield from outcomes(command, situations, f"fprev {command}")

    for command, situations in OF_RECORDINGS.items():
        yield from outcomes(command, situations, f"fprev {command} of a recording")

    shutil.copytree("survey", "other-survey")
    planted = fprev.reveal(BACKWARDS, n=1000).to_json()
    planted["environment"]["library"] = "another"
    Path("other-survey/numpy.sum-float32.json").write_text(json.dumps(planted))
    yield from outcomes("diff", SURVEY_DIFFS, "fprev diff of surveys")

    for name in ("survey", "failed-survey"):
        yield from keys("survey.json", read(f"{name}/survey.json"))
    for name in ("chain", "product", "order-only"):
        yield from keys("a spec file", read(f"{name}.json"))
    for scaling in ("multiply", "divide"):
        spec = with_every_field(read("product.json"), scaling)
        spec.save("every-field.json")
        yield from keys("a spec file", read("every-field.json"))
        yield f"a spec file with every field and {scaling} has the fingerprint {spec.fingerprint}"


def read(path):
    return json.loads(Path(path).read_text())


def with_every_field(document, scaling):
    """No one target has all the fields of format 1, so they are written into the file of a product with a bias."""
    plain = {"format": "float32"}
    factor = {"format": "tf32", "mode": "toward-zero", "flush": "before-rounding", "padded": True}
    flushed = {"format": "float32", "mode": "up", "flush": "after-rounding"}
    unit = {
        "alignment": 24,
        "mode": "toward-zero",
        "floor": -132,
        "normalises_products": True,
        "normalises_subnormals": True,
        "overflows_to_infinity": True,
        "product_limit": 128,
        "run": 2,
        "odd_even": "down",
        "late": {"sum_bits": 31, "accumulator_bits": 24, "mode": "down", "drops_beyond": 25},
    }
    edited = {
        "steps": [
            {"factors": [factor, factor]},
            {},
            {"unit": unit, "round": [flushed]},
            {"carry": "settled", "plus_zero": True, "round": [plain]},
        ],
        "finish": {"plus_zero": True, scaling: "0x1.8p+1", "round": [flushed]},
        "parts": [
            {"leaf": 0},
            {"leaf": 1},
            {"start": [0, 0], "then": [{"add": [[0, 1]], "step": 2}, {"add": [[1, 2]], "step": 3}]},
        ],
    }
    Path("edited.json").write_text(json.dumps(document | {"classes": [edited], "fingerprint": None}))
    return fprev.load("edited.json")
