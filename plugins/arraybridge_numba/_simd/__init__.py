"""Explicit vector code, written as Python and emitted into a Numba function as LLVM IR.

A kernel runs once, at compile time, on :class:`Value` objects that record what is done to them.
So Python's own ``for`` and ``if`` unroll and specialise, while :func:`loop`, :func:`sweep` and
:func:`when` make the loops and branches that run. LLVM fits the vectors to the processor.
"""

from .flow import Span, Variable, loop, sweep, when
from .lanes import first_lane, fold, join, shuffle, spread, sums, transpose
from .machine import Machine, host
from .maths import exp, gaussian_tail, log, sin_cos, sqrt
from .memory import Pointer, Walk
from .values import Value, as_value, constant, emitting, iota, maximum, minimum, select

__all__ = [
    "Machine",
    "Pointer",
    "Span",
    "Value",
    "Variable",
    "Walk",
    "as_value",
    "constant",
    "emitting",
    "exp",
    "first_lane",
    "fold",
    "gaussian_tail",
    "host",
    "iota",
    "join",
    "log",
    "loop",
    "maximum",
    "minimum",
    "select",
    "shuffle",
    "sin_cos",
    "spread",
    "sqrt",
    "sums",
    "sweep",
    "transpose",
    "when",
]
