"""What GPU libraries build around a unit: `sim`'s settings, against imitations that share no code with it."""

import json
import shutil
from functools import cache

import numpy as np
import pytest

import fprev
from fprev.targets.options import Options
from fprev.targets.request import resolve
from tests.model.test_spec_file import SCHEMA
from tests.support import exported, gpu_kernels
from tests.support.hidden import bits

EXAMPLES = gpu_kernels.examples()
#: For each imitation, the target and the settings under which `sim` should do the same.
SIMULATED = {
    "split-K": ("matmul", {"split_k": 3}),
    "split-K, a part of one product": ("matmul", {"split_k": 3}),
    "split-K, narrow partials": ("matmul", {"split_k": 3, "partials": "narrow", "start": "first"}),
    "serial split-K": ("matmul", {"split_k": 3, "partials": "serial"}),
    "residue first": ("matmul", {"residue": "first", "tile_k": 32}),
    "residue of one product": ("matmul", {"residue": "first", "tile_k": 32}),
    "sliced-K": ("matmul", {"sliced_k": 2}),
    "stream-K": ("matmul", {"stream_k": 5, "tile": 4, "tile_k": 16}),
    "thin": ("matmul", {"lanes": 8}),
    "thin, with a reduction": ("matmul", {"lanes": 8, "split_k": 3}),
    "bias after rounding": ("addmm", {"add_bias": "after-rounding"}),
    "alpha": ("matmul", {"alpha": 0.3}),
    "per-tensor scales": ("matmul", {}),
    "3xTF32": ("matmul", {"split": "tf32x3"}),
    "BF16x9": ("matmul", {"split": "bf16x9"}),
    "atomics": ("matmul", {"split_k": 4, "tile": 4, "atomics": 2}),
    "dropped tail": ("matmul", {"residue": "dropped", "tile_k": 32}),
    "block scales, fused": ("matmul", {}),
    "block scales, rounded": ("matmul", {"fuse": "none"}),
}
for fused in ("sum", "bias", "neither"):
    SIMULATED[f"alpha and beta, {fused} fused"] = (
        "addmm",
        {"alpha": 0.3, "beta": 1.7, "fuse": fused.replace("neither", "none")},
    )
for first in ("a", "b", "both"):
    SIMULATED[f"row-wise scales, {first} first"] = "matmul", {"first_scale": first}
    SIMULATED[f"row-wise scales, {first} first, with bias"] = "addmm", {"first_scale": first, "fuse": "none"}


def options_of(name):
    example = EXAMPLES[name]
    return {"shape": example.shape, "dtype": example.dtypes, "scales": example.scales}


def operands(domain, random):
    """Now and then with many zeros, or with sizes far apart."""
    arrays = []
    for shape, _, format in domain.operands:
        values = random.standard_normal(shape) * (random.random(shape) < random.choice([0.2, 1, 1]))
        spread = min(format.max_exponent // 2, random.choice([1, 1, 40]))
        arrays.append(np.ldexp(values, random.integers(-spread, spread, shape) // 2).astype(format.dtype))
    return arrays


@pytest.mark.parametrize("name", EXAMPLES)
def test_sim_computes_what_the_imitation_does(name):
    function, random, (target, settings) = EXAMPLES[name].function, np.random.default_rng(0), SIMULATED[name]
    options = options_of(name)
    result = function(*operands(resolve(f"sim.{target}", Options(**options)).domain, random)).dtype
    request = resolve(f"sim.{target}", Options(**options, out_dtype=result, settings=settings))
    steady = np.s_[4:] if name == "atomics" else np.s_[:]
    with request.open() as simulated:
        for _ in range(20):
            arrays = operands(request.domain, random)
            for number, array in enumerate(arrays):
                simulated.write(number, array)
            assert bits(simulated.call()[steady] + 0) == bits(function(*arrays)[steady] + 0)


NOT_EXACT = {"3xTF32", "BF16x9", "atomics", "dropped tail"}


def with_signature(example):
    """The imitations take any bias and scales as *others, which says nothing of how many there are."""
    function = example.function
    if not example.scales:
        return function
    if len(example.dtypes) == 2:
        return lambda a, b, scale_a, scale_b: function(a, b, scale_a, scale_b)
    return lambda a, b, c, scale_a, scale_b: function(a, b, c, scale_a, scale_b)


@cache
def revealed(name):
    return fprev.reveal(with_signature(EXAMPLES[name]), **options_of(name))


def replayed(spec, arrays):
    count = len(spec.domain.dtypes)
    return spec.replay(*arrays[:count], scales=arrays[count:])


def require_reproduced(spec, function, folder, exports=(exported.as_c, exported.as_python)):
    """From its file, by replay and by each export."""
    assert spec.exact, spec.evidence.reason
    spec.save(folder / "spec.json")
    SCHEMA.validate(json.loads((folder / "spec.json").read_text()))
    spec, random = fprev.load(folder / "spec.json"), np.random.default_rng(1)
    programs = [export(spec, folder) for export in exports]
    for turn in range(12):
        arrays = operands(spec.domain, random)
        expected = bits(function(*arrays))
        assert bits(replayed(spec, arrays)) == expected
        assert all(bits(program(arrays)) == expected for program in programs[: 1 if turn else None])


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name not in NOT_EXACT])
def test_each_structure_is_exact_in_replay_and_in_exports(name, tmp_path):
    is_large = name.startswith("block")
    exports = [exported.as_c, exported.as_cuda_on_the_host] + [exported.as_python] * (not is_large)
    exports += [exported.rust_replay] if shutil.which("rustc") else []
    require_reproduced(revealed(name), EXAMPLES[name].function, tmp_path, exports)


@pytest.mark.parametrize("name, pieces", [("3xTF32", 11), ("BF16x9", 8)])
def test_split_factors_are_named(name, pieces):
    evidence = revealed(name).evidence
    assert (evidence.status, evidence.cause) == ("order-only", "split factors")
    assert f"pieces of {pieces} bits" in evidence.reason


def test_atomics_leave_the_other_tiles_covered(cli):
    spec = revealed("atomics")
    assert spec.evidence.cause == "nondeterministic" and np.argwhere(~spec.covered).tolist() == [
        [row, column] for row in range(4) for column in range(4, 8)
    ]
    done = cli("reveal sim.linear --dtype float16 --shape 8,64,8 --set split_k=4 --set tile=4 --set atomics=1")
    assert done.status == 3 and "leave out --set atomics" in done.out


@pytest.mark.parametrize(
    "function, options, words",
    [
        (EXAMPLES["dropped tail"].function, options_of("dropped tail"), "8 of the 72 terms are dropped.*: 64 to 71$"),
        (lambda x: x[::2].sum(), {"n": 50}, "25 of the 50 terms are dropped.*: 1 to 49 in steps of 2$"),
        (lambda x: np.delete(x, [3, 700, 701]).mean(), {"n": 1000}, "3 of the 1,000 terms .*: 3, 700 to 701$"),
    ],
)
def test_dropped_terms_are_listed(function, options, words):
    with pytest.raises(fprev.UnexplainedError, match=words) as caught:
        fprev.reveal(function, **options)
    assert caught.value.cause == "miscounted"
