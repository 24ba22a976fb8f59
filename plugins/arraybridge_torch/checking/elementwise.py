"""Elementwise operators in NumPy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .balls import Ball, Roundings, pointwise
from .tensors import Host, is_float

Function = Callable[..., Any]


def _divide(a: Host, b: Host, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "trunc":
        return np.trunc(a / b) if is_float(np.asarray(a * b)) else (a - np.fmod(a, b)) // b
    return np.floor_divide(a, b) if rounding_mode else np.true_divide(a, b, dtype=float)


def _clamp(x: Host, low: Any = None, high: Any = None) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _sign(x: Host) -> Any:
    return x if x.dtype == bool else np.where(np.isnan(x), 0, np.sign(x))


def _real(function: Function) -> Function:
    """NumPy would take small integers to float16."""
    return lambda *xs: function(*(np.asarray(x, float) for x in xs))


def _same_names(names: str) -> dict[str, Function]:
    return {name: getattr(np, name) for name in names.split()}


EXACT: dict[str, Function] = {
    **_same_names("""abs floor ceil trunc maximum minimum fmax fmin where isnan isinf signbit fmod
        copysign logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor
        bitwise_not"""),
    "neg": np.negative, "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal,
    "gt": np.greater, "ge": np.greater_equal, "clamp": _clamp, "clamp_min": np.maximum,
    "clamp_max": np.minimum, "relu": lambda x: np.maximum(x, 0),
    "sign": _sign, "sgn": _sign,
    "isneginf": lambda x: x == -np.inf, "isposinf": lambda x: x == np.inf,
    "masked_fill": lambda x, mask, value: np.where(mask, value, x),
    "threshold_backward": lambda grad, x, threshold: np.where(x <= threshold, 0, grad),
}  # fmt: skip

ARITHMETIC: dict[str, Function] = {
    "add": lambda a, b, alpha=1: a + (b if alpha == 1 else alpha * b),
    "sub": lambda a, b, alpha=1: a - (b if alpha == 1 else alpha * b),
    "rsub": lambda a, b, alpha=1: b - (a if alpha == 1 else alpha * a),
    "mul": np.multiply, "div": _divide, "reciprocal": _real(np.reciprocal), "sqrt": _real(np.sqrt),
    "remainder": np.remainder, "floor_divide": np.floor_divide,
}  # fmt: skip

_LIBRARY: dict[str, Function] = {
    **_same_names("""exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh asin acos atan
        atan2 asinh acosh atanh hypot"""),
    "rsqrt": lambda x: 1 / np.sqrt(x), "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf, [float]), "erfc": np.vectorize(math.erfc, [float]),
}  # fmt: skip
FUNCTIONS: dict[str, Function] = {name: _real(f) for name, f in _LIBRARY.items()} | {"pow": np.pow}
"""Those that a mathematical library approximates."""

NAMES = {*EXACT, *ARITHMETIC, *FUNCTIONS}


def apply(name: str, r: Roundings, operands: list[Any], first: bool) -> Ball:
    """``first`` says that this step is the judged operator itself, and so takes its dtype."""
    if any(isinstance(x, float) or (isinstance(x, Ball) and is_float(x.value)) for x in operands):
        operands = [_converted(x, r) if first else x for x in operands]
    if name in EXACT:
        return pointwise(EXACT[name], operands)
    if name in ARITHMETIC:
        # A product with alpha, or a quotient before its floor, is rounded on the way.
        inner = name in ("remainder", "floor_divide") or operands[2:] not in ([], [1], [None])
        if inner and first:
            operands = _rounded(operands, max(r.u, r.half))
        return pointwise(ARITHMETIC[name], operands).rounded(2 * r.u)
    operands = [*_rounded(operands[:1], 2 * r.u), *operands[1:]]
    result = pointwise(FUNCTIONS[name], operands).rounded(8 * r.u + 2 * r.half * first)
    # The usual fast erf is a polynomial with an absolute error.
    return Ball(result.value, result.error + 16 * r.u) if name == "erf" else result


def _rounded(operands: list[Any], u: float) -> list[Any]:
    return [x.rounded(u) if isinstance(x, Ball) else x for x in operands]


def _converted(x: Any, r: Roundings) -> Any:
    """A number or an integer may be rounded to the tensors' dtype first, or may not."""
    if isinstance(x, Ball):
        if x.value.dtype == bool or (x.value.ndim and is_float(x.value)):
            return x
    elif isinstance(x, bool) or not isinstance(x, int | float):
        return x
    value = np.asarray(x.value if isinstance(x, Ball) else x, float)
    error = np.nan_to_num(np.abs(value.astype(r.dtype).astype(float) - value), posinf=0)
    return Ball(value, error * (1 + 1e-6)) if error.any() else x
