"""Transfers to and from NumPy. No other file of the namespace imports it."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from ._array import Array, check_device
from ._dtypes import DTYPES, Scalar


def to_numpy(x: Array) -> np.ndarray:
    return np.array(x.data, dtype=x.dtype.name).reshape(x.shape)


def from_numpy(host: np.ndarray) -> Array:
    if host.dtype.name not in DTYPES:
        raise TypeError(
            f"pure-Python arrays have no dtype {host.dtype.name}; "
            f"convert to one of {', '.join(DTYPES)}"
        )
    return Array(host.ravel().tolist(), host.shape, DTYPES[host.dtype.name])


def from_buffer(obj: Any) -> Array | None:
    """Copy a NumPy array or another buffer; None if ``obj`` is neither."""
    if isinstance(obj, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; pass x.filled(value)")
    if isinstance(obj, np.ndarray | np.generic):
        return from_numpy(np.asarray(obj))
    try:
        view = memoryview(obj)
    except TypeError:
        return None
    return from_numpy(np.asarray(view))


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Array:
    """Copy another library's array."""
    check_device(device)
    if isinstance(x, Array):
        return Array(x.data.copy() if copy else x.data, x.shape, x.dtype)
    if copy is False:
        raise BufferError("a list cannot share another library's memory; leave out copy=False")
    return from_numpy(np.from_dlpack(x))


def python_number(item: Any) -> Scalar | None:
    """``item`` as a plain bool, int, float or complex; None if it is no number."""
    if isinstance(item, np.generic):
        if item.dtype.kind in "mM":  # item() gives an integer for some dates and durations
            return None
        item = item.item()
    if isinstance(item, bool):
        return item
    if isinstance(item, numbers.Integral):
        return int(item)
    if isinstance(item, numbers.Real):
        return float(item)
    return complex(item) if isinstance(item, numbers.Complex) else None
