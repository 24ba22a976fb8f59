"""The Llama family, such as HuggingFaceTB/SmolLM2-135M-Instruct, on any target."""

from pathlib import Path
from typing import Any

import arraybridge as ab
from hub import Config, read_config, weights_folder


class Attention(ab.Module):
    def __init__(self, c: Config) -> None:
        width, heads = c["hidden_size"], c["num_attention_heads"]
        key_heads, bias = c.get("num_key_value_heads") or heads, c.get("attention_bias", False)
        self.head_dim, self.base = c.get("head_dim") or width // heads, rope_base(c)
        self.q_proj = ab.Linear(width, heads * self.head_dim, bias=bias)
        self.k_proj = ab.Linear(width, key_heads * self.head_dim, bias=bias)
        self.v_proj = ab.Linear(width, key_heads * self.head_dim, bias=bias)
        self.o_proj = ab.Linear(heads * self.head_dim, width, bias=bias)

    def __call__(self, x: Any, positions: Any, keep: Any, cache: ab.KVCache) -> Any:
        q = ab.rope(ab.split_heads(self.q_proj(x), self.head_dim), positions, base=self.base)
        k = ab.rope(ab.split_heads(self.k_proj(x), self.head_dim), positions, base=self.base)
        v = ab.split_heads(self.v_proj(x), self.head_dim)
        mixed, cache = cache.attend(q, k, v, keep=keep)
        return self.o_proj(ab.merge_heads(mixed)), cache


class MLP(ab.Module):
    def __init__(self, c: Config) -> None:
        width, inner, bias = c["hidden_size"], c["intermediate_size"], c.get("mlp_bias", False)
        self.gate_proj = ab.Linear(width, inner, bias=bias)
        self.up_proj = ab.Linear(width, inner, bias=bias)
        self.down_proj = ab.Linear(inner, width, bias=bias)

    def __call__(self, x: Any) -> Any:
        return self.down_proj(ab.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(ab.Module):
    def __init__(self, c: Config) -> None:
        self.input_layernorm, self.self_attn = norm(c), Attention(c)
        self.post_attention_layernorm, self.mlp = norm(c), MLP(c)

    def __call__(self, x: Any, positions: Any, keep: Any, cache: ab.KVCache) -> Any:
        mixed, cache = self.self_attn(self.input_layernorm(x), positions, keep, cache)
        x = x + mixed
        return x + self.mlp(self.post_attention_layernorm(x)), cache


class Llama(ab.Module):
    def __init__(self, c: Config) -> None:
        self.embed_tokens = ab.Embedding(c["vocab_size"], c["hidden_size"])
        self.layers = [Block(c) for _ in range(c["num_hidden_layers"])]
        self.norm = norm(c)
        if c.get("tie_word_embeddings"):
            self.lm_head = ab.Linear.from_weights(self.embed_tokens.weight, layout="out_in")
        else:
            self.lm_head = ab.Linear(c["hidden_size"], c["vocab_size"], bias=False)

    def __call__(self, ids: Any, keep: Any = None) -> Any:
        """Logits (batch, seq, vocab) for ids (batch, seq). ``keep`` is False for padding."""
        _, seq = ab.assert_shape(ids, None, None)
        return self.lm_head(self.hidden(ids, self.caches(seq), keep)[0])

    def caches(self, capacity: int) -> list[ab.KVCache]:
        return [ab.KVCache(capacity) for _ in self.layers]

    def hidden(self, ids: Any, caches: list[ab.KVCache], keep: Any = None) -> Any:
        """The input of ``lm_head`` for tokens that follow the cached ones, and the next caches."""
        x = self.embed_tokens(ids)
        x = ab.namespace(x).astype(x, self.norm.weight.dtype)
        positions, caches = caches[0].positions(x, keep), list(caches)
        for i, layer in enumerate(self.layers):
            x, caches[i] = layer(x, positions, keep, caches[i])
        return self.norm(x), caches


def norm(c: Config) -> ab.RMSNorm:
    return ab.RMSNorm(c["hidden_size"], eps=c.get("rms_norm_eps", 1e-6))


def rope_base(c: Config) -> float:
    rope = c | (c.get("rope_parameters") or {}) | (c.get("rope_scaling") or {})
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind != "default" or rope.get("partial_rotary_factor", 1) != 1:
        raise ValueError(f"rope_scaling ({kind}) and partial_rotary_factor are not supported")
    return float(rope.get("rope_theta", 10000))


def load(model: str | Path, target: str = "numpy", *, dtype: Any = None) -> Llama:
    """Load a checkpoint from a folder or the hub. By default it computes in float32."""
    sizes = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads"
    honoured = {"model_type": ["llama"], "hidden_act": ["silu"], "rope_interleaved": [False]}
    with ab.blank():
        llama = Llama(read_config(model, *sizes.split(), **honoured))
    stored = ab.load(weights_folder(model), target, dtype="auto" if dtype is None else dtype)
    weights = {n.removeprefix("model."): w for n, w in stored.items() if "inv_freq" not in n}
    return ab.fill(llama, weights, layout="out_in")
