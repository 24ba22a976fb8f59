"""Scaled dot-product attention."""

import math
from collections.abc import Callable
from typing import Any

from .._backends.registry import library_of
from .._backends.targets import namespace
from .._base.types import Array, Shape, Shaped
from .._calls.definition import Work
from .._calls.operation import operation
from .._calls.settings import flag, integer, number
from .._calls.shapes import ShapeError, broadcast, check_fits, count, differ, tidy, unknown
from . import ordinary
from .softmax import softmax

_SCORES_AT_ONCE = 1 << 22
_FEWEST_QUERIES = 64
"""The portable body takes queries in blocks, so that its memory is linear in the sequence."""
_MOST_UNDER_A_WINDOW = 256
"""A block of queries reads this many keys more than the window holds."""


def _check(
    q: Shaped,
    k: Shaped,
    v: Shaped,
    *,
    mask: Shaped | None,
    causal: object,
    scale: object,
    bias: Shaped | None = None,
    window: object = None,
    softcap: object = None,
) -> dict[str, object]:
    """Kernels get all operands with one number of axes, and q, k and v with equal leading ones."""
    changes: dict[str, object] = {"causal": flag("attention", "causal", causal)}
    given = {"q": q.shape, "k": k.shape, "v": v.shape}
    shapes = [*given.values()]
    if len(q.shape) == len(k.shape) == len(v.shape) == 2:  # one head
        shapes, changes["return"] = [(1, *shape) for shape in shapes], lambda y: y[0, ...]
    lead = _leading(*shapes)
    # Only a lazy library can broadcast unknown sizes, once it has them.
    lazy = any(unknown(size) for shape in shapes for size in shape[:-3])
    for (name, old), new in zip(given.items(), shapes, strict=True):
        if not lazy and tuple(new[:-3]) != lead:
            changes[name] = _broadcaster((*lead, *new[-3:]))
        elif len(old) < len(lead) + 3:
            changes[name] = _more_axes(len(lead) + 3 - len(old))
    for name, x in {"mask": mask, "bias": bias}.items():
        if x is not None:
            check_fits("attention", name, x.shape, (*lead, *shapes[0][-3:-1], k.shape[-2]))
            if missing := len(lead) + 3 - len(x.shape):
                changes[name] = _more_axes(missing)
    if softcap is not None:
        changes["softcap"] = softcap = number("attention", "softcap", softcap, 1e-30)
        if softcap > 1e30:  # ordinary scores would underflow when divided by it
            raise ValueError(f"attention: softcap must be at most 1e30, or None, not {softcap}")
    if window is not None:
        changes["window"] = window = integer("attention", "window", window, 1)
        if not causal:
            raise ValueError(f"attention: window={window} needs causal=True")
        if isinstance(k.shape[-2], int) and window >= k.shape[-2]:
            changes["window"] = None
    default = (int(q.shape[-1]) or 1) ** -0.5
    changes["scale"] = default if scale is None else number("attention", "scale", scale)
    return changes


def _more_axes(missing: int) -> Callable[[Array], Array]:
    return lambda x: x[(*[None] * missing, ...)]


def _broadcaster(shape: Shape) -> Callable[[Array], Array]:
    return lambda x: namespace(x).broadcast_to(x, shape)


def _leading(qs: Shape, ks: Shape, vs: Shape) -> Shape:
    """Check the shapes, and broadcast the axes before the heads."""
    if len(qs) < 3 or len(ks) < 3 or len(vs) < 3:
        fault = "each must be (..., heads, seq, d)"
    elif any(unknown(size) for size in (qs[-1], qs[-3], ks[-3])):
        fault = "the number of heads and their width must be known"
    elif differ(qs[-1], ks[-1]):
        fault = "q and k must have the same last axis"
    elif differ(ks[-2], vs[-2]) or differ(ks[-3], vs[-3]):
        fault = "k and v must have the same heads and length"
    elif qs[-3] != ks[-3] and (ks[-3] == 0 or qs[-3] % ks[-3]):
        fault = "the heads of q must be a multiple of the heads of k"
    else:
        return broadcast("attention: the leading axes of q, k and v,", qs[:-3], ks[:-3], vs[:-3])
    raise ShapeError(
        f"attention: q, k and v have shapes {tidy(qs)}, {tidy(ks)} and {tidy(vs)}, but {fault}"
    )


