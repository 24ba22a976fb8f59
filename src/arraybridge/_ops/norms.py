"""Normalisation of rows."""

import math
from typing import Any

from .._backends.library import Library
from .._base.types import Array, ArrayT, Checked
from .._calls.operands import FLOAT, OPTIONAL_FLOAT
from .._calls.operation import Operation
from .._calls.settings import number
from .._calls.shapes import ShapeError, check_vector


def layer_norm(x: ArrayT, weight: Any = None, bias: Any = None, *, eps: float = 1e-5) -> ArrayT:
    """Give each row mean 0 and variance 1: ``(x - mean) / sqrt(var + eps) * weight + bias``.

    Shapes: x ``(..., d)``, weight and bias ``(d,)`` -> ``(..., d)``.

    >>> layer_norm([1.0, 3.0], eps=0.0)
    [-1.0, 1.0]
    """
    return LAYER_NORM.call((eps,), x, weight, bias)


def rms_norm(x: ArrayT, weight: Any = None, *, eps: float = 1e-6) -> ArrayT:
    """Scale each row to a root mean square of one: ``x / sqrt(mean(x**2) + eps) * weight``.

    Shapes: x ``(..., d)``, weight ``(d,)`` -> ``(..., d)``.

    >>> rms_norm([3.0, -3.0], eps=0.0)
    [1.0, -1.0]
    """
    return RMS_NORM.call((eps,), x, weight)


def _check_layer_norm(library: Library, x: Array, weight: Any, bias: Any, eps: Any) -> Checked:
    width = _width("layer_norm", x)
    check_vector("layer_norm", "weight", weight, width)
    check_vector("layer_norm", "bias", bias, width)
    return (x, weight, bias), {"eps": number("layer_norm", "eps", eps, 0.0)}


def _check_rms_norm(library: Library, x: Array, weight: Any, eps: Any) -> Checked:
    check_vector("rms_norm", "weight", weight, _width("rms_norm", x))
    return (x, weight), {"eps": number("rms_norm", "eps", eps, 0.0)}


def _width(op: str, x: Array) -> Any:
    if not (shape := x.shape):
        raise ShapeError(f"{op}: x has shape (), but needs an axis to normalise")
    return shape[-1]


def _normalise(library: Library, x: Array, eps: float, *, centre: bool) -> Array:
    """Work on rows scaled to about one, so that no square overflows or vanishes."""
    xp = library.xp
    info = xp.finfo(x.dtype)
    tiny, root = float(info.smallest_normal), math.sqrt(eps)
    # The ceiling keeps the reciprocal normal, for compilers that multiply by it.
    size = xp.clip(xp.max(xp.abs(x), axis=-1, keepdims=True), max(root, tiny), 2**-8 / tiny)
    x = x / size
    if centre:
        x = x - library.mean(x)
    square = library.mean(x * x) + (root / size) ** 2
    return x / xp.sqrt(xp.where(square == 0, 1.0, square))


def _layer_norm(
    library: Library, x: Array, weight: Any = None, bias: Any = None, *, eps: float = 1e-5
) -> Array:
    if 0 in x.shape:
        return x * 1
    # Differences from one entry are exact where a row lies far from zero; halves cannot overflow.
    half = x * 0.5
    result = _normalise(library, half - half[..., :1], eps / 4, centre=True)
    if weight is not None:
        result = result * weight
    return result if bias is None else result + bias


def _rms_norm(library: Library, x: Array, weight: Any = None, *, eps: float = 1e-6) -> Array:
    if 0 in x.shape:
        return x * 1
    result = _normalise(library, x, eps, centre=False)
    return result if weight is None else result * weight


LAYER_NORM = Operation(
    "layer_norm",
    _check_layer_norm,
    _layer_norm,
    x=FLOAT,
    weight=OPTIONAL_FLOAT,
    bias=OPTIONAL_FLOAT,
)
RMS_NORM = Operation("rms_norm", _check_rms_norm, _rms_norm, x=FLOAT, weight=OPTIONAL_FLOAT)
