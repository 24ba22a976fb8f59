"""XLA's own convolution and pooling. It fuses the bodies of the norms and activations by itself."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

import arraybridge as ab

from .compiled import compiled

Sizes = tuple[int, ...]

_LONGEST_RUN = 8192
"""XLA may add a window's terms one by one. With more equal ones it would leave the error bound."""
_MOST_TAPS = 256
"""With groups, XLA's CPU convolution is many times slower than the body, which has a step for each
tap. More steps than this take too long to compile."""


def _widened(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _conv(
    x: Array, weight: Array, bias: Array | None, *,
    stride: Sizes, padding: Sizes, dilation: Sizes, groups: int,
) -> Array:  # fmt: skip
    if groups > 1 and jax.default_backend() == "cpu" and math.prod(weight.shape[2:]) <= _MOST_TAPS:
        settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        return ab.portable("conv", x, weight, bias, **settings)
    weight, pads = _widened(weight), [(pad, pad) for pad in padding]
    result = lax.conv_general_dilated(
        _widened(x), weight, stride, pads, rhs_dilation=dilation, feature_group_count=groups
    )
    shift = jnp.zeros(len(weight), weight.dtype) if bias is None else bias
    if any(padding):  # XLA may skip it, though zero times a NaN or infinite weight is NaN
        shift += lax.stop_gradient(weight).sum(tuple(range(1, x.ndim))) * 0
    return (result + shift.reshape(-1, *(1,) * len(stride))).astype(x.dtype)


def _windows(
    size: Sizes, stride: Sizes, padding: Sizes
) -> tuple[Sizes, Sizes, list[tuple[int, int]]]:
    return (1, 1, *size), (1, 1, *stride), [(pad, pad) for pad in (0, 0, *padding)]


def _max_pool(x: Array, size: Sizes, *, stride: Sizes, padding: Sizes) -> Array:
    return lax.reduce_window(x, -math.inf, lax.max, *_windows(size, stride, padding))


def _avg_pool(x: Array, size: Sizes, *, stride: Sizes, padding: Sizes) -> Array:
    if math.prod(size) > _LONGEST_RUN:
        return ab.portable("avg_pool", x, size, stride=stride, padding=padding)
    sums = lax.reduce_window(_widened(x), 0.0, lax.add, *_windows(size, stride, padding))
    return (sums / math.prod(size)).astype(x.dtype)


KERNELS = {
    "conv": ab.Kernel(compiled("conv", _conv)),
    "max_pool": ab.Kernel(compiled("max_pool", _max_pool)),
    "avg_pool": ab.Kernel(compiled("avg_pool", _avg_pool)),
}
