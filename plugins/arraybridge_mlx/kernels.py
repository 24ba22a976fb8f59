"""MLX's fused kernels. arraybridge keeps its own conventions around them."""

from contextlib import suppress
from functools import partial

import mlx.core as mx

import arraybridge as ab


def attention(
    q: mx.array, k: mx.array, v: mx.array, *, mask: mx.array | None, causal: bool, scale: float
) -> mx.array:
    if q.ndim == 3:
        return attention(q[None], k[None], v[None], mask=mask, causal=causal, scale=scale)[0]
    if q.ndim != 4:
        return NotImplemented
    hidden = "causal" if causal else mask
    attend = partial(mx.fast.scaled_dot_product_attention, scale=scale, mask=hidden)
    # Where MLX has no fused kernel, as on the CPU, it would round the scores to half precision.
    with suppress(ValueError):
        if q.itemsize == 2:
            return attend(q, k, v, force_fused=True)
    return attend(*[x.astype(mx.float32) for x in (q, k, v)]).astype(q.dtype)


def linear(x: mx.array, weight: mx.array, bias: mx.array | None) -> mx.array:
    """Spares half precision a wide copy of the weight."""
    if x.itemsize > 2:
        return NotImplemented
    return x @ weight if bias is None else mx.addmm(bias, x, weight)


KERNELS = {
    "linear": ab.Kernel(linear),
    "attention": ab.Kernel(attention, ordinary=True),
    "rms_norm": ab.Kernel(lambda x, weight, eps: mx.fast.rms_norm(x, weight, eps), ordinary=True),
    "layer_norm": ab.Kernel(lambda x, w, b, eps: mx.fast.layer_norm(x, w, b, eps), ordinary=True),
}
