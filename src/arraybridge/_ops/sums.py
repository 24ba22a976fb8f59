"""Sums for portable bodies, which keep their accuracy where a library adds terms one by one."""

import math

from .._backends.registry import library_of
from .._base.dtypes import FLOATS
from .._base.types import Array

_LONGEST_NARROW = 512
"""A longer sum is taken in the device's widest dtype."""


def total(x: Array, axis: int | tuple[int, ...]) -> Array:
    """A sum that keeps its axes."""
    library = library_of(x)
    terms = math.prod([x.shape[a] for a in (axis if isinstance(axis, tuple) else (axis,))])
    long = isinstance(terms, int) and terms > _LONGEST_NARROW
    wide = library.widest(FLOATS, x) if long else x.dtype
    return library.cast(library.xp.sum(x, axis=axis, dtype=wide, keepdims=True), x.dtype)


def row_mean(x: Array) -> Array:
    if isinstance(x.shape[-1], int):
        return total(x, -1) / x.shape[-1]
    return library_of(x).xp.mean(x, axis=-1, keepdims=True)
