"""torch's norms. On the CPU, each row's statistics show whether the result can be trusted."""

import math
from typing import Any

import torch
from torch import Tensor

import arraybridge as ab

from .modes import HALVES, eager, needs_gradient, readable, widened
from .sums import LONGEST_IN_LANES

_LEAST_EPS = 1e-30
"""With a smaller eps, squares that underflow could matter."""
_FURTHEST_MEAN = 16
"""In standard deviations. Beyond it, the rounding of the mean shows in the result."""


def layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, *, eps: float) -> Any:
    if eps < _LEAST_EPS:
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
        # One more pass would double the time. Autocast widens the result.
        return torch.layer_norm(x, width, weight, bias, eps).to(x.dtype)
    wide = widened(x)
    shifted = wide - wide.detach()[..., :1]  # exact where the row lies far from zero
    return torch.layer_norm(shifted, width, widened(weight), widened(bias), eps).to(x.dtype)


def _near_zero(mean: Tensor, scale: Tensor, largest_scale: float) -> bool:
    low, high = mean.aminmax()
    if max(-low.item(), high.item()) * largest_scale <= _FURTHEST_MEAN:
        return True
    return (mean * scale).abs_().max().item() <= _FURTHEST_MEAN


def rms_norm(x: Tensor, weight: Tensor | None, *, eps: float) -> Any:
    if eps < _LEAST_EPS:
        return NotImplemented
    width = x.shape[-1]
    if x.is_cuda:
        return torch.rms_norm(x, (width,), weight, eps).to(x.dtype)
    if x.dtype in HALVES:
        return rms_norm(x.float(), widened(weight), eps=eps).to(x.dtype)
    if not readable(x):
        return torch.rms_norm(x, (width,), weight, eps)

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


KERNELS = {"layer_norm": layer_norm, "rms_norm": rms_norm}
