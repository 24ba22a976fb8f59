"""Matrix products: float32 sums for half precision, and exact integers on every device."""

from typing import Any

import torch
from torch import Tensor

import arraybridge as ab

from .modes import HALVES, onednn_halves, transformed, widened, without_autocast

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_PRODUCTS_AT_ONCE = 1 << 24
_LONGEST_SUM = 8192
_FEW = 16
_ONEDNN_HALVES = onednn_halves()


@without_autocast
def matmul(a: Tensor, b: Tensor) -> Tensor:
    dtype = a.dtype
    if dtype in HALVES:
        return _half_product(a, b, None)
    if dtype.is_floating_point or dtype.is_complex:
        return _affine(a, b, None)
    multiply = torch.matmul if a.is_cpu else integer_matmul
    if dtype in _SIGNED:
        # torch has no arithmetic for these. Products and sums that wrap give the same bits.
        return multiply(a.view(_SIGNED[dtype]), b.view(_SIGNED[dtype])).view(dtype)
    return multiply(a, b)


def integer_matmul(a: Tensor, b: Tensor) -> Tensor:
    """An exact product from elementwise steps, for devices that multiply only floating matrices."""
    if a.ndim == 1 or b.ndim == 1:
        result = integer_matmul(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
        return result.squeeze([axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1])
    left, right = torch.broadcast_tensors(a.unsqueeze(-1), b.unsqueeze(-3))
    step = max(_PRODUCTS_AT_ONCE * a.shape[-1] // left.numel(), 1)
    blocks = zip(left.split(step, -2), right.split(step, -2), strict=True)
    total: Any = sum((x * y).sum(-2) for x, y in blocks)
    return total.to(a.dtype)


@without_autocast
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.dtype in HALVES:
        return _half_product(x, weight, bias)
    return _affine(x, weight, bias)


def _affine(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    if a.shape[-1] > _LONGEST_SUM and a.is_cpu and _thin(a, b):
        return _in_parts(a, b, bias)
    if bias is None:
        return torch.matmul(a, b)
    if a.ndim == 2:
        return torch.addmm(bias, a, b)
    # torch's own linear adds the bias after rounding, where the input is not contiguous.
    return torch.addmm(bias, a.reshape(-1, a.shape[-1]), b).view(*a.shape[:-1], -1)


def _thin(a: Tensor, b: Tensor) -> bool:
    """Whether BLAS takes a path that adds all the terms of a sum one by one."""
    if a.dtype in HALVES or a.ndim == 1 == b.ndim:
        return False
    if b.ndim > 1 and b.stride(-2) == 1 < b.shape[-1] and a.shape[-1] <= 4 * _LONGEST_SUM:
        return False  # it spreads contiguous columns over a vector's lanes
    return a.ndim == 1 or b.ndim == 1 or min(a.shape[-2], b.shape[-1]) < _FEW


def _in_parts(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    pairs = zip(a.split(_LONGEST_SUM, -1), b.split(_LONGEST_SUM, max(b.ndim - 2, 0)), strict=True)
    total = torch.stack([torch.matmul(left, right) for left, right in pairs]).sum(0)
    return total if bias is None else total + bias


def _half_product(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    if a.is_cpu:
        # Without oneDNN, torch is quick only for few rows against contiguous columns.
        few = a.numel() <= _FEW * a.shape[-1]
        if a.dtype in _ONEDNN_HALVES or b.ndim == 1 or (few and b.stride(-2) == 1):
            return _affine(a, b, bias)
    elif a.is_cuda and b.ndim == 2 and _has_tensor_cores(a.device) and not transformed():
        wide = _WideProduct.apply(a.reshape(-1, a.shape[-1]), b).view(*a.shape[:-1], -1)
        return (wide if bias is None else wide + bias).to(a.dtype)
    return _affine(a.float(), b.float(), widened(bias)).to(a.dtype)


def _has_tensor_cores(device: torch.device) -> bool:
    return torch.version.cuda is not None and torch.cuda.get_device_properties(device).major >= 8


class _WideProduct(torch.autograd.Function):
    """Half-precision matrices with a float32 result, for which torch has no derivative.

    By default cuBLAS may hold partial sums in the result's dtype, so that has to be float32.
    """

    @staticmethod
    def forward(context: Any, a: Tensor, b: Tensor) -> Tensor:
        context.save_for_backward(a, b)
        return torch.mm(a, b, out_dtype=torch.float32)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (a, b), (for_a, for_b) = context.saved_tensors, context.needs_input_grad
        gradient = gradient.to(a.dtype)
        return gradient @ b.T if for_a else None, a.T @ gradient if for_b else None


@without_autocast
def quantized_linear(x: Tensor, codes: Tensor, scales: Tensor, bias: Tensor | None) -> Tensor:
    # torch's own weight-only kernels round the activations or the scales to half precision.
    return ab.portable("quantized_linear", x, codes, scales, bias)


KERNELS = {"matmul": matmul, "linear": linear, "quantized_linear": quantized_linear}
