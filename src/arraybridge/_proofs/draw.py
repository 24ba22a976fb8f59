"""Seeded host arrays, and the few edits that cases make to them."""

import zlib
from typing import Any

import ml_dtypes
import numpy as np

from .verdict import Host

NAN, INF = float("nan"), float("inf")
SINGLE = ("float32",)
WIDE = ("float32", "float64")


class Draw:
    """The random arrays of one case. The same name gives the same values everywhere."""

    def __init__(self, name: str, dtype: str) -> None:
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))
        self.dtype = np.dtype(dtype)

    def __call__(self, *shape: int, scale: Any = 1.0, mean: Any = 0.0, dtype: Any = None) -> Host:
        """Normal values, or for an integer dtype any values that it holds."""
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind in "iu":
            return self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
        values: Any = self.rng.standard_normal(shape)
        if dtype.kind == "c":
            values = values + 1j * self.rng.standard_normal(shape)
        return np.asarray(values * scale + mean).astype(dtype, copy=False)

    def within(self, limit: float, *shape: int) -> Host:
        """Values spread evenly up to ``limit`` either way, or up to the dtype's largest."""
        limit = min(limit, float(ml_dtypes.finfo(self.dtype).max))
        return (self.rng.uniform(-1, 1, shape) * limit).astype(self.dtype)

    def full(self, values: Any, *shape: int) -> Host:
        return np.broadcast_to(np.asarray(values).astype(self.dtype), shape).copy()

    def ids(self, below: int, *shape: int, dtype: str = "int32") -> Host:
        return np.asarray(self.rng.integers(0, below, shape)).astype(dtype)

    def mask(self, *shape: int) -> Host:
        return np.asarray(self.rng.random(shape) < 0.7)


def array(values: object, dtype: str = "float32") -> Host:
    return np.array(values, dtype)


def put(x: Host, where: Any, value: Any) -> Host:
    """A copy of ``x`` with ``value`` at ``where``."""
    x = x.copy()
    x[where] = value
    return x
