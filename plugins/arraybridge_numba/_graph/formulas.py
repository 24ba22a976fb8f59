"""Reading a node as an elementwise formula, where that gives what the library would.

The trace knows each result's dtype, so no rule of promotion is needed here. What the libraries
leave undefined or do each in its own way, such as making an integer of a float, is left to them.
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from arraybridge import Node, Value

from .._layout import REAL
from .._ops.expressions import ACTIVATIONS, FUNCTIONS, Expression, Term, kind_of


class Number(NamedTuple):
    dtype: str
    bits: int


class Formula(NamedTuple):
    function: str
    dtype: str
    arguments: "tuple[Operand, ...]"


Operand: TypeAlias = "Formula | Number | Value"

_BINARY = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "pow",
    "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor",
}  # fmt: skip
_NAMES = {f"__{form}{op}__": name for op, name in _BINARY.items() for form in ("", "i")} | {
    "__neg__": "negative", "__abs__": "abs", "__invert__": "bitwise_invert", "__eq__": "equal",
    "__ne__": "not_equal", "__lt__": "less", "__le__": "less_equal", "__gt__": "greater",
    "__ge__": "greater_equal", "logical_and": "bitwise_and", "logical_or": "bitwise_or",
    "logical_xor": "bitwise_xor", "logical_not": "bitwise_invert",
}  # fmt: skip
_POWERS = {2: "square", 3: "cube"}
_FILLS = {"zeros": 0, "zeros_like": 0, "ones": 1, "ones_like": 1, "full": None, "full_like": None}
_HALVES = ("float16", "bfloat16")
_SHORTEST_PLANE = 16  # values that repay working out their channel's factors
LARGEST_FILL = 1 << 16
"""The library's own zeros are pages that cost nothing until they are used."""


class Unfit(Exception):
    """The kernels cannot run a node as the library would."""


def _number(x: object, dtype: str) -> Number:
    x = x.item() if isinstance(x, np.generic) else x
    if not isinstance(x, int | float) or (isinstance(x, int) and abs(x) >> 63) or dtype not in REAL:
        raise Unfit
    if kind_of(dtype) == "f":
        with np.errstate(all="ignore"):
            rounded = float(np.array(float(x)).astype(dtype))
        return Number(dtype, struct.unpack("q", struct.pack("d", rounded))[0])
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if isinstance(x, float) or not low <= x <= high:
        raise Unfit
    return Number(dtype, int(x))


def cast(x: object, dtype: str) -> Operand:
    """A value or a Python number, as this dtype."""
    if not isinstance(x, Value):
        return _number(x, dtype)
    if x.dtype == dtype:
        return x
    rounds_twice = x.dtype == "float64" and dtype in _HALVES
    if rounds_twice or (kind_of(x.dtype) == "f" and kind_of(dtype) in "iu"):
        raise Unfit
    return Formula("astype", dtype, (x,))


def _applied(function: str, dtype: str, given: Sequence[object], *, promotes: bool) -> Formula:
    """``promotes`` allows arrays of another dtype than the result's."""
    if function not in FUNCTIONS:
        raise Unfit
    own = [x.dtype for x in given if isinstance(x, Value)]
    common = dtype
    if FUNCTIONS[function].predicate:
        # NumPy's scalars have a say in the dtype of a comparison, which the trace does not show.
        if not own or any(isinstance(x, np.generic) for x in given):
            raise Unfit
        common, promotes = own[0], False
    mixed = any(other not in (common, "bool") for other in own)
    if kind_of(common) not in FUNCTIONS[function].kinds or (
        mixed and (common in _HALVES or not promotes)
    ):
        raise Unfit
    return Formula(function, dtype, tuple([cast(x, common) for x in given]))


def _clip(dtype: str, x: object, min: object = None, max: object = None) -> Operand:
    result = cast(x, dtype)
    for function, bound in (("maximum", min), ("minimum", max)):
        if bound is not None:
            limit = _applied(function, dtype, (x, bound), promotes=False).arguments[1]
            result = Formula(function, dtype, (result, limit))
    return result


def _scaled(formula: Formula, given: Sequence[object], name: str) -> Formula:
    """A product or a quotient with a Python number, as torch has it."""
    dtype = formula.dtype
    wide = "float32" if dtype in _HALVES else dtype
    a, b = (
        _number(x, wide) if isinstance(operand, Number) else operand
        for x, operand in zip(given, formula.arguments, strict=True)
    )
    if isinstance(a, Number) and not name.startswith("__"):
        raise Unfit  # torch's functions round it first, unlike its operators
    if name == "__truediv__" and isinstance(a, Number):
        return Formula("multiply", dtype, (Formula("reciprocal", dtype, (b,)), a))
    return formula._replace(arguments=(a, b))