def _cost(
    q: Shaped, k: Shaped, v: Shaped, *, causal: bool, window: int | None = None, **settings: object
) -> Work:
    queries, keys = count(q.shape[-2:-1]), count(k.shape[-2:-1])

    def under_diagonal(keys: int) -> int:
        seeing = min(queries, keys)
        return seeing * keys - seeing * (seeing - 1) // 2

    too_old = under_diagonal(max(keys - window, 0)) if window else 0
    scores = count(q.shape[:-2]) * (under_diagonal(keys) - too_old if causal else queries * keys)
    multiply_adds = scores * (q.shape[-1] + v.shape[-1])
    seen = count(k.shape[:-2]) * min(keys, queries + (window or keys) - 1)
    read = {"k": seen * k.shape[-1], "v": seen * v.shape[-1]} if window else None
    return Work(2 * multiply_adds + 5 * scores, multiply_adds, read)


@operation(
    operands={"q": "float", "k": "float", "v": "float", "mask": "mask", "bias": "real"},
    extras=["bias", "window", "softcap"],
    check=_check,
    shape=lambda q, k, v, **settings: (*q.shape[:-1], v.shape[-1]),
    cost=_cost,
    ordinary=ordinary.attention,
    proof=f"{__name__}_proof:ATTENTION",
)
def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    mask: Array | None = None,
    causal: bool = False,
    scale: float | None = None,
    bias: Array | None = None,
    window: int | None = None,
    softcap: float | None = None,
) -> Array:
    """``softmax(q @ k.mT * scale) @ v`` for each head; ``scale`` defaults to ``1 / sqrt(d)``.

    Shapes: q ``(..., heads, queries, d)``, k ``(..., key_heads, keys, d)``,
    v ``(..., key_heads, keys, dv)`` -> ``(..., heads, queries, dv)``. Neighbouring query heads
    share a key head. ``mask`` is boolean, True for visible, and broadcasts to
    ``(..., heads, queries, keys)``. ``causal`` lines the last query up with the last key.
    Under ``causal``, ``window`` lets a query see only its own key and the ``window - 1`` before.
    A query that sees no key gives zeros.

    ``softcap`` turns each scaled score into ``softcap * tanh(score / softcap)``. Then ``bias`` is
    added. It broadcasts like the mask, has no part in the result's dtype, and hides a key where
    it is ``-inf``.

    >>> attention([[[0.0]]], [[[0.0], [0.0]]], [[[1.0], [2.0]]], causal=True)
    [[[1.5]]]
    """
    library = library_of(q)
    xp, queries, keys = library.xp, q.shape[-2], k.shape[-2]
    if 0 in q.shape[:-1] or 0 in v.shape:
        device = library.backend.device_like(q)
        return xp.zeros((*q.shape[:-1], v.shape[-1]), dtype=q.dtype, device=device)

    if window is not None and isinstance(keys + queries, int) and keys - queries >= window:
        first = keys - queries - window + 1  # nobody sees the keys before it
        mask, bias = (_part(x, slice(None), slice(first, None)) for x in (mask, bias))
        k, v, keys = k[..., first:, :], v[..., first:, :], keys - first
        window = None if queries == 1 else window
    causal = causal and (queries != 1 or window is not None)
    # Zero times NaN is NaN, so a hidden key would leak through the products, and a query that
    # nobody reads through their gradients. Take such entries out, and put NaN back where it is due.
    bad_queries = bad_keys = None
    if not _finite(q):
        good_q = xp.isfinite(q)
        bad_queries, q = ~xp.all(good_q, axis=-1, keepdims=True), xp.where(good_q, q, 0.0)
    if (mask is not None or bias is not None or causal) and not (_finite(k) and _finite(v)):
        good_k, good_v = xp.isfinite(k), xp.isfinite(v)
        bad_keys = xp.astype(~(good_v & xp.all(good_k, axis=-1, keepdims=True)), v.dtype)
        k, v = xp.where(good_k, k, 0.0), xp.where(good_v, v, 0.0)

    def block(start: Any, stop: Any, first: Any, end: Any) -> Array:
        """Some queries, against some keys."""
        rows, near = slice(start, stop), slice(first, end)
        visible, added = _part(mask, rows, near), _part(bias, rows, near)
        spoiled = None if bad_queries is None else bad_queries[..., rows, :]
        if causal:
            own = library.arange(stop - start, q)[:, None] + (start + keys - queries - first)
            places = library.arange(end - first, q)
            earlier = places <= own if window is None else (places <= own) & (places > own - window)
            visible = earlier if visible is None else visible & earlier
        scores = _grouped(q[..., rows, :] * scale, xp.matrix_transpose(k[..., near, :]))
        if softcap is not None:
            scores = softcap * xp.tanh(scores / softcap)
        if added is not None:
            added = library.cast(added, q.dtype)
            shown = xp.not_equal(added, -math.inf)
            visible = shown if visible is None else visible & shown
            good = xp.isfinite(added)
            scores, bad = scores + xp.where(good, added, 0.0), visible & ~good
            bad = xp.any(bad, axis=-1, keepdims=True)
            spoiled = bad if spoiled is None else spoiled | bad
        result = _grouped(softmax.body(scores, where=visible), v[..., near, :])
        if bad_keys is not None:
            seen = xp.broadcast_to(xp.astype(visible, v.dtype), scores.shape)
            result = xp.where(_grouped(seen, bad_keys[..., near, :]) > 0, math.nan, result)
        if spoiled is None:
            return result
        if visible is not None:
            spoiled = spoiled & xp.any(visible, axis=-1, keepdims=True)
        return xp.where(spoiled, math.nan, result)

    scores_each = math.prod(q.shape[:-2]) * keys
    if not isinstance(scores_each * queries, int):
        return block(0, queries, 0, keys)
    step = max(_SCORES_AT_ONCE // scores_each, _FEWEST_QUERIES)
    if window is not None:
        step = min(step, _MOST_UNDER_A_WINDOW)
    if queries <= step:
        return block(0, queries, 0, keys)
    blocks = []
    for start in range(0, queries, step):
        stop = min(start + step, queries)
        first = 0 if window is None else max(start + keys - queries - window + 1, 0)
        blocks.append(block(start, stop, first, max(stop + keys - queries, 1) if causal else keys))
    return xp.concat(blocks, axis=-2)


def _part(x: Array | None, queries: slice, keys: slice) -> Array | None:
    """A block of a mask or a bias, whose axes of size 1 broadcast."""
    if x is None:
        return None
    whole = slice(None)
    return x[..., whole if x.shape[-2] == 1 else queries, whole if x.shape[-1] == 1 else keys]


def _finite(x: Array) -> bool:
    library = library_of(x)
    return library.backend.readable(x) and bool(library.xp.all(library.xp.isfinite(x)))


def _grouped(a: Array, b: Array) -> Array:
    """``a @ b``, where neighbouring heads of ``a`` share one head of ``b``, which is not copied."""
    xp, (*lead, heads, rows, inner) = namespace(a), a.shape
    stacked = xp.reshape(a, (*lead, b.shape[-3], heads // b.shape[-3] * rows, inner))
    return xp.reshape(xp.matmul(stacked, b), (*lead, heads, rows, b.shape[-1]))
