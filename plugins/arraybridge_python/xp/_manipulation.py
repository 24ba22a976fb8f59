"""Rearranging items without changing them."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from arraybridge import ShapeError

from ._array import Array, require
from ._layout import (
    Axes,
    Shape,
    as_axes,
    as_axis,
    as_shape,
    as_tuple,
    broadcast,
    broadcast_shapes,
    gather,
    join,
    lanes,
    offsets,
    resized,
    split,
)
from ._promotion import promoted


def _gathered(x: Array, axes: Sequence[Sequence[int]]) -> Array:
    shape = as_shape([len(axis) for axis in axes])
    return Array(gather(x.data, axes), shape, x.dtype)


def reshape(x: Array, /, shape: Shape, *, copy: bool | None = None) -> Array:
    """The same items in another shape, where one size may be -1. It shares the data of ``x``."""
    sizes = as_tuple(shape)
    if sizes.count(-1) == 1 and (known := -prod(sizes)) > 0:
        sizes = resized(sizes, sizes.index(-1), x.size // known)
    if prod(as_shape(sizes)) != x.size:
        raise ShapeError(f"reshape: the {x.size} items of shape {x.shape} do not make {shape}")
    return Array(x.data.copy() if copy else x.data, sizes, x.dtype)


def expand_dims(x: Array, /, axis: int | Shape = 0) -> Array:
    """Add axes of size one, at these positions of the result."""
    ndim = x.ndim + len(as_tuple(axis))
    added, sizes = as_axes(axis, ndim), iter(x.shape)
    return reshape(x, tuple(1 if i in added else next(sizes) for i in range(ndim)))


def squeeze(x: Array, /, axis: int | Shape) -> Array:
    """Remove axes of size one."""
    axes = as_axes(axis, x.ndim)
    if any(x.shape[i] != 1 for i in axes):
        raise ShapeError(f"squeeze: axis {axis} of shape {x.shape} does not have size 1")
    return reshape(x, tuple(size for i, size in enumerate(x.shape) if i not in axes))


def broadcast_to(x: Array, /, shape: Shape) -> Array:
    """Stretch axes of size one, and add leading ones, to reach ``shape``."""
    shape = as_shape(shape)
    return Array(broadcast(x.data, x.shape, shape), shape, x.dtype)


def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    """Stretch all arrays to one shape."""
    shape = broadcast_shapes(*(x.shape for x in arrays))
    return tuple(broadcast_to(x, shape) for x in arrays)


def permute_dims(x: Array, /, axes: Shape) -> Array:
    """Reorder the axes."""
    if len(axes) != x.ndim:
        raise ShapeError(f"permute_dims: {axes} does not name each axis of shape {x.shape}")
    old = offsets(x.shape)
    return _gathered(x, [old[axis] for axis in as_axes(axes, x.ndim)])


def moveaxis(x: Array, source: int | Shape, destination: int | Shape, /) -> Array:
    """Move some axes; the others keep their order."""
    sources, destinations = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ShapeError(f"moveaxis: {source} and {destination} differ in length")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return permute_dims(x, tuple(order))


def flip(x: Array, /, *, axis: Axes = None) -> Array:
    """Reverse the order along some axes, or all."""
    axes = offsets(x.shape)
    for i in as_axes(axis, x.ndim):
        axes[i] = axes[i][::-1]
    return _gathered(x, axes)


def roll(x: Array, /, shift: int | Shape, *, axis: Axes = None) -> Array:
    """Shift items along axes, or along the flattened array; what falls off comes back in front."""
    if axis is None:
        return reshape(roll(reshape(x, (x.size,)), shift, axis=0), x.shape)
    rolled, shifts = as_tuple(axis), as_tuple(shift)
    if len(shifts) not in (1, len(rolled)):
        raise ShapeError(f"roll: shift {shift} and axis {axis} differ in length")
    axes = offsets(x.shape)
    for i, by in zip(rolled, shifts * len(rolled), strict=False):
        old = axes[as_axis(i, x.ndim)]
        cut = -by % (len(old) or 1)
        axes[i] = [*old[cut:], *old[:cut]]
    return _gathered(x, axes)


def repeat(x: Array, repeats: int | Array, /, *, axis: int | None = None) -> Array:
    """Repeat each item along an axis, or of the flattened array."""
    if axis is None:
        x, axis = reshape(x, (x.size,)), 0
    axis = as_axis(axis, x.ndim)
    if isinstance(repeats, Array):
        require("repeats", repeats, "int")
        counts = broadcast(repeats.data, repeats.shape, (x.shape[axis],))
    else:
        counts = [repeats] * x.shape[axis]
    if min(counts, default=0) < 0:
        raise ValueError(f"repeat: a count is {min(counts)}; none may be negative")
    as_shape(resized(x.shape, axis, sum(counts)))
    axes = offsets(x.shape)
    axes[axis] = join([offset] * count for offset, count in zip(axes[axis], counts, strict=True))
    return _gathered(x, axes)


def tile(x: Array, repetitions: Shape, /) -> Array:
    """Repeat the whole array along each axis."""
    counts = (1,) * (x.ndim - len(repetitions)) + as_shape(repetitions)
    shape = (1,) * (len(counts) - x.ndim) + x.shape
    as_shape([size * count for size, count in zip(shape, counts, strict=True)])
    return _gathered(x, [[*axis] * n for axis, n in zip(offsets(shape), counts, strict=True)])


def concat(arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    """Join arrays along an axis that they have; None flattens them first."""
    if not arrays:
        raise ValueError("concat needs at least one array")
    arrays = promoted(*arrays)
    if axis is None:
        arrays, axis = [reshape(x, (x.size,)) for x in arrays], 0
    first = arrays[0]
    axis = as_axis(axis, first.ndim)
    for x in arrays:
        if x.ndim != first.ndim or resized(x.shape, axis) != resized(first.shape, axis):
            raise ShapeError(f"concat: shapes {first.shape} and {x.shape} differ off axis {axis}")
    blocks = [split(x.data, prod(first.shape[:axis])) for x in arrays]
    shape = resized(first.shape, axis, sum(x.shape[axis] for x in arrays))
    return Array(join(join(zip(*blocks, strict=True))), shape, first.dtype)


def stack(arrays: Sequence[Array], /, *, axis: int = 0) -> Array:
    """Join arrays of one shape along a new axis."""
    if len(shapes := {x.shape for x in arrays}) != 1:
        raise ShapeError(f"stack takes one or more arrays of one shape, not {sorted(shapes)}")
    return concat([expand_dims(x, axis) for x in arrays], axis=axis)


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Split into one array for each index of an axis."""
    axis = as_axis(axis, x.ndim)
    parts = lanes(x.data, x.shape, resized(tuple(range(x.ndim)), axis))
    return tuple(Array(part, resized(x.shape, axis), x.dtype) for part in parts)
