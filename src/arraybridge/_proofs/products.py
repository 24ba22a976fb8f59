"""Matrix products."""

import math
from collections.abc import Callable

import numpy as np

from .precision import Host, Precision, beyond, growth
from .verdict import Expected

# Weights are widened this many at a time, so that a large one costs no memory and stays in cache.
_BLOCK = 1 << 16


def product(a: Host, b: Host, p: Precision) -> Host:
    """Multiply stacks of float64 or complex128 matrices, more exactly than ``p`` asks for."""
    if not p.double:
        return a @ b
    if a.dtype.kind == "c":
        real = product(a.real, b.real, p) - product(a.imag, b.imag, p)
        return real + 1j * (product(a.real, b.imag, p) + product(a.imag, b.real, p))
    # The leading bits of both sides multiply and add with no rounding, in any order. The rest
    # is so much smaller that its rounding does not show.
    bits = (53 - a.shape[-1].bit_length()) // 2
    a_high, b_high = _leading(a, bits, -1), _leading(b, bits, -2)
    return p.widen(a_high @ b_high) + (a_high @ (b - b_high) + (a - a_high) @ b)


def _leading(x: Host, bits: int, axis: int) -> Host:
    _, exponent = np.frexp(np.abs(x).max(axis=axis, keepdims=True, initial=0))
    return np.ldexp(np.trunc(np.ldexp(x, bits - exponent)), exponent - bits)


def _double(x: Host) -> Host:
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def _affine(
    a: Host,
    columns: Callable[[slice], Host],
    width: int,
    bias: Host | None,
    p: Precision,
    strict: bool,
    extra: Host | float = 0.0,
) -> Expected:
    """Judge ``a @ b + bias``, where ``columns`` gives a slice of b's columns as float64."""
    a = _double(a)
    inner = a.shape[-1]
    a_size = np.abs(a)
    a_square = np.square(a_size)
    step = max(_BLOCK // max(inner, 1), 64)
    blocks = []
    for start in range(0, max(width, 1), step):
        b = columns(slice(start, start + step))
        size = np.abs(b)
        largest = size.max(axis=-2, keepdims=True, initial=0)
        blocks.append((product(a, b, p), a_size @ size, a_square @ np.square(size), largest))
    value, total, squares, b_largest = (np.concatenate(x, -1) for x in zip(*blocks, strict=True))
    a_largest = a_size.max(axis=-1, keepdims=True, initial=0)
    b_bad = ~np.isfinite(b_largest) | beyond(b_largest, strict)
    free = ~np.isfinite(a_largest) | beyond(a_largest, strict) | b_bad
    nan = np.isnan(a_largest) | np.isnan(b_largest)
    if bias is not None:
        bias = _double(bias)
        value, total, squares = value + bias, total + np.abs(bias), squares + np.square(bias)
        free, nan = free | beyond(bias, strict), nan | np.isnan(bias)
    free = free | ~(total <= p.largest)
    # What is rounded is the partial sums. They are near the result where terms share a sign, near
    # the root of the squares where a few terms dominate, and never above the total.
    root = math.sqrt(inner)
    roundings = (4 + 0.75 * root) * total + 3 * root * np.sqrt(squares)
    roundings = roundings + growth(inner) * np.abs(value) + extra
    error = p.u * roundings + p.tiny * inner * (1 + a_largest + b_largest)
    return p.expected(np.where(nan, np.nan, np.where(free, 0, value)), error, free=free)


def _reshaped(expected: Expected, shape: tuple[int, ...]) -> Expected:
    return Expected(expected.value.reshape(shape), expected.bound.reshape(shape), expected.dtype)


def matmul(a: Host, b: Host, *, strict: bool) -> Expected:
    left = a[None, :] if a.ndim == 1 else a
    right = b[:, None] if b.ndim == 1 else b
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = (*stack, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    if a.dtype.kind in "iu":
        # Unsigned arithmetic wraps, so it is exact modulo every narrower width.
        value = np.einsum("...ik,...kj->...ij", left.astype(np.uint64), right.astype(np.uint64))
        return Expected(value.astype(a.dtype).reshape(shape), np.zeros(()), a.dtype)
    p = Precision(a.dtype)
    result = _affine(left, lambda s: _double(right[..., s]), right.shape[-1], None, p, strict)
    return _reshaped(result, shape)


def _flat(x: Host) -> Host:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def linear(x: Host, weight: Host, bias: Host | None, *, strict: bool) -> Expected:
    width = weight.shape[1]
    result = _affine(
        _flat(x), lambda s: _double(weight[:, s]), width, bias, Precision(x.dtype), strict
    )
    return _reshaped(result, (*x.shape[:-1], width))


def quantized_linear(
    x: Host, codes: Host, scales: Host, bias: Host | None, *, strict: bool
) -> Expected:
    packed = codes.dtype == np.uint8
    inner, (width, groups) = x.shape[-1], scales.shape
    group = 32 if packed else 64

    def columns(rows: slice) -> Host:
        block = codes[rows].reshape(len(codes[rows]), groups, 16 if packed else 64)
        if packed:
            block = np.concatenate([block % 16, block // 16], axis=-1).astype(np.int8) - 8
        weight = block * _double(scales[rows])[..., None]
        return weight.reshape(len(block), groups * group)[:, :inner].T

    extra: Host | float = 0.0
    if packed:
        # A kernel may multiply by the raw nibbles and take their offset of 8 off afterwards.
        size = np.pad(np.abs(_double(_flat(x))), ((0, 0), (0, groups * group - inner)))
        extra = 64 * size.reshape(len(size), groups, group).sum(-1) @ np.abs(_double(scales)).T
    result = _affine(_flat(x), columns, width, bias, Precision(x.dtype), strict, extra)
    return _reshaped(result, (*x.shape[:-1], width))
