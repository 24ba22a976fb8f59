"""Elementwise expressions, with each step rounded as if its result had been stored.

So a fused chain gives the very bits that its steps give one at a time.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from .._layout import itemsize
from .._simd import Pointer, Value, elementary, select, sqrt
from .._simd.values import builder, call
from .activations import ACTIVATIONS


class Term(NamedTuple):
    """One step. Its arguments are earlier terms, by position."""

    function: str
    """One of `FUNCTIONS`; or "astype"; or "load" or "number", whose argument says which one."""
    dtype: str
    arguments: tuple[int, ...]


Expression: TypeAlias = tuple[Term, ...]
"""Its value is that of the last term."""


class Function(NamedTuple):
    emit: Callable[..., Value]
    kinds: str
    """The operands that it takes: b for bool, i and u for signed and unsigned, f for floating."""
    cost: float = 0.02  # of one value, with eight lanes
    predicate: bool = False


def kind_of(dtype: str) -> str:
    return "f" if "float" in dtype else dtype[0]


def held_as(dtype: str) -> str:
    """The type of a register that holds a value of this dtype."""
    return "float32" if dtype in ("float16", "bfloat16") else dtype.removeprefix("u")


def _arithmetic(floating: str, integer: str) -> Callable[[Value, Value], Value]:
    """Unlike the operators of `Value`, these never fuse a product with a sum."""
    return lambda a, b: Value(getattr(builder(), floating if a.floating else integer)(a.raw, b.raw))


def _fenced(x: Value) -> Value:
    """Keep the last product of one function from fusing with the first sum of the next."""
    return call(f"llvm.arithmetic.fence.{x.suffix}", x.type, x.raw) if x.floating else x


def _is_nan(x: Value) -> Value:
    return ~x.equals(x)


def _sign(x: Value) -> Value:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _normalise(x: Value, mean: Value, scale: Value, *bias: Value) -> Value:
    """As the kernel of batch_norm has it."""
    return sum(bias, (x - mean) * scale)


_multiply = _arithmetic("fmul", "mul")

FUNCTIONS = {
    "add": Function(_arithmetic("fadd", "add"), "iuf"),
    "subtract": Function(_arithmetic("fsub", "sub"), "iuf"),
    "multiply": Function(_multiply, "iuf"),
    "divide": Function(operator.truediv, "f", 0.1),
    "reciprocal": Function(lambda x: 1 / x, "f", 0.1),
    "square": Function(lambda x: _multiply(x, x), "iuf"),
    "cube": Function(lambda x: _multiply(_multiply(x, x), x), "iuf"),
    "negative": Function(operator.neg, "iuf"),
    "abs": Function(lambda x: abs(x) if x.floating else select(x < 0, -x, x), "if"),
    "sign": Function(_sign, "i"),
    "maximum": Function(lambda a, b: select((a > b) | _is_nan(a), a, b), "iuf"),
    "minimum": Function(lambda a, b: select((a < b) | _is_nan(a), a, b), "iuf"),
    "copysign": Function(elementary.copysign, "f"),
    "floor": Function(lambda x: x.apply("floor"), "f"),
    "ceil": Function(lambda x: x.apply("ceil"), "f"),
    "trunc": Function(lambda x: x.apply("trunc"), "f"),
    "round": Function(lambda x: x.apply("rint"), "f"),
    "sqrt": Function(sqrt, "f", 0.15),
    "exp": Function(elementary.exp, "f", 0.3),
    "expm1": Function(elementary.expm1, "f", 0.5),
    "tanh": Function(elementary.tanh, "f", 0.4),
    "log": Function(elementary.log, "f", 0.4),
    "log1p": Function(elementary.log1p, "f", 0.5),
    "bitwise_and": Function(operator.and_, "biu"),
    "bitwise_or": Function(operator.or_, "biu"),
    "bitwise_xor": Function(operator.xor, "biu"),
    "bitwise_invert": Function(operator.invert, "biu"),
    "normalise": Function(_normalise, "f", 0.05),
    "where": Function(select, "biuf"),
    "equal": Function(Value.equals, "biuf", predicate=True),
    "not_equal": Function(lambda a, b: ~a.equals(b), "biuf", predicate=True),
    "less": Function(operator.lt, "iuf", predicate=True),
    "less_equal": Function(operator.le, "iuf", predicate=True),
    "greater": Function(operator.gt, "iuf", predicate=True),
    "greater_equal": Function(operator.ge, "iuf", predicate=True),
    "isnan": Function(_is_nan, "f", predicate=True),
    "isinf": Function(lambda x: abs(x).equals(math.inf), "f", predicate=True),
    "isfinite": Function(lambda x: abs(x) < math.inf, "f", predicate=True),
} | {name: Function(emit, "f", 0.35) for name, emit in ACTIVATIONS.items()}

_ORDERING = {"maximum", "minimum", "less", "less_equal", "greater", "greater_equal"}


def varying(expression: Expression, operands: Sequence[bool]) -> list[Term]:
    """The terms that differ from lane to lane, given the operands that do."""
    varies: list[bool] = []
    for function, _, arguments in expression:
        sources = operands if function == "load" else varies
        varies.append(function != "number" and any(sources[at] for at in arguments))
    return list(itertools.compress(expression, varies))


def cost_of(terms: Sequence[Term]) -> float:
    """Of one value, with eight lanes."""
    return sum(
        FUNCTIONS[function].cost if function in FUNCTIONS else itemsize(dtype) / 50
        for function, dtype, _ in terms
    )


def rounded(x: Value, dtype: str) -> Value:
    """What storing a value as this dtype and loading it again would give."""
    if dtype == "float16":
        return x.to("float16").to("float32")
    if dtype == "bfloat16":
        bits = x.view("int32")
        nearest = (bits + 0x7FFF + ((bits >> 16) & 1)) & -0x10000
        return select(x.equals(x), nearest, 0x7FC00000).view("float32")
    return x


def _apply(function: str, dtype: str, source: str, arguments: Sequence[Value]) -> Value:
    if function == "astype":
        (x,) = arguments
        return ~x.equals(0) if dtype == "bool" else x.to(held_as(dtype), signed=source[0] != "u")
    emit = FUNCTIONS[function].emit
    if kind_of(source) == "u" and function in _ORDERING:
        # With the top bit flipped, unsigned integers are in the order of signed ones.
        top = -1 << (arguments[0].width - 1)
        result = emit(*[x ^ top for x in arguments])
        return result if dtype == "bool" else result ^ top
    return emit(*arguments)


def read_numbers(expression: Expression, numbers: Pointer) -> dict[Term, Value]:
    """Load the expression's numbers, which are kept as float64 or int64. Do it outside loops."""
    return {
        term: numbers.view("float64" if kind_of(term.dtype) == "f" else "int64")[
            term.arguments[0]
        ].to(held_as(term.dtype))
        for term in expression
        if term.function == "number"
    }


def evaluate(
    expression: Expression, operands: Sequence[Value], numbers: dict[Term, Value]
) -> Value:
    """Terms of scalars alone stay scalars, which LLVM then computes before the loop."""
    values: list[Value] = []
    for term in expression:
        function, dtype, arguments = term
        if function in ("load", "number"):
            values.append(operands[arguments[0]] if function == "load" else numbers[term])
        else:
            source = expression[arguments[-1]].dtype
            lanes = max(values[at].lanes for at in arguments)
            x = _apply(function, dtype, source, [values[at].splat(lanes) for at in arguments])
            values.append(rounded(_fenced(x), dtype))
    return values[-1]
