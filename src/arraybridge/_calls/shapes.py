"""Shape checks. A size may be symbolic or unknown, so sizes are compared and never hashed."""

import math
from collections.abc import Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from .._backends.registry import list_library
from .._base.types import Shape, Shaped


class ShapeError(ValueError):
    """The shapes of a call's arguments do not fit."""


def unknown(size: Any) -> bool:
    return size is None or (isinstance(size, float) and size != size)


def differ(a: Any, b: Any) -> bool:
    """Whether two sizes are known to differ."""
    return a != b and not unknown(a) and not unknown(b)


def tidy(shape: Sequence[Any]) -> Shape:
    """A plain tuple, with None for each unknown size."""
    return tuple([None if unknown(size) else size for size in shape])


def count(shape: Sequence[Any]) -> int:
    """The number of values in a shape, or 0 if it is unknown."""
    return 0 if any(map(unknown, shape)) else math.prod(shape)


def same_shape(x: Shaped, *args: object, **kwargs: object) -> Shape:
    """The result's shape of an operation that keeps that of its first operand."""
    return x.shape


def shape_of(x: Any) -> Shape:
    """The shape of an array, a nested list or a number."""
    return tidy((x if hasattr(x, "shape") else list_library().xp.asarray(x)).shape)


def assert_shape(x: object, *dims: int | EllipsisType | None) -> Shape:
    """Return the shape of ``x``, or raise `ShapeError` if it does not match ``dims``.

    ``None`` matches any size, and one ``...`` any number of axes. An unknown size matches
    everything and comes back as ``None``.

    >>> assert_shape([[1, 2, 3], [4, 5, 6]], ..., 3)
    (2, 3)
    """
    shape = shape_of(x)
    gaps = [i for i, dim in enumerate(dims) if dim is ...]
    if len(gaps) > 1:
        raise ShapeError(f"assert_shape: {_show(dims)} has more than one ...")
    wanted = dims
    if gaps:
        wanted = dims[: gaps[0]] + (None,) * (len(shape) - len(dims) + 1) + dims[gaps[0] + 1 :]
    for dim in wanted:
        _check_size("assert_shape", dim, dims)
    if len(wanted) != len(shape) or any(differ(a, b) for a, b in zip(shape, wanted, strict=True)):
        raise ShapeError(f"assert_shape: expected shape {_show(dims)}, got {shape}")
    return shape


def broadcast_shapes(*shapes: Sequence[int | None]) -> Shape:
    """The shape that arrays of these shapes broadcast to.

    >>> broadcast_shapes((2, 3, 4), (3, 1))
    (2, 3, 4)
    """
    for shape in shapes:
        if not isinstance(shape, tuple | list):
            raise TypeError(f"broadcast_shapes: a shape is a tuple of sizes, not {shape!r}")
        for size in shape:
            _check_size("broadcast_shapes", size, shape)
    return broadcast("broadcast_shapes: shapes", *shapes)


def broadcast(what: str, *shapes: Sequence[Any]) -> Shape:
    """Broadcast valid shapes. ``what`` opens the error's message."""
    result: list[Any] = [1] * max([0, *[len(shape) for shape in shapes]])
    for shape in shapes:
        for axis in range(-len(shape), 0):
            size, held = shape[axis], result[axis]
            if held == 1 or (unknown(held) and size != 1):
                result[axis] = size
            elif size != 1 and differ(size, held):
                listed = " and ".join([str(tidy(shape)) for shape in shapes])
                raise ShapeError(
                    f"{what} {listed} do not broadcast: axis {axis} has sizes {held} and {size}"
                )
    return tidy(result)


def check_fits(op: str, name: str, shape: Sequence[Any], into: Sequence[Any]) -> None:
    """Raise unless ``shape`` broadcasts to ``into`` without enlarging it."""
    pairs = zip(shape[::-1], into[::-1], strict=False)
    if len(shape) > len(into) or any(a != 1 and differ(a, b) for a, b in pairs):
        raise ShapeError(
            f"{op}: {name} has shape {tidy(shape)}, which does not broadcast to {tidy(into)}"
        )


def check_vector(op: str, name: str, vector: Shaped | None, width: Any) -> None:
    """Raise unless a bias or a norm's weight has exactly one axis of this width."""
    if vector is None or (shape := vector.shape) == (width,):
        return
    if len(shape) != 1 or differ(shape[0], width):
        raise ShapeError(f"{op}: {name} has shape {tidy(shape)}, but must have {tidy((width,))}")


def _check_size(op: str, size: Any, shape: Sequence[Any]) -> None:
    if isinstance(size, bool | float | str | tuple | list) and not unknown(size):
        raise TypeError(f"{op}: each size is an integer or None, but got {size!r}")
    if isinstance(size, int | np.integer) and size < 0:
        raise ShapeError(f"{op}: {_show(shape)} has a negative size; None stands for any size")


def _show(dims: Sequence[Any]) -> str:
    return str(tuple(dims)).replace("Ellipsis", "...")
