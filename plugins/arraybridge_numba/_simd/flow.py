"""Variables, loops and branches that exist at run time."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from llvmlite import ir
from numba.core import cgutils

from .values import Number, Value, alike, as_value, builder, iota, select


class Variable(Value):
    """A value that a loop or a branch can change. LLVM keeps it in a register."""

    def __init__(self, start: Number) -> None:
        start = as_value(start)
        self.type = start.type
        self._slot = cgutils.alloca_once(builder(), start.type)
        self.set(start)

    @property
    def raw(self) -> ir.Value:
        return builder().load(self._slot)

    def get(self) -> Value:
        """Return the present value, which a later ``set`` leaves alone."""
        return Value(self.raw)

    def set(self, value: Number) -> None:
        builder().store(alike(self, value)[1].raw, self._slot)

    def add(self, value: Number) -> None:
        self.set(self + value)


@contextlib.contextmanager
def when(condition: Value, *, likely: bool | None = None) -> Iterator[None]:
    """Run the block only if the scalar ``condition`` holds."""
    with builder().if_then(condition.raw, likely=likely):
        yield


def _as_written(module: ir.Module) -> ir.MDValue:
    """Mark a loop as already unrolled and vectorised; a second round only costs compile time."""
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    unroll = module.add_metadata(["llvm.loop.unroll.disable"])
    vectorise = module.add_metadata(["llvm.loop.isvectorized", ir.IntType(32)(1)])
    node.operands = (node, unroll, vectorise)
    return node


def loop(start: Number, stop: Number, step: Number = 1) -> Iterator[Value]:
    """Count upwards like ``range``. The body is emitted once, and may not ``break``."""
    emit, counter = builder(), Variable(start)
    stop, step = Value(as_value(stop).raw), Value(as_value(step).raw)
    test, body, after = (emit.append_basic_block(name) for name in ("test", "body", "after"))
    emit.branch(test)
    emit.position_at_end(test)
    emit.cbranch((counter < stop).raw, body, after)
    emit.position_at_end(body)
    yield counter.get()
    counter.add(step)
    emit.branch(test).set_metadata("llvm.loop", _as_written(emit.module))
    emit.position_at_end(after)


@dataclass(frozen=True)
class Span:
    """One vector's worth of a row. If ``count`` is given, only that many lanes lie inside it."""

    start: Value | int
    lanes: int
    count: Value | None = None

    @property
    def whole(self) -> Span:
        """All the lanes, for memory that has room past the end of the row."""
        return Span(self.start, self.lanes)

    @property
    def live(self) -> Value:
        assert self.count is not None
        return iota(self.lanes) < self.count.to("int32")

    def keep(self, x: Value, fill: Number = 0) -> Value:
        """Replace the lanes past the end of the row."""
        return x if self.count is None else select(self.live, x, fill)


def sweep(length: Number, lanes: int, unroll: int = 1) -> Iterator[Span]:
    """Cover a row with spans. The body is emitted for each kind: unrolled, single and partial."""
    length = as_value(length)
    done: Value | int = 0
    for step in dict.fromkeys((lanes * unroll, lanes)):
        stop = length - length % step
        for start in loop(done, stop, step):
            yield Span(start, step)
        done = stop
    with when(length > done):
        yield Span(done, lanes, length - done)
