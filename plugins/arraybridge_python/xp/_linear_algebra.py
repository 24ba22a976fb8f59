"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from arraybridge import ShapeError

from ._array import Array, require
from ._creation import zeros
from ._elementwise import conj
from ._layout import as_axes, as_shape, broadcast, broadcast_shapes, join, lanes, split
from ._manipulation import moveaxis
from ._products import Matrix, multiply
from ._promotion import promoted


def _factors(name: str, x1: Array, x2: Array) -> list[Array]:
    for x in x1, x2:
        require(name, x, "int", "real", "complex")
    return promoted(x1, x2)


def matrix_transpose(x: Array, /) -> Array:
    """Swap the last two axes."""
    if x.ndim < 2:
        raise ShapeError(f"a transpose needs at least two axes, not shape {x.shape}")
    return moveaxis(x, -1, -2)


def matmul(x1: Array, x2: Array, /) -> Array:
    """The matrix product. Leading axes broadcast; a vector is one row, or one column."""
    x1, x2 = _factors("matmul", x1, x2)
    inner = max(x2.ndim - 2, 0)
    if not x1.shape or not x2.shape or x1.shape[-1] != x2.shape[inner]:
        raise ShapeError(f"matmul: shapes {x1.shape} and {x2.shape} have no common inner size")
    batch = broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
    shape = as_shape(batch + x1.shape[-2:-1] + x2.shape[inner + 1 :])
    if not x1.size or not x2.size:
        return zeros(shape, dtype=x1.dtype)

    def matrices(x: Array, rows: int) -> list[Matrix]:
        stack = [split(flat, rows) for flat in split(x.data, prod(x.shape[:-2]))]
        return broadcast(stack, x.shape[:-2], batch)

    products = map(multiply, matrices(x1, prod(x1.shape[-2:-1])), matrices(x2, x1.shape[-1]))
    return Array(x1.dtype.fit(join(join(products))), shape, x1.dtype)


def tensordot(x1: Array, x2: Array, /, *, axes: int | Sequence[Sequence[int]] = 2) -> Array:
    """Sum products over pairs of axes; an integer pairs the last of x1 with the first of x2."""
    x1, x2 = _factors("tensordot", x1, x2)
    if not isinstance(axes, Sequence):
        if axes < 0:
            raise ValueError(f"tensordot: axes is {axes}; it must not be negative")
        axes = range(-axes, 0), range(axes)
    axes1, axes2 = as_axes(axes[0], x1.ndim), as_axes(axes[1], x2.ndim)
    if [x1.shape[i] for i in axes1] != [x2.shape[i] for i in axes2]:
        raise ShapeError(f"tensordot: axes {axes1} of {x1.shape} and {axes2} of {x2.shape} differ")
    shape = as_shape(
        [size for i, size in enumerate(x1.shape) if i not in axes1]
        + [size for i, size in enumerate(x2.shape) if i not in axes2]
    )
    if not x1.size or not x2.size:
        return zeros(shape, dtype=x1.dtype)
    columns = lanes(x2.data, x2.shape, axes2)
    product = multiply(lanes(x1.data, x1.shape, axes1), list(map(list, zip(*columns, strict=True))))
    return Array(x1.dtype.fit(join(product)), shape, x1.dtype)


def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """``sum(conj(x1) * x2)`` along an axis; the other axes broadcast."""
    x1, x2 = (moveaxis(x, axis, -1) for x in _factors("vecdot", x1, x2))
    if x1.shape[-1] != x2.shape[-1]:
        raise ShapeError(f"vecdot: axis {axis} has sizes {x1.shape[-1]} and {x2.shape[-1]}")
    return matmul(conj(x1)[..., None, :], x2[..., None])[..., 0, 0]
