"""top_k as XLA's own, and expert_linear as a loop of the compiled program."""

import math
from collections.abc import Callable
from functools import partial, wraps

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import max_dim, min_dim

import arraybridge as ab

from .compiled import compiled


def _top_k(x: Array, k: int) -> tuple[Array, Array]:
    keys = lax.stop_gradient(x)
    if jnp.issubdtype(x.dtype, jnp.floating):
        # XLA orders zeros and NaN by their sign. Comparing floats would take subnormals for zero.
        keys = keys.astype(jnp.promote_types(x.dtype, jnp.float32))
        zero = lax.bitcast_convert_type(keys, f"int{8 * keys.dtype.itemsize}") << 1 == 0
        keys = jnp.where(jnp.isnan(keys), jnp.nan, jnp.where(zero, 0, keys))
    indices = lax.top_k(keys, k)[1]
    return jnp.take_along_axis(x, indices, -1), indices


def _product(tiles: Array, matrices: Array) -> Array:
    wide = jnp.promote_types(tiles.dtype, jnp.float32)
    return tiles.astype(wide) @ matrices.astype(wide)


@jax.custom_jvp
def _tile_products(tiles: Array, weights: Array, chosen: Array) -> Array:
    """Tiles that have no expert are skipped, and one matrix at a time is read.

    The branch also keeps XLA from widening all the weights before the loop.
    """

    def one(tile: Array, expert: Array) -> Array:
        return _product(tile, weights[expert]).astype(tile.dtype)

    def unless_spare(pair: tuple[Array, Array]) -> Array:
        zeros = jnp.zeros_like(pair[0], shape=(tiles.shape[1], weights.shape[2]))
        return lax.cond(pair[1] < len(weights), one, lambda *_: zeros, *pair)

    return lax.map(unless_spare, (tiles, chosen))


@_tile_products.defjvp
def _tangent(given: tuple[Array, ...], changes: tuple[Array, ...]) -> tuple[Array, Array]:
    """Going back through the loop would add a gradient of all the weights for each tile."""
    (tiles, weights, chosen), (of_tiles, of_weights, _) = given, changes
    take = partial(jnp.take, indices=chosen, axis=0, fill_value=0)
    change = _product(of_tiles, take(weights)) + _product(tiles, take(of_weights))
    return _tile_products(*given), change.astype(tiles.dtype)


def _expert_linear(x: Array, weights: Array, experts: Array) -> Array:
    """Each expert's rows are padded to whole tiles, which at most doubles them."""
    rows, count = math.prod(experts.shape), weights.shape[0]
    given = experts.reshape(rows).astype(int)
    good = (given >= 0) & (given < count)
    ids, height = jnp.where(good, given, 0), (rows + count - 1) // count
    most = (rows + min_dim(rows, count) * (height - 1)) // height
    most, height = max_dim(most, 1), max_dim(height, 1)  # JAX cannot work that out for symbols
    sizes = jnp.bincount(ids, length=count)
    tiles_each = (sizes + height - 1) // height
    ends = jnp.cumsum(tiles_each)
    # Where the expert's first tile starts, less where its first row stands in sorted order.
    shifts = (ends - tiles_each) * height - (jnp.cumsum(sizes) - sizes)
    slots = jnp.argsort(jnp.argsort(ids)) + shifts[ids]
    padded = (
        jnp.zeros_like(x, shape=(most * height, x.shape[-1])).at[slots].set(x.reshape(rows, -1))
    )
    chosen = (jnp.arange(most)[:, None] >= ends).sum(1)
    products = _tile_products(padded.reshape(most, height, -1), weights, chosen)
    result = jnp.where(good[:, None], products.reshape(most * height, -1)[slots], jnp.nan)
    return result.reshape(*experts.shape, -1)


def _kernel(name: str, body: Callable[..., object]) -> ab.Kernel:
    return ab.Kernel(wraps(body)(compiled(name, body)), narrow_weights=True)


KERNELS = {
    "top_k": _kernel("top_k", _top_k),
    "expert_linear": _kernel("expert_linear", _expert_linear),
}
