"""What is known of PyTorch's operators. This says where to look for a cause; every cause is then measured."""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from fprev.targets.private import Call, Dependence, Kind, Operator, Purpose
from fprev_backends.torch_tracing.values import tensors_in

_PRODUCTS = {
    "mm": ("self", "mat2"),
    "bmm": ("self", "mat2"),
    "mv": ("self", "vec"),
    "dot": ("self", "tensor"),
    "addmm": ("mat1", "mat2", "self"),
    "addmv": ("mat", "vec", "self"),
    "baddbmm": ("batch1", "batch2", "self"),
}
_NOUNS = {
    **dict.fromkeys(_PRODUCTS, "matrix product"),
    "addmm": "linear layer",
    "_grouped_mm": "grouped product",
    "convolution": "convolution",
    "native_layer_norm": "layer norm",
    "native_group_norm": "group norm",
    "native_batch_norm": "batch norm",
    "cudnn_batch_norm": "batch norm",
    "_softmax": "softmax",
    "_softmax_backward_data": "softmax gradient",
    "_log_softmax_backward_data": "log-softmax gradient",
    "native_layer_norm_backward": "layer norm gradient",
    "native_batch_norm_backward": "batch norm gradient",
    "sum": "sum",
    "mean": "mean",
}
_KINDS = {
    Kind.SUM: (
        *_PRODUCTS,
        *("sum", "mean", "cumsum", "convolution", "convolution_backward", "embedding_dense_backward"),
        *("avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "index_add", "scatter_add", "_grouped_mm"),
    ),
    Kind.NORM: ("native_layer_norm", "native_group_norm", "_fused_rms_norm"),
    Kind.INNER: ("_softmax", "_safe_softmax", "_log_softmax", "logsumexp", "var", "std", "linalg_vector_norm"),
    Kind.ELEMENTWISE: ("_native_batch_norm_legit_no_training", "linspace", "arange", "glu"),
    Kind.SELECT: (
        *("relu", "abs", "neg", "sign", "sgn", "clamp", "clamp_min", "clamp_max", "hardtanh", "threshold"),
        *("max", "min", "amax", "amin", "maximum", "minimum", "argmax", "argmin", "topk", "sort"),
        *("eq", "ne", "lt", "le", "gt", "ge", "threshold_backward", "hardtanh_backward"),
        *("max_pool2d_with_indices", "max_pool3d_with_indices", "adaptive_max_pool2d"),
    ),
    Kind.COPY: ("clone", "copy", "_to_copy"),
    Kind.MOVE: (
        *("cat", "stack", "index", "index_select", "index_copy", "gather", "embedding", "where"),
        *("constant_pad_nd", "slice_scatter", "select_scatter", "roll", "flip", "repeat", "masked_fill", "tril"),
        *("triu", "full", "full_like", "fill", "scalar_tensor", "slice_backward", "select_backward"),
        *("zeros", "zeros_like", "zero", "new_zeros", "ones", "ones_like", "new_ones", "new_full", "eye"),
        *("_nested_tensor_from_mask", "to_padded_tensor", "_unsafe_index", "nonzero", "masked_select"),
    ),
}
#: A plain sum of squares; and single IEEE operations, unless they have a factor.
_WITHOUT_A_FORMULA = ("linalg_vector_norm", "add", "sub", "rsub", "mul")
#: For each result of a gradient: the factors of the sum inside it.
_GRADIENTS: dict[str, list[tuple[str, ...]]] = {
    "_softmax_backward_data": [("grad_output", "output")],
    "_log_softmax_backward_data": [("grad_output",)],
    "native_layer_norm_backward": [("grad_out", "weight"), ("grad_out", "input"), ("grad_out",)],
    "native_batch_norm_backward": [("grad_out",), ("grad_out", "input"), ("grad_out",)],
}
#: The inputs that multiply those sums.
_ONES = {
    "_softmax_backward_data": ("output",),
    "native_layer_norm_backward": ("rstd", "weight"),
    "native_batch_norm_backward": ("save_invstd", "running_var", "weight"),
}
ADVICE = {
    **dict.fromkeys(
        ("_transformer_encoder_layer_fwd", "_native_multi_head_attention"),
        "To see inside, call torch.backends.mha.set_fastpath_enabled(False), which may change the bits",
    ),
    **dict.fromkeys(
        ("_nested_tensor_from_mask", "to_padded_tensor"),
        "A Transformer's fast path drops padded rows, and gives zeros for them. "
        "torch.backends.mha.set_fastpath_enabled(False) turns it off",
    ),
    "mkldnn_rnn_layer": "To see inside, give --set onednn=false, which may change the bits",
}
#: Operators that do the same work under other names, on other devices.
_FAMILIES = {
    **{
        f"aten._scaled_dot_product_{kernel}{suffix}": f"attention{suffix.replace('_', ' ')}"
        for kernel in ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
        for suffix in ("", "_backward")
    },
    **dict.fromkeys(("aten.native_batch_norm", "aten.cudnn_batch_norm", "aten.miopen_batch_norm"), "batch norm"),
    **dict.fromkeys(("aten._native_batch_norm_legit", "aten._native_batch_norm_legit_no_training"), "batch norm"),
    **{f"aten.{maker}_batch_norm_backward": "batch norm backward" for maker in ("native", "cudnn", "miopen")},
    "aten._safe_softmax": "aten._softmax",
}
#: What attention's operators call the mask that is added to the scores.
MASKS = ("attn_mask", "attn_bias")
#: Results and inputs past these are seeds, offsets and workspace, which a kernel may leave unwritten.
_RESULTS_THAT_COUNT = {"attention": 2, "batch norm": 3, "aten.mkldnn_rnn_layer": 3, "aten._cudnn_rnn": 3}
_SCRATCH = ("philox_seed", "philox_offset", "cum_seq_q", "cum_seq_k", "reserveSpace", "reserve", "workspace")
_OF_LAYOUT = ("device", "size", "dtype", "layout", "memory_format", "pin_memory", "non_blocking")
_PURPOSES = {
    **dict.fromkeys(("weight", "bias", "mat2"), Purpose.WEIGHT),
    **dict.fromkeys(("mean", "rstd", "logsumexp"), Purpose.STATISTIC),
}
KIND_OF = {f"aten.{name}": kind for kind, names in _KINDS.items() for name in names}
_BATCH_NORMS = ("aten.native_batch_norm", "aten.cudnn_batch_norm", "aten.miopen_batch_norm")
#: These return their input's memory, though their schemas do not say so.
_ALIASES = ("aten._unsafe_view", "aten.unsafe_split", "aten.unsafe_split_with_sizes", "aten.set_", "aten.resize_")
#: These overwrite their first argument without reading it.
_FILLS = ("copy_", "fill_", "zero_", "bernoulli_", "normal_", "uniform_", "random_", "exponential_")
_DEVICES = ("CPU", "CUDA", "MPS", "XPU")
#: Bits that a float32 factor keeps, under each value of a switch.
_FACTOR_BITS = {"tf32": 10, "bf16": 7}
#: The switch that a float32 product obeys, by its device, and by whether it is a convolution.
_PRECISION_SWITCHES = {
    ("cpu", False): "mkldnn.matmul.fp32_precision",
    ("cpu", True): "mkldnn.conv.fp32_precision",
    ("cuda", False): "cuda.matmul.fp32_precision",
    ("cuda", True): "cudnn.conv.fp32_precision",
}


class Overload:
    """One overload of an operator."""

    def __init__(self, op: Any) -> None:
        namespace, _, short = op._schema.name.partition("::")
        self.op = op
        # Our own operators stand in for those that PyTorch has only on other devices.
        namespace = "aten" if namespace == "fprev" else namespace
        self.name = f"{namespace}.{short}"
        self.family = _FAMILIES.get(self.name, self.name.removesuffix("_"))
        self.is_pytorchs = namespace == "aten"
        self.is_view = op.is_view or torch.Tag.inplace_view in op.tags or self.name in _ALIASES
        self.leaves_empty = self.is_pytorchs and "empty" in short.split("_")
        self.returns = [str(each.type) for each in op._schema.returns]
        self.returns_one_tensor = self.returns == ["Tensor"]
        self._has_parts = _has_kernel(op, "CompositeImplicitAutograd")
        self.is_dispatched = bool(torch._C._dispatch_has_kernel(op.name()))
        self.is_always_composite = self._has_parts and not any(_has_kernel(op, each) for each in _DEVICES)
        arguments = op._schema.arguments
        self._written = [each.name for each in arguments if each.alias_info and each.alias_info.is_write]
        self.unread = {each.name for each in arguments if each.is_out or each.name in _SCRATCH}
        if short in _FILLS or short.endswith("_like") or short.startswith("new_"):
            self.unread.add("self")

    def described(self, arguments: Mapping[str, Any]) -> Operator:
        return Operator(
            op=self.name,
            kind=self._kind(arguments),
            overload=self.op._overloadname,
            label=self.name.removeprefix("aten."),
            family=self.family,
            is_addition=self.family == "aten.add",
            is_training=arguments.get("training") is True,
            layout_arguments=tuple(name for name in _OF_LAYOUT if name in arguments),
        )

    def is_composite(self, arguments: Iterable[Any]) -> bool:
        """Whether it only calls other operators, for these tensors. Only under inference mode is it seen whole."""
        if not self._has_parts:
            return False
        tensors = [each for each in tree_leaves(list(arguments)) if isinstance(each, torch.Tensor)]
        return not any(_has_kernel(self.op, _backend_key(each)) for each in tensors)

    def results(self, arguments: Mapping[str, Any], returned: Any) -> dict[str, Any]:
        """Returns the tensors that a call returns or writes, by their names, less those whose elements mean nothing."""
        count = _RESULTS_THAT_COUNT.get(self.family)
        if self.family == "batch norm" and not arguments.get("training"):
            count = 1
        results = dict(tensors_in("", returned[:count] if count else returned))
        if self.family == "attention":
            results = _with_plain_log_sums(results, arguments)
        for name in self.written(arguments):
            written = tensors_in(name, arguments[name])
            results |= {own: it for own, it in written if not any(it is each for each in results.values())}
        return results

    def written(self, arguments: Mapping[str, Any]) -> list[str]:
        is_training_norm = self.name in _BATCH_NORMS and arguments["training"]
        return ["running_mean", "running_var"] if is_training_norm else self._written

    def _kind(self, arguments: Mapping[str, Any]) -> Kind:
        is_switched_off = arguments.get("dropout_p") == 0 or arguments.get("train") is False
        if torch.Tag.nondeterministic_seeded in self.op.tags and not is_switched_off:
            return Kind.RANDOM
        if self.name.startswith("aten._scaled_dot_product") and "backward" not in self.name:
            return Kind.ATTENTION
        if self.name in _BATCH_NORMS:
            return Kind.NORM if arguments["training"] else Kind.ELEMENTWISE
        if self.family in ("aten._to_copy", "aten.copy") and _is_narrowing(arguments):
            return Kind.CAST
        single = self.name.replace("_foreach_", "").removesuffix("_")  # such an operator only loops over a list
        is_elementwise = torch.Tag.pointwise in self.op.tags or ("_foreach_" in self.name and "norm" not in single)
        return KIND_OF.get(single, Kind.ELEMENTWISE if is_elementwise else Kind.OTHER)


overload_of = cache(Overload)


def purpose_of(argument: str) -> Purpose:
    return _PURPOSES.get(argument, Purpose.ANY)


def _is_narrowing(arguments: Mapping[str, Any]) -> bool:
    source = getattr(arguments.get("src", arguments["self"]), "dtype", torch.float64)
    wanted = arguments.get("dtype") or arguments["self"].dtype
    if not wanted.is_floating_point or source in (wanted, torch.bool):
        return False
    return not source.is_floating_point or wanted.itemsize <= source.itemsize


def _with_plain_log_sums(results: dict[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Keeps one for each query. CUDA's kernels pad them, give them a last axis, or make none unless asked to."""
    log_sums = results.pop("1", None)
    if log_sums is None or not log_sums.numel() or arguments.get("compute_log_sumexp") is False:
        return results
    log_sums = log_sums.squeeze(-1) if log_sums.ndim == results["0"].ndim else log_sums
    return results | {"1": log_sums[..., : results["0"].shape[-2]]}


def _backend_key(tensor: Any) -> str:
    device = str(torch._C._dispatch_key_for_device(tensor.device.type))
    if tensor.is_nested:
        return f"NestedTensor{device}"
    return f"Sparse{device}" if tensor.is_sparse else device


def _has_kernel(overload: Any, key: str) -> bool:
    name = overload.name()
    return bool(torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, key))


def dependence(call: Call, result: str) -> Dependence:
    name = call.op.removeprefix("aten.").removesuffix("_")
    floats = [each.name for each in call.read if each.is_float]
    rank = len(call.result(result).shape)
    is_attention = call.kind is Kind.ATTENTION
    operands = floats
    free: dict[int, dict[str, int]] = {}
    inner_factors: tuple[str, ...] = ()
    if name in _PRODUCTS:
        operands = list(_PRODUCTS[name])
        free = _of_product(call, _PRODUCTS[name], rank)
    elif name == "_grouped_mm" and (_rank(call, "self"), _rank(call, "mat2")) == (2, 3):
        free = {1: {"mat2": 2}}  # but not the rows, each of which takes its own group's weights
    elif name == "convolution":
        free = {0: {"input": 0}}
        if call.argument("groups") == 1:
            free[1] = {"weight": int(call.argument("transposed")), "bias": 0}
    elif name == "convolution_backward":
        operands = ["grad_output", *{"0": ["weight"], "1": ["input"]}.get(result, [])]
        free = {0: {"grad_output": 0}} if result == "0" else {}
    elif name in _GRADIENTS:
        inner_factors = _GRADIENTS[name][int(result)]
        free = _of_a_gradient(call, result)
    elif is_attention:
        operands = ["query", "key", "value"]
        free = _of_attention(call, operands)
    elif call.family == "batch norm" and not call.is_training:
        free = {0: {"input": 0}}
    elif name in ("native_layer_norm", "_fused_rms_norm"):
        free = {axis: {"input": axis} for axis in range(rank - len(call.argument("normalized_shape")))}
    elif name in ("avg_pool2d", "_adaptive_avg_pool2d"):
        free = {axis: {"self": axis} for axis in range(rank - 2)}
    elif call.kind in (Kind.SUM, Kind.INNER) and floats == ["self"] and call.argument("dim") not in (None, []):
        free = _beside_the_reduced(call, rank)
    return Dependence(
        noun="attention" if is_attention else _NOUNS.get(name, "call"),
        operands=tuple(each for each in operands if each in floats),
        free_axes=free,
        factor_bits=_factor_bits(call, name),
        is_product=name in _PRODUCTS and rank > 1,
        may_have_a_formula=name not in _WITHOUT_A_FORMULA or call.argument("alpha") not in (None, 1),
        log_sums="1" if is_attention and any(each.name == "1" for each in call.results) else None,
        inner_factors=tuple(each for each in inner_factors if each in floats),
        inner_ones=_ONES.get(name, ()),
        advice=ADVICE.get(name),
        mask=next((each for each in MASKS if each in floats), None) if is_attention else None,
    )


def _factor_bits(call: Call, name: str) -> int | None:
    result = call.results[0]
    is_convolution = name.startswith("convolution")
    if result.dtype != "float32" or not (is_convolution or name in _PRODUCTS):
        return None
    switch = _PRECISION_SWITCHES.get((result.device.partition(":")[0], is_convolution), "")
    return _FACTOR_BITS.get(json.loads(call.state.get(switch, "null")))


def _rank(call: Call, name: str) -> int:
    tensor = call.input(name)
    return len(tensor.shape) if tensor else 0


def _of_product(call: Call, operands: tuple[str, ...], rank: int) -> dict[int, dict[str, int]]:
    first, second, *biases = operands
    free: dict[int, dict[str, int]] = {axis: {} for axis in range(rank)}
    for axis in range(_rank(call, first) - 1):
        free[axis][first] = axis
    if _rank(call, second) > 1:
        for axis in (*range(rank - 2), rank - 1):
            free[axis][second] = axis
    for bias in biases:
        for own in range(_rank(call, bias)):
            free[rank - _rank(call, bias) + own][bias] = own
    return free


def _of_attention(call: Call, operands: list[str]) -> dict[int, dict[str, int]]:
    queries = _rank(call, "query") - 2
    free = {axis: dict.fromkeys(operands, axis) for axis in range(queries)} | {queries: {"query": queries}}
    for mask in filter(None, map(call.input, MASKS)):
        lacking = queries + 2 - len(mask.shape)
        for axis in range(lacking, queries + 1):
            free[axis][mask.name] = axis - lacking
    return free


def _of_a_gradient(call: Call, result: str) -> dict[int, dict[str, int]]:
    """The first result has the shape of the gradient that comes in, and any others that of the weight."""
    rank = len(call.inputs[0].shape)
    factors = [each.name for each in call.inputs[:2]]
    if normalised := call.argument("normalized_shape"):
        rows = rank - len(normalised)
        kept = range(rows) if result == "0" else range(rows, rank)
    elif (dim := call.argument("dim")) is not None:
        return {axis: dict.fromkeys(factors, axis) for axis in range(rank) if axis != dim % rank}
    else:
        kept = range(1, 2)  # a batch norm's channels
    return {axis if result == "0" else place: dict.fromkeys(factors, axis) for place, axis in enumerate(kept)}


def _beside_the_reduced(call: Call, rank: int) -> dict[int, dict[str, int]]:
    own = _rank(call, "self")
    reduced = {axis % max(own, 1) for axis in tree_leaves(call.argument("dim"))}
    kept = [axis for axis in range(own) if axis not in reduced]
    return {axis if rank == own else position: {"self": axis} for position, axis in enumerate(kept)}
