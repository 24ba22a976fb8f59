"""The proof of `attention`. In its samples the count is of queries."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._proofs.arguments import Arguments, Builder, call, ones
from .._proofs.draw import INF, NAN, SINGLE, WIDE, Draw, array, put
from .._proofs.precision import LIMIT, Precision, drift, growth
from .._proofs.products import product
from .._proofs.proof import Example, Proof, Sample, Scaling, typical
from .._proofs.verdict import Expected, Host

_BLOCK = 1 << 20


def _expected(
    p: Precision,
    q: Host,
    k: Host,
    v: Host,
    *,
    mask: Host | None = None,
    causal: bool = False,
    scale: float | None = None,
    bias: Host | None = None,
    window: int | None = None,
    softcap: float | None = None,
) -> Expected:
    """Take a block of queries at a time, so that memory is linear in the sequence."""
    scale = (q.shape[-1] or 1) ** -0.5 if scale is None else scale
    lead = np.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])
    q, k, v = (np.broadcast_to(x, lead + x.shape[-3:]) for x in (q, k, v))
    queries, keys = q.shape[-2], k.shape[-2]
    shape = (*q.shape[:-1], v.shape[-1])
    (value, error), (nan, outside) = np.zeros((2, *shape), p.wide), np.zeros((2, *shape), bool)
    if keys and value.size:
        q, k, v = (x.astype(np.float64) for x in (q, k, v))
        if q.ndim > 2:
            k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], axis=-3) for x in (k, v))
        shown = np.broadcast_to(True if mask is None else mask, (*q.shape[:-1], keys))
        added = np.broadcast_to(0.0 if bias is None else bias, shown.shape)
        reach = min(window or keys, keys)
        step = min(max(_BLOCK // (math.prod(q.shape[:-2]) * reach), 16), max(reach, 256))
        for start in range(0, queries, step):
            at = np.s_[..., start : start + step, :]
            own = np.arange(start, min(start + step, queries))[:, None] + keys - queries
            near = np.s_[max(own[0, 0] - reach + 1, 0) : max(own[-1, 0] + 1, 1)]
            near = near if causal else np.s_[:]
            part = added[at][..., near].astype(np.float64)
            seen = shown[at][..., near] & (part != -np.inf)
            if causal:
                age = own - np.arange(*near.indices(keys))
                seen = seen & (age >= 0) & (age < reach)
            part = np.where(seen, part, 0)
            found = _block(p, q[at], k[..., near, :], v[..., near, :], seen, scale, part, softcap)
            value[at], error[at], nan[at], outside[at] = found
    return p.expected(value, error, nan=nan, outside=outside)


def _block(
    p: Precision, q: Host, k: Host, v: Host, seen: Host, scale: float, bias: Host, cap: float | None
) -> tuple[Host, Host, Host, Host]:
    def touches(in_q: Host, in_k: Host, in_v: Host) -> Host:
        """Mark the queries that a flagged entry reaches."""
        keys = np.expand_dims(in_k.any(-1) | in_v.any(-1), -2)
        return np.asarray((seen & (keys | in_q.any(-1, keepdims=True))).any(-1, keepdims=True))

    def columns(flagged: Host) -> Host | bool:
        return bool(flagged.any()) and seen.astype(np.float64) @ flagged.astype(np.float64) > 0

    outside = touches(*(np.isnan(x) | p.outside(x) for x in (q, k, v)))
    # A value that is not finite spoils its own column for certain, and may spoil the whole row.
    nan = touches(np.isnan(q), np.isnan(k), np.zeros_like(v, bool)) | columns(np.isnan(v))
    nan = nan | np.isnan(bias).any(-1, keepdims=True)
    outside = outside | ~(bias.max(-1, keepdims=True) <= LIMIT)
    infinite, v = columns(np.isinf(v)), np.where(np.isfinite(v), v, 0)

    # The exact product does not keep the sign of an infinity.
    scores = product(q, k.mT, p) * scale
    if not np.isfinite(scores).all():
        scores = np.where(np.isfinite(scores), scores, p.widen(q) * scale @ k.mT)
    size = np.where(seen, np.abs(q) @ np.abs(k).mT * max(abs(scale), 1), 0)
    outside = outside | ~(size.max(-1, keepdims=True) <= p.largest)
    size = np.where(np.isfinite(scores), np.nan_to_num(size), 0)
    slack = p.u * (4 + math.sqrt(q.shape[-1])) * min(abs(scale), 1) * size
    if cap is not None:
        steepest = np.cosh(np.maximum(np.abs(np.nan_to_num(scores)) - slack, 0) / cap) ** -2
        scores = cap * np.tanh(scores / cap)
        slack = slack * steepest + 16 * p.u * np.abs(np.nan_to_num(scores))
    slack = slack + 4 * p.u * np.abs(np.nan_to_num(bias, posinf=0))
    scores = np.where(seen, scores + bias, -np.inf)
    outside = outside | (seen & (scores < -p.largest) & (bias != 0)).any(-1, keepdims=True)
    top = scores.argmax(-1, keepdims=True)
    shifted = np.where(seen, scores - np.take_along_axis(scores, top, -1), -np.inf)
    weights = np.exp(shifted)
    total = weights.sum(-1, keepdims=True)
    weights = np.where(seen, weights / total, 0)
    high = weights.astype(np.float64)
    value = product(high, v, p) + (weights - high).astype(np.float64) @ v

    # Each score is uncertain by `slack`. That can be large, so the weights are bracketed, not
    # linearised. They still sum to one, so what the others gain the top key loses.
    slack = slack - 4 * p.u * np.nan_to_num(shifted, neginf=0)
    log_least = _log_sum_exp(shifted - slack)
    shift = np.where(seen, np.minimum(np.exp(shifted + slack - log_least), 1) - weights, 0)
    shift = np.maximum(shift, -weights * np.expm1(-2 * slack)).astype(np.float64)
    np.put_along_axis(shift, top, 0, -1)
    v_size = np.abs(v)
    moved = shift @ v_size + shift.sum(-1, keepdims=True) * np.take_along_axis(v_size, top, -2)
    rounded = p.u * (32 + growth(k.shape[-2]) + drift(high, p)(v)) * ((high + p.u * seen) @ v_size)
    # A fused kernel may round each probability, and divide by the sum of what it rounded.
    lost = p.intermediate(high) * seen
    if lost.any():
        rounded = rounded + lost @ v_size + lost.sum(-1, keepdims=True) * np.abs(value)
    error = moved + rounded + p.tiny * seen.sum(-1, keepdims=True)
    return np.where(infinite, np.inf, value), error, nan, outside


def _log_sum_exp(x: Host) -> Host:
    largest = x.max(-1, keepdims=True)
    return largest + np.log(np.exp(x - largest).sum(-1, keepdims=True))


def _heads(d: Draw, n: int, w: int, keys: int = 0, scale: float = 1) -> list[Host]:
    """Four query heads over two key heads, with a few more keys than queries."""
    keys = keys or min(n + 3, 131)
    return [d(1, 4, n, w, scale=scale), d(1, 2, keys, w, scale=scale), d(1, 2, keys, w)]


def _masked(*shape: Any, causal: bool = False) -> Builder:
    def build(d: Draw, n: int, w: int) -> Arguments:
        q, k, v = _heads(d, n, w)
        sizes = [{"S": n, "T": k.shape[-2]}.get(size, size) for size in shape]
        mask = d.mask(*sizes)
        return call(q, k, v, mask=put(mask, 0, False) if len(shape) == 2 else mask, causal=causal)

    return build


def _spoiled(which: int, value: float, hide: bool = False, causal: bool = False) -> Builder:
    """Put ``value`` in the last query, key or value of the first head."""

    def build(d: Draw, n: int, w: int) -> Arguments:
        arrays = _heads(d, n, w)
        arrays[which] = put(arrays[which], (0, 0, -1, 0), value)
        mask = put(d.mask(n, arrays[1].shape[-2]), np.s_[:, -1], False) if hide else None
        return call(*arrays, mask=mask, causal=causal)

    return build


def _seen_by_some(d: Draw, n: int, w: int) -> Arguments:
    q, k, v = _heads(d, n, w)
    mask = put(d.mask(n, k.shape[-2]), np.s_[::2, :2], False)
    return call(q, put(k, (0, 0, 0, 0), NAN), put(v, (0, 1, 1, 0), NAN), mask=mask)


def _blind(d: Draw, n: int, w: int) -> Arguments:
    q, k, v = _heads(d, n, w)
    return call(put(q, np.s_[:, :, 0], NAN), k, v, mask=put(d.mask(n, k.shape[-2]), 0, False))


def _far_below(d: Draw, n: int, w: int) -> Arguments:
    q, k, v = _heads(d, n, w, scale=1e6)
    return call(np.abs(q), -np.abs(k), v, mask=d.mask(n, k.shape[-2]))


def _only_minus_infinity(d: Draw, n: int, w: int) -> Arguments:
    q, k, v = _heads(d, n, w)
    return call(put(q, (0, 0, -1, 0), -INF), np.abs(k), v)


def _padded(d: Draw, n: int, w: int) -> Arguments:
    """The last token is padding: it holds NaN, and is hidden as a query and as a key."""
    real = np.arange(n) < n - 1
    arrays = (put(x, np.s_[:, :, -1], NAN) for x in _heads(d, n, w, n))
    return call(*arrays, mask=real & real[:, None])


def _biased(d: Draw, n: int, w: int, **options: object) -> Arguments:
    """A float32 bias, far enough from zero that half precision would round it badly."""
    q, k, v = _heads(d, n, w)
    return call(q, k, v, bias=d(4, n, k.shape[-2], mean=100, dtype="float32"), **options)


def _hidden_by_bias(d: Draw, n: int, w: int) -> Arguments:
    """The first query sees nothing, and no query the last key, which is NaN."""
    q, k, v = _heads(d, n, w)
    bias = put(put(d(n, k.shape[-2]), 0, -INF), np.s_[:, -1], -INF)
    return call(q, put(k, np.s_[:, :, -1], NAN), put(v, np.s_[:, :, -1], NAN), bias=bias)


def _nan_bias(d: Draw, n: int, w: int) -> Arguments:
    """The first query sees a NaN, and the others' are hidden."""
    q, k, v = _heads(d, n, w)
    mask = put(d.mask(n, k.shape[-2]), (0, 0), True)
    return call(q, k, v, mask=mask, bias=put(put(d(*mask.shape), ~mask, NAN), (0, 0), NAN))


