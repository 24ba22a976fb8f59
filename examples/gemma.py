"""Gemma 2, and Gemma 3 for text, on any target."""

from pathlib import Path
from typing import Any

import arraybridge as ab
import llama
from hub import Config
from llama import ACTIVATIONS, OUR_NAMES, Design, configure, norm, read_weights, windows


class Norm(ab.Module):
    """Its weight is the difference from one, as it is stored and trained."""

    def __init__(self, width: int, *, eps: float) -> None:
        self.weight, self.eps = ab.parameter(width), eps

    def __call__(self, x: Any) -> Any:
        return ab.rms_norm(x, self.weight + 1, eps=self.eps)


class Block(llama.Block):
    def __init__(self, c: Config, d: Design, depth: int) -> None:
        super().__init__(c | {"hidden_act": c["hidden_activation"]}, d, depth)
        self.pre_feedforward_layernorm, self.post_feedforward_layernorm = norm(c, d), norm(c, d)

    def __call__(self, x: Any, positions: Any, keep: Any, cache: ab.KVCache) -> Any:
        mixed, cache = self.self_attn(self.input_layernorm(x), positions, keep, cache)
        x = x + self.post_attention_layernorm(mixed)
        change = self.mlp(self.pre_feedforward_layernorm(x))
        return x + self.post_feedforward_layernorm(change), cache


class Capped(ab.Module):
    """An output layer whose logits stay within ``cap`` of zero."""

    def __init__(self, linear: ab.Linear, cap: float) -> None:
        self.linear, self.cap = linear, cap

    def __call__(self, x: Any) -> Any:
        return times(ab.namespace(x).tanh(times(self.linear(x), 1 / self.cap)), self.cap)


class Gemma(llama.Llama):
    def __init__(self, c: Config) -> None:
        super().__init__(c)
        self.cap = c.get("final_logit_softcapping")

    @property
    def lm_head(self) -> Any:
        """The model holds the bare layer, so that its weight has the name that checkpoints use."""
        linear = vars(self)["lm_head"]
        return Capped(linear, self.cap) if self.cap else linear

    @lm_head.setter
    def lm_head(self, layer: Any) -> None:
        vars(self)["lm_head"] = layer.linear if isinstance(layer, Capped) else layer

    def design(self, c: Config) -> Design:
        period = c["sliding_window_pattern"] if c["model_type"] == "gemma3_text" else 2
        spans, bias = windows(c, lambda i: (i + 1) % period), c.get("attention_bias", False)
        d = Design(spans, qkv_bias=bias, output_bias=bias, norm=Norm)
        d.scale = c["query_pre_attn_scalar"] ** -0.5
        if c["model_type"] == "gemma2":
            d.softcap = c["attn_logit_softcapping"]  # transformers ignores that of Gemma 3
        else:
            d.head_norms, d.ropes = True, [rope(c, slides=span is not None) for span in spans]
        return d

    def block(self, c: Config, d: Design, depth: int) -> Block:
        return Block(c, d, depth)

    def embed(self, ids: Any) -> Any:
        x = super().embed(ids)
        return times(x, x.shape[-1] ** 0.5)


def rope(c: Config, slides: bool) -> Config:
    """Gemma 3's layers with a window have a rope of their own."""
    ropes = c.get("rope_parameters") or {}
    if not all(isinstance(value, dict | None) for value in ropes.values()):
        raise ValueError("rope_parameters must have an entry for each type of layer")
    if slides:
        return {"rope_theta": c["rope_local_base_freq"]} | (ropes.get("sliding_attention") or {})
    full = (ropes.get("full_attention") or {}) | (c.get("rope_scaling") or {})
    return {"rope_theta": c["rope_theta"]} | full


def times(x: Any, factor: float) -> Any:
    """Some libraries widen bfloat16 beside a Python float."""
    y = x * factor
    return y if y.dtype == x.dtype else ab.namespace(x).astype(y, x.dtype)


GEMMA = {
    "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "head_dim": 256,
    "num_attention_heads": 8, "num_key_value_heads": 4, "query_pre_attn_scalar": 256,
    "sliding_window": 4096, "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": True,
}  # fmt: skip
CAPS = {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}
ROPES = {"rope_theta": 1e6, "rope_local_base_freq": 1e4}
DEFAULTS = {
    "gemma2": GEMMA | CAPS | {"vocab_size": 256000},
    "gemma3_text": GEMMA | ROPES | {"vocab_size": 262208, "sliding_window_pattern": 6},
}


def load(model: str | Path, target: str = "numpy", *, dtype: Any = None) -> Gemma:
    """Load a checkpoint from a folder or the hub. By default it computes in float32."""
    honoured = {"hidden_activation": [*ACTIVATIONS], "use_bidirectional_attention": [None, False]}
    with ab.blank():
        gemma = Gemma(configure(model, DEFAULTS, **honoured))
    weights = read_weights(model, target, dtype)
    return ab.fill(gemma, weights, layout="out_in", rename=OUR_NAMES)
