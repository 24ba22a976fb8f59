"""The kernels on NumPy arrays."""

from operator import attrgetter
from typing import Any

import numpy as np

from ._kernels import kernels
from ._layout import Layout, dense
from ._library import Array, Library


class NumPy(Library):
    # Python takes over a microsecond to tell an array's address; compiled code just reads it.
    indirect = True

    def layout(self, slot: int, shape: Any, strides: Any, dtype: Any) -> tuple[Layout, bool]:
        if not dtype.isnative or any(stride % dtype.itemsize for stride in strides):
            return dense(slot, shape, dtype.name), False
        return Layout(slot, shape, tuple(s // dtype.itemsize for s in strides), dtype.name), True

    def empty(self, layout: Layout) -> Array:
        dtype = np.dtype(layout.dtype)
        return np.ndarray(layout.shape, dtype, strides=[s * dtype.itemsize for s in layout.strides])

    def address(self, x: Array) -> int:
        return id(x)


library = NumPy()
_programs, _empty, _UNLIMITED = library.programs, np.empty, library.limit()


def run(op: str, options: Any, a: Array, b: Array = None, c: Array = None, d: Array = None) -> Any:
    """Run a call. A token makes hundreds, so the usual way is spelled out with no helpers."""
    dtype = a.dtype
    key = (
        op,
        options,
        (a.shape, a.strides, dtype),
        None if b is None else (b.shape, b.strides, b.dtype),
        None if c is None else (c.shape, c.strides, c.dtype),
        None if d is None else (d.shape, d.strides, d.dtype),
    )
    try:
        program = _programs[key]
    except KeyError:
        program = library.program(key)
    if program is None:
        return NotImplemented
    frame, shape, launch, board, _ = program
    if not frame:
        return library.execute(program, a, b, c, d)
    out = _empty(shape, dtype)
    if flags := launch(frame, board, _UNLIMITED, id(out), id(a), id(b), id(c), id(d), 0):
        library.settle(program, flags, [out, a, b, c, d, None])
    return out


KERNELS = kernels(run, attrgetter("size"), "numpy")
