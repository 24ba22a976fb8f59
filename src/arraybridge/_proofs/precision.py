"""The rounding model that all the bounds are built from."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from .verdict import Expected, Host

LIMIT = 1e15
"""Above this magnitude a library's own kernel may overflow on the way to a result."""

_LONGEST_RUN = 8192
"""How many equal terms may pass through one accumulator. Longer sums must be split."""


def growth(n: int) -> float:
    """How many roundings a sum of ``n`` terms of one sign may be off by.

    The worst case, ``n``, would let TF32 through at a model's sizes. Roundings mostly cancel, so
    long sums get a multiple of the square root.
    """
    return min(n, 8 * math.sqrt(n), 1000 + math.sqrt(n))


def _repeats(x: Host, p: "Precision") -> Host:
    """For each row, the root of the number of pairs of equal values. Zeros do not count."""
    # Differences below a partial sum's last place do not change how a term is rounded.
    mantissa, exponent = np.frexp(x.real)
    steps = 1 / (p.u * x.shape[-1])
    x = np.sort(np.ldexp(np.rint(mantissa * steps) / steps, exponent), axis=-1)
    places = np.arange(x.shape[-1])
    starts = np.where((x != np.roll(x, 1, -1)) | (x == 0), places, 0)
    earlier = places - np.maximum.accumulate(starts, axis=-1)
    return np.sqrt(2.0 * earlier.sum(-1, keepdims=True))


def drift(a: Host, p: "Precision") -> Callable[[Host], Host | float]:
    """Given ``b``: the roundings, beyond `growth`, that equal terms may cost ``a @ b``.

    Equal terms are rounded the same way, so their errors add up instead of cancelling. ``m`` of
    them in one accumulator lose up to ``3m / 8`` roundings of the sum.
    """
    n = a.shape[-1]
    rows = np.minimum(_repeats(a, p), _LONGEST_RUN) if 3 * n / 8 > growth(n) else np.zeros(1)
    if not (3 * rows / 8 > growth(n)).any():
        return lambda b: 0.0
    return lambda b: np.maximum(3 * np.minimum(rows, _repeats(b.mT, p).mT) / 8 - growth(n), 0)


class Precision:
    """The arithmetic that a result's dtype asks for, and the wider one that judges it."""

    def __init__(self, dtype: np.dtype[Any], strict: bool = False) -> None:
        self.dtype, self.strict = dtype.newbyteorder("="), strict
        self.double = dtype.name in ("float64", "complex128")
        computed = np.finfo(np.float64 if self.double else np.float32)
        self.wide: Any = np.longdouble if self.double else np.float64
        self.u = float(computed.eps + np.finfo(self.wide).eps) / 2
        """One rounding. The reference's own counts where longdouble is no wider than float64."""
        self.tiny = float(computed.tiny)
        """Anything smaller may be flushed to zero, as an input, on the way or as a result."""
        self.largest = float(computed.max)

    def widen(self, x: object) -> Host:
        return np.asarray(x).astype(self.wide)

    def outside(self, x: Host) -> Host:
        """Mark the inputs that lie outside the range in which results must be finite."""
        return np.isinf(x) if self.strict else np.abs(x) > LIMIT

    def intermediate(self, x: Host) -> Host:
        """What a half-precision kernel may lose by rounding ``x`` to its dtype on the way."""
        if self.strict or self.dtype.itemsize > 2:
            return np.zeros((1,) * x.ndim)
        stored = ml_dtypes.finfo(self.dtype)
        return (float(stored.eps) * np.abs(x) + float(stored.smallest_subnormal)) / 2

    def expected(
        self,
        value: Host,
        error: Host,
        *,
        nan: Host | np.bool | bool = False,
        outside: Host | bool = False,
        exact: Host | bool = False,
    ) -> Expected:
        """Add the one final rounding to ``error``.

        ``nan`` marks elements that must be NaN, ``outside`` those that must be right or not finite,
        and ``exact`` those that may not differ at all.
        """
        stored = ml_dtypes.finfo(self.dtype)
        value = np.where(nan, np.nan, np.where(outside & np.isnan(value), np.inf, value))
        rounding = float(stored.eps) / 2 * (np.abs(value) + error)
        underflow = max(4 * self.tiny, float(stored.smallest_subnormal) / 2)
        bound = np.where(exact | ~np.isfinite(value), 0, error + rounding + underflow)
        return Expected(value, bound, self.dtype, outside)
