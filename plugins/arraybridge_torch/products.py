"""Matrix products: float32 sums for half precision, and exact integers on every device."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

import arraybridge as ab

from .modes import (
    HALVES,
    autocast_dtype,
    needs_gradient,
    onednn_halves,
    transformed,
    widened,
    without_autocast,
)

_FULL = (torch.float32, torch.float64)
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_PRODUCTS_AT_ONCE = 1 << 24
_FEW = 16
"""With fewer rows or columns, the CPU's BLAS does not sum in blocks."""
_PART, _PART_IN_LANES = 512, 6144
"""Twice so many equal terms stay within the error bound: one by one, and in a vector's lanes."""
_LONGEST_ON_MPS = 1 << 15
"""MPS gets longer sums wrong (pytorch#193487)."""
_ONEDNN_HALVES = onednn_halves()


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if (narrow := autocast_dtype(a)) is not None:
        with without_autocast(a):
            return _half_product(a.to(narrow), b.to(narrow), None)
    dtype = a.dtype
    if dtype in HALVES:
        return _half_product(a, b, None)
    if dtype.is_floating_point or dtype.is_complex:
        return product(a, b)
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
    return sum(((x * y).sum(-2) for x, y in blocks), a.new_zeros(())).to(a.dtype)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if (narrow := autocast_dtype(x)) is not None:
        with without_autocast(x):
            bias = None if bias is None else bias.to(narrow)
            return _half_product(x.to(narrow), weight.to(narrow), bias)
    return (_half_product if x.dtype in HALVES else product)(x, weight, bias)


def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """``a @ b + bias`` in the operands' floating dtype, with no sum too long for the device."""
    if _too_long(a, b):
        result = _split(a, b)
        return result if bias is None else result + bias
    return torch.matmul(a, b) if bias is None else _add_product(a, b, bias)


