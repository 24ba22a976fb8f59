"""Long attention as a loop of the compiled program, so that memory is linear in the sequence.

The portable body takes queries in blocks too, but XLA would run them all at once, and a gradient
would keep the scores of each.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

_SCORES_AT_ONCE = 1 << 21
_FEWEST_QUERIES = 64


def in_blocks(
    body: Callable[..., Any], q: Any, k: Any, v: Any, *, mask: Any, causal: bool, scale: float
) -> Any:
    """Run the portable body of `attention` on one block of queries after another."""
    queries, keys = q.shape[-2], k.shape[-2]
    scores_each = math.prod(q.shape[:-2]) * keys
    step = queries
    if isinstance(scores_each * queries, int) and scores_each * queries:
        blocks = -(-queries // max(_SCORES_AT_ONCE // scores_each, _FEWEST_QUERIES))
        step = -(-queries // blocks)
    if step == queries:
        return body(q, k, v, mask=mask, causal=causal, scale=scale)

    @jax.checkpoint
    def block(start: Any) -> Any:
        visible = mask
        if mask is not None and mask.shape[-2] != 1:
            visible = lax.dynamic_slice_in_dim(mask, start, step, axis=-2)
        if causal:
            last = jnp.arange(step)[:, None] + (start + keys - queries)
            earlier = (jnp.arange(keys) <= last)[(None,) * (q.ndim - 2)]
            visible = earlier if visible is None else visible & earlier
        rows = lax.dynamic_slice_in_dim(q, start, step, axis=-2)
        return body(rows, k, v, mask=visible, causal=False, scale=scale)

    def write(number: Any, result: Any) -> Any:
        start = jnp.minimum(number * step, queries - step)  # the last block overlaps
        return lax.dynamic_update_slice_in_dim(result, block(start), start, axis=-2)

    return lax.fori_loop(0, blocks, write, jnp.zeros_like(q, shape=(*q.shape[:-1], v.shape[-1])))
