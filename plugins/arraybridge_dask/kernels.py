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

from . import images, products
from .blocks import Operand, each_block, numbered
from .products import Run
from .softmax import softmax


def _elementwise(name: str, run: Run, x: da.Array) -> da.Array:
    axes = numbered(x.ndim)
    return each_block(name, run, axes, x.dtype, (x, axes))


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
    run: Run, x: da.Array, positions: da.Array, *, base: float, interleaved: bool,
    frequencies: da.Array | None = None,
) -> da.Array:  # fmt: skip
    def turn(x: np.ndarray, positions: np.ndarray, frequencies: np.ndarray | None) -> np.ndarray:
        return run(x, positions, base=base, interleaved=interleaved, frequencies=frequencies)

    axes = (*numbered(x.ndim - 1), "width")
    operands = (x, axes), (positions, numbered(positions.ndim)), (frequencies, ("pair",))
    return each_block("rope", turn, axes, x.dtype, *operands, whole=["width"])


def _top_k(run: Run, x: da.Array, k: int) -> tuple[da.Array, da.Array]:
    lead = numbered(x.ndim - 1)
    rows, out = (x, (*lead, "width")), (*lead, "rank")
    ranks = da.arange(k, chunks=((k,),)), ("rank",)  # gives the new axis its size
    indices = each_block("top_k", lambda x, _: run(x, k)[1], out, np.dtype(np.intp), rows, ranks)
    take = partial(np.take_along_axis, axis=-1)
    return each_block("top_k", take, out, x.dtype, rows, (indices, out)), indices


def _cross_entropy(
    run: Run, logits: da.Array, labels: da.Array, *, where: da.Array | None
) -> da.Array:
    def losses(logits: np.ndarray, labels: np.ndarray, where: np.ndarray | None) -> np.ndarray:
        good = (labels >= 0) & (labels < logits.shape[-1])
        result = run(logits, np.where(good, labels, 0), where=where)
        result[~good if where is None else ~good & where] = np.nan
        return result

    lead = numbered(labels.ndim)
    shown = where, numbered(0 if where is None else where.ndim)
    operands = (logits, (*lead, "class")), (labels, lead), shown
    return each_block("cross_entropy", losses, lead, logits.dtype, *operands)


def _attention(
    run: Run,
    q: da.Array,
    k: da.Array,
    v: da.Array,
    *,
    mask: da.Array | None,
    causal: bool,
    scale: float,
    bias: da.Array | None = None,
    window: int | None = None,
    softcap: float | None = None,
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
    run = partial(run, causal=causal, scale=scale, window=window, softcap=softcap)
    return each_block(
        "attention", partial(_attend, run, queries),
        (*lead, "head", "query", "value"), q.dtype,
        named(q, "head", "query", "width"), named(k, key_head, "key", "width"),
        named(v, key_head, "key", "value"), named(mask, "head", "query", "key"),
        named(bias, "head", "query", "key"), (numbers, ("query",)), whole=whole,
    )  # fmt: skip


def _attend(
    run: Run, queries: int, q: np.ndarray, k: np.ndarray, v: np.ndarray,
    mask: np.ndarray | None, bias: np.ndarray | None, numbers: np.ndarray | None,
) -> np.ndarray:  # fmt: skip
    if numbers is not None and len(numbers):
        # Leave out the keys after this block's last query, so that it lines up with the last key.
        stop = max(k.shape[-2] - (queries - 1 - numbers[-1]), 0)
        k, v = k[..., :stop, :], v[..., :stop, :]
        mask, bias = (None if x is None else x[..., :stop] for x in (mask, bias))
    lead = np.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])
    q, k, v = (np.broadcast_to(x, lead + x.shape[-3:]) for x in (q, k, v))
    return run(q, k, v, mask=mask, bias=bias)


PLANS: dict[str, Callable[..., object]] = {
    "matmul": products.matmul,
    "linear": products.linear,
    "quantized_linear": products.quantized_linear,
    "embedding": products.embedding,
    "expert_linear": products.expert_linear,
    "top_k": _top_k,
    "cross_entropy": _cross_entropy,
    "rope": _rope,
    "attention": _attention,
    **{op: partial(softmax, op) for op in ("softmax", "log_softmax")},
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "gelu": _gelu,
    **{op: partial(_elementwise, op) for op in ("silu", "relu", "sigmoid")},
    **images.PLANS,
}

KERNELS = {
    op: ab.Kernel(partial(plan, getattr(ab, op)), narrow_weights=True) for op, plan in PLANS.items()
}
