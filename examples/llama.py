"""Llama and Mistral, such as HuggingFaceTB/SmolLM2-135M-Instruct, on any target.

`qwen` and `gemma` build on these parts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import arraybridge as ab
from hub import Config, read_config, weights_folder
from rotary import Rotary

ACTIVATIONS = {
    "silu": ab.silu,
    "gelu": ab.gelu,
    "gelu_pytorch_tanh": partial(ab.gelu, approximate=True),
}
SIZES = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
)


@dataclass
class Design:
    """The details in which the families differ."""

    windows: list[int | None]
    """For each layer, the number of tokens that a query sees. None is all."""
    ropes: list[Config] | None = None
    """For each layer, its rope's parameters, if the layers differ in them."""
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    head_norms: bool = False
    norm: Callable[..., ab.Module] = ab.RMSNorm
    scale: float | None = None
    softcap: float | None = None


class Attention(ab.Module):
    def __init__(self, c: Config, d: Design, depth: int) -> None:
        width, heads = c["hidden_size"], c["num_attention_heads"]
        key_heads = c.get("num_key_value_heads") or heads
        self.head_dim = size = c.get("head_dim") or width // heads
        if heads % key_heads:
            raise ValueError(f"num_key_value_heads ({key_heads}) must divide the {heads} heads")
        self.settings = {"scale": d.scale, "window": d.windows[depth], "softcap": d.softcap}
        self.rotary = Rotary(c, size, d.ropes and d.ropes[depth])
        self.q_proj = ab.Linear(width, heads * size, bias=d.qkv_bias)
        self.k_proj = ab.Linear(width, key_heads * size, bias=d.qkv_bias)
        self.v_proj = ab.Linear(width, key_heads * size, bias=d.qkv_bias)
        self.o_proj = ab.Linear(heads * size, width, bias=d.output_bias)
        self.q_norm, self.k_norm = [norm(c, d, size) if d.head_norms else None for _ in "qk"]

    def __call__(self, x: Any, positions: Any, keep: Any, cache: ab.KVCache) -> Any:
        q = ab.split_heads(self.q_proj(x), self.head_dim)
        k = ab.split_heads(self.k_proj(x), self.head_dim)
        v = ab.split_heads(self.v_proj(x), self.head_dim)
        if self.q_norm is not None:
            q, k = self.q_norm(q), self.k_norm(k)
        q, k = self.rotary(q, positions), self.rotary(k, positions)
        mixed, cache = cache.attend(q, k, v, keep=keep, **self.settings)
        return self.o_proj(ab.merge_heads(mixed)), cache


class MLP(ab.Module):
    def __init__(self, c: Config, d: Design) -> None:
        width, inner = c["hidden_size"], c["intermediate_size"]
        self.activation = c.get("hidden_act", "silu")
        self.gate_proj = ab.Linear(width, inner, bias=d.mlp_bias)
        self.up_proj = ab.Linear(width, inner, bias=d.mlp_bias)
        self.down_proj = ab.Linear(inner, width, bias=d.mlp_bias)

    def __call__(self, x: Any) -> Any:
        gate, up = self.gate_proj(x), self.up_proj(x)
        return self.down_proj(ACTIVATIONS[self.activation](gate) * up)


class Block(ab.Module):
    def __init__(self, c: Config, d: Design, depth: int) -> None:
        self.input_layernorm, self.self_attn = norm(c, d), Attention(c, d, depth)
        self.post_attention_layernorm, self.mlp = norm(c, d), MLP(c, d)

    def __call__(self, x: Any, positions: Any, keep: Any, cache: ab.KVCache) -> Any:
        mixed, cache = self.self_attn(self.input_layernorm(x), positions, keep, cache)
        x = x + mixed
        return x + self.mlp(self.post_attention_layernorm(x)), cache


