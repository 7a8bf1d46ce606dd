"""An operator's call in float64. Those that have no such kernel, on some device, are written out as formulas."""

import math
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import torch

from fprev_backends.torch_tracing.operators import overload_of
from fprev_backends.torch_tracing.values import invoke, wide_dtype

Arguments = Mapping[str, Any]


def in_float64(op: Any, arguments: Arguments) -> Any:
    """Makes the call. The floating-point tensors among ``arguments`` are wide already."""
    arguments = {name: wide_dtype(it) if isinstance(it, torch.dtype) else it for name, it in arguments.items()}
    if "half_to_float" in arguments:
        arguments["half_to_float"] = False
    formula = _FORMULAS.get(overload_of(op).family)
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)  # for a new tensor, and for a quotient of whole numbers
    try:
        return formula(arguments) if formula else invoke(op, arguments)
    finally:
        torch.set_default_dtype(default)


def _for_each_head(given: Arguments, name: str) -> Any:
    """Returns keys or values, of which a group of queries' heads may share one."""
    return given[name].repeat_interleave(given["query"].shape[-3] // given[name].shape[-3], -3)


def _scale(given: Arguments) -> float:
    return 1 / math.sqrt(given["query"].shape[-1]) if given["scale"] is None else float(given["scale"])


def _weights(given: Arguments) -> tuple[Any, Any]:
    """Returns attention's weights, and each query's log-sum-exp."""
    if given["dropout_p"]:
        raise NotImplementedError("the kernel keeps to itself which weights it drops")
    scores = given["query"] @ _for_each_head(given, "key").mT * _scale(given)
    if (mask := given.get("attn_mask", given.get("attn_bias"))) is not None:
        scores = scores + mask
    if given["is_causal"]:
        is_later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
        scores = scores.masked_fill(is_later, -math.inf)
    # The kernels give zeros for a query whose keys are all masked.
    is_blind = scores.isneginf().all(-1)
    return scores.softmax(-1).masked_fill(is_blind[..., None], 0), scores.logsumexp(-1).masked_fill(is_blind, 0)


def _attention(given: Arguments) -> Any:
    weights, log_sums = _weights(given)
    return weights @ _for_each_head(given, "value"), log_sums


def _attention_backward(given: Arguments) -> Any:
    def over_each_group(gradient: Any) -> Any:
        return gradient.unflatten(-3, (given["key"].shape[-3], -1)).sum(-3)

    of_output = given.get("grad_out", given.get("grad_out_"))
    weights, _ = _weights(given)
    of_weights = of_output @ _for_each_head(given, "value").mT
    of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdim=True))
    of_query = of_scores @ _for_each_head(given, "key") * _scale(given)
    of_key = of_scores.mT @ given["query"] * _scale(given)
    return of_query, over_each_group(of_key), over_each_group(weights.mT @ of_output), of_scores


def _grouped_product(given: Arguments) -> Any:
    """Multiplies group by group. ``offs`` has the end of each group, along the axis that is not stacked."""
    first = given["self"]
    second = given["mat2"]
    if given["bias"] is not None:
        raise NotImplementedError("a grouped product with a bias")
    if given["offs"] is None:
        return first @ second
    groups = [slice(*each) for each in pairwise([0, *given["offs"].tolist()])]
    if first.ndim == second.ndim:
        return torch.stack([first[:, group] @ second[group] for group in groups])
    product = first.new_zeros(first.shape[-2], second.shape[-1])
    for number, group in enumerate(groups):
        if second.ndim == 3:
            product[group] = first[group] @ second[number]
        else:
            product[:, group] = first[number] @ second[:, group]
    return product


def _lstm_layer(given: Arguments) -> Any:
    """Runs one layer in one direction, with time as the first axis."""
    hidden = given["hx_"]
    cell = given["cx_"]
    from_inputs = given["input"] @ given["weight0"].T
    if given["has_biases"]:
        from_inputs = from_inputs + given["weight2"] + given["weight3"]
    outputs = from_inputs.new_empty(*from_inputs.shape[:2], given["hidden_size"])
    for step in range(len(outputs))[:: -1 if given["reverse"] else 1]:
        enter, forget, candidate, leave = (from_inputs[step] + hidden @ given["weight1"].T).chunk(4, -1)
        cell = forget.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
        hidden = leave.sigmoid() * cell.tanh()
        outputs[step] = hidden
    return outputs, hidden, cell


def _unscaled(given: Arguments) -> None:
    """Unscales gradients for a scaler, and notes any that is not finite."""
    for gradient in given["self"]:
        given["found_inf"].masked_fill_(~gradient.isfinite().all(), 1)
        gradient.mul_(given["inv_scale"].reshape(()))


_FORMULAS: dict[str, Callable[[Arguments], Any]] = {
    "attention": _attention,
    "attention backward": _attention_backward,
    "aten._amp_foreach_non_finite_check_and_unscale": _unscaled,
    "aten._grouped_mm": _grouped_product,
    "aten.mkldnn_rnn_layer": _lstm_layer,
}
