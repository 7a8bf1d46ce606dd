"""A stand-in for PyTorch on an H100: the imitations of its kernels, under the names that CUDA's operators have.

`install` replaces the CPU's operators for the rest of a process. None of this is evidence of what hardware does.
"""

import warnings
from functools import partial

import ml_dtypes
import numpy as np
import torch

from tests.support import gpu_functions, gpu_kernels
from tests.support.gpu_kernels import F32, fma, unit

aten = torch.ops.aten
_NUMPY_DTYPES = {torch.float32: F32, torch.float16: np.float16, torch.bfloat16: ml_dtypes.bfloat16}
_library = torch.library.Library("aten", "IMPL")


def _array(tensor):
    return None if tensor is None else tensor.detach().float().numpy().astype(_NUMPY_DTYPES[tensor.dtype])


def _tensor(array, like):
    return torch.from_numpy(np.array(array, F32, order="C")).to(like.dtype)


def _product(a, b):
    """Without TF32, a float32 product is one chain of FMAs."""
    a, b = _array(a), _array(b)
    return gpu_kernels.thin(a, b, lanes=1) if a.dtype == F32 else unit(a, b)


def mm(a, b):
    return _tensor(_product(a, b), a)


def addmm(bias, a, b, *, beta=1, alpha=1):
    assert (alpha, beta) == (1, 1)
    return _tensor(_product(a, b) + _array(bias).astype(F32), a)


def bmm(a, b):
    return torch.stack([mm(*pair) for pair in zip(a, b, strict=True)])


def convolution(x, weight, bias, stride, padding, dilation, transposed, output_padding, groups):
    """An implicit product over the window and then the channels. In float32 it has TF32 factors, as cuDNN's has."""
    assert groups == 1 and not transposed and bias is None
    filters, channels, *window = weight.shape
    patches = torch.nn.functional.unfold(x, window, dilation, padding, stride).unflatten(1, (channels, -1))
    rows = _array(patches.permute(0, 3, 2, 1).flatten(2).flatten(0, 1))
    sums = unit(rows, _array(weight.permute(2, 3, 1, 0).flatten(0, 2)))
    height = (x.shape[2] + 2 * padding[0] - window[0]) // stride[0] + 1
    return _tensor(sums.reshape(len(x), height, -1, filters).transpose(0, 3, 1, 2), x)


def _of_elements(function, x):
    return _tensor(function(_array(x).astype(F32)), x)


def _silu(x):
    with np.errstate(all="ignore"):
        return x / (1 + gpu_functions.exp(-x))


def softmax(x, dim, half_to_float):
    return _tensor(gpu_functions.softmax(_array(x.transpose(dim, -1))), x).transpose(dim, -1).contiguous()


def _row_means(rows):
    return gpu_functions.halved(gpu_functions.strided(rows, gpu_functions.WARP)) * F32(1 / rows.shape[-1])


def mean(x, dim, keepdim=False, *, dtype=None):
    """Over the last axes."""
    kept = x.shape[: x.ndim - len(dim)]
    with np.errstate(all="ignore"):
        return _tensor(_row_means(_array(x).reshape(*kept, -1)), x).reshape(*kept, *[1] * len(dim) * keepdim)


def _statistic(x):
    """Nothing reads one, and it is float32 for any input."""
    return torch.zeros(*x.shape[:-1], 1)


def layer_norm(x, shape, weight, bias, epsilon):
    normalised = gpu_functions.layer_norm(*map(_array, (x, weight, bias)), epsilon=epsilon)
    return _tensor(normalised, x), _statistic(x), _statistic(x)


def fused_rms_norm(x, shape, weight, epsilon):
    rows = _array(x).astype(F32)
    with np.errstate(all="ignore"):
        factor = gpu_functions.rsqrt(_row_means(rows * rows) + F32(epsilon or torch.finfo().eps))[..., None]
        return _tensor(_array(weight).astype(F32) * (factor * rows), x), _statistic(x)


