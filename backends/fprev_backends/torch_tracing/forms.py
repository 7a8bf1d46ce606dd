"""Which of PyTorch's calls can depend on the machine; and each of those in a form that all devices share."""

import json
import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from fprev.targets.private import CallForm, Kind, Operator, Tensor, digest_of
from fprev_backends.torch_tracing.operators import ADVICE, KIND_OF, MASKS

#: Beside those whose kind says so. They move, choose, compare or allocate; or round in the one way that IEEE 754 has.
_EXACT = (
    *("floor", "ceil", "round", "trunc", "copysign", "nan_to_num", "isnan", "isinf", "isin", "any", "all", "equal"),
    *("masked_scatter", "take", "repeat_interleave", "diag_embed", "pixel_shuffle", "pixel_unshuffle", "im2col"),
    *("channel_shuffle", "unfold_copy", "index_fill", "aminmax", "cummax", "cummin", "_local_scalar_dense"),
    *(f"{kind}{rank}d" for kind in ("reflection_pad", "replication_pad", "upsample_nearest") for rank in (1, 2, 3)),
    *("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided", "lift_fresh_copy"),
)
#: These are exact unless an argument makes them add, or scale.
_EXACT_WITHOUT = {"index_put": "accumulate", "_index_put_impl": "accumulate", "scatter": "reduce", "round": "decimals"}
_EXACT_IF_REAL = ("abs", "sgn")
#: Which of -0 and +0 these give may depend on the place in a vector.
_CHOOSE_A_ZERO = ("maximum", "minimum", "max", "min", "amax", "amin", "aminmax")
#: The generator of a CPU gives these in whole numbers, or in whole multiples of an ulp.
_SAME_DRAWS = ("aten.randint", "aten.randint_like", "aten.randperm", "aten.rand", "aten.rand_like")
#: With the arguments that are their operands.
_ARITHMETIC = {
    **dict.fromkeys(("add", "sub", "rsub"), ("self", "other", "alpha")),
    **dict.fromkeys(("mul", "div"), ("self", "other")),
    **dict.fromkeys(("reciprocal", "square"), ("self",)),
    "leaky_relu": ("self", "negative_slope"),
}
_LARGEST_COUNT = 2**24  # that float32 holds


def _short(op: str) -> str:
    return op.removeprefix("aten.").removesuffix("_") if op.startswith("aten.") else ""


@cache
def is_always_exact(op: str) -> bool:
    name = _short(op)
    kind = KIND_OF.get(f"aten.{name}")
    return name not in (*_EXACT_WITHOUT, *_EXACT_IF_REAL) and (name in _EXACT or bool(kind and kind.is_exact))


def only_moves(op: str) -> bool:
    """Whether it is exact down to the sign of a zero."""
    return op.startswith("profiler.") or (is_always_exact(op) and _short(op) not in _CHOOSE_A_ZERO)


def may_be_exact(op: str) -> bool:
    return _short(op) in (*_EXACT_WITHOUT, *_EXACT_IF_REAL)


def is_exact_call(op: str, arguments: Mapping[str, Any]) -> bool:
    """For an operator that may be, given a call's own arguments."""
    name = _short(op)
    return not (arguments.get(_EXACT_WITHOUT[name]) if name in _EXACT_WITHOUT else arguments["self"].is_complex())


def form_of(operator: Operator, arguments: Mapping[str, str], inputs: Sequence[Tensor]) -> CallForm | None:
    if is_always_exact(operator.op) or _is_exact_here(operator, arguments, inputs):
        return None
    is_a_square = operator.family == "aten.pow" and arguments["exponent"] in ("2", "2.0")
    name = "square" if is_a_square else _short(operator.op)
    operands = tuple(each.name for each in inputs if each.name != "out")
    stated = dict(arguments)
    arithmetic = name if name in _ARITHMETIC and arguments.get("rounding_mode", "null") == "null" else None
    if arithmetic:
        has_factor = arguments.get("alpha", "1") not in ("1", "1.0")
        operands = tuple(each for each in _ARITHMETIC[name] if each != "alpha" or has_factor)
        stated = {each: "a tensor" if arguments[each].startswith("{") else "a number" for each in operands}
    if not any(each.is_float for each in inputs):  # then the numbers' types and the default decide the result's dtype
        stated["types"] = repr([torch.get_default_dtype(), *(type(json.loads(each)) for each in arguments.values())])
    mask = next((each for each in operands if each in MASKS), None) if operator.family == "attention" else None
    if operator.family == "attention":
        scale = json.loads(arguments["scale"]) or 1 / math.sqrt(inputs[0].shape[-1] or 1)
        scale = scale if inputs[0].dtype == "float64" else np.float32(scale)  # which is all that a kernel takes
        stated = {"causal": arguments["is_causal"], "dropout": str(float(arguments["dropout_p"])), "scale": str(scale)}
    elif operator.family == "batch norm" and not operator.is_training:
        stated = {"eps": arguments.get("eps") or arguments["epsilon"]}
    layouts = [_of_a_mask(it) if it.name == mask else (it.name, it.dtype, it.shape, it.strides) for it in inputs]
    text = repr([operator.family, arithmetic, operator.op.endswith("_"), stated, layouts])
    is_built_in = bool(name) and operator.kind is not Kind.RANDOM
    signature = digest_of(np.frombuffer(text.encode(), np.uint8))
    return CallForm(signature, operands, arithmetic, mask, is_built_in, ADVICE.get(name))


def _is_exact_here(operator: Operator, arguments: Mapping[str, str], inputs: Sequence[Tensor]) -> bool:
    name = _short(operator.op)
    if name in _EXACT_WITHOUT:
        return arguments.get(_EXACT_WITHOUT[name], "false") in ("false", "0")
    if name in _EXACT_IF_REAL:
        return not any("complex" in each.dtype for each in inputs)
    if operator.op in _SAME_DRAWS:
        return "cuda" not in arguments["device"] and all(each.device == "cpu" for each in inputs)
    if name == "arange":
        bounds = [json.loads(arguments[each]) for each in ("start", "end", "step") if each in arguments]
        is_narrow = "float16" in arguments.get("dtype", "")  # a vector of those is counted from a rounded start
        return not is_narrow and all(each == int(each) and abs(each) <= _LARGEST_COUNT for each in bounds)
    return False


def _of_a_mask(mask: Tensor) -> tuple[object, ...]:
    """A GPU's composite broadcasts it to the scores, and pads its rows. Neither changes a bit."""
    return mask.dtype, *[1] * (4 - len(mask.shape)), *mask.distinct_shape
