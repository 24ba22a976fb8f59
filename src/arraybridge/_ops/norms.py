"""Normalisation of rows."""

import math
from functools import partial

from .._backends.targets import namespace
from .._base.types import Array, Shaped
from .._calls.operation import operation
from .._calls.settings import number
from .._calls.shapes import ShapeError, check_vector, count, same_shape
from . import ordinary
from .sums import row_mean


def _check(
    op: str, x: Shaped, weight: Shaped | None, bias: Shaped | None = None, *, eps: object
) -> dict[str, float]:
    if not x.shape:
        raise ShapeError(f"{op}: x has shape (), but needs an axis to normalise")
    check_vector(op, "weight", weight, x.shape[-1])
    check_vector(op, "bias", bias, x.shape[-1])
    return {"eps": number(op, "eps", eps, 0.0)}


def _cost(each: int, x: Shaped, *vectors: Shaped | None, eps: float) -> int:
    return count(x.shape) * (each + sum(vector is not None for vector in vectors))


@operation(
    operands={"x": "float", "weight": "float", "bias": "float"},
    check=partial(_check, "layer_norm"),
    shape=same_shape,
    cost=partial(_cost, 5),
    ordinary=partial(ordinary.norm, centre=True),
    proof=f"{__name__}_proof:LAYER_NORM",
)
def layer_norm(
    x: Array, weight: Array | None = None, bias: Array | None = None, *, eps: float = 1e-5
) -> Array:
    """Give each row mean 0 and variance 1: ``(x - mean) / sqrt(var + eps) * weight + bias``.

    Shapes: x ``(..., d)``, weight and bias ``(d,)`` -> ``(..., d)``.

    >>> layer_norm([1.0, 3.0], eps=0.0)
    [-1.0, 1.0]
    """
    if 0 in x.shape:
        return x * 1
    # Differences from one entry are exact where a row lies far from zero; halves cannot overflow.
    half = x * 0.5
    result = _normalise(half - half[..., :1], eps / 4, centre=True)
    if weight is not None:
        result = result * weight
    return result if bias is None else result + bias


@operation(
    operands={"x": "float", "weight": "float"},
    check=partial(_check, "rms_norm"),
    shape=same_shape,
    cost=partial(_cost, 3),
    ordinary=ordinary.norm,
    proof=f"{__name__}_proof:RMS_NORM",
)
def rms_norm(x: Array, weight: Array | None = None, *, eps: float = 1e-6) -> Array:
    """Scale each row to a root mean square of one: ``x / sqrt(mean(x**2) + eps) * weight``.

    Shapes: x ``(..., d)``, weight ``(d,)`` -> ``(..., d)``.

    >>> rms_norm([3.0, -3.0], eps=0.0)
    [1.0, -1.0]
    """
    if 0 in x.shape:
        return x * 1
    result = _normalise(x, eps, centre=False)
    return result if weight is None else result * weight


def _normalise(x: Array, eps: float, *, centre: bool) -> Array:
    """Work on rows scaled to about one, so that no square overflows or vanishes."""
    xp = namespace(x)
    tiny, root = float(xp.finfo(x.dtype).smallest_normal), math.sqrt(eps)
    # The ceiling keeps the reciprocal normal, for compilers that multiply by it.
    size = xp.clip(xp.max(xp.abs(x), axis=-1, keepdims=True), max(root, 4 * tiny), 2**-8 / tiny)
    # Rounded to a power of two, the scale is a constant to any gradient.
    size = 2.0 ** xp.ceil(xp.log2(size))
    x = x / size
    if centre:
        x = x - row_mean(x)
    square = row_mean(x * x) + (root / size) ** 2
    flat = square == 0
    return x * xp.where(flat, 0.0, xp.ones_like(size)) / xp.sqrt(xp.where(flat, 1.0, square))
