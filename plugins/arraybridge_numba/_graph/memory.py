"""Where a graph's values lie: in arrays that Python holds, or in an arena that is planned once."""

import bisect
import ctypes
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arraybridge import Value

from .._layout import Layout
from .._plan import round_up

_ALIGNMENT = 128


@dataclass(eq=False)
class Buffer:
    """The memory of one value and its views, or a kernel's workspace."""

    layout: Layout
    value: Value | None = None
    given: bool = False
    """Whether it is an input, a constant or the result of a library's call."""
    held: bool = False
    """Whether Python needs it as an array. If not, it lies in the arena."""
    kept: NDArray[np.generic] | None = None
    """Its memory, if it lasts from call to call, as repacked weights do."""
    offset: int = 0
    """In the arena."""
    written: int = -1
    """The last wave, so far, that writes it."""
    first: int = -1
    last: int = -1
    """The first and the last wave that use it."""


class View(NamedTuple):
    buffer: Buffer
    offset: int  # in bytes
    layout: Layout

    def may_overlap(self, other: "View") -> bool:
        """Inputs may overlap each other, and in another way at each call."""
        return self.buffer is other.buffer or (self.buffer.given and other.buffer.given)


def whole(buffer: Buffer) -> View:
    return View(buffer, 0, buffer.layout)


def lay_out(buffers: Iterable[Buffer]) -> int:
    """Give each buffer the lowest offset that is free during its waves. Return the bytes in all."""
    live: list[tuple[int, int, int]] = []
    size = 0
    for buffer in sorted(buffers, key=lambda buffer: buffer.first):
        live = [block for block in live if block[2] >= buffer.first]
        length, offset = round_up(buffer.layout.size * buffer.layout.itemsize, _ALIGNMENT), 0
        for start, end, _ in live:
            if start - offset >= length:
                break
            offset = end
        bisect.insort(live, (offset, offset + length, buffer.last))
        buffer.offset, size = offset, max(size, offset + length)
    return size


def aligned(size: int, new: Callable[..., NDArray[np.uint8]] = np.empty) -> NDArray[np.uint8]:
    memory = new(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size]


def memory_at(address: int, layout: Layout) -> NDArray[np.uint8]:
    """The bytes that an array reaches, given its first value's address. Its owner must live on."""
    low, high = layout.reach
    return np.ctypeslib.as_array((ctypes.c_uint8 * (high - low)).from_address(address + low))


class Arena(NamedTuple):
    words: NDArray[np.int64]
    address: int


class Arenas:
    """Lends each call an arena, and keeps as many as were ever in use at once.

    All compiled graphs share this, so many shapes cost no more than the largest. It takes no lock,
    which a fork could leave held.
    """

    def __init__(self) -> None:
        self._spare: list[Arena] = []

    def borrow(self, size: int) -> Arena:
        try:
            if (arena := self._spare.pop()).words.nbytes >= size:
                return arena
            del arena
        except IndexError:
            pass
        words = aligned(size).view(np.int64)
        return Arena(words, words.ctypes.data)

    def give_back(self, arena: Arena) -> None:
        self._spare.append(arena)


_shared: weakref.WeakValueDictionary[None, Arenas] = weakref.WeakValueDictionary()


def arenas() -> Arenas:
    """The shared pool, which goes when the last graph that holds it does."""
    return _shared.setdefault(None, Arenas())
