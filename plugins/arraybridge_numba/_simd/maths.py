"""Elementary functions of float32 and float64 vectors, as polynomials fitted at compile time."""

import functools
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from .values import Value, maximum, minimum, select


@functools.cache
def _fit(function: Callable[[float], float], reach: float, degree: int) -> tuple[float, ...]:
    """Return the coefficients, lowest first, of a polynomial close to ``function`` on ±reach."""
    # Chebyshev's nodes, and exact arithmetic: NumPy's own fit is off by tens of roundings.
    angles = [math.pi * (n + 0.5) / (degree + 1) for n in range(degree + 1)]
    nodes = [Fraction(round(reach * math.cos(angle) * 2**14), 2**14) for angle in angles]
    slopes = [Fraction(function(float(node))) for node in nodes]
    for order in range(1, degree + 1):
        for i in range(degree, order - 1, -1):
            slopes[i] = (slopes[i] - slopes[i - 1]) / (nodes[i] - nodes[i - order])
    terms: list[Fraction] = []
    for node, slope in zip(nodes[::-1], slopes[::-1], strict=True):
        terms = [a - node * b for a, b in zip([slope, *terms], [*terms, Fraction()], strict=True)]
    return tuple(map(float, terms))


def _polynomial(x: Value, coefficients: tuple[float, ...]) -> Value:
    result = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        result = result * x + coefficient
    return result


def _slope_of_exp(r: float) -> float:
    return math.expm1(r) / r if r else 1.0


def exp(x: Value, *, positive: bool = False) -> Value:
    """``e**x``: exactly 1 at 0, and 0 where the result would be subnormal. NaN stays NaN.

    ``positive`` says that ``x`` may be above zero, which costs one more instruction.
    """
    info = np.finfo(x.dtype)
    bias, ln2 = info.maxexp - 1, math.log(2)
    x = maximum(-bias * ln2, x)
    if positive:
        x = minimum((bias + 1) * ln2, x)
    # Adding this rounds to a whole number and leaves it in the low bits, as a biased exponent.
    rounder = 1.5 * 2.0**info.nmant + bias
    shifted = x * (1 / ln2) + rounder
    rest = (shifted - rounder) * -ln2 + x
    power = (shifted.view(f"int{x.width}") << info.nmant).view(x.dtype)
    if x.dtype == "float32":
        slope = _fit(_slope_of_exp, ln2 / 2, 4)
    else:
        slope = tuple(1 / math.factorial(n) for n in range(1, 14))
    return _polynomial(rest, (1.0, *slope)) * power


def log(x: Value) -> Value:
    return x.apply("log")


def sqrt(x: Value) -> Value:
    return x.apply("sqrt")


_KNEE = 4.0


def _smooth_tail(t: float) -> float:
    """The normal tail times ``exp(x*x/2) * (x + knee)``, at ``t = (x - knee) / (x + knee)``."""
    x = _KNEE * (1 + t) / (1 - t)
    if x < 1:
        scaled = math.erfc(x / math.sqrt(2)) * math.exp(x * x / 2) / 2
    else:
        fraction = x  # Laplace's continued fraction, which cannot overflow
        for n in range(600, 0, -1):
            fraction = x + n / fraction
        scaled = 1 / (fraction * math.sqrt(2 * math.pi))
    return scaled * (x + _KNEE)


def gaussian_tail(x: Value) -> Value:
    """The chance that a standard normal exceeds ``x >= 0``, with a small relative error."""
    inverse = 1 / (x + _KNEE)
    smooth = _fit(_smooth_tail, 1.0, 8 if x.dtype == "float32" else 23)
    return _polynomial(inverse * (-2 * _KNEE) + 1, smooth) * inverse * exp(x * x * -0.5)


def sin_cos(turns: Value, dtype: str) -> tuple[Value, Value]:
    """Sine and cosine, as ``dtype``, of a float64 angle in whole turns."""
    turns = turns - turns.apply("rint")
    halves = (turns * 2).apply("rint")
    angle = ((turns - halves * 0.5) * math.tau).to(dtype)
    terms = range(7 if dtype == "float32" else 11)
    sine = tuple((-1) ** n / math.factorial(2 * n + 1) for n in terms)
    cosine = tuple((-1) ** n / math.factorial(2 * n) for n in terms)
    square, unturned = angle * angle, halves.to(dtype).equals(0)
    sin, cos = _polynomial(square, sine) * angle, _polynomial(square, cosine)
    return select(unturned, sin, -sin), select(unturned, cos, -cos)
