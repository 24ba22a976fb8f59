"""Qwen 2 and 3, and Qwen 3's mixtures of experts, on any target."""

from pathlib import Path
from typing import Any

import arraybridge as ab
import llama
from hub import Config
from llama import ACTIVATIONS, OUR_NAMES, Block, Design, configure, read_weights, windows


class Router(ab.Linear):
    """As a subclass it is not quantized: it is small, and an error in it changes the experts."""


class Experts(ab.Module):
    def __init__(self, c: Config, count: int) -> None:
        width, self.inner = c["hidden_size"], c["moe_intermediate_size"]
        self.activation = c.get("hidden_act", "silu")
        self.gate_up_proj = ab.ExpertLinear(count, width, 2 * self.inner)
        self.down_proj = ab.ExpertLinear(count, self.inner, width)

    def __call__(self, x: Any, chosen: Any) -> Any:
        both = self.gate_up_proj(x, chosen)
        gate, up = both[..., : self.inner], both[..., self.inner :]
        return self.down_proj(ACTIVATIONS[self.activation](gate) * up, chosen)


class Mixture(ab.Module):
    def __init__(self, c: Config) -> None:
        self.k, self.normalize, count = c["num_experts_per_tok"], c["norm_topk_prob"], experts(c)
        if self.k > count:
            raise ValueError(f"num_experts_per_tok is {self.k}, but there are {count} experts")
        self.gate, self.experts = Router(c["hidden_size"], count, bias=False), Experts(c, count)

    def __call__(self, x: Any) -> Any:
        xp, scores = ab.namespace(x), self.gate(x)
        shares, chosen = ab.top_k(scores if self.normalize else ab.softmax(scores), self.k)
        shares = ab.softmax(shares) if self.normalize else shares
        rows = xp.broadcast_to(x[..., None, :], (*chosen.shape, x.shape[-1]))
        return ab.matmul(shares[..., None, :], self.experts(rows, chosen))[..., 0, :]


class Qwen(llama.Llama):
    def design(self, c: Config) -> Design:
        window = c["sliding_window"] if c["use_sliding_window"] else None
        c = c | {"sliding_window": window}
        if c["model_type"] == "qwen3_moe":  # its layers all slide, or none does
            c |= {"layer_types": None, "max_window_layers": 0}
        spans = windows(c, lambda depth: window is not None and depth >= c["max_window_layers"])
        if c["model_type"] == "qwen2":
            return Design(spans, qkv_bias=True)
        bias = c.get("attention_bias", False)
        return Design(spans, qkv_bias=bias, output_bias=bias, head_norms=True)

    def block(self, c: Config, d: Design, depth: int) -> Block:
        block = Block(c, d, depth)
        if c["model_type"] == "qwen3_moe" and experts(c):
            dense = (
                depth in (c.get("mlp_only_layers") or ()) or (depth + 1) % c["decoder_sparse_step"]
            )
            block.mlp = block.mlp if dense else Mixture(c)
        return block


def experts(c: Config) -> int:
    return c.get("num_local_experts", c["num_experts"])


def stack_experts(weights: dict[str, Any]) -> None:
    """Join the experts that a checkpoint holds one by one. `fill` reports any that do not fit."""
    for first in [name for name in weights if name.endswith(".experts.0.down_proj.weight")]:
        stem, xp = first.removesuffix("0.down_proj.weight"), ab.namespace(weights[first])
        count = sum(n.startswith(stem) and n.endswith("down_proj.weight") for n in weights)
        for ours, theirs in ("gate_up_proj", ["gate", "up"]), ("down_proj", ["down"]):
            names = [f"{stem}{i}.{part}_proj.weight" for i in range(count) for part in theirs]
            if {*names} <= {*weights} and len({weights[name].shape for name in names}) == 1:
                joined = xp.concat([weights.pop(name) for name in names])
                weights[stem + ours] = xp.reshape(joined, (count, -1, joined.shape[-1]))


QWEN = llama.LLAMA | {"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32}
QWEN |= {"use_sliding_window": False, "sliding_window": 4096, "max_window_layers": 28}
MIXTURE = {
    "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
    "num_key_value_heads": 4, "num_experts": 128, "num_experts_per_tok": 8,
    "moe_intermediate_size": 768, "norm_topk_prob": False, "decoder_sparse_step": 1,
}  # fmt: skip
DEFAULTS = {"qwen2": QWEN, "qwen3": QWEN | {"head_dim": 128}, "qwen3_moe": QWEN | MIXTURE}


def load(model: str | Path, target: str = "numpy", *, dtype: Any = None) -> Qwen:
    """Load a checkpoint from a folder or the hub. By default it computes in float32."""
    with ab.blank():
        qwen = Qwen(configure(model, DEFAULTS, dual_chunk_attention_config=[None]))
    stack_experts(weights := read_weights(model, target, dtype))
    return ab.fill(qwen, weights, layout="out_in", rename=OUR_NAMES)
