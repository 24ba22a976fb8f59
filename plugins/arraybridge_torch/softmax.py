"""torch's softmax and log_softmax, with masks, several axes, and a repair for long rows."""

import math
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

import arraybridge as ab

from .modes import HALVES, eager, needs_gradient, readable, widened
from .sums import LONGEST_IN_LANES, LONGEST_IN_ONE_LANE

Axis = int | tuple[int, ...]

_SLACK = 32
"""A row whose sum is within this many epsilons of one needs no repair."""


def _masked(x: Tensor, axis: Axis, where: Tensor, log: bool) -> Tensor:
    if readable(x) and isinstance(axis, int):
        return (_Masked.apply if needs_gradient(x) else _checked)(x, axis, where, log)
    # A row with nothing visible is computed as zeros, so that no gradient meets a NaN.
    aligned = where[(None,) * (x.ndim - where.ndim)]
    fill = torch.where(aligned.any(axis, keepdim=True), -math.inf, 0.0).to(x.dtype)
    return _hide(unmasked(torch.where(where, x, fill), axis, log), where, log)


def _hide(result: Tensor, where: Tensor, log: bool) -> Tensor:
    return torch.where(where, result, -math.inf if log else 0.0)


def _checked(x: Tensor, axis: int, where: Tensor, log: bool) -> Tensor:
    result = unmasked(torch.where(where, x, -math.inf), axis, log)
    # A row with nothing visible is NaN throughout, so one entry of each row tells.
    return _hide(result, where, log) if math.isnan(result.select(axis, 0).max()) else result


class _Context(Protocol):
    saved_tensors: tuple[Tensor, Tensor]
    axis: int
    log: bool

    def save_for_backward(self, *tensors: Tensor) -> None: ...


class _Masked(torch.autograd.Function):
    """Selection costs more than the softmax, and autograd alone would do it four times, not two."""

    @staticmethod
    def forward(context: _Context, x: Tensor, axis: int, where: Tensor, log: bool) -> Tensor:
        result = _checked(x, axis, where, log)
        context.save_for_backward(result, where)
        context.axis, context.log = axis, log
        return result

    @staticmethod
    def backward(context: _Context, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        result, where = context.saved_tensors
        fused = torch._log_softmax_backward_data if context.log else torch._softmax_backward_data
        shown = torch.where(where, gradient, 0.0)
        return fused(shown, result, context.axis, result.dtype), None, None, None


def unmasked(x: Tensor, axis: Axis, log: bool) -> Tensor:
    if isinstance(axis, tuple):
        last = tuple(range(-len(axis), 0))
        moved = x.movedim(axis, last)
        return unmasked(moved.flatten(last[0]), -1, log).reshape(moved.shape).movedim(last, axis)
    dtype, short = x.dtype, _short(x, axis)
    fused = torch.log_softmax if log else torch.softmax
    if dtype not in HALVES:
        return fused(x, axis) if short else _renormalised(fused(x, axis), axis, log)
    # The other half-precision kernels round their sums or their exponentials on the way.
    if short and (x.is_cuda or (x.is_cpu and axis == -1 and not log)):
        return fused(x, axis, dtype)  # autocast would widen the result
    return unmasked(widened(x), axis, log).to(dtype)


def _short(x: Tensor, axis: int) -> bool:
    """Whether torch's own sum along an axis stays within the error bound."""
    if axis == -1:
        return x.shape[-1] <= LONGEST_IN_LANES[x.dtype] or not x.is_cpu
    return x.shape[axis] <= LONGEST_IN_ONE_LANE


def _renormalised(result: Tensor, axis: int, log: bool) -> Tensor:
    """Take out the error of a long sum, which is one factor for the whole row."""
    # Behind autograd's back, its own fused backward pass stays, and reads the repaired values.
    values = result.data if eager(result) else result.detach()
    total = (values.exp() if log else values).sum(axis, keepdim=True)
    if not eager(result):
        return result - total.log() if log else result / total
    if result.is_cpu:
        low, high = map(float, total.aminmax())
        slack = _SLACK * torch.finfo(total.dtype).eps
        if 1 - slack <= low <= high <= 1 + slack:
            return result
    if log:
        values -= total.log_()
    else:
        values /= total
    return result


def _prepare(
    x: Tensor, axis: Axis, where: Tensor | None, log: bool
) -> Callable[[Tensor, Tensor | None], Tensor]:
    if where is None and axis == -1 and x.dtype not in HALVES and _short(x, -1):
        fused = torch.log_softmax if log else torch.softmax
        return lambda x, where: fused(x, -1)
    return lambda x, where: (
        unmasked(x, axis, log) if where is None else _masked(x, axis, where, log)
    )


KERNELS = {
    "softmax": ab.Kernel(prepare=lambda x, axis, *, where: _prepare(x, axis, where, False)),
    "log_softmax": ab.Kernel(prepare=lambda x, axis, *, where: _prepare(x, axis, where, True)),
}
