"""Softmax and the norms."""

import math
from typing import Any

import numpy as np

from .precision import Host, Precision, beyond, growth
from .verdict import Expected

Axis = int | tuple[int, ...]


def _shifted(
    x: Host, axis: Axis, where: Host | None, p: Precision
) -> tuple[Host, Host, Host, float]:
    """Return what is hidden, x less its maximum, the sum of exponentials and its roundings."""
    hidden = np.broadcast_to(False if where is None else ~where, x.shape)
    wide = np.where(hidden, -np.inf, p.widen(x))
    shifted = np.where(hidden, -np.inf, wide - wide.max(axis, keepdims=True, initial=-np.inf))
    total = np.exp(shifted).sum(axis, keepdims=True)
    return hidden, shifted, total, 32 + growth(x.size // max(total.size, 1))


def _hide(value: Host, hidden: Host, total: Host, fill: float) -> tuple[Host, Host]:
    """Fill in hidden entries. In a row that is NaN they may be either that or NaN."""
    return np.where(hidden, fill, value), hidden & np.isnan(total)


def softmax(x: Host, axis: Axis, *, where: Host | None, strict: bool) -> Expected:
    p = Precision(x.dtype)
    hidden, shifted, total, roundings = _shifted(x, axis, where, p)
    value, free = _hide(np.exp(shifted) / total, hidden, total, 0)
    # The exponential turns the rounding of its argument into a relative error.
    error = p.u * (roundings + 4 * np.minimum(-shifted, 1000)) * value + p.u**2
    return p.expected(value, error, free=free, exact=hidden)


def log_softmax(x: Host, axis: Axis, *, where: Host | None, strict: bool) -> Expected:
    p = Precision(x.dtype)
    hidden, shifted, total, roundings = _shifted(x, axis, where, p)
    value, free = _hide(shifted - np.log(total), hidden, total, -np.inf)
    return p.expected(value, p.u * roundings + p.u * 4 * np.abs(value), free=free)


def _row_max(x: Host) -> Host:
    return np.abs(x).max(-1, keepdims=True, initial=0)


def _row_mean(x: Host) -> Host:
    return x.sum(-1, keepdims=True) / x.shape[-1]


def _divisor(x: Host, eps: float) -> Host:
    """``sqrt(mean(x**2) + eps)`` with no overflow; infinite for a row that is all zero."""
    largest = _row_max(x)
    size = largest * np.sqrt(_row_mean(np.square(x / largest)))
    return np.where(largest == 0, np.inf, np.hypot(size, np.sqrt(x.dtype.type(eps))))


def _scaled(
    x: Host, z: Host, error: Host, weight: Any, bias: Any, p: Precision, strict: bool
) -> Expected:
    """Apply a norm's weight and bias to the normalised rows ``z`` and to their error."""
    weight = p.widen(1 if weight is None else weight)
    bias = p.widen(0 if bias is None else bias)
    free = beyond(_row_max(x), strict) | beyond(weight, strict) | beyond(bias, strict)
    nan = np.isnan(_row_max(x)) | np.isnan(weight) | np.isnan(bias)
    value = np.where(nan, np.nan, np.where(free, 0, z * weight + bias))
    error = (error + p.tiny) * np.abs(weight) + 4 * p.u * np.abs(bias) + p.tiny * np.abs(z)
    return p.expected(value, error, free=free)


def layer_norm(
    x: Host, weight: Host | None, bias: Host | None, *, eps: float, strict: bool
) -> Expected:
    p, n = Precision(x.dtype), x.shape[-1]
    x = p.widen(x)
    centred = x - x[..., :1]
    centred -= _row_mean(centred)
    divisor = _divisor(centred, eps)
    z = centred / divisor
    spread = np.sqrt(_row_mean(np.square(z)))
    roundings = (16 + growth(n)) * (np.abs(z) + spread) + (8 + math.sqrt(n)) * _row_max(z)
    if not strict:
        # A mean held in the computing precision is off by a few of its own roundings. A variance
        # taken as a difference of squares is off by the square of this term, and still fails.
        roundings += 8 * np.abs(_row_mean(x)) / divisor * (1 + np.abs(z))
    error = p.u * roundings + 4 * p.tiny / divisor * (1 + np.abs(z))
    return _scaled(x, z, error, weight, bias, p, strict)


def rms_norm(x: Host, weight: Host | None, *, eps: float, strict: bool) -> Expected:
    p, n = Precision(x.dtype), x.shape[-1]
    x = p.widen(x)
    divisor = _divisor(x, eps)
    z = x / divisor
    roundings = (16 + growth(n) / 2) * np.abs(z) + p.u * _row_max(z)
    error = p.u * roundings + p.tiny / divisor * (1 + np.abs(z))
    return _scaled(x, z, error, weight, None, p, strict)
