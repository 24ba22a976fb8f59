"""Attention over the used part of a cache's buffers, whose length is an array."""

from typing import Any

from .._backends.registry import find_library, library_of
from .._base.blank import Blank
from .._base.types import Array, Shaped
from .._calls.body import as_body
from .._calls.definition import Work
from .._calls.operation import operation
from .._calls.shapes import count
from .._ops.attention import attention


def _check(
    q: Shaped, keys: Shaped, values: Shaped, stop: Shaped, **options: Any
) -> dict[str, object]:
    assert attention.check is not None
    changes = dict(attention.check(q, keys, values, causal=True, **options) or {})
    renamed = {"k": "keys", "v": "values"}
    return {renamed.get(name, name): change for name, change in changes.items()}


def _cost(q: Shaped, keys: Shaped, values: Shaped, stop: Any, **options: Any) -> Work:
    library = find_library(stop)
    used = int(stop) if library and library.backend.readable(stop) else keys.shape[-2]
    k, v = (Blank((*x.shape[:-2], used, x.shape[-1]), "") for x in (keys, values))
    work = attention.work(q, k, v, causal=True, **options)
    assert work is not None
    return work._replace(read={"keys": count(k.shape), "values": count(v.shape)})


@operation(
    operands={
        "q": "float",
        "keys": "float",
        "values": "float",
        "stop": "index",
        "mask": "mask",
        "bias": "real",
    },
    widens=False,
    check=_check,
    shape=lambda q, keys, values, stop, **options: (*q.shape[:-1], values.shape[-1]),
    cost=_cost,
)
def cached_attention(
    q: Array,
    keys: Array,
    values: Array,
    stop: Array,
    *,
    mask: Array | None = None,
    bias: Array | None = None,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
) -> Array:
    """Causal `attention` over the first ``stop`` keys. Every step of a cache has the same shapes.

    The last axis of ``mask`` and of ``bias`` is 1 or as long as the buffers.
    """
    options: dict[str, Any] = {"scale": scale, "softcap": softcap}
    if not library_of(stop).backend.readable(stop):
        mask = seen(q, keys, stop, mask, window)
        return attention(q, keys, values, mask=mask, bias=bias, **options)
    used = slice(max(int(stop), 0))
    mask, bias = [x if x is None or x.shape[-1] == 1 else x[..., used] for x in (mask, bias)]
    keys, values = keys[..., used, :], values[..., used, :]
    return attention(q, keys, values, mask=mask, bias=bias, causal=True, window=window, **options)


@as_body
def seen(q: Array, keys: Array, stop: Array, mask: Array | None, window: int | None) -> Array:
    """Which of the buffers' places each query sees, if the last query has the place before stop."""
    library, new = library_of(q), q.shape[-2]
    behind = library.arange(new, q)[:, None] + (stop - new) - library.arange(keys.shape[-2], q)
    visible = behind >= 0 if window is None else (behind >= 0) & (behind < window)
    return visible if mask is None else visible & mask
