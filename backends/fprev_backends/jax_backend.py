"""JAX, on any of its platforms."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import metadata
from operator import attrgetter, getitem
from typing import Any

import numpy as np

from fprev.targets import Backend, Cause, DeviceOperands, Domain, Fix, FprevError, HostOperands, Setting, Target
from fprev.targets.private import Array, Function, padded, variables
from fprev_backends import reductions
from fprev_backends.cuda_facts import cublas_facts
from fprev_backends.held_settings import cannot_act
from fprev_backends.libraries import jax, jaxlib


def _call(name: str, *inputs: Any) -> Any:
    return attrgetter(name)(jax)(*inputs)


#: Each one's name in jax.numpy, and its argument for the result's type.
_FUNCTIONS = {
    "sum": ("sum", "dtype"),
    "mean": ("mean", "dtype"),
    "dot": ("dot", "preferred_element_type"),
    "matvec": ("matmul", "preferred_element_type"),
    "matmul": ("matmul", "preferred_element_type"),
}
#: Their inputs are laid out as PyTorch's, and those along one axis take the last.
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "column_sums": lambda x: jax.numpy.sum(x, axis=0),
    "bmm": lambda a, b: jax.numpy.matmul(a, b),
    "cumsum": lambda x: jax.numpy.cumsum(x, axis=-1),
    "conv2d": lambda x, y: jax.lax.conv(x, y, window_strides=(1, 1), padding="SAME"),
    "norm": lambda x: jax.numpy.linalg.norm(x),
    "var": lambda x: jax.numpy.var(x, axis=-1),
    "std": lambda x: jax.numpy.std(x, axis=-1),
    "softmax": lambda x: jax.nn.softmax(x, axis=-1),
    "log_softmax": lambda x: jax.nn.log_softmax(x, axis=-1),
    "logsumexp": lambda x: jax.nn.logsumexp(x, axis=-1),
    "layer_norm": lambda x: jax.nn.standardize(x),
    "attention": lambda *inputs: jax.nn.dot_product_attention(*(x.swapaxes(-2, -3) for x in inputs)).swapaxes(-2, -3),
    **{name: partial(_call, f"numpy.{name}") for name in (*reductions.FUNCTIONS, "pow")},
    **{name: partial(_call, f"lax.{name}") for name in ("rsqrt", "erf")},
    **{name: partial(_call, f"nn.{name}") for name in ("sigmoid", "silu", "softplus")},
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "gelu_tanh": lambda x: jax.nn.gelu(x, approximate=True),
}
_RESULT_DTYPES = ("float64", "float32", "float16", "bfloat16")
_DETERMINISM = "--xla_gpu_exclude_nondeterministic_ops=true"
_PLAIN_ADDITIONS = "--xla_cpu_experimental_ynn_fusion_type="
#: XLA aborts on a flag that it does not know. Here is the first release of jaxlib with each of the newer ones.
_FIRST_JAXLIB = {_PLAIN_ADDITIONS: (0, 8, 1)}

_SETTINGS = {
    "jit": Setting(bool, "compile the whole function, so that its operations may fuse"),
    "precision": Setting(("default", "high", "highest"), "precision of products; below highest, GPUs may use TF32"),
}
#: Options that choose kernels, with their defaults. Each can be set in code, or by its name in capitals as a variable.
_OPTIONS = {
    "jax_default_matmul_precision": None,
    "jax_disable_jit": False,
    "jax_disable_most_optimizations": False,
    "jax_optimization_level": "UNKNOWN",
}
#: Platforms whose memory is the host's, so that there is no transfer to spare.
HOST_PLATFORMS = ("cpu",)


class _Function:
    """What a target calls. It takes an operand of layout F as its transpose, since JAX has no other way to store it."""

    def __init__(self, function: Function, domain: Domain, device: Any) -> None:
        layouts = [layout for _, layout, _ in domain.operands]
        if any(layout.step != 1 or layout.offset or layout.strides for layout in layouts):
            raise FprevError("JAX arrays have no step, offset or strides; the layout can only be C or F")
        for _, _, format in domain.operands:
            if not hasattr(jax.numpy, format.name):
                raise FprevError(f"JAX {jax.__version__} has no dtype {format}")
        self._device = device
        self._transposed = [layout.order == "F" for layout in layouts]
        plain = _built_in(function, domain) if isinstance(function, str) else function
        inner = reductions.taking_complex(plain, domain, lambda pairs: jax.lax.complex(pairs[..., 0], pairs[..., 1]))

        def outer(*stored: Any) -> Any:
            return inner(*(self.flipped(operand, each) for operand, each in enumerate(stored)))

        self.run = jax.jit(outer) if domain.settings.get("jit") else outer

    def flipped(self, operand: int, array: Any) -> Any:
        """Converts between an operand and the form in which it is stored."""
        return array.T if self._transposed[operand] else array

    def environment(self) -> dict[str, str]:
        found = {"library": f"JAX {jax.__version__}", "jaxlib": jaxlib.__version__}
        if self._device.platform != "cpu":
            found["hardware"] = found["gpu"] = self._device.device_kind
            found["platform"] = " ".join(self._device.client.platform_version.split())
        if self._device.platform == "gpu":
            found |= cublas_facts()
        options = jax.config.values
        for name, default in _OPTIONS.items():
            if options.get(name, default) != default:
                found[name.upper()] = str(options[name])
        return found | variables("XLA_FLAGS", "NVIDIA_TF32_OVERRIDE")


class JaxHostTarget(HostOperands):
    """A target on a CPU. JAX's arrays cannot be written to, so an operand is sent again once it has changed."""

    def __init__(self, function: Function, domain: Domain, device: Any) -> None:
        self._function = _Function(function, domain, device)
        self._device = JaxDevice(device)
        super().__init__(domain)
        self.environment = self._function.environment
        self._sent: list[Any] = [None] * len(self.arrays)

    def write(self, operand: int, values: Array) -> None:
        super().write(operand, values)
        self._sent[operand] = None

    def scatter(self, operand: int, index: tuple[Array, ...], values: Array) -> None:
        super().scatter(operand, index, values)
        self._sent[operand] = None

    def call(self) -> Any:
        for operand, array in enumerate(self.arrays):
            if self._sent[operand] is None or self._sent[operand].is_deleted():
                self._sent[operand] = self._device.upload(self._function.flipped(operand, array))
        return np.asarray(self._function.run(*self._sent))


