"""Models in .onnx files, and the library that a spec records."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas
import pytest
from fprev_backends import onnx_backend
from onnx import helper

import fprev
from tests.probe.test_windows import dense
from tests.support.hidden import bits


def model(path, operator, shapes, kind=onnx.TensorProto.FLOAT, **attributes):
    names = "ab"[: len(shapes)]
    inputs = [helper.make_tensor_value_info(name, kind, shape) for name, shape in zip(names, shapes, strict=True)]
    node, output = (
        helper.make_node(operator, list(names), ["out"], **attributes),
        helper.make_tensor_value_info("out", kind, None),
    )
    graph = helper.make_graph([node], "graph", inputs, [output])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=8), path)
    return str(path)


def running(path):
    session = onnxruntime.InferenceSession(path)
    return lambda *arrays: session.run(None, dict(zip("ab", arrays, strict=False)))[0]


@pytest.mark.parametrize(
    "operator, shapes, attributes",
    [
        ("MatMul", [(3, 70), (70, 5)], {}),
        ("ReduceSum", [(100, 3)], {"axes": [0]}),
        ("Conv", [(1, 3, 6, 6), (2, 3, 3, 3)], {"pads": [1] * 4}),
    ],
)
def test_a_model_replays_onnx_runtime(operator, shapes, attributes, tmp_path):
    path = model(tmp_path / "model.onnx", operator, shapes, **attributes)
    spec, run = fprev.reveal(path), running(path)
    assert spec.target == "model.onnx" and spec.environment["library"] == f"ONNX Runtime {onnxruntime.__version__}"
    for arrays in (dense(shapes, seed) for seed in range(20)):
        assert bits(spec.replay(*arrays)) == bits(run(*arrays))
    assert fprev.verify(spec, path)


def test_open_dimensions_and_dtypes_come_from_the_model(tmp_path):
    path = model(tmp_path / "sum.onnx", "ReduceSum", [("length", 2)], onnx.TensorProto.DOUBLE, axes=[0])
    domain = fprev.reveal(path, n=30).domain
    assert (domain.operand_shapes, domain.result.name) == (((30, 2),), "float64")


def test_a_model_against_a_planted_order_is_one_command(cli):
    run = running(model("sum.onnx", "ReduceSum", [(50, 3)], axes=[0], keepdims=0))
    done = cli("diff sum.onnx x[np.arange(50)*7%50].cumsum(0)[-1] --input 50,3 --backend numpy --json --witness w.npy")
    found = json.loads(done.out)
    assert done.status == 1 and found["causes"][0] == "order"
    assert float(run(np.load("w.npy"))[tuple(found["witness"]["output"])]).hex() == found["witness"]["results"][0]


def test_bad_models_are_named(tmp_path):
    (tmp_path / "text.onnx").write_text("no model")
    whole = model(tmp_path / "whole.onnx", "ReduceSum", [(5,)], onnx.TensorProto.INT64)
    for path, words in ((tmp_path / "none.onnx", "no file"), (tmp_path / "text.onnx", "cannot load"), (whole, "int64")):
        with pytest.raises(fprev.FprevError, match=words):
            fprev.reveal(str(path))


def test_a_function_is_recorded_as_the_library_that_it_runs(tmp_path):
    run = running(model(tmp_path / "sum.onnx", "ReduceSum", [(20,)]))
    for function, library in ((run, "ONNX Runtime"), (lambda x: pandas.Series(x).sum(), "pandas"), (np.sum, "NumPy")):
        assert fprev.reveal(function, n=20, op="sum").environment["library"].rpartition(" ")[0] == library


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize("provider", ["CANNExecutionProvider", "UnknownExecutionProvider"])
def test_a_device_that_fails_to_load_is_refused(provider, tmp_path, monkeypatch):
    """ONNX Runtime skips a provider that it knows and lacks, and fails on another. Either way it goes on to the CPU."""
    monkeypatch.setitem(onnx_backend._PROVIDERS, "cuda", provider)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [provider, "CPUExecutionProvider"])
    with pytest.raises(fprev.FprevError, match=f"does {provider} load here"):
        fprev.reveal(model(tmp_path / "sum.onnx", "ReduceSum", [(5,)]), device="cuda")
