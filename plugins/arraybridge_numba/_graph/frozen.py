"""Weights that ``freeze=True`` lets a plan repack."""

from collections.abc import Sequence
from typing import Generic

import numpy as np

from arraybridge import Graph

from .._library import Array, Library
from .._plan import Repack
from .memory import Buffer, View, aligned, memory_at, whole


class Frozen(Generic[Array]):
    """A function's graphs share each repacked copy, which goes when the last of them does."""

    def __init__(self, graph: Graph, inputs: Sequence[Array], library: Library[Array]) -> None:
        self._library, self._shared = library, graph.shared
        pairs = zip(graph.inputs, inputs, strict=True)
        self._arrays = {value: x for value, x in pairs if value in graph.frozen}

    def __contains__(self, view: View) -> bool:
        return view.buffer.value in self._arrays

    def repacked(self, view: View | None, repack: Repack) -> View:
        assert view is not None
        assert view.buffer.value is not None
        x = self._arrays[view.buffer.value]
        source, target = (layout._replace(slot=0) for layout in (repack.source, repack.target))
        # Whoever holds the copy holds this object, and so the array, whose id cannot be reused.
        key = id(x), view.offset, source, target, repack.fill
        if (copy := self._shared.get(key)) is None:
            bits, (low, _) = f"u{source.itemsize}", source.reach
            memory = memory_at(self._library.address(x) + view.offset, source)
            strides = [stride * source.itemsize for stride in source.strides]
            copy = aligned(target.size * target.itemsize, np.zeros).view(bits).reshape(target.shape)
            repack.fill(np.ndarray(source.shape, bits, memory, -low, strides), copy)
            self._shared[key] = copy
        return whole(Buffer(target, kept=copy))
