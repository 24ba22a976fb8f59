"""Arithmetic on complex numbers, wherever cmath raises or lacks a function.

cmath follows C99 but raises where C99 would set a flag; ``*_failed`` gives the value there.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable
from math import copysign, inf, nan

from . import _real

Function = Callable[[complex], complex]
NAN = complex(nan, nan)


def _overflow(x: float, cos: float, sin: float) -> complex:
    """``exp(x) * complex(cos, sin)`` where exp(x) alone overflows; one part may still be finite."""
    third = math.exp(min(x / 3, 709))
    return complex(cos * third * third * third, sin * third * third * third)


def exp_failed(z: complex) -> complex:
    if math.isfinite(z.imag):
        return _overflow(z.real, math.cos(z.imag), math.sin(z.imag))
    return complex(inf, nan) if z.real == inf else NAN


def cosh_failed(z: complex) -> complex:
    if math.isfinite(z.imag):
        sign = copysign(0.5, z.real)
        return _overflow(abs(z.real), math.cos(z.imag) / 2, sign * math.sin(z.imag))
    return complex(inf if math.isinf(z.real) else nan, 0.0 if z.real == 0 else nan)


def sinh_failed(z: complex) -> complex:
    if math.isfinite(z.imag):
        sign = copysign(0.5, z.real)
        return _overflow(abs(z.real), sign * math.cos(z.imag), math.sin(z.imag) / 2)
    return complex(z.real if z.real == 0 or math.isinf(z.real) else nan, nan)


def tanh(z: complex) -> complex:
    if math.isfinite(z.real) and not math.isfinite(z.imag):
        return complex(z.real if z.real == 0 else nan, nan)
    if math.isinf(z.real) and math.isfinite(z.imag):
        return complex(copysign(1, z.real), copysign(0, z.imag))
    return cmath.tanh(z)


def acosh(z: complex) -> complex:
    return complex(nan, math.pi / 2) if z.real == 0 and math.isnan(z.imag) else cmath.acosh(z)


def atanh_failed(z: complex) -> complex:
    return complex(copysign(inf, z.real), z.imag)


def _times_i(z: complex) -> complex:
    return complex(-z.imag, z.real)


def rotated(hyperbolic: Function) -> Function:
    """``-i * hyperbolic(i * z)``, which is how the standard defines sin, tan and atan."""
    return lambda z: -_times_i(hyperbolic(_times_i(z)))


def cos_failed(z: complex) -> complex:
    return cosh_failed(_times_i(z))


def log(z: complex) -> complex:
    return cmath.log(z) if z else complex(-inf, cmath.phase(z))


def log_to(base: float) -> Function:
    return lambda z: _shrink(log(z), math.log(base))


def log1p(z: complex) -> complex:
    x, y = z.real, z.imag
    if abs(x) < 0.5 and abs(y) < 0.5:  # 1 + x would lose the low digits
        return complex(math.log1p(x * (2 + x) + y * y) / 2, math.atan2(y, 1 + x))
    return log(complex(1 + x, y))


def expm1(z: complex) -> complex:
    x, y = z.real, z.imag
    if abs(x) < 1 and math.isfinite(y):  # subtracting 1 would cancel
        real = math.expm1(x) * math.cos(y) - 2 * math.sin(y / 2) ** 2
        return complex(real + 0.0, math.exp(x) * math.sin(y))
    return cmath.exp(z) - 1


def expm1_failed(z: complex) -> complex:
    return exp_failed(z) - 1


def magnitude(z: complex) -> float:
    return math.hypot(z.real, z.imag)


def _shrink(z: complex, divisor: float) -> complex:
    """Divide each part, so that an infinite one does not make the other NaN."""
    return complex(z.real / divisor, z.imag / divisor)


def sign(z: complex) -> complex:
    if cmath.isnan(z):
        return NAN
    if not z:
        return 0j
    z = _shrink(z, max(abs(z.real), abs(z.imag)))  # keeps the magnitude in range
    return _shrink(z, magnitude(z))


def divide_failed(z: complex, zero: complex) -> complex:
    return complex(_real.divide(z.real, zero.real), _real.divide(z.imag, zero.real))


def pow_failed(z: complex, w: complex) -> complex:
    exponent = w * log(z)
    try:
        return cmath.exp(exponent)
    except _real.FAILURES:
        return exp_failed(exponent)


def by_parts(function: Callable[[float], float]) -> Function:
    return lambda z: complex(function(z.real), function(z.imag))
