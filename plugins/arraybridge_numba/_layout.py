"""Shapes and strides, apart from any array library."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

REAL = {"bool", "float16", "bfloat16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
"""The dtypes that a kernel can read."""


def itemsize(dtype: str) -> int:
    return 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize


class Axes(NamedTuple):
    """Sizes and strides, in values, of some axes. A kernel gets them as a ``Walk``."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def merged(self) -> list[tuple[int, int]]:
        """Return the fewest (size, stride) pairs that visit the same places in the same order."""
        pairs: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size > 1 and pairs and pairs[-1][1] == size * stride:
                pairs[-1] = (pairs[-1][0] * size, stride)
            elif size > 1:
                pairs.append((size, stride))
        return pairs or [(1, 1)]

    @property
    def stride(self) -> int | None:
        """The one stride that covers these axes, if there is one."""
        pairs = self.merged()
        return pairs[0][1] if len(pairs) == 1 else None


class Layout(NamedTuple):
    """Where the values of one operand of a launch lie. Slot 0 is the result."""

    slot: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return itemsize(self.dtype)

    @property
    def real(self) -> str:
        """The dtype that arithmetic on these values is done in."""
        return "float64" if self.dtype == "float64" else "float32"

    @property
    def row_major(self) -> bool:
        return self.axes(slice(None)).stride == 1

    @property
    def reach(self) -> tuple[int, int]:
        """The bytes from its first value to its lowest, and to the end of its highest."""
        ends = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends)
        return low * self.itemsize, (high + 1) * self.itemsize

    def lies_as(self, strides: Sequence[int]) -> bool:
        """Say whether other strides come to the same."""
        return self.strides == strides or all(
            size == 1 or a == b
            for size, a, b in zip(self.shape, self.strides, strides, strict=True)
        )

    def axes(self, chosen: Iterable[int] | slice) -> Axes:
        picks = range(len(self.shape))[chosen] if isinstance(chosen, slice) else list(chosen)
        return Axes(tuple(self.shape[i] for i in picks), tuple(self.strides[i] for i in picks))

    def unit(self, axis: int) -> bool:
        """Say whether neighbours along an axis are neighbours in memory."""
        return self.axes([axis]).stride == 1

    def order(self) -> list[int]:
        """List the axes from the outermost in memory to the innermost."""
        moving = [i for i, size in enumerate(self.shape) if size > 1 and self.strides[i]]
        ranked = iter(sorted(moving, key=lambda i: -abs(self.strides[i])))
        return [next(ranked) if i in moving else i for i in range(len(self.shape))]

    def broadcast(self, shape: Sequence[int]) -> "Layout":
        own = (0 if size == 1 else s for size, s in zip(self.shape, self.strides, strict=True))
        strides = (0,) * (len(shape) - len(self.shape)) + tuple(own)
        return self._replace(shape=tuple(shape), strides=strides)


def dense(
    slot: int, shape: Sequence[int], dtype: str, order: Sequence[int] | None = None
) -> Layout:
    """Lay values out with no gaps, with the axes in ``order``, outermost first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis]
    return Layout(slot, tuple(shape), tuple(strides), dtype)