def cudnn_batch_norm(x, weight, bias, mean, variance, training, momentum, epsilon):
    assert not training
    weight, bias, mean, variance = (_array(each)[:, None, None] for each in (weight, bias, mean, variance))
    with np.errstate(all="ignore"):
        normalised = fma(weight * (_array(x) - mean), gpu_functions.rsqrt(variance + F32(epsilon)), bias)
    return _tensor(normalised, x), torch.empty(0), torch.empty(0), torch.empty(0, dtype=torch.uint8)


def flash_attention(q, k, v, dropout_p=0.0, is_causal=False, return_debug_mask=False, *, scale=None):
    """It returns what CUDA's does: tokens before heads in memory, and a seed and an offset that are never written."""
    assert scale in (None, q.shape[-1] ** -0.5)
    output = _tensor(gpu_functions.flash_attention(*map(_array, (q, k, v)), causal=is_causal), q)
    output = output.transpose(1, 2).contiguous().transpose(1, 2)
    unwritten = [torch.from_numpy(np.random.default_rng().integers(2**62, size=size)) for size in (2, ())]
    return output, torch.zeros(q.shape[:-1]), None, None, q.shape[2], k.shape[2], *unwritten, torch.empty(0)


def _attention(q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False, *, scale=None, enable_gqa=False):
    assert attn_mask is None
    if q.dtype not in (torch.float16, torch.bfloat16):
        return aten._scaled_dot_product_attention_math(q, k, v, None, 0.0, is_causal, enable_gqa=enable_gqa)[0]
    return aten._scaled_dot_product_flash_attention(q, k, v, 0.0, is_causal, scale=scale or q.shape[-1] ** -0.5)[0]


_KERNELS = {
    **{name: partial(_of_elements, getattr(gpu_functions, name)) for name in ("exp", "exp2", "rsqrt", "sin", "cos")},
    "silu": partial(_of_elements, _silu),
    "mm": mm,
    "addmm": addmm,
    "bmm": bmm,
    "convolution": convolution,
    "_softmax": softmax,
    "mean.dim": mean,
    "native_layer_norm": layer_norm,
    "_fused_rms_norm": fused_rms_norm,
    "cudnn_batch_norm": cudnn_batch_norm,
    "_scaled_dot_product_flash_attention": flash_attention,
}
#: These choose an operator by the device.
_COMPOSITES = {
    "scaled_dot_product_attention": _attention,
    "rms_norm": lambda x, shape, weight=None, eps=None: aten._fused_rms_norm(x, shape, weight, eps)[0],
    "batch_norm": lambda *given: aten.cudnn_batch_norm(*given[:-1])[0],
}


def _or_in_float64(name, kernel):
    """The imitations have no float64, for which the CPU's own kernel serves."""
    original = torch.library.get_kernel(f"aten::{name}", "CPU") if name in _WITH_A_FLOAT64_KERNEL else None

    def run(keys, *args, **kwargs):
        if args[0].dtype in _NUMPY_DTYPES:
            return kernel(*args, **kwargs)
        return original.call_boxed(keys, *args, **kwargs) if original else _IN_FLOAT64[name](*args, **kwargs)

    return run


def _batch_norm_in_float64(x, weight, bias, mean, variance, training, momentum, epsilon):
    return *aten.native_batch_norm(x, weight, bias, mean, variance, False, momentum, epsilon), torch.empty(0)


_IN_FLOAT64 = {"cudnn_batch_norm": _batch_norm_in_float64}
_WITH_A_FLOAT64_KERNEL = _KERNELS.keys() - {"cudnn_batch_norm", "_scaled_dot_product_flash_attention"}


def install():
    torch.backends.mkldnn.conv.fp32_precision = "tf32"  # as cuDNN's switch is by default
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns that its own kernels are being replaced
        for name, kernel in _KERNELS.items():
            _library.impl(name, _or_in_float64(name, kernel), "CPU", with_keyset=True)
        for name, composite in _COMPOSITES.items():
            _library.impl(name, composite, "CompositeImplicitAutograd")
