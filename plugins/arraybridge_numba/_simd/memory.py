"""Loads and stores: any alignment, partial vectors, and half precision widened on the way."""

from __future__ import annotations

from llvmlite import ir

from .._layout import itemsize
from .flow import Span, Variable, loop, when
from .lanes import spread
from .machine import Machine
from .values import TYPES, Number, Value, as_value, builder, call, constant, select, type_of

_BYTES = TYPES["int8"].as_pointer()
_INT = TYPES["int32"]


class Pointer:
    """The address of values of one dtype. ``p + n`` moves on by ``n`` values.

    ``p[i]`` is a scalar and ``p[span]`` a vector, with zeros past the end of the row. Half
    precision reads as float32, and a store rounds to the pointer's dtype.
    """

    def __init__(self, address: Value, dtype: str, machine: Machine) -> None:
        if not isinstance(address.type, ir.PointerType):
            address = Value(builder().inttoptr(address.raw, _BYTES))
        self._address, self._machine = address, machine
        self.dtype, self.itemsize = dtype, itemsize(dtype)
        self._stored = dtype if dtype.startswith("float") else f"int{8 * self.itemsize}"

    def __add__(self, count: Number) -> Pointer:
        moved = builder().gep(self._address.raw, [(as_value(count) * self.itemsize).raw])
        return Pointer(Value(moved), self.dtype, self._machine)

    def view(self, dtype: str) -> Pointer:
        return Pointer(self._address, dtype, self._machine)

    def unless(self, condition: Value, other: Pointer) -> Pointer:
        """Return ``other`` if the condition holds, with no branch."""
        address = builder().select(condition.raw, other._address.raw, self._address.raw)
        return Pointer(Value(address), self.dtype, self._machine)

    def prefetch(self, level: int = 3) -> None:
        """Ask for a cache line; a bad address is harmless. Level 3 is the nearest cache."""
        call("llvm.prefetch.p0", ir.VoidType(), self._address.raw, _INT(0), _INT(level), _INT(1))

    def __getitem__(self, index: Span | Number) -> Value:
        span = index if isinstance(index, Span) else Span(as_value(index), 1)
        source = self + span.start
        if span.count is None:
            return self._decode(Value(builder().load(source._typed(span.lanes), align=1)))
        return source.where(span.live)

    def where(self, live: Value) -> Value:
        """Load the lanes that are ``live``. The others are zeros, and need not exist."""
        zeros, at = constant(0, self._stored, live.lanes), self._typed(live.lanes)
        name = f"llvm.masked.load.{zeros.suffix}.p0"
        return self._decode(call(name, zeros.type, at, _INT(1), live.raw, zeros.raw))

    def number(self, index: Span | Number, dtype: str) -> Value:
        """Read values of any real dtype, signed or not, as ``dtype``."""
        return self[index].to(dtype, signed=not self.dtype.startswith("uint"))

    def __setitem__(self, index: Span | Number, value: Value) -> None:
        span = index if isinstance(index, Span) else Span(as_value(index), 1)
        stored, target = self._encode(value).splat(span.lanes), self + span.start
        if span.count is None:
            target._put(stored)
        elif self._machine.vector_bytes == 64:
            name = f"llvm.masked.store.{stored.suffix}.p0"
            call(name, ir.VoidType(), stored.raw, target._typed(span.lanes), _INT(1), span.live.raw)
        else:
            whole = span.count >= span.lanes
            with when(whole):
                target._put(stored)
            with when(~whole & (span.count > 0)):
                target._put_first(stored, span.count)

    def _put_first(self, x: Value, count: Value) -> None:
        """Store some lanes by halves, which beats the masked store of AVX2 several times over."""
        while x.lanes > 1:
            low, high = spread(x, x.lanes // 2)
            needed = (count & low.lanes) > 0
            with when(needed):
                (self + (count & -x.lanes))._put(low)
            x = select(needed, high, low)

    def _put(self, x: Value) -> None:
        builder().store(x.raw, self._typed(x.lanes), align=1)

    def _typed(self, lanes: int) -> ir.Value:
        return builder().bitcast(self._address.raw, type_of(self._stored, lanes).as_pointer())

    def _decode(self, x: Value) -> Value:
        if self.dtype == "bfloat16":
            return (x.to("int32", signed=False) << 16).view("float32")
        if self.dtype == "bool":
            return ~x.equals(0)
        return x.to("float32") if self.dtype == "float16" else x

    def _encode(self, x: Value) -> Value:
        if self.dtype == "bfloat16":
            x = x.to("float32")
            bits = x.view("int32")
            nearest = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
            return select(x.equals(x), nearest, 0x7FC0).to("int16")
        return (x.to("float32") if self.dtype == "float16" else x).to(self._stored)


class Walk:
    """Finds the n-th row of an array whose leading axes have any strides.

    The table holds the outermost stride and the number of inner axes, then each one's size and
    stride, innermost first. Axes that merge into one, the usual case, need no division.
    """

    def __init__(self, table: Pointer) -> None:
        self._stride, self._axes, self._table = table[0], table[1], table + 2

    def __call__(self, index: Number) -> Value:
        left, offset = Variable(index), Variable(0)
        with when(self._axes > 0, likely=False):
            for axis in loop(0, self._axes):
                size = self._table[2 * axis]
                offset.add(left % size * self._table[2 * axis + 1])
                left.set(left // size)
        return offset + left * self._stride
