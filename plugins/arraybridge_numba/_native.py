"""Atomics, raw memory and C functions for code that Numba compiles. Addresses are integers."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ._simd import emitting, host
from ._simd.values import call

_WORD = ir.IntType(64)
_int = types.int64

Values: TypeAlias = Sequence[ir.Value]
Intrinsic: TypeAlias = tuple[object, Callable[..., ir.Value]]
"""A signature, and the function that emits the code."""


def _function(name: str, returns: types.Type, *arguments: types.Type) -> Callable[..., int]:
    return types.ExternalFunction(name, returns(*arguments))


malloc = _function("malloc", _int, _int)
free = _function("free", types.void, _int)
give_way = _function("SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32)
# CPython's plain locks need no GIL, and exist on every system.
acquire = _function("PyThread_acquire_lock", types.int32, _int, types.int32)
release = _function("PyThread_release_lock", types.void, _int)


@intrinsic
def words(context: object, address: object) -> Intrinsic:
    """View an address as 64-bit words, for plain reads and writes."""

    def generate(context: object, builder: ir.IRBuilder, _: object, arguments: Values) -> ir.Value:
        return builder.inttoptr(arguments[0], _WORD.as_pointer())

    return types.CPointer(_int)(_int), generate


def _word_at(builder: ir.IRBuilder, address: ir.Value, index: ir.Value) -> ir.Value:
    return builder.gep(builder.inttoptr(address, _WORD.as_pointer()), [index])


@intrinsic
def atomic_load(context: object, address: object, index: object) -> Intrinsic:
    def generate(context: object, builder: ir.IRBuilder, _: object, arguments: Values) -> ir.Value:
        return builder.load_atomic(_word_at(builder, *arguments), "seq_cst", 8)

    return _int(_int, _int), generate


def _atomic(operation: str) -> Callable[[int, int, int], int]:
    @intrinsic
    def update(context: object, address: object, index: object, value: object) -> Intrinsic:
        def generate(
            context: object, builder: ir.IRBuilder, _: object, arguments: Values
        ) -> ir.Value:
            word = _word_at(builder, *arguments[:2])
            return builder.atomic_rmw(operation, word, arguments[2], "seq_cst")

        return _int(_int, _int, _int), generate

    return update


# Each takes an address, a word's index and a value, and returns what the word held before.
atomic_add, atomic_or, atomic_swap = _atomic("add"), _atomic("or"), _atomic("xchg")


@intrinsic
def pause(context: object) -> Intrinsic:
    """Tell the processor that this is a waiting loop."""

    def generate(context: object, builder: ir.IRBuilder, _: object, arguments: Values) -> ir.Value:
        with emitting(builder):
            if host().family == "x86":
                call("llvm.x86.sse2.pause", ir.VoidType())
            elif host().family == "arm":
                call("llvm.aarch64.isb", ir.VoidType(), ir.IntType(32)(15))

    return types.void(), generate


def _indirect(returns: types.Type, *parameters: types.Type) -> Callable[..., Any]:
    """Make ``call(address, (arguments...))`` for C functions of one signature."""

    @intrinsic
    def call_at(context: object, address: object, arguments: object) -> Intrinsic:
        def generate(context: Any, builder: ir.IRBuilder, _: object, values: Values) -> ir.Value:
            result = ir.VoidType() if returns is types.void else context.get_value_type(returns)
            kind = ir.FunctionType(result, [context.get_value_type(p) for p in parameters])
            given = [builder.extract_value(values[1], i) for i in range(len(parameters))]
            value = builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)
            return None if returns is types.void else value

        return returns(_int, types.Tuple(parameters)), generate

    return call_at


call_task = _indirect(_int, _int, _int, _int, _int)
call_count = _indirect(types.int32)
call_clock = _indirect(types.float64)
call_parallel = _indirect(types.void, _int, _int, types.int32, types.int32)
