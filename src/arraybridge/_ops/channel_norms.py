"""Normalisation of images, whose second axis holds channels."""

import math

from .._backends.registry import library_of
from .._backends.targets import namespace
from .._base.types import Array, Shaped
from .._calls.operation import operation
from .._calls.settings import number
from .._calls.shapes import ShapeError, count, differ, same_shape, tidy, unknown
from .norms import layer_norm
from .windows import integer


def _check_channels(op: str, x: Shaped, **vectors: Shaped | None) -> None:
    if len(x.shape) < 2:
        raise ShapeError(f"{op}: x has shape {tidy(x.shape)}, but must be (batch, channels, *size)")
    for name, vector in vectors.items():
        if vector is not None and (len(vector.shape) != 1 or differ(vector.shape[0], x.shape[1])):
            raise ShapeError(
                f"{op}: x has shape {tidy(x.shape)} and {name} {tidy(vector.shape)}, "
                f"but {name} must have {tidy(x.shape[1:2])}, one value for each channel"
            )


def _check_batch(
    x: Shaped, mean: Shaped, variance: Shaped, weight: Shaped | None, bias: Shaped | None, *,
    eps: object,
) -> dict[str, float]:  # fmt: skip
    _check_channels("batch_norm", x, mean=mean, variance=variance, weight=weight, bias=bias)
    return {"eps": number("batch_norm", "eps", eps, 0.0)}


def _check_group(
    x: Shaped, groups: object, weight: Shaped | None, bias: Shaped | None, *, eps: object
) -> dict[str, float]:
    _check_channels("group_norm", x, weight=weight, bias=bias)
    parts = integer("group_norm", "groups", groups)
    if parts < 1 or (not unknown(x.shape[1]) and x.shape[1] % parts):
        raise ShapeError(
            f"group_norm: x has shape {tidy(x.shape)}, "
            f"but groups={parts} does not divide its {x.shape[1]} channels"
        )
    return {"groups": parts, "eps": number("group_norm", "eps", eps, 0.0)}


def _each_channel(vector: Array, x: Array) -> Array:
    return namespace(x).reshape(vector, (1, x.shape[1], *(1,) * (x.ndim - 2)))


@operation(
    operands={"x": "float", "mean": "real", "variance": "real", "weight": "float", "bias": "float"},
    check=_check_batch,
    shape=same_shape,
    cost=lambda x, mean, variance, weight, bias, *, eps: count(x.shape) * (2 + (bias is not None)),
    proof=f"{__name__}_proof:BATCH_NORM",
)
def batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
) -> Array:
    """Normalise with stored statistics: ``(x - mean) / sqrt(variance + eps) * weight + bias``.

    Shapes: x ``(batch, channels, *size)``, the others ``(channels,)`` -> the shape of x. The
    statistics have no say in the result's dtype, so they can stay float32 in a narrower model.

    >>> batch_norm([[3.0, 5.0]], [1.0, 2.0], [4.0, 1.0], eps=0.0)
    [[1.0, 3.0]]
    """
    library = library_of(x)
    mean, variance = [
        v if library.dtype_name(v.dtype) == "float64" else library.cast(v, x.dtype)
        for v in (mean, variance)
    ]
    scale = (1.0 if weight is None else weight) / library.xp.sqrt(variance + eps)
    result = (x - _each_channel(mean, x)) * _each_channel(scale, x)
    return result if bias is None else result + _each_channel(bias, x)


@operation(
    operands={"x": "float", "weight": "float", "bias": "float"},
    check=_check_group,
    shape=same_shape,
    cost=lambda x, groups, weight, bias, *, eps: (
        count(x.shape) * (5 + (weight is not None) + (bias is not None))
    ),
    proof=f"{__name__}_proof:GROUP_NORM",
)
def group_norm(
    x: Array,
    groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
) -> Array:
    """Give each group of an image's channels mean 0 and variance 1, then scale each channel.

    Shapes: x ``(batch, channels, *size)``, weight and bias ``(channels,)`` -> the shape of x.

    >>> group_norm([[1.0, 3.0, 9.0, 1.0]], 2, eps=0.0)
    [[-1.0, 1.0, 1.0, -1.0]]
    """
    xp = namespace(x)
    rows = xp.reshape(x, (x.shape[0], groups, math.prod(x.shape[1:]) // groups))
    result: Array = xp.reshape(layer_norm.body(rows, eps=eps), x.shape)
    if weight is not None:
        result = result * _each_channel(weight, x)
    return result if bias is None else result + _each_channel(bias, x)
