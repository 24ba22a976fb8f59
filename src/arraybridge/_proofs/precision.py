"""The rounding model that all the bounds are built from."""

import math
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .verdict import Expected

Host = NDArray[Any]

# Above this magnitude a library's own kernel may overflow on the way to a result.
LIMIT = 1e15


def growth(n: int) -> float:
    """How many roundings a sum of ``n`` terms of one sign may be off by.

    The worst case, ``n``, would let TF32 through at a model's sizes. Roundings mostly cancel, so
    long sums get a multiple of the square root.
    """
    return min(n, 8 * math.sqrt(n), 1000 + math.sqrt(n))


def beyond(x: Host, strict: bool) -> Host:
    """Mark the inputs for which no result is promised."""
    return np.isinf(x) if strict else np.abs(x) > LIMIT


class Precision:
    """The arithmetic that a result's dtype asks for, and the wider one that judges it."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype.newbyteorder("=")
        self.stored = ml_dtypes.finfo(self.dtype)
        self.double = self.stored.bits == 64
        computed = np.finfo(np.float64 if self.double else np.float32)
        self.wide: Any = np.longdouble if self.double else np.float64
        # The reference's own rounding counts where longdouble is no wider than float64.
        self.u = float(computed.eps + np.finfo(self.wide).eps) / 2
        # Anything smaller may be flushed to zero, as an input, on the way or as a result.
        self.tiny = float(computed.tiny)
        self.largest = float(computed.max)

    def widen(self, x: Any) -> Host:
        return np.asarray(x).astype(self.wide)

    def expected(
        self, value: Host, error: Host, *, free: Any = False, exact: Any = False
    ) -> Expected:
        """Add the one final rounding to ``error``.

        ``free`` marks elements that may hold anything, unless NaN is due, and ``exact`` those that
        may not differ at all.
        """
        rounding = float(self.stored.eps) / 2 * (np.abs(value) + error)
        underflow = max(4 * self.tiny, float(self.stored.smallest_subnormal) / 2)
        bound = np.where(exact | ~np.isfinite(value), 0, error + rounding + underflow)
        return Expected(np.asarray(value), np.where(free, np.inf, bound), self.dtype)
