"""Attention, a block of queries at a time, so that memory is linear in the sequence."""

import math

import numpy as np

from .precision import Host, Precision, beyond, growth
from .products import product
from .verdict import Expected

_BLOCK = 1 << 20


def attention(
    q: Host, k: Host, v: Host, *, mask: Host | None, causal: bool, scale: float, strict: bool
) -> Expected:
    p = Precision(q.dtype)
    lead = np.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])
    q, k, v = (np.broadcast_to(x, lead + x.shape[-3:]) for x in (q, k, v))
    queries, keys = q.shape[-2], k.shape[-2]
    shape = (*q.shape[:-1], v.shape[-1])
    value, error, free = np.zeros(shape, p.wide), np.zeros(shape, p.wide), np.zeros(shape, bool)
    if keys and value.size:
        q, k, v = (x.astype(np.float64) for x in (q, k, v))
        if q.ndim > 2:
            k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], axis=-3) for x in (k, v))
        shown = np.broadcast_to(True if mask is None else mask, (*q.shape[:-1], keys))
        step = max(_BLOCK // (math.prod(q.shape[:-2]) * keys), 16)
        for start in range(0, queries, step):
            at = np.s_[..., start : start + step, :]
            seen = shown[at]
            if causal:
                last = np.arange(queries)[start : start + step, None] + keys - queries
                seen = seen & (np.arange(keys) <= last)
            value[at], error[at], free[at] = _block(q[at], k, v, seen, scale, p, strict)
    return p.expected(value, error, free=free)


def _block(
    q: Host, k: Host, v: Host, seen: Host, scale: float, p: Precision, strict: bool
) -> tuple[Host, Host, Host]:
    def touches(in_q: Host, in_k: Host, in_v: Host) -> Host:
        """Mark the queries that a flagged entry reaches."""
        keys = np.expand_dims(in_k.any(-1) | in_v.any(-1), -2)
        return np.asarray((seen & (keys | in_q.any(-1, keepdims=True))).any(-1, keepdims=True))

    bad = [np.isnan(x) | beyond(x, strict) for x in (q, k, v)]
    free = touches(*bad)
    # A NaN value spoils its own column for certain, and may spoil the rest of the row.
    nan = touches(np.isnan(q), np.isnan(k), np.zeros_like(v, bool))
    if np.isnan(v).any():
        nan = nan | (seen.astype(np.float64) @ np.isnan(v).astype(np.float64) > 0)
    q, k, v = (np.where(flag, 0, x) for flag, x in zip(bad, (q, k, v), strict=True))

    scores = np.where(seen, product(q, k.mT, p) * scale, -np.inf)
    size = np.where(seen, np.abs(q) @ np.abs(k).mT * max(abs(scale), 1), 0)
    free = free | ~(size.max(-1, keepdims=True) <= p.largest)
    top = scores.argmax(-1, keepdims=True)
    shifted = np.where(seen, scores - np.take_along_axis(scores, top, -1), -np.inf)
    weights = np.exp(shifted)
    total = weights.sum(-1, keepdims=True)
    weights = np.where(seen, weights / total, 0)
    high = weights.astype(np.float64)
    value = product(high, v, p) + (weights - high).astype(np.float64) @ v

    # Each score is uncertain by `slack`. That can be large, so the weights are bracketed, not
    # linearised. They still sum to one, so what the others gain the top key loses.
    size *= min(abs(scale), 1)
    slack = p.u * ((4 + math.sqrt(q.shape[-1])) * size + 4 * np.where(seen, -shifted, 0))
    log_least = _log_sum_exp(shifted - slack)
    shift = np.where(seen, np.minimum(np.exp(shifted + slack - log_least), 1) - weights, 0)
    shift = np.maximum(shift, -weights * np.expm1(-2 * slack)).astype(np.float64)
    np.put_along_axis(shift, top, 0, -1)
    v_size = np.abs(v)
    moved = shift @ v_size + shift.sum(-1, keepdims=True) * np.take_along_axis(v_size, top, -2)
    rounded = p.u * (32 + growth(k.shape[-2])) * ((high + p.u * seen) @ v_size)
    error = moved + rounded + p.tiny * seen.sum(-1, keepdims=True)
    return np.where(nan, np.nan, np.where(free, 0, value)), error, free


def _log_sum_exp(x: Host) -> Host:
    largest = x.max(-1, keepdims=True)
    return largest + np.log(np.exp(x - largest).sum(-1, keepdims=True))