def _add_product(a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
    if a.ndim == 2:
        return torch.addmm(bias, a, b)
    # torch's own linear adds the bias after rounding, where the input is not contiguous.
    return torch.addmm(bias, a.reshape(-1, a.shape[-1]), b).view(*a.shape[:-1], -1)


def _too_long(a: Tensor, b: Tensor) -> bool:
    inner = a.shape[-1]
    if not a.is_cpu:
        return a.is_mps and max(a.numel() // inner, inner, b.shape[-1]) > _LONGEST_ON_MPS
    if inner <= 2 * _PART or a.dtype in HALVES or inner <= 2 * _part(b):
        return False
    return a.ndim == 1 or b.ndim == 1 or min(a.shape[-2], b.shape[-1]) < _FEW


def _part(b: Tensor) -> int:
    """BLAS spreads a contiguous column over the lanes of a vector."""
    return _PART_IN_LANES if b.ndim > 1 and b.stride(-2) == 1 < b.shape[-1] else _PART


def _split(a: Tensor, b: Tensor) -> Tensor:
    if b.ndim == 1:
        return _split(a, b.unsqueeze(-1)).squeeze(-1)
    if a.ndim == 1:
        return _split(a.unsqueeze(0), b).squeeze(-2)
    if a.ndim > 2 == b.ndim:
        return product(a.flatten(0, -2), b).unflatten(0, a.shape[:-1])
    if not a.is_cpu:
        return _in_tiles(a, b, _LONGEST_ON_MPS)
    return _in_one_batch(a, b) if _part(b) == _PART else _in_tiles(a, b, _PART_IN_LANES)


def _in_one_batch(a: Tensor, b: Tensor) -> Tensor:
    """One batched product for the many short parts of each sum, and one for what is left over."""
    if rest := a.shape[-1] % _PART:
        sizes = [a.shape[-1] - rest, rest]
        (a, last_a), (b, last_b) = a.split(sizes, -1), b.split(sizes, -2)
        return _in_one_batch(a, b) + torch.matmul(last_a, last_b)
    parts = a.unflatten(-1, (-1, _PART)).transpose(-2, -3)
    return torch.matmul(parts, b.unflatten(-2, (-1, _PART))).sum(-3)


def _in_tiles(a: Tensor, b: Tensor, most: int) -> Tensor:
    """Cut the inner axis, and on MPS the outer ones too if a backward pass will sum over them."""
    if a.shape[-1] > most:
        pairs = zip(a.split(most, -1), b.split(most, -2), strict=True)
        return torch.stack([_in_tiles(left, right, most) for left, right in pairs]).sum(0)
    if a.is_mps and b.shape[-1] > most and needs_gradient(a):
        return torch.cat([_in_tiles(a, right, most) for right in b.split(most, -1)], -1)
    if a.is_mps and a.shape[-2] > most and needs_gradient(b):
        return torch.cat([torch.matmul(left, b) for left in a.split(most, -2)], -2)
    return torch.matmul(a, b)


def _half_product(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    if a.is_cpu:
        # Without oneDNN, torch is quick only for few rows against contiguous columns.
        few = a.numel() <= _FEW * a.shape[-1]
        if a.dtype in _ONEDNN_HALVES or b.ndim == 1 or (few and b.stride(-2) == 1):
            return product(a, b, bias)
    elif a.is_cuda and b.ndim == 2 and _has_tensor_cores(a.device) and not transformed():
        wide = _WideProduct.apply(a.reshape(-1, a.shape[-1]), b).view(*a.shape[:-1], -1)
        return (wide if bias is None else wide + bias).to(a.dtype)
    return product(a.float(), b.float(), widened(bias)).to(a.dtype)


def _has_tensor_cores(device: torch.device) -> bool:
    return torch.version.cuda is not None and torch.cuda.get_device_properties(device).major >= 8


class _Context(Protocol):
    saved_tensors: tuple[Tensor, Tensor]
    needs_input_grad: tuple[bool, bool]

    def save_for_backward(self, *tensors: Tensor) -> None: ...


class _WideProduct(torch.autograd.Function):
    """Half-precision matrices with a float32 result, for which torch has no derivative.

    By default cuBLAS may hold partial sums in the result's dtype, so that has to be float32.
    """

    @staticmethod
    def forward(context: _Context, a: Tensor, b: Tensor) -> Tensor:
        context.save_for_backward(a, b)
        return torch.mm(a, b, out_dtype=torch.float32)

    @staticmethod
    def backward(context: _Context, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (a, b), (for_a, for_b) = context.saved_tensors, context.needs_input_grad
        gradient = gradient.to(a.dtype)
        return gradient @ b.T if for_a else None, a.T @ gradient if for_b else None


def quantized_linear(x: Tensor, codes: Tensor, scales: Tensor, bias: Tensor | None) -> Tensor:
    """torch's own weight-only kernels round the activations or the scales to half precision."""
    if (narrow := autocast_dtype(x)) is not None:
        with without_autocast(x):
            bias = None if bias is None else bias.to(narrow)
            return quantized_linear(x.to(narrow), codes, scales, bias)
    if not x.is_mps or x.shape[-1] <= _LONGEST_ON_MPS:
        return ab.portable("quantized_linear", x, codes, scales, bias)
    size = _LONGEST_ON_MPS if codes.dtype is torch.int8 else _LONGEST_ON_MPS // 2  # in bytes
    groups = size // (codes.shape[1] // scales.shape[1])
    rows = widened(x).split(_LONGEST_ON_MPS, -1)
    parts = zip(rows, codes.split(size, 1), scales.split(groups, 1), strict=True)
    total = torch.stack([ab.portable("quantized_linear", *part, None) for part in parts]).sum(0)
    return (total if bias is None else total + bias).to(x.dtype)


def _ordinary(a: Tensor, b: Tensor) -> bool:
    """Whether torch's own product is right as it is."""
    return a.dtype in _FULL and autocast_dtype(a) is None and not _too_long(a, b)


def _prepare_matmul(a: Tensor, b: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    if not _ordinary(a, b):
        return matmul
    return torch.mm if a.ndim == 2 == b.ndim else torch.matmul


def _prepare_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Callable[..., Tensor]:
    if not _ordinary(x, weight):
        return linear
    if bias is None:
        multiply = _prepare_matmul(x, weight)
        return lambda x, weight, bias: multiply(x, weight)
    return _add_product


KERNELS = {
    "matmul": ab.Kernel(prepare=_prepare_matmul),
    "linear": ab.Kernel(prepare=_prepare_linear),
    "quantized_linear": ab.Kernel(quantized_linear),
}