def _batch_norm(
    x: Value, mean: Value, variance: Value, weight: Value | None, bias: Value | None, *, eps: float
) -> Formula:
    """With the arithmetic of its own kernel, which is the better one where channels come last."""
    if not 0 < min(x.strides[2:], default=0) * _SHORTEST_PLANE <= x.strides[1]:
        raise Unfit
    real, planes = "float64" if x.dtype == "float64" else "float32", len(x.shape) - 2

    def by_channel(v: Value, dtype: str) -> Operand:
        shape, strides = v.shape + (1,) * planes, v.strides + (0,) * planes
        return cast(replace(v, shape=shape, strides=strides, base=v.root), dtype)

    def wide(function: str, *arguments: Operand) -> Formula:
        return Formula(function, "float64", arguments)

    scale = wide("add", by_channel(variance, "float64"), cast(eps, "float64"))
    scale = wide("reciprocal", wide("sqrt", scale))
    if weight:
        scale = wide("multiply", scale, by_channel(weight, "float64"))
    factors = [by_channel(mean, real), Formula("astype", real, (scale,))]
    return Formula("normalise", x.dtype, (x, *factors, *([by_channel(bias, real)] if bias else [])))


def formula_of(node: Node, *, wide_factors: bool) -> Operand:
    """What a node computes for each element. Raises `Unfit` if it is not elementwise."""
    name, given, options = node.name, list(node.args), node.kwargs
    if len(node.results) != 1 and not node.mutates:
        raise Unfit
    result = node.mutates or node.results[0]
    dtype, function = result.dtype, _NAMES.get(name, name)
    if node.operation and name == "batch_norm":
        return _batch_norm(*given, **options)
    if node.operation:
        function += "_tanh" * bool(options.get("approximate"))
        if function not in ACTIVATIONS:
            raise Unfit
        return _applied(function, dtype, given, promotes=False)
    if node.mutates and (name not in _NAMES or options):
        raise Unfit
    if name in ("astype", "asarray", "positive", "__pos__") and given:
        return cast(given[0], dtype)
    if name in _FILLS and np.prod(result.shape) <= LARGEST_FILL:
        fill = options.get("fill_value", given[1] if given[1:] else None)
        return _number(fill if _FILLS[name] is None else _FILLS[name], dtype)
    if name == "clip" and given and options.keys() <= {"min", "max"}:
        return _clip(dtype, *given, **options)
    if options:
        raise Unfit
    if name == "where" and len(given) == 3:
        choices = _applied(name, dtype, given[1:], promotes=True).arguments
        return Formula(name, dtype, (cast(given[0], "bool"), *choices))
    if function == "pow":
        exponent: Any = given.pop()
        function = _POWERS.get(exponent, "") if type(exponent) in (int, float) else ""
    if function in ACTIVATIONS or (function == "round" and given[1:]):
        raise Unfit
    formula = _applied(function, dtype, given, promotes=not node.mutates)
    if wide_factors and function in ("multiply", "divide"):
        return _scaled(formula, given, name)
    return formula


def flattened(
    root: Operand, inner: Callable[[Value], "Operand | None"]
) -> tuple[Expression, list[Value], tuple[int, ...]]:
    """An expression, its operands and its numbers. ``inner`` gives the formulas of fused values."""
    terms: list[Term] = []
    operands: list[Value] = []
    numbers: list[int] = []
    known: dict[Value, int] = {}

    def added(function: str, dtype: str, *arguments: int) -> int:
        terms.append(Term(function, dtype, arguments))
        return len(terms) - 1

    def visit(x: Operand) -> int:
        if isinstance(x, Formula):
            return added(x.function, x.dtype, *map(visit, x.arguments))
        if isinstance(x, Number):
            numbers.append(x.bits)
            return added("number", x.dtype, len(numbers) - 1)
        if x not in known:
            if (formula := inner(x)) is None:
                operands.append(x)
            known[x] = (
                added("load", x.dtype, len(operands) - 1) if formula is None else visit(formula)
            )
        return known[x]

    visit(root)
    return tuple(terms), operands, tuple(numbers)
