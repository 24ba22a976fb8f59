"""Run any kernel so that a stray read or write kills the process.

Every operand, result, workspace, scratch area and frame gets a mapping of its own between two
inaccessible pages. One run puts each against the page after it, and one against the page before.
Operands are read-only, and all other memory starts out as NaN. Nothing here knows an operation.
"""

import ctypes
import mmap
import sys

import numpy as np
from numpy.lib.array_utils import byte_bounds

from arraybridge._proofs import judge
from arraybridge_numba import _frame, _numpy
from arraybridge_numba._job import Scratch
from arraybridge_numba._layout import itemsize
from arraybridge_numba._prepare import _parameters, prepare

GUARD = 64 * mmap.PAGESIZE
TASK = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)


def fenced(content, at_end, writable=True):
    """A copy of some bytes that touches an inaccessible page."""
    if sys.platform == "win32":  # it has no mprotect
        return content.copy()
    size = -(-content.size // mmap.PAGESIZE) * mmap.PAGESIZE
    whole = np.frombuffer(mmap.mmap(-1, size + 2 * GUARD), np.uint8)
    start = GUARD + (size - content.size if at_end else 0)
    inner = whole[start : start + content.size]
    inner[:] = content
    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
    access = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
    assert protect(whole.ctypes.data, whole.size, 0) == 0
    assert protect(whole.ctypes.data + GUARD, size, access) == 0
    return inner


def fenced_operand(x, at_end):
    """The same values and strides, with the first or the last byte against a guard."""
    low, high = byte_bounds(x)
    content = np.frombuffer(ctypes.string_at(low, high - low), np.uint8)
    memory = fenced(content, at_end, writable=False)
    return np.ndarray(x.shape, x.dtype, memory, x.ctypes.data - low, x.strides)


class Guarded(_numpy.NumPy):
    """Runs the tasks one at a time, last first, as the threads may take them in any order."""

    def __init__(self, at_end, team):
        self.at_end, self.team = at_end, team

    def blank(self, size):
        return fenced(np.full(size, 255, np.uint8), self.at_end)

    def empty(self, layout):
        strides = [stride * layout.itemsize for stride in layout.strides]
        memory = self.blank(layout.size * layout.itemsize)
        return np.ndarray(layout.shape, layout.dtype, memory, strides=strides)

    def single_launch(self, program):
        return program.run

    tuple_launch = single_launch

    def launch(self, program, address, arrays):
        step, frame = next(
            (step, frame)
            for step in program.plan.steps
            for frame in step.frames
            if frame.ctypes.data == address
        )
        frame = fenced(frame.view(np.uint8), self.at_end).view(np.int64)
        table = np.array([0 if x is None else x.ctypes.data for x in arrays], np.int64)
        areas = []
        for at, field in enumerate(vars(step.job).values(), _frame.FIELDS):
            if isinstance(field, Scratch):
                areas.append(self.blank(field.length * itemsize(field.dtype)))
                frame[at] = areas[-1].ctypes.data  # an offset from a base of 0
        task, flag = TASK(int(frame[_frame.FUNCTION])), 0
        for index in reversed(range(frame[_frame.FIRST], frame[_frame.LAST])):
            for area in areas:
                area[:] = 255
            flag |= task(frame.ctypes.data, table.ctypes.data, index, 0)
        return flag


def run(op, *args, **kwargs):
    """Run a kernel whatever the size: guarded at each end, and on the threads. None if declined."""
    if (call := prepare(_numpy.library, op, *args, **kwargs)) is None:
        return None
    parameters, names = _parameters(op)
    operands = [(dict(zip(parameters, args, strict=False)) | kwargs).get(name) for name in names]
    guarded = [
        prepare(Guarded(at_end, _numpy.library.team), op, *args, **kwargs)(
            *[x if x is None else fenced_operand(x, at_end) for x in operands]
        )
        for at_end in (True, False)
    ]
    result = call(*operands)
    for other in guarded:
        pairs = zip(result, other, strict=True) if isinstance(result, tuple) else [(result, other)]
        for a, b in pairs:
            with np.errstate(invalid="ignore"):
                np.testing.assert_array_equal(a.astype(float), b.astype(float))
    return result


def check(op, *args, **kwargs):
    """Run a kernel in that way, and hold it to the strict bounds."""
    result = run(op, *args, **kwargs)
    assert result is not None, "declined"
    verdict = judge(op, args, kwargs, result, strict=True)
    assert verdict.ok, verdict.reason
    return result


def laid_out(x, layout):
    """The same shape and dtype, with NaN or ones in any gaps so that a stray read shows."""
    if layout == "reversed":
        return np.flip(np.flip(x).copy())
    if layout == "transposed":
        return np.asfortranarray(x)
    if layout == "broadcast":
        return np.broadcast_to(x[:1], x.shape)
    if layout == "unaligned":
        records = np.zeros(x.shape, [("gap", "u1"), ("x", x.dtype)])
        records["x"] = x
        return records["x"]
    step, gap = {"plain": (1, 0), "sliced": (1, 3), "strided": (2, 0)}[layout]
    fill = 1 if x.dtype.kind in "biu" else np.nan
    whole = np.full([n * step + gap for n in x.shape], fill, x.dtype)
    view = whole[tuple(slice(0, n * step, step) for n in x.shape)]
    view[...] = x
    return view


LAYOUTS = ["plain", "sliced", "strided", "reversed", "transposed", "broadcast", "unaligned"]
