"""Selecting, sorting, searching and sets."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from typing import Any, Literal, NamedTuple

from arraybridge import ShapeError

from . import _dtypes
from ._array import Array, require
from ._dtypes import Data, Scalar, int64
from ._indexing import take, take_along_axis
from ._layout import as_axis, from_lanes, gather, lanes
from ._manipulation import broadcast_arrays
from ._promotion import promoted


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def _vector(indices: Data) -> Array:
    return Array(indices, (len(indices),), int64)


def _rank(value: Any) -> tuple[bool, float, float]:
    """A sort key that puts NaN last and orders complex numbers by their real parts first."""
    return (False, value.real, value.imag) if value == value else (True, 0, 0)


def where(condition: Array, x1: Array | Scalar, x2: Array | Scalar, /) -> Array:
    """``x1`` where the condition holds, and ``x2`` elsewhere."""
    require("where: condition", condition, "bool")
    condition, x1, x2 = broadcast_arrays(condition, *promoted(x1, x2))
    triples = zip(condition.data, x1.data, x2.data, strict=True)
    return Array([a if first else b for first, a, b in triples], x1.shape, x1.dtype)


def nonzero(x: Array, /) -> tuple[Array, ...]:
    """For each axis, the indices of the items that are not zero."""
    if not x.shape:
        raise ShapeError("nonzero takes an array with at least one axis")
    positions = [position for position, item in enumerate(x.data) if item]
    indices = []
    for size in reversed(x.shape):
        indices.append(_vector([position % size for position in positions]))
        positions = [position // size for position in positions]
    return tuple(reversed(indices))


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The indices that sort each lane. Equal items always keep their order; NaN is largest."""
    require("sorting", x, "int", "real")
    axis = as_axis(axis, x.ndim)
    orders = (
        sorted(range(len(lane)), key=lane.__getitem__, reverse=descending)
        for lane in lanes(list(map(_rank, x.data)), x.shape, (axis,))
    )
    return Array(from_lanes(orders, x.shape, axis), x.shape, int64)


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """Sort each lane."""
    return take_along_axis(x, argsort(x, axis=axis, descending=descending), axis=axis)


def searchsorted(
    x1: Array,
    x2: Array | Scalar,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Array | None = None,
) -> Array:
    """Where each item of ``x2`` would go in the sorted vector ``x1``."""
    if side not in ("left", "right"):
        raise ValueError(f'side is {side!r}; use "left" or "right"')
    x1, x2 = promoted(x1, x2)
    require("searchsorted", x1, "int", "real")
    if x1.ndim != 1:
        raise ShapeError(f"searchsorted searches a vector, not shape {x1.shape}")
    ordered = x1.data if sorter is None else take(x1, sorter).data
    search = bisect_left if side == "left" else bisect_right
    return Array([search(ordered, _rank(item), key=_rank) for item in x2.data], x2.shape, int64)


def isin(x1: Array | Scalar, x2: Array | Scalar, /, *, invert: bool = False) -> Array:
    """Whether each item of ``x1`` equals some item of ``x2``."""
    x1, x2 = promoted(x1, x2)
    members = {item for item in x2.data if item == item}  # a set would find NaN by identity
    return Array([(item in members) != invert for item in x1.data], x1.shape, _dtypes.bool)


def unique_all(x: Array, /) -> UniqueAll:
    """The distinct items in order, with first positions, inverse and counts. Each NaN is one."""
    firsts: Data = []
    counts: Data = []
    inverse = [0] * x.size
    for position in sorted(range(x.size), key=lambda position: _rank(x.data[position])):
        if not firsts or x.data[position] != x.data[firsts[-1]]:
            firsts.append(position)
            counts.append(0)
        counts[-1] += 1
        inverse[position] = len(firsts) - 1
    values = Array(gather(x.data, [firsts]), (len(firsts),), x.dtype)
    return UniqueAll(values, _vector(firsts), Array(inverse, x.shape, int64), _vector(counts))


def unique_counts(x: Array, /) -> UniqueCounts:
    """The distinct items and how often each occurs."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Array, /) -> UniqueInverse:
    """The distinct items and the indices into them that rebuild ``x``."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Array, /) -> Array:
    """The distinct items."""
    return unique_all(x).values
