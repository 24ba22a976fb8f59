"""Pooling: the largest value or the mean of each window."""

import math
from collections.abc import Callable
from functools import partial

from .._backends.targets import namespace
from .._base.types import Array, Shape, Shaped
from .._calls.operation import operation
from .._calls.shapes import ShapeError, count, tidy
from .sums import total
from .windows import (
    PerAxis,
    Sizes,
    check_fit,
    checked_sizes,
    each_axis,
    every,
    fold,
    padded,
    positions,
)  # fmt: skip


def _check(
    op: str, x: Shaped, size: object, *, stride: object, padding: object
) -> dict[str, Sizes]:
    given, axes = f"x has shape {tidy(x.shape)}", len(x.shape) - 2
    if not 1 <= axes <= 3 or 0 in x.shape[2:]:
        raise ShapeError(
            f"{op}: {given}, but must be (batch, channels, *size), "
            "with one to three spatial axes that are not empty"
        )
    sizes = checked_sizes(op, given, "size", size, axes, 1)
    steps = sizes if stride is None else checked_sizes(op, given, "stride", stride, axes, 1)
    pads = checked_sizes(op, given, "padding", padding, axes, 0)
    if any(2 * pad > span for pad, span in zip(pads, sizes, strict=True)):
        raise ShapeError(f"{op}: {given}, but padding {pads} is over half of the window {sizes}")
    check_fit(op, given, x.shape[2:], sizes, pads)
    return {"size": sizes, "stride": steps, "padding": pads}


def _shape(x: Shaped, size: PerAxis, *, stride: PerAxis | None, padding: PerAxis) -> Shape:
    spans = each_axis(size, len(x.shape) - 2)
    return (*x.shape[:2], *positions(x.shape[2:], spans, stride or spans, padding))


def _cost(x: Shaped, size: Sizes, *, stride: Sizes, padding: Sizes) -> int:
    return count(_shape(x, size, stride=stride, padding=padding)) * math.prod(size)


@operation(
    operands={"x": "float"},
    check=partial(_check, "max_pool"),
    shape=_shape,
    cost=_cost,
    proof=f"{__name__}_proof:MAX_POOL",
)
def max_pool(
    x: Array, size: PerAxis, *, stride: PerAxis | None = None, padding: PerAxis = 0
) -> Array:
    """The largest value of each window, or NaN if it holds one. Padding is never the largest.

    Shapes: x ``(batch, channels, *size)`` -> ``(batch, channels, *new_size)``. The settings are
    each an integer, or one for each spatial axis. ``stride`` is ``size`` by default.

    >>> max_pool([[[-1, -3, -2, -5]]], 2, padding=1)
    [[[-1.0, -2.0, -5.0]]]
    """
    xp = namespace(x)

    def largest(window: Array, axis: int) -> Array:
        return xp.max(window, axis=axis, keepdims=True)

    pooled = _pool(x, size, stride, padding, -math.inf, xp.maximum, largest)
    return pooled * 1  # windows of one value are a view of x


@operation(
    operands={"x": "float"},
    check=partial(_check, "avg_pool"),
    shape=_shape,
    cost=_cost,
    proof=f"{__name__}_proof:AVG_POOL",
)
def avg_pool(
    x: Array, size: PerAxis, *, stride: PerAxis | None = None, padding: PerAxis = 0
) -> Array:
    """The mean of each window, in which padding counts as zeros.

    Shapes and settings are those of `max_pool`. ``avg_pool(x, x.shape[2:])`` averages each image.

    >>> avg_pool([[[2, 4, 6, 8]]], 2, padding=1)
    [[[1.0, 5.0, 4.0]]]
    """
    sums = _pool(x, size, stride, padding, 0.0, namespace(x).add, total)
    return sums / math.prod(each_axis(size, x.ndim - 2))


def _pool(
    x: Array, size: PerAxis, stride: PerAxis | None, padding: PerAxis, outside: float,
    join: Callable[[Array, Array], Array], reduce: Callable[[Array, int], Array],
) -> Array:  # fmt: skip
    """Pool one axis at a time, in a loop over its windows or over their taps, whichever are few."""
    shape = _shape(x, size, stride=stride, padding=padding)
    settings = [each_axis(value, x.ndim - 2) for value in (size, stride or size, padding)]

    def along(x: Array, axis: int, span: int, step: int) -> Array:
        def cut(places: slice) -> Array:
            return x[(*(slice(None),) * axis, places, ...)]

        if isinstance(n := shape[axis], int) and 4 * n < span:
            windows = [reduce(cut(every(i * step, 1, span)), axis) for i in range(n)]
            return namespace(x).concat(windows, axis=axis)
        return fold(join, lambda tap: cut(every(tap, step, n)), range(span))

    for axis, (span, step, width) in enumerate(zip(*settings, strict=True), 2):
        x = along(padded(x, axis, width, outside), axis, span, step)
    return x
