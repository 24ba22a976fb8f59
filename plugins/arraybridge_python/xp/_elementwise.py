"""The elementwise functions, as a table: for each kind of dtype, what happens to one item."""

from __future__ import annotations

import builtins
import cmath
import math
import operator as op
from collections.abc import Callable
from typing import Any

from . import _complex as c
from . import _dtypes
from . import _real as r
from ._array import Array, require
from ._dtypes import Data, DType, Scalar, float32, real_dtype
from ._layout import broadcast, broadcast_shapes
from ._promotion import as_operand, astype, promoted

# A function, or a pair: a function that may raise, and the one that answers where it does.
Rule = Callable[..., Any] | tuple[Callable[..., Any], Callable[..., Any]]
Rules = dict[Any, Rule]
Result = Callable[[DType], DType]
Unary = Callable[[Array], Array]
Binary = Callable[[Array | Scalar, Array | Scalar], Array]


def _map(rule: Rule, *columns: Data) -> Data:
    if not isinstance(rule, tuple):
        return list(map(rule, *columns))
    function, failed = rule

    def careful(*items: Any) -> Any:
        try:
            return function(*items)
        except r.FAILURES:
            return failed(*items)

    try:
        return list(map(function, *columns))
    except r.FAILURES:
        return list(map(careful, *columns))


def _apply(name: str, rules: Rules, result: Result, *operands: Array) -> Array:
    """Broadcast operands of one dtype, compute in Python numbers, and fit the result's dtype."""
    require(name, operands[0], *rules)
    shape = broadcast_shapes(*[x.shape for x in operands])
    dtype = operands[0].dtype
    data = _map(rules[dtype.kind], *[broadcast(x.data, x.shape, shape) for x in operands])
    dtype = result(dtype)
    return Array(dtype.fit(data), shape, dtype)


def _same(thing: Any) -> Any:
    return thing


def _boolean(_: DType) -> DType:
    return _dtypes.bool


def _named(function: Any, name: str, rules: Rules) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"The standard's elementwise ``{name}``, for {', '.join(rules)} dtypes."
    return function


def _unary(name: str, result: Result = _same, /, **rules: Rule) -> Unary:
    def function(x: Array, /) -> Array:
        return _apply(name, rules, result, x)

    return _named(function, name, rules)


def _binary(name: str, result: Result = _same, /, **rules: Rule) -> Binary:
    def function(x1: Array | Scalar, x2: Array | Scalar, /) -> Array:
        return _apply(name, rules, result, *promoted(x1, x2))

    return _named(function, name, rules)


def _ordered(rule: Rule) -> Rules:
    return {"int": rule, "real": rule}


def _numeric(rule: Rule) -> Rules:
    return {"int": rule, "real": rule, "complex": rule}


# Arithmetic
add = _binary("add", **_numeric(op.add))
subtract = _binary("subtract", **_numeric(op.sub))
multiply = _binary("multiply", **_numeric(op.mul))
divide = _binary(
    "divide", real=(op.truediv, r.divide_failed), complex=(op.truediv, c.divide_failed)
)
floor_divide = _binary("floor_divide", int=(op.floordiv, r.zero), real=r.floor_divide)
remainder = _binary("remainder", int=(op.mod, r.zero), real=(op.mod, r.undefined))
pow = _binary("pow", int=r.int_pow, real=(math.pow, r.pow_failed), complex=(op.pow, c.pow_failed))
negative = _unary("negative", **_numeric(op.neg))
positive = _unary("positive", **_numeric(op.pos))
square = _unary("square", **_numeric(lambda x: x * x))
sqrt = _unary("sqrt", real=(math.sqrt, r.undefined), complex=cmath.sqrt)
hypot = _binary("hypot", real=math.hypot)

# Signs and parts
abs = _unary("abs", real_dtype, **_ordered(builtins.abs), complex=c.magnitude)
sign = _unary("sign", **_ordered(r.sign), complex=c.sign)
signbit = _unary("signbit", _boolean, real=r.signbit)
copysign = _binary("copysign", real=math.copysign)
real = _unary("real", real_dtype, **_numeric(op.attrgetter("real")))
imag = _unary("imag", real_dtype, complex=op.attrgetter("imag"))
conj = _unary("conj", **_numeric(op.methodcaller("conjugate")))

# Rounding; round takes halves to the even neighbour
ceil = _unary("ceil", int=_same, real=r.rounding(math.ceil))
floor = _unary("floor", int=_same, real=r.rounding(math.floor))
trunc = _unary("trunc", int=_same, real=r.rounding(math.trunc))
_nearest = r.rounding(builtins.round)
round = _unary("round", int=_same, real=_nearest, complex=c.by_parts(_nearest))

