"""How the products and the table look-up divide into blocks."""

from collections.abc import Callable
from functools import partial

import dask.array as da
import numpy as np

import arraybridge as ab

from .blocks import Axes, Operand, each_block, numbered, summed

Run = Callable[..., np.ndarray]
"""Does an operation on NumPy blocks. It has the signature of a kernel."""


def matmul(run: Run, a: da.Array, b: da.Array) -> da.Array:
    rows, columns = ("row",) * (a.ndim > 1), ("column",) * (b.ndim > 1)
    left = (*numbered(a.ndim - 2), *rows, "inner")
    right = (*numbered(b.ndim - 2), "inner", *columns)
    out = (*numbered(max(a.ndim, b.ndim) - 2), *rows, *columns)
    return _product("matmul", run, out, (a, left), (b, right))


def linear(run: Run, x: da.Array, weight: da.Array, bias: da.Array | None) -> da.Array:
    lead = numbered(x.ndim - 1)
    operands = (x, (*lead, "inner")), (weight, ("inner", "column")), (bias, ("column",))
    return _product("linear", run, (*lead, "column"), *operands)


def _product(name: str, run: Run, out: Axes, *operands: Operand) -> da.Array:
    factors = [(x, axes) for x, axes in operands[:2] if x is not None]
    dtype = factors[0][0].dtype
    if all(x.numblocks[axes.index("inner")] == 1 for x, axes in factors):
        return each_block(name, run, out, dtype, *operands)
    # The inner axis may be the one that outgrows memory. Half precision rounds once, at the end.
    wide = np.dtype("float32") if dtype.name in ("float16", "bfloat16") else dtype
    part = partial(_partial_product, run, wide, len(operands) - 2)
    parts = each_block(name, part, ("inner", *out), wide, *factors, reduced=["inner"])
    total: Operand = (summed(parts, 0), out)
    return each_block(name, partial(_rounded, dtype), out, dtype, total, *operands[2:])


def _partial_product(
    run: Run, wide: np.dtype, biases: int, a: np.ndarray, b: np.ndarray
) -> np.ndarray:
    return run(a.astype(wide, copy=False), b.astype(wide, copy=False), *[None] * biases)[None]


def _rounded(dtype: np.dtype, total: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
    return ab.quiet().run(lambda: np.asarray(total if bias is None else total + bias, dtype))


def quantized_linear(
    run: Run, x: da.Array, codes: da.Array, scales: da.Array, bias: da.Array | None
) -> da.Array:
    lead = numbered(x.ndim - 1)
    return each_block(
        "quantized_linear", run, (*lead, "column"), x.dtype, (x, (*lead, "inner")),
        (codes, ("column", "code")), (scales, ("column", "group")), (bias, ("column",)),
    )  # fmt: skip


def embedding(run: Run, ids: da.Array, table: da.Array) -> da.Array:
    """Each block of the table gives the rows that it holds, so the table is never put together."""
    lead = numbered(ids.ndim)
    numbers = da.arange(table.shape[0], chunks=(table.chunks[0],))
    parts = each_block(
        "embedding", partial(_held_rows, run, table.shape[0]), ("id", *lead, "column"), table.dtype,
        (ids, lead), (table, ("id", "column")), (numbers, ("id",)), reduced=["id"],
    )  # fmt: skip
    return parts[0] if parts.shape[0] == 1 else summed(parts, 0)


def _held_rows(
    run: Run, count: int, ids: np.ndarray, table: np.ndarray, numbers: np.ndarray
) -> np.ndarray:
    ids = ids.astype(np.int64)
    if len(table):
        here = (ids >= numbers[0]) & (ids <= numbers[-1])
        rows = run(np.where(here, ids - numbers[0], 0), table)
        rows[~here] = 0
    else:
        rows = np.zeros((*ids.shape, table.shape[1]), table.dtype)
    rows[(ids < 0) | (ids >= count)] = np.nan
    return rows[None]


def expert_linear(run: Run, x: da.Array, weights: da.Array, experts: da.Array) -> da.Array:
    """Each block of the experts multiplies the rows that chose one of them."""
    lead = numbered(experts.ndim)
    numbers = da.arange(weights.shape[0], chunks=(weights.chunks[0],))
    parts = each_block(
        "expert_linear", partial(_held_experts, run, weights.shape[0]), ("id", *lead, "column"),
        x.dtype, (x, (*lead, "inner")), (weights, ("id", "inner", "column")), (experts, lead),
        (numbers, ("id",)), reduced=["id"],
    )  # fmt: skip
    return parts[0] if parts.shape[0] == 1 else summed(parts, 0)


def _held_experts(
    run: Run, count: int, x: np.ndarray, weights: np.ndarray, ids: np.ndarray, numbers: np.ndarray
) -> np.ndarray:
    ids, rows = ids.astype(np.int64), np.zeros((*ids.shape, weights.shape[2]), x.dtype)
    if len(weights):
        here = (ids >= numbers[0]) & (ids <= numbers[-1])
        rows[here] = run(x[here], weights, ids[here] - numbers[0])
    rows[(ids < 0) | (ids >= count)] = np.nan
    return rows[None]