def _before_the_window(d: Draw, n: int, w: int) -> Arguments:
    q, k, v = _heads(d, n, w, n + 3)
    k, v = put(k, np.s_[:, :, 0], NAN), put(v, np.s_[:, :, 2], NAN)
    return call(q, k, v, causal=True, window=2)


def _everything(d: Draw, n: int, w: int) -> Arguments:
    mask = d.mask(1, 1, 1, min(n + 3, 131))
    return _biased(d, n, w, mask=mask, causal=True, window=4, softcap=2.0)


def _score_samples() -> Iterator[Sample]:
    """A bias, a window and a soft cap."""
    yield Sample("a bias", _biased, ("bfloat16", "float32"))
    yield Sample("a bias that hides NaN", _hidden_by_bias, SINGLE)
    yield Sample("NaN in the bias", _nan_bias, SINGLE)
    yield Sample("a soft cap", lambda d, n, w: call(*_heads(d, n, w, scale=6), softcap=30.0), WIDE)
    yield Sample("NaN before the window", _before_the_window, SINGLE)
    yield Sample("bias, mask, window and soft cap", _everything, SINGLE, vary=("layouts",))
    yield Sample(
        "a window over a long sequence",
        lambda d, n, w: call(*_heads(d, n, w, n), causal=True, window=70),
        SINGLE,
        size=(600, 16),
        large=True,
    )
    yield Sample(
        "one query under a window",
        lambda d, n, w: call(*_heads(d, 1, w, 50), bias=d(50), causal=True, window=37),
        SINGLE,
    )