# Exponentials and logarithms
exp = _unary("exp", real=(math.exp, r.overflowed), complex=(cmath.exp, c.exp_failed))
expm1 = _unary("expm1", real=(math.expm1, r.overflowed), complex=(c.expm1, c.expm1_failed))
log = _unary("log", real=(math.log, r.log_failed), complex=c.log)
log2 = _unary("log2", real=(math.log2, r.log_failed), complex=c.log_to(2))
log10 = _unary("log10", real=(math.log10, r.log_failed), complex=c.log_to(10))
log1p = _unary("log1p", real=(math.log1p, r.log1p_failed), complex=c.log1p)
logaddexp = _binary("logaddexp", real=r.logaddexp)

# Circular and hyperbolic functions
sin = _unary("sin", real=(math.sin, r.undefined), complex=(cmath.sin, c.rotated(c.sinh_failed)))
cos = _unary("cos", real=(math.cos, r.undefined), complex=(cmath.cos, c.cos_failed))
tan = _unary("tan", real=(math.tan, r.undefined), complex=c.rotated(c.tanh))
asin = _unary("asin", real=(math.asin, r.undefined), complex=cmath.asin)
acos = _unary("acos", real=(math.acos, r.undefined), complex=cmath.acos)
atan = _unary("atan", real=math.atan, complex=(cmath.atan, c.rotated(c.atanh_failed)))
atan2 = _binary("atan2", real=math.atan2)
sinh = _unary("sinh", real=(math.sinh, r.signed_overflow), complex=(cmath.sinh, c.sinh_failed))
cosh = _unary("cosh", real=(math.cosh, r.overflowed), complex=(cmath.cosh, c.cosh_failed))
tanh = _unary("tanh", real=math.tanh, complex=c.tanh)
asinh = _unary("asinh", real=math.asinh, complex=cmath.asinh)
acosh = _unary("acosh", real=(math.acosh, r.undefined), complex=c.acosh)
atanh = _unary("atanh", real=(math.atanh, r.atanh_failed), complex=(cmath.atanh, c.atanh_failed))

# Comparisons
equal = _binary("equal", _boolean, bool=op.eq, **_numeric(op.eq))
not_equal = _binary("not_equal", _boolean, bool=op.ne, **_numeric(op.ne))
less = _binary("less", _boolean, **_ordered(op.lt))
less_equal = _binary("less_equal", _boolean, **_ordered(op.le))
greater = _binary("greater", _boolean, **_ordered(op.gt))
greater_equal = _binary("greater_equal", _boolean, **_ordered(op.ge))
maximum = _binary("maximum", **_ordered(r.maximum))
minimum = _binary("minimum", **_ordered(r.minimum))
isfinite = _unary("isfinite", _boolean, **_ordered(math.isfinite), complex=cmath.isfinite)
isinf = _unary("isinf", _boolean, **_ordered(math.isinf), complex=cmath.isinf)
isnan = _unary("isnan", _boolean, **_ordered(math.isnan), complex=cmath.isnan)

# Logic and bits
logical_and = _binary("logical_and", bool=op.and_)
logical_or = _binary("logical_or", bool=op.or_)
logical_xor = _binary("logical_xor", bool=op.xor)
logical_not = _unary("logical_not", bool=op.not_)
bitwise_and = _binary("bitwise_and", bool=op.and_, int=op.and_)
bitwise_or = _binary("bitwise_or", bool=op.or_, int=op.or_)
bitwise_xor = _binary("bitwise_xor", bool=op.xor, int=op.xor)
bitwise_invert = _unary("bitwise_invert", bool=op.not_, int=op.invert)
bitwise_left_shift = _binary("bitwise_left_shift", int=r.left_shift)
bitwise_right_shift = _binary("bitwise_right_shift", int=r.right_shift)


def reciprocal(x: Array, /) -> Array:
    """``1 / x``."""
    require("reciprocal", x, "real", "complex")
    return divide(1.0, x)


def nextafter(x1: Array | Scalar, x2: Array | Scalar, /) -> Array:
    """The next value of the dtype after ``x1``, towards ``x2``."""
    x1, x2 = promoted(x1, x2)
    rule = r.nextafter32 if x1.dtype is float32 else math.nextafter
    return _apply("nextafter", {"real": rule}, _same, x1, x2)


def clip(
    x: Array, /, min: Array | Scalar | None = None, max: Array | Scalar | None = None
) -> Array:
    """Limit ``x`` from either side or both; the result has its dtype."""
    require("clip", x, "int", "real")
    result = x
    for bound, limit in (max, minimum), (min, maximum):
        if isinstance(bound, int) and x.dtype.kind == "int":
            # A bound outside the dtype's range is a natural way to say "no bound".
            bound = as_operand(sorted([x.dtype.min, bound, x.dtype.max])[1], x.dtype)
        if bound is not None:
            result = limit(result, bound)
    return astype(result, x.dtype)
