"""Between rows of features and the heads that `attention` and `rope` take. These only reshape."""

from typing import Any

from .._backends.backend import Backend
from .._backends.registry import backend_name, libraries, library_of
from .._base.types import ArrayT
from .._calls.shapes import ShapeError, tidy


def split_heads(x: ArrayT, head_dim: int) -> ArrayT:
    """Shapes: x ``(..., seq, heads * head_dim)`` -> ``(..., heads, seq, head_dim)``."""
    backend, shape = _backend_and_shape(x)
    if len(shape) < 2 or head_dim < 1 or shape[-1] % head_dim:
        raise ShapeError(
            f"split_heads: x has shape {tidy(shape)}, but must be (..., seq, heads * {head_dim})"
        )
    heads = shape[-1] // head_dim
    if shape[-2] == 1:
        return backend.reshape(x, (*shape[:-2], heads, 1, head_dim))
    return _swap(
        backend.namespace, backend.reshape(x, (*shape[:-1], heads, head_dim)), len(shape) + 1
    )


def merge_heads(x: ArrayT) -> ArrayT:
    """Shapes: x ``(..., heads, seq, head_dim)`` -> ``(..., seq, heads * head_dim)``."""
    backend, shape = _backend_and_shape(x)
    if len(shape) < 3:
        raise ShapeError(
            f"merge_heads: x has shape {tidy(shape)}, but must be (..., heads, seq, d)"
        )
    rows = x if shape[-2] == 1 else _swap(backend.namespace, x, len(shape))
    return backend.reshape(rows, (*shape[:-3], shape[-2], shape[-3] * shape[-1]))


def _backend_and_shape(x: Any) -> tuple[Backend, Any]:
    name = backend_name(type(x))
    return (libraries[name] if name else library_of(x)).backend, x.shape


def _swap(xp: Any, x: Any, rank: int) -> Any:
    return xp.permute_dims(x, (*range(rank - 3), rank - 2, rank - 3, rank - 1))
