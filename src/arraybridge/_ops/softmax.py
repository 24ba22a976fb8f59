"""Softmax and its logarithm."""

import math
from functools import partial
from typing import Any

from .._backends.library import Library
from .._base.types import Array, ArrayT, Checked
from .._calls.operands import FLOAT, MASK
from .._calls.operation import Operation
from .._calls.shapes import ShapeError, check_fits, tidy

Axis = int | tuple[int, ...]


def softmax(x: ArrayT, axis: Axis = -1, *, where: Any = None) -> ArrayT:
    """Turn scores into probabilities along ``axis``: ``exp(x) / sum(exp(x))``, with no overflow.

    ``where`` is a boolean mask that broadcasts to ``x``. An entry where it is False gets 0,
    whatever it holds, and a row with everything hidden is all zeros.

    >>> softmax([1000, 1000])
    [0.5, 0.5]
    """
    return SOFTMAX.call((axis,), x, where)


def log_softmax(x: ArrayT, axis: Axis = -1, *, where: Any = None) -> ArrayT:
    """The logarithm of `softmax`, computed without underflow. Hidden entries get ``-inf``.

    >>> log_softmax([0.0, 5.0], where=[True, False])
    [0.0, -inf]
    """
    return LOG_SOFTMAX.call((axis,), x, where)


def _check(op: str, library: Library, x: Array, where: Any, axis: Any) -> Checked:
    if type(axis) is not int or axis != -1 or not x.shape:
        axis = _check_axis(op, axis, x.shape)
    if where is not None:
        check_fits(op, "where", where.shape, x.shape)
    return (x, axis), {"where": where}


def _check_axis(op: str, axis: Any, shape: Any) -> Axis:
    """One negative axis, or a sorted tuple of several."""
    axes = []
    for given in axis if isinstance(axis, tuple | list) else (axis,):
        if isinstance(given, bool) or not hasattr(given, "__index__"):
            raise TypeError(f"{op}: axis must be an integer or a tuple of them, not {axis!r}")
        if not -len(shape) <= given < len(shape):
            raise ShapeError(f"{op}: x has shape {tidy(shape)}, which has no axis {given}")
        axes.append(int(given) % len(shape) - len(shape))
    if not axes or len(set(axes)) < len(axes):
        raise ShapeError(f"{op}: axis must name one or more different axes, not {axis}")
    return axes[0] if len(axes) == 1 else tuple(sorted(axes))


def _exponentials(library: Library, x: Array, axis: Axis, where: Any) -> tuple[Array, Array, Array]:
    """Each row less its maximum, the exponentials of that, and their sum."""
    xp = library.xp
    if where is not None:
        # A row with nothing visible is computed as zeros, so that its gradient stays finite.
        shown = xp.any(xp.broadcast_to(where, x.shape), axis=axis, keepdims=True)
        x = xp.where(shown, xp.where(where, x, -math.inf), 0.0)
    shifted = x - xp.max(x, axis=axis, keepdims=True)
    powers = xp.exp(shifted)
    return shifted, powers, library.sum(powers, axis)


def portable_softmax(library: Library, x: Array, axis: Axis = -1, *, where: Any = None) -> Array:
    if 0 in x.shape:
        return x * 1
    _, powers, total = _exponentials(library, x, axis, where)
    return powers / total if where is None else library.xp.where(where, powers / total, 0.0)


def _log_softmax(library: Library, x: Array, axis: Axis = -1, *, where: Any = None) -> Array:
    if 0 in x.shape:
        return x * 1
    shifted, _, total = _exponentials(library, x, axis, where)
    result = shifted - library.xp.log(total)
    return result if where is None else library.xp.where(where, result, -math.inf)


SOFTMAX = Operation("softmax", partial(_check, "softmax"), portable_softmax, x=FLOAT, where=MASK)
LOG_SOFTMAX = Operation(
    "log_softmax", partial(_check, "log_softmax"), _log_softmax, x=FLOAT, where=MASK
)
