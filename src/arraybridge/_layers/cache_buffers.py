"""The arithmetic of a cache whose buffers are not written in place. Its shapes never change."""

import math
from typing import NamedTuple

from .._backends.registry import library_of
from .._base.dtypes import SIGNED
from .._base.types import Array
from .._calls.body import as_body


class Tokens(NamedTuple):
    """Some tokens' keys and values ``(..., heads, n, d)``, and which are real ``(..., n)``."""

    keys: Array
    values: Array
    visible: Array


AXES = (-2, -2, -1)
"""The axis that counts tokens, in each array of `Tokens`."""


@as_body
def positions(x: Array, keep: Array | None, visible: Array | None, used: Array | None) -> Array:
    """The number of real tokens before each new one. Without ``visible``, all earlier ones are."""
    library = library_of(x)
    xp, dtype = library.xp, library.widest(SIGNED, x)
    if keep is None:
        steps = xp.broadcast_to(library.cast(library.arange(x.shape[-2], x), dtype), x.shape[:-1])
    else:
        real = xp.astype(keep, dtype)
        steps = xp.cumulative_sum(real, axis=-1) - real
    if visible is None:
        return steps if used is None else steps + used
    if used is not None:
        visible = visible & (library.arange(visible.shape[-1], x) < used)
    return steps + _count(visible)


def _count(visible: Array) -> Array:
    library = library_of(visible)
    real = library.xp.astype(visible, library.widest(SIGNED, visible))
    return library.xp.sum(real, axis=-1, keepdims=True)


@as_body
def all_real(k: Array) -> Array:
    library = library_of(k)
    shape, device = (*k.shape[:-3], k.shape[-2]), library.backend.device_like(k)
    return library.xp.ones(shape, dtype=library.xp.bool, device=device)


@as_body
def widened(keys: Array, values: Array, visible: Array, room: int) -> Tokens:
    """New buffers of ``room`` places that start with these tokens."""
    library = library_of(keys)
    xp, device, buffers = library.xp, library.backend.device_like(keys), []
    for x, axis in zip((keys, values, visible), AXES, strict=True):
        shape = [*x.shape]
        # Writing leaves the unused pages untouched, and joins no two arrays, which autocast may
        # refuse to do.
        write = library.backend.readable(x) and library.backend.writable(x)
        shape[axis] = room if write else room - shape[axis]
        zeros = xp.zeros(tuple(shape), dtype=x.dtype, device=device)
        if write:
            zeros[(..., slice(x.shape[axis]), *[slice(None)] * (-1 - axis))] = x
        buffers.append(zeros if write else xp.concat([x, zeros], axis=axis))
    return Tokens(*buffers)


@as_body
def written(
    k: Array, v: Array, keep: Array, keys: Array, values: Array, visible: Array, used: Array
) -> Tokens:
    """New buffers that also hold the new tokens, from the place ``used`` on."""
    library = library_of(k)
    xp, count = library.xp, k.shape[-2]
    offset = library.arange(keys.shape[-2], k) - used
    new = (offset >= 0) & (offset < count)

    def spread(x: Array, axis: int) -> Array:
        """The new tokens, each at the place that it takes."""
        if count == 0:  # none is selected, but the buffers are then sharded as the tokens are
            return xp.astype(xp.any(x, axis=axis, keepdims=True), x.dtype)
        return x if count == 1 else xp.take(x, xp.where(new, offset, 0), axis=axis)

    return Tokens(
        xp.where(new[:, None], spread(k, -2), keys),
        xp.where(new[:, None], spread(v, -2), values),
        (visible & ~new) | (new & spread(keep, -1)),
    )


@as_body
def latest(
    keys: Array, values: Array, visible: Array, used: Array | int, count: int
) -> tuple[Tokens, Array]:
    """The last ``count`` places in use, and the number of real tokens before them.

    If fewer are in use, padding stands in front.
    """
    library = library_of(keys)
    xp, places = library.xp, library.arange(count, keys) + (used - count)
    safe = xp.clip(places, 0, keys.shape[-2] - 1)
    last = Tokens(
        xp.take(keys, safe, axis=-2),
        xp.take(values, safe, axis=-2),
        xp.take(visible, safe, axis=-1) & (places >= 0),
    )
    return last, _count(visible & (library.arange(keys.shape[-2], keys) < used - count))


@as_body
def joined(k: Array, v: Array, keep: Array, keys: Array, values: Array, visible: Array) -> Tokens:
    """Earlier tokens, and then the new ones."""
    xp = library_of(k).xp
    pairs = zip((keys, values, visible), (k, v, keep), AXES, strict=True)
    return Tokens(*[xp.concat([old, new], axis=axis) for old, new, axis in pairs])


@as_body
def by_place(x: Array, first: Array | int, places: int) -> Array:
    """A mask or a bias for each place, given one for each token and the first place's token."""
    library = library_of(x)
    tokens = library.xp.clip(library.arange(places, x) + first, 0, x.shape[-1] - 1)
    return library.xp.take(x, tokens, axis=-1)


@as_body
def nan_if_overfull(result: Array, length: Array, capacity: int) -> Array:
    xp = library_of(result).xp
    return xp.where(length > capacity, xp.full_like(result, math.nan), result)
