"""Sessions of our own, like one of the user's: of its whole model, or of a few of its nodes."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnx import helper, numpy_helper

from fprev.targets import FprevError
from fprev.targets.private import Array, SettingValue
from fprev_backends.guest_fixes import LEVELS

#: The one that is not followed.
run_unseen = onnxruntime.capi.onnxruntime_inference_collection.Session.run


def level_named(name: str) -> Any:
    return getattr(onnxruntime.GraphOptimizationLevel, f"ORT_{LEVELS[name]}")


def options_for(settings: Mapping[str, SettingValue]) -> dict[str, Any]:
    options: dict[str, Any] = {"intra_op_num_threads": settings["threads"]} if "threads" in settings else {}
    if "optimisation" in settings:
        options["graph_optimization_level"] = level_named(str(settings["optimisation"]))
    return options


def _source(session: Any) -> Any:
    return session._model_path or session._model_bytes


def model_of(session: Any) -> Any:
    if session._model_path and not Path(session._model_path).is_file():
        raise FprevError(f"fprev reads a session's file again, and {session._model_path} is gone")
    return onnx.load(session._model_path) if session._model_path else onnx.load_from_string(session._model_bytes)


def _like(session: Any, source: Any, options: Any) -> Any:
    providers = list(session.get_provider_options().items())
    return onnxruntime.InferenceSession(source, options, providers)


def remade(session: Any, **changes: Any) -> Any:
    """Its own options are lent, since their entries cannot be listed."""
    options = session.get_session_options()
    before = {name: getattr(options, name) for name in changes}
    try:
        for name, value in changes.items():
            setattr(options, name, value)
        return _like(session, _source(session), options)
    finally:
        for name, value in before.items():
            setattr(options, name, value)


def optimised_model_of(session: Any) -> Any:
    with tempfile.TemporaryDirectory(prefix="fprev-") as folder:
        path = str(Path(folder, "optimised.onnx"))
        remade(session, optimized_model_filepath=path, log_severity_level=4)
        return onnx.load(path)


class PartSession:
    """Some nodes of an optimised model. Its constant inputs stay constant, since those choose other kernels."""

    def __init__(
        self,
        session: Any,
        model: Any,
        nodes: Sequence[Any],
        inputs: Sequence[str],
        constant: Sequence[bool],
        outputs: Sequence[str],
    ) -> None:
        self._session = session
        self._model = model
        self._nodes = nodes
        self._inputs = inputs
        self._constant = constant
        self._outputs = list(outputs)
        self._built: tuple[dict[str, Array], Any] | None = None

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        given = list(zip(self._inputs, arrays, self._constant, strict=True))
        constants = {name: array for name, array, is_constant in given if is_constant}
        feeds = {name: array for name, array, is_constant in given if not is_constant}
        if not (self._built and all(_is_same(array, self._built[0][name]) for name, array in constants.items())):
            self._built = constants, self._build(feeds, constants)
        return list(run_unseen(self._built[1], self._outputs, feeds))

    def _build(self, feeds: Mapping[str, Array], constants: Mapping[str, Array]) -> Any:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(it.dtype), None)
            for name, it in feeds.items()
        ]
        weights = [numpy_helper.from_array(array, name) for name, array in constants.items()]
        graph = helper.make_graph(
            self._nodes, "part", inputs, list(map(helper.make_empty_tensor_value_info, self._outputs)), weights
        )
        model = helper.make_model(
            graph, opset_imports=self._model.opset_import, ir_version=max(4, self._model.ir_version)
        )
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = level_named("none")
        options.intra_op_num_threads = self._session.get_session_options().intra_op_num_threads
        options.log_severity_level = 4
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # there are hundreds of these
        return _like(self._session, model.SerializeToString(), options)


def _is_same(a: Array, b: Array) -> bool:
    return a is b or a.tobytes() == b.tobytes()