def _samples() -> Iterator[Sample]:
    yield from typical(
        lambda d, n, w: call(*_heads(d, n, w, min(n, 512)), causal=True), large=(512, 64)
    )
    yield Sample("no mask", lambda d, n, w: call(*_heads(d, n, w)))
    yield Sample("causal with earlier keys", lambda d, n, w: call(*_heads(d, n, w), causal=True))
    yield Sample("a scale", lambda d, n, w: call(*_heads(d, n, w), scale=0.5), SINGLE)
    yield Sample(
        "a negative scale", lambda d, n, w: call(*_heads(d, n, w), scale=-0.3, causal=True), SINGLE
    )
    yield Sample(
        "a zero scale", lambda d, n, w: call(*_heads(d, n, w), scale=0.0, causal=True), SINGLE
    )
    yield Sample("large scores", lambda d, n, w: call(*_heads(d, n, w, scale=10)))
    yield Sample("scores past float16", lambda d, n, w: call(*_heads(d, n, w, scale=300)))
    yield Sample("huge scores", lambda d, n, w: call(*_heads(d, n, w, scale=1e14)), WIDE)
    yield Sample("masked scores far below zero", _far_below, WIDE)
    yield Sample("a query that sees nothing", _masked("S", "T"))
    yield Sample("a NaN query that sees nothing", _blind)
    yield Sample("mask and causal", _masked("S", "T", causal=True))
    yield Sample("mask of keys", _masked(1, 1, 1, "T"), SINGLE)
    yield Sample("mask for each head", _masked(1, 4, "S", "T"), SINGLE, vary=("layouts", "sizes"))
    yield Sample("NaN seen by some queries", _seen_by_some)
    yield Sample("only scores of minus infinity", _only_minus_infinity)
    for which, part in enumerate(("query", "key", "value")):
        yield Sample(f"NaN {part}", _spoiled(which, NAN))
        yield Sample(f"NaN {part} under causal", _spoiled(which, NAN, causal=True))
    for which, part in ((1, "key"), (2, "value")):
        yield Sample(f"hidden NaN {part}", _spoiled(which, NAN, hide=True))
        yield Sample(f"hidden infinite {part}", _spoiled(which, INF, hide=True))
        yield Sample(f"infinite {part} under causal", _spoiled(which, INF, causal=True))
    yield Sample(
        "more queries than keys",
        lambda d, n, w: call(*_heads(d, n, w, min(max(n - 2, 1), 131)), causal=True),
        SINGLE,
    )
    yield Sample(
        "one query, many keys",
        lambda d, n, w: call(d(n, 2, 1, w), d(n, 1, 300, w), d(n, 1, 300, w, mean=1), causal=True),
        size=(1, 16),
        vary=("values",),
    )
    yield Sample(
        "equal keys and values",
        lambda d, n, w: call(d(1, n, 4), d.full(1, 1, w, 4), d.full(0.1, 1, w, 4)),
        ("float16", "bfloat16", "float32"),
        size=(1, 4096),
    )
    yield Sample(
        "no batch, narrower values",
        lambda d, n, w: call(d(2, n, w), d(2, 5, w), d(2, 5, 3)),
        SINGLE,
    )


