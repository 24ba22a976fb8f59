"""Every operation as a plan of blocks. A plan's first argument does the work on one block."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

import arraybridge as ab

from . import products
from .blocks import each_block, numbered
from .products import Run
from .softmax import softmax


def _elementwise(name: str, run: Run, x: da.Array, **settings: Any) -> da.Array:
    axes = numbered(x.ndim)
    return each_block(name, partial(run, **settings), axes, x.dtype, (x, axes))


def _norm(name: str, run: Run, x: da.Array, *vectors: da.Array | None, eps: float) -> da.Array:
    axes = numbered(x.ndim)
    operands = (x, axes), *[(vector, axes[-1:]) for vector in vectors]
    return each_block(name, partial(run, eps=eps), axes, x.dtype, *operands, whole=axes[-1:])


def _rope(run: Run, x: da.Array, positions: da.Array, **settings: Any) -> da.Array:
    axes = (*numbered(x.ndim - 1), "width")
    operands = (x, axes), (positions, numbered(positions.ndim))
    return each_block("rope", partial(run, **settings), axes, x.dtype, *operands, whole=["width"])


def _attention(
    run: Run, q: da.Array, k: da.Array, v: da.Array, *, mask: Any, causal: bool, scale: float
) -> da.Array:
    """Blocks of sequences, heads and queries each get all the keys that they may see."""
    heads, queries = q.shape[-3:-1]
    key_head = "head" if k.shape[-3] in (1, heads) else "key head"
    whole = ["head"] * (key_head != "head")
    numbers = None
    if causal and math.isnan(queries):
        whole.append("query")
    elif causal:
        numbers = da.arange(queries, chunks=(q.chunks[-2],))

    def named(x: Any, *last: str) -> Any:
        return x, (() if x is None else (*numbered(x.ndim - 3), *last))

    lead = numbered(q.ndim - 3)
    return each_block(
        "attention", partial(_attend, run, queries, causal, scale),
        (*lead, "head", "query", "value"), q.dtype,
        named(q, "head", "query", "width"), named(k, key_head, "key", "width"),
        named(v, key_head, "key", "value"), named(mask, "head", "query", "key"),
        (numbers, ("query",)), whole=whole,
    )  # fmt: skip


def _attend(run: Run, queries: int, causal: bool, scale: float, *blocks: Any) -> np.ndarray:
    q, k, v, mask, numbers = blocks
    if numbers is not None and len(numbers):
        # Leave out the keys after this block's last query, so that it lines up with the last key.
        stop = max(k.shape[-2] - (queries - 1 - numbers[-1]), 0)
        k, v, mask = k[..., :stop, :], v[..., :stop, :], None if mask is None else mask[..., :stop]
    lead = np.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])
    q, k, v = (np.broadcast_to(x, lead + x.shape[-3:]) for x in (q, k, v))
    return run(q, k, v, mask=mask, causal=causal, scale=scale)


PLANS: dict[str, Callable[..., da.Array]] = {
    "matmul": products.matmul,
    "linear": products.linear,
    "quantized_linear": products.quantized_linear,
    "embedding": products.embedding,
    "rope": _rope,
    "attention": _attention,
    **{op: partial(softmax, op) for op in ("softmax", "log_softmax")},
    **{op: partial(_norm, op) for op in ("layer_norm", "rms_norm")},
    **{op: partial(_elementwise, op) for op in ("gelu", "silu")},
}

KERNELS = {
    op: ab.Kernel(partial(plan, getattr(ab, op)), narrow_weights=True) for op, plan in PLANS.items()
}
