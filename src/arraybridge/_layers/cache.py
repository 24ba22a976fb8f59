"""The keys and values of the tokens that a model has already seen."""

import math
from typing import Any, NamedTuple

from .._backends.library import Library
from .._backends.registry import find_library, library_of
from .._base.dtypes import SIGNED
from .._base.types import Array, Shape
from .._calls.body import as_body
from .._calls.operands import FLOAT, MASK, reconcile
from .._calls.shapes import ShapeError, tidy, unknown
from .._ops.attention import attention
from .module import Module

_FIELDS = ("capacity", "keys", "values", "visible", "length")


class _Claim(NamedTuple):
    """The right to write behind the tokens in the buffers, which one continuation can take."""

    length: int
    ticket: list[bool]
    padded: bool


class KVCache(Module):
    """One attention layer's past, for up to ``capacity`` tokens.

    A cache is a value: `attend` returns the next one and leaves this one as it was. Mutable
    arrays are still written in place, by the first continuation of each cache; a second one
    copies. Under a compiler every step has the same shapes, so it compiles once.
    """

    capacity: int
    keys: Any
    values: Any
    visible: Any
    """``(..., capacity)``: up to ``length``, which tokens are not padding."""

    def __init__(self, capacity: int) -> None:
        if isinstance(capacity, bool) or not hasattr(capacity, "__index__") or capacity < 0:
            raise ValueError(f"KVCache: capacity must be a count of tokens, not {capacity!r}")
        self.__dict__.update(dict.fromkeys(_FIELDS), capacity=int(capacity))

    def __setattr__(self, name: str, value: object) -> None:
        if name in _FIELDS:
            raise AttributeError(
                f"KVCache: {name} cannot be set, since a cache is a value; to go back, keep the "
                "earlier cache and continue from it"
            )
        super().__setattr__(name, value)

    @property
    def length(self) -> Any:
        """The number of places in use. It is an array, so that no compiler takes it as fixed."""
        length = self.__dict__["length"]
        # `cache.length -= 1` changes the array before the assignment can be refused.
        if (library := find_library(length)) and library.backend.writable(length):
            return library.xp.asarray(length, copy=True)
        return length

    def positions(self, x: Array, keep: Array | None = None) -> Array:
        """The position of each new token: the number of real tokens before it.

        Shapes: x ``(..., seq, width)``, the tokens' embeddings; ``keep`` ``(..., seq)``, False
        for padding -> ``(..., seq)``.
        """
        library = find_library(x)
        if library is None or keep is not None:
            library, (x, keep) = reconcile("KVCache", {"x": FLOAT, "keep": MASK}, (x, keep))
        if len(x.shape) < 2:
            raise ShapeError(f"KVCache: x has shape {tidy(x.shape)}, but must be (..., seq, width)")
        _check_known("x", x.shape)
        if keep is not None:
            _check_keep(keep, x.shape[:-1])
        if library.backend.writable(x) and (claim := getattr(self, "_note", None)):
            if claim.padded or keep is not None:
                return _positions(x, keep, self.visible[..., : claim.length], None)
            xp, stop = library.xp, claim.length + x.shape[-2]
            with library.backend.device_scope(x):
                steps = xp.arange(claim.length, stop, device=library.backend.device_like(x))
                return xp.broadcast_to(steps, x.shape[:-1])
        return _positions(x, keep, self.visible, self.length)

    def attend(
        self, q: Array, k: Array, v: Array, *, keep: Array | None = None, scale: float | None = None
    ) -> tuple[Array, "KVCache"]:
        """Causal `attention` of new tokens over the past and themselves, and the next cache.

        Shapes: q, k and v ``(..., heads, seq, d)``; ``keep`` ``(..., seq)`` is False for padding,
        which no query will ever see. Going past the capacity raises `IndexError`; where the
        length cannot be read, under a compiler, this and every later result is NaN.
        """
        held = self.keys
        if (
            keep is None
            and type(held) is type(q) is type(k) is type(v)
            and held.dtype == q.dtype == k.dtype == v.dtype
        ):
            library = library_of(q)
        else:
            library, (q, k, v, keep) = reconcile("attention", attention.operands, (q, k, v, keep))
        self._check(library, q, k, v)
        if keep is not None:
            _check_keep(keep, (*k.shape[:-3], k.shape[-2]))
        writable = library.backend.writable
        with library.backend.device_scope(k):
            if writable(q) and writable(k) and writable(v) and (
                self.keys is None or (writable(self.keys) and writable(self.values))
            ):  # fmt: skip
                return self._in_place(library, q, k, v, keep, scale)
            return self._by_selection(library, q, k, v, keep, scale)

    def _check(self, library: Library, q: Array, k: Array, v: Array) -> None:
        ks, vs = k.shape, v.shape
        if self.keys is None:
            _check_known("k", ks)
        if len(ks) < 3 or len(q.shape) != len(ks) or ks[:-1] != vs[:-1] or q.shape[-2] != ks[-2]:
            raise ShapeError(
                f"KVCache: q, k and v have shapes {tidy(q.shape)}, {tidy(ks)} and {tidy(vs)}, but "
                "must be (..., heads, seq, d) for the same tokens"
            )
        if self.keys is None:
            return self._check_room(ks[-2])
        held = self.keys.shape
        if held[:-2] != ks[:-2] or held[-1] != ks[-1] or self.values.shape[-1] != vs[-1]:
            raise ShapeError(
                f"KVCache: k and v have shapes {tidy(ks)} and {tidy(vs)}, but the cache holds "
                f"{tidy(held)} and {tidy(self.values.shape)}"
            )
        keys, device_of = self.keys, library.device_of
        if (
            type(keys) is not type(k)
            or keys.dtype != k.dtype
            or not device_of(keys) == device_of(k) == device_of(v)
        ):
            for operands in (q, k, v, None), (k, self.keys, self.values, None):
                reconcile("attention", attention.operands, operands)  # explains mixed targets
            if (had := library.dtype_name(self.keys.dtype)) != (got := library.dtype_name(k.dtype)):
                raise TypeError(f"KVCache: k is {got}, but the cache holds {had}")

    def _check_room(self, needed: int) -> None:
        if needed > self.capacity:
            raise IndexError(
                f"KVCache: {needed} tokens do not fit its capacity of {self.capacity}; "
                "make the cache larger"
            )

    def _buffers(self, library: Library, k: Array, v: Array) -> tuple[Array, Array, Array, Array]:
        if self.keys is not None:
            return self.keys, self.values, self.visible, self.__dict__["length"]
        xp, device = library.xp, library.backend.device_like(k)
        keys, values = [
            xp.zeros((*x.shape[:-2], self.capacity, x.shape[-1]), dtype=x.dtype, device=device)
            for x in (k, v)
        ]
        visible = xp.zeros((*k.shape[:-3], self.capacity), dtype=xp.bool, device=device)
        return keys, values, visible, xp.zeros((), dtype=library.widest(SIGNED, k), device=device)

    def _next(self, keys: Array, values: Array, visible: Array, length: Array) -> "KVCache":
        cache = object.__new__(type(self))
        cache.__dict__.update(
            self.__dict__, keys=keys, values=values, visible=visible, length=length
        )
        return cache

    def _in_place(
        self,
        library: Library,
        q: Array,
        k: Array,
        v: Array,
        keep: Array | None,
        scale: float | None,
    ) -> tuple[Array, "KVCache"]:
        xp = library.xp
        keys, values, visible, length = self._buffers(library, k, v)
        fresh = self.keys is None
        claim = getattr(self, "_note", None) or _Claim(
            0 if fresh else int(length), [True] * fresh, not fresh
        )
        start, stop = claim.length, claim.length + k.shape[-2]
        self._check_room(stop)
        try:
            claim.ticket.pop()  # atomic, so that two threads cannot both have it
        except IndexError:
            keys, values, visible = [xp.asarray(x, copy=True) for x in (keys, values, visible)]
        keys[..., start:stop, :] = k
        values[..., start:stop, :] = v
        visible[..., start:stop] = True if keep is None else keep

        padded = claim.padded or keep is not None
        mask = visible[..., None, None, :stop] if padded else None
        result = attention(
            q, keys[..., :stop, :], values[..., :stop, :], mask=mask, causal=True, scale=scale
        )
        cache = self._next(keys, values, visible, xp.asarray(length + (stop - start)))
        object.__setattr__(cache, "_note", _Claim(stop, [True], padded))
        return result, cache

    def _by_selection(
        self,
        library: Library,
        q: Array,
        k: Array,
        v: Array,
        keep: Array | None,
        scale: float | None,
    ) -> tuple[Array, "KVCache"]:
        keys, values, visible, length = self._buffers(library, k, v)
        if library.backend.readable(length):
            self._check_room(int(length) + k.shape[-2])
        keys, values, visible, length, mask = _written(k, v, keep, keys, values, visible, length)
        cache = self._next(keys, values, visible, length)
        if self.keys is None:
            padding = None if keep is None else keep[..., None, None, :]
            return attention(q, k, v, mask=padding, causal=True, scale=scale), cache
        result = attention(q, keys, values, mask=mask, scale=scale)
        return _nan_if_overfull(result, visible, length), cache