def _three_keys(query: float = 0, third: float = 6, **options: object) -> Arguments:
    keys, values = np.zeros((1, 3, 1), np.float32), array([[[1], [2], [third]]])
    return call(array([[[query]]]), keys, values, **options)


ATTENTION = Proof(
    expected=_expected,
    cases=[*_samples(), *_score_samples()],
    gradients={
        "hidden keys have no gradient": _spoiled(1, NAN, hide=True),
        "the gradient under a bias, a window and a soft cap": _everything,
        "keys that a bias hides have no gradient": _hidden_by_bias,
        "a NaN bias that the loss ignores spoils no gradient": _nan_bias,
        "padding has no gradient": _padded,
        "the gradient of large scores": lambda d, n, w: call(*_heads(d, 16, 24, 16, scale=1e4)),
    },
    examples=[
        Example("the last query meets the last key", _three_keys(causal=True), [[[3]]]),
        Example(
            "every key masked",
            _three_keys(causal=True, mask=np.zeros(3, bool)),
            [[[0]]],
            exact=True,
        ),
        Example(
            "a masked nan value",
            _three_keys(third=NAN, causal=True, mask=[True, True, False]),
            [[[1.5]]],
        ),
        Example("a nan query", _three_keys(query=NAN), [[[NAN]]]),
        Example("a window ends at the query", _three_keys(causal=True, window=2), [[[4]]]),
        Example("a window needs causal", _three_keys(window=2), raises=ValueError),
        Example("an empty window", _three_keys(causal=True, window=0), raises=ValueError),
        Example("a soft cap is positive", _three_keys(softcap=0.0), raises=ValueError),
        Example("a soft cap is not huge", _three_keys(softcap=1e38), raises=ValueError),
        Example("a bias is no mask", _three_keys(bias=np.ones(3, bool)), raises=TypeError),
    ],
    bad_inputs=[
        ones((1, 2, 3), (1, 2, 4), (1, 2, 4)),
        ones((1, 2, 3), (1, 2, 3), (1, 4, 3)),
        ones((3, 2, 3), (2, 2, 3), (2, 2, 3)),
        ones((2, 1, 2, 3), (3, 1, 2, 3), (3, 1, 2, 3)),
        ones((1, 2, 3), (1, 4, 3), (1, 4, 3), mask=np.ones((4, 2), bool)),
        ones((1, 2, 3), (1, 4, 3), (1, 4, 3), mask=np.ones((2, 2, 4), bool)),
        ones((1, 2, 3), (1, 4, 3), (1, 4, 3), bias=np.ones((4, 2), np.float32)),
    ],
    empty_inputs=[
        ones((1, 0, 3), (1, 2, 3), (1, 2, 3), causal=True),
        ones((1, 2, 3), (1, 0, 3), (1, 0, 3)),
    ],
    scaling=Scaling(
        "one head of n x 64, causal",
        2,
        lambda d, n: call(d(1, n, 64), d(1, n, 64), d(1, n, 64), causal=True),
    ),
)
