"""The GPT-2 family, such as distilbert/distilgpt2, on any target."""

from pathlib import Path
from typing import Any

import arraybridge as ab
from hub import Config, read_config, weights_folder

IS_TANH_GELU = {"gelu_new": True, "gelu_pytorch_tanh": True, "gelu_fast": True, "gelu": False}


class Attention(ab.Module):
    def __init__(self, c: Config, depth: int) -> None:
        width, self.heads = c["n_embd"], c["n_head"]
        self.head_dim = width // self.heads
        self.scale = self.head_dim**-0.5 if c.get("scale_attn_weights", True) else 1.0
        self.scale /= depth + 1 if c.get("scale_attn_by_inverse_layer_idx") else 1
        self.c_attn = ab.Linear(width, 3 * width)
        self.c_proj = ab.Linear(width, width)

    def __call__(self, x: Any, keep: Any, cache: ab.KVCache) -> Any:
        qkv, n = ab.split_heads(self.c_attn(x), self.head_dim), self.heads
        q, k, v = qkv[:, :n, ...], qkv[:, n : 2 * n, ...], qkv[:, 2 * n :, ...]
        mixed, cache = cache.attend(q, k, v, keep=keep, scale=self.scale)
        return self.c_proj(ab.merge_heads(mixed)), cache


class MLP(ab.Module):
    def __init__(self, c: Config) -> None:
        width, inner = c["n_embd"], c.get("n_inner") or 4 * c["n_embd"]
        self.approximate = IS_TANH_GELU[c.get("activation_function", "gelu_new")]
        self.c_fc = ab.Linear(width, inner)
        self.c_proj = ab.Linear(inner, width)

    def __call__(self, x: Any) -> Any:
        return self.c_proj(ab.gelu(self.c_fc(x), approximate=self.approximate))


class Block(ab.Module):
    def __init__(self, c: Config, depth: int) -> None:
        self.ln_1, self.attn = norm(c), Attention(c, depth)
        self.ln_2, self.mlp = norm(c), MLP(c)

    def __call__(self, x: Any, keep: Any, cache: ab.KVCache) -> Any:
        mixed, cache = self.attn(self.ln_1(x), keep, cache)
        x = x + mixed
        return x + self.mlp(self.ln_2(x)), cache


class GPT2(ab.Module):
    def __init__(self, c: Config) -> None:
        self.wte = ab.Embedding(c["vocab_size"], c["n_embd"])
        self.wpe = ab.Embedding(c["n_positions"], c["n_embd"])
        self.h = [Block(c, depth) for depth in range(c["n_layer"])]
        self.ln_f = norm(c)
        if c.get("tie_word_embeddings", True):
            self.lm_head = ab.Linear.from_weights(self.wte.weight, layout="out_in")
        else:
            self.lm_head = ab.Linear(c["n_embd"], c["vocab_size"], bias=False)

    def __call__(self, ids: Any, keep: Any = None) -> Any:
        """Logits (batch, seq, vocab) for ids (batch, seq). ``keep`` is False for padding."""
        _, seq = ab.assert_shape(ids, None, None)
        return self.lm_head(self.hidden(ids, self.caches(seq), keep)[0])

    def caches(self, capacity: int) -> list[ab.KVCache]:
        if capacity > (limit := self.wpe.weight.shape[0]):
            raise IndexError(f"{capacity} tokens are more than this model's {limit} positions")
        return [ab.KVCache(capacity) for _ in self.h]

    def hidden(self, ids: Any, caches: list[ab.KVCache], keep: Any = None) -> Any:
        """The input of ``lm_head`` for tokens that follow the cached ones, and the next caches."""
        x = self.wte(ids)
        x = ab.namespace(x).astype(x, self.ln_f.weight.dtype)
        x, caches = x + self.wpe(caches[0].positions(x, keep)), list(caches)
        for i, layer in enumerate(self.h):
            x, caches[i] = layer(x, keep, caches[i])
        return self.ln_f(x), caches


def norm(c: Config) -> ab.LayerNorm:
    return ab.LayerNorm(c["n_embd"], eps=c.get("layer_norm_epsilon", 1e-5))


def load(model: str | Path, target: str = "numpy", *, dtype: Any = None) -> GPT2:
    """Load a checkpoint from a folder or the hub. By default it computes in float32."""
    sizes = "vocab_size n_positions n_embd n_layer n_head"
    honoured = {"activation_function": [*IS_TANH_GELU], "add_cross_attention": [False]}
    with ab.blank():
        gpt2 = GPT2(read_config(model, *sizes.split(), model_type=["gpt2"], **honoured))
    weights = ab.load(weights_folder(model), target, dtype="auto" if dtype is None else dtype)
    if "lm_head.weight" in weights and weights["lm_head.weight"].shape == gpt2.wte.weight.shape:
        # transformers stores this one weight as (out, in).
        weights["lm_head.weight"] = weights["lm_head.weight"].T
    names = {"transformer": "", "attn.bias": None, "attn.masked_bias": None}  # those are masks
    return ab.fill(gpt2, weights, layout="in_out", rename=names)
