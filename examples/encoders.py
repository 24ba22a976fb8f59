"""What the image and speech models share: activations by name, and a transformer block."""

from functools import partial
from typing import Any

import arraybridge as ab

ACTIVATIONS = {
    "relu": ab.relu,
    "sigmoid": ab.sigmoid,
    "quick_gelu": lambda x: x * ab.sigmoid(1.702 * x),
    **dict.fromkeys(["silu", "swish"], ab.silu),
    **dict.fromkeys(["gelu", "gelu_python"], ab.gelu),
    **dict.fromkeys(
        ["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], partial(ab.gelu, approximate=True)
    ),
}


class Attention(ab.Module):
    def __init__(
        self, width: int, heads: int, *, bias: bool = True, key_bias: bool = False
    ) -> None:
        if width % heads:
            raise ValueError(f"{heads} attention heads do not divide a width of {width}")
        self.head_dim = width // heads
        self.q_proj, self.k_proj, self.v_proj = [
            ab.Linear(width, width, bias=has) for has in (bias, key_bias, bias)
        ]
        self.out_proj = ab.Linear(width, width)

    def __call__(self, x: Any, keys: Any, values: Any) -> Any:
        return self.out_proj(ab.merge_heads(ab.attention(self.queries(x), keys, values)))

    def queries(self, x: Any) -> Any:
        return ab.split_heads(self.q_proj(x), self.head_dim)

    def keys_and_values(self, x: Any) -> list[Any]:
        return [ab.split_heads(f(x), self.head_dim) for f in (self.k_proj, self.v_proj)]


class Block(ab.Module):
    """Attention in both directions and then an MLP, each with a norm before it."""

    def __init__(
        self, attention: Attention, inner: int, activation: str, eps: float = 1e-5
    ) -> None:
        width = attention.out_proj.out_features
        self.self_attn_layer_norm, self.self_attn = ab.LayerNorm(width, eps=eps), attention
        self.final_layer_norm = ab.LayerNorm(width, eps=eps)
        self.fc1, self.fc2 = ab.Linear(width, inner), ab.Linear(inner, width)
        self.activation = ACTIVATIONS[activation]

    def __call__(self, x: Any) -> Any:
        normed = self.self_attn_layer_norm(x)
        return self.feed_forward(
            x + self.self_attn(normed, *self.self_attn.keys_and_values(normed))
        )

    def feed_forward(self, x: Any) -> Any:
        return x + self.fc2(self.activation(self.fc1(self.final_layer_norm(x))))


def in_dtype_of(x: Any, weight: Any) -> Any:
    """A wider input would make every later step as wide."""
    return x if x.dtype == weight.dtype else ab.namespace(x).astype(x, weight.dtype)
