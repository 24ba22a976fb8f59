"""Activations, the table look-up and the rotation by position."""

import numpy as np

from .precision import Host, Precision, beyond
from .verdict import Expected

_BLOCK = 1 << 14


def _pi(like: Host) -> Host:
    return 4 * np.arctan(like.dtype.type(1))


def normal_cdf(x: Host) -> Host:
    """``1/2 + pdf(x) * (x + x**3/3 + x**5/15 + ...)``, whose terms never cancel."""
    flat = x.reshape(-1)
    # Past 10 the distance from 0 or 1 is under 1e-23.
    result = np.where(flat > 0, 1, 0).astype(x.dtype)
    for low, high, terms in ((0, 2, 32), (2, 5, 72), (5, 10, 170)):
        chosen = np.flatnonzero((low <= np.abs(flat)) & (np.abs(flat) < high))
        for start in range(0, len(chosen), _BLOCK):
            at = chosen[start : start + _BLOCK]
            square = np.square(flat[at])
            series = np.ones_like(square)
            for n in range(terms, 0, -1):
                series *= square
                series /= 2 * n + 1
                series += 1
            result[at] = 0.5 + flat[at] * series * np.exp(-square / 2) / np.sqrt(2 * _pi(x))
    return result.reshape(x.shape)


def _gated(x: Host, gate: Host, p: Precision, strict: bool) -> Expected:
    """Judge ``x * gate``, where the gate lies in [0, 1] and is known to a few roundings of 1."""
    free = beyond(x, strict)
    value = np.where(free, 0, x * gate)
    # Far below zero the gate is shut, so the allowance stops growing.
    error = 32 * p.u * np.maximum(np.abs(value), np.minimum(np.abs(x), 32))
    return p.expected(value, error, free=free)


def gelu(x: Host, *, approximate: bool, strict: bool) -> Expected:
    p = Precision(x.dtype)
    x = p.widen(x)
    if not approximate:
        return _gated(x, normal_cdf(x), p, strict)
    inner = np.sqrt(2 / _pi(x)) * (x + x * x * x * 44715 / 1_000_000)
    return _gated(x, 1 / (1 + np.exp(-2 * inner)), p, strict)


def silu(x: Host, *, strict: bool) -> Expected:
    p = Precision(x.dtype)
    x = p.widen(x)
    return _gated(x, 1 / (1 + np.exp(-x)), p, strict)


def embedding(ids: Host, table: Host, *, strict: bool) -> Expected:
    inside = np.asarray((ids >= 0) & (ids < len(table)))
    rows = table[np.where(inside, ids, 0).astype(np.intp)]
    if table.dtype.kind in "biu":
        return Expected(rows, np.zeros(()), table.dtype)
    p = Precision(table.dtype)
    value = np.where(inside[..., None], p.widen(rows), np.nan)
    return Expected(value, np.where(np.abs(value) < p.tiny, np.abs(value), 0), p.dtype)


def rope(x: Host, positions: Host, *, base: float, interleaved: bool, strict: bool) -> Expected:
    p, d = Precision(x.dtype), x.shape[-1]
    x = p.widen(x)
    pairs = np.arange(d // 2)
    first, second = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + d // 2)
    log_frequency = -2 * p.widen(pairs) / d * np.log(p.widen(base))
    angle = p.widen(positions)[..., None] * np.exp(log_frequency)
    a, b = x[..., first], x[..., second]
    # An angle held in the computing precision is off in proportion to its size.
    turn = p.u * (16 + np.abs(angle) * (8 + 4 * np.abs(log_frequency)))
    nan = np.isnan(a) | np.isnan(b) | np.isnan(angle)
    free = (beyond(a, strict) | beyond(b, strict) | np.isinf(angle)) & ~nan

    def join(left: Host, right: Host) -> Host:
        whole = np.empty(x.shape, left.dtype)
        whole[..., first], whole[..., second] = left, right
        return whole

    cos, sin = np.cos(angle), np.sin(angle)
    value = join(a * cos - b * sin, b * cos + a * sin)
    error = turn * np.hypot(a, b)
    free = join(free, free)
    return p.expected(np.where(free, 0, value), join(error, error), free=free)
