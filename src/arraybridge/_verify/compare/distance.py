"""How far apart two arrays are, row by row, so that one huge token does not hide the others."""

import math
from collections.abc import Iterator
from itertools import permutations

import numpy as np

_SHORTEST = 16
"""Axes are merged until a row has this many values, since the norm of fewer is a matter of luck."""


def row_norms(x: np.ndarray) -> np.ndarray:
    """The length of each row, over its finite values."""
    axes = next((n for n in range(1, x.ndim) if math.prod(x.shape[-n:]) >= _SHORTEST), x.ndim)
    size = np.abs(wide(x)).reshape(-1, math.prod(x.shape[x.ndim - axes :]))
    size = np.where(np.isfinite(size), size, 0)
    largest = size.max(axis=1, keepdims=True, initial=np.finfo(np.float64).tiny)
    return largest[:, 0] * np.linalg.norm(size / largest, axis=1)


def wide(x: np.ndarray) -> np.ndarray:
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def apart(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The distance of each pair of rows. It is infinite where only one value is not finite."""
    a, b = wide(a), wide(b)
    gap = a - b
    if np.isfinite(gap).all():
        return row_norms(gap)
    unlike = ~np.isfinite(gap) & (a != b) & ~(np.isnan(a) & np.isnan(b))
    return np.where(row_norms(unlike) > 0, np.inf, row_norms(gap))


def scale_of(x: np.ndarray) -> np.ndarray:
    """What each row's error is measured by. A row that nearly cancels goes by the usual one."""
    norms = row_norms(x)
    return np.maximum(norms, max(float(np.median(norms)) / 4, np.finfo(np.float64).tiny))


def relative(got: np.ndarray, want: np.ndarray) -> float:
    """The worst row's distance as a share of its length."""
    return float(np.max(apart(got, want) / scale_of(want)))


def views(x: np.ndarray, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """The ways in which an array may hold the same as one of another shape."""
    if x.shape == shape:
        yield x
        return
    if x.size == math.prod(shape):
        yield x.reshape(shape)
        if len(shape) == x.ndim <= 5:  # such as channels last, or the sequence first
            turned = (x.transpose(order) for order in permutations(range(x.ndim)))
            yield from (y for y in turned if y.shape == shape)
        return
    # One side may compute once what the other repeats for each row of a batch.
    for axis in range(x.ndim - 1):
        if x.size and (x == x.take([0], axis)).all():
            x = x.take([0], axis)
    while x.ndim > len(shape) and x.shape[0] == 1:
        x = x[0]
    ends = zip(x.shape[::-1], shape[::-1], strict=False)
    if x.ndim <= len(shape) and x.shape[-1:] == shape[-1:] and all(n in (1, m) for n, m in ends):
        yield np.broadcast_to(x, shape)
