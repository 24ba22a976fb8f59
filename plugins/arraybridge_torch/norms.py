"""torch's norms. On the CPU, each row's statistics show whether the result can be trusted."""

import math

import torch
from torch import Tensor

import arraybridge as ab

from .modes import HALVES, eager, needs_gradient, readable, widened
from .sums import LONGEST_IN_LANES

_LEAST_EPS, _MOST_EPS = 1e-30, 1.0
"""With a smaller eps, squares that underflow could matter. A larger would show in a shrunk row."""
_LARGEST_EXPONENT = 30
"""Rows are shrunk to below 2**30, where neither their squares nor a gradient's cubes overflow."""
_FURTHEST_MEAN = 16
"""In standard deviations. Beyond it, the rounding of the mean shows in the result."""


def layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, *, eps: float) -> Tensor:
    # MPS takes a variance under 1e-6 for zero (pytorch#190491).
    if x.is_mps or not _LEAST_EPS <= eps <= _MOST_EPS:
        return NotImplemented
    width = x.shape[-1:]
    if readable(x):
        result, mean, scale = torch.native_layer_norm(x, width, weight, bias, eps)
        least, most = scale.aminmax()
        if not least.item() > 0:  # a square overflowed, or a row is NaN
            return ab.portable("layer_norm", x, weight, bias, eps=eps)
        # The half-precision kernel leaves a residue in a constant row, whose scale is the largest.
        suspect = x.dtype in HALVES and most.item() ** 2 * eps > 0.98
        if not suspect and _near_zero(mean, scale, most.item()):
            return result
    elif x.is_cuda and eager(x):
        # Its kernel needs no shift to stay in bounds. Autocast widens the result.
        return torch.layer_norm(_shrunk(x), width, weight, bias, eps).to(x.dtype)
    # Differences from one entry are exact where a row lies far from zero; halves cannot overflow.
    wide = widened(x)
    shifted = _shrunk(torch.add(wide.detach()[..., :1] * -0.5, wide, alpha=0.5))
    return torch.layer_norm(shifted, width, widened(weight), widened(bias), eps / 4).to(x.dtype)


def _shrunk(x: Tensor) -> Tensor:
    """Scale huge rows down by a power of two. Their squares would overflow, and give zeros."""
    if x.dtype is torch.float16:
        return x
    largest = torch.linalg.vector_norm(x.detach(), math.inf, -1, keepdim=True)
    return x * (_LARGEST_EXPONENT - largest.log2().ceil()).clamp(max=0).exp2()


def _near_zero(mean: Tensor, scale: Tensor, largest_scale: float) -> bool:
    low, high = mean.aminmax()
    if max(-low.item(), high.item()) * largest_scale <= _FURTHEST_MEAN:
        return True
    return (mean * scale).abs_().max().item() <= _FURTHEST_MEAN


def rms_norm(x: Tensor, weight: Tensor | None, *, eps: float) -> Tensor:
    if not _LEAST_EPS <= eps <= _MOST_EPS:
        return NotImplemented
    width = x.shape[-1]
    if x.is_cuda:
        return torch.rms_norm(_shrunk(x), (width,), weight, eps).to(x.dtype)
    if x.dtype in HALVES:
        return rms_norm(x.float(), widened(weight), eps=eps).to(x.dtype)
    if not readable(x):
        return torch.rms_norm(_shrunk(x), (width,), weight, eps)

    # On the CPU torch's own is not fused, and these steps take fewer passes.
    recorded = needs_gradient(x, weight)
    if not recorded and width <= LONGEST_IN_LANES[x.dtype] and x.stride(-1) == 1:
        squares = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_()
    else:
        squares = x.square().sum(-1, keepdim=True)
    if not squares.max().item() < math.inf:
        return ab.portable("rms_norm", x, weight, eps=eps)
    result = x * torch.full_like(squares, eps).add_(squares, alpha=1 / width).rsqrt_()
    if weight is None:
        return result
    return result * weight if recorded else result.mul_(weight)


KERNELS = {"layer_norm": ab.Kernel(layer_norm), "rms_norm": ab.Kernel(rms_norm)}