class Llama(ab.Module):
    """Another family overrides `design`, and perhaps `block` and `embed`."""

    def __init__(self, c: Config) -> None:
        d = self.design(c)
        self.embed_tokens = ab.Embedding(c["vocab_size"], c["hidden_size"])
        self.layers = [self.block(c, d, depth) for depth in range(c["num_hidden_layers"])]
        self.norm = norm(c, d)
        if c.get("tie_word_embeddings"):
            self.lm_head = ab.Linear.from_weights(self.embed_tokens.weight, layout="out_in")
        else:
            self.lm_head = ab.Linear(c["hidden_size"], c["vocab_size"], bias=False)

    def design(self, c: Config) -> Design:
        if c.get("model_type") == "mistral":
            return Design(windows(c, lambda _: c["sliding_window"] is not None))
        bias, whole = c.get("attention_bias", False), [None] * c["num_hidden_layers"]
        return Design(whole, qkv_bias=bias, output_bias=bias, mlp_bias=c.get("mlp_bias", False))

    def block(self, c: Config, d: Design, depth: int) -> Block:
        return Block(c, d, depth)

    def __call__(self, ids: Any, keep: Any = None) -> Any:
        """Logits (batch, seq, vocab) for ids (batch, seq). ``keep`` is False for padding."""
        _, seq = ab.assert_shape(ids, None, None)
        return self.lm_head(self.hidden(ids, self.caches(seq), keep)[0])

    def caches(self, capacity: int) -> list[ab.KVCache]:
        return [ab.KVCache(capacity) for _ in self.layers]

    def embed(self, ids: Any) -> Any:
        x = self.embed_tokens(ids)
        return ab.namespace(x).astype(x, self.norm.weight.dtype)

    def hidden(self, ids: Any, caches: list[ab.KVCache], keep: Any = None) -> Any:
        """The input of ``lm_head`` for tokens that follow the cached ones, and the next caches."""
        x = self.embed(ids)
        positions, caches = caches[0].positions(x, keep), list(caches)
        for i, layer in enumerate(self.layers):
            x, caches[i] = layer(x, positions, keep, caches[i])
        return self.norm(x), caches


def norm(c: Config, d: Design, width: int | None = None) -> ab.Module:
    return d.norm(width or c["hidden_size"], eps=c.get("rms_norm_eps", 1e-6))


def windows(c: Config, slides: Callable[[int], Any]) -> list[int | None]:
    """Each layer's window. ``slides(depth)`` decides where the config lists no layer types."""
    count, window, kinds = c["num_hidden_layers"], c["sliding_window"], c.get("layer_types")
    if kinds is None:
        kinds = ["sliding_attention" if slides(i) else "full_attention" for i in range(count)]
    if len(kinds) != count or any(k not in ("sliding_attention", "full_attention") for k in kinds):
        raise ValueError(f"layer_types must give {count} layers full or sliding attention: {kinds}")
    if "sliding_attention" in kinds and not window:
        raise ValueError("some layers have sliding attention, but no sliding_window is in use")
    return [window if kind == "sliding_attention" else None for kind in kinds]


def configure(model: str | Path, defaults: dict[str, Config], **honoured: list[Any]) -> Config:
    """A config, completed with what transformers assumes for its ``model_type``."""
    kind = read_config(model, model_type=[*defaults]).get("model_type", next(iter(defaults)))
    honoured = {"hidden_act": [*ACTIVATIONS], "rope_interleaved": [False]} | honoured
    return read_config(model, *SIZES, defaults={"model_type": kind} | defaults[kind], **honoured)


def read_weights(model: str | Path, target: str, dtype: Any) -> dict[str, Any]:
    return ab.load(weights_folder(model), target, dtype="auto" if dtype is None else dtype)


OUR_NAMES = {"model": "", "inv_freq": None}
LLAMA = dict(zip(SIZES, [32000, 4096, 11008, 32, 32], strict=True))
MISTRAL = {"intermediate_size": 14336, "num_key_value_heads": 8, "sliding_window": 4096}
DEFAULTS = {"llama": LLAMA, "mistral": LLAMA | MISTRAL}


def load(model: str | Path, target: str = "numpy", *, dtype: Any = None) -> Llama:
    """Load a checkpoint from a folder or the hub. By default it computes in float32."""
    with ab.blank():
        llama = Llama(configure(model, DEFAULTS))
    return ab.fill(llama, read_weights(model, target, dtype), layout="out_in", rename=OUR_NAMES)