class JaxDevice:
    def __init__(self, device: Any) -> None:
        self._put = partial(jax.device_put, device=device)
        # Otherwise indexing is a dozen operations, each compiled for each shape.
        self.take = jax.jit(getitem)

    def upload(self, values: Array) -> Any:
        """Sends a copy, since on a CPU JAX may share the memory, and a function may donate it."""
        return self._put(np.array(values, order="C"))

    def download(self, array: Any) -> Array:
        return np.asarray(array)


def _updated(old: Any, index: Any, values: Any) -> Any:
    return old.at[index].set(values)


class _Rewritten:
    """An array that is assigned to by making another, in the same memory where XLA can."""

    def __init__(self, zero: Any, shape: tuple[int, ...]) -> None:
        self._fill = partial(jax.numpy.broadcast_to, shape=shape)
        self._update = jax.jit(_updated, donate_argnums=0)
        self.array = self._fill(zero)

    def __setitem__(self, index: Any, values: Any) -> None:
        self.array = self._fill(values) if index is ... else self._update(self.array, index, values)


class JaxDeviceTarget(DeviceOperands):
    def __init__(self, function: Function, domain: Domain, device: Any) -> None:
        self._function = _Function(function, domain, device)
        self._place = device
        self._dtypes = [format.dtype for _, _, format in domain.operands]
        transfers = JaxDevice(device)
        bits = [
            _Rewritten(transfers.upload(np.zeros((), f"i{format.dtype.itemsize}")), shape)
            for shape, _, format in domain.operands
        ]
        super().__init__(transfers, bits)
        self.environment = self._function.environment

    def scatter(self, operand: int, index: tuple[Array, ...], values: Array) -> None:
        super().scatter(operand, tuple(map(padded, index)), padded(values))

    def _stored(self, operand: int) -> Any:
        """Returns a new array, which a function may donate."""
        bits = self.bits[operand].array
        values = jax.lax.bitcast_convert_type(bits, self._dtypes[operand])
        # A byte holds two numbers of four bits, and ours is the first.
        return self._function.flipped(operand, values if values.ndim == bits.ndim else values[..., 0])

    def call(self) -> Any:
        result = self._function.run(*map(self._stored, range(len(self.bits))))
        if not (isinstance(result, jax.Array) and result.devices() == {self._place}):
            return np.asarray(result)
        integers = np.dtype(f"i{result.dtype.itemsize}")
        if result.dtype.name not in _RESULT_DTYPES or jax.dtypes.canonicalize_dtype(integers) != integers:
            return np.asarray(result)
        return self.result(jax.lax.bitcast_convert_type(result, integers), result.dtype)


