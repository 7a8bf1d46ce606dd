"""A function with a sum inside has a rule if the sum has, and then exports at any length."""

import ctypes
import json

import numpy as np
import pytest

import fprev
from tests.support import exported
from tests.support.hidden import bits

UP_TO = 12


def lanes(x):
    return x[::2].cumsum()[-1] + x[1::2].cumsum()[-1] if len(x) > 1 else x[0]


def deviation(x):
    distances = x - lanes(x) / np.float32(len(x))
    return np.sqrt(lanes(distances * distances) / np.float32(len(x) - 1))


def softmax(x):
    weights = np.exp(x - x.max())
    return weights / lanes(weights)


def in_c(rule, folder):
    (folder / "rule.c").write_text(fprev.export_code(rule, "c"))
    library = folder / f"{rule.fingerprint[3:]}.so"
    exported.run("cc", *exported.C_FLAGS, "-shared", "-fPIC", folder / "rule.c", "-o", library, "-lm")
    loaded = ctypes.CDLL(str(library))
    assert loaded.main() == 0
    return through_pointers(loaded.fprev_replay, rule)


def in_rust(rule, folder):
    results = "fprev_replay(std::slice::from_raw_parts(a, n)).into_iter().enumerate()"
    call = f"for (at, it) in {results} {{ *out.add(at) = it.into() }} 0.0"
    return through_pointers(exported.as_rust(rule, folder, "a: *const f32, n: usize, out: *mut f64", call), rule)


def in_python(rule, folder):
    return exported.as_module(rule, "python", folder)["replay"]


def through_pointers(function, rule):
    def replay(x):
        result = np.empty(len(x) if rule.domain.result_shape else ())
        function(ctypes.c_void_p(x.ctypes.data), ctypes.c_size_t(len(x)), ctypes.c_void_p(result.ctypes.data))
        return result

    return replay


@pytest.fixture(scope="module", params=[deviation, softmax])
def found(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "rule.json"
    rule = fprev.find_rule(request.param, up_to=UP_TO)
    rule.save(path)
    assert fprev.load(path).fingerprint == rule.fingerprint
    return request.param, path


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "build", [lambda rule, _: rule.replay, in_c, in_python, *[in_rust][: len(exported.OTHERS) - 1]]
)
def test_it_gives_the_bits_at_every_length(found, build, tmp_path):
    function, path = found
    rule = fprev.load(path)
    assert rule.lengths == range(1, UP_TO + 1)
    replay = build(rule, tmp_path)
    for seed in range(10 * UP_TO):
        x = np.random.default_rng(seed).standard_normal(1 + seed % UP_TO, np.float32)
        assert bits(np.float32(replay(x))) == bits(function(x))


def test_commands_take_it(found, cli, tmp_path):
    function, path = found
    x = np.random.default_rng(0).standard_normal(9, np.float32)
    np.save(tmp_path / "x.npy", x)
    cli(f"replay {path} {tmp_path}/x.npy -o {tmp_path}/result.npy")
    assert bits(np.load(tmp_path / "result.npy")) == bits(function(x))
    assert "at any length" in cli(f"show {path}").out
    assert json.loads(cli(f"show {path} -n 7 --json").out)["status"] == "exact"


def test_another_order_fails_its_verification(found, monkeypatch):
    function, path = found
    assert fprev.verify(fprev.load(path), function)
    usual = lanes
    monkeypatch.setitem(globals(), "lanes", lambda x: x.cumsum()[-1] if len(x) == 6 else usual(x))
    assert fprev.verify(fprev.load(path), function).lengths[-1] == 6


def test_a_function_with_no_sum_has_no_rule():
    with pytest.raises(fprev.FprevError):
        fprev.find_rule(np.max, up_to=UP_TO)
