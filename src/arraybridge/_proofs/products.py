"""Exact matrix products and their bound, for the operations that are built on one."""

import math
from collections.abc import Callable

import numpy as np

from .precision import Precision, drift, growth
from .verdict import Expected, Host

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


def double(x: Host) -> Host:
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def affine(
    a: Host,
    columns: Callable[[slice], Host],
    width: int,
    bias: Host | None,
    p: Precision,
    shape: tuple[int, ...],
    extra: Host | float = 0.0,
) -> Expected:
    """Judge ``a @ b + bias``, where ``columns`` gives a slice of b's columns as float64.

    ``shape`` is the result's, and ``extra`` is added to the bound.
    """
    a = double(a)
    inner = a.shape[-1]
    a_size = np.abs(a)
    a_square, equal_terms = np.square(a_size), drift(a, p)
    step = max(_BLOCK // max(inner, 1), 64)
    blocks = []
    for start in range(0, max(width, 1), step):
        b = columns(slice(start, start + step))
        size = np.abs(b)
        largest = size.max(axis=-2, keepdims=True, initial=0)
        total = a_size @ size
        squares = a_square @ np.square(size)
        blocks.append((product(a, b, p), total, squares, largest, p.u * equal_terms(b) * total))
    value, total, squares, b_largest, drifted = (
        np.concatenate(x, -1) for x in zip(*blocks, strict=True)
    )
    a_largest = a_size.max(axis=-1, keepdims=True, initial=0)
    outside = p.outside(a_largest) | p.outside(b_largest) | (b_largest > p.largest)
    nan = np.isnan(a_largest) | np.isnan(b_largest)
    if bias is not None:
        bias = double(bias)
        value, total, squares = value + bias, total + np.abs(bias), squares + np.square(bias)
        outside, nan = outside | p.outside(bias), nan | np.isnan(bias)
    # What is rounded is the partial sums. They are near the result where terms share a sign, near
    # the root of the squares where a few terms dominate, and never above the total.
    root = math.sqrt(inner)
    error = p.u * (4 + 0.75 * root) * total + p.u * 3 * root * np.fmin(np.sqrt(squares), total)
    error = error + p.u * growth(inner) * np.abs(value) + p.u * extra + np.nan_to_num(drifted)
    error = error + p.tiny * inner * (1 + a_largest + b_largest)
    outside, nan = np.broadcast_arrays(outside | ~(total <= p.largest), nan)
    value, error, outside, nan = (x.reshape(shape) for x in (value, error, outside, nan))
    return p.expected(value, error, nan=nan, outside=outside)


def flat(x: Host) -> Host:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
