"""Making arrays."""

from __future__ import annotations

import math
from typing import Any, Literal

from arraybridge import ShapeError

from ._array import Array, check_device
from ._dtypes import DType, Scalar, choose, float64, int64
from ._host import from_buffer
from ._layout import Shape, as_shape
from ._manipulation import broadcast_arrays, reshape
from ._nested import ROWS, from_nested
from ._promotion import astype


def asarray(
    obj: Any,
    /,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    copy: bool | None = None,
) -> Array:
    """An array from a number, nested lists or tuples, a buffer, or another array."""
    check_device(device)
    if isinstance(obj, Array) and (dtype is None or dtype is obj.dtype):
        return astype(obj, obj.dtype) if copy else obj
    if copy is False:
        raise ValueError("asarray must copy this input; leave out copy=False")
    if type(obj) in (*ROWS, int, float):
        return from_nested(obj, dtype)
    x = obj if isinstance(obj, Array) else from_buffer(obj)
    return from_nested(obj, dtype) if x is None else astype(x, dtype or x.dtype, copy=False)


def full(
    shape: int | Shape, fill_value: Scalar, *, dtype: DType | None = None, device: str | None = None
) -> Array:
    """An array with one value everywhere."""
    shape, fill = as_shape(shape), asarray(fill_value, dtype=dtype, device=device)
    if fill.shape:
        raise ShapeError(f"fill_value must be one number, not shape {fill.shape}; see broadcast_to")
    return Array(fill.data * math.prod(shape), shape, fill.dtype)


def zeros(shape: int | Shape, *, dtype: DType | None = None, device: str | None = None) -> Array:
    """An array of zeros."""
    return full(shape, 0, dtype=choose(dtype, float64), device=device)


def ones(shape: int | Shape, *, dtype: DType | None = None, device: str | None = None) -> Array:
    """An array of ones."""
    return full(shape, 1, dtype=choose(dtype, float64), device=device)


def full_like(
    x: Array, /, fill_value: Scalar, *, dtype: DType | None = None, device: str | None = None
) -> Array:
    """An array like ``x`` with one value everywhere."""
    return full(x.shape, fill_value, dtype=choose(dtype, x.dtype), device=device)


def zeros_like(x: Array, /, *, dtype: DType | None = None, device: str | None = None) -> Array:
    """An array like ``x`` of zeros."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Array, /, *, dtype: DType | None = None, device: str | None = None) -> Array:
    """An array like ``x`` of ones."""
    return full_like(x, 1, dtype=dtype, device=device)


empty, empty_like = zeros, zeros_like  # a list has no uninitialised state


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: str | None = None,
) -> Array:
    """``start``, ``start + step`` and so on, up to but without ``stop``."""
    if step == 0:
        raise ValueError("arange: step must not be 0")
    bounds = asarray([0, start, step] if stop is None else [start, stop, step], dtype=float64)
    first, last = (0, start) if stop is None else (start, stop)
    if all(hasattr(bound, "__index__") for bound in (first, last, step)):
        integers = range(first, last, step)  # type: ignore[call-overload]
        return asarray(integers, dtype=choose(dtype, int64), device=device)
    first, last, step = bounds.data
    (count,) = as_shape(max(0, math.ceil((last - first) / step)))
    return asarray([first + i * step for i in range(count)], dtype=dtype, device=device)


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    endpoint: bool = True,
) -> Array:
    """``num`` evenly spaced numbers from ``start`` to ``stop``."""
    (num,) = as_shape(num)
    steps = max(1, num - endpoint)
    # Halves, because stop - start may overflow.
    half_step = (stop / 2 - start / 2) / steps
    values = [start + i * half_step + i * half_step if i else start for i in range(num)]
    if endpoint and num > 1:
        values[-1] = stop
    return asarray(values, dtype=dtype or asarray(half_step).dtype, device=device)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: str | None = None,
) -> Array:
    """A matrix with ones on diagonal ``k`` and zeros elsewhere."""
    shape = n_rows, n_rows if n_cols is None else n_cols
    return tril(triu(ones(shape, dtype=dtype, device=device), k=k), k=k)


def tril(x: Array, /, *, k: int = 0) -> Array:
    """Zero each matrix above diagonal ``k``."""
    return _band(x, -math.inf, k)


def triu(x: Array, /, *, k: int = 0) -> Array:
    """Zero each matrix below diagonal ``k``."""
    return _band(x, k, math.inf)


def _band(x: Array, lowest: float, highest: float) -> Array:
    if x.ndim < 2:
        raise ShapeError(f"a triangle needs at least two axes, not shape {x.shape}")
    rows, columns = x.shape[-2:]
    kept = [lowest <= j - i <= highest for i in range(rows) for j in range(columns)]
    kept *= math.prod(x.shape[:-2])
    (zero,) = x.dtype.cast([0], "int")
    data = [item if keep else zero for item, keep in zip(x.data, kept, strict=True)]
    return Array(data, x.shape, x.dtype)


def meshgrid(*arrays: Array, indexing: Literal["xy", "ij"] = "xy") -> tuple[Array, ...]:
    """Coordinate grids from coordinate vectors; "xy" swaps the first two axes."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f'indexing is {indexing!r}; use "xy" or "ij"')
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    columns = [
        reshape(x, (x.size,) + (1,) * (len(axes) - 1 - axis))
        for x, axis in zip(arrays, axes, strict=True)
    ]
    return broadcast_arrays(*columns)
