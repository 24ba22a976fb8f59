"""Keep our conventions around a kernel that takes ordinary input only. Nothing here reads a value.

Each function gets the kernel and a checked call. It declines what no ordinary call can express.
"""

import math
from collections.abc import Callable
from typing import Any

from .._backends.registry import library_of
from .._backends.targets import namespace
from .._base.dtypes import HALVES
from .._base.types import Array

_LEAST_EPS, _MOST_EPS = 1e-30, 1.0
"""With a smaller eps, squares that underflow could matter. A larger would show in a shrunk row."""
_LARGEST_MASK = 1 << 24
"""Queries times keys. Past it the portable body, whose memory is linear, beats a written mask."""
_MOST_TERMS = 1e7
"""A head's width times the scale, so that entries of up to `_HUGE` give a finite score."""
_HUGE = 2.0**51


def norm(
    kernel: Callable[..., Array], x: Array, *vectors: Array | None, eps: float, centre: bool = False
) -> Array:
    """The kernel gets a positive eps, no square that overflows, and zeros for a constant row."""
    if not _LEAST_EPS <= eps <= _MOST_EPS:
        return NotImplemented
    library = library_of(x)
    xp, name = library.xp, library.dtype_name(x.dtype)
    if name != "float16":
        most = 250 if name == "float64" else 30  # the gradient has cubes
        largest = xp.clip(xp.max(xp.abs(x), axis=-1, keepdims=True), 2.0**most, None)
        # Rounded to a power of two, the factor is exact, and a constant to any gradient.
        x = x * library.cast(2.0 ** (most - xp.floor(xp.log2(largest))), x.dtype)
    if centre:
        # Differences from one entry are exact where a row lies far from zero. Elsewhere half
        # precision would round them badly, so it shifts only the constant rows.
        first = x[..., :1]
        if name in HALVES:
            first = _filled(first, xp.any(x != first, axis=-1, keepdims=True), 0.0)
        x = x - first
    return kernel(x, *vectors, eps=eps)


def attention(
    kernel: Callable[..., Array], q: Array, k: Array, v: Array, *,
    mask: Array | None, causal: bool, scale: float,
    bias: Array | None = None, window: int | None = None, **options: Any,
) -> Array:  # fmt: skip
    """The kernel gets finite input, a key for each query, and either a mask or ``causal``."""
    library = library_of(q)
    xp, queries, keys = library.xp, q.shape[-2], k.shape[-2]
    if not 1e-30 < scale < _MOST_TERMS / q.shape[-1] or not isinstance(queries + keys, int):
        return NotImplemented
    causal = causal and (queries > 1 or window is not None)
    if causal and (mask is not None or bias is not None or window or queries > keys):
        if queries * keys > _LARGEST_MASK or keys > 4 * (window or keys):
            return NotImplemented
        age = library.arange(queries, q)[:, None] + (keys - queries) - library.arange(keys, q)
        near = ((age >= 0) & (age < (window or keys)))[(*[None] * (q.ndim - 2), ...)]
        mask, causal = near if mask is None else mask & near, False

    spoiled, bad = _unusual(q), _unusual(k)
    if bias is not None:
        shown = xp.not_equal(bias, -math.inf)
        mask = shown if mask is None else mask & shown
        good = xp.isfinite(bias)
        spoiled = spoiled | xp.any(mask & ~good, axis=-1, keepdims=True)
        options["bias"] = _filled(bias, ~good, 0)
    q = _filled(q, spoiled, 0.0)
    if causal or mask is not None:  # zero times a hidden NaN is NaN
        bad = bad | ~xp.all(xp.isfinite(v), axis=-1, keepdims=True)
        k, v = _filled(k, bad, 0.0), _filled(v, bad, 0.0)
    bad = xp.repeat(bad, q.shape[-3] // k.shape[-3], axis=-3)

    blind = None
    if causal:
        reached = xp.cumulative_sum(xp.astype(bad, xp.int32), axis=-2, dtype=xp.int32)
        spoiled = spoiled | (reached[..., keys - queries :, :] > 0)
    elif mask is None:
        spoiled = spoiled | xp.any(bad, axis=-2, keepdims=True)
    else:
        spoiled = spoiled | xp.any(xp.matrix_transpose(bad) & mask, axis=-1, keepdims=True)
        blind = ~xp.any(mask, axis=-1, keepdims=True)
        mask = xp.broadcast_to(mask | blind, (*mask.shape[:-1], keys))
    result = kernel(q, k, v, mask=mask, causal=causal, scale=scale, **options)
    if result is NotImplemented:
        return result
    result = _filled(result, spoiled, math.nan)
    return result if blind is None else _filled(result, blind, 0.0)


def _filled(x: Array, where: Array, value: float) -> Array:
    library = library_of(x)  # beside a number, NumPy widens bfloat16
    return library.cast(library.xp.where(where, value, x), x.dtype)


def _unusual(x: Array) -> Array:
    """Mark the rows that hold NaN, an infinity or a value that could overflow a score."""
    xp = namespace(x)
    return ~xp.all(xp.abs(x) <= min(_HUGE, float(xp.finfo(x.dtype).max)), axis=-1, keepdims=True)
