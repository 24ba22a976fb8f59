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
_MOST_UNDER_A_WINDOW = 256
"""A block of queries reads this many keys more than the window holds."""


def prepare(
    q: Array, k: Array, v: Array, *, mask: Array | None, causal: bool, scale: float,
    bias: Array | None, window: int | None, softcap: float | None,
) -> Callable[..., Array]:  # fmt: skip
    """Decline a call that is one block, or whose sizes are symbols."""
    heads, queries, keys = math.prod(q.shape[:-2]), q.shape[-2], k.shape[-2]
    if not isinstance(heads * keys * queries, int):
        return NotImplemented
    step = max(_SCORES_AT_ONCE // (heads * min(keys, window or keys)), _FEWEST_QUERIES)
    blocks = -(-queries // (min(step, _MOST_UNDER_A_WINDOW) if window else step))
    if blocks == 1:
        return NotImplemented
    return partial(
        _compiled, causal=causal, scale=scale, window=window, softcap=softcap, blocks=blocks
    )


def _in_blocks(
    q: Array, k: Array, v: Array, mask: Array | None, bias: Array | None, *,
    causal: bool, scale: float, window: int | None, softcap: float | None, blocks: int,
) -> Array:  # fmt: skip
    """Run the portable body on one block of queries after another."""
    queries, keys = q.shape[-2], k.shape[-2]
    step = -(-queries // blocks)
    reach = min(keys, step + window - 1) if window else keys

    def part(x: Array, start: Array, size: int, axis: int) -> Array:
        return x if x.shape[axis] in (1, size) else lax.dynamic_slice_in_dim(x, start, size, axis)

    @jax.checkpoint
    def block(start: Array) -> Array:
        first = jnp.maximum(start + step + keys - queries - reach, 0)
        visible, added = (
            x if x is None else part(part(x, start, step, -2), first, reach, -1)
            for x in (mask, bias)
        )
        if causal:
            age = jnp.arange(step)[:, None] + (start + keys - queries - first) - jnp.arange(reach)
            earlier = (age >= 0) & (age < window) if window else age >= 0
            visible = earlier if visible is None else visible & earlier
        rows, near = part(q, start, step, -2), [part(x, first, reach, -2) for x in (k, v)]
        return ab.portable(
            ab.attention, rows, *near, mask=visible, scale=scale, bias=added, softcap=softcap
        )

    def write(number: Array, result: Array) -> Array:
        start = jnp.minimum(number * step, queries - step)  # the last block overlaps
        return lax.dynamic_update_slice_in_dim(result, block(start), start, axis=-2)

    return lax.fori_loop(0, blocks, write, jnp.zeros_like(q, shape=(*q.shape[:-1], v.shape[-1])))


_compiled = compiled("attention", _in_blocks)
KERNELS = {"attention": ab.Kernel(prepare=prepare)}
