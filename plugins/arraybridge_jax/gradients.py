"""Gradients from JAX's own transformation."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp


def value_and_grad(
    function: Callable[[Sequence[jax.Array]], jax.Array], arrays: Sequence[jax.Array]
) -> tuple[jax.Array, list[jax.Array]]:
    value, gradients = jax.value_and_grad(function)(list(arrays))
    # For a complex weight, JAX gives the conjugate of the direction in which the loss rises.
    return value, [jnp.conj(x) if jnp.iscomplexobj(x) else x for x in gradients]
