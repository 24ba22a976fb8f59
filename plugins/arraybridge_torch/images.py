"""Convolution and pooling."""

import math

import torch
from torch import Tensor
from torch.nn import functional

import arraybridge as ab

from .modes import (
    HALVES,
    autocast_dtype,
    constant,
    eager,
    needs_gradient,
    onednn_halves,
    widened,
    without_autocast,
)

Sizes = tuple[int, ...]

_LONGEST_RUN = 8192
"""torch adds a window's terms one by one. With more equal ones it would leave the error bound."""
_ONEDNN_HALVES = onednn_halves()
_CONVS = (functional.conv1d, functional.conv2d, functional.conv3d)
_MAX_POOLS = (torch.max_pool1d, torch.max_pool2d, torch.max_pool3d)
_AVG_POOLS = (functional.avg_pool1d, functional.avg_pool2d, functional.avg_pool3d)


def conv(
    x: Tensor, weight: Tensor, bias: Tensor | None, *,
    stride: Sizes, padding: Sizes, dilation: Sizes, groups: int,
) -> Tensor:  # fmt: skip
    if (narrow := autocast_dtype(x)) is None:
        return _conv(x, weight, bias, stride, padding, dilation, groups)
    with without_autocast(x):
        bias = None if bias is None else bias.to(narrow)
        return _conv(x.to(narrow), weight.to(narrow), bias, stride, padding, dilation, groups)


def _conv(
    x: Tensor, weight: Tensor, bias: Tensor | None,
    stride: Sizes, padding: Sizes, dilation: Sizes, groups: int,
) -> Tensor:  # fmt: skip
    sizes = stride, padding, dilation
    too_long = x.is_cpu and math.prod(weight.shape[1:]) > _LONGEST_RUN
    onednn = x.is_cpu and x.dtype in _ONEDNN_HALVES and torch.backends.mkldnn.enabled
    if x.dtype in HALVES and (too_long or not (x.is_cuda or onednn)):  # they may sum in half
        return _conv(x.float(), weight.float(), widened(bias), *sizes, groups).to(x.dtype)
    if too_long and weight.shape[1] > 1:
        images, filters = x.unflatten(1, (groups, -1)).chunk(2, 2), weight.chunk(2, 1)
        first = _conv(images[0].flatten(1, 2), filters[0], bias, *sizes, groups)
        return first + _conv(images[1].flatten(1, 2), filters[1], None, *sizes, groups)

    tf32 = x.is_cuda and x.dtype is torch.float32 and _tf32_unasked()
    # Only an eager forward pass can refuse TF32. The body's matrix products never use it unasked.
    if too_long or (tf32 and (not eager(x) or needs_gradient(x, weight, bias))):
        settings = dict(zip(("stride", "padding", "dilation"), sizes, strict=True))
        return ab.portable("conv", x, weight, bias, groups=groups, **settings)
    if any(padding):
        # Some kernels skip the padding, though zero times a NaN or infinite weight is NaN.
        wide = torch.promote_types(x.dtype, torch.float32)
        sums = weight.detach().sum(tuple(range(1, x.ndim)), dtype=wide)
        bias = weight.new_zeros(weight.shape[0]) if bias is None else bias
        bias = torch.where(sums.abs() < math.inf, bias, math.nan)  # Inductor would drop sums * 0
    if not tf32:
        return _CONVS[x.ndim - 3](x, weight, bias, *sizes, groups)
    cudnn = torch.backends.cudnn
    repeatable = cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
    return torch._convolution(
        x, weight, bias, *sizes, False, (0,) * len(stride), groups,
        cudnn.benchmark, repeatable, cudnn.enabled, allow_tf32=False,
    )  # fmt: skip


@constant
def _tf32_unasked() -> bool:
    """cuDNN uses TF32 by default, so only the switch for matrix products shows a user's wish."""
    backends = torch.backends
    convolutions = backends.cudnn.conv.fp32_precision  # type: ignore[attr-defined]
    return convolutions == "tf32" != backends.cuda.matmul.fp32_precision


def max_pool(x: Tensor, size: Sizes, *, stride: Sizes, padding: Sizes) -> Tensor:
    if x.is_mps:  # its maximum does not promise to keep NaN
        return NotImplemented
    return _MAX_POOLS[x.ndim - 3](x, size, stride, padding).to(x.dtype)  # autocast may widen


def avg_pool(x: Tensor, size: Sizes, *, stride: Sizes, padding: Sizes) -> Tensor:
    # With three axes, torch wants a window to fit without the padding.
    cramped = x.ndim == 5 and any(n < span for n, span in zip(x.shape[2:], size, strict=True))
    if cramped or math.prod(size) > _LONGEST_RUN:
        return NotImplemented
    return _AVG_POOLS[x.ndim - 3](x if x.is_cuda else widened(x), size, stride, padding).to(x.dtype)


KERNELS = {
    "conv": ab.Kernel(conv),
    "max_pool": ab.Kernel(max_pool),
    "avg_pool": ab.Kernel(avg_pool),
}
