"""``x[key]``, ``x[key] = value``, take and take_along_axis."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from math import prod
from typing import Any

from arraybridge import ShapeError

from ._array import Array, require
from ._creation import asarray
from ._dtypes import Scalar, int64
from ._layout import Shape, as_axis, broadcast, broadcast_shapes, gather, offsets, sole_axis
from ._promotion import as_operand, result_type


def get_items(x: Array, key: Any) -> Array:
    shape, axes = _locate(x.shape, key)
    return Array(gather(x.data, axes), shape, x.dtype)


def set_items(x: Array, key: Any, value: Array | Scalar) -> None:
    shape, axes = _locate(x.shape, key)
    if (dtype := result_type(x, value)) is not x.dtype:
        raise TypeError(f"an array of {x.dtype} cannot store {dtype}; convert it with astype")
    value = as_operand(value, dtype)
    items = broadcast(value.data, value.shape, shape).copy()  # value may share the data of x
    for position, item in zip(gather(range(x.size), axes), items, strict=True):
        x.data[position] = item


def take(x: Array, indices: Array, /, *, axis: int | None = None) -> Array:
    """Pick indices along one axis."""
    require("take: indices", indices, "int")
    return x[(slice(None),) * sole_axis(axis, x.shape) + (indices,)]


def take_along_axis(x: Array, indices: Array, /, *, axis: int = -1) -> Array:
    """Pick different indices from each lane along ``axis``, such as those of argsort."""
    require("take_along_axis: indices", indices, "int")
    if indices.ndim != x.ndim:
        raise ShapeError(f"take_along_axis: shapes {x.shape} and {indices.shape} differ in rank")
    key = [
        Array(list(range(size)), (size,) + (1,) * (x.ndim - 1 - i), int64)
        for i, size in enumerate(x.shape)
    ]
    key[as_axis(axis, x.ndim)] = indices
    return x[tuple(key)]


def _locate(shape: Shape, key: Any) -> tuple[Shape, list[Sequence[int]]]:
    """The shape of ``x[key]``, and the offsets that `gather` takes to find its items."""
    parts = [_as_part(part) for part in (key if isinstance(key, tuple) else (key,))]
    spare = len(shape) - sum(map(_axes_taken, parts))
    ellipses = sum(part is ... for part in parts)
    if spare < 0:
        raise IndexError(f"{len(shape) - spare} indices are too many for shape {shape}")
    if ellipses > 1:
        raise IndexError("an index has at most one ellipsis")

    source, axis = offsets(shape), 0
    kept: list[Sequence[int]] = []  # the axes that slices, None and the ellipsis give
    picks: list[Array] = []  # the offsets that integers and arrays give
    place, picked_at = 0, []
    for number, part in enumerate(parts if ellipses else [*parts, ...]):
        taken = spare if part is ... else _axes_taken(part)
        if part is None:
            kept.append(range(1))
        elif part is ...:
            kept += source[axis : axis + taken]
        elif isinstance(part, slice):
            kept.append(source[axis][part])
        else:
            picks.append(_pick(part, shape, source, axis))
            picked_at.append(number)
            place = len(kept)
        axis += taken

    # Picks broadcast together into one block of axes. It stands in their place if they are
    # neighbours, and in front otherwise.
    if picks and picked_at[-1] - picked_at[0] >= len(picks):
        place = 0
    block = broadcast_shapes(*(pick.shape for pick in picks))
    columns = [broadcast(pick.data, pick.shape, block) for pick in picks] or [[0]]
    picked = columns[0] if len(columns) == 1 else list(map(sum, zip(*columns, strict=True)))
    sizes = [len(axis) for axis in kept]
    return (*sizes[:place], *block, *sizes[place:]), [*kept[:place], picked, *kept[place:]]


def _as_part(part: Any) -> Any:
    """None, an ellipsis, a slice, or an integer or boolean array."""
    if part is None or part is ... or isinstance(part, slice):
        return part
    if isinstance(part, bool | list):
        part = asarray(part, dtype=int64 if part == [] else None)
    if isinstance(part, Array):
        if part.dtype.kind in ("bool", "int"):
            return part
    elif hasattr(part, "__index__"):
        return Array([operator.index(part)], (), int64)
    raise IndexError(
        "an index is an integer, a slice, None, an ellipsis, or an integer or boolean array, "
        f"not {part.dtype if isinstance(part, Array) else type(part).__name__}"
    )


def _axes_taken(part: Any) -> int:
    if isinstance(part, Array) and part.dtype.kind == "bool":
        return part.ndim
    return 0 if part is None or part is ... else 1


def _pick(index: Array, shape: Shape, source: list[Sequence[int]], axis: int) -> Array:
    """The offsets that an integer or boolean array selects, starting at ``axis``."""
    if index.dtype.kind == "bool":
        covered = shape[axis : axis + index.ndim]
        if any(size not in (0, want) for size, want in zip(index.shape, covered, strict=True)):
            raise IndexError(f"a mask of shape {index.shape} does not match sizes {covered}")
        step = prod(shape[axis + index.ndim :])
        found = [position * step for position, keep in enumerate(index.data) if keep]
        return Array(found, (len(found),), int64)
    size = shape[axis]
    for i in index.data:
        if not -size <= i < size:
            raise IndexError(f"index {i} is out of range for axis {axis} of shape {shape}")
    return Array([source[axis][i] for i in index.data], index.shape, int64)
