"""How the operations on images divide into blocks."""

import math
from collections.abc import Callable
from functools import partial

import dask.array as da
import numpy as np

from .blocks import Axes, Operand, each_block, merged, numbered, with_whole
from .products import Run

Sizes = tuple[int, ...]


def _axes(x: da.Array) -> Axes:
    return ("batch", "channel", *numbered(x.ndim - 2))


def _overlapping(
    x: da.Array, spans: Sizes, stride: Sizes, padding: Sizes, outside: float
) -> tuple[da.Array, Sizes, dict[str, tuple[float, ...]]]:
    """Blocks that hold whole windows, the padding that is left to do, and the result's chunks."""
    left = list(padding)
    chunks: dict[str, tuple[float, ...]] = {}
    for axis, (span, step, pad) in enumerate(zip(spans, stride, padding, strict=True), 2):
        count = (x.shape[axis] + 2 * pad - span) // step + 1
        each = -(-max(*x.chunks[axis], span) // step)
        name = _axes(x)[axis]
        if x.numblocks[axis] == 1 or math.isnan(count) or each >= count:
            x, chunks[name] = merged(x, axis), (count,)
            continue
        before = (slice(None),) * axis
        if pad:
            cut = (*x.chunks[:axis], (pad,), *x.chunks[axis + 1 :])
            first = merged(x[(*before, slice(0, 1))], axis)
            edge = first.map_blocks(_edge, axis, pad, outside, chunks=cut, meta=x._meta)
            x = da.concatenate([edge, x, edge], axis, allow_unknown_chunksizes=True)
        runs = [(start, min(each, count - start)) for start in range(0, count, each)]
        parts = [x[(*before, slice(i * step, (i + n - 1) * step + span))] for i, n in runs]
        x = da.concatenate([merged(p, axis) for p in parts], axis, allow_unknown_chunksizes=True)
        left[axis - 2], chunks[name] = 0, tuple(n for _, n in runs)
    return x, tuple(left), chunks


def _edge(block: np.ndarray, axis: int, width: int, value: float) -> np.ndarray:
    return np.full((*block.shape[:axis], width, *block.shape[axis + 1 :]), value, block.dtype)


def _conv(
    run: Run, x: da.Array, weight: da.Array, bias: da.Array | None, *,
    stride: Sizes, padding: Sizes, dilation: Sizes, groups: int,
) -> da.Array:  # fmt: skip
    axes = _axes(x)
    spans = tuple((n - 1) * gap + 1 for n, gap in zip(weight.shape[2:], dilation, strict=True))
    x, padding, chunks = _overlapping(with_whole(x, axes, ["channel"]), spans, stride, padding, 0)
    return each_block(
        "conv", partial(run, stride=stride, padding=padding, dilation=dilation, groups=groups),
        ("batch", "filter", *axes[2:]), x.dtype, (x, axes),
        (weight, ("filter", *(f"filter {name}" for name in axes[1:]))), (bias, ("filter",)),
        whole=["filter"] * (groups > 1), resized=chunks,
    )  # fmt: skip


def _pool(
    name: str, outside: float, run: Run, x: da.Array, size: Sizes, *, stride: Sizes, padding: Sizes
) -> da.Array:
    x, padding, chunks = _overlapping(x, size, stride, padding, outside)
    pool = partial(run, size=size, stride=stride, padding=padding)
    return each_block(name, pool, _axes(x), x.dtype, (x, _axes(x)), resized=chunks)


def _with_vectors(x: da.Array, *vectors: da.Array | None) -> list[Operand]:
    return [(x, _axes(x)), *[(vector, ("channel",)) for vector in vectors]]


def _batch_norm(
    run: Run, x: da.Array, mean: da.Array, variance: da.Array, weight: da.Array | None,
    bias: da.Array | None, *, eps: float,
) -> da.Array:  # fmt: skip
    operands = _with_vectors(x, mean, variance, weight, bias)
    return each_block("batch_norm", partial(run, eps=eps), _axes(x), x.dtype, *operands)


def _group_norm(
    run: Run, x: da.Array, groups: int, weight: da.Array | None, bias: da.Array | None, *,
    eps: float,
) -> da.Array:  # fmt: skip
    """Each block holds whole images."""
    axes, normalise = _axes(x), partial(_grouped, run, groups, eps)
    operands = _with_vectors(x, weight, bias)
    return each_block("group_norm", normalise, axes, x.dtype, *operands, whole=axes[1:])


def _grouped(
    run: Run, groups: int, eps: float, x: np.ndarray, *vectors: np.ndarray | None
) -> np.ndarray:
    return run(x, groups, *vectors, eps=eps)


PLANS: dict[str, Callable[..., da.Array]] = {
    "conv": _conv,
    "max_pool": partial(_pool, "max_pool", -math.inf),
    "avg_pool": partial(_pool, "avg_pool", 0.0),
    "batch_norm": _batch_norm,
    "group_norm": _group_norm,
}
