"""torch's norms. On the CPU, each row's statistics show whether the result can be trusted."""

import math

import torch
from torch import Tensor

import arraybridge as ab

from .modes import HALVES, eager, needs_gradient, readable, transformed, widened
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


def batch_norm(
    x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, *,
    eps: float,
) -> Tensor:  # fmt: skip
    wide = torch.promote_types(x.dtype, torch.float32)
    narrowed = wide is not torch.float64 and torch.float64 in (mean.dtype, variance.dtype)
    # torch has no derivative for the statistics.
    if narrowed or x.is_mps or transformed() or needs_gradient(mean, variance):
        return NotImplemented
    vectors = [v if v is None else v.to(wide) for v in (weight, bias, mean, variance)]
    weight, bias, stored_mean, stored_variance = vectors
    return torch.batch_norm(
        x, weight, bias, stored_mean, stored_variance, False, 0.0, eps, torch.backends.cudnn.enabled
    )


def group_norm(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, *, eps: float
) -> Tensor:
    if x.is_mps or not _LEAST_EPS <= eps <= _MOST_EPS:
        return NotImplemented
    # With channels last in memory, torch takes the variance as a difference of squares.
    wide, weight, bias = widened(x).contiguous(), widened(weight), widened(bias)
    batch, channels, places = *x.shape[:2], math.prod(x.shape[2:])
    if readable(x) and weight is not None:
        sizes = batch, channels, places, groups
        weight, bias = weight.contiguous(), bias if bias is None else bias.contiguous()
        result, mean, scale = torch.native_group_norm(wide, weight, bias, *sizes, eps)
        least, most = (end.item() for end in scale.detach().aminmax())
        # It leaves a residue in a constant group, whose scale is the largest that eps allows.
        if least > 0 and most**2 * eps < 0.98 and _near_zero(mean.detach(), scale.detach(), most):
            return result.to(x.dtype)
    rows = layer_norm(wide.view(batch, groups, -1), None, None, eps=eps).reshape(
        batch, channels, places
    )
    rows = rows if weight is None else rows * weight.unsqueeze(-1)
    return (rows if bias is None else rows + bias.unsqueeze(-1)).view(x.shape).to(x.dtype)


KERNELS = {f.__name__: ab.Kernel(f) for f in (layer_norm, rms_norm, batch_norm, group_norm)}
