"""The fused steps of Adam and AdamW. PyTorch makes its other optimisers out of elementwise operators."""

import math
from functools import partial
from typing import Any

import torch

from fprev.model.portable import rows
from fprev_backends.torch_portable.engine import run
from fprev_backends.torch_portable.registry import computes


def _adam(
    is_decoupled: bool,
    weights: Any,
    gradients: Any,
    means: Any,
    mean_squares: Any,
    largest_squares: Any,
    steps: Any,
    *,
    lr: Any,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Any = None,
    found_inf: Any = None,
) -> None:
    if amsgrad:
        raise ValueError("no kernel takes amsgrad; give fused=False")
    if found_inf is not None and found_inf.item():
        return
    rate = float(lr)
    for weight, gradient, mean, mean_square, step in zip(weights, gradients, means, mean_squares, steps, strict=True):
        if grad_scale is not None:
            gradient.div_(grad_scale.item())
        slope = -gradient if maximize else gradient
        if weight_decay and not is_decoupled:
            slope = torch.add(slope, weight, alpha=weight_decay)
        kept = 1 - rate * weight_decay if is_decoupled else 1.0
        corrections = rate / (1 - beta1 ** step.item()), math.sqrt(1 - beta2 ** step.item())
        numbers = 1 - beta1, 1 - beta2, kept, *corrections, eps
        run(rows.ADAM, [weight, slope, mean, mean_square, *numbers], [weight, mean, mean_square])


computes("_fused_adam_")(partial(_adam, False))
computes("_fused_adamw_")(partial(_adam, True))
