"""A plan: all that can be settled about a call from its shapes, strides and dtypes."""

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ._compile import Fields, Kernel, task_function
from ._frame import FIELDS, FUNCTION, WORKSPACE
from ._layout import Axes, Layout, dense
from ._simd import Machine

# Costs are rough nanoseconds on one core.
_WORTH_A_THREAD = 2_000
_TASK = 8_000
_SLICE = 100_000_000  # Python gets to see Ctrl-C at least this often

MaybeLayout = TypeVar("MaybeLayout", Layout, Layout | None)


class Fixed(int):
    """An integer that a kernel is specialised for."""


class Scratch(NamedTuple):
    """Memory that each thread has to itself. It keeps nothing from one task to the next."""

    dtype: str
    length: int


class Shared(NamedTuple):
    """Memory that lasts for all the steps of a call."""

    dtype: str
    offset: int


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b


class Plan:
    """The result's layout, the copies to make first, and the frames to launch in turn.

    If a task raises its flag, ``repair`` adds steps to a second plan, which then runs on the same
    operands. So code for rare values is compiled only when they turn up.
    """

    def __init__(self, machine: Machine, cores: int, indirect: int) -> None:
        self.machine, self.cores, self._indirect = machine, cores, indirect
        self.out = dense(0, (), "float32")
        self.copies: list[tuple[int, Layout]] = []
        self.workspace = 0
        self.threads = 1
        self.steps: list[tuple[Kernel, Fields, list[np.ndarray]]] = []
        self.addresses: list[int] = []
        self.repair: Callable[[Plan], None] | None = None
        self.repaired: Any = None

    def result(
        self, shape: Sequence[int], dtype: str, order: Sequence[int] | None = None
    ) -> Layout:
        self.out = dense(0, shape, dtype, order)
        return self.out

    def copy(self, x: Layout, target: Layout | None = None) -> Layout:
        """Have an operand copied before the launch: by default to a new row-major array."""
        target = target or dense(x.slot, x.shape, x.dtype)
        self.copies.append((x.slot, target))
        return target

    def packed(self, x: MaybeLayout) -> MaybeLayout:
        """Return an operand whose last axis is contiguous, by a copy if need be."""
        return x if x is None or x.unit(-1) else self.copy(x)

    def share(self, dtype: str, length: int) -> Shared:
        offset = self.workspace
        self.workspace += round_up(length * np.dtype(dtype).itemsize, 64)
        self._indirect |= self._indirect and 1 << WORKSPACE
        return Shared(dtype, offset)

    def batch(self, items: int, cost: float, multiple: int = 1) -> int:
        """Choose how many of ``items``, of this cost each, make one task."""
        total = items * cost
        threads = min(self.cores, max(int(total // _WORTH_A_THREAD), 1))
        rounds = min(max(int(total / threads // _TASK), 1), 16) + int(total / threads // 1e6)
        return round_up(ceil_div(items, threads * rounds), multiple)

    def add(self, kernel: Kernel, tasks: int, cost: float, **fields: Any) -> None:
        """Add a step of ``tasks`` calls of ``kernel(job, task)``, which cost ``cost`` in all.

        Each field becomes an attribute of ``job``. An ``int`` or a ``float`` is read at run time.
        A ``bool``, ``str``, ``Fixed`` or None is a constant. ``Axes`` become a ``Walk``, and a
        ``Layout``, ``Scratch``, ``Shared`` or NumPy array a ``Pointer``.
        """
        kinds, words, scratch = [], [], 0
        tables: list[int] = []
        for name, field in fields.items():
            word, detail = 0, getattr(field, "dtype", None)
            table = FIELDS + len(fields) + len(tables)
            if field is None or isinstance(field, bool | str | Fixed):
                kind, detail = "constant", field
            elif isinstance(field, int):
                kind, word = "int", field
            elif isinstance(field, float):
                kind, (word,) = "float", struct.unpack("q", struct.pack("d", field))
            elif isinstance(field, Layout):
                kind, word = "operand", field.slot
            elif isinstance(field, Shared):
                kind, word = "shared", field.offset
            elif isinstance(field, Scratch):
                kind, word = "scratch", scratch
                scratch += round_up(field.length * np.dtype(field.dtype).itemsize, 128)
            elif isinstance(field, Axes):
                (_, stride), *inner = field.merged()
                kind, word = "walk", table
                tables += [stride, len(inner), *(n for pair in reversed(inner) for n in pair)]
            else:
                kind, word, detail = "table", table, field.dtype.name
                tables += field.view(np.int64).tolist()
            kinds.append((name, kind, detail))
            words.append(word)
        seats = max(min(tasks, self.cores, int(cost // _WORTH_A_THREAD)), 1)
        self.threads = max(self.threads, seats)
        step = round_up(max(int(tasks * _SLICE / max(cost, 1)), 1), seats)
        rest = [seats, scratch, self._indirect, *words, *tables]
        slices = [[0, first, min(first + step, tasks), *rest] for first in range(0, tasks, step)]
        self.steps.append((kernel, tuple(kinds), [np.array(frame, np.int64) for frame in slices]))

    def compile(self) -> None:
        """Give the frames their code, and note their addresses."""
        for kernel, fields, frames in self.steps:
            for frame in frames:
                frame[FUNCTION] = task_function(kernel, fields, self.machine).address
                self.addresses.append(frame.ctypes.data)
