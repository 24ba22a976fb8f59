"""The kernels on NumPy arrays."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from itertools import starmap
from typing import TYPE_CHECKING

import numpy as np
from numpy import ndarray

from ._kernels import Entry
from ._layout import Layout, dense
from ._library import Library, Result
from ._prepare import kernels
from ._program import Program

if TYPE_CHECKING:
    from ._team import Team

# Python takes over a microsecond to tell an array's address, and compiled code just reads it. So
# the table that a launch gets is the items of a tuple of arrays.
_ITEMS = tuple.__basicsize__
_NO_LIMIT = 1 << 16
_is_writable = operator.attrgetter("flags.writeable")


def _in_bytes(layout: Layout) -> tuple[np.dtype, tuple[int, ...]]:
    dtype = np.dtype(layout.dtype)
    return dtype, tuple([stride * dtype.itemsize for stride in layout.strides])


class NumPy(Library[ndarray]):
    target = plugin = "numpy"

    def takes(self, entry: Entry, operands: Sequence[ndarray]) -> bool:
        return all(isinstance(x, ndarray) for x in operands)

    def layout(self, slot: int, x: ndarray) -> tuple[Layout, bool]:
        name, size = x.dtype.name, x.itemsize
        if not x.dtype.isnative or any(stride % size for stride in x.strides):
            return dense(slot, x.shape, name), False
        return Layout(slot, x.shape, tuple(stride // size for stride in x.strides), name), True

    def empty(self, layout: Layout) -> ndarray:
        dtype, strides = _in_bytes(layout)
        return ndarray(layout.shape, dtype, None, 0, strides)

    def new_team(self) -> Team:
        from ._cores import blas_thread_count
        from ._team import Team

        return Team(ndarrays=True, thread_count=blas_thread_count())

    def over(self, memory: ndarray, layout: Layout) -> ndarray:
        dtype, strides = _in_bytes(layout)
        return ndarray(layout.shape, dtype, memory, -layout.reach[0], strides)

    def address(self, x: ndarray) -> int:
        return x.ctypes.data

    def table(self, arrays: tuple[ndarray | None, ...]) -> tuple[int, int, object]:
        return id(arrays) + _ITEMS, _NO_LIMIT, arrays

    def alike(self, arrays: tuple[ndarray, ...]) -> Callable[[tuple[ndarray, ...]], bool]:
        from ._graph.launch import native

        if not all(type(x) is ndarray for x in arrays):
            return lambda others: False
        test, dtypes = native().alike, [x.dtype for x in arrays]  # these keep their ids
        rows = [(id(ndarray), id(x.dtype), x.ndim, *x.shape, *x.strides) for x in arrays]
        expected = np.array([word for row in rows for word in row], np.int64)
        return lambda others: (
            len(others) == len(dtypes)
            and test(id(others) + _ITEMS, len(others), expected.ctypes.data)
        )

    def maker(self, layout: Layout) -> Callable[[], ndarray]:
        dtype, strides = _in_bytes(layout)
        new: Callable[..., ndarray] = ndarray
        return functools.partial(new, layout.shape, dtype, None, 0, strides)

    def begin(self, written: Sequence[ndarray]) -> bool:
        return all(map(_is_writable, written)) and "raise" not in np.geterr().values()

    def tuple_launch(self, program: Program[ndarray]) -> Callable[..., Result[ndarray]]:
        (frame,), launch, team = program.frames, program.team.launch, program.team.address
        kinds = [(out.shape, np.dtype(out.dtype)) for out in program.plan.results]

        def call(*operands: ndarray | None) -> Result[ndarray]:
            results = tuple(starmap(np.empty, kinds))
            arrays = operands + results
            if status := launch(frame, team, _NO_LIMIT, id(arrays) + _ITEMS):
                return program.finish(status, arrays)
            return results

        return call

    def single_launch(self, program: Program[ndarray]) -> Callable[..., Result[ndarray]]:
        (frame,), (result,) = program.frames, program.plan.results
        launch, team = program.team.launch, program.team.address
        shape, dtype, empty = result.shape, np.dtype(result.dtype), np.empty

        def call(*operands: ndarray | None) -> Result[ndarray]:
            out = empty(shape, dtype)
            arrays = operands + (out,)  # noqa: RUF005 (unpacking builds a list first)
            if status := launch(frame, team, _NO_LIMIT, id(arrays) + _ITEMS):
                return program.finish(status, arrays)
            return out

        return call


library = NumPy()
KERNELS = kernels(library)
