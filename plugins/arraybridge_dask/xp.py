"""array-api-compat's namespace for Dask, with what it lacks of the standard, and half precision."""

import math
from functools import partial
from typing import Any

import dask.array as da
import ml_dtypes
import numpy as np
from array_api_compat.dask import array as _compat
from array_api_compat.dask.array import *  # noqa: F403

from .blocks import each_block as _each_block
from .blocks import merged as _merged
from .blocks import numbered as _numbered

float16 = np.float16
bfloat16 = ml_dtypes.bfloat16
broadcast_shapes = np.broadcast_shapes


def broadcast_to(x: da.Array, /, shape: tuple[int, ...]) -> da.Array:
    """Dask's own takes the first block of an axis of size 1, which may be an empty one."""
    for axis in range(x.ndim):
        if x.shape[axis] == 1:
            x = _merged(x, axis)
    return da.broadcast_to(x, shape)


def reshape(x: da.Array, /, shape: tuple[Any, ...], *, copy: bool | None = None) -> da.Array:
    """As the standard says. An unknown first size stays first, given as None, NaN or -1."""
    if not math.isnan(x.size):
        try:
            return _compat.reshape(x, shape, copy=copy)
        except NotImplementedError:  # Dask merges axes or splits them, but not both in one step
            return _compat.reshape(_compat.reshape(x, (-1,)), shape, copy=copy)
    row = math.prod(x.shape[1:])
    if math.isnan(row) or not shape or (shape[0] is not None and shape[0] >= 0):
        raise ValueError(
            f"reshape: of {x.shape} and {shape}, only the first sizes may be unknown, and both "
            "must be; compute_chunk_sizes() finds them"
        )
    rest = tuple(shape[1:])
    if -1 in rest:
        rest = np.empty((1, row), bool).reshape(1, *rest).shape[1:]
    for axis in range(1, x.ndim):
        x = _merged(x, axis)
    outer = tuple(f"out{axis}" for axis in range(len(rest)))
    return da.blockwise(
        _reshaped, ("row", *outer), x, ("row", *(f"in{axis}" for axis in range(1, x.ndim))),
        new_axes=dict(zip(outer, rest, strict=True)), concatenate=True, rest=rest,
        meta=np.empty((0,) * len(shape), x.dtype),
    )  # fmt: skip


def _reshaped(block: np.ndarray, rest: tuple[int, ...]) -> np.ndarray:
    return block.reshape(-1, *rest)


def take_along_axis(x: da.Array, indices: da.Array, /, *, axis: int = -1) -> da.Array:
    """As the standard says. Each block of the indices gets the whole of ``x`` along the axis."""
    out = _numbered(x.ndim)
    source = tuple("source" if name == out[axis] else name for name in out)
    take = partial(np.take_along_axis, axis=axis)
    return _each_block("take_along_axis", take, out, x.dtype, (x, source), (indices, out))


def repeat(x: da.Array, repeats: int, /, *, axis: int | None = None) -> da.Array:
    """As the standard says, for one count. Dask's own needs an axis."""
    return da.repeat(x.ravel(), repeats, 0) if axis is None else da.repeat(x, repeats, axis)
