"""Long attention as a loop of the compiled program, so that memory is linear in the sequence.

The portable body takes queries in blocks too, but XLA would run them all at once, and a gradient
would keep the scores of each.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

import arraybridge as ab

from .compiled import compiled

_SCORES_AT_ONCE = 1 << 21
"""Bounds a block's memory: 8 MiB in float32."""
_FEWEST_QUERIES = 64
"""A thinner block would spend its time reading the keys."""


def prepare(
    q: Array, k: Array, v: Array, *, mask: Array | None, causal: bool, scale: float
) -> Callable[..., Array]:
    """Decline a call that is one block, or whose sizes are symbols."""
    queries, scores_each = q.shape[-2], math.prod(q.shape[:-2]) * k.shape[-2]
    if not isinstance(scores_each * queries, int):
        return NotImplemented
    blocks = -(-queries // max(_SCORES_AT_ONCE // scores_each, _FEWEST_QUERIES))
    if blocks == 1:
        return NotImplemented
    return partial(_compiled, causal=causal, scale=scale, blocks=blocks)


def _in_blocks(
    q: Array, k: Array, v: Array, mask: Array | None, *, causal: bool, scale: float, blocks: int
) -> Array:
    """Run the portable body on one block of queries after another."""
    queries, keys = q.shape[-2], k.shape[-2]
    step = -(-queries // blocks)

    @jax.checkpoint
    def block(start: Array) -> Array:
        visible = mask
        if mask is not None and mask.shape[-2] != 1:
            visible = lax.dynamic_slice_in_dim(mask, start, step, axis=-2)
        if causal:
            last = jnp.arange(step)[:, None] + (start + keys - queries)
            earlier = jnp.arange(keys) <= last
            visible = earlier if visible is None else visible & earlier
        rows = lax.dynamic_slice_in_dim(q, start, step, axis=-2)
        return ab.portable(ab.attention, rows, k, v, mask=visible, causal=False, scale=scale)

    def write(number: Array, result: Array) -> Array:
        start = jnp.minimum(number * step, queries - step)  # the last block overlaps
        return lax.dynamic_update_slice_in_dim(result, block(start), start, axis=-2)

    return lax.fori_loop(0, blocks, write, jnp.zeros_like(q, shape=(*q.shape[:-1], v.shape[-1])))


_compiled = compiled("attention", _in_blocks)
KERNELS = {"attention": ab.Kernel(prepare=prepare)}
