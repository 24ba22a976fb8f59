"""Every operation as a plan of blocks. A plan's first argument does the work on one block.

A plan names each operand and setting that it knows, and takes no ``*args`` or ``**kwargs``. It is
then never offered a call with another, which might not divide into blocks in the same way.
"""

import math
from collections.abc import Callable
from functools import partial

import dask.array as da
import numpy as np

import arraybridge as ab

from . import products
from .blocks import Operand, each_block, numbered
from .products import Run
from .softmax import softmax


def _silu(run: Run, x: da.Array) -> da.Array:
    axes = numbered(x.ndim)
    return each_block("silu", run, axes, x.dtype, (x, axes))


def _gelu(run: Run, x: da.Array, *, approximate: bool) -> da.Array:
    axes = numbered(x.ndim)
    return each_block("gelu", partial(run, approximate=approximate), axes, x.dtype, (x, axes))


def _layer_norm(
    run: Run, x: da.Array, weight: da.Array | None, bias: da.Array | None, *, eps: float
) -> da.Array:
    return _each_row("layer_norm", partial(run, eps=eps), x, [weight, bias])


def _rms_norm(run: Run, x: da.Array, weight: da.Array | None, *, eps: float) -> da.Array:
    return _each_row("rms_norm", partial(run, eps=eps), x, [weight])


def _each_row(name: str, run: Run, x: da.Array, vectors: list[da.Array | None]) -> da.Array:
    axes = numbered(x.ndim)
    operands = (x, axes), *[(vector, axes[-1:]) for vector in vectors]
    return each_block(name, run, axes, x.dtype, *operands, whole=axes[-1:])


def _rope(
    run: Run, x: da.Array, positions: da.Array, *, base: float, interleaved: bool
) -> da.Array:
    axes = (*numbered(x.ndim - 1), "width")
    operands = (x, axes), (positions, numbered(positions.ndim))
    turn = partial(run, base=base, interleaved=interleaved)
    return each_block("rope", turn, axes, x.dtype, *operands, whole=["width"])


def _attention(
    run: Run,
    q: da.Array,
    k: da.Array,
    v: da.Array,
    *,
    mask: da.Array | None,
    causal: bool,
    scale: float,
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

    def named(x: da.Array | None, *last: str) -> Operand:
        return x, (() if x is None else (*numbered(x.ndim - 3), *last))

    lead = numbered(q.ndim - 3)
    return each_block(
        "attention", partial(_attend, run, queries, causal, scale),
        (*lead, "head", "query", "value"), q.dtype,
        named(q, "head", "query", "width"), named(k, key_head, "key", "width"),
        named(v, key_head, "key", "value"), named(mask, "head", "query", "key"),
        (numbers, ("query",)), whole=whole,
    )  # fmt: skip


def _attend(
    run: Run, queries: int, causal: bool, scale: float,
    q: np.ndarray, k: np.ndarray, v: np.ndarray, mask: np.ndarray | None,
    numbers: np.ndarray | None,
) -> np.ndarray:  # fmt: skip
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
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "gelu": _gelu,
    "silu": _silu,
}

KERNELS = {
    op: ab.Kernel(partial(plan, getattr(ab, op)), narrow_weights=True) for op, plan in PLANS.items()
}
