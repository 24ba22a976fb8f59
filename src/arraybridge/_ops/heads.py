"""Between rows of features and the heads that `attention` and `rope` take. These only reshape."""

from typing import TypeVar, cast

from .._backends.registry import library_of
from .._base.types import Array, Namespace
from .._calls.shapes import ShapeError, tidy

ArrayT = TypeVar("ArrayT", bound=Array)


def split_heads(x: ArrayT, head_dim: int) -> ArrayT:
    """Shapes: x ``(..., seq, heads * head_dim)`` -> ``(..., heads, seq, head_dim)``."""
    xp, shape = library_of(x).xp, x.shape
    if len(shape) < 2 or head_dim < 1 or shape[-1] % head_dim:
        raise ShapeError(
            f"split_heads: x has shape {tidy(shape)}, but must be (..., seq, heads * {head_dim})"
        )
    heads = shape[-1] // head_dim
    if shape[-2] == 1:
        return cast(ArrayT, xp.reshape(x, (*shape[:-2], heads, 1, head_dim)))
    return cast(ArrayT, _swap(xp, xp.reshape(x, (*shape[:-1], heads, head_dim)), len(shape) + 1))


def merge_heads(x: ArrayT) -> ArrayT:
    """Shapes: x ``(..., heads, seq, head_dim)`` -> ``(..., seq, heads * head_dim)``."""
    xp, shape = library_of(x).xp, x.shape
    if len(shape) < 3:
        raise ShapeError(
            f"merge_heads: x has shape {tidy(shape)}, but must be (..., heads, seq, d)"
        )
    rows = x if shape[-2] == 1 else _swap(xp, x, len(shape))
    return cast(ArrayT, xp.reshape(rows, (*shape[:-3], shape[-2], shape[-3] * shape[-1])))


def _swap(xp: Namespace, x: Array, rank: int) -> Array:
    return xp.permute_dims(x, (*range(rank - 3), rank - 2, rank - 3, rank - 1))