def _built_in(name: str, domain: Domain) -> Callable[..., Any]:
    if name in _REDUCTIONS:
        reductions.require_own_result_type(f"jax.{name}", domain)
        return _REDUCTIONS[name]
    if domain.scale_shapes:
        raise FprevError(f"jax.{name} takes no scales; give a function that does")
    function, result_type = _FUNCTIONS[name]
    options = {result_type: domain.out_dtype.dtype} if domain.out_dtype else {}
    return partial(getattr(jax.numpy, function), **options)


def _platform_devices(platform: str) -> list[Any]:
    # Otherwise JAX takes most of a GPU's memory, and keeps it from the other backends.
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    was_unset = name not in os.environ
    os.environ.setdefault(name, "false")
    try:
        return list(jax.devices(platform))
    except RuntimeError:
        return []
    finally:
        if was_unset:
            del os.environ[name]


def _devices() -> list[str]:
    return [platform for platform in ("cpu", "cuda", "rocm", "tpu") if _platform_devices(platform)]


@contextmanager
def _open(function: Function, domain: Domain) -> Iterator[Target]:
    platform, _, number = domain.device.partition(":")
    devices = {str(i): device for i, device in enumerate(_platform_devices(platform))}
    if (number or "0") not in devices:
        raise FprevError(f"JAX has no device {domain.device!r} here, only {', '.join(_devices())}")
    if "precision" in domain.settings and platform == "cpu":
        raise cannot_act("precision", "XLA ignores it on a CPU")
    with ExitStack() as stack:
        # Without this, JAX turns float64 into float32 and says nothing.
        if any(format.name == "float64" for format in (*domain.dtypes, domain.result)):
            stack.enter_context(jax.enable_x64(True))
        if "precision" in domain.settings:
            stack.enter_context(jax.default_matmul_precision(domain.settings["precision"]))
        if domain.settings.get("jit"):
            stack.enter_context(jax.disable_jit(False))  # JAX_DISABLE_JIT would otherwise win
        kind = JaxHostTarget if platform in HOST_PLATFORMS else JaxDeviceTarget
        yield kind(function, domain, devices[number or "0"])


def _xla_knows(flag: str) -> bool:
    try:
        installed = tuple(map(int, re.findall(r"\d+", metadata.version("jaxlib"))))
    except metadata.PackageNotFoundError:  # as when a spec from another machine is shown
        return False
    return installed >= _FIRST_JAXLIB.get(flag, ())


def _remedies(domain: Domain, cause: Cause) -> list[str]:
    if domain.device == "cpu" and cause is Cause.COMPENSATED and _xla_knows(_PLAIN_ADDITIONS):
        return [f"To make JAX add plainly, set XLA_FLAGS={_PLAIN_ADDITIONS} before it starts."]
    if cause is Cause.NONDETERMINISTIC and domain.device.startswith(("cuda", "rocm", "gpu")):
        return [f"To make JAX repeat its results, set XLA_FLAGS={_DETERMINISM} before it starts."]
    return []


def _fixes(domain: Domain) -> list[Fix]:
    if domain.device.startswith("cpu"):
        flags = [_PLAIN_ADDITIONS, "--xla_cpu_multi_thread_eigen=false"]
        return [Fix(variables={"XLA_FLAGS": each}) for each in flags if _xla_knows(each)]
    return [Fix({"precision": "highest"}), Fix(variables={"XLA_FLAGS": _DETERMINISM})]


BACKEND = Backend(
    module="jax",
    install="pip install jax",
    operations=reductions.operations(*_FUNCTIONS, *_REDUCTIONS),
    open=_open,
    devices=_devices,
    settings=_SETTINGS,
    fixes=_fixes,
    remedies=_remedies,
    takes_block_scales=True,
    takes_inputs=True,
)
