"""Elementary functions over their whole range, with IEEE's answers at the edges.

Those of `maths` are quicker, and serve kernels that know their arguments. These stand in for a
library's own, so they are right to a few roundings for subnormal and nearly overflowing results.
"""

import math

import numpy as np

from .maths import _polynomial
from .values import Value, call, maximum, minimum, select

# ln 2 in two parts. The first is so short that its product with any exponent is exact.
_LN2 = {
    "float32": (0.693359375, -2.1219444005469057e-4),
    "float64": (0.6931471803691238, 1.9082149292705877e-10),
}


def copysign(x: Value, sign: Value) -> Value:
    return call(f"llvm.copysign.{x.suffix}", x.type, x.raw, sign.raw)


def _power_of_two(n: Value) -> Value:
    """``2**n`` for whole numbers in the range of normal exponents."""
    info = np.finfo(n.dtype)
    biased = n + (1.5 * 2.0**info.nmant + info.maxexp - 1)
    return (biased.view(f"int{n.width}") << info.nmant).view(n.dtype)


def _reduced(x: Value) -> tuple[Value, Value]:
    """``n`` and ``p`` such that ``e**x = 2**n * (1 + p)``."""
    high, low = _LN2[x.dtype]
    n = (x * (1 / math.log(2))).apply("rint")
    rest = n * -low + (n * -high + x)
    terms = range(2, 8 if x.dtype == "float32" else 14)
    return n, _polynomial(rest, tuple(1 / math.factorial(k) for k in terms)) * rest * rest + rest


def exp(x: Value) -> Value:
    reach = 1.25 * math.log(np.finfo(x.dtype).max)
    n, p = _reduced(minimum(reach, maximum(-reach, x)))
    half = (n * 0.5).apply("floor")
    return (p + 1) * _power_of_two(half) * _power_of_two(n - half)


def _small_expm1(x: Value) -> Value:
    n, p = _reduced(x)
    power = _power_of_two(n)
    return power * p + (power - 1)


def expm1(x: Value) -> Value:
    return copysign(select(x > 40, exp(x), _small_expm1(maximum(-40, x))), x)


def tanh(x: Value) -> Value:
    grown = _small_expm1(minimum(20, abs(x)) * 2)
    return copysign(grown / (grown + 2), x)


def log(x: Value) -> Value:
    info, whole = np.finfo(x.dtype), f"int{x.width}"
    faint = x < float(info.tiny)
    bits = select(faint, x * 2.0**64, x).view(whole)
    # Split off a power of two that leaves a factor between the roots of a half and of two.
    root, one = (int(np.array(n, x.dtype).view(whole)) for n in (math.sqrt(0.5), 1))
    shifted = bits + (one - root)
    n = (shifted >> info.nmant).to("int32").to(x.dtype) - (info.maxexp - 1)
    n = select(faint, n - 64, n)
    f = ((shifted & ((1 << info.nmant) - 1)) + root).view(x.dtype) - 1
    s = f / (f + 2)
    series = tuple(2 / (2 * k + 3) for k in range(4 if x.dtype == "float32" else 10))
    high, low = _LN2[x.dtype]
    result = n * high + (n * low + (f - s * (f - _polynomial(s * s, series) * s * s)))
    edge = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, edge)


def log1p(x: Value) -> Value:
    rounded = x + 1
    corrected = log(rounded) * select(rounded < math.inf, x / (rounded - 1), 1)
    return select(rounded.equals(1), x, corrected)
