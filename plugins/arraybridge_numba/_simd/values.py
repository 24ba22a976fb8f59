"""Scalars and vectors whose operators emit LLVM instructions."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils

TYPES = {
    "bool": ir.IntType(1),
    "int8": ir.IntType(8),
    "int16": ir.IntType(16),
    "int32": ir.IntType(32),
    "int64": ir.IntType(64),
    "float16": ir.HalfType(),
    "float32": ir.FloatType(),
    "float64": ir.DoubleType(),
}
_NAMES = {str(kind): name for name, kind in TYPES.items()}

# A product may fuse with a sum. No other liberty is taken, so NaN and infinity keep their meaning.
_CONTRACT = ("contract",)

# Numba compiles under one global lock, so one stack serves every thread.
_builders: list[ir.IRBuilder] = []

Number: TypeAlias = "Value | int | float"


@contextlib.contextmanager
def emitting(target: ir.IRBuilder) -> Iterator[None]:
    """Send the instructions of every operation inside the block to ``target``."""
    _builders.append(target)
    try:
        yield
    finally:
        _builders.pop()


def builder() -> ir.IRBuilder:
    return _builders[-1]


def type_of(dtype: str, lanes: int) -> ir.Type:
    return TYPES[dtype] if lanes == 1 else ir.VectorType(TYPES[dtype], lanes)


def call(name: str, returns: ir.Type, *arguments: ir.Value) -> Value:
    """Call an LLVM intrinsic or a C function."""
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder().module, signature, name)
    return Value(builder().call(function, arguments))


def _operator(floating: str | None, integer: str | None, *, swap: bool = False) -> Callable:
    def apply(self: Value, other: Number) -> Value:
        a, b = alike(other, self) if swap else alike(self, other)
        if a.floating:
            return Value(getattr(builder(), str(floating))(a.raw, b.raw, flags=_CONTRACT))
        return Value(getattr(builder(), str(integer))(a.raw, b.raw))

    return apply


def _comparison(symbol: str) -> Callable:
    def apply(self: Value, other: Number) -> Value:
        a, b = alike(self, other)
        compare = builder().fcmp_ordered if a.floating else builder().icmp_signed
        return Value(compare(symbol, a.raw, b.raw))

    return apply


class Value:
    """A scalar or a vector. Python numbers and scalars adapt to the other operand.

    Integers compare as signed. ``//`` and ``%`` are for numbers that are not negative, and ``>>``
    shifts zeros in. Every comparison with NaN is false.
    """

    def __init__(self, raw: ir.Value) -> None:
        self._raw = raw
        self.type = raw.type

    @property
    def raw(self) -> ir.Value:
        return self._raw

    @property
    def lanes(self) -> int:
        return getattr(self.type, "count", 1)

    @property
    def dtype(self) -> str:
        return _NAMES[str(getattr(self.type, "element", self.type))]

    @property
    def floating(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def width(self) -> int:
        """Bits in one lane."""
        return 1 if self.dtype == "bool" else int(self.dtype.lstrip("floatin"))

    @property
    def suffix(self) -> str:
        """The type as the names of LLVM's intrinsics spell it."""
        element = f"{'f' if self.floating else 'i'}{self.width}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    __add__ = __radd__ = _operator("fadd", "add")
    __sub__ = _operator("fsub", "sub")
    __rsub__ = _operator("fsub", "sub", swap=True)
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __truediv__ = _operator("fdiv", None)
    __rtruediv__ = _operator("fdiv", None, swap=True)
    __floordiv__ = _operator(None, "udiv")
    __mod__ = _operator(None, "urem")
    __and__ = __rand__ = _operator(None, "and_")
    __or__ = __ror__ = _operator(None, "or_")
    __xor__ = _operator(None, "xor")
    __lshift__ = _operator(None, "shl")
    __rshift__ = _operator(None, "lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")

    def __bool__(self) -> bool:
        raise TypeError("a value is not known while compiling; branch on it with when()")

    def __invert__(self) -> Value:
        return self ^ (1 if self.dtype == "bool" else -1)

    def __neg__(self) -> Value:
        return Value(builder().fneg(self.raw)) if self.floating else 0 - self

    def __abs__(self) -> Value:
        return self.apply("fabs")

    def apply(self, intrinsic: str) -> Value:
        """Apply one of LLVM's functions of one argument to each lane."""
        return call(f"llvm.{intrinsic}.{self.suffix}", self.type, self.raw)

    def to(self, dtype: str, *, signed: bool = True) -> Value:
        """Convert each lane. ``signed`` says how to read an integer."""
        if dtype == self.dtype:
            return Value(self.raw)
        result = constant(0, dtype, self.lanes)
        wider = result.width > self.width
        signed = signed and self.dtype != "bool"
        if self.floating:
            name = ("fpext" if wider else "fptrunc") if result.floating else "fptosi"
        elif result.floating:
            name = "sitofp" if signed else "uitofp"
        else:
            name = ("sext" if signed else "zext") if wider else "trunc"
        return Value(getattr(builder(), name)(self.raw, result.type))

    def view(self, dtype: str) -> Value:
        """Read the same bits as another type."""
        lanes = self.lanes * self.width // constant(0, dtype).width
        return Value(builder().bitcast(self.raw, type_of(dtype, lanes)))

    def splat(self, lanes: int) -> Value:
        """Copy a scalar to every lane."""
        if lanes == self.lanes:
            return self
        blank = ir.Constant(type_of(self.dtype, lanes), None)
        first = builder().insert_element(blank, self.raw, TYPES["int32"](0))
        return Value(builder().shuffle_vector(first, blank, constant(0, "int32", lanes).raw))


def constant(number: Any, dtype: str = "int64", lanes: int = 1) -> Value:
    """Make a constant from a number, or from a list with a number for each lane."""
    convert = float if dtype.startswith("float") else int
    numbers = [convert(n) for n in (number if isinstance(number, list) else [number] * lanes)]
    return Value(ir.Constant(type_of(dtype, len(numbers)), numbers if numbers[1:] else numbers[0]))


def iota(lanes: int, dtype: str = "int32") -> Value:
    """Number the lanes from zero."""
    return constant(list(range(lanes)), dtype)


def as_value(x: Number) -> Value:
    return x if isinstance(x, Value) else constant(x, "int64" if isinstance(x, int) else "float64")


def alike(a: Number, b: Number) -> tuple[Value, Value]:
    """Give two operands the same type."""
    if not isinstance(b, Value):
        a = as_value(a)
        return a, constant(b, a.dtype, a.lanes)
    if not isinstance(a, Value):
        return constant(a, b.dtype, b.lanes), b
    lanes = max(a.lanes, b.lanes)
    return a.splat(lanes), b.splat(lanes)


def select(condition: Value, chosen: Number, otherwise: Number) -> Value:
    """Choose lane by lane, with no branch."""
    a, b = alike(chosen, otherwise)
    lanes = max(condition.lanes, a.lanes)
    return Value(builder().select(condition.raw, a.splat(lanes).raw, b.splat(lanes).raw))


def maximum(a: Number, b: Number) -> Value:
    """Return the larger, or ``b`` if either is NaN, which is one instruction on x86."""
    a, b = alike(a, b)
    return select(a > b, a, b)


def minimum(a: Number, b: Number) -> Value:
    """Return the smaller, or ``b`` if either is NaN."""
    a, b = alike(a, b)
    return select(a < b, a, b)
