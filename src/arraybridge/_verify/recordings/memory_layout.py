"""How an array lies in memory. Kernels choose by it, so a replay lays its operands out alike."""

import math
from typing import NamedTuple

import numpy as np

from ..._backends.targets import Placement
from ..._backends.transfer import from_host
from ..._base.types import Array

_GAPS = 1 << 22
"""Gaps may add this many values, or eight times the array's own; larger ones are narrowed."""


class Layout(NamedTuple):
    strides: tuple[int, ...]
    """In values, not bytes."""
    aligned: bool = True
    writable: bool = True


def layout_of(x: np.ndarray) -> Layout:
    return Layout(tuple(s // x.itemsize for s in x.strides), x.flags.aligned, x.flags.writeable)


def memory_order(strides: tuple[int, ...]) -> list[int]:
    """The axes, from the one with the longest stride to the one with the shortest."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def lay_out(values: np.ndarray, layout: Layout, place: Placement) -> Array:
    """A copy of ``values`` on a target, as a view with the same order, gaps and repeats."""
    if values.size <= 1:
        return from_host(values, place, copy=True)
    xp, strides = place.library.xp, layout.strides
    core = values[tuple(slice(None if stride else 1) for stride in strides)]
    flipped = tuple(a for a, stride in enumerate(strides) if stride < 0 and core.shape[a] > 1)
    # Axes of one value go first, as their strides mean nothing.
    order = sorted(memory_order(strides), key=lambda axis: core.shape[axis] > 1)
    dense = np.flip(core, flipped).transpose(order)
    shape, step = _surroundings(dense.shape, [abs(strides[axis]) for axis in order])
    window = (*map(slice, dense.shape[:-1]), slice(0, dense.shape[-1] * step, step))

    native = np.ndarray in place.library.backend.array_types
    shift = int(native and not layout.aligned)
    memory = np.zeros(math.prod(shape) * values.itemsize + shift, np.uint8)
    whole = memory[shift:].view(values.dtype).reshape(shape)
    whole[window] = dense
    whole.flags.writeable = layout.writable or not native

    x = from_host(whole, place, copy=False)
    with place.library.backend.device_scope(x):
        if shape != dense.shape:
            x = x[window]
        if order != sorted(order):
            x = xp.permute_dims(x, tuple(np.argsort(order).tolist()))
        if flipped:
            x = xp.flip(x, axis=flipped)
        return x if core.shape == values.shape else xp.broadcast_to(x, values.shape)


def _surroundings(shape: tuple[int, ...], strides: list[int]) -> tuple[tuple[int, ...], int]:
    """The shape of a dense array that has such a view, and the view's step in the last axis."""
    step = strides[-1] if shape[-1] > 1 else 1
    least = [*shape[:-1], shape[-1] * step]
    whole, below = list(least), 1
    for axis in range(len(shape) - 1, 0, -1):
        if shape[axis - 1] > 1:
            whole[axis] = max(strides[axis - 1] // below, least[axis])
        below *= whole[axis]
    if math.prod(whole) <= 8 * math.prod(shape) + _GAPS:
        return tuple(whole), step
    step = min(step, 2)
    return (*shape[:-1], shape[-1] * step + 1), step
