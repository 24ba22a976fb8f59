"""Shapes, axes, and moving items within a flat row-major list. Nothing here knows of dtypes."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from itertools import chain
from math import prod
from typing import Any

from arraybridge import ShapeError

from ._dtypes import Data

Shape = tuple[int, ...]
Axes = int | Sequence[int] | None

MAX_DIMENSIONS = 64
MAX_SIZE = 2**31  # the list's pointers alone would take 16 GiB


class AxisError(ShapeError, IndexError):
    """An axis that the array lacks. The standard asks for an IndexError in places."""


def as_tuple(value: int | Sequence[int]) -> Shape:
    items = value if isinstance(value, (tuple, Sequence)) else (value,)  # tuple: the quick test
    return tuple(map(operator.index, items))


def as_shape(shape: int | Sequence[int]) -> Shape:
    """Check the shape of an array before any memory goes to it."""
    shape = as_tuple(shape)
    if len(shape) > MAX_DIMENSIONS:
        raise ShapeError(f"an array has at most {MAX_DIMENSIONS} axes, not {len(shape)}")
    if shape and min(shape) < 0:
        raise ShapeError(f"shape {shape} has a negative size")
    if prod(filter(None, shape)) > MAX_SIZE:
        raise ShapeError(f"shape {shape} is too large: a pure-Python array holds {MAX_SIZE} items")
    return shape


def as_axis(axis: int, ndim: int) -> int:
    if not -ndim <= operator.index(axis) < ndim:
        raise AxisError(f"axis {axis} is out of range for an array with {ndim} axes")
    return operator.index(axis) % ndim


def as_axes(axis: Axes, ndim: int) -> Shape:
    """Count axes from the front; None means all of them."""
    if axis is None:
        return tuple(range(ndim))
    axes = tuple(as_axis(one, ndim) for one in as_tuple(axis))
    if len(set(axes)) < len(axes):
        raise ShapeError(f"axes {axis} name one axis twice")
    return axes


def sole_axis(axis: int | None, shape: Shape) -> int:
    """An axis that may be left out where there is only one."""
    if axis is None and len(shape) != 1:
        raise ShapeError(f"an array of shape {shape} needs axis=")
    return as_axis(axis or 0, len(shape))


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    """``shape`` with one axis replaced by any number of others."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that all of ``shapes`` stretch to: lined up at the right, a 1 matches any size."""
    if shapes and shapes.count(shapes[0]) == len(shapes):
        return tuple(shapes[0])
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, -len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                raise ShapeError(
                    f"shapes {' and '.join(map(str, shapes))} do not broadcast: "
                    f"axis {axis} has sizes {result[axis]} and {size}"
                )
    return tuple(result)


def broadcast(data: Data, shape: Shape, target: Shape) -> Data:
    """Stretch ``data`` to ``target``. The list itself comes back if nothing stretches."""
    if shape == target:
        return data
    if not shape:
        return data * prod(target)
    if broadcast_shapes(shape, target) != target:
        raise ShapeError(f"shape {shape} does not broadcast to {target}")
    if 0 in as_shape(target):
        return []
    block = 1
    padded = (1,) * (len(target) - len(shape)) + shape
    for have, want in zip(reversed(padded), reversed(target), strict=True):
        if have != want:
            data, source = [], data
            for start in range(0, len(source), block):
                data += source[start : start + block] * want
        block *= want
    return data


def split(data: Data, count: int) -> list[Data]:
    """Cut into ``count`` lists of equal length."""
    if not data:
        return [[] for _ in range(count)]
    width = len(data) // count
    return [data[start : start + width] for start in range(0, len(data), width)]


def join(rows: Iterable[Iterable[Any]]) -> Data:
    return list(chain.from_iterable(rows))


def offsets(shape: Shape) -> list[Sequence[int]]:
    """For each axis, what each of its indices adds to a position in the flat list."""
    steps = [prod(shape[axis + 1 :]) or 1 for axis in range(len(shape))]
    return [range(0, size * step, step) for size, step in zip(shape, steps, strict=True)]


def gather(data: Sequence[Any], axes: Sequence[Sequence[int]]) -> Data:
    """``data[i + j + ...]`` for each i in ``axes[0]``, each j in ``axes[1]``, and so on.

    Every rearrangement is this with edited `offsets`: reordered to transpose, reversed to flip,
    sliced or picked to index.
    """
    if not all(axes):
        return []
    starts = [sum(axis[0] for axis in axes if len(axis) == 1)]
    outer = [axis for axis in axes if len(axis) > 1]
    # The last axes, as far as they make one evenly spaced run, are copied a slice at a time.
    count, step = 1, 1
    while outer and isinstance(last := outer[-1], range):
        if count == 1:
            step = last.step
        elif last.step != count * step:
            break
        count *= len(last)
        starts[0] += outer.pop()[0]
    for axis in outer:
        starts = [start + offset for start in starts for offset in axis]
    if count == 1:
        return [data[start] for start in starts]
    result: Data = []
    for start in starts:
        stop = start + count * step
        result += data[start : stop if stop >= 0 else None : step]
    return result


def permute(data: Data, shape: Shape, order: Sequence[int]) -> Data:
    axes = offsets(shape)
    return gather(data, [axes[axis] for axis in order])


def lanes(data: Data, shape: Shape, axes: Shape) -> list[Data]:
    """The items along ``axes``: one list for each index of the other axes."""
    others = [axis for axis in range(len(shape)) if axis not in axes]
    order = [*others, *axes]
    if order != sorted(order):
        data = permute(data, shape, order)
    return split(data, prod(shape[axis] for axis in others))


def from_lanes(rows: Iterable[Iterable[Any]], shape: Shape, axis: int) -> Data:
    """Undo `lanes` along one axis, for a result of ``shape``."""
    before, after = prod(shape[:axis]), prod(shape[axis + 1 :])
    return permute(join(rows), (before, after, shape[axis]), (0, 2, 1))
