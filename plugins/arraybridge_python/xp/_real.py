"""Arithmetic on one or two real numbers, wherever Python's differs from the standard's.

A function named ``*_failed`` gives the IEEE 754 answer for arguments on which Python raises.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from math import copysign, inf, nan

from ._dtypes import float32

FAILURES = (ArithmeticError, ValueError)


def undefined(*_: float) -> float:
    return nan


def overflowed(_: float) -> float:
    return inf


def signed_overflow(x: float) -> float:
    return copysign(inf, x)


def log_failed(x: float) -> float:
    return -inf if x == 0 else nan


def log1p_failed(x: float) -> float:
    return log_failed(x + 1)


def atanh_failed(x: float) -> float:
    return copysign(inf, x) if abs(x) == 1 else nan


def divide_failed(x: float, zero: float) -> float:
    return x * copysign(inf, zero)


def divide(x: float, y: float) -> float:
    return x / y if y else divide_failed(x, y)


def pow_failed(x: float, y: float) -> float:
    if x < 0 and not y.is_integer():
        return nan
    return copysign(inf, x) if y % 2 == 1 else inf


def floor_divide(x: float, y: float) -> float:
    return x // y if y and math.isfinite(x) and math.isfinite(y) else divide(x, y)


def rounding(to_integer: Callable[[float], int]) -> Callable[[float], float]:
    """Make floor, ceil, trunc or round keep infinities, NaN and the sign of zero."""
    return lambda x: copysign(to_integer(x), x) if math.isfinite(x) else x


def sign(x: float) -> float:
    return type(x)((x > 0) - (x < 0)) if x == x else x


def signbit(x: float) -> bool:
    return copysign(1, x) < 0


def maximum(x: float, y: float) -> float:
    return x if x >= y or x != x else y


def minimum(x: float, y: float) -> float:
    return x if x <= y or x != x else y


def logaddexp(x: float, y: float) -> float:
    if x == y:  # also two equal infinities, whose difference is NaN
        return x + math.log(2)
    return maximum(x, y) + math.log1p(math.exp(-abs(x - y)))


def nextafter32(x: float, y: float) -> float:
    """The float32 after ``x`` in the direction of ``y``."""
    near = math.nextafter(x, y)
    if x == y or near != near:
        return near
    if math.isinf(x):
        return copysign(2.0**128 - 2.0**104, x)
    # The spacing is taken just beside x, because it changes at each power of two.
    spacing = max(math.ulp(near) * 2.0**29, 2.0**-149)
    return float32.fit([x + copysign(spacing, near - x) or copysign(0.0, x)])[0]


def total(values: Sequence[float], divisor: float = 1) -> float:
    """``sum(values) / divisor``, with the sum correctly rounded and no overflow on the way."""
    try:
        return divide(math.fsum(values), divisor)
    except OverflowError:
        return total([value * 2.0**-64 for value in values], divisor) * 2.0**64
    except ValueError:  # infinities of both signs
        return nan


# Integers. The standard leaves division by zero open; it gives 0 here. Counts and exponents are
# bounded first, so that no huge number is built only to be wrapped.


def zero(*_: int) -> int:
    return 0


def int_pow(x: int, y: int) -> int:
    if y < 0:
        raise ValueError(f"pow: an integer has no power {y}; convert to a floating dtype")
    return pow(x, y, 2**64)


def left_shift(x: int, count: int) -> int:
    return x << count if 0 <= count < 64 else 0


def right_shift(x: int, count: int) -> int:
    return x >> (count if 0 <= count < 64 else 64)
