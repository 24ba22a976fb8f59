"""Scaled dot-product attention."""

import math
from typing import Any

from .._backends.library import Library
from .._base.types import Array, ArrayT, Checked
from .._calls.operands import FLOAT, MASK
from .._calls.operation import Operation
from .._calls.settings import flag, number
from .._calls.shapes import ShapeError, broadcast, check_fits, differ, tidy, unknown
from .softmax import portable_softmax

_SCORES_AT_ONCE = 1 << 22
_FEWEST_QUERIES = 64
"""The portable body takes queries in blocks, so that its memory is linear in the sequence."""


def attention(
    q: ArrayT,
    k: Any,
    v: Any,
    *,
    mask: Any = None,
    causal: bool = False,
    scale: float | None = None,
) -> ArrayT:
    """``softmax(q @ k.mT * scale) @ v`` for each head; ``scale`` defaults to ``1 / sqrt(d)``.

    Shapes: q ``(..., heads, queries, d)``, k ``(..., key_heads, keys, d)``,
    v ``(..., key_heads, keys, dv)`` -> ``(..., heads, queries, dv)``. Neighbouring query heads
    share a key head. ``mask`` is boolean, True for visible, and broadcasts to
    ``(..., heads, queries, keys)``. ``causal`` lines the last query up with the last key.
    A query that sees no key gives zeros.

    >>> attention([[[0.0]]], [[[0.0], [0.0]]], [[[1.0], [2.0]]], causal=True)
    [[[1.5]]]
    """
    if getattr(q, "ndim", 0) > 2:
        return ATTENTION.call((causal, scale), q, k, v, mask)
    library, (query, k, v, mask) = ATTENTION.gather(q, k, v, mask)
    headless = len(query.shape) == len(k.shape) == len(v.shape) == 2
    if headless:
        query, k, v = query[None, ...], k[None, ...], v[None, ...]
    args, kwargs = _check(library, query, k, v, mask, causal, scale)
    result = ATTENTION.run(library, *args, **kwargs)
    if headless:
        return result[0] if library.lists else result[0, ...]
    return result


def _check(
    library: Library, q: Array, k: Array, v: Array, mask: Any, causal: Any, scale: Any
) -> Checked:
    causal = flag("attention", "causal", causal)
    q, k, v = _aligned(library, q, k, v)
    if mask is not None:
        check_fits("attention", "mask", mask.shape, (*q.shape[:-1], k.shape[-2]))
        if missing := len(q.shape) - len(mask.shape):
            mask = mask[(*[None] * missing, ...)]
    scale = (
        (int(q.shape[-1]) or 1) ** -0.5 if scale is None else number("attention", "scale", scale)
    )
    return (q, k, v), {"mask": mask, "causal": causal, "scale": scale}


def _aligned(library: Library, q: Array, k: Array, v: Array) -> tuple[Array, ...]:
    """Check the shapes, and broadcast the axes before the heads."""
    qs, ks, vs = q.shape, k.shape, v.shape
    if len(qs) < 3 or len(ks) < 3 or len(vs) < 3:
        fault = "each must be (..., heads, seq, d)"
    elif None in (sizes := (qs[-1], qs[-3], ks[-3])) or unknown(sum(sizes)):
        fault = "the number of heads and their width must be known"
    elif qs[-1] != ks[-1] and differ(qs[-1], ks[-1]):
        fault = "q and k must have the same last axis"
    elif ks != vs and (differ(ks[-2], vs[-2]) or differ(ks[-3], vs[-3])):
        fault = "k and v must have the same heads and length"
    elif qs[-3] != ks[-3] and (ks[-3] == 0 or qs[-3] % ks[-3]):
        fault = "the heads of q must be a multiple of the heads of k"
    elif qs[:-3] == ks[:-3] == vs[:-3]:
        return q, k, v
    else:
        lead = broadcast("attention: the leading axes of q, k and v,", qs[:-3], ks[:-3], vs[:-3])
        if any(unknown(size) for size in (*qs[:-3], *ks[:-3], *vs[:-3])):
            # Only a lazy library can broadcast these, when it has the sizes. Give it equal ranks.
            return tuple(x[(*[None] * (len(lead) + 3 - len(x.shape)), ...)] for x in (q, k, v))
        return tuple(
            x if tidy(x.shape[:-3]) == lead else library.xp.broadcast_to(x, (*lead, *x.shape[-3:]))
            for x in (q, k, v)
        )
    raise ShapeError(
        f"attention: q, k and v have shapes {tidy(qs)}, {tidy(ks)} and {tidy(vs)}, but {fault}"
    )


def _attention(
    library: Library, q: Array, k: Array, v: Array, *, mask: Any, causal: bool, scale: float
) -> Array:
    xp = library.xp
    queries, keys = q.shape[-2], k.shape[-2]
    if 0 in q.shape[:-1] or 0 in v.shape:
        device = library.backend.device_like(q)
        return xp.zeros((*q.shape[:-1], v.shape[-1]), dtype=q.dtype, device=device)

    causal = causal and queries != 1
    # Zero times NaN is NaN, so a hidden key would leak through the products. Take such entries
    # out, and put NaN back into the results of the queries that see them.
    spoiled = None
    if (mask is not None or causal) and not (_finite(library, k) and _finite(library, v)):
        good_k, good_v = xp.isfinite(k), xp.isfinite(v)
        spoiled = xp.astype(~(good_v & xp.all(good_k, axis=-1, keepdims=True)), v.dtype)
        k, v = xp.where(good_k, k, 0.0), xp.where(good_v, v, 0.0)

    def block(start: Any, stop: Any) -> Array:
        visible = mask if mask is None or mask.shape[-2] == 1 else mask[..., start:stop, :]
        if causal:
            last = library.arange(stop - start, q)[:, None] + (start + keys - queries)
            earlier = library.arange(keys, q) <= last
            visible = earlier if visible is None else visible & earlier
        scores = _grouped(xp, q[..., start:stop, :] * scale, xp.matrix_transpose(k))
        result = _grouped(xp, portable_softmax(library, scores, where=visible), v)
        if spoiled is None:
            return result
        seen = xp.broadcast_to(xp.astype(visible, v.dtype), scores.shape)
        return xp.where(_grouped(xp, seen, spoiled) > 0, math.nan, result)

    scores_each = math.prod(q.shape[:-2]) * keys
    if not isinstance(scores_each * queries, int) or scores_each * queries <= _SCORES_AT_ONCE:
        return block(0, queries)
    step = max(_SCORES_AT_ONCE // scores_each, _FEWEST_QUERIES)
    blocks = [block(start, min(start + step, queries)) for start in range(0, queries, step)]
    return xp.concat(blocks, axis=-2)


def _finite(library: Library, x: Array) -> bool:
    return library.backend.readable(x) and bool(library.xp.all(library.xp.isfinite(x)))


def _grouped(xp: Any, a: Array, b: Array) -> Array:
    """``a @ b``, where neighbouring heads of ``a`` share one head of ``b``, which is not copied."""
    *lead, heads, rows, inner = a.shape
    stacked = xp.reshape(a, (*lead, b.shape[-3], heads // b.shape[-3] * rows, inner))
    return xp.reshape(xp.matmul(stacked, b), (*lead, heads, rows, b.shape[-1]))


ATTENTION = Operation("attention", _check, _attention, q=FLOAT, k=FLOAT, v=FLOAT, mask=MASK)