@as_body
def _positions(x: Array, keep: Array | None, visible: Array | None, length: Array | None) -> Array:
    """Without a ``length``, all of ``visible`` is in use."""
    library = library_of(x)
    xp, dtype = library.xp, library.widest(SIGNED, x)
    if keep is None:
        steps = xp.broadcast_to(library.cast(library.arange(x.shape[-2], x), dtype), x.shape[:-1])
    else:
        real = xp.astype(keep, dtype)
        steps = xp.cumulative_sum(real, axis=-1) - real
    if visible is None:
        return steps
    if length is not None:
        visible = visible & (library.arange(visible.shape[-1], x) < length)
    return steps + xp.sum(xp.astype(visible, dtype), axis=-1, keepdims=True)


@as_body
def _written(
    k: Array, v: Array, keep: Array | None, keys: Array, values: Array, visible: Array, used: Array
) -> tuple[Array, Array, Array, Array, Array]:
    """New buffers that hold the new tokens too, their length, and what each new token sees."""
    library = library_of(k)
    xp, count = library.xp, k.shape[-2]
    offset = library.arange(keys.shape[-2], k) - used
    new = (offset >= 0) & (offset < count)

    def spread(x: Array, axis: int) -> Array:
        """The new tokens, each at the place that it takes."""
        if count == 0:  # none is selected, but the buffers are then sharded as the tokens are
            return xp.astype(xp.any(x, axis=axis, keepdims=True), x.dtype)
        return x if count == 1 else xp.take(x, xp.where(new, offset, 0), axis=axis)

    keys = xp.where(new[:, None], spread(k, -2), keys)
    values = xp.where(new[:, None], spread(v, -2), values)
    visible = (visible & ~new) | (new if keep is None else new & spread(keep, -1))
    mask = visible[..., None, None, :] & (offset <= library.arange(count, k)[:, None])
    return keys, values, visible, used + count, mask


@as_body
def _nan_if_overfull(result: Array, visible: Array, length: Array) -> Array:
    xp = library_of(result).xp
    return xp.where(length > visible.shape[-1], xp.full_like(result, math.nan), result)


def _check_known(name: str, shape: Shape) -> None:
    if any(unknown(size) for size in shape):
        raise ShapeError(f"KVCache: {name} has shape {tidy(shape)}, but a cache needs every size")


def _check_keep(keep: Array, shape: Shape) -> Array:
    if tuple(keep.shape) != tuple(shape):
        raise ShapeError(f"KVCache: keep has shape {tidy(keep.shape)}, but must have {tidy(shape)}")
    return keep
