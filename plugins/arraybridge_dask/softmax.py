"""How softmax divides into blocks, also where one row is more than a block can hold."""

import math
from functools import partial

import dask.array as da
import numpy as np

import arraybridge as ab

from .blocks import block_limit, each_block, numbered
from .products import Run

Axis = int | tuple[int, ...]


def softmax(name: str, run: Run, x: da.Array, axis: Axis, *, where: da.Array | None) -> da.Array:
    axes, along = numbered(x.ndim), axis if isinstance(axis, tuple) else (axis,)
    operands = (x, axes), (where, numbered(0 if where is None else where.ndim))
    row = [axes[i] for i in along]
    fits = math.prod(x.shape[i] for i in along) * x.itemsize <= block_limit()
    if fits or all(x.numblocks[i] == 1 for i in along):
        return each_block(name, partial(_rows, run, axis), axes, x.dtype, *operands, whole=row)

    # Each block gives its maximum and its sum of exponentials, and a tree joins those.
    parts = each_block(name, partial(_tally, along), axes, _TALLY, *operands, reduced=row)
    tally = da.reduction(
        parts, _join, _join, axis=along, keepdims=True, dtype=_TALLY, name=name,
        meta=np.empty((0,) * x.ndim, _TALLY),
    )  # fmt: skip
    finish = partial(_normalise, name == "log_softmax")
    return each_block(name, finish, axes, x.dtype, *operands, (tally, axes))


def _rows(run: Run, axis: Axis, x: np.ndarray, where: np.ndarray | None) -> np.ndarray:
    return run(x, axis, where=where)


_TALLY = np.dtype([("top", np.float64), ("sum", np.float64)])


def _visible(x: np.ndarray, where: np.ndarray | None) -> np.ndarray:
    wide = x.astype(np.float64)
    return wide if where is None else np.where(where, wide, -np.inf)


def _tallied(tops: np.ndarray, sums: np.ndarray | float, axis: Axis) -> np.ndarray:
    top = tops.max(axis, keepdims=True, initial=-np.inf)
    tally = np.empty(top.shape, _TALLY)
    shifted = tops - np.where(top == -np.inf, 0, top)
    tally["top"], tally["sum"] = top, (np.exp(shifted) * sums).sum(axis, keepdims=True)
    return tally


def _tally(axis: Axis, x: np.ndarray, where: np.ndarray | None) -> np.ndarray:
    return ab.quiet().run(_tallied, _visible(x, where), 1.0, axis)


def _join(tallies: np.ndarray, axis: Axis, keepdims: bool) -> np.ndarray:
    return ab.quiet().run(_tallied, tallies["top"], tallies["sum"], axis)


def _normalise(log: bool, x: np.ndarray, where: np.ndarray | None, tally: np.ndarray) -> np.ndarray:
    def formula() -> np.ndarray:
        shifted = x.astype(np.float64) - tally["top"]
        result = shifted - np.log(tally["sum"]) if log else np.exp(shifted) / tally["sum"]
        if where is not None:
            result = np.where(where, result, -np.inf if log else 0)
        return result.astype(x.dtype)

    return ab.quiet().run(formula)
