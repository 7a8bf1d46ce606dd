"""A model in an .onnx file, run by ONNX Runtime."""

import math
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from fprev.targets import Backend, Domain, Fix, FprevError, Op, Operation, Setting
from fprev.targets.private import Array, ArrayTarget, Function
from fprev_backends.held_settings import cannot_act
from fprev_backends.libraries import onnxruntime

INSTALL = "pip install 'fprev[onnx]'"
_DTYPES = {"tensor(float)": "float32", "tensor(double)": "float64", "tensor(float16)": "float16"}
#: By ONNX's numbers for them.
_WEIGHT_DTYPES = {1: "float32", 10: "float16", 11: "float64"}
_MOST_WEIGHTS = 4
_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


def session_of(path: str, domain: Domain | None = None, content: bytes | None = None) -> Any:
    """``content`` takes the place of the file's."""
    try:
        options = onnxruntime.SessionOptions()
    except ImportError:
        raise FprevError(f"{path} needs onnxruntime, which is not installed: {INSTALL}") from None
    if not Path(path).is_file():
        raise FprevError(f"there is no file {path}")
    settings = domain.settings if domain else {}
    options.intra_op_num_threads = settings.get("threads", 0)
    options.log_severity_level = 4  # what goes wrong is raised too
    if not settings.get("optimise", True):
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    device = domain.device if domain else "cpu"
    if device != "cpu":
        # Otherwise the CPU runs any operator that the device lacks, and all of them if the device fails to load.
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    try:
        session = onnxruntime.InferenceSession(
            content or path, options, providers=[_PROVIDERS[device]], enable_fallback=False
        )
    except Exception as error:
        hint = "" if device == "cpu" else f" (does {_PROVIDERS[device]} load here, and have all its operators?)"
        raise FprevError(f"ONNX Runtime cannot load {path}{hint}: {' '.join(str(error).split())}") from None
    session.disable_fallback()  # older releases ignore the keyword, and would move to the CPU after a failed run
    return session


def _weights_in(path: str) -> tuple[Any, list[Any]]:
    """Returns the model, and its weights that are factors or terms. A single number counts as part of the function."""
    session_of(path)  # which says best what is wrong with a file
    try:
        import onnx
    except ImportError:
        raise FprevError(f"{path} needs onnx, which is not installed: {INSTALL}") from None
    model = onnx.load(path)
    stored = {each.name: each for each in model.graph.initializer if each.data_type in _WEIGHT_DTYPES}
    read = dict.fromkeys(name for node in model.graph.node for name in node.input if name in stored)
    weights = [stored[name] for name in read if math.prod(stored[name].dims) > 1]
    if len(weights) > _MOST_WEIGHTS:
        raise FprevError(f"{path} has {len(weights)} weights, and so is more than one sum; use `fprev explain` on it")
    return model, weights


def _shapes(path: str, n: int) -> list[tuple[int, ...]]:
    """Returns the shapes of the inputs, and then of the weights. A dimension that the model leaves open is n."""
    inputs = [tuple(size if isinstance(size, int) else n for size in it.shape) for it in session_of(path).get_inputs()]
    return inputs + [tuple(each.dims) for each in _weights_in(path)[1]]


def _dtypes(path: str) -> list[str]:
    inputs = session_of(path).get_inputs()
    for each in inputs:
        if each.type not in _DTYPES:
            raise FprevError(f"the input {each.name!r} of {path} is {each.type}; fprev gives only {', '.join(_DTYPES)}")
    if not inputs:
        raise FprevError(f"{path} has no inputs")
    return [_DTYPES[each.type] for each in inputs] + [_WEIGHT_DTYPES[it.data_type] for it in _weights_in(path)[1]]


def _resolve(text: str) -> tuple[Function, Operation] | None:
    if not text.lower().endswith(".onnx"):
        return None
    return text, Operation(Op.SUM, inputs=partial(_shapes, text), input_dtypes=partial(_dtypes, text))


class OnnxTarget:
    """Its weights stay constants, since those choose other kernels. So each new set of them needs a new session."""

    def __init__(self, path: str, domain: Domain) -> None:
        self._path = path
        self._domain = domain
        self._model, self._weights = _weights_in(path)
        self._session = session_of(path, domain)
        self._names = [each.name for each in self._session.get_inputs()]
        if len(domain.operands) == len(self._names):  # a spec with no place for the weights takes them as they are
            self._weights = []
        if len(self._names) + len(self._weights) != len(domain.operands):
            weights = f" and {len(self._weights)} weight(s)" if self._weights else ""
            raise FprevError(f"{path} has {len(self._names)} input(s){weights}, not {len(domain.operands)}")
        if len(outputs := self._session.get_outputs()) != 1:
            raise FprevError(f"{path} has {len(outputs)} outputs; cut it down to one, as with onnx.utils.extract_model")

    def run(self, *arrays: Array) -> Any:
        contents = [each.tobytes() for each in arrays[len(self._names) :]]
        if contents != [each.raw_data for each in self._weights]:
            for weight, content, array in zip(self._weights, contents, arrays[len(self._names) :], strict=True):
                weight.CopyFrom(
                    type(weight)(name=weight.name, data_type=weight.data_type, dims=array.shape, raw_data=content)
                )
            self._session = session_of(self._path, self._domain, self._model.SerializeToString())
        return self._session.run(None, dict(zip(self._names, arrays, strict=False)))[0]

    def environment(self) -> dict[str, str]:
        return {"library": f"ONNX Runtime {onnxruntime.__version__}", "provider": self._session.get_providers()[0]}


def _devices() -> list[str]:
    return [device for device, provider in _PROVIDERS.items() if provider in onnxruntime.get_available_providers()]


def _open(function: Function, domain: Domain) -> nullcontext[ArrayTarget]:
    if not isinstance(function, str):
        raise FprevError("the onnx backend runs only files such as model.onnx")
    if domain.device not in _devices():
        raise FprevError(f"ONNX Runtime has no device {domain.device!r} here, only {', '.join(_devices())}")
    if domain.device != "cpu" and "threads" in domain.settings:
        raise cannot_act("threads", "it acts only on a CPU")
    return nullcontext(OnnxTarget(function, domain))


BACKEND = Backend(
    module="onnxruntime",
    install=INSTALL,
    operations={},
    open=_open,
    devices=_devices,
    settings={
        "threads": Setting(int, "threads within one operator"),
        "optimise": Setting(bool, "let ONNX Runtime rewrite the graph, as it does by default"),
    },
    fixes=lambda domain: [Fix({"threads": 1}), Fix({"optimise": False})],
    resolve=_resolve,
    takes_inputs=True,
)
