"""Convolutions of any rank, as products of the weights with each output's window: by channel, and then by tap."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import torch

from fprev_backends.torch_portable.engine import Shape, empty, multiply
from fprev_backends.torch_portable.registry import computes

#: Of windows that are copied at once.
_MOST_ELEMENTS = 1 << 22


class _Windows:
    """How a convolution's outputs, the smaller side, lie over its input. A transposed one runs it backwards."""

    def __init__(self, weight: Any, stride: Shape, padding: Shape, dilation: Shape, groups: int) -> None:
        self.taps = weight.shape[2:]
        rank = len(self.taps)
        self._stride, self._padding, self._dilation = (
            list(each) * rank if len(each) == 1 else each for each in (stride, padding, dilation)
        )
        self.groups = groups
        self.weight = weight
        self._reach = [spacing * (taps - 1) + 1 for taps, spacing in zip(self.taps, self._dilation, strict=True)]

    @property
    def matrices(self) -> Any:
        return self.weight.reshape(self.groups, len(self.weight) // self.groups, math.prod(self.weight.shape[1:]))

    def smaller(self, sizes: Shape) -> list[int]:
        axes = zip(sizes, self._padding, self._reach, self._stride, strict=True)
        return [(size + 2 * pad - reach) // step + 1 for size, pad, reach, step in axes]

    def larger(self, sizes: Shape, extra: Shape) -> list[int]:
        extra = list(extra) * len(sizes) if len(extra) == 1 else extra
        axes = zip(sizes, self._padding, self._reach, self._stride, extra, strict=True)
        return [(size - 1) * step + reach - 2 * pad + more for size, pad, reach, step, more in axes]

    def _padded(self, x: Any) -> Any:
        widths = [pad for pad in reversed(self._padding) for _ in range(2)]
        return torch.nn.functional.pad(x, widths) if any(widths) else x

    def _over(self, padded: Any, sizes: Shape) -> Any:
        """Returns a view by sample, channel, tap and output. PyTorch checks that it stays within the memory."""
        of_taps, of_outputs = (
            [own * step for own, step in zip(padded.stride()[2:], each, strict=True)]
            for each in (self._dilation, self._stride)
        )
        return padded.as_strided((*padded.shape[:2], *self.taps, *sizes), (*padded.stride()[:2], *of_taps, *of_outputs))

    def _pieces(self, batch: int, sizes: Shape, splits_samples: bool) -> Iterator[tuple[slice, slice]]:
        """Cuts the outputs by sample, and along their first axis."""
        line = self.groups * math.prod(self.weight.shape[1:]) * math.prod(sizes[1:])
        room = max(1, _MOST_ELEMENTS // max(1, line))
        lines = min(room, sizes[0]) if splits_samples else sizes[0]
        samples = max(1, room // lines)
        for sample, first in product(range(0, batch, samples), range(0, sizes[0], lines)):
            yield slice(sample, sample + samples), slice(first, first + lines)

    def _by_group(self, tensor: Any, outputs: int) -> Any:
        return tensor.reshape(len(tensor), self.groups, tensor.shape[1:].numel() // self.groups // outputs, outputs)

    def _each_piece(self, x: Any, small: Any) -> Iterator[tuple[Any, Any]]:
        """Yields windows of x, and the outputs that they belong to, each by sample, group, line and output."""
        windows = self._over(self._padded(x), small.shape[2:])
        for samples, lines in self._pieces(len(x), small.shape[2:], splits_samples=True):
            own = small[samples, :, lines]
            outputs = own.shape[2:].numel()
            piece = windows[(samples, *[slice(None)] * (1 + len(self.taps)), lines)]
            yield self._by_group(piece, outputs), self._by_group(own, outputs)

    def gathered(self, x: Any, sizes: Shape, bias: Any) -> Any:
        result = empty((len(x), len(self.weight), *sizes), x.dtype)
        matrices = self.matrices
        biases = None if bias is None else bias.reshape(self.groups, -1, 1)
        for windows, own in self._each_piece(x, result):
            multiply(matrices, windows, own, biases)
        return result

    def spread(self, small: Any, sizes: Shape) -> Any:
        """Adds what each output gives to each of its taps, one tap after the other."""
        dtype = torch.promote_types(small.dtype, torch.float32)
        padded_sizes = [size + 2 * pad for size, pad in zip(sizes, self._padding, strict=True)]
        padded = empty((len(small), self.groups * self.weight.shape[1], *padded_sizes), dtype).zero_()
        windows = self._over(padded, small.shape[2:])
        matrices = self.matrices.mT
        for samples, _ in self._pieces(len(small), small.shape[2:], splits_samples=False):
            into = windows[samples]
            shares = empty(into.shape, dtype)
            outputs = small.shape[2:].numel()
            multiply(matrices, self._by_group(small[samples], outputs), self._by_group(shares, outputs))
            for tap in product(*map(range, self.taps)):
                into[:, :, *tap].add_(shares[:, :, *tap])
        inside = [slice(pad, pad + size) for size, pad in zip(sizes, self._padding, strict=True)]
        return padded[:, :, *inside].to(small.dtype).contiguous()

    def weight_gradient(self, x: Any, small: Any) -> Any:
        total = empty(self.matrices.shape, torch.promote_types(x.dtype, torch.float32)).zero_()
        for windows, own in self._each_piece(x, small):
            windows, own = (each.movedim(0, 2).flatten(2) for each in (windows, own))
            total += multiply(own, windows.mT, torch.empty_like(total))
        return total.view(self.weight.shape).to(x.dtype)


def _in_their_format(result: Any, *tensors: Any) -> Any:
    """PyTorch's result has its channels last if the input or the weight has."""
    wanted = {4: torch.channels_last, 5: torch.channels_last_3d}.get(result.ndim)
    is_wanted = wanted and any(it.is_contiguous(memory_format=wanted) and not it.is_contiguous() for it in tensors)
    return result.contiguous(memory_format=wanted) if is_wanted else result


@computes("convolution")
def convolution(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    is_transposed: bool,
    extra: Shape,
    groups: int,
) -> Any:
    if groups < 1 or min(*stride, *dilation) < 1 or min(padding) < 0 or x.ndim != weight.ndim or len(weight) % groups:
        raise ValueError("no kernel takes these arguments")
    windows = _Windows(weight, stride, padding, dilation, groups)
    sizes = windows.larger(x.shape[2:], extra) if is_transposed else windows.smaller(x.shape[2:])
    of_the_larger, of_the_smaller = weight.shape[1] * groups, len(weight)
    read, made = (of_the_smaller, of_the_larger) if is_transposed else (of_the_larger, of_the_smaller)
    has_its_bias = bias is None or (bias.dtype is x.dtype and bias.shape == (made,))
    if not (x.is_floating_point() and weight.dtype is x.dtype and x.shape[1] == read and has_its_bias):
        raise ValueError("the weights do not fit the input")
    if min(*sizes, *x.shape[2:]) < 1:
        raise ValueError("the input is too small")
    if not is_transposed:
        return _in_their_format(windows.gathered(x, sizes, bias), x, weight)
    result = windows.spread(x, sizes)
    return _in_their_format(result if bias is None else result.add_(bias.view(-1, *[1] * len(sizes))), x, weight)


@computes("convolution_backward")
def convolution_backward(
    gradient: Any,
    x: Any,
    weight: Any,
    bias_shape: Shape | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    is_transposed: bool,
    extra: Shape,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Any, Any, Any]:
    windows = _Windows(weight, stride, padding, dilation, groups)
    of_x = of_weight = None
    if wanted[0]:
        of_x = windows.gathered(gradient, x.shape[2:], None) if is_transposed else windows.spread(gradient, x.shape[2:])
    if wanted[1]:
        of_weight = windows.weight_gradient(gradient, x) if is_transposed else windows.weight_gradient(x, gradient)
    return of_x, of_weight, gradient.sum([0, *range(2, x.ndim)]) if wanted[2] else None
