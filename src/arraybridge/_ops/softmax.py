"""Softmax and its logarithm."""

import math
from functools import partial
from typing import Any

from .._backends.targets import namespace
from .._base.types import Array, Shaped
from .._calls.operation import operation
from .._calls.shapes import ShapeError, check_fits, count, same_shape, tidy
from .sums import total

Axis = int | tuple[int, ...]


def _check(op: str, x: Shaped, axis: Any, *, where: Shaped | None) -> dict[str, Axis]:
    """The axis becomes one negative integer, or a sorted tuple of several."""
    shape, axes = x.shape, []
    for given in axis if isinstance(axis, tuple | list) else (axis,):
        if isinstance(given, bool) or not hasattr(given, "__index__"):
            raise TypeError(f"{op}: axis must be an integer or a tuple of them, not {axis!r}")
        if not -len(shape) <= given < len(shape):
            raise ShapeError(f"{op}: x has shape {tidy(shape)}, which has no axis {given}")
        axes.append(int(given) % len(shape) - len(shape))
    if not axes or len(set(axes)) < len(axes):
        raise ShapeError(f"{op}: axis must name one or more different axes, not {axis}")
    if where is not None:
        check_fits(op, "where", where.shape, shape)
    return {"axis": axes[0] if len(axes) == 1 else tuple(sorted(axes))}


def _cost(x: Shaped, axis: Axis, *, where: Shaped | None) -> int:
    return 5 * count(x.shape)


@operation(
    operands={"x": "float", "where": "mask"},
    check=partial(_check, "softmax"),
    shape=same_shape,
    cost=_cost,
    proof=f"{__name__}_proof:SOFTMAX",
)
def softmax(x: Array, axis: Axis = -1, *, where: Array | None = None) -> Array:
    """Turn scores into probabilities along ``axis``: ``exp(x) / sum(exp(x))``, with no overflow.

    ``where`` is a boolean mask that broadcasts to ``x``. An entry where it is False gets 0,
    whatever it holds, and a row with everything hidden is all zeros.

    >>> softmax([1000, 1000])
    [0.5, 0.5]
    """
    if 0 in x.shape:
        return x * 1
    _, powers, sums = exponentials(x, axis, where)
    return powers / sums if where is None else namespace(x).where(where, powers / sums, 0.0)


@operation(
    operands={"x": "float", "where": "mask"},
    check=partial(_check, "log_softmax"),
    shape=same_shape,
    cost=_cost,
    proof=f"{__name__}_proof:LOG_SOFTMAX",
)
def log_softmax(x: Array, axis: Axis = -1, *, where: Array | None = None) -> Array:
    """The logarithm of `softmax`, computed without underflow. Hidden entries get ``-inf``.

    >>> log_softmax([0.0, 5.0], where=[True, False])
    [0.0, -inf]
    """
    if 0 in x.shape:
        return x * 1
    xp = namespace(x)
    shifted, _, sums = exponentials(x, axis, where)
    result = shifted - xp.log(sums)
    return result if where is None else xp.where(where, result, -math.inf)


def exponentials(x: Array, axis: Axis, where: Array | None) -> tuple[Array, Array, Array]:
    """Each row less its maximum, the exponentials of that, and their sum."""
    xp = namespace(x)
    if where is not None:
        # A row with nothing visible is computed as zeros, so that its gradient stays finite.
        shown = xp.any(xp.broadcast_to(where, x.shape), axis=axis, keepdims=True)
        x = xp.where(shown, xp.where(where, x, -math.inf), 0.0)
    shifted = x - xp.max(x, axis=axis, keepdims=True)
    powers = xp.exp(shifted)
    return shifted, powers, total(powers, axis)
