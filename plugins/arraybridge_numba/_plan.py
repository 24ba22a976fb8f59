"""A plan: all that can be settled about a call from its shapes, strides and dtypes.

A plan knows no array. It names memory by slots: first the operands, then the buffers that it asks
for, which are its results, its copies and its workspaces.
"""

import copy
import struct
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ._compile import Source, task_address
from ._frame import FIELDS, FUNCTION, SLOTS
from ._job import AnyJob, Job, Kernel, Scratch
from ._layout import Axes, Layout, dense, itemsize
from ._simd import Machine

# Costs are rough nanoseconds on one core.
_WORTH_A_THREAD = 2_000  # less work than this is done before a second core has its data
_SHORTEST_TASK = 8_000  # shorter tasks spend a noticeable share on being handed out
_TASKS_FOR_BALANCE = 16  # for each thread; enough that the others can cover for a slow one
_LONGEST_TASK = 1_000_000  # bounds the wait for the last task
LONGEST_FRAME = 100_000_000  # Python gets to see Ctrl-C at least this often

MaybeLayout = TypeVar("MaybeLayout", Layout, Layout | None)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b


def threads_for(tasks: int, cost: float, cores: int) -> int:
    return max(min(tasks, cores, int(cost // _WORTH_A_THREAD)), 1)


class Step(NamedTuple):
    """One kernel's tasks, in frames that are launched one after another."""

    source: Source
    job: Job
    frames: list[NDArray[np.int64]]
    cost: float


class Repack(NamedTuple):
    """A buffer that is filled once, from an operand that never changes."""

    source: Layout
    target: Layout
    fill: Callable[[NDArray[np.generic], NDArray[np.generic]], None]
    """Gets both as NumPy arrays, the target full of zeros. Its shape decides all that it does."""


class Plan:
    """The buffers to allocate, the copies to make into them, and the steps to run in turn."""

    def __init__(self, machine: Machine, cores: int, operands: int) -> None:
        self.machine, self.cores, self.operands = machine, cores, operands
        self.buffers: list[Layout] = []
        self.results: list[Layout] = []
        self.copies: list[tuple[Layout, Layout]] = []
        self.frozen: Collection[int] = ()
        """The slots of the operands that may be repacked, as they are the same in every call."""
        self.repacks: list[Repack] = []
        self.steps: list[Step] = []
        self.threads = 1
        self.repair: Callable[[Plan], None] | None = None
        """Adds the steps that run if a task raises its flag.

        So code for rare values is compiled only when they turn up.
        """
        self._sealed = False

    def buffer(
        self, shape: Sequence[int], dtype: str, order: Sequence[int] | None = None
    ) -> Layout:
        """Ask for memory that lasts for all the steps of a call."""
        self._check_unsealed()
        self.buffers.append(dense(self.operands + len(self.buffers), shape, dtype, order))
        return self.buffers[-1]

    def result(
        self, shape: Sequence[int], dtype: str, order: Sequence[int] | None = None
    ) -> Layout:
        """Ask for a buffer that the call returns. Several make a tuple."""
        self.results.append(self.buffer(shape, dtype, order))
        return self.results[-1]

    def copy(self, x: Layout, target: Layout | None = None) -> Layout:
        """Have a whole operand copied before the first step: by default to a row-major buffer.

        Where the two differ in the size of an axis, the operand must be constant along it.
        """
        self._check_unsealed()
        target = target or self.buffer(x.shape, x.dtype)
        self.copies.append((x, target))
        return target

    def packed(self, x: MaybeLayout) -> MaybeLayout:
        """Return an operand whose last axis is contiguous, by a copy if need be."""
        return x if x is None or x.unit(-1) else self.copy(x)

    def batch(self, items: int, cost: float, multiple: int = 1) -> int:
        """Choose how many of ``items``, of this cost each, make one task."""
        total = items * cost
        threads = min(self.cores, max(int(total // _WORTH_A_THREAD), 1))
        each = total / threads
        rounds = min(max(each // _SHORTEST_TASK, 1), _TASKS_FOR_BALANCE) + each // _LONGEST_TASK
        return round_up(ceil_div(items, threads * int(rounds)), multiple)

    def add(self, kernel: Kernel[AnyJob], job: AnyJob, tasks: int, cost: float) -> None:
        """Add a step of ``tasks`` calls of ``kernel(job, task)``, which cost ``cost`` in all."""
        fields = vars(job)
        kinds: list[tuple[str, str, object]] = []
        words: list[int] = []
        tables: list[int] = []
        scratch = 0
        for name, field in fields.items():
            word, detail = 0, getattr(field, "dtype", None)
            table = FIELDS + len(fields) + len(tables)
            if field is None or name in job.constants:
                kind, detail = "constant", field
            elif isinstance(field, int):
                kind, word = "int", field
            elif isinstance(field, float):
                kind, (word,) = "float", struct.unpack("q", struct.pack("d", field))
            elif isinstance(field, Layout):
                kind, word = "slot", field.slot
            elif isinstance(field, Scratch):
                kind, word = "scratch", scratch
                scratch += round_up(field.length * itemsize(field.dtype), 128)
            elif isinstance(field, Axes):
                (_, stride), *inner = field.merged()
                kind, word = "walk", table
                tables += [stride, len(inner), *(n for pair in reversed(inner) for n in pair)]
            elif isinstance(field, tuple):
                kind, word, detail = "slots", table, tuple(x.dtype for x in field)
                tables += [x.slot for x in field]
            else:
                kind, word, detail = "table", table, field.dtype.name
                tables += field.view(np.int64).tolist()
            kinds.append((name, kind, detail))
            words.append(word)
        threads = threads_for(tasks, cost, self.cores)
        self.threads = max(self.threads, threads)
        step = round_up(max(int(tasks * LONGEST_FRAME / max(cost, 1)), 1), threads)
        rest = [threads, scratch, 0, *words, *tables]
        frames = [
            np.array([0, first, min(first + step, tasks), *rest], np.int64)
            for first in range(0, tasks, step)
        ]
        source = Source(kernel, type(job), tuple(kinds), self.machine)
        self.steps.append(Step(source, job, frames, cost))

    def compile(self) -> list[int]:
        """Finish the plan, and return its frames' addresses. They last as long as the plan."""
        self._sealed = True
        addresses = []
        for step in self.steps:
            for frame in step.frames:
                frame[FUNCTION] = task_address(step.source)
                frame[SLOTS] = self.operands + len(self.buffers)
                addresses.append(frame.ctypes.data)
        return addresses

    def repairs(self) -> "Plan":
        """Plan the repair. It has this plan's very buffers and can add only steps."""
        assert self.repair is not None
        again = copy.copy(self)
        again.steps, again.repair, again._sealed = [], None, True
        self.repair(again)
        return again

    def _check_unsealed(self) -> None:
        if self._sealed:
            raise RuntimeError("a repair runs on the first plan's memory, and cannot ask for more")
