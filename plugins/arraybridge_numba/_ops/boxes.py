"""Tasks that are boxes: each takes a range of every axis of some nested loops."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._plan import Plan, ceil_div
from .._simd import Pointer, Value, minimum


class Range(NamedTuple):
    start: Value
    stop: Value
    size: Value  # of the whole axis


def cut_boxes(plan: Plan, sizes: Sequence[int], cost: float) -> tuple[NDArray[np.int64], int]:
    """Return a table for `box`, and the number of tasks. ``cost`` is that of one element.

    Inner axes are cut only where one step of the outer ones is too much for a task.
    """
    left, shares = plan.batch(math.prod(sizes), cost), []
    for size in reversed(sizes):
        shares.append(ceil_div(size, ceil_div(size, left)))
        left = ceil_div(left, size)
    pairs = [(size, share) for size, share in zip(reversed(sizes), shares, strict=True)]
    return np.array(pairs, np.int64).ravel(), math.prod(ceil_div(*pair) for pair in pairs)


def box(table: Pointer, task: Value, axes: int) -> list[Range]:
    """Return a task's range of each axis, outermost first."""
    ranges = []
    for axis in range(axes):
        size, share = table[2 * axis], table[2 * axis + 1]
        parts = (size + share - 1) // share
        start, task = task % parts * share, task // parts
        ranges.append(Range(start, minimum(start + share, size), size))
    return ranges[::-1]
