"""The kernels on NumPy arrays."""

from typing import Any

import numpy as np

from ._kernels import kernels
from ._layout import Layout, dense
from ._library import Array, Call, Library, Program


class NumPy(Library):
    # Python takes over a microsecond to tell an array's address; compiled code just reads it.
    indirect = True

    def size(self, x: Array) -> int:
        return x.size

    def describe(self, *operands: Array) -> tuple[Any, ...]:
        return tuple([None if x is None else (x.shape, x.strides, x.dtype) for x in operands])

    def layout(self, slot: int, shape: Any, strides: Any, dtype: Any) -> tuple[Layout, bool]:
        if not dtype.isnative or any(stride % dtype.itemsize for stride in strides):
            return dense(slot, shape, dtype.name), False
        return Layout(slot, shape, tuple(s // dtype.itemsize for s in strides), dtype.name), True

    def empty(self, layout: Layout) -> Array:
        dtype = np.dtype(layout.dtype)
        return np.ndarray(layout.shape, dtype, strides=[s * dtype.itemsize for s in layout.strides])

    def address(self, x: Array) -> int:
        return id(x)

    def launching(self, program: Program, frame: int) -> Call:
        (launch, board, plan), limit = program, self.limit()
        shape, dtype, empty = plan.out.shape, np.dtype(plan.out.dtype), np.empty

        def call(a: Array, b: Array, c: Array, d: Array) -> Array:
            out = empty(shape, dtype)
            if flags := launch(frame, board, limit, id(out), id(a), id(b), id(c), id(d), 0):
                self.settle(program, flags, [out, a, b, c, d, None])
            return out

        return call


library = NumPy()
KERNELS = kernels(library, "numpy")
